/** @file
 * Regions: pictures and volumes that are read and written a box at a time, so that none need be whole in memory.
 *
 * Boxes come in reading order. Those of one band have the same positions along the first spatial axis, and the bands
 * follow each other along it. A callback is called by the thread that runs the session.
 */
#ifndef DIABOLO_REGION_H
#define DIABOLO_REGION_H

#include <diabolo/tensor.h>

struct dia_image_result;

/** Reads or writes the part of a whole that begins at `start`, and has the shape of `box` and the type of the whole.
 *
 * The box has any strides, is not empty, and is valid only during the call. Any status but DIA_OK ends the run with the
 * message in `error`, which is never NULL.
 */
typedef dia_status dia_box_callback(void *user, const int64_t *start, const dia_tensor *box, dia_error *error);

/** Where an input comes from. Fill it with dia_region_source_init() first.
 *
 * Neighbouring boxes overlap by what the model must see of both. A run may pass over the whole more than once.
 */
typedef struct dia_region_source {
    size_t size;
    dia_tensor tensor;      /**< The type and shape of the whole. If it has data, `read` is not used. */
    dia_box_callback *read; /**< Fills the box. */
    void *user;             /**< Passed to `read`. */
    bool is_multiband;      /**< Of a picture: its channels are all data, and none is alpha. Default: false. */
    bool has_channels;      /**< Of a volume: its last axis is the channels. Default: false, for the model to tell. */
    int slice_axis;         /**< Of a volume: the axis along which a model of two axes takes slices. Default: 0. */
} dia_region_source;

/** Where a result goes. Fill it with dia_region_sink_init() first.
 *
 * The boxes cover the result exactly once. A run may still fail after the last, so keep nothing until it has succeeded.
 */
typedef struct dia_region_sink {
    size_t size;
    /** Hears what the result is, before the first box of each run. Its tensor has no data. */
    dia_status (*begin)(void *user, const struct dia_image_result *result, dia_error *error);
    dia_box_callback *write;
    void *user; /**< Passed to both. */
} dia_region_sink;

/** Set the defaults. `size` is that of the struct. */
DIA_API void dia_region_source_init(dia_region_source *source, size_t size);
DIA_API void dia_region_sink_init(dia_region_sink *sink, size_t size);

#endif
