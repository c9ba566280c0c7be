#include "cpu/kernels/fold.h"

/* Up to LANES floats that lie `step` apart. */
INLINE vec load_spaced(const float *x, int64_t step, int64_t count) {
    if (step == 1)
        return vec_load_upto(x, count);
    if (step == 2 && 2 * count > LANES)
        return vec_evens(vec_load(x), vec_load_part(x + LANES, (int)(2 * count - 1 - LANES)));
    if (step == 2)
        return vec_evens(vec_load_part(x, (int)(2 * count - 1)), vec_splat(0));
    vec v = vec_splat(0);
    UNROLLED (int lane = 0; lane < LANES; lane++)
        v[lane] = x[(lane < count ? lane : 0) * step];
    return v;
}

/* Where `ways` vectors of outputs lie: those of x and y are so far apart, and x's lanes `lane_step`. */
typedef struct tile {
    int ways;
    int64_t x_apart, y_apart, lane_step, lanes;
} tile;

INLINE void pool_tile(const dia_fold_kind kind, const dia_pooling_run *run, float *y, const float *x, const tile t) {
    vec totals[FOLD_WAYS];
    UNROLLED (int way = 0; way < t.ways; way++)
        totals[way] = fold_start(kind);
    for (int64_t i = 0; i < run->taps[0]; i++)
        for (int64_t j = 0; j < run->taps[1]; j++)
            for (int64_t k = 0; k < run->taps[2]; k++) {
                const float *tap = x + i * run->tap_steps[0] + j * run->tap_steps[1] + k * run->tap_steps[2];
                UNROLLED (int way = 0; way < t.ways; way++)
                    totals[way] = fold_in(kind, totals[way], load_spaced(tap + way * t.x_apart, t.lane_step, t.lanes));
            }
    UNROLLED (int way = 0; way < t.ways; way++)
        vec_store_upto(y + way * t.y_apart, kind == DIA_FOLD_MAX ? totals[way] : totals[way] * run->scale, t.lanes);
}

/* Lanes are channels. */
INLINE void pool_pixels(const dia_fold_kind kind, const dia_pooling_run *run, int64_t pixel, const int ways) {
    const float *x = run->x + pixel * run->x_step;
    float *y = run->y + pixel * run->y_step;
    int64_t c = 0;
    for (; c + LANES <= run->channels; c += LANES)
        pool_tile(kind, run, y + c, x + c, (tile){ways, run->x_step, run->y_step, 1, LANES});
    if (c < run->channels)
        pool_tile(kind, run, y + c, x + c, (tile){ways, run->x_step, run->y_step, 1, run->channels - c});
}

/* Lanes are pixels. */
INLINE void pool_plane(const dia_fold_kind kind, const dia_pooling_run *run, const int64_t step, const int ways) {
    int64_t p = 0;
    for (; ways > 1 && p + (int64_t)ways * LANES <= run->pixels; p += (int64_t)ways * LANES)
        pool_tile(kind, run, run->y + p, run->x + p * step, (tile){ways, LANES * step, LANES, step, LANES});
    for (; p < run->pixels; p += LANES)
        pool_tile(kind, run, run->y + p, run->x + p * step,
                  (tile){1, 0, 0, step, run->pixels - p < LANES ? run->pixels - p : LANES});
}

INLINE void pool(const dia_fold_kind kind, dia_pooling_run run) {
    if (run.channels > 1 || run.y_step != 1 || run.pixels == 1) {
        int64_t p = 0;
        for (; p + FOLD_WAYS <= run.pixels; p += FOLD_WAYS)
            pool_pixels(kind, &run, p, FOLD_WAYS);
        for (; p < run.pixels; p++)
            pool_pixels(kind, &run, p, 1);
    } else if (run.x_step == 1) {
        pool_plane(kind, &run, 1, FOLD_WAYS);
    } else if (run.x_step == 2) {
        pool_plane(kind, &run, 2, FOLD_WAYS);
    } else {
        pool_plane(kind, &run, run.x_step, 1);
    }
}

void KERNEL(pool_run)(const dia_pooling_run *run) {
    if (run->takes_max)
        pool(DIA_FOLD_MAX, *run);
    else
        pool(DIA_FOLD_SUM, *run);
}
