/* The public functions, as eager nodes: a plan would cost more than BatchNorm on a small tensor, and would copy views
 * that have gaps. All checks come first, so that a call that fails has written nothing. */

#include "ops/batch_norm.h"

#include "backends/table.h"
#include "base/options.h"
#include "ops/gradients/internal.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "tensor/overlap.h"
#include "tensor/shape.h"

#include <diabolo/batch_norm.h>
#include <math.h>

/* The first three have one shape, and OUT is y or dx. The rest are parameters. */
enum { X, DY, OUT, GAMMA, BETA, MEAN, VAR, DGAMMA, DBETA, ROLES };

#define ROLE(name) (1U << (name))

static const dia_batch_norm_options DEFAULTS = {.axis_count = 1, .axes = {1}, .epsilon = 1e-5};

typedef struct request {
    const dia_tensor *tensors[ROLES]; /* NULL where absent */
    unsigned required, written;       /* a bit for each role */
    /* Set by read_options(). */
    dia_batch_norm_options options;
    unsigned axes; /* a bit for each that the parameters span */
} request;

static const char *name_of(const request *call, int role) {
    static const char *const NAMES[] = {"x", "dy", "y", "gamma", "beta", "mean", "var", "dgamma", "dbeta"};
    return role == OUT && call->required & ROLE(DY) ? "dx" : NAMES[role];
}

void dia_batch_norm_options_init(dia_batch_norm_options *options, size_t size) {
    dia_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static dia_status check_float(const dia_tensor *tensor, const char *name, dia_error *error) {
    if (!tensor)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL, expected a tensor", name);
    DIA_TRY(dia_check_argument(tensor, name, error));
    if (!dia_is_float(tensor->dtype))
        return dia_fail(error, DIA_ERROR_TYPE, "%s has type %s, expected float16, bfloat16, float32 or float64", name,
                        dia_dtype_name(tensor->dtype));
    return DIA_OK;
}

/* Checks x and the options, and keeps those. */
static dia_status read_options(request *call, const dia_batch_norm_options *given, dia_error *error) {
    const dia_tensor *x = call->tensors[X];
    dia_batch_norm_options *options = &call->options;
    *options = DEFAULTS;
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_batch_norm_options", error));
    DIA_TRY(check_float(x, "x", error));
    if (x->rank < 1)
        return dia_fail(error, DIA_ERROR_SHAPE, "x has shape [], expected rank 1 to %d", DIA_MAX_RANK);
    if (!(options->epsilon >= 0) || isinf(options->epsilon))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "epsilon is %g, expected a finite number of 0 or more",
                        options->epsilon);
    if (options->axis_count < 0 || options->axis_count > x->rank)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there are %d axes, expected 0 to %d for x of shape %s",
                        options->axis_count, x->rank, dia_shape_of(x).text);
    for (int i = 0; i < options->axis_count; i++) {
        int axis = options->axes[i];
        if (axis < -x->rank || axis >= x->rank)
            return dia_fail(error, DIA_ERROR_SHAPE, "axis %d is out of range, expected %d to %d for x of shape %s",
                            axis, -x->rank, x->rank - 1, dia_shape_of(x).text);
        axis += axis < 0 ? x->rank : 0;
        if (call->axes >> axis & 1)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "axes name axis %d twice, for x of shape %s", axis,
                            dia_shape_of(x).text);
        call->axes |= 1U << axis;
    }
    return DIA_OK;
}

/* The two shapes that a parameter may have. */
static void parameter_shapes(const request *call, dia_tensor *compact, dia_tensor *padded) {
    const dia_tensor *x = call->tensors[X];
    compact->rank = 0;
    padded->rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) {
        padded->shape[axis] = call->axes >> axis & 1 ? x->shape[axis] : 1;
        if (call->axes >> axis & 1)
            compact->shape[compact->rank++] = x->shape[axis];
    }
}

dia_status dia_batch_norm_parameter_shape(const dia_tensor *x, const dia_batch_norm_options *options, int64_t *shape,
                                          dia_error *error) {
    request call = {{x}};
    DIA_TRY(read_options(&call, options, error));
    if (!shape)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "shape is NULL");
    dia_tensor compact, padded;
    parameter_shapes(&call, &compact, &padded);
    for (int axis = 0; axis < compact.rank; axis++)
        shape[axis] = compact.shape[axis];
    return DIA_OK;
}

static dia_status check_tensors(const request *call, dia_error *error) {
    const dia_tensor *x = call->tensors[X];
    dia_tensor compact, padded;
    parameter_shapes(call, &compact, &padded);
    for (int role = DY; role < ROLES; role++) {
        const dia_tensor *tensor = call->tensors[role];
        if (!tensor && !(call->required >> role & 1))
            continue;
        DIA_TRY(check_float(tensor, name_of(call, role), error));
        if (role < GAMMA && !dia_same_shape(tensor, x))
            return dia_fail(error, DIA_ERROR_SHAPE, "%s has shape %s, expected %s, the shape of x", name_of(call, role),
                            dia_shape_of(tensor).text, dia_shape_of(x).text);
        if (role >= GAMMA && !dia_same_shape(tensor, &compact) && !dia_same_shape(tensor, &padded))
            return dia_fail(error, DIA_ERROR_SHAPE, "%s has shape %s, expected %s%s%s for x of shape %s",
                            name_of(call, role), dia_shape_of(tensor).text, dia_shape_of(&compact).text,
                            compact.rank < x->rank ? " or " : "",
                            compact.rank < x->rank ? dia_shape_of(&padded).text : "", dia_shape_of(x).text);
    }
    return DIA_OK;
}

static dia_status check_overlaps(const request *call, const dia_byte_range *ranges, int role, dia_error *error) {
    const dia_tensor *const *tensors = call->tensors, *result = tensors[role];
    if (dia_may_overlap_itself(result))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s overlaps itself: it has shape %s and strides %s",
                        name_of(call, role), dia_shape_of(result).text,
                        dia_list_text(result->strides, result->rank).text);
    for (int other = 0; other < ROLES; other++) {
        bool may_be_same = role == OUT && other < OUT;
        if (other == role || !dia_ranges_intersect(ranges[role], ranges[other]) ||
            (may_be_same && dia_is_same_view(result, tensors[other])))
            continue;
        if (dia_may_overlap(result, tensors[other]))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s overlaps %s%s", name_of(call, role), name_of(call, other),
                            may_be_same ? " without being the same view" : "");
    }
    return DIA_OK;
}

static dia_status check(request *call, const dia_batch_norm_options *options, dia_error *error) {
    DIA_TRY(read_options(call, options, error));
    DIA_TRY(check_tensors(call, error));
    dia_byte_range ranges[ROLES];
    for (int role = 0; role < ROLES; role++)
        ranges[role] = call->tensors[role] ? dia_bytes_spanned(call->tensors[role]) : (dia_byte_range){0};
    for (int role = 0; role < ROLES; role++)
        if (call->tensors[role] && call->written >> role & 1)
            DIA_TRY(check_overlaps(call, ranges, role, error));
    return DIA_OK;
}

/* Makes `room` a value that holds the caller's view, which is all that an eager node's values have. */
static dia_value *value_of(const dia_tensor *view, dia_value *room) {
    if (!view)
        return NULL;
    room->tensor = *view;
    return room;
}

static dia_status forward(request *call, bool is_training, const dia_batch_norm_options *options, dia_error *error) {
    DIA_TRY(check(call, options, error));
    const dia_tensor *const *given = call->tensors;
    dia_value values[ROLES], *inputs[DIA_BN_INPUTS] = {0}, *outputs[DIA_BN_OUTPUTS] = {0};
    inputs[DIA_BN_X] = value_of(given[X], &values[X]);
    inputs[DIA_BN_GAMMA] = value_of(given[GAMMA], &values[GAMMA]);
    inputs[DIA_BN_BETA] = value_of(given[BETA], &values[BETA]);
    outputs[DIA_BN_Y] = value_of(given[OUT], &values[OUT]);
    *(is_training ? &outputs[DIA_BN_BATCH_MEAN] : &inputs[DIA_BN_MEAN]) = value_of(given[MEAN], &values[MEAN]);
    *(is_training ? &outputs[DIA_BN_BATCH_VAR] : &inputs[DIA_BN_VAR]) = value_of(given[VAR], &values[VAR]);
    const dia_attribute *attributes = DIA_ATTRIBUTES(
        DIA_INT("axes", call->axes), DIA_REAL("epsilon", call->options.epsilon), DIA_INT("training_mode", is_training));
    const dia_node node = {
        &dia_op_batch_normalization, "y", attributes, DIA_BN_INPUTS, DIA_BN_OUTPUTS, inputs, outputs};
    return dia_default_backend()->run_eagerly(&node, call->options.pool, error);
}

dia_status dia_batch_norm(const dia_tensor *x, const dia_tensor *mean, const dia_tensor *var, const dia_tensor *gamma,
                          const dia_tensor *beta, const dia_tensor *y, const dia_batch_norm_options *options,
                          dia_error *error) {
    request call = {{x, NULL, y, gamma, beta, mean, var}, ROLE(OUT) | ROLE(MEAN) | ROLE(VAR), ROLE(OUT)};
    return forward(&call, false, options, error);
}

dia_status dia_batch_norm_train(const dia_tensor *x, const dia_tensor *gamma, const dia_tensor *beta,
                                const dia_tensor *y, const dia_tensor *mean, const dia_tensor *var,
                                const dia_batch_norm_options *options, dia_error *error) {
    request call = {{x, NULL, y, gamma, beta, mean, var}, .written = ROLE(OUT) | ROLE(MEAN) | ROLE(VAR)};
    return forward(&call, true, options, error);
}

dia_status dia_batch_norm_backward(const dia_tensor *dy, const dia_tensor *x, const dia_tensor *mean,
                                   const dia_tensor *var, const dia_tensor *gamma, const dia_tensor *dx,
                                   const dia_tensor *dgamma, const dia_tensor *dbeta,
                                   const dia_batch_norm_options *options, dia_error *error) {
    if (!DIA_TRAINS)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, DIA_WITHOUT_TRAINING);
    request call = {
        {x, dy, dx, gamma, NULL, mean, var, dgamma, dbeta},
        .required = ROLE(DY) | ROLE(MEAN) | ROLE(VAR),
        .written = ROLE(OUT) | ROLE(DGAMMA) | ROLE(DBETA),
    };
    DIA_TRY(check(&call, options, error));
    dia_value values[ROLES];
    dia_value *inputs[DIA_NG_INPUTS] = {
        [DIA_NG_X] = value_of(x, &values[X]),
        [DIA_NG_DY] = value_of(dy, &values[DY]),
        [DIA_NG_MEAN] = value_of(mean, &values[MEAN]),
        [DIA_NG_VAR] = value_of(var, &values[VAR]),
        [DIA_NG_GAMMA] = value_of(gamma, &values[GAMMA]),
    };
    dia_value *outputs[DIA_NG_OUTPUTS] = {
        [DIA_NG_DX] = value_of(dx, &values[OUT]),
        [DIA_NG_DGAMMA] = value_of(dgamma, &values[DGAMMA]),
        [DIA_NG_DBETA] = value_of(dbeta, &values[DBETA]),
    };
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("axes", call.axes), DIA_REAL("epsilon", call.options.epsilon),
                       DIA_INT("stored", call.options.stored_statistics));
    const dia_node node = {&dia_op_norm_gradient, "dx", attributes, DIA_NG_INPUTS, DIA_NG_OUTPUTS, inputs, outputs};
    return dia_default_backend()->run_eagerly(&node, call.options.pool, error);
}
