#include "onnx/tensor.h"

#include "base/default_limits.h"
#include "onnx/files.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw_data is little-endian, and is used as it is");

static const char *const OTHER_TYPES[] = {
    [8] = "string",      [14] = "complex64",      [15] = "complex128", [17] = "float8e4m3fn", [18] = "float8e4m3fnuz",
    [19] = "float8e5m2", [20] = "float8e5m2fnuz", [21] = "uint4",      [22] = "int4",         [23] = "float4e2m1",
    [24] = "float8e8m0", [25] = "uint2",          [26] = "int2",
};

dia_status dia_onnx_count_bytes(dia_tensor_reader *reader, size_t bytes, dia_error *error) {
    if (bytes > (uint64_t)(reader->max_bytes - reader->bytes))
        return dia_fail(error, DIA_ERROR_LIMIT, "its %zu bytes take the model past `max_file_bytes`, which is %" PRId64,
                        bytes, reader->max_bytes);
    reader->bytes += (int64_t)bytes;
    return DIA_OK;
}

dia_status dia_onnx_check_type(int64_t type, dia_error *error) {
    if (type <= 0)
        return dia_fail(error, DIA_ERROR_FORMAT, "it has no element type");
    if (type >= DIA_COUNT_OF(OTHER_TYPES))
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "element type %" PRId64 " is not supported", type);
    if (OTHER_TYPES[type])
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "element type %s is not supported", OTHER_TYPES[type]);
    return DIA_OK;
}

static dia_status describe(int32_t type, const int64_t *shape, size_t rank, dia_tensor *tensor, dia_error *error) {
    DIA_TRY(dia_onnx_check_type(type, error));
    if (rank > DIA_MAX_RANK)
        return dia_fail(error, DIA_ERROR_LIMIT, "it has rank %zu, and the limit is %d", rank, DIA_MAX_RANK);
    *tensor = dia_tensor_dense((dia_dtype)type, (int)rank, shape, NULL);
    return dia_tensor_check(tensor, error);
}

/* An array in a message. Its items may be wider than the tensor's elements, which are their low bytes. */
typedef struct stored_array {
    void *items;
    size_t count, item_size;
} stored_array;

static stored_array typed_array(const Onnx__TensorProto *proto) {
    switch (proto->data_type) {
    case DIA_F32: return (stored_array){proto->float_data, proto->n_float_data, sizeof(float)};
    case DIA_F64: return (stored_array){proto->double_data, proto->n_double_data, sizeof(double)};
    case DIA_I64: return (stored_array){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case DIA_U32:
    case DIA_U64: return (stored_array){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    default: return (stored_array){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

static dia_status read_inline(dia_proto_store *store, const Onnx__TensorProto *proto, dia_tensor *tensor,
                              dia_error *error) {
    size_t count = (size_t)dia_tensor_count(tensor), size = dia_dtype_size(tensor->dtype);
    stored_array array = typed_array(proto);
    if (proto->raw_data.len || !array.count) {
        if (proto->raw_data.len != count * size)
            return dia_fail(error, DIA_ERROR_FORMAT, "it has %zu bytes of data, expected %zu for %s %s",
                            proto->raw_data.len, count * size, dia_dtype_name(tensor->dtype),
                            dia_shape_of(tensor).text);
        array = (stored_array){proto->raw_data.data, count, size};
    }
    if (array.count != count)
        return dia_fail(error, DIA_ERROR_FORMAT, "it has %zu elements, expected %zu for shape %s", array.count, count,
                        dia_shape_of(tensor).text);
    if (array.item_size == size && dia_proto_owns(store, array.items)) {
        tensor->data = array.items;
        return DIA_OK;
    }
    tensor->data = dia_proto_block(store, count * size);
    if (!tensor->data)
        return dia_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)array.items + i * array.item_size, size);
    dia_proto_drop(store, array.items);
    return DIA_OK;
}

static void hold_as_raw_data(Onnx__TensorProto *proto, const dia_tensor *tensor) {
    proto->n_float_data = proto->n_double_data = proto->n_int32_data = proto->n_int64_data = proto->n_uint64_data = 0;
    proto->n_external_data = 0;
    proto->has_data_location &= proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
    proto->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
    proto->has_raw_data = true;
    proto->raw_data = (ProtobufCBinaryData){dia_tensor_bytes(tensor), tensor->data};
}

dia_status dia_onnx_read_tensor(dia_tensor_reader *reader, Onnx__TensorProto *proto, dia_tensor *tensor,
                                dia_error *error) {
    DIA_TRY(describe(proto->data_type, proto->dims, proto->n_dims, tensor, error));
    if (proto->segment)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "tensors stored in segments are not supported");
    size_t bytes = dia_tensor_bytes(tensor);
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        DIA_TRY(dia_onnx_count_bytes(reader, bytes, error));
        DIA_TRY(dia_onnx_read_external(&reader->store, reader->model_path, proto, bytes, &tensor->data, error));
    } else {
        DIA_TRY(read_inline(&reader->store, proto, tensor, error));
    }
    uint8_t *flags = tensor->data;
    for (size_t i = 0; tensor->dtype == DIA_BOOL && i < bytes; i++)
        flags[i] = flags[i] != 0;
    hold_as_raw_data(proto, tensor);
    return DIA_OK;
}

enum { UINT4 = 21, INT4, UINT2 = 25, INT2 };

int dia_onnx_packed_bits(int64_t type) {
    return type == UINT4 || type == INT4 ? 4 : type == UINT2 || type == INT2 ? 2 : 0;
}

dia_dtype dia_onnx_unpacked_type(int64_t type) {
    return type == INT4 || type == INT2 ? DIA_I8 : DIA_U8;
}

dia_status dia_onnx_unpack(dia_tensor_reader *reader, Onnx__TensorProto *proto, dia_tensor *tensor, dia_error *error) {
    const Onnx__TensorProto given = *proto;
    int bits = dia_onnx_packed_bits(given.data_type);
    DIA_TRY(describe((int32_t)dia_onnx_unpacked_type(given.data_type), given.dims, given.n_dims, tensor, error));
    int64_t count = dia_tensor_count(tensor), bytes = count / 8 * bits + dia_ceil_div(count % 8 * bits, 8);
    dia_tensor packed;
    proto->data_type = DIA_U8;
    proto->dims = &bytes;
    proto->n_dims = 1;
    dia_status status = dia_onnx_read_tensor(reader, proto, &packed, error);
    proto->data_type = given.data_type;
    proto->dims = given.dims;
    proto->n_dims = given.n_dims;
    DIA_TRY(status);
    uint8_t *to = tensor->data = dia_proto_block(&reader->store, (size_t)count);
    if (!to)
        return dia_fail_memory(error);
    const uint8_t *from = packed.data;
    unsigned mask = (1U << bits) - 1, sign = tensor->dtype == DIA_I8 ? (mask + 1) / 2 : 0;
    for (int64_t i = 0, bit = 0; i < count; i++, bit += bits)
        to[i] = (uint8_t)(((from[bit / 8] >> bit % 8 & mask) ^ sign) - sign);
    return DIA_OK;
}

/* `indices` has a flat position for each value, or a row of coordinates. */
static dia_status scatter(const dia_tensor *values, const dia_tensor *indices, const dia_tensor *dense,
                          dia_error *error) {
    int64_t count = dia_tensor_count(values), total = dia_tensor_count(dense);
    bool is_flat = indices->rank == 1;
    if (indices->dtype != DIA_I64 || indices->shape[0] != count ||
        (!is_flat && (indices->rank != 2 || indices->shape[1] != dense->rank)))
        return dia_fail(error, DIA_ERROR_FORMAT, "its indices are %s %s, expected int64 ones for %" PRId64 " values",
                        dia_dtype_name(indices->dtype), dia_shape_of(indices).text, count);
    const int64_t *index = indices->data, *sizes = is_flat ? &total : dense->shape;
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0;
        for (int axis = 0; axis < (is_flat ? 1 : dense->rank); axis++, index++) {
            if (*index < 0 || *index >= sizes[axis])
                return dia_fail(error, DIA_ERROR_FORMAT, "index %" PRId64 " lies outside its shape %s", *index,
                                dia_shape_of(dense).text);
            offset = offset * sizes[axis] + *index;
        }
        memcpy(dia_address(dense, offset), dia_address(values, i), dia_dtype_size(dense->dtype));
    }
    return DIA_OK;
}

dia_status dia_onnx_densify(dia_tensor_reader *reader, Onnx__SparseTensorProto *sparse, dia_error *error) {
    if (!sparse->values)
        return dia_fail(error, DIA_ERROR_FORMAT, "it is sparse, but has no values");
    dia_tensor values, dense, indices = {.dtype = DIA_I64, .rank = 1};
    DIA_TRY(dia_onnx_read_tensor(reader, sparse->values, &values, error));
    if (sparse->indices)
        DIA_TRY(dia_onnx_read_tensor(reader, sparse->indices, &indices, error));
    DIA_TRY(describe((int32_t)values.dtype, sparse->dims, sparse->n_dims, &dense, error));
    size_t bytes = dia_tensor_bytes(&dense);
    DIA_TRY(dia_onnx_count_bytes(reader, bytes, error));
    dense.data = dia_proto_block(&reader->store, bytes);
    if (!dense.data)
        return dia_fail_memory(error);
    memset(dense.data, 0, bytes);
    DIA_TRY(scatter(&values, &indices, &dense, error));
    sparse->values->dims = sparse->dims;
    sparse->values->n_dims = sparse->n_dims;
    hold_as_raw_data(sparse->values, &dense);
    return DIA_OK;
}

dia_tensor *dia_tensor_from_proto(const void *bytes, size_t size, dia_error *error) {
    dia_arena arena = dia_arena_make(NULL);
    dia_tensor_reader reader = {dia_proto_open(&arena), .max_bytes = INT64_MAX};
    ProtobufCMessage *message;
    dia_tensor parsed, *tensor = NULL;
    if (dia_proto_parse(&reader.store, &onnx__tensor_proto__descriptor, bytes, size, DIA_DEFAULT_NESTING, &message,
                        error) == DIA_OK &&
        dia_onnx_read_tensor(&reader, (Onnx__TensorProto *)message, &parsed, error) == DIA_OK)
        tensor = dia_tensor_new(parsed.dtype, parsed.rank, parsed.shape, error);
    if (tensor)
        dia_convert(tensor, &parsed);
    else
        dia_error_prefix(error, "cannot read an ONNX tensor");
    dia_proto_close(&reader.store);
    dia_arena_clear(&arena);
    return tensor;
}

dia_tensor *dia_tensor_to_proto(const dia_tensor *tensor, const char *name, dia_error *error) {
    if (dia_check_argument(tensor, "tensor", error) != DIA_OK)
        return NULL;
    dia_tensor *dense = dia_tensor_new(tensor->dtype, tensor->rank, tensor->shape, error);
    if (!dense)
        return NULL;
    dia_convert(dense, tensor);
    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    proto.name = (char *)name;
    proto.dims = dense->shape;
    proto.n_dims = (size_t)dense->rank;
    proto.has_data_type = true;
    proto.data_type = (int32_t)dense->dtype;
    hold_as_raw_data(&proto, dense);
    dia_tensor *bytes = dia_proto_serialise(&proto.base, error);
    dia_tensor_free(dense);
    return bytes;
}
