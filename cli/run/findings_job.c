#include "run/findings_job.h"

#include "common/message.h"
#include "formats/findings.h"
#include "os/lettering.h"
#include "run/regions.h"

#include <stdlib.h>

/* A video's frames come one after another, each into the item's `frame`. */
typedef struct feed {
    reader reader;
    media frame;
} feed;

static bool read_frame(media *video, int64_t index, media *frame, dia_error *error) {
    const int64_t *shape = video->view.shape;
    if (!frame->storage && !allocate_media(frame, video->view.dtype, 3, shape + 1, error))
        return false;
    dia_tensor place =
        dia_tensor_dense(video->view.dtype, 4, (int64_t[]){1, shape[1], shape[2], shape[3]}, frame->view.data);
    return shape[0] == index || read_box(video, (int64_t[4]){index}, &place, error);
}

/* Sets `*is_end` if a video has no such frame. */
static bool bind_inputs(runner *self, media *inputs, feed *feeds, int64_t frame, bool *is_end, dia_error *error) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++) {
        const char *name = dia_model_input(self->model, i)->name;
        media *item = &inputs[i];
        if (item->kind == MEDIA_VIDEO) {
            if (!read_frame(item, frame, &feeds[i].frame, error))
                return false;
            *is_end |= item->view.shape[0] == frame;
            item = &feeds[i].frame;
        }
        feeds[i].reader = (reader){item, NO_PAGE};
        dia_region_source source = region_source(&feeds[i].reader);
        if (item->view.dtype &&
            (item->kind == MEDIA_PICTURE
                 ? dia_vision_session_set_source(self->vision_session, name, &source, error)
                 : dia_vision_session_set_tensor(self->vision_session, name, &item->view, error)) != DIA_OK)
            return false;
    }
    return true;
}

static bool find_all(runner *self, media *inputs, findings *found, dia_error *error) {
    size_t count = dia_model_input_count(self->model);
    feed *feeds = checked(calloc(count + 1, sizeof *feeds));
    dia_vision_session_set_progress(self->vision_session,
                                    self->bar.is_wanted && !found->is_video ? progress_report : NULL, &self->bar);
    bool ok = true, is_end = false;
    for (int64_t frame = 0; ok && !is_end; frame++) {
        ok = bind_inputs(self, inputs, feeds, frame, &is_end, error);
        if (ok && !is_end && (ok = dia_vision_session_run(self->vision_session, error) == DIA_OK))
            add_findings(found, dia_vision_session_result(self->vision_session));
        if (found->is_video && self->bar.is_wanted) {
            snprintf(self->bar.note, sizeof self->bar.note, "frame %zu", found->frame_count);
            progress_report(&self->bar, found->frame_count, 0);
        }
        is_end |= !found->is_video;
    }
    *self->bar.note = '\0';
    for (size_t i = 0; i < count; i++)
        media_free(&feeds[i].frame);
    free(feeds);
    return ok;
}

static void print_findings(const findings *found) {
    for (size_t i = 0; i < found->frames->count; i++) {
        const dia_finding *f = &found->frames->findings[i];
        if (found->are_boxes)
            print_line(stdout, "%.4f  %s  %.0f %.0f %.0f %.0f", f->score, f->name, f->box[0], f->box[1], f->box[2],
                       f->box[3]);
        else
            print_line(stdout, "%.4f  %s", f->score, f->name);
    }
}

/* Nothing is shown of a file whose end proves it damaged. */
static bool show_findings(runner *self, media *inputs, findings *found, dia_error *error) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++) {
        if (!finish_reading(&inputs[i], error))
            return false;
        close_media(&inputs[i]);
    }
    progress_clear(&self->bar);
    if (self->rows || found->is_video)
        return csv_format.write(self->rows ? self->rows->stream : stdout, &(media){.findings = found}, error);
    print_findings(found);
    return true;
}

static bool draw_findings(runner *self, media *lead, media *result, dia_error *error) {
    if (!lead || lead->kind != MEDIA_PICTURE)
        return fail(error, "boxes are drawn on a picture, or on a video as Y4M");
    if (lead->is_multiband && lead->view.shape[2] != 1 && lead->view.shape[2] != 3)
        return fail(error, "boxes are drawn on grey or colour, and not on bands: write them as JSON instead");
    *result = (media){MEDIA_PICTURE};
    const dia_vision_result *found = dia_vision_session_result(self->vision_session);
    if (!replace_storage(result, dia_draw_boxes(&lead->view, found, letter_text, &self->fonts, error)))
        return false;
    inherit_notes(result, lead);
    return true;
}

bool run_findings(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    media *lead = NULL;
    for (size_t i = dia_model_input_count(self->model); i-- > 0;)
        if (inputs[i].kind == MEDIA_VIDEO || (inputs[i].kind == MEDIA_PICTURE && !(lead && lead->kind == MEDIA_VIDEO)))
            lead = &inputs[i];
    size_t count = count_destinations(self);
    bool ok = true, is_written = false;
    for (size_t i = 0; ok && i < count; i++)
        if (outputs[i].path && outputs[i].format->kind != MEDIA_FINDINGS && lead && lead->kind == MEDIA_PICTURE)
            ok = load_media(lead, error);
    findings *found = checked(calloc(1, sizeof *found));
    *found = (findings){self->item_name, .is_video = lead && lead->kind == MEDIA_VIDEO};
    findings_free(self->found);
    self->found = found;
    ok = ok && find_all(self, inputs, found, error);
    for (size_t i = 0; ok && i < count; i++) {
        is_written |= outputs[i].path != NULL;
        if (outputs[i].path && outputs[i].format->kind == MEDIA_FINDINGS)
            results[i] = findings_as_media(found);
        else if (outputs[i].path)
            ok = draw_findings(self, lead, &results[i], error);
    }
    return ok && ((is_written && !self->rows) || show_findings(self, inputs, found, error));
}
