#include "cpu/kernels/kernels.h"

/* Enough sums to hide their latency, and a 3 by 3 kernel's. */
enum { TAPS_AT_ONCE = 9, FEW_TAPS = 4 };

INLINE void sum_taps(const dia_tap_sums *job, int64_t row, int64_t tap, int64_t channel, const int taps,
                     const int lanes) {
    int count = job->tap_count - tap < taps ? (int)(job->tap_count - tap) : taps;
    const float *x[TAPS_AT_ONCE], *dy = job->dy + job->dy_rows[row] + channel;
    vec sums[TAPS_AT_ONCE];
    UNROLLED (int t = 0; t < taps; t++) {
        x[t] = job->x + job->x_rows[row] + job->taps[tap + (t < count ? t : 0)] + channel;
        sums[t] = vec_splat(0);
    }
    const intptr_t x_step = job->x_step, dy_step = job->dy_step;
    for (intptr_t left = job->pixels, from = 0, at = 0; left; left--, from += x_step, at += dy_step) {
        vec factor = vec_load_upto(dy + at, lanes);
        UNROLLED (int t = 0; t < taps; t++)
            sums[t] = vec_fma(vec_load_upto(x[t] + from, lanes), factor, sums[t]);
    }
    float *totals = job->sums + tap * job->sum_step + channel;
    UNROLLED (int t = 0; t < taps; t++)
        if (t < count)
            vec_store_upto(totals + t * job->sum_step, vec_load_upto(totals + t * job->sum_step, lanes) + sums[t],
                           lanes);
}

/* A row goes through all channels while it is in the first-level cache. */
void KERNEL(tap_sums)(const dia_tap_sums *job) {
    const int64_t whole = job->channels - job->channels % LANES;
    for (int64_t row = 0; row < job->rows; row++) {
        for (int64_t channel = 0; channel < whole; channel += LANES) {
            int64_t tap = 0;
            for (; tap + FEW_TAPS < job->tap_count; tap += TAPS_AT_ONCE)
                sum_taps(job, row, tap, channel, TAPS_AT_ONCE, LANES);
            if (tap < job->tap_count)
                sum_taps(job, row, tap, channel, FEW_TAPS, LANES);
        }
        for (int64_t tap = 0; whole < job->channels && tap < job->tap_count; tap += FEW_TAPS)
            sum_taps(job, row, tap, whole, FEW_TAPS, (int)(job->channels - whole));
    }
}
