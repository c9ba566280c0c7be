/* The operators whose data decides the size of a result. */

#include "onnx/upgrade.h"

#include "ops/definition.h"
#include "ops/lines.h"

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

/* Checks a Compress, and gives its condition without what lies beyond the axis. */
static dia_status define_condition(dia_backward *b, const dia_call *call, dia_value **results) {
    int axis = 0;
    DIA_TRY(dia_check_type(call, 1, DIA_BOOL));
    DIA_TRY(dia_check_rank(call, 1, 1, 1));
    DIA_TRY(dia_check_axis_attribute(call, 0, &axis));
    results[0] = dia_narrowed(b, b->x[1], 0, 0, dia_min(call->inputs[0].shape[axis], call->inputs[1].shape[0]));
    return DIA_OK;
}

static const dia_operator CONDITION = {"Compress", 2, 2, 1, "axis:i", .define = define_condition, .unread_inputs = 1};

/* A Gather of the positions at which the condition holds. */
void dia_upgrade_compress(dia_draft *draft) {
    dia_value **inputs = draft->node.inputs, *zero = dia_graph_ints(draft->graph, (int64_t[]){0}, 1);
    if (!dia_find_attribute(draft->attributes, "axis"))
        inputs[0] = DIA_DRAFT_EMIT(draft, squeeze, NULL,
                                   DIA_DRAFT_EMIT(draft, flatten, DIA_ATTRIBUTES(DIA_INT("axis", 0)), inputs[0]), zero);
    dia_value *condition =
        dia_graph_emit(draft->graph, &CONDITION, draft->node.name, draft->attributes, inputs, draft->node.input_count);
    dia_value *places = condition;
    dia_draft search = *draft;
    search.node = (dia_node){&dia_op_non_zero, draft->node.name, NULL, 1, 1, &condition, &places};
    dia_count_non_zero(&search);
    inputs[1] = DIA_DRAFT_EMIT(draft, squeeze, NULL, places, zero);
}
