#include "base/arena.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/utf8.h"
#include "image/options.h"

#include <diabolo/data.h>
#include <diabolo/labels.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
enum { MOST_BYTES = 16 << 20, REPLACEMENT = 0xfffd };

struct dia_labels {
    dia_arena arena;
    const char **names;
    size_t count;
};

static bool is_surrogate(uint32_t code) {
    return code >= 0xd800 && code < 0xe000;
}

/* The bytes of the character that starts here, or 0. */
static size_t character_size(const unsigned char *text, size_t left) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t size = *text < 0x80 ? 1 : *text < 0xc0 || *text >= 0xf8 ? 0 : 2U + (*text >= 0xe0) + (*text >= 0xf0);
    if (size < 2 || size > left)
        return size == 1;
    uint32_t code = *text & 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if (text[i] >> 6 != 2)
            return 0;
        code = code << 6 | (text[i] & 63);
    }
    return code >= least[size] && code <= 0x10ffff && !is_surrogate(code) ? size : 0;
}

/* Notepad's and Excel's "ANSI" in western Europe and the Americas. */
static uint32_t from_windows_1252(unsigned char byte) {
    static const uint16_t codes[] = {0x20ac,      REPLACEMENT, 0x201a, 0x192,  0x201e, 0x2026,      0x2020, 0x2021,
                                     0x2c6,       0x2030,      0x160,  0x2039, 0x152,  REPLACEMENT, 0x17d,  REPLACEMENT,
                                     REPLACEMENT, 0x2018,      0x2019, 0x201c, 0x201d, 0x2022,      0x2013, 0x2014,
                                     0x2dc,       0x2122,      0x161,  0x203a, 0x153,  REPLACEMENT, 0x17e,  0x178};
    return byte >= 0x80 && byte < 0xa0 ? codes[byte - 0x80] : byte;
}

static bool add_name(dia_labels *self, const char *text, size_t size) {
    char *name = DIA_NEW(&self->arena, char, 3 * size + 1), *next = name;
    for (size_t at = 0, step; name && at < size; at += step ? step : 1) {
        const unsigned char *c = (const unsigned char *)text + at;
        step = character_size(c, size - at);
        next = step ? (char *)memcpy(next, c, step) + step : dia_put_utf8(next, from_windows_1252(*c));
    }
    return name && DIA_APPEND(&self->arena, self->names, self->count, name);
}

static dia_labels *start(void) {
    dia_labels *self = dia_alloc(NULL, sizeof *self);
    if (self)
        *self = (dia_labels){dia_arena_make(NULL)};
    return self;
}

static dia_labels *finish(dia_labels *self, dia_status status) {
    if (status == DIA_OK)
        return self;
    dia_labels_free(self);
    return NULL;
}

dia_labels *dia_labels_new(const char *const *names, size_t count, dia_error *error) {
    dia_labels *self = start();
    bool ok = self != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        if (!names || !names[i])
            return finish(self, dia_fail(error, DIA_ERROR_ARGUMENT, "name %zu is NULL", i));
        ok = add_name(self, names[i], strlen(names[i]));
    }
    return finish(self, ok ? DIA_OK : dia_fail_memory(error));
}

/* Returns the end of the UTF-8, which takes at most three bytes for each two. */
static char *from_utf16(const unsigned char *bytes, size_t size, char *to) {
    int high = bytes[0] == 0xff;
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t code = (uint32_t)bytes[at + high] << 8 | bytes[at + !high];
        if (code >> 10 == 0xd800 >> 10 && at + 3 < size && bytes[at + 2 + high] >> 2 == 0xdc >> 2) {
            at += 2;
            code = 0x10000 + ((code & 1023) << 10 | (bytes[at + high] & 3U) << 8 | bytes[at + !high]);
        }
        to = dia_put_utf8(to, is_surrogate(code) ? REPLACEMENT : code);
    }
    return to;
}

/* Its lines would pass for names. */
static bool is_literal(const char *text, const char *end) {
    char next = text[1 + strspn(text + 1, BLANKS "0123456789")];
    return strchr("[{", *text) && strchr("]}", end[-1]) && next && strchr("\"':{", next);
}

/* A spreadsheet puts a cell that holds a comma or a quote in quotes, and doubles those within. Gives the new length. */
static size_t unquote(char *text, size_t length) {
    if (length < 2 || *text != '"' || text[length - 1] != '"')
        return length;
    bool needs_quotes = false;
    for (size_t at = 1; at < length - 1; at++) {
        needs_quotes |= text[at] == '"' || text[at] == ',' || text[at] == ';';
        if (text[at] == '"' && (++at == length - 1 || text[at] != '"'))
            return length;
    }
    size_t kept = 0;
    for (size_t at = 1; needs_quotes && at < length - 1; at++) {
        at += text[at] == '"';
        text[kept++] = text[at];
    }
    return needs_quotes ? kept : length;
}

static dia_status read_lines(dia_labels *self, const unsigned char *bytes, size_t size, dia_error *error) {
    char *text = DIA_NEW(&self->arena, char, 2 * size + 1), *end = text;
    if (!text)
        return dia_fail_memory(error);
    bool is_wide = size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
    if (size)
        end = is_wide ? from_utf16(bytes, size, text) : (char *)memcpy(text, bytes, size) + size;
    if (strlen(text) != (size_t)(end - text) || (is_wide && size % 2))
        return dia_fail(error, DIA_ERROR_FORMAT, "it is not text in UTF-8, or in UTF-16 with a byte order mark");
    while (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    while (end > text && strchr(BLANKS "\x1a", end[-1]))
        *--end = '\0';
    if (end == text)
        return dia_fail(error, DIA_ERROR_FORMAT, "it holds no names");
    if (is_literal(text, end))
        return dia_fail(error, DIA_ERROR_FORMAT,
                        "it holds JSON or a Python literal: save one name on each line instead");
    while (text < end) {
        text += strspn(text, " \t");
        size_t length = strcspn(text, "\r\n"), kept = length;
        while (kept && strchr(BLANKS, text[kept - 1]))
            kept--;
        if (!add_name(self, text, unquote(text, kept)))
            return dia_fail_memory(error);
        text += length;
        size_t returns = strspn(text, "\r"); /* Python's csv module doubles them on Windows. */
        text += text[returns] == '\n' ? returns + 1 : returns > 0;
    }
    return DIA_OK;
}

dia_labels *dia_labels_parse(const void *bytes, size_t size, dia_error *error) {
    if (size && !bytes)
        return finish(NULL, dia_fail(error, DIA_ERROR_ARGUMENT, "the bytes are NULL"));
    if (size > MOST_BYTES)
        return finish(NULL, dia_fail(error, DIA_ERROR_LIMIT, "labels may take at most %d MiB", MOST_BYTES >> 20));
    dia_labels *self = start();
    return finish(self, self ? read_lines(self, bytes, size, error) : dia_fail_memory(error));
}

dia_labels *dia_labels_of_model(const dia_model *model, dia_error *error) {
    dia_tensor *joined = dia_model_class_names(model, error);
    if (!joined)
        return NULL;
    dia_labels *self = start();
    bool ok = self != NULL;
    const char *text = joined->data;
    for (size_t at = 0; ok && at < dia_tensor_bytes(joined); at += strlen(text + at) + 1)
        ok = add_name(self, text + at, strlen(text + at));
    dia_tensor_free(joined);
    return finish(self, ok ? DIA_OK : dia_fail_memory(error));
}

void dia_labels_free(dia_labels *labels) {
    if (labels)
        dia_arena_clear(&labels->arena);
    dia_free(labels);
}

size_t dia_labels_count(const dia_labels *labels) {
    return labels ? labels->count : 0;
}

const char *dia_labels_name(const dia_labels *labels, size_t index) {
    return index < dia_labels_count(labels) ? labels->names[index] : NULL;
}

static bool is_synonym(const char *name, const char *text) {
    for (size_t length = strlen(text); name; name = strchr(name, ',')) {
        name += strspn(name, ", ");
        if (strncasecmp(name, text, length) == 0 && (!name[length] || name[length] == ','))
            return true;
    }
    return false;
}

static dia_status find_class(const dia_labels *labels, const char *text, int64_t *number, dia_error *error) {
    if (!labels->count)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "the classes have no names, so none is \"%s\": give its number, or `labels`", text);
    for (int is_loose = 0; is_loose < 2 && *number == DIA_NO_CLASS && *text; is_loose++)
        for (size_t i = 0; i < labels->count; i++) {
            if (is_loose ? !is_synonym(labels->names[i], text) : strcmp(labels->names[i], text) != 0)
                continue;
            if (*number != DIA_NO_CLASS)
                return dia_fail(error, DIA_ERROR_ARGUMENT, "classes %zu and %zu are both \"%s\": give a number",
                                (size_t)*number, i, text);
            *number = (int64_t)i;
        }
    return *number != DIA_NO_CLASS
               ? DIA_OK
               : dia_fail(error, DIA_ERROR_ARGUMENT, "none of the %zu classes, such as \"%s\", is named \"%s\"",
                          labels->count, labels->names[labels->count - 1], text);
}

dia_status dia_image_options_set_class(dia_image_options *options, const dia_model *model, const dia_labels *labels,
                                       const char *text, dia_error *error) {
    if (!options || !text)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the options and the text must not be NULL");
    dia_image_options own;
    DIA_TRY(dia_image_options_read(&own, options, error));
    own.class_number = DIA_NO_CLASS;
    own.class_count = 0;
    if (*text && !text[strspn(text, "0123456789")]) {
        own.class_number = strtoll(text, NULL, 10);
    } else {
        dia_labels *recorded = labels ? NULL : dia_labels_of_model(model, error);
        if (!labels && !recorded)
            return model ? DIA_ERROR_MEMORY : DIA_ERROR_ARGUMENT;
        own.class_count = (int64_t)(labels ? labels : recorded)->count;
        dia_status status = find_class(labels ? labels : recorded, text, &own.class_number, error);
        dia_labels_free(recorded);
        DIA_TRY(status);
    }
    dia_options_init(options, options->size, &own, sizeof own);
    return DIA_OK;
}
