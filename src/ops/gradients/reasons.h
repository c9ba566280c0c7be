#ifndef DIA_OPS_GRADIENTS_REASONS_H
#define DIA_OPS_GRADIENTS_REASONS_H

#include "graph/operator.h"

/* Why no gradient passes through an operator, as a clause. NULL if one does. */
const char *dia_why_no_gradient(const dia_operator *op);

#endif
