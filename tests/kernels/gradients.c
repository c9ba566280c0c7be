/* A case for each gradient rule. See differences.h. */

#include "gradient_cases.h"
#include "ops/formulas.h"
#include "ops/gradients/internal.h"
#include "ops/gradients/reasons.h"
#include "passes/passes.h"

#include <math.h>
#include <string.h>

static dia_value *with_zeros(dia_value *value) {
    for (int64_t i = 1; i < dia_tensor_count(&value->tensor); i += 4)
        dia_set_real(elements_of(g, value), i, 0);
    return value;
}

static void check_unary_functions(void) {
    static const dia_operator *const ANYWHERE[] = {
        &dia_op_relu,         &dia_op_leaky_relu, &dia_op_elu,  &dia_op_selu,     &dia_op_gelu, &dia_op_sigmoid,
        &dia_op_hard_sigmoid, &dia_op_hard_swish, &dia_op_mish, &dia_op_softplus, &dia_op_tanh, &dia_op_neg,
        &dia_op_abs,          &dia_op_sign,       &dia_op_exp,  &dia_op_erf,      &dia_op_sin,  &dia_op_cos,
        &dia_op_atan,         &dia_op_floor,      &dia_op_ceil, &dia_op_round};
    for (int i = 0; i < DIA_COUNT_OF(ANYWHERE); i++)
        CASE(DIA_EMIT(g, ANYWHERE[i], ANYWHERE[i]->name, NULL, within(-5, 5, X(2, 3, 11))))
    CASE(OP(sqrt, positive(X(3, 7))))
    CASE(OP(log, positive(X(3, 7))))
    CASE(OP(reciprocal, positive(X(3, 7))))
    CASE(WITH(gelu, (DIA_TEXT("approximate", "tanh")), within(-5, 5, X(40))))
    CASE(WITH(leaky_relu, (DIA_REAL("alpha", -0.3)), X(40)))
    CASE(WITH(elu, (DIA_REAL("alpha", -0.7)), X(40)))
    CASE(WITH(selu, (DIA_REAL("alpha", 0.7), DIA_REAL("gamma", -2)), X(40)))
    CASE(WITH(hard_sigmoid, (DIA_REAL("alpha", -0.9), DIA_REAL("beta", 0.4)), X(40)))
    CASE(OP(clip, X(40), number(-0.3), number(0.5)))
    CASE(OP(clip, X(40), NULL, number(0.5)))
    PLAIN_CASE(OP(clip, X(40), within(-0.6, -0.2, X(1)), within(0.2, 0.6, X(1))))
    PLAIN_CASE(OP(clip, X(40), within(0.2, 0.6, X(1)), within(-0.6, -0.2, X(1))))
    PLAIN_CASE(OP(clip, X(40), X(1)))
}

static void check_binary_functions(void) {
    static const dia_operator *const BINARY[] = {&dia_op_add, &dia_op_sub, &dia_op_mul, &dia_op_div, &dia_op_pow,
                                                 &dia_op_min, &dia_op_max, &dia_op_sum, &dia_op_mean};
    for (int i = 0; i < DIA_COUNT_OF(BINARY); i++) {
        CASE(DIA_EMIT(g, BINARY[i], BINARY[i]->name, NULL, positive(X(2, 3, 4)), positive(X(2, 3, 4))))
        CASE(DIA_EMIT(g, BINARY[i], BINARY[i]->name, NULL, positive(X(3, 1)), positive(X(2, 1, 4))))
        if (BINARY[i]->max_inputs > 2)
            CASE(DIA_EMIT(g, BINARY[i], BINARY[i]->name, NULL, X(2, 3, 4), X(4), X(3, 1)))
    }
    dia_value *x;
    CASE((x = X(9), OP(mul, x, x)))
    CASE((x = X(9), OP(max, x, x)))
    CASE(OP(pow, X(9), number(2)))
    CASE(OP(pow, X(9), INTS(g, 3)))
    CASE(OP(pow, OP(relu, X(9)), number(0)))
    CASE(OP(pow, number(0), positive(X(9))))
    CASE(OP(prelu, X(2, 5, 3, 4), X(5, 1, 1)))
    PLAIN_CASE(WITH(mod, (DIA_INT("fmod", 1)), within(-9, 9, X(3, 8)), positive(X(8))))
    CASE(OP(where, random_input(g, DIA_BOOL, SHAPE(4, 5)), X(2, 1, 5), X(4, 1)))
    PLAIN_CASE(WITH(cast, (DIA_INT("to", DIA_F64)), X(7)))
}

static void check_convolutions(void) {
    CASE(WITH(conv, (LIST("pads", 1, 1, 1, 1)), X(2, 3, 6, 5), X(4, 3, 3, 3), X(4)))
    CASE(WITH(conv, (LIST("strides", 2, 3), LIST("pads", 0, 2, 1, 0), LIST("dilations", 2, 1), DIA_INT("group", 2)),
              X(2, 4, 9, 9), X(6, 2, 2, 3), X(6)))
    CASE(WITH(conv, (LIST("strides", 2), DIA_TEXT("auto_pad", "SAME_LOWER")), X(2, 3, 8), X(2, 3, 3)))
    CASE(WITH(conv, (LIST("strides", 3), LIST("pads", 4, 4)), X(1, 2, 6), X(2, 2, 1)))
    CASE(WITH(conv, (DIA_INT("group", 3), LIST("strides", 1, 2, 2)), X(1, 3, 4, 5, 6), X(3, 1, 2, 3, 3), X(3)))
    PLAIN_CASE(OP(conv, X(0, 2, 4, 4), X(3, 2, 3, 3), X(3)))
    CASE(WITH(conv_transpose, (LIST("strides", 2, 2)), X(2, 4, 3, 3), X(4, 3, 2, 2), X(3)))
    CASE(WITH(conv_transpose,
              (LIST("strides", 2, 3), LIST("pads", 1, 0, 1, 1), LIST("output_padding", 1, 2), DIA_INT("group", 2)),
              X(2, 4, 3, 4), X(4, 3, 3, 2), X(6)))
    CASE(WITH(conv_transpose, (LIST("dilations", 3), LIST("output_padding", 2)), X(2, 2, 4), X(2, 3, 2)))
    CASE(WITH(conv_transpose, (LIST("strides", 2), LIST("output_shape", 14)), X(2, 2, 4), X(2, 3, 3), X(3)))
    CASE(WITH(conv_transpose, (LIST("strides", 3, 2, 2), DIA_TEXT("auto_pad", "SAME_UPPER")), X(1, 2, 2, 3, 2),
              X(2, 2, 2, 3, 4)))
}

static void check_products(void) {
    for (int flips = 0; flips < 4; flips++)
        CASE(WITH(
            gemm,
            (DIA_INT("transA", flips & 1), DIA_INT("transB", flips / 2), DIA_REAL("alpha", 0.5), DIA_REAL("beta", -2)),
            flips & 1 ? X(5, 3) : X(3, 5), flips / 2 ? X(4, 5) : X(5, 4), flips ? X(4) : X(3, 4)))
    CASE(OP(matmul, X(2, 3, 5), X(5, 4)))
    CASE(OP(matmul, X(2, 1, 3, 5), X(3, 5, 4)))
    CASE(OP(matmul, X(3, 5), X(2, 5, 4)))
    CASE(OP(matmul, X(5), X(2, 5, 4)))
    CASE(OP(matmul, X(2, 3, 5), X(5)))
    CASE(OP(matmul, X(5), X(5)))
}

static dia_value *batch_norm(dia_value *x, bool is_training) {
    int64_t c = x ? x->tensor.shape[1] : 1;
    return WITH(batch_normalization, (DIA_INT("training_mode", is_training)), x, X(c), X(c), FIXED(c),
                positive(FIXED(c)));
}

static void check_batch_norm(void) {
    for (int mode = 0; mode < 4; mode++)
        for (unsigned chosen = 1; chosen < 32; chosen = chosen == 16 ? 31 : 2 * chosen)
            PLAIN_CASE(OUTPUTS(chosen, 5, batch_normalization,
                               (DIA_INT("training_mode", mode & 1), DIA_INT("unbiased", mode / 2)), X(3, 4, 5), X(4),
                               X(4), X(4), positive(X(4))))
    for (int is_training = 0; is_training < 2; is_training++) {
        CASE(batch_norm(X(7, 5), is_training))
        PLAIN_CASE(batch_norm(X(0, 5, 2), is_training))
        CASE(OP(relu, batch_norm(X(2, 19, 6, 5), is_training)))
        CASE(OP(hard_swish, batch_norm(X(3, 20, 33, 31), is_training)))
        CASE(OP(clip, batch_norm(X(2, 3, 6, 5), is_training), number(-0.2), number(0.6)))
        CASE(WITH(leaky_relu, (DIA_REAL("alpha", 0.2)), batch_norm(X(2, 3, 6, 5), is_training)))
        CASE(WITH(leaky_relu, (DIA_REAL("alpha", -0.5)), batch_norm(X(2, 3, 6, 5), is_training)))
        dia_value *y;
        CASE((y = batch_norm(X(2, 3, 7), is_training), OP(add, OP(relu, y), y)))
        CASE(WITH(batch_normalization, (DIA_INT("training_mode", is_training), DIA_INT("spatial", 0)), X(5, 2, 3),
                  X(2, 3), X(2, 3), X(2, 3), positive(X(2, 3))))
        CASE(WITH(batch_normalization, (DIA_INT("training_mode", is_training)), X(9), X(1), X(1), X(1), positive(X(1))))
        CASE(OP(relu, WITH(batch_normalization, (DIA_INT("training_mode", is_training)), X(2, 3, 4), FIXED(3), FIXED(3),
                           FIXED(3), positive(FIXED(3)))))
    }
}

static void check_reductions(void) {
    static const dia_operator *const REDUCTIONS[] = {&dia_op_reduce_sum, &dia_op_reduce_mean,      &dia_op_reduce_max,
                                                     &dia_op_reduce_min, &dia_op_reduce_prod,      &dia_op_reduce_l1,
                                                     &dia_op_reduce_l2,  &dia_op_reduce_sum_square};
    for (int i = 0; i < DIA_COUNT_OF(REDUCTIONS); i++) {
        const dia_operator *op = REDUCTIONS[i];
        CASE(DIA_EMIT(g, op, op->name, NULL, X(2, 3)))
        CASE(DIA_EMIT(g, op, op->name, DIA_ATTRIBUTES(DIA_INT("keepdims", 0)), X(2, 3, 4), INTS(g, 0, -1)))
        CASE(DIA_EMIT(g, op, op->name, NULL, OP(relu, X(9, 2, 3)), INTS(g, 1)))
        PLAIN_CASE(DIA_EMIT(g, op, op->name, DIA_ATTRIBUTES(DIA_INT("noop_with_empty_axes", 1)), X(5)))
    }
    CASE(OP(reduce_prod, within(0, 0, X(3, 1)), INTS(g, 1)))
    CASE(OP(reduce_prod, WITH(concat, (DIA_INT("axis", 1)), within(0, 0, X(3, 1)), X(3, 2)), INTS(g, 1)))
    CASE(OP(global_average_pool, X(2, 5, 3, 4)))
    CASE(OP(global_max_pool, X(2, 5, 3, 4)))
    CASE(WITH(softmax, (DIA_INT("axis", 1)), X(3, 21, 30, 19)))
    for (int axis = -1; axis < 2; axis++) {
        CASE(WITH(softmax, (DIA_INT("axis", axis)), X(2, 3, 4, 5)))
        CASE(WITH(log_softmax, (DIA_INT("axis", axis)), X(2, 3, 4, 5)))
    }
}

static dia_value *pooled_beside_skip(int64_t kernel, dia_value *x) {
    dia_value *y = WITH(max_pool, (LIST("kernel_shape", kernel, kernel), LIST("strides", 2, 2)), x);
    dia_graph_output(g, x);
    return y;
}

static void check_pooling(void) {
    for (int kernel = 2; kernel <= 3; kernel++)
        CASE(pooled_beside_skip(kernel, OP(relu, X(2, 21, 31, 30))))
    CASE(WITH(max_pool, (LIST("kernel_shape", 3, 2, 3), LIST("dilations", 2, 1, 2), LIST("pads", 2, 1, 2, 1, 0, 2)),
              X(1, 17, 9, 6, 7)))
    for (int i = 0; i < 4; i++)
        CASE(WITH(average_pool,
                  (LIST("kernel_shape", 3, 2), LIST("strides", 2, 3), LIST("pads", 1, 0, 1, 1),
                   DIA_INT("count_include_pad", i % 2), DIA_INT("ceil_mode", i / 2)),
                  X(2, 5, 8, 10)))
    CASE(WITH(average_pool, (LIST("kernel_shape", 3), LIST("dilations", 2)), X(2, 3, 11)))
    CASE(WITH(average_pool, (LIST("kernel_shape", 2, 2, 2), LIST("strides", 2, 2, 2)), X(1, 19, 4, 5, 6)))
    CASE(WITH(max_pool, (LIST("kernel_shape", 2, 2), LIST("strides", 2, 2)), X(2, 19, 6, 7)))
    CASE(WITH(max_pool, (LIST("kernel_shape", 3, 3), LIST("strides", 2, 2), LIST("pads", 1, 1, 1, 1)), X(2, 5, 7, 8)))
    CASE(WITH(max_pool, (LIST("kernel_shape", 2), LIST("strides", 3), LIST("dilations", 2), DIA_INT("ceil_mode", 1)),
              X(2, 3, 11)))
    CASE(WITH(max_pool, (LIST("kernel_shape", 2, 2, 2), LIST("strides", 2, 1, 2)), X(1, 3, 4, 4, 5)))
}

static void check_moves(void) {
    CASE(OP(identity, X(3)))
    CASE(OP(reshape, X(2, 3, 4), INTS(g, 4, -1)))
    CASE(OP(flatten, X(2, 3, 4)))
    CASE(OP(squeeze, X(2, 1, 4)))
    CASE(OP(unsqueeze, X(2, 4), INTS(g, 1)))
    CASE(OP(transpose, X(2, 3, 4)))
    CASE(WITH(transpose, (LIST("perm", 1, -1, 0)), X(2, 3, 4)))
    CASE(WITH(depth_to_space, (DIA_INT("blocksize", 2)), X(2, 12, 3, 2)))
    CASE(WITH(depth_to_space, (DIA_INT("blocksize", 2), DIA_TEXT("mode", "CRD")), X(2, 12, 3, 2)))
    CASE(WITH(space_to_depth, (DIA_INT("blocksize", 2)), X(2, 3, 4, 6)))
    CASE(WITH(concat, (DIA_INT("axis", -2)), X(2, 3, 4), FIXED(2, 1, 4), X(2, 2, 4)))
    CASE(OUTPUTS(5, 3, split, (DIA_INT("axis", 1)), X(2, 8, 3)))
    CASE(OP(expand, X(3, 1), INTS(g, 2, 1, 4)))
}

static void check_slices_and_pads(void) {
    CASE(OP(slice, X(2, 5, 6), INTS(g, 1, -4), INTS(g, 4, 99), INTS(g, 1, 2)))
    CASE(OP(slice, X(2, 5, 9), INTS(g, -1, 1), INTS(g, -99, 8), INTS(g, 1, 2), INTS(g, -1, 3)))
    CASE(OP(slice, X(2, 5), INTS(g, 1), INTS(g, 1)))
    CASE(OP(tile, X(2, 3, 4), INTS(g, 2, 1, 3)))
    CASE(OP(pad, X(2, 3, 4), INTS(g, 0, 1, -1, 1, -1, 2), X(1)))
    CASE(OP(pad, X(3), INTS(g, -4, 5), X(1)))
    static const char *const MODES[] = {"constant", "reflect", "edge", "wrap"};
    for (int i = 0; i < DIA_COUNT_OF(MODES); i++) {
        CASE(WITH(pad, (DIA_TEXT("mode", MODES[i])), X(2, 19, 6, 21), INTS(g, 0, 0, 1, 3, 0, 0, 2, 3)))
        CASE(WITH(pad, (DIA_TEXT("mode", MODES[i])), X(2, 4, 3), INTS(g, -1, 7, 2, 8), NULL, INTS(g, 1, -1)))
    }
    PLAIN_CASE(WITH(pad, (DIA_TEXT("mode", "wrap")), X(2500), INTS(g, 2, 2)))
    CASE(WITH(pad, (DIA_TEXT("mode", "wrap")), X(2, 4, 3, 5), INTS(g, 0, 0, 3, 0, 0, 0, 1, 2)))
}

static void check_resizing(void) {
    static const char *const MODES[] = {"nearest", "linear", "cubic"};
    static const char *const TRANSFORMS[] = {"half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel",
                                             "align_corners", "asymmetric",           "tf_crop_and_resize"};
    for (int m = 0; m < DIA_COUNT_OF(MODES); m++) {
        for (int t = 0; t < DIA_COUNT_OF(TRANSFORMS); t++)
            CASE(WITH(resize,
                      (DIA_TEXT("mode", MODES[m]), DIA_TEXT("coordinate_transformation_mode", TRANSFORMS[t]),
                       DIA_REAL("extrapolation_value", 3)),
                      X(2, 3, 4, 9), FLOATS(g, 0, 0, 0.8F, -0.2F, 1, 1, 0.1F, 0.9F), FLOATS(g, 1, 1, 2.3F, 0.6F)))
        CASE(WITH(resize, (DIA_TEXT("mode", MODES[m]), DIA_INT("antialias", 1), DIA_INT("exclude_outside", 1)),
                  X(1, 2, 5, 13, 4), NULL, NULL, INTS(g, 1, 3, 2, 4, 9)))
        CASE(WITH(resize, (DIA_TEXT("mode", MODES[m])), X(2, 3, 4), NULL, FLOATS(g, 1, 1, 1)))
    }
    CASE(WITH(resize, (DIA_TEXT("mode", "linear")), X(2, 19, 16, 17), NULL, FLOATS(g, 1, 1, 2, 2)))
    static const char *const PADDINGS[] = {"zeros", "border", "reflection"};
    for (int i = 0; i < 18; i++)
        PLAIN_CASE(WITH(grid_sample,
                        (DIA_TEXT("mode", MODES[i % 3]), DIA_TEXT("padding_mode", PADDINGS[i / 3 % 3]),
                         DIA_INT("align_corners", i / 9)),
                        X(2, 3, 4, 5), within(-1.8, 1.8, X(2, 3, 6, 2))))
    for (int i = 0; i < 4; i++)
        CASE(WITH(grid_sample, (DIA_TEXT("padding_mode", PADDINGS[i % 2]), DIA_INT("align_corners", i / 2)),
                  X(5, i % 3 ? 19 : 1, 4, 5), within(-1.8, 1.8, X(5, 9, 20, 2))))
    PLAIN_CASE(OP(grid_sample, X(1, 2, 3, 4, 5), X(1, 2, 3, 2, 3)))
}

static dia_value *unpooled(int64_t kernel, dia_value *shape) {
    const dia_attribute *window = DIA_ATTRIBUTES(LIST("kernel_shape", kernel, kernel), LIST("strides", 2, 2));
    dia_value *places = outputs_of(
        2, (dia_node){&dia_op_max_pool, NULL, window, 1, 2, (dia_value *[]){FIXED(2, 3, 4 + kernel, 4 + kernel)}});
    return NODE(g, max_unpool, window, X(2, 3, 3, 3), places, shape);
}

static void check_indexing(void) {
    CASE(WITH(gather, (DIA_INT("axis", 1)), X(2, 4, 3), indices(4, SHAPE(2, 3))))
    CASE(WITH(gather, (DIA_INT("axis", -1)), X(2, 4, 3), dia_graph_scalar(g, DIA_I64, -2)))
    CASE(WITH(gather_elements, (DIA_INT("axis", 1)), X(3, 4, 5), indices(4, SHAPE(2, 7, 5))))
    CASE(OP(gather_nd, X(3, 4), indices(3, SHAPE(9, 2))))
    CASE(OP(gather_nd, X(3, 4, 5), indices(3, SHAPE(9, 2))))
    CASE(WITH(gather_nd, (DIA_INT("batch_dims", 1)), X(3, 4, 5), indices(4, SHAPE(3, 6, 1))))
    CASE(OP(scatter_nd, X(4, 5), OP(unsqueeze, INTS(g, 2, -1), INTS(g, 1)), X(2, 5)))
    static const char *const REDUCTIONS[] = {"add", "mul", "max", "min"};
    for (int i = 0; i < DIA_COUNT_OF(REDUCTIONS); i++)
        CASE(WITH(scatter_nd, (DIA_TEXT("reduction", REDUCTIONS[i])), X(4, 5), indices(4, SHAPE(7, 1)), X(7, 5)))
    CASE(WITH(scatter_nd, (DIA_TEXT("reduction", "mul")), X(4, 5), indices(4, SHAPE(5, 1)), within(0, 0, X(5, 5))))
    for (int i = 0; i < DIA_COUNT_OF(REDUCTIONS); i++)
        CASE(WITH(scatter_elements, (DIA_TEXT("reduction", REDUCTIONS[i]), DIA_INT("axis", -1)), X(4, 5),
                  indices(5, SHAPE(3, 7)), X(3, 7)))
    CASE(OP(scatter_elements, X(4, 5), indices(4, SHAPE(1, 5)), X(1, 5)))
    CASE(WITH(trilu, (DIA_INT("upper", 0)), X(2, 4, 5), INTS(g, 1)))
    PLAIN_CASE(OP(top_k, X(3, 7), INTS(g, 3)))
    PLAIN_CASE(WITH(top_k, (DIA_INT("axis", 1), DIA_INT("largest", 0)), X(2, 7, 3), INTS(g, 2)))
    CASE(unpooled(2, NULL))
    CASE(unpooled(3, INTS(g, 2, 3, 8, 9)))
    for (int i = 0; i < 4; i++)
        PLAIN_CASE(WITH(cum_sum, (DIA_INT("exclusive", i % 2), DIA_INT("reverse", i / 2)), X(2, 5, 3), INTS(g, 1)))
}

static void check_products_and_columns(void) {
    for (int i = 0; i < 4; i++)
        PLAIN_CASE(WITH(cum_prod, (DIA_INT("exclusive", i % 2), DIA_INT("reverse", i / 2)), X(2, 5, 3), INTS(g, 1)))
    for (int i = 0; i < 4; i++)
        PLAIN_CASE(
            WITH(cum_prod, (DIA_INT("exclusive", i % 2), DIA_INT("reverse", i / 2)), with_zeros(X(3, 7)), INTS(g, 1)))
    PLAIN_CASE(OP(reverse_sequence, X(4, 3, 2), INTS(g, 4, 0, 2)))
    CASE(WITH(col2im, (LIST("strides", 1, 2), LIST("pads", 1, 2, 0, 1), LIST("dilations", 2, 1)), X(2, 12, 12),
              INTS(g, 4, 6), INTS(g, 2, 3)))
    CASE(OP(col2im, X(1, 6, 5), INTS(g, 7), INTS(g, 3)))
}

/* Each is tried below 1, or above it if it is not defined there. */
static void check_formula(const dia_operator *op) {
    float probe = 0.5F;
    dia_formula_loop(op)(&probe, &probe, 1);
    double low = isnan(probe) ? 1.2 : -0.8;
    CASE(DIA_EMIT(g, op, op->name, NULL, within(low, low + 1.6, X(2, 3, 5))))
}

static void check_other_norms(void) {
    CASE(OP(instance_normalization, X(2, 3, 4, 5), X(3), X(3)))
    CASE(OP(relu, OP(instance_normalization, X(3, 19, 30), X(19), X(19))))
    CASE(OP(instance_normalization, X(1, 3, 7), FIXED(3), FIXED(3)))
    CASE(WITH(group_normalization, (DIA_INT("num_groups", 2)), X(2, 6, 3, 4), X(6), X(6)))
    CASE(WITH(group_normalization, (DIA_INT("num_groups", 1)), X(3, 6), X(6), X(6)))
    CASE(OP(layer_normalization, X(2, 3, 7), X(7), X(7)))
    CASE(OP(layer_normalization, X(3, 301, 43), X(43), X(43)))
    CASE(OP(layer_normalization, X(9), X(9)))
    CASE(OP(layer_normalization, X(2, 3, 9), X(3, 9), X(9)))
    CASE(WITH(layer_normalization, (DIA_INT("axis", 1)), X(5, 3, 4), X(3, 1), X(1)))
    dia_value *x;
    CASE((x = WITH(group_normalization, (DIA_INT("num_groups", 4)), X(2, 16, 5, 3), X(16), X(16)),
          OP(mul, OP(sigmoid, x), x)))
    CASE(WITH(layer_normalization, (DIA_INT("axis", 0)), X(3, 7), X(3, 1)))
    for (unsigned chosen = 2; chosen < 8; chosen += 5)
        CASE(OUTPUTS(chosen, 3, layer_normalization, (DIA_INT("axis", 1), DIA_INT("stash_type", dtype)), X(2, 3, 4),
                     X(3, 4), X(4)))
    for (int p = 1; p <= 2; p++)
        CASE(WITH(lp_normalization, (DIA_INT("p", p), DIA_INT("axis", 1)), X(2, 5, 3)))
    CASE(OP(lp_normalization, OP(relu, X(20, 2))))
    for (int size = 3; size < 30; size *= 2)
        CASE(WITH(lrn, (DIA_INT("size", size), DIA_REAL("alpha", 0.8), DIA_REAL("bias", 2)), X(2, 7, 3, 2)))
}

static dia_value *regions(int64_t columns) {
    static const double ALL[][5] = {{0, 1.2, 0.4, 11.6, 8.3}, {1, -3, 2.2, 5.1, 14}, {0, 4.3, 4.4, 5, 5.2}};
    dia_value *value = FIXED(3, columns);
    for (int64_t i = 0; i < 3 * columns; i++)
        dia_set_real(&value->tensor, i, ALL[i / columns][5 - columns + i % columns]);
    return value;
}

static void check_regions(void) {
    for (int i = 0; i < 8; i++)
        CASE_WITH(i < 4, "RoiAlign",
                  WITH(roi_align,
                       (DIA_TEXT("mode", i < 4 ? "avg" : "max"), DIA_INT("sampling_ratio", i & 2),
                        DIA_TEXT("coordinate_transformation_mode", i & 1 ? "half_pixel" : "output_half_pixel"),
                        DIA_INT("output_height", i ? 2 : 9), DIA_INT("output_width", i ? 3 : 9),
                        DIA_REAL("spatial_scale", 0.5)),
                       X(2, i ? 3 : 70, 5, 7), regions(4), INTS(g, 1, 0, 1)))
    PLAIN_CASE(WITH(max_roi_pool, (LIST("pooled_shape", 2, 3)), X(2, 3, 9, 12), regions(5)))
}

/* With a row and a column of zeros, so that elimination meets a pivot of zero. */
static dia_value *singular(int64_t n, int64_t line) {
    dia_value *value = X(n, n);
    for (int64_t i = 0; i < n; i++) {
        dia_set_real(elements_of(g, value), i * n + line, 0);
        dia_set_real(elements_of(g, value), line * n + i, 0);
    }
    return value;
}

/* The first `count` of its values, as the importer takes them. */
static dia_value *unique_values(dia_value *x, const dia_attribute *attributes, int64_t axis, int64_t count) {
    dia_value *values = outputs_of(1, (dia_node){&dia_op_unique, NULL, attributes, 1, 5, &x});
    return OP(slice, values, INTS(g, 0), INTS(g, count), INTS(g, axis));
}

static void check_determinants_and_ties(void) {
    PLAIN_CASE(OP(det, X(2, 3, 4, 4)))
    for (int n = 1; n <= 4; n++)
        PLAIN_CASE(OP(det, singular(n, n / 2 % 2)))
    PLAIN_CASE(unique_values(OP(tile, X(2, 3), INTS(g, 2, 1)), NULL, 0, 6))
    PLAIN_CASE(unique_values(WITH(gather, (DIA_INT("axis", 1)), X(2, 3, 2), INTS(g, 2, 0, 2, 1, 2)),
                             DIA_ATTRIBUTES(DIA_INT("axis", 1), DIA_INT("sorted", 0)), 1, 3))
}

static dia_value *dropout(dia_value *x, dia_value *key) {
    return OP(dropout, x, number(0.3), dia_graph_scalar(g, DIA_BOOL, 1), key);
}

static dia_value *block(dia_value *x, int64_t in, int64_t out) {
    return OP(relu, batch_norm(WITH(conv, (LIST("pads", 1, 1, 1, 1)), x, X(out, in, 3, 3)), true));
}

static dia_value *small_u_net(void) {
    dia_value *skip = block(X(2, 2, 8, 8), 2, 8);
    dia_value *low = WITH(max_pool, (LIST("kernel_shape", 2, 2), LIST("strides", 2, 2)), skip);
    dia_value *up = WITH(conv_transpose, (LIST("strides", 2, 2)), low, X(8, 4, 2, 2), X(4));
    dia_value *joined = WITH(concat, (DIA_INT("axis", 1)), skip, up);
    return OP(sigmoid, OP(conv, joined, X(1, 12, 1, 1), X(1)));
}

OPERATOR_CHECK(gradients) {
    check_unary_functions();
    check_binary_functions();
    check_convolutions();
    check_products();
    check_batch_norm();
    check_reductions();
    check_pooling();
    check_moves();
    check_slices_and_pads();
    check_resizing();
    check_indexing();
    check_products_and_columns();
    check_other_norms();
    check_regions();
    check_determinants_and_ties();
    check_recurrent_gradients();
    check_defined_gradients();
    CASE(dropout(X(3, 19, 20, 9), random_input(g, DIA_I64, SHAPE(3))))
    CASE(dropout(X(40), NULL))
    for (int i = 0; i < 8; i++) /* each kind, cut to an even length and padded to an odd one */
        CASE(WITH(dft, (DIA_INT("inverse", i & 1), DIA_INT("onesided", i >> 1 & 1)), X(2, 5, 3, i % 4 == 2 ? 1 : 2),
                  INTS(g, i < 4 ? 4 : 11), INTS(g, 1)))
    for (int i = 0; i < 8; i++) /* real and complex, with frames that overlap, leave a tail, or leave gaps */
        PLAIN_CASE(WITH(stft, (DIA_INT("onesided", i >> 1 & 1)), X(2, 23, 1 + i % 2), INTS(g, i < 4 ? 3 : 7),
                        X(i < 4 ? 8 : 5)))
    CASE(OP(stft, X(2, 70), INTS(g, 4), FIXED(16)))
    CASE(OP(stft, X(1, 9, 1), INTS(g, INT64_MAX), NULL, INTS(g, 6)))
    CASE(small_u_net())
    CASE(batch_norm(OP(conv, X(2, 2, 5), X(3, 2, 2), X(3)), true))

#define ADDRESS(name) &dia_op_##name,
    static const dia_operator *const ALL[] = {DIA_EACH_OPERATOR(ADDRESS)};
    for (int i = 0; i < DIA_COUNT_OF(ALL); i++)
        if (dia_formula_loop(ALL[i]))
            check_formula(ALL[i]);

    begin_case("every rule has a case");
    for (int i = 0; i < DIA_COUNT_OF(ALL); i++)
        if ((ALL[i]->gradient || ALL[i]->define) && !dia_why_no_gradient(ALL[i]))
            expect(was_differentiated(ALL[i]), "%s has none", ALL[i]->name);
}

static int count_nodes(const dia_operator *op) {
    int count = 0;
    for (int n = 0; n < g->node_count; n++)
        count += g->nodes[n]->op == op;
    return count;
}

/* The gradient of `y`, seeded by itself, for the graph's first input. */
static dia_value *first_gradient(dia_value *y) {
    dia_value *gradient;
    dia_differentiate(g, &y, &y, 1, g->inputs, &gradient, 1);
    return gradient;
}

static dia_value *same_bits(dia_value *x) {
    return WITH(bit_cast, (DIA_INT("to", dtype)), x);
}

OPERATOR_CHECK(gradient_flow) {
    dtype = DIA_F32;
    g = begin_graph("Detach stops gradients, also once simplified");
    dia_graph_output(g, OP(tanh, OP(detach, X(3))));
    dia_simplify(g);
    expect(!first_gradient(g->outputs[0]) && g->status == DIA_OK, "a gradient flows");
    dia_graph_free(g);

    g = begin_graph("a missing gradient names the node");
    expect(!first_gradient(same_bits(X(4, 2))) &&
               strstr(g->error.message, "\"bit_cast\" (BitCast): the operator has no gradient, since it reads bits"),
           "the error is \"%s\"", g->error.message);
    dia_graph_free(g);

    g = begin_graph("a U-Net's activations and sums all fuse, in both directions");
    dia_graph_output(g, first_gradient(small_u_net()));
    dia_graph_tidy(g);
    dia_fuse(g);
    expect(count_nodes(&dia_op_norm_gradient) == 1 && count_nodes(&dia_op_elementwise) <= 1, "%d chains stand alone",
           count_nodes(&dia_op_elementwise));
    dia_graph_free(g);

    g = begin_graph("a frozen part needs no gradient");
    dia_value *weight = X(2);
    expect(first_gradient(OP(mul, same_bits(X(4, 2)), weight)), "%s", g->error.message);
    dia_graph_free(g);
}

/* Dropout of ones, for `samples` from the key's first on. */
static const float *draws(int64_t samples, int64_t seed, int64_t step, int64_t first) {
    dia_value *y = dropout(within(1, 1, FIXED(samples, 1000)), INTS(g, seed, step, first));
    dia_fold(g, y->producer, NULL, NULL, 0);
    return y->tensor.data;
}

static double share_of_equals(const float *a, const float *b) {
    int count = 0;
    for (int i = 0; i < 1000; i++)
        count += a[i] == b[i];
    return count / 1000.0;
}

OPERATOR_CHECK(dropout_draws) {
    dtype = DIA_F32;
    g = begin_graph("a function of the seed, the step and the sample");
    const float *whole = draws(3, 7, 5, 10), *others[] = {whole + 1000, draws(1, 8, 5, 10), draws(1, 7, 6, 10)};
    expect_same_bytes(draws(2, 7, 5, 11), whole + 1000, 2000 * sizeof(float));
    for (int i = 0; i < DIA_COUNT_OF(others); i++) /* independent draws agree 0.3^2 + 0.7^2 of the time */
        expect_close(share_of_equals(whole, others[i]), 0.58, 0.06, i);
    dia_graph_free(g);
}
