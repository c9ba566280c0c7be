#include "operators.h"

/* With these caches the cases below take bands of a few rows, and of many. */
static const int64_t CACHES[] = {48 << 10, 128 << 10};

typedef struct layer {
    int64_t channels, kernel, stride, dilation, pad_begin, pad_end;
    bool is_depthwise, is_transposed;
} layer;

static dia_value *convolve(dia_graph *g, dia_value *x, layer l) {
    if (!x)
        return NULL;
    int rank = x->tensor.rank - 2;
    int64_t inputs = x->tensor.shape[1], groups = l.is_depthwise ? inputs : 1,
            outputs = l.is_depthwise ? inputs : l.channels;
    int64_t shape[] = {l.is_transposed ? inputs : outputs, (l.is_transposed ? outputs : inputs) / groups, l.kernel,
                       l.kernel, l.kernel};
    int64_t strides[3], dilations[3], pads[6], extra[3];
    for (int i = 0; i < rank; i++) {
        strides[i] = dia_max(l.stride, 1);
        dilations[i] = dia_max(l.dilation, 1);
        pads[i] = l.pad_begin;
        pads[rank + i] = dia_max(l.pad_end, 0);
        extra[i] = dia_max(-l.pad_end, 0);
    }
    const dia_attribute *attributes = DIA_ATTRIBUTES(
        DIA_INT("group", groups), DIA_INTS("strides", strides, rank), DIA_INTS("dilations", dilations, rank),
        DIA_INTS("pads", pads, 2 * rank), DIA_INTS("output_padding", extra, rank));
    return DIA_EMIT(g, l.is_transposed ? &dia_op_conv_transpose : &dia_op_conv, "layer", attributes, x,
                    random_constant(g, DIA_F32, rank + 2, shape), random_constant(g, DIA_F32, SHAPE(outputs)));
}

static dia_value *pointwise(dia_graph *g, dia_value *x, int64_t channels) {
    return convolve(g, x, (layer){channels, 1});
}

/* Thin on both sides, so that only bands spare the traffic of the wide values between. */
static dia_value *widened(dia_graph *g, int rank, const int64_t *shape) {
    return NODE(g, relu, NULL, pointwise(g, random_input(g, DIA_F32, rank, shape), 24));
}

static void check_bands(dia_graph *g, dia_value *y, int turn, const char *inside) {
    dia_graph_output(g, y);
    CHECK_GRAPH(g, .tolerance = 2e-5, .cache_bytes = CACHES[turn % DIA_COUNT_OF(CACHES)], .kernel = "bands",
                .fused = inside);
}

OPERATOR_CHECK(bands_of_convolutions) {
    static const layer LAYERS[] = {{0, 3, 1, 1, 1, 1, true},
                                   {0, 5, 2, 1, 2, 1, true},
                                   {0, 3, 1, 2, 0, 3, true},
                                   {0, 4, 2, 1, 1, 1, true, true},
                                   {0, 3, 2, 1, 1, -1, true, true},
                                   {0, 7, 3, 1, 4, 2, true, true},
                                   {0, 2, 2, 3, 0, 1, true, true},
                                   {3, 3, 1, 1, 1, 1},
                                   {8, 3, 1, 1, 1, 1},
                                   {5, 1, 2},
                                   {4, 2, 2, 1, 0, 0, false, true}};
    static const struct {
        int rank;
        int64_t sizes[5];
    } SHAPES[] = {{4, {1, 3, 259, 23}}, {4, {3, 2, 131, 21}}, {3, {2, 2, 5003}}};
    for (int i = 0; i < DIA_COUNT_OF(LAYERS); i++)
        for (int s = 0; s < DIA_COUNT_OF(SHAPES); s++) {
            dia_graph *g = begin_graph("layer %d, shape %d", i, s);
            dia_value *x = convolve(g, widened(g, SHAPES[s].rank, SHAPES[s].sizes), LAYERS[i]);
            check_bands(g, pointwise(g, x, i % 2 ? 3 : 9), 1, "Conv+Relu+Conv");
        }
    dia_graph *g = begin_graph("a volume");
    check_bands(g, pointwise(g, convolve(g, widened(g, SHAPE(1, 2, 203, 5, 6)), LAYERS[0]), 2), 1, "Conv+Relu+Conv");
}

OPERATOR_CHECK(bands_with_operands) {
    static const int64_t OPERANDS[][4] = {
        {3, 24, 131, 9}, {3, 24, 1, 1}, {1, 1, 131, 1}, {3, 1, 1, 9}, {1, 24, 131, 9}};
    for (int i = 0; i < 2 * DIA_COUNT_OF(OPERANDS); i++) {
        dia_graph *g = begin_graph("operand %d", i);
        const int64_t *shape = OPERANDS[i / 2];
        int skipped = shape[0] == 1;
        dia_value *x = random_input(g, DIA_F32, SHAPE(3, 4, 131, 9));
        dia_value *operand = (i % 2 ? random_input : random_constant)(g, DIA_F32, 4 - skipped, shape + skipped);
        dia_value *wide = NODE(g, mul, NULL, pointwise(g, x, 24), operand);
        wide = NODE(g, add, NULL, convolve(g, wide, (layer){0, 3, 1, 1, 1, 1, true}), wide);
        check_bands(g, NODE(g, add, NULL, pointwise(g, wide, 4), x), i / 2, "Conv+Mul+Conv+Add");
    }
    dia_graph *g = begin_graph("a sample in each band");
    check_bands(g, pointwise(g, convolve(g, widened(g, SHAPE(40, 2, 7, 30)), (layer){0, 5, 1, 1, 2, 2, true}), 2), 0,
                "Conv+Relu+Conv");
    g = begin_graph("a value that is also an output");
    dia_value *wide = widened(g, SHAPE(1, 3, 259, 23));
    dia_graph_output(g, wide);
    check_bands(g, pointwise(g, convolve(g, wide, (layer){0, 3, 1, 1, 1, 1, true}), 2), 1, "Conv+Conv");
}

static void check_rolling(dia_graph *g, dia_value *y, const char *inside) {
    dia_graph_output(g, y);
    CHECK_GRAPH(g, .tolerance = 2e-5, .cache_bytes = 96 << 10, .kernel = "rolling", .fused = inside);
}

OPERATOR_CHECK(depthwise_of_few_pixels) {
    for (int i = 0; i < 2; i++) {
        dia_graph *g = begin_graph("threads share the channels, case %d", i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(1 + i, 267, 6, 7));
        dia_value *y = convolve(g, x, (layer){0, 5 - i, 1 + i, 1, 2 - i, 2 - i, true, i});
        dia_graph_output(g, NODE(g, tanh, NULL, i ? y : NODE(g, add, NULL, y, x)));
        CHECK_GRAPH(g, .tolerance = 2e-5, .kernel = "depthwise");
    }
}

OPERATOR_CHECK(rolling_bands) {
    static const layer LAYERS[] = {{0, 3, 1, 1, 1, 1, true}, {0, 3, 2, 1, 0, 1, true}, {0, 5, 2, 1, 2, 2, true},
                                   {0, 3, 1, 2, 5, 0, true}, {0, 2, 3, 1, 0, 0, true}, {0, 9, 1, 1, 4, 4, true}};
    for (int i = 0; i < DIA_COUNT_OF(LAYERS); i++) {
        dia_graph *g = begin_graph("layer %d", i);
        dia_value *x = convolve(g, widened(g, SHAPE(1 + i % 2, 8, i % 2 ? 31 : 62, i == 4 ? 48 : 26)), LAYERS[i]);
        check_rolling(g, pointwise(g, x, 9), "Conv+Relu+Conv+Conv");
    }
    dia_graph *g = begin_graph("residuals, and chains that outlast the registers");
    dia_value *x = random_input(g, DIA_F32, SHAPE(2, 9, 19, 21)), *y = NODE(g, tanh, NULL, pointwise(g, x, 19));
    y = NODE(g, add, NULL, convolve(g, y, LAYERS[0]), random_input(g, DIA_F32, SHAPE(2, 19, 19, 21)));
    y = NODE(g, mul, NULL, y, random_input(g, DIA_F32, SHAPE(2, 1, 19, 1)));
    check_rolling(g, NODE(g, sin, NULL, NODE(g, add, NULL, pointwise(g, y, 9), x)),
                  "Conv+Tanh+Conv+Add+Mul+Conv+Add+Sin");
    g = begin_graph("a chain too long to join the bias");
    y = pointwise(g, random_input(g, DIA_F32, SHAPE(1, 16, 10, 9)), 16);
    for (int i = 0; i < DIA_MAX_LINKS; i++)
        y = i % 2 ? NODE(g, neg, NULL, y) : NODE(g, tanh, NULL, y);
    check_rolling(g, pointwise(g, convolve(g, y, LAYERS[0]), 8), "Conv+Conv");
    g = begin_graph("two windows");
    y = pointwise(g, convolve(g, random_input(g, DIA_F32, SHAPE(1, 16, 50, 49)), LAYERS[0]), 16);
    check_rolling(g, pointwise(g, convolve(g, y, LAYERS[1]), 8), "Conv+Conv+Conv+Conv");
}

static dia_value *resized(dia_graph *g, dia_value *x, const char *mode, const char *transform, float factor) {
    return NODE(g, resize,
                DIA_ATTRIBUTES(DIA_TEXT("mode", mode), DIA_TEXT("coordinate_transformation_mode", transform)), x, NULL,
                FLOATS(g, 1, 1, factor, 2));
}

static dia_value *padded(dia_graph *g, dia_value *x, const char *mode, int64_t before, int64_t after) {
    return NODE(g, pad, DIA_ATTRIBUTES(DIA_TEXT("mode", mode)), x, INTS(g, 0, 0, before, 1, 0, 0, after, 2),
                FLOATS(g, 0.5F));
}

static dia_value *pooled(dia_graph *g, dia_value *x, const dia_operator *op, int64_t counts_padding) {
    static const int64_t KERNEL[] = {3, 2}, STRIDES[] = {2, 1}, PADS[] = {1, 0, 2, 1};
    return DIA_EMIT(g, op, "pool",
                    DIA_ATTRIBUTES(DIA_INTS("kernel_shape", KERNEL, 2), DIA_INTS("strides", STRIDES, 2),
                                   DIA_INTS("pads", PADS, 4), DIA_INT("count_include_pad", counts_padding)),
                    x);
}

static dia_value *normalised(dia_graph *g, dia_value *x) {
    dia_value *list = random_constant(g, DIA_F32, SHAPE(x->tensor.shape[1]));
    return NODE(g, batch_normalization, NULL, x, list, list, list, NODE(g, exp, NULL, list));
}

/* NULL past the last. */
static dia_value *moved(dia_graph *g, dia_value *x, int index) {
    switch (index) {
    case 0: return resized(g, x, "nearest", "half_pixel", 3);
    case 1: return resized(g, x, "nearest", "asymmetric", 4);
    case 2: return resized(g, x, "linear", "half_pixel", 2);
    case 3: return resized(g, x, "linear", "asymmetric", 3);
    case 4: return resized(g, x, "cubic", "pytorch_half_pixel", 2);
    case 5: return padded(g, x, "constant", 2, 3);
    case 6: return padded(g, x, "reflect", 2, 1);
    case 7: return padded(g, x, "edge", -3, 2);
    case 8: return NODE(g, slice, NULL, x, INTS(g, 4, 5, 1), INTS(g, 22, -2, 20), INTS(g, 1, 2, 3));
    case 9: return pooled(g, x, &dia_op_max_pool, 0);
    case 10: return pooled(g, x, &dia_op_average_pool, 0);
    case 11: return pooled(g, x, &dia_op_average_pool, 1);
    case 12: return NODE(g, depth_to_space, DIA_ATTRIBUTES(DIA_INT("blocksize", 2)), x);
    case 13:
        return normalised(
            g, NODE(g, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), x, convolve(g, x, (layer){0, 3, 1, 1, 1, 1, true})));
    default: return NULL;
    }
}

OPERATOR_CHECK(bands_of_moves) {
    for (int i = 0; i < 2 * 14; i++) {
        dia_graph *g = begin_graph("move %d, %s", i / 2, i % 2 ? "in the middle" : "in a batch");
        dia_value *x = moved(g, widened(g, SHAPE(2 - i % 2, 2, i % 2 ? 267 : 139, 21)), i / 2);
        const char *name = x ? x->producer->op->name : "";
        check_bands(g, i < 2 ? pooled(g, x, &dia_op_max_pool, 0) : pointwise(g, x, 2), 1, name);
    }
    dia_graph *g = begin_graph("the filtered activation of a vocoder");
    const dia_attribute *edge = DIA_ATTRIBUTES(DIA_TEXT("mode", "edge"));
    dia_value *x = widened(g, SHAPE(1, 2, 4001)), *y = NODE(g, pad, edge, x, INTS(g, 0, 0, 5, 0, 0, 5));
    y = convolve(g, y, (layer){0, 12, 2, .is_depthwise = true, .is_transposed = true});
    y = NODE(g, tanh, NULL, NODE(g, slice, NULL, y, INTS(g, 15), INTS(g, -15), INTS(g, 2)));
    y = convolve(g, NODE(g, pad, edge, y, INTS(g, 0, 0, 5, 0, 0, 6)), (layer){0, 12, 2, .is_depthwise = true});
    check_bands(g, NODE(g, add, NULL, pointwise(g, y, 24), x), 0, "ConvTranspose+Slice+Tanh+Pad+Conv");
}

OPERATOR_CHECK(enlarging_convolutions) {
    static const layer LAYERS[] = {{20, 3, 1, 1, 1, 1}, {3, 5, 1, 1, 4, 0}, {0, 3, 1, 1, 1, 1, true}, {9, 1},
                                   {9, 3, 2, 1, 1, 1},  {4, 3, 1, 1, 3, 1}};
    for (int i = 0; i < 3 * DIA_COUNT_OF(LAYERS); i++) {
        dia_graph *g = begin_graph("layer %d, Resize %d", i / 3, i % 3);
        dia_value *x = random_input(g, DIA_F32, SHAPE(2, 18, 9, 11));
        x = resized(g, x, "nearest", i % 3 == 2 ? "asymmetric" : "half_pixel", i % 3 ? 3 : 2);
        dia_graph_output(g, convolve(g, x, LAYERS[i / 3]));
        /* Strides, too much padding, and a Resize that shifts the picture are left as they are. */
        CHECK_GRAPH(g, .tolerance = 2e-5, .op = i / 3 < 4 && i % 3 < 2 ? "ConvTranspose" : "Resize");
    }
}

/* Scales are powers of two, so that floats round nothing, and the reference gives the same integers. */
static dia_value *requantised(dia_graph *g, dia_value *x, double scale) {
    dia_value *step = dia_graph_scalar(g, DIA_F32, scale), *zero = dia_graph_scalar(g, DIA_U8, 101);
    return NODE(g, dequantize_linear, NULL, NODE(g, quantize_linear, NULL, x, step, zero), step, zero);
}

static dia_value *convolve_bytes(dia_graph *g, dia_value *x, const int64_t *shape, int64_t groups) {
    int64_t pads[] = {shape[2] / 2, shape[2] / 2, shape[2] / 2, shape[2] / 2};
    dia_value *step = dia_graph_scalar(g, DIA_F32, 0x1p-8);
    dia_value *integers =
        NODE(g, quantize_linear, NULL, random_constant(g, DIA_F32, 4, shape), step, dia_graph_scalar(g, DIA_I8, 0));
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_INT("group", groups), DIA_INTS("pads", pads, 4));
    return requantised(g, NODE(g, conv, attributes, x, NODE(g, dequantize_linear, NULL, integers, step)), 0x1p-5);
}

OPERATOR_CHECK(bands_of_bytes) {
    dia_graph *g = begin_graph("depthwise, wide and thin again");
    dia_value *x = requantised(g, random_input(g, DIA_F32, SHAPE(2, 8, 40, 48)), 0x1p-6);
    dia_value *y = convolve_bytes(g, convolve_bytes(g, x, (int64_t[]){8, 1, 3, 3}, 8), (int64_t[]){64, 8, 1, 1}, 1);
    dia_graph_output(g, NODE(g, add, NULL, convolve_bytes(g, y, (int64_t[]){8, 64, 1, 1}, 1), x));
    CHECK_GRAPH(g, .cache_bytes = 24 << 10, .kernel = "bands", .fused = "IntegerConv");
}
