#include "tiling/tiler.h"

#include "runtime/inputs.h"

#include <string.h>

enum { PROGRESS_PARTS = 1000 };

dia_status dia_tiler_init(dia_tiler *self, dia_model *model, const dia_allocator *allocator, dia_error *error) {
    *self = (dia_tiler){dia_arena_make(allocator), model, .input_count = dia_model_input_count(model),
                        .available_memory = dia_available_memory()};
    if (!(self->inputs = DIA_NEW(&self->arena, dia_tile_input, self->input_count)))
        return dia_fail_memory(error);
    return (self->session = dia_session_new(model, error)) ? DIA_OK : DIA_ERROR_MEMORY;
}

void dia_tiler_clear(dia_tiler *self) {
    dia_session_free(self->session);
    dia_arena_clear(&self->arena);
}

dia_status dia_tiler_find_port(const dia_tiler *self, bool is_input, const char *name, size_t *index,
                               dia_error *error) {
    if (!self || !name)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session and the name must not be NULL");
    const dia_tensor_info *info;
    for (*index = 0; (info = (is_input ? dia_model_input : dia_model_output)(self->model, *index)); ++*index)
        if (strcmp(info->name, name) == 0)
            return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no %s \"%s\"", is_input ? "input" : "output", name);
}

dia_status dia_tiler_set_tensor(dia_tiler *self, size_t input, const dia_tensor *tensor, dia_error *error) {
    DIA_TRY(dia_session_set_input(self->session, dia_model_input(self->model, input)->name, tensor, error));
    self->inputs[input] = (dia_tile_input){tensor ? *tensor : (dia_tensor){0}};
    self->has_geometry = false;
    return DIA_OK;
}

void dia_tiler_set_tiled(dia_tiler *self, size_t input, const dia_tensor *like, const int axes[DIA_TILE_AXES]) {
    self->inputs[input] = (dia_tile_input){*like, true, .up = {1, 1, 1}, .down = {1, 1, 1}};
    memcpy(self->inputs[input].axes, axes, sizeof self->inputs[input].axes);
    self->has_geometry = false;
}

dia_status dia_tiler_request(dia_tiler *self, const char *name, dia_error *error) {
    dia_tile_output output = {0};
    DIA_TRY(dia_tiler_find_port(self, false, name, &output.index, error));
    const dia_tensor_info *info = dia_model_output(self->model, output.index);
    if (info->is_sequence)
        return dia_fail(error, DIA_ERROR_TYPE, "output \"%s\" is a sequence of tensors, and not one tensor", name);
    self->has_geometry = false;
    size_t count = self->output_count;
    if (!DIA_APPEND(&self->arena, self->names, count, info->name) ||
        !DIA_APPEND(&self->arena, self->outputs, self->output_count, output))
        return dia_fail_memory(error);
    return DIA_OK;
}

/* Spreads the steps of each run over its share of the whole. */
static bool pass_progress(void *user, size_t done, size_t total) {
    const dia_tiler *self = user;
    if (!self->run_count || !total)
        return self->on_progress(self->progress_user, 0, PROGRESS_PARTS);
    return self->on_progress(self->progress_user, self->runs_done * PROGRESS_PARTS + done * PROGRESS_PARTS / total,
                             self->run_count * PROGRESS_PARTS);
}

void dia_tiler_set_progress(dia_tiler *self, dia_progress_callback *callback, void *user) {
    self->on_progress = callback;
    self->progress_user = user;
    dia_session_set_progress(self->session, callback ? pass_progress : NULL, self);
}

dia_tensor dia_tiled_input(const dia_tiler *self, size_t input, const int64_t *size) {
    const dia_tile_input *own = &self->inputs[input];
    dia_tensor like = own->tensor;
    for (int axis = 0; axis < self->rank; axis++)
        if (own->axes[axis] != DIA_NO_AXIS)
            like.shape[own->axes[axis]] = dia_saturating_mul(size[axis], own->up[axis]) / own->down[axis];
    return dia_tensor_dense(like.dtype, like.rank, like.shape, NULL);
}

dia_status dia_tiler_bind(dia_tiler *self, size_t input, const dia_tensor *tensor, dia_error *error) {
    self->inputs[input].tensor = *tensor;
    if (!self->lifts_sizes)
        return dia_session_set_input(self->session, dia_model_input(self->model, input)->name, tensor, error);
    DIA_TRY(dia_tensor_check(tensor, error));
    dia_session_bind(self->session, input, tensor);
    return DIA_OK;
}

dia_status dia_tiler_plan(dia_tiler *self, const int64_t *size, dia_error *error) {
    DIA_TRY(dia_session_select_outputs(self->session, self->names, self->output_count, error));
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].is_tiled) {
            dia_tensor like = dia_tiled_input(self, i, size);
            DIA_TRY(dia_tiler_bind(self, i, &like, error));
        }
    return dia_session_plan(self->session, error);
}

double dia_tiled_bytes(const dia_tiler *self) {
    double bytes = 0;
    for (const dia_tile_input *input = self->inputs; input < self->inputs + self->input_count; input++)
        bytes += input->is_tiled ? (double)dia_tensor_bytes(&input->tensor) : 0;
    return bytes;
}

bool dia_tiler_is_within(const dia_tiler *self, size_t most) {
    size_t peak = dia_session_peak_memory(self->session);
    return peak <= most && (int64_t)peak <= self->model->options.max_plan_bytes / 2 &&
           (double)peak + dia_tiled_bytes(self) <= (double)self->available_memory / 2;
}
