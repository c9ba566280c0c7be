#ifndef DIA_PASSES_RULES_RULES_H
#define DIA_PASSES_RULES_RULES_H

#include "passes/pattern.h"

/* moves.c: nodes that move data for nothing. */
extern const dia_rule dia_rule_identity, dia_rule_idle_dropout, dia_rule_zero_pad, dia_rule_pixel_shuffle;
extern const dia_rule dia_rule_idle_scatter;

/* activations.c and layer_norm.c: operators as exporters spell them, for opsets that lack them. */
extern const dia_rule dia_rule_hard_sigmoid, dia_rule_hard_swish, dia_rule_gated_hard_sigmoid;
extern const dia_rule dia_rule_gelu, dia_rule_gelu_tanh;
extern const dia_rule dia_rule_layer_norm, dia_rule_layer_norm_scale;

/* attention.c, layer_norm.c and norms.c: for the tuned CPU back end. */
extern const dia_rule dia_rule_attention;
extern const dia_rule dia_rule_axis_layer_norm, dia_rule_rms_norm, dia_rule_group_norm, dia_rule_norm_affine;

/* views.c: Transposes and Reshapes that stand in the way, for the tuned CPU back end. */
extern const dia_rule dia_rule_plain_transpose, dia_rule_function_of_view;

/* enlarge.c: a Conv with a constant weight, whose input is a Resize that repeats pixels. */
extern const dia_rule dia_rule_enlarging;

#endif
