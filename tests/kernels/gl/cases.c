/* What only a GPU can get wrong. */

#include "gl/table.h"

#include <math.h>

#define LIST(name, ...) DIA_INTS(name, ((const int64_t[]){__VA_ARGS__}), LIST_LENGTH(int64_t, __VA_ARGS__))

static dia_value *floats(dia_graph *g, int rank, const int64_t *shape) {
    return random_input(g, DIA_F32, rank, shape);
}

static dia_value *filled(dia_graph *g, dia_value *x, double low, double high) {
    for (int64_t i = 0, count = dia_tensor_count(&x->tensor); i < count; i++)
        dia_set_real(elements_of(g, x), i, random_real(low, high));
    return x;
}

GL_CHECK(functions) {
    static const dia_operator *const OPS[] = {
        &dia_op_abs,        &dia_op_atan,       &dia_op_ceil,     &dia_op_cos,  &dia_op_elu,
        &dia_op_erf,        &dia_op_exp,        &dia_op_floor,    &dia_op_gelu, &dia_op_hard_sigmoid,
        &dia_op_hard_swish, &dia_op_leaky_relu, &dia_op_log,      &dia_op_mish, &dia_op_neg,
        &dia_op_reciprocal, &dia_op_relu,       &dia_op_round,    &dia_op_selu, &dia_op_sigmoid,
        &dia_op_sign,       &dia_op_sin,        &dia_op_softplus, &dia_op_sqrt, &dia_op_tanh};
    static const double REACHES[] = {1e-3, 0.6, 3, 12};
    for (int i = 0; i <= DIA_COUNT_OF(OPS); i++) {
        const dia_operator *op = i < DIA_COUNT_OF(OPS) ? OPS[i] : &dia_op_gelu;
        const dia_attribute *form = DIA_ATTRIBUTES(DIA_TEXT("approximate", i < DIA_COUNT_OF(OPS) ? "none" : "tanh"));
        dia_graph *g = begin_graph("%s, number %d", op->name, i);
        for (int r = 0; r < DIA_COUNT_OF(REACHES); r++)
            dia_graph_output(g, DIA_EMIT(g, op, "y", form, filled(g, floats(g, SHAPE(999)), -REACHES[r], REACHES[r])));
        static const float SPECIAL[] = {0, 1, -1, 0.5F, 2.5F, -1.5F, 200, -200, INFINITY, NAN};
        dia_value *x = floats(g, SHAPE(DIA_COUNT_OF(SPECIAL)));
        for (int k = 0; k < DIA_COUNT_OF(SPECIAL); k++)
            dia_set_real(elements_of(g, x), k, SPECIAL[k]);
        dia_graph_output(g, DIA_EMIT(g, op, "y", form, x));
        CHECK_GRAPH(g, .tolerance = 2e-6);
    }
    dia_graph *g = begin_graph("powers, and Clip with bounds that are inputs");
    dia_value *x = filled(g, floats(g, SHAPE(7, 1, 50)), -3, 3);
    dia_set_real(elements_of(g, x), 0, 0);
    dia_graph_output(g, NODE(g, pow, NULL, x, NODE(g, unsqueeze, NULL, FLOATS(g, 0, 1, 2, 3, 0.5F, 1.7F), INTS(g, 1))));
    dia_graph_output(g, NODE(g, pow, NULL, x, FLOATS(g, -3)));
    dia_graph_output(g, NODE(g, clip, NULL, x, filled(g, floats(g, 0, NULL), -2, -1), floats(g, 0, NULL)));
    CHECK_GRAPH(g, .tolerance = 4e-6);
}

/* Chains of views that end in a shader, and that leave the GPU as they are. */
GL_CHECK(views) {
    for (int n = 0; n < 40; n++) {
        dia_graph *g = begin_graph("draw %d", n);
        dia_value *y =
            floats(g, SHAPE(random_int(1, 2), 4 * random_int(1, 4), 2 * random_int(1, 4), 2 * random_int(3, 9)));
        if (n % 2) /* whose rows are padded */
            y = NODE(g, conv, NULL, y, random_constant(g, DIA_F32, SHAPE(12, y->tensor.shape[1], 1, 3)));
        for (int64_t left = random_int(1, 3); left > 0; left--) {
            const int64_t *s = y->tensor.shape, axis = random_int(0, 3), start = random_int(0, s[axis] - 1);
            switch (random_int(0, 6)) {
            case 0: y = NODE(g, transpose, DIA_ATTRIBUTES(LIST("perm", 0, 2, 3, 1)), y); break;
            case 1: y = NODE(g, transpose, DIA_ATTRIBUTES(LIST("perm", 0, 1, 3, 2)), y); break;
            case 2: y = NODE(g, reshape, NULL, y, INTS(g, s[0], s[2], -1, 1)); break;
            case 3: y = NODE(g, slice, NULL, y, INTS(g, start), INTS(g, -99), INTS(g, axis), INTS(g, -1)); break;
            case 4: y = NODE(g, slice, NULL, y, INTS(g, start / 4 * 4), INTS(g, 99), INTS(g, axis)); break;
            case 5:
                y = s[1] % 4
                        ? y
                        : NODE(g, depth_to_space,
                               DIA_ATTRIBUTES(DIA_INT("blocksize", 2), DIA_TEXT("mode", n & 2 ? "DCR" : "CRD")), y);
                break;
            default: y = NODE(g, expand, NULL, y, INTS(g, s[0] == 1 ? 2 : 1, 1, 1, 1));
            }
        }
        dia_graph_output(g, n % 3 ? NODE(g, neg, NULL, y) : y);
        CHECK_GRAPH(g, .tolerance = n % 2 ? 1e-6 : 0);
    }
}

GL_CHECK(flattened_softmax) {
    for (int i = 0; i < 2; i++) {
        dia_graph *g = begin_graph(i ? "over two axes" : "over one axis");
        dia_value *rows = NODE(g, reshape, NULL, floats(g, SHAPE(2, 5, 7)), INTS(g, -1, i ? 35 : 7));
        dia_graph_output(g, NODE(g, softmax, NULL, rows));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

GL_CHECK(concat) {
    for (int n = 0; n < 12; n++) {
        int rank = 1 + n % 4, axis = n < 8 ? rank > 1 : rank - 1, count = n == 7 ? 20 : (int)random_int(2, 5);
        dia_graph *g = begin_graph("%d parts of rank %d along axis %d", count, rank, axis);
        dia_value *parts[20];
        for (int i = 0; i < count; i++) {
            int64_t shape[] = {2, 6, 3, 5};
            shape[axis] = random_int(1, 9);
            parts[i] = (i % 3 == 1 ? random_constant : random_input)(g, DIA_F32, rank, shape);
        }
        dia_graph_output(g,
                         dia_graph_emit(g, &dia_op_concat, "y", DIA_ATTRIBUTES(DIA_INT("axis", axis)), parts, count));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

GL_CHECK(split_tensors) {
    static const int64_t SHAPES[][4] = {{1, 5, 601, 523}, {1, 1, 1, 700001}};
    for (int i = 0; i < DIA_COUNT_OF(SHAPES); i++) {
        dia_graph *g = begin_graph("%s", dia_list_text(SHAPES[i], 4).text);
        dia_value *x = floats(g, 4, SHAPES[i]);
        dia_value *y = NODE(g, conv, DIA_ATTRIBUTES(LIST("pads", 0, 1, 0, 1)), x,
                            random_constant(g, DIA_F32, SHAPE(5, SHAPES[i][1], 1, 3)));
        dia_graph_output(g, NODE(g, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), x, y));
        CHECK_GRAPH(g, .tolerance = 1e-6);
        expect(count_split_steps() >= 4, "only %d steps were split", count_split_steps());
    }
}

/* Each takes more turns than llvmpipe gives one shader. Small integers keep the sums exact. */
GL_CHECK(long_sums) {
    for (int i = 0; i < 3; i++) {
        dia_graph *g = begin_graph("%s", i == 0 ? "MatMul" : i == 1 ? "Conv" : "ReduceSum");
        dia_value *operands[2];
        for (int k = 0; k < 2; k++) {
            operands[k] = i == 1 ? floats(g, SHAPE(1, 3001, 100, 1)) : floats(g, SHAPE(300001));
            for (int64_t e = 0, count = dia_tensor_count(&operands[k]->tensor); e < count; e++)
                dia_set_real(elements_of(g, operands[k]), e, (double)random_int(1, 4));
        }
        dia_graph_output(
            g, i == 2 ? NODE(g, reduce_sum, NULL, operands[0])
                      : NODE(g, sqrt, NULL,
                             DIA_EMIT(g, i ? &dia_op_conv : &dia_op_matmul, "y", NULL, operands[0], operands[1])));
        CHECK_GRAPH(g, .tolerance = i == 2 ? 0 : 2e-7);
    }
    dia_graph *g = begin_graph("a window beyond that");
    dia_graph_output(
        g, NODE(g, max_pool, DIA_ATTRIBUTES(LIST("kernel_shape", 300, 300)), floats(g, SHAPE(1, 2, 300, 301))));
    CHECK_GRAPH(g, .reason = "too many taps");
}

/* A variance of zero leaves all to epsilon. Six decimals in a shader's text would make both zero. */
GL_CHECK(epsilon) {
    dia_graph *g = begin_graph("two nodes that differ in nothing else");
    dia_value *x = floats(g, SHAPE(2, 3, 5)), *ones = FLOATS(g, 1, 1, 1), *zeros = FLOATS(g, 0, 0, 0);
    for (int i = 0; i < 2; i++)
        dia_graph_output(g, NODE(g, batch_normalization, DIA_ATTRIBUTES(DIA_REAL("epsilon", i ? 1.0001e-12F : 1e-12F)),
                                 x, ones, zeros, zeros, zeros));
    CHECK_GRAPH(g, .tolerance = 1e-6);
}

static dia_graph *begin_mixed_graph(const char *name) {
    dia_graph *g = begin_graph("%s", name);
    dia_value *x = floats(g, SHAPE(1, 3, 9, 9)),
              *y = NODE(g, conv, NULL, x, random_constant(g, DIA_F32, SHAPE(6, 3, 3, 3)));
    dia_value *sums = NODE(g, cum_sum, NULL, y, dia_graph_scalar(g, DIA_I64, 2)), *z = NODE(g, add, NULL, sums, y);
    dia_value *outputs[] = {
        z,
        NODE(g, arg_max, NULL, NODE(g, concat, DIA_ATTRIBUTES(DIA_INT("axis", 0)), sums, NODE(g, neg, NULL, sums))),
        sums,
        z,
        x,
        FLOATS(g, 1, 2)};
    for (int i = 0; i < DIA_COUNT_OF(outputs); i++)
        dia_graph_output(g, outputs[i]);
    return g;
}

GL_CHECK(with_the_cpu) {
    CHECK_GRAPH(begin_mixed_graph("values that cross, and outputs that repeat"), .tolerance = 2e-6,
                .reason = "no shader");
    dia_graph *g = begin_graph("float64");
    dia_graph_output(
        g, NODE(g, conv, NULL, random_input(g, DIA_F64, SHAPE(1, 2, 5)), random_constant(g, DIA_F64, SHAPE(3, 2, 2))));
    CHECK_GRAPH(g, .reason = "float64");
}

GL_CHECK(lost_context) {
    for (int steps = 1; steps < 8; steps += 3) {
        dia_graph *g = begin_mixed_graph("lost during a run");
        lose_context_after(steps);
        CHECK_GRAPH(g, .tolerance = 2e-6);
    }
}

GL_CHECK(out_of_memory) {
    dia_graph *g = begin_mixed_graph("while planning");
    dia_value *y =
        NODE(g, resize, DIA_ATTRIBUTES(DIA_TEXT("mode", "linear")), g->outputs[0], NULL, FLOATS(g, 1, 1, 2, 2));
    dia_value *terms = random_constant(g, DIA_F32, SHAPE(6));
    y = NODE(g, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), y,
             NODE(g, group_normalization, DIA_ATTRIBUTES(DIA_INT("num_groups", 2)), y, terms, terms));
    y = NODE(g, conv, DIA_ATTRIBUTES(DIA_INT("group", 2)), y, random_constant(g, DIA_F32, SHAPE(2, 6, 1, 1)));
    y = NODE(g, softmax, NULL, NODE(g, max_pool, DIA_ATTRIBUTES(LIST("kernel_shape", 2, 2)), y));
    dia_graph_output(g, NODE(g, matmul, NULL, y, NODE(g, transpose, DIA_ATTRIBUTES(LIST("perm", 1, 0, 3, 2)), y)));
    starve_planning();
    CHECK_GRAPH(g, .tolerance = 1e-5);
}
