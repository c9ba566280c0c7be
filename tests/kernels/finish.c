#include "epilogue.h"
#include "operators.h"

#include <math.h>

static dia_dtype random_type(void) {
    return (const dia_dtype[]){DIA_F32, DIA_U8, DIA_I8}[random_int(0, 2)];
}

static double element(const void *data, dia_dtype dtype, int64_t i) {
    if (dtype == DIA_F32)
        return ((const float *)data)[i];
    return dtype == DIA_U8 ? ((const uint8_t *)data)[i] : ((const int8_t *)data)[i];
}

static void *random_elements(dia_dtype dtype, int64_t count) {
    uint8_t *bytes = dtype == DIA_F32 ? (void *)guarded_floats(count) : guarded_bytes((size_t)count);
    for (int64_t i = 0; dtype != DIA_F32 && i < count; i++)
        bytes[i] = (uint8_t)random_int(0, 255);
    return bytes;
}

KERNEL_CHECK(finish) {
    for (int i = 0; i < 120; i++) {
        begin_case("case %d", i);
        int64_t rows = random_int(1, 14), columns = random_int(1, 5L * kernels->lanes), count = rows * columns;
        dia_epilogue epilogue = random_epilogue(columns + 2, true);
        dia_finish f = {
            rows,          columns,      2, &epilogue, guarded_floats(count), .sums_step = columns, columns, columns,
            random_type(), random_type()};
        f.residual = random_elements(f.residual_type, count);
        f.out = f.out_type == DIA_F32 && i % 2 ? (void *)f.sums : random_elements(f.out_type, count);
        for (dia_stage *stage = epilogue.stages; stage < epilogue.stages + epilogue.count; stage++)
            if (stage->kind == DIA_STAGE_RESIDUAL)
                *stage = (dia_stage){DIA_STAGE_RESIDUAL, 1.0F / 128, 3};
            else if (random_int(0, 3) == 0)
                stage->kind = random_int(0, 1) ? DIA_STAGE_GELU : DIA_STAGE_SILU;
        /* Without earlier rounding errors, no sum is near enough to a half to round the other way. */
        bool rounds = i % 3 == 0;
        if (rounds)
            epilogue = (dia_epilogue){1, {{DIA_STAGE_ROUND, i % 2 ? 300 : 1e9F, 7}}};
        double *expected = guarded_bytes((size_t)count * sizeof *expected), low = f.out_type == DIA_I8 ? -128 : 0;
        for (int64_t k = 0; k < count; k++) {
            double residual = element(f.residual, f.residual_type, k);
            expected[k] = plain_epilogue(&epilogue, f.sums[k], 2 + k % columns,
                                         f.residual_type == DIA_F32 ? residual : (residual - 3) / 128);
        }
        kernels->finish(&f);
        for (int64_t k = 0; k < count; k++)
            if (f.out_type == DIA_F32)
                expect_close(element(f.out, DIA_F32, k), expected[k],
                             rounds && i % 2 ? 0 : 1e-5 * fmax(fabs(expected[k]), 1) + 2 * rounds, k);
            else
                expect_close(element(f.out, f.out_type, k), fmin(fmax(expected[k], low), low + 255),
                             rounds ? 0 : 0.5001, k);
    }
}

/* Each method, then a gate whose input may be read again, and then more work. */
OPERATOR_CHECK(conv_gates) {
    for (int i = 0; i < 18; i++) {
        int64_t groups = i % 3 == 2 ? 40 : 1, size = i % 3 ? 3 : 1;
        dia_graph *g = begin_graph("case %d", i);
        dia_value *sum = NODE(
            g, conv, DIA_ATTRIBUTES(DIA_INT("group", groups)), random_input(g, DIA_F32, SHAPE(2, 40, 9, 10)),
            random_constant(g, DIA_F32, SHAPE(40, 40 / groups, size, size)), random_constant(g, DIA_F32, SHAPE(40)));
        dia_value *y = i % 2 ? NODE(g, gelu, NULL, sum) : NODE(g, mul, NULL, NODE(g, sigmoid, NULL, sum), sum);
        if (i / 6)
            y = NODE(g, mul, NULL, y, random_constant(g, DIA_F32, SHAPE(40, 1, 1)));
        dia_value *other = i / 6 == 2 ? sum : random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape);
        dia_graph_output(g, i / 6 ? NODE(g, add, NULL, y, other) : y);
        CHECK_GRAPH(g, .tolerance = 2e-5);
    }
}
