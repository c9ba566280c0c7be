#ifndef DIA_RUNTIME_ROLES_H
#define DIA_RUNTIME_ROLES_H

#include "runtime/model.h"

/* Sets `model->carries_data` and each variable's role. `decides` says which values decide a shape. */
dia_status dia_find_roles(dia_model *model, const bool *decides, dia_error *error);

/* The variable that a BatchNorm's mean or variance is a copy of, or -1. */
int dia_statistic_behind(const dia_value *value);

/* The variable that a value only rearranges or converts, or NULL. */
dia_value *dia_variable_behind(dia_value *value);

/* A convolution or a matrix product. */
bool dia_is_product(const dia_node *node);

/* A normalisation whose inputs 1 and 2 are its scale and its bias. */
bool dia_is_normalisation(const dia_node *node);

/* Whether input `index` of the node is a weight or a bias, if no input reaches it. */
bool dia_is_weight(const dia_model *model, const dia_node *node, int index);

#endif
