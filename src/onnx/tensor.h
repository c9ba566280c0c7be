#ifndef DIA_ONNX_TENSOR_H
#define DIA_ONNX_TENSOR_H

#include "onnx/proto.h"

typedef struct dia_tensor_reader {
    dia_proto_store store;
    const char *model_path; /* or NULL, which rules out external data */
    size_t sparse_bytes;    /* that sparse tensors have been expanded to */
} dia_tensor_reader;

/* Fails with DIA_ERROR_UNSUPPORTED, and the type's name, for an ONNX type that is no dia_dtype. */
dia_status dia_onnx_check_type(int64_t type, dia_error *error);

/* Gives a dense tensor over a block of the store. That block becomes the message's `raw_data`, however
 * the elements were held before, so reading it again copies nothing. */
dia_status dia_onnx_read_tensor(dia_tensor_reader *reader, Onnx__TensorProto *proto, dia_tensor *tensor,
                                dia_error *error);

/* Turns `sparse->values` into the whole dense tensor, under the same name. */
dia_status dia_onnx_densify(dia_tensor_reader *reader, Onnx__SparseTensorProto *sparse, dia_error *error);

#endif
