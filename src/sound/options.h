#ifndef DIA_SOUND_OPTIONS_H
#define DIA_SOUND_OPTIONS_H

#include "base/arena.h"

#include <diabolo/sound.h>

enum { DIA_LONGEST_FRAME = 1 << 24, DIA_LONGEST_STFT = 1 << 15 };

/* Lays the caller's options, which may be NULL, over the defaults, and checks them. */
dia_status dia_read_sound_options(dia_sound_options *own, const dia_sound_options *given, dia_error *error);

/* Moves all that they point to into an arena that has their allocator. Their resampler is then never NULL. */
bool dia_keep_sound_options(dia_sound_options *options, dia_arena *arena);

dia_status dia_check_form(dia_sound_form form, dia_error *error);

static inline bool dia_runs_in_frames(const dia_sound_options *options) {
    return options->frame != DIA_FREE || options->hop != DIA_FREE || options->window || options->state_count;
}

#endif
