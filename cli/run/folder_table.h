#ifndef CLI_RUN_FOLDER_TABLE_H
#define CLI_RUN_FOLDER_TABLE_H

/* One CSV table from the tables of a folder's files, in their order, whichever ranks made them. */

#include "common/files.h"
#include "common/output.h"
#include "os/os.h"

typedef struct folder_table {
    output_file file; /* The root's. */
    bool has_header;
    memory_stream rows; /* Of the item at hand, or with several ranks of all this one's items, each ending in a zero. */
} folder_table;

/* Collective. The table must stay where it is. */
bool table_open(folder_table *self, const char *path, dia_error *error);

/* Follows each of this rank's items, which has written a header and its rows to the stream of `rows`, or nothing. */
void table_end_item(folder_table *self);

/* Collective. A table to which no file has added is not written. */
bool table_close(folder_table *self, size_t item_count, dia_error *error);

#endif
