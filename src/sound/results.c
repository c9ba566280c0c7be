/* From the parts of an output to the caller's memory or sink. */
#include "sound/session.h"

#include <string.h>

static dia_status blame(const dia_sound_request *request, dia_status status, dia_error *error) {
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%s\"", request->session->model->outputs[request->output].name);
    return status;
}

static int64_t width_of(const dia_sound_request *request) {
    return request->session->framing.bins ? 1 : dia_as_sound(&request->like, request->axis).shape[DIA_CHANNEL];
}

/* An output that does not follow the sound is one if it has a rate: a stated one, or if data has decided its shape,
 * that of a whole multiple of the sound's length. */
static dia_status settle_whole(const dia_sound_session *self, dia_sound_request *request, bool *has_factor,
                               dia_error *error) {
    const dia_tensor *like = &request->like;
    int axis = dia_time_axis(like->rank, like->shape);
    bool is_waveform = dia_is_waveform(like, axis), was_planned = request->result.tensor.rank != DIA_FREE;
    *has_factor = is_waveform && !was_planned && !self->framing.bins && like->shape[axis] % self->length == 0 &&
                  like->shape[axis] / self->length <= INT32_MAX;
    bool has_rate = *has_factor || (is_waveform && !self->framing.bins && self->options.output_rate != DIA_FREE);
    request->is_sound = request->form == DIA_SOUND_SAMPLES || (request->form == DIA_SOUND_EITHER && has_rate);
    if (!request->is_sound)
        return DIA_OK;
    if (!is_waveform)
        return dia_fail_not_waveform(like, error);
    if (!has_rate)
        return dia_fail(
            error, DIA_ERROR_SHAPE,
            "its shape is %s, which does not follow the sound's length: ask for its values with `DIA_SOUND_VALUES`, or "
            "give its rate (`output_rate`)",
            dia_shape_of(like).text);
    request->axis = axis;
    request->kept = like->shape[axis];
    request->rates.up = *has_factor ? request->kept / self->length : 1;
    return DIA_OK;
}

static dia_status describe_sound(dia_sound_session *self, dia_sound_request *request, bool has_factor,
                                 dia_error *error) {
    if (!self->framing.bins && !dia_is_waveform(&request->like, request->axis))
        return dia_fail_not_waveform(&request->like, error);
    dia_rates *rates = &request->rates;
    DIA_TRY(dia_find_result_rate(rates, &self->options, error));
    int64_t shape[] = {has_factor ? dia_result_length(rates, self->lead->source.sound.shape[DIA_FRAME]) : request->kept,
                       request->runs.lanes * width_of(request)};
    bool is_exact = rates->made == rates->result && !self->framing.bins;
    request->result.tensor =
        dia_tensor_dense(is_exact ? dia_sample_type(request->like.dtype) : DIA_F32, 2, shape, NULL);
    request->result.sample_rate = rates->result;
    return DIA_OK;
}

/* Channels that ran in turn lie along the first axis, which is a new one if the output has no batch. */
static dia_status describe_values(dia_sound_request *request, dia_error *error) {
    dia_tensor like = request->like;
    if (request->axis >= 0)
        like.shape[request->axis] = request->kept;
    if (request->runs.lanes > 1 && (request->axis == 0 || like.shape[0] > 1)) {
        if (like.rank == DIA_MAX_RANK)
            return dia_fail_not_waveform(&like, error);
        memmove(like.shape + 1, like.shape, (size_t)like.rank++ * sizeof *like.shape);
    }
    if (request->runs.lanes > 1)
        like.shape[0] = request->runs.lanes;
    request->result.tensor = dia_tensor_dense(like.dtype, like.rank, like.shape, NULL);
    return DIA_OK;
}

static dia_status describe(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    bool has_factor = request->axis >= 0;
    if (!has_factor)
        DIA_TRY(settle_whole(self, request, &has_factor, error));
    DIA_TRY(request->is_sound ? describe_sound(self, request, has_factor, error) : describe_values(request, error));
    return dia_tensor_check(&request->result.tensor, error);
}

dia_status dia_describe_result(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    return blame(request, describe(self, request, error), error);
}

static dia_status begin(dia_sound_request *request, dia_error *error) {
    dia_tensor *whole = &request->result.tensor;
    if (request->has_begun)
        return DIA_OK;
    request->has_begun = true;
    if (request->write)
        return request->begin ? request->begin(request->user, &request->result, error) : DIA_OK;
    whole->data = dia_alloc_zeroed(request->session->options.allocator, dia_tensor_bytes(whole));
    return whole->data ? DIA_OK : dia_fail_memory(error);
}

static dia_status give_box(dia_sound_request *request, const int64_t *start, const dia_tensor *box, dia_error *error) {
    DIA_TRY(begin(request, error));
    if (!dia_tensor_count(box))
        return DIA_OK;
    if (request->write)
        return request->write(request->user, start, box, error);
    dia_tensor place = request->result.tensor;
    for (int axis = 0; axis < place.rank; axis++)
        dia_narrow(&place, axis, start[axis], box->shape[axis], 1);
    dia_convert(&place, box);
    return DIA_OK;
}

dia_status dia_give_rows(void *request, const dia_tensor *rows, dia_error *error) {
    dia_sound_request *self = request;
    int64_t start[DIA_MAX_RANK] = {self->given};
    dia_tensor wanted = *rows;
    wanted.shape[0] = dia_min(rows->shape[0], self->result.tensor.shape[0] - self->given);
    self->given += wanted.shape[0];
    return give_box(self, start, &wanted, error);
}

/* The memory stays the same for all lanes of a part, since they ask for one size. */
static dia_status stage(dia_sound_request *request, dia_dtype dtype, int rank, const int64_t *shape, dia_tensor *staged,
                        dia_error *error) {
    *staged = dia_tensor_dense(dtype, rank, shape, NULL);
    DIA_TRY(dia_grow(request->session->options.allocator, &request->staging, dia_tensor_bytes(staged), error));
    staged->data = request->staging.data;
    return DIA_OK;
}

static dia_status take_values(dia_sound_request *request, int64_t lane, int64_t position, const dia_tensor *part,
                              dia_error *error) {
    const dia_tensor *whole = &request->result.tensor;
    dia_tensor box = *part;
    if (part->dtype != whole->dtype) {
        DIA_TRY(stage(request, whole->dtype, part->rank, part->shape, &box, error));
        dia_convert(&box, part);
    }
    int added = whole->rank - box.rank;
    int64_t start[DIA_MAX_RANK] = {lane};
    if (added) {
        memmove(box.shape + 1, box.shape, (size_t)box.rank * sizeof *box.shape);
        memmove(box.strides + 1, box.strides, (size_t)box.rank++ * sizeof *box.strides);
        box.shape[0] = 1;
    }
    if (request->axis >= 0)
        start[request->axis + added] = position;
    return give_box(request, start, &box, error);
}

static dia_status start_sound(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    const dia_sound_framing *framing = &self->framing;
    int channels = (int)dia_min(request->result.tensor.shape[DIA_CHANNEL], INT32_MAX);
    request->resampling = (dia_resampling){
        *self->options.resampler, request->rates.made, request->rates.result, channels, dia_give_rows, request};
    if (framing->bins && !(request->overlaps = DIA_NEW(&self->scratch, dia_overlap, request->runs.lanes)))
        return dia_fail_memory(error);
    for (int64_t lane = 0; framing->bins && lane < request->runs.lanes; lane++)
        DIA_TRY(dia_overlap_init(&request->overlaps[lane], framing, framing->frame, framing->hop, true, 1, 1,
                                 &self->scratch, error));
    return dia_start_resampling(&request->resampling, &self->scratch, error);
}

/* Returns how many samples the spectra have finished. */
static int64_t synthesise(const dia_sound_request *request, dia_overlap *overlap, const dia_tensor *part,
                          dia_tensor to) {
    const dia_sound_framing *framing = &request->session->framing;
    dia_tensor one = *part;
    one.shape[request->axis] = 1;
    int64_t count = 0;
    for (int64_t t = 0; t < part->shape[request->axis]; t++) {
        dia_tensor spectrum = dia_spectrum_of(part, request->axis, t, dia_bin_axis(&one, framing->bins));
        dia_overlap_put(overlap, framing, &spectrum, 0);
        dia_tensor finished = dia_overlap_finished(overlap);
        count += dia_append_frames(&to, &finished);
        dia_overlap_advance(overlap);
    }
    return count;
}

/* The lanes of a part come one after another, and leave together. */
static dia_status take_sound(dia_sound_session *self, dia_sound_request *request, int64_t lane, const dia_tensor *part,
                             dia_error *error) {
    if (!request->resampling.callback)
        DIA_TRY(start_sound(self, request, error));
    int64_t width = width_of(request), shape[] = {part->shape[request->axis], request->runs.lanes * width};
    shape[DIA_FRAME] *= self->framing.bins ? self->framing.hop : 1;
    dia_tensor staged;
    DIA_TRY(stage(request, request->result.tensor.dtype, 2, shape, &staged, error));
    dia_tensor own = dia_channels_of(&staged, lane * width, width), from = dia_as_sound(part, request->axis);
    if (self->framing.bins)
        staged.shape[DIA_FRAME] = synthesise(request, &request->overlaps[lane], part, own);
    else
        dia_convert(&own, &from);
    if (lane + 1 < request->runs.lanes || !staged.shape[DIA_FRAME])
        return DIA_OK;
    DIA_TRY(blame(request, dia_finish_sound(&staged, request->like.dtype, request->resampling.taken, error), error));
    return dia_resample(&request->resampling, &staged, error);
}

dia_status dia_take_part(dia_sound_session *self, dia_sound_request *request, int64_t lane, int64_t position,
                         const dia_tensor *part, dia_error *error) {
    dia_tensor kept = *part;
    if (request->axis >= 0) {
        int64_t first = dia_max(position, request->skipped);
        int64_t end = dia_min(position + part->shape[request->axis], request->skipped + request->kept);
        if (end <= first)
            return DIA_OK;
        dia_narrow(&kept, request->axis, first - position, end - first, 1);
        position = first - request->skipped;
        request->made += lane ? 0 : end - first;
    }
    return request->is_sound ? take_sound(self, request, lane, &kept, error)
                             : take_values(request, lane, position, &kept, error);
}

dia_status dia_finish_result(dia_sound_request *request, dia_error *error) {
    if (request->made < request->kept)
        return blame(request, dia_fail(error, DIA_ERROR_SHAPE, "it is shorter than the model's other lengths promise"),
                     error);
    if (request->resampling.callback)
        DIA_TRY(dia_resampling_finish(&request->resampling, error));
    return begin(request, error);
}
