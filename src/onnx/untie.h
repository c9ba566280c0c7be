#ifndef DIA_ONNX_UNTIE_H
#define DIA_ONNX_UNTIE_H

#include <diabolo/tensor.h>

/* The bytes of `saved`, a file from dia_onnx_save(), changed as dia_model_untie() says. NULL if nothing changes. */
dia_status dia_onnx_untie(const dia_tensor *saved, const dia_allocator *allocator, dia_tensor **untied,
                          dia_error *error);

#endif
