#include "operators.h"

#include <math.h>

static const int COUNTS[] = {1, 3, 16, 29, 200};
static const dia_dtype CONVERTED[] = {DIA_F16, DIA_BF16, DIA_BOOL, DIA_U8, DIA_I8, DIA_I16, DIA_I32, DIA_I64};

/* Mostly a few small numbers, so that some are equal, and now and then one at a limit of a type. */
static void set_awkward(const dia_tensor *x, int64_t i) {
    static const double REALS[] = {NAN,   INFINITY, 0,      0.1,    3e-6, 255.9,  256,
                                   65519, 65520,    0x1p31, 0x1p32, 1e10, 0x1p63, 1e30};
    static const int64_t WHOLE[] = {INT64_MAX,        INT64_MIN, INT32_MAX, INT32_MIN, UINT32_MAX,
                                    INT64_C(1) << 32, 16777217,  128,       32768};
    bool is_rare = !random_int(0, 7);
    if (!dia_is_float(x->dtype))
        dia_set_int(x, i, is_rare ? WHOLE[random_int(0, DIA_COUNT_OF(WHOLE) - 1)] : random_int(-2, 2));
    else if (is_rare)
        dia_set_real(x, i, copysign(REALS[random_int(0, DIA_COUNT_OF(REALS) - 1)], i % 2 ? -1 : 1));
    else
        dia_set_real(x, i, 0.75 * (double)random_int(-3, 3));
}

static dia_tensor guarded_list(dia_dtype dtype, int64_t count) {
    return dia_tensor_dense(dtype, 1, &count, guarded_bytes((size_t)count * dia_dtype_size(dtype)));
}

/* Checks a kernel against the reference kernel of `op`, with each choice of inputs that repeat. */
static void check_as(dia_mixed_kernel *kernel, const dia_operator *op, dia_dtype out_type, int count,
                     const dia_dtype *types) {
    for (int n = 0; n < DIA_COUNT_OF(COUNTS) << count; n++) {
        int length = COUNTS[n >> count];
        begin_case("%s of %d, %s to %s, repeats %d", op->name, length, dia_dtype_name(types[0]),
                   dia_dtype_name(out_type), n % (1 << count));
        dia_tensor inputs[3], found = guarded_list(out_type, length), right = guarded_list(out_type, length);
        dia_mixed_run run = {found.data, .out_type = out_type, .in_type = types[0], .variant = op->variant};
        for (int i = 0; i < 3; i++) {
            int own = (int)dia_min(i, count - 1);
            run.repeats[i] = n >> own & 1;
            inputs[i] = i == own ? guarded_list(types[i], run.repeats[i] ? 1 : length) : inputs[own];
            for (int64_t at = 0; i == own && at < inputs[i].shape[0]; at++)
                set_awkward(&inputs[i], at);
            run.in[i] = inputs[i].data;
            inputs[i] = dia_broadcast(&inputs[i], &right);
        }
        dia_value any = {0}, *values[] = {&any, &any, &any};
        op->reference(&(dia_call){&(dia_node){op, .input_count = count, 1, values, values}, inputs, &right});
        kernel(&run, length);
        if (!dia_is_float(out_type))
            expect_same_bytes(found.data, right.data, dia_tensor_bytes(&right));
        for (int i = 0; dia_is_float(out_type) && i < length; i++)
            expect_close(dia_get_real(&found, i), dia_get_real(&right, i), 0, i);
    }
}

KERNEL_CHECK(convert) {
    for (int i = 0; i < DIA_COUNT_OF(CONVERTED); i++) {
        check_as(kernels->convert, &dia_op_cast, DIA_F32, 1, &CONVERTED[i]);
        check_as(kernels->convert, &dia_op_cast, CONVERTED[i], 1, (dia_dtype[]){DIA_F32});
    }
}

static const dia_operator *const COMPARISONS[] = {&dia_op_equal, &dia_op_less, &dia_op_less_or_equal, &dia_op_greater,
                                                  &dia_op_greater_or_equal};
static const dia_dtype COMPARED[] = {DIA_F32, DIA_I32, DIA_I64};

KERNEL_CHECK(compare) {
    for (int i = 0; i < DIA_COUNT_OF(COMPARISONS); i++)
        for (int t = 0; t < DIA_COUNT_OF(COMPARED); t++)
            check_as(kernels->compare, COMPARISONS[i], DIA_BOOL, 2, (dia_dtype[]){COMPARED[t], COMPARED[t]});
    check_as(kernels->compare, &dia_op_is_nan, DIA_BOOL, 1, COMPARED);
}

KERNEL_CHECK(connect) {
    static const dia_operator *const OPS[] = {&dia_op_and, &dia_op_or, &dia_op_not};
    for (int i = 0; i < DIA_COUNT_OF(OPS); i++)
        check_as(kernels->connect, OPS[i], DIA_BOOL, OPS[i]->max_inputs, (dia_dtype[]){DIA_BOOL, DIA_BOOL});
}

KERNEL_CHECK(choose) {
    check_as(kernels->choose, &dia_op_where, DIA_F32, 3, (dia_dtype[]){DIA_BOOL, DIA_F32, DIA_F32});
    check_as(kernels->choose, &dia_op_where, DIA_I32, 3, (dia_dtype[]){DIA_BOOL, DIA_I32, DIA_I32});
}

static const dia_operator *const OF_INTEGERS[] = {&dia_op_add, &dia_op_sub, &dia_op_mul, &dia_op_min,
                                                  &dia_op_max, &dia_op_neg, &dia_op_abs};

KERNEL_CHECK(integers) {
    for (int i = 0; i < DIA_COUNT_OF(OF_INTEGERS); i++)
        check_as(kernels->integers, OF_INTEGERS[i], DIA_I64, (int)dia_min(OF_INTEGERS[i]->max_inputs, 2),
                 (dia_dtype[]){DIA_I64, DIA_I64});
}

OPERATOR_CHECK(cast) {
    for (int i = 0; i < DIA_COUNT_OF(CONVERTED); i++) {
        dia_graph *g = begin_graph("%s and back", dia_dtype_name(CONVERTED[i]));
        int64_t side = i % 4 ? 5 : 61;
        dia_value *x = NODE(g, mul, NULL, random_input(g, DIA_F32, SHAPE(2, 7, side, side)), FLOATS(g, 64));
        dia_graph_output(g, NODE(g, cast, DIA_ATTRIBUTES(DIA_INT("to", CONVERTED[i])), x));
        dia_graph_output(g, NODE(g, cast, DIA_ATTRIBUTES(DIA_INT("to", DIA_F32)),
                                 random_input(g, CONVERTED[i], SHAPE(2, 7, side, side))));
        CHECK_GRAPH(g, .kernel = "convert");
    }
}

/* An input of a shape that broadcasts to [2, 5, side, side]. */
static dia_value *random_operand(dia_graph *g, dia_dtype dtype, int64_t side) {
    int64_t shape[] = {2, 5, side, side};
    int rank = random_int(0, 1) ? 4 : (int)random_int(0, 3);
    for (int axis = 0; axis < 4; axis++)
        shape[axis] = random_int(0, 3) ? shape[axis] : 1;
    return random_input(g, dtype, rank, shape + 4 - rank);
}

OPERATOR_CHECK(masks) {
    for (int n = 0; n < 20; n++) {
        int64_t side = n % 5 ? 7 : 67;
        dia_dtype dtype = COMPARED[n % DIA_COUNT_OF(COMPARED)];
        dia_graph *g = begin_graph("draw %d, comparing %s", n, dia_dtype_name(dtype));
        dia_value *mask = DIA_EMIT(g, COMPARISONS[n / 4], "compare", NULL, random_operand(g, dtype, side),
                                   random_operand(g, dtype, side));
        mask = NODE(g, and, NULL, NODE(g, not, NULL, mask),
                    NODE(g, or, NULL, random_operand(g, DIA_BOOL, side), random_operand(g, DIA_BOOL, side)));
        dia_graph_output(g, mask);
        dia_graph_output(
            g, NODE(g, where, NULL, mask, random_operand(g, DIA_F32, side), random_operand(g, DIA_F32, side)));
        CHECK_GRAPH(g, .kernel = "choose");
    }
}

OPERATOR_CHECK(integers) {
    for (int i = 0; i < DIA_COUNT_OF(OF_INTEGERS); i++) {
        dia_graph *g = begin_graph("%s", OF_INTEGERS[i]->name);
        dia_value *inputs[] = {random_operand(g, DIA_I64, 9), random_operand(g, DIA_I64, 9)};
        dia_graph_output(
            g, dia_graph_emit(g, OF_INTEGERS[i], "y", NULL, inputs, (int)dia_min(OF_INTEGERS[i]->max_inputs, 2)));
        CHECK_GRAPH(g, .kernel = "integers");
    }
}

OPERATOR_CHECK(folds) {
    static const dia_operator *const OPS[] = {&dia_op_sum, &dia_op_mean, &dia_op_min, &dia_op_max};
    static const int INPUTS[] = {1, 2, 3, 8, 9, 17};
    for (int i = 0; i < DIA_COUNT_OF(OPS); i++)
        for (int n = 0; n < DIA_COUNT_OF(INPUTS); n++) {
            dia_graph *g = begin_graph("%s of %d", OPS[i]->name, INPUTS[n]);
            dia_value *inputs[17];
            for (int k = 0; k < INPUTS[n]; k++)
                inputs[k] = random_operand(g, DIA_F32, n == i + 2 ? 50 : 6);
            dia_graph_output(g, dia_graph_emit(g, OPS[i], "y", NULL, inputs, INPUTS[n]));
            CHECK_GRAPH(g, .tolerance = i < 2 ? 1e-6 : 0);
        }
}
