#ifndef DIA_ONNX_TENSOR_H
#define DIA_ONNX_TENSOR_H

#include "onnx/proto.h"

typedef struct dia_tensor_reader {
    dia_proto_store store;
    const char *model_path;   /* or NULL, which rules out external data */
    int64_t max_bytes, bytes; /* of the file, the external data and the expanded sparse tensors so far */
} dia_tensor_reader;

/* Counts `bytes` more, and fails if they pass the limit. */
dia_status dia_onnx_count_bytes(dia_tensor_reader *reader, size_t bytes, dia_error *error);

/* Fails with DIA_ERROR_UNSUPPORTED, and the type's name, for an ONNX type that is no dia_dtype. */
dia_status dia_onnx_check_type(int64_t type, dia_error *error);

/* Gives a dense tensor over a block of the store. That block becomes the message's `raw_data`, however
 * the elements were held before, so reading it again copies nothing. */
dia_status dia_onnx_read_tensor(dia_tensor_reader *reader, Onnx__TensorProto *proto, dia_tensor *tensor,
                                dia_error *error);

/* The bits of an integer type that is packed several to a byte, or 0 for any other, and the type that holds one. */
int dia_onnx_packed_bits(int64_t type);
dia_dtype dia_onnx_unpacked_type(int64_t type);

/* Gives a tensor of such a type with a byte for each element. The message stays packed. */
dia_status dia_onnx_unpack(dia_tensor_reader *reader, Onnx__TensorProto *proto, dia_tensor *tensor, dia_error *error);

/* Turns `sparse->values` into the whole dense tensor, under the same name. */
dia_status dia_onnx_densify(dia_tensor_reader *reader, Onnx__SparseTensorProto *sparse, dia_error *error);

#endif
