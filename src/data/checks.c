/* What can be wrong with one example, and what the model is to see of it if nothing is. */

#include "base/memory.h"
#include "data/samples.h"
#include "image/transparency.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

static dia_status fail_label(const dia_column *column, double label, dia_error *error) {
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "label %.10g is out of range: output \"%s\" has classes 0 to %" PRId64 "%s", label,
                    column->info->name, dia_max(column->classes, 2) - 1,
                    label == 255 || label < 0 ? ", and this is not the ignored label" : "");
}

static dia_status check_value(const dia_dataset *self, const dia_column *column, bool is_label, double value,
                              dia_error *error) {
    if (!isfinite(value))
        return dia_fail(error, DIA_ERROR_NUMERIC, "it holds %s", isnan(value) ? "NaN" : "an infinity");
    if (!column->classes || dia_is_ignored(self, value))
        return DIA_OK;
    if (is_label)
        return value >= 0 && value < (double)column->classes && value == floor(value)
                   ? DIA_OK
                   : fail_label(column, value, error);
    if (value < 0 || value > 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "label %.10g is out of range: output \"%s\" needs values from 0 to 1", value,
                        column->info->name);
    return DIA_OK;
}

static dia_status check_values(const dia_dataset *self, const dia_column *column, const dia_tensor *tensor,
                               dia_error *error) {
    bool is_label = column->classes > 1 && dia_given_classes(column) == 1;
    for (int64_t i = 0, count = dia_tensor_count(tensor); i < count; i++) {
        double value = tensor->dtype == DIA_F32 ? ((const float *)tensor->data)[i] : dia_get_real(tensor, i);
        DIA_TRY(check_value(self, column, is_label, value, error));
    }
    return DIA_OK;
}

/* The batch's type must hold the values. Whole numbers that become floats are rounded as any others. */
static dia_status check_conversion(const dia_column *column, const dia_tensor *tensor, dia_error *error) {
    dia_dtype dtype = column->batch.dtype;
    if (column->classes || dtype == tensor->dtype || (dia_is_float(dtype) && !dia_is_float(tensor->dtype)))
        return DIA_OK;
    dia_tensor *copy = dia_tensor_new_unset(dtype, tensor->rank, tensor->shape, error);
    dia_status status = copy ? dia_tensor_copy_checked(copy, tensor, error) : DIA_ERROR_MEMORY;
    dia_tensor_free(copy);
    return status;
}

static dia_status label_mask(const dia_dataset *self, const dia_column *column, dia_item *item, dia_error *error) {
    dia_tensor view = dia_mask_view(column, item->tensor), *labels = NULL;
    dia_status status = dia_label_mask(&self->arena.allocator, &column->reading, &view, item->format, &labels, error);
    if (status == DIA_OK && !dia_is_pictured(column))
        dia_reshape(labels, item->tensor->rank, item->tensor->shape);
    dia_free_items(item, 1);
    item->tensor = labels;
    return status;
}

/* Replaces the numbers of the options' names by those of the model's classes. */
static dia_status renumber(const dia_dataset *self, dia_item *item, dia_error *error) {
    double label = dia_get_real(item->tensor, 0);
    if (!(label >= 0 && label < (double)self->options.class_name_count && label == floor(label)))
        return dia_is_ignored(self, label)
                   ? DIA_OK
                   : dia_fail(error, DIA_ERROR_ARGUMENT, "label %.10g is out of range: %zu classes have names", label,
                              self->options.class_name_count);
    dia_tensor *number = dia_tensor_new(DIA_I64, item->tensor->rank, item->tensor->shape, error);
    dia_free_items(item, 1);
    if (!(item->tensor = number))
        return DIA_ERROR_MEMORY;
    dia_set_int(number, 0, self->class_numbers[(int64_t)label]);
    return DIA_OK;
}

static dia_status check_tensor(const dia_dataset *self, const dia_column *column, dia_item *items, dia_error *error) {
    dia_item *item = &items[column - self->columns];
    if (dia_is_gridded(column))
        DIA_TRY(dia_check_grid(self, column, items, error));
    else if (!dia_same_shape(item->tensor, &column->first))
        return dia_fail(error, DIA_ERROR_SHAPE, "its shape is %s, and the first example's is %s%s%s",
                        dia_shape_of(item->tensor).text, dia_shape_of(&column->first).text,
                        self->obstacle ? "; they cannot be cropped, as " : "", self->obstacle ? self->obstacle : "");
    if (column->reading.table.count)
        return label_mask(self, column, item, error);
    if (column == self->first_target && self->class_numbers)
        return renumber(self, item, error);
    DIA_TRY(check_values(self, column, item->tensor, error));
    return check_conversion(column, item->tensor, error);
}

/* A target has the output's scale. If the model does not enlarge, it may have the input's size too. */
static dia_status check_size(const dia_dataset *self, const dia_column *column, const dia_item *items,
                             dia_error *error) {
    const int64_t *found = dia_item_of(self, items, column)->tensor->shape;
    const int64_t *lead = dia_item_of(self, items, self->lead)->tensor->shape;
    dia_tensor output = dia_first_example(&column->output, column->layout);
    int64_t size[2];
    dia_input_size(self, items, size);
    bool is_scaled = true, is_like_lead = true, is_like_output = self->framing == DIA_STRETCHED;
    for (int axis = 0; axis < 2; axis++) {
        dia_scaling scaling = column->scaling[axis];
        size[axis] = dia_scaled_size(scaling, size[axis]);
        is_scaled &= found[axis] == size[axis];
        is_like_lead &= found[axis] == lead[axis] && scaling.up <= scaling.down * self->shrink[axis];
        is_like_output &= found[axis] == output.shape[axis] && !scaling.lost;
    }
    if (is_scaled || is_like_lead || is_like_output || dia_is_precut(self, items, column))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "it is %" PRId64 "x%" PRId64 ", and an input of %" PRId64 "x%" PRId64 " needs a target of %" PRId64
                    "x%" PRId64,
                    found[DIA_X], found[DIA_Y], lead[DIA_X], lead[DIA_Y], size[DIA_X], size[DIA_Y]);
}

/* As when the model runs, it does not see the colours that hide under transparency. */
static dia_status cover_hidden(const dia_dataset *self, const dia_column *column, dia_item *item, dia_error *error) {
    bool takes_alpha = !column->is_target && dia_first_example(&column->batch, column->layout).shape[DIA_C] == 4;
    if (!item->tensor || !dia_has_alpha(column, item->tensor) || (takes_alpha && !self->is_spatial))
        return DIA_OK;
    dia_alpha_fill cover = column->is_target || self->gives_picture || takes_alpha ? DIA_SPREAD : DIA_FLATTEN;
    dia_tensor covered;
    DIA_TRY(dia_cover_hidden(item->tensor, cover, &self->arena.allocator, &covered, error));
    if (!covered.data)
        return DIA_OK;
    dia_free_items(item, 1);
    if ((item->tensor = dia_tensor_new_unset(covered.dtype, covered.rank, covered.shape, error)))
        dia_convert(item->tensor, &covered);
    dia_free(covered.data);
    return item->tensor ? DIA_OK : DIA_ERROR_MEMORY;
}

/* Levels of either depth have one scale, and so have stored values of more than 8 bits. */
static dia_status check_picture(const dia_dataset *self, const dia_column *column, const dia_tensor *picture,
                                dia_error *error) {
    dia_dtype dtype = picture->dtype, first = column->first.dtype;
    bool is_stored = (self->image.raw || self->options.normalises) && !column->is_target;
    if (is_stored ? dia_is_byte(dtype) != dia_is_byte(first) : dia_holds_levels(dtype) != dia_holds_levels(first))
        return dia_fail(error, DIA_ERROR_TYPE, "its type is %s and the first example's is %s, so their scales differ",
                        dia_dtype_name(dtype), dia_dtype_name(first));
    int64_t channels = dia_batch_grid(column, 0).shape[DIA_GRID_C];
    DIA_TRY(dia_check_channels(picture, column->source.is_multiband, channels, error));
    if (column == self->lead && self->options.degradation &&
        !(dia_holds_levels(dtype) && dia_is_channel_count(channels)))
        return dia_fail(error, DIA_ERROR_TYPE, "`degradation` needs grey or colour pictures of 8 or 16 bits");
    return dia_is_float(dtype) ? check_values(self, column, picture, error) : DIA_OK;
}

static dia_status check_item(const dia_dataset *self, const dia_column *column, dia_item *items, dia_error *error) {
    dia_item *item = &items[column - self->columns];
    if (!dia_is_pictured(column))
        return check_tensor(self, column, items, error);
    if (column->is_target)
        DIA_TRY(check_size(self, column, items, error));
    if (column->source.kind == DIA_SOURCE_PICTURE && item->tensor)
        DIA_TRY(check_picture(self, column, item->tensor, error));
    return column->source.kind == DIA_SOURCE_MASK ? label_mask(self, column, item, error)
                                                  : cover_hidden(self, column, item, error);
}

dia_status dia_check_example(const dia_dataset *self, int64_t example, dia_item *items, dia_error *error) {
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        dia_status status = check_item(self, column, items, error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "%s", dia_name_example(column->source.read ? column : self->lead, example).text);
            return status;
        }
    }
    return self->first_target ? dia_find_spots(self, &items[self->first_target - self->columns], error) : DIA_OK;
}
