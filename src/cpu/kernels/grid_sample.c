#include "cpu/kernels/kernels.h"

/* The two neighbours of each point along an axis. One that is outside lies at the edge. */
typedef struct neighbours {
    ivec offsets[2], counts[2]; /* `counts` is false for a zero, and for a weight of zero */
    vec weights[2];
} neighbours;

INLINE neighbours neighbours_of(const dia_bilinear_samples *s, int axis, vec coordinate) {
    int32_t last = s->sizes[axis] - 1;
    float middle = (float)last / 2, beyond = s->has_zeros ? 2 : 0;
    vec position = s->is_in_pixels
                       ? coordinate
                       : vec_fma(coordinate, vec_splat(s->aligns_corners ? middle : middle + 0.5F), vec_splat(middle));
    ivec is_number = (position >= 0) | (position < 0);
    position = vec_select(is_number, vec_min(vec_max(position, vec_splat(-beyond)), vec_splat((float)last + beyond)),
                          vec_splat(0));
    ivec low = __builtin_convertvector(position, ivec);
    low += __builtin_convertvector(low, vec) > position;
    vec fraction = position - __builtin_convertvector(low, vec);
    neighbours n = {.weights = {1 - fraction, fraction}};
    UNROLLED (int side = 0; side < 2; side++) {
        ivec at = low + side, is_past = at > last, is_inside = (at >= 0) & ~is_past;
        n.offsets[side] = ((at & is_inside) | (last & is_past)) * s->steps[axis];
        n.counts[side] = is_inside & is_number & (n.weights[side] != 0);
    }
    return n;
}

typedef struct corners {
    ivec offsets[4], counts[4];
    vec weights[4];
} corners;

static void blend_channels(const dia_bilinear_samples *s, const corners *k, float *y, int64_t points) {
    for (int64_t p = 0; p < points; p++)
        for (int64_t c = 0; c < s->channels; c += LANES) {
            vec sum = vec_splat(0);
            UNROLLED (int i = 0; i < 4; i++)
                if (k->counts[i][p])
                    sum = vec_fma(vec_splat(k->weights[i][p]),
                                  vec_load_upto(s->x + k->offsets[i][p] + c, s->channels - c), sum);
            vec_store_upto(y + p * s->y.row_step + c, sum, s->channels - c);
        }
}

static void blend_points(const dia_bilinear_samples *s, const corners *k, float *y, int64_t points) {
    for (int64_t c = 0; c < s->channels; c++) {
        const float *x = s->x + c * s->channel_step;
        vec sum = vec_splat(0);
#define CORNER(lane) x[k->offsets[i][lane]]
        for (int i = 0; i < 4; i++)
            sum = vec_fma(k->weights[i], (vec)((ivec)(vec){EACH_LANE(CORNER)} & k->counts[i]), sum);
        vec_store_upto(y + c * s->y.column_step, sum, points);
    }
}

void KERNEL(sample_bilinear)(const dia_bilinear_samples *samples) {
    for (int64_t p = 0; p < samples->points; p += LANES) {
        int64_t points = samples->points - p < LANES ? samples->points - p : LANES;
        vec low = vec_load_upto(samples->grid + 2 * p, 2 * points);
        vec high = 2 * points > LANES ? vec_load_upto(samples->grid + 2 * p + LANES, 2 * points - LANES) : low;
        neighbours across = neighbours_of(samples, 0, vec_evens(low, high)),
                   down = neighbours_of(samples, 1, vec_odds(low, high));
        corners k;
        UNROLLED (int i = 0; i < 4; i++) {
            k.offsets[i] = down.offsets[i / 2] + across.offsets[i % 2];
            k.counts[i] = down.counts[i / 2] & across.counts[i % 2];
            k.weights[i] = down.weights[i / 2] * across.weights[i % 2];
        }
        (samples->y.row_step == 1 ? blend_points : blend_channels)(samples, &k,
                                                                   samples->y.data + p * samples->y.row_step, points);
    }
}
