#ifndef CLI_RUN_PICTURE_JOB_H
#define CLI_RUN_PICTURE_JOB_H

#include "run/job.h"

/* Runs on inputs among which are pictures. Each output that has a destination gets its entry of `results`: a finished
 * picture if it is to be one, and otherwise its values. The caller frees them, also after a failure. */
bool run_pictures(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

/* Draws the output of a run that had no picture among its inputs. */
bool picture_from_output(const runner *self, const dia_tensor *output, media *picture, dia_error *error);

#endif
