/* Sequences and optionals in a training plan. The copy of a sequence is no value of the graph. Its items are the first
 * inputs of its `producer`, and their count is its size. An optional that holds something is simply that. */

#include "ops/control.h"
#include "ops/spelling.h"
#include "train/unroll.h"

typedef struct operation {
    dia_specialiser *copier;
    dia_graph *graph;
    const dia_node *node;
    dia_value *first; /* the copy of input 0, or NULL */
} operation;

static int length_of(const dia_value *sequence) {
    return (int)sequence->tensor.shape[0];
}

static dia_value *item_of(const dia_value *sequence, int64_t index) {
    return sequence->producer->inputs[index];
}

/* The first `length` items of input 0. It shares their list unless something follows them there, so that appending in
 * a loop takes linear time. */
static dia_value *start_sequence(const operation *o, int length) {
    dia_graph *graph = o->graph;
    dia_value *sequence =
        dia_graph_borrow(graph, o->node->outputs[0]->name, &(dia_tensor){.rank = 1, .shape = {length}});
    bool shares = length && length == o->first->producer->input_count;
    dia_node *list = shares ? o->first->producer : dia_graph_check(graph, DIA_NEW(&graph->arena, dia_node, 1));
    for (int i = 0; list && !shares && i < length; i++)
        if (!DIA_APPEND(&graph->arena, list->inputs, list->input_count, item_of(o->first, i)))
            return dia_graph_check(graph, NULL);
    if (!sequence || !list)
        return NULL;
    sequence->is_sequence = true;
    sequence->producer = list;
    return sequence;
}

static void append(const operation *o, dia_value *sequence, dia_value *item) {
    if (!dia_expect_tensor(o->graph, item))
        dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_ARGUMENT, "a required input is omitted");
    if (!sequence || o->graph->status != DIA_OK)
        return;
    dia_node *list = sequence->producer;
    if (!DIA_APPEND(&o->graph->arena, list->inputs, list->input_count, item))
        dia_graph_check(o->graph, NULL);
    sequence->tensor.shape[0] = list->input_count;
}

/* A place from 0 to `last`, which it is if the input is omitted. -1 after a failure. */
static int position_at(const operation *o, int input, int last) {
    int64_t length = length_of(o->first), given = dia_guiding_integer(o->copier, o->node, input, last);
    if (given < -length || given > last)
        dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_ARGUMENT,
                             "position %" PRId64 " is outside a sequence of %" PRId64, given, length);
    return o->graph->status != DIA_OK ? -1 : (int)(given < 0 ? given + length : given);
}

/* Inserts input 1, or else erases. */
static dia_value *spliced(const operation *o, bool inserts) {
    int position = position_at(o, 1 + inserts, length_of(o->first) - !inserts);
    dia_value *sequence = position < 0 ? NULL : start_sequence(o, position);
    if (inserts)
        append(o, sequence, dia_copy_of(o->copier, o->node->inputs[1]));
    for (int i = position + !inserts; sequence && i < length_of(o->first); i++)
        append(o, sequence, item_of(o->first, i));
    return sequence;
}

static dia_value *constructed(const operation *o) {
    dia_value *sequence = start_sequence(o, 0);
    for (int i = 0; i < o->node->input_count; i++)
        append(o, sequence, dia_copy_of(o->copier, o->node->inputs[i]));
    return sequence;
}

/* The list of sizes for a Split of `total` positions. */
static dia_value *part_sizes(const operation *o, int64_t total, int64_t max_nodes) {
    const dia_value *given = dia_node_input(o->node, 1) ? o->node->inputs[1] : NULL;
    dia_value *sizes =
        given && o->copier->decisions[given->id] ? o->copier->decisions[given->id] : dia_copy_of(o->copier, given);
    bool is_listed = dia_expect_tensor(o->graph, sizes) && sizes->tensor.rank;
    int64_t size = is_listed ? 1 : dia_guiding_integer(o->copier, o->node, 1, 1);
    int64_t count = is_listed ? dia_tensor_count(&sizes->tensor) : size < 1 ? 0 : total / size + (total % size > 0);
    if (size < 1)
        dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_SHAPE, "the parts have size %" PRId64, size);
    if (count > max_nodes - o->graph->value_count)
        dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_LIMIT,
                             "its %" PRId64 " parts pass `max_nodes`, which is %" PRId64, count, max_nodes);
    if (is_listed || o->graph->status != DIA_OK)
        return sizes;
    int64_t *items = dia_graph_check(o->graph, DIA_NEW(&o->graph->arena, int64_t, count));
    for (int64_t i = 0; items && i < count; i++)
        items[i] = dia_min(size, total - i * size);
    return items ? dia_graph_ints(o->graph, items, (int)count) : NULL;
}

/* One Split, whose gradient is one Concat. */
static dia_value *split(const operation *o, int64_t max_nodes) {
    dia_graph *graph = o->graph;
    int axis = 0;
    dia_error cause;
    if (!dia_expect_tensor(graph, o->first))
        return NULL;
    if (dia_check_axis(dia_int_attribute(o->node, "axis", 0), o->first->tensor.rank, &axis, &cause) != DIA_OK)
        dia_refuse_unrolling(graph, o->node, DIA_ERROR_SHAPE, "%s", cause.message);
    dia_value *sizes = part_sizes(o, o->first->tensor.shape[axis], max_nodes), *sequence = start_sequence(o, 0);
    if (!sequence || !sizes || !dia_tensor_count(&sizes->tensor))
        return sequence;
    const dia_attribute *along =
        dia_graph_check(graph, dia_copy_attributes(&graph->arena, DIA_ATTRIBUTES(DIA_INT("axis", axis))));
    const dia_node *parts =
        dia_graph_add(graph, &(dia_node){&dia_op_split, o->node->name, along, 2, (int)dia_tensor_count(&sizes->tensor),
                                         (dia_value *[]){o->first, sizes}});
    bool keeps_axis = dia_node_input(o->node, 1) || dia_int_attribute(o->node, "keepdims", 1);
    for (int i = 0; parts && i < parts->output_count; i++)
        append(o, sequence,
               keeps_axis ? parts->outputs[i]
                          : DIA_EMIT(graph, &dia_op_squeeze, o->node->name, NULL, parts->outputs[i],
                                     dia_graph_ints(graph, (int64_t[]){axis}, 1)));
    return sequence;
}

static dia_value *absent(const operation *o) {
    dia_value *nothing = dia_graph_borrow(o->graph, o->node->outputs[0]->name, &(dia_tensor){0});
    if (nothing)
        nothing->is_optional = true;
    return nothing;
}

static dia_value *of_sequence(const operation *o, dia_control kind) {
    int length = length_of(o->first);
    if (kind == DIA_CONTROL_AT) {
        int position = position_at(o, 1, length - 1);
        return position < 0 ? NULL : item_of(o->first, position);
    }
    if (kind == DIA_CONTROL_LENGTH)
        return dia_graph_scalar(o->graph, DIA_I64, length);
    if (kind != DIA_CONTROL_CONCAT)
        return spliced(o, kind == DIA_CONTROL_INSERT);
    if (!length)
        dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_SHAPE, "the sequence is empty");
    return dia_join_values(o->graph, o->node->name, o->first->producer->inputs, length,
                           dia_int_attribute(o->node, "axis", 0), dia_int_attribute(o->node, "new_axis", 0));
}

static dia_value *result_of(const operation *o, int64_t max_nodes) {
    dia_control kind = (dia_control)o->node->op->variant;
    bool is_there = o->first && !o->first->is_optional;
    if (kind == DIA_CONTROL_OPTIONAL)
        return is_there ? o->first : absent(o);
    if (kind == DIA_CONTROL_HAS_ELEMENT)
        return dia_graph_scalar(o->graph, DIA_BOOL, is_there);
    if (kind == DIA_CONTROL_EMPTY || kind == DIA_CONTROL_CONSTRUCT)
        return constructed(o);
    if (is_there && kind == DIA_CONTROL_SPLIT)
        return split(o, max_nodes);
    /* SequenceMap gives each turn the whole of an input that is a tensor. */
    if (is_there && (kind == DIA_CONTROL_GET_ELEMENT ||
                     (!o->first->is_sequence && dia_int_attribute(o->node, "passes_tensors", 0))))
        return o->first;
    if (is_there && o->first->is_sequence)
        return of_sequence(o, kind);
    dia_refuse_unrolling(o->graph, o->node, DIA_ERROR_TYPE, "its first input is %s",
                         is_there ? "a tensor, expected a sequence" : "absent");
    return NULL;
}

void dia_unroll_container(dia_specialiser *copier, const dia_node *original, int64_t max_nodes) {
    operation o = {copier, copier->graph, original,
                   original->input_count ? dia_copy_of(copier, original->inputs[0]) : NULL};
    if (original->outputs[0])
        dia_set_chosen_copy(copier, original->outputs[0], result_of(&o, max_nodes));
}
