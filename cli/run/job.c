#include "run/job.h"

#include "common/binding.h"
#include "common/message.h"
#include "common/model_rate.h"
#include "common/picture_options.h"
#include "formats/findings.h"
#include "formats/picture.h"
#include "os/lettering.h"
#include "run/findings_job.h"
#include "run/frame_note.h"
#include "run/masks.h"
#include "run/picture_job.h"
#include "run/sound_job.h"
#include "run/sound_options.h"
#include "run/video_job.h"
#include "run/volume_job.h"

#include <stdlib.h>

const file_format *exact_format(const destination *place) {
    return place->is_implied && place->format == &jpeg_format ? &png_format : place->format;
}

bool select_written(const runner *self, const destination *outputs, dia_error *error) {
    const char **names = checked(calloc(dia_model_output_count(self->model) + 1, sizeof *names));
    size_t count = 0;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path)
            names[count++] = dia_model_output(self->model, i)->name;
    bool ok = dia_session_select_outputs(self->session, names, count, error) == DIA_OK;
    free(names);
    return ok;
}

static bool run_tensors(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    if (!self->session)
        self->session = dia_session_new(self->model, error);
    bool ok = self->session && select_written(self, outputs, error);
    if (ok && self->bar.is_wanted)
        dia_session_set_progress(self->session, progress_report, &self->bar);
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = dia_session_set_input(self->session, dia_model_input(self->model, i)->name, &inputs[i].view, error) ==
             DIA_OK;
    ok = ok && dia_session_run(self->session, error) == DIA_OK;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++) {
        results[i] = (media){MEDIA_TENSOR, *dia_session_output(self->session, i)};
        if (outputs[i].path && results[i].view.rank == DIA_FREE)
            ok = fail(error, "output \"%s\" is absent", dia_model_output(self->model, i)->name);
    }
    return ok;
}

/* `item` holds an output's values, or a finished picture or sound. */
static bool finish_output(const runner *self, const char *name, media *item, const file_format *format,
                          const media *heard, dia_error *error) {
    dia_tensor values = item->view;
    item->name = name;
    bool ok =
        is_in_file(item) || holds_kind(format, item->kind) || format->kind == MEDIA_TENSOR ||
        (format->kind == MEDIA_SOUND ? sound_from_output(&values, heard, item, error)
                                     : picture_from_output(self, &values, format, item, error) &&
                                           (item->is_mask || draw_as_mask(self->model, name, format, item, error)));
    return ok || fail(error, "output \"%s\": %s", name, error->message);
}

/* The inputs are checked to their ends, and each file is written beside its place, before the first takes it. */
static bool write_outputs(const runner *self, media *inputs, const destination *outputs, media *results,
                          dia_error *error) {
    size_t count = count_destinations(self);
    bool ok = true;
    for (size_t i = 0; ok && i < dia_model_input_count(self->model); i++)
        ok = finish_reading(&inputs[i], error);
    for (size_t i = 0; ok && i < count; i++) {
        bool is_exact = results[i].is_mask || results[i].classes || self->options.cutout;
        const file_format *format = is_exact ? exact_format(&outputs[i]) : outputs[i].format;
        ok = !outputs[i].path ||
             ((is_in_file(&results[i]) || draft_media(outputs[i].path, format, &results[i], error)) &&
              finish_writing(&results[i], error));
    }
    for (size_t i = 0; ok && i < count; i++)
        ok = !outputs[i].path || commit_media(&results[i], error);
    return ok;
}

static const media *first_of(const runner *self, const media *inputs, media_kind kind) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        if (inputs[i].kind == kind)
            return &inputs[i];
    return NULL;
}

static bool writes(const runner *self, const destination *outputs, media_kind kind) {
    for (size_t i = 0; i < count_destinations(self); i++)
        if (outputs[i].path && holds_kind(outputs[i].format, kind))
            return true;
    return false;
}

/* The session for volumes judges all the picture options itself. */
static bool check_options_apply(const runner *self, const media *inputs, const destination *outputs, media_kind job,
                                dia_error *error) {
    bool has_volumes = job == MEDIA_VOLUME, finds = job == MEDIA_FINDINGS;
    if (writes(self, outputs, MEDIA_VIDEO) && !first_of(self, inputs, MEDIA_VIDEO))
        return fail(error, "only the frames of a video make a video: write a picture or an array");
    picture_use use = {
        .reads = has_volumes || first_of(self, inputs, MEDIA_PICTURE) || first_of(self, inputs, MEDIA_VIDEO),
        .draws = has_volumes || finds || writes(self, outputs, MEDIA_PICTURE) || writes(self, outputs, MEDIA_VIDEO)};
    use.hears = first_of(self, inputs, MEDIA_SOUND) != NULL;
    return check_sound_options(use.hears, use.hears && !use.reads && !finds, writes(self, outputs, MEDIA_SOUND),
                               error) &&
           check_picture_options(use, error);
}

#define KIND(kind) (1u << (kind))

/* The first of these whose kind is among the inputs runs them. */
static const struct job {
    media_kind lead;
    unsigned own_kinds; /* It takes these as their files have them, and all others as tensors. */
    /* It gives each output that has a destination its entry of `results`: in memory, or as a file that it has begun. */
    bool (*run)(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error);
} jobs[] = {
    {MEDIA_FINDINGS, KIND(MEDIA_VIDEO) | KIND(MEDIA_PICTURE), run_findings},
    {MEDIA_VIDEO, KIND(MEDIA_VIDEO) | KIND(MEDIA_PICTURE), run_video},
    {MEDIA_VOLUME, KIND(MEDIA_VOLUME) | KIND(MEDIA_PICTURE) | KIND(MEDIA_TENSOR), run_volumes},
    {MEDIA_PICTURE, KIND(MEDIA_PICTURE), run_pictures},
    {MEDIA_SOUND, KIND(MEDIA_SOUND), run_sounds},
    {MEDIA_TENSOR, 0, run_tensors},
};

static const struct job *job_for(media_kind lead) {
    const struct job *job = jobs;
    while (job->lead != lead)
        job++;
    return job;
}

static const struct job *choose_job(runner *self, media *inputs, const destination *outputs) {
    bool prints = true;
    for (size_t i = 0; i < count_destinations(self); i++)
        prints = prints && !outputs[i].path;
    bool is_still = first_of(self, inputs, MEDIA_PICTURE) && !first_of(self, inputs, MEDIA_VIDEO);
    bool only_lists = writes(self, outputs, MEDIA_FINDINGS) && !writes(self, outputs, MEDIA_VIDEO);
    if (self->finds && (prints || is_still || only_lists))
        return job_for(MEDIA_FINDINGS);
    const struct job *job = jobs;
    while (job->lead != MEDIA_TENSOR && !first_of(self, inputs, job->lead))
        job++;
    return job->lead == MEDIA_TENSOR && are_volumes(self, inputs, outputs) ? job_for(MEDIA_VOLUME) : job;
}

bool run_job(runner *self, media *inputs, const destination *outputs, dia_error *error) {
    const struct job *job = choose_job(self, inputs, outputs);
    if (self->rows && first_of(self, inputs, MEDIA_VIDEO))
        return fail(error, "a video's frames need a table of their own: give -o a folder, and --format csv");
    if (self->extra_outputs && job->lead != MEDIA_FINDINGS && job->lead != MEDIA_VIDEO)
        return fail(error, "boxes are drawn on a picture or a video");
    if (!check_options_apply(self, inputs, outputs, job->lead, error))
        return false;
    media *sound = (media *)first_of(self, inputs, MEDIA_SOUND);
    if (sound && job->lead != MEDIA_SOUND &&
        !(load_media(sound, error) && resample_for_model(sound, self->model, error)))
        return false;
    const media heard = sound ? *sound : (media){0};
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        if (inputs[i].view.dtype && !(job->own_kinds & KIND(inputs[i].kind)) &&
            !(load_media(&inputs[i], error) &&
              shape_for_input(&inputs[i], self->model, dia_model_input(self->model, i), error)))
            return false;
    size_t count = count_destinations(self);
    media *results = checked(calloc(count + 1, sizeof *results));
    bool ok = job->run(self, inputs, outputs, results, error);
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path ||
             finish_output(self, dia_model_output(self->model, i)->name, &results[i], outputs[i].format, &heard, error);
    ok = ok && write_outputs(self, inputs, outputs, results, error);
    if (ok && job->lead == MEDIA_PICTURE)
        note_frame(self, &first_of(self, inputs, MEDIA_PICTURE)->view);
    for (size_t i = 0; i < count; i++)
        media_free(&results[i]);
    free(results);
    return ok;
}

void runner_free(runner *self) {
    forget_frames(self);
    dia_image_session_free(self->image_session);
    dia_sound_session_free(self->sound_session);
    dia_vision_session_free(self->vision_session);
    dia_labels_free(self->labels);
    fonts_free(self->fonts);
    findings_free(self->found);
    dia_session_free(self->session);
    dia_model_free(self->model);
}
