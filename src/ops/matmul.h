#ifndef DIA_OPS_MATMUL_H
#define DIA_OPS_MATMUL_H

#include "graph/node.h"

/* The `variant` of the two. */
enum { DIA_MATMUL, DIA_GEMM };

/* The factor of the product: Gemm's attribute "alpha". */
double dia_product_factor(const dia_node *node);

/* Input 0 or 1 as a stack of matrices: transposed for Gemm, and a vector as one row or one column. */
dia_tensor dia_as_matrices(const dia_node *node, const dia_tensor *tensor, int input);

/* The shape of the stack of products. False if there is none. */
bool dia_product_shape(dia_tensor a, dia_tensor b, dia_tensor *y);

#endif
