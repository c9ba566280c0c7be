#ifndef DIA_SOUND_RESAMPLE_H
#define DIA_SOUND_RESAMPLE_H

#include "base/arena.h"
#include "base/integers.h"

#include <diabolo/resample.h>

/* The caller fills the first six fields, and zeroes the rest. */
struct dia_resampling {
    dia_resampler filter;
    int from_rate, to_rate, channels;
    dia_sound_callback *callback;
    void *user;
    void *state; /* NULL if the rates are equal. */
    float *in, *out;
    int64_t taken, given;
    dia_arena arena; /* Only of one from dia_resampling_new(). */
};

/* count * up / down, rounded up. The two are below 2^31. */
static inline int64_t dia_scale_count(int64_t count, int64_t up, int64_t down) {
    return dia_saturating_add(dia_saturating_mul(count / down, up), dia_ceil_div(count % down * up, down));
}

/* Checks that there is a resampler if the rates need one, and that they are near enough. */
dia_status dia_check_resampling(const dia_resampler *resampler, int from_rate, int to_rate, dia_error *error);

/* Starts a sound, also after an earlier one. Only the first start uses the arena. */
dia_status dia_start_resampling(dia_resampling *self, dia_arena *arena, dia_error *error);
void dia_stop_resampling(dia_resampling *self);

/* dia_resampling_write() without the checks. */
dia_status dia_resample(dia_resampling *self, const dia_tensor *piece, dia_error *error);

/* The most input frames that the filter holds back, as silence shows. It must be started anew afterwards. */
dia_status dia_measure_lag(dia_resampling *self, int64_t *lag, dia_error *error);

#endif
