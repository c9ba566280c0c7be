#ifndef CLI_RUN_JOB_H
#define CLI_RUN_JOB_H

#include "common/progress.h"
#include "formats/media.h"

#include <diabolo/image.h>
#include <diabolo/session.h>
#include <diabolo/sound.h>

/* A model that runs on one set of files after another. The caller fills the first three fields, and zeroes the rest. */
typedef struct runner {
    dia_model *model;
    dia_image_options options;
    progress bar;
    dia_session *session;
    dia_image_session *image_session;
    int image_depth; /* That it was made with. */
    dia_sound_session *sound_session;
    void *noted_frames; /* A tsearch() tree of the texts that note_frame() has printed. */
} runner;

/* Where an output goes. Without a path, it goes nowhere. */
typedef struct destination {
    char *path;
    const file_format *format;
} destination;

/* Runs on a file's content for each input, which it may change, and writes all the outputs that have a destination, or
 * none.
 *
 * Whenever an input is a picture or a sound, the outputs' formats must be the same from call to call.
 */
bool run_job(runner *self, media *inputs, const destination *outputs, dia_error *error);

/* Has the plain session compute only the outputs that have a destination. */
bool select_written(const runner *self, const destination *outputs, dia_error *error);

/* Frees the sessions and the model. */
void runner_free(runner *self);

#endif
