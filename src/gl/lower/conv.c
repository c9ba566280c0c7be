#include "ops/conv.h"

#include "gl/lower/lowerings.h"
#include "gl/product.h"

const char *dia_gl_conv_objection(const dia_node *node) {
    dia_conv_shape shape = dia_conv_shape_of(node);
    return dia_gl_window_objection(&shape.window);
}

static dia_gl_tensor weight_of(dia_gl_lowering *lowering, const dia_conv_shape *s, bool is_depthwise) {
    dia_gl_view weight = dia_gl_node_input(lowering, 1);
    int64_t taps = dia_volume(s->window.kernel);
    if (is_depthwise) {
        weight = dia_gl_reshaped(lowering, &weight, 4, (int64_t[]){1, s->groups, taps, 1});
    } else if (s->window.is_transposed) {
        weight = dia_gl_reshaped(lowering, &weight, 4, (int64_t[]){s->groups, s->inputs, s->outputs, taps});
        weight.tensor = dia_permuted(&weight.tensor, (int[]){0, 2, 3, 1});
    } else {
        weight = dia_gl_reshaped(lowering, &weight, 4, (int64_t[]){s->groups, s->outputs, s->inputs, taps});
        weight.tensor = dia_permuted(&weight.tensor, (int[]){0, 1, 3, 2});
    }
    return dia_gl_laid_out(lowering, &weight);
}

/* [N, groups C, ...] as [N groups, C, ...] if the groups do not start on texels. */
static dia_tensor regrouped(const dia_tensor *tensor, int64_t groups) {
    dia_tensor like = *tensor;
    if (like.shape[1] / groups % 4) {
        like.shape[0] *= groups;
        like.shape[1] /= groups;
    }
    return like;
}

void dia_gl_lower_conv(dia_gl_lowering *lowering, const dia_node *node) {
    dia_conv_shape s = dia_conv_shape_of(node);
    dia_gl_product product = {s.window, .is_last = true,
                              .is_depthwise = s.groups > 1 && s.inputs == 1 && s.outputs == 1};
    int64_t parts = product.is_depthwise ? 1 : s.groups;
    dia_gl_view x = dia_gl_node_input(lowering, 0), bias = dia_gl_node_input(lowering, 2);
    dia_tensor like = regrouped(&x.tensor, parts);
    x = dia_gl_reshaped(lowering, &x, like.rank, like.shape);
    product.x = dia_gl_laid_out(lowering, &x);
    product.weight = weight_of(lowering, &s, product.is_depthwise);
    if (bias.tensor.dtype) {
        bias = dia_gl_reshaped(lowering, &bias, 2, (int64_t[]){parts, s.groups * s.outputs / parts});
        product.bias = dia_gl_laid_out(lowering, &bias);
    }
    product.result = regrouped(dia_node_output(node, 0), parts);
    dia_gl_view y = dia_gl_multiply(lowering, &product);
    dia_gl_set_output(lowering, 0, &y);
}
