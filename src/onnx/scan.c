/* Scan and SequenceMap, spelled as a Loop. */

#include "graph/subgraph.h"
#include "onnx/importer.h"
#include "onnx/upgrade.h"
#include "ops/control.h"
#include "ops/ops.h"

typedef struct scan {
    const dia_nesting *nesting;
    dia_draft *draft;
    dia_graph *graph;
    int states, scanned; /* the inputs of each kind, in this order */
    dia_attribute input_axes, input_directions, output_axes, output_directions;
} scan;

static int64_t item(const dia_attribute *list, int index) {
    return index < list->count ? list->integers[index] : 0;
}

static dia_value *number(dia_graph *graph, int64_t value) {
    return dia_graph_constant(graph, DIA_I64, &(dia_tensor){&value, DIA_I64});
}

static dia_value *list_of(dia_graph *graph, int64_t value) {
    return dia_graph_ints(graph, &value, 1);
}

static dia_value *element(dia_draft *draft, dia_value *tensor, dia_value *index, int64_t axis) {
    return DIA_DRAFT_EMIT(draft, gather, DIA_ATTRIBUTES(DIA_INT("axis", axis)), tensor, index);
}

static dia_value *size_along(dia_draft *draft, dia_value *tensor, int64_t axis) {
    return element(draft, DIA_DRAFT_EMIT(draft, shape, NULL, tensor), number(draft->graph, axis), 0);
}

static dia_value **new_list(const dia_nesting *nesting, int count) {
    return dia_graph_check(nesting->importer->graph, DIA_NEW(nesting->scope->arena, dia_value *, count));
}

static dia_status check_inputs(const dia_nesting *nesting, int first, int least) {
    const dia_node *node = &nesting->draft->node;
    for (int i = first; i < node->input_count || i < first + least; i++)
        if (i >= node->input_count || !node->inputs[i]) {
            dia_draft_fail(nesting->draft, "input %d is required, but is omitted", i);
            break;
        }
    return dia_graph_status(nesting->importer->graph, nesting->importer->error);
}

/* Gives `*count` results: the last states, and the rows of each other output in the order of the turns. */
static dia_status add_loop(const scan *s, dia_value *const *inputs, dia_value *length, dia_value ***results,
                           int *count) {
    dia_value **operands = new_list(s->nesting, DIA_LOOP_CARRIED + s->states),
              **arguments = new_list(s->nesting, s->states + s->scanned);
    dia_body body;
    dia_open_loop(s->graph, &body, inputs, s->states);
    DIA_TRY(dia_graph_status(s->graph, s->nesting->importer->error));
    dia_value *turn = body.inputs[DIA_LOOP_COUNT];
    dia_value *from_end =
        DIA_DRAFT_EMIT(s->draft, sub, NULL, DIA_DRAFT_EMIT(s->draft, sub, NULL, length, number(s->graph, 1)), turn);
    operands[DIA_LOOP_COUNT] = length;
    for (int i = 0; i < s->states; i++) {
        operands[DIA_LOOP_CARRIED + i] = inputs[i];
        arguments[i] = body.inputs[DIA_LOOP_CARRIED + i];
    }
    for (int i = 0; i < s->scanned; i++)
        arguments[s->states + i] = element(s->draft, inputs[s->states + i],
                                           item(&s->input_directions, i) ? from_end : turn, item(&s->input_axes, i));
    dia_subgraph_output(s->graph, &body, body.inputs[DIA_LOOP_CONDITION], NULL);
    DIA_TRY(dia_import_subgraph(s->nesting, "body", arguments, s->states + s->scanned, &body));
    *results = dia_close_loop(s->draft, &body, operands);
    *count = body.output_count - 1;
    return dia_graph_status(s->graph, s->nesting->importer->error);
}

static dia_value *arranged(const scan *s, dia_value *rows, int index) {
    dia_graph *graph = s->graph;
    if (item(&s->output_directions, index))
        rows = DIA_DRAFT_EMIT(s->draft, slice, NULL, rows, list_of(graph, -1), list_of(graph, INT64_MIN),
                              list_of(graph, 0), list_of(graph, -1));
    int64_t axis = item(&s->output_axes, index);
    return axis ? DIA_DRAFT_EMIT(s->draft, move_axis, DIA_ATTRIBUTES(DIA_INT("axis", axis)), rows) : rows;
}

/* Joining one element of each size in a row is an error unless they are equal, as the inputs' lengths must be. */
static dia_value *common_length(const scan *s, dia_value *const *inputs) {
    dia_value *first = size_along(s->draft, inputs[0], item(&s->input_axes, 0));
    if (s->scanned == 1)
        return first;
    dia_value **rows = new_list(s->nesting, s->scanned);
    for (int i = 0; rows && i < s->scanned; i++) {
        dia_value *size = size_along(s->draft, inputs[i], item(&s->input_axes, i));
        dia_value *shape = DIA_DRAFT_EMIT(s->draft, mul, NULL, size, dia_graph_ints(s->graph, (int64_t[]){0, 1}, 2));
        if ((rows[i] = DIA_DRAFT_EMIT(s->draft, constant_of_shape, NULL, shape)))
            rows[i]->name = inputs[i]->name;
    }
    dia_value *joined = dia_graph_emit(s->graph, &dia_op_concat, s->draft->node.name,
                                       DIA_ATTRIBUTES(DIA_INT("axis", 0)), rows, s->scanned);
    return size_along(s->draft, joined, 1);
}

static dia_status import_plain(const scan *s) {
    dia_value **inputs = s->draft->node.inputs, **loop_results = NULL;
    int count = 0;
    DIA_TRY(add_loop(s, inputs, common_length(s, inputs + s->states), &loop_results, &count));
    dia_value **results = new_list(s->nesting, count);
    for (int i = 0; results && i < count; i++)
        results[i] = i < s->states ? loop_results[i] : arranged(s, loop_results[i], i - s->states);
    return dia_set_results(s->nesting, results, count);
}

/* In opset 8 each input began with a batch axis, and the first gave each sample's length. Rows past that are zeros. */
static dia_status import_batched(const scan *s) {
    dia_draft *draft = s->draft;
    dia_value *lengths = draft->node.inputs[0], **batches = draft->node.inputs + 1, **results = NULL;
    dia_value *operands[DIA_LOOP_CARRIED] = {size_along(draft, batches[0], 0)};
    dia_value *longest = size_along(draft, batches[s->states], 1),
              **samples = new_list(s->nesting, s->states + s->scanned);
    dia_body body;
    dia_open_loop(s->graph, &body, NULL, 0);
    DIA_TRY(dia_graph_status(s->graph, s->nesting->importer->error));
    for (int i = 0; i < s->states + s->scanned; i++)
        samples[i] = element(draft, batches[i], body.inputs[DIA_LOOP_COUNT], 0);
    dia_value *length = lengths ? element(draft, lengths, body.inputs[DIA_LOOP_COUNT], 0) : longest;
    dia_value *pads = DIA_DRAFT_EMIT(draft, mul, NULL, DIA_DRAFT_EMIT(draft, sub, NULL, longest, length),
                                     dia_graph_ints(s->graph, (int64_t[]){0, 1}, 2));
    int count = 0;
    DIA_TRY(add_loop(s, samples, length, &results, &count));
    dia_subgraph_output(s->graph, &body, body.inputs[DIA_LOOP_CONDITION], NULL);
    for (int i = 0; i < count; i++)
        dia_subgraph_output(
            s->graph, &body,
            i < s->states ? results[i] : DIA_DRAFT_EMIT(draft, pad, NULL, results[i], pads, NULL, list_of(s->graph, 0)),
            NULL);
    return dia_set_results(s->nesting, dia_close_loop(draft, &body, operands), count);
}

dia_status dia_import_scan(const dia_nesting *nesting) {
    dia_draft *draft = nesting->draft;
    bool is_batched = draft->opset < 9;
    int64_t scanned = dia_draft_take(draft, "num_scan_inputs", DIA_KIND_INT).integer;
    if (scanned < 1 || scanned > draft->node.input_count - is_batched)
        dia_draft_fail(draft, "attribute \"num_scan_inputs\" must be from 1 to the number of inputs");
    scan s = {nesting,
              draft,
              draft->graph,
              .input_axes = dia_draft_take(draft, "scan_input_axes", DIA_KIND_INTS),
              .input_directions =
                  dia_draft_take(draft, is_batched ? "directions" : "scan_input_directions", DIA_KIND_INTS),
              .output_axes = dia_draft_take(draft, "scan_output_axes", DIA_KIND_INTS),
              .output_directions = dia_draft_take(draft, "scan_output_directions", DIA_KIND_INTS)};
    DIA_TRY(check_inputs(nesting, is_batched, 1));
    s.scanned = (int)scanned;
    s.states = draft->node.input_count - is_batched - s.scanned;
    return is_batched ? import_batched(&s) : import_plain(&s);
}

dia_status dia_import_sequence_map(const dia_nesting *nesting) {
    dia_draft *draft = nesting->draft;
    dia_graph *graph = draft->graph;
    DIA_TRY(check_inputs(nesting, 0, 1));
    int count = (int)nesting->proto->n_output;
    dia_value **operands = new_list(nesting, DIA_LOOP_CARRIED + count),
              **items = new_list(nesting, draft->node.input_count);
    dia_value *empty = dia_graph_emit(graph, &dia_op_sequence_empty, draft->node.name, NULL, NULL, 0);
    DIA_TRY(dia_graph_status(graph, nesting->importer->error));
    empty->is_sequence = true;
    operands[DIA_LOOP_COUNT] = DIA_DRAFT_EMIT(draft, sequence_length, NULL, draft->node.inputs[0]);
    for (int i = 0; i < count; i++)
        operands[DIA_LOOP_CARRIED + i] = empty;
    dia_body body;
    dia_open_loop(graph, &body, operands + DIA_LOOP_CARRIED, count);
    DIA_TRY(dia_graph_status(graph, nesting->importer->error));
    for (int i = 0; i < draft->node.input_count; i++)
        items[i] = DIA_DRAFT_EMIT(draft, sequence_at, DIA_ATTRIBUTES(DIA_INT("passes_tensors", 1)),
                                  draft->node.inputs[i], body.inputs[DIA_LOOP_COUNT]);
    dia_subgraph_output(graph, &body, body.inputs[DIA_LOOP_CONDITION], NULL);
    DIA_TRY(dia_import_subgraph(nesting, "body", items, draft->node.input_count, &body));
    if (body.output_count - 1 != count)
        dia_draft_fail(draft, "it has %d outputs, and its subgraph gives %d", count, body.output_count - 1);
    for (int i = 0; graph->status == DIA_OK && i < count; i++)
        body.outputs[1 + i] =
            DIA_DRAFT_EMIT(draft, sequence_insert, NULL, body.inputs[DIA_LOOP_CARRIED + i], body.outputs[1 + i]);
    return dia_set_results(nesting, dia_close_loop(draft, &body, operands), count);
}
