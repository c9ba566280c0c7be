#ifndef DIA_ONNX_EXPORT_H
#define DIA_ONNX_EXPORT_H

#include "onnx/import.h"

/* Gives a file whose graph was built, not imported, the messages that dia_onnx_save() writes.
 *
 * The graph is tidy, has only numbers, texts and lists of integers as attributes, and each of its outputs
 * is another node's result. `name` lives as long as the graph. */
dia_status dia_onnx_export(dia_onnx_file *file, const char *name, dia_error *error);

#endif
