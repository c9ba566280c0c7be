/* What the other checks leave out: values at the limits of their types, indices that the device makes, and work that
 * takes several passes. */

#include "gpu/table.h"

#include <math.h>

/* Too many to be left to the host. */
enum { MANY = 1200 };

static dia_value *awkward(dia_graph *g, dia_dtype dtype, int64_t count) {
    static const double REALS[] = {NAN,  INFINITY, 0,     0.75,  3e-6,   6.1e-5, 2.5,  255.9,  256,
                                   2049, 2051,     65519, 65520, 0x1p31, 0x1p32, 1e10, 0x1p63, 1e30};
    static const int64_t WHOLE[] = {
        INT64_MAX, INT32_MAX, UINT32_MAX, INT64_C(0x100000100001), INT64_C(1) << 32, 16777217, 32768, 128, 2, 1, 0};
    dia_value *value = random_input(g, dtype, SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        if (dia_is_float(dtype))
            dia_set_real(elements_of(g, value), i,
                         copysign(REALS[random_int(0, DIA_COUNT_OF(REALS) - 1)], random_real(-1, 1)));
        else
            dia_set_int(elements_of(g, value), i, WHOLE[random_int(0, DIA_COUNT_OF(WHOLE) - 1)] ^ -random_int(0, 1));
    return value;
}

static const dia_dtype TYPES[] = {DIA_F32, DIA_F16, DIA_BOOL, DIA_U8, DIA_I8, DIA_U16, DIA_I32, DIA_U32, DIA_I64};

GPU_CHECK(casts) {
    for (int from = 0; from < DIA_COUNT_OF(TYPES); from++) {
        dia_graph *g = begin_graph("from %s", dia_dtype_name(TYPES[from]));
        dia_value *x = awkward(g, TYPES[from], MANY + from % 2);
        for (int to = 0; to < DIA_COUNT_OF(TYPES); to++)
            if (from < 2 || to == 0 || (from + to) % 3 == 0)
                dia_graph_output(g, NODE(g, cast, DIA_ATTRIBUTES(DIA_INT("to", TYPES[to])), x));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

GPU_CHECK(comparisons) {
    for (int t = 0; t < DIA_COUNT_OF(TYPES); t++) {
        dia_graph *g = begin_graph("%s", dia_dtype_name(TYPES[t]));
        dia_value *a = awkward(g, TYPES[t], MANY), *b = awkward(g, TYPES[t], MANY), *mask = NODE(g, equal, NULL, a, b);
        if (TYPES[t] != DIA_BOOL)
            mask = NODE(g, xor, NULL, mask, NODE(g, less, NULL, a, b));
        dia_graph_output(g, mask);
        dia_graph_output(g, NODE(g, where, NULL, mask, a, b));
        if (TYPES[t] == DIA_F32)
            dia_graph_output(g, NODE(g, is_nan, NULL, a));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

GPU_CHECK(integers) {
    static const dia_operator *const OPS[] = {&dia_op_add, &dia_op_sub, &dia_op_mul, &dia_op_min,
                                              &dia_op_max, &dia_op_neg, &dia_op_abs};
    for (int wide = 0; wide < 2; wide++) {
        dia_graph *g = begin_graph("of %d bits", 32 << wide);
        dia_value *x[] = {awkward(g, wide ? DIA_I64 : DIA_I32, MANY), awkward(g, wide ? DIA_I64 : DIA_I32, MANY)};
        for (int i = 0; i < DIA_COUNT_OF(OPS); i++)
            dia_graph_output(g, dia_graph_emit(g, OPS[i], "y", NULL, x, (int)dia_min(OPS[i]->max_inputs, 2)));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

GPU_CHECK(quantisers) {
    for (int n = 0; n < 4; n++) {
        dia_graph *g = begin_graph("case %d", n);
        dia_dtype dtype = n % 2 ? DIA_I8 : DIA_U8;
        dia_value *x = NODE(g, reshape, NULL, awkward(g, DIA_F32, MANY), INTS(g, 10, 3, 40));
        dia_value *scale = n < 2 ? FLOATS(g, 0.5F) : FLOATS(g, 0.5F, 2, 4);
        dia_value *zero = random_constant(g, dtype, SHAPE(n < 2 ? 1 : 3));
        dia_graph_output(g, NODE(g, quantize_linear, NULL, x, scale, zero));
        dia_graph_output(g, NODE(g, dequantize_linear, NULL, random_input(g, dtype, SHAPE(10, 3, 40)), scale, zero));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

/* Of an axis of 101. A shader negates them. */
static dia_value *computed_indices(dia_graph *g, int64_t count, int64_t last) {
    dia_value *given = random_input(g, DIA_I64, SHAPE(count, 1));
    dia_set_int(elements_of(g, given), count - 1, -last);
    return NODE(g, neg, NULL, given);
}

GPU_CHECK(computed_indices) {
    static const dia_operator *const OPS[] = {&dia_op_gather, &dia_op_gather_elements, &dia_op_gather_nd,
                                              &dia_op_scatter_nd};
    static const int64_t LAST[] = {-101, 101, -102, INT64_C(1) << 32};
    for (int n = 0; n < 16; n++) {
        const dia_operator *op = OPS[n / 4];
        dia_graph *g = begin_graph("%s, draw %d", op->name, n);
        dia_value *inputs[] = {random_input(g, DIA_F32, SHAPE(101, 4)), computed_indices(g, MANY, LAST[n % 4]),
                               random_input(g, DIA_F32, SHAPE(MANY, 4))};
        dia_graph_output(g, dia_graph_emit(g, op, "y", NULL, inputs, op->min_inputs));
        CHECK_GRAPH(g, .error = n % 4 ? "is out of range for axis 0 of size 101" : NULL);
    }
    dia_graph *g = begin_graph("more updates than one batch");
    dia_value *x = random_input(g, DIA_F32, SHAPE(101));
    dia_value *indices = computed_indices(g, 40000, 0);
    dia_graph_output(g, NODE(g, scatter_nd, DIA_ATTRIBUTES(DIA_TEXT("reduction", "add")), x, indices,
                             random_input(g, DIA_F32, SHAPE(40000))));
    CHECK_GRAPH(g, .tolerance = 0);
}

GPU_CHECK(scans) {
    static const int64_t LENGTHS[] = {1, 8, 9, 700};
    for (int n = 0; n < 8; n++) {
        dia_graph *g = begin_graph("case %d", n);
        dia_value *x = random_input(g, n % 3 ? DIA_F32 : DIA_I64, SHAPE(3, LENGTHS[n / 2], 100));
        dia_graph_output(g,
                         DIA_EMIT(g, n == 3 || n == 6 ? &dia_op_cum_prod : &dia_op_cum_sum, "y",
                                  DIA_ATTRIBUTES(DIA_INT("exclusive", n % 2), DIA_INT("reverse", n % 4 == 1 || n > 5)),
                                  x, INTS(g, -2)));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

GPU_CHECK(wide_pooling) {
    for (int n = 0; n < 4; n++) {
        dia_graph *g = begin_graph("case %d", n);
        const dia_attribute *window =
            DIA_ATTRIBUTES(DIA_INTS("kernel_shape", ((int64_t[]){20, 17}), 2),
                           DIA_INTS("strides", ((int64_t[]){7, 5}), 2), DIA_INTS("pads", ((int64_t[]){3, 0, 2, 4}), 4),
                           DIA_INT("ceil_mode", 1), DIA_INT("count_include_pad", n % 2));
        dia_graph_output(g, DIA_EMIT(g, n < 2 ? &dia_op_average_pool : &dia_op_max_pool, "y", window,
                                     random_input(g, n == 3 ? DIA_I8 : DIA_F32, SHAPE(2, 4, 30, 31))));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}

GPU_CHECK(grid_sample) {
    static const char *const MODES[] = {"nearest", "linear", "cubic"}, *const PADDINGS[] = {"zeros", "border",
                                                                                            "reflection"};
    for (int n = 0; n < 18; n++) {
        int rank = 1 + n / 6;
        dia_graph *g = begin_graph("%s, %s, case %d", MODES[n % 3], PADDINGS[n / 2 % 3], n);
        dia_value *x = random_input(g, DIA_F32, 2 + rank, (int64_t[]){2, 4, 5, 1 + n % 4, 3});
        int64_t shape[] = {2, 5, 4, 3, 0};
        shape[1 + rank] = rank;
        dia_value *grid = random_input(g, DIA_F32, 2 + rank, shape);
        dia_set_real(elements_of(g, grid), 0, NAN);
        dia_graph_output(
            g, NODE(g, grid_sample,
                    DIA_ATTRIBUTES(DIA_TEXT("mode", MODES[n % 3]), DIA_TEXT("padding_mode", PADDINGS[n / 2 % 3]),
                                   DIA_INT("align_corners", n % 2)),
                    x, NODE(g, mul, NULL, grid, FLOATS(g, n / 2 % 3 == 2 ? 4 : 1.5F))));
        CHECK_GRAPH(g, .tolerance = 3e-6);
    }
}

GPU_CHECK(dropout) {
    for (int n = 0; n < 4; n++) {
        dia_graph *g = begin_graph("case %d", n);
        dia_value *x = random_input(g, DIA_F32, n ? 4 : 1, (int64_t[]){8, 4 + n / 3, 9, 12});
        dia_value *key = random_input(g, DIA_I64, SHAPE(3));
        dia_graph_output(g, NODE(g, dropout, DIA_ATTRIBUTES(DIA_INT("seed", n)), x,
                                 dia_graph_scalar(g, DIA_F32, 0.3 * n), dia_graph_scalar(g, DIA_BOOL, 1), key));
        CHECK_GRAPH(g, .tolerance = 2e-7);
    }
}
