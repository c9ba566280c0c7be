#ifndef CLI_RUN_FINDINGS_JOB_H
#define CLI_RUN_FINDINGS_JOB_H

#include "run/job.h"

/* Finds classes or boxes in a picture or in each frame of a video. An output becomes their list, or the picture with
 * the boxes drawn on it. If none has a destination, they go to the runner's table as CSV, or are printed. */
bool run_findings(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

#endif
