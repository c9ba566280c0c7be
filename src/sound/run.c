#include "sound/pass.h"

#include <string.h>

/* Windows that join exactly may be short, and then stay in the cache. To hold the model's reach, they may pass a
 * smaller amount of memory that was asked for. */
enum { EXACT_SHARE = 8, MOST_EXACT_MEMORY = 320 << 20 };

static bool is_bounded(const dia_tiler *tiler) {
    DIA_EACH_TILE_OUTPUT (output, tiler)
        if (!output->mappings[0].is_bounded)
            return false;
    return true;
}

dia_status dia_lay_out_pass(const dia_pass *pass, int64_t longest, dia_error *error) {
    int64_t length = pass->runs.length, brief = dia_max(longest / EXACT_SHARE, dia_shortest_window(pass->session));
    int64_t tile = length <= longest ? length : is_bounded(pass->tiler) ? brief : longest;
    size_t memory = (size_t)dia_min(pass->memory, DIA_MAX_BYTES);
    dia_tile_options tiling = {{length},
                               {tile},
                               .overlap = -1,
                               .memory = memory,
                               .most_memory = memory > MOST_EXACT_MEMORY ? memory : MOST_EXACT_MEMORY,
                               .keeps_shape = true};
    return dia_lay_out_tiles(pass->tiler, &tiling, error);
}

static dia_status show(void *user, const int64_t *start, const int64_t *size, dia_error *error) {
    const dia_pass *pass = user;
    dia_tiler *tiler = pass->tiler;
    for (size_t i = pass->session->input_count; i < tiler->input_count; i++) {
        dia_tensor value = pass->statistics->values[i - pass->session->input_count];
        value.data = dia_address(&value, tiler->lane * dia_tensor_count(&value));
        DIA_TRY(dia_tiler_bind(tiler, i, &value, error));
    }
    return dia_show_sounds(pass->session, tiler, start[0] - pass->runs.before, size[0],
                           pass->runs.lanes > 1 ? tiler->lane : DIA_ALL_CHANNELS, error);
}

/* The tiler may have put silence of its own before what it was given. */
static dia_status take(void *user, size_t index, const int64_t *start, const dia_tensor *values, dia_error *error) {
    const dia_pass *pass = user;
    const dia_tile_output *output = &pass->tiler->outputs[index];
    int64_t before = pass->tiler->windows[0].before / output->laid[0].down * output->laid[0].up;
    return pass->take(pass, index, start[0] + output->first[0] - before, values, error);
}

dia_status dia_run_pass(const dia_pass *pass, dia_error *error) {
    dia_tiler *tiler = pass->tiler;
    tiler->runs_done = 0;
    tiler->run_count = (size_t)(dia_tile_count(tiler) * pass->runs.lanes);
    dia_status status = dia_tiler_run(tiler, &(dia_tile_client){show, take, (void *)pass, pass->runs.lanes}, error);
    pass->session->passes_done++;
    return status;
}

static dia_status take_for_request(const dia_pass *pass, size_t index, int64_t position, const dia_tensor *part,
                                   dia_error *error) {
    dia_sound_request **group = pass->user;
    return dia_take_part(pass->session, group[index], pass->tiler->lane, position, part, error);
}

static dia_status run_tiled(dia_sound_session *self, dia_sound_request **group, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    bool is_for_values = true;
    for (size_t i = 0; i < tiler->output_count; i++)
        is_for_values &= !group[i]->is_sound;
    dia_pass pass = {self, tiler, group[0]->runs, dia_window_memory(self, is_for_values), NULL, take_for_request,
                     group};
    int64_t longest;
    DIA_TRY(dia_longest_window(self, pass.runs.length, pass.memory, &longest, error));
    DIA_TRY(dia_lay_out_pass(&pass, longest, error));
    bool has_seams = tiler->is_blended && dia_is_free_axis(tiler, 0) && !is_bounded(tiler);
    return has_seams ? dia_run_with_statistics(&pass, longest, error) : dia_run_pass(&pass, error);
}

/* A result whose shape data decides is described when it is there. */
static dia_status take_whole(dia_sound_session *self, dia_sound_request *request, const char *name,
                             const dia_tensor *output, int64_t lane, dia_error *error) {
    if (output->rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is absent", name);
    if (request->like.rank == DIA_FREE) {
        request->like = dia_tensor_dense(output->dtype, output->rank, output->shape, NULL);
        DIA_TRY(dia_describe_result(self, request, error));
    }
    dia_tensor expected = request->like;
    if (request->axis >= 0 && output->rank == expected.rank)
        expected.shape[request->axis] = output->shape[request->axis];
    if (!dia_same_shape(output, &expected))
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, expected %s", name,
                        dia_shape_of(output).text, dia_shape_of(&expected).text);
    return dia_take_part(self, request, lane, 0, output, error);
}

static dia_status run_whole(dia_sound_session *self, dia_sound_request **group, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    const dia_runs *runs = &group[0]->runs;
    DIA_TRY(dia_session_select_outputs(tiler->session, tiler->names, tiler->output_count, error));
    tiler->run_count = (size_t)runs->lanes;
    for (int64_t lane = 0; lane < runs->lanes; lane++) {
        tiler->runs_done = (size_t)lane;
        DIA_TRY(dia_show_sounds(self, tiler, 0, runs->length, runs->lanes > 1 ? lane : DIA_ALL_CHANNELS, error));
        DIA_TRY(dia_blame_length(self, dia_session_run(tiler->session, error), error));
        for (size_t i = 0; i < tiler->output_count; i++)
            DIA_TRY(take_whole(self, group[i], tiler->names[i],
                               dia_session_output(tiler->session, tiler->outputs[i].index), lane, error));
    }
    self->passes_done++;
    return DIA_OK;
}

static bool share_runs(const dia_sound_request *first, const dia_sound_request *second) {
    return memcmp(&first->runs, &second->runs, sizeof first->runs) == 0;
}

/* The first request with those runs makes them for all. */
static bool leads_runs(const dia_sound_session *self, const dia_sound_request *request) {
    const dia_sound_request *first = self->requests;
    while (!share_runs(first, request))
        first++;
    return first == request;
}

/* Meanwhile the tiler knows only of the requests that share the leader's runs. */
static dia_status run_group(dia_sound_session *self, const dia_sound_request *leader, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    dia_tile_output *all_outputs = tiler->outputs,
                    *outputs = DIA_NEW(&self->scratch, dia_tile_output, self->request_count);
    const char **all_names = tiler->names, **names = DIA_NEW(&self->scratch, const char *, self->request_count);
    dia_sound_request **group = DIA_NEW(&self->scratch, dia_sound_request *, self->request_count);
    if (!outputs || !names || !group)
        return dia_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < self->request_count; i++)
        if (share_runs(&self->requests[i], leader)) {
            outputs[count] = all_outputs[i];
            names[count] = all_names[i];
            group[count++] = &self->requests[i];
        }
    tiler->outputs = outputs;
    tiler->names = names;
    tiler->output_count = count;
    dia_status status = (leader->runs.is_tiled ? run_tiled : run_whole)(self, group, error);
    tiler->outputs = all_outputs;
    tiler->names = all_names;
    tiler->output_count = self->request_count;
    return status;
}

dia_status dia_run_requests(dia_sound_session *self, dia_error *error) {
    self->pass_count = 0;
    EACH_REQUEST (request, self)
        self->pass_count += leads_runs(self, request);
    EACH_REQUEST (request, self)
        if (leads_runs(self, request))
            DIA_TRY(run_group(self, request, error));
    return DIA_OK;
}
