#ifndef CLI_COMMON_TABLE_H
#define CLI_COMMON_TABLE_H

#include "common/message.h"

/* Text in aligned columns. `alignment` has an 'l' or an 'r' for each column; the rest starts zeroed. */
typedef struct table {
    const char *alignment;
    char **cells;
    size_t count;
} table;

/* Adds the next cell, row after row. */
void table_add(table *self, const char *format, ...) PRINTF(2);

/* Adds a cell for each of the words that tabs divide. */
void table_add_headings(table *self, const char *headings);

/* Prints the table on standard output, indented, and empties it. */
void table_print(table *self);

#endif
