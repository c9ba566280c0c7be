/* The public functions, as graphs of one node. All checks come first, so that a call that fails has
 * written nothing. */

#include "backends/table.h"
#include "base/memory.h"
#include "base/options.h"
#include "ops/checks.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "runtime/planner.h"
#include "runtime/views.h"
#include "tensor/overlap.h"

#include <diabolo/conv_transpose.h>
#include <string.h>

/* The first four are the node's values. The gradient of value i has the role DX + i. */
enum { X, WEIGHT, BIAS, Y, DX, DWEIGHT, DBIAS, DY, ROLES };

static const char *const NAMES[ROLES] = {"x", "weight", "bias", "y", "dx", "dweight", "dbias", "dy"};

static const dia_conv_transpose_options DEFAULTS = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}, .groups = 1};

typedef struct request {
    const dia_tensor *tensors[ROLES];
    dia_conv_transpose_options options;
    /* Set by infer(). */
    int64_t pads[2 * DIA_WINDOW_AXES];
    dia_attribute attributes[6];
    dia_value values[Y + 1]; /* types and shapes, also of those that were not given */
} request;

void dia_conv_transpose_options_init(dia_conv_transpose_options *options, size_t size) {
    dia_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static dia_status read_options(request *call, const dia_conv_transpose_options *given, dia_error *error) {
    call->options = DEFAULTS;
    DIA_TRY(dia_options_read(&call->options, sizeof call->options, given, "dia_conv_transpose_options", error));
    return dia_check_allocator(call->options.allocator, error);
}

static dia_status check_range(const char *name, const int64_t *values, int count, int least, dia_error *error) {
    for (int i = 0; i < count; i++)
        if (values[i] < least || values[i] > INT32_MAX)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %s, expected values from %d to %d", name,
                            dia_list_text(values, count).text, least, INT32_MAX);
    return DIA_OK;
}

static dia_status make_attributes(request *call, int axes, dia_error *error) {
    const dia_conv_transpose_options *o = &call->options;
    DIA_TRY(check_range("stride", o->stride, axes, 1, error));
    DIA_TRY(check_range("padding", o->padding, axes, 0, error));
    DIA_TRY(check_range("padding_out", o->padding_out, axes, 0, error));
    DIA_TRY(check_range("dilation", o->dilation, axes, 1, error));
    for (int i = 0; i < axes; i++)
        call->pads[i] = call->pads[axes + i] = o->padding[i];
    memcpy(call->attributes,
           DIA_ATTRIBUTES(DIA_INTS("strides", o->stride, axes), DIA_INTS("pads", call->pads, 2 * axes),
                          DIA_INTS("output_padding", o->padding_out, axes), DIA_INTS("dilations", o->dilation, axes),
                          DIA_INT("group", o->groups)),
           sizeof call->attributes);
    return DIA_OK;
}

/* Runs the operator's shape rule on valid tensors, without allocating. */
static dia_status infer(request *call, dia_error *error) {
    DIA_TRY(make_attributes(call, (int)dia_clamp(call->tensors[X]->rank - 2, 0, DIA_WINDOW_AXES), error));
    dia_value *values[Y + 1];
    for (int role = X; role <= Y; role++) {
        const dia_tensor *given = role < Y ? call->tensors[role] : NULL;
        call->values[role] = (dia_value){given ? *given : (dia_tensor){0}, NAMES[role]};
        values[role] = given || role == Y ? &call->values[role] : NULL;
    }
    dia_node node = {&dia_op_conv_transpose, NAMES[Y], call->attributes, Y, 1, values, values + Y};
    DIA_TRY(dia_node_infer(&node, NULL, error));
    const dia_tensor *y = &call->values[Y].tensor;
    call->values[BIAS].tensor = dia_tensor_dense(y->dtype, 1, &y->shape[1], NULL);
    return DIA_OK;
}

/* `required` has a bit for each role. */
static dia_status check_arguments(const request *call, unsigned required, dia_error *error) {
    for (int role = 0; role < ROLES; role++)
        if (call->tensors[role] || required >> role & 1)
            DIA_TRY(dia_check_argument(call->tensors[role], NAMES[role], error));
    return DIA_OK;
}

static dia_status check_fit(const request *call, int role, dia_error *error) {
    const dia_tensor *tensor = call->tensors[role], *expected = &call->values[role % DX].tensor;
    if (tensor->dtype != expected->dtype)
        return dia_fail(error, DIA_ERROR_TYPE, "\"%s\" has type %s, expected %s", NAMES[role],
                        dia_dtype_name(tensor->dtype), dia_dtype_name(expected->dtype));
    if (!dia_same_shape(tensor, expected))
        return dia_fail(error, DIA_ERROR_SHAPE, "\"%s\" has shape %s, expected %s for \"x\" of shape %s", NAMES[role],
                        dia_shape_of(tensor).text, dia_shape_of(expected).text, dia_shape_of(call->tensors[X]).text);
    return DIA_OK;
}

static dia_status check_overlaps(const request *call, int role, dia_error *error) {
    const dia_tensor *result = call->tensors[role];
    if (dia_may_overlap_itself(result))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%s\" overlaps itself: it has shape %s and strides %s",
                        NAMES[role], dia_shape_of(result).text, dia_list_text(result->strides, result->rank).text);
    for (int other = 0; other < ROLES; other++)
        if (other != role && call->tensors[other] && dia_may_overlap(result, call->tensors[other]))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%s\" overlaps \"%s\"", NAMES[role], NAMES[other]);
    return DIA_OK;
}

/* `output` is Y or DY, whichever the call needs. */
static dia_status check(request *call, int output, dia_error *error) {
    DIA_TRY(check_arguments(call, 1U << X | 1U << WEIGHT | 1U << output, error));
    DIA_TRY(infer(call, error));
    for (int role = Y; role < ROLES; role++)
        if (call->tensors[role])
            DIA_TRY(check_fit(call, role, error));
    for (int role = Y; role < DY; role++)
        if (call->tensors[role])
            DIA_TRY(check_overlaps(call, role, error));
    return DIA_OK;
}

dia_status dia_conv_transpose_shape(const dia_tensor *x, const dia_tensor *weight,
                                    const dia_conv_transpose_options *options, int64_t *shape, dia_error *error) {
    request call = {{x, weight}};
    DIA_TRY(read_options(&call, options, error));
    if (!shape)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "shape is NULL");
    for (int role = X; role <= WEIGHT; role++) {
        dia_status status = dia_tensor_check(call.tensors[role], error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "%s", NAMES[role]);
            return status;
        }
    }
    DIA_TRY(infer(&call, error));
    memcpy(shape, call.values[Y].tensor.shape, (size_t)x->rank * sizeof *shape);
    return DIA_OK;
}

static dia_value *emit(dia_graph *graph, const request *call, dia_value *const *inputs) {
    return dia_graph_emit(graph, &dia_op_conv_transpose, NAMES[Y], call->attributes, inputs, inputs[BIAS] ? 3 : 2);
}

static dia_value *add_input(dia_graph *graph, int role, const dia_tensor *tensor, dia_views *views) {
    if (!tensor)
        return NULL;
    views->inputs[views->input_count++] = *tensor;
    return dia_graph_input(graph, NAMES[role], tensor);
}

static void add_gradients(dia_graph *graph, const request *call, dia_value *const *inputs, dia_views *views) {
    dia_value *y = emit(graph, call, inputs), *dy = add_input(graph, DY, call->tensors[DY], views);
    dia_value *wanted[Y], *gradients[Y];
    for (int role = X; role < Y; role++)
        wanted[role] = call->tensors[DX + role] ? inputs[role] : NULL;
    dia_differentiate(graph, &y, &dy, 1, wanted, gradients, Y);
    for (int role = X; role < Y; role++)
        if (wanted[role])
            dia_add_result(graph, gradients[role], call->tensors[DX + role], views);
}

/* The weight is an input and no constant, so that it is packed into the workspace, on all threads. */
static dia_status perform(request *call, int output, const dia_conv_transpose_options *options, dia_error *error) {
    DIA_TRY(read_options(call, options, error));
    DIA_TRY(check(call, output, error));
    dia_graph *graph = dia_graph_new(call->options.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    graph->is_specialised = true;
    dia_views views = {0};
    /* No gradient reads the bias, so its own may be had from one without data. */
    const dia_tensor *bias = call->tensors[DBIAS] ? &call->values[BIAS].tensor : call->tensors[BIAS];
    dia_value *inputs[Y];
    for (int role = X; role < Y; role++)
        inputs[role] = add_input(graph, role, role == BIAS ? bias : call->tensors[role], &views);
    if (output == Y)
        dia_add_result(graph, emit(graph, call, inputs), call->tensors[Y], &views);
    else
        add_gradients(graph, call, inputs, &views);
    return dia_run_once(graph, &views, call->options.pool, call->options.allocator, error);
}

dia_status dia_conv_transpose(const dia_tensor *x, const dia_tensor *weight, const dia_tensor *bias,
                              const dia_tensor *y, const dia_conv_transpose_options *options, dia_error *error) {
    return perform(&(request){{x, weight, bias, y}}, Y, options, error);
}

dia_status dia_conv_transpose_backward(const dia_tensor *dy, const dia_tensor *x, const dia_tensor *weight,
                                       const dia_tensor *dx, const dia_tensor *dweight, const dia_tensor *dbias,
                                       const dia_conv_transpose_options *options, dia_error *error) {
    if (!DIA_TRAINS)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, DIA_WITHOUT_TRAINING);
    return perform(&(request){{x, weight, NULL, NULL, dx, dweight, dbias, dy}}, DY, options, error);
}

static const int CHANNELS_LAST[][DIA_WINDOW_AXES + 2] = {[3] = {0, 2, 1}, {0, 2, 3, 1}, {0, 2, 3, 4, 1}};

struct dia_prepared_conv_transpose {
    dia_conv_transpose_options options;
    dia_allocator allocator;
    dia_tensor weight, bias; /* dense copies, which the models share; an absent bias has no data */
    dia_model *models[2];    /* for y in ONNX's order, and with channels last; each packs when first run */
    dia_workspaces workspaces;
};

static dia_status check_parameters(request *call, dia_error *error) {
    DIA_TRY(check_arguments(call, 1U << WEIGHT, error));
    const dia_tensor *weight = call->tensors[WEIGHT];
    if (weight->rank < 3 || weight->rank > DIA_WINDOW_AXES + 2)
        return dia_fail(error, DIA_ERROR_SHAPE, "\"weight\" has shape %s, expected rank 3 to 5",
                        dia_shape_of(weight).text);
    if (!dia_is_float(weight->dtype))
        return dia_fail(error, DIA_ERROR_TYPE, "\"weight\" has type %s, expected a float type",
                        dia_dtype_name(weight->dtype));
    dia_tensor pixel = dia_tensor_dense(weight->dtype, weight->rank, (int64_t[]){1, weight->shape[0], 1, 1, 1}, NULL);
    request unpadded = {{&pixel, weight, call->tensors[BIAS]}, call->options};
    memset(unpadded.options.padding, 0, sizeof unpadded.options.padding);
    DIA_TRY(infer(&unpadded, error));
    return make_attributes(call, weight->rank - 2, error);
}

static dia_status keep_copy(dia_tensor *copy, const dia_tensor *given, const dia_allocator *allocator,
                            dia_error *error) {
    if (!given)
        return DIA_OK;
    *copy = dia_tensor_dense(given->dtype, given->rank, given->shape, dia_alloc(allocator, dia_tensor_bytes(given)));
    if (!copy->data)
        return dia_fail_memory(error);
    dia_convert(copy, given);
    return DIA_OK;
}

static dia_value *add_variable(dia_graph *graph, int role, const dia_tensor *tensor) {
    return dia_retain(tensor->data) ? dia_graph_variable(graph, NAMES[role], tensor) : NULL;
}

static dia_model *model_of(const dia_prepared_conv_transpose *prepared, const request *call, bool has_channels_last,
                           dia_error *error) {
    dia_graph *graph = dia_graph_new(call->options.allocator, error);
    if (!graph)
        return NULL;
    int rank = prepared->weight.rank;
    dia_value *inputs[Y] = {dia_graph_input(graph, NAMES[X], &(dia_tensor){.dtype = prepared->weight.dtype})};
    inputs[WEIGHT] = add_variable(graph, WEIGHT, &prepared->weight);
    inputs[BIAS] = add_variable(graph, BIAS, &prepared->bias);
    dia_value *y = emit(graph, call, inputs);
    dia_graph_output(graph, has_channels_last ? dia_emit_in_order(graph, y, CHANNELS_LAST[rank], rank) : y);
    /* The sizes are the caller's own, and not a file's, so nothing limits them. */
    dia_model_options options = {sizeof options, dia_default_backend()->name, call->options.pool,
                                 call->options.allocator, .threads = 1};
    options.precision = "exact";
    options.max_rank = DIA_MAX_RANK;
    options.max_plan_bytes = options.max_folding_work = INT64_MAX;
    return dia_model_from_graph(graph, NULL, NULL, &options, error);
}

static bool set_up(dia_prepared_conv_transpose *prepared, const request *call, dia_error *error) {
    const dia_allocator *allocator = call->options.allocator;
    prepared->options = call->options;
    prepared->allocator = allocator ? *allocator : (dia_allocator){0};
    prepared->options.allocator = &prepared->allocator;
    prepared->workspaces = (dia_workspaces){.allocator = &prepared->allocator, .room = INT64_MAX};
    dia_mutex_init(&prepared->workspaces.lock);
    return keep_copy(&prepared->weight, call->tensors[WEIGHT], allocator, error) == DIA_OK &&
           keep_copy(&prepared->bias, call->tensors[BIAS], allocator, error) == DIA_OK &&
           (prepared->models[0] = model_of(prepared, call, false, error)) &&
           (prepared->models[1] = model_of(prepared, call, true, error));
}

dia_prepared_conv_transpose *dia_prepared_conv_transpose_new(const dia_tensor *weight, const dia_tensor *bias,
                                                             const dia_conv_transpose_options *options,
                                                             dia_error *error) {
    request call = {{NULL, weight, bias}};
    if (read_options(&call, options, error) != DIA_OK || check_parameters(&call, error) != DIA_OK)
        return NULL;
    dia_prepared_conv_transpose *prepared = dia_alloc_zeroed(call.options.allocator, sizeof *prepared);
    if (!prepared)
        (void)dia_fail_memory(error);
    else if (set_up(prepared, &call, error))
        return prepared;
    dia_prepared_conv_transpose_free(prepared);
    return NULL;
}

dia_status dia_prepared_conv_transpose_run(dia_prepared_conv_transpose *prepared, const dia_tensor *x,
                                           const dia_tensor *y, dia_error *error) {
    if (!prepared)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "prepared is NULL");
    request call = {{x, &prepared->weight, prepared->bias.data ? &prepared->bias : NULL, y}, prepared->options};
    DIA_TRY(check(&call, Y, error));
    bool has_channels_last = !dia_is_dense(y, NULL) && dia_abs(y->strides[1]) < dia_abs(y->strides[y->rank - 1]);
    dia_views views = {{*x}, {has_channels_last ? dia_permuted(y, CHANNELS_LAST[y->rank]) : *y}, 1, 1};
    dia_plan *plan;
    DIA_TRY(dia_model_plan(prepared->models[has_channels_last], x, &plan, error));
    dia_status status = dia_run_on_views(plan->program, &views, prepared->options.pool, &prepared->workspaces, error);
    dia_plan_free(plan);
    return status;
}

void dia_prepared_conv_transpose_free(dia_prepared_conv_transpose *prepared) {
    if (!prepared)
        return;
    dia_model_free(prepared->models[0]);
    dia_model_free(prepared->models[1]);
    dia_workspaces_clear(&prepared->workspaces);
    dia_mutex_destroy(&prepared->workspaces.lock);
    dia_free(prepared->weight.data);
    dia_free(prepared->bias.data);
    dia_free(prepared);
}
