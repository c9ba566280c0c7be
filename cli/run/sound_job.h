#ifndef CLI_RUN_SOUND_JOB_H
#define CLI_RUN_SOUND_JOB_H

#include "run/job.h"

/* Runs on inputs among which are sounds, and no pictures. An input without a type has no file. Each output that has a
 * destination gets its entry of `results`: a file that is begun, or its values. The caller frees them, also after a
 * failure. */
bool run_sounds(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

/* Makes a sound of the output of any other run. `heard` describes a sound that went in beside a picture, or is zeroed.
 */
bool sound_from_output(const dia_tensor *output, const media *heard, media *sound, dia_error *error);

#endif
