#include "operators.h"
#include "ops/batch_norm.h"
#include "ops/conv.h"

#include <math.h>

#define PICK(...) ((const int64_t[]){__VA_ARGS__})[random_int(0, LIST_LENGTH(int64_t, __VA_ARGS__) - 1)]

typedef struct layer {
    bool is_transposed;
    int rank;
    int64_t batch, groups, inputs, outputs;
    int64_t size[3], kernel[3], stride[3], dilation[3], pads[6], extra[3];
} layer;

static layer square(bool is_transposed, int64_t inputs, int64_t outputs, int64_t size, int64_t kernel, int64_t stride) {
    int64_t pad = (kernel - stride + 1) / 2;
    return (layer){
        is_transposed,       2, 1, 1, inputs, outputs, {size, size + 3}, {kernel, kernel}, {stride, stride}, {1, 1},
        {pad, pad, pad, pad}};
}

static layer random_layer(bool is_transposed) {
    layer l = {is_transposed,       (int)PICK(1, 2, 2, 3), PICK(1, 1, 2),
               PICK(1, 1, 1, 2, 3), PICK(1, 2, 3, 8, 17),  PICK(1, 2, 5, 16, 19, 33)};
    if (!random_int(0, 3)) {
        l.groups = PICK(2, 7, 16, 21, 40);
        l.inputs = l.outputs = 1;
    }
    for (int i = 0; i < l.rank; i++) {
        l.kernel[i] = l.rank == 1 ? random_int(1, 12) : random_int(1, 7 - 4 * l.rank / 3);
        l.stride[i] = l.rank == 1 ? PICK(1, 2, 3, 8) : PICK(1, 1, 2, 2, 3);
        l.dilation[i] = PICK(1, 1, 1, 2, l.rank == 3 ? 1 : 5);
        int64_t extent = (l.kernel[i] - 1) * l.dilation[i] + 1;
        l.pads[i] = random_int(0, is_transposed ? (extent - 1) / 2 : extent);
        l.pads[l.rank + i] = random_int(0, (extent - 1) / 2);
        l.extra[i] = is_transposed ? random_int(0, l.stride[i] - 1) : 0;
        l.size[i] = (is_transposed ? 1 : extent) + random_int(0, l.rank == 1 ? 90 : l.rank == 3 ? 2 : i ? 20 : 5);
    }
    return l;
}

static dia_graph *begin_layer(const layer *l) {
    return begin_graph("%s %d x %d x (%d to %d) %s kernel %s stride %s dilation %s pads %s",
                       l->is_transposed ? "transposed" : "plain", (int)l->batch, (int)l->groups, (int)l->inputs,
                       (int)l->outputs, dia_list_text(l->size, l->rank).text, dia_list_text(l->kernel, l->rank).text,
                       dia_list_text(l->stride, l->rank).text, dia_list_text(l->dilation, l->rank).text,
                       dia_list_text(l->pads, 2 * l->rank).text);
}

#define LAYER_ATTRIBUTES(l)                                                                                            \
    DIA_ATTRIBUTES(DIA_INT("group", (l)->groups), DIA_INTS("kernel_shape", (l)->kernel, (l)->rank),                    \
                   DIA_INTS("strides", (l)->stride, (l)->rank), DIA_INTS("dilations", (l)->dilation, (l)->rank),       \
                   DIA_INTS("pads", (l)->pads, 2 * (l)->rank), DIA_INTS("output_padding", (l)->extra, (l)->rank))

static dia_value *add_layer(dia_graph *g, const layer *l, bool has_constant_weight, bool has_bias) {
    int64_t x[] = {l->batch, l->groups * l->inputs, l->size[0], l->size[1], l->size[2]};
    int64_t w[] = {l->groups * (l->is_transposed ? l->inputs : l->outputs), l->is_transposed ? l->outputs : l->inputs,
                   l->kernel[0], l->kernel[1], l->kernel[2]};
    dia_value *input = random_input(g, DIA_F32, l->rank + 2, x);
    dia_value *weight = (has_constant_weight ? random_constant : random_input)(g, DIA_F32, l->rank + 2, w);
    dia_value *bias = has_bias ? random_constant(g, DIA_F32, SHAPE(l->groups * l->outputs)) : NULL;
    return DIA_EMIT(g, l->is_transposed ? &dia_op_conv_transpose : &dia_op_conv, "layer", LAYER_ATTRIBUTES(l), input,
                    weight, bias);
}

static dia_value *add_batch_norm(dia_graph *g, dia_value *y) {
    dia_value *terms[4];
    for (int i = 0; i < 4; i++)
        terms[i] = random_constant(g, DIA_F32, SHAPE(y->tensor.shape[1]));
    return NODE(g, batch_normalization, DIA_ATTRIBUTES(DIA_REAL("epsilon", 1.5)), y, terms[0], terms[1], terms[2],
                terms[3]);
}

/* Some of these run in registers, and the others on each finished patch. */
static dia_value *add_random_tail(dia_graph *g, dia_value *y) {
    int64_t channels[] = {y->tensor.shape[1], 1, 1, 1};
    for (int64_t left = random_int(0, 3); left > 0; left--) {
        switch (random_int(0, 8)) {
        case 0: y = add_batch_norm(g, y); break;
        case 1: y = NODE(g, relu, NULL, y); break;
        case 2: y = NODE(g, leaky_relu, NULL, y); break;
        case 3: y = NODE(g, prelu, NULL, y, random_constant(g, DIA_F32, y->tensor.rank - 1, channels)); break;
        case 4: y = NODE(g, add, NULL, random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape), y); break;
        case 5: y = NODE(g, hard_swish, NULL, y); break;
        case 6: y = NODE(g, sub, NULL, NODE(g, mul, NULL, y, FLOATS(g, 3)), FLOATS(g, 0.25F)); break;
        case 7: y = NODE(g, sub, NULL, random_input(g, DIA_F32, y->tensor.rank - 1, channels), y); break;
        default: y = NODE(g, mul, NULL, y, NODE(g, sigmoid, NULL, y)); break;
        }
    }
    return y;
}

static void check_random_layers(bool is_transposed) {
    for (int i = 0; i < 80; i++) {
        layer l = random_layer(is_transposed);
        dia_graph *g = begin_layer(&l);
        dia_graph_output(g, add_random_tail(g, add_layer(g, &l, i % 4, i % 2)));
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}

OPERATOR_CHECK(conv) {
    check_random_layers(false);
}

OPERATOR_CHECK(conv_transpose) {
    check_random_layers(true);
}

/* Layers that are cut into boxes, panels and chunks of the sum. */
OPERATOR_CHECK(conv_large) {
    layer layers[] = {
        square(false, 3, 16, 70, 3, 2),  square(false, 210, 70, 3, 3, 1), square(false, 24, 150, 20, 1, 1),
        square(false, 5, 5, 70, 3, 1),   square(true, 20, 32, 16, 4, 2),  square(true, 16, 3, 40, 4, 2),
        square(true, 8, 1, 30, 9, 3),    square(false, 1, 1, 30, 5, 2),   square(true, 1, 1, 20, 4, 2),
        square(false, 18, 35, 26, 3, 1), square(false, 16, 32, 30, 4, 2), square(false, 16, 32, 14, 5, 1)};
    for (int i = 0; i < DIA_COUNT_OF(layers); i++) {
        layers[i].groups = layers[i].inputs == 1 ? 40 : 1;
        dia_graph *g = begin_layer(&layers[i]);
        dia_graph_output(g, NODE(g, relu, NULL, add_batch_norm(g, add_layer(g, &layers[i], i % 2 == 0, true))));
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}

/* Each way in which taps fall into Winograd's filters, on enough channels and pixels for it to be chosen. */
static layer winograd_layer(int index) {
    layer layers[] = {
        square(false, 33, 40, 14, 3, 1),  square(false, 32, 88, 39, 4, 2),  square(false, 32, 48, 19, 5, 1),
        square(false, 32, 64, 27, 5, 2),  square(true, 64, 48, 12, 4, 2),   square(true, 32, 32, 9, 3, 1),
        square(true, 64, 32, 12, 6, 3),   square(false, 32, 32, 21, 3, 1),  square(false, 24, 32, 8, 3, 1),
        square(false, 64, 64, 150, 7, 1), square(false, 136, 144, 12, 3, 1)};
    layers[5].batch = layers[5].groups = 2;
    layers[7].dilation[0] = layers[7].pads[0] = layers[7].dilation[1] = 2;
    layers[8].rank = 3;
    layers[8].size[0] = 3;
    layers[8].size[2] = 7;
    layers[8].kernel[2] = 3;
    layers[8].stride[2] = layers[8].dilation[2] = layers[8].pads[5] = 1;
    layers[9].rank = 1;
    layers[9].dilation[0] = 3;
    return index < DIA_COUNT_OF(layers) ? layers[index] : (layer){0};
}

OPERATOR_CHECK(conv_winograd) {
    for (int i = 0; winograd_layer(i / 2).rank; i++) {
        layer l = winograd_layer(i / 2);
        dia_graph *g = begin_layer(&l);
        dia_value *y = add_layer(g, &l, i % 2, true);
        dia_graph_output(
            g, add_random_tail(g, NODE(g, add, NULL, y, random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape))));
        CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = "Winograd");
    }
}

/* Few outputs of many inputs: whole rows and rows that are cut, chunks of the sum, and phases with any number of taps.
 */
static layer overlapping_layer(int index) {
    layer layers[] = {square(true, 32, 3, 21, 4, 2), square(true, 40, 1, 29, 9, 2),  square(true, 40, 2, 28, 3, 2),
                      square(true, 48, 2, 13, 2, 2), square(false, 16, 1, 29, 7, 1), square(true, 260, 1, 32, 100, 2),
                      square(true, 32, 1, 13, 4, 2), square(false, 24, 1, 44, 5, 1), square(true, 64, 1, 29, 2, 3)};
    layers[0].batch = layers[2].groups = 2;
    layers[2].extra[0] = layers[2].extra[1] = 1;
    layers[5].rank = 1;
    layers[6].rank = 3;
    layers[6].size[0] = layers[6].size[1] = layers[6].kernel[0] = 3;
    layers[6].size[2] = 24;
    layers[6].kernel[2] = 4;
    layers[6].stride[2] = 2;
    layers[6].dilation[2] = 1;
    layers[7].size[0] = 12;
    layers[7].dilation[0] = layers[7].dilation[1] = 2;
    layers[7].pads[1] = 12;
    return index < DIA_COUNT_OF(layers) ? layers[index] : (layer){0};
}

OPERATOR_CHECK(conv_overlap_add) {
    for (int i = 0; overlapping_layer(i).rank; i++) {
        layer l = overlapping_layer(i);
        dia_graph *g = begin_layer(&l);
        dia_graph_output(g, add_random_tail(g, add_layer(g, &l, i % 2, true)));
        CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = "overlap-add");
    }
}

/* Inverse STFTs, whose phases become output channels. The last is not whole frames, and so is left as it is. */
OPERATOR_CHECK(conv_frames) {
    for (int i = 0; i < 4; i++) {
        layer l = square(true, 96, 1, 93, i == 3 ? 200 : 192, 64);
        l.rank = 1;
        l.batch = 1 + (i == 1);
        l.pads[0] = i == 2 ? 21 : 0;
        l.pads[1] = 0;
        l.extra[0] = i == 2 ? 7 : 0;
        dia_graph *g = begin_layer(&l);
        dia_value *y = add_layer(g, &l, i < 3, i);
        dia_graph_output(g, i ? add_random_tail(g, y) : y);
        CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = i < 3 ? "Winograd" : NULL);
    }
}

/* Sets a box of elements: one, a pixel, or a region in one channel or in all. */
static void fill_box(const dia_tensor *x, int kind, double value) {
    dia_tensor box = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_whole = axis == 1 && kind & 1, is_region = axis > 1 && kind & 2;
        int64_t start = is_whole ? 0 : random_int(0, x->shape[axis] - 1), left = x->shape[axis] - start;
        dia_narrow(&box, axis, start, is_whole ? left : is_region ? random_int((left + 1) / 2, left) : 1, 1);
    }
    dia_tensor all = dia_broadcast(&(dia_tensor){&value, DIA_F64}, &box);
    dia_convert(&box, &all);
}

/* Weights are positive, so that no sum which reads the value is small by chance, and each output can be held to its own
 * size. Every third case also has a flat region of zeros. */
static void check_outlier(const layer *l, int index, const char *kernel) {
    static const double VALUES[] = {NAN, 1e9, INFINITY, -9999, -3.4e38, 1e6, -INFINITY};
    dia_graph *g = begin_layer(l);
    dia_value *y = add_layer(g, l, index % 4, true);
    const dia_tensor *x = elements_of(g, y->producer->inputs[0]), *weight = elements_of(g, y->producer->inputs[1]);
    for (int64_t i = 0; i < dia_tensor_count(weight); i++)
        dia_set_real(weight, i, random_real(0.02, 0.1));
    if (index % 3 == 0)
        fill_box(x, 3, 0);
    fill_box(x, (int)random_int(0, 3), VALUES[index % DIA_COUNT_OF(VALUES)]);
    if (index % 2)
        y = NODE(g, add, NULL, y, random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape));
    dia_graph_output(g, index % 5 ? y : NODE(g, neg, NULL, NODE(g, leaky_relu, NULL, y)));
    CHECK_GRAPH(g, .tolerance = 1e-3, .ordinary = 1, .kernel = kernel);
}

OPERATOR_CHECK(conv_winograd_outliers) {
    for (int i = 0; winograd_layer(i / 2).rank; i++) {
        layer l = winograd_layer(i / 2);
        check_outlier(&l, i, "Winograd");
    }
}

static layer signal_layer(bool is_transposed, int64_t batch, int64_t size, int64_t kernel, int64_t dilation,
                          int64_t pad) {
    return (layer){is_transposed, 1, batch, 1, 44, 48, {size}, {kernel}, {1}, {dilation}, {pad, pad / 2}};
}

/* The ends of a signal cut through the columns of folded tiles. The last layer's weights are transformed by chunks. */
OPERATOR_CHECK(conv_winograd_folded) {
    layer layers[] = {signal_layer(false, 2, 94, 11, 1, 5), signal_layer(true, 1, 280, 8, 3, 9),
                      signal_layer(false, 1, 139, 12, 2, 27), signal_layer(false, 1, 107, 9, 1, 0)};
    layers[3].inputs = 100;
    for (int i = 0; i < DIA_COUNT_OF(layers); i++) {
        dia_graph *g = begin_layer(&layers[i]);
        dia_value *y = add_layer(g, &layers[i], i < 2, true);
        y = NODE(g, add, NULL, y, random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape));
        dia_graph_output(g, i % 2 ? NODE(g, neg, NULL, y) : y);
        CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = "folded");
    }
    for (int i = 0; i < 7; i++)
        check_outlier(&layers[i % 3], i, "folded");
}

OPERATOR_CHECK(conv_outliers) {
    layer thin[] = {square(true, 4, 1, 30, 3, 2), square(true, 8, 1, 24, 4, 2), square(true, 3, 1, 30, 2, 3)};
    for (int i = 0; i < DIA_COUNT_OF(thin); i++)
        thin[i].dilation[0] = 5; /* which overlap-add does not take */
    for (int i = 0; i < 3 * DIA_COUNT_OF(thin); i++)
        check_outlier(&thin[i / 3], i % 3 * 2 + (i % 3 == 2) * 2, "by planes");
    for (int i = 0; i < 4; i++) {
        layer l = overlapping_layer(i);
        check_outlier(&l, 2 * i, "overlap-add");
    }
    for (int i = 0; i < 30; i++) {
        layer l = random_layer(i % 4);
        check_outlier(&l, i, NULL);
    }
}

/* Dilations so large beside the picture that most taps read padding, and some outputs read nothing else. */
OPERATOR_CHECK(conv_zones) {
    for (int i = 0; i < 24; i++) {
        layer l =
            square(i % 3 == 2, i % 8 == 1 ? 150 : PICK(5, 16), PICK(32, 70), random_int(17, 20), i % 4 ? 3 : 4, 1);
        l.batch = PICK(1, 2);
        l.groups = PICK(1, 1, 2);
        for (int axis = 0; axis < 2; axis++) {
            l.dilation[axis] = random_int(14, 30);
            l.pads[axis] = l.pads[2 + axis] = ((l.kernel[axis] - 1) * l.dilation[axis] + 1) / 2;
            l.stride[axis] = l.is_transposed ? 1 : PICK(1, 1, 2);
        }
        l.pads[1] += l.is_transposed ? 0 : PICK(0, 25);
        dia_graph *g = begin_layer(&l);
        dia_graph_output(g, add_random_tail(g, add_layer(g, &l, i % 5, true)));
        CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = "by zones");
    }
}

static dia_value *add_shuffle(dia_graph *g, dia_value *y, int64_t block, bool is_channel_major, bool is_spelled) {
    const int64_t *s = y->tensor.shape, c = s[1] / (block * block);
    if (!is_spelled)
        return NODE(g, depth_to_space,
                    DIA_ATTRIBUTES(DIA_INT("blocksize", block), DIA_TEXT("mode", is_channel_major ? "CRD" : "DCR")), y);
    y = NODE(g, reshape, NULL, y,
             is_channel_major ? INTS(g, s[0], c, block, block, s[2], s[3])
                              : INTS(g, s[0], block, block, c, s[2], s[3]));
    const int64_t *order = is_channel_major ? (int64_t[]){0, 1, 4, 2, 5, 3} : (int64_t[]){0, 3, 4, 1, 5, 2};
    y = NODE(g, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, 6)), y);
    return NODE(g, reshape, NULL, y, INTS(g, s[0], c, s[2] * block, s[3] * block));
}

OPERATOR_CHECK(conv_pixel_shuffle) {
    for (int i = 0; i < 48; i++) {
        int64_t block = PICK(2, 2, 3, 4), channels = PICK(1, 3, 5, block == 2 ? 40 : 8);
        layer l = square(false, PICK(2, 24), channels * block * block, PICK(3, 14, 21), PICK(1, 3, 3), 1);
        l.batch = PICK(1, 1, 2);
        dia_graph *g = begin_layer(&l);
        dia_value *y = add_layer(g, &l, i % 5, i % 7);
        y = add_shuffle(g, i % 3 ? y : NODE(g, softplus, NULL, y), block, i & 1, i & 2);
        y = i & 4 ? NODE(g, prelu, NULL, NODE(g, mul, NULL, y, FLOATS(g, 2)), FLOATS(g, 0.25F)) : y;
        dia_graph_output(g, i & 8 ? add_random_tail(g, y) : y);
        CHECK_GRAPH(g, .tolerance = 1e-5, .fused = (i & 12) == 4 ? "PRelu+DepthToSpace" : "DepthToSpace");
    }
}

/* Work that differs from channel to channel, values with other readers, and a permutation that is no shuffle. */
OPERATOR_CHECK(conv_near_pixel_shuffle) {
    for (int i = 0; i < 24; i++) {
        layer l = square(false, 8, 24, 6, 3, 1);
        l.groups = i % 8 == 7 ? 2 : 1;
        dia_graph *g = begin_layer(&l);
        dia_value *y = add_random_tail(g, add_layer(g, &l, true, true)), *shuffled = add_shuffle(g, y, 2, true, i & 1);
        dia_graph_output(g, NODE(g, relu, NULL, shuffled));
        if (i % 4 < 2)
            dia_graph_output(g, i % 4 ? y : shuffled);
        if (i % 6 == 1)
            shuffled->producer->inputs[0]->producer->attributes =
                dia_copy_attributes(&g->arena, DIA_ATTRIBUTES(DIA_INTS("perm", ((int64_t[]){0, 1, 4, 3, 5, 2}), 6)));
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}

static void check_weight_gradient(const layer *l, const char *kernel) {
    dia_graph *g = begin_layer(l);
    const dia_value *y = add_layer(g, l, true, false);
    dia_value *dy = random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape);
    dia_graph_output(g, NODE(g, conv_weight_gradient, LAYER_ATTRIBUTES(l), y->producer->inputs[0], dy));
    CHECK_GRAPH(g, .tolerance = 1e-5, .kernel = kernel);
}

OPERATOR_CHECK(conv_weight_gradient) {
    layer layers[] = {square(false, 3, 16, 70, 3, 2),  square(false, 90, 70, 4, 3, 1),
                      square(false, 1, 1, 36, 3, 1),   square(false, 18, 32, 36, 3, 1),
                      square(false, 35, 150, 3, 5, 2), square(false, 40, 24, 50, 1, 1)};
    layers[2].groups = 70;
    for (int i = 0; i < 50; i++) {
        layer l = i < DIA_COUNT_OF(layers) ? layers[i] : random_layer(false);
        check_weight_gradient(&l, NULL);
    }
    for (int i = 0; winograd_layer(i).rank; i++) {
        layer l = winograd_layer(i);
        if (!l.is_transposed)
            check_weight_gradient(&l, "Winograd");
    }
}

OPERATOR_CHECK(matmul) {
    for (int i = 0; i < 60; i++) {
        int64_t m = PICK(1, 3, 14, 70), k = PICK(1, 5, 33), n = PICK(1, 4, 17, 80), outer = PICK(1, 2),
                inner = PICK(1, 3);
        int64_t a[] = {PICK(1, outer), PICK(1, inner), m, k}, b[] = {PICK(1, outer), PICK(1, inner), k, n};
        int a_rank = (int)random_int(1, 4), b_rank = (int)random_int(1, 4);
        dia_graph *g = begin_graph("%s times %s, ranks %d and %d", dia_list_text(a, 4).text, dia_list_text(b, 4).text,
                                   a_rank, b_rank);
        dia_value *left = (i % 3 == 1 ? random_constant : random_input)(g, DIA_F32, a_rank, a + 4 - a_rank);
        dia_value *right =
            (i % 3 == 2 ? random_constant : random_input)(g, DIA_F32, b_rank, b + 4 - b_rank - (b_rank == 1));
        dia_value *y = NODE(g, matmul, NULL, left, right);
        if (i % 2)
            y = NODE(g, add, NULL, y, random_input(g, DIA_F32, y->tensor.rank, y->tensor.shape));
        dia_graph_output(g, y);
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}

OPERATOR_CHECK(gemm) {
    for (int i = 0; i < 32; i++) {
        int64_t m = PICK(1, 9, 40), k = PICK(2, 700), n = PICK(1, 10, 70);
        bool flips_a = i & 1, flips_b = i & 2;
        dia_graph *g = begin_graph("%d by %d by %d, case %d", (int)m, (int)k, (int)n, i);
        dia_value *a = random_input(g, DIA_F32, SHAPE(flips_a ? k : m, flips_a ? m : k));
        dia_value *b = (i & 4 ? random_constant : random_input)(g, DIA_F32, SHAPE(flips_b ? n : k, flips_b ? k : n));
        dia_value *c = random_input(g, DIA_F32, SHAPE(PICK(1, m), PICK(1, n)));
        const dia_attribute *attributes =
            DIA_ATTRIBUTES(DIA_INT("transA", flips_a), DIA_INT("transB", flips_b), DIA_REAL("alpha", i & 8 ? 0.5 : 1),
                           DIA_REAL("beta", i & 16 ? -2 : 1));
        dia_graph_output(g, add_random_tail(g, NODE(g, gemm, attributes, a, b, c)));
        CHECK_GRAPH(g, .tolerance = 1e-5);
    }
}

/* Normalises y + offset, and gives the batch's statistics too. */
static void add_training_norm(dia_graph *g, dia_value *y, float offset) {
    dia_value *inputs[DIA_BN_INPUTS] = {NODE(g, add, NULL, y, FLOATS(g, offset))};
    for (int i = DIA_BN_GAMMA; i < DIA_BN_INPUTS; i++)
        inputs[i] = random_constant(g, DIA_F32, SHAPE(y->tensor.shape[1]));
    const dia_attribute *attributes = dia_copy_attributes(&g->arena, DIA_ATTRIBUTES(DIA_INT("training_mode", 1)));
    dia_node *norm = dia_graph_add(
        g, &(dia_node){&dia_op_batch_normalization, "norm", attributes, DIA_BN_INPUTS, DIA_BN_SAVED_VAR + 1, inputs});
    dia_graph_output(g, norm->outputs[DIA_BN_SAVED_VAR]);
    dia_graph_output(g, norm->outputs[DIA_BN_SAVED_MEAN]);
    dia_graph_output(g, norm->outputs[DIA_BN_Y]);
}

static void check_moments(const layer *l, int index, const char *kernel) {
    dia_graph *g = begin_layer(l);
    dia_value *y = add_layer(g, l, index % 2, true);
    add_training_norm(g, index % 3 ? y : NODE(g, tanh, NULL, y), 1);
    CHECK_GRAPH(g, .tolerance = 3e-5, .kernel = kernel, .always_gathers = true);
}

OPERATOR_CHECK(conv_moments) {
    static const char *const KERNELS[] = {"direct", "direct", "depthwise", "by planes", "Winograd", "Winograd"};
    layer layers[] = {square(false, 3, 35, 41, 1, 1), square(true, 4, 16, 25, 3, 2),   square(false, 1, 1, 31, 3, 1),
                      square(true, 4, 1, 48, 3, 2),   square(false, 32, 32, 21, 3, 1), square(true, 48, 32, 11, 4, 2)};
    layers[2].groups = 40;
    layers[3].dilation[0] = 5;
    layers[4].groups = 2;
    for (int i = 0; i < 2; i++)
        layers[4].dilation[i] = layers[4].pads[i] = layers[4].pads[2 + i] = 3;
    for (int i = 0; i < DIA_COUNT_OF(layers); i++)
        check_moments(&layers[i], i, KERNELS[i]);
    for (int i = 0; i < 40; i++) {
        layer l = random_layer(i % 4 < 2);
        l.batch = 5;
        check_moments(&l, i, "merge moments");
    }
}

/* Small integers keep the convolution exact, so that all error is the statistics'. The first case is large enough
 * for its moments to be gathered unasked. */
OPERATOR_CHECK(conv_moments_extremes) {
    for (int is_spoilt = 0; is_spoilt < 2; is_spoilt++) {
        dia_graph *g = begin_graph(is_spoilt ? "an infinity" : "a large mean");
        dia_value *operands[] = {random_input(g, DIA_F32, SHAPE(3, 2, is_spoilt ? 49 : 209, 211)),
                                 random_constant(g, DIA_F32, SHAPE(16, 2, 1, 1))};
        for (int i = 0; i < 2; i++)
            for (int64_t e = 0; e < dia_tensor_count(&operands[i]->tensor); e++)
                dia_set_real(elements_of(g, operands[i]), e, (double)random_int(1, 4));
        dia_set_real(elements_of(g, operands[0]), 30000, is_spoilt ? INFINITY : 1);
        add_training_norm(g, NODE(g, conv, NULL, operands[0], operands[1]), 1e6F);
        CHECK_GRAPH(g, .tolerance = 4e-6, .kernel = "merge moments",
                    .error = is_spoilt ? "NaN or an infinity in channel 0" : NULL, .always_gathers = is_spoilt);
    }
}
