#ifndef DIA_ONNX_MICROSOFT_H
#define DIA_ONNX_MICROSOFT_H

/* The operators of domain com.microsoft that ONNX Runtime's optimisers write. Each is spelled with plain nodes over the
 * file's own weights, which therefore train. */

#include "onnx/upgrade.h"

enum { DIA_MICROSOFT_MOST_INPUTS = 18, DIA_MICROSOFT_MOST_OUTPUTS = 4 };

/* The inputs, outputs and attributes that the operator has in a file, or NULL. */
const dia_operator *dia_find_microsoft_operator(const char *type);

/* Adds the nodes that spell the draft, and leaves the resulting values in its outputs. */
void dia_upgrade_microsoft(dia_draft *draft);

/* `x` has an entry for each input that the operator can have, and `y` takes each output that the draft has. */
typedef void dia_microsoft_rewrite(dia_draft *draft, dia_value **x, dia_value **y);

/* A scalar of `like`'s type. */
dia_value *dia_draft_number(dia_draft *draft, double number, dia_value *like);

/* x + term, or x if that is NULL. */
dia_value *dia_draft_plus(dia_draft *draft, dia_value *x, dia_value *term);

/* x sigmoid(alpha x) */
dia_value *dia_draft_swish(dia_draft *draft, dia_value *x, double alpha);

/* Moves the channels of a tensor of this rank from axis 1 to the last, or back. */
dia_value *dia_draft_move_channels(dia_draft *draft, dia_value *x, int rank, bool to_last);

/* A picture [N, H, W, C] as [N, C, H, W], and back. */
dia_value *dia_draft_channels_first(dia_draft *draft, dia_value *x);
dia_value *dia_draft_channels_last(dia_draft *draft, dia_value *x);

/* Appends a node under the draft's name, and gives `y` its first `output_count` outputs that the draft has too. */
void dia_draft_emit_all(dia_draft *draft, const dia_operator *op, const dia_attribute *attributes, dia_value **x,
                        int input_count, dia_value **y, int output_count);

/* Fails with DIA_ERROR_UNSUPPORTED. */
void dia_draft_refuse_unless(dia_draft *draft, bool is_supported, const char *what);

/* Attention after its projection. `x` has that, the mask, the past, the scores' bias and the past's length. */
dia_microsoft_rewrite dia_draft_attend;

/* microsoft_products.c */
dia_microsoft_rewrite dia_rewrite_fused_conv, dia_rewrite_nhwc_conv, dia_rewrite_nhwc_fused_conv,
    dia_rewrite_fused_gemm, dia_rewrite_fused_matmul;

/* microsoft_norms.c */
dia_microsoft_rewrite dia_rewrite_skip_layer_norm, dia_rewrite_skip_rms_norm, dia_rewrite_embed_layer_norm,
    dia_rewrite_group_norm;

#endif
