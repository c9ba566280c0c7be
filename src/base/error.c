#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Keeps a message to one printable line, and ends it on a whole character if it was cut. */
static void tidy(char *message, size_t capacity) {
    size_t length = strlen(message);
    if (length == capacity - 1) {
        length -= sizeof "...";
        while (length > 0 && ((unsigned char)message[length] & 0xC0) == 0x80)
            length--;
        memcpy(message + length, "...", sizeof "...");
    }
    for (unsigned char *c = (unsigned char *)message; *c; c++) {
        if (c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0) /* U+0080 to U+009F */
            c[0] = c[1] = '?';
        else if (*c < 0x20 || *c == 0x7F)
            *c = '?';
    }
}

void dia_error_set(dia_error *error, dia_status code, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    tidy(error->message, sizeof error->message);
}

void dia_error_prefix(dia_error *error, const char *format, ...) {
    if (!error)
        return;
    dia_error cause = *error;
    char context[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    tidy(context, sizeof context);
    dia_error_set(error, cause.code, "%s: %s", context, cause.message);
}
