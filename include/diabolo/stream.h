/** @file
 * Streams: running a model frame by frame on sound that arrives in pieces, and carrying its state along.
 *
 * A result is in time with the sound and, after a flush, has its length times the model's factor, whatever the sizes of
 * the pieces. A model of one channel has a state for each channel. If it gives no sound, it receives their mean.
 *
 * All memory is taken at the start. Later calls allocate only if the model uses sequences, or takes a branch or a shape
 * that silence did not. A resampler looks after its own memory.
 */
#ifndef DIABOLO_STREAM_H
#define DIABOLO_STREAM_H

#include <diabolo/sound.h>

/** For one thread at a time. Free it before its model. */
typedef struct dia_stream dia_stream;

typedef struct dia_stream_input {
    const char *name;
    const dia_tensor *tensor; /**< What it receives in every frame, which is copied, or NULL for sound. */
} dia_stream_input;

typedef struct dia_stream_request {
    const char *name; /**< NULL for the first output that feeds no state. */
    dia_sound_form form;
} dia_stream_request;

/** What goes in and what comes out. Fill it with dia_stream_config_init() first. */
typedef struct dia_stream_config {
    size_t size;
    int sample_rate;
    int channels; /**< Of each sound. */
    /** The inputs that are no states. If none of them is for sound, the first other input is. If several are, a frame
     * of samples has the channels of each in turn. An input of one number that is called "sr" or "sample_rate" receives
     * the model's rate, unless it is listed. Default: none. */
    const dia_stream_input *inputs;
    size_t input_count;
    /** Default: none, which stands for the first output that feeds no state, as DIA_SOUND_EITHER. */
    const dia_stream_request *requests;
    size_t request_count;
} dia_stream_config;

/** The rows of a result: frames of a sound, or the values for each hop. */
typedef struct dia_stream_info {
    const char *name; /**< Of the output. */
    /** The type and shape of one row, without data: float32 [channels] for a sound. Values have the output's shape,
     * less a first axis of 1, and after an axis of channels if those run in turn. */
    dia_tensor row;
    int sample_rate; /**< Of a sound, or 0 for values. */
    bool is_mixed;   /**< The model receives the mean of several channels. */
} dia_stream_info;

/** Where a call puts the next rows of a result. */
typedef struct dia_stream_buffer {
    void *data;
    size_t capacity; /**< In rows: at least dia_stream_capacity(). */
    size_t count;    /**< Set by the call. */
} dia_stream_buffer;

/** Sets the defaults. `size` is `sizeof *config`. */
DIA_API void dia_stream_config_init(dia_stream_config *config, size_t size, int sample_rate, int channels);

/** Plans the model, and tries it on silence. `options`, which may be NULL, give the frames and the states. */
DIA_API dia_stream *dia_stream_new(dia_model *model, const dia_stream_config *config, const dia_sound_options *options,
                                   dia_error *error);
DIA_API void dia_stream_free(dia_stream *stream);

/** Describes the result of request number `index`, or is NULL past the last. */
DIA_API const dia_stream_info *dia_stream_result(const dia_stream *stream, size_t index);

/** The most frames of the sound that can have gone in without their results having come out. */
DIA_API int64_t dia_stream_latency(const dia_stream *stream);

/** The most rows of a result that a call with so many frames can give. For a flush, `frames` is 0. */
DIA_API size_t dia_stream_capacity(const dia_stream *stream, size_t index, size_t frames);

/** Takes any number of interleaved frames, and fills a buffer for each request with the rows that are finished.
 *
 * NaN or infinity in the samples, or too small a buffer, is refused and changes nothing. After any other failure, such
 * as DIA_ERROR_NUMERIC for NaN in a resulting sound, the stream must be reset.
 */
DIA_API dia_status dia_stream_process(dia_stream *stream, const float *samples, size_t frames,
                                      dia_stream_buffer *results, dia_error *error);

/** Ends the sound: gives the remaining rows, and resets the stream. */
DIA_API dia_status dia_stream_flush(dia_stream *stream, dia_stream_buffer *results, dia_error *error);

/** Drops what is under way and zeroes the states, so that the stream is as new. */
DIA_API dia_status dia_stream_reset(dia_stream *stream, dia_error *error);

#endif
