/* Mask values as text. */

#include "image/mask_values.h"

#include "base/integers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEY "diabolo.mask_values"

const dia_mask_entry *dia_find_mask_value(const dia_mask_table *table, int64_t value) {
    if (value >= 0 && value < table->count && table->entries[value].value == value)
        return &table->entries[value]; /* Class numbers may be thousands. */
    for (int i = 0; i < table->count; i++)
        if (table->entries[i].value == value)
            return &table->entries[i];
    return NULL;
}

const dia_mask_entry *dia_find_mask_label(const dia_mask_table *table, int64_t label) {
    for (int i = 0; i < table->count; i++)
        if (table->entries[i].label == label)
            return &table->entries[i];
    return NULL;
}

int64_t dia_mask_class_count(const dia_mask_table *table) {
    int64_t count = 0;
    for (int i = 0; i < table->count; i++)
        count = dia_max(count, table->entries[i].label + 1);
    return count;
}

/* Moves past a word and the spaces after it, if it is there. */
static bool skip(const char **text, const char *word) {
    size_t length = strlen(word);
    if (strncasecmp(*text, word, length) != 0)
        return false;
    *text += length + strspn(*text + length, " ");
    return true;
}

static bool parse_integer(const char **text, int64_t least, int64_t most, int64_t *number) {
    char *end;
    *number = strtoll(*text, &end, 10);
    bool is_number = end != *text && *number >= least && *number <= most;
    *text = end + strspn(end, " ");
    return is_number;
}

static bool parse_value(const char **text, int64_t *value) {
    *value = DIA_TRANSPARENT;
    if (skip(text, "transparent"))
        return true;
    if (!skip(text, "#"))
        return parse_integer(text, INT32_MIN, UINT32_MAX, value);
    size_t digits = strspn(*text, "0123456789abcdefABCDEF");
    if (digits != 6 && digits != 8)
        return false;
    uint32_t bits = (uint32_t)strtoull(*text, NULL, 16);
    *value = digits == 6 ? dia_color_value(bits, UINT8_MAX) : dia_color_value(bits >> 8, bits & 255);
    *text += digits + strspn(*text + digits, " ");
    return true;
}

dia_status dia_parse_mask_values(dia_arena *arena, const char *text, dia_mask_table *table, dia_error *error) {
    *table = (dia_mask_table){0};
    const char *at = text + strspn(text, " ");
    do {
        const char *start = at;
        int64_t value, label = DIA_IGNORED;
        if (!parse_value(&at, &value) || !skip(&at, "=") ||
            !(skip(&at, "ignore") || parse_integer(&at, 0, DIA_MOST_MASK_CLASSES - 1, &label)) || (*at && *at != ','))
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "expected VALUE=CLASS,... such as 0=0,#ff0000=1,255=ignore, found \"%.80s\"", start);
        if (dia_find_mask_value(table, value))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is listed twice", dia_mask_value_text(value).text);
        if (!dia_add_mask_entry(arena, table, value, label))
            return dia_fail_memory(error);
    } while (skip(&at, ","));
    return DIA_OK;
}

dia_value_text dia_mask_value_text(int64_t value) {
    dia_value_text result = {"transparent"};
    uint32_t rgba = dia_rgba_of(value);
    if (!dia_is_color(value))
        snprintf(result.text, sizeof result.text, "%" PRId64, value);
    else if ((rgba & 255) == 255)
        snprintf(result.text, sizeof result.text, "#%06" PRIx32, rgba >> 8);
    else if (value != DIA_TRANSPARENT)
        snprintf(result.text, sizeof result.text, "#%08" PRIx32, rgba);
    return result;
}

char *dia_format_mask_values(dia_arena *arena, const dia_mask_table *table) {
    enum { LONGEST_ENTRY = 2 * sizeof(dia_value_text) };
    char *text = DIA_NEW(arena, char, (size_t)table->count *LONGEST_ENTRY + 1), *end = text;
    for (int i = 0; text && i < table->count; i++) {
        dia_mask_entry entry = table->entries[i];
        end += snprintf(end, LONGEST_ENTRY, "%s%s=%s", i ? "," : "", dia_mask_value_text(entry.value).text,
                        entry.label == DIA_IGNORED ? "ignore" : dia_mask_value_text(entry.label).text);
    }
    return text;
}

const char *dia_mask_values_key(dia_arena *arena, const dia_model *model, const char *output) {
    const dia_tensor_info *first = dia_model_output(model, 0);
    return !output || !first || strcmp(output, first->name) == 0 ? KEY : dia_arena_format(arena, KEY ".%s", output);
}

dia_status dia_recorded_mask_values(dia_arena *arena, const dia_model *model, const char *output, dia_mask_table *table,
                                    dia_error *error) {
    *table = (dia_mask_table){0};
    const char *key = dia_mask_values_key(arena, model, output);
    if (!key)
        return dia_fail_memory(error);
    const char *text = dia_model_metadata(model, key);
    dia_status status = text && *text ? dia_parse_mask_values(arena, text, table, error) : DIA_OK;
    if (status != DIA_OK)
        dia_error_prefix(error, "the model's metadata \"%s\"", key);
    return status;
}
