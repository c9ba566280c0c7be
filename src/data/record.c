/* What a model must say of itself so that it runs as it was trained. */

#include "base/text.h"
#include "data/dataset.h"
#include "graph/traits.h"
#include "onnx/resize.h"
#include "runtime/model.h"
#include "train/plan.h"

#include <stdio.h>
#include <string.h>

#define CLASSES_KEY "diabolo.classes"
#define OUT_SCALE_KEY "diabolo.out_scale"

bool dia_is_squashed(const dia_dataset *self, const dia_column *column, bool *is_softmax) {
    const dia_node *node = dia_final_squash(self->model->graph->outputs[column->port]);
    *is_softmax = dia_has_trait(node, DIA_IS_SOFTMAX);
    return node != NULL;
}

static dia_tensor planned_shape(const dia_dataset *self, const dia_image_session *planner, size_t port) {
    size_t inputs = dia_model_input_count(self->model);
    if (port >= inputs)
        return *dia_session_output(planner->session, port - inputs);
    const dia_column *column = self->columns;
    while (column->is_target || column->port != port)
        column++;
    return dia_is_pictured(column) ? planner->inputs[port].bound : column->batch;
}

static void free_sizes(dia_dataset *self, const dia_column *column) {
    dia_tensor *shape = &self->shapes[column->port + (column->is_target ? dia_model_input_count(self->model) : 0)];
    for (int axis = 0; dia_is_gridded(column) && axis < DIA_GRID_AXES; axis++)
        shape->shape[column->axes[axis]] = DIA_FREE;
}

dia_status dia_find_trained_shapes(dia_dataset *self, dia_image_session *planner, dia_error *error) {
    size_t ports = dia_model_input_count(self->model) + dia_model_output_count(self->model);
    for (size_t port = 0; port < ports; port++)
        self->shapes[port] = planned_shape(self, planner, port);
    if (!dia_has_lead(self)) {
        for (size_t i = 0; dia_crops_arrays(self) && self->is_free && i < self->column_count; i++)
            free_sizes(self, &self->columns[i]);
        return DIA_OK;
    }
    const int64_t *window = self->info.window;
    bool is_whole = self->is_free && self->is_spatial && planner->geometry.period && self->image.fit != DIA_FIT_RESIZE;
    for (int axis = 0; axis < 2; axis++)
        is_whole &= self->smallest[axis] == window[axis] && self->largest[axis] == window[axis];
    self->keeps_scale = self->framing == DIA_CROPPED || is_whole;
    if (!self->keeps_scale || !self->is_free)
        return DIA_OK;
    int64_t step = 2 * planner->geometry.period;
    DIA_TRY(dia_plan_size(planner, (int64_t[]){window[DIA_Y] + step, window[DIA_X] + step}, error));
    for (size_t port = 0; port < ports; port++) {
        dia_tensor other = planned_shape(self, planner, port), *shape = &self->shapes[port];
        for (int axis = 0; axis < shape->rank; axis++)
            shape->shape[axis] = other.shape[axis] == shape->shape[axis] ? shape->shape[axis] : DIA_FREE;
    }
    return DIA_OK;
}

static dia_status settle_size(dia_dataset *self, const dia_image_session *planner, dia_error *error) {
    dia_image_options *image = &self->image;
    if (image->fit == DIA_FIT_TILE && !self->keeps_scale)
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "`fit = DIA_FIT_TILE` needs targets that are pictures or masks, and outputs that follow the input's size");
    for (int axis = 0; axis < 2; axis++)
        if (self->keeps_scale)
            image->input_size[axis] = DIA_FREE;
        else if (dia_is_free(planner, DIA_Y) || dia_is_free(planner, DIA_X))
            image->input_size[axis] = self->info.window[axis];
    /* Left to itself, running would choose by what the outputs look like, which training changes. */
    if (image->fit == DIA_FIT_AUTO && self->is_spatial && !self->is_free && image->input_size[DIA_X] == DIA_FREE)
        image->fit = self->keeps_scale ? DIA_FIT_TILE : DIA_FIT_RESIZE;
    if (image->fit == DIA_FIT_PAD && self->framing == DIA_STRETCHED && !self->keeps_scale)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "`fit = DIA_FIT_PAD` needs targets that are pictures, masks or classes");
    return DIA_OK;
}

/* Whether `run` would lose the values that the first target's output learns, by taking its channels for scores of
 * classes, or by rounding measurements to the input's levels. */
static bool needs_values(const dia_dataset *self, const dia_image_session *planner) {
    const dia_column *target = self->first_target;
    int64_t channels = target->output.shape[target->class_axis];
    if (!target->classes && dia_learns_measurements(self) && dia_holds_levels(self->lead->first.dtype))
        return true;
    if (target->classes || channels == 1)
        return false;
    if (!self->lead)
        return target->is_gridded && self->axis_count == DIA_GRID_AXES;
    if (dia_is_pictured(target))
        return dia_holds_bands(target) && !(channels == planner->lead->channels && dia_has_bands(planner->lead));
    return self->is_spatial && target->output.rank == 4 && !dia_is_channel_count(channels);
}

dia_status dia_settle_image_options(dia_dataset *self, const dia_image_session *planner, dia_error *error) {
    const dia_column *target = self->first_target;
    dia_image_options *image = &self->image;
    if (target)
        image->values = needs_values(self, planner);
    if (target && (dia_is_pictured(target) || self->info.metric == DIA_METRIC_IOU)) {
        bool is_picture = target->source.kind == DIA_SOURCE_PICTURE;
        int64_t channels = target->output.shape[target->class_axis];
        image->palette = !is_picture && (channels == 3 || channels == 4);
        if (dia_learns_measurements(self) && !image->clip) {
            image->out_scale = 1;
            image->has_out_scale = image->clip = true;
        }
        image->has_out_scale |= image->values;
        image->rgba = is_picture && channels == 4 && !dia_holds_bands(target);
        image->logits = target->classes == 1 && !dia_is_squashed(self, target, &(bool){0});
    } else if (target && !target->classes) {
        image->logits = false;
    }
    return dia_has_lead(self) ? settle_size(self, planner, error) : DIA_OK;
}

/* Writes each picture option that differs from what the model says already. The scale of an output that learned
 * from pictures is known, and saying so keeps `run` from doubting it. */
static dia_status record_image_options(const dia_dataset *self, dia_error *error) {
    dia_image_options recorded;
    dia_image_options_init(&recorded, sizeof recorded);
    DIA_TRY(dia_image_options_read_model(&recorded, self->model, error));
    bool knows_scale = self->first_target && dia_is_pictured(self->first_target) && !self->first_target->classes;
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        char now[DIA_LONGEST_OPTION];
        bool is_changed;
        DIA_TRY(dia_spell_change(&recorded, &self->image, key, now, &is_changed, error));
        if (is_changed || (knows_scale && strcmp(key, OUT_SCALE_KEY) == 0))
            DIA_TRY(dia_model_set_metadata(self->model, key, now, error));
    }
    return DIA_OK;
}

static char *list_as_json(dia_arena *arena, const char *const *names, int64_t count) {
    size_t size = sizeof "[]";
    for (int64_t i = 0; i < count; i++)
        size += strlen(names[i]) * strlen("\\u0000") + sizeof ", \"\"";
    char *text = DIA_NEW(arena, char, size), *next = text ? dia_put_text(text, "[") : NULL;
    for (int64_t i = 0; next && i < count; i++) {
        next = dia_put_text(next, i ? ", \"" : "\"");
        for (const unsigned char *c = (const unsigned char *)names[i]; *c; c++)
            next += snprintf(next, sizeof "\\u0000", *c < ' ' ? "\\u%04x" : strchr("\"\\", *c) ? "\\%c" : "%c", *c);
        *next++ = '"';
    }
    if (next)
        *next = ']';
    return text;
}

static dia_status record_class_names(const dia_dataset *self, dia_arena *arena, dia_error *error) {
    const dia_target_info *found = &self->first_target->found;
    if (found->class_names) {
        const char *text = list_as_json(arena, found->class_names, found->classes);
        return text ? dia_model_set_metadata(self->model, CLASSES_KEY, text, error) : dia_fail_memory(error);
    }
    if (!self->options.has_fresh_classes)
        return DIA_OK;
    dia_tensor *stale = dia_model_class_names(self->model, error);
    dia_status status = !stale                    ? DIA_ERROR_MEMORY
                        : dia_tensor_count(stale) ? dia_model_set_metadata(self->model, CLASSES_KEY, "[]", error)
                                                  : DIA_OK;
    dia_tensor_free(stale);
    return status;
}

static dia_status record_classes(const dia_dataset *self, dia_arena *arena, dia_error *error) {
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        if (!column->is_target)
            continue;
        const char *key = dia_mask_values_key(arena, self->model, column->info->name),
                   *values = column->found.mask_values;
        if (!key)
            return dia_fail_memory(error);
        if (values || dia_model_metadata(self->model, key))
            DIA_TRY(dia_model_set_metadata(self->model, key, values ? values : "", error));
    }
    return self->first_target ? record_class_names(self, arena, error) : DIA_OK;
}

/* Sizes that the file leaves free stay so, and so does the batch. A new free size has a name of its own, since one
 * that two sizes share says that they are equal. */
static dia_status declare_shapes(const dia_dataset *self, dia_onnx_file *file, dia_error *error) {
    int inputs = file->graph->input_count;
    for (int port = 0; port < inputs + file->graph->output_count; port++) {
        dia_tensor_info *info = port < inputs ? &file->inputs[port] : &file->outputs[port - inputs];
        const dia_tensor *trained = &self->shapes[port];
        for (int axis = 1; info->rank == trained->rank && axis < info->rank; axis++) {
            int64_t size = trained->shape[axis];
            if (info->shape[axis] == DIA_FREE || info->shape[axis] == size)
                continue;
            const char *name = size == DIA_FREE ? dia_arena_format(&file->graph->arena, "%s_%d", info->name, axis) : "";
            if (!name)
                return dia_fail_memory(error);
            dia_onnx_resize_port(file, info, axis, size, name);
            dia_onnx_forget_shapes(file);
        }
    }
    return DIA_OK;
}

dia_status dia_dataset_record(const dia_dataset *dataset, dia_error *error) {
    DIA_TRY(dia_check_prepared(dataset, error));
    DIA_TRY(record_image_options(dataset, error));
    dia_model *model = dataset->model;
    dia_arena arena = dia_arena_make(&dataset->arena.allocator);
    dia_status status = record_classes(dataset, &arena, error);
    dia_arena_clear(&arena);
    if (status != DIA_OK || !model->options.free_shapes)
        return status;
    dia_model_lock(model);
    status = declare_shapes(dataset, model->file, error);
    dia_model_unlock(model);
    return status;
}
