#include "common/message.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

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
    for (size_t left = strlen(text); left > 0;) {
        wchar_t character;
        size_t length = mbrtowc(&character, text, left, &(mbstate_t){0});
        if (length > left || !iswprint((wint_t)character)) {
            *text = '?';
            character = L'?';
            length = 1;
        }
        columns += wcwidth(character);
        text += length;
        left -= length;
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
    fprintf(stream == stderr && diversion ? diversion : stream, "%s\n", text);
    free(text);
}

int report(const dia_error *error) {
    fflush(stdout);
    print_line(stderr, "diabolo: %s", error->message);
    return EXIT_FAILURE;
}

void print_warning(void *user, const char *message) {
    (void)user;
    print_line(stderr, "diabolo: warning: %s", message);
}
