/* The names of classes in a model's metadata. Exporters write JSON, Python's literals or plain lists, so no one
 * parser reads them all. */

#include "base/arena.h"
#include "base/integers.h"
#include "base/text.h"
#include "base/utf8.h"

#include <diabolo/data.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

static const char *const KEYS[] = {"diabolo.classes", "names", "id2label", "class_names", "classes", "labels"};

typedef struct name_reader {
    const char *at;
    char *next;         /* Where the next name goes. None is longer than its text. */
    const char **names; /* With room for as many as the text has characters. */
    size_t room, count;
} name_reader;

static bool skip(name_reader *self, char mark) {
    self->at += strspn(self->at, SPACES);
    return *self->at == mark && ++self->at;
}

static bool read_hex(name_reader *self, size_t digits, uint32_t *code) {
    char text[9] = "";
    if (strspn(self->at, "0123456789abcdefABCDEF") < digits)
        return false;
    *code = (uint32_t)strtoul(memcpy(text, self->at, digits), NULL, 16);
    self->at += digits;
    return true;
}

static bool read_escape(name_reader *self) {
    char mark = *self->at;
    if (!mark)
        return false;
    self->at++;
    if (!strchr("xuU", mark)) {
        *self->next++ = (char)(strchr("bfnrt", mark) ? ' ' : mark);
        return true;
    }
    uint32_t code, low;
    if (!read_hex(self, mark == 'x' ? 2 : mark == 'u' ? 4 : 8, &code) || !code || code > 0x10ffff)
        return false;
    if (code >> 10 == 0xd800 >> 10) {
        if (!skip(self, '\\') || !skip(self, 'u') || !read_hex(self, 4, &low))
            return false;
        code = 0x10000 + ((code & 1023) << 10 | (low & 1023));
    }
    self->next = dia_put_utf8(self->next, code);
    return true;
}

/* A quoted string, or else all up to one of `ends` without the spaces around it. */
static const char *read_name(name_reader *self, const char *ends) {
    char *name = self->next;
    if (skip(self, '"') || skip(self, '\'')) {
        char quote = self->at[-1];
        for (char c; (c = *self->at) != quote;) {
            self->at += c != '\0';
            if (!c || (c == '\\' && !read_escape(self)))
                return NULL;
            if (c != '\\')
                *self->next++ = c;
        }
        self->at++;
    } else {
        while (*self->at && !strchr(ends, *self->at))
            *self->next++ = *self->at++;
        while (self->next > name && strchr(SPACES, self->next[-1]))
            self->next--;
        if (self->next == name)
            return NULL;
    }
    *self->next++ = '\0';
    return name;
}

/* A name, or in a dictionary a number and a name. */
static bool read_entry(name_reader *self, bool is_numbered, const char *ends) {
    size_t number = self->count++;
    if (is_numbered) {
        const char *key = read_name(self, ":");
        char *end = NULL;
        number = key ? strtoul(key, &end, 10) : 0;
        if (!key || end == key || *end || !skip(self, ':'))
            return false;
    }
    return number < self->room && (self->names[number] = read_name(self, ends));
}

static bool read_names(name_reader *self) {
    bool is_numbered = skip(self, '{');
    if (!is_numbered && !skip(self, '[')) {
        const char *line_end = strchr(self->at, '\n');
        const char *ends = line_end && line_end[strspn(line_end, SPACES)] ? "\n" : ",";
        while (!skip(self, '\0') && read_entry(self, false, ends))
            self->at += *self->at == *ends;
        return self->count > 1 && self->names[self->count - 1];
    }
    while (!skip(self, is_numbered ? '}' : ']')) {
        if (!read_entry(self, is_numbered, ",]}"))
            return false;
        skip(self, ',');
    }
    for (size_t i = 0; i < self->count; i++)
        if (!self->names[i])
            return false;
    return true;
}

static dia_tensor *join(const char *const *names, size_t count, dia_error *error) {
    int64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += (int64_t)strlen(names[i]) + 1;
    dia_tensor *joined = dia_tensor_new(DIA_U8, 1, &size, error);
    char *next = joined ? joined->data : NULL;
    for (size_t i = 0; next && i < count; i++)
        next = dia_put_text(next, names[i]) + 1;
    return joined;
}

dia_tensor *dia_model_class_names(const dia_model *model, dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    dia_arena arena = dia_arena_make(NULL);
    name_reader self = {0};
    bool is_read = false, has_memory = true;
    for (int i = 0; !is_read && has_memory && i < DIA_COUNT_OF(KEYS); i++) {
        const char *text = dia_model_metadata(model, KEYS[i]);
        if (!text)
            continue;
        size_t room = strlen(text) + 1;
        self = (name_reader){text, DIA_NEW(&arena, char, 2 * room), DIA_NEW(&arena, const char *, room), room};
        has_memory = self.next && self.names;
        is_read = has_memory && read_names(&self);
    }
    dia_tensor *names = has_memory ? join(self.names, is_read ? self.count : 0, error) : NULL;
    if (!has_memory)
        (void)dia_fail_memory(error);
    dia_arena_clear(&arena);
    return names;
}
