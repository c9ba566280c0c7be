#ifndef DIA_RUNTIME_ROLES_OPERANDS_H
#define DIA_RUNTIME_ROLES_OPERANDS_H

/* What the stored operands of a node are for, judged by where the node stands and by their values. */

#include "runtime/model.h"

typedef enum dia_operand_kind {
    DIA_OPERANDS_USUAL,    /* dia_is_weight() tells */
    DIA_OPERANDS_FIXED,    /* they prepare the input or undo that, or are a transform, a mask or a grid */
    DIA_OPERANDS_TABLE,    /* one that is no weight holds a vector for each position or token, unless it is a formula */
    DIA_OPERANDS_EMBEDDING /* the data picks its rows */
} dia_operand_kind;

/* Each node's dia_operand_kind, under the id of its first output. NULL without memory. */
uint8_t *dia_classify_operands(const dia_model *model, dia_arena *arena);

/* Without `kinds`, all are usual. */
static inline dia_operand_kind dia_operand_kind_of(const uint8_t *kinds, const dia_node *node) {
    return kinds && node->outputs[0] ? (dia_operand_kind)kinds[node->outputs[0]->id] : DIA_OPERANDS_USUAL;
}

#endif
