#ifndef CLI_COMMON_PORTS_H
#define CLI_COMMON_PORTS_H

#include <diabolo/model.h>

/* A model's inputs, or its outputs. */
typedef struct ports {
    const dia_model *model;
    const char *noun;
    size_t count;
    const dia_tensor_info *(*at)(const dia_model *model, size_t index);
} ports;

ports inputs_of(const dia_model *model);
ports outputs_of(const dia_model *model);

/* Shares out `count` arguments of the form [NAME=]VALUE. Those without a name take the ports left over, in order.
 *
 * Returns a new array with a VALUE or NULL for each port. `is_value`, which may be NULL, tells an
 * argument that holds '=' and is a VALUE nevertheless.
 */
const char **assign_to_ports(ports side, const char *const *arguments, size_t count, bool (*is_value)(const char *),
                             dia_error *error);

/* For an argument too many. */
bool fail_no_port_left(ports side, const char *argument, dia_error *error);

/* The length of a list that ends in NULL, or is NULL. */
size_t count_words(const char *const *words);

#endif
