/* A pass over one target's examples before all else, since no mask can be read without knowing what the others hold.
 * Ranks share out each round of it and pool their counts. */

#include "data/samples.h"
#include "tensor/element.h"
#include "train/loss.h"

#include <string.h>

/* This many targets that are plainly pictures, and no others, settle it. */
enum { ENOUGH_PICTURES = 16 };

typedef struct survey {
    dia_column *column;
    dia_mask_question question;
    dia_arena arena;
    dia_mask_histogram histogram;
    bool is_over;
    int64_t first, own;     /* The round's first example, and where in the round this rank's share begins. */
    dia_mask_count *counts; /* For all of the round, */
    dia_occurrence *values; /* with room for DIA_MOST_COUNTED each. */
} survey;

dia_tensor dia_mask_view(const dia_column *column, const dia_tensor *tensor) {
    if (dia_is_pictured(column))
        return *tensor;
    int last = tensor->rank - 1;
    while (last > 0 && tensor->shape[last] == 1)
        last--;
    int64_t width = tensor->shape[last];
    return dia_tensor_dense(tensor->dtype, 3, (int64_t[]){dia_tensor_count(tensor) / width, width, 1}, tensor->data);
}

static int64_t given_channels(const dia_dataset *self, const dia_column *column) {
    return dia_item_grid(self, column, &column->first).shape[DIA_GRID_C];
}

/* The channels of the output, or 0 for a tensor that does not have one value for each of its pixels. */
static int64_t channels_of(const dia_dataset *self, const dia_column *column) {
    const dia_tensor *output = &column->output;
    if (dia_is_gridded(column))
        return self->axis_count > 1 && column->axes[DIA_GRID_C] && given_channels(self, column) == 1 ? column->channels
                                                                                                     : 0;
    if (dia_is_pictured(column))
        return output->shape[column->class_axis];
    int64_t pixels = dia_tensor_count(&column->first), values = dia_tensor_count(output);
    if (output->rank < 4 || pixels < 2 || dia_mask_view(column, &column->first).shape[DIA_Y] < 2)
        return 0;
    for (int i = 0; i < 2; i++) {
        int64_t channels = output->shape[i ? output->rank - 1 : 1];
        if (values / channels == pixels)
            return channels;
    }
    return 0;
}

/* The channels of a tensor that has a plane for each, and so may be one-hot; or 0. */
static int64_t planes_of(const dia_dataset *self, const dia_column *column) {
    const dia_tensor *output = &column->output;
    if (dia_is_gridded(column))
        return self->axis_count > 1 ? given_channels(self, column) : 0;
    if (dia_is_pictured(column) || channels_of(self, column) || output->rank != 4 || !column->first.rank ||
        dia_tensor_count(output) != dia_tensor_count(&column->first))
        return 0;
    return dia_min(output->shape[1], self->image.layout == DIA_LAYOUT_FIRST ? INT64_MAX : output->shape[3]);
}

bool dia_may_be_mask(const dia_dataset *self, const dia_column *column) {
    if (!column->is_target || !column->source.read || dia_holds_bands(column))
        return false;
    bool has_classes = dia_loss_has_classes(self->loss.kind);
    if (!channels_of(self, column))
        return self->options.finds_masks && !has_classes && planes_of(self, column) > 1;
    if (column->source.kind == DIA_SOURCE_MASK)
        return has_classes || channels_of(self, column) == 1;
    return self->options.finds_masks || (has_classes && !dia_is_pictured(column));
}

static dia_status ask(const dia_dataset *self, survey *pass, dia_error *error) {
    const dia_column *column = pass->column;
    int64_t channels = channels_of(self, column), ignored = self->loss.ignored_label;
    dia_mask_question *question = &pass->question;
    *question = (dia_mask_question){column->info->name, channels, dia_max(channels, 2), self->mask_values};
    if (channels >= DIA_MOST_MASK_CLASSES - DIA_MOST_COUNTED)
        return dia_fail(error, DIA_ERROR_LIMIT, "output \"%s\" has too many classes for masks", question->output);
    if (!self->options.has_fresh_classes)
        DIA_TRY(dia_recorded_mask_values(&pass->arena, self->model, question->output, &question->recorded, error));
    bool is_softmax, is_tensor = !dia_is_pictured(column);
    dia_is_squashed(self, column, &is_softmax);
    question->is_certain = column->source.kind == DIA_SOURCE_MASK || !self->options.finds_masks || is_softmax ||
                           !dia_is_channel_count(channels) ||
                           (is_tensor && (channels > 1 || dia_loss_has_classes(self->loss.kind))) ||
                           question->stated.count || question->recorded.count ||
                           (channels == 1 ? self->image.logits : self->image.palette);
    question->takes_greys = channels == 1 && !self->options.finds_masks && self->loss.kind != DIA_LOSS_CROSS_ENTROPY;
    /* An ignored label that is a class stays that, whichever value stands for it. */
    question->has_void = self->loss.has_ignored_label && (ignored < 0 || ignored >= question->classes);
    question->void_value = ignored;
    return DIA_OK;
}

static dia_status count_example(dia_dataset *self, const void *context, int64_t index, dia_error *error) {
    const survey *pass = context;
    index += pass->own;
    dia_item item = {0};
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_status status = dia_read_item(self, pass->column, pass->first + index, true, &item, error);
    /* A tensor of another shape is refused when the examples are checked. */
    if (status == DIA_OK && (dia_is_pictured(pass->column) || dia_same_shape(item.tensor, &pass->column->first) ||
                             (dia_is_gridded(pass->column) && dia_item_grid(self, pass->column, item.tensor).rank))) {
        dia_tensor view = dia_mask_view(pass->column, item.tensor);
        dia_occurrence *values;
        if (dia_count_mask(&arena, &view, item.format, &pass->counts[index], &values))
            memcpy(pass->values + index * DIA_MOST_COUNTED, values,
                   (size_t)pass->counts[index].value_count * sizeof *values);
        else
            status = dia_fail_memory(error);
    }
    dia_arena_clear(&arena);
    dia_free_items(&item, 1);
    return status;
}

/* Closes the gaps between the examples' values, with zeros for those of other ranks, and sums over the ranks. */
static dia_status pool(dia_ranks *ranks, survey *pass, int64_t count, int64_t share, dia_error *error) {
    DIA_TRY(dia_ranks_reduce(ranks, (double *)pass->counts, (size_t)count * sizeof *pass->counts / sizeof(double),
                             DIA_COMBINE_SUM, error));
    size_t total = 0;
    for (int64_t i = 0; i < count; total += (size_t)pass->counts[i++].value_count) {
        size_t bytes = (size_t)pass->counts[i].value_count * sizeof *pass->values;
        if (i >= pass->own && i < pass->own + share)
            memmove(pass->values + total, pass->values + i * DIA_MOST_COUNTED, bytes);
        else
            memset(pass->values + total, 0, bytes);
    }
    return dia_ranks_reduce(ranks, (double *)pass->values, total * sizeof *pass->values / sizeof(double),
                            DIA_COMBINE_SUM, error);
}

static dia_status take_in(survey *pass, int64_t count, dia_error *error) {
    const dia_occurrence *values = pass->values;
    for (int64_t i = 0; i < count && !pass->is_over; values += (size_t)pass->counts[i++].value_count) {
        if (!dia_add_to_histogram(&pass->arena, &pass->histogram, &pass->counts[i], values, pass->first + i))
            return dia_fail_memory(error);
        pass->is_over = pass->histogram.is_fractional;
        if (pass->is_over || pass->question.is_certain || pass->histogram.masks != ENOUGH_PICTURES ||
            pass->histogram.crisp_masks)
            continue;
        dia_mask_reading reading;
        dia_status status =
            dia_interpret_histogram(&pass->arena, &pass->question, &pass->histogram, &reading, &(int64_t){0}, NULL);
        if (status == DIA_ERROR_MEMORY)
            return dia_fail_memory(error);
        pass->is_over = status == DIA_OK && !reading.table.count;
    }
    return DIA_OK;
}

/* It fails on all ranks or on none. */
static dia_status survey_round(dia_dataset *self, survey *pass, int64_t count, dia_progress_callback *callback,
                               void *user, dia_error *error) {
    dia_ranks *ranks = self->options.ranks;
    memset(pass->counts, 0, (size_t)count * sizeof *pass->counts);
    int64_t share = dia_ranks_share(ranks, count, &pass->own);
    DIA_TRY(dia_ranks_agree(ranks, dia_for_each_example(self, share, count_example, pass, error), error));
    dia_status status = pool(ranks, pass, count, share, error);
    if (status == DIA_OK)
        status = take_in(pass, count, error);
    if (status == DIA_OK && callback && !callback(user, (size_t)(pass->first + count), 2 * (size_t)self->count))
        status = dia_fail(error, DIA_ERROR_CANCELLED, "cancelled");
    return dia_ranks_agree(ranks, status, error);
}

static dia_status adopt(dia_dataset *self, dia_column *column, const dia_mask_reading *reading, dia_error *error) {
    const dia_mask_table *table = &reading->table;
    column->reading = *reading;
    column->reading.table.entries =
        dia_arena_copy(&self->arena, table->entries, (size_t)table->count, sizeof *table->entries);
    column->found.mask_values = dia_format_mask_values(&self->arena, table);
    column->found.is_blended = reading->is_blended;
    if (!column->reading.table.entries || !column->found.mask_values)
        return dia_fail_memory(error);
    if (dia_is_pictured(column))
        column->source.kind = DIA_SOURCE_MASK;
    if (self->options.finds_masks && !dia_loss_has_classes(self->loss.kind))
        self->loss.kind = DIA_LOSS_CROSS_ENTROPY;
    const dia_mask_entry *ignored = dia_find_mask_label(table, DIA_IGNORED);
    if (ignored && !dia_loss_has_classes(self->loss.kind))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "ignoring %s in the masks needs a loss for classes, such as cross-entropy",
                        dia_mask_value_text(ignored->value).text);
    if (ignored && !self->loss.has_ignored_label) {
        self->loss.has_ignored_label = true;
        self->loss.ignored_label = DIA_IGNORED;
    }
    return DIA_OK;
}

static bool is_one_hot(const dia_mask_histogram *histogram, int64_t planes) {
    const dia_found_value *values = histogram->looks.values;
    if (histogram->is_fractional || histogram->looks.count != 2 || values[0].value + values[1].value != 1)
        return false;
    return values[0].value * values[1].value == 0 &&
           values[values[1].value].sum.pixels * (double)planes == histogram->pixels;
}

static dia_status conclude(dia_dataset *self, survey *pass, dia_error *error) {
    dia_column *column = pass->column;
    const dia_mask_histogram *histogram = &pass->histogram;
    if (!channels_of(self, column)) {
        self->loss.kind = is_one_hot(histogram, planes_of(self, column)) ? DIA_LOSS_CROSS_ENTROPY : self->loss.kind;
        return DIA_OK;
    }
    if (histogram->is_fractional && column->source.kind == DIA_SOURCE_MASK)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s: a mask holds whole numbers, and this does not",
                        dia_name_example(column, histogram->masks - 1).text);
    bool is_constant = histogram->looks.count == 1 && dia_is_float(column->first.dtype) && !pass->question.is_certain;
    if (histogram->is_fractional || is_constant || !histogram->looks.count)
        return DIA_OK;
    dia_mask_reading reading;
    int64_t culprit = -1;
    dia_status status = dia_interpret_histogram(&pass->arena, &pass->question, histogram, &reading, &culprit, error);
    if (status != DIA_OK && culprit >= 0)
        dia_error_prefix(error, "%s", dia_name_example(column, culprit).text);
    return status == DIA_OK && reading.table.count ? adopt(self, column, &reading, error) : status;
}

dia_status dia_survey_masks(dia_dataset *self, dia_column *column, int64_t round, dia_progress_callback *callback,
                            void *user, dia_error *error) {
    dia_ranks *ranks = self->options.ranks;
    survey pass = {column, .arena = dia_arena_make(&self->arena.allocator)};
    pass.counts = DIA_NEW(&pass.arena, dia_mask_count, round);
    pass.values = DIA_NEW(&pass.arena, dia_occurrence, round * DIA_MOST_COUNTED);
    bool has_room = pass.counts && pass.values;
    dia_status status = dia_ranks_agree(ranks, has_room ? ask(self, &pass, error) : dia_fail_memory(error), error);
    for (; status == DIA_OK && has_room && !pass.is_over && pass.first < self->count; pass.first += round)
        status = survey_round(self, &pass, dia_min(round, self->count - pass.first), callback, user, error);
    if (status == DIA_OK)
        status = dia_ranks_agree(ranks, conclude(self, &pass, error), error);
    dia_arena_clear(&pass.arena);
    return status;
}
