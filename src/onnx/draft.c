#include "onnx/upgrade.h"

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
    draft->is_added = true;
}
