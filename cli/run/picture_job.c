#include "run/picture_job.h"

#include "common/message.h"
#include "common/picture_options.h"
#include "common/shapes.h"
#include "run/regions.h"

#include <inttypes.h>
#include <stdlib.h>

static bool holds_levels(dia_dtype dtype) {
    return dtype == DIA_U8 || dtype == DIA_U16;
}

static bool is_pictured(const media *item) {
    return item->kind == MEDIA_PICTURE || item->kind == MEDIA_VOLUME;
}

/* Measurements give floats, unless no format among the pictures to be written holds those. */
static int choose_depth(const runner *self, const media *inputs, const destination *outputs) {
    bool gives_floats = self->options.values, holds_floats = false;
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        gives_floats |= is_pictured(&inputs[i]) && !holds_levels(inputs[i].view.dtype);
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        holds_floats |= outputs[i].path && outputs[i].format->holds_any_values;
    return self->options.depth == DIA_DEPTH_AUTO && gives_floats && !holds_floats ? 16 : self->options.depth;
}

static bool open_image_session(runner *self, const media *inputs, const destination *outputs, dia_error *error) {
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path && outputs[i].format->is_eight_bit && self->options.depth > 8)
            return fail(error, "--depth %d cannot take effect: %s holds 8 bits to a channel, so write a %s",
                        self->options.depth, outputs[i].format->name, self->options.depth == 16 ? "PNG" : "TIFF");
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path && exact_format(&outputs[i])->lacks_alpha && self->options.cutout)
            return fail(error, "--cutout cannot take effect: %s has no alpha, so write a PNG, WebP or TIFF",
                        outputs[i].format->name);
    dia_image_options options = self->options;
    options.depth = choose_depth(self, inputs, outputs);
    if (self->image_session && options.depth == self->image_depth)
        return true;
    dia_image_session_free(self->image_session);
    self->image_depth = options.depth;
    bool ok = (self->image_session = dia_image_session_new(self->model, &options, error)) != NULL;
    for (size_t i = 0; ok && i < dia_model_output_count(self->model); i++)
        ok = !outputs[i].path ||
             dia_image_session_request(
                 self->image_session, dia_model_output(self->model, i)->name,
                 holds_kind(outputs[i].format, MEDIA_PICTURE) ? DIA_FORM_PICTURE : DIA_FORM_VALUES, error) == DIA_OK;
    return ok;
}

static bool bind_inputs(runner *self, reader *readers, int64_t page, dia_error *error) {
    for (size_t i = 0; i < dia_model_input_count(self->model); i++) {
        const char *name = dia_model_input(self->model, i)->name;
        const media *item = readers[i].item;
        readers[i].page = item->kind == MEDIA_VOLUME ? page : NO_PAGE;
        dia_region_source source = region_source(&readers[i]);
        if (is_pictured(item) ? dia_image_session_set_source(self->image_session, name, &source, error) != DIA_OK
                              : dia_image_session_set_tensor(self->image_session, name, &item->view, error) != DIA_OK)
            return false;
    }
    return true;
}

static dia_status find_obstacle(void *session, const char *option, const char **reason, dia_error *error) {
    return dia_image_session_find_obstacle(session, option, reason, error);
}

static bool run_page(runner *self, reader *readers, writer *writers, size_t count, int64_t page, dia_error *error) {
    dia_image_session *session = self->image_session;
    bool ok = bind_inputs(self, readers, page, error) &&
              (page > 0 || check_picture_session(find_obstacle, session, (picture_use){0}, error));
    for (size_t i = 0; ok && i < count; i++) {
        writers[i].page = page;
        ok = dia_image_session_set_sink(session, i, region_sink(&writers[i], &(dia_region_sink){0}), error) == DIA_OK;
    }
    ok = ok && dia_image_session_run(session, error) == DIA_OK;
    for (size_t i = 0; ok && i < count; i++)
        ok = adopt_result(&writers[i], dia_image_session_result(session, i), error);
    return ok;
}

/* A stack leads if there is one, and otherwise the first picture does, as in the session. */
static const media *find_lead(const runner *self, const media *inputs, dia_error *error) {
    const media *lead = NULL;
    for (const media *item = inputs; item < inputs + dia_model_input_count(self->model); item++) {
        bool has_stack = lead && lead->kind == MEDIA_VOLUME;
        if (has_stack && item->kind == MEDIA_VOLUME && item->view.shape[0] != lead->view.shape[0]) {
            set_error(error, "one stack has %" PRId64 " pages, and another %" PRId64, lead->view.shape[0],
                      item->view.shape[0]);
            return NULL;
        }
        if (!has_stack && (item->kind == MEDIA_VOLUME || (!lead && item->kind == MEDIA_PICTURE)))
            lead = item;
    }
    return lead;
}

bool run_pictures(runner *self, media *inputs, const destination *outputs, media *results, dia_error *error) {
    const media *lead = find_lead(self, inputs, error);
    if (!lead || !open_image_session(self, inputs, outputs, error))
        return false;
    int64_t pages = lead->kind == MEDIA_VOLUME ? lead->view.shape[0] : 0;
    dia_image_session_set_progress(self->image_session, self->bar.is_wanted && !pages ? progress_report : NULL,
                                   &self->bar);
    reader *readers = checked(calloc(dia_model_input_count(self->model), sizeof *readers));
    writer *writers = checked(calloc(dia_model_output_count(self->model) + 1, sizeof *writers));
    size_t count = 0;
    for (size_t i = 0; i < dia_model_input_count(self->model); i++)
        readers[i].item = &inputs[i];
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (outputs[i].path)
            writers[count++] = (writer){self->model, dia_model_output(self->model, i)->name,       &outputs[i],   lead,
                                        &results[i], holds_kind(outputs[i].format, MEDIA_PICTURE), .pages = pages};
    bool ok = pages || run_page(self, readers, writers, count, NO_PAGE, error);
    for (int64_t page = 0; ok && page < pages; page++) {
        ok = run_page(self, readers, writers, count, page, error);
        if (self->bar.is_wanted)
            progress_report(&self->bar, (size_t)page + 1, (size_t)pages);
    }
    free(readers);
    free(writers);
    return ok;
}

bool picture_from_output(const runner *self, const dia_tensor *output, const file_format *format, media *picture,
                         dia_error *error) {
    dia_image_options options = self->options;
    bool has_floats =
        options.depth == 32 || (options.values && options.depth == DIA_DEPTH_AUTO && format->holds_any_values);
    options.values |= has_floats && !options.palette;
    dia_tensor values;
    if (dia_image_view(output, options.layout, 0, &values, error) != DIA_OK)
        return fail(error, "%s: write it as .npy", error->message);
    if (output->rank == 4 && output->shape[0] > 1)
        return fail(error, "its shape is %s, a batch of several pictures: write it as .npy", shape_of(output).text);
    bool is_matte = options.stretch || options.class_number != DIA_NO_CLASS;
    *picture =
        (media){MEDIA_PICTURE, .classes = is_matte ? 0 : dia_image_class_count(&values, &options), .is_mask = is_matte};
    bool is_wide = picture->classes ? picture->classes > 256 : options.depth == 16;
    int64_t shape[3] = {values.shape[0], values.shape[1], picture->classes || is_matte ? 1 : values.shape[2]};
    picture->is_multiband = options.values && shape[2] != 1 && shape[2] != 3 && !options.rgba;
    return allocate_media(picture,
                          has_floats && !picture->classes ? DIA_F32
                          : is_wide                       ? DIA_U16
                                                          : DIA_U8,
                          3, shape, error) &&
           dia_image_from_tensor(&picture->view, &values, &options, error) == DIA_OK;
}
