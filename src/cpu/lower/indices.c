#include "cpu/lower/indices.h"

#include "cpu/accelerator.h"
#include "ops/gather.h"
#include "ops/ops.h"
#include "tensor/element.h"

bool dia_indexes_elements(const dia_node *node) {
    return node->op->variant == DIA_INDEXES_ELEMENTS;
}

static dia_index_form form_of(const dia_node *node, const dia_tensor *data) {
    const dia_tensor *indices = dia_node_input(node, 1);
    bool has_tuples = node->op->variant == DIA_INDEXES_TUPLES;
    dia_index_form x = {indices->rank - has_tuples, 1, .dtype = indices->dtype};
    if (dia_indexes_elements(node))
        x.rank = data->rank;
    if (has_tuples)
        x.length = (int)indices->shape[x.rank];
    if (node->op != &dia_op_scatter_nd)
        x.first_axis = has_tuples ? (int)dia_int_attribute(node, "batch_dims", 0) : dia_gather_axis(node);
    for (int axis = 0; axis < x.rank; axis++) {
        bool is_shared = has_tuples ? axis < x.first_axis : dia_indexes_elements(node) && axis != x.first_axis;
        x.shape[axis] = indices->shape[axis];
        x.strides[axis] = is_shared ? data->strides[axis] : 0;
    }
    for (int i = 0; i < x.length; i++) {
        x.sizes[i] = data->shape[x.first_axis + i];
        x.weights[i] = data->strides[x.first_axis + i];
    }
    return x;
}

/* Adds what tuple number `tuple` says to `place`. */
static inline dia_status add_members(const dia_index_form *x, const dia_tensor *indices, int64_t tuple, int64_t *place,
                                     dia_error *error) {
    for (int i = 0; i < x->length; i++) {
        int64_t at = tuple * x->length + i;
        int64_t index = x->dtype == DIA_I64 ? ((const int64_t *)indices->data)[at] : dia_get_int(indices, at);
        if (index < 0 || index >= x->sizes[i]) {
            int64_t checked = index;
            DIA_TRY(dia_check_index(&checked, x->first_axis + i, x->sizes[i], error));
            index = checked;
        }
        *place += index * x->weights[i];
    }
    return DIA_OK;
}

/* Finds the strides that the first tuple's neighbours suggest, and then tries them on all. */
static bool fit_strides(const dia_index_form *x, const dia_tensor *indices, int64_t *start, int64_t *strides) {
    *start = 0;
    if (add_members(x, indices, 0, start, NULL) != DIA_OK)
        return false;
    int64_t neighbour = 1, index[DIA_MAX_RANK] = {0}, tuple = 0, expected = *start;
    for (int axis = x->rank - 1; axis >= 0; neighbour *= x->shape[axis--]) {
        strides[axis] = x->shape[axis] > 1 ? -*start : 0;
        if (x->shape[axis] > 1 && add_members(x, indices, neighbour, &strides[axis], NULL) != DIA_OK)
            return false;
    }
    while (dia_next_index(index, x->shape, x->rank)) {
        int64_t place = 0;
        expected =
            index[x->rank - 1] ? expected + strides[x->rank - 1] : *start + dia_offset_of(index, strides, x->rank);
        if (add_members(x, indices, ++tuple, &place, NULL) != DIA_OK || place != expected)
            return false;
    }
    return true;
}

static void append_axes(dia_tensor *view, const dia_tensor *data, int from, int to) {
    for (int axis = from; axis < to; axis++) {
        view->shape[view->rank] = data->shape[axis];
        view->strides[view->rank++] = data->strides[axis];
    }
}

bool dia_index_as_view(const dia_node *node, dia_cpu_view *data) {
    const dia_tensor *indices = dia_node_input(node, 1), whole = data->tensor;
    dia_index_form x = form_of(node, &whole);
    dia_tensor grid = dia_tensor_dense(whole.dtype, x.rank, x.shape, NULL), *view = &data->tensor;
    int64_t start;
    if (!indices->data || !fit_strides(&x, indices, &start, grid.strides))
        return false;
    for (int axis = 0; axis < x.rank; axis++)
        grid.strides[axis] += x.strides[axis];
    view->rank = 0;
    append_axes(view, &whole, 0, node->op->variant == DIA_INDEXES_AXIS ? x.first_axis : 0);
    append_axes(view, &grid, 0, grid.rank);
    if (!dia_indexes_elements(node))
        append_axes(view, &whole, x.first_axis + x.length, whole.rank);
    data->offset += start;
    return true;
}

static dia_status find_places(const dia_cpu_task *task) {
    const dia_index_form *x = task->params;
    const dia_tensor indices = {.data = task->data[0], .dtype = x->dtype};
    int32_t *places = task->data[1];
    int last = (int)dia_max(x->rank - 1, 0);
    int64_t index[DIA_MAX_RANK] = {0}, tuple = 0, width = x->rank ? x->shape[last] : 1;
    do {
        int64_t start = dia_offset_of(index, x->strides, last);
        for (int64_t i = 0; i < width; i++, tuple++) {
            int64_t place = start + i * x->strides[last];
            DIA_TRY(add_members(x, &indices, tuple, &place, task->error));
            places[tuple] = (int32_t)place;
        }
    } while (dia_next_index(index, x->shape, last));
    return DIA_OK;
}

int dia_indexed_axes(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0), indices = dia_lower_input(lowering, node->inputs[1]).tensor;
    int rank = indices.rank;
    if (!dia_indexes_elements(node))
        return (int)(indices.shape[rank - 1] +
                     (node->op == &dia_op_gather_nd ? dia_int_attribute(node, "batch_dims", 0) : 0));
    while (rank - 1 > dia_gather_axis(node) && indices.shape[rank - 1] == x->shape[rank - 1] &&
           (indices.shape[rank - 1] == 1 || !indices.strides[rank - 1]))
        rank--;
    return rank;
}

/* The first `rank` axes of the indices, dense. */
static dia_cpu_view leading_indices(dia_lowering *lowering, const dia_value *value, int rank) {
    if (rank == value->tensor.rank)
        return dia_lower_dense_input(lowering, value, NULL);
    dia_cpu_view leading = dia_lower_input(lowering, value);
    leading.tensor.rank = rank;
    if (dia_is_dense(&leading.tensor, NULL))
        return leading;
    dia_cpu_view copy = dia_lower_temporary(lowering, &leading.tensor, NULL);
    dia_lower_copy(lowering, &copy, &leading);
    return copy;
}

dia_cpu_view dia_lower_places(dia_lowering *lowering, const dia_node *node, const dia_tensor *data) {
    dia_index_form x = form_of(node, data);
    const dia_value *given = node->inputs[1];
    dia_cpu_view indices = leading_indices(lowering, given, dia_indexes_elements(node) ? x.rank : given->tensor.rank);
    dia_step_request request = {"check indices", find_places, &x, sizeof x, &indices, .reads = 1, .tasks = 1};
    dia_cpu_view places = dia_lower_derived(lowering, &request, dia_tensor_count(&indices.tensor) / x.length);
    return lowering->is_on_device ? lowering->target.accelerator->places(lowering, &x, &indices, &places) : places;
}
