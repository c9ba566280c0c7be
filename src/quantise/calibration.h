#ifndef DIA_QUANTISE_CALIBRATION_H
#define DIA_QUANTISE_CALIBRATION_H

#include "runtime/model.h"

#include <diabolo/quantise.h>
#include <diabolo/sound.h>
#include <diabolo/volume.h>

/* What one run receives. */
typedef struct dia_sample {
    uint64_t example; /* the digest of the example that it is a part of */
    int part;
    size_t bytes;
    dia_tensor inputs[]; /* dense, in the same block; with dtype 0 if absent */
} dia_sample;

typedef enum dia_given_kind {
    DIA_GIVEN_NOTHING,
    DIA_GIVEN_TENSOR,
    DIA_GIVEN_PICTURE,
    DIA_GIVEN_VOLUME,
    DIA_GIVEN_SOUND
} dia_given_kind;

typedef struct dia_given {
    dia_given_kind kind;
    dia_tensor view;
    int sample_rate;
    float low, high; /* what black and white become, once the input has had a picture */
} dia_given;

enum { DIA_MOST_SAMPLES = 1024, DIA_MOST_PARTS = 16 };

struct dia_calibration {
    dia_model *model;
    const dia_allocator *allocator; /* the model's, or NULL for malloc */
    dia_image_options image;
    dia_image_session *image_session; /* made for the first picture */
    dia_volume_session *volume_session;
    dia_sound_session *sound_session;
    int input_count;
    dia_given *given;
    dia_tensor *parts; /* room for a tensor for each input */

    /* The first parts of all examples come before any second part, and the last sample is the first to go. */
    dia_sample *samples[DIA_MOST_SAMPLES + 1];
    int sample_count;
    size_t bytes;
    bool is_full;
    int64_t examples;
};

/* Whether a part of an example would be kept, so that it is worth making. */
bool dia_wants_sample(const dia_calibration *self, uint64_t example, int part);

/* Keeps a copy of `self->parts`. */
dia_status dia_keep_sample(dia_calibration *self, uint64_t example, int part, dia_error *error);

/* The cell that gives part `part` of `parts`, which are spread evenly from a start that the example decides. */
static inline int64_t dia_cell_of_part(uint64_t example, int part, int64_t parts, int64_t cells) {
    return ((int64_t)(example % (uint64_t)cells) + part * cells / parts) % cells;
}

/* Where window `index` of `count` begins, if the first begins at 0 and the last ends with the whole. */
static inline int64_t dia_window_start(int64_t index, int64_t count, int64_t window, int64_t whole) {
    return count > 1 ? index * (whole - window) / (count - 1) : 0;
}

/* pictures.c, volumes.c and sounds.c: each keeps the parts of the example that is bound. */
dia_status dia_sample_pictures(dia_calibration *self, uint64_t example, dia_error *error);
dia_status dia_sample_volumes(dia_calibration *self, uint64_t example, dia_error *error);
dia_status dia_sample_sounds(dia_calibration *self, uint64_t example, dia_error *error);

#endif
