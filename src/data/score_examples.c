/* Running the model on one whole example. It is saved and loaded first, so that what is scored is the file: its
 * declared sizes, and its own types where training computes in float32. */

#include "data/samples.h"
#include "data/score.h"
#include "runtime/model.h"
#include "train/plan.h"

enum { LEVEL_OF_16_BITS = 257 };

static dia_status reload(dia_scorer *self, dia_error *error) {
    dia_model *model = self->dataset->model;
    dia_tensor *file = dia_model_save_memory(model, error);
    if (!file)
        return error->code;
    dia_model_options options = model->options;
    options.backend = (model->device->backend->trains ? model->device : model->device->host)->backend->name;
    options.allocator = options.allocator->allocate ? options.allocator : NULL;
    options.on_warning = NULL;
    options.max_file_bytes = dia_max(options.max_file_bytes, (int64_t)dia_tensor_bytes(file));
    options.free_shapes = false;
    self->model = dia_model_load_memory(file->data, dia_tensor_bytes(file), &options, error);
    dia_tensor_free(file);
    return self->model ? DIA_OK : error->code;
}

dia_status dia_open_scorer(dia_scorer *self, const dia_validator *validator, float threshold, dia_error *error) {
    const dia_dataset *dataset = validator->dataset;
    *self = (dia_scorer){dataset, .threshold = threshold};
    DIA_TRY(reload(self, error));
    if (dia_crops_arrays(dataset) && dia_is_gridded(dataset->first_target))
        return dia_open_volume_scorer(self, validator, error);
    if (!dia_has_lead(dataset))
        return (self->tensors = dia_session_new(self->model, error)) ? DIA_OK : error->code;
    dia_image_options clipping = dataset->image;
    clipping.clip = true;
    if (dia_learns_measurements(dataset))
        clipping.depth = 32;
    else if (!dia_holds_levels(dataset->lead->first.dtype) && !clipping.values)
        clipping.depth = 16;
    dia_limit_scoring(validator, &clipping);
    if (!(self->pictures = dia_image_session_new(self->model, validator->image ? validator->image : &clipping, error)))
        return error->code;
    dia_image_session_set_progress(self->pictures, validator->on_progress, validator->user);
    return dia_image_session_request(self->pictures, dataset->first_target->info->name,
                                     dia_is_pictured(dataset->first_target) ? DIA_FORM_PICTURE : DIA_FORM_VALUES,
                                     error);
}

void dia_close_scorer(dia_scorer *self) {
    dia_image_session_free(self->pictures);
    if (DIA_TAKES_ARRAYS)
        dia_volume_session_free(self->volumes);
    dia_session_free(self->tensors);
    dia_model_free(self->model);
}

/* A dense copy in the arena, without data if memory ran out. */
static dia_tensor copy_as(dia_arena *arena, const dia_tensor *from, dia_dtype dtype) {
    dia_tensor to = dia_tensor_dense(dtype, from->rank, from->shape, NULL);
    if ((to.data = dia_arena_buffer(arena, dia_tensor_bytes(&to))))
        dia_convert(&to, from);
    return to;
}

static bool read_labels(const dia_dataset *dataset, dia_arena *arena, dia_tensor *mask) {
    dia_tensor labels = dia_tensor_dense(DIA_F32, 3, mask->shape, NULL);
    float *next = labels.data = dia_arena_buffer(arena, dia_tensor_bytes(&labels));
    for (int64_t y = 0; next && y < mask->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < mask->shape[DIA_X]; x++)
            *next++ = dia_label_at(dataset, mask, y * mask->strides[DIA_Y] + x * mask->strides[DIA_X]);
    *mask = labels;
    return labels.data != NULL;
}

/* As the file that a user would give `run`: in the depth of the original, and with the same noise each time. */
static bool degrade(const dia_dataset *dataset, const dia_item *items, int64_t example, dia_arena *arena,
                    dia_tensor *picture) {
    int64_t size[2], channels = picture->shape[DIA_C];
    dia_input_size(dataset, items, size);
    dia_region whole = dia_whole_region(size);
    dia_dtype depth = picture->dtype;
    dia_random_key noise = dia_random_branch(dia_random_seed(~dataset->options.seed), (uint64_t)example);
    if (!dia_degrade(dataset, arena, picture, &whole, channels == 2 ? 4 : channels, noise))
        return false;
    uint16_t *levels = picture->data;
    for (int64_t i = 0, count = depth == DIA_U8 ? dia_tensor_count(picture) : 0; i < count; i++)
        levels[i] = (uint16_t)((levels[i] + LEVEL_OF_16_BITS / 2) / LEVEL_OF_16_BITS);
    *picture = copy_as(arena, picture, depth);
    return picture->data != NULL;
}

/* A column's part of an example, at its own resolution. A mask comes as float labels. */
static dia_status read_whole(const dia_dataset *dataset, const dia_column *column, const dia_item *items,
                             int64_t example, dia_arena *arena, dia_tensor *picture, dia_error *error) {
    *picture = dia_trimmed(dataset, dia_item_of(dataset, items, column)->tensor);
    bool ok = true;
    if (column->source.kind == DIA_SOURCE_MASK)
        ok = read_labels(dataset, arena, picture);
    else if (column == dataset->lead && dataset->options.degradation)
        ok = degrade(dataset, items, example, arena, picture);
    return ok ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_bind_pictures(const dia_scorer *self, const dia_item *items, int64_t example, dia_arena *arena,
                             dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    for (size_t i = 0; i < dataset->column_count; i++) {
        const dia_column *column = &dataset->columns[i];
        if (column->is_target)
            continue;
        if (!dia_is_pictured(column)) {
            DIA_TRY(dia_bind_array(self, column, items, dataset->window, arena, error));
            continue;
        }
        dia_region_source source = {sizeof source, .is_multiband = column->source.is_multiband};
        DIA_TRY(read_whole(dataset, column, items, example, arena, &source.tensor, error));
        DIA_TRY(dia_image_session_set_source(self->pictures, column->info->name, &source, error));
    }
    return DIA_OK;
}

static dia_status run(const dia_scorer *self, const dia_item *items, int64_t example, dia_arena *arena,
                      dia_error *error) {
    DIA_TRY(dia_bind_pictures(self, items, example, arena, error));
    return dia_image_session_run(self->pictures, error);
}

static dia_status compare_values(const dia_scorer *self, const dia_item *items, dia_arena *arena, dia_tally *sums,
                                 dia_error *error) {
    const dia_column *column = self->dataset->first_target;
    dia_tensor first = self->pictures ? dia_image_session_result(self->pictures, 0)->tensor
                                      : *dia_session_output(self->tensors, column->port);
    if (first.rank && first.shape[0] > 1)
        first.shape[0] = 1;
    if (!dia_same_shape(&first, &column->output))
        return dia_fail(error, DIA_ERROR_SHAPE, "the saved model's output \"%s\" would be %s, and in training it is %s",
                        column->info->name, dia_shape_of(&first).text, dia_shape_of(&column->output).text);
    dia_tensor output = copy_as(arena, &first, DIA_F32);
    dia_tensor target = column->batch;
    target.shape[0] = 1;
    if (!output.data || !(target.data = dia_arena_buffer(arena, dia_tensor_bytes(&target))))
        return dia_fail_memory(error);
    dia_fill_array(self->dataset, column, items, &DIA_PLAIN_DRAW, self->dataset->window,
                   dia_sample_grid(column, &target, 0));
    if (!dia_is_finite(&output))
        return dia_fail(error, DIA_ERROR_NUMERIC, "output \"%s\" holds a NaN or an infinity", column->info->name);
    dia_tally_values(self->dataset, output.data, target.data, self->threshold, sums);
    return DIA_OK;
}

/* The drawn picture covers the input, of which a target may lack the border that the model loses. */
static dia_status compare_pictures(const dia_scorer *self, const dia_item *items, int64_t example, dia_arena *arena,
                                   dia_tally *sums, dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    const dia_column *column = dataset->first_target;
    dia_tensor target;
    DIA_TRY(read_whole(dataset, column, items, example, arena, &target, error));
    dia_region region = dia_whole_region(target.shape);
    for (int axis = 0; axis < 2 && dia_is_precut(dataset, items, column); axis++) {
        region.whole[axis] += column->scaling[axis].lost;
        region.start[axis] = column->scaling[axis].shift;
    }
    return dia_tally_picture(dataset, dia_image_session_result(self->pictures, 0), &region, &target, sums, error);
}

static dia_status score_items(const dia_scorer *self, const dia_item *items, int64_t example, dia_tally *sums,
                              dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    dia_arena arena = dia_arena_make(&dataset->arena.allocator);
    dia_status status = dia_has_lead(dataset) ? run(self, items, example, &arena, error)
                                              : dia_run_arrays(self, items, &arena, sums, error);
    if (status == DIA_OK && !self->volumes)
        status = dia_is_pictured(dataset->first_target) ? compare_pictures(self, items, example, &arena, sums, error)
                                                        : compare_values(self, items, &arena, sums, error);
    dia_arena_clear(&arena);
    if (status != DIA_OK)
        dia_error_prefix(error, "scoring %s",
                         dia_name_example(dia_has_lead(dataset) ? dataset->lead : dataset->columns, example).text);
    return status;
}

dia_status dia_score_example(const dia_scorer *self, int64_t example, dia_tally *sums, dia_error *error) {
    const dia_dataset *dataset = self->dataset;
    const dia_item *cached = dia_held_example(dataset, example);
    if (cached)
        return score_items(self, cached, example, sums, error);
    dia_item *items;
    dia_status status = dia_fetch_example(dataset, example, &items, error);
    if (status == DIA_OK)
        status = score_items(self, items, example, sums, error);
    dia_free_example(dataset, items);
    return status;
}
