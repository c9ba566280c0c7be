/* What a batch looks like. Planning the model tells how its outputs lie on its input. */

#include "data/samples.h"
#include "tensor/element.h"
#include "train/loss.h"

#include <inttypes.h>

enum { USUAL_CROP = 256, FINEST_GRID = 4 };

/* The shape without its axes of size 1. */
static dia_tensor squeezed(const dia_tensor *tensor) {
    dia_tensor result = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1)
            result.shape[result.rank++] = tensor->shape[axis];
    return result;
}

static bool is_same_but_for_ones(const dia_tensor *a, const dia_tensor *b) {
    dia_tensor first = squeezed(a), second = squeezed(b);
    return dia_same_shape(&first, &second);
}

static void set_batch(dia_column *column, const dia_tensor *like) {
    dia_dtype declared = column->info->dtype;
    dia_dtype dtype = column->is_target || dia_is_half(declared) ? DIA_F32 : declared;
    column->batch = dia_tensor_dense(dtype, like->rank, like->shape, NULL);
    column->batch.shape[0] = 1;
}

/* An example may bring a batch axis of 1, or lack the axis of a single channel. */
dia_status dia_plain_input(const dia_column *column, dia_tensor *bound, dia_error *error) {
    const dia_tensor_info *info = column->info;
    const dia_tensor *example = &column->first;
    int rank = info->rank == DIA_FREE ? example->rank + 1 : info->rank, missing = rank - example->rank;
    if (rank < 1 || rank > DIA_MAX_RANK || missing > 2 || missing < 0 || (!missing && example->shape[0] != 1))
        return dia_fail(error, DIA_ERROR_SHAPE, "its shape is %s, and input \"%s\" takes a batch of rank %d",
                        dia_shape_of(example).text, info->name, rank);
    int start = missing == 2 && info->shape[1] != 1 && info->shape[rank - 1] == 1 ? 1 : missing;
    int64_t shape[DIA_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis >= start && axis < start + example->rank ? example->shape[axis - start] : 1;
    shape[0] = info->rank == DIA_FREE ? 1 : dia_max(info->shape[0], 1);
    *bound = dia_tensor_dense(info->dtype, rank, shape, NULL);
    return DIA_OK;
}

static dia_status bind_tensor(const dia_dataset *self, dia_column *column, dia_image_session *planner,
                              dia_error *error) {
    const dia_tensor_info *info = column->info;
    if (dia_is_float(column->first.dtype) && !dia_is_float(info->dtype))
        return dia_fail(error, DIA_ERROR_TYPE, "its type is %s, and input \"%s\" takes %s",
                        dia_dtype_name(column->first.dtype), info->name, dia_dtype_name(info->dtype));
    dia_tensor bound;
    if (dia_is_gridded(column))
        bound = dia_windowed_input(column, self->window);
    else
        DIA_TRY(dia_plain_input(column, &bound, error));
    set_batch(column, &bound);
    return dia_image_session_set_tensor(planner, info->name, &bound, error);
}

static dia_status bind_column(const dia_dataset *self, dia_column *column, dia_image_session *planner,
                              const dia_tensor *example, dia_error *error) {
    if (column->is_target)
        return dia_image_session_request(planner, column->info->name, DIA_FORM_VALUES, error);
    dia_region_source source = {sizeof source, *example, .is_multiband = column->source.is_multiband};
    dia_status status = dia_is_pictured(column)
                            ? dia_image_session_set_source(planner, column->info->name, &source, error)
                            : bind_tensor(self, column, planner, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "%s", dia_name_example(column, 0).text);
    return status;
}

static const dia_image_request *request_of(const dia_image_session *planner, const dia_column *column) {
    const dia_image_request *request = planner->requests;
    while (request->output != column->port)
        request++;
    return request;
}

static dia_status shape_tensor_target(const dia_dataset *self, dia_column *column, dia_error *error) {
    const dia_tensor *output = &column->output;
    int last = output->rank - 1, asked = self->loss.class_axis;
    int axes[] = {asked < 0 ? asked + output->rank : asked ? asked : 1, last};
    if (output->rank == 4 && dia_guess_layout(4, output->shape, self->image.layout) == DIA_LAYOUT_LAST && !asked) {
        axes[0] = last;
        axes[1] = 1; /* A pooled [1, classes, 1, 1] looks like that layout too. */
    }
    dia_tensor target = *output;
    column->class_axis = (int)dia_clamp(axes[0], 0, last);
    for (int i = 0; i < 2 && dia_loss_has_classes(self->loss.kind) && !is_same_but_for_ones(&column->first, &target);
         i++) {
        target = *output;
        column->class_axis = (int)dia_clamp(axes[i], 0, last);
        target.shape[column->class_axis] = 1;
    }
    if (!is_same_but_for_ones(&column->first, &target) && self->options.class_name_count)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "each example has one class, and output \"%s\" is %s, with scores for each position: train a "
                        "classifier or a backbone with `dia_model_set_classes(N)`, or give masks as targets",
                        column->info->name, dia_shape_of(output).text);
    if (!is_same_but_for_ones(&column->first, &target))
        return dia_fail(error, DIA_ERROR_SHAPE, "%s: its shape is %s, and output \"%s\" is %s for one example",
                        dia_name_example(column, 0).text, dia_shape_of(&column->first).text, column->info->name,
                        dia_shape_of(output).text);
    set_batch(column, &target);
    return DIA_OK;
}

static dia_status shape_gridded_target(const dia_dataset *self, dia_column *column, dia_error *error) {
    dia_tensor target = column->output;
    int64_t given = dia_item_grid(self, column, &column->first).shape[DIA_GRID_C];
    column->class_axis = column->axes[DIA_GRID_C];
    if (given != column->channels && column->source.kind != DIA_SOURCE_SOUND) {
        if (!dia_loss_has_classes(self->loss.kind))
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "%s: its shape is %s, and output \"%s\" has %" PRId64
                            " channels, which need as many values, or labels and a loss for classes",
                            dia_name_example(column, 0).text, dia_shape_of(&column->first).text, column->info->name,
                            column->channels);
        target.shape[column->class_axis] = 1;
    }
    set_batch(column, &target);
    return DIA_OK;
}

static dia_status check_batch_axis(const dia_column *column, const dia_tensor *tensor, dia_error *error) {
    if (tensor->rank == 4 || (column->layout == DIA_LAYOUT_FIRST && tensor->shape[0] == 1))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE, "\"%s\" has shape %s, with no axis for a batch of pictures",
                    column->info->name, dia_shape_of(tensor).text);
}

static dia_status place_picture_target(const dia_dataset *self, dia_column *column, const dia_image_session *planner,
                                       dia_error *error) {
    const dia_image_request *request = request_of(planner, column);
    if (!request->is_spatial)
        return dia_fail_not_spatial(planner, request, "so its targets cannot be pictures", error);
    column->layout = request->layout;
    dia_tensor values = dia_values_of(planner, request);
    for (int axis = 0; axis < 2; axis++)
        column->scaling[axis] = planner->geometry.period ? request->scaling[axis]
                                                         : (dia_scaling){values.shape[axis], self->info.window[axis]};
    column->class_axis = dia_model_axis(column->output.rank, column->layout, DIA_C);
    return check_batch_axis(column, &column->output, error);
}

static dia_status shape_picture_target(const dia_dataset *self, dia_column *column, dia_error *error) {
    dia_tensor target = column->output;
    int64_t channels = target.shape[column->class_axis];
    bool is_mask = column->source.kind == DIA_SOURCE_MASK;
    if (is_mask ? channels > 1 && !dia_loss_has_classes(self->loss.kind)
                : !dia_is_channel_count(channels) && !dia_holds_bands(column))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "output \"%s\" has %" PRId64 " channels, which need masks and a loss for classes, such as "
                        "cross-entropy, or else targets with as many bands",
                        column->info->name, channels);
    if (is_mask)
        target.shape[column->class_axis] = 1;
    set_batch(column, &target);
    return DIA_OK;
}

static dia_status place_target(const dia_dataset *self, dia_column *column, const dia_image_session *planner,
                               dia_error *error) {
    column->output = *dia_session_output(planner->session, column->port);
    if (column->output.rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "data decides the shape of output \"%s\", so no target can be fitted to it",
                        column->info->name);
    if (column->output.rank == 0 || dia_tensor_count(&column->output) == 0)
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, which holds no batch", column->info->name,
                        dia_shape_of(&column->output).text);
    column->output.shape[0] = 1;
    return dia_is_pictured(column) ? place_picture_target(self, column, planner, error) : DIA_OK;
}

/* Takes the shapes from the planner's latest plan. */
static dia_status shape_columns(dia_dataset *self, const dia_image_session *planner, dia_error *error) {
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        if (column->is_target) {
            DIA_TRY(place_target(self, column, planner, error));
        } else if (dia_is_pictured(column)) {
            const dia_image_input *input = &planner->inputs[column->port];
            column->layout = input->layout;
            DIA_TRY(check_batch_axis(column, &input->bound, error));
            set_batch(column, &input->bound);
        }
    }
    return DIA_OK;
}

/* A model whose sizes follow no rule still takes those that it declares, or else the geometry's base. */
static void fall_back(const dia_image_session *planner, int64_t window[2]) {
    const dia_tensor_info *info = planner->lead->info;
    for (int axis = 0; planner->tiler.has_base && axis < 2; axis++) {
        int64_t declared =
            info->rank < 3 ? DIA_FREE : info->shape[dia_model_axis(info->rank, planner->lead->layout, axis)];
        window[axis] = declared != DIA_FREE ? declared : planner->tiler.base[axis];
    }
}

/* Takes the size that was asked for, or else one near `wanted` that the model accepts. */
static dia_status plan_window(dia_dataset *self, dia_image_session *planner, const int64_t wanted[2],
                              dia_error *error) {
    int64_t *window = self->info.window;
    const int64_t *crop = self->options.crop, *fixed = planner->lead->fixed;
    for (int axis = 0; axis < 2; axis++)
        window[axis] = crop[axis] != DIA_FREE ? crop[axis] : fixed[axis] != DIA_FREE ? fixed[axis] : wanted[axis];
    if (planner->geometry.period)
        DIA_TRY(dia_grow_to_accepted(planner, window, error));
    else if (crop[DIA_X] == DIA_FREE && dia_plan_size(planner, window, NULL) == DIA_ERROR_SHAPE)
        fall_back(planner, window);
    for (int axis = 0; axis < 2; axis++)
        if (crop[axis] != DIA_FREE && crop[axis] != window[axis])
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "the model does not take a crop with a %s of %" PRId64 ": %s %" PRId64,
                            axis == DIA_Y ? "height" : "width", crop[axis],
                            fixed[axis] == DIA_FREE ? "the next that fits is" : "without `free_shapes` it takes only",
                            window[axis]);
    DIA_TRY(dia_find_layouts(planner, window, error));
    return shape_columns(self, planner, error);
}

static dia_framing choose_framing(const dia_dataset *self, const dia_image_session *planner, bool needs_detail) {
    dia_image_fit fit = self->image.fit;
    if (dia_centres(fit) || (fit == DIA_FIT_PAD && (!self->is_free || !self->is_spatial)))
        return DIA_PADDED;
    if (fit == DIA_FIT_RESIZE || dia_has_size(planner) || !self->can_crop || !planner->geometry.period)
        return DIA_STRETCHED;
    bool is_asked = fit == DIA_FIT_TILE || self->options.crop[DIA_Y] != DIA_FREE || self->options.degradation;
    return self->is_free || needs_detail || is_asked ? DIA_CROPPED : DIA_STRETCHED;
}

static void find_framing(dia_dataset *self, const dia_image_session *planner) {
    self->is_free = dia_is_free(planner, DIA_Y) && dia_is_free(planner, DIA_X);
    self->can_crop = true;
    for (size_t i = 0; i < self->column_count; i++)
        self->can_crop &= dia_is_pictured(&self->columns[i]) || !self->columns[i].is_target;
    bool enlarges = false;
    EACH_REQUEST (request, planner) {
        self->is_spatial |= request->is_spatial;
        for (int axis = 0; request->is_spatial && planner->geometry.period && axis < 2; axis++) {
            dia_scaling scaling = request->scaling[axis];
            enlarges |= scaling.up > scaling.down;
            self->grain = dia_max(self->grain, scaling.down);
            self->border[axis] = dia_border(planner, axis);
            if (self->options.degradation == DIA_DEGRADE_DOWNSCALE && scaling.down == 1)
                self->shrink[axis] = dia_max(self->shrink[axis], scaling.up);
        }
    }
    self->can_crop &= self->is_spatial;
    self->framing = choose_framing(self, planner, enlarges);
}

/* Volumes of whole numbers may as well be scans, which only their values tell. */
static void note_first(dia_dataset *self, dia_column *column, const dia_tensor *example) {
    column->first = dia_tensor_dense(example->dtype, example->rank, example->shape, NULL);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        column->scaling[axis] = (dia_scaling){1, 1};
    if (!dia_has_lead(self) && !column->is_target && column->port == 0)
        self->first_array = column;
    dia_source_kind kind = column->source.kind;
    bool is_labels = kind == DIA_SOURCE_MASK || (kind == DIA_SOURCE_TENSOR && !dia_is_float(example->dtype));
    if (column->is_target && is_labels && self->options.finds_masks && !dia_loss_has_classes(self->loss.kind))
        self->loss.kind = DIA_LOSS_CROSS_ENTROPY;
}

dia_status dia_find_window(dia_dataset *self, dia_image_session *planner, const dia_item *items, dia_error *error) {
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        note_first(self, column, dia_item_of(self, items, column)->tensor);
    self->grain = self->shrink[DIA_Y] = self->shrink[DIA_X] = 1;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        self->grid[axis] = self->grains[axis] = self->window[axis] = 1;
    if (!dia_has_lead(self))
        DIA_TRY(dia_find_grids(self, error));
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        DIA_TRY(bind_column(self, column, planner, dia_item_of(self, items, column)->tensor, error));
    if (!dia_has_lead(self)) {
        DIA_TRY(dia_session_plan(planner->session, error));
        return shape_columns(self, planner, error);
    }
    self->axis_count = 2;
    if (!self->first_target && dia_model_output_count(self->model))
        DIA_TRY(dia_image_session_request(planner, dia_model_output(self->model, 0)->name, DIA_FORM_VALUES, error));
    DIA_TRY(dia_describe_pictures(planner, error));
    DIA_TRY(dia_find_geometry(planner, error));
    find_framing(self, planner);
    int64_t wanted[2];
    dia_input_size(self, items, wanted);
    for (int axis = 0; axis < 2; axis++)
        if (self->framing == DIA_CROPPED || (!self->is_spatial && planner->geometry.period))
            wanted[axis] = dia_min(wanted[axis], USUAL_CROP);
    return plan_window(self, planner, wanted, error);
}

static bool gives_picture(const dia_dataset *self, const dia_image_session *planner) {
    const dia_column *target = self->first_target;
    if (!target || target->source.kind != DIA_SOURCE_PICTURE)
        return false;
    int64_t channels = target->output.shape[target->class_axis];
    return channels > 1 || channels == planner->lead->channels ||
           target->scaling[DIA_X].up > target->scaling[DIA_X].down;
}

dia_status dia_shape_targets(dia_dataset *self, const dia_image_session *planner, dia_error *error) {
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        if (!column->is_target)
            continue;
        DIA_TRY(dia_is_pictured(column)  ? shape_picture_target(self, column, error)
                : dia_is_gridded(column) ? shape_gridded_target(self, column, error)
                                         : shape_tensor_target(self, column, error));
        column->classes = dia_loss_has_classes(self->loss.kind) ? column->output.shape[column->class_axis] : 0;
    }
    self->gives_picture = gives_picture(self, planner);
    if (self->framing == DIA_STRETCHED && self->gives_picture) /* Resizing would cost it its resolution. */
        self->framing = choose_framing(self, planner, true);
    return DIA_OK;
}

static dia_status plan_arrays(dia_dataset *self, dia_image_session *planner, dia_error *error) {
    DIA_TRY(dia_choose_array_window(self, error));
    for (dia_column *column = self->columns; column < self->columns + self->column_count; column++)
        if (!column->is_target)
            DIA_TRY(bind_tensor(self, column, planner, error));
    DIA_TRY(dia_session_plan(planner->session, error));
    DIA_TRY(shape_columns(self, planner, error));
    return dia_shape_targets(self, planner, error);
}

dia_status dia_choose_crop(dia_dataset *self, dia_image_session *planner, dia_error *error) {
    if (!dia_has_lead(self))
        return plan_arrays(self, planner, error);
    const dia_geometry *geometry = &planner->geometry;
    int64_t wanted[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t most = dia_min(self->smallest[axis], dia_max(USUAL_CROP / self->shrink[axis], 4 * self->border[axis]));
        int64_t below =
            geometry->base[axis] + dia_floor_div(most - geometry->base[axis], geometry->period) * geometry->period;
        wanted[axis] = below > 0 ? below : most;
    }
    DIA_TRY(plan_window(self, planner, wanted, error));
    DIA_TRY(dia_shape_targets(self, planner, error));
    for (int axis = 0; axis < 2; axis++) {
        int64_t covered = dia_max(self->info.window[axis] - 2 * self->border[axis], 1);
        self->grid[axis] = dia_min(dia_ceil_div(self->smallest[axis], covered), FINEST_GRID);
    }
    return DIA_OK;
}
