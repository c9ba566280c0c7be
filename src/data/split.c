/* How much of each class the examples hold, and holding out the same share of each. */

#include "data/samples.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <stdlib.h>

/* A mask's stratum has a bit for each class that it holds. Later classes share the bits of earlier ones. */
enum { STRATUM_BITS = 64 };

/* A single channel holds the probability of class 1. */
static void count_label(const dia_dataset *self, const dia_column *column, double label, double *counts) {
    if (dia_is_ignored(self, label)) {
        counts[dia_class_count(column)]++;
    } else if (column->classes > 1) {
        counts[(int64_t)label]++;
    } else {
        counts[0] += 1 - label;
        counts[1] += label;
    }
}

void dia_count_classes(const dia_dataset *self, const dia_column *column, const dia_item *item, double *counts) {
    if (column->source.kind == DIA_SOURCE_PICTURE)
        return;
    const dia_tensor *labels = item->tensor, *batch = &column->batch;
    bool is_mask = dia_is_mask(column);
    int64_t given = dia_given_classes(column);
    int64_t inner = dia_is_gridded(column) ? dia_item_grid(self, column, labels).strides[DIA_GRID_C]
                                           : dia_shape_product(batch, column->class_axis + 1, batch->rank);
    for (int64_t i = 0, count = dia_tensor_count(labels); i < count; i++) {
        double label = is_mask ? dia_label_at(self, labels, i) : dia_get_real(labels, i);
        if (given == 1)
            count_label(self, column, label, counts);
        else if (!dia_is_ignored(self, label))
            counts[i / inner % given] += label;
    }
}

static bool has_one_label(const dia_column *column) {
    return dia_tensor_count(&column->output) == column->classes;
}

uint64_t dia_stratum_of(const dia_dataset *self, const double *counts) {
    uint64_t best = 0, present = 0;
    for (int64_t c = 0; c < dia_class_count(self->first_target); c++) {
        best = counts[c] > counts[best] ? (uint64_t)c : best;
        present |= (uint64_t)(counts[c] >= 0.5) << (c ? 1 + (c - 1) % (STRATUM_BITS - 1) : 0);
    }
    return has_one_label(self->first_target) ? best : present;
}

static dia_status fail_one_class(const dia_column *column, int64_t only, dia_error *error) {
    const char *values = column->found.mask_values, *name = column->info->name;
    if (only < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the targets of output \"%s\" hold not one class to learn", name);
    bool ignores = column->class_counts[dia_class_count(column)] > 0;
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "the targets of output \"%s\" hold only one class, %" PRId64
                    ", so there is nothing to tell apart%s%.200s%s",
                    name, only, values ? ": they are read as " : "", values ? values : "",
                    ignores ? "; if what is ignored is a class, leave out `ignored_label` or give `mask_values`" : "");
}

dia_status dia_find_shares(dia_dataset *self, dia_error *error) {
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        column->found.name = column->info->name;
        if (!column->classes || column->source.kind == DIA_SOURCE_PICTURE)
            continue;
        int64_t classes = column->found.classes = dia_class_count(column), present = 0, last = -1;
        double *shares = DIA_NEW(&self->arena, double, classes), total = column->class_counts[classes];
        if (!(column->found.shares = shares))
            return dia_fail_memory(error);
        for (int64_t c = 0; c < classes; c++)
            total += column->class_counts[c];
        for (int64_t c = 0; c < classes; c++)
            if (column->class_counts[c] > 0) {
                shares[c] = column->class_counts[c] / total;
                present++;
                last = c;
            }
        /* Several channels of probabilities may each say yes or no for themselves. */
        bool are_labels = dia_given_classes(column) == 1 || self->loss.kind == DIA_LOSS_CROSS_ENTROPY;
        if (present < 2 && are_labels && self->options.validation_count < self->count)
            return fail_one_class(column, last, error);
    }
    return DIA_OK;
}

typedef struct candidate {
    double turn; /* The lowest are held out. */
    int64_t place;
} candidate;

static int compare_turns(const void *a, const void *b) {
    const candidate *first = a, *second = b;
    if (first->turn != second->turn)
        return first->turn > second->turn ? 1 : -1;
    return first->place < second->place ? 1 : -1;
}

/* Puts each mask with the rarest of its classes other than the background. */
static void keep_rarest(uint64_t *strata, int64_t count) {
    int64_t holders[STRATUM_BITS] = {0};
    for (int64_t i = 0; i < count; i++)
        for (int bit = 0; bit < STRATUM_BITS; bit++)
            holders[bit] += (int64_t)(strata[i] >> bit & 1);
    for (int64_t i = 0; i < count; i++) {
        uint64_t rarest = 0;
        for (uint64_t bit = 1; bit < STRATUM_BITS; bit++)
            if (strata[i] >> bit & 1 && (!rarest || holders[bit] < holders[rarest]))
                rarest = bit;
        strata[i] = rarest;
    }
}

/* One of each class comes first, then all in proportion, and the last of each class only if there is no other way. */
static double turn_of(int64_t taken, int64_t size, bool is_wanted) {
    if (taken == size - 1 && is_wanted)
        return 2;
    return taken == 0 && is_wanted ? -(double)size : ((double)taken + 0.5) / (double)size;
}

/* `work` has room for two counts for each stratum, and then for each example's place. */
static void fill_order(const dia_dataset *self, int64_t *order, candidate *candidates, int64_t *work, int64_t strata) {
    int64_t count = self->count, held_out = self->options.validation_count;
    int64_t *sizes = work, *taken = sizes + strata, *is_held = taken + strata;
    for (int64_t i = 0; i < count; i++)
        sizes[self->strata[i]]++;
    for (int64_t place = count - 1; place >= 0; place--) {
        uint64_t stratum = self->strata[dia_listed_example(self, place)];
        bool is_wanted = stratum > 0 || has_one_label(self->first_target);
        candidates[place] = (candidate){turn_of(taken[stratum]++, sizes[stratum], is_wanted), place};
    }
    qsort(candidates, (size_t)count, sizeof *candidates, compare_turns);
    for (int64_t i = 0; i < held_out; i++)
        is_held[candidates[i].place] = true;
    int64_t next[2] = {0, count - held_out};
    for (int64_t place = 0; place < count; place++)
        order[next[is_held[place]]++] = dia_listed_example(self, place);
}

dia_status dia_stratify(dia_dataset *self, dia_error *error) {
    if (!self->strata)
        return DIA_OK;
    if (!has_one_label(self->first_target))
        keep_rarest(self->strata, self->count);
    int64_t strata = dia_max(dia_class_count(self->first_target), STRATUM_BITS);
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    int64_t *order = DIA_NEW(&self->arena, int64_t, self->count);
    int64_t *work = DIA_NEW(&arena, int64_t, 2 * strata + self->count);
    candidate *candidates = DIA_NEW(&arena, candidate, self->count);
    if (order && work && candidates) {
        fill_order(self, order, candidates, work, strata);
        self->order = order;
    }
    dia_arena_clear(&arena);
    return self->order ? DIA_OK : dia_fail_memory(error);
}
