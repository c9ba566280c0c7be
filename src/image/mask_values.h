#ifndef DIA_IMAGE_MASK_VALUES_H
#define DIA_IMAGE_MASK_VALUES_H

#include "base/arena.h"

#include <diabolo/mask.h>

/* A mask's value is a level, or this flag with 0xRRGGBBAA. An opaque grey is always a level, and all that is
 * transparent is one value, so equal looks are equal values. */
#define DIA_MASK_COLOR (INT64_C(1) << 40)
#define DIA_TRANSPARENT DIA_MASK_COLOR

enum { DIA_IGNORED = -1, DIA_MOST_MASK_CLASSES = INT16_MAX };

static inline bool dia_is_color(int64_t value) {
    return value >= DIA_MASK_COLOR;
}

static inline int64_t dia_color_value(uint32_t rgb, uint32_t alpha) {
    if (alpha == UINT8_MAX && rgb == (rgb & 255) * 0x010101)
        return rgb & 255;
    return alpha ? DIA_MASK_COLOR | (int64_t)rgb << 8 | alpha : DIA_TRANSPARENT;
}

/* 0xRRGGBBAA, of a colour or a level of 8 bits. */
static inline uint32_t dia_rgba_of(int64_t value) {
    return dia_is_color(value) ? (uint32_t)value : (uint32_t)(value & 255) * 0x01010100 | 255;
}

typedef struct dia_mask_entry {
    int64_t value;
    int64_t label; /* A class, or DIA_IGNORED. */
} dia_mask_entry;

typedef struct dia_mask_table {
    dia_mask_entry *entries;
    int count;
} dia_mask_table;

static inline bool dia_add_mask_entry(dia_arena *arena, dia_mask_table *table, int64_t value, int64_t label) {
    return DIA_APPEND(arena, table->entries, table->count, ((dia_mask_entry){value, label}));
}

/* The entry of a value, or the first of a class; or NULL. */
const dia_mask_entry *dia_find_mask_value(const dia_mask_table *table, int64_t value);
const dia_mask_entry *dia_find_mask_label(const dia_mask_table *table, int64_t label);

/* One more than the highest class. */
int64_t dia_mask_class_count(const dia_mask_table *table);

dia_status dia_parse_mask_values(dia_arena *arena, const char *text, dia_mask_table *table, dia_error *error);

/* NULL when memory runs out. */
char *dia_format_mask_values(dia_arena *arena, const dia_mask_table *table);

typedef struct dia_value_text {
    char text[24];
} dia_value_text;

dia_value_text dia_mask_value_text(int64_t value);

/* The metadata key for an output, of which NULL is the first. NULL when memory runs out. */
const char *dia_mask_values_key(dia_arena *arena, const dia_model *model, const char *output);

/* The table is empty if the model records none. */
dia_status dia_recorded_mask_values(dia_arena *arena, const dia_model *model, const char *output, dia_mask_table *table,
                                    dia_error *error);

#endif
