#ifndef DIA_RUNTIME_ROLES_H
#define DIA_RUNTIME_ROLES_H

/* What each variable is for: a weight, a statistic, or something fixed. The parts are in runtime/roles/. */

#include "graph/traits.h"
#include "runtime/model.h"

/* How a value is used. */
typedef enum dia_use {
    DIA_AS_WEIGHT = 1,
    DIA_AS_INGREDIENT = 2, /* goes into a weight through arithmetic */
    DIA_AS_MEAN = 4,
    DIA_AS_VARIANCE = 8,
    DIA_AS_TABLE = 16,      /* of positions or tokens */
    DIA_AS_TABLE_PART = 32, /* goes into a table through arithmetic */
    DIA_AS_EMBEDDING = 64,
    DIA_AS_SHAPE = 128,
    DIA_GETS_GRADIENT = 256,
} dia_use;

/* Sets `model->carries_data`, `model->uses` and each variable's role. `decides` says which values decide a shape. */
dia_status dia_find_roles(dia_model *model, const bool *decides, dia_error *error);

/* Sets `model->nodes`, which must follow each change of the graph's. */
dia_status dia_list_nodes(dia_model *model, dia_arena *arena, dia_error *error);

/* The value in a body of an If or a Loop that becomes an output of the node. */
const dia_value *dia_body_result(const dia_node *node, int body, int output);

/* The parts of dia_find_roles(). The first sets `model->nodes` and `model->carries_data`. The second adds to `uses`, by
 * id; see runtime/roles/operands.h for `kinds`, which may be NULL. The third is what one reading adds. */
dia_status dia_follow_data(dia_model *model, dia_arena *arena, dia_error *error);
void dia_find_uses(const dia_model *model, const uint8_t *kinds, uint16_t *uses);
unsigned dia_use_of(const dia_model *model, const uint8_t *kinds, const uint16_t *uses, const dia_node *node,
                    int index);
dia_role dia_role_of(const dia_tensor *variable, unsigned uses);

/* How many of the node's inputs it reads the elements of. */
int dia_value_inputs(const dia_node *node);

/* Whether the node only copies, converts or rearranges elements. */
bool dia_only_moves(const dia_node *node);

/* Whether the node, which may be NULL, is a QuantizeLinear or a DequantizeLinear. */
bool dia_is_quantiser(const dia_node *node);

/* The variable that a BatchNorm's mean or variance is a copy of, or -1. */
int dia_statistic_behind(const dia_value *value);

/* The variable that a value only rearranges, converts or rounds, or NULL. */
dia_value *dia_variable_behind(dia_value *value);

/* Whether input `index` of the node is a weight or a bias, if no input reaches it. */
bool dia_is_weight(const dia_model *model, const dia_node *node, int index);

#endif
