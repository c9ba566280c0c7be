/* The conventions by which values stand for classes. */

#include "data/mask.h"

#include <stdlib.h>

/* PASCAL VOC draws what is to be ignored with this index of its palette. */
enum { VOID_LEVEL = 255 };

static bool is_stated_void(const dia_mask_question *question, int64_t value) {
    return question->has_void && value == question->void_value;
}

static bool is_class_number(const dia_mask_question *question, int64_t value) {
    return value >= 0 && value < question->classes;
}

static bool is_usual_void(int64_t value) {
    return value < 0 || value == VOID_LEVEL || value == UINT16_MAX;
}

typedef enum { NOT_NUMBERS, NUMBERS, UNCLEAR_WHITE } numbering;

/* Whether the values are class numbers. Beside two of those, white is to be ignored, unless it could be the last
 * class, or class 1 of masks that were saved another way. */
static numbering find_numbering(const dia_mask_question *question, const dia_mask_histogram *histogram,
                                const dia_value_list *list) {
    int classes = 0, whites = 0, negatives = 0;
    for (int i = 0; i < list->count; i++) {
        int64_t value = list->values[i].value;
        if (is_class_number(question, value))
            classes++;
        else if (!is_stated_void(question, value) && !is_usual_void(value))
            return NOT_NUMBERS;
        else if (!is_stated_void(question, value))
            ++*(value < 0 ? &negatives : &whites);
    }
    if (whites + negatives && classes < 2)
        return NOT_NUMBERS;
    bool are_mixed = question->classes == 2 && histogram->has_plain_white && !histogram->has_white_beside;
    return whites && (classes + whites == question->classes || are_mixed) ? UNCLEAR_WHITE : NUMBERS;
}

static bool list_numbers(dia_arena *arena, const dia_mask_question *question, const dia_value_list *list,
                         dia_mask_table *table) {
    bool ok = true;
    for (int64_t label = 0; ok && label < question->classes; label++)
        ok = dia_add_mask_entry(arena, table, label, label);
    for (int i = 0; ok && i < list->count; i++)
        ok = is_class_number(question, list->values[i].value) ||
             dia_add_mask_entry(arena, table, list->values[i].value, DIA_IGNORED);
    return ok;
}

/* By class, with what is ignored last. */
static int compare_labels(const void *a, const void *b) {
    const dia_mask_entry *first = a, *second = b;
    if (first->label != second->label)
        return (uint64_t)first->label > (uint64_t)second->label ? 1 : -1;
    return (first->value > second->value) - (first->value < second->value);
}

static void sort_table(dia_mask_table *table) {
    if (table->count)
        qsort(table->entries, (size_t)table->count, sizeof *table->entries, compare_labels);
}

/* Each colour has the class of its index. */
static bool list_palette(dia_arena *arena, const dia_mask_question *question, const dia_value_list *numbers,
                         dia_mask_table *table) {
    for (const dia_found_value *found = numbers->values; found < numbers->values + numbers->count; found++)
        if (!dia_add_mask_entry(arena, table, (int64_t)found->sum.value,
                                is_class_number(question, found->value) ? found->value : DIA_IGNORED))
            return false;
    sort_table(table);
    return true;
}

/* The class that dia_image_class_color() draws in this value, or DIA_IGNORED for its void; or else `classes`. */
static int64_t usual_class(const dia_mask_question *question, int64_t value) {
    int64_t label = 0;
    while (label < question->classes && value != dia_color_value(dia_image_class_color((uint32_t)label), UINT8_MAX))
        label++;
    bool is_void = value == dia_color_value(dia_image_class_color(VOID_LEVEL), UINT8_MAX);
    return label == question->classes && (is_void || is_stated_void(question, value)) ? DIA_IGNORED : label;
}

static bool list_usual_colors(dia_arena *arena, const dia_mask_question *question, const dia_value_list *list,
                              dia_mask_table *table) {
    bool has_color = false;
    for (int i = 0; i < list->count; i++) {
        if (usual_class(question, list->values[i].value) == question->classes)
            return true;
        has_color |= dia_is_color(list->values[i].value);
    }
    for (int i = 0; has_color && i < list->count; i++)
        if (!dia_add_mask_entry(arena, table, list->values[i].value, usual_class(question, list->values[i].value)))
            return false;
    sort_table(table);
    return true;
}

/* The background first, and then levels upwards, and colours as red, green, yellow, blue and on to white. */
static int64_t rank_of(const dia_found_value *found, bool has_color, double most_pixels) {
    if (!has_color)
        return found->value;
    if (found->value == DIA_TRANSPARENT)
        return -2;
    bool is_paper = found->value == UINT8_MAX && found->sum.pixels == most_pixels;
    uint32_t reversed = __builtin_bswap32(dia_rgba_of(found->value) ^ 255);
    return is_paper ? 1 : (int64_t)(reversed & 0x808080) << 33 | (int64_t)reversed << 1;
}

bool dia_rank_values(dia_arena *arena, const dia_mask_question *question, const dia_value_list *values,
                     dia_mask_table *table) {
    int64_t ranked = 0;
    bool has_color = false, is_bilevel = question->classes == 2;
    double most_pixels = 0;
    for (const dia_found_value *found = values->values; found < values->values + values->count; found++) {
        if (is_stated_void(question, found->value))
            continue;
        ranked++;
        has_color |= dia_is_color(found->value);
        is_bilevel &= found->value == 0 || found->value == UINT8_MAX || found->value == UINT16_MAX;
        most_pixels = found->sum.pixels > most_pixels ? found->sum.pixels : most_pixels;
    }
    is_bilevel &= ranked != 2; /* White alone, or in two depths. */
    /* A single value is refused later, as data of one class. */
    if (ranked != question->classes && ranked > 1 && !is_bilevel)
        return true;
    for (const dia_found_value *found = values->values; found < values->values + values->count; found++) {
        int64_t label = 0;
        for (const dia_found_value *other = values->values; other < values->values + values->count; other++)
            label += !is_stated_void(question, other->value) &&
                     rank_of(other, has_color, most_pixels) < rank_of(found, has_color, most_pixels);
        label = is_stated_void(question, found->value) ? DIA_IGNORED : is_bilevel ? found->value != 0 : label;
        if (!dia_add_mask_entry(arena, table, found->value, label))
            return false;
    }
    sort_table(table);
    return true;
}

bool dia_number_exact_values(dia_arena *arena, const dia_mask_question *question, const dia_mask_histogram *histogram,
                             dia_mask_reading *reading) {
    const dia_value_list *looks = &histogram->looks, *numbers = &histogram->numbers;
    numbering levels = find_numbering(question, histogram, looks);
    bool are_indices = histogram->has_palette && find_numbering(question, histogram, numbers) != NOT_NUMBERS;
    if (levels == NUMBERS && !(are_indices && histogram->colors_repeat))
        return list_numbers(arena, question, looks, &reading->table);
    if (levels == UNCLEAR_WHITE)
        return true;
    if (are_indices && !histogram->colors_move && !histogram->indices_change && looks->count == numbers->count)
        return list_palette(arena, question, numbers, &reading->table);
    /* Where colours wander from index to index, an encoder chose the order, and it means nothing. */
    if (are_indices && (histogram->colors_repeat || (!histogram->colors_move && looks->count > question->classes))) {
        reading->by_index = true;
        return list_numbers(arena, question, numbers, &reading->table);
    }
    return list_usual_colors(arena, question, looks, &reading->table) &&
           (reading->table.count || dia_rank_values(arena, question, looks, &reading->table));
}
