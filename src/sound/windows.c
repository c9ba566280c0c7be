#include "sound/session.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* What a plan for the sound as it is has shown, and what its channels ask for. */
typedef struct survey {
    dia_status status;
    dia_error refusal;
    int64_t channels;     /* That would run in turn. */
    bool differ;          /* Those do. */
    bool is_always_mixed; /* Those of a sound that reaches the model whole do. */
} survey;

static bool has_spare_channels(const dia_sound_input *input) {
    return input->sound.rank && input->sound.shape[DIA_CHANNEL] > input->port.channels;
}

static dia_status take_survey(dia_sound_session *self, survey *found, dia_error *error) {
    *found = (survey){.channels = 1};
    for (const dia_sound_input *input = self->inputs; input < self->inputs + self->input_count; input++) {
        if (!has_spare_channels(input))
            continue;
        int64_t channels = input->sound.shape[DIA_CHANNEL];
        bool follows = dia_follows_lead(self, input);
        if (follows && found->channels > 1 && channels != found->channels)
            return dia_fail(error, DIA_ERROR_SHAPE, "one sound has %" PRId64 " channels, and another %" PRId64,
                            found->channels, channels);
        found->channels = follows ? channels : found->channels;
        *(follows ? &found->differ : &found->is_always_mixed) |= dia_channels_differ(&input->sound);
    }
    found->status = dia_plan_length(self, dia_sound_length(self), &found->refusal);
    return DIA_OK;
}

static dia_status refuse(const survey *found, dia_error *error) {
    if (error)
        *error = found->refusal;
    return found->status;
}

/* The positions that the windows must give. An added rim must lie past the sound, not stand in for its end. */
static int64_t positions_needed(const dia_sound_request *request) {
    int64_t rim = request->kept ? dia_max(request->timing.shift - request->timing.lost, 0) / request->timing.down : 0;
    return request->skipped + request->kept + rim;
}

static dia_status find_length(dia_sound_session *self, dia_sound_request *request, int64_t least, const survey *found,
                              dia_error *error) {
    dia_status status =
        dia_find_length(self, request, least, positions_needed(request), &request->windows.length, &request->piece);
    if (status == DIA_ERROR_MEMORY)
        return dia_fail_memory(error);
    if (status != DIA_OK && found->status != DIA_OK)
        return refuse(found, error);
    return status == DIA_OK ? DIA_OK
                            : dia_fail(error, status, "the model takes no length that would make up for its borders");
}

/* Windows overlap by half. They start at multiples of the strides, and of those that padding may hide. */
static dia_status repeat_window(dia_sound_request *request, dia_error *error) {
    const dia_timing *timing = &request->timing;
    dia_windows *windows = &request->windows;
    int64_t out = request->piece.shape[request->axis], missing = positions_needed(request) - out;
    int64_t half = out * timing->down / timing->up / 2;
    int64_t grain = timing->period % timing->down ? timing->period * timing->down : timing->period;
    while (windows->length % (2 * grain) == 0 && 4 * grain <= half)
        grain *= 2;
    if (grain > 2 * half)
        grain = timing->down;
    windows->hop = dia_max(half / grain, 1) * grain;
    int64_t advance = windows->hop * timing->up / timing->down;
    windows->count = 1 + dia_max(dia_ceil_div(missing, advance), 0);
    if (windows->count > 1 && advance > out)
        return dia_fail(error, DIA_ERROR_SHAPE, "the model gives only %" PRId64 " samples at a time, too few to join",
                        out);
    return DIA_OK;
}

/* The first output sample lies the shift past the first input sample. Silence before the sound and skipped output
 * samples make up for that exactly. */
static dia_status cover_sound(dia_sound_session *self, dia_sound_request *request, const survey *found,
                              dia_error *error) {
    const dia_timing *timing = &request->timing;
    if (self->may_run)
        DIA_TRY(dia_measure_shift(self, request, error));
    int64_t up = timing->up, down = timing->down, length = dia_sound_length(self);
    int64_t shift = timing->shift, before = dia_max(dia_ceil_div(shift, up), 0);
    while ((before * up - shift) % down)
        before++;
    request->axis = timing->axis;
    request->windows.start = -before;
    request->skipped = (before * up - shift) / down;
    request->kept = dia_ceil_div(length * up, down);
    int64_t enough = ((request->skipped + request->kept - 1) * down + dia_max(timing->lost, 0)) / up;
    DIA_TRY(find_length(self, request, dia_max(before + length, enough), found, error));
    return timing->fixed ? repeat_window(request, error) : DIA_OK;
}

/* Silence after the sound, and without the positions that only it gave. */
static dia_status pad_once(dia_sound_session *self, dia_sound_request *request, const survey *found, dia_error *error) {
    const dia_timing *timing = &request->timing;
    int64_t length = dia_sound_length(self);
    if (timing->fixed && length > timing->fixed)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "the model takes %" PRId64 " samples and the sound has %" PRId64 ", and only waveforms can be "
                        "joined from parts: cut the sound, or lift the declared sizes (--free-shapes)",
                        timing->fixed, length);
    DIA_TRY(find_length(self, request, length, found, error));
    request->axis = timing->axis;
    int64_t added = (request->windows.length - length) * timing->up / timing->down;
    request->kept = timing->axis < 0 ? 0 : dia_max(request->piece.shape[timing->axis] - added, 1);
    return DIA_OK;
}

static void keep_whole(dia_sound_request *request, int axis) {
    request->axis = axis;
    request->kept = axis < 0 ? 0 : request->piece.shape[axis];
}

static dia_status describe_sound(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    const dia_tensor *piece = &request->piece;
    int rate = self->options.output_rate;
    if (request->timing.axis < 0)
        keep_whole(request, dia_time_axis(piece->rank, piece->shape));
    if (!dia_is_waveform(piece, request->axis))
        return dia_fail_not_waveform(piece, error);
    if (request->timing.axis < 0 && rate == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "its shape is %s, which does not follow the sound's length: ask for its values, as in .npy, or "
                        "give its rate (--sample-rate)",
                        dia_shape_of(piece).text);
    double natural = round((double)self->lead->sample_rate * (double)request->timing.up / (double)request->timing.down);
    if (rate == DIA_FREE && (natural < 1 || natural > INT_MAX))
        return dia_fail(error, DIA_ERROR_SHAPE, "its sample rate would be %g Hz", natural);
    int64_t shape[] = {request->kept,
                       request->windows.channels * dia_as_sound(piece, request->axis).shape[DIA_CHANNEL]};
    request->result.tensor = dia_tensor_dense(dia_sample_type(piece->dtype), 2, shape, NULL);
    request->result.sample_rate = rate == DIA_FREE ? (int)natural : rate;
    return DIA_OK;
}

/* Channels that ran in turn lie along the first axis, which is a new one if the output has no batch. */
static dia_status describe_values(dia_sound_request *request, dia_error *error) {
    dia_tensor like = request->piece;
    if (request->axis >= 0)
        like.shape[request->axis] = request->kept;
    if (request->windows.channels > 1 && (request->axis == 0 || like.shape[0] > 1)) {
        if (like.rank == DIA_MAX_RANK)
            return dia_fail_not_waveform(&like, error);
        memmove(like.shape + 1, like.shape, (size_t)like.rank++ * sizeof *like.shape);
    }
    if (request->windows.channels > 1)
        like.shape[0] = request->windows.channels;
    request->result.tensor = dia_tensor_dense(like.dtype, like.rank, like.shape, NULL);
    return DIA_OK;
}

static dia_status place_windows(dia_sound_session *self, dia_sound_request *request, const survey *found,
                                dia_error *error) {
    bool wants_sound = request->form == DIA_SOUND_SAMPLES, is_taken = found->status == DIA_OK;
    request->windows = (dia_windows){.length = dia_sound_length(self), .count = 1, .channels = 1};
    if (request->piece.rank == DIA_FREE)
        return DIA_OK;
    bool needs_timing = wants_sound || !is_taken || found->differ;
    if (needs_timing && dia_find_timing(self, request) != DIA_OK)
        return dia_fail_memory(error);
    const dia_timing *timing = &request->timing;
    bool is_sound = needs_timing && (wants_sound ? timing->axis >= 0 : timing->is_sound);
    if (is_sound && (wants_sound || found->differ))
        request->windows.channels = found->channels;
    request->skipped = request->kept = 0;
    if (is_sound && (wants_sound || !is_taken))
        return cover_sound(self, request, found, error);
    if (!is_taken)
        return pad_once(self, request, found, error);
    keep_whole(request, is_sound ? timing->axis : -1);
    return DIA_OK;
}

static dia_status check_mixing(const dia_sound_session *self, dia_sound_request *request, const survey *found,
                               dia_error *error) {
    bool mixes_all = request->windows.channels == 1;
    request->result.is_mixed = found->is_always_mixed || (mixes_all && found->differ);
    for (const dia_sound_input *input = self->inputs; input < self->inputs + self->input_count; input++)
        if (request->result.is_mixed && has_spare_channels(input) && (mixes_all || !dia_follows_lead(self, input)))
            DIA_TRY(dia_check_mixable(&input->sound, error));
    return DIA_OK;
}

static dia_status describe_result(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    dia_status status =
        request->form == DIA_SOUND_SAMPLES ? describe_sound(self, request, error) : describe_values(request, error);
    if (status == DIA_OK)
        status = dia_tensor_check(&request->result.tensor, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%s\"", dia_model_output(self->model, request->output)->name);
    return status;
}

/* A waveform follows the sound if its length is a whole multiple of that. */
dia_status dia_settle_result(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    const dia_tensor *output = dia_session_output(self->session, request->output);
    if (output->rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is absent",
                        dia_model_output(self->model, request->output)->name);
    request->piece = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
    request->skipped = 0;
    keep_whole(request, request->form == DIA_SOUND_SAMPLES ? dia_time_axis(output->rank, output->shape) : -1);
    int64_t length = dia_sound_length(self),
            factor = length && request->kept % length == 0 ? request->kept / length : 0;
    request->timing = (dia_timing){.axis = factor ? request->axis : -1, .up = dia_max(factor, 1), .down = 1};
    return describe_result(self, request, error);
}

dia_status dia_choose_windows(dia_sound_session *self, dia_error *error) {
    survey found;
    DIA_TRY(take_survey(self, &found, error));
    if (found.status != DIA_OK && found.status != DIA_ERROR_SHAPE && found.status != DIA_ERROR_ARGUMENT)
        return refuse(&found, error);
    EACH_REQUEST (request, self)
        request->piece = found.status == DIA_OK ? *dia_session_output(self->session, request->output) : (dia_tensor){0};
    EACH_REQUEST (request, self) {
        DIA_TRY(place_windows(self, request, &found, error));
        DIA_TRY(check_mixing(self, request, &found, error));
        if (request->piece.rank == DIA_FREE)
            request->result.tensor = request->piece;
        else
            DIA_TRY(describe_result(self, request, error));
    }
    return DIA_OK;
}
