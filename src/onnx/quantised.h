#ifndef DIA_ONNX_QUANTISED_H
#define DIA_ONNX_QUANTISED_H

/* Quantised operators, of the default domain and of com.microsoft. Each becomes its float form between
 * DequantizeLinear and QuantizeLinear, or an integer product. */

#include "onnx/microsoft.h"

/* Under the draft's name. The scale and the zero point, which may be NULL, are `parameters[0]` and `[1]`. */
dia_value *dia_draft_dequantised(dia_draft *draft, dia_value *x, dia_value *const *parameters, int64_t axis);

/* Without a zero point, the result has the type of `like`. */
dia_value *dia_draft_quantised(dia_draft *draft, dia_value *x, dia_value *const *parameters, dia_value *like);

/* quantised.c */
dia_microsoft_rewrite dia_rewrite_quantize, dia_rewrite_dequantize, dia_rewrite_qlinear_binary,
    dia_rewrite_qlinear_unary, dia_rewrite_qlinear_concat, dia_rewrite_qlinear_where, dia_rewrite_qlinear_softmax,
    dia_rewrite_qlinear_mean, dia_rewrite_qlinear_pool, dia_rewrite_nhwc_max_pool, dia_rewrite_qembed_layer_norm;

/* quantised_products.c */
dia_microsoft_rewrite dia_rewrite_qlinear_conv, dia_rewrite_qlinear_matmul, dia_rewrite_qgemm,
    dia_rewrite_matmul_to_float, dia_rewrite_dynamic_matmul, dia_rewrite_qattention, dia_rewrite_dynamic_lstm;

/* quantised_blocks.c */
dia_microsoft_rewrite dia_rewrite_matmul_bits, dia_rewrite_gather_blocks;

#endif
