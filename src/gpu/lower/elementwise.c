/* Copies, chains and the other operators that make each element from those at its own position. */

#include "cpu/lower/lowerings.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "gpu/program.h"
#include "ops/ops.h"
#include "ops/quantize_linear.h"
#include "tensor/walk.h"

/* Gives the result, which is the first view, and its operands as few axes as their strides allow. */
static void merge_axes(dia_cpu_view *views, int count) {
    dia_tensor tensors[1 + DIA_MAX_OPERANDS];
    for (int i = 0; i < count; i++)
        tensors[i] = dia_broadcast(&views[i].tensor, &views->tensor);
    dia_walk walk;
    dia_walk_init(&walk, tensors, count);
    for (int i = 0; i < count; i++) {
        views[i].tensor = dia_tensor_dense(tensors[i].dtype, walk.rank, walk.shape, NULL);
        for (int axis = 0; axis < walk.rank; axis++)
            views[i].tensor.strides[axis] = walk.strides[i][axis];
    }
}

/* NaN becomes the lowest value. */
static const char *saturated(dia_shader *s, const char *value, dia_dtype dtype) {
    int count = 1 << 8 * dia_dtype_size(dtype), low = dia_is_unsigned(dtype) ? 0 : -count / 2;
    dia_shader_define_selections(s);
    dia_shader_add(s, "let level = %s; let low = vec4f(%d.);\n", value, low);
    return dia_shader_format(s, "select(clamp(level, low, low + %d.), low, is_nan(level))", count - 1);
}

/* Shaders only move these. */
static bool is_opaque(dia_dtype dtype) {
    return dtype == DIA_F64 || dtype == DIA_BF16 || dtype == DIA_U64;
}

bool dia_gpu_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                         const dia_cpu_view *operands) {
    dia_gpu_lowering *gpu = dia_gpu_lowering_of(lowering);
    dia_dtype from = operands->tensor.dtype, dtype = to->tensor.dtype;
    if (gpu->refusal || (from != dtype && (is_opaque(from) || is_opaque(dtype))))
        return false;
    dia_cpu_view views[1 + DIA_MAX_OPERANDS] = {*to};
    for (int i = 0; i < chain->operand_count; i++)
        views[1 + i] = operands[i];
    merge_axes(views, 1 + chain->operand_count);
    bool has_words =
        !chain->link_count && (from == dtype ? dia_moves_as_words(dtype) : !dia_is_float(from) && !dia_is_float(dtype));
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, views, 0, has_words);
    const char *value = dia_gpu_walk_operand(&w, "x", &views[1]);
    if (chain->link_count)
        value = dia_gpu_walk_chain(&w, chain, value, views + 1);
    if (chain->link_count && dia_is_narrow(dtype))
        value = saturated(s, value, dtype);
    dia_gpu_walk_end(&w, value, chain->link_count ? "chain" : "copy", chain->operand_count + chain->link_count / 4.0);
    bool is_taken = !gpu->refusal;
    gpu->refusal = NULL;
    return is_taken;
}

static bool takes_types(dia_lowering *lowering, const dia_node *node) {
    bool takes = !is_opaque(dia_node_output(node, 0)->dtype);
    for (int i = 0; i < node->input_count; i++)
        takes &= !node->inputs[i] || !is_opaque(dia_node_input(node, i)->dtype);
    if (!takes)
        dia_gpu_refuse(lowering, "shaders do not compute in float64, bfloat16 or uint64");
    return takes;
}

static dia_cpu_view output_of(dia_lowering *lowering, const dia_node *node) {
    int order[DIA_MAX_RANK];
    dia_find_leading_order(lowering, node, node->op == &dia_op_where, order);
    return dia_lower_output(lowering, node->outputs[0], order);
}

bool dia_gpu_lower_cast(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype == dia_node_output(node, 0)->dtype)
        return dia_lower_cast(lowering, node);
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), y = output_of(lowering, node);
    if (takes_types(lowering, node))
        dia_lower_copy(lowering, &y, &x);
    return true;
}

/* The body sees the inputs as a, b and c. Those that the node lacks are its last one again. A parameter of one axis
 * lies along `axis`, unless that is negative. */
static dia_shader *begin_map(dia_gpu_walk *w, dia_lowering *lowering, const dia_node *node, bool has_words, int axis) {
    dia_cpu_view views[4] = {output_of(lowering, node)};
    int count = 0;
    for (; count < node->input_count && node->inputs[count]; count++) {
        views[1 + count] = dia_lower_input(lowering, node->inputs[count]);
        dia_tensor *x = &views[1 + count].tensor;
        if (dia_tensor_count(x) == 1)
            x->rank = 0;
        while (count && axis >= 0 && x->rank < views->tensor.rank - axis)
            x->shape[x->rank++] = 1;
    }
    merge_axes(views, 1 + count);
    dia_shader *s = dia_gpu_walk_begin(w, lowering, views, 0, has_words);
    const char *value = NULL;
    for (int i = 0; i < 3; i++) {
        if (i < count)
            value = dia_gpu_walk_operand(w, dia_shader_format(s, "x%d", i), &views[1 + i]);
        dia_shader_add(s, "let %c = %s;\n", 'a' + i, value);
        value = i ? "b" : "a";
    }
    return s;
}

bool dia_gpu_lower_comparison(dia_lowering *lowering, const dia_node *node) {
    dia_gpu_walk w;
    dia_shader *s = begin_map(&w, lowering, node, !dia_is_float(dia_node_input(node, 0)->dtype), -1);
    dia_shader_define_selections(s);
    /* The standings are those of ops/logic.h. */
    dia_shader_add(s, "let standing = %s; let wanted = %s;\n",
                   w.has_words ? "select(select(4, 2, all(a == b)), 1, long_less(a, b))"
                               : "select(select(select(vec4i(4), vec4i(2), a == b), vec4i(1), a < b), vec4i(8), "
                                 "is_nan(a) | is_nan(b))",
                   dia_shader_int(s, node->op->variant));
    dia_gpu_walk_end(&w, w.has_words ? "long_of(standing & wanted)" : "vec4f(standing & vec4i(wanted))", "compare", 2);
    return takes_types(lowering, node);
}

bool dia_gpu_lower_connective(dia_lowering *lowering, const dia_node *node) {
    dia_gpu_walk w;
    dia_shader *s = begin_map(&w, lowering, node, false, -1);
    dia_shader_add(s, "let truths = vec4i(%s) >> vec4u(a + b);\n", dia_shader_int(s, node->op->variant));
    dia_gpu_walk_end(&w, "vec4f(truths & vec4i(1))", "logic", 2);
    return true;
}

bool dia_gpu_lower_where(dia_lowering *lowering, const dia_node *node) {
    dia_gpu_walk w;
    begin_map(&w, lowering, node, dia_moves_as_words(dia_node_output(node, 0)->dtype), -1);
    dia_gpu_walk_end(&w, w.has_words ? "select(c, b, a.x != 0u)" : "select(c, b, a != vec4f())", "choose", 3);
    return true;
}

/* What is left of these operators once float32 has become chains. */
bool dia_gpu_lower_arithmetic(dia_lowering *lowering, const dia_node *node) {
    static const char *const OF_INTEGERS[DIA_FN_ABS + 1] = {
        [DIA_FN_ADD] = "long_sum(a, b)",
        [DIA_FN_SUB] = "long_sum(a, long_negative(b))",
        [DIA_FN_MUL] = "long_product(a, b)",
        [DIA_FN_MIN] = "select(b, a, long_less(a, b))",
        [DIA_FN_MAX] = "select(a, b, long_less(a, b))",
        [DIA_FN_NEG] = "long_negative(a)",
        [DIA_FN_ABS] = "select(a, long_negative(a), i32(a.y) < 0)",
    };
    dia_dtype dtype = dia_node_output(node, 0)->dtype;
    if (node->op->max_inputs > 2 && (dtype == DIA_F32 || node->input_count == 1))
        return dia_lower_fold(lowering, node);
    if (!takes_types(lowering, node) || dia_is_float(dtype) || node->input_count > 2)
        return false;
    dia_gpu_walk w;
    begin_map(&w, lowering, node, true, -1);
    dia_gpu_walk_end(&w, OF_INTEGERS[node->op->variant], "integers", 2);
    return true;
}

/* Those with a scale for each channel, or one that only the run knows. The rest are chains. */
bool dia_gpu_lower_quantiser(dia_lowering *lowering, const dia_node *node) {
    dia_quantiser q = dia_quantiser_of(node);
    if (!dia_joins_floats_to_narrow(node) || q.block || dia_find_attribute(node->attributes, "bits"))
        return false;
    dia_gpu_walk w;
    dia_shader *s = begin_map(&w, lowering, node, false, q.axis);
    dia_shader_add(s, "let zero = %s;\n", dia_node_input(node, DIA_QUANTISER_ZERO) ? "c" : "0.");
    if (node->op == &dia_op_quantize_linear)
        dia_gpu_walk_end(&w, saturated(s, "round(a / b) + zero", w.shape.dtype), "quantise", 3);
    else
        dia_gpu_walk_end(&w, "(a - zero) * b", "dequantise", 3);
    return true;
}

bool dia_gpu_lower_formula(dia_lowering *lowering, const dia_node *node) {
    static const struct {
        const dia_operator *op;
        const char *expression;
    } FORMULAS[] = {
        {&dia_op_acos, "2. * arctangent(square_root((1. - a) / (1. + a)))"},
        {&dia_op_acosh, "select(log1p(a - 1. + square_root(a - 1.) * sqrt(a + 1.)), logarithm(a) + .693147181, a > "
                        "vec4f(1e9))"},
        {&dia_op_asin, "arctangent(a / square_root((1. - a) * (1. + a)))"},
        {&dia_op_asinh, "sign(a) * select(logarithm(abs(a)) + .693147181, log1p(abs(a) + a * a / (1. + sqrt(1. + a * "
                        "a))), below(abs(a), 1e9))"},
        {&dia_op_atanh, "sign(a) * .5 * log1p(2. * abs(a) / (1. - abs(a)))"},
        {&dia_op_cosh, "(.5 * exponential(.5 * abs(a))) * exponential(.5 * abs(a)) + .5 * exponential(-abs(a))"},
        {&dia_op_sinh, "sign(a) * (-.5 * expm1(-2. * abs(a)) * exponential(.5 * abs(a))) * exponential(.5 * abs(a))"},
        {&dia_op_tan, "sine(a, 0.) / sine(a, -.5)"},
    };
    int i = 0;
    while (i < DIA_COUNT_OF(FORMULAS) && FORMULAS[i].op != node->op)
        i++;
    if (i == DIA_COUNT_OF(FORMULAS))
        return false;
    dia_gpu_walk w;
    dia_shader_define_functions(begin_map(&w, lowering, node, false, -1));
    dia_gpu_walk_end(&w, FORMULAS[i].expression, "formula", 4);
    return true;
}
