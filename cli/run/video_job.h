#ifndef CLI_RUN_VIDEO_JOB_H
#define CLI_RUN_VIDEO_JOB_H

#include "run/job.h"

/* Runs on each frame of the videos among the inputs, as on a picture. The other inputs serve every frame. An output
 * becomes a video, or an array with the frames along its first axis, and is left in `results` to be finished. */
bool run_video(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);

#endif
