#include "sound/waveform.h"

#include <math.h>

/* Clipping may take off peaks of a decibel, or any whose distortion stays 30 dB below the sound. */
#define MOST_OVERSHOOT 1.122
#define MOST_CLIPPED_ENERGY 1e-3

dia_status dia_sound_check_clipping(const dia_clipping *clipping, dia_error *error) {
    if (!clipping)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the clipping is NULL");
    if (fmax(clipping->most, -clipping->least) > MOST_OVERSHOOT &&
        (clipping->removed > MOST_CLIPPED_ENERGY * clipping->energy || isinf(clipping->removed)))
        return dia_fail(error, DIA_ERROR_NUMERIC,
                        "the sound runs from %.4g to %.4g, and would be distorted if clipped to between -1 and 1",
                        clipping->least, clipping->most);
    return DIA_OK;
}

static dia_status check_arguments(const dia_tensor *pcm, const dia_tensor *sound, int bits, dia_error *error) {
    DIA_TRY(dia_check_argument(pcm, "pcm", error));
    DIA_TRY(dia_check_sound(sound, 0, error));
    int width = 8 * (int)dia_dtype_size(pcm->dtype);
    if ((pcm->dtype != DIA_I8 && pcm->dtype != DIA_I16 && pcm->dtype != DIA_I32) || bits < 2 || bits > width)
        return dia_fail(error, DIA_ERROR_TYPE, "%s cannot hold PCM of %d bits", dia_dtype_name(pcm->dtype), bits);
    if (!dia_same_shape(pcm, sound))
        return dia_fail(error, DIA_ERROR_SHAPE, "the PCM has shape %s, and the sound %s", dia_shape_of(pcm).text,
                        dia_shape_of(sound).text);
    return DIA_OK;
}

static void add_clipping(dia_clipping *clipping, const dia_tensor *sound) {
    dia_clipping sums = *clipping;
    for (int64_t i = 0; i < sound->shape[DIA_FRAME]; i++)
        for (int64_t c = 0; c < sound->shape[DIA_CHANNEL]; c++) {
            double value = dia_sample_at(sound, i, c), excess = fabs(value) - 1;
            sums.energy += value * value;
            sums.removed += excess > 0 ? excess * excess : 0;
            sums.least = value < sums.least ? value : sums.least;
            sums.most = value > sums.most ? value : sums.most;
        }
    *clipping = sums;
}

static void round_samples(const dia_tensor *pcm, const dia_tensor *sound, int bits) {
    double full = ldexp(1, bits - 1);
    int64_t step = INT64_C(1) << (8 * (int)dia_dtype_size(pcm->dtype) - bits);
    for (int64_t i = 0; i < sound->shape[DIA_FRAME]; i++)
        for (int64_t c = 0; c < sound->shape[DIA_CHANNEL]; c++) {
            double level = dia_sample_at(sound, i, c) * full;
            level = level < -full ? -full : level > full - 1 ? full - 1 : level;
            dia_set_int(pcm, dia_sample_offset(pcm, i, c), llrint(level) * step);
        }
}

dia_status dia_sound_piece_to_pcm(const dia_tensor *pcm, const dia_tensor *piece, int bits, dia_clipping *clipping,
                                  dia_error *error) {
    if (!clipping)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the clipping is NULL");
    DIA_TRY(check_arguments(pcm, piece, bits, error));
    add_clipping(clipping, piece);
    round_samples(pcm, piece, bits);
    return DIA_OK;
}

dia_status dia_sound_to_pcm(const dia_tensor *pcm, const dia_tensor *sound, int bits, dia_error *error) {
    dia_clipping clipping = {0};
    DIA_TRY(check_arguments(pcm, sound, bits, error));
    add_clipping(&clipping, sound);
    DIA_TRY(dia_sound_check_clipping(&clipping, error));
    round_samples(pcm, sound, bits);
    return DIA_OK;
}
