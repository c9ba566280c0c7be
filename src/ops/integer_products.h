#ifndef DIA_OPS_INTEGER_PRODUCTS_H
#define DIA_OPS_INTEGER_PRODUCTS_H

/* Products of the differences of bytes from their zero points. ConvInteger and MatMulInteger give int32. The three here
 * give the exact sum as a float32, take a chain, and have one zero point for x and at most a list for the weight. */

#include "graph/node.h"

enum { DIA_X_ZERO = 2, DIA_WEIGHT_ZERO };
enum { DIA_LARGEST_EXACT_FLOAT = 1 << 24 };

extern const dia_operator dia_op_integer_conv, dia_op_integer_conv_transpose, dia_op_integer_matmul;

/* Of the three, that for Conv, ConvTranspose, MatMul or Gemm. NULL for another operator. */
const dia_operator *dia_integer_product(const dia_operator *op);

/* The float operator with the geometry of any of the five. */
const dia_operator *dia_float_product(const dia_operator *op);

/* A bound on the sums of a product with the geometry of `node`, of floats or integers. A zero point may be NULL. */
double dia_largest_sum(const dia_node *node, const dia_value *x, const dia_value *x_zero, const dia_value *weight,
                       const dia_value *weight_zero);

#endif
