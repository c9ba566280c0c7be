#ifndef DIA_ONNX_APPEND_H
#define DIA_ONNX_APPEND_H

/* Lengthening a file. */

#include "onnx/import.h"

/* The version of the default domain. */
int64_t dia_onnx_opset(const dia_onnx_file *file);

/* Whether some value of the main graph has a name that begins so. */
bool dia_onnx_has_name(const dia_onnx_file *file, const char *beginning);

/* The bytes of the file with the nodes of `tail`, which dia_onnx_export() accepts. The tail's inputs name the file's
 * values, and its only output takes the place of `output`, whose value is then called `former`. The file stays as it
 * is. */
dia_tensor *dia_onnx_append(dia_onnx_file *file, int output, const char *former, dia_onnx_file *tail, dia_error *error);

#endif
