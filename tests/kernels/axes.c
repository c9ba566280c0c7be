/* Each operator's axis rule against its reference kernel: a change to one element of an input may reach only those
 * elements of an output that the rule names. */

#include "graph/axes.h"
#include "operators.h"

#include <string.h>

enum { MOST_PORTS = 8, TRIALS = 24 };

static dia_graph *g;

#define X(...) random_input(g, DIA_F64, SHAPE(__VA_ARGS__))
#define LIST(name, ...) DIA_INTS(name, ((const int64_t[]){__VA_ARGS__}), LIST_LENGTH(int64_t, __VA_ARGS__))

/* Where a position outside an axis of `size` reads, or -1. */
static int64_t inside(const dia_axis_rule *rule, int64_t position, int64_t size) {
    int64_t nearest = dia_clamp(position, 0, size - 1);
    if (position == nearest || rule->edge == DIA_EDGE_REPEATS)
        return nearest;
    return rule->edge == DIA_EDGE_MIRRORS ? 2 * nearest - position : -1;
}

static bool may_read(const dia_axis_rule *rule, int64_t out, int64_t in, int64_t size) {
    for (int64_t tap = 0; tap < rule->reach; tap++)
        if (rule->is_transposed
                ? in * rule->stride + rule->offset + tap == out
                : inside(rule, dia_floor_div(out * rule->stride + rule->offset + tap, dia_max(rule->parts, 1)), size) ==
                      in)
            return true;
    return false;
}

static void run(const dia_node *node, const dia_tensor *inputs, dia_tensor *outputs) {
    dia_error error = {0};
    void *scratch = guarded_bytes(node->op->scratch ? (size_t)node->op->scratch(node) : 0);
    for (int i = 0; i < node->output_count; i++) {
        outputs[i] = node->outputs[i]->tensor;
        outputs[i].data = guarded_bytes(dia_tensor_bytes(&outputs[i]));
    }
    expect(dia_run_reference(&(dia_call){node, inputs, outputs, scratch, &error}) == DIA_OK, "%s", error.message);
}

/* Returns how many elements of the output differ. */
static int64_t check_reach(const dia_node *node, int output, int input, int64_t changed, const dia_tensor *before,
                           const dia_tensor *after) {
    const dia_tensor *x = dia_node_input(node, input);
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(node, output, input, rules);
    int64_t in[DIA_MAX_RANK], out[DIA_MAX_RANK], differing = 0;
    dia_unravel(changed, x->shape, x->rank, in);
    for (int64_t i = 0; i < dia_tensor_count(before); i++) {
        if (!memcmp(dia_address(before, i), dia_address(after, i), dia_dtype_size(before->dtype)))
            continue;
        differing++;
        dia_unravel(i, before->shape, before->rank, out);
        for (int axis = 0; axis < before->rank; axis++) {
            int own = rules[axis].axis;
            if (own != DIA_NO_AXIS &&
                !expect(may_read(&rules[axis], out[axis], in[own], x->shape[own]),
                        "position %d on axis %d of output %d reads position %d on axis %d of input %d", (int)out[axis],
                        axis, output, (int)in[own], own, input))
                return differing;
        }
    }
    return differing;
}

static void perturb(const dia_node *node, const dia_tensor *inputs, int input) {
    const dia_tensor *x = &inputs[input];
    dia_tensor before[MOST_PORTS], after[MOST_PORTS];
    int64_t count = dia_tensor_count(x), differing = 0;
    run(node, inputs, before);
    for (int trial = 0; trial < TRIALS; trial++) {
        const void *mark = guard_mark();
        int64_t changed = trial < 2 ? trial * (count - 1) : random_int(0, (int)count - 1);
        double old = dia_get_real(x, changed);
        dia_set_real(x, changed, dia_is_float(x->dtype) ? old + 3 : old == 0);
        run(node, inputs, after);
        dia_set_real(x, changed, old);
        for (int output = 0; output < node->output_count; output++)
            differing += check_reach(node, output, input, changed, &before[output], &after[output]);
        release_guarded(mark);
    }
    expect(differing > 0, "no change to input %d had an effect", input);
}

/* `sources` has a word for each input that is no constant: by axis of output 0, the input's axis, or a dash. So a rule
 * cannot pass by promising nothing. */
static void check_node(const dia_node *node, const char *sources) {
    dia_tensor inputs[MOST_PORTS] = {{0}};
    char found[MOST_PORTS * (DIA_MAX_RANK + 1)] = "", *end = found;
    for (int i = 0; node && i < node->input_count; i++)
        if (node->inputs[i])
            inputs[i] = *elements_of(g, node->inputs[i]);
    for (int i = 0; node && i < node->input_count; i++) {
        if (!node->inputs[i] || node->inputs[i]->tensor.data)
            continue;
        dia_axis_rule rules[DIA_MAX_RANK];
        dia_find_axis_rules(node, 0, i, rules);
        if (end > found)
            *end++ = ' ';
        for (int axis = 0; axis < node->outputs[0]->tensor.rank; axis++)
            *end++ = "-01234567"[rules[axis].axis + 1];
        perturb(node, inputs, i);
    }
    expect(node && !strcmp(found, sources), "the axes come from \"%s\", expected \"%s\" %s", found, sources,
           g->error.message);
    dia_graph_free(g);
}

static const dia_node *add_node(const dia_operator *op, const dia_attribute *attributes, int output_count,
                                dia_value **inputs, int input_count) {
    return dia_graph_add(g, &(dia_node){op, op->name, attributes, input_count, output_count, inputs});
}

#define CASE_OF(outputs, sources, op, attributes, ...)                                                                 \
    (g = begin_graph("%s, line %d", #op, __LINE__),                                                                    \
     check_node(add_node(&dia_op_##op, attributes, outputs, (dia_value *[]){__VA_ARGS__},                              \
                         LIST_LENGTH(dia_value *, __VA_ARGS__)),                                                       \
                sources))
#define CASE(sources, op, attributes, ...) CASE_OF(1, sources, op, (attributes), __VA_ARGS__)
#define WITH DIA_ATTRIBUTES

static dia_value *all(dia_value *value, double number) {
    const dia_tensor *elements = elements_of(g, value);
    for (int64_t i = 0; i < dia_tensor_count(elements); i++)
        dia_set_real(elements, i, number);
    return value;
}

OPERATOR_CHECK(axes_of_elementwise) {
    CASE("012", tanh, NULL, X(2, 3, 4));
    CASE("012 -0-", quantize_linear, NULL, all(X(2, 3, 4), 5), all(X(3), 0.25));
    CASE("012", sinh, NULL, X(2, 3, 4));
    CASE("0-2 -0-", add, NULL, X(2, 1, 4), X(3, 1));
    CASE("-0 0- 01", sum, NULL, X(4), X(3, 1), X(3, 4));
    CASE("01 -0", pow, NULL, all(X(3, 4), 2), X(4));
    CASE("01 --", clip, NULL, X(3, 4), X(1));
    CASE("01 -0", less, NULL, X(3, 4), X(4));
    CASE("-0 01 0-", where, NULL, random_input(g, DIA_BOOL, SHAPE(16)), X(3, 16), X(3, 1));
    CASE("01", cast, WITH(DIA_INT("to", DIA_F32)), X(3, 4));
    CASE("01", dropout, NULL, X(3, 4));
    CASE("-0-", expand, NULL, X(3, 1), INTS(g, 2, 3, 4));
    CASE("0-", tile, NULL, X(3, 4), INTS(g, 1, 2));
}

OPERATOR_CHECK(axes_of_windows) {
    CASE("0-23 -0-- -0--", conv, WITH(LIST("strides", 2, 1), LIST("dilations", 1, 2), LIST("pads", 1, 0, 2, 3)),
         X(2, 2, 7, 6), X(3, 2, 3, 2), X(3));
    CASE("012 -0-", conv, WITH(DIA_INT("group", 3), DIA_TEXT("auto_pad", "SAME_LOWER")), X(2, 3, 9), X(6, 1, 4));
    CASE("012 -0-", conv, WITH(DIA_INT("group", 3)), X(2, 6, 9), X(3, 2, 4));
    CASE("0-234 -0---", conv, WITH(DIA_INT("group", 2)), X(1, 4, 3, 4, 3), X(4, 2, 2, 3, 1));
    CASE("0-23 -1-- -0--", conv_transpose,
         WITH(LIST("strides", 2, 3), LIST("pads", 1, 0, 0, 1), LIST("output_padding", 1, 0)), X(2, 2, 4, 3),
         X(2, 3, 4, 2), X(3));
    CASE("012 ---", conv_transpose,
         WITH(DIA_INT("group", 2), LIST("strides", 2), LIST("dilations", 3), LIST("output_shape", 13)), X(1, 2, 5),
         X(2, 2, 2));
    CASE("0123", average_pool,
         WITH(LIST("kernel_shape", 3, 2), LIST("strides", 2, 2), LIST("pads", 1, 0, 1, 0), DIA_INT("ceil_mode", 1)),
         X(2, 2, 6, 7));
    CASE_OF(2, "012", max_pool, (WITH(LIST("kernel_shape", 3), LIST("dilations", 2), LIST("pads", 2, 1))), X(2, 2, 9));
    CASE("012", lrn, WITH(DIA_INT("size", 4)), X(2, 7, 2));
    CASE("012", lrn, WITH(DIA_INT("size", 99)), X(2, 3, 2));
}

OPERATOR_CHECK(axes_of_parts) {
    CASE("012 ---", pad, NULL, X(3, 4, 5), INTS(g, 0, 2, -1, 1, -1, 2), X(1));
    CASE("01", pad, WITH(DIA_TEXT("mode", "edge")), X(3, 5), INTS(g, 2, -1, 1, 3));
    CASE("01", pad, WITH(DIA_TEXT("mode", "reflect")), X(4, 5), INTS(g, 3, -1, 1, 2));
    CASE("-1", pad, WITH(DIA_TEXT("mode", "reflect")), X(3, 5), INTS(g, 4, 0, 0, 1));
    CASE("0-", pad, WITH(DIA_TEXT("mode", "wrap")), X(3, 5), INTS(g, -1, 1, 0, 0));
    CASE("012", slice, NULL, X(3, 7, 6), INTS(g, 1, 1, 4), INTS(g, 2, 7, 0), INTS(g, 0, 1, 2), INTS(g, 1, 2, -1));
    CASE_OF(3, "01", split, (WITH(DIA_INT("axis", -1))), X(2, 7), INTS(g, 2, 1, 4));
    CASE("012 012 012", concat, WITH(DIA_INT("axis", -2)), X(2, 3, 2), X(2, 1, 2), X(2, 2, 2));
    CASE("0--2 -01-", gather, WITH(DIA_INT("axis", 1)), X(2, 2, 3), all(random_input(g, DIA_I64, SHAPE(2, 3)), 1));
}

OPERATOR_CHECK(axes_of_rearranging) {
    CASE("201", transpose, WITH(LIST("perm", 2, 0, 1)), X(2, 3, 4));
    CASE("012", identity, NULL, X(1, 1, 4));
    CASE("01-2", reshape, NULL, X(2, 6, 5), INTS(g, 2, 3, 2, 5));
    CASE("--2", reshape, NULL, X(2, 3, 5), INTS(g, 3, 2, 5));
    CASE("01", flatten, NULL, X(2, 3, 4));
    CASE("13", squeeze, NULL, X(1, 3, 1, 4));
    CASE("0-1", unsqueeze, NULL, X(3, 4), INTS(g, 1));
    CASE("0-23", depth_to_space, WITH(DIA_INT("blocksize", 2)), X(2, 8, 2, 3));
    CASE("0123", depth_to_space, WITH(DIA_INT("blocksize", 2), DIA_TEXT("mode", "CRD")), X(2, 8, 2, 3));
    CASE("0-23", space_to_depth, WITH(DIA_INT("blocksize", 3)), X(2, 2, 6, 9));
    CASE("0123", space_to_depth, WITH(DIA_INT("blocksize", 2), DIA_TEXT("mode", "CRD")), X(2, 2, 6, 4));
}

OPERATOR_CHECK(axes_of_resize) {
    static const char *const MODES[] = {"nearest", "linear", "cubic"};
    static const char *const ROUNDINGS[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
    static const char *const TRANSFORMS[] = {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric",
                                             "tf_half_pixel_for_nn"};
    for (int i = 0; i < DIA_COUNT_OF(MODES) * DIA_COUNT_OF(TRANSFORMS) * 2; i++) {
        const dia_attribute *modes =
            WITH(DIA_TEXT("mode", MODES[i % 3]), DIA_TEXT("coordinate_transformation_mode", TRANSFORMS[i % 5]),
                 DIA_INT("antialias", i % 2), DIA_TEXT("nearest_mode", ROUNDINGS[i % 4]));
        float factor = (float)random_int(2, 4);
        CASE("01", resize, modes, X(2, 7), NULL, FLOATS(g, 1, factor));
        CASE("0", resize, modes, X(31), NULL, FLOATS(g, 1 / factor));
        CASE("0", resize, modes, X(24), NULL, FLOATS(g, i % 4 < 2 ? 1.5F : 0.75F));
    }
    CASE("01-- 0-12", grid_sample, NULL, X(2, 3, 4, 4), X(2, 3, 5, 2));
    CASE("0-", resize, WITH(DIA_TEXT("mode", "linear")), X(2, 6), NULL, FLOATS(g, 1, 1.7F));
    CASE("0-", resize, WITH(DIA_TEXT("coordinate_transformation_mode", "align_corners")), X(2, 6), NULL,
         FLOATS(g, 1, 2));
}

/* Constant indices of a shape, of which number i is (i / columns * climb + i % columns) / period, up to `last`. */
static dia_value *climbing(int64_t rows, int64_t columns, int64_t climb, int64_t period, int64_t last) {
    int64_t indices[64];
    for (int64_t i = 0; i < rows * columns; i++)
        indices[i] = dia_min((i / columns * climb + i % columns) / period, last);
    dia_tensor tensor = dia_tensor_dense(DIA_I64, 2, (int64_t[]){rows, columns}, indices);
    return dia_graph_constant(g, DIA_I64, &tensor);
}

OPERATOR_CHECK(axes_of_signals) {
    CASE("01-", gather, WITH(DIA_INT("axis", 1)), X(2, 30), climbing(9, 5, 3, 1, 29));
    CASE("01", gather_nd, NULL, X(10, 2), climbing(32, 1, 1, 3, 9));
    CASE("-1", gather_nd, NULL, X(10, 2), climbing(4, 1, 3, 1, 9));
    CASE("01--", stft, NULL, X(2, 23, 1), dia_graph_scalar(g, DIA_I64, 3), NULL, dia_graph_scalar(g, DIA_I64, 8));
    CASE("01--", dft, NULL, X(2, 3, 4, 2));
    CASE("0--2", col2im, WITH(LIST("strides", 1, 2)), X(2, 8, 5), INTS(g, 1, 12), INTS(g, 1, 4));
    CASE("0-2", cum_sum, NULL, X(2, 3, 4), dia_graph_scalar(g, DIA_I64, -2));
    CASE("--1- ---- ----", gru, WITH(DIA_INT("hidden_size", 2)), X(3, 4, 2), X(1, 6, 2), X(1, 6, 2));
}

OPERATOR_CHECK(axes_of_reductions) {
    CASE("0-2", reduce_sum, NULL, X(2, 3, 4), INTS(g, 1));
    CASE("13", reduce_max, WITH(DIA_INT("keepdims", 0)), X(2, 3, 2, 4), INTS(g, 0, -2));
    CASE("01--", global_average_pool, NULL, X(2, 3, 2, 2));
    CASE("02", arg_max, WITH(DIA_INT("axis", 1), DIA_INT("keepdims", 0)), X(2, 3, 4));
    CASE("0-2", softmax, WITH(DIA_INT("axis", 1)), X(2, 3, 4));
    CASE("01-", log_softmax, NULL, X(2, 3, 4));
    CASE("-12", lp_normalization, WITH(DIA_INT("axis", -3)), X(2, 3, 4));
}

OPERATOR_CHECK(axes_of_normalisations) {
    CASE("012 -0- -0- -0- -0-", batch_normalization, NULL, X(2, 3, 4), X(3), X(3), X(3), all(X(3), 1));
    CASE("-1- -0-", batch_normalization, WITH(DIA_INT("training_mode", 1)), X(2, 3, 4), X(3), FLOATS(g, 0, 0, 0),
         FLOATS(g, 0, 0, 0), FLOATS(g, 1, 1, 1));
    CASE("01- -0- -0-", instance_normalization, NULL, X(2, 3, 4), X(3), X(3));
    CASE("0-- -0- -0-", group_normalization, WITH(DIA_INT("num_groups", 2)), X(2, 4, 3), X(4), X(4));
    CASE_OF(3, "0-- -01 --0", layer_normalization, (WITH(DIA_INT("axis", -2))), X(2, 3, 4), X(3, 4), X(4));
}

OPERATOR_CHECK(axes_of_products) {
    CASE("0-2- -0-2", matmul, NULL, X(2, 1, 3, 4), X(3, 4, 2));
    CASE("-- 02", matmul, NULL, X(4), X(3, 4, 2));
    CASE("01 --", matmul, NULL, X(2, 3, 4), X(4));
    CASE("0- -1 -0", gemm, NULL, X(3, 4), X(4, 2), X(2));
    CASE("1- -0", gemm, WITH(DIA_INT("transA", 1), DIA_INT("transB", 1)), X(4, 3), X(2, 4));
}
