#ifndef CLI_RUN_PICTURE_JOB_H
#define CLI_RUN_PICTURE_JOB_H

#include "run/job.h"

/* Runs on inputs among which are pictures, or stacks whose pages are taken in turn. Each output that has a destination
 * gets its entry of `results`: a file that is begun, or else a finished picture or the model's values. The caller frees
 * them, also after a failure. */
bool run_pictures(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

/* Draws the output of a run that had no picture among its inputs. */
bool picture_from_output(const runner *self, const dia_tensor *output, const file_format *format, media *picture,
                         dia_error *error);

#endif
