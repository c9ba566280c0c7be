#ifndef DIA_ONNX_RESIZE_H
#define DIA_ONNX_RESIZE_H

/* Changes of shape in the parsed file, so that a save follows those of the graph. None can fail. */

#include "onnx/import.h"

/* Whether the file holds these very elements, so that a change of them is saved. */
bool dia_onnx_holds(const dia_onnx_file *file, const void *elements);

/* Records the shape that a variable now has. */
void dia_onnx_resize_variable(dia_onnx_file *file, int variable);

/* Declares one size of an output anew, in the file and in its description. */
void dia_onnx_resize_output(dia_onnx_file *file, int output, int axis, int64_t size);

/* Declares one size of an input or an output anew, as above. DIA_FREE goes with a `name` that outlives the file. */
void dia_onnx_resize_port(dia_onnx_file *file, dia_tensor_info *port, int axis, int64_t size, const char *name);

/* Drops what the file says of the shapes of all inner values. */
void dia_onnx_forget_shapes(dia_onnx_file *file);

/* Drops what the file says of the shape of an inner value. */
void dia_onnx_forget_shape(dia_onnx_file *file, const char *name);

#endif
