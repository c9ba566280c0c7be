#include "ops/window.h"

#include "ops/checks.h"

#include <string.h>

typedef enum auto_pad { NOT_SET, SAME_UPPER, SAME_LOWER, VALID } auto_pad;

/* Bounds every attribute, so that products with a tensor's sizes saturate at worst. */
enum { LARGEST = INT32_MAX };

dia_status dia_read_window_list(const dia_node *node, const char *name, int count, int64_t least, int64_t *values,
                                dia_error *error) {
    const dia_attribute *list = dia_find_attribute(node->attributes, name);
    if (!list || !list->count)
        return DIA_OK;
    if (list->count != count)
        return dia_fail(error, DIA_ERROR_SHAPE, "%s has %d values, expected %d for \"%s\" of shape %s", name,
                        list->count, count, node->inputs[0]->name, dia_shape_of(dia_node_input(node, 0)).text);
    for (int i = 0; i < count; i++) {
        values[i] = list->integers[i];
        if (values[i] < least || values[i] > LARGEST)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %s, expected values from %" PRId64 " to %d", name,
                            dia_list_text(list->integers, count).text, least, LARGEST);
    }
    return DIA_OK;
}

static dia_status read_kernel(const dia_node *node, const int64_t *kernel, int rank, int64_t *sizes, dia_error *error) {
    for (int i = 0; i < rank; i++)
        sizes[i] = kernel ? kernel[i] : 0;
    DIA_TRY(dia_read_window_list(node, "kernel_shape", rank, 1, sizes, error));
    for (int i = 0; i < rank; i++) {
        if (kernel && sizes[i] != kernel[i])
            return dia_fail(error, DIA_ERROR_SHAPE, "kernel_shape is %s, but the weight's kernel is %s",
                            dia_list_text(sizes, rank).text, dia_list_text(kernel, rank).text);
        if (sizes[i] < 1 || sizes[i] > LARGEST)
            return dia_fail(error, DIA_ERROR_SHAPE, "the kernel's shape is %s, expected sizes from 1 to %d",
                            dia_list_text(sizes, rank).text, LARGEST);
    }
    return DIA_OK;
}

static int64_t extent_of(const dia_window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

/* An odd total goes to the end for SAME_UPPER, and to the start otherwise. */
static void split_padding(dia_window *w, int axis, int64_t total, auto_pad mode) {
    w->pad_begin[axis] = total < 0 ? 0 : mode == SAME_UPPER ? total / 2 : total - total / 2;
    w->pad_end[axis] = total - w->pad_begin[axis];
}

static dia_status size_forward(const dia_node *node, bool is_pooling, auto_pad mode, dia_window *w, dia_error *error) {
    bool rounds_up = is_pooling && dia_int_attribute(node, "ceil_mode", 0) && mode == NOT_SET;
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int64_t in = w->in[axis], stride = w->stride[axis], extent = extent_of(w, axis);
        if (mode == SAME_UPPER || mode == SAME_LOWER)
            split_padding(w, axis, dia_max((dia_ceil_div(in, stride) - 1) * stride + extent - in, 0), mode);
        int64_t room = in + w->pad_begin[axis] + w->pad_end[axis] - extent;
        w->out[axis] = (rounds_up ? dia_ceil_div(room, stride) : dia_floor_div(room, stride)) + 1;
        /* Rounding up adds no window that would start in the end padding. */
        if (rounds_up && (w->out[axis] - 1) * stride >= in + w->pad_begin[axis])
            w->out[axis]--;
        if (w->out[axis] < (in > 0))
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "input \"%s\" of shape %s is too small: axis %d has %" PRId64
                            " positions with padding, and the kernel spans %" PRId64,
                            node->inputs[0]->name, dia_shape_of(dia_node_input(node, 0)).text,
                            axis - DIA_WINDOW_AXES + w->rank + 2, room + extent, extent);
    }
    return DIA_OK;
}

static dia_status size_transposed(const dia_node *node, auto_pad mode, dia_window *w, dia_error *error) {
    int first = DIA_WINDOW_AXES - w->rank;
    int64_t extra[DIA_WINDOW_AXES] = {0}, wanted[DIA_WINDOW_AXES + 2] = {0};
    DIA_TRY(dia_read_window_list(node, "output_padding", w->rank, 0, extra + first, error));
    const dia_attribute *shape = dia_find_attribute(node->attributes, "output_shape");
    bool has_shape = shape && shape->count;
    /* It may include N and C, which are not read. */
    int leading = has_shape && shape->count == w->rank + 2 ? 2 : 0;
    DIA_TRY(dia_read_window_list(node, "output_shape", w->rank + leading, leading ? -1 : 0,
                                 wanted + 2 + first - leading, error));
    for (int axis = first; axis < DIA_WINDOW_AXES; axis++) {
        if (extra[axis] >= dia_max(w->stride[axis], w->dilation[axis]))
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "output padding %s must be below the stride %s or the dilation %s",
                            dia_list_text(extra + first, w->rank).text, dia_list_text(w->stride + first, w->rank).text,
                            dia_list_text(w->dilation + first, w->rank).text);
        int64_t spread = dia_saturating_mul(w->in[axis] - 1, w->stride[axis]);
        if (spread > DIA_MAX_BYTES)
            return dia_fail(error, DIA_ERROR_LIMIT, "with stride %s, the output for shape %s is too large to address",
                            dia_list_text(w->stride + first, w->rank).text, dia_shape_of(dia_node_input(node, 0)).text);
        int64_t full = spread + extent_of(w, axis) + extra[axis];
        if (has_shape)
            split_padding(w, axis, full - wanted[axis + 2], mode);
        else if (mode == SAME_UPPER || mode == SAME_LOWER)
            split_padding(w, axis, full - spread - w->stride[axis], mode);
        w->out[axis] = full - w->pad_begin[axis] - w->pad_end[axis];
        if (w->out[axis] < 0)
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "padding takes %" PRId64 " of the %" PRId64 " positions on axis %d, for \"%s\" of shape %s",
                            full - w->out[axis], full, axis - first + 2, node->inputs[0]->name,
                            dia_shape_of(dia_node_input(node, 0)).text);
        w->pad_end[axis] -= extra[axis];
    }
    return DIA_OK;
}

dia_status dia_window_of(const dia_node *node, const int64_t *kernel, bool is_transposed, dia_window *window,
                         dia_error *error) {
    const dia_tensor *x = dia_node_input(node, 0);
    int rank = x->rank - 2, first = DIA_WINDOW_AXES - rank, mode = NOT_SET;
    *window = (dia_window){rank, is_transposed, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}, {0}};
    if (rank < 1 || rank > DIA_WINDOW_AXES)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected rank 3 to 5",
                        node->inputs[0]->name, dia_shape_of(x).text);
    memcpy(window->in + first, x->shape + 2, (size_t)rank * sizeof *x->shape);
    DIA_TRY(read_kernel(node, kernel, rank, window->kernel + first, error));
    DIA_TRY(dia_read_window_list(node, "strides", rank, 1, window->stride + first, error));
    DIA_TRY(dia_read_window_list(node, "dilations", rank, 1, window->dilation + first, error));
    if (*dia_text_attribute(node, "auto_pad", ""))
        DIA_TRY(dia_check_word(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID", &mode, error));
    int64_t pads[2 * DIA_WINDOW_AXES] = {0};
    if (mode == NOT_SET)
        DIA_TRY(dia_read_window_list(node, "pads", 2 * rank, 0, pads, error));
    for (int i = 0; i < rank; i++) {
        window->pad_begin[first + i] = pads[i];
        window->pad_end[first + i] = pads[rank + i];
    }
    return is_transposed ? size_transposed(node, mode, window, error)
                         : size_forward(node, !kernel, mode, window, error);
}

dia_status dia_set_window_output(const dia_call *call, int index, dia_dtype dtype, int64_t channels,
                                 const dia_window *window) {
    int64_t shape[DIA_MAX_RANK] = {call->inputs[0].shape[0], channels};
    memcpy(shape + 2, window->out + DIA_WINDOW_AXES - window->rank, (size_t)window->rank * sizeof *shape);
    return dia_set_output(call, index, dtype, window->rank + 2, shape);
}

dia_tensor dia_as_volume(const dia_tensor *tensor) {
    dia_tensor volume = *tensor;
    volume.rank = DIA_WINDOW_AXES + 2;
    for (int axis = 2, own = tensor->rank - DIA_WINDOW_AXES; axis < volume.rank; axis++, own++) {
        volume.shape[axis] = own >= 2 ? tensor->shape[own] : 1;
        volume.strides[axis] = own >= 2 ? tensor->strides[own] : 0;
    }
    return volume;
}
