/* Where a result lies in what the model makes of the sound, and how much silence that takes. Time is counted in ticks:
 * `up` to a position of the input, and `down` to one of the output. */
#include "ops/ops.h"
#include "sound/session.h"
#include "tiling/trace.h"

#include <inttypes.h>
#include <math.h>

enum {
    USUAL_MEMORY = 256 << 20,
    FEWEST_SAMPLES = 4096,
    FEWEST_FRAMES = 64,
    MOST_BAKED_LENGTHS = 4,
    LEAST_AUDIBLE_RATE = 4000
};

/* Values are those of one run for as long as the machine allows. */
int64_t dia_window_memory(const dia_sound_session *self, bool is_for_values) {
    if (self->options.max_memory != DIA_FREE)
        return self->options.max_memory;
    DIA_EACH_TILE_OUTPUT (output, &self->tiler)
        if (is_for_values && output->follows && !output->mappings[0].is_bounded)
            return dia_max(dia_min(self->model->options.max_plan_bytes, self->tiler.available_memory) / 2, 1);
    return USUAL_MEMORY;
}

int64_t dia_shortest_window(const dia_sound_session *self) {
    return self->framing.bins ? FEWEST_FRAMES : FEWEST_SAMPLES;
}

/* A run's memory grows with its length, and beside it lie the sounds' windows and the results of all lanes. */
dia_status dia_longest_window(dia_sound_session *self, int64_t length, int64_t memory, int64_t *longest,
                              dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    *longest = dia_is_free_axis(tiler, 0) ? dia_shortest_window(self) : tiler->base[0];
    if (!dia_is_free_axis(tiler, 0) || length <= *longest)
        return DIA_OK;
    dia_status status = dia_tiler_plan(tiler, tiler->base, error);
    if (status != DIA_OK)
        return status == DIA_ERROR_MEMORY ? status : DIA_OK;
    double lanes = (double)self->lead->source.sound.shape[DIA_CHANNEL], beside = dia_tiled_bytes(tiler);
    DIA_EACH_TILE_OUTPUT (output, tiler)
        beside += output->follows ? (double)dia_tensor_bytes(&output->like) : 0;
    double bytes = (double)dia_session_peak_memory(tiler->session) + (1 + lanes) * beside;
    *longest =
        (int64_t)fmin(fmax((double)memory / bytes * (double)tiler->base[0], (double)*longest), (double)DIA_MAX_BYTES);
    return DIA_OK;
}

/* The positions of an output for an input of this length, or 0 if the model does not take that. */
static dia_status count_positions(dia_tiler *tiler, const dia_tile_output *output, int64_t length, int64_t *count,
                                  dia_error *error) {
    bool is_taken = length == tiler->base[0];
    if (dia_is_free_axis(tiler, 0)) {
        /* Only this output has a say. */
        dia_tiler alone = *tiler;
        alone.outputs += output - tiler->outputs;
        alone.names += output - tiler->outputs;
        alone.output_count = 1;
        DIA_TRY(dia_find_courses_at(&alone, (int64_t[DIA_TILE_AXES]){length}, &is_taken, error));
    }
    const dia_axis_mapping *mapping = dia_is_free_axis(tiler, 0) ? output->laid : output->mappings;
    *count = is_taken ? dia_max(dia_scale_count(length, mapping->up, mapping->down) - mapping->lost, 0) : 0;
    return DIA_OK;
}

/* Windows of a fixed length can cover any other. */
static dia_status accept_length(dia_tiler *tiler, int64_t *length, dia_error *error) {
    int64_t size[DIA_TILE_AXES] = {*length};
    DIA_TRY(dia_accept_size(tiler, size, error));
    *length = dia_max(size[0], *length);
    return DIA_OK;
}

/* The positions that an output's borders lose, or add if negative. A length that fills the stride drops the least. */
static dia_status find_loss(dia_tiler *tiler, const dia_tile_output *output, int64_t *lost, dia_error *error) {
    const dia_axis_mapping *mapping = output->mappings;
    int64_t length = dia_round_up(tiler->base[0], tiler->stride[0]), count;
    DIA_TRY(count_positions(tiler, output, length, &count, error));
    *lost = count ? dia_scale_count(length, mapping->up, mapping->down) - count : mapping->lost;
    return DIA_OK;
}

/* The tick of the input at which an output begins. It lies within what the borders lose or add, some of which a stride
 * may hide: beyond that, a delay is part of what the model does. A decimating filter is centred on the sample that it
 * keeps. */
static dia_status find_delay(dia_sound_session *self, dia_sound_request *request, int64_t lost, bool measures,
                             int64_t *delay, dia_error *error) {
    const dia_tile_output *output = dia_sound_output_of(self, request);
    const dia_axis_mapping *mapping = output->mappings;
    int64_t hidden = lost ? (self->tiler.stride[0] - 1) * mapping->up : 0;
    int64_t least = dia_min(lost * mapping->down - hidden, 0), most = dia_max(lost * mapping->down, 0);
    double centre = fmin(fmax(mapping->origin * (double)mapping->up, (double)least), (double)most);
    *delay = (int64_t)(mapping->down > mapping->up ? ceil(centre - 0.25) : trunc(centre + copysign(0.25, centre)));
    if (measures && lost && !request->has_delay) {
        request->delay = *delay;
        DIA_TRY(dia_measure_delay(self, output, least, most, &request->delay, error));
        request->has_delay = true;
    }
    *delay = request->has_delay ? request->delay : *delay;
    return DIA_OK;
}

/* Silence before the sound, and skipped positions of the output, make up for the delay exactly. */
static dia_status cover_sound(dia_sound_session *self, dia_sound_request *request, bool measures, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    const dia_axis_mapping *mapping = dia_sound_output_of(self, request)->mappings;
    int64_t up = mapping->up, down = mapping->down, stride = tiler->stride[0], lost, delay, count;
    DIA_TRY(find_loss(tiler, dia_sound_output_of(self, request), &lost, error));
    DIA_TRY(find_delay(self, request, lost, measures, &delay, error));
    /* The tiler cuts its own share of a rim off windows of a fixed length, which must not be the sound's. The last of
     * them hears silence after the sound, as a lone one would. */
    bool is_repeated = !dia_is_free_axis(tiler, 0) && self->length > tiler->base[0];
    int64_t margin = is_repeated ? dia_round_up(dia_scale_count(dia_max(-mapping->lost, 0), down, up), stride) : 0;
    int64_t after = margin + (is_repeated ? dia_scale_count(mapping->halo[1], down, up) : 0);
    int64_t before = dia_max(dia_ceil_div(delay, up), 0) + margin;
    while ((before * up - delay) % down)
        before++;
    request->skipped = (before * up - delay) / down;
    request->kept = dia_scale_count(self->length, up, down);
    /* An added rim must lie past the sound, and not stand in for its end. */
    int64_t rim = dia_max(delay / down - lost, stride > 1 ? -delay / down : 0);
    int64_t needed = request->skipped + request->kept + dia_max(rim, 0);
    dia_runs *runs = &request->runs;
    *runs = (dia_runs){before, before + self->length + after, runs->lanes, true};
    DIA_TRY(count_positions(tiler, dia_sound_output_of(self, request), runs->length, &count, error));
    if (count >= needed)
        return DIA_OK;
    runs->length = dia_max(runs->length, dia_scale_count(needed + mapping->lost, down, up));
    return accept_length(tiler, &runs->length, error);
}

/* Values are those of a run on the sound as it is, or else with silence after it, less what only that gave. */
static dia_status place_values(dia_sound_session *self, dia_sound_request *request, bool is_waveform, bool may_run,
                               dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    const dia_axis_mapping *mapping = dia_sound_output_of(self, request)->mappings;
    dia_runs *runs = &request->runs;
    DIA_TRY(count_positions(tiler, dia_sound_output_of(self, request), self->length, &request->kept, error));
    if (!request->kept && is_waveform)
        return cover_sound(self, request, may_run, error);
    if (!request->kept) {
        DIA_TRY(accept_length(tiler, &runs->length, error));
        int64_t added = (runs->length - self->length) * mapping->up / mapping->down;
        request->kept = dia_max(dia_scale_count(runs->length, mapping->up, mapping->down) - mapping->lost - added, 1);
    }
    int64_t longest;
    DIA_TRY(dia_longest_window(self, runs->length, dia_window_memory(self, true), &longest, error));
    runs->is_tiled = runs->length > longest;
    if (runs->is_tiled && !dia_is_free_axis(tiler, 0) && mapping->lost < 0)
        request->kept = dia_min(request->kept, dia_scale_count(self->length, mapping->up, mapping->down));
    return DIA_OK;
}

static dia_status plan_alone(dia_tiler *tiler, const dia_tile_output *output, int64_t length, dia_error *error) {
    const char **names = tiler->names;
    size_t count = tiler->output_count;
    tiler->names += output - tiler->outputs;
    tiler->output_count = 1;
    dia_status status = dia_tiler_plan(tiler, (int64_t[DIA_TILE_AXES]){length}, error);
    tiler->names = names;
    tiler->output_count = count;
    return status;
}

/* An output that does not follow the sound needs all of it in one run. */
static dia_status place_whole(dia_sound_session *self, dia_sound_request *request, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    const dia_tile_output *output = dia_sound_output_of(self, request);
    if (tiler->has_base && tiler->fixed[0] != DIA_FREE && self->length > tiler->base[0] &&
        output->like.rank != DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "the model takes %" PRId64 " %s and the sound has %" PRId64
                        ", and output \"%s\" cannot be joined "
                        "from parts: ask for a row for each part (`frame`), or lift the declared sizes (`free_shapes`)",
                        tiler->base[0], self->framing.bins ? "frames" : "samples", self->length,
                        tiler->names[output - tiler->outputs]);
    dia_status status = plan_alone(tiler, output, self->length, error);
    if (status == DIA_ERROR_SHAPE || status == DIA_ERROR_ARGUMENT) {
        DIA_TRY(accept_length(tiler, &request->runs.length, error));
        status = plan_alone(tiler, output, request->runs.length, error);
    }
    DIA_TRY(dia_blame_length(self, status, error));
    request->like = *dia_session_output(tiler->session, output->index);
    return DIA_OK;
}

/* Whether an output that follows the sound is one too. */
static bool is_sound(const dia_sound_session *self, const dia_tile_output *output) {
    const dia_axis_mapping *mapping = output->mappings;
    dia_tensor one = output->like;
    one.shape[mapping->axis] = 1;
    if (self->framing.bins)
        return mapping->up == mapping->down && dia_bin_axis(&one, self->framing.bins) >= 0;
    return dia_is_waveform(&one, mapping->axis) &&
           (mapping->down <= DIA_MOST_DECIMATION * mapping->up ||
            self->model_rate * mapping->up >= LEAST_AUDIBLE_RATE * mapping->down);
}

static dia_status place_following(dia_sound_session *self, dia_sound_request *request, int64_t lanes, bool may_run,
                                  dia_error *error) {
    const dia_tile_output *output = dia_sound_output_of(self, request);
    bool sounds = is_sound(self, output), is_waveform = sounds && !self->framing.bins, differ = false;
    request->is_sound = request->form == DIA_SOUND_SAMPLES || (request->form == DIA_SOUND_EITHER && sounds);
    request->like = output->like;
    request->axis = output->mappings[0].axis;
    request->rates.up = output->mappings[0].up;
    request->rates.down = output->mappings[0].down;
    if (request->is_sound && self->framing.bins && !sounds)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "output \"%s\" is not the spectrogram of a sound: ask for its values with `DIA_SOUND_VALUES`",
                        self->tiler.names[request - self->requests]);
    if (sounds && !request->is_sound)
        DIA_TRY(dia_survey_channels(self, true, false, &differ, error));
    request->runs.lanes = request->is_sound || differ ? lanes : 1;
    return request->is_sound ? cover_sound(self, request, may_run && is_waveform, error)
                             : place_values(self, request, is_waveform, may_run, error);
}

/* The elements of the shape that a Reshape holds as a constant, or 0. */
static int64_t baked_count(const dia_node *node) {
    const dia_value *shape = node->op == &dia_op_reshape ? node->inputs[1] : NULL;
    int64_t count = shape && !shape->producer && shape->variable < 0 && shape->tensor.data;
    for (int64_t i = 0; count && i < dia_tensor_count(&shape->tensor); i++)
        count = dia_saturating_mul(count, dia_clamp(dia_get_int(&shape->tensor, i), 0, INT32_MAX));
    return count < INT32_MAX ? count : 0;
}

/* An exporter may declare a free length, and leave the one that it traced in the graph. */
static dia_status find_geometry(dia_sound_session *self, dia_error *error) {
    const dia_graph *graph = self->model->graph;
    int64_t near[DIA_TILE_AXES] = {self->length};
    DIA_TRY(dia_find_tile_geometry(&self->tiler, near, error));
    for (int n = 0, tries = 0; !self->tiler.has_base && tries < MOST_BAKED_LENGTHS && n < graph->node_count; n++)
        if ((near[0] = baked_count(graph->nodes[n]) / self->lead->port.channels)) {
            DIA_TRY(dia_find_tile_geometry(&self->tiler, near, error));
            tries++;
        }
    return DIA_OK;
}

dia_status dia_plan_requests(dia_sound_session *self, bool may_run, dia_error *error) {
    int64_t lanes;
    DIA_TRY(dia_offer_sounds(self, error));
    DIA_TRY(dia_count_lanes(self, &lanes, error));
    EACH_REQUEST (request, self)
        request->has_delay &= self->tiler.has_geometry;
    DIA_TRY(find_geometry(self, error));
    EACH_REQUEST (request, self) {
        request->output = dia_sound_output_of(self, request)->index;
        request->runs = (dia_runs){0, self->length, 1};
        request->axis = -1;
        request->rates = (dia_rates){self->lead->source.sample_rate, self->model_rate, 1, 1};
        DIA_TRY(dia_sound_output_of(self, request)->follows ? place_following(self, request, lanes, may_run, error)
                                                            : place_whole(self, request, error));
        bool is_mixed = false;
        DIA_TRY(dia_survey_channels(self, false, true, &is_mixed, error));
        if (request->runs.lanes == 1)
            DIA_TRY(dia_survey_channels(self, true, true, &is_mixed, error));
        request->result = (dia_sound_result){request->like, .is_mixed = is_mixed};
        request->result.tensor.data = NULL;
        if (request->like.rank != DIA_FREE)
            DIA_TRY(dia_describe_result(self, request, error));
    }
    return DIA_OK;
}

dia_status dia_blame_length(const dia_sound_session *self, dia_status status, dia_error *error) {
    if ((status == DIA_ERROR_LIMIT || status == DIA_ERROR_MEMORY) && dia_is_free_axis(&self->tiler, 0))
        dia_error_prefix(error, "the sound, of %.4g s, is too long for the memory at hand, so cut it into parts",
                         (double)dia_source_length(&self->lead->source) / self->model_rate);
    return status;
}
