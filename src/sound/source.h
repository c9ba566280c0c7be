#ifndef DIA_SOUND_SOURCE_H
#define DIA_SOUND_SOURCE_H

/* A caller's sound, which is read from its start on and brought to the model's rate. Only a window of it is held. */

#include "runtime/reserve.h"
#include "sound/resample.h"
#include "sound/waveform.h"

enum { DIA_SOURCE_BLOCK = 1 << 13 };

/* The caller sets the first four fields. The memory that the others have is kept from sound to sound. */
typedef struct dia_sound_source {
    dia_tensor sound; /* Without data if `read` gives it. */
    int sample_rate;
    dia_box_callback *read;
    void *user;

    dia_arena *arena;
    dia_resampling resampling;
    dia_reserve block, memory;
    dia_tensor held; /* In `memory`, at the model's rate. */
    int64_t held_start;
} dia_sound_source;

/* Prepares to read. The arena must last until the next opening, or the closing. */
dia_status dia_open_source(dia_sound_source *self, const dia_resampler *resampler, int model_rate, dia_arena *arena,
                           dia_error *error);
void dia_close_source(dia_sound_source *self);

/* In frames at the model's rate. */
static inline int64_t dia_source_length(const dia_sound_source *self) {
    return dia_scale_count(self->sound.shape[DIA_FRAME], self->resampling.to_rate, self->sample_rate);
}

/* DIA_SOURCE_BLOCK frames at the sound's own rate from `start` on, or those that are left. */
dia_status dia_read_block(dia_sound_source *self, int64_t start, dia_tensor *block, dia_error *error);

/* Makes `held` cover as much of a window as the sound has. One that lies before the last starts the reading again. */
dia_status dia_hold_window(dia_sound_source *self, int64_t start, int64_t count, dia_error *error);

#endif
