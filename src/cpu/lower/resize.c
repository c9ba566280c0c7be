#include "ops/resize.h"

#include "cpu/lower/blend.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lower/remap.h"

static bool has_extrapolation(const dia_resize *resize) {
    return resize->transform == DIA_RESIZE_TF_CROP_AND_RESIZE;
}

static dia_axis_map nearest_map(dia_lowering *lowering, const dia_resize *resize, int axis) {
    int32_t *sources = dia_lower_alloc(lowering, resize->axes[axis].out, sizeof *sources);
    for (int64_t i = 0, first; sources && i < resize->axes[axis].out; i++) {
        double weight;
        sources[i] = dia_resize_taps(resize, axis, i, &first, &weight) ? (int32_t)first : -1;
    }
    return (dia_axis_map){true, .others = sources};
}

static void lower_nearest(dia_lowering *lowering, const dia_resize *resize, const dia_cpu_view *to,
                          const dia_cpu_view *from) {
    dia_remap remap = {"resize nearest", *to, *from};
    for (int axis = 0; axis < resize->rank; axis++)
        if (!dia_resize_keeps_axis(resize, axis))
            remap.maps[axis] = nearest_map(lowering, resize, axis);
    if (has_extrapolation(resize))
        remap.fill = dia_lower_scalar(lowering, (float)resize->extrapolation);
    dia_lower_remap(lowering, &remap);
}

static dia_taps taps_of(dia_lowering *lowering, const dia_resize *resize, int axis) {
    int64_t size = resize->axes[axis].out, most = dia_resize_max_taps(resize, axis);
    int32_t *first = dia_lower_alloc(lowering, 2 * size, sizeof *first);
    float *weights = dia_lower_alloc(lowering, size * most, sizeof *weights);
    double *exact = dia_lower_alloc(lowering, most, sizeof *exact);
    if (!first || !weights || !exact)
        return (dia_taps){0};
    int32_t *counts = first + size;
    for (int64_t i = 0, start; i < size; i++) {
        counts[i] = (int32_t)dia_resize_taps(resize, axis, i, &start, exact);
        first[i] = (int32_t)start;
        for (int t = 0; t < counts[i]; t++)
            weights[t * size + i] = (float)exact[t];
    }
    return (dia_taps){first, counts, weights, size, (int)most};
}

static void lower_blend(dia_lowering *lowering, const dia_resize *resize, const dia_cpu_view *to,
                        const dia_cpu_view *from) {
    dia_blend blend = {resize->mode == DIA_CUBIC ? "resize cubic" : "resize linear", *to, *from,
                       (float)resize->extrapolation};
    for (int axis = 0; axis < resize->rank; axis++)
        if (!dia_resize_keeps_axis(resize, axis))
            blend.taps[axis] = taps_of(lowering, resize, axis);
    dia_lower_blend(lowering, &blend);
}

bool dia_lower_resize(dia_lowering *lowering, const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    bool only_copies = resize.mode == DIA_NEAREST && !has_extrapolation(&resize);
    unsigned changed = 0;
    int64_t taps = 1;
    for (int axis = 0; axis < resize.rank; axis++) {
        changed |= (unsigned)!dia_resize_keeps_axis(&resize, axis) << axis;
        taps *= dia_resize_max_taps(&resize, axis);
    }
    if ((dia_node_input(node, 0)->dtype != DIA_F32 && !only_copies) || !dia_fits_tables(node) || taps > INT32_MAX)
        return false;
    /* A result that must end in ONNX's order is transposed while it is small. */
    bool leaves_larger = dia_lower_only_leaves(lowering, node->outputs[0]) &&
                         dia_tensor_count(dia_node_output(node, 0)) / 4 >= dia_tensor_count(dia_node_input(node, 0));
    int order[DIA_MAX_RANK];
    dia_cpu_view from = leaves_larger ? dia_lower_dense_input(lowering, node->inputs[0], NULL)
                                      : dia_lower_ordered_input(lowering, node->inputs[0], order);
    if (!changed) {
        dia_lower_alias(lowering, node->outputs[0], &from);
        return true;
    }
    dia_cpu_view to = dia_lower_output(lowering, node->outputs[0], leaves_larger ? NULL : order);
    if (resize.mode == DIA_NEAREST)
        lower_nearest(lowering, &resize, &to, &from);
    else
        lower_blend(lowering, &resize, &to, &from);
    return true;
}
