#ifndef CLI_RUN_BATCH_H
#define CLI_RUN_BATCH_H

#include "run/job.h"

/* The files or folders that the command line gives: a path for each input, ending in NULL, and a path or NULL for each
 * output. */
typedef struct places {
    const char **inputs, **outputs;
    const file_format *format; /* Of all outputs, or NULL. */
    bool is_recursive, skips_existing;
    bool holds_floats; /* The results do, also those of pictures of levels. */
    const char *table; /* Where a folder's classes or boxes go as one CSV table, or NULL. */
} places;

/* Runs once, or for each file if an input is a folder. Reports failures itself, and returns the exit status. */
int run_places(runner *self, places *given);

#endif
