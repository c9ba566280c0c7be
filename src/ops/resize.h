#ifndef DIA_OPS_RESIZE_H
#define DIA_OPS_RESIZE_H

#include "graph/axes.h"
#include "ops/interpolation.h"

typedef enum dia_resize_transform {
    DIA_RESIZE_HALF_PIXEL,
    DIA_RESIZE_HALF_PIXEL_SYMMETRIC,
    DIA_RESIZE_PYTORCH_HALF_PIXEL,
    DIA_RESIZE_ALIGN_CORNERS,
    DIA_RESIZE_ASYMMETRIC,
    DIA_RESIZE_TF_CROP_AND_RESIZE,
    DIA_RESIZE_TF_HALF_PIXEL_FOR_NN
} dia_resize_transform;

typedef enum dia_resize_rounding {
    DIA_RESIZE_ROUND_PREFER_FLOOR,
    DIA_RESIZE_ROUND_PREFER_CEIL,
    DIA_RESIZE_FLOOR,
    DIA_RESIZE_CEIL
} dia_resize_rounding;

typedef struct dia_resize_axis {
    int64_t in, out;
    double scale, length; /* `length` is in * scale, before it is rounded to `out` */
    double roi_begin, roi_end;
} dia_resize_axis;

/* The geometry of a Resize, for every back end. It is separable: each axis has its own taps. */
typedef struct dia_resize {
    dia_interpolation mode;
    dia_resize_transform transform;
    dia_resize_rounding rounding;
    bool antialiases, excludes_outside;
    double cubic_a, extrapolation;
    int rank;
    dia_resize_axis axes[DIA_MAX_RANK];
} dia_resize;

dia_resize dia_resize_of(const dia_node *node);

/* Whether output i along the axis is simply input i. */
bool dia_resize_keeps_axis(const dia_resize *resize, int axis);

/* Whether the axis grows by a whole factor, and all inputs away from the edges are treated alike. */
bool dia_resize_is_periodic(const dia_resize *resize, int axis);

/* f if output i along the axis is input i / f, rounded down, and otherwise 0. */
int64_t dia_resize_repeats(const dia_resize *resize, int axis);

/* The axis has a rule if it grows or shrinks by a whole factor, or by a simple fraction. */
dia_axis_rule dia_resize_axis_rule(const dia_resize *resize, int axis);

/* The most taps that an output has along the axis. */
int64_t dia_resize_max_taps(const dia_resize *resize, int axis);

/* Output `out` along the axis is the sum of weights[t] x[*first + t]. Returns the number of taps,
 * all inside the input, or 0 where the result is `extrapolation`. */
int64_t dia_resize_taps(const dia_resize *resize, int axis, int64_t out, int64_t *first, double *weights);

#endif
