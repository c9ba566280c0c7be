#include "ops/resize.h"

bool dia_resize_keeps_axis(const dia_resize *resize, int axis) {
    const dia_resize_axis *a = &resize->axes[axis];
    return a->scale == 1 && a->roi_begin == 0 && a->roi_end == 1;
}

/* Nearest neighbours jump where a position is whole, so they divide in float32, as exporters do. */
static double unscaled(const dia_resize *resize, const dia_resize_axis *a, double position) {
    return resize->mode == DIA_NEAREST && a->in < 1 << 23 ? (float)(position / (float)a->scale) : position / a->scale;
}

static double source_position(const dia_resize *resize, const dia_resize_axis *a, double out) {
    double centred = unscaled(resize, a, out + 0.5) - 0.5, last = (double)(a->in - 1);
    /* Corners are those of the output as it is, and not of its length before rounding. */
    double steps = (double)(a->out - 1);
    switch (resize->transform) {
    case DIA_RESIZE_HALF_PIXEL_SYMMETRIC: return centred + (double)a->in / 2 * (1 - (double)a->out / a->length);
    case DIA_RESIZE_PYTORCH_HALF_PIXEL: return a->out > 1 ? centred : 0;
    case DIA_RESIZE_ALIGN_CORNERS: return a->out > 1 ? out * last / steps : 0;
    case DIA_RESIZE_ASYMMETRIC: return unscaled(resize, a, out);
    case DIA_RESIZE_TF_HALF_PIXEL_FOR_NN: return centred + 0.5;
    case DIA_RESIZE_TF_CROP_AND_RESIZE:
        return a->roi_begin * last + (a->roi_end - a->roi_begin) * (a->out > 1 ? out * last / steps : last / 2);
    default: return centred;
    }
}

static double rounded(dia_resize_rounding rounding, double position) {
    switch (rounding) {
    case DIA_RESIZE_ROUND_PREFER_CEIL: return floor(position + 0.5);
    case DIA_RESIZE_FLOOR: return floor(position);
    case DIA_RESIZE_CEIL: return ceil(position);
    default: return ceil(position - 0.5);
    }
}

/* Antialiasing widens the filter by the factor that the axis shrinks by. */
static double widening(const dia_resize *resize, const dia_resize_axis *a) {
    return resize->antialiases && a->scale < 1 && a->out ? 1 / a->scale : 1;
}

static double radius_of(const dia_resize *resize, const dia_resize_axis *a) {
    return (resize->mode == DIA_CUBIC ? 2 : 1) * widening(resize, a);
}

int64_t dia_resize_max_taps(const dia_resize *resize, int axis) {
    const dia_resize_axis *a = &resize->axes[axis];
    if (resize->mode == DIA_NEAREST || dia_resize_keeps_axis(resize, axis))
        return 1;
    return dia_min((int64_t)ceil(2 * radius_of(resize, a)), a->in);
}

/* A tap beyond an edge gives its weight to the edge, unless it is excluded. */
static int64_t filter_taps(const dia_resize *resize, int axis, double position, int64_t *first, double *weights) {
    const dia_resize_axis *a = &resize->axes[axis];
    double radius = radius_of(resize, a), width = widening(resize, a), sum = 0;
    int64_t low = (int64_t)floor(position - radius) + 1;
    int64_t high = dia_min((int64_t)ceil(position + radius), low + (int64_t)ceil(2 * radius)) - 1;
    *first = dia_clamp(low, 0, a->in - 1);
    int64_t count = dia_clamp(high, 0, a->in - 1) - *first + 1;
    memset(weights, 0, (size_t)count * sizeof *weights);
    for (int64_t i = low; i <= high; i++) {
        int64_t inside = dia_clamp(i, 0, a->in - 1);
        if (inside != i && resize->excludes_outside)
            continue;
        double weight = dia_interpolation_weight(resize->mode, ((double)i - position) / width, resize->cubic_a);
        weights[inside - *first] += weight;
        sum += weight;
    }
    for (int64_t i = 0; i < count && sum != 0; i++)
        weights[i] /= sum;
    return count;
}

int64_t dia_resize_taps(const dia_resize *resize, int axis, int64_t out, int64_t *first, double *weights) {
    const dia_resize_axis *a = &resize->axes[axis];
    *first = out;
    weights[0] = 1;
    if (dia_resize_keeps_axis(resize, axis))
        return 1;
    double position = source_position(resize, a, (double)out);
    *first = 0;
    if (resize->transform == DIA_RESIZE_TF_CROP_AND_RESIZE && !(position >= 0 && position <= (double)(a->in - 1)))
        return 0;
    if (resize->mode != DIA_NEAREST)
        return filter_taps(resize, axis, position, first, weights);
    *first = dia_clamp((int64_t)rounded(resize->rounding, position), 0, a->in - 1);
    return 1;
}

/* Past this length, float32 may round positions differently from one period to the next. */
enum { LONGEST_PERIODIC = 1 << 20 };

/* The largest numerator or denominator of a scale that is a fraction. */
enum { MOST_PARTS = 8 };

static bool steps_by_scale(const dia_resize *resize) {
    return resize->transform != DIA_RESIZE_ALIGN_CORNERS && resize->transform != DIA_RESIZE_TF_CROP_AND_RESIZE;
}

bool dia_resize_is_periodic(const dia_resize *resize, int axis) {
    const dia_resize_axis *a = &resize->axes[axis];
    return steps_by_scale(resize) && a->in && a->out && a->out <= LONGEST_PERIODIC && a->out % a->in == 0 &&
           a->scale * (double)a->in == (double)a->out;
}

int64_t dia_resize_repeats(const dia_resize *resize, int axis) {
    const dia_resize_axis *a = &resize->axes[axis];
    if (dia_resize_keeps_axis(resize, axis))
        return 1;
    if (resize->mode != DIA_NEAREST || !dia_resize_is_periodic(resize, axis))
        return 0;
    int64_t factor = a->out / a->in, last_of_first, first_of_second = 1;
    dia_resize_taps(resize, axis, factor - 1, &last_of_first, &(double){0});
    if (a->in > 1)
        dia_resize_taps(resize, axis, factor, &first_of_second, &(double){0});
    return last_of_first == 0 && first_of_second == 1 ? factor : 0;
}

/* An output's position lies among the inputs that it stands for, and the filter reaches a margin beyond them. */
dia_axis_rule dia_resize_axis_rule(const dia_resize *resize, int axis) {
    const dia_resize_axis *a = &resize->axes[axis];
    if (dia_resize_is_periodic(resize, axis)) {
        int64_t factor = a->out / a->in, margin = dia_resize_repeats(resize, axis) ? 0 : (int64_t)radius_of(resize, a);
        return (dia_axis_rule){axis, factor, -margin * factor, (2 * margin + 1) * factor, true};
    }
    if (dia_resize_keeps_axis(resize, axis))
        return dia_same_positions(axis);
    bool is_recentred = resize->transform == DIA_RESIZE_HALF_PIXEL_SYMMETRIC && fabs(a->length - (double)a->out) > 1e-3;
    if (!steps_by_scale(resize) || !a->out || dia_max(a->in, a->out) > LONGEST_PERIODIC)
        return (dia_axis_rule){DIA_NO_AXIS};
    /* A period gives `parts` outputs from `stride` inputs. */
    for (int64_t parts = 1; parts <= MOST_PARTS; parts++) {
        double stride = round((double)parts / a->scale);
        if (fabs(stride * a->scale / (double)parts - 1) > 1e-7 || (parts > 1 && (is_recentred || stride > MOST_PARTS)))
            continue;
        int64_t margin = (int64_t)ceil(radius_of(resize, a)) * parts;
        return (dia_axis_rule){axis, (int64_t)stride, -margin, (int64_t)stride + 2 * margin,
                               .parts = parts > 1 ? parts : 0};
    }
    return (dia_axis_rule){DIA_NO_AXIS};
}
