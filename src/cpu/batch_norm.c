/* The public functions: all checks come first, so that a call that fails has written nothing. */

#include "cpu/batch_norm.h"

#include "base/memory.h"
#include "base/options.h"
#include "tensor/element.h"
#include "tensor/overlap.h"
#include "tensor/shape.h"

#include <diabolo/batch_norm.h>
#include <math.h>

#define ROLE(name) (1U << DIA_NORM_##name)

static const dia_batch_norm_options DEFAULTS = {.axis_count = 1, .axes = {1}, .epsilon = 1e-5};

/* A call's tensors are in `job`. The masks have a bit for each role. */
typedef struct request {
    dia_norm_job job;
    unsigned required, written;
    dia_batch_norm_options options;
} request;

static const char *name_of(const request *call, int role) {
    static const char *const NAMES[] = {"x", "dy", "y", "gamma", "beta", "mean", "var", "dgamma", "dbeta"};
    return role == DIA_NORM_OUT && call->required & ROLE(DY) ? "dx" : NAMES[role];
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

/* Checks x and the options, and fills in the job from them. */
static dia_status read_options(request *call, const dia_batch_norm_options *given, dia_error *error) {
    const dia_tensor *x = call->job.tensors[DIA_NORM_X];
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
        if (call->job.axes >> axis & 1)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "axes name axis %d twice, for x of shape %s", axis,
                            dia_shape_of(x).text);
        call->job.axes |= 1U << axis;
    }
    call->job.epsilon = options->epsilon;
    call->job.has_stored_statistics = options->stored_statistics;
    return DIA_OK;
}

/* The two shapes that a parameter may have. */
static void parameter_shapes(const dia_norm_job *job, dia_tensor *compact, dia_tensor *padded) {
    const dia_tensor *x = job->tensors[DIA_NORM_X];
    compact->rank = 0;
    padded->rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) {
        padded->shape[axis] = job->axes >> axis & 1 ? x->shape[axis] : 1;
        if (job->axes >> axis & 1)
            compact->shape[compact->rank++] = x->shape[axis];
    }
}

dia_status dia_batch_norm_parameter_shape(const dia_tensor *x, const dia_batch_norm_options *options, int64_t *shape,
                                          dia_error *error) {
    request call = {.job.tensors = {x}};
    DIA_TRY(read_options(&call, options, error));
    if (!shape)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "shape is NULL");
    dia_tensor compact, padded;
    parameter_shapes(&call.job, &compact, &padded);
    for (int axis = 0; axis < compact.rank; axis++)
        shape[axis] = compact.shape[axis];
    return DIA_OK;
}

static dia_status check_tensors(const request *call, dia_error *error) {
    const dia_tensor *x = call->job.tensors[DIA_NORM_X];
    dia_tensor compact, padded;
    parameter_shapes(&call->job, &compact, &padded);
    for (int role = DIA_NORM_DY; role < DIA_NORM_ROLES; role++) {
        const dia_tensor *tensor = call->job.tensors[role];
        if (!tensor && !(call->required >> role & 1))
            continue;
        DIA_TRY(check_float(tensor, name_of(call, role), error));
        if (role < DIA_NORM_GAMMA && !dia_same_shape(tensor, x))
            return dia_fail(error, DIA_ERROR_SHAPE, "%s has shape %s, expected %s, the shape of x", name_of(call, role),
                            dia_shape_of(tensor).text, dia_shape_of(x).text);
        if (role >= DIA_NORM_GAMMA && !dia_same_shape(tensor, &compact) && !dia_same_shape(tensor, &padded))
            return dia_fail(error, DIA_ERROR_SHAPE, "%s has shape %s, expected %s%s%s for x of shape %s",
                            name_of(call, role), dia_shape_of(tensor).text, dia_shape_of(&compact).text,
                            compact.rank < x->rank ? " or " : "",
                            compact.rank < x->rank ? dia_shape_of(&padded).text : "", dia_shape_of(x).text);
    }
    return DIA_OK;
}

static dia_status check_overlaps(const request *call, int role, dia_error *error) {
    const dia_tensor *const *tensors = call->job.tensors, *result = tensors[role];
    if (dia_may_overlap_itself(result))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s overlaps itself: it has shape %s and strides %s",
                        name_of(call, role), dia_shape_of(result).text,
                        dia_list_text(result->strides, result->rank).text);
    for (int other = 0; other < DIA_NORM_ROLES; other++) {
        bool may_be_same = role == DIA_NORM_OUT && other < DIA_NORM_OUT;
        if (other == role || !tensors[other] || (may_be_same && dia_is_same_view(result, tensors[other])))
            continue;
        if (dia_may_overlap(result, tensors[other]))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s overlaps %s%s", name_of(call, role), name_of(call, other),
                            may_be_same ? " without being the same view" : "");
    }
    return DIA_OK;
}

static dia_status perform(request *call, dia_error *error) {
    DIA_TRY(check_tensors(call, error));
    void *data[DIA_NORM_ROLES];
    for (int role = 0; role < DIA_NORM_ROLES; role++) {
        data[role] = call->job.tensors[role] ? call->job.tensors[role]->data : NULL;
        if (call->job.tensors[role] && call->written >> role & 1)
            DIA_TRY(check_overlaps(call, role, error));
    }
    const dia_kernels *kernels = NULL;
    DIA_TRY(dia_choose_kernels(&kernels, error));
    dia_norm_plan plan;
    dia_norm_prepare(&plan, &call->job, kernels);
    void *scratch = dia_alloc(NULL, (size_t)dia_norm_scratch(&plan, dia_pool_threads(call->options.pool)));
    if (!scratch)
        return dia_fail_memory(error);
    dia_norm_run(&plan, data, call->options.pool, scratch);
    dia_free(scratch);
    return DIA_OK;
}

dia_status dia_batch_norm(const dia_tensor *x, const dia_tensor *mean, const dia_tensor *var, const dia_tensor *gamma,
                          const dia_tensor *beta, const dia_tensor *y, const dia_batch_norm_options *options,
                          dia_error *error) {
    request call = {
        .job = {{x, NULL, y, gamma, beta, mean, var}, .stages = DIA_NORM_NORMALISE},
        .required = ROLE(OUT) | ROLE(MEAN) | ROLE(VAR),
        .written = ROLE(OUT),
    };
    DIA_TRY(read_options(&call, options, error));
    return perform(&call, error);
}

dia_status dia_batch_norm_train(const dia_tensor *x, const dia_tensor *gamma, const dia_tensor *beta,
                                const dia_tensor *y, const dia_tensor *mean, const dia_tensor *var,
                                const dia_batch_norm_options *options, dia_error *error) {
    request call = {
        .job = {{x, NULL, y, gamma, beta, mean, var}, .stages = DIA_NORM_STATISTICS | (y ? DIA_NORM_NORMALISE : 0)},
        .written = ROLE(OUT) | ROLE(MEAN) | ROLE(VAR),
    };
    DIA_TRY(read_options(&call, options, error));
    return perform(&call, error);
}

dia_status dia_batch_norm_backward(const dia_tensor *dy, const dia_tensor *x, const dia_tensor *mean,
                                   const dia_tensor *var, const dia_tensor *gamma, const dia_tensor *dx,
                                   const dia_tensor *dgamma, const dia_tensor *dbeta,
                                   const dia_batch_norm_options *options, dia_error *error) {
    if (!DIA_TRAINS)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, DIA_WITHOUT_TRAINING);
    request call = {
        .job.tensors = {x, dy, dx, gamma, NULL, mean, var, dgamma, dbeta},
        .required = ROLE(DY) | ROLE(MEAN) | ROLE(VAR),
        .written = ROLE(OUT) | ROLE(DGAMMA) | ROLE(DBETA),
    };
    DIA_TRY(read_options(&call, options, error));
    bool needs_sums = dgamma || dbeta || !call.options.stored_statistics;
    call.job.stages = (needs_sums ? DIA_NORM_SUMS : 0) | (dx ? DIA_NORM_GRADIENT : 0);
    return perform(&call, error);
}
