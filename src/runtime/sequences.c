/* The operators on sequences and optionals. An optional that holds something is simply that. */

#include "ops/checks.h"
#include "ops/control.h"
#include "runtime/interpreter.h"

typedef struct operation {
    dia_interpreter *interpreter;
    dia_heap *heap;
    const dia_node *node;
    dia_datum *first; /* of input 0, or NULL if that is omitted */
    dia_slot *result;
    dia_error *error;
} operation;

static dia_datum *operand(const operation *o, int input) {
    const dia_value *value = input < o->node->input_count ? o->node->inputs[input] : NULL;
    return value ? dia_slot_of(o->interpreter, value)->value : NULL;
}

static dia_status expect(const operation *o, int input, dia_datum_kind kind) {
    if (!operand(o, input))
        return dia_fail(o->error, DIA_ERROR_ARGUMENT, "input %d is required, but is omitted", input);
    return dia_check_kind(o->node->inputs[input], operand(o, input), kind, o->error);
}

/* Makes the result the first `length` items of input 0, or none. */
static dia_status start_sequence(const operation *o, dia_dtype dtype, int64_t length) {
    if (!dia_slot_renew(o->heap, o->result, o->error))
        return DIA_ERROR_MEMORY;
    dia_sequence_start(o->result->value, dtype, o->first, length);
    return DIA_OK;
}

/* A place from 0 to `last`, which it is if the input is omitted, or -1 if it is not known. */
static dia_status read_position(const operation *o, int input, int64_t last, int64_t *position) {
    int64_t length = o->first->length, given = last;
    bool is_known = true;
    DIA_TRY(expect(o, 0, DIA_DATUM_SEQUENCE));
    if (operand(o, input))
        DIA_TRY(dia_read_integer(o->interpreter, o->node->inputs[input], &given, &is_known, o->error));
    if (is_known && (given < -length || given > last))
        return dia_fail(o->error, DIA_ERROR_ARGUMENT, "position %" PRId64 " is outside a sequence of %" PRId64, given,
                        length);
    *position = !is_known ? -1 : given < 0 ? given + length : given;
    return DIA_OK;
}

/* SequenceMap gives each turn the whole of an input that is a tensor. */
static dia_status take(const operation *o) {
    int64_t position = -1;
    if (o->first->kind == DIA_DATUM_TENSOR && dia_int_attribute(o->node, "passes_tensors", 0))
        dia_slot_set(o->heap, o->result, o->first);
    else
        DIA_TRY(read_position(o, 1, o->first->length - 1, &position));
    if (position >= 0)
        dia_slot_set(o->heap, o->result, dia_item_of_list(o->first, position));
    return DIA_OK;
}

/* Inserts input 1, or else erases. */
static dia_status splice(const operation *o, bool inserts) {
    int64_t position;
    DIA_TRY(read_position(o, 1 + inserts, o->first->length - !inserts, &position));
    if (position < 0)
        return DIA_OK;
    DIA_TRY(start_sequence(o, o->first->tensor.dtype, position));
    if (inserts) {
        DIA_TRY(expect(o, 1, DIA_DATUM_TENSOR));
        DIA_TRY(dia_sequence_append(o->heap, o->result->value, operand(o, 1), o->error));
    }
    for (int64_t i = position + !inserts; i < o->first->length; i++)
        DIA_TRY(dia_sequence_append(o->heap, o->result->value, dia_item_of_list(o->first, i), o->error));
    return DIA_OK;
}

/* An empty sequence takes the type of its first tensor: exporters leave "dtype" at its default. */
static dia_status construct(const operation *o) {
    DIA_TRY(start_sequence(o, (dia_dtype)0, 0));
    for (int i = 0; i < o->node->input_count; i++) {
        DIA_TRY(expect(o, i, DIA_DATUM_TENSOR));
        DIA_TRY(dia_sequence_append(o->heap, o->result->value, operand(o, i), o->error));
    }
    return DIA_OK;
}

static dia_tensor without_axis(dia_tensor tensor, int axis) {
    for (tensor.rank--; axis < tensor.rank; axis++) {
        tensor.shape[axis] = tensor.shape[axis + 1];
        tensor.strides[axis] = tensor.strides[axis + 1];
    }
    return tensor;
}

static dia_tensor narrowed(dia_tensor tensor, int axis, int64_t start, int64_t count) {
    int64_t moved = dia_narrow_shape(&tensor, axis, start, count, 1);
    tensor.data = tensor.data && dia_tensor_count(&tensor) ? dia_address(&tensor, moved) : NULL;
    return tensor;
}

static dia_status split(const operation *o) {
    DIA_TRY(expect(o, 0, DIA_DATUM_TENSOR));
    const dia_tensor *x = &o->first->tensor, *sizes = operand(o, 1) ? &operand(o, 1)->tensor : NULL;
    int axis = 0;
    DIA_TRY(dia_check_axis(dia_int_attribute(o->node, "axis", 0), x->rank, &axis, o->error));
    if (sizes) {
        DIA_TRY(expect(o, 1, DIA_DATUM_TENSOR));
        if (sizes->rank > 1 || dia_is_float(sizes->dtype))
            return dia_fail(o->error, DIA_ERROR_TYPE, "the sizes are %s %s, expected an integer or a list of them",
                            dia_dtype_name(sizes->dtype), dia_shape_of(sizes).text);
        if (!dia_has_data(sizes))
            return DIA_OK;
    }
    DIA_TRY(start_sequence(o, x->dtype, 0));
    bool is_listed = sizes && sizes->rank, keeps_axis = sizes || dia_int_attribute(o->node, "keepdims", 1);
    int64_t left = x->shape[axis];
    for (int64_t i = 0; is_listed ? i < sizes->shape[0] : left > 0; i++) {
        int64_t size = !sizes ? 1 : is_listed ? dia_get_int(sizes, i) : dia_min(dia_get_int(sizes, 0), left);
        if (size < !is_listed || size > left)
            return dia_fail(o->error, DIA_ERROR_SHAPE,
                            "part %" PRId64 " has size %" PRId64 ", and %" PRId64 " are left", i, size, left);
        dia_tensor part = narrowed(*x, axis, x->shape[axis] - left, size);
        part = keeps_axis ? part : without_axis(part, axis);
        DIA_TRY(dia_sequence_append_copy(o->heap, o->result->value, &part, o->error));
        left -= size;
    }
    return left ? dia_fail(o->error, DIA_ERROR_SHAPE, "the parts leave %" PRId64 " of axis %d of shape %s", left, axis,
                           dia_shape_of(x).text)
                : DIA_OK;
}

static dia_status find_joined_shape(const operation *o, bool stacks, dia_tensor *whole, int *axis, bool *has_data) {
    const dia_tensor *first = &dia_item_of_list(o->first, 0)->tensor;
    *whole = (dia_tensor){NULL, first->dtype, first->rank + stacks};
    if (whole->rank > DIA_MAX_RANK)
        return dia_fail(o->error, DIA_ERROR_LIMIT, "it would have rank %d, and the limit is %d", whole->rank,
                        DIA_MAX_RANK);
    DIA_TRY(dia_check_axis(dia_int_attribute(o->node, "axis", 0), whole->rank, axis, o->error));
    for (int own = 0; own < first->rank; own++)
        whole->shape[own + (stacks && own >= *axis)] = first->shape[own];
    whole->shape[*axis] = 0;
    for (int64_t i = 0; i < o->first->length; i++) {
        dia_tensor item = dia_item_of_list(o->first, i)->tensor;
        *has_data &= dia_has_data(&item);
        whole->shape[*axis] = dia_saturating_add(whole->shape[*axis], stacks ? 1 : item.shape[*axis]);
        dia_tensor like_first = item;
        if (!stacks)
            like_first.shape[*axis] = first->shape[*axis];
        if (!dia_same_shape(&like_first, first))
            return dia_fail(o->error, DIA_ERROR_SHAPE, "tensor %" PRId64 " has shape %s, and the first has %s", i,
                            dia_shape_of(&item).text, dia_shape_of(first).text);
    }
    return dia_tensor_check(whole, o->error);
}

static dia_status concatenate(const operation *o) {
    DIA_TRY(expect(o, 0, DIA_DATUM_SEQUENCE));
    if (!o->first->length)
        return dia_fail(o->error, DIA_ERROR_SHAPE, "the sequence is empty");
    bool stacks = dia_int_attribute(o->node, "new_axis", 0), has_data = true;
    dia_tensor whole;
    int axis = 0;
    DIA_TRY(find_joined_shape(o, stacks, &whole, &axis, &has_data));
    dia_datum *joined = dia_slot_renew(o->heap, o->result, o->error);
    if (!joined)
        return DIA_ERROR_MEMORY;
    dia_datum_declare(o->heap, joined, &whole);
    DIA_TRY(has_data ? dia_datum_allocate(o->heap, joined, o->error) : DIA_OK);
    for (int64_t i = 0, start = 0; has_data && i < o->first->length; i++) {
        const dia_tensor *item = &dia_item_of_list(o->first, i)->tensor;
        dia_tensor part = narrowed(joined->tensor, axis, start, stacks ? 1 : item->shape[axis]);
        start += part.shape[axis];
        part = stacks ? without_axis(part, axis) : part;
        dia_convert(&part, item);
    }
    return DIA_OK;
}

static dia_status give_integer(const operation *o, dia_dtype dtype, int64_t integer) {
    return dia_write_integer(o->interpreter, o->node->outputs[0], &(dia_tensor){.dtype = dtype}, integer, o->error);
}

static dia_status pass_on(const operation *o, bool may_be_absent) {
    if (!may_be_absent && o->first->kind == DIA_DATUM_ABSENT)
        return dia_fail(o->error, DIA_ERROR_ARGUMENT, "\"%.200s\" is absent", o->node->inputs[0]->name);
    dia_slot_set(o->heap, o->result, o->first);
    return o->first || dia_slot_renew(o->heap, o->result, o->error) ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_interpret_container(dia_interpreter *self, const dia_node *node, dia_error *error) {
    for (int i = 0; i < node->input_count; i++) {
        dia_datum *datum;
        DIA_TRY(dia_read_value(self, node->inputs[i], &datum, error));
        if (node->inputs[i] && !datum)
            return DIA_OK;
    }
    operation o = {self, &self->heap, node, NULL, dia_slot_of(self, node->outputs[0]), error};
    o.first = operand(&o, 0);
    switch ((dia_control)node->op->variant) {
    case DIA_CONTROL_OPTIONAL: return pass_on(&o, true);
    case DIA_CONTROL_HAS_ELEMENT: return give_integer(&o, DIA_BOOL, o.first && o.first->kind != DIA_DATUM_ABSENT);
    case DIA_CONTROL_EMPTY:
    case DIA_CONTROL_CONSTRUCT: return construct(&o);
    default: break;
    }
    if (!o.first)
        return expect(&o, 0, DIA_DATUM_SEQUENCE);
    switch ((dia_control)node->op->variant) {
    case DIA_CONTROL_GET_ELEMENT: return pass_on(&o, false);
    case DIA_CONTROL_AT: return take(&o);
    case DIA_CONTROL_CONCAT: return concatenate(&o);
    case DIA_CONTROL_INSERT: return splice(&o, true);
    case DIA_CONTROL_ERASE: return splice(&o, false);
    case DIA_CONTROL_SPLIT: return split(&o);
    default: DIA_TRY(expect(&o, 0, DIA_DATUM_SEQUENCE)); return give_integer(&o, DIA_I64, o.first->length);
    }
}
