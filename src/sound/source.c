#include "sound/source.h"

#include <string.h>

static bool is_held_whole(const dia_sound_source *self) {
    return !self->read && self->sample_rate == self->resampling.to_rate;
}

static dia_status keep(void *user, const dia_tensor *piece, dia_error *error) {
    dia_sound_source *self = user;
    int64_t count = self->held.shape[DIA_FRAME];
    dia_tensor longer = self->held;
    longer.shape[DIA_FRAME] += piece->shape[DIA_FRAME];
    size_t bytes = dia_tensor_bytes(&longer);
    if (bytes > self->memory.bytes) {
        dia_reserve larger = {0};
        DIA_TRY(dia_grow(&self->arena->allocator, &larger, dia_add_bytes(bytes, bytes / 2), error));
        if (count)
            memcpy(larger.data, self->held.data, dia_tensor_bytes(&self->held));
        dia_free(self->memory.data);
        self->memory = larger;
    }
    longer.data = self->memory.data;
    self->held = longer;
    dia_tensor rest = dia_frames_of(&longer, count, piece->shape[DIA_FRAME]);
    dia_convert(&rest, piece);
    return DIA_OK;
}

static dia_status rewind_source(dia_sound_source *self, dia_error *error) {
    dia_dtype dtype = self->sample_rate == self->resampling.to_rate ? dia_sample_type(self->sound.dtype) : DIA_F32;
    self->held = dia_tensor_dense(dtype, 2, (int64_t[]){0, self->sound.shape[DIA_CHANNEL]}, self->memory.data);
    self->held = is_held_whole(self) ? self->sound : self->held;
    self->held_start = 0;
    return dia_start_resampling(&self->resampling, self->arena, error);
}

dia_status dia_open_source(dia_sound_source *self, const dia_resampler *resampler, int model_rate, dia_arena *arena,
                           dia_error *error) {
    dia_stop_resampling(&self->resampling);
    int channels = (int)dia_min(self->sound.shape[DIA_CHANNEL], INT32_MAX);
    self->arena = arena;
    self->resampling = (dia_resampling){*resampler, self->sample_rate, model_rate, channels, keep, self};
    return rewind_source(self, error);
}

void dia_close_source(dia_sound_source *self) {
    dia_stop_resampling(&self->resampling);
    dia_free(self->block.data);
    dia_free(self->memory.data);
}

dia_status dia_read_block(dia_sound_source *self, int64_t start, dia_tensor *block, dia_error *error) {
    const dia_tensor *sound = &self->sound;
    int64_t shape[] = {dia_min(DIA_SOURCE_BLOCK, sound->shape[DIA_FRAME] - start), sound->shape[DIA_CHANNEL]};
    if (!self->read) {
        *block = dia_frames_of(sound, start, shape[DIA_FRAME]);
        return DIA_OK;
    }
    *block = dia_tensor_dense(sound->dtype, 2, shape, NULL);
    DIA_TRY(dia_grow(&self->arena->allocator, &self->block, dia_tensor_bytes(block), error));
    block->data = self->block.data;
    DIA_TRY(self->read(self->user, (int64_t[]){start, 0}, block, error));
    return dia_check_sound(block, start, error);
}

static void drop_before(dia_sound_source *self, int64_t start) {
    int64_t count = self->held.shape[DIA_FRAME], dropped = dia_min(start - self->held_start, count);
    if (dropped && dropped < count) {
        dia_tensor rest = dia_frames_of(&self->held, dropped, count - dropped);
        memmove(self->held.data, rest.data, dia_tensor_bytes(&rest));
    }
    self->held.shape[DIA_FRAME] -= dropped;
    self->held_start += dropped;
}

dia_status dia_hold_window(dia_sound_source *self, int64_t start, int64_t count, dia_error *error) {
    int64_t end = dia_min(start + count, dia_source_length(self));
    if (is_held_whole(self))
        return DIA_OK;
    start = dia_max(start, 0);
    if (start < self->held_start)
        DIA_TRY(rewind_source(self, error));
    drop_before(self, start);
    while (self->held_start + self->held.shape[DIA_FRAME] < end) {
        dia_tensor block;
        if (self->resampling.taken == self->sound.shape[DIA_FRAME])
            return dia_resampling_finish(&self->resampling, error);
        DIA_TRY(dia_read_block(self, self->resampling.taken, &block, error));
        DIA_TRY(dia_resample(&self->resampling, &block, error));
    }
    return DIA_OK;
}
