#ifndef DIA_GPU_LOWER_NORMALIZATION_H
#define DIA_GPU_LOWER_NORMALIZATION_H

/* What the folds of the normalisations and their gradients share.
 *
 * A mean is held as a float and the remainder that this leaves, so a small spread about a large mean loses nothing.
 * Where it is a float64 tensor, that holds both. */

#include "gpu/lower/fold.h"

/* Chan's merge of a count, a mean in two parts, and the sum of squared distances from it. */
#define DIA_MERGE_MOMENTS                                                                                              \
    "let share = t0 / max(s0 + t0, vec4f(1.)); s1 = select(s1, t1, s0 == vec4f());\n"                                  \
    "let delta = rounded(t1 - s1) + (t2 - s2); let pull = delta * share; let weight = s0;\n"                           \
    "s3 += t3 + pull * delta * weight; s0 += t0;\n"                                                                    \
    "let shift = s2 + pull; let moved = rounded(s1 + shift); s2 = shift - rounded(moved - s1); s1 = moved;\n"
#define DIA_MOMENT_TERMS "let t0 = vec4f(1.); let t1 = x; let t2 = vec4f(); let t3 = vec4f();"

/* A variance beyond float32 would quietly make all results equal. */
#define DIA_SETTLE_MOMENTS                                                                                             \
    "let mean = s1; let remainder = s2; let variance = select(s3 / s0, nan(), (s3 == infinity()) | is_nan(s2));\n"
#define DIA_INVERSE "let inverse = inverseSqrt(variance + epsilon);\n"
#define DIA_CENTRED "let centred = rounded(x - mean) - remainder;\n"

extern const dia_gpu_summary dia_gpu_moments;

/* Gives the fold its shape and its operand `x`, the node's first input. */
dia_cpu_view dia_gpu_begin_norm(dia_lowering *lowering, dia_gpu_fold *f, const dia_node *node);

/* Adds the operands `mean` and `remainder`. */
void dia_gpu_add_mean(dia_gpu_fold *f, dia_gpu_fold_role role, dia_cpu_view mean);

/* A value of any shape whose elements, in ONNX's order, belong to the positions on those axes of the fold. */
dia_cpu_view dia_gpu_input_on(dia_lowering *lowering, const dia_gpu_fold *f, unsigned axes, const dia_value *value);

/* NULL unless the node has that output, and it is used. */
const dia_value *dia_used_output(const dia_node *node, int output);

/* Adds a row result that goes to such an output. */
void dia_gpu_add_row_output(dia_lowering *lowering, dia_gpu_fold *f, const char *name, const dia_node *node,
                            int output);

/* An element for each row: such an output, or else a temporary. `node` may be NULL. */
dia_cpu_view dia_gpu_statistic(dia_lowering *lowering, const dia_gpu_fold *f, dia_dtype dtype, const dia_node *node,
                               int output);

#endif
