#include "sound/frames.h"

#include "ops/stft.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Dividing by windows that sum to less would make the model's errors loud. */
#define LEAST_COVER 1e-4

static double half_sine(double position, int64_t length) {
    return sin(dia_fourier_angle(-1, 2 * length) * position);
}

dia_status dia_framing_init(dia_sound_framing *self, const dia_sound_options *options, int64_t frame, dia_arena *arena,
                            dia_error *error) {
    int64_t hop = options->hop != DIA_FREE ? options->hop : options->stft ? frame / 2 : frame;
    if (frame < hop || frame > DIA_LONGEST_FRAME)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "a frame of %" PRId64 " samples must be from the hop, %" PRId64 ", to %d", frame, hop,
                        DIA_LONGEST_FRAME);
    double power = options->window ? 1 + (strcmp(options->window, "hann") == 0) : 2 * options->stft;
    *self = (dia_sound_framing){frame,
                                hop,
                                options->stft ? frame / 2 + 1 : 0,
                                power,
                                DIA_NEW(arena, float, frame),
                                DIA_NEW(arena, float, DIA_MOST_CHANNELS *frame)};
    if (!self->window || !self->samples)
        return dia_fail_memory(error);
    for (int64_t i = 0; i < frame; i++)
        self->window[i] = (float)pow(half_sine((double)i, frame), power);
    if (!self->bins)
        return DIA_OK;
    DIA_TRY(dia_choose_kernels(&self->kernels, error));
    size_t floats = 2 * (size_t)frame * (size_t)self->kernels->lanes;
    self->turns = DIA_NEW(arena, float, 2 * frame);
    self->points = dia_arena_buffer(arena, 2 * floats * sizeof(float));
    if (!self->turns || !self->points)
        return dia_fail_memory(error);
    self->spare = (float *)memset(self->points, 0, 2 * floats * sizeof(float)) + floats;
    for (int64_t k = 0; k < frame; k++) {
        self->turns[2 * k] = (float)cos(dia_fourier_angle(k, frame));
        self->turns[2 * k + 1] = (float)sin(dia_fourier_angle(k, frame));
    }
    return DIA_OK;
}

static dia_tensor spectrum_at(const dia_sound_framing *self, float *points) {
    int64_t lanes = self->kernels->lanes;
    return (dia_tensor){points, DIA_F32, 2, {self->bins, 2}, {2 * lanes, lanes}};
}

static float *transform(const dia_sound_framing *self) {
    return self->kernels->fourier(self->points, self->spare, NULL, self->turns, self->frame);
}

void dia_analyse(const dia_sound_framing *self, float *samples, const dia_tensor *to) {
    for (int64_t i = 0; i < self->frame; i++)
        samples[i] *= self->window[i];
    dia_tensor from = dia_dense_sound(self->frame, 1, samples);
    if (self->bins) {
        for (int64_t i = 0, lanes = self->kernels->lanes; i < self->frame; i++) {
            self->points[2 * i * lanes] = samples[i];
            self->points[(2 * i + 1) * lanes] = 0;
        }
        from = spectrum_at(self, transform(self));
    }
    dia_convert(to, &from);
}

/* The inverse, times the length, is the real part of the transform of the conjugate. */
static dia_tensor invert(const dia_sound_framing *self, const dia_tensor *spectrum) {
    dia_tensor points = spectrum_at(self, self->points);
    dia_convert(&points, spectrum);
    int64_t lanes = self->kernels->lanes;
    for (int64_t k = 1; 2 * k < self->frame; k++) {
        float *point = self->points + 2 * k * lanes, *mirror = self->points + 2 * (self->frame - k) * lanes;
        mirror[0] = point[0];
        mirror[lanes] = point[lanes];
        point[lanes] = -point[lanes];
    }
    return (dia_tensor){transform(self), DIA_F32, 2, {self->frame, 1}, {2 * lanes, 1}};
}

dia_tensor dia_new_planes(dia_arena *arena, int64_t frames, int64_t channels) {
    float *samples = dia_arena_alloc(arena, (size_t)channels, (size_t)frames * sizeof(float));
    return (dia_tensor){samples, DIA_F32, 2, {frames, channels}, {1, frames}};
}

void dia_slide(const dia_tensor *planes, int64_t kept) {
    int64_t frames = planes->shape[DIA_FRAME];
    for (int64_t c = 0; c < planes->shape[DIA_CHANNEL]; c++) {
        float *plane = (float *)planes->data + c * frames;
        memmove(plane, plane + frames - kept, (size_t)kept * sizeof *plane);
        memset(plane + kept, 0, (size_t)(frames - kept) * sizeof *plane);
    }
}

/* Frames without a window fade into each other, by a Hann window that is nowhere zero. */
static double synthesis_weight(double power, int64_t i, int64_t span) {
    return power > 0 ? pow(half_sine((double)i, span), power) : pow(half_sine((double)i + 0.5, span), 2);
}

dia_status dia_overlap_init(dia_overlap *self, const dia_sound_framing *framing, int64_t span, int64_t hop,
                            bool is_whole, int64_t channels, double gain, dia_arena *arena, dia_error *error) {
    *self = (dia_overlap){hop, DIA_NEW(arena, float, span), dia_new_planes(arena, span, channels), span - hop};
    if (!self->weights || !self->sums.data)
        return dia_fail_memory(error);
    double power = is_whole ? framing->power : 0, scale = framing->bins ? gain / (double)span : gain;
    for (int64_t phase = 0; phase < hop; phase++) {
        double cover = 0;
        for (int64_t i = phase; i < span; i += hop)
            cover += pow(half_sine((double)i, span), power) * synthesis_weight(power, i, span);
        if (power > 0 && cover < LEAST_COVER)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "windows of %" PRId64 " samples that are %" PRId64 " apart leave gaps: shorten the hop",
                            framing->frame, framing->hop);
        for (int64_t i = phase; i < span; i += hop)
            self->weights[i] = (float)(scale * synthesis_weight(power, i, span) / cover);
    }
    return DIA_OK;
}

void dia_overlap_reset(dia_overlap *self) {
    dia_slide(&self->sums, 0);
    self->early = self->sums.shape[DIA_FRAME] - self->hop;
}

void dia_overlap_put(const dia_overlap *self, const dia_sound_framing *framing, const dia_tensor *from,
                     int64_t channel) {
    dia_tensor samples = framing->bins ? invert(framing, from) : *from;
    int64_t span = self->sums.shape[DIA_FRAME], step = samples.strides[DIA_FRAME];
    float *sums = (float *)self->sums.data + channel * span;
    for (int64_t i = 0; i < span; i++)
        sums[i] += self->weights[i] * (samples.dtype == DIA_F32 ? ((const float *)samples.data)[i * step]
                                                                : (float)dia_get_real(&samples, i * step));
}

dia_tensor dia_overlap_finished(const dia_overlap *self) {
    int64_t skipped = dia_min(self->early, self->hop);
    return dia_frames_of(&self->sums, skipped, self->hop - skipped);
}

void dia_overlap_advance(dia_overlap *self) {
    self->early = dia_max(self->early - self->hop, 0);
    dia_slide(&self->sums, self->sums.shape[DIA_FRAME] - self->hop);
}

int dia_bin_axis(const dia_tensor *tensor, int64_t bins) {
    for (int axis = 0; dia_is_float(tensor->dtype) && axis < tensor->rank; axis++)
        if (tensor->shape[axis] == bins && dia_tensor_count(tensor) == 2 * bins)
            return axis;
    return -1;
}

/* The bins lie along the axis of their size, or else along the first free one, as in PyTorch's [batch, bins, time, 2].
 * Time runs along the last other axis that is free, or too long for real and imaginary parts. */
dia_status dia_find_spectrum_port(const dia_tensor_info *input, int64_t frame, dia_waveform_port *port, int *bin_axis,
                                  dia_error *error) {
    int64_t bins = frame / 2 + 1;
    dia_tensor like = {NULL, input->dtype, 4, {1, bins, 1, 2}};
    if (input->rank != DIA_FREE) {
        like.rank = input->rank;
        memcpy(like.shape, input->shape, sizeof like.shape);
    }
    dia_shape_text declared = dia_shape_of(&like);
    int own = -1, time = -1, first = like.rank > 2;
    for (int axis = like.rank - 1; axis >= 0; axis--)
        if (like.shape[axis] == bins ||
            (like.shape[axis] == DIA_FREE && axis >= first && (own < 0 || like.shape[own] != bins)))
            own = axis;
    for (int axis = 0; own >= 0 && axis < like.rank; axis++)
        if (axis != own && (like.shape[axis] > 2 || (like.shape[axis] == DIA_FREE && axis > 0)))
            time = axis;
    for (int axis = 0; axis < like.rank; axis++)
        like.shape[axis] = axis == own ? bins : like.shape[axis] == DIA_FREE && axis != time ? 1 : like.shape[axis];
    *port = (dia_waveform_port){like, time, 1};
    dia_tensor one =
        time < 0 ? dia_tensor_dense(like.dtype, like.rank, like.shape, NULL) : dia_waveform_of_length(port, 1, NULL);
    if (dia_tensor_check(&one, NULL) == DIA_OK && (*bin_axis = dia_bin_axis(&one, bins)) >= 0)
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "input \"%s\" is %s %s, and an STFT of %" PRId64 " gives %" PRId64
                    " bins of two floats, as in [1, %" PRId64 ", 1, 2]",
                    input->name, dia_dtype_name(input->dtype), declared.text, frame, bins, bins);
}

dia_tensor dia_spectrum_of(const dia_tensor *spectrogram, int time, int64_t t, int bin_axis) {
    dia_tensor one = *spectrogram;
    dia_narrow(&one, time, t, 1, 1);
    return dia_as_sound(&one, bin_axis);
}
