#ifndef DIA_TENSOR_ELEMENT_H
#define DIA_TENSOR_ELEMENT_H

#include <diabolo/tensor.h>

static inline bool dia_is_half(dia_dtype dtype) {
    return dtype == DIA_F16 || dtype == DIA_BF16;
}

static inline bool dia_is_float(dia_dtype dtype) {
    return dtype == DIA_F32 || dtype == DIA_F64 || dia_is_half(dtype);
}

static inline bool dia_is_unsigned(dia_dtype dtype) {
    return dtype == DIA_U8 || dtype == DIA_U16 || dtype == DIA_U32 || dtype == DIA_U64;
}

static inline bool dia_is_byte(dia_dtype dtype) {
    return dtype == DIA_U8 || dtype == DIA_I8;
}

/* The integers that a chain can load and store. */
static inline bool dia_is_narrow(dia_dtype dtype) {
    return dia_is_byte(dtype) || dtype == DIA_U16 || dtype == DIA_I16;
}

/* One element of any type, `offset` elements past `tensor->data`, for plain code.
 *
 * Conversions follow ONNX's Cast: floats truncate to integers, integers wrap, and anything but zero
 * is true. Floats beyond 64 bits saturate, NaN gives 0, and uint64 passes through int64 bit for bit.
 */
double dia_get_real(const dia_tensor *tensor, int64_t offset);
int64_t dia_get_int(const dia_tensor *tensor, int64_t offset);
void dia_set_real(const dia_tensor *tensor, int64_t offset, double value);
void dia_set_int(const dia_tensor *tensor, int64_t offset, int64_t value);

#endif
