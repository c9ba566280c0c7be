/* The class of each pixel of a mask. */

#include "base/memory.h"
#include "data/mask.h"

#include <math.h>

/* How far from an edge its blends reach, in pixels, and how far from a straight blend they may be, in levels. */
enum { EDGE_REACH = 3, BLEND_NOISE = 48, MOST_NEIGHBOURS = 8 };

typedef struct labeller {
    const dia_mask_reading *reading;
    const dia_tensor *mask;
    const dia_mask_format *format;
    int64_t height, width;
} labeller;

static int64_t value_at(const labeller *self, int64_t at) {
    int index;
    int64_t value = dia_mask_pixel(self->mask, self->format, at, &index);
    return self->reading->by_index && index >= 0 ? index : value;
}

static dia_point pure_point(const labeller *self, int entry) {
    return dia_point_of(self->reading->table.entries[entry].value, self->reading->white);
}

static float dot(dia_point origin, dia_point a, dia_point b) {
    float sum = 0;
    for (int c = 0; c < 4; c++)
        sum += (a.axis[c] - origin.axis[c]) * (b.axis[c] - origin.axis[c]);
    return sum;
}

/* How far a point lies on the way from `from` to `to`, from 0 to 1. */
static float progress(dia_point point, dia_point from, dia_point to) {
    return fminf(fmaxf(dot(from, point, to) / dot(from, to, to), 0), 1);
}

static int nearest_entry(const labeller *self, int64_t value) {
    dia_point point = dia_point_of(value, self->reading->white);
    int best = 0;
    float least = INFINITY;
    for (int i = 0; i < self->reading->table.count; i++) {
        dia_point pure = pure_point(self, i);
        float distance = dot(point, pure, pure);
        best = distance < least ? i : best;
        least = fminf(least, distance);
    }
    return best;
}

/* One photo among many masks would pass for their edges. */
static dia_status check_blends(const labeller *self, dia_error *error) {
    int64_t count = self->height * self->width, far = 0;
    bool is_far = false;
    for (int64_t at = 0, previous = 0; at < count; at++, far += is_far) {
        int64_t value = value_at(self, at);
        if (!at || value != previous)
            is_far = dia_point_distance(dia_point_of(value, self->reading->white),
                                        pure_point(self, nearest_entry(self, value))) > DIA_NEAR_PURE;
        previous = value;
    }
    return 5 * far <= 3 * count
               ? DIA_OK
               : dia_fail(error, DIA_ERROR_ARGUMENT,
                          "it is a picture, mostly of values that the other masks lack: replace it, or "
                          "give `loss = DIA_LOSS_MSE` if all are pictures");
}

static void find_probabilities(const labeller *self, float *labels) {
    const dia_mask_table *table = &self->reading->table;
    int64_t from = dia_find_mask_label(table, 0)->value, to = dia_find_mask_label(table, 1)->value;
    int64_t white = self->reading->white;
    for (int64_t at = 0; at < self->height * self->width; at++) {
        int64_t value = value_at(self, at);
        const dia_mask_entry *entry = dia_find_mask_value(table, value);
        if (entry)
            labels[at] = (float)entry->label;
        else if (dia_is_color(value) || dia_is_color(from) || dia_is_color(to))
            labels[at] = progress(dia_point_of(value, white), dia_point_of(from, white), dia_point_of(to, white));
        else
            labels[at] = fminf(fmaxf((float)(value - from) / (float)(to - from), 0), 1);
    }
}

/* Fills `entries` with each pixel's place in the table. */
static dia_status find_entries(const labeller *self, int16_t *entries, dia_error *error) {
    const dia_mask_table *table = &self->reading->table;
    for (int64_t at = 0, previous = 0; at < self->height * self->width; at++) {
        int64_t value = value_at(self, at);
        if (at && value == previous) {
            entries[at] = entries[at - 1];
            continue;
        }
        const dia_mask_entry *entry = dia_find_mask_value(table, previous = value);
        if (!entry && !self->reading->is_blended)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "it holds %s, which stands for no class",
                            dia_mask_value_text(value).text);
        entries[at] = (int16_t)(entry ? entry - table->entries : nearest_entry(self, value));
    }
    return DIA_OK;
}

/* The entry of the 3x3 pixels around one, or -1 if they differ. */
static int16_t area_at(const labeller *self, const int16_t *entries, int64_t y, int64_t x) {
    int16_t own = entries[y * self->width + x];
    for (int64_t row = dia_max(y - 1, 0); row <= dia_min(y + 1, self->height - 1); row++)
        for (int64_t column = dia_max(x - 1, 0); column <= dia_min(x + 1, self->width - 1); column++)
            if (entries[row * self->width + column] != own)
                return -1;
    return own;
}

/* Lists the areas near a pixel. Returns how many they are, or 0 if one is of the pixel's `own` entry. */
static int find_neighbours(const labeller *self, const int16_t *areas, int64_t y, int64_t x, int16_t own,
                           int16_t found[MOST_NEIGHBOURS]) {
    int count = 0;
    for (int64_t row = dia_max(y - EDGE_REACH, 0); row <= dia_min(y + EDGE_REACH, self->height - 1); row++)
        for (int64_t column = dia_max(x - EDGE_REACH, 0); column <= dia_min(x + EDGE_REACH, self->width - 1);
             column++) {
            int16_t area = areas[row * self->width + column];
            if (area == own)
                return 0;
            bool is_new = area >= 0 && count < MOST_NEIGHBOURS;
            for (int i = 0; is_new && i < count; i++)
                is_new = found[i] != area;
            if (is_new)
                found[count++] = area;
        }
    return count;
}

/* The nearer of two neighbouring areas that a pixel is a blend of, or `own` if there are none. */
static int16_t unblend(const labeller *self, int64_t at, int16_t own, const int16_t *neighbours, int count) {
    dia_point point = dia_point_of(value_at(self, at), self->reading->white);
    float least = BLEND_NOISE;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < i; j++) {
            dia_point from = pure_point(self, neighbours[j]), to = pure_point(self, neighbours[i]), blend;
            float way = progress(point, from, to);
            for (int c = 0; c < 4; c++)
                blend.axis[c] = from.axis[c] + way * (to.axis[c] - from.axis[c]);
            if (dia_point_distance(point, blend) < least) {
                least = dia_point_distance(point, blend);
                own = neighbours[way > 0.5f ? i : j];
            }
        }
    return own;
}

/* The edge between black and white passes through grey, and must not become a rim of the grey class. */
static dia_status mend_edges(const labeller *self, const dia_allocator *allocator, int16_t *entries, dia_error *error) {
    int16_t *areas = dia_alloc(allocator, (size_t)(self->height * self->width) * sizeof *areas);
    if (!areas)
        return dia_fail_memory(error);
    for (int64_t y = 0; y < self->height; y++)
        for (int64_t x = 0; x < self->width; x++)
            areas[y * self->width + x] = area_at(self, entries, y, x);
    for (int64_t y = 0, at = 0; y < self->height; y++)
        for (int64_t x = 0; x < self->width; x++, at++) {
            int16_t neighbours[MOST_NEIGHBOURS];
            int count = areas[at] < 0 ? find_neighbours(self, areas, y, x, entries[at], neighbours) : 0;
            if (count > 1)
                entries[at] = unblend(self, at, entries[at], neighbours, count);
        }
    dia_free(areas);
    return DIA_OK;
}

dia_status dia_label_mask(const dia_allocator *allocator, const dia_mask_reading *reading, const dia_tensor *mask,
                          const dia_mask_format *format, dia_tensor **labels, dia_error *error) {
    labeller self = {reading, mask, format, mask->shape[DIA_Y], mask->shape[DIA_X]};
    if (reading->is_blended && !reading->is_greys)
        DIA_TRY(check_blends(&self, error));
    *labels =
        dia_tensor_new_unset(reading->is_soft ? DIA_F32 : DIA_I16, 3, (int64_t[]){self.height, self.width, 1}, error);
    if (!*labels)
        return DIA_ERROR_MEMORY;
    if (reading->is_soft) {
        find_probabilities(&self, (*labels)->data);
        return DIA_OK;
    }
    int16_t *entries = (*labels)->data;
    DIA_TRY(find_entries(&self, entries, error));
    if (reading->is_blended && reading->table.count > 2)
        DIA_TRY(mend_edges(&self, allocator, entries, error));
    for (int64_t at = 0; at < self.height * self.width; at++)
        entries[at] = (int16_t)reading->table.entries[entries[at]].label;
    return DIA_OK;
}
