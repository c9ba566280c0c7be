/* Three stages work on a ring of frames at once: one thread decodes, the caller's runs the model, and one encodes. */
#include "run/video_job.h"

#include "common/message.h"
#include "formats/findings.h"
#include "os/os.h"
#include "run/findings_job.h"
#include "run/picture_job.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DECODE, INFER, ENCODE, STAGES };
enum { RING_SIZE = STAGES, RETRY_NANOSECONDS = 10000000 };

/* A frame's entry for each input, and for each output. */
typedef struct slot {
    media *inputs, *results;
} slot;

typedef struct pipeline {
    runner *runner;
    media *inputs, *results, *lead;
    const destination *outputs;
    destination *frame_outputs; /* Those that the picture job is given. */
    findings *found;            /* In all the frames, if an output lists them. */
    size_t input_count, output_count;
    slot ring[RING_SIZE];
    progress bar;
    int64_t length; /* Or DIA_FREE. */

    pthread_mutex_t lock;
    pthread_cond_t change;
    int64_t done[STAGES]; /* Frames. */
    bool has_ended[STAGES], has_failed[STAGES];
    dia_error errors[STAGES];
} pipeline;

/* Each sets `*is_end` if there is no such frame. */
typedef bool stage_step(pipeline *self, int64_t frame, slot *own, bool *is_end, dia_error *error);

static dia_tensor as_one_frame(const dia_tensor *tensor) {
    dia_tensor frame = {tensor->data, tensor->dtype, tensor->rank + 1, {1}};
    memcpy(frame.shape + 1, tensor->shape, (size_t)tensor->rank * sizeof *frame.shape);
    memcpy(frame.strides + 1, tensor->strides, (size_t)tensor->rank * sizeof *frame.strides);
    return frame;
}

static bool decode(pipeline *self, int64_t frame, slot *own, bool *is_end, dia_error *error) {
    size_t videos = 0, ended = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        media *video = &self->inputs[i], *picture = &own->inputs[i];
        if (video->kind != MEDIA_VIDEO)
            continue;
        dia_tensor place = as_one_frame(&picture->view);
        if (video->view.shape[0] != frame && !read_box(video, (int64_t[4]){frame}, &place, error))
            return false;
        memcpy(picture->frame_parameters, video->frame_parameters, sizeof picture->frame_parameters);
        videos++;
        ended += video->view.shape[0] == frame;
    }
    *is_end = ended > 0;
    return !ended || ended == videos ||
           fail(error, "one video ends after %" PRId64 " frames, and another goes on", frame);
}

/* An array's batch of one makes way for the frames. */
static dia_tensor without_batch(const media *result) {
    dia_tensor view = result->view;
    if (result->kind != MEDIA_TENSOR || !view.rank || view.shape[0] != 1)
        return view;
    memmove(view.shape, view.shape + 1, (size_t)--view.rank * sizeof *view.shape);
    memmove(view.strides, view.strides + 1, (size_t)view.rank * sizeof *view.strides);
    return view;
}

/* The first frame's result describes the whole. */
static bool create_output(pipeline *self, size_t index, const slot *own, const media *first, dia_error *error) {
    media *whole = &self->results[index];
    const destination *place = &self->outputs[index];
    dia_tensor frame = without_batch(first);
    if (first->kind == MEDIA_PICTURE && (frame.shape[2] > 4 || (first->is_multiband && frame.shape[2] % 2 == 0)))
        return fail(error, "Y4M cannot hold %" PRId64 " channels of which none is alpha: write .npy", frame.shape[2]);
    if (frame.rank == DIA_MAX_RANK)
        return fail(error, "an output of %d axes leaves none for the frames", DIA_MAX_RANK);
    *whole = (media){place->format->kind,
                     as_one_frame(&frame),
                     .classes = first->classes,
                     .is_mask = first->is_mask,
                     .palette_size = first->palette_size,
                     .video_bits = self->runner->options.depth > 0 ? self->runner->options.depth : 0};
    memcpy(whole->palette, first->palette, sizeof whole->palette);
    whole->view.data = NULL;
    whole->view.shape[0] = DIA_FREE;
    media source = {MEDIA_VIDEO, as_one_frame(&own->inputs[self->lead - self->inputs].view),
                    .notes = self->lead->notes};
    inherit_notes(whole, &source);
    return create_media(place->path, place->format, whole, error);
}

/* A result lies in the session until its next run, so the encoder gets a copy. */
static bool keep(pipeline *self, size_t index, int64_t frame, slot *own, const media *result, dia_error *error) {
    if (frame == 0 && !create_output(self, index, own, result, error))
        return false;
    dia_tensor view = without_batch(result);
    const dia_tensor *whole = &self->results[index].view;
    if (view.rank + 1 != whole->rank ||
        memcmp(view.shape, whole->shape + 1, (size_t)view.rank * sizeof *view.shape) != 0)
        return fail(error, "the frames for %s change their shape", self->outputs[index].path);
    media *copy = &own->results[index];
    return (copy->storage || allocate_media(copy, whole->dtype, view.rank, view.shape, error)) &&
           dia_tensor_copy(&copy->view, &view, error) == DIA_OK;
}

static bool infer(pipeline *self, int64_t frame, slot *own, bool *is_end, dia_error *error) {
    (void)is_end;
    media *made = checked(calloc(self->output_count + 1, sizeof *made));
    bool ok = (self->runner->finds ? run_findings : run_pictures)(self->runner, own->inputs, self->frame_outputs, made,
                                                                  error) ||
              fail(error, "frame %" PRId64 ": %s", frame + 1, error->message);
    if (ok && self->found)
        add_findings(self->found, dia_vision_session_result(self->runner->vision_session));
    for (size_t i = 0; i < self->output_count; i++) {
        ok = ok && (!self->frame_outputs[i].path || keep(self, i, frame, own, &made[i], error));
        media_free(&made[i]);
    }
    free(made);
    snprintf(self->bar.note, sizeof self->bar.note, "frame %" PRId64, frame + 1);
    progress_report(&self->bar, (size_t)frame + 1, self->length == DIA_FREE ? 0 : (size_t)self->length);
    return ok;
}

static bool encode(pipeline *self, int64_t frame, slot *own, bool *is_end, dia_error *error) {
    (void)is_end;
    for (size_t i = 0; i < self->output_count; i++) {
        if (!self->frame_outputs[i].path)
            continue;
        media *whole = &self->results[i];
        dia_tensor one = as_one_frame(&own->results[i].view);
        memcpy(whole->frame_parameters, own->inputs[self->lead - self->inputs].frame_parameters,
               sizeof whole->frame_parameters);
        if (!write_box(whole, (int64_t[DIA_MAX_RANK]){frame}, &one, error))
            return false;
    }
    return true;
}

/* A stage goes on with what those before it have done, however they ended, and stops once one after it has. */
static bool wait_for_turn(pipeline *self, int stage) {
    for (;; pthread_cond_wait(&self->change, &self->lock)) {
        for (int later = stage + 1; later < STAGES; later++)
            if (self->has_ended[later])
                return false;
        if (self->done[stage] < (stage == DECODE ? self->done[ENCODE] + RING_SIZE : self->done[stage - 1]))
            return true;
        if (stage != DECODE && self->has_ended[stage - 1])
            return false;
    }
}

static void run_stage(pipeline *self, int stage, stage_step *step) {
    bool ok = true, is_end = false;
    pthread_mutex_lock(&self->lock);
    while (ok && !is_end && wait_for_turn(self, stage)) {
        int64_t frame = self->done[stage];
        pthread_mutex_unlock(&self->lock);
        ok = step(self, frame, &self->ring[frame % RING_SIZE], &is_end, &self->errors[stage]);
        pthread_mutex_lock(&self->lock);
        self->done[stage] += ok && !is_end;
        pthread_cond_broadcast(&self->change);
    }
    self->has_failed[stage] = !ok;
    self->has_ended[stage] = true;
    pthread_cond_broadcast(&self->change);
    pthread_mutex_unlock(&self->lock);
}

static void *run_decoder(void *self) {
    run_stage(self, DECODE, decode);
    return NULL;
}

static void *run_encoder(void *self) {
    run_stage(self, ENCODE, encode);
    return NULL;
}

/* After a failure, the decoder may be waiting on a pipe that sends no more. */
static void stop_decoder(pipeline *self, pthread_t decoder) {
    pthread_mutex_lock(&self->lock);
    while (!self->has_ended[DECODE]) {
        cancel_read(decoder);
        pthread_mutex_unlock(&self->lock);
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NANOSECONDS}, NULL);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    pthread_join(decoder, NULL);
}

static bool run_stages(pipeline *self, dia_error *error) {
    pthread_t decoder, encoder;
    int cause = pthread_create(&encoder, NULL, run_encoder, self);
    if (cause)
        return fail(error, "cannot start a thread: %s", strerror(cause));
    if ((cause = pthread_create(&decoder, NULL, run_decoder, self)))
        self->has_ended[DECODE] = true;
    run_stage(self, INFER, infer);
    pthread_join(encoder, NULL);
    if (cause)
        return fail(error, "cannot start a thread: %s", strerror(cause));
    stop_decoder(self, decoder);
    /* The last stage that failed did so on the earliest frame. */
    for (int stage = STAGES; stage-- > 0;)
        if (self->has_failed[stage]) {
            *error = self->errors[stage];
            return false;
        }
    return true;
}

static bool prepare_slot(const pipeline *self, slot *own, dia_error *error) {
    own->inputs = checked(calloc(self->input_count + 1, sizeof(media)));
    own->results = checked(calloc(self->output_count + 1, sizeof(media)));
    for (size_t i = 0; i < self->input_count; i++) {
        const media *input = &self->inputs[i];
        own->inputs[i] = (media){input->kind == MEDIA_VIDEO ? MEDIA_PICTURE : input->kind, input->view,
                                 .is_multiband = input->is_multiband};
        if (input->kind == MEDIA_VIDEO &&
            !allocate_media(&own->inputs[i], input->view.dtype, 3, input->view.shape + 1, error))
            return false;
    }
    return true;
}

static void slot_free(const pipeline *self, slot *own) {
    for (size_t i = 0; own->inputs && i < self->input_count; i++)
        media_free(&own->inputs[i]);
    for (size_t i = 0; own->results && i < self->output_count; i++)
        media_free(&own->results[i]);
    free(own->inputs);
    free(own->results);
}

static bool check_outputs(const pipeline *self, dia_error *error) {
    for (size_t i = 0; i < self->output_count; i++) {
        const file_format *format = self->outputs[i].format;
        if (self->outputs[i].path && format->kind != MEDIA_VIDEO && format->kind != MEDIA_TENSOR &&
            format->kind != MEDIA_FINDINGS)
            return fail(error, "%s cannot hold the frames of a video: write Y4M or .npy, or give --first-frame",
                        format->name);
    }
    return self->runner->options.depth <= 16 || fail(error, "--depth must be 8 or 16 for a video");
}

bool run_video(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    pipeline line = {self,
                     inputs,
                     results,
                     inputs,
                     outputs,
                     .input_count = dia_model_input_count(self->model),
                     .output_count = count_destinations(self),
                     .bar = self->bar,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .change = PTHREAD_COND_INITIALIZER};
    while (line.lead->kind != MEDIA_VIDEO)
        line.lead++;
    line.length = line.lead->view.shape[0];
    bool ok = check_outputs(&line, error);
    for (size_t i = 0; ok && i < line.input_count; i++)
        ok = inputs[i].kind == MEDIA_VIDEO || load_media(&inputs[i], error);
    for (int i = 0; ok && i < RING_SIZE; i++)
        ok = prepare_slot(&line, &line.ring[i], error);
    line.frame_outputs = checked(calloc(line.output_count + 1, sizeof(destination)));
    for (size_t i = 0; i < line.output_count; i++) {
        if (outputs[i].path && outputs[i].format->kind == MEDIA_FINDINGS) {
            line.found = line.found ? line.found : checked(malloc(sizeof *line.found));
            *line.found = (findings){self->item_name, .is_video = true};
            results[i] = findings_as_media(line.found);
        } else if (outputs[i].path) {
            line.frame_outputs[i] =
                (destination){IN_MEMORY, outputs[i].format->kind == MEDIA_VIDEO ? &png_format : outputs[i].format};
        }
    }
    self->bar.is_wanted = false; /* It would start again with each frame. */
    ok = ok && run_stages(&line, error);
    findings_free(self->found);
    self->found = line.found;
    self->bar = line.bar;
    *self->bar.note = '\0';
    for (int i = 0; i < RING_SIZE; i++)
        slot_free(&line, &line.ring[i]);
    free(line.frame_outputs);
    return ok;
}
