/* Layers that choose each of the products' shaders, and their largest tiles. */

#include "gpu/table.h"
#include "ops/conv.h"

#include <math.h>

typedef struct layer {
    const char *kernel;
    const dia_operator *op;
    int64_t batch, groups, inputs, outputs, size, taps, stride, dilation;
} layer;

static dia_value *add_layer(dia_graph *g, const layer *l) {
    int64_t pad = l->taps / 2 * l->dilation, pads[] = {pad, pad, pad, pad};
    int64_t taps[] = {l->taps, l->taps}, strides[] = {l->stride, l->stride}, dilations[] = {l->dilation, l->dilation};
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", l->groups), DIA_INTS("kernel_shape", taps, 2), DIA_INTS("strides", strides, 2),
                       DIA_INTS("dilations", dilations, 2), DIA_INTS("pads", pads, 4));
    bool is_transposed = l->op == &dia_op_conv_transpose;
    int64_t first = is_transposed ? l->inputs : l->outputs, second = is_transposed ? l->outputs : l->inputs;
    dia_value *x = random_input(g, DIA_F32, SHAPE(l->batch, l->groups * l->inputs, l->size, l->size + 1));
    dia_value *w = random_constant(g, DIA_F32, SHAPE(l->groups * first, second, l->taps, l->taps));
    dia_value *bias = random_constant(g, DIA_F32, SHAPE(l->groups * l->outputs));
    dia_value *y = DIA_EMIT(g, is_transposed ? l->op : &dia_op_conv, "layer", attributes, x, w, bias);
    dia_value *like_y = random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape);
    if (l->op == &dia_op_conv_weight_gradient)
        return DIA_EMIT(g, l->op, "gradient", attributes, x, like_y);
    /* A result that is transposed is written channels last. */
    y = NODE(g, relu, NULL, NODE(g, add, NULL, y, like_y));
    return NODE(g, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", ((int64_t[]){0, 2, 3, 1}), 4)), y);
}

GPU_CHECK(product_layers) {
    const dia_operator *conv = &dia_op_conv, *transposed = &dia_op_conv_transpose;
    const dia_operator *gradient = &dia_op_conv_weight_gradient;
    const layer layers[] = {
        {"tiled", conv, 2, 1, 8, 64, 89, 1, 1, 1},           {"tiled", conv, 2, 1, 3, 30, 90, 3, 1, 1},
        {"add parts", conv, 1, 1, 96, 70, 13, 3, 2, 1},      {"tiled", transposed, 1, 2, 24, 3, 33, 4, 2, 1},
        {"direct", transposed, 1, 1, 4, 12, 7, 3, 4, 2},     {"subgroups", conv, 1, 1, 32, 3, 13, 3, 1, 2},
        {"subgroups", conv, 1, 1, 48, 1, 100, 1, 1, 1},      {"direct", conv, 1, 1, 5, 5, 70, 3, 1, 4},
        {"depthwise", conv, 2, 48, 1, 1, 75, 3, 1, 1},       {"depthwise", conv, 1, 30, 1, 1, 90, 5, 2, 1},
        {"depthwise", transposed, 1, 32, 1, 1, 45, 4, 2, 1}, {"depthwise", gradient, 3, 8, 1, 1, 55, 3, 1, 1},
        {"tiled", gradient, 3, 1, 4, 16, 55, 3, 1, 1},       {"tiled", gradient, 1, 2, 7, 18, 64, 3, 2, 1},
        {"direct", gradient, 2, 1, 16, 2, 30, 3, 1, 1},
    };
    for (const layer *l = layers; l < layers + DIA_COUNT_OF(layers); l++) {
        dia_graph *g = begin_graph("layer %d", (int)(l - layers));
        dia_graph_output(g, add_layer(g, l));
        check_as_hardware(g, l->kernel, &(expectation){.tolerance = 1e-5});
    }
}

/* The sum is longer than a thread's loops may be, and all its terms have one sign. */
GPU_CHECK(product_of_long_rows) {
    dia_graph *g = begin_graph("70,001 terms");
    dia_value *x = NODE(g, abs, NULL, random_input(g, DIA_F32, SHAPE(3, 70001)));
    dia_graph_output(g, NODE(g, gemm, DIA_ATTRIBUTES(DIA_INT("transB", 1)), x, x));
    check_as_hardware(g, "add parts", &(expectation){.tolerance = 3e-6});
}

/* Weights and inputs may lie far outside the range of float16. */
GPU_CHECK(product_in_float16) {
    for (int i = 0; i < 4; i++) {
        dia_graph *g = begin_graph("case %d", i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(i < 2 ? 200 : 2, i % 2 ? 600 : 50));
        dia_value *w = random_constant(g, DIA_F32, SHAPE(x->tensor.shape[1], i % 2 ? 18 : 212));
        const dia_tensor *factors[] = {elements_of(g, x), elements_of(g, w)};
        for (int f = 0; f < 2; f++)
            for (int64_t e = 0; e < dia_tensor_count(factors[f]); e++)
                dia_set_real(factors[f], e, ldexp(dia_get_real(factors[f], e), (i + f) % 2 ? 30 : -40));
        dia_graph_output(g, NODE(g, matmul, NULL, x, w));
        check_as_hardware(g, "float16", &(expectation){.tolerance = 5e-4, .is_fast = true});
    }
}
