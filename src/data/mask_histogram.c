/* Counting the values of masks, with how their surroundings look. */

#include "data/mask.h"
#include "tensor/element.h"

#include <math.h>
#include <stdlib.h>

/* Values are tallied up to this number. Half of it is kept for those of smooth areas, which say the most. */
enum { MOST_TALLIED = 8192 };
enum { SMOOTH_STEP = 24 };

typedef struct pixel {
    int64_t value;
    int index;
    dia_point point;
} pixel;

typedef struct tally {
    dia_occurrence *values;
    int count;
    uint16_t *slots; /* 1 + a place in `values`. They are twice as many, so some stay 0. */
} tally;

static bool has_room(int count, bool is_smooth) {
    return count < (is_smooth ? MOST_TALLIED : MOST_TALLIED / 2);
}

static void add_pixel(tally *self, const pixel *seen, float step) {
    uint64_t slot = ((uint64_t)seen->value * 257 + (uint64_t)seen->index) * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    dia_occurrence *found = NULL;
    for (; !found && self->slots[slot %= (uint64_t)2 * MOST_TALLIED]; slot++) {
        dia_occurrence *there = &self->values[self->slots[slot] - 1];
        found = there->value == (double)seen->value && there->index == seen->index ? there : NULL;
    }
    if (!found && !has_room(self->count, step <= SMOOTH_STEP))
        return;
    if (!found) {
        *(found = &self->values[self->count++]) = (dia_occurrence){(double)seen->value, seen->index};
        self->slots[slot] = (uint16_t)self->count;
    }
    found->pixels++;
    found->smooth += step <= SMOOTH_STEP;
    found->solid += step == 0;
    found->steps += step;
}

/* Each row has a copy of its end at either side. */
static float step_at(pixel *const rows[3], int64_t x) {
    const pixel *centre = &rows[1][x + 1];
    bool is_solid = true;
    for (int i = 0; is_solid && i < 9; i++)
        is_solid = rows[i / 3][x + i % 3].value == centre->value;
    if (is_solid)
        return 0;
    dia_point low = centre->point, high = low;
    for (int i = 0; i < 9; i++)
        for (int c = 0; c < 4; c++) {
            float level = rows[i / 3][x + i % 3].point.axis[c];
            low.axis[c] = level < low.axis[c] ? level : low.axis[c];
            high.axis[c] = level > high.axis[c] ? level : high.axis[c];
        }
    return dia_point_distance(low, high);
}

static void load_row(pixel *row, const dia_tensor *mask, const dia_mask_format *format, int64_t y, int64_t white) {
    int64_t width = mask->shape[DIA_X];
    for (int64_t x = 1; x <= width; x++) {
        row[x].value = dia_mask_pixel(mask, format, y * width + x - 1, &row[x].index);
        row[x].point = x > 1 && row[x].value == row[x - 1].value ? row[x - 1].point : dia_point_of(row[x].value, white);
    }
    row[0] = row[1];
    row[width + 1] = row[width];
}

/* Returns the level of white, or 0 if some element is not a whole number. */
static int64_t find_white(const dia_tensor *mask) {
    int64_t white = UINT8_MAX, step = mask->shape[DIA_C];
    for (int64_t i = 0, count = mask->dtype == DIA_U8 ? 0 : dia_tensor_count(mask); i < count; i += step) {
        double level = dia_get_real(mask, i);
        if (!isfinite(level) || level != floor(level))
            return 0;
        white = level > UINT8_MAX ? UINT16_MAX : white;
    }
    return white;
}

static int compare_weights(const void *a, const void *b) {
    const dia_occurrence *first = a, *second = b;
    const double differences[] = {second->smooth - first->smooth, second->pixels - first->pixels,
                                  first->value - second->value, first->index - second->index};
    for (int i = 0; i < DIA_COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i] > 0 ? 1 : -1;
    return 0;
}

bool dia_count_mask(dia_arena *arena, const dia_tensor *mask, const dia_mask_format *format, dia_mask_count *count,
                    dia_occurrence **values) {
    int64_t height = mask->shape[DIA_Y], width = mask->shape[DIA_X], white = find_white(mask);
    *count = (dia_mask_count){(double)(height * width), 0, format && format->is_lossy, !white};
    tally self = {DIA_NEW(arena, dia_occurrence, dia_min(height * width, MOST_TALLIED)), 0,
                  DIA_NEW(arena, uint16_t, 2 * MOST_TALLIED)};
    pixel *ring = DIA_NEW(arena, pixel, 3 * (width + 2));
    if (!self.values || !self.slots || !ring)
        return false;
    /* Only a photo fills the tally, and the rest of it would tell nothing more. */
    for (int64_t y = 0, loaded = 0; white && y < height && self.count < MOST_TALLIED; y++) {
        for (; loaded < dia_min(y + 2, height); loaded++)
            load_row(ring + loaded % 3 * (width + 2), mask, format, loaded, white);
        pixel *rows[3];
        for (int i = 0; i < 3; i++)
            rows[i] = ring + dia_clamp(y + i - 1, 0, height - 1) % 3 * (width + 2);
        for (int64_t x = 0; x < width; x++)
            add_pixel(&self, &rows[1][x + 1], step_at(rows, x));
    }
    qsort(self.values, (size_t)self.count, sizeof *self.values, compare_weights);
    count->value_count = (double)dia_min(self.count, DIA_MOST_COUNTED);
    *values = self.values;
    return true;
}

/* Adds `value` with the counts of `seen`. `*entry` is NULL if there is no room for it. */
static bool add_value(dia_arena *arena, dia_value_list *list, int64_t value, const dia_occurrence *seen,
                      int64_t example, dia_found_value **entry) {
    const int *place = dia_map_get(&list->places, &value, sizeof value);
    *entry = NULL;
    if (!place && !has_room(list->count, seen->solid > 0))
        return true;
    if (!place) {
        int *next = dia_arena_copy(arena, &list->count, 1, sizeof *next);
        if (!(place = next) || !dia_map_put(&list->places, arena, &value, sizeof value, next) ||
            !DIA_APPEND(arena, list->values, list->count, ((dia_found_value){{seen->value, -1}, value, example})))
            return false;
    }
    dia_occurrence *sum = &(*entry = &list->values[*place])->sum;
    sum->pixels += seen->pixels;
    sum->smooth += seen->smooth;
    sum->solid += seen->solid;
    sum->steps += seen->steps;
    return true;
}

/* Notes the colour of an index, and the index of a colour. */
static void note_pairing(dia_mask_histogram *histogram, const dia_occurrence *seen, dia_found_value *look,
                         dia_found_value *number) {
    histogram->has_palette = true;
    histogram->colors_move |= look->sum.index >= 0 && look->sum.index != seen->index;
    histogram->indices_change |= number->sum.index >= 0 && number->sum.value != seen->value;
    look->sum.index = number->sum.index = seen->index;
    number->sum.value = seen->value;
}

static void note_company(dia_mask_histogram *histogram, const dia_occurrence *values, int count) {
    bool has_white = false, has_zero = false, has_other = false;
    for (int i = 0; i < count; i++) {
        double number = values[i].index < 0 ? values[i].value : values[i].index;
        has_white |= number == UINT8_MAX;
        has_zero |= number == 0;
        has_other |= number != UINT8_MAX && number != 0;
        for (int j = 0; values[i].index >= 0 && j < i; j++)
            histogram->colors_repeat |= values[i].value == values[j].value;
    }
    histogram->has_plain_white |= has_white && has_zero && !has_other;
    histogram->has_white_beside |= has_white && has_other;
}

bool dia_add_to_histogram(dia_arena *arena, dia_mask_histogram *histogram, const dia_mask_count *count,
                          const dia_occurrence *values, int64_t example) {
    bool is_crisp = !count->is_lossy && count->value_count <= DIA_FEW_VALUES;
    if (!is_crisp && histogram->crisp_masks == histogram->masks)
        histogram->rich_example = example;
    histogram->masks++;
    histogram->crisp_masks += is_crisp;
    histogram->pixels += count->pixels;
    histogram->is_lossy |= count->is_lossy != 0;
    histogram->is_fractional |= count->is_fractional != 0;
    histogram->white = dia_max(histogram->white, UINT8_MAX);
    note_company(histogram, values, (int)count->value_count);
    for (const dia_occurrence *seen = values; seen < values + (int)count->value_count; seen++) {
        int64_t value = (int64_t)seen->value;
        dia_found_value *look, *number;
        if (!add_value(arena, &histogram->looks, value, seen, example, &look) ||
            !add_value(arena, &histogram->numbers, seen->index < 0 ? value : (int64_t)seen->index, seen, example,
                       &number))
            return false;
        if (look)
            look->is_crisp |= is_crisp;
        if (look && number && seen->index >= 0)
            note_pairing(histogram, seen, look, number);
        if (!dia_is_color(value) && value > UINT8_MAX)
            histogram->white = UINT16_MAX;
    }
    return true;
}
