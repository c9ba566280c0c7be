#ifndef DIA_CPU_LOWER_LOWERINGS_H
#define DIA_CPU_LOWER_LOWERINGS_H

#include "cpu/lowering.h"

dia_lower_function dia_lower_arg_extreme;
dia_lower_function dia_lower_attention, dia_lower_attention_gradient;
dia_lower_function dia_lower_bands;
dia_lower_function dia_lower_col2im;
dia_lower_function dia_lower_descent;
dia_lower_function dia_lower_dft;
dia_lower_function dia_lower_formula;
dia_lower_function dia_lower_draws, dia_lower_non_zero, dia_lower_region_pooling, dia_lower_suppression,
    dia_lower_top_k;
dia_lower_function dia_lower_grid_sample, dia_lower_grid_sample_gradient;
dia_lower_function dia_lower_lp_normalization;
dia_lower_function dia_lower_lrn;
dia_lower_function dia_lower_group_normalization;
dia_lower_function dia_lower_layer_normalization;
dia_lower_function dia_lower_pooling;
dia_lower_function dia_lower_recurrent, dia_lower_recurrent_gradient;
dia_lower_function dia_lower_reduce;
dia_lower_function dia_lower_softmax;
dia_lower_function dia_lower_stft;
dia_lower_function dia_lower_trilu;
dia_lower_function dia_lower_conv, dia_lower_conv_weight_gradient, dia_lower_matmul;
dia_lower_function dia_lower_view, dia_lower_concat, dia_lower_elementwise;
dia_lower_function dia_lower_pad, dia_lower_tile, dia_lower_resize, dia_lower_gather, dia_lower_scatter;
dia_lower_function dia_lower_cast, dia_lower_comparison, dia_lower_connective, dia_lower_where;
dia_lower_function dia_lower_batch_norm, dia_lower_moments, dia_lower_norm_gradient, dia_lower_row_norm_gradient;
dia_lower_function dia_lower_max_pool_gradient, dia_lower_separable_gradient, dia_lower_softmax_gradient,
    dia_lower_dropout;
dia_lower_function dia_lower_dynamic_range, dia_lower_quantiser;
dia_lower_function dia_lower_integers, dia_lower_fold;

/* The function that lowers an operator on the tuned path, or NULL. */
dia_lower_function *dia_find_lowering(const dia_operator *op);

/* One step that runs the node's reference kernel on dense tensors. */
void dia_lower_reference(dia_lowering *lowering, const dia_node *node);

/* The order of the first input that is as large as the result, starting the search at `first`. */
void dia_find_leading_order(dia_lowering *lowering, const dia_node *node, int first, int *order);

/* Whether a Pad's input is best written straight into its result, and the part of that which it fills. */
bool dia_pad_holds_input(const dia_node *node);
void dia_narrow_to_interior(dia_cpu_view *padded, const dia_node *node);

/* Steps that add up `parts`, which is [count, floats] with dense rows, into the floats that `to` begins with. */
void dia_lower_sum_of_parts(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *parts);

/* An estimate, for each element of the result. */
double dia_chain_cycles(const dia_chain *chain);

bool dia_is_reference_step(const dia_step_request *request);
bool dia_is_copy_step(const dia_step_request *request);

#endif
