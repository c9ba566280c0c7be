#ifndef DIA_ONNX_SAVE_H
#define DIA_ONNX_SAVE_H

/* Both functions write to `file`, so the caller keeps other threads from it and from its variables. */

#include "onnx/import.h"

/* Adds or replaces an entry, with copies of its texts. A failure changes nothing. */
dia_status dia_onnx_set_metadata(dia_onnx_file *file, const char *key, const char *value, dia_error *error);

/* The file that was imported, with the variables' current values and all data inline, as a new uint8 tensor. */
dia_tensor *dia_onnx_save(dia_onnx_file *file, dia_error *error);

#endif
