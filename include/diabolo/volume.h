/** @file
 * Volumes and arrays: running a model of one, two or three spatial axes on a tensor of any size, in windows.
 *
 * A volume has any type and strides. Its spatial axes enter the model in their order. Its channels come first or last,
 * and it may lack the axis of a single channel, or have further axes of size 1. It may also have just the model's
 * layout, with a batch. A model of two axes takes the slices of a volume that has three in turn.
 *
 * The options are those of pictures, with other defaults. An input is `(voxel * scale - mean) / std` of the stored
 * value, where `scale` is 1 unless it is stated. An output keeps its values, unless `out_scale`, `out_offset`,
 * `denormalize` or `logits` says otherwise. A stated `tile` is the side of the windows.
 */
#ifndef DIABOLO_VOLUME_H
#define DIABOLO_VOLUME_H

#include <diabolo/image.h>

/** Runs a model on whole volumes, for one thread at a time: set the inputs, request outputs, run, and read them. */
typedef struct dia_volume_session dia_volume_session;

/** What to make of an output. */
typedef enum dia_volume_form {
    /** A volume that covers the input: its spatial axes, times the model's scale, and then the channels.
     *
     * Several channels are class scores, unless the option `values` is set. They give one channel of class numbers, or
     * of the levels that the model records for its masks. One channel keeps its values, as float32 or the model's
     * integers, unless `palette` or such levels make it the score of two classes. With `class_number`, the one channel
     * is that class's probability, as float32. */
    DIA_VOLUME_VOXELS = 0,
    /** The model's values, in its type and layout, with slices along the batch axis. If only values are requested, and
     * the model takes the volume as it is, they have the shape of a plain run's. */
    DIA_VOLUME_VALUES = 1
} dia_volume_form;

/** `options` is copied. NULL stands for the defaults with what the model records. */
DIA_API dia_volume_session *dia_volume_session_new(dia_model *model, const dia_image_options *options,
                                                   dia_error *error);
DIA_API void dia_volume_session_free(dia_volume_session *session);

/** Binds a volume to an input. Its voxels must stay valid for each run.
 *
 * If several inputs have volumes, the model's first of them leads. The rest cover the same space, and may have a whole
 * multiple or fraction of its size.
 */
DIA_API dia_status dia_volume_session_set_volume(dia_volume_session *session, const char *name,
                                                 const dia_tensor *volume, dia_error *error);

/** The same for a volume that is read in pieces, or of which more is known. `source` is copied. */
DIA_API dia_status dia_volume_session_set_source(dia_volume_session *session, const char *name,
                                                 const dia_region_source *source, dia_error *error);

/** Binds an input that is not a volume, as dia_session_set_input() does. Each window receives it whole. */
DIA_API dia_status dia_volume_session_set_tensor(dia_volume_session *session, const char *name,
                                                 const dia_tensor *tensor, dia_error *error);

/** Asks every later run for an output. */
DIA_API dia_status dia_volume_session_request(dia_volume_session *session, const char *name, dia_volume_form form,
                                              dia_error *error);

/** Has runs give the result of request number `index` to a sink, which is copied. NULL returns to keeping it. */
DIA_API dia_status dia_volume_session_set_sink(dia_volume_session *session, size_t index, const dia_region_sink *sink,
                                               dia_error *error);

/** Has runs report how far they are, and lets the callback cancel them. NULL ends the reports. */
DIA_API void dia_volume_session_set_progress(dia_volume_session *session, dia_progress_callback *callback, void *user);

/** As dia_image_session_find_obstacle(). */
DIA_API dia_status dia_volume_session_find_obstacle(dia_volume_session *session, const char *option,
                                                    const char **reason, dia_error *error);

/** Runs the model, in windows if its size is fixed, `tile` is stated or one run would need too much memory.
 *
 * Windows join to what one run would give, if they hold the model's reach. Otherwise they overlap by a quarter and are
 * blended with Gaussian weights, as in MONAI's sliding window.
 */
DIA_API dia_status dia_volume_session_run(dia_volume_session *session, dia_error *error);

/** The result of request number `index`, valid until the next request or run. NULL unless a run has made it.
 *
 * One that went to a sink has no data.
 */
DIA_API const dia_image_result *dia_volume_session_result(const dia_volume_session *session, size_t index);

#endif
