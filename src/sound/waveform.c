#include "sound/waveform.h"

#include "base/integers.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A mean with less than this share of the channels' energy has cancelled. */
#define LEAST_MIXED_ENERGY 1e-3

static double mean_at(const dia_tensor *sound, int64_t frame) {
    double sum = 0;
    for (int64_t c = 0; c < sound->shape[DIA_CHANNEL]; c++)
        sum += dia_sample_at(sound, frame, c);
    return sum / (double)sound->shape[DIA_CHANNEL];
}

dia_tensor dia_frames_of(const dia_tensor *sound, int64_t start, int64_t count) {
    dia_tensor part = *sound;
    dia_narrow(&part, DIA_FRAME, start, count, 1);
    return part;
}

dia_tensor dia_channels_of(const dia_tensor *sound, int64_t first, int64_t count) {
    dia_tensor part = *sound;
    dia_narrow(&part, DIA_CHANNEL, first, count, 1);
    return part;
}

int64_t dia_append_frames(dia_tensor *rest, const dia_tensor *piece) {
    int64_t count = dia_min(rest->shape[DIA_FRAME], piece->shape[DIA_FRAME]);
    if (count <= 0)
        return 0;
    dia_tensor to = dia_frames_of(rest, 0, count), from = dia_frames_of(piece, 0, count);
    dia_convert(&to, &from);
    if (count < rest->shape[DIA_FRAME])
        *rest = dia_frames_of(rest, count, rest->shape[DIA_FRAME] - count);
    else
        rest->shape[DIA_FRAME] = 0;
    return count;
}

dia_status dia_check_sound_shape(const dia_tensor *sound, dia_error *error) {
    if (!dia_is_float(sound->dtype))
        return dia_fail(error, DIA_ERROR_TYPE, "a sound has a float type, not %s", dia_dtype_name(sound->dtype));
    if (sound->rank != 2 || !dia_tensor_count(sound))
        return dia_fail(error, DIA_ERROR_SHAPE, "a sound has the shape [frames, channels] and some samples, not %s",
                        dia_shape_of(sound).text);
    return DIA_OK;
}

dia_status dia_check_sound(const dia_tensor *sound, int64_t start, dia_error *error) {
    DIA_TRY(dia_check_argument(sound, "sound", error));
    DIA_TRY(dia_check_sound_shape(sound, error));
    for (int64_t i = 0; i < sound->shape[DIA_FRAME]; i++)
        for (int64_t c = 0; c < sound->shape[DIA_CHANNEL]; c++)
            if (!isfinite(dia_sample_at(sound, i, c)))
                return dia_fail(error, DIA_ERROR_NUMERIC,
                                "the sound holds %s, at sample %" PRId64 " of channel %" PRId64,
                                isnan(dia_sample_at(sound, i, c)) ? "NaN" : "infinity", start + i, c + 1);
    return DIA_OK;
}

int dia_time_axis(int rank, const int64_t *shape) {
    int longest = rank - 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] == DIA_FREE && (axis > 0 || rank == 1))
            return axis;
        if (shape[axis] > shape[longest])
            longest = axis;
    }
    /* [time, 1] and [time, 2] have no batch. */
    return rank > 0 && shape[0] == DIA_FREE && shape[longest] <= DIA_MOST_CHANNELS ? 0 : longest;
}

dia_tensor dia_as_sound(const dia_tensor *waveform, int time) {
    dia_tensor sound = {waveform->data, waveform->dtype, 2, {waveform->shape[time], 1}, {waveform->strides[time]}};
    for (int axis = 0; axis < waveform->rank; axis++)
        if (axis != time && waveform->shape[axis] != 1) {
            sound.shape[DIA_CHANNEL] = waveform->shape[axis];
            sound.strides[DIA_CHANNEL] = waveform->strides[axis];
        }
    return sound;
}

bool dia_is_waveform(const dia_tensor *tensor, int time) {
    if (time < 0 || !dia_tensor_count(tensor))
        return false;
    dia_tensor sound = dia_as_sound(tensor, time);
    return sound.shape[DIA_CHANNEL] <= DIA_MOST_CHANNELS && dia_tensor_count(&sound) == dia_tensor_count(tensor);
}

dia_status dia_fail_not_waveform(const dia_tensor *tensor, dia_error *error) {
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "its shape is %s, which is not a waveform's: ask for its values with `DIA_SOUND_VALUES`",
                    dia_shape_of(tensor).text);
}

dia_tensor dia_waveform_of_length(const dia_waveform_port *port, int64_t length, void *data) {
    dia_tensor like = port->like;
    like.shape[port->time] = length;
    return dia_tensor_dense(like.dtype, like.rank, like.shape, data);
}

dia_status dia_find_waveform_port(const dia_tensor_info *input, int64_t channels, dia_waveform_port *port,
                                  dia_error *error) {
    dia_tensor like = {NULL, input->dtype, 3, {1, 1, DIA_FREE}};
    if (input->rank != DIA_FREE) {
        like.rank = input->rank;
        memcpy(like.shape, input->shape, sizeof like.shape);
    }
    int time = dia_time_axis(like.rank, like.shape);
    /* Past three axes, only a mono or stereo row is no picture. */
    int rows = 0;
    bool is_picture = false;
    for (int axis = 1; like.rank > 3 && axis < like.rank; axis++)
        if (axis != time && like.shape[axis] != 1)
            is_picture |= like.shape[axis] != 2 || ++rows > 1;
    for (int axis = 0; axis < like.rank; axis++)
        if (axis != time && like.shape[axis] == DIA_FREE)
            like.shape[axis] = 1;
    *port = (dia_waveform_port){like, time};
    dia_tensor frame = time < 0 ? like : dia_waveform_of_length(port, 1, NULL);
    if (is_picture || !dia_is_float(like.dtype) || dia_tensor_check(&frame, NULL) != DIA_OK ||
        !dia_is_waveform(&frame, time))
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" is %s with %d axes, which is not a waveform%s",
                        input->name, dia_dtype_name(like.dtype), like.rank,
                        like.rank > 2 ? ": `stft` gives a model spectra" : "");
    port->channels = dia_tensor_count(&frame);
    if (port->channels > 1 && channels > 1 && channels != port->channels)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" takes %" PRId64 " channels, and the sound has %" PRId64,
                        input->name, port->channels, channels);
    return DIA_OK;
}

void dia_add_mixing(dia_mixing *mixing, const dia_tensor *piece) {
    for (int64_t i = 0; i < piece->shape[DIA_FRAME]; i++) {
        double mean = mean_at(piece, i), first = dia_sample_at(piece, i, 0);
        for (int64_t c = 0; c < piece->shape[DIA_CHANNEL]; c++) {
            double value = dia_sample_at(piece, i, c);
            mixing->apart += value * value;
            mixing->mixed += mean * mean;
            mixing->differ |= value != first;
        }
    }
}

dia_status dia_check_mixing(const dia_mixing *mixing, dia_error *error) {
    if (mixing->mixed < LEAST_MIXED_ENERGY * mixing->apart)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "the model takes one channel, and the sound's channels cancel in their mean: give one of "
                        "them, as with 'sox in.wav out.wav remix 1'");
    return DIA_OK;
}

void dia_fill_waveform(const dia_tensor *waveform, int time, const dia_tensor *sound, int64_t start, int64_t channel) {
    memset(waveform->data, 0, dia_tensor_bytes(waveform));
    dia_tensor to = dia_as_sound(waveform, time), from = *sound;
    int64_t first = dia_max(start, 0), count = dia_min(start + to.shape[DIA_FRAME], from.shape[DIA_FRAME]) - first;
    if (count <= 0)
        return;
    dia_narrow(&to, DIA_FRAME, first - start, count, 1);
    dia_narrow(&from, DIA_FRAME, first, count, 1);
    if (from.shape[DIA_CHANNEL] > to.shape[DIA_CHANNEL] && channel != DIA_ALL_CHANNELS)
        dia_narrow(&from, DIA_CHANNEL, channel, 1, 1);
    if (from.shape[DIA_CHANNEL] <= to.shape[DIA_CHANNEL]) {
        from = dia_broadcast(&from, &to);
        dia_convert(&to, &from);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        dia_set_real(&to, dia_sample_offset(&to, i, 0), mean_at(&from, i));
}

dia_tensor *dia_sound_to_tensor(const dia_tensor *sound, const dia_tensor_info *input, dia_error *error) {
    if (!input) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the input is NULL");
        return NULL;
    }
    dia_waveform_port port;
    if (dia_check_sound(sound, 0, error) != DIA_OK ||
        dia_find_waveform_port(input, sound->shape[DIA_CHANNEL], &port, error) != DIA_OK)
        return NULL;
    dia_mixing mixing = {0};
    if (port.channels == 1)
        dia_add_mixing(&mixing, sound);
    if (dia_check_mixing(&mixing, error) != DIA_OK)
        return NULL;
    dia_tensor like = dia_waveform_of_length(&port, sound->shape[DIA_FRAME], NULL);
    dia_tensor *waveform = dia_tensor_new_unset(like.dtype, like.rank, like.shape, error);
    if (waveform)
        dia_fill_waveform(waveform, port.time, sound, 0, DIA_ALL_CHANNELS);
    return waveform;
}

dia_status dia_finish_sound(const dia_tensor *sound, dia_dtype waveform_type, int64_t start, dia_error *error) {
    for (int64_t i = 0, count = dia_tensor_count(sound); waveform_type == DIA_I16 && i < count; i++)
        dia_set_real(sound, i, ldexp(dia_get_real(sound, i), -15));
    return dia_check_sound(sound, start, error);
}

dia_tensor *dia_sound_from_tensor(const dia_tensor *waveform, dia_error *error) {
    if (dia_check_argument(waveform, "waveform", error) != DIA_OK)
        return NULL;
    int time = dia_time_axis(waveform->rank, waveform->shape);
    if (!dia_is_waveform(waveform, time)) {
        (void)dia_fail_not_waveform(waveform, error);
        return NULL;
    }
    dia_tensor view = dia_as_sound(waveform, time);
    dia_tensor *sound = dia_tensor_new_unset(dia_sample_type(view.dtype), 2, view.shape, error);
    if (!sound)
        return NULL;
    dia_convert(sound, &view);
    if (dia_finish_sound(sound, view.dtype, 0, error) == DIA_OK)
        return sound;
    dia_tensor_free(sound);
    return NULL;
}
