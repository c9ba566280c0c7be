#ifndef DIA_OPS_MICROSOFT_H
#define DIA_OPS_MICROSOFT_H

/* What the importer needs for ONNX Runtime's own operators, where their meaning depends on shapes. */

#include "graph/operator.h"

/* com.microsoft's Attention after its projection: the inputs are that, the mask, the past and the scores' bias. */
extern const dia_operator dia_op_projected_attention;

/* With the inputs and attributes that the file gives them. */
extern const dia_operator dia_op_multi_head_attention, dia_op_microsoft_rotary_embedding, dia_op_bias_softmax;

/* RMSNormalization, whose second output is the reciprocal of the root. */
extern const dia_operator dia_op_simplified_layer_normalization;

/* A factor of FusedMatMul as a stack of matrices. With `rows_first` their rows come before the stack's axes, and with
 * `transposed` they then swap with the columns. */
extern const dia_operator dia_op_as_matrices;
void dia_order_of_matrices(int rank, bool rows_first, bool transposed, int64_t *order);

#endif
