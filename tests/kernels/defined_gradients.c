/* Gradients through the nodes by which operators are defined. */

#include "gradient_cases.h"
#include "ops/definition.h"
#include "ops/einsum.h"
#include "ops/microsoft.h"

#include <string.h>

enum { MOST_PORTS = DIA_MOST_FACTORS };

static dia_value *defined(const dia_operator *op, const dia_attribute *attributes, dia_value *const *given, int count) {
    dia_value *inputs[MOST_PORTS] = {0}, *results[MOST_PORTS] = {0}, *wanted = &(dia_value){0};
    dia_tensor tensors[MOST_PORTS] = {0};
    memcpy(inputs, given, (size_t)count * sizeof(dia_value *));
    dia_node node = {op, op->name, attributes, count, 1, inputs, &wanted};
    dia_error error = {0};
    expect(dia_describe_inputs(&node, tensors, &error) == DIA_OK &&
               op->define(&(dia_backward){g, op->name, &node, inputs}, &(dia_call){&node, tensors, .error = &error},
                          results) == DIA_OK,
           "%s", error.message);
    note_differentiated(op);
    return results[0];
}

#define DEFINED_WITH(op, attributes, ...)                                                                              \
    defined(&dia_op_##op, DIA_ATTRIBUTES attributes, (dia_value *[]){__VA_ARGS__},                                     \
            LIST_LENGTH(dia_value *, __VA_ARGS__))
#define DEFINED(op, ...) DEFINED_WITH(op, ({0}), __VA_ARGS__)
#define EINSUM(equation, ...) DEFINED_WITH(einsum, (DIA_TEXT("equation", equation)), __VA_ARGS__)

static void check_einsum(void) {
    CASE(EINSUM("bij,bjk->bik", X(2, 3, 4), X(2, 4, 5)))
    CASE(EINSUM("...ij,kj", X(2, 1, 3, 4), X(5, 4)))
    CASE(EINSUM("...i,...i->...", X(2, 1, 4), X(3, 4)))
    CASE(EINSUM("iji->j", X(3, 2, 3)))
    CASE(EINSUM("iii,ij->ji", X(3, 3, 3), X(3, 2)))
    CASE(EINSUM("ab,bc,cd,da,e->ea", X(2, 3), X(3, 4), X(4, 5), X(5, 2), X(3)))
    dia_value *x;
    CASE((x = X(3, 3), EINSUM("ij,jk", x, x)))
}

static void check_sampling(void) {
    CASE(DEFINED(deform_conv, X(2, 9, 5, 6), X(3, 9, 2, 2), X(2, 8, 4, 5)))
    CASE(DEFINED_WITH(deform_conv,
                      (DIA_INT("group", 2), DIA_INT("offset_group", 2), LIST("pads", 1, 0, 1, 1), LIST("strides", 2, 1),
                       LIST("dilations", 1, 2)),
                      X(2, 4, 5, 4), X(6, 2, 3, 2), within(-2, 2, X(2, 24, 3, 3)), X(6), X(2, 12, 3, 3)))
    PLAIN_CASE(DEFINED(deform_conv, X(1, 2, 6), X(2, 2, 3), X(1, 3, 4)))
    PLAIN_CASE(DEFINED(affine_grid, X(2, 2, 3), INTS(g, 2, 1, 3, 4)))
    PLAIN_CASE(DEFINED(center_crop_pad, X(5, 3), INTS(g, 2, 6)))
    PLAIN_CASE(DEFINED(tensor_scatter, X(2, 5, 3), X(2, 2, 3), INTS(g, 3, 0)))
    PLAIN_CASE(DEFINED(one_hot, indices(4, SHAPE(2, 3)), INTS(g, 4), X(2)))
}

static void check_functions_and_sums(void) {
    for (int sign = -1; sign <= 1; sign += 2)
        CASE(DEFINED_WITH(celu, (DIA_REAL("alpha", 0.7 * sign)), X(20)))
    CASE(DEFINED_WITH(shrink, (DIA_REAL("bias", 0.2)), X(20)))
    CASE(DEFINED(softsign, X(20)))
    CASE(DEFINED_WITH(swish, (DIA_REAL("alpha", 1.5)), X(20)))
    CASE(DEFINED_WITH(thresholded_relu, (DIA_REAL("alpha", 0.2)), X(20)))
    CASE(DEFINED(reduce_log_sum, positive(X(3, 4)), INTS(g, 1)))
    CASE(DEFINED(reduce_log_sum_exp, X(3, 4), INTS(g, 0)))
    for (int p = 1; p <= 3; p++) {
        CASE(DEFINED_WITH(lp_pool, (DIA_REAL("p", p), LIST("kernel_shape", 2, 3), LIST("pads", 1, 0, 0, 1)),
                          X(2, 2, 4, 5)))
        CASE(DEFINED_WITH(global_lp_pool, (DIA_REAL("p", p)), X(2, 2, 4)))
    }
    CASE(DEFINED(mean_variance_normalization, X(2, 3, 2, 2)))
    CASE(DEFINED(rms_normalization, X(2, 3, 5), X(5)))
    PLAIN_CASE(DEFINED(negative_log_likelihood_loss, X(4, 3), INTS(g, 2, 0, 1, 2), positive(X(3))))
    PLAIN_CASE(DEFINED_WITH(softmax_cross_entropy_loss, (DIA_INT("ignore_index", 1)), X(4, 3), INTS(g, 2, 0, 1, 2)))
}

static void check_attention(void) {
    PLAIN_CASE(DEFINED(attention, X(2, 2, 3, 4), X(2, 1, 5, 4), X(2, 1, 5, 2), X(3, 5)))
    PLAIN_CASE(DEFINED_WITH(multi_head_attention, (DIA_INT("num_heads", 2)), X(2, 3, 4), X(2, 5, 4), X(2, 5, 4), X(12)))
    CASE(DEFINED_WITH(bias_softmax, (DIA_INT("axis", 2)), X(2, 3, 4), X(3, 4)))
    CASE(DEFINED(rotary_embedding, X(2, 2, 3, 4), X(2, 3, 2), X(2, 3, 2)))
    CASE(DEFINED_WITH(rotary_embedding,
                      (DIA_INT("interleaved", 1), DIA_INT("num_heads", 2), DIA_INT("rotary_embedding_dim", 4)),
                      X(2, 3, 12), X(5, 2), X(5, 2), indices(5, SHAPE(2, 3))))
    PLAIN_CASE(DEFINED(microsoft_rotary_embedding, X(2, 3, 8), INTS(g, 1), X(5, 2), X(5, 2)))
}

void check_defined_gradients(void) {
    check_einsum();
    check_sampling();
    check_functions_and_sums();
    check_attention();
}
