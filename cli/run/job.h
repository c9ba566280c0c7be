#ifndef CLI_RUN_JOB_H
#define CLI_RUN_JOB_H

#include "common/progress.h"
#include "formats/media.h"
#include "os/os.h"

#include <diabolo/image.h>
#include <diabolo/session.h>
#include <diabolo/sound.h>
#include <diabolo/vision.h>

/* A model that runs on one set of files after another. The caller fills the first four fields, and zeroes the rest. */
typedef struct runner {
    dia_model *model;
    dia_image_options options;
    progress bar;
    size_t extra_outputs; /* Files beyond the model's outputs, which only classes and boxes can fill. */
    dia_session *session;
    dia_image_session *image_session;
    int image_depth; /* That it was made with. */
    dia_sound_session *sound_session;
    bool finds; /* Classes or boxes are wanted. The next six serve that. */
    dia_vision_session *vision_session;
    dia_labels *labels;
    struct fonts *fonts;
    struct findings *found; /* In the latest item, */
    const char *item_name;  /* which a table calls this. */
    memory_stream *rows;    /* Receives them as CSV if no output has a destination, or is NULL. */
    void *noted_frames;     /* A tsearch() tree of the texts that note_frame() has printed. */
} runner;

/* Where an output goes. Without a path, it goes nowhere. */
typedef struct destination {
    char *path;
    const file_format *format;
    bool is_implied; /* No one has named the format: it is the input's. */
} destination;

/* The length of a list of destinations, places or results. */
static inline size_t count_destinations(const runner *self) {
    return dia_model_output_count(self->model) + self->extra_outputs;
}

/* The format for a result that must stay exact, such as a mask or a cut-out. */
const file_format *exact_format(const destination *place);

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
