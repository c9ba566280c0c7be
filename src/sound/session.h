#ifndef DIA_SOUND_SESSION_H
#define DIA_SOUND_SESSION_H

/* A position is a sample at the model's rate or, for a model of spectrograms, a frame. The tiler sees the sound with
 * the silence that a request puts around it, and its results are then cut to size. */

#include "runtime/model.h"
#include "sound/frames.h"
#include "sound/rate.h"
#include "sound/source.h"
#include "tiling/tiler.h"

#include <diabolo/stream.h>

typedef struct dia_sound_input {
    dia_sound_source source; /* Its sound has rank 0 if the input is not one. */
    dia_waveform_port port;
    int bin_axis;       /* Of a spectrogram. */
    dia_reserve buffer; /* What the model receives. */
    dia_mixing mixing;  /* Known if `is_surveyed`. */
    bool is_surveyed;
} dia_sound_input;

/* The runs that make a result. Requests with equal ones share them. */
typedef struct dia_runs {
    int64_t before, length; /* The silence before the sound, and the positions with all silence. */
    int64_t lanes;          /* The channels that run in turn, or 1. */
    int64_t is_tiled;       /* Otherwise there is one run for each lane, whose outputs need not follow the sound. */
} dia_runs;

typedef struct dia_sound_request {
    const char *name; /* NULL for the first output that feeds no state. */
    dia_sound_form form;
    dia_sound_begin_callback *begin;
    dia_box_callback *write; /* NULL to keep the result in memory. */
    void *user;
    int64_t delay; /* As dia_measure_delay() has found it, if `has_delay`. */
    bool has_delay;

    /* The rest holds for one plan. */
    size_t output;
    dia_runs runs;
    bool is_sound;
    dia_tensor like; /* The type and shape of the output. If data decides that, only its run gives a rank. */
    int axis;        /* Its axis of time, or -1 to keep it whole. */
    int64_t skipped; /* Positions along that which come before the result's first. */
    int64_t kept;    /* And those that the result has. */
    dia_rates rates;
    dia_sound_result result;
    bool has_begun;

    /* The way of a sound from the model to the result. */
    struct dia_sound_session *session;
    dia_overlap *overlaps; /* Of a spectrogram, for each lane. */
    dia_resampling resampling;
    int64_t made, given; /* Positions that the model has given, and rows that the caller has had. */
    dia_reserve staging;
} dia_sound_request;

struct dia_sound_session {
    dia_arena arena;
    dia_sound_options options;
    dia_model *model;
    dia_tiler tiler; /* Its inputs and outputs are in the order of those here. */
    dia_sound_input *inputs;
    dia_sound_request *requests;
    size_t input_count, request_count;
    dia_progress_callback *on_progress;
    void *progress_user;

    /* The rest holds for one plan. */
    dia_arena scratch;
    dia_sound_input *lead; /* The first input with a sound. */
    int model_rate;
    int64_t length;            /* In positions. */
    dia_sound_framing framing; /* Of spectrograms, or zeros. */
    dia_stream *stream;        /* If the model runs frame by frame. */
    bool has_results;
    size_t passes_done, pass_count;
};

#define EACH_REQUEST(request, self)                                                                                    \
    for (dia_sound_request *request = (self)->requests; request < (self)->requests + (self)->request_count; request++)

#define EACH_SOUND(input, self)                                                                                        \
    for (dia_sound_input *input = (self)->inputs; input < (self)->inputs + (self)->input_count; input++)               \
        if (input->source.sound.rank)

static inline dia_tile_output *dia_sound_output_of(const dia_sound_session *self, const dia_sound_request *request) {
    return &self->tiler.outputs[request - self->requests];
}

/* session.c */

/* A dia_progress_callback for one of the session's passes over the sound. */
bool dia_pass_progress(void *session, size_t done, size_t total);

/* inputs.c */

/* Tells the tiler of the sounds. Those of the lead's length follow it, and the others reach the model whole. */
dia_status dia_offer_sounds(dia_sound_session *self, dia_error *error);

/* Binds a window of those that follow to a tiler, with one channel of them or DIA_ALL_CHANNELS. */
dia_status dia_show_sounds(dia_sound_session *self, dia_tiler *tiler, int64_t start, int64_t count, int64_t channel,
                           dia_error *error);

/* The channels that a model of one would run on in turn, or 1. */
dia_status dia_count_lanes(dia_sound_session *self, int64_t *lanes, dia_error *error);

/* Whether the channels differ of which the model would receive the mean, among the sounds that follow or the others.
 * If it `refuses`, those that cancel are an error. */
dia_status dia_survey_channels(dia_sound_session *self, bool of_following, bool refuses, bool *differ,
                               dia_error *error);

/* plan.c */

/* Chooses each request's runs, and describes its result. Only if it `may_run` are the runs in time with the sound. */
dia_status dia_plan_requests(dia_sound_session *self, bool may_run, dia_error *error);

/* The positions that are not worth dividing, and the most of `length` that run at once within `memory` bytes. */
int64_t dia_shortest_window(const dia_sound_session *self);
dia_status dia_longest_window(dia_sound_session *self, int64_t length, int64_t memory, int64_t *longest,
                              dia_error *error);

/* Passes on the status of a run on the whole sound. If that lacked memory, the message then says what helps. */
dia_status dia_blame_length(const dia_sound_session *self, dia_status status, dia_error *error);

/* The bytes that a window may take. */
int64_t dia_window_memory(const dia_sound_session *self, bool is_for_values);

/* alignment.c */

/* Looks for the tick of the input, from `least` to `most`, at which an output begins if it plainly repeats the input.
 * Without one, `*delay` stays. */
dia_status dia_measure_delay(dia_sound_session *self, const dia_tile_output *output, int64_t least, int64_t most,
                             int64_t *delay, dia_error *error);

/* results.c */

/* Describes the result from `like`, `axis`, `kept`, `is_sound` and the factor. */
dia_status dia_describe_result(dia_sound_session *self, dia_sound_request *request, dia_error *error);

/* Takes a lane's part of an output, which begins at `position` of one run, if it has an axis of time. */
dia_status dia_take_part(dia_sound_session *self, dia_sound_request *request, int64_t lane, int64_t position,
                         const dia_tensor *part, dia_error *error);

/* Gives the caller the next rows of a result. */
dia_status dia_give_rows(void *request, const dia_tensor *rows, dia_error *error);

dia_status dia_finish_result(dia_sound_request *request, dia_error *error);

/* run.c */

dia_status dia_run_requests(dia_sound_session *self, dia_error *error);

/* streamed.c: the plan and the run of a model of frames. */

dia_status dia_plan_stream(dia_sound_session *self, dia_error *error);
dia_status dia_run_stream(dia_sound_session *self, dia_error *error);

#endif
