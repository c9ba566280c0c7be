#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"
#include "ops/suppression.h"

/* Lanes past `count` load as an empty box, which overlaps nothing. */
INLINE bool any_overlaps(const float *box, const float *others, int64_t step, int64_t count, float threshold) {
    vec sides[2];
    UNROLLED (int axis = 0; axis < 2; axis++) {
        int low = DIA_BOX_TOP + axis, high = DIA_BOX_BOTTOM + axis;
        sides[axis] = vec_min(vec_splat(box[high]), vec_load_upto(others + high * step, count)) -
                      vec_max(vec_splat(box[low]), vec_load_upto(others + low * step, count));
    }
    vec shared = sides[0] * sides[1], areas = box[DIA_BOX_AREA] + vec_load_upto(others + DIA_BOX_AREA * step, count);
    return vec_any((sides[0] > 0) & (sides[1] > 0) & (shared / (areas - shared) > threshold));
}

bool KERNEL(overlaps)(const float *box, const float *others, int64_t step, int64_t count, float threshold) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        if (any_overlaps(box, others + i, step, LANES, threshold))
            return true;
    return i < count && any_overlaps(box, others + i, step, count - i, threshold);
}
