#ifndef DIA_OPS_OPERANDS_H
#define DIA_OPS_OPERANDS_H

/* Inputs that serve as settings: single values, and short lists of sizes or axes. */

#include "ops/checks.h"

/* Checks that an input, unless it is omitted, has one element. */
dia_status dia_check_single(const dia_call *call, int input);

typedef struct dia_list {
    int count;
    int64_t items[2 * DIA_MAX_RANK];
} dia_list;

/* Reads a constant input of integers that has at most `limit` of them. An omitted one is empty. */
dia_status dia_read_list(const dia_node *node, int input, int limit, dia_list *list, dia_error *error);

/* As dia_read_list(), for an input that must have `count` items. */
dia_status dia_read_exactly(const dia_node *node, int input, int count, dia_list *list, dia_error *error);

/* Reads distinct axes of a tensor of `rank`, counted from the front. Omitted, they are the first `absent`. */
dia_status dia_read_axes(const dia_node *node, int input, int rank, int absent, dia_list *axes, dia_error *error);

#endif
