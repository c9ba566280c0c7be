#include "ops/random.h"

#include "ops/definition.h"

#include <math.h>
#include <string.h>

dia_random_key dia_random_stream(const dia_node *node, const int64_t *key) {
    const dia_attribute *seed = dia_find_attribute(node->attributes, "seed");
    uint64_t own = (uint64_t)dia_int_attribute(node, "stream", 0);
    if (seed)
        memcpy(&own, &seed->real, sizeof own);
    dia_random_key stream = dia_random_branch(dia_random_seed(own), seed != NULL);
    for (int i = 0; i < 3; i++)
        stream = dia_random_branch(stream, (uint64_t)key[i]);
    return stream;
}

static dia_status infer_draws(const dia_call *call) {
    const dia_attribute *shape = dia_find_attribute(call->node->attributes, "shape");
    return dia_set_output(call, 0, (dia_dtype)dia_int_attribute(call->node, "dtype", DIA_F32), shape->count,
                          shape->integers);
}

static dia_status draw_uniform(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0];
    dia_random_key stream = dia_random_stream(call->node, call->inputs[0].data);
    int bits = (int)dia_int_attribute(call->node, "bits", 24);
    for (uint64_t i = 0, count = (uint64_t)dia_tensor_count(y); i < count; i++)
        dia_set_real(y, (int64_t)i,
                     y->dtype == DIA_F64 ? dia_random_uniform(stream, i)
                                         : dia_uniform_of_half(dia_random_bits(stream, i / 2), (int)(i % 2), bits));
    return DIA_OK;
}

static double normal_of_half(uint64_t pair, bool half) {
    double angle = 2 * M_PI * dia_uniform_of_half(pair, 1, 24);
    return sqrt(-2 * log(1.0 - dia_uniform_of_half(pair, 0, 24))) * (half ? sin(angle) : cos(angle));
}

static dia_status draw_normal(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0];
    dia_random_key stream = dia_random_stream(call->node, call->inputs[0].data);
    for (uint64_t i = 0, count = (uint64_t)dia_tensor_count(y); i < count; i++)
        dia_set_real(y, (int64_t)i,
                     y->dtype == DIA_F64 ? dia_random_normal(stream, i)
                                         : normal_of_half(dia_random_bits(stream, i / 2), i % 2));
    return DIA_OK;
}

#define DRAWS(name, function)                                                                                          \
    { name, 1, 1, 1, .flags = DIA_IS_RANDOM, .infer = infer_draws, .reference = (function) }

const dia_operator dia_op_uniform_draws = DRAWS("UniformDraws", draw_uniform);
const dia_operator dia_op_normal_draws = DRAWS("NormalDraws", draw_normal);

/* Draws in the shape of `like`, of float32 unless that is of float64. */
static dia_value *draws(dia_backward *b, const dia_operator *op, const dia_tensor *like, int bits) {
    const dia_attribute *seed = dia_find_attribute(b->node->attributes, "seed");
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INTS("shape", like->shape, like->rank), DIA_INT("bits", bits),
                       DIA_INT("dtype", like->dtype == DIA_F64 ? DIA_F64 : DIA_F32),
                       DIA_INT("stream", dia_int_attribute(b->node, "stream", 0)), seed ? *seed : (dia_attribute){0});
    return DIA_EMIT(b->graph, op, b->name, attributes, b->x[b->node->op->max_inputs - 1]);
}

static dia_status read_dtype(const dia_call *call, dia_dtype absent, dia_dtype *dtype) {
    int64_t code = dia_int_attribute(call->node, "dtype", absent);
    if (code < 0 || code > UINT8_MAX || !dia_dtype_size((dia_dtype)code))
        return dia_fail(call->error, DIA_ERROR_UNSUPPORTED, "dtype is %" PRId64 ", which is no supported type", code);
    *dtype = (dia_dtype)code;
    return DIA_OK;
}

static dia_status read_shape(const dia_call *call, dia_tensor *y) {
    const dia_attribute *shape = dia_find_attribute(call->node->attributes, "shape");
    if (!shape)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"shape\" is required");
    if (shape->count > DIA_MAX_RANK)
        return dia_fail(call->error, DIA_ERROR_LIMIT, "the result has rank %d; the limit is %d", shape->count,
                        DIA_MAX_RANK);
    *y = dia_tensor_dense(DIA_F32, shape->count, shape->integers, NULL);
    return dia_tensor_check(y, call->error);
}

static dia_status describe_result(const dia_call *call, dia_tensor *y) {
    *y = call->inputs[0];
    if (!call->node->op->unread_inputs)
        DIA_TRY(read_shape(call, y));
    DIA_TRY(read_dtype(call, y->dtype, &y->dtype));
    if (!dia_is_float(y->dtype))
        return dia_fail(call->error, DIA_ERROR_TYPE, "the result has type %s, expected a float type",
                        dia_dtype_name(y->dtype));
    return DIA_OK;
}

/* A draw has no more bits than the result, whose rounding would otherwise make 1 of it. */
static dia_status define_uniform(dia_backward *b, const dia_call *call, dia_value **results) {
    dia_tensor y;
    DIA_TRY(describe_result(call, &y));
    double low = dia_real_attribute(call->node, "low", 0), high = dia_real_attribute(call->node, "high", 1);
    dia_value *unit = draws(b, &dia_op_uniform_draws, &y, y.dtype == DIA_BF16 ? 8 : y.dtype == DIA_F16 ? 11 : 24);
    results[0] = dia_cast_to(b, dia_shifted(b, dia_scaled(b, unit, high - low), low), y.dtype);
    return DIA_OK;
}

static dia_status define_normal(dia_backward *b, const dia_call *call, dia_value **results) {
    dia_tensor y;
    DIA_TRY(describe_result(call, &y));
    dia_value *scaled =
        dia_scaled(b, draws(b, &dia_op_normal_draws, &y, 24), dia_real_attribute(call->node, "scale", 1));
    results[0] = dia_cast_to(b, dia_shifted(b, scaled, dia_real_attribute(call->node, "mean", 0)), y.dtype);
    return DIA_OK;
}

static dia_status define_bernoulli(dia_backward *b, const dia_call *call, dia_value **results) {
    dia_dtype dtype = DIA_F32;
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(read_dtype(call, call->inputs[0].dtype, &dtype));
    dia_value *unit = draws(b, &dia_op_uniform_draws, &call->inputs[0], 24);
    if (unit)
        results[0] = dia_cast_to(b, DIA_BUILD(b, less, NULL, unit, dia_cast_to(b, b->x[0], unit->tensor.dtype)), dtype);
    return DIA_OK;
}

#define RANDOM(name, inputs, attributes, ...)                                                                          \
    { name, inputs, inputs, 1, "dtype:i seed:f stream:i " attributes, .flags = DIA_IS_RANDOM, __VA_ARGS__ }

const dia_operator dia_op_random_uniform = RANDOM("RandomUniform", 1, "low:f high:f shape:I", .define = define_uniform);
const dia_operator dia_op_random_normal = RANDOM("RandomNormal", 1, "mean:f scale:f shape:I", .define = define_normal);
const dia_operator dia_op_random_uniform_like =
    RANDOM("RandomUniformLike", 2, "low:f high:f", .define = define_uniform, .unread_inputs = 1);
const dia_operator dia_op_random_normal_like =
    RANDOM("RandomNormalLike", 2, "mean:f scale:f", .define = define_normal, .unread_inputs = 1);
const dia_operator dia_op_bernoulli = RANDOM("Bernoulli", 2, "", .define = define_bernoulli);

static dia_status infer_multinomial(const dia_call *call) {
    dia_dtype dtype = DIA_I32;
    int64_t samples = dia_int_attribute(call->node, "sample_size", 1);
    DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_check_rank(call, 0, 2, 2));
    DIA_TRY(read_dtype(call, DIA_I32, &dtype));
    if (dtype != DIA_I32 && dtype != DIA_I64)
        return dia_fail(call->error, DIA_ERROR_TYPE, "dtype is %s, expected int32 or int64", dia_dtype_name(dtype));
    if (samples < 0)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "sample_size is %" PRId64 ", expected at least 0", samples);
    return dia_set_output(call, 0, dtype, 2, (int64_t[]){call->inputs[0].shape[0], samples});
}

/* The running sums of a row's probabilities, up to a factor. Returns the last. */
static double accumulate(const dia_tensor *logits, int64_t row, double *sums) {
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < logits->shape[1]; i++) {
        sums[i] = dia_get_real(logits, row * logits->shape[1] + i);
        largest = sums[i] > largest ? sums[i] : largest;
    }
    for (int64_t i = 0; i < logits->shape[1]; i++)
        sums[i] = total += exp(sums[i] - largest);
    return total;
}

static dia_status multinomial(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = &call->outputs[0];
    dia_random_key stream = dia_random_stream(call->node, call->inputs[1].data);
    double *sums = call->scratch;
    for (int64_t row = 0, at = 0; row < y->shape[0]; row++) {
        double total = accumulate(x, row, sums);
        if (!(total > 0))
            return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                            "row %" PRId64 " of \"%s\" is no distribution: it has NaN, +infinity or no finite value",
                            row, dia_input_name(call, 0));
        for (int64_t i = 0; i < y->shape[1]; i++, at++) {
            double mass = dia_random_uniform(stream, (uint64_t)at) * total;
            int64_t first = 0;
            for (int64_t count = x->shape[1]; count > 1; count -= count / 2)
                first += sums[first + count / 2 - 1] <= mass ? count / 2 : 0;
            dia_set_int(y, at, first);
        }
    }
    return DIA_OK;
}

static int64_t multinomial_scratch(const dia_node *node) {
    return dia_saturating_mul(dia_node_input(node, 0)->shape[1], sizeof(double));
}

const dia_operator dia_op_multinomial = RANDOM("Multinomial", 2, "sample_size:i", .infer = infer_multinomial,
                                               .reference = multinomial, .scratch = multinomial_scratch);
