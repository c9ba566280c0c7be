#ifndef CLI_RUN_ITEMS_H
#define CLI_RUN_ITEMS_H

#include "common/files.h"

/* One run of a batch: the file that it is named after, and how its outputs are named. */
typedef struct batch_item {
    const char *path;
    const char *name; /* The end of the path: what follows the input folder. */
    int stem_length;  /* How much of that its outputs take. */
} batch_item;

/* For a file that is given by itself. */
batch_item item_named(const char *path);

typedef struct batch {
    listing files;
    batch_item *items; /* For each file. */
} batch;

/* Finds the files of a folder, and with `is_recursive` those below it but outside the folders in `outputs`, which has
 * `output_count` paths or NULLs. The batch is the caller's to free, also after a failure. */
bool find_items(const char *folder, bool is_recursive, const char *const *outputs, size_t output_count, batch *found,
                dia_error *error);
void batch_free(batch *self);

#endif
