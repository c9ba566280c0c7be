#ifndef DIA_OPS_FORMULAS_H
#define DIA_OPS_FORMULAS_H

#include "graph/operator.h"

typedef void dia_float_loop(float *y, const float *x, int64_t count);

/* The loop over float32 of an operator in formulas.c, or NULL for any other. `y` may be `x`. */
dia_float_loop *dia_formula_loop(const dia_operator *op);

#endif
