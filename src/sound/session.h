#ifndef DIA_SOUND_SESSION_H
#define DIA_SOUND_SESSION_H

#include "base/arena.h"
#include "base/integers.h"
#include "runtime/reserve.h"
#include "sound/waveform.h"

#include <diabolo/session.h>

typedef struct dia_sound_input {
    dia_tensor sound; /* Of rank 0 if the input is not a sound. */
    int sample_rate;
    dia_waveform_port port;
    dia_reserve buffer;
} dia_sound_input;

/* How an output's length follows the input's. Time is counted in ticks: `up` to an input sample, and `down` to an
 * output sample, so that the model's factor is up / down. */
typedef struct dia_timing {
    bool is_known;
    int axis; /* The output's axis of time, or -1 if it has none that follows the input's. */
    int64_t up, down;
    int64_t lost;    /* Ticks that the borders lose together, or gain if negative, where strides drop nothing. */
    int64_t shift;   /* The tick of the input at which the output begins: from 0 to `lost`. */
    bool is_aligned; /* That has been measured, and not only assumed to be half. */
    int64_t tight;   /* An input length at which just that is lost. */
    int64_t period;  /* The distance between such lengths, or 1 where it has not been measured. */
    int64_t fixed;   /* The only length that the model takes, or 0. */
    bool is_sound;   /* The output is a waveform at an audible rate. */
} dia_timing;

/* The runs that make a result: `count` windows of `length` input samples, `hop` apart, for each channel or for all. */
typedef struct dia_windows {
    int64_t start; /* Of the first window in the sound: 0, or before that. */
    int64_t length, hop, count;
    int64_t channels; /* That run in turn, or 1. */
} dia_windows;

typedef struct dia_sound_request {
    size_t output;
    dia_sound_form form;
    dia_timing timing;
    dia_windows windows;
    dia_tensor piece; /* The type and shape of one window's output. If data decides that, only its run gives a rank. */
    int axis;         /* Its axis of time, or -1 to keep it whole. */
    int64_t skipped;  /* Positions along that which come before the result's first. */
    int64_t kept;     /* And those that the result has. */
    dia_sound_result result;
} dia_sound_request;

struct dia_sound_session {
    dia_arena arena;
    dia_sound_options options;
    dia_model *model;
    dia_session *session;
    dia_sound_input *inputs;
    dia_tensor *bound; /* What each input receives. */
    size_t input_count;
    const dia_sound_input *lead; /* The first input with a sound. */
    dia_sound_request *requests;
    const char **requested; /* The name of each one's output. */
    size_t request_count;
    bool has_results;
    bool may_run; /* The windows are chosen for a run, and not only for a plan. */
    dia_progress_callback *on_progress;
    void *progress_user;
    size_t runs_done, run_count;
};

/* Loops over a session's requests. */
#define EACH_REQUEST(request, self)                                                                                    \
    for (dia_sound_request *request = (self)->requests; request < (self)->requests + (self)->request_count; request++)

static inline int64_t dia_sound_length(const dia_sound_session *self) {
    return self->lead->sound.shape[DIA_FRAME];
}

/* Whether an input has a sound that is padded and cut with the lead's. */
static inline bool dia_follows_lead(const dia_sound_session *self, const dia_sound_input *input) {
    return input->sound.rank && input->sound.shape[DIA_FRAME] == dia_sound_length(self);
}

/* inputs.c */

/* Plans for sounds of this length. */
dia_status dia_plan_length(dia_sound_session *self, int64_t length, dia_error *error);

/* Whether the file's declared sizes allow this length. */
bool dia_declares_length(dia_sound_session *self, int64_t length);

typedef struct dia_probe {
    dia_tensor output; /* Without data, and of the rank DIA_FREE if data decides its shape. */
    bool rounds_down;  /* Every stride drops what does not fill it, and all padding is even. */
} dia_probe;

/* Finds the type and shape of an output for this length, whatever the declared sizes, and at less cost than a plan.
 * A model of several stages is planned instead. */
dia_status dia_probe_length(dia_sound_session *self, int64_t length, size_t output, dia_probe *found);

/* Runs on a window of the sounds, and one channel of them or DIA_ALL_CHANNELS. `stand_in`, unless NULL, takes the place
 * of those that follow the lead. */
dia_status dia_run_window(dia_sound_session *self, int64_t start, int64_t length, int64_t channel,
                          const dia_tensor *stand_in, dia_error *error);

/* timing.c */

/* Finds a request's timing, by probing. Only memory makes it fail. */
dia_status dia_find_timing(dia_sound_session *self, dia_sound_request *request);

/* The first likely length from `least` on that the model takes, and that gives `needed` positions of time or more.
 * DIA_ERROR_SHAPE if there is none. */
dia_status dia_find_length(dia_sound_session *self, const dia_sound_request *request, int64_t least, int64_t needed,
                           int64_t *length, dia_tensor *piece);

/* alignment.c */

/* Corrects the shift of a request's timing, by running on a test signal. */
dia_status dia_measure_shift(dia_sound_session *self, dia_sound_request *request, dia_error *error);

/* windows.c */

/* Chooses each request's windows, and describes its result. */
dia_status dia_choose_windows(dia_sound_session *self, dia_error *error);

/* After its run, describes the result of a request whose shape data has decided. */
dia_status dia_settle_result(dia_sound_session *self, dia_sound_request *request, dia_error *error);

/* join.c */

/* Runs all the windows, and joins their outputs. */
dia_status dia_join_windows(dia_sound_session *self, dia_error *error);

#endif
