#ifndef DIA_OPS_OPS_H
#define DIA_OPS_OPS_H

#include "ops/gradients/rules.h"

/* Every operator that a file can name. X(conv) is the descriptor dia_op_conv. */
/* clang-format off */
#define DIA_EACH_OPERATOR(X) \
    X(abs) \
    X(add) \
    X(and) \
    X(arg_max) \
    X(arg_min) \
    X(atan) \
    X(average_pool) \
    X(batch_normalization) \
    X(cast) \
    X(cast_like) \
    X(ceil) \
    X(clip) \
    X(concat) \
    X(concat_from_sequence) \
    X(constant_of_shape) \
    X(conv) \
    X(conv_transpose) \
    X(cos) \
    X(cum_sum) \
    X(depth_to_space) \
    X(detach) \
    X(div) \
    X(dropout) \
    X(elu) \
    X(equal) \
    X(erf) \
    X(exp) \
    X(expand) \
    X(flatten) \
    X(floor) \
    X(gather) \
    X(gather_elements) \
    X(gather_nd) \
    X(gelu) \
    X(gemm) \
    X(global_average_pool) \
    X(global_max_pool) \
    X(greater) \
    X(greater_or_equal) \
    X(grid_sample) \
    X(group_normalization) \
    X(gru) \
    X(hard_sigmoid) \
    X(hard_swish) \
    X(identity) \
    X(if) \
    X(instance_normalization) \
    X(is_inf) \
    X(is_nan) \
    X(layer_normalization) \
    X(leaky_relu) \
    X(less) \
    X(less_or_equal) \
    X(log) \
    X(log_softmax) \
    X(loop) \
    X(lp_normalization) \
    X(lrn) \
    X(lstm) \
    X(matmul) \
    X(max) \
    X(max_pool) \
    X(max_unpool) \
    X(mean) \
    X(min) \
    X(mish) \
    X(mod) \
    X(mul) \
    X(neg) \
    X(non_zero) \
    X(not) \
    X(optional) \
    X(optional_get_element) \
    X(optional_has_element) \
    X(or) \
    X(pad) \
    X(pow) \
    X(prelu) \
    X(range) \
    X(reciprocal) \
    X(reduce_l1) \
    X(reduce_l2) \
    X(reduce_max) \
    X(reduce_mean) \
    X(reduce_min) \
    X(reduce_prod) \
    X(reduce_sum) \
    X(reduce_sum_square) \
    X(relu) \
    X(reshape) \
    X(resize) \
    X(round) \
    X(scatter_elements) \
    X(scatter_nd) \
    X(selu) \
    X(sequence_at) \
    X(sequence_construct) \
    X(sequence_empty) \
    X(sequence_erase) \
    X(sequence_insert) \
    X(sequence_length) \
    X(shape) \
    X(sigmoid) \
    X(sign) \
    X(sin) \
    X(size) \
    X(slice) \
    X(softmax) \
    X(softplus) \
    X(space_to_depth) \
    X(split) \
    X(split_to_sequence) \
    X(sqrt) \
    X(squeeze) \
    X(stft) \
    X(sub) \
    X(sum) \
    X(tanh) \
    X(tile) \
    X(top_k) \
    X(transpose) \
    X(trilu) \
    X(unsqueeze) \
    X(where) \
    X(xor)
/* clang-format on */

#define DIA_OPERATOR_DECLARATION(name) extern const dia_operator dia_op_##name;
DIA_EACH_OPERATOR(DIA_OPERATOR_DECLARATION)

/* The operator with this ONNX name, or NULL. */
const dia_operator *dia_find_operator(const char *name);

#endif
