/** @file
 * Changing the rate of a sound. The library has no filter of its own: <diabolo/soxr.h> gives it libsoxr's.
 *
 * A sound of n frames becomes one of n * to_rate / from_rate, rounded up, that is in time with it.
 */
#ifndef DIABOLO_RESAMPLE_H
#define DIABOLO_RESAMPLE_H

#include <diabolo/tensor.h>

/** A filter over interleaved samples, whose first output lies at its first input. The struct never changes. */
typedef struct dia_resampler {
    void *(*open)(int from_rate, int to_rate, int channels); /**< Returns a state, or NULL on failure. */
    /** Takes at most `*in_frames` and gives at most `*out_frames`, and sets both to what it did. False on failure. */
    bool (*process)(void *state, const float *in, size_t *in_frames, float *out, size_t *out_frames);
    void (*close)(void *state);
} dia_resampler;

/** A new float32 sound, of shape [frames, channels], at another rate. */
DIA_API dia_tensor *dia_sound_resample(const dia_tensor *sound, int from_rate, int to_rate,
                                       const dia_resampler *resampler, dia_error *error);

/** @name In pieces
 * @{ */

typedef struct dia_resampling dia_resampling;

/** Receives the next frames of a sound, which are valid during the call. A failure ends the work. */
typedef dia_status dia_sound_callback(void *user, const dia_tensor *piece, dia_error *error);

/** If the rates are equal, `resampler` may be NULL, and pieces pass as they are. Otherwise they are dense float32. */
DIA_API dia_resampling *dia_resampling_new(const dia_resampler *resampler, int from_rate, int to_rate, int channels,
                                           dia_sound_callback *callback, void *user, dia_error *error);
DIA_API void dia_resampling_free(dia_resampling *resampling);

/** Takes the next frames, and gives the callback those that are finished. */
DIA_API dia_status dia_resampling_write(dia_resampling *resampling, const dia_tensor *piece, dia_error *error);

/** Ends the sound, and gives the callback the rest of it. */
DIA_API dia_status dia_resampling_finish(dia_resampling *resampling, dia_error *error);

/** @} */

#endif
