/** @file
 * Element types, and tensors as views of memory that someone else owns.
 */
#ifndef DIABOLO_TENSOR_H
#define DIABOLO_TENSOR_H

#include <diabolo/base.h>

#define DIA_MAX_RANK 8

/** Element types. The numbers are those of ONNX's TensorProto.DataType. */
typedef enum dia_dtype {
    DIA_F32 = 1,
    DIA_U8 = 2,
    DIA_I8 = 3,
    DIA_U16 = 4,
    DIA_I16 = 5,
    DIA_I32 = 6,
    DIA_I64 = 7,
    DIA_BOOL = 9, /**< One byte, 0 or 1. */
    DIA_F16 = 10,
    DIA_F64 = 11,
    DIA_U32 = 12,
    DIA_U64 = 13,
    DIA_BF16 = 16
} dia_dtype;

/** A view: element (i, j, ...) lies `i * strides[0] + j * strides[1] + ...` elements past `data`.
 *
 * Strides may be negative, and zero in a tensor that is only read. `data` is aligned for its type.
 * The struct never changes.
 */
typedef struct dia_tensor {
    void *data;
    dia_dtype dtype;
    int rank;
    int64_t shape[DIA_MAX_RANK];
    int64_t strides[DIA_MAX_RANK];
} dia_tensor;

/** Bytes in one element, or 0 if `dtype` is not a dia_dtype. */
DIA_API size_t dia_dtype_size(dia_dtype dtype);

/** The type's name as NumPy spells it, such as "float32", or "unknown". */
DIA_API const char *dia_dtype_name(dia_dtype dtype);

/** A dense view of `data`, with the last axis varying fastest.
 *
 * A wrong type, rank or size is kept, and is reported by the call that receives the tensor.
 */
DIA_API dia_tensor dia_tensor_dense(dia_dtype dtype, int rank, const int64_t *shape, void *data);

/** Checks the type, the rank and the sizes, and that no size or offset in bytes overflows. */
DIA_API dia_status dia_tensor_check(const dia_tensor *tensor, dia_error *error);

/** The number of elements of a valid tensor. */
DIA_API int64_t dia_tensor_count(const dia_tensor *tensor);

/** The bytes that a valid tensor's elements take when dense. */
DIA_API size_t dia_tensor_bytes(const dia_tensor *tensor);

/** Copies between tensors of one shape that do not overlap, converting as ONNX's Cast does. */
DIA_API dia_status dia_tensor_copy(const dia_tensor *to, const dia_tensor *from, dia_error *error);

/** As dia_tensor_copy(), but a value that `to` cannot hold is DIA_ERROR_TYPE.
 *
 * One float type may round another's values, but neither to infinity nor all to zero.
 */
DIA_API dia_status dia_tensor_copy_checked(const dia_tensor *to, const dia_tensor *from, dia_error *error);

/** Reads a serialised ONNX TensorProto, the content of a `.pb` file, into a new dense tensor. */
DIA_API dia_tensor *dia_tensor_from_proto(const void *bytes, size_t size, dia_error *error);

/** Serialises a tensor as an ONNX TensorProto, and returns the bytes as a new uint8 tensor. */
DIA_API dia_tensor *dia_tensor_to_proto(const dia_tensor *tensor, const char *name, dia_error *error);

/** Makes a dense tensor that owns its elements, which start as zeros. */
DIA_API dia_tensor *dia_tensor_new(dia_dtype dtype, int rank, const int64_t *shape, dia_error *error);

/** Frees a tensor that the library made as new, with its elements. */
DIA_API void dia_tensor_free(dia_tensor *tensor);

#endif
