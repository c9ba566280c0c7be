#ifndef CLI_COMMON_PROGRESS_H
#define CLI_COMMON_PROGRESS_H

#include <diabolo/base.h>

/* A bar on standard error, drawn only on a terminal, and only once the work has proved long. */
typedef struct progress {
    size_t item, item_count; /* Reports are about this one of so many equal items. */
    bool is_wanted, is_drawn;
    double start, next_drawing;
    char note[48]; /* Shown beside the bar. */
} progress;

progress progress_start(size_t item_count);

/* A dia_progress_callback whose user is a progress. */
bool progress_report(void *user, size_t done, size_t total);

/* Wipes the bar, before a message or at the end. */
void progress_clear(progress *bar);

#endif
