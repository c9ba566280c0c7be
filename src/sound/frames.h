#ifndef DIA_SOUND_FRAMES_H
#define DIA_SOUND_FRAMES_H

/* Between samples and what a model of frames sees of them. A spectrum is a tensor of [bins, 2]. */

#include "cpu/kernels/kernels.h"
#include "sound/options.h"
#include "sound/waveform.h"

typedef struct dia_sound_framing {
    int64_t frame, hop;
    int64_t bins;            /* 0 for frames of samples. */
    double power;            /* The window is this power of a sine: 2 for Hann's, 1 for its root, and 0 for none. */
    float *window, *samples; /* The second has room for a frame of each channel of a waveform. */
    const dia_kernels *kernels;
    float *turns, *points, *spare; /* As in kernels/fourier.h. Only the first lane is used. */
} dia_sound_framing;

/* `frame` stands in for that of the options. */
dia_status dia_framing_init(dia_sound_framing *self, const dia_sound_options *options, int64_t frame, dia_arena *arena,
                            dia_error *error);

/* Weights a frame of one channel, in place, and fills a spectrum or a sound of one channel with it. */
void dia_analyse(const dia_sound_framing *self, float *samples, const dia_tensor *to);

/* Overlap-add of the frames that a model gives. */
typedef struct dia_overlap {
    int64_t hop;
    float *weights;  /* With the analysis window, those that meet in a sample sum to 1. */
    dia_tensor sums; /* [span, channels], in planes. */
    int64_t early;   /* Samples that are still to come before the sound's first. */
} dia_overlap;

/* For frames of `span` samples, `hop` apart. `is_whole` says that they stand for all of a frame, and not only for its
 * new samples. All is multiplied by `gain`. */
dia_status dia_overlap_init(dia_overlap *self, const dia_sound_framing *framing, int64_t span, int64_t hop,
                            bool is_whole, int64_t channels, double gain, dia_arena *arena, dia_error *error);
void dia_overlap_reset(dia_overlap *self);

/* Adds a spectrum, or a sound of one channel. */
void dia_overlap_put(const dia_overlap *self, const dia_sound_framing *framing, const dia_tensor *from,
                     int64_t channel);

/* When all channels have had their frame: the samples that it has finished, valid until the next call. */
dia_tensor dia_overlap_finished(const dia_overlap *self);
void dia_overlap_advance(dia_overlap *self);

/* Moves the last `kept` frames of a sound in planes to its start, and zeroes the others. */
void dia_slide(const dia_tensor *planes, int64_t kept);

/* A zeroed sound in planes, whose data is NULL for lack of memory. */
dia_tensor dia_new_planes(dia_arena *arena, int64_t frames, int64_t channels);

/* The axis of a tensor that holds a spectrum's bins, if another of 2 and unit axes are all else, or -1. */
int dia_bin_axis(const dia_tensor *tensor, int64_t bins);

/* Finds where an input holds the spectra of frames of that size. The port's `time` is -1 if it holds just one. */
dia_status dia_find_spectrum_port(const dia_tensor_info *input, int64_t frame, dia_waveform_port *port, int *bin_axis,
                                  dia_error *error);

/* The spectrum at position `t` of a spectrogram. */
dia_tensor dia_spectrum_of(const dia_tensor *spectrogram, int time, int64_t t, int bin_axis);

#endif
