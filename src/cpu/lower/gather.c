#include "ops/gather.h"

#include "cpu/accelerator.h"
#include "cpu/lower/indices.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lower/remap.h"
#include "ops/ops.h"

#include <string.h>

static bool fits_places(const dia_node *node) {
    return dia_tensor_count(dia_node_input(node, 0)) <= INT32_MAX / 2;
}

/* `view`, which is dense, in another shape. */
static dia_cpu_view reshaped(dia_cpu_view view, int rank, const int64_t *shape) {
    view.tensor = dia_tensor_dense(view.tensor.dtype, rank, shape, NULL);
    return view;
}

/* The data keeps its layout, and the axes of the indices take the place of the one that they index. */
static void gather_along_axis(dia_lowering *lowering, const dia_node *node, dia_remap *remap) {
    const dia_tensor *indices = dia_node_input(node, 1);
    int axis = dia_gather_axis(node), order[DIA_MAX_RANK], result_order[DIA_MAX_RANK], rank = 0;
    remap->from = dia_lower_ordered_input(lowering, node->inputs[0], order);
    dia_tensor merged = remap->from.tensor;
    for (int i = 0; i < merged.rank; i++)
        for (int part = 0; part < (order[i] == axis ? indices->rank : 1); part++)
            result_order[rank++] = order[i] + (order[i] > axis ? indices->rank - 1 : part);
    merged.strides[axis] = 1;
    remap->sources = dia_lower_places(lowering, node, &merged);
    merged.shape[axis] = dia_tensor_count(indices);
    dia_make_dense(&merged, order);
    remap->to = dia_lower_dense_output(lowering, node->outputs[0], result_order);
    remap->to.tensor = merged;
    remap->maps[axis].is_changed = true;
}

/* The elements that each place holds, and `slices` as a grid of those. */
static int64_t slice_size(dia_lowering *lowering, const dia_node *node, dia_tensor *slices) {
    const dia_tensor *x = dia_node_input(node, 0);
    int rank = dia_indexed_axes(lowering, node);
    *slices = dia_tensor_dense(x->dtype, rank, x->shape, NULL);
    return dia_shape_product(x, rank, x->rank);
}

static void gather_slices(dia_lowering *lowering, const dia_node *node, dia_remap *remap) {
    dia_tensor slices;
    int64_t size = slice_size(lowering, node, &slices), count = dia_tensor_count(dia_node_output(node, 0)) / size;
    remap->from = reshaped(dia_lower_dense_input(lowering, node->inputs[0], NULL), 2,
                           (int64_t[]){dia_tensor_count(&slices), size});
    remap->sources = dia_lower_places(lowering, node, &slices);
    remap->to = reshaped(dia_lower_dense_output(lowering, node->outputs[0], NULL), 2, (int64_t[]){count, size});
    remap->maps[0].is_changed = true;
}

static void gather_elements(dia_lowering *lowering, const dia_node *node, dia_remap *remap) {
    int order[DIA_MAX_RANK];
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_memory_order(&x.tensor, order);
    x = dia_lower_dense_input(lowering, node->inputs[0], order);
    int64_t size = dia_tensor_count(&x.tensor), count = dia_tensor_count(dia_node_output(node, 0));
    remap->from = reshaped(x, 1, &size);
    remap->sources = dia_lower_places(lowering, node, &x.tensor);
    remap->to = reshaped(dia_lower_dense_output(lowering, node->outputs[0], NULL), 1, &count);
    remap->maps[0].is_changed = true;
}

bool dia_lower_gather(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view chosen = dia_lower_input(lowering, node->inputs[0]);
    bool is_dense = dia_is_dense(&chosen.tensor, NULL);
    if (dia_index_as_view(node, &chosen)) {
        dia_lower_alias(lowering, node->outputs[0], &chosen);
        return true;
    }
    if (!fits_places(node))
        return false;
    dia_remap remap = {"gather"};
    if (node->op->variant == DIA_INDEXES_AXIS)
        gather_along_axis(lowering, node, &remap);
    else if (!dia_indexes_elements(node) || is_dense)
        gather_slices(lowering, node, &remap);
    else
        gather_elements(lowering, node, &remap);
    dia_lower_remap(lowering, &remap);
    return true;
}

typedef struct scatter_params {
    int64_t total, count, size, element;
    bool combines;
    dia_link link;
} scatter_params;

enum { DATA, PLACES, UPDATES, RESULT };

/* Single floats that replace or are added, without a call for each. */
static void scatter_floats(const scatter_params *p, float *y, const int32_t *places, const float *updates,
                           int64_t begin, int64_t end) {
    for (int64_t i = 0; i < p->count; i++) {
        if (places[i] < begin || places[i] >= end)
            continue;
        if (p->combines)
            y[places[i]] += updates[i];
        else
            memcpy(&y[places[i]], &updates[i], sizeof(float));
    }
}

/* A task owns a share of the result, and applies in order all the updates that fall there. */
static dia_status run_scatter(const dia_cpu_task *task) {
    const scatter_params *p = task->params;
    const int32_t *places = task->data[PLACES];
    char *y = task->data[RESULT];
    int64_t begin = dia_task_begin(task, p->total), end = dia_task_end(task, p->total), element = p->element;
    memcpy(y + begin * element, (const char *)task->data[DATA] + begin * element, (size_t)((end - begin) * element));
    if (p->size == 1 && element == sizeof(float) && (!p->combines || p->link.function == DIA_FN_ADD)) {
        scatter_floats(p, task->data[RESULT], places, task->data[UPDATES], begin, end);
        return DIA_OK;
    }
    for (int64_t i = 0; i < p->count; i++) {
        int64_t start = places[i] * p->size, low = dia_max(start, begin), count = dia_min(start + p->size, end) - low;
        if (count <= 0)
            continue;
        void *to = y + low * element;
        const void *update = (const char *)task->data[UPDATES] + (i * p->size + low - start) * element;
        if (p->combines)
            task->kernels->function(&p->link, to, to, update, count);
        else
            memcpy(to, update, (size_t)(count * element));
    }
    return DIA_OK;
}

/* Whether each stride passes all that the shorter ones reach, so that no two elements coincide. */
static bool has_distinct_elements(const dia_tensor *view) {
    int order[DIA_MAX_RANK];
    dia_memory_order(view, order);
    int64_t reach = 0;
    for (int i = view->rank - 1; i >= 0 && view->shape[order[i]] > 1; i--) {
        if (dia_abs(view->strides[order[i]]) <= reach)
            return false;
        reach += (view->shape[order[i]] - 1) * dia_abs(view->strides[order[i]]);
    }
    return true;
}

/* Evenly spaced indices, which is how exporters write `y[a:b] = updates`, need only two copies. */
static bool scatter_into_view(dia_lowering *lowering, const dia_node *node) {
    int order[DIA_MAX_RANK];
    dia_cpu_view data = dia_lower_input(lowering, node->inputs[0]), part = {data.tensor};
    dia_memory_order(&data.tensor, order);
    dia_make_dense(&part.tensor, order);
    if (!dia_index_as_view(node, &part) || !has_distinct_elements(&part.tensor))
        return false;
    dia_cpu_view updates = dia_lower_input(lowering, node->inputs[2]);
    dia_cpu_view y = dia_lower_dense_output(lowering, node->outputs[0], order);
    part.buffer = y.buffer;
    part.offset += y.offset;
    if (dia_tensor_count(&part.tensor) < dia_tensor_count(&y.tensor))
        dia_lower_copy(lowering, &y, &data);
    dia_lower_copy(lowering, &part, &updates);
    return true;
}

bool dia_lower_scatter(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    dia_tensor slices;
    scatter_params p = {dia_tensor_count(x), .size = slice_size(lowering, node, &slices),
                        .element = (int64_t)dia_dtype_size(x->dtype)};
    p.count = dia_tensor_count(dia_node_input(node, 2)) / p.size;
    p.combines = dia_scatter_function(node, &p.link.function);
    if (!p.combines && scatter_into_view(lowering, node))
        return true;
    if (!fits_places(node) || (p.combines && x->dtype != DIA_F32))
        return false;
    dia_cpu_view views[RESULT + 1];
    views[DATA] = lowering->is_on_device ? dia_lower_input(lowering, node->inputs[0])
                                         : dia_lower_dense_input(lowering, node->inputs[0], NULL);
    views[PLACES] = dia_lower_places(lowering, node, &slices);
    views[UPDATES] = dia_lower_dense_input(lowering, node->inputs[2], NULL);
    views[RESULT] = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    if (lowering->is_on_device) {
        dia_cpu_view updates = reshaped(views[UPDATES], 2, (int64_t[]){p.count, p.size});
        dia_lower_copy(lowering, &views[RESULT], &views[DATA]);
        lowering->target.accelerator->scatter(lowering, &views[RESULT], &views[PLACES], &updates,
                                              p.combines ? &p.link : NULL);
        return true;
    }
    /* Every task reads all the places, so there is at most one for each thread. */
    double cycles = 0.4 * (double)(p.total + p.count * p.size);
    int64_t tasks = dia_lower_task_count(lowering, cycles, dia_min(p.total, dia_lowering_threads(lowering)));
    dia_lower_step(lowering, &(dia_step_request){"scatter", run_scatter, &p, sizeof p, views, RESULT, 1, tasks});
    return true;
}
