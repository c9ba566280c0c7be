#include "onnx/upgrade.h"

#include "ops/control.h"
#include "ops/ops.h"

#include <stdarg.h>
#include <stdio.h>

void dia_draft_fail(dia_draft *draft, const char *format, ...) {
    if (draft->graph->status != DIA_OK)
        return;
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    draft->graph->status = dia_fail(&draft->graph->error, DIA_ERROR_ARGUMENT, "node \"%.200s\" (%s): %s",
                                    draft->node.name, draft->type, cause);
}

dia_attribute dia_draft_take(dia_draft *draft, const char *name, dia_attribute_kind kind) {
    dia_attribute *slot = (dia_attribute *)dia_find_attribute(draft->attributes, name);
    if (!slot)
        return (dia_attribute){0};
    dia_attribute taken = *slot;
    for (; slot->name; slot++)
        slot[0] = slot[1];
    if (taken.kind == kind)
        return taken;
    dia_draft_fail(draft, "attribute \"%s\" must be %s, not %s", name, dia_kind_name(kind), dia_kind_name(taken.kind));
    return (dia_attribute){0};
}

void dia_draft_set(dia_draft *draft, dia_attribute attribute) {
    dia_attribute *slot = (dia_attribute *)dia_find_attribute(draft->attributes, attribute.name);
    if (!slot)
        for (slot = draft->attributes; slot->name;)
            slot++;
    *slot = attribute;
}

void dia_draft_set_input(dia_draft *draft, int index, dia_value *value) {
    draft->node.inputs[index] = value;
    if (index >= draft->node.input_count)
        draft->node.input_count = index + 1;
}

dia_value *dia_draft_like_input(dia_draft *draft, dia_value *value) {
    return DIA_DRAFT_EMIT(draft, cast_like, NULL, value, draft->node.inputs[0]);
}

void dia_draft_add(dia_draft *draft) {
    const dia_node *added = draft->is_added ? NULL : dia_graph_add(draft->graph, &draft->node);
    for (int i = 0; added && i < added->output_count; i++)
        draft->node.outputs[i] = added->outputs[i];
    if (added && added->op->flags & DIA_IS_INTERPRETED)
        dia_mark_containers(added);
    draft->is_added = true;
}

void dia_draft_add_counted(dia_draft *draft, const int64_t *axes) {
    dia_graph *graph = draft->graph;
    dia_node whole = draft->node;
    whole.outputs = NULL;
    whole.output_count = whole.op->max_outputs;
    if (draft->node.output_count >= whole.output_count)
        dia_draft_fail(draft, "expected 1 to %d outputs, found %d", whole.output_count - 1, draft->node.output_count);
    const dia_node *added = dia_graph_add(graph, &whole);
    for (int i = 0; added && i < draft->node.output_count; i++) {
        dia_value *result = added->outputs[i];
        if (draft->node.outputs[i] && axes[i] != DIA_NOT_COUNTED)
            result = DIA_DRAFT_EMIT(draft, slice, NULL, result, dia_graph_ints(graph, (int64_t[]){0}, 1),
                                    added->outputs[whole.output_count - 1], dia_graph_ints(graph, &axes[i], 1));
        if (draft->node.outputs[i] && result) {
            result->name = draft->node.outputs[i]->name;
            draft->node.outputs[i] = result;
        }
    }
    draft->is_added = true;
}
