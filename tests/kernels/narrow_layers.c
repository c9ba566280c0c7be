/* Whole layers on the narrow products, from their packing to their stores. They are small enough for emulators. */

#include "operators.h"
#include "ops/integer_products.h"

typedef struct layer {
    bool is_transposed;
    int64_t groups, inputs, outputs, size, kernel, stride;
} layer;

static const layer LAYERS[] = {
    {false, 1, 3, 24, 9, 5, 2},    {false, 1, 70, 72, 3, 1, 1}, {false, 1, 16, 40, 6, 3, 1},
    {false, 1, 1030, 17, 2, 1, 1}, {false, 2, 36, 20, 4, 2, 2}, {true, 1, 44, 33, 2, 4, 2},
};

static dia_graph *begin_layer(const layer *l) {
    return begin_graph("%s, %d x (%d to %d), kernel %d, stride %d", l->is_transposed ? "transposed" : "plain",
                       (int)l->groups, (int)l->inputs, (int)l->outputs, (int)l->kernel, (int)l->stride);
}

static dia_value *add_layer(dia_graph *g, const layer *l, const dia_operator *op, dia_dtype x_type, dia_dtype w_type) {
    int64_t pad = (l->kernel - l->stride + 1) / 2, pads[] = {pad, pad, pad, pad}, strides[] = {l->stride, l->stride};
    int64_t first = l->is_transposed ? l->inputs : l->outputs, second = l->is_transposed ? l->outputs : l->inputs;
    dia_value *x = random_input(g, x_type, SHAPE(1, l->groups * l->inputs, l->size, l->size + 1));
    dia_value *w = random_constant(g, w_type, SHAPE(l->groups * first, second, l->kernel, l->kernel));
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", l->groups), DIA_INTS("strides", strides, 2), DIA_INTS("pads", pads, 4));
    if (x_type == DIA_F32)
        return DIA_EMIT(g, op, "layer", attributes, x, w);
    /* Signed weights are centred, which quads need. Unsigned ones are not, and so go as pairs. */
    dia_value *x_zero = random_constant(g, x_type, SHAPE(1));
    dia_value *w_zero = w_type == DIA_U8 ? random_constant(g, w_type, SHAPE(1)) : NULL;
    return DIA_EMIT(g, op, "layer", attributes, x, w, x_zero, w_zero);
}

OPERATOR_CHECK(narrow_layers_of_bytes) {
    for (int i = 0; i < DIA_COUNT_OF(LAYERS) + 2; i++) {
        const layer *l = &LAYERS[i % DIA_COUNT_OF(LAYERS)];
        dia_graph *g = begin_layer(l);
        dia_value *y = add_layer(g, l, l->is_transposed ? &dia_op_integer_conv_transpose : &dia_op_integer_conv,
                                 i % 3 ? DIA_U8 : DIA_I8, i < DIA_COUNT_OF(LAYERS) ? DIA_I8 : DIA_U8);
        /* A scale that is a power of two rounds nothing. */
        if (i % 2 == 0)
            y = NODE(g, quantize_linear, NULL, y, FLOATS(g, 512),
                     random_constant(g, i % 4 ? DIA_I8 : DIA_U8, SHAPE(1)));
        dia_graph_output(g, y);
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(narrow_layers_of_floats) {
    for (const layer *l = LAYERS + 1; l < LAYERS + DIA_COUNT_OF(LAYERS); l += 2) {
        dia_graph *g = begin_layer(l);
        dia_graph_output(g,
                         add_layer(g, l, l->is_transposed ? &dia_op_conv_transpose : &dia_op_conv, DIA_F32, DIA_F32));
        CHECK_GRAPH(g, .tolerance = 5e-4, .is_fast = true);
    }
}
