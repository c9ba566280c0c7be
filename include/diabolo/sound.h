/** @file
 * Sound: raw samples to and from tensors, and running a model on a sound of any length.
 *
 * A sound is a float tensor of shape [frames, channels], with any strides, whose full scale is -1 to 1.
 * A model's waveform has one axis of time and at most one of channels, such as [1, 1, time], [1, time]
 * or [1, time, 2]. Decoding and encoding files is the caller's.
 */
#ifndef DIABOLO_SOUND_H
#define DIABOLO_SOUND_H

#include <diabolo/model.h>
#include <diabolo/region.h>
#include <diabolo/resample.h>

/** @name Sample rates
 * A model records the rate of its input, in hertz, in its metadata: "diabolo.sample_rate", or else "sample_rate".
 * @{ */

/** The rate that the model records, or 0. */
DIA_API int dia_sound_recorded_rate(const dia_model *model);

/** Fails if the model records another rate. */
DIA_API dia_status dia_sound_check_rate(const dia_model *model, int sample_rate, dia_error *error);

/** Checks the rate, and records it if the model has none: for the sound on which the model is trained. */
DIA_API dia_status dia_sound_record_rate(dia_model *model, int sample_rate, dia_error *error);

/** @} */

/** @name Converting
 * @{ */

/** A new tensor of the whole sound, in the type and layout of a model's input.
 *
 * One channel fills all of the input's, and an input of one channel receives the mean of several.
 */
DIA_API dia_tensor *dia_sound_to_tensor(const dia_tensor *sound, const dia_tensor_info *input, dia_error *error);

/** A new sound from a model's waveform: float64 if that is, and otherwise float32. An int16 waveform is PCM.
 *
 * NaN or infinity is DIA_ERROR_NUMERIC.
 */
DIA_API dia_tensor *dia_sound_from_tensor(const dia_tensor *waveform, dia_error *error);

/** Rounds a sound to `bits` bits, which fill the high end of each element of `pcm`: int8, int16 or int32, of its shape.
 *
 * Peaks are clipped. If they pass full scale by more than 1 dB, and the distortion would come within 30 dB of the
 * sound, that is DIA_ERROR_NUMERIC.
 */
DIA_API dia_status dia_sound_to_pcm(const dia_tensor *pcm, const dia_tensor *sound, int bits, dia_error *error);

/** What clipping has done to the pieces of a sound so far. It starts as zeros, and never changes. */
typedef struct dia_clipping {
    double energy, removed; /**< The sums of the squares of the samples, and of what was cut off them. */
    double least, most;
} dia_clipping;

/** As dia_sound_to_pcm(), for a piece of a sound. It clips whatever it must, and adds that to `clipping`. */
DIA_API dia_status dia_sound_piece_to_pcm(const dia_tensor *pcm, const dia_tensor *piece, int bits,
                                          dia_clipping *clipping, dia_error *error);

/** After the last piece, fails as dia_sound_to_pcm() would have for the whole. */
DIA_API dia_status dia_sound_check_clipping(const dia_clipping *clipping, dia_error *error);

/** @} */

/** Runs a model on sounds of any length, for one thread at a time: set inputs, request outputs, run, and read them. */
typedef struct dia_sound_session dia_sound_session;

/** Fill it with dia_sound_options_init() first. */
typedef struct dia_sound_options {
    size_t size;
    /** The rate of the resulting sounds, which are not resampled. With it, an output that does not follow the input's
     * length is a sound too. Default: DIA_FREE, for the input's rate times the model's factor. */
    int output_rate;
    const dia_allocator *allocator; /**< For buffers and results; a session copies it. Default: malloc. */

    /** Brings sound at another rate to the model's, and back if the model's factor is 1 and there is no `output_rate`.
     * Default: NULL, with which such sound is refused. */
    const dia_resampler *resampler;
    int64_t max_memory; /**< The bytes in which one piece of a long sound should run. Default: DIA_FREE, for 256 MiB. */
    int model_rate;     /**< Default: DIA_FREE, for the one that the model records, or else the sound's. */

    /* With any of the following, the model runs frame by frame, as in <diabolo/stream.h>. Only a model of spectra that
     * has an axis of time and no state receives many frames at once. */

    /** The model receives the spectrum of each frame: `frame` / 2 + 1 bins along one axis, and their real and imaginary
     * parts along another, not normalised. Default: false, for samples. */
    bool stft;
    /** In samples at the model's rate. A frame ends with `hop` new ones, and the first has silence before them.
     * Default: DIA_FREE, for the length that the input declares. */
    int64_t frame;
    int64_t hop; /**< Default: DIA_FREE, for a whole frame, or half of one with `stft`. */
    /** "hann" or "sqrt-hann", periodic, before the model and after it. Default: NULL, for "hann" with `stft`, and
     * otherwise none. */
    const char *window;
    /** Each is "INPUT=OUTPUT", which feeds an input what that output was one frame earlier, and zeros at first. "auto"
     * pairs each input that is given nothing with an output of its type and shape, in order. Default: none. */
    const char *const *states;
    size_t state_count;
} dia_sound_options;

/** What to make of an output. */
typedef enum dia_sound_form {
    /** A sound that is in time with the input, and has its rate and its length times the model's factor. It is
     * float64 if the output is, and otherwise float32. A model of one channel runs on each channel in turn. */
    DIA_SOUND_SAMPLES = 0,
    /** The model's values, in its type and layout: those of a plain run if it takes the sound as it is, and otherwise
     * without what padding added. If a model of one channel is given channels that differ, a waveform has the result
     * of each along its first axis, and anything else is made from their mean. */
    DIA_SOUND_VALUES = 1,
    /** Samples if the output is plainly a sound, and otherwise values. */
    DIA_SOUND_EITHER = 2
} dia_sound_form;

typedef struct dia_sound_result {
    dia_tensor tensor; /**< Dense. */
    int sample_rate;   /**< Of a sound, or 0 for values. */
    bool is_mixed;     /**< The model received the mean of channels that differ. */
} dia_sound_result;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_sound_options_init(dia_sound_options *options, size_t size);

/** Checks what needs no model, as making a session or a stream does. */
DIA_API dia_status dia_sound_options_check(const dia_sound_options *options, dia_error *error);

/** `options` is copied, and may be NULL. */
DIA_API dia_sound_session *dia_sound_session_new(dia_model *model, const dia_sound_options *options, dia_error *error);
DIA_API void dia_sound_session_free(dia_sound_session *session);

/** Binds a sound to an input. Its samples must stay valid for each run.
 *
 * If several inputs have sounds, the model's first of them leads. Those of its length are padded and cut with it, and
 * the others reach the model whole. In frames, all run alongside it.
 */
DIA_API dia_status dia_sound_session_set_sound(dia_sound_session *session, const char *name, const dia_tensor *sound,
                                               int sample_rate, dia_error *error);

/** The same for a sound that is read in pieces, of which `like` has the type and the shape.
 *
 * Each piece has all channels, and begins where the last ended or at the start: a run may read the sound several times.
 */
DIA_API dia_status dia_sound_session_set_source(dia_sound_session *session, const char *name, const dia_tensor *like,
                                                int sample_rate, dia_box_callback *read, void *user, dia_error *error);

/** Binds an input that is not a sound, as dia_session_set_input() does. */
DIA_API dia_status dia_sound_session_set_tensor(dia_sound_session *session, const char *name, const dia_tensor *tensor,
                                                dia_error *error);

/** Asks every later run for an output. Runs compute only those that are asked for.
 *
 * A NULL name stands for the first output that feeds no state.
 */
DIA_API dia_status dia_sound_session_request(dia_sound_session *session, const char *name, dia_sound_form form,
                                             dia_error *error);

/** Hears what a result is, before its first piece. The tensor has no data. */
typedef dia_status dia_sound_begin_callback(void *user, const dia_sound_result *result, dia_error *error);

/** Has runs hand over the result of request number `index` in pieces, and not keep it. A NULL `write` ends that.
 *
 * The pieces cover the result once, in the order of time. Those of a sound have all channels. A run may still fail
 * after the last, so keep nothing until it has succeeded. `begin` may be NULL.
 */
DIA_API dia_status dia_sound_session_set_sink(dia_sound_session *session, size_t index, dia_sound_begin_callback *begin,
                                              dia_box_callback *write, void *user, dia_error *error);

/** Has runs report how far they are, and lets the callback cancel them. NULL ends the reports. */
DIA_API void dia_sound_session_set_progress(dia_sound_session *session, dia_progress_callback *callback, void *user);

/** Finds the shape and rate of each result without running. Their data is NULL.
 *
 * One whose shape data decides has the rank DIA_FREE, and no rate.
 */
DIA_API dia_status dia_sound_session_plan(dia_sound_session *session, dia_error *error);

/** Runs the model. A sound is padded with silence to a length that the model takes, and the results are cut back.
 *
 * A sound that is longer than the model's fixed length, or than `max_memory` allows, runs in windows. They join exactly
 * if the model's reach is bounded, and are otherwise blended. NaN or infinity in a resulting sound is
 * DIA_ERROR_NUMERIC.
 */
DIA_API dia_status dia_sound_session_run(dia_sound_session *session, dia_error *error);

/** The result of request number `index`, valid until the next request, plan or run. NULL unless one has made it. */
DIA_API const dia_sound_result *dia_sound_session_result(const dia_sound_session *session, size_t index);

#endif
