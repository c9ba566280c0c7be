/** @file
 * libsoxr as a dia_resampler. The library does not link it: a program that includes this header links `-lsoxr`.
 * diabolo.h does not include it.
 */
#ifndef DIABOLO_SOXR_H
#define DIABOLO_SOXR_H

#include <diabolo/resample.h>
#include <soxr.h>

/** @cond */
static inline void *dia_soxr_open(int from_rate, int to_rate, int channels) {
    return soxr_create(from_rate, to_rate, (unsigned)channels, NULL, NULL, NULL, NULL);
}

static inline bool dia_soxr_process(void *state, const float *in, size_t *in_frames, float *out, size_t *out_frames) {
    return !soxr_process((soxr_t)state, in, *in_frames, in_frames, out, *out_frames, out_frames);
}

static inline void dia_soxr_close(void *state) {
    soxr_delete((soxr_t)state);
}
/** @endcond */

/** libsoxr's default, "high quality": linear phase, 20 bits, and a passband of 91% of the lower rate's band. */
static inline const dia_resampler *dia_soxr(void) {
    static const dia_resampler resampler = {dia_soxr_open, dia_soxr_process, dia_soxr_close};
    return &resampler;
}

#endif
