/* The levels of the examples, from a sample of each: the input's percentiles, and which targets resemble it. */

#include "base/memory.h"
#include "data/samples.h"
#include "image/options.h"
#include "tensor/element.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALL_PROBES = 1 << 16, MOST_PROBES = 4096, LIKENESS_PROBES = 1024, MANY_CHANNELS = 16 };
static const double TAIL = 0.005;

/* A target resembles the input above this correlation, and may share its units within this factor. */
static const double LEAST_CORRELATION = 0.5, WIDEST_RATIO = 16;

/* The sums for a correlation, of the input x and a target y. */
enum { COUNT, X, Y, XX, YY, XY, SUMS };

static int64_t input_channels(const dia_dataset *self) {
    return dia_batch_grid(dia_first_input(self), 0).shape[DIA_GRID_C];
}

/* The levels that a probe keeps. */
static int64_t probe_width(const dia_dataset *self) {
    return dia_min(input_channels(self), DIA_MAX_MEANS);
}

static int64_t probe_count(const dia_dataset *self) {
    if (!self->options.normalises)
        return 0;
    return dia_clamp(ALL_PROBES / dia_ceil_div(probe_width(self), MANY_CHANNELS) / self->count, 1, MOST_PROBES);
}

static size_t level_count(const dia_dataset *self) {
    return self->options.normalises ? (size_t)(probe_count(self) * probe_width(self)) : 0;
}

size_t dia_measure_count(const dia_dataset *self) {
    bool measures = self->options.normalises || self->options.brightness > 0;
    return measures ? self->column_count * SUMS + level_count(self) : 0;
}

/* Each probe lies at the same share of every grid. */
static int64_t probe_offset(const dia_tensor *grid, int64_t example, int64_t probe) {
    dia_random_key key = dia_random_branch(dia_random_seed((uint64_t)example), (uint64_t)probe);
    int64_t offset = 0;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        offset += (int64_t)(dia_random_uniform(key, (uint64_t)axis) * (double)grid->shape[axis]) * grid->strides[axis];
    return offset;
}

static bool may_resemble(const dia_column *column) {
    return column->is_target && !column->classes &&
           (dia_is_gridded(column) || column->source.kind == DIA_SOURCE_PICTURE);
}

static void add_likeness(const dia_tensor *input, const dia_tensor *target, int64_t example, double *sums) {
    for (int64_t probe = 0; probe < LIKENESS_PROBES; probe++) {
        double x = dia_get_real(input, probe_offset(input, example, probe));
        double y = dia_get_real(target, probe_offset(target, example, probe));
        const double terms[SUMS] = {1, x, y, x * x, y * y, x * y};
        for (int i = 0; i < SUMS; i++)
            sums[i] += terms[i];
    }
}

/* The probed pixels as a picture of one row, which becomes the model's channels as any picture does. */
static dia_status probe_picture(const dia_dataset *self, dia_arena *arena, dia_tensor *probed, dia_error *error) {
    dia_tensor values = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, probed->shape[DIA_X], input_channels(self)}, NULL);
    if (!(values.data = dia_arena_buffer(arena, dia_tensor_bytes(&values))))
        return dia_fail_memory(error);
    dia_image_options rules = self->image;
    rules.raw = true;
    rules.scale = 1;
    rules.mean_count = rules.std_count = 0;
    for (int c = 0; c < DIA_COUNT_OF(rules.mean); c++) {
        rules.mean[c] = 0;
        rules.std[c] = 1;
    }
    dia_region whole = dia_whole_region(values.shape);
    DIA_TRY(dia_read_region(&values, probed, &whole, &rules, NULL, error));
    *probed = values;
    return DIA_OK;
}

/* Channels that have no range of their own take turns at the probes. */
static dia_status probe_levels(const dia_dataset *self, const dia_tensor *grid, int64_t example, dia_arena *arena,
                               double *levels, dia_error *error) {
    int64_t probes = probe_count(self), channels = grid->shape[DIA_GRID_C];
    dia_tensor probed = dia_tensor_dense(grid->dtype, 3, (int64_t[]){1, probes, channels}, NULL);
    if (!(probed.data = dia_arena_buffer(arena, dia_tensor_bytes(&probed))))
        return dia_fail_memory(error);
    for (int64_t probe = 0; probe < probes; probe++)
        for (int64_t c = 0, at = probe_offset(grid, example, probe); c < channels; c++)
            dia_set_real(&probed, probe * channels + c, dia_get_real(grid, at + c * grid->strides[DIA_GRID_C]));
    if (dia_has_lead(self))
        DIA_TRY(probe_picture(self, arena, &probed, error));
    channels = probed.shape[DIA_C];
    for (int64_t i = 0, width = probe_width(self); i < probes * width; i++)
        levels[i] = dia_get_real(&probed, i / width * channels + (channels > width ? i + example : i) % channels);
    return DIA_OK;
}

dia_status dia_measure_example(const dia_dataset *self, const dia_item *items, int64_t example, double *measures,
                               dia_error *error) {
    if (!dia_measure_count(self))
        return DIA_OK;
    const dia_column *first = dia_first_input(self);
    dia_tensor input = dia_item_grid(self, first, dia_item_of(self, items, first)->tensor);
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        if (may_resemble(column)) {
            dia_tensor target = dia_item_grid(self, column, dia_item_of(self, items, column)->tensor);
            add_likeness(&input, &target, example, measures);
        }
        measures += SUMS;
    }
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_status status = probe_count(self) ? probe_levels(self, &input, example, &arena, measures, error) : DIA_OK;
    dia_arena_clear(&arena);
    return status;
}

dia_status dia_keep_measures(dia_dataset *self, int64_t example, const double *measures, dia_error *error) {
    size_t sums = self->column_count * SUMS, levels = level_count(self);
    if (!dia_measure_count(self))
        return DIA_OK;
    if (!self->measures && !(self->measures = DIA_NEW(&self->arena, double, sums + (size_t)self->count * levels)))
        return dia_fail_memory(error);
    for (size_t i = 0; i < sums; i++)
        self->measures[i] += measures[i];
    memcpy(self->measures + sums + (size_t)example * levels, measures + sums, levels * sizeof *measures);
    return DIA_OK;
}

static int compare_levels(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Over the training examples, of one channel or with -1 of all. Where nearly all is flat, the extremes serve. */
static void find_range(const dia_dataset *self, int channel, double *sorted, double *low, double *span) {
    int64_t each = (int64_t)level_count(self), count = 0;
    for (int64_t i = 0; i < dia_max(self->count - self->options.validation_count, 1); i++) {
        const double *levels = self->measures + self->column_count * SUMS + dia_listed_example(self, i) * each;
        for (int64_t at = dia_max(channel, 0); at < each; at += channel < 0 ? 1 : probe_width(self))
            sorted[count++] = levels[at];
    }
    qsort(sorted, (size_t)count, sizeof *sorted, compare_levels);
    int64_t tail = (int64_t)(TAIL * (double)count);
    tail = sorted[tail] < sorted[count - 1 - tail] ? tail : 0;
    *low = sorted[tail];
    *span = sorted[count - 1 - tail] > *low ? sorted[count - 1 - tail] - *low : 1;
}

static double *place_of(double *first, double *more, int channel) {
    return channel < 4 ? first + channel : more + channel - 4;
}

/* What an earlier normalisation recorded gives way to this one. */
static dia_status forget_range(dia_dataset *self, dia_error *error) {
    dia_image_options usual, recorded, *image = &self->image;
    dia_image_options_init(&usual, sizeof usual);
    recorded = usual;
    DIA_TRY(dia_image_options_read_model(&recorded, self->model, error));
    image->scale = recorded.raw && image->scale == recorded.scale ? usual.scale : image->scale;
    for (int c = DIA_MAX_MEANS - 1; recorded.raw && c >= 0; c--) {
        if (dia_mean_of(image, c) == dia_mean_of(&recorded, c))
            *place_of(image->mean, image->more_mean, c) = usual.mean[0];
        if (dia_std_of(image, c) == dia_std_of(&recorded, c))
            *place_of(image->std, image->more_std, c) = usual.std[0];
    }
    return DIA_OK;
}

/* The level `255 * (value - low) / span` goes through the options' formula, and the two fold into one. */
static dia_status normalise(dia_dataset *self, dia_error *error) {
    dia_image_options *image = &self->image;
    int64_t channels = input_channels(self);
    bool is_shared = channels > DIA_MAX_MEANS || self->axis_count < 2;
    if (!is_shared)
        DIA_TRY(dia_check_means(image, channels, error));
    DIA_TRY(forget_range(self, error));
    double *sorted = dia_alloc(&self->arena.allocator, (size_t)self->count * level_count(self) * sizeof *sorted);
    if (!sorted)
        return dia_fail_memory(error);
    dia_image_options given = *image;
    double low = 0, span = 1;
    for (int c = 0; c < DIA_MAX_MEANS; c++) {
        if (!c || (!is_shared && c < channels))
            find_range(self, is_shared ? -1 : c, sorted, &low, &span);
        double unit = span / (255 * given.scale);
        *place_of(image->mean, image->more_mean, c) = low + dia_mean_of(&given, c) * unit;
        *place_of(image->std, image->more_std, c) = dia_std_of(&given, c) * unit;
    }
    dia_free(sorted);
    if (!is_shared && (channels == 2 || channels > 4))
        image->mean_count = image->std_count = (int)channels;
    image->scale = 1;
    image->raw = true;
    return dia_image_options_read(&given, image, error);
}

dia_status dia_settle_levels(dia_dataset *self, dia_error *error) {
    if (!self->measures)
        return DIA_OK;
    const dia_column *first = dia_first_input(self);
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        const double *sums = self->measures + (column - self->columns) * SUMS;
        double of_input = sqrt(fmax(sums[COUNT] * sums[XX] - sums[X] * sums[X], 0));
        double of_target = sqrt(fmax(sums[COUNT] * sums[YY] - sums[Y] * sums[Y], 0));
        bool is_correlated = sums[COUNT] * sums[XY] - sums[X] * sums[Y] > LEAST_CORRELATION * of_input * of_target;
        bool is_sound = first->source.kind == DIA_SOURCE_SOUND && column->source.kind == DIA_SOURCE_SOUND;
        column->resembles = may_resemble(column) && (is_correlated || is_sound);
        if (column == self->first_target && self->options.normalises)
            self->image.denormalize = column->resembles && of_target < WIDEST_RATIO * of_input &&
                                      of_input < WIDEST_RATIO * of_target &&
                                      column->output.shape[column->class_axis] == input_channels(self) &&
                                      (!dia_has_lead(self) || column->first.dtype == first->first.dtype);
    }
    return self->options.normalises ? normalise(self, error) : DIA_OK;
}
