#include "base/float_mode.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lowering_state.h"
#include "ops/lines.h"

#include <math.h>
#include <string.h>

/* Starting another thread on a step costs about as much as a task of this many cycles. */
static const double CYCLES_PER_TASK = 6000;
/* A thread gets more tasks only if each has this many. One that another thread takes over moves its data twice. */
static const double CYCLES_PER_SPARE_TASK = 20000;
/* Sharing pays well before two such tasks, since one thread would fetch half of its input from the other's cache. */
static const double CYCLES_TO_SHARE = 1500;
enum { TASKS_PER_THREAD = 8, MAX_NESTED_CONCATS = 64, MAX_DERIVED_READS = 4, MAX_DERIVED_PARAMS = 512 };

const int *dia_channels_last(int rank) {
    static const int ORDERS[DIA_MAX_RANK + 1][DIA_MAX_RANK] = {{0},
                                                               {0},
                                                               {0, 1},
                                                               {0, 2, 1},
                                                               {0, 2, 3, 1},
                                                               {0, 2, 3, 4, 1},
                                                               {0, 2, 3, 4, 5, 1},
                                                               {0, 2, 3, 4, 5, 6, 1},
                                                               {0, 2, 3, 4, 5, 6, 7, 1}};
    return ORDERS[rank];
}

const dia_kernels *dia_lowering_kernels(const dia_lowering *lowering) {
    return lowering->target.kernels;
}

int dia_lowering_threads(const dia_lowering *lowering) {
    return lowering->nominal_threads ? lowering->nominal_threads : dia_pool_threads(lowering->target.pool);
}

bool dia_lowering_allows_winograd(const dia_lowering *lowering) {
    return !lowering->target.avoids_winograd;
}

bool dia_lowering_is_fast(const dia_lowering *lowering) {
    return lowering->target.is_fast;
}

void *dia_lower_alloc(dia_lowering *lowering, int64_t count, size_t item_size) {
    return dia_graph_check(lowering->graph, dia_arena_alloc(&lowering->graph->arena, (size_t)count, item_size));
}

void *dia_lower_draft(dia_lowering *lowering, int64_t count, size_t item_size) {
    return dia_graph_check(lowering->graph, dia_arena_alloc(&lowering->drafts, (size_t)count, item_size));
}

static void *draft(dia_lowering *lowering, const void *items, size_t count, size_t item_size) {
    return dia_graph_check(lowering->graph, dia_arena_copy(&lowering->drafts, items, count, item_size));
}

dia_cpu_view dia_lower_buffer(dia_lowering *lowering, dia_cpu_address address, const dia_tensor *like,
                              const int *order) {
    dia_cpu_view view = {.tensor = *like};
    view.tensor.data = NULL;
    dia_make_dense(&view.tensor, order);
    int64_t bytes = dia_saturating_mul(dia_tensor_count(like), (int64_t)dia_dtype_size(like->dtype));
    dia_cpu_buffer buffer = {address, {dia_min(bytes, DIA_MAX_BYTES), -1, -1}};
    view.buffer = draft(lowering, &buffer, 1, sizeof buffer);
    if (!view.buffer)
        view.buffer = &lowering->nowhere;
    return view;
}

dia_cpu_view dia_lower_temporary(dia_lowering *lowering, const dia_tensor *like, const int *order) {
    return dia_lower_buffer(lowering, (dia_cpu_address){DIA_IN_WORKSPACE}, like, order);
}

dia_cpu_view dia_lower_constant(dia_lowering *lowering, const dia_tensor *tensor) {
    dia_cpu_view view =
        dia_lower_buffer(lowering, (dia_cpu_address){DIA_IN_CONSTANT, .constant = tensor->data}, tensor, NULL);
    memcpy(view.tensor.strides, tensor->strides, sizeof tensor->strides);
    return view;
}

dia_cpu_view dia_lower_scalar(dia_lowering *lowering, float value) {
    dia_graph *graph = lowering->graph;
    void *data = dia_graph_check(graph, dia_arena_copy(&graph->arena, &value, 1, sizeof value));
    return dia_lower_constant(lowering, &(dia_tensor){data, DIA_F32});
}

const void *dia_view_constant(const dia_cpu_view *view) {
    if (!view->buffer || view->buffer->address.home != DIA_IN_CONSTANT || !view->buffer->address.constant)
        return NULL;
    return (const char *)view->buffer->address.constant + view->offset * (int64_t)dia_dtype_size(view->tensor.dtype);
}

bool dia_same_place(const dia_cpu_view *a, const dia_cpu_view *b) {
    return a->offset == b->offset && a->tensor.dtype == b->tensor.dtype && dia_same_shape(&a->tensor, &b->tensor) &&
           dia_same_strides(&a->tensor, &b->tensor);
}

void dia_lower_alias(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *view) {
    lowering->places[value->id].view = draft(lowering, view, 1, sizeof *view);
}

dia_cpu_view dia_lower_input(dia_lowering *lowering, const dia_value *value) {
    if (!value)
        return (dia_cpu_view){0};
    if (lowering->places[value->id].view)
        return *lowering->places[value->id].view;
    dia_cpu_view view = dia_lower_constant(lowering, &value->tensor);
    view.buffer->is_lasting = value->is_lasting;
    return view;
}

/* Gives axes of size one the strides that a dense tensor has. */
static dia_cpu_view as_dense(dia_cpu_view view, const int *order) {
    dia_make_dense(&view.tensor, order);
    return view;
}

dia_cpu_view dia_lower_dense_input(dia_lowering *lowering, const dia_value *value, const int *order) {
    dia_cpu_view view = dia_lower_input(lowering, value);
    if (!value || dia_is_dense(&view.tensor, order))
        return as_dense(view, order);
    dia_value_place *place = &lowering->places[value->id];
    if (place->copy && dia_is_dense(&place->copy->tensor, order))
        return as_dense(*place->copy, order);
    dia_cpu_view copy = dia_lower_temporary(lowering, &value->tensor, order);
    dia_lower_copy(lowering, &copy, &view);
    place->copy = draft(lowering, &copy, 1, sizeof copy);
    return copy;
}

dia_cpu_view dia_lower_dense_output(dia_lowering *lowering, const dia_value *value, const int *order) {
    if (!value)
        return (dia_cpu_view){0};
    dia_cpu_view view = dia_lower_temporary(lowering, &value->tensor, order);
    dia_lower_alias(lowering, value, &view);
    return view;
}

/* Whether the strides fall in `order` and end in 1. If so, makes that true of unit axes too. */
static bool fit_to_order(dia_tensor *tensor, const int *order) {
    int64_t span = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        if (tensor->shape[axis] == 1)
            tensor->strides[axis] = span;
        if (span == 1 ? tensor->strides[axis] != 1 : tensor->strides[axis] < span)
            return false;
        span = tensor->strides[axis] * tensor->shape[axis];
    }
    return true;
}

static void narrow_to_part(dia_cpu_view *whole, const dia_node *concat, const dia_value *part, int64_t start) {
    int axis = dia_axis_attribute(concat, 0);
    dia_view_narrow(whole, axis, start, part->tensor.shape[axis], 1);
}

dia_cpu_view dia_lower_in_whole(dia_lowering *lowering, const int *order) {
    dia_lowering *outer = lowering->target.whole;
    dia_cpu_view whole = dia_lower_output(outer, outer->node->outputs[0], order);
    dia_cpu_view part =
        dia_lower_buffer(lowering, (dia_cpu_address){DIA_IN_OUTPUT}, &lowering->graph->outputs[0]->tensor, NULL);
    memcpy(part.tensor.strides, whole.tensor.strides, sizeof part.tensor.strides);
    return part;
}

static dia_cpu_view place_output(dia_lowering *lowering, const dia_value *value, const int *order, int depth) {
    const dia_node *container = lowering->places[value->id].container;
    bool is_part = lowering->target.whole && lowering->places[value->id].first_output;
    if (!is_part && (!container || depth == MAX_NESTED_CONCATS))
        return dia_lower_dense_output(lowering, value, order);
    dia_cpu_view slice;
    if (is_part) {
        slice = dia_lower_in_whole(lowering, order);
    } else {
        const dia_value *whole = container->outputs[0];
        const dia_cpu_view *placed = lowering->places[whole->id].view;
        slice = placed ? *placed : place_output(lowering, whole, order, depth + 1);
        if (container->op == &dia_op_pad)
            dia_narrow_to_interior(&slice, container);
        else
            narrow_to_part(&slice, container, value, lowering->places[value->id].start);
    }
    if (!fit_to_order(&slice.tensor, order))
        return dia_lower_dense_output(lowering, value, order);
    dia_lower_alias(lowering, value, &slice);
    return slice;
}

dia_cpu_view dia_lower_output(dia_lowering *lowering, const dia_value *value, const int *order) {
    if (!value)
        return (dia_cpu_view){0};
    const dia_cpu_view *placed = lowering->places[value->id].view;
    return placed ? *placed : place_output(lowering, value, order, 0);
}

bool dia_lower_only_leaves(const dia_lowering *lowering, const dia_value *value) {
    const dia_lowering *outer = lowering->target.whole;
    if (!lowering->places[value->id].first_output || value->uses != 1)
        return false;
    return !outer || (outer->places[outer->node->outputs[0]->id].first_output && outer->node->outputs[0]->uses == 1);
}

/* A broadcast element counts once. */
static double bytes_of(const dia_tensor *tensor) {
    double bytes = (double)dia_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes *= tensor->strides[axis] ? (double)tensor->shape[axis] : 1;
    return bytes;
}

void dia_lower_step(dia_lowering *lowering, const dia_step_request *request) {
    int view_count = request->reads + request->writes;
    dia_draft_step step = {*request, lowering->node, {.kernel = request->kernel, .tasks = request->tasks}};
    step.request.views = draft(lowering, request->views, (size_t)view_count, sizeof *request->views);
    dia_graph *graph = lowering->graph;
    if (request->params_size)
        step.request.params =
            dia_graph_check(graph, dia_arena_copy(&graph->arena, request->params, 1, request->params_size));
    for (int i = 0; i < view_count; i++)
        step.info.bytes += request->views[i].buffer ? bytes_of(&request->views[i].tensor) : 0;
    dia_draft_step *kept = draft(lowering, &step, 1, sizeof step);
    if (kept && request->tasks > 0 && !DIA_APPEND(&lowering->drafts, lowering->steps, lowering->step_count, kept))
        dia_graph_check(graph, NULL);
}

int64_t dia_lower_task_count(const dia_lowering *lowering, double cycles, int64_t parts) {
    int64_t threads = dia_lowering_threads(lowering), most = threads > 1 ? threads * TASKS_PER_THREAD : 1;
    double worthwhile = cycles < CYCLES_TO_SHARE ? 1 : fmax(cycles / CYCLES_PER_TASK, 2);
    worthwhile = fmax(fmin(worthwhile, (double)threads), cycles / CYCLES_PER_SPARE_TASK);
    int64_t count = dia_min(worthwhile < (double)most ? (int64_t)worthwhile : most, parts);
    return count > threads ? count - count % threads : dia_max(count, 1);
}

typedef struct derived_key {
    dia_cpu_task_function *run;
    int64_t count;
    void *data[MAX_DERIVED_READS + 1];
    char params[MAX_DERIVED_PARAMS];
} derived_key;

typedef struct derivation {
    dia_cpu_task_function *run;
    dia_cpu_task task;
    int64_t scratch_step;
} derivation;

static void derive_part(void *context, int64_t index, int worker) {
    const derivation *d = context;
    dia_cpu_task task = {d->task.params, d->task.data, NULL, index, d->task.count, d->task.kernels, .worker = worker};
    task.scratch = d->task.scratch ? (char *)d->task.scratch + worker * d->scratch_step : NULL;
    d->run(&task);
}

static void derive_now(dia_lowering *lowering, const dia_step_request *request, void *const *data) {
    dia_graph *graph = lowering->graph;
    dia_cpu_task task = {request->params,       data,         NULL, 0, request->tasks, lowering->target.kernels,
                         lowering->target.pool, &graph->error};
    const int64_t step = dia_round_up(request->scratch, DIA_ALIGNMENT), threads = dia_pool_threads(task.pool);
    if (step && !(task.scratch = dia_graph_check(graph, dia_alloc(&graph->arena.allocator, (size_t)(step * threads)))))
        return;
    dia_float_mode callers_mode = dia_float_mode_get();
    dia_float_mode_set(DIA_FLOAT_MODE_FLUSH);
    if (task.count == 1)
        graph->status = request->run(&task);
    else
        dia_parallel_for(task.pool, task.count, derive_part, &(derivation){request->run, task, step});
    dia_float_mode_set(callers_mode);
    dia_free(task.scratch);
}

static void *derive_constant(dia_lowering *lowering, const dia_step_request *request, int64_t count, bool is_lasting) {
    dia_graph *graph = lowering->graph;
    dia_weight_cache *weight_cache = lowering->target.weight_cache;
    derived_key key;
    size_t key_size = offsetof(derived_key, params) + request->params_size;
    memset(&key, 0, offsetof(derived_key, params));
    key.run = request->run;
    key.count = count;
    for (int i = 0; i < request->reads; i++)
        key.data[i] = (void *)dia_view_constant(&request->views[i]);
    if (is_lasting && request->params_size)
        memcpy(key.params, request->params, request->params_size);
    void *block = is_lasting ? dia_weight_cache_find(weight_cache, &key, key_size) : NULL;
    if (block)
        return block;
    size_t bytes = (size_t)dia_min(dia_saturating_mul(count, sizeof(float)), DIA_MAX_BYTES + 1);
    block = is_lasting ? dia_weight_cache_alloc(weight_cache, bytes) : dia_alloc(&graph->arena.allocator, bytes);
    if (dia_graph_check(graph, block)) {
        key.data[request->reads] = block;
        derive_now(lowering, request, key.data);
        key.data[request->reads] = NULL;
    }
    if (is_lasting && graph->status == DIA_OK)
        return dia_graph_check(graph, dia_weight_cache_keep(weight_cache, &key, key_size, block));
    return dia_graph_check(graph, dia_arena_adopt(&graph->arena, block) ? block : NULL);
}

dia_cpu_view dia_lower_derived(dia_lowering *lowering, const dia_step_request *request, int64_t count) {
    bool is_constant = true, is_lasting = lowering->target.weight_cache && request->params_size <= MAX_DERIVED_PARAMS;
    dia_cpu_view views[MAX_DERIVED_READS + 1];
    for (int i = 0; i < request->reads; i++) {
        views[i] = request->views[i];
        is_constant &= !views[i].buffer || dia_view_constant(&views[i]);
        is_lasting &= !views[i].buffer || views[i].buffer->is_lasting;
    }
    dia_tensor floats = dia_tensor_dense(DIA_F32, 1, &count, NULL);
    if (is_constant) {
        floats.data = derive_constant(lowering, request, count, is_lasting);
        dia_cpu_view view = dia_lower_constant(lowering, &floats);
        view.buffer->is_lasting = is_lasting;
        return view;
    }
    dia_step_request each_run = *request;
    views[request->reads] = dia_lower_temporary(lowering, &floats, NULL);
    each_run.views = views;
    each_run.writes = 1;
    dia_lower_step(lowering, &each_run);
    if (lowering->graph->status == DIA_OK)
        lowering->steps[lowering->step_count - 1]->derives = true;
    return views[request->reads];
}

bool dia_lower_take_fusion(dia_lowering *lowering, dia_chain *chain, dia_cpu_view *operands) {
    const dia_fusion *fusion = lowering->node->fusion;
    if (!fusion || lowering->is_fusion_taken)
        return false;
    lowering->is_fusion_taken = true;
    *chain = fusion->chain;
    for (int i = 1; i < chain->operand_count; i++)
        operands[i] = dia_lower_input(lowering, fusion->operands[i]);
    return true;
}

const dia_node *dia_lower_take_shuffle(dia_lowering *lowering) {
    const dia_node *node = lowering->node;
    dia_value_place *place = &lowering->places[node->outputs[0]->id];
    place->is_shuffled = place->shuffle && (!node->fusion || lowering->is_fusion_taken);
    return place->is_shuffled ? place->shuffle : NULL;
}
