#ifndef DIA_OPS_GRADIENTS_INTERNAL_H
#define DIA_OPS_GRADIENTS_INTERNAL_H

/* Operators that only gradient rules emit. No file can name them. */

#include "graph/node.h"

/* (dy, x) -> dx, for the window of the node's `forward`. The first of equal maxima takes the gradient. */
extern const dia_operator dia_op_max_pool_gradient;

/* (dy, y) -> dx, for the Softmax or LogSoftmax that is the node's `forward`. */
extern const dia_operator dia_op_softmax_gradient;

/* (x, grid, dy) -> dx, dgrid, for the sampling of the node's `forward`. */
extern const dia_operator dia_op_grid_sample_gradient;

/* x -> mean, biased variance. They are f32, or f64 if x is, and have x's shape on the axes whose bits are
 * set in the attribute "axes", and 1 elsewhere. */
extern const dia_operator dia_op_moments;

/* The backward of rectifier((x - mean) gamma / sqrt(var + epsilon) + beta), with parameters that span "axes".
 * Gamma and beta may be omitted. The statistics count as those of x, unless "stored" is set,
 * or as those of all ranks' x if "synchronised" is.
 * The rectifier is the node's attributes "slope", "low" and "high": see dia_norm_gradient_form. */
extern const dia_operator dia_op_norm_gradient;
enum { DIA_NG_X, DIA_NG_DY, DIA_NG_MEAN, DIA_NG_VAR, DIA_NG_GAMMA, DIA_NG_BETA, DIA_NG_INPUTS };
enum { DIA_NG_DX, DIA_NG_DGAMMA, DIA_NG_DBETA, DIA_NG_OUTPUTS };

/* (x, dy, scale) -> dx, dscale, dbias, for a LayerNorm whose rows the "axes" tell apart, or unless it is "centred" for
 * an RMSNorm. The scale has a value for each position in a row, and the last two outputs have its shape. */
extern const dia_operator dia_op_row_norm_gradient;

typedef struct dia_norm_gradient_form {
    unsigned axes;
    double epsilon;
    bool is_stored, rectifies;
    double slope, low, high; /* min(max(v < 0 ? slope v : v, low), high) */
} dia_norm_gradient_form;

dia_norm_gradient_form dia_norm_gradient_form_of(const dia_node *node);

#endif
