#ifndef DIA_OPS_CAST_H
#define DIA_OPS_CAST_H

#include "graph/operator.h"

/* Reads an attribute that names an element type. It is required if `absent` is 0. */
dia_status dia_read_type(const dia_call *call, const char *name, dia_dtype absent, dia_dtype *dtype);

#endif
