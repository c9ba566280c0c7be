/* Class numbers, drawn in the values of the masks that a model learned from. */

#include "image/mask_values.h"
#include "image/view.h"
#include "tensor/element.h"

/* What the values of the classes need of a picture. */
typedef struct inks {
    int64_t *values;
    int64_t count, channels, highest;
} inks;

/* The probability shows black and white, and more. Masks of 0 and 1 are the same but for their scale. */
static bool is_black_and_white(const inks *self) {
    int64_t object = self->values[1];
    return self->values[0] == 0 && (object == 1 || object == UINT8_MAX || object == UINT16_MAX);
}

/* A class that the masks lacked has its own number, or its usual colour, or the next that is free. */
static int64_t spare_value(const dia_mask_table *table, int64_t label, bool has_color) {
    for (;; label++) {
        int64_t value = has_color ? dia_color_value(dia_image_class_color((uint32_t)label), UINT8_MAX) : label;
        if (!dia_find_mask_value(table, value))
            return value;
    }
}

static bool choose_inks(dia_arena *arena, dia_mask_table *table, inks *self) {
    bool has_color = false;
    for (int i = 0; i < table->count; i++)
        has_color |= dia_is_color(table->entries[i].value);
    self->values = DIA_NEW(arena, int64_t, self->count);
    for (int64_t label = 0; self->values && label < self->count; label++) {
        const dia_mask_entry *entry = dia_find_mask_label(table, label);
        int64_t value = entry ? entry->value : spare_value(table, label, has_color);
        if (!entry && !dia_add_mask_entry(arena, table, value, label))
            return false;
        self->values[label] = value = dia_is_color(value) ? value : dia_clamp(value, 0, UINT16_MAX);
        if (dia_is_color(value))
            self->channels = dia_max(self->channels, (value & 255) == 255 ? 3 : 4);
        else
            self->highest = dia_max(self->highest, value);
    }
    return self->values != NULL;
}

static dia_tensor *paint(const inks *self, const dia_image_result *result, bool is_indexed, dia_error *error) {
    const dia_tensor *from = &result->tensor;
    int64_t channels = is_indexed ? 1 : self->channels, half = from->dtype == DIA_U8 ? 1 << 7 : 1 << 15;
    dia_dtype dtype = self->channels == 1 && self->highest > UINT8_MAX ? DIA_U16 : DIA_U8;
    dia_tensor *mask = dia_tensor_new(dtype, 3, (int64_t[]){from->shape[DIA_Y], from->shape[DIA_X], channels}, error);
    for (int64_t y = 0, at = 0; mask && y < from->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < from->shape[DIA_X]; x++) {
            int64_t level = dia_get_int(from, y * from->strides[DIA_Y] + x * from->strides[DIA_X]);
            int64_t label = result->classes ? dia_min(level, self->count - 1) : level >= half;
            if (channels == 1)
                dia_set_int(mask, at++, is_indexed ? label : self->values[label]);
            for (int c = 0; channels > 1 && c < channels; c++)
                ((uint8_t *)mask->data)[at++] = (uint8_t)(dia_rgba_of(self->values[label]) >> (24 - 8 * c));
        }
    return mask;
}

static dia_status draw(dia_arena *arena, dia_mask_table *table, const dia_image_result *result, dia_mask_format *format,
                       dia_tensor **mask, dia_error *error) {
    inks self = {.count = result->classes > 0 ? result->classes : 2, .channels = 1};
    bool is_colored = !result->classes && result->tensor.shape[DIA_C] >= 3;
    if (!table->count || is_colored || dia_mask_class_count(table) > self.count)
        return DIA_OK;
    if (!choose_inks(arena, table, &self))
        return dia_fail_memory(error);
    if (!result->classes && is_black_and_white(&self))
        return DIA_OK;
    bool is_indexed = format && self.channels == 3 && self.count <= DIA_COUNT_OF(format->palette);
    for (; is_indexed && format->palette_size < self.count; format->palette_size++)
        format->palette[format->palette_size] = dia_rgba_of(self.values[format->palette_size]) >> 8;
    return (*mask = paint(&self, result, is_indexed, error)) ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_mask_draw(const dia_model *model, const char *output, const dia_image_result *result,
                         dia_mask_format *format, dia_tensor **mask, dia_error *error) {
    if (!model || !result || !mask)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model, the result and the place for the mask must not be NULL");
    *mask = NULL;
    if (format)
        *format = (dia_mask_format){0};
    DIA_TRY(dia_check_picture(&result->tensor, error));
    if (!dia_holds_levels(result->tensor.dtype) || result->is_multiband || result->is_matte)
        return DIA_OK;
    dia_arena arena = dia_arena_make(NULL);
    dia_mask_table table;
    dia_status status = dia_recorded_mask_values(&arena, model, output, &table, error);
    if (status == DIA_OK)
        status = draw(&arena, &table, result, format, mask, error);
    dia_arena_clear(&arena);
    return status;
}
