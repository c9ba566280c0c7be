#ifndef DIA_ONNX_MODULE_PATH_H
#define DIA_ONNX_MODULE_PATH_H

/* What PyTorch's exporters record of where a node came from. */

#include "onnx/proto.h"

/* Longer texts are cut short. */
typedef struct dia_module_text {
    char text[512];
} dia_module_text;

/* The dotted path of the node's module, such as "encoder.layer1.0.conv", or "". `node` may be NULL. */
dia_module_text dia_module_path(const Onnx__NodeProto *node);

/* The TorchScript exporter adds "_1", "_2" and so on to the path in further calls of one module. This is the
 * length without such an ending. */
size_t dia_first_call_length(const char *path);

/* The names of the parameters that the node's line of Python took, or "". Only the dynamo exporter tells. */
dia_module_text dia_module_parameters(const Onnx__NodeProto *node);

#endif
