#include "volume/session.h"

#include "image/view.h"

#include <inttypes.h>
#include <string.h>

/* No window is longer, unless one is stated. */
#define LONGEST_WINDOW (INT64_C(1) << 32)

dia_volume_session *dia_volume_session_new(dia_model *model, const dia_image_options *options, dia_error *error) {
    dia_image_options own;
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    if (dia_image_options_read(&own, options, error) != DIA_OK ||
        (!options && dia_image_options_read_model(&own, model, error) != DIA_OK))
        return NULL;
    dia_volume_session *self = dia_alloc(own.allocator, sizeof *self);
    if (self) {
        *self = (dia_volume_session){.options = own};
        self->options.allocator = &self->tiler.arena.allocator;
        if (dia_tiler_init(&self->tiler, model, own.allocator, error) == DIA_OK &&
            (self->inputs = DIA_NEW(&self->tiler.arena, dia_volume_input, self->tiler.input_count)))
            return self;
    }
    dia_volume_session_free(self);
    (void)dia_fail_memory(error);
    return NULL;
}

static void free_results(dia_volume_session *self) {
    self->has_results = false;
    for (size_t i = 0; i < self->tiler.output_count; i++) {
        dia_canvas_clear(&self->requests[i].canvas);
        dia_free(self->requests[i].levels);
        self->requests[i].levels = NULL;
    }
}

void dia_volume_session_free(dia_volume_session *session) {
    if (!session)
        return;
    free_results(session);
    for (size_t i = 0; session->inputs && i < session->tiler.input_count; i++) {
        dia_free(session->inputs[i].held.data);
        dia_free(session->inputs[i].buffer.data);
    }
    dia_tiler_clear(&session->tiler);
    dia_free(session);
}

dia_status dia_volume_session_set_source(dia_volume_session *session, const char *name, const dia_region_source *source,
                                         dia_error *error) {
    size_t index;
    dia_region_source own;
    DIA_TRY(dia_tiler_find_port(session ? &session->tiler : NULL, true, name, &index, error));
    DIA_TRY(dia_read_source(&own, source, error));
    if (own.has_channels && !own.tensor.rank)
        return dia_fail(error, DIA_ERROR_SHAPE, "a scalar has no axis of channels");
    session->inputs[index].source = own;
    return DIA_OK;
}

dia_status dia_volume_session_set_volume(dia_volume_session *session, const char *name, const dia_tensor *volume,
                                         dia_error *error) {
    DIA_TRY(dia_check_argument(volume, "volume", error));
    return dia_volume_session_set_source(session, name, &(dia_region_source){sizeof(dia_region_source), *volume},
                                         error);
}

dia_status dia_volume_session_set_tensor(dia_volume_session *session, const char *name, const dia_tensor *tensor,
                                         dia_error *error) {
    size_t index;
    DIA_TRY(dia_tiler_find_port(session ? &session->tiler : NULL, true, name, &index, error));
    DIA_TRY(dia_tiler_set_tensor(&session->tiler, index, tensor, error));
    session->inputs[index].source = (dia_region_source){0};
    session->inputs[index].is_tiled = false;
    return DIA_OK;
}

dia_status dia_volume_session_request(dia_volume_session *session, const char *name, dia_volume_form form,
                                      dia_error *error) {
    size_t index;
    DIA_TRY(dia_tiler_find_port(session ? &session->tiler : NULL, false, name, &index, error));
    if (form != DIA_VOLUME_VOXELS && form != DIA_VOLUME_VALUES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "unknown form %d", form);
    free_results(session);
    size_t count = session->tiler.output_count;
    if (!DIA_APPEND(&session->tiler.arena, session->requests, count, (dia_volume_request){form}))
        return dia_fail_memory(error);
    return dia_tiler_request(&session->tiler, name, error);
}

dia_status dia_volume_session_set_sink(dia_volume_session *session, size_t index, const dia_region_sink *sink,
                                       dia_error *error) {
    if (!session || index >= session->tiler.output_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no request number %zu", index);
    return dia_read_sink(&session->requests[index].canvas.sink, sink, error);
}

void dia_volume_session_set_progress(dia_volume_session *session, dia_progress_callback *callback, void *user) {
    if (session)
        dia_tiler_set_progress(&session->tiler, callback, user);
}

static void find_size(const dia_volume_session *self, int64_t *size) {
    for (int axis = 0; axis < self->tiler.rank; axis++)
        size[axis] = self->lead->source.tensor.shape[self->lead->own.spatial[axis]];
}

static bool wants_only_values(const dia_volume_session *self) {
    for (size_t i = 0; i < self->tiler.output_count; i++)
        if (self->requests[i].form != DIA_VOLUME_VALUES)
            return false;
    return true;
}

dia_status dia_study_volumes(dia_volume_session *self, bool *is_joined, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    int64_t size[DIA_TILE_AXES] = {0};
    tiler->runs_done = tiler->run_count = 0;
    DIA_TRY(dia_match_volumes(self, error));
    find_size(self, size);
    DIA_TRY(dia_find_tile_geometry(tiler, size, error));
    *is_joined = tiler->has_base;
    if (!tiler->has_base) {
        DIA_TRY(dia_tiler_plan(tiler, size, error));
        return dia_fail(error, DIA_ERROR_SHAPE, "no size of window was found that the model takes");
    }
    dia_status status = DIA_OK;
    for (size_t i = 0; status == DIA_OK && i < tiler->output_count; i++)
        status = dia_describe_voxels(self, i, error);
    *is_joined = status != DIA_ERROR_SHAPE || !wants_only_values(self) || dia_tiler_plan(tiler, size, NULL) != DIA_OK;
    return *is_joined ? status : DIA_OK;
}

dia_tile_options dia_volume_tiling(const dia_volume_session *self) {
    const dia_image_options *options = &self->options;
    bool is_stated = dia_states_tile(options);
    int64_t tile = is_stated ? options->tile : LONGEST_WINDOW;
    dia_tile_options tiling = {.tile = {tile, tile, tile},
                               is_stated,
                               options->overlap,
                               options->max_memory,
                               options->max_memory,
                               wants_only_values(self),
                               .as_monai = true};
    find_size(self, tiling.size);
    return tiling;
}

static dia_status lay_out(dia_volume_session *self, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    dia_tile_options tiling = dia_volume_tiling(self);
    if (!dia_has_usual_memory(&self->options))
        return dia_lay_out_tiles(tiler, &tiling, error);
    /* Memory that nobody asked to save, and that is there, is not worth a different result or a much longer run. */
    if (!tiling.is_tile_stated) {
        DIA_TRY(dia_lay_out_tiles(tiler, &tiling, error));
        if (tiler->is_exact && dia_tile_cost(tiler) <= DIA_MOST_TILE_COST)
            return DIA_OK;
    }
    tiling.memory = tiling.most_memory = SIZE_MAX;
    return dia_lay_out_tiles(tiler, &tiling, error);
}

/* The outputs of several items lie along their first axis. */
static dia_status keep_output(dia_volume_session *self, size_t index, dia_error *error) {
    const dia_tiler *tiler = &self->tiler;
    dia_tensor output = *dia_session_output(tiler->session, tiler->outputs[index].index), whole = output;
    dia_canvas *canvas = &self->requests[index].canvas;
    if (output.rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is absent", tiler->names[index]);
    int64_t fed = dia_size_along(&tiler->inputs[self->lead - self->inputs].tensor, self->lead->taken.item);
    if (dia_item_count(self) > 1) {
        whole.shape[0] = dia_item_count(self);
        if (!output.rank || output.shape[0] != fed || (self->item && !dia_same_shape(&whole, &canvas->result.tensor)))
            return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s for one slice, and cannot be stacked",
                            tiler->names[index], dia_shape_of(&output).text);
        output.shape[0] = 1;
    }
    if (!self->item) {
        canvas->result.tensor = dia_tensor_dense(whole.dtype, whole.rank, whole.shape, NULL);
        DIA_TRY(dia_canvas_begin(canvas, self->options.allocator, error));
    }
    return dia_canvas_put(canvas, (int64_t[DIA_MAX_RANK]){self->item}, &output, self->options.allocator, error);
}

static dia_status run_whole(dia_volume_session *self, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    int64_t size[DIA_TILE_AXES] = {0};
    find_size(self, size);
    tiler->run_count = (size_t)dia_item_count(self);
    for (self->item = 0; self->item < dia_item_count(self); self->item++, tiler->runs_done++) {
        DIA_TRY(dia_show_voxels(self, (int64_t[DIA_TILE_AXES]){0}, size, error));
        DIA_TRY(dia_session_run(tiler->session, error));
        for (size_t i = 0; i < tiler->output_count; i++)
            DIA_TRY(keep_output(self, i, error));
    }
    return DIA_OK;
}

static dia_status run_windows(dia_volume_session *self, dia_error *error) {
    dia_tiler *tiler = &self->tiler;
    DIA_TRY(lay_out(self, error));
    for (size_t i = 0; i < tiler->output_count; i++)
        DIA_TRY(dia_begin_voxels(self, i, error));
    tiler->run_count = (size_t)dia_saturating_mul(dia_tile_count(tiler), dia_item_count(self));
    for (self->item = 0; self->item < dia_item_count(self); self->item++)
        DIA_TRY(dia_tiler_run(tiler, &(dia_tile_client){dia_show_voxels, dia_take_voxels, self}, error));
    return DIA_OK;
}

dia_status dia_volume_session_run(dia_volume_session *session, dia_error *error) {
    if (!session)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    free_results(session);
    bool is_joined;
    DIA_TRY(dia_study_volumes(session, &is_joined, error));
    DIA_TRY((is_joined ? run_windows : run_whole)(session, error));
    session->has_results = true;
    return DIA_OK;
}

const dia_image_result *dia_volume_session_result(const dia_volume_session *session, size_t index) {
    bool has_result = session && session->has_results && index < session->tiler.output_count;
    return has_result ? &session->requests[index].canvas.result : NULL;
}

static const char *obstacle_to(const dia_volume_session *self, const char *name, bool is_joined) {
    const dia_tiler *tiler = &self->tiler;
    bool has_voxels = false, has_scores = false, has_values = false, has_one = false, is_free = false;
    int64_t longest = 0;
    for (const dia_volume_request *request = self->requests; request < self->requests + tiler->output_count;
         request++) {
        bool is_volume = request->form == DIA_VOLUME_VOXELS;
        has_voxels |= is_volume;
        has_scores |= is_volume && request->levels;
        has_values |= is_volume && !request->levels && !request->is_soft;
        has_one |= is_volume && (request->channels == 1 || request->is_soft);
    }
    for (int axis = 0; axis < tiler->rank; axis++) {
        is_free |= dia_is_free_axis(tiler, axis);
        longest = dia_max(longest, tiler->base[axis]);
    }
    static const char SCALED[] = "no output is a volume of values", OF_PICTURES[] = "it is an option for pictures";
    const char *fixed =
        is_joined ? "the model fixes the size of its windows" : "the outputs cannot be joined from windows";
    const struct {
        const char *name, *reason;
        bool has_effect;
    } rules[] = {
        {"out_scale", SCALED, has_values},
        {"out_offset", SCALED, has_values},
        {"denormalize", SCALED, has_values || self->options.raw},
        {"logits", "no output is a volume of one channel", has_one},
        {"palette", "no output is a volume of scores", has_scores},
        {"values", "no output is a volume of all the channels",
         has_voxels && self->options.class_number == DIA_NO_CLASS},
        {"class", "no output is a volume", has_voxels},
        {"bgr", "the volume has no colour", dia_size_along(&self->lead->source.tensor, self->lead->own.channel) > 2},
        {"tile", fixed, is_joined && (is_free || self->options.tile >= longest)},
        {"max_memory", fixed, is_joined && is_free},
        {"overlap", fixed, is_joined},
        {"fit", "volumes run in windows", self->options.fit == DIA_FIT_TILE || self->options.fit == DIA_FIT_AUTO},
        {"size", OF_PICTURES},
        {"depth", OF_PICTURES},
        {"luma", OF_PICTURES},
        {"cutout", OF_PICTURES},
        {"stretch", OF_PICTURES},
        {"rgba", OF_PICTURES},
        {"linear", OF_PICTURES},
    };
    for (int i = 0; i < DIA_COUNT_OF(rules); i++)
        if (strcmp(name, rules[i].name) == 0 && !rules[i].has_effect)
            return rules[i].reason;
    return NULL;
}

dia_status dia_volume_session_find_obstacle(dia_volume_session *session, const char *option, const char **reason,
                                            dia_error *error) {
    if (!session || !option || !reason)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session, the option and the reason must not be NULL");
    bool is_joined;
    DIA_TRY(dia_study_volumes(session, &is_joined, error));
    *reason = obstacle_to(session, option, is_joined);
    return DIA_OK;
}
