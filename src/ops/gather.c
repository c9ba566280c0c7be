/* Operators that read or write where a tensor of indices says. */

#include "ops/gather.h"

#include "ops/elementwise.h"
#include "ops/index_rule.h"

int dia_gather_axis(const dia_node *node) {
    int64_t axis = dia_int_attribute(node, "axis", 0);
    return (int)(axis < 0 ? axis + dia_node_input(node, 0)->rank : axis);
}

dia_status dia_check_index(int64_t *index, int axis, int64_t size, dia_error *error) {
    if (*index < -size || *index >= size)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "index %" PRId64 " is out of range for axis %d of size %" PRId64,
                        *index, axis, size);
    *index += *index < 0 ? size : 0;
    return DIA_OK;
}

static void append_axes(dia_list *shape, const dia_tensor *tensor, int64_t from, int64_t to) {
    for (int64_t axis = from; axis < to; axis++)
        shape->items[shape->count++] = tensor->shape[axis];
}

static dia_status check_axis_and_indices(const dia_call *call, int *axis) {
    DIA_TRY(dia_check_integer(call, 1));
    return dia_check_axis(dia_int_attribute(call->node, "axis", 0), call->inputs[0].rank, axis, call->error);
}

static dia_status infer_gather(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    int axis = 0;
    DIA_TRY(check_axis_and_indices(call, &axis));
    dia_list shape = {0};
    append_axes(&shape, x, 0, axis);
    append_axes(&shape, indices, 0, indices->rank);
    append_axes(&shape, x, axis + 1, x->rank);
    return dia_set_output(call, 0, x->dtype, shape.count, shape.items);
}

static dia_status gather(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    int axis = dia_gather_axis(call->node);
    int64_t outer = dia_shape_product(x, 0, axis), inner = dia_shape_product(x, axis + 1, x->rank);
    for (int64_t i = 0, count = dia_tensor_count(indices); i < count; i++) {
        int64_t index = dia_get_int(indices, i);
        DIA_TRY(dia_check_index(&index, axis, x->shape[axis], call->error));
        for (int64_t o = 0; o < outer; o++)
            dia_move(&call->outputs[0], (o * count + i) * inner, x, (o * x->shape[axis] + index) * inner, inner);
    }
    return DIA_OK;
}

static dia_status infer_gather_elements(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    int axis = 0;
    DIA_TRY(check_axis_and_indices(call, &axis));
    DIA_TRY(dia_check_rank(call, 1, x->rank, x->rank));
    for (int other = 0; other < x->rank; other++)
        if (other != axis && indices->shape[other] > x->shape[other])
            return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, which exceeds %s on axis %d",
                            dia_input_name(call, 1), dia_shape_of(indices).text, dia_shape_of(x).text, other);
    return dia_set_output(call, 0, x->dtype, indices->rank, indices->shape);
}

/* Where in input 0 the index at position `index` of input 1 points. */
static dia_status locate_element(const dia_call *call, int axis, const int64_t *index, int64_t flat, int64_t *offset) {
    const dia_tensor *x = &call->inputs[0];
    int64_t chosen = dia_get_int(&call->inputs[1], flat);
    DIA_TRY(dia_check_index(&chosen, axis, x->shape[axis], call->error));
    *offset = dia_offset_of(index, x->strides, x->rank) + (chosen - index[axis]) * x->strides[axis];
    return DIA_OK;
}

static dia_status gather_element(const dia_call *call, const void *context, const int64_t *index, int64_t flat) {
    int64_t offset = 0;
    DIA_TRY(locate_element(call, *(const int *)context, index, flat, &offset));
    dia_move(&call->outputs[0], flat, &call->inputs[0], offset, 1);
    return DIA_OK;
}

static dia_status gather_elements(const dia_call *call) {
    int axis = dia_gather_axis(call->node);
    return dia_each_element(call, gather_element, &axis);
}

/* The shape of all the slices that the tuples along the last axis of input 1 choose from input 0. */
static dia_status shape_of_slices(const dia_call *call, int64_t batch_axes, dia_list *shape) {
    const dia_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    DIA_TRY(dia_check_integer(call, 1));
    DIA_TRY(dia_check_rank(call, 1, 1, DIA_MAX_RANK));
    if (batch_axes < 0 || batch_axes >= indices->rank || batch_axes > x->rank ||
        memcmp(x->shape, indices->shape, (size_t)batch_axes * sizeof(int64_t)) != 0)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "shapes %s and %s do not start with the same %" PRId64 " batch axes", dia_shape_of(x).text,
                        dia_shape_of(indices).text, batch_axes);
    int64_t length = indices->shape[indices->rank - 1];
    if (length > x->rank - batch_axes)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, expected a last size of at most %" PRId64 " for shape %s",
                        dia_input_name(call, 1), dia_shape_of(indices).text, x->rank - batch_axes,
                        dia_shape_of(x).text);
    shape->count = 0;
    append_axes(shape, indices, 0, indices->rank - 1);
    append_axes(shape, x, batch_axes + length, x->rank);
    return DIA_OK;
}

typedef struct slices {
    int batch_axes, length;
    int64_t count, per_batch, size;
} slices;

static slices slices_of(const dia_call *call, int batch_axes) {
    const dia_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    int last = indices->rank - 1, length = (int)indices->shape[last];
    return (slices){batch_axes, length, dia_shape_product(indices, 0, last),
                    dia_shape_product(indices, batch_axes, last), dia_shape_product(x, batch_axes + length, x->rank)};
}

static dia_status locate_slice(const dia_call *call, const slices *s, int64_t slice, int64_t *offset) {
    const dia_tensor *x = &call->inputs[0];
    *offset = slice / s->per_batch;
    for (int i = 0, axis = s->batch_axes; i < s->length; i++, axis++) {
        int64_t index = dia_get_int(&call->inputs[1], slice * s->length + i);
        DIA_TRY(dia_check_index(&index, axis, x->shape[axis], call->error));
        *offset = *offset * x->shape[axis] + index;
    }
    *offset *= s->size;
    return DIA_OK;
}

static dia_status infer_gather_nd(const dia_call *call) {
    dia_list shape;
    DIA_TRY(shape_of_slices(call, dia_int_attribute(call->node, "batch_dims", 0), &shape));
    return dia_set_output(call, 0, call->inputs[0].dtype, shape.count, shape.items);
}

static dia_status gather_nd(const dia_call *call) {
    slices s = slices_of(call, (int)dia_int_attribute(call->node, "batch_dims", 0));
    for (int64_t slice = 0, offset = 0; slice < s.count; slice++) {
        DIA_TRY(locate_slice(call, &s, slice, &offset));
        dia_move(&call->outputs[0], slice * s.size, &call->inputs[0], offset, s.size);
    }
    return DIA_OK;
}

static dia_status read_reduction(const dia_node *node, int *reduction, dia_error *error) {
    return dia_check_word(node, "reduction", "none add mul max min", reduction, error);
}

bool dia_scatter_function(const dia_node *node, dia_function *function) {
    static const dia_function FUNCTIONS[] = {DIA_FN_ADD, DIA_FN_MUL, DIA_FN_MAX, DIA_FN_MIN};
    int reduction = 0;
    if (read_reduction(node, &reduction, NULL) != DIA_OK || !reduction)
        return false;
    *function = FUNCTIONS[reduction - 1];
    return true;
}

static dia_status infer_scatter_nd(const dia_call *call) {
    dia_list shape;
    int reduction;
    DIA_TRY(read_reduction(call->node, &reduction, call->error));
    DIA_TRY(shape_of_slices(call, 0, &shape));
    DIA_TRY(dia_check_type(call, 2, call->inputs[0].dtype));
    DIA_TRY(dia_check_rank(call, 2, shape.count, shape.count));
    DIA_TRY(dia_check_shape(call, 2, shape.count, shape.items));
    return dia_infer_same(call);
}

static void combine(dia_function function, const dia_tensor *y, int64_t to, const dia_tensor *updates, int64_t from) {
    if (dia_is_float(y->dtype))
        dia_set_real(y, to, dia_evaluate(function, dia_get_real(y, to), dia_get_real(updates, from), 0, 0));
    else
        dia_set_int(y, to, dia_evaluate_int(function, y->dtype, dia_get_int(y, to), dia_get_int(updates, from)));
}

static dia_status scatter_nd(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0], *updates = &call->inputs[2];
    dia_function function = DIA_FN_ADD;
    bool combines = dia_scatter_function(call->node, &function);
    slices s = slices_of(call, 0);
    dia_convert(y, &call->inputs[0]);
    for (int64_t slice = 0, offset = 0; slice < s.count; slice++) {
        DIA_TRY(locate_slice(call, &s, slice, &offset));
        if (!combines)
            dia_move(y, offset, updates, slice * s.size, s.size);
        for (int64_t i = 0; combines && i < s.size; i++)
            combine(function, y, offset + i, updates, slice * s.size + i);
    }
    return DIA_OK;
}

static dia_status infer_scatter_elements(const dia_call *call) {
    const dia_tensor *indices = &call->inputs[1], *updates = &call->inputs[2];
    int reduction;
    DIA_TRY(read_reduction(call->node, &reduction, call->error));
    DIA_TRY(infer_gather_elements(call));
    DIA_TRY(dia_check_type(call, 2, call->inputs[0].dtype));
    if (!dia_same_shape(updates, indices))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected %s like the indices",
                        dia_input_name(call, 2), dia_shape_of(updates).text, dia_shape_of(indices).text);
    return dia_infer_same(call);
}

static dia_status scatter_elements(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0], *updates = &call->inputs[2];
    dia_function function = DIA_FN_ADD;
    bool combines = dia_scatter_function(call->node, &function);
    int axis = dia_gather_axis(call->node);
    int64_t index[DIA_MAX_RANK] = {0}, offset = 0;
    dia_convert(y, &call->inputs[0]);
    for (int64_t flat = 0, count = dia_tensor_count(updates); flat < count; flat++) {
        DIA_TRY(locate_element(call, axis, index, flat, &offset));
        if (combines)
            combine(function, y, offset, updates, flat);
        else
            dia_move(y, offset, updates, flat, 1);
        dia_next_index(index, updates->shape, updates->rank);
    }
    return DIA_OK;
}

/* The axes of the indices stand in place of the axis that they choose along. */
static void gather_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    const dia_tensor *indices = dia_node_input(node, 1);
    int first = dia_gather_axis(node), end = first + indices->rank;
    for (int axis = 0; axis < dia_node_output(node, output)->rank; axis++)
        if (input == (axis >= first && axis < end) && !(input && indices->data))
            rules[axis] = dia_same_positions(input ? axis - first : axis < first ? axis : axis - end + first + 1);
    if (!input && indices->data)
        dia_find_index_rule(indices, first, dia_node_input(node, 0)->shape[first], rules + first);
}

/* Each place in the tuples chooses along one axis, and the axes after those come whole. */
static void gather_nd_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    const dia_tensor *x = dia_node_input(node, 0), *tuples = dia_node_input(node, 1);
    int last = tuples->rank - 1, length = (int)tuples->shape[last];
    if (input || dia_int_attribute(node, "batch_dims", 0))
        return;
    for (int axis = last; axis < dia_node_output(node, output)->rank; axis++)
        rules[axis] = dia_same_positions(axis - last + length);
    for (int own = 0; tuples->data && own < length; own++) {
        dia_tensor indices = *tuples;
        indices.data = dia_address(tuples, own);
        indices.rank = last;
        dia_find_index_rule(&indices, own, x->shape[own], rules);
    }
}

#define GATHERING(name, attributes, indexing, infer_rule, kernel, gradient_rule)                                       \
    name, 2, 2, 1, attributes, .variant = DIA_INDEXES_##indexing, .infer = (infer_rule), .reference = (kernel),        \
                               .gradient = DIA_IF_TRAINING(gradient_rule)

const dia_operator dia_op_gather = {GATHERING("Gather", "axis:i", AXIS, infer_gather, gather, dia_gather_gradient),
                                    .flags = DIA_ONLY_MOVES | DIA_BLENDS, .axes = gather_rules};
const dia_operator dia_op_gather_elements = {GATHERING("GatherElements", "axis:i", ELEMENTS, infer_gather_elements,
                                                       gather_elements, dia_gather_elements_gradient),
                                             .flags = DIA_ONLY_MOVES};
const dia_operator dia_op_gather_nd = {
    GATHERING("GatherND", "batch_dims:i", TUPLES, infer_gather_nd, gather_nd, dia_gather_nd_gradient),
    .flags = DIA_ONLY_MOVES, .axes = gather_nd_rules};

const dia_operator dia_op_scatter_elements = {
    "ScatterElements",
    3,
    3,
    1,
    "axis:i reduction:s",
    .variant = DIA_INDEXES_ELEMENTS,
    .infer = infer_scatter_elements,
    .reference = scatter_elements,
    .gradient = DIA_IF_TRAINING(dia_scatter_gradient),
};

const dia_operator dia_op_scatter_nd = {
    "ScatterND",
    3,
    3,
    1,
    "reduction:s",
    .variant = DIA_INDEXES_TUPLES,
    .infer = infer_scatter_nd,
    .reference = scatter_nd,
    .gradient = DIA_IF_TRAINING(dia_scatter_gradient),
};
