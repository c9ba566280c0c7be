#ifndef CLI_RUN_VOLUME_JOB_H
#define CLI_RUN_VOLUME_JOB_H

#include "run/job.h"

static inline bool holds_stacks(const file_format *format) {
    return holds_kind(format, MEDIA_VOLUME) || format->kind == MEDIA_TENSOR;
}

/* Whether inputs that are all arrays need windows, or the rules of volumes, in the place of one plain run. */
bool are_volumes(runner *self, media *inputs, const destination *outputs);

/* Runs on inputs among which are volumes, or on such arrays, as run_pictures() does on pictures. */
bool run_volumes(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

#endif
