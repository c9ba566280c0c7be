#ifndef DIA_OPS_EINSUM_H
#define DIA_OPS_EINSUM_H

#include "ops/checks.h"

/* Labels count the letters in ASCII's order, and then the axes of the ellipsis from the last. A set of them is a word.
 */
enum { DIA_LETTERS = 52, DIA_LABELS = DIA_LETTERS + DIA_MAX_RANK, DIA_MOST_FACTORS = 64 };

typedef struct dia_subscripts {
    int rank;
    uint8_t labels[DIA_MAX_RANK];
} dia_subscripts;

typedef struct dia_equation {
    dia_subscripts inputs[DIA_MOST_FACTORS], output;
    int64_t sizes[DIA_LABELS]; /* to which an input's axis of size 1 broadcasts */
} dia_equation;

/* Reads an Einsum's equation, and checks it against the inputs' shapes. */
dia_status dia_read_equation(const dia_call *call, dia_equation *equation);

#endif
