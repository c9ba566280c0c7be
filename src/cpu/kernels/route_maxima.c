#include "cpu/kernels/kernels.h"

enum { WINDOWS_AHEAD = 8 };

INLINE void route(const dia_maxima_run *run, int64_t window, int64_t channel, int64_t left) {
    const float *x = run->x + window * run->x_step + channel;
    float *dx = run->dx + window * run->dx_step + channel;
    /* By now x has left the cache, and its taps make more streams than the processor follows well. */
    for (int t = 0; t < run->taps && window + WINDOWS_AHEAD < run->windows; t++)
        __builtin_prefetch(x + WINDOWS_AHEAD * run->x_step + run->x_taps[t]);
    vec best = vec_load_upto(x + run->x_taps[0], left), winner = vec_splat(0);
    _Pragma("GCC unroll 4") for (int t = 1; t < run->taps; t++) {
        vec value = vec_load_upto(x + run->x_taps[t], left);
        ivec wins = ~(value <= best) & (best == best);
        best = vec_select(wins, value, best);
        winner = vec_select(wins, (vec)((ivec){0} + t), winner);
    }
    vec dy = vec_load_upto(run->dy + window * run->dy_step + channel, left);
    _Pragma("GCC unroll 4") for (int t = 0; t < run->taps; t++) {
        if (run->dx_taps[t] < 0)
            continue;
        float *to = dx + run->dx_taps[t];
        vec_store_upto(to, vec_load_upto(to, left) + vec_select((ivec)winner == t, dy, vec_splat(0)), left);
    }
}

void KERNEL(route_maxima)(const dia_maxima_run *given) {
    const dia_maxima_run run = *given;
    for (int64_t window = 0; window < run.windows; window++) {
        int64_t channel = 0;
        for (; channel + LANES <= run.channels; channel += LANES)
            route(&run, window, channel, LANES);
        if (channel < run.channels)
            route(&run, window, channel, run.channels - channel);
    }
}
