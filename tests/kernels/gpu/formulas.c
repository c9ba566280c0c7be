/* Every function of a float at the edges, where WGSL promises little. */

#include "gpu/table.h"
#include "ops/elementwise.h"

#include <float.h>
#include <math.h>

/* clang-format off */
static const float EDGES[] = {
    0, 1e-30F, 1e-7F, 0.01F, 0.29F, 0.34F, 0.49999997F, 0.5F, 0.71F, 0.99999994F, 1, 1.0000001F, 1.5F, 2, 2.5F, 3, 5, 13,
    20, 80, 104, 6400, 8192, 123456.7F, 8388607.5F, 8388609, 1e10F, 1e20F, 1e30F, FLT_MAX, INFINITY, NAN,
};
/* clang-format on */

enum { SIGNED_EDGES = 2 * DIA_COUNT_OF(EDGES) };

/* Each edge, up to `most`, `run` times in a row. */
static dia_value *edges(dia_graph *g, int count, int run, float most) {
    dia_value *x = random_input(g, DIA_F32, SHAPE(count));
    for (int i = 0; i < count; i++) {
        int edge = i / run % SIGNED_EDGES;
        float size = EDGES[edge / 2] > most ? most : EDGES[edge / 2];
        dia_set_real(elements_of(g, x), i, edge % 2 ? -size : size);
    }
    return x;
}

static bool link_of(const dia_node *node, dia_link *link) {
    *link = (dia_link){(dia_function)node->op->variant, .alpha = 0.25, .beta = 1.5};
    return true;
}

/* Errors count against this plus the result. Some functions cross zero, or are a difference from one. */
static double ordinary_size(dia_function function) {
    bool is_absolute = (function >= DIA_FN_FIRST_GRADIENT && dia_is_binary(function)) || function == DIA_FN_GELU ||
                       function == DIA_FN_GELU_TANH || function == DIA_FN_SIN || function == DIA_FN_COS;
    return is_absolute ? 1 : 1e-30;
}

GPU_CHECK(functions) {
    for (dia_function function = 0; function < DIA_FN_COUNT; function++) {
        int inputs = 1 + dia_is_binary(function), count = SIGNED_EDGES * (inputs == 2 ? SIGNED_EDGES : 1);
        const dia_operator op = {"Function",
                                 inputs,
                                 inputs,
                                 1,
                                 "",
                                 .variant = (int)function,
                                 .infer = dia_infer_floats,
                                 .reference = dia_run_link,
                                 .link = link_of};
        /* A gradient is only a factor, and the results of Sigmoid and Tanh are within 1. */
        bool is_gradient = function >= DIA_FN_FIRST_GRADIENT && inputs == 2;
        bool is_bounded = function == DIA_FN_SIGMOID_GRADIENT || function == DIA_FN_TANH_GRADIENT;
        dia_graph *g = begin_graph("function %d", (int)function);
        dia_value *x[2] = {edges(g, count, 1, is_gradient ? 1 : INFINITY)};
        x[1] = inputs == 2 ? edges(g, count, SIGNED_EDGES, is_bounded ? 1 : INFINITY) : NULL;
        dia_graph_output(g, dia_graph_emit(g, &op, "y", NULL, x, inputs));
        /* The exponential magnifies the rounding of an argument of up to 88. */
        CHECK_GRAPH(g, .tolerance = 1e-5, .ordinary = ordinary_size(function));
    }
}

GPU_CHECK(formulas) {
    static const dia_operator *const OPS[] = {&dia_op_acos,  &dia_op_acosh, &dia_op_asin, &dia_op_asinh,
                                              &dia_op_atanh, &dia_op_cosh,  &dia_op_sinh, &dia_op_tan};
    for (int i = 0; i < DIA_COUNT_OF(OPS); i++) {
        dia_graph *g = begin_graph("%s", OPS[i]->name);
        dia_graph_output(g, DIA_EMIT(g, OPS[i], "y", NULL, edges(g, SIGNED_EDGES, 1, INFINITY)));
        CHECK_GRAPH(g, .tolerance = 1e-5, .ordinary = 1e-30);
    }
}
