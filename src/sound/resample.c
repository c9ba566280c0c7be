#include "sound/resample.h"

#include "base/memory.h"
#include "sound/waveform.h"

#include <string.h>

enum { BLOCK = 1024, MOST_RATIO = 256, MOST_RESAMPLED_CHANNELS = 1024, LONGEST_LAG = 1 << 24 };

/* A filter works in blocks, so its lag is a sawtooth, whose teeth these frames sample. */
enum { LAG_STEP = 16, LAG_SPAN = 1 << 16 };

dia_status dia_check_resampling(const dia_resampler *resampler, int from_rate, int to_rate, dia_error *error) {
    if (from_rate < 1 || to_rate < 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a sample rate must be positive");
    if (from_rate == to_rate)
        return DIA_OK;
    if (!resampler || !resampler->open || !resampler->process || !resampler->close)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "sound at %d Hz needs a resampler, such as dia_soxr(), to be at %d Hz", from_rate, to_rate);
    if (dia_max(from_rate, to_rate) > MOST_RATIO * dia_min(from_rate, to_rate))
        return dia_fail(error, DIA_ERROR_LIMIT, "cannot resample from %d Hz to %d Hz: the limit is a factor of %d",
                        from_rate, to_rate, MOST_RATIO);
    return DIA_OK;
}

void dia_stop_resampling(dia_resampling *self) {
    if (self->state)
        self->filter.close(self->state);
    self->state = NULL;
}

static dia_status fail_filter(const dia_resampling *self, dia_error *error) {
    return dia_fail(error, DIA_ERROR_MEMORY, "the resampler failed to go from %d Hz to %d Hz", self->from_rate,
                    self->to_rate);
}

dia_status dia_start_resampling(dia_resampling *self, dia_arena *arena, dia_error *error) {
    dia_stop_resampling(self);
    self->taken = self->given = 0;
    DIA_TRY(dia_check_resampling(&self->filter, self->from_rate, self->to_rate, error));
    if (self->from_rate == self->to_rate)
        return DIA_OK;
    if (self->channels < 1 || self->channels > MOST_RESAMPLED_CHANNELS)
        return dia_fail(error, DIA_ERROR_LIMIT, "cannot resample %d channels: the limit is %d", self->channels,
                        MOST_RESAMPLED_CHANNELS);
    size_t floats = (size_t)BLOCK * (size_t)self->channels;
    if (!self->in && !(self->in = DIA_NEW(arena, float, 2 * floats)))
        return dia_fail_memory(error);
    self->out = self->in + floats;
    self->state = self->filter.open(self->from_rate, self->to_rate, self->channels);
    return self->state ? DIA_OK : fail_filter(self, error);
}

/* Passes `count` frames of `in` through the filter, and the results on to the callback until it has had `wanted`. */
static dia_status filter(dia_resampling *self, size_t count, int64_t wanted, dia_error *error) {
    const float *next = self->in;
    for (size_t made = BLOCK; count || made == BLOCK;) {
        size_t used = count;
        made = BLOCK;
        if (!self->state || !self->filter.process(self->state, next, &used, self->out, &made) ||
            (count && !used && !made))
            return fail_filter(self, error);
        next += used * (size_t)self->channels;
        count -= used;
        dia_tensor piece = dia_dense_sound(dia_min((int64_t)made, wanted - self->given), self->channels, self->out);
        self->given += (int64_t)made;
        if (piece.shape[DIA_FRAME] > 0)
            DIA_TRY(self->callback(self->user, &piece, error));
    }
    return DIA_OK;
}

dia_status dia_resample(dia_resampling *self, const dia_tensor *piece, dia_error *error) {
    int64_t frames = piece->shape[DIA_FRAME];
    self->taken += frames;
    if (self->from_rate == self->to_rate)
        return frames ? self->callback(self->user, piece, error) : DIA_OK;
    for (int64_t start = 0; start < frames; start += BLOCK) {
        dia_tensor from = dia_frames_of(piece, start, dia_min(BLOCK, frames - start));
        dia_tensor to = dia_dense_sound(from.shape[DIA_FRAME], self->channels, self->in);
        dia_convert(&to, &from);
        DIA_TRY(filter(self, (size_t)to.shape[DIA_FRAME], INT64_MAX, error));
    }
    return DIA_OK;
}

static void load_silence(const dia_resampling *self) {
    memset(self->in, 0, BLOCK * (size_t)self->channels * sizeof *self->in);
}

/* Silence pushes the end of the sound through. */
dia_status dia_resampling_finish(dia_resampling *resampling, dia_error *error) {
    if (!resampling)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the resampling is NULL");
    if (resampling->from_rate == resampling->to_rate)
        return DIA_OK;
    int64_t wanted = dia_scale_count(resampling->taken, resampling->to_rate, resampling->from_rate);
    load_silence(resampling);
    for (int64_t added = 0; resampling->given < wanted; added += BLOCK)
        DIA_TRY(added < LONGEST_LAG ? filter(resampling, BLOCK, wanted, error) : fail_filter(resampling, error));
    return DIA_OK;
}

dia_status dia_measure_lag(dia_resampling *self, int64_t *lag, dia_error *error) {
    *lag = 0;
    if (self->from_rate == self->to_rate)
        return DIA_OK;
    load_silence(self);
    for (int64_t taken = LAG_STEP; taken < dia_clamp(8 * *lag, LAG_SPAN, LONGEST_LAG); taken += LAG_STEP) {
        *lag = dia_max(*lag, taken - self->given * self->from_rate / self->to_rate);
        DIA_TRY(filter(self, LAG_STEP, 0, error));
    }
    return DIA_OK;
}

dia_resampling *dia_resampling_new(const dia_resampler *resampler, int from_rate, int to_rate, int channels,
                                   dia_sound_callback *callback, void *user, dia_error *error) {
    if (!callback) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the callback is NULL");
        return NULL;
    }
    dia_resampling *self = dia_alloc(NULL, sizeof *self);
    if (!self) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    *self = (dia_resampling){resampler ? *resampler : (dia_resampler){0},
                             from_rate,
                             to_rate,
                             channels,
                             callback,
                             user,
                             .arena = dia_arena_make(NULL)};
    if (dia_start_resampling(self, &self->arena, error) == DIA_OK)
        return self;
    dia_resampling_free(self);
    return NULL;
}

void dia_resampling_free(dia_resampling *resampling) {
    if (!resampling)
        return;
    dia_stop_resampling(resampling);
    dia_arena_clear(&resampling->arena);
    dia_free(resampling);
}

dia_status dia_resampling_write(dia_resampling *resampling, const dia_tensor *piece, dia_error *error) {
    if (!resampling)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the resampling is NULL");
    DIA_TRY(dia_check_sound(piece, resampling->taken, error));
    if (piece->shape[DIA_CHANNEL] != resampling->channels)
        return dia_fail(error, DIA_ERROR_SHAPE, "a piece of %s does not have the sound's %d channels",
                        dia_shape_of(piece).text, resampling->channels);
    return dia_resample(resampling, piece, error);
}

/* `user` is the part of a sound that is still to be filled. */
static dia_status append(void *user, const dia_tensor *piece, dia_error *error) {
    (void)error;
    dia_append_frames(user, piece);
    return DIA_OK;
}

dia_tensor *dia_sound_resample(const dia_tensor *sound, int from_rate, int to_rate, const dia_resampler *resampler,
                               dia_error *error) {
    if (dia_check_sound(sound, 0, error) != DIA_OK ||
        dia_check_resampling(resampler, from_rate, to_rate, error) != DIA_OK)
        return NULL;
    int64_t shape[] = {dia_scale_count(sound->shape[DIA_FRAME], to_rate, from_rate), sound->shape[DIA_CHANNEL]};
    dia_tensor *result = dia_tensor_new(DIA_F32, 2, shape, error);
    if (!result)
        return NULL;
    dia_tensor rest = *result;
    int channels = (int)dia_min(shape[DIA_CHANNEL], INT32_MAX);
    dia_resampling *resampling = dia_resampling_new(resampler, from_rate, to_rate, channels, append, &rest, error);
    bool is_done = resampling && dia_resample(resampling, sound, error) == DIA_OK &&
                   dia_resampling_finish(resampling, error) == DIA_OK;
    dia_resampling_free(resampling);
    if (is_done)
        return result;
    dia_tensor_free(result);
    return NULL;
}
