#include "common/message.h"

#include "common/spelling.h"
#include "common/text.h"
#include "os/os.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void set_error(dia_error *error, const char *format, ...) {
    dia_error fresh = {DIA_ERROR_ARGUMENT}; /* The arguments may point into `error`. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void prefix_error(dia_error *error, const char *subject) {
    dia_status code = error->code;
    set_error(error, "%.400s: %s", subject, error->message);
    error->code = code;
}

void *checked(void *block) {
    if (!block) {
        fputs("diabolo: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return block;
}

void *resize_array(void *block, size_t count, size_t size) {
    return checked(count <= SIZE_MAX / size ? realloc(block, count * size) : NULL);
}

static char *format_list(const char *format, va_list arguments) {
    char *text;
    return checked(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    return text;
}

char *join_words(const char *const *words) {
    char *text = format_text("%s", words ? "" : "none");
    for (size_t i = 0; words && words[i]; i++) {
        char *longer = format_text("%s%s%s", text, i ? " " : "", words[i]);
        free(text);
        text = longer;
    }
    return text;
}

int make_printable(char *text) {
    int columns = 0;
    for (size_t length; *text; text += length) {
        int width = character_width(decode_character(text, &length));
        if (width < 0) {
            *text = '?';
            length = 1;
            width = 1;
        }
        columns += width;
    }
    return columns;
}

static FILE *diversion;

FILE *divert_messages(FILE *stream) {
    FILE *before = diversion;
    diversion = stream;
    return before;
}

void print_line(FILE *stream, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    make_printable(text);
    size_t length = strlen(text);
    text[length] = '\n'; /* One write, which other processes' lines cannot split. */
    fwrite(text, 1, length + 1, stream == stderr && diversion ? diversion : stream);
    free(text);
}

int report(const dia_error *error) {
    fflush(stdout);
    print_line(stderr, "diabolo: %s", respelled(error->message).text);
    return EXIT_FAILURE;
}

void print_warning(void *user, const char *message) {
    (void)user;
    print_line(stderr, "diabolo: warning: %s", respelled(message).text);
}
