#ifndef DIA_OPS_SPELLING_H
#define DIA_OPS_SPELLING_H

/* Pieces that several definitions share. Like those of a gradient rule, they pass NULL through. */

#include "ops/definition.h"

/* Half floats as float32, in which constants keep their digits and sums their range. */
static inline dia_value *dia_widened(dia_backward *b, dia_value *u) {
    return u && dia_is_half(u->tensor.dtype) ? dia_cast_to(b, u, DIA_F32) : u;
}

/* The same, and integers as float64. */
static inline dia_value *dia_as_reals(dia_backward *b, dia_value *u) {
    return u && !dia_is_float(u->tensor.dtype) ? dia_cast_to(b, u, DIA_F64) : dia_widened(b, u);
}

/* Bools as 0 and 1 of any type. Conversions to and from float32 are the tuned ones. */
static inline dia_value *dia_truths_as(dia_backward *b, dia_value *truths, dia_dtype dtype) {
    return dia_cast_to(b, dia_cast_to(b, truths, DIA_F32), dtype);
}

/* `count` int64 from `first` on, along one axis of a tensor of `rank` whose others have size 1. */
static inline dia_value *dia_counting(dia_backward *b, int rank, int axis, int64_t first, int64_t count) {
    int64_t shape[DIA_MAX_RANK];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? count : 1;
    dia_value *range = DIA_BUILD(b, range, NULL, dia_graph_scalar(b->graph, DIA_I64, (double)first),
                                 dia_graph_scalar(b->graph, DIA_I64, (double)first + (double)count),
                                 dia_graph_scalar(b->graph, DIA_I64, 1));
    return dia_reshaped(b, range, rank, shape);
}

static inline dia_value *dia_unsqueezed(dia_backward *b, dia_value *u, int64_t axis) {
    return DIA_BUILD(b, unsqueeze, NULL, u, dia_graph_ints(b->graph, &axis, 1));
}

/* An attribute that names a float type, by default float32. */
static inline dia_status dia_read_float_type(const dia_call *call, const char *name, dia_dtype *dtype) {
    int64_t code = dia_int_attribute(call->node, name, DIA_F32);
    if (code < 0 || code > DIA_BF16 || !dia_is_float((dia_dtype)code))
        return dia_fail(call->error, DIA_ERROR_TYPE, "%s is %" PRId64 ", expected a float type", name, code);
    *dtype = (dia_dtype)code;
    return DIA_OK;
}

#endif
