/* The operators whose data decides the size of a result. */

#include "onnx/upgrade.h"

#include "ops/ops.h"

void dia_count_non_zero(dia_draft *draft) {
    dia_draft_add_counted(draft, (int64_t[]){1});
}

void dia_count_suppression(dia_draft *draft) {
    dia_draft_add_counted(draft, (int64_t[]){0});
}

void dia_count_unique(dia_draft *draft) {
    const dia_attribute *axis = dia_find_attribute(draft->attributes, "axis");
    dia_draft_add_counted(draft, (int64_t[]){axis ? axis->integer : 0, 0, DIA_NOT_COUNTED, 0});
}

/* A Gather of the positions at which the condition holds. What that has beyond the axis is ignored. */
void dia_upgrade_compress(dia_draft *draft) {
    dia_value **inputs = draft->node.inputs;
    if (draft->node.input_count != 2)
        return;
    const dia_attribute *axis = dia_find_attribute(draft->attributes, "axis");
    dia_value *zero = dia_graph_ints(draft->graph, (int64_t[]){0}, 1);
    if (!axis)
        inputs[0] = DIA_DRAFT_EMIT(draft, squeeze, NULL,
                                   DIA_DRAFT_EMIT(draft, flatten, DIA_ATTRIBUTES(DIA_INT("axis", 0)), inputs[0]), zero);
    dia_value *size = DIA_DRAFT_EMIT(draft, gather, NULL, DIA_DRAFT_EMIT(draft, shape, NULL, inputs[0]),
                                     axis ? dia_graph_ints(draft->graph, &axis->integer, 1) : zero);
    dia_value *condition = DIA_DRAFT_EMIT(draft, slice, NULL, inputs[1], zero, size), *places = condition;
    dia_draft search = *draft;
    search.node = (dia_node){&dia_op_non_zero, draft->node.name, NULL, 1, 1, &condition, &places};
    dia_count_non_zero(&search);
    inputs[1] = DIA_DRAFT_EMIT(draft, squeeze, NULL, places, zero);
}
