#include "cpu/kernels/kernels.h"

enum { TAPS_AT_ONCE = 5 };

INLINE void sum_taps(const dia_tap_sums *job, int64_t tap, int64_t channel, const int lanes) {
    int count = job->tap_count - tap < TAPS_AT_ONCE ? (int)(job->tap_count - tap) : TAPS_AT_ONCE;
    const float *x[TAPS_AT_ONCE];
    vec sums[TAPS_AT_ONCE];
    UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++) {
        x[t] = job->x + job->taps[tap + (t < count ? t : 0)] + channel;
        sums[t] = vec_splat(0);
    }
    for (int64_t r = 0; r < job->rows; r++) {
        int64_t from = job->x_rows[r], at = job->dy_rows[r] + channel;
        for (int64_t p = 0; p < job->pixels; p++, from += job->x_step, at += job->dy_step) {
            vec dy = vec_load_upto(job->dy + at, lanes);
            UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++)
                sums[t] = vec_fma(vec_load_upto(x[t] + from, lanes), dy, sums[t]);
        }
    }
    UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++) {
        float *total = job->sums + (tap + (t < count ? t : 0)) * job->sum_step + channel;
        if (t < count)
            vec_store_upto(total, vec_load_upto(total, lanes) + sums[t], lanes);
    }
}

void KERNEL(tap_sums)(const dia_tap_sums *job) {
    for (int64_t channel = 0; channel < job->channels; channel += LANES)
        for (int64_t tap = 0; tap < job->tap_count; tap += TAPS_AT_ONCE) {
            if (channel + LANES <= job->channels)
                sum_taps(job, tap, channel, LANES);
            else
                sum_taps(job, tap, channel, (int)(job->channels - channel));
        }
}
