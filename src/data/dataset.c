#include "data/dataset.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/parallel.h"
#include "image/options.h"
#include "runtime/model.h"
#include "train/loss.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Counts of samples and steps then stay far from overflowing. */
#define MOST_SAMPLES (INT64_C(1) << 40)
enum { LONGEST_CROP = 1 << 24 };

void dia_source_init(dia_source *source, size_t size, dia_source_kind kind) {
    dia_source defaults = {.kind = kind};
    dia_options_init(source, size, &defaults, sizeof defaults);
}

void dia_dataset_options_init(dia_dataset_options *options, size_t size) {
    static const dia_dataset_options defaults = {.repeats = 1,
                                                 .crop = {DIA_FREE, DIA_FREE},
                                                 .cache_bytes = (size_t)32 << 20,
                                                 .noise = 25,
                                                 .shuffle = true,
                                                 .stratify = true,
                                                 .crop_depth = DIA_FREE};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status check_options(const dia_dataset_options *options, int64_t count, dia_error *error) {
    int64_t repeats = options->repeats == DIA_FREE ? 1 : options->repeats;
    if (count < 1 || repeats < 1 || dia_saturating_mul(count, repeats) > MOST_SAMPLES)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "an epoch needs 1 to 2^40 samples, not %" PRId64 " examples times %" PRId64, count, repeats);
    if (options->validation_count < 0 || options->validation_count > count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot hold out %" PRId64 " of %" PRId64 " examples",
                        options->validation_count, count);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        int64_t side = dia_asked_side(options, axis);
        if (side != DIA_FREE && (side < 1 || side > LONGEST_CROP))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "a crop's side must be from 1 to %d, not %" PRId64, LONGEST_CROP,
                            side);
    }
    const struct {
        const char *option;
        double value, most;
    } amounts[] = {{"`rotation`", options->rotation, 180},
                   {"`zoom`", options->zoom, 3},
                   {"`brightness`", options->brightness, 1},
                   {"`oversampling`", options->oversampling == DIA_FREE ? 0 : options->oversampling, 1}};
    for (int i = 0; i < DIA_COUNT_OF(amounts); i++)
        if (!(amounts[i].value >= 0 && amounts[i].value <= amounts[i].most))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s must be from 0 to %g, not %g", amounts[i].option,
                            amounts[i].most, amounts[i].value);
    if ((unsigned)options->degradation > DIA_DEGRADE_DOWNSCALE)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no degradation %d", (int)options->degradation);
    if (!isfinite(options->noise) || options->noise < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`noise` must be finite and at least 0, not %g", options->noise);
    return DIA_OK;
}

static dia_status copy_class_options(dia_dataset *self, dia_error *error) {
    dia_dataset_options *options = &self->options;
    if (options->mask_values) {
        dia_status status = dia_parse_mask_values(&self->arena, options->mask_values, &self->mask_values, error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "`mask_values`");
            return status;
        }
    }
    const char **names = DIA_NEW(&self->arena, const char *, options->class_name_count);
    for (size_t i = 0; names && i < options->class_name_count; i++) {
        if (!options->class_names || !options->class_names[i])
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the name of class %zu is NULL", i);
        if (!(names[i] = dia_arena_format(&self->arena, "%s", options->class_names[i])))
            return dia_fail_memory(error);
    }
    options->class_names = names;
    return names ? DIA_OK : dia_fail_memory(error);
}

static dia_status set_up(dia_dataset *self, const dia_dataset_options *options, dia_error *error) {
    dia_dataset_options_init(&self->options, sizeof self->options);
    DIA_TRY(dia_options_read(&self->options, sizeof self->options, options, "dia_dataset_options", error));
    DIA_TRY(check_options(&self->options, self->count, error));
    DIA_TRY(dia_read_loss_options(self->options.loss, &self->loss, error));
    self->options.finds_masks &= !self->loss.sum || !dia_loss_sum_kind(self->loss.sum); /* its terms stay */
    DIA_TRY(dia_image_options_read(&self->image, self->options.image, error));
    if (!self->options.image)
        DIA_TRY(dia_image_options_read_model(&self->image, self->model, error));
    DIA_TRY(copy_class_options(self, error));
    if (self->options.crop[DIA_Y] != DIA_FREE || self->options.crop[DIA_X] != DIA_FREE)
        self->image.input_size[DIA_Y] = self->image.input_size[DIA_X] = DIA_FREE; /* The crop takes its place. */
    self->info.oversampling = self->options.oversampling;
    self->plane[1] = DIA_X;
    self->image.allocator = &self->arena.allocator;
    size_t ports = dia_model_input_count(self->model) + dia_model_output_count(self->model);
    self->columns = DIA_NEW(&self->arena, dia_column, ports);
    self->named = DIA_NEW(&self->arena, dia_named_tensor, ports);
    self->shapes = DIA_NEW(&self->arena, dia_tensor, ports);
    return self->columns && self->named && self->shapes ? DIA_OK : dia_fail_memory(error);
}

dia_dataset *dia_dataset_new(dia_model *model, int64_t count, const dia_dataset_options *options, dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    dia_dataset *self = dia_alloc(model->options.allocator, sizeof *self);
    if (!self) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    *self = (dia_dataset){dia_arena_make(model->options.allocator), model, model->options.pool, count};
    if (set_up(self, options, error) == DIA_OK)
        return self;
    dia_dataset_free(self);
    return NULL;
}

void dia_dataset_free(dia_dataset *dataset) {
    if (!dataset)
        return;
    for (int64_t i = 0; i < dataset->cached_count; i++)
        dia_free_example(dataset, dataset->cache[i].items);
    dia_empty_queue(dataset);
    for (size_t i = 0; i < dataset->column_count; i++)
        dia_free(dataset->columns[i].batch.data);
    dia_arena_clear(&dataset->arena);
    dia_free(dataset);
}

static dia_status read_source(dia_column *column, const dia_source *source, dia_error *error) {
    dia_source *own = &column->source;
    DIA_TRY(dia_options_read(own, sizeof *own, source, "dia_source", error));
    if (own->kind < DIA_SOURCE_TENSOR || own->kind > DIA_SOURCE_SOUND ||
        (own->kind == DIA_SOURCE_MASK && !column->is_target))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%s\" cannot have a source of kind %d", column->info->name,
                        (int)own->kind);
    if (!own->read && (!column->is_target || own->kind != DIA_SOURCE_PICTURE))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the source of \"%s\" has no function to read", column->info->name);
    return DIA_OK;
}

static dia_status add_column(dia_dataset *self, bool is_target, const char *name, const dia_source *source,
                             dia_error *error) {
    if (!self || !source || self->is_prepared)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected a source, and a data set that is not yet prepared");
    const dia_model *model = self->model;
    const dia_tensor_info *infos = is_target ? model->outputs : model->inputs;
    int count = (int)(is_target ? dia_model_output_count(self->model) : dia_model_input_count(self->model)), port;
    const char *noun = is_target ? "output" : "input";
    DIA_TRY(dia_find_tensor(infos, count, noun, name ? name : count ? infos->name : "", &port, error));
    dia_column column = {.info = &infos[port], .port = (size_t)port, .is_target = is_target};
    for (size_t i = 0; i < self->column_count; i++)
        if (self->columns[i].info == column.info)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s \"%s\" has a source already", noun, column.info->name);
    DIA_TRY(read_source(&column, source, error));
    dia_column *added = &self->columns[self->column_count++];
    *added = column;
    if (is_target && !self->first_target)
        self->first_target = added;
    if (!is_target && dia_is_pictured(added) && (!self->lead || added->port < self->lead->port))
        self->lead = added;
    return DIA_OK;
}

dia_status dia_dataset_add_input(dia_dataset *dataset, const char *name, const dia_source *source, dia_error *error) {
    return add_column(dataset, false, name, source, error);
}

dia_status dia_dataset_add_target(dia_dataset *dataset, const char *name, const dia_source *source, dia_error *error) {
    return add_column(dataset, true, name, source, error);
}

const dia_dataset_info *dia_dataset_describe(const dia_dataset *dataset) {
    return dataset && dataset->is_prepared ? &dataset->info : NULL;
}

const dia_target_info *dia_dataset_describe_target(const dia_dataset *dataset, size_t index) {
    for (size_t i = 0; dia_dataset_describe(dataset) && i < dataset->column_count; i++)
        if (dataset->columns[i].is_target && index-- == 0)
            return &dataset->columns[i].found;
    return NULL;
}

dia_status dia_dataset_read_image_options(const dia_dataset *dataset, dia_image_options *options, size_t size,
                                          dia_error *error) {
    DIA_TRY(dia_check_prepared(dataset, error));
    dia_image_options rules = dataset->image;
    rules.allocator = NULL; /* the data set's own copy would not outlive it */
    return dia_options_write(options, size, &rules, sizeof rules, error);
}

dia_status dia_check_prepared(const dia_dataset *self, dia_error *error) {
    return self && self->is_prepared ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "the data set is not prepared");
}

typedef struct example_job {
    dia_dataset *dataset;
    dia_example_task *task;
    const void *context;
    dia_error *errors;
} example_job;

static void run_task(void *context, int64_t index, int worker) {
    (void)worker;
    const example_job *job = context;
    job->errors[index].code = job->task(job->dataset, job->context, index, &job->errors[index]);
}

dia_status dia_for_each_example(dia_dataset *self, int64_t count, dia_example_task *task, const void *context,
                                dia_error *error) {
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    example_job job = {self, task, context, DIA_NEW(&arena, dia_error, count)};
    if (!job.errors)
        return dia_fail_memory(error);
    dia_parallel_for(self->pool, count, run_task, &job);
    dia_status status = DIA_OK;
    for (int64_t i = 0; status == DIA_OK && i < count; i++)
        if (job.errors[i].code != DIA_OK)
            status = dia_fail(error, job.errors[i].code, "%s", job.errors[i].message);
    dia_arena_clear(&arena);
    return status;
}

dia_example_name dia_name_example(const dia_column *column, int64_t example) {
    dia_example_name name = {""};
    if (column->source.describe)
        column->source.describe(column->source.user, example, name.text, sizeof name.text);
    else
        snprintf(name.text, sizeof name.text, "example %" PRId64 " of \"%s\"", example, column->info->name);
    return name;
}

/* A mask of one channel may have any type. */
static dia_status check_form(const dia_column *column, dia_tensor tensor, dia_error *error) {
    if (column->source.kind == DIA_SOURCE_MASK && tensor.rank == 3 && tensor.shape[DIA_C] == 1)
        tensor.dtype = DIA_U8;
    return dia_is_pictured(column) ? dia_check_picture(&tensor, error) : DIA_OK;
}

dia_status dia_read_item(const dia_dataset *self, const dia_column *column, int64_t example, bool is_mask,
                         dia_item *item, dia_error *error) {
    const dia_source *source = &column->source;
    bool has_format = is_mask && source->read_mask;
    if (has_format && !(item->format = dia_alloc_zeroed(&self->arena.allocator, sizeof *item->format)))
        return dia_fail_memory(error);
    dia_error cause = {DIA_ERROR_IO, "an example could not be read"};
    item->tensor = has_format ? source->read_mask(source->user, example, item->format, &cause)
                              : source->read(source->user, example, &cause);
    if (!item->tensor)
        return dia_fail(error, cause.code ? cause.code : DIA_ERROR_IO, "%s", cause.message);
    dia_status status = check_form(column, *item->tensor, error);
    if (status == DIA_OK && item->format && (unsigned)item->format->palette_size > DIA_COUNT_OF(item->format->palette))
        status = dia_fail(error, DIA_ERROR_ARGUMENT, "its palette has %d colours", item->format->palette_size);
    if (status != DIA_OK)
        dia_error_prefix(error, "%s", dia_name_example(column, example).text);
    return status;
}

dia_status dia_read_example(const dia_dataset *self, int64_t example, dia_item *items, dia_error *error) {
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++, items++)
        if (column->source.read)
            DIA_TRY(dia_read_item(self, column, example, column->source.kind == DIA_SOURCE_MASK, items, error));
    return DIA_OK;
}

void dia_free_items(dia_item *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        dia_tensor_free(items[i].tensor);
        dia_free(items[i].format);
        dia_free(items[i].spots);
        items[i] = (dia_item){0};
    }
}

void dia_free_example(const dia_dataset *self, dia_item *items) {
    if (items)
        dia_free_items(items, self->column_count);
    dia_free(items);
}

dia_status dia_fetch_example(const dia_dataset *self, int64_t example, dia_item **items, dia_error *error) {
    if (!(*items = dia_alloc_zeroed(&self->arena.allocator, self->column_count * sizeof **items)))
        return dia_fail_memory(error);
    DIA_TRY(dia_read_example(self, example, *items, error));
    return dia_check_example(self, example, *items, error);
}

const dia_item *dia_item_of(const dia_dataset *self, const dia_item *items, const dia_column *column) {
    return &items[(column->source.read ? column : self->lead) - self->columns];
}
