/* Cropping, flipping and degrading: one window on an example, seen by the input and by each target. */

#include "data/samples.h"
#include "image/color.h"
#include "image/sampler.h"

#include <math.h>

enum { LEVEL_OF_16_BITS = 257 };

void dia_input_size(const dia_dataset *self, const dia_item *items, int64_t size[2]) {
    for (int axis = 0; axis < 2; axis++)
        size[axis] = dia_max(dia_item_of(self, items, self->lead)->tensor->shape[axis] / self->shrink[axis], 1);
}

bool dia_is_precut(const dia_dataset *self, const dia_item *items, const dia_column *column) {
    int64_t size[2];
    dia_input_size(self, items, size);
    bool is_precut = column->is_target && column->source.read && (column->scaling[0].lost || column->scaling[1].lost);
    for (int axis = 0; is_precut && axis < 2; axis++)
        is_precut = dia_item_of(self, items, column)->tensor->shape[axis] ==
                    dia_scaled_size(column->scaling[axis], size[axis]) - column->scaling[axis].lost;
    return is_precut;
}

/* The lead's region. It reaches past the edges by what the outputs lose, as when the model runs. */
static dia_region find_window(const dia_dataset *self, const dia_item *items, const dia_draw *draw) {
    const int64_t *window = self->info.window;
    dia_region region = dia_whole_region(window);
    if (self->framing == DIA_STRETCHED)
        return region;
    dia_input_size(self, items, region.whole);
    if (dia_centres(self->image.fit))
        return dia_fitted_region(region.whole, window, self->image.fit);
    bool has_precut = false;
    for (size_t i = 0; i < self->column_count; i++)
        has_precut |= dia_is_precut(self, items, &self->columns[i]);
    double ratio = 1;
    for (int axis = 0; self->framing == DIA_PADDED && axis < 2; axis++)
        ratio = fmin(ratio, (double)(window[axis] - 2 * self->border[axis]) / (double)region.whole[axis]);
    for (int axis = 0; axis < 2; axis++) {
        int64_t border = has_precut ? 0 : self->border[axis];
        region.whole[axis] = (int64_t)fmax(round((double)region.whole[axis] * ratio), 1);
        int64_t last = dia_max(region.whole[axis] + 2 * border - window[axis], 0) / self->grain;
        region.start[axis] = dia_min((int64_t)(draw->place[axis] * (double)(last + 1)), last) * self->grain - border;
    }
    return region;
}

/* The part of a target that the model makes of the window. */
static dia_region target_region(const dia_column *column, dia_region window, const int64_t size[2], bool is_precut) {
    for (int axis = 0; axis < 2; axis++) {
        dia_scaling scaling = column->scaling[axis];
        window.whole[axis] = dia_max(dia_scaled_size(scaling, window.whole[axis]) - (is_precut ? scaling.lost : 0), 1);
        window.start[axis] = dia_scaled_size(scaling, window.start[axis]) + (is_precut ? 0 : scaling.shift);
        window.size[axis] = size[axis];
    }
    return window;
}

dia_tensor dia_trimmed(const dia_dataset *self, const dia_tensor *picture) {
    dia_tensor part = *picture;
    for (int axis = 0; axis < 2; axis++)
        part.shape[axis] = dia_max(part.shape[axis] - part.shape[axis] % self->shrink[axis], 1);
    return part;
}

static int64_t nearest(const dia_region *region, int axis, int64_t position, int64_t size) {
    int64_t whole = region->whole[axis];
    return (2 * dia_clamp(region->start[axis] + position, 0, whole - 1) + 1) * size / (2 * whole);
}

static void fill_mask(const dia_dataset *self, const dia_tensor *values, const dia_tensor *mask,
                      const dia_region *region) {
    for (int64_t y = 0; y < values->shape[DIA_Y]; y++) {
        int64_t row = nearest(region, DIA_Y, y, mask->shape[DIA_Y]) * mask->strides[DIA_Y];
        float *labels = (float *)values->data + y * values->strides[DIA_Y];
        for (int64_t x = 0; x < values->shape[DIA_X]; x++) {
            int64_t at = row + nearest(region, DIA_X, x, mask->shape[DIA_X]) * mask->strides[DIA_X];
            labels[x * values->strides[DIA_X]] = dia_label_at(self, mask, at);
        }
    }
}

/* Replaces `*picture` by a region of it, with noise of this deviation. Sixteen bits keep rounding out of the way. */
static bool resample(dia_arena *arena, dia_tensor *picture, const dia_region *region, int64_t channels, double noise,
                     dia_random_key key) {
    dia_tensor result = dia_tensor_dense(DIA_U16, 3, (int64_t[]){region->size[0], region->size[1], channels}, NULL);
    uint16_t *levels = result.data = dia_arena_buffer(arena, dia_tensor_bytes(&result));
    dia_sampler sampler;
    if (!levels || !dia_sampler_init_picture(&sampler, arena, picture, region, DIA_CUBIC))
        return false;
    for (int64_t y = 0, at = 0; y < region->size[DIA_Y]; y++) {
        const float *row = dia_sample_row(&sampler, y);
        for (int64_t x = 0; x < region->size[DIA_X]; x++) {
            dia_color color = dia_color_of(row + x * picture->shape[DIA_C], picture->shape[DIA_C]);
            for (int64_t c = 0; c < channels; c++, at++) {
                double level = channels == 1 ? dia_brightness(color) : color.channel[c];
                if (noise > 0 && c != DIA_ALPHA)
                    level += noise * dia_random_normal(key, (uint64_t)at);
                levels[at] = (uint16_t)lrint(LEVEL_OF_16_BITS * (level < 0 ? 0 : level > 255 ? 255 : level));
            }
        }
    }
    *picture = result;
    return true;
}

bool dia_degrade(const dia_dataset *self, dia_arena *arena, dia_tensor *picture, const dia_region *window,
                 int64_t channels, dia_random_key noise) {
    bool is_noisy = self->options.degradation == DIA_DEGRADE_NOISE, ok = true;
    bool rounds = !is_noisy && picture->dtype == DIA_U8 && !self->keeps_fractions;
    if (!is_noisy && self->shrink[DIA_Y] * self->shrink[DIA_X] == 1) {
        dia_region half = dia_whole_region((int64_t[]){(window->whole[0] + 1) / 2, (window->whole[1] + 1) / 2});
        ok = resample(arena, picture, &half, channels, 0, noise);
    }
    ok = ok && resample(arena, picture, window, channels, is_noisy ? self->options.noise : 0, noise);
    /* A model that never saw the rounding of a small picture's file would sharpen it. */
    uint16_t *levels = picture->data;
    for (int64_t i = 0, count = ok && rounds ? dia_tensor_count(picture) : 0; i < count; i++)
        levels[i] = (uint16_t)((levels[i] + LEVEL_OF_16_BITS / 2) / LEVEL_OF_16_BITS * LEVEL_OF_16_BITS);
    return ok;
}

static dia_status fill_degraded(const dia_dataset *self, const dia_tensor *values, dia_tensor picture,
                                const dia_region *window, const dia_draw *draw, dia_error *error) {
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_image_options rules = self->image;
    rules.scale /= rules.raw && picture.dtype == DIA_U8 ? LEVEL_OF_16_BITS : 1; /* It is about to have 16 bits. */
    bool ok = dia_degrade(self, &arena, &picture, window, values->shape[DIA_C], draw->noise);
    dia_status status = ok ? dia_image_to_tensor(values, &picture, &rules, error) : dia_fail_memory(error);
    dia_arena_clear(&arena);
    return status;
}

/* The rules by which a picture gives the values that would be painted as that picture. */
static dia_image_options target_rules(dia_image_options rules) {
    rules.luma = false;
    if (rules.denormalize)
        return rules;
    rules.scale = 1;
    rules.raw = false;
    rules.mean_count = rules.std_count = 0;
    for (int c = 0; c < DIA_COUNT_OF(rules.mean); c++) {
        rules.mean[c] = rules.out_offset;
        rules.std[c] = rules.out_scale;
    }
    return rules;
}

static dia_status fill_picture(const dia_dataset *self, const dia_column *column, const dia_item *items,
                               const dia_draw *draw, dia_region region, int64_t slot, dia_error *error) {
    const dia_item *item = dia_item_of(self, items, column);
    dia_tensor values = dia_sample_values(&column->batch, column->layout, slot),
               picture = dia_trimmed(self, item->tensor);
    for (int axis = 0; axis < 2; axis++)
        if (draw->flip[axis])
            dia_narrow(&values, axis, values.shape[axis] - 1, values.shape[axis], -1);
    if (column == self->lead && self->options.degradation)
        return fill_degraded(self, &values, picture, &region, draw, error);
    if (!column->is_target) {
        if (values.shape[DIA_Y] != region.size[DIA_Y] || values.shape[DIA_X] != region.size[DIA_X])
            region = dia_whole_region(values.shape); /* A further input with a fixed size of its own. */
        return dia_read_region(&values, &picture, &region, &self->image, NULL, error);
    }
    region = target_region(column, region, values.shape, dia_is_precut(self, items, column));
    if (column->source.kind == DIA_SOURCE_MASK) {
        fill_mask(self, &values, &picture, &region);
        return DIA_OK;
    }
    dia_image_options rules = target_rules(self->image);
    return dia_read_region(&values, &picture, &region, &rules, NULL, error);
}

/* The items as views in the arena, transposed if the draw says so; or NULL. */
static dia_item *view_items(const dia_dataset *self, const dia_item *items, const dia_draw *draw, dia_arena *arena) {
    dia_item *views = DIA_NEW(arena, dia_item, self->column_count);
    for (size_t i = 0; views && i < self->column_count; i++) {
        if (!items[i].tensor || !dia_is_pictured(&self->columns[i]))
            continue;
        if (!(views[i].tensor = dia_arena_copy(arena, items[i].tensor, 1, sizeof(dia_tensor))))
            return NULL;
        if (draw->is_transposed)
            dia_swap_axes(views[i].tensor, self->plane);
    }
    return views;
}

dia_status dia_fill_pictures(const dia_dataset *self, const dia_item *items, const dia_draw *draw, int64_t slot,
                             dia_error *error) {
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_item *views = view_items(self, items, draw, &arena);
    dia_region window = views ? find_window(self, views, draw) : (dia_region){0};
    bool is_plain = draw->angle == 0 && draw->zoom == 1 && draw->gain == 1;
    bool ok = views && (is_plain || dia_warp_pictures(self, draw, &arena, views, &window));
    dia_status status = ok ? DIA_OK : dia_fail_memory(error);
    for (size_t i = 0; status == DIA_OK && i < self->column_count; i++)
        if (dia_is_pictured(&self->columns[i]))
            status = fill_picture(self, &self->columns[i], views, draw, window, slot, error);
    dia_arena_clear(&arena);
    return status;
}
