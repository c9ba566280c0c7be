#ifndef DIA_OPS_WINDOW_H
#define DIA_OPS_WINDOW_H

#include "graph/axes.h"

enum { DIA_WINDOW_AXES = 3 };

/* The geometry of a convolution or pooling, for every back end.
 *
 * It always has three axes: a node with fewer has leading ones of size 1. Along each, tap t joins
 *   output o to input  o * stride + t * dilation - pad_begin,  or, if transposed,
 *   input i  to output i * stride + t * dilation - pad_begin.
 * In a transposed window the pads may be negative, and `pad_end` has the output padding taken off.
 */
typedef struct dia_window {
    int rank; /* the node's own spatial axes */
    bool is_transposed;
    int64_t in[DIA_WINDOW_AXES], out[DIA_WINDOW_AXES], kernel[DIA_WINDOW_AXES];
    int64_t stride[DIA_WINDOW_AXES], dilation[DIA_WINDOW_AXES];
    int64_t pad_begin[DIA_WINDOW_AXES], pad_end[DIA_WINDOW_AXES];
} dia_window;

#define DIA_WINDOW_ATTRIBUTES "auto_pad:s kernel_shape:I strides:I dilations:I pads:I"

/* Reads those attributes, `ceil_mode`, and if transposed `output_padding` and `output_shape`, for
 * input 0 as [N, C, ...]. `kernel` holds the weight's spatial sizes, or is NULL for a pooling. */
dia_status dia_window_of(const dia_node *node, const int64_t *kernel, bool is_transposed, dia_window *window,
                         dia_error *error);

/* Reads one such list, of `count` values from `least` to INT32_MAX, over the defaults in `values`. */
dia_status dia_read_window_list(const dia_node *node, const char *name, int count, int64_t least, int64_t *values,
                                dia_error *error);

/* Sets output `index` to [N, channels, out...]. */
dia_status dia_set_window_output(const dia_call *call, int index, dia_dtype dtype, int64_t channels,
                                 const dia_window *window);

/* Sets the rules of the spatial axes of [N, C, ...]. */
static inline void dia_window_axes(const dia_window *w, dia_axis_rule *rules) {
    for (int axis = 2, i = DIA_WINDOW_AXES - w->rank; i < DIA_WINDOW_AXES; axis++, i++)
        rules[axis] = (dia_axis_rule){axis, w->stride[i], -w->pad_begin[i], (w->kernel[i] - 1) * w->dilation[i] + 1,
                                      w->is_transposed};
}

/* [N, C, ...] as [N, C, D, H, W], to match a window's axes. */
dia_tensor dia_as_volume(const dia_tensor *tensor);

static inline int64_t dia_volume(const int64_t *sizes) {
    return sizes[0] * sizes[1] * sizes[2];
}

#endif
