#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

#include <math.h>

enum { POINTS = DIA_TILE_POINTS };

#define ONE_AWAY(i) ((i) ^ 1)
#define TWO_AWAY(i) ((i) ^ 2)
#define FOUR_AWAY(i) ((i) ^ 4)
#define EIGHT_AWAY(i) ((i) ^ 8)

/* In every lane. */
INLINE vec largest_lane(vec v) {
    v = vec_max(v, __builtin_shufflevector(v, v, EACH_LANE(ONE_AWAY)));
    v = vec_max(v, __builtin_shufflevector(v, v, EACH_LANE(TWO_AWAY)));
#if LANES > 4
    v = vec_max(v, __builtin_shufflevector(v, v, EACH_LANE(FOUR_AWAY)));
#endif
#if LANES > 8
    v = vec_max(v, __builtin_shufflevector(v, v, EACH_LANE(EIGHT_AWAY)));
#endif
    return v;
}

static __attribute__((noinline)) bool is_large_enough(const float *probe, int64_t channels, const dia_tile_screen *s,
                                                      float least) {
    ivec has_number = {0};
    for (int slice = 0; slice < s->slices; slice++)
        for (int64_t c = 0; c < channels; c += LANES) {
            vec size = vec_abs(vec_load_upto(probe + slice * s->slice_step + c, channels - c));
            if (vec_any(size >= least))
                return true;
            has_number |= size > 0;
        }
    return least <= DIA_SIZE_OF_ZEROS && !vec_any(has_number);
}

/* As a rule a probe's first `lanes` channels settle it. */
INLINE int64_t find_suspect(const dia_tile *t, const dia_tile_screen *s, int64_t n, const bool is_flat,
                            const int64_t lanes) {
    const int64_t right = (POINTS - 1) * DIA_BLOCK_WORDS, down = (POINTS - 1) * s->row_step;
    for (; n < t->count; n++) {
        const float *points = t->points + n * t->points_advance;
        const int64_t *probe = s->probes, start = t->start + n * t->pixels_advance;
        vec level = vec_splat(0), total = level; /* only the total is sure to keep a NaN */
        for (int64_t filter = 0; filter < s->filter_count; filter++)
            for (int64_t c = 0, block = s->filters[filter]; c < t->channels; c += LANES) {
                const float *corner = points + block + (c & (DIA_BLOCK_WORDS - 1));
                vec sum = vec_abs(vec_load(corner)) + vec_abs(vec_load(corner + right));
                if (!is_flat)
                    sum += vec_abs(vec_load(corner + down)) + vec_abs(vec_load(corner + down + right));
                level = vec_max(level, sum);
                total += sum;
                block += (c + LANES) & (DIA_BLOCK_WORDS - 1) ? 0 : s->block_step;
            }
        if (vec_any(~(total < DIA_OUTLIER_SIZE)))
            return n;
        vec least = largest_lane(level) * (1 / DIA_OUTLIER_RATIO);
        do {
            const float *pixel = t->pixels + (start + *probe);
            if (__builtin_expect(!vec_any(vec_abs(vec_load_upto(pixel, lanes)) >= least), 0) &&
                !is_large_enough(pixel, t->channels, s, least[0]))
                return n;
        } while (++probe < s->probes + s->probe_count);
    }
    return n;
}

int64_t KERNEL(screen_tiles)(const dia_tile *tile, const dia_tile_screen *screen, int64_t first) {
    if (tile->channels < LANES)
        return find_suspect(tile, screen, first, tile->is_flat, tile->channels);
    return tile->is_flat ? find_suspect(tile, screen, first, true, LANES)
                         : find_suspect(tile, screen, first, false, LANES);
}

void KERNEL(tile_peaks)(const dia_tile *tile, float *peaks) {
    memset(peaks, 0, sizeof *peaks * POINTS * POINTS);
    for (int i = tile->inside.begin[0]; i < tile->inside.end[0]; i++)
        for (int j = tile->inside.begin[1]; j < tile->inside.end[1]; j++) {
            const float *pixel = tile->pixels + (tile->start + i * tile->steps[0] + j * tile->steps[1]);
            vec peak = vec_splat(0);
            ivec is_wild = {0};
            for (int64_t c = 0; c < tile->channels; c += LANES) {
                vec size = vec_abs(vec_load_upto(pixel + c, tile->channels - c));
                peak = vec_max(peak, size);
                is_wild |= size != size;
            }
            peaks[i * POINTS + j] = vec_any(is_wild) ? INFINITY : largest_lane(peak)[0];
        }
}
