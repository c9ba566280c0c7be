#include "ops/resize.h"

#include "ops/checks.h"

enum { ROI = 1, SCALES, SIZES };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

/* The axes that roi, scales and sizes speak of. */
typedef struct axis_list {
    int count;
    dia_resize_axis *axes[DIA_MAX_RANK];
} axis_list;

/* An empty tensor stands for an omitted input. */
static const dia_tensor *given(const dia_node *node, int input) {
    const dia_tensor *tensor = dia_node_input(node, input);
    return tensor && dia_tensor_count(tensor) ? tensor : NULL;
}

static dia_status check_count(const dia_node *node, int input, int count, dia_error *error) {
    const dia_tensor *tensor = dia_node_input(node, input);
    if (dia_tensor_count(tensor) == count)
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected %d values for \"%s\" of shape %s",
                    node->inputs[input]->name, dia_shape_of(tensor).text, count, node->inputs[0]->name,
                    dia_shape_of(dia_node_input(node, 0)).text);
}

static dia_status read_modes(const dia_node *node, dia_resize *resize, dia_error *error) {
    int mode = 0, transform = 0, rounding = 0;
    DIA_TRY(dia_check_word(node, "mode", "nearest linear cubic", &mode, error));
    DIA_TRY(dia_check_word(node, "coordinate_transformation_mode",
                           "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                           "tf_crop_and_resize tf_half_pixel_for_nn",
                           &transform, error));
    DIA_TRY(dia_check_word(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil", &rounding, error));
    *resize = (dia_resize){.mode = (dia_interpolation)mode,
                           .transform = (dia_resize_transform)transform,
                           .rounding = (dia_resize_rounding)rounding,
                           .antialiases = dia_int_attribute(node, "antialias", 0),
                           .excludes_outside = dia_int_attribute(node, "exclude_outside", 0),
                           .cubic_a = dia_real_attribute(node, "cubic_coeff_a", -0.75),
                           .extrapolation = dia_real_attribute(node, "extrapolation_value", 0)};
    return DIA_OK;
}

static dia_status read_axes(const dia_node *node, dia_resize *resize, axis_list *list, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, 0);
    const dia_attribute *axes = dia_find_attribute(node->attributes, "axes");
    list->count = resize->rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) {
        resize->axes[axis] = (dia_resize_axis){x->shape[axis], x->shape[axis], 1, (double)x->shape[axis], 0, 1};
        list->axes[axis] = &resize->axes[axis];
    }
    for (int i = 0, axis = 0, seen = 0; axes && i < axes->count; seen |= 1 << axis, list->count = ++i) {
        DIA_TRY(dia_check_axis(axes->integers[i], x->rank, &axis, error));
        if (seen >> axis & 1)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "axes names axis %d twice", axis);
        list->axes[i] = &resize->axes[axis];
    }
    return DIA_OK;
}

static dia_status set_length(dia_resize_axis *a, double scale, double length, double rounding, dia_error *error) {
    if (!(length <= (double)DIA_MAX_BYTES))
        return dia_fail(error, DIA_ERROR_LIMIT, "scale %g makes an axis of %" PRId64 " too large to address", scale,
                        a->in);
    a->scale = scale;
    a->length = length;
    a->out = (int64_t)(length + rounding);
    return DIA_OK;
}

static dia_status read_scales(const dia_node *node, const axis_list *list, dia_error *error) {
    DIA_TRY(check_count(node, SCALES, list->count, error));
    for (int i = 0; i < list->count; i++) {
        dia_resize_axis *a = list->axes[i];
        double scale = dia_get_real(dia_node_input(node, SCALES), i), length = scale * (double)a->in;
        if (!(scale > 0))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "scale %d is %g, expected a value above 0", i, scale);
        /* Scales are float32, in which 10 x 0.7 is 7. */
        DIA_TRY(set_length(a, scale, length < 0x1p23 ? (float)length : length, 0, error));
    }
    return DIA_OK;
}

static dia_status read_sizes(const dia_node *node, const axis_list *list, dia_error *error) {
    int policy = STRETCH;
    DIA_TRY(dia_check_word(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller", &policy, error));
    DIA_TRY(check_count(node, SIZES, list->count, error));
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < list->count; i++) {
        dia_resize_axis *a = list->axes[i];
        int64_t size = dia_get_int(dia_node_input(node, SIZES), i);
        if (size < 0 || (size && !a->in))
            return dia_fail(error, DIA_ERROR_SHAPE, "an axis of size %" PRId64 " cannot be resized to %" PRId64, a->in,
                            size);
        DIA_TRY(set_length(a, a->in ? (double)size / (double)a->in : 1, (double)size, 0, error));
        common = policy == NOT_LARGER ? fmin(common, a->scale) : fmax(common, a->scale);
    }
    for (int i = 0; policy != STRETCH && i < list->count; i++)
        DIA_TRY(set_length(list->axes[i], common, common * (double)list->axes[i]->in, 0.5, error));
    return DIA_OK;
}

static dia_status read_resize(const dia_node *node, dia_resize *resize, dia_error *error) {
    axis_list list = {0};
    DIA_TRY(read_modes(node, resize, error));
    DIA_TRY(read_axes(node, resize, &list, error));
    const dia_tensor *roi = resize->transform == DIA_RESIZE_TF_CROP_AND_RESIZE ? given(node, ROI) : NULL;
    if (roi)
        DIA_TRY(check_count(node, ROI, 2 * list.count, error));
    for (int i = 0; roi && i < list.count; i++) {
        list.axes[i]->roi_begin = dia_get_real(roi, i);
        list.axes[i]->roi_end = dia_get_real(roi, list.count + i);
    }
    if (!given(node, SCALES) == !given(node, SIZES))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected either scales or sizes, found %s",
                        given(node, SIZES) ? "both" : "neither");
    return given(node, SIZES) ? read_sizes(node, &list, error) : read_scales(node, &list, error);
}

dia_resize dia_resize_of(const dia_node *node) {
    dia_resize resize = {0};
    read_resize(node, &resize, NULL);
    return resize;
}

static dia_status infer(const dia_call *call) {
    dia_resize resize;
    int64_t shape[DIA_MAX_RANK] = {0};
    DIA_TRY(read_resize(call->node, &resize, call->error));
    for (int axis = 0; axis < resize.rank; axis++)
        shape[axis] = resize.axes[axis].out;
    return dia_set_output(call, 0, call->inputs[0].dtype, resize.rank, shape);
}

static dia_status reference(const dia_call *call) {
    const dia_tensor *y = &call->outputs[0];
    dia_resize resize = dia_resize_of(call->node);
    dia_neighbourhood around = {.weights = {call->scratch}};
    for (int axis = 1; axis < y->rank; axis++)
        around.weights[axis] = around.weights[axis - 1] + dia_resize_max_taps(&resize, axis - 1);
    int64_t index[DIA_MAX_RANK] = {0}, place = 0;
    do {
        /* Only the last axis has moved, and those that it carried into. */
        for (int axis = y->rank - 1; axis >= 0; axis--) {
            around.counts[axis] =
                dia_resize_taps(&resize, axis, index[axis], &around.first[axis], around.weights[axis]);
            if (index[axis])
                break;
        }
        dia_interpolate(y, place++, call->inputs, &around, resize.extrapolation);
    } while (dia_next_index(index, y->shape, y->rank));
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    int64_t taps = 0;
    for (int axis = 0; axis < resize.rank; axis++)
        taps += dia_resize_max_taps(&resize, axis);
    return taps * (int64_t)sizeof(double);
}

/* One pass for each axis that blends. */
static double flops(const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    double taps = 0;
    for (int axis = 0; resize.mode != DIA_NEAREST && axis < resize.rank; axis++)
        taps += dia_resize_keeps_axis(&resize, axis) ? 0 : (double)dia_resize_max_taps(&resize, axis);
    return dia_node_output(node, 0) ? 2 * taps * (double)dia_tensor_count(dia_node_output(node, 0)) : 0;
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)output, (void)input;
    dia_resize resize = dia_resize_of(node);
    for (int axis = 0; axis < resize.rank; axis++)
        rules[axis] = dia_resize_axis_rule(&resize, axis);
}

const dia_operator dia_op_resize = {
    "Resize",
    1,
    4,
    1,
    "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i extrapolation_value:f "
    "keep_aspect_ratio_policy:s mode:s nearest_mode:s",
    .shape_inputs = 1 << ROI | 1 << SCALES | 1 << SIZES,
    .flags = DIA_RUNS_IN_BANDS | DIA_BLENDS | DIA_KEEPS_CHANNELS,
    .infer = infer,
    .reference = reference,
    .scratch = scratch,
    .flops = flops,
    .gradient = DIA_IF_TRAINING(dia_separable_gradient),
    .axes = axis_rules,
};
