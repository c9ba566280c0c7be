#ifndef DIA_ONNX_FILES_H
#define DIA_ONNX_FILES_H

#include "onnx/proto.h"

/* Reads the `size` bytes of a tensor's external data into a block of the store. `model_path` may be NULL. */
dia_status dia_onnx_read_external(dia_proto_store *store, const char *model_path, const Onnx__TensorProto *tensor,
                                  size_t size, void **block, dia_error *error);

/* What a file that is not ONNX seems to be and what to do about it, or NULL. */
const char *dia_onnx_identify(const void *bytes, size_t size);

#endif
