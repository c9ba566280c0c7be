#ifndef DIA_VOLUME_SESSION_H
#define DIA_VOLUME_SESSION_H

#include "image/options.h"
#include "image/probabilities.h"
#include "tiling/region.h"
#include "tiling/tiler.h"

#include <diabolo/volume.h>

/* Which axes of a tensor are which. One that it lacks is DIA_NO_AXIS, and any other has size 1. */
typedef struct dia_volume_axes {
    int rank; /* Of space. */
    int spatial[DIA_TILE_AXES], channel;
    int item; /* Of a volume, its slices or its batch, which run in turn. Of a model's tensor, the batch. */
} dia_volume_axes;

typedef struct dia_volume_input {
    dia_region_source source;   /* Without a type, if the input is not a volume. */
    bool is_tiled;              /* Otherwise each window receives it whole. */
    dia_volume_axes own, taken; /* Of the volume, and of the model's input. */
    dia_reserve held, buffer;
} dia_volume_input;

typedef struct dia_volume_request {
    dia_volume_form form;
    dia_canvas canvas;
    dia_volume_axes given, made; /* Of the output, and of the resulting volume. */
    int64_t channels;
    int64_t *levels;           /* For each class, or NULL if values are kept. */
    double threshold;          /* Above which one channel means class 1. */
    bool is_soft;              /* It is the probability of one class, */
    dia_score_kind score_kind; /* found in this way. */
} dia_volume_request;

struct dia_volume_session {
    dia_tiler tiler;
    dia_image_options options;
    dia_volume_input *inputs;
    const dia_volume_input *lead;
    dia_volume_request *requests; /* As many as the tiler has outputs. */
    bool has_results;
    int64_t item; /* During a run. */
};

static inline int64_t dia_size_along(const dia_tensor *tensor, int axis) {
    return axis == DIA_NO_AXIS ? 1 : tensor->shape[axis];
}

static inline int64_t dia_step_along(const dia_tensor *tensor, int axis) {
    return axis == DIA_NO_AXIS ? 0 : tensor->strides[axis];
}

static inline int64_t dia_item_count(const dia_volume_session *self) {
    return dia_size_along(&self->lead->source.tensor, self->lead->own.item);
}

/* session.c. Finds the geometry. `*is_joined` becomes false for values that windows cannot give, but one run on the
 * volume as it is can. */
dia_status dia_study_volumes(dia_volume_session *self, bool *is_joined, dia_error *error);

/* What the options then ask of the windows. */
dia_tile_options dia_volume_tiling(const dia_volume_session *self);

/* axes.c. Finds the lead, matches each volume's axes to its input's, and tells the tiler. */
dia_status dia_match_volumes(dia_volume_session *self, dia_error *error);

/* Channels come first, unless the last size is fixed and smaller than any other that is. */
bool dia_takes_channels_last(const dia_tensor_info *info, int rank, dia_image_layout layout);

/* windows.c. The tiler's `show`. */
dia_status dia_show_voxels(void *session, const int64_t *start, const int64_t *size, dia_error *error);

/* results.c */

/* Finds what becomes of a request's output, once the geometry is known. */
dia_status dia_describe_voxels(dia_volume_session *self, size_t index, dia_error *error);

/* Begins its result, once the windows are laid out. */
dia_status dia_begin_voxels(dia_volume_session *self, size_t index, dia_error *error);

/* The tiler's `take`. */
dia_status dia_take_voxels(void *session, size_t index, const int64_t *start, const dia_tensor *values,
                           dia_error *error);

#endif
