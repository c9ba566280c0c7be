#include "base/memory.h"
#include "sound/session.h"
#include "tensor/element.h"

#include <string.h>

/* The part of a result that one channel's windows fill, as [frames, channels]. */
static dia_tensor canvas_of(const dia_sound_request *request, int64_t channel) {
    dia_tensor canvas = request->result.tensor;
    if (request->form == DIA_SOUND_SAMPLES) {
        int64_t width = canvas.shape[DIA_CHANNEL] / request->windows.channels;
        dia_narrow(&canvas, DIA_CHANNEL, channel * width, width, 1);
        return canvas;
    }
    if (request->windows.channels > 1)
        dia_narrow(&canvas, 0, channel, 1, 1);
    return dia_as_sound(&canvas, request->axis + canvas.rank - request->piece.rank);
}

/* A window's edges feel its padding, so it takes over from the one before in the middle of their overlap. It fades in
 * over an eighth of that, which hides the seam of a model that hears further, and changes nothing where they agree. */
static void put_waveform(const dia_sound_request *request, const dia_tensor *output, int64_t window, int64_t channel) {
    dia_tensor to = canvas_of(request, channel), from = dia_as_sound(output, request->axis);
    int64_t hop = request->windows.hop * request->timing.up / request->timing.down;
    int64_t overlap = window ? dia_max(from.shape[DIA_FRAME] - hop, 0) : 0, fade = overlap / 8;
    int64_t place = window * hop - request->skipped, fade_start = (overlap - fade) / 2;
    int64_t first = dia_max(fade_start, -place), end = dia_min(from.shape[DIA_FRAME], request->kept - place);
    for (; first < dia_min(fade_start + fade, end); first++)
        for (int64_t c = 0; c < to.shape[DIA_CHANNEL]; c++) {
            int64_t at = (place + first) * to.strides[DIA_FRAME] + c * to.strides[DIA_CHANNEL];
            double before = dia_get_real(&to, at), share = ((double)(first - fade_start) + 0.5) / (double)fade;
            double value = dia_get_real(&from, first * from.strides[DIA_FRAME] + c * from.strides[DIA_CHANNEL]);
            dia_set_real(&to, at, before + share * (value - before));
        }
    if (first >= end)
        return;
    dia_narrow(&to, DIA_FRAME, place + first, end - first, 1);
    dia_narrow(&from, DIA_FRAME, first, end - first, 1);
    dia_convert(&to, &from);
}

static void put(const dia_sound_request *request, dia_tensor output, int64_t window, int64_t channel) {
    if (dia_is_waveform(&output, request->axis)) {
        put_waveform(request, &output, window, channel);
        return;
    }
    if (request->axis >= 0)
        dia_narrow(&output, request->axis, 0, request->kept, 1);
    dia_convert(&request->result.tensor, &output);
}

/* The result gets its memory when the first window has run, by when its shape is known. */
static dia_status take_output(dia_sound_session *self, dia_sound_request *request, int64_t window, int64_t channel,
                              dia_error *error) {
    dia_tensor *result = &request->result.tensor;
    if (request->piece.rank == DIA_FREE)
        DIA_TRY(dia_settle_result(self, request, error));
    if (!result->data && !(result->data = dia_alloc_zeroed(self->options.allocator, dia_tensor_bytes(result))))
        return dia_fail_memory(error);
    put(request, *dia_session_output(self->session, request->output), window, channel);
    return DIA_OK;
}

static bool share_runs(const dia_sound_request *first, const dia_sound_request *second) {
    return memcmp(&first->windows, &second->windows, sizeof first->windows) == 0;
}

/* The first request with those windows runs them for all. */
static bool leads_runs(const dia_sound_session *self, const dia_sound_request *request) {
    const dia_sound_request *first = self->requests;
    while (!share_runs(first, request))
        first++;
    return first == request;
}

static dia_status run_windows(dia_sound_session *self, const dia_sound_request *leader, dia_error *error) {
    const dia_windows *windows = &leader->windows;
    for (int64_t channel = 0; channel < windows->channels; channel++)
        for (int64_t window = 0; window < windows->count; window++) {
            DIA_TRY(dia_run_window(self, windows->start + window * windows->hop, windows->length,
                                   windows->channels > 1 ? channel : DIA_ALL_CHANNELS, NULL, error));
            EACH_REQUEST (request, self)
                if (share_runs(request, leader))
                    DIA_TRY(take_output(self, request, window, channel, error));
        }
    return DIA_OK;
}

dia_status dia_join_windows(dia_sound_session *self, dia_error *error) {
    self->runs_done = self->run_count = 0;
    EACH_REQUEST (request, self)
        self->run_count += leads_runs(self, request) ? (size_t)(request->windows.channels * request->windows.count) : 0;
    EACH_REQUEST (request, self) {
        if (leads_runs(self, request))
            DIA_TRY(run_windows(self, request, error));
        if (request->form == DIA_SOUND_SAMPLES &&
            dia_finish_sound(&request->result.tensor, request->piece.dtype, error) != DIA_OK) {
            dia_error_prefix(error, "output \"%s\"", dia_model_output(self->model, request->output)->name);
            return DIA_ERROR_NUMERIC;
        }
    }
    return DIA_OK;
}
