#include "image/options.h"

#include "base/integers.h"
#include "base/options.h"
#include "base/os/system.h"
#include "image/metadata.h"
#include "image/view.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const dia_image_options defaults = {.scale = 1.0 / 255,
                                           .std = {1, 1, 1, 1},
                                           .out_scale = 255,
                                           .tile = DIA_USUAL_TILE,
                                           .overlap = -1,
                                           .depth = DIA_DEPTH_AUTO,
                                           .max_memory = DIA_USUAL_MEMORY,
                                           .input_size = {DIA_FREE, DIA_FREE},
                                           .class_number = DIA_NO_CLASS};

typedef enum { NUMBER, NUMBERS, FLAG, CHOICE, SIZE, LUMA, INTEGER, BYTES } field_kind;

typedef struct field {
    const char *key;
    field_kind kind;
    size_t offset;
    const char *expected;
    const char *words[7];
} field;

#define FIELD(name, kind) DIA_KEY_PREFIX #name, kind, offsetof(dia_image_options, name)

static const field fields[] = {
    {FIELD(scale, NUMBER), "a number such as 1 or 1/255"},
    {FIELD(mean, NUMBERS), "one number, or one for each channel such as 0.485,0.456,0.406"},
    {FIELD(std, NUMBERS), "one number, or one for each channel such as 0.229,0.224,0.225"},
    {FIELD(out_scale, NUMBER), "a number such as 1 or 255"},
    {FIELD(out_offset, NUMBER), "a number such as 0 or 127.5"},
    {FIELD(fit, CHOICE),
     "resize, pad, tile, crop, letterbox or auto",
     {"auto", "resize", "pad", "tile", "crop", "letterbox"}},
    {FIELD(layout, CHOICE), "first, last or auto", {"auto", "first", "last"}},
    {FIELD(bgr, FLAG), "true or false", {"false", "true"}},
    {FIELD(luma, LUMA), "true, false or auto", {"false", "true", "auto"}},
    {FIELD(palette, FLAG), "true or false", {"false", "true"}},
    {FIELD(logits, FLAG), "true or false", {"false", "true"}},
    {FIELD(rgba, FLAG), "true or false", {"false", "true"}},
    {FIELD(linear, FLAG), "true or false", {"false", "true"}},
    {FIELD(denormalize, FLAG), "true or false", {"false", "true"}},
    {"diabolo.size", SIZE, offsetof(dia_image_options, input_size), "a width and a height such as 640x480, or auto"},
    {FIELD(raw, FLAG), "true or false", {"false", "true"}},
    {FIELD(values, FLAG), "true or false", {"false", "true"}},
    /* No model records the rest. */
    {FIELD(cutout, FLAG), "true or false", {"false", "true"}},
    {FIELD(stretch, FLAG), "true or false", {"false", "true"}},
    {FIELD(tile, INTEGER), "a whole number"},
    {FIELD(overlap, INTEGER), "a whole number"},
    {FIELD(depth, INTEGER), "8, 16 or 32"},
    {FIELD(max_memory, BYTES), "a number of bytes"},
};

enum { KEY_COUNT = DIA_COUNT_OF(fields) - 6, FEW = 4 };

_Static_assert(sizeof(dia_image_fit) == sizeof(int) && sizeof(dia_image_layout) == sizeof(int), "a CHOICE is an int");

void dia_image_options_init(dia_image_options *options, size_t size) {
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status check(const dia_image_options *options, dia_error *error) {
    bool is_finite = isfinite(options->scale) && isfinite(options->out_scale) && isfinite(options->out_offset);
    if ((unsigned)options->mean_count > DIA_MAX_MEANS || (unsigned)options->std_count > DIA_MAX_MEANS)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "mean_count and std_count must be from 0 to %d", DIA_MAX_MEANS);
    for (int c = 0; c < dia_max(FEW, dia_max(options->mean_count, options->std_count)); c++) {
        is_finite = is_finite && isfinite(dia_mean_of(options, c)) && isfinite(dia_std_of(options, c));
        if (dia_std_of(options, c) == 0)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "`std` must not be zero");
    }
    if (!is_finite)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "`scale`, `mean`, `std`, `out_scale` and `out_offset` must be finite");
    if ((unsigned)options->fit > DIA_FIT_LETTERBOX || (unsigned)options->layout > DIA_LAYOUT_LAST)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "unknown fit (%d) or layout (%d)", options->fit, options->layout);
    if (options->tile < 8 || options->tile > 1 << 16)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`tile` must be from 8 to 65536, not %d", options->tile);
    if (options->class_number < DIA_NO_CLASS || options->class_count < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a class and a count of classes must be at least 0");
    if (options->overlap < -1)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`overlap` must be at least 0, or -1, not %d", options->overlap);
    if (options->depth != DIA_DEPTH_AUTO && options->depth != 8 && options->depth != 16 && options->depth != 32)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`depth` must be 8 or 16, or 32 for floats, not %d", options->depth);
    const int64_t *size = options->input_size;
    bool is_free = size[DIA_Y] == DIA_FREE && size[DIA_X] == DIA_FREE;
    if (!is_free && (dia_min(size[DIA_Y], size[DIA_X]) < 1 || dia_max(size[DIA_Y], size[DIA_X]) > 1 << 16))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "each side of the size must be from 1 to 65536, not %" PRId64 "x%" PRId64, size[DIA_X],
                        size[DIA_Y]);
    return DIA_OK;
}

dia_status dia_image_options_read(dia_image_options *own, const dia_image_options *given, dia_error *error) {
    dia_image_options_init(own, sizeof *own);
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_image_options", error));
    return check(own, error);
}

const char *dia_image_options_key(size_t index) {
    return index < KEY_COUNT ? fields[index].key : NULL;
}

/* A decimal number, or one over another. Returns where it ends, or NULL. */
static const char *parse_number(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    if (end != text && *end == '/') {
        text = end + 1;
        double divisor = strtod(text, &end);
        *number = divisor != 0 ? *number / divisor : NAN;
    }
    return end != text && isfinite(*number) ? end + strspn(end, " ") : NULL;
}

/* Returns how many there are, or 0. */
static int parse_numbers(const char *text, int most, double *numbers) {
    int count = 0;
    while ((text = parse_number(text, &numbers[count++])) && *text == ',' && count < most)
        text++;
    return text && !*text ? count : 0;
}

/* One number serves all channels, and three leave alpha be. */
static bool parse_channels(const char *text, bool is_mean, bool takes_any, dia_image_options *options) {
    double numbers[DIA_MAX_MEANS] = {0}, *first = is_mean ? options->mean : options->std;
    int count = parse_numbers(text, takes_any ? DIA_MAX_MEANS : FEW, numbers);
    for (int c = 0; c < FEW; c++)
        first[c] = count == 1 ? numbers[0] : c < count ? numbers[c] : !is_mean;
    memcpy(is_mean ? options->more_mean : options->more_std, numbers + FEW, sizeof options->more_mean);
    *(is_mean ? &options->mean_count : &options->std_count) = count == 2 || count > FEW ? count : 0;
    return count && (takes_any || count != 2);
}

static bool parse_whole(const field *f, const char *text, void *value) {
    double number = 0;
    if (!parse_numbers(text, 1, &number) || number != floor(number) ||
        (f->kind == BYTES ? number < 1 : fabs(number) > INT32_MAX))
        return false;
    if (f->kind == BYTES)
        *(size_t *)value = number < (double)SIZE_MAX ? (size_t)number : SIZE_MAX;
    else
        *(int *)value = (int)number;
    return true;
}

static bool parse_size(const char *text, int64_t size[2]) {
    size[DIA_Y] = size[DIA_X] = DIA_FREE;
    if (!isdigit((unsigned char)*text))
        return strcasecmp(text, "auto") == 0;
    char *end;
    size[DIA_X] = strtoll(text, &end, 10);
    if (*end != 'x' || !isdigit((unsigned char)end[1]))
        return false;
    size[DIA_Y] = strtoll(end + 1, &end, 10);
    return !*end;
}

static bool parse_field(const field *f, const char *text, bool takes_any, dia_image_options *options) {
    void *value = (char *)options + f->offset;
    if (value == &options->out_scale || value == &options->out_offset) {
        options->clip = true;
        options->denormalize = false;
    }
    options->has_scale |= value == &options->scale;
    options->has_out_scale |= value == &options->out_scale;
    options->has_tile |= value == &options->tile;
    options->has_max_memory |= value == &options->max_memory;
    if (f->kind == INTEGER || f->kind == BYTES)
        return parse_whole(f, text, value);
    if (f->kind == SIZE)
        return parse_size(text, value);
    if (f->kind == NUMBER)
        return parse_numbers(text, 1, value);
    if (f->kind == NUMBERS)
        return parse_channels(text, value == options->mean, takes_any, options);
    int index = 0;
    while (f->words[index] && strcasecmp(text, f->words[index]) != 0)
        index++;
    if (f->kind == LUMA)
        options->grey = index == 0;
    if (f->kind == CHOICE)
        memcpy(value, &index, sizeof index);
    else
        *(bool *)value = index == 1;
    return f->words[index] != NULL;
}

/* The fewest digits that read back as the same number. */
static int format_number(char *text, double number) {
    int length = 0;
    for (int digits = 15; digits <= 17 && (!length || strtod(text, NULL) != number); digits++)
        length = snprintf(text, DIA_IMAGE_TEXT_SIZE / 4, "%.*g", digits, number);
    return length;
}

static void format_size(const int64_t size[2], char *text) {
    if (size[DIA_X] == DIA_FREE)
        snprintf(text, DIA_IMAGE_TEXT_SIZE, "auto");
    else
        snprintf(text, DIA_IMAGE_TEXT_SIZE, "%" PRId64 "x%" PRId64, size[DIA_X], size[DIA_Y]);
}

/* `text` has room for DIA_MAX_MEANS numbers. */
static void format_field(const field *f, const dia_image_options *options, char *text) {
    const void *value = (const char *)options + f->offset;
    if (f->kind == SIZE) {
        format_size(value, text);
        return;
    }
    if (f->words[0]) {
        int index = f->kind == CHOICE ? *(const int *)value : *(const bool *)value;
        snprintf(text, DIA_IMAGE_TEXT_SIZE, "%s", f->words[f->kind == LUMA && !index && !options->grey ? 2 : index]);
        return;
    }
    const double *numbers = value, *usual = (const double *)((const char *)&defaults + f->offset);
    bool is_one =
        f->kind == NUMBER || (numbers[1] == numbers[0] && numbers[2] == numbers[0] && numbers[3] == numbers[0]);
    bool is_mean = value == options->mean;
    int count = f->kind == NUMBER ? 0 : is_mean ? options->mean_count : options->std_count;
    count = count ? count : is_one ? 1 : numbers[3] == usual[3] ? 3 : 4;
    for (int c = 0; c < count; c++) {
        if (c > 0)
            *text++ = ',';
        text += format_number(text, c < FEW ? numbers[c] : (is_mean ? dia_mean_of : dia_std_of)(options, c));
    }
}

static dia_status find_field(const dia_image_options *options, const char *key, bool is_name, const char *text,
                             dia_image_options *own, const field **found, dia_error *error) {
    if (!options || !key || !text)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the options, the key and the text must not be NULL");
    DIA_TRY(dia_image_options_read(own, options, error));
    for (*found = fields; *found < fields + (is_name ? DIA_COUNT_OF(fields) : KEY_COUNT); ++*found)
        if (strcmp((*found)->key + (is_name ? strlen(DIA_KEY_PREFIX) : 0), key) == 0)
            return DIA_OK;
    return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%s\" is not the %s of a picture option", key,
                    is_name ? "name" : "key");
}

static dia_status set_field(dia_image_options *options, const char *key, bool is_name, const char *text,
                            dia_error *error) {
    dia_image_options own;
    const field *f;
    DIA_TRY(find_field(options, key, is_name, text, &own, &f, error));
    void *callers = dia_enter_c_locale();
    if (!callers)
        return dia_fail_memory(error);
    bool ok = parse_field(f, text, is_name, &own);
    dia_leave_c_locale(callers);
    if (!ok)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected %s, found \"%s\"", f->expected, text);
    DIA_TRY(check(&own, error));
    dia_options_init(options, options->size, &own, sizeof own);
    return DIA_OK;
}

dia_status dia_image_options_set(dia_image_options *options, const char *key, const char *text, dia_error *error) {
    return set_field(options, key, false, text, error);
}

dia_status dia_image_options_state(dia_image_options *options, const char *name, const char *text, dia_error *error) {
    return set_field(options, name, true, text, error);
}

dia_status dia_check_means(const dia_image_options *options, int64_t channels, dia_error *error) {
    for (int i = 0; i < 2; i++) {
        const double *first = i ? options->std : options->mean;
        int count = i ? options->std_count : options->mean_count;
        bool are_few =
            !count && (first[1] != first[0] || first[2] != first[0] || (channels > 1 && first[3] != first[0]));
        if (channels == 1 && are_few)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "an input of one channel takes one mean and one std, not three");
        if (count ? count != channels : are_few && channels > FEW)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "%s: expected one number, or one for each of %" PRId64 " channels", i ? "std" : "mean",
                            channels);
    }
    return DIA_OK;
}

dia_image_options dia_unclipped_rules(const dia_image_options *options, bool is_stored) {
    dia_image_options rules = *options;
    rules.scale = dia_scale_for(options, is_stored);
    rules.linear = false;
    if (!rules.has_out_scale && rules.out_scale == defaults.out_scale)
        rules.out_scale = 1;
    if (!rules.has_out_scale && !rules.clip && dia_is_nominal_range(options)) {
        rules.out_scale = 1;
        rules.out_offset = 0;
    }
    return rules;
}

dia_status dia_spell_option(const dia_image_options *options, const char *key, char text[DIA_LONGEST_OPTION],
                            dia_error *error) {
    dia_image_options own;
    const field *f;
    DIA_TRY(find_field(options, key, false, text, &own, &f, error));
    void *callers = dia_enter_c_locale();
    if (!callers)
        return dia_fail_memory(error);
    format_field(f, &own, text);
    dia_leave_c_locale(callers);
    return DIA_OK;
}

/* Stored values take the usual scale only if it is stated. */
dia_status dia_spell_change(const dia_image_options *recorded, const dia_image_options *options, const char *key,
                            char text[DIA_LONGEST_OPTION], bool *is_changed, dia_error *error) {
    char before[DIA_LONGEST_OPTION];
    DIA_TRY(dia_spell_option(recorded, key, before, error));
    DIA_TRY(dia_spell_option(options, key, text, error));
    *is_changed = strcmp(before, text) != 0 ||
                  (options->has_scale && !recorded->has_scale && strcmp(key, DIA_KEY_PREFIX "scale") == 0);
    return DIA_OK;
}

dia_status dia_image_options_get(const dia_image_options *options, const char *key, char text[DIA_IMAGE_TEXT_SIZE],
                                 dia_error *error) {
    char whole[DIA_LONGEST_OPTION] = "";
    DIA_TRY(dia_spell_option(options, key, text ? whole : NULL, error));
    if (strlen(whole) >= DIA_IMAGE_TEXT_SIZE)
        return dia_fail(error, DIA_ERROR_LIMIT, "\"%s\" is too long to record: give fewer digits", key);
    memcpy(text, whole, strlen(whole) + 1);
    return DIA_OK;
}
