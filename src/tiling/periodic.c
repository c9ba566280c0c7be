/* A constant along a spatial axis tells a window's positions apart, unless it repeats: as the weights of a spelled-out
 * interpolation do, or away from its ends the mask of shifted windows and the envelope of an inverse STFT. */

#include "tensor/element.h"
#include "tensor/view.h"
#include "tiling/trace.h"

#include <math.h>
#include <string.h>

enum { DEEPEST = 6 };

/* Weights that are computed from float32 positions repeat only to this share of their spread. */
#define ROUNDING (1.0 / 128)

/* A dense constant as [outer, count, inner]. */
typedef struct slices {
    const dia_tensor *tensor;
    int64_t outer, count, inner;
} slices;

static slices slices_of(const dia_tensor *tensor, int axis, int64_t count, int64_t inner) {
    inner *= dia_shape_product(tensor, axis + 1, tensor->rank);
    return (slices){tensor, dia_tensor_count(tensor) / (count * inner), count, inner};
}

/* The largest difference between two slices. */
static double distance(const slices *s, int64_t first, int64_t second) {
    double most = 0;
    for (int64_t o = 0; o < s->outer; o++) {
        int64_t a = (o * s->count + first) * s->inner, b = (o * s->count + second) * s->inner;
        size_t bytes = (size_t)s->inner * dia_dtype_size(s->tensor->dtype);
        if (memcmp(dia_address(s->tensor, a), dia_address(s->tensor, b), bytes) == 0)
            continue;
        for (int64_t i = 0; i < s->inner; i++) {
            double difference = fabs(dia_get_real(s->tensor, a + i) - dia_get_real(s->tensor, b + i));
            most = difference <= most ? most : isnan(difference) ? INFINITY : difference;
        }
    }
    return most;
}

/* The positions around the middle that repeat the period there. */
static void find_run(const slices *s, int64_t period, int64_t *begin, int64_t *end) {
    int64_t middle = (s->count - period) / 2;
    double tolerance = 0;
    for (int64_t i = 1; i < period; i++)
        tolerance = fmax(tolerance, ROUNDING * distance(s, middle, middle + i));
    tolerance = isfinite(tolerance) ? tolerance : 0;
    for (*begin = middle; *begin > 0; --*begin)
        if (distance(s, *begin - 1, middle + period - 1 - (middle - *begin) % period) > tolerance)
            break;
    for (*end = middle + period; *end < s->count; ++*end)
        if (distance(s, *end, middle + (*end - middle) % period) > tolerance)
            break;
}

/* Whether a value is the same all along an axis, as a noise level is that was spread over the picture. */
static bool is_uniform(const dia_value *value, int axis, int depth) {
    const dia_tensor *tensor = &value->tensor;
    if (axis < 0 || tensor->shape[axis] == 1 || !dia_tensor_count(tensor))
        return true;
    if (tensor->data) {
        slices s = slices_of(tensor, axis, tensor->shape[axis], 1);
        int64_t begin, end;
        find_run(&s, 1, &begin, &end);
        return end - begin == s.count;
    }
    const dia_node *node = value->producer;
    if (!node || node->op->axes != dia_broadcast_axes || !depth)
        return false;
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *input = node->inputs[i];
        if (input && !dia_decides_shape(node, i) &&
            !is_uniform(input, axis - tensor->rank + input->tensor.rank, depth - 1))
            return false;
    }
    return true;
}

void dia_meet_constant(dia_track *track, const dia_value *value, int axis, int64_t period) {
    if (!value->tensor.data || 2 * period > track->count) {
        track->is_unbounded |= !is_uniform(value, axis, DEEPEST);
        return;
    }
    slices s = slices_of(&value->tensor, axis, track->count, track->inner);
    int64_t begin, end;
    find_run(&s, period, &begin, &end);
    track->is_unbounded |= end - begin < dia_max(s.count / 2, 2 * period);
    track->begin = dia_max(track->begin, begin);
    track->end = dia_min(track->end, end);
}
