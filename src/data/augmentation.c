/* The random changes of samples: whether the examples can follow them, and what they need. */

#include "data/samples.h"

#include <math.h>

/* Visits give at most so many crops each, and an epoch of chosen repeats about so many in all. */
enum { LONGEST_RUN = 8, LONGEST_EPOCH = 512 };

/* A class is the same in a mirror, as far as the caller says so. No other tensor can follow. */
static bool can_move(const dia_dataset *self) {
    bool can = dia_has_lead(self) || dia_is_gridded(self->first_array);
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        can &= !column->is_target || dia_is_pictured(column) || dia_is_gridded(column) ||
               dia_tensor_count(&column->output) == column->classes;
    return can;
}

dia_status dia_check_augmentation(const dia_dataset *self, dia_error *error) {
    const dia_dataset_options *options = &self->options;
    const dia_column *input = dia_first_input(self);
    bool has_grid = dia_has_lead(self) || dia_is_gridded(input), has_plane = can_move(self) && self->axis_count > 1;
    bool has_masks = false;
    for (size_t i = 0; i < self->column_count; i++)
        has_masks |= self->columns[i].reading.table.count > 0;
    const int64_t *crop = options->crop;
    bool is_cube =
        crop[DIA_Y] == crop[DIA_X] && (options->crop_depth == DIA_FREE || options->crop_depth == crop[DIA_X]);
    static const char PLANE[] = "inputs that are pictures or volumes, and targets that lie on them or are classes";
    const struct {
        bool is_wrong;
        const char *option, *need;
    } rules[] = {
        {(options->flip[DIA_Y] || options->flip[DIA_X] || options->flip_depth) && !has_plane, "`flip`", PLANE},
        {options->turns && !has_plane, "`turns`", PLANE},
        {options->rotation > 0 && !has_plane, "`rotation`", PLANE},
        {options->zoom > 0 && !can_move(self), "`zoom`",
         "pictures, volumes or sounds, and targets that lie on them or are classes"},
        {options->brightness > 0 && (!has_grid || dia_holds_labels(input)), "`brightness`",
         "pictures, volumes or sounds"},
        {crop[DIA_X] != DIA_FREE && !has_grid, "`crop`", "pictures, volumes or sounds, and targets that can follow"},
        {!is_cube && self->axis_count == 1, "`crop`", "one length here"},
        {!is_cube && self->axis_count == 2 && options->crop_depth != DIA_FREE, "`crop`", "no depth here"},
        {options->normalises && (input->source.kind == DIA_SOURCE_SOUND || !dia_tensor_count(&input->first)),
         "`normalises`", "pictures, volumes or arrays"},
        {options->normalises && (!dia_is_float(input->info->dtype) || self->image.linear), "`normalises`",
         "a model that takes floats, and no `linear`"},
        {self->mask_values.count && !has_masks, "`mask_values`", "targets that are masks, and none is"},
    };
    for (int i = 0; i < DIA_COUNT_OF(rules); i++)
        if (rules[i].is_wrong)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s needs %s", rules[i].option, rules[i].need);
    return DIA_OK;
}

static double unlikeness(const dia_dataset *self, int a, int b) {
    return fabs(log(self->mean_size[a] / self->mean_size[b]));
}

/* A scan's slices lie further apart than its pixels, and are seldom as many. */
static void choose_plane(dia_dataset *self) {
    for (int axis = 0; self->axis_count == DIA_GRID_AXES && axis < 2; axis++)
        if (unlikeness(self, DIA_Z, axis) < unlikeness(self, self->plane[0], self->plane[1])) {
            self->plane[0] = DIA_Z;
            self->plane[1] = axis;
        }
}

static void choose_repeats(dia_dataset *self) {
    int64_t repeats = self->options.repeats;
    if (repeats == DIA_FREE) {
        double windows = 1;
        for (int axis = 0; dia_crops_arrays(self) && axis < DIA_GRID_AXES; axis++)
            windows *= fmax(self->mean_size[axis] / (double)self->window[axis], 1);
        int64_t trained = dia_max(self->count - self->options.validation_count, 1);
        repeats = llround(fmin(windows, (double)dia_max(LONGEST_EPOCH / trained, 1)));
        repeats -= repeats > LONGEST_RUN ? repeats % (LONGEST_RUN / 2) : 0;
    }
    self->info.repeats = repeats;
    self->run_length = dia_crops_arrays(self) ? LONGEST_RUN : 1;
    while (repeats % self->run_length)
        self->run_length--;
}

dia_status dia_settle_augmentation(dia_dataset *self, dia_error *error) {
    choose_plane(self);
    choose_repeats(self);
    const int *plane = self->plane;
    for (int axis = 0; dia_crops_arrays(self) && axis < DIA_GRID_AXES; axis++) {
        int other = dia_source_axis(self, &(dia_draw){.is_transposed = self->options.turns}, axis);
        self->info.is_padded |= dia_min(self->smallest[axis], self->smallest[other]) < self->window[axis];
    }
    bool needs_label = false;
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        const dia_scaling *scaling = column->scaling;
        if (self->options.turns &&
            scaling[plane[0]].up * scaling[plane[1]].down != scaling[plane[1]].up * scaling[plane[0]].down)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "`turns` needs outputs that scale both axes alike, and \"%s\" does not",
                            column->info->name);
        if (column->classes &&
            (dia_is_gridded(column) ? dia_crops_arrays(self) : column->source.kind == DIA_SOURCE_MASK))
            needs_label |= dia_is_gridded(column) || dia_warps(&self->options);
    }
    if (needs_label && !self->loss.has_ignored_label) {
        self->loss.has_ignored_label = true;
        self->loss.ignored_label = DIA_IGNORED;
    }
    return dia_choose_oversampling(self, error);
}
