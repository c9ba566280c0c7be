/* Operators that move elements about, or blend a few neighbours. */

#include "operators.h"

/* Of rank 1 to 5, with some axes of size 1, and for every fifth `draw` large enough for threads. */
static dia_tensor random_shape(int draw) {
    dia_tensor x = {.rank = (int)random_int(1, 5)};
    for (int axis = 0; axis < x.rank; axis++)
        x.shape[axis] = random_int(0, 4) ? random_int(2, x.rank > 3 ? 6 : 20) : 1;
    while (draw % 5 == 0 && dia_tensor_count(&x) < 30000)
        x.shape[random_int(0, x.rank - 1)] *= 2;
    return x;
}

static dia_dtype type_for(int draw) {
    static const dia_dtype TYPES[] = {DIA_F32, DIA_F32, DIA_F32, DIA_I64, DIA_F32, DIA_U8, DIA_F16};
    return TYPES[draw % DIA_COUNT_OF(TYPES)];
}

OPERATOR_CHECK(pad) {
    static const char *const MODES[] = {"constant", "reflect", "edge", "wrap"};
    for (int n = 0; n < 96; n++) {
        dia_tensor x = random_shape(n);
        int64_t pads[2 * DIA_MAX_RANK] = {0};
        for (int axis = 0; axis < x.rank; axis++) {
            if (!random_int(0, 2))
                continue;
            int64_t most = n % 5 && x.rank < 4 ? 25 : 2;
            pads[axis] = random_int(-dia_min(x.shape[axis] - 1, 2), most);
            pads[x.rank + axis] = random_int(-dia_min(x.shape[axis] - 1 + dia_min(pads[axis], 0), 2), most);
        }
        dia_graph *g = begin_graph("%s of %s by %s and %s", MODES[n % 4], dia_shape_of(&x).text,
                                   dia_list_text(pads, x.rank).text, dia_list_text(pads + x.rank, x.rank).text);
        dia_value *input = random_input(g, type_for(n), x.rank, x.shape),
                  *fill = n % 8 ? random_input(g, type_for(n), 0, NULL) : NULL;
        /* A computed input is written straight into the result. */
        input = n % 3 && type_for(n) == DIA_F32 ? NODE(g, neg, NULL, input) : input;
        dia_graph_output(g, NODE(g, pad, DIA_ATTRIBUTES(DIA_TEXT("mode", MODES[n % 4])), input,
                                 dia_graph_ints(g, pads, 2 * x.rank), fill));
        CHECK_GRAPH(g, .tolerance = 0);
    }
    dia_graph *g = begin_graph("cropping more than there is");
    dia_graph_output(
        g, NODE(g, pad, NULL, random_input(g, DIA_F32, SHAPE(2, 3, 4)), INTS(g, 0, 5, -6, 0, -4, 9), FLOATS(g, 2)));
    CHECK_GRAPH(g, .kernel = "pad");
    g = begin_graph("reflect of [1, 16, 64, 64]");
    dia_graph_output(g,
                     NODE(g, pad, DIA_ATTRIBUTES(DIA_TEXT("mode", "reflect")),
                          random_input(g, DIA_F32, SHAPE(1, 16, 64, 64)), INTS(g, 1, 1, 1, 1), NULL, INTS(g, -1, 2)));
    CHECK_GRAPH(g, .kernel = "pad", .is_timed = true);
}

OPERATOR_CHECK(tile) {
    for (int n = 1; n <= 14; n++) {
        dia_tensor x = random_shape(n);
        int64_t repeats[DIA_MAX_RANK];
        for (int axis = 0; axis < x.rank; axis++)
            repeats[axis] = axis < x.rank - 3 ? 1 : random_int(1, n % 5 ? 4 : 2);
        dia_graph *g = begin_graph("%s by %s", dia_shape_of(&x).text, dia_list_text(repeats, x.rank).text);
        dia_graph_output(
            g, NODE(g, tile, NULL, random_input(g, type_for(n), x.rank, x.shape), dia_graph_ints(g, repeats, x.rank)));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

typedef enum index_kind { GIVEN, CONSTANT, EVENLY_SPACED, INDEX_KINDS } index_kind;

static const char *const KIND_NAMES[] = {"given", "constant", "evenly spaced"};

/* Indices of `shape`, whose elements in turn index `length` axes of these `sizes`. Some count from the end. */
static dia_value *random_indices(dia_graph *g, index_kind kind, const dia_tensor *shape, int length,
                                 const int64_t *sizes) {
    dia_dtype dtype = random_int(0, 2) ? DIA_I64 : DIA_I32;
    dia_value *value = (kind == GIVEN ? random_input : random_constant)(g, dtype, shape->rank, shape->shape);
    const dia_tensor *indices = elements_of(g, value);
    int64_t tuples = dia_tensor_count(indices) / length;
    for (int member = 0; member < length; member++) {
        int64_t size = sizes[member], step = (size - 1) / dia_max(tuples - 1, 1), descends = random_int(0, 1);
        for (int64_t i = 0; i < tuples; i++) {
            int64_t index = kind != EVENLY_SPACED ? random_int(0, size - 1) : descends ? size - 1 - i * step : i * step;
            dia_set_int(indices, i * length + member, random_int(0, 3) ? index : index - size);
        }
    }
    return value;
}

static dia_tensor random_grid(void) {
    dia_tensor grid = {.rank = (int)random_int(0, 2)};
    for (int axis = 0; axis < grid.rank; axis++)
        grid.shape[axis] = random_int(1, grid.rank == 1 ? 20 : 3);
    return grid;
}

OPERATOR_CHECK(gather) {
    for (int n = 0; n < 36; n++) {
        dia_tensor x = random_shape(n), grid = random_grid();
        int axis = (int)random_int(0, x.rank - 1);
        dia_graph *g = begin_graph("%s %s on axis %d of %s", KIND_NAMES[n % 3], dia_shape_of(&grid).text, axis,
                                   dia_shape_of(&x).text);
        dia_value *input = random_input(g, type_for(n), x.rank, x.shape);
        dia_graph_output(g, NODE(g, gather, DIA_ATTRIBUTES(DIA_INT("axis", axis - n % 2 * x.rank)), input,
                                 random_indices(g, n % 3, &grid, 1, &x.shape[axis])));
        CHECK_GRAPH(g, .tolerance = 0);
    }
    dia_graph *g = begin_graph("overlapping windows");
    dia_value *windows = NODE(g, reshape, NULL, INTS(g, 0, 1, 2, 3, 1, 2, 3, 4, 2, 3, 4, 5), INTS(g, 3, 4));
    dia_value *chosen = NODE(g, gather, DIA_ATTRIBUTES(DIA_INT("axis", 2)),
                             NODE(g, abs, NULL, random_input(g, DIA_F32, SHAPE(2, 5, 6))), windows);
    dia_graph_output(g, NODE(g, neg, NULL, chosen));
    CHECK_GRAPH(g, .tolerance = 0);
}

OPERATOR_CHECK(gather_elements) {
    for (int n = 0; n < 18; n++) {
        dia_tensor x = random_shape(n), grid = x;
        int axis = (int)random_int(0, x.rank - 1);
        for (int i = 0; i < x.rank; i++)
            grid.shape[i] = dia_max(x.shape[i] + random_int(-1, i == axis), 1);
        dia_graph *g = begin_graph("%s %s on axis %d of %s", KIND_NAMES[n % 3], dia_shape_of(&grid).text, axis,
                                   dia_shape_of(&x).text);
        dia_value *input = random_input(g, type_for(n), x.rank, x.shape);
        dia_graph_output(g, NODE(g, gather_elements, DIA_ATTRIBUTES(DIA_INT("axis", axis)), input,
                                 random_indices(g, n % 3, &grid, 1, &x.shape[axis])));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(gather_nd) {
    for (int n = 0; n < 24; n++) {
        dia_tensor x = random_shape(n), grid = random_grid();
        int batch_axes = (int)random_int(0, dia_min(x.rank - 1, grid.rank)),
            length = (int)random_int(1, x.rank - batch_axes);
        for (int axis = 0; axis < batch_axes; axis++)
            grid.shape[axis] = x.shape[axis];
        grid.shape[grid.rank++] = length;
        dia_graph *g = begin_graph("%s %s with %d batch axes of %s", KIND_NAMES[n % 3], dia_shape_of(&grid).text,
                                   batch_axes, dia_shape_of(&x).text);
        dia_value *input = random_input(g, type_for(n), x.rank, x.shape),
                  *indices = random_indices(g, n % 3, &grid, length, &x.shape[batch_axes]);
        dia_graph_output(g, NODE(g, gather_nd, DIA_ATTRIBUTES(DIA_INT("batch_dims", batch_axes)), input, indices));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(scatter_nd) {
    static const char *const REDUCTIONS[] = {"none", "add", "none", "mul", "none", "max", "none", "min"};
    for (int n = 0; n < 36; n++) {
        dia_tensor x = random_shape(n), grid = random_grid(), updates = grid;
        int length = (int)random_int(1, x.rank);
        for (int axis = length; axis < x.rank; axis++)
            updates.shape[updates.rank++] = x.shape[axis];
        grid.shape[grid.rank++] = length;
        dia_graph *g = begin_graph("%s, %s %s into %s", REDUCTIONS[n % 8], KIND_NAMES[n % 3], dia_shape_of(&grid).text,
                                   dia_shape_of(&x).text);
        dia_dtype dtype = n % 2 ? DIA_F32 : type_for(n);
        dia_value *input = random_input(g, dtype, x.rank, x.shape),
                  *indices = random_indices(g, n % 3, &grid, length, x.shape);
        dia_graph_output(g, NODE(g, scatter_nd, DIA_ATTRIBUTES(DIA_TEXT("reduction", REDUCTIONS[n % 8])), input,
                                 indices, random_input(g, dtype, updates.rank, updates.shape)));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(scatter_elements) {
    static const char *const REDUCTIONS[] = {"none", "add", "none", "mul", "none", "max", "none", "min"};
    for (int n = 0; n < 24; n++) {
        dia_tensor x = random_shape(n), grid = x;
        int axis = (int)random_int(0, x.rank - 1);
        for (int i = 0; i < x.rank; i++)
            grid.shape[i] = dia_max(x.shape[i] + random_int(-1, i == axis), 1);
        dia_graph *g = begin_graph("%s, %s %s on axis %d of %s", REDUCTIONS[n % 8], KIND_NAMES[n % 3],
                                   dia_shape_of(&grid).text, axis, dia_shape_of(&x).text);
        dia_dtype dtype = n % 2 ? DIA_F32 : type_for(n);
        dia_value *input = random_input(g, dtype, x.rank, x.shape),
                  *indices = random_indices(g, n % 3, &grid, 1, &x.shape[axis]);
        dia_graph_output(g, NODE(g, scatter_elements,
                                 DIA_ATTRIBUTES(DIA_INT("axis", axis), DIA_TEXT("reduction", REDUCTIONS[n % 8])), input,
                                 indices, random_input(g, dtype, grid.rank, grid.shape)));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

/* Only those broadcast over whole axes after the indexed one choose slices. */
OPERATOR_CHECK(broadcast_indices) {
    static const int64_t SIZES[] = {4, 5, 3, 6};
    for (int n = 0; n < 24; n++) {
        dia_tensor given = {.rank = 4}, grid = given;
        int axis = n % 3;
        for (int i = 0; i < 4; i++) {
            grid.shape[i] = SIZES[i] - (random_int(0, 4) == 0);
            given.shape[i] = random_int(0, 2) ? 1 : grid.shape[i];
        }
        dia_graph *g = begin_graph("%s to %s on axis %d", dia_shape_of(&given).text, dia_shape_of(&grid).text, axis);
        const dia_attribute *settings = DIA_ATTRIBUTES(DIA_INT("axis", axis), DIA_TEXT("reduction", "add"));
        dia_value *x = random_input(g, DIA_F32, 4, SIZES), *few = random_indices(g, 0, &given, 1, &SIZES[axis]);
        dia_value *indices = NODE(g, expand, NULL, few, dia_graph_ints(g, grid.shape, 4));
        dia_graph_output(g, NODE(g, gather_elements, DIA_ATTRIBUTES(DIA_INT("axis", axis)), x, indices));
        dia_graph_output(g, NODE(g, scatter_elements, settings, x, indices, random_input(g, DIA_F32, 4, grid.shape)));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(channel_shuffle) {
    for (int64_t groups = 2; groups <= 4; groups++) {
        dia_graph *g = begin_graph("%d groups", (int)groups);
        dia_value *x =
            NODE(g, reshape, NULL, random_input(g, DIA_F32, SHAPE(2, 36, 3, 5)), INTS(g, 2, groups, -1, 3, 5));
        x = NODE(g, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", ((int64_t[]){0, 2, 1, 3, 4}), 5)), x);
        dia_graph_output(g, NODE(g, relu, NULL, NODE(g, reshape, NULL, x, INTS(g, 2, 36, 3, 5))));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(trilu) {
    for (int n = 0; n < 8; n++) {
        dia_graph *g = begin_graph("draw %d", n);
        dia_value *x = random_input(g, type_for(n), SHAPE(3, n ? 7 : 150, n ? 5 : 170));
        dia_graph_output(g, NODE(g, trilu, DIA_ATTRIBUTES(DIA_INT("upper", n % 2)), x, n ? INTS(g, n - 4) : NULL));
        CHECK_GRAPH(g, .tolerance = 0);
    }
}

OPERATOR_CHECK(col2im) {
    dia_graph *g = begin_graph("overlapping blocks, on several threads");
    dia_graph_output(
        g, NODE(g, col2im, NULL, random_input(g, DIA_F32, SHAPE(2, 45, 900)), INTS(g, 32, 32), INTS(g, 3, 3)));
    CHECK_GRAPH(g, .tolerance = 0);
}

OPERATOR_CHECK(formula) {
    dia_graph *g = begin_graph("in place, on several threads");
    dia_graph_output(
        g, NODE(g, tan, NULL, NODE(g, sinh, NULL, NODE(g, abs, NULL, random_input(g, DIA_F32, SHAPE(2, 9, 31, 33))))));
    CHECK_GRAPH(g, .tolerance = 2e-6, .kernel = "formula");
}

OPERATOR_CHECK(wrong_indices) {
    static const dia_operator *const OPS[] = {&dia_op_gather, &dia_op_gather_elements, &dia_op_gather_nd,
                                              &dia_op_scatter_nd};
    static const int64_t WRONG[] = {5, -6, INT64_MIN, INT64_C(1) << 32};
    for (int n = 0; n < 32; n++) {
        const dia_operator *op = OPS[n % 4];
        dia_graph *g = begin_graph("%s, draw %d", op->name, n);
        dia_value *inputs[3] = {random_input(g, DIA_F32, SHAPE(5, 4))};
        inputs[1] = (n < 16 ? random_input : random_constant)(g, DIA_I64, SHAPE(3, 1));
        inputs[2] = random_input(g, DIA_F32, SHAPE(3, 4));
        for (int i = 0; i < 3; i++)
            dia_set_int(elements_of(g, inputs[1]), i, i < 2 ? 3 + i : WRONG[n / 4 % 4]);
        dia_graph_output(g, dia_graph_emit(g, op, "y", NULL, inputs, op->min_inputs));
        CHECK_GRAPH(g, .error = "is out of range for axis 0 of size 5");
    }
}

static const char *const RESIZE_MODES[] = {"nearest", "linear", "cubic"};

static void check_resize(int mode, const char *transform, bool antialiases, const dia_tensor *x, const float *scales,
                         bool is_timed) {
    dia_graph *g = begin_graph("%s %s of %s by %g on the last axis%s", RESIZE_MODES[mode], transform,
                               dia_shape_of(x).text, scales[x->rank - 1], antialiases ? ", antialiased" : "");
    float roi[2 * DIA_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        roi[axis] = scales[axis] == 1 ? 0 : (float)random_real(-0.3, 0.7);
        roi[x->rank + axis] = scales[axis] == 1 ? 1 : (float)random_real(0.3, 1.3);
    }
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_TEXT("mode", RESIZE_MODES[mode]), DIA_TEXT("coordinate_transformation_mode", transform),
                       DIA_INT("antialias", antialiases), DIA_REAL("extrapolation_value", 0.25));
    dia_value *y = NODE(g, resize, attributes, random_input(g, DIA_F32, x->rank, x->shape),
                        float_list(g, roi, 2 * x->rank), float_list(g, scales, x->rank));
    /* A result that only leaves is made in ONNX's order, and another in its input's. */
    dia_graph_output(g, is_timed || random_int(0, 1) ? NODE(g, neg, NULL, y) : y);
    CHECK_GRAPH(g, .tolerance = mode ? 2e-6 : 0, .is_timed = is_timed);
}

OPERATOR_CHECK(resize) {
    static const char *const TRANSFORMS[] = {"half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"};
    static const float SCALES[] = {2, 2, 3, 1.5F, 1.3F, 0.5F, 0.3F, 1};
    for (int n = 0; n < 72; n++) {
        dia_tensor x = random_shape(n % 2 ? n : 1);
        float scales[DIA_MAX_RANK];
        for (int axis = 0; axis < x.rank; axis++) {
            scales[axis] =
                axis < x.rank - 3 || (axis < 2 && x.rank > 2 && n % 7) ? 1 : SCALES[random_int(n % 10 == 5 ? 3 : 0, 7)];
            scales[axis] = scales[axis] * (float)x.shape[axis] < 1 ? 1 : scales[axis];
        }
        check_resize(n % 3, TRANSFORMS[n % 4], n % 3 && n % 8 < 3, &x, scales, false);
    }
    for (int mode = 0; mode < 3; mode++) {
        check_resize(mode, "half_pixel", false, &(dia_tensor){.rank = 4, {1, 16, 24, 48}}, (float[]){1, 1, 2, 2}, true);
        check_resize(mode, "half_pixel", false, &(dia_tensor){.rank = 4, {1, 3, 96, 96}}, (float[]){1, 1, 1.5F, 1.5F},
                     true);
    }
}
