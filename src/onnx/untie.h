#ifndef DIA_ONNX_UNTIE_H
#define DIA_ONNX_UNTIE_H

#include "onnx/import.h"
#include "onnx/tensor.h"

/* Undoes an exporter's merging of weights that are equal only because they are fresh, such as a gamma and a
 * variance of ones. Each Identity that reads a shared list of one repeated value gets an initialiser of its own. */
dia_status dia_untie_weights(dia_tensor_reader *reader, dia_onnx_file *file, dia_error *error);

#endif
