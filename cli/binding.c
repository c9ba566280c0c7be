#include "binding.h"

#include "message.h"
#include "shapes.h"
#include "tensors.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SOUND_CHANNELS = 8 };

int recorded_sample_rate(const dia_model *model) {
    const char *text = dia_model_metadata(model, "diabolo.sample_rate");
    if (!text)
        text = dia_model_metadata(model, "sample_rate");
    long rate = text ? strtol(text, NULL, 10) : 0;
    return rate > 0 && rate <= INT_MAX ? (int)rate : 0;
}

/* Time is the last free axis other than the batch, or else the longest. */
static int time_axis(int rank, const int64_t *shape) {
    int longest = rank - 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] == DIA_FREE && (axis > 0 || rank == 1))
            return axis;
        if (shape[axis] > shape[longest])
            longest = axis;
    }
    return longest;
}

/* Puts the mean of the channels in the first. */
static void mix_down(dia_tensor *sound) {
    int64_t channels = sound->shape[1];
    float *frame = sound->data;
    bool differ = false;
    for (int64_t i = 0; i < sound->shape[0]; i++, frame += channels) {
        double sum = 0;
        for (int64_t c = 0; c < channels; c++) {
            sum += frame[c];
            differ = differ || frame[c] != frame[0];
        }
        frame[0] = (float)(sum / (double)channels);
    }
    sound->shape[1] = 1;
    if (differ)
        print_warning(NULL, "the model takes one channel of sound, so it receives the mean of them all");
}

static bool lay_out_sound(dia_tensor *sound, const dia_tensor_info *input, dia_error *error) {
    static const int64_t usual[] = {1, 1, DIA_FREE};
    int rank = input->rank == DIA_FREE ? 3 : input->rank;
    const int64_t *declared = input->rank == DIA_FREE ? usual : input->shape;
    dia_tensor view = {sound->data, DIA_F32, rank};
    int time = time_axis(rank, declared), wide_axes = 0;
    int64_t channels = 1;
    for (int axis = 0; axis < rank; axis++) {
        view.shape[axis] = axis == time ? sound->shape[0] : declared[axis] > 1 ? declared[axis] : 1;
        view.strides[axis] = axis == time ? sound->strides[0] : sound->shape[1] > 1; /* Mono fills each channel. */
        if (axis != time && view.shape[axis] > 1) {
            channels = view.shape[axis];
            wide_axes++;
        }
    }
    if (rank < 1 || rank > 3 || wide_axes > 1 || channels > MOST_SOUND_CHANNELS || !is_float(input->dtype))
        return fail(error, "input \"%s\" is %s %s, which is not a waveform", input->name, dia_dtype_name(input->dtype),
                    declared_shape_of(input).text);
    if (channels > 1 && sound->shape[1] > 1 && sound->shape[1] != channels)
        return fail(error, "input \"%s\" takes %" PRId64 " channels, and the sound has %" PRId64, input->name, channels,
                    sound->shape[1]);
    if (channels == 1)
        mix_down(sound);
    *sound = view;
    return true;
}

static bool shape_sound(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error) {
    int rate = recorded_sample_rate(model);
    if (rate && rate != item->sample_rate)
        return fail(
            error,
            "the sound is at %d Hz, and the model records %d Hz: resample it, as with 'sox in.wav -r %d out.wav'",
            item->sample_rate, rate, rate);
    return lay_out_sound(&item->view, input, error) &&
           replace_storage(item, converted(&item->view, input->dtype, error));
}

/* NumPy's default integer is seldom the model's, so any will do whose values survive. */
static bool convert_integers(media *item, const dia_tensor_info *input, dia_error *error) {
    dia_tensor *before = converted(&item->view, DIA_I64, error);
    dia_tensor *after = before && replace_storage(item, converted(before, input->dtype, error))
                            ? converted(&item->view, DIA_I64, error)
                            : NULL;
    bool ok = after && (memcmp(before->data, after->data, dia_tensor_bytes(after)) == 0 ||
                        fail(error, "input \"%s\" is %s, which cannot hold the array's values", input->name,
                             dia_dtype_name(input->dtype)));
    dia_tensor_free(before);
    dia_tensor_free(after);
    return ok;
}

bool shape_for_input(media *item, const dia_model *model, const dia_tensor_info *input, dia_error *error) {
    if (item->kind == MEDIA_SOUND)
        return shape_sound(item, model, input, error);
    /* Integers for floats are not converted: they may be pixels that still need scaling. The session refuses them. */
    if (item->view.dtype == input->dtype || is_float(item->view.dtype) != is_float(input->dtype))
        return true;
    if (!is_float(input->dtype))
        return convert_integers(item, input, error);
    return replace_storage(item, converted(&item->view, input->dtype, error));
}

bool sound_from_output(const dia_tensor *output, timing input, media *sound, dia_error *error) {
    int time = time_axis(output->rank, output->shape), wide_axes = 0;
    dia_tensor view = {output->data, output->dtype, 2, {1, 1}};
    for (int axis = 0; axis < output->rank; axis++)
        if (axis == time || output->shape[axis] != 1) {
            view.shape[axis != time] = output->shape[axis];
            view.strides[axis != time] = output->strides[axis];
            wide_axes += axis != time;
        }
    if (wide_axes > 1 || view.shape[1] > MOST_SOUND_CHANNELS || dia_tensor_count(output) < 1)
        return fail(error, "its shape is %s, which is not a waveform's: write it as .npy", shape_of(output).text);
    if (!input.sample_rate)
        return fail(error, "no input is a WAV file, so its sample rate is unknown: give --sample-rate");
    double ratio = input.frames ? (double)view.shape[0] / (double)input.frames : 1;
    *sound = (media){MEDIA_SOUND, .sample_rate = (int)fmin(fmax(round(input.sample_rate * ratio), 1), INT_MAX)};
    return replace_storage(sound, converted(&view, DIA_F32, error));
}
