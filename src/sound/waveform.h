#ifndef DIA_SOUND_WAVEFORM_H
#define DIA_SOUND_WAVEFORM_H

#include "base/error.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <diabolo/sound.h>

/* Between sounds and the waveforms of a model. */

/* The axes of a sound. */
enum { DIA_FRAME, DIA_CHANNEL };

/* A waveform has no more channels, and a sound is no slower than its model's input by more. */
enum { DIA_MOST_CHANNELS = 8, DIA_MOST_DECIMATION = 12 };

/* In the place of a channel's number. */
enum { DIA_ALL_CHANNELS = -1 };

/* How a model's input holds a sound. */
typedef struct dia_waveform_port {
    dia_tensor like; /* Its type and shape, with DIA_FREE or the declared length for time. */
    int time;
    int64_t channels;
} dia_waveform_port;

static inline dia_tensor dia_dense_sound(int64_t frames, int64_t channels, float *samples) {
    return (dia_tensor){samples, DIA_F32, 2, {frames, channels}, {channels, 1}};
}

static inline int64_t dia_sample_offset(const dia_tensor *sound, int64_t frame, int64_t channel) {
    return frame * sound->strides[DIA_FRAME] + channel * sound->strides[DIA_CHANNEL];
}

static inline double dia_sample_at(const dia_tensor *sound, int64_t frame, int64_t channel) {
    int64_t offset = dia_sample_offset(sound, frame, channel);
    return sound->dtype == DIA_F32 ? ((const float *)sound->data)[offset] : dia_get_real(sound, offset);
}

dia_tensor dia_frames_of(const dia_tensor *sound, int64_t start, int64_t count);
dia_tensor dia_channels_of(const dia_tensor *sound, int64_t first, int64_t count);

/* Copies as much of a piece as fits to the start of `rest`, which then begins after it. Returns those frames. */
int64_t dia_append_frames(dia_tensor *rest, const dia_tensor *piece);

/* Checks a caller's sound, or the piece of one that begins at frame `start`. */
dia_status dia_check_sound(const dia_tensor *sound, int64_t start, dia_error *error);
dia_status dia_check_sound_shape(const dia_tensor *sound, dia_error *error);

/* Checks that a sound of so many channels suits the input. */
dia_status dia_find_waveform_port(const dia_tensor_info *input, int64_t channels, dia_waveform_port *port,
                                  dia_error *error);

/* A dense tensor for that input. */
dia_tensor dia_waveform_of_length(const dia_waveform_port *port, int64_t length, void *data);

/* The last free axis other than the batch, or else the longest. */
int dia_time_axis(int rank, const int64_t *shape);

/* Whether the axes other than `time` amount to a few channels. */
bool dia_is_waveform(const dia_tensor *tensor, int time);
dia_status dia_fail_not_waveform(const dia_tensor *tensor, dia_error *error);

/* Views such a tensor as [frames, channels]. */
dia_tensor dia_as_sound(const dia_tensor *waveform, int time);

/* What the mean of its channels would leave of the pieces of a sound so far. It starts as zeros. */
typedef struct dia_mixing {
    double apart, mixed; /* Energies. */
    bool differ;
} dia_mixing;

void dia_add_mixing(dia_mixing *mixing, const dia_tensor *piece);

/* Fails if the channels cancel, so that their mean would hold nothing of them. */
dia_status dia_check_mixing(const dia_mixing *mixing, dia_error *error);

/* Fills a dense waveform from frame `start` of a sound on, with silence beyond its ends. A waveform of one channel
 * receives `channel`, or the mean of DIA_ALL_CHANNELS. */
void dia_fill_waveform(const dia_tensor *waveform, int time, const dia_tensor *sound, int64_t start, int64_t channel);

static inline dia_dtype dia_sample_type(dia_dtype waveform_type) {
    return waveform_type == DIA_F64 ? DIA_F64 : DIA_F32;
}

/* Brings a dense sound, which was copied from a waveform of that type, to full scale, and checks that it is finite. */
dia_status dia_finish_sound(const dia_tensor *sound, dia_dtype waveform_type, int64_t start, dia_error *error);

#endif
