/* What can be wrong with one example. */

#include "data/dataset.h"
#include "tensor/element.h"

#include <inttypes.h>
#include <math.h>

/* With fewer, greys are more likely class numbers than the soft edges of a black and white mask. */
enum { FEWEST_SOFT_LEVELS = 8 };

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

static dia_status check_tensor(const dia_dataset *self, const dia_column *column, const dia_tensor *tensor,
                               dia_error *error) {
    if (!dia_same_shape(tensor, &column->first))
        return dia_fail(error, DIA_ERROR_SHAPE, "its shape is %s, and the first example's is %s",
                        dia_shape_of(tensor).text, dia_shape_of(&column->first).text);
    bool is_label = column->classes > 1 && column->batch.shape[column->class_axis] == 1;
    for (int64_t i = 0, count = dia_tensor_count(tensor); i < count; i++) {
        double value = tensor->dtype == DIA_F32 ? ((const float *)tensor->data)[i] : dia_get_real(tensor, i);
        DIA_TRY(check_value(self, column, is_label, value, error));
    }
    return DIA_OK;
}

typedef struct mask_levels {
    int64_t highest, distinct;
    int64_t lowest_stray; /* The lowest that is no class, or 0. */
    bool has_one, has_color;
} mask_levels;

static mask_levels find_levels(const dia_dataset *self, const dia_tensor *mask, int64_t classes) {
    uint64_t seen[(UINT16_MAX + 1) / 64] = {0};
    mask_levels levels = {0};
    int64_t channels = mask->shape[DIA_C];
    const uint8_t *narrow = mask->data;
    const uint16_t *wide = mask->data;
    for (int64_t i = 0, count = dia_tensor_count(mask), previous = -1; i < count; i += channels) {
        int64_t level = mask->dtype == DIA_U8 ? narrow[i] : wide[i];
        for (int c = 1; channels >= 3 && c < 3; c++)
            levels.has_color |= level != (mask->dtype == DIA_U8 ? narrow[i + c] : wide[i + c]);
        if (level == previous || seen[level / 64] >> level % 64 & 1 || dia_is_ignored(self, (double)level))
            continue;
        previous = level;
        seen[level / 64] |= UINT64_C(1) << level % 64;
        levels.distinct++;
        levels.highest = dia_max(levels.highest, level);
        levels.has_one |= level == 1;
        if (level >= classes && (!levels.lowest_stray || level < levels.lowest_stray))
            levels.lowest_stray = level;
    }
    return levels;
}

static dia_status check_mask(const dia_dataset *self, const dia_column *column, dia_item *mask, dia_error *error) {
    int64_t classes = dia_max(column->classes, 2);
    mask_levels levels = find_levels(self, mask->tensor, classes);
    if (levels.has_color)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a mask is grey or has a palette, and this one is in full colour");
    mask->white = !levels.lowest_stray ? levels.highest > 0 : levels.highest > UINT8_MAX ? UINT16_MAX : UINT8_MAX;
    bool is_hard = levels.lowest_stray == mask->white && !levels.has_one;
    bool is_soft = levels.distinct >= FEWEST_SOFT_LEVELS && 2 * levels.highest > mask->white;
    if (column->classes <= 1)
        is_soft |= levels.distinct >= FEWEST_SOFT_LEVELS || (2 * levels.highest > mask->white && !levels.has_one);
    if (levels.lowest_stray && (classes > 2 || !(is_hard || is_soft)))
        return fail_label(column, (double)levels.lowest_stray, error);
    return DIA_OK;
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
        size[axis] = dia_scaled(scaling, size[axis]);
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

static dia_status check_item(const dia_dataset *self, const dia_column *column, dia_item *items, dia_error *error) {
    dia_item *item = &items[column - self->columns];
    if (!dia_is_pictured(column))
        return check_tensor(self, column, item->tensor, error);
    if (column->is_target)
        DIA_TRY(check_size(self, column, items, error));
    return column->source.kind == DIA_SOURCE_MASK ? check_mask(self, column, item, error) : DIA_OK;
}

dia_status dia_check_example(const dia_dataset *self, int64_t example, dia_item *items, dia_error *error) {
    for (const dia_column *column = self->columns; column < self->columns + self->column_count; column++) {
        dia_status status = check_item(self, column, items, error);
        if (status != DIA_OK) {
            dia_error_prefix(error, "%s", dia_name_example(column->source.read ? column : self->lead, example).text);
            return status;
        }
    }
    return DIA_OK;
}
