#ifndef DIA_SOUND_STREAM_H
#define DIA_SOUND_STREAM_H

/* samples -> resampling -> history -> a run for each lane -> overlap-add -> resampling -> the caller's buffers */

#include "runtime/model.h"
#include "sound/frames.h"
#include "sound/rate.h"
#include "sound/resample.h"

#include <diabolo/session.h>
#include <diabolo/stream.h>

typedef enum dia_port_use { DIA_PORT_UNUSED, DIA_PORT_SOUND, DIA_PORT_CONSTANT, DIA_PORT_STATE } dia_port_use;

/* An input of the model. */
typedef struct dia_stream_port {
    dia_port_use use;
    dia_tensor tensor; /* Dense. A state's data is two copies for each lane, which take turns as input and output. */
    int axis;          /* Of a sound's samples or bins. */
    int64_t column;    /* A sound's first channel in the history. */
    int output;        /* That feeds a state, or -1 until it is paired. */
} dia_stream_port;

typedef struct dia_stream_output {
    dia_stream_info info;
    int index; /* In the model, or -1 until the states are known. */
    dia_sound_form form;
    dia_tensor like; /* Its type and shape in each run. */
    int axis;        /* Of a sound's samples or bins, or -1 for values. */
    dia_rates rates; /* For values, the factor is one row to a hop. */
    dia_overlap overlap;
    dia_resampling resampling;
    int64_t made, wanted; /* Rows before resampling. No more are wanted than the sound has, once that is known. */
    int64_t given, limit; /* The same after it. */
    dia_stream_buffer *buffer;
} dia_stream_output;

struct dia_stream {
    dia_arena arena;
    dia_sound_options options;
    dia_model *model;
    dia_session *session;
    int sample_rate, model_rate, channels;
    int64_t lanes; /* The channels that run in turn, or 1. */
    dia_stream_port *ports;
    int port_count;
    dia_stream_output *outputs;
    size_t output_count;
    dia_sound_framing framing;
    dia_resampling resampling;
    dia_tensor history; /* A frame of all the sounds, in planes, of which `filled` samples have come. */
    int64_t filled;
    int turn; /* The copy of the states that the next frame reads. */
    int64_t latency;
    bool is_broken;
};

#define EACH_OUTPUT(output, self)                                                                                      \
    for (dia_stream_output *output = (self)->outputs; output < (self)->outputs + (self)->output_count; output++)

static inline const char *dia_port_name(const dia_stream *self, const dia_stream_port *port) {
    return self->model->inputs[port - self->ports].name;
}

/* stream_inputs.c: gives each input that is no state its use and its tensor, and finds the framing. */
dia_status dia_open_stream_inputs(dia_stream *self, const dia_stream_config *config, dia_error *error);

/* states.c */

/* Marks the inputs that the options name as states. */
dia_status dia_name_states(dia_stream *self, dia_error *error);

/* Pairs the others, finds their shapes, and leaves the session after a run on silence. */
dia_status dia_settle_states(dia_stream *self, dia_error *error);

bool dia_feeds_state(const dia_stream *self, int output);

/* stream_outputs.c */

/* Lists the requests, before the states are settled. */
dia_status dia_list_stream_outputs(dia_stream *self, const dia_stream_config *config, dia_error *error);

/* Afterwards, describes their results and finds the lanes. */
dia_status dia_open_stream_outputs(dia_stream *self, dia_error *error);

/* Takes an output from the latest run, which was that of `lane`. */
dia_status dia_take_stream_output(dia_stream *self, dia_stream_output *output, int64_t lane, dia_error *error);

#endif
