#ifndef DIA_OPS_PLAIN_ATTENTION_H
#define DIA_OPS_PLAIN_ATTENTION_H

/* The reference kernels of ops/tiled_attention.h. */

#include "graph/operator.h"

dia_status dia_attend_plainly(const dia_call *call);
dia_status dia_plain_attention_gradient(const dia_call *call);

#endif
