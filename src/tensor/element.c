#include "tensor/element.h"

#include "base/integers.h"
#include "tensor/half.h"

#include <math.h>

static const struct {
    char name[9];
    unsigned char size;
} TYPES[] = {
    [DIA_F32] = {"float32", 4},   [DIA_U8] = {"uint8", 1},    [DIA_I8] = {"int8", 1},    [DIA_U16] = {"uint16", 2},
    [DIA_I16] = {"int16", 2},     [DIA_I32] = {"int32", 4},   [DIA_I64] = {"int64", 8},  [DIA_BOOL] = {"bool", 1},
    [DIA_F16] = {"float16", 2},   [DIA_F64] = {"float64", 8}, [DIA_U32] = {"uint32", 4}, [DIA_U64] = {"uint64", 8},
    [DIA_BF16] = {"bfloat16", 2},
};

size_t dia_dtype_size(dia_dtype dtype) {
    return (unsigned)dtype < (unsigned)DIA_COUNT_OF(TYPES) ? TYPES[dtype].size : 0;
}

const char *dia_dtype_name(dia_dtype dtype) {
    return dia_dtype_size(dtype) ? TYPES[dtype].name : "unknown";
}

static int64_t truncated(double value) {
    if (isnan(value))
        return 0;
    return value >= 0x1p63 ? INT64_MAX : value < -0x1p63 ? INT64_MIN : (int64_t)value;
}

static double get_float(const dia_tensor *tensor, int64_t offset) {
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case DIA_F32: return ((const float *)data)[offset];
    case DIA_F16: return dia_f16_to_float(((const uint16_t *)data)[offset]);
    case DIA_BF16: return dia_bf16_to_float(((const uint16_t *)data)[offset]);
    default: return ((const double *)data)[offset];
    }
}

int64_t dia_get_int(const dia_tensor *tensor, int64_t offset) {
    const void *data = tensor->data;
    switch (tensor->dtype) {
    case DIA_BOOL: return ((const uint8_t *)data)[offset] != 0;
    case DIA_U8: return ((const uint8_t *)data)[offset];
    case DIA_I8: return ((const int8_t *)data)[offset];
    case DIA_U16: return ((const uint16_t *)data)[offset];
    case DIA_I16: return ((const int16_t *)data)[offset];
    case DIA_U32: return ((const uint32_t *)data)[offset];
    case DIA_I32: return ((const int32_t *)data)[offset];
    case DIA_U64:
    case DIA_I64: return ((const int64_t *)data)[offset];
    default: return truncated(get_float(tensor, offset));
    }
}

double dia_get_real(const dia_tensor *tensor, int64_t offset) {
    if (dia_is_float(tensor->dtype))
        return get_float(tensor, offset);
    int64_t value = dia_get_int(tensor, offset);
    return tensor->dtype == DIA_U64 ? (double)(uint64_t)value : (double)value;
}

static void set_float(const dia_tensor *tensor, int64_t offset, double value) {
    void *data = tensor->data;
    switch (tensor->dtype) {
    case DIA_F32: ((float *)data)[offset] = (float)value; break;
    case DIA_F16: ((uint16_t *)data)[offset] = dia_f16_from_double(value); break;
    case DIA_BF16: ((uint16_t *)data)[offset] = dia_bf16_from_double(value); break;
    default: ((double *)data)[offset] = value; break;
    }
}

void dia_set_int(const dia_tensor *tensor, int64_t offset, int64_t value) {
    void *data = tensor->data;
    switch (tensor->dtype) {
    case DIA_BOOL: ((uint8_t *)data)[offset] = value != 0; break;
    case DIA_U8:
    case DIA_I8: ((uint8_t *)data)[offset] = (uint8_t)value; break;
    case DIA_U16:
    case DIA_I16: ((uint16_t *)data)[offset] = (uint16_t)value; break;
    case DIA_U32:
    case DIA_I32: ((uint32_t *)data)[offset] = (uint32_t)value; break;
    case DIA_U64:
    case DIA_I64: ((int64_t *)data)[offset] = value; break;
    default: set_float(tensor, offset, (double)value); break;
    }
}

void dia_set_real(const dia_tensor *tensor, int64_t offset, double value) {
    if (dia_is_float(tensor->dtype))
        set_float(tensor, offset, value);
    else if (tensor->dtype == DIA_BOOL)
        dia_set_int(tensor, offset, value != 0);
    else if (tensor->dtype == DIA_U64 && value >= 0x1p63)
        dia_set_int(tensor, offset, value >= 0x1p64 ? -1 : (int64_t)(uint64_t)value);
    else
        dia_set_int(tensor, offset, truncated(value));
}
