#include "common/table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void table_add(table *self, const char *format, ...) {
    char cell[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell, sizeof cell, format, arguments);
    va_end(arguments);
    self->cells = resize_array(self->cells, self->count + 1, sizeof *self->cells);
    self->cells[self->count++] = checked(strdup(cell));
}

void table_add_headings(table *self, const char *headings) {
    while (*headings) {
        size_t length = strcspn(headings, "\t");
        table_add(self, "%.*s", (int)length, headings);
        headings += length + (headings[length] == '\t');
    }
}

void table_print(table *self) {
    size_t columns = strlen(self->alignment);
    int *widths = checked(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < self->count; i++) {
        int width = make_printable(self->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    for (size_t i = 0; i < self->count; i++) {
        size_t column = i % columns;
        int gap = widths[column] - make_printable(self->cells[i]);
        bool is_right = self->alignment[column] == 'r', is_last = column == columns - 1;
        printf("  %*s%s%*s%s", is_right ? gap : 0, "", self->cells[i], is_right || is_last ? 0 : gap, "",
               is_last ? "\n" : "");
        free(self->cells[i]);
    }
    free(widths);
    free(self->cells);
    *self = (table){self->alignment};
}
