#include "quantise/inputs.h"

#include "common/binding.h"
#include "common/kinds.h"
#include "common/message.h"
#include "common/model_rate.h"
#include "common/picture_options.h"
#include "common/ports.h"
#include "common/progress.h"
#include "common/tensors.h"
#include "train/example_set.h"

#include <diabolo/data.h>

#include <stdlib.h>
#include <string.h>

/* What one input is given: a set of examples, or else one file that serves them all. */
typedef struct input_source {
    const dia_tensor_info *port;
    const char *place;
    example_set examples;
    media item;
} input_source;

typedef struct reader {
    dia_calibration *calibration;
    const dia_model *model;
    input_source *sources;
    size_t count;
    const example_set *lead;
} reader;

/* Whether the file has a row for each example, unless another input has more. */
static bool is_list(const char *place) {
    npy_file array;
    bool has_rows = open_npy(place, &array, &(dia_error){0});
    close_npy(&array);
    return has_rows;
}

static bool fits_whole(const input_source *own) {
    int64_t rows = own->examples.array.whole.shape[0];
    return own->examples.array.stream && (rows == 1 || (own->port->rank > 0 && own->port->shape[0] == rows));
}

static bool open_supplies(reader *self, const char **places, dia_error *error) {
    for (size_t i = 0; i < self->count; i++) {
        input_source *own = &self->sources[i];
        *own = (input_source){dia_model_input(self->model, i), places[i]};
        if (!own->place && !own->port->is_optional)
            return fail(error, "--inputs gives nothing for input \"%s\"", own->port->name);
        if (own->place && (self->count == 1 || is_folder(own->place) || is_list(own->place)) &&
            !open_example_set(own->place, &own->examples, error))
            return false;
        const example_set *lead = self->lead;
        if (!lead || (!lead->files.count && (own->examples.files.count || own->examples.count > lead->count)))
            self->lead = &own->examples;
    }
    if (!self->lead || !self->lead->count)
        return fail(error, "--inputs needs a folder or a .npy file of examples for at least one input");
    for (input_source *own = self->sources; own < self->sources + self->count; own++) {
        if (own->examples.count != self->lead->count && fits_whole(own))
            own->examples.count = 0;
        if (own->examples.count && &own->examples != self->lead && !check_paired(self->lead, &own->examples, error))
            return false;
    }
    return true;
}

static bool check_output(const reader *self, const char *output, dia_error *error) {
    for (const input_source *own = self->sources; exists(output) && own < self->sources + self->count; own++) {
        bool is_input = own->place && is_same_file(own->place, output);
        for (size_t i = 0; i < own->examples.files.count; i++)
            is_input |= is_same_file(own->examples.files.paths[i], output);
        if (is_input)
            return fail(error, "-o would replace the input %s: name another file", output);
    }
    return true;
}

/* As in training, bytes in the shape of a picture are pixels for an input of floats. */
static bool read_item(input_source *own, size_t index, dia_error *error) {
    media *item = &own->item;
    if (!(own->examples.count ? read_example(&own->examples, index, false, item, error)
                              : read_media(own->place, item, error)))
        return false;
    if (!fit_kind(item, own->port, error))
        return fail_about(error, own->examples.files.count ? own->examples.files.paths[index] : own->place);
    dia_tensor *view = &item->view;
    if (item->kind == MEDIA_TENSOR && dia_choose_input_kind(own->port, view) == DIA_SOURCE_PICTURE) {
        dia_array_as_picture(view);
        item->kind = MEDIA_PICTURE;
    } else if (own->examples.count && own->examples.array.stream && own->port->rank == DIA_FREE) {
        memmove(view->shape + 1, view->shape, (size_t)view->rank * sizeof *view->shape);
        memmove(view->strides + 1, view->strides, (size_t)view->rank++ * sizeof *view->strides);
        view->shape[0] = 1;
    }
    return true;
}

/* As in a run, one kind leads, and items of the others are tensors. */
static bool bind_item(const reader *self, input_source *own, media_kind leading, dia_error *error) {
    media *item = &own->item;
    const char *name = own->port->name;
    if (item->kind == leading && leading == MEDIA_VOLUME)
        return dia_calibration_set_volume(self->calibration, name, &item->view, error) == DIA_OK;
    if (item->kind == leading && leading == MEDIA_PICTURE)
        return dia_calibration_set_picture(self->calibration, name, &item->view, error) == DIA_OK;
    if (item->kind == leading && leading == MEDIA_SOUND)
        return resample_for_model(item, self->model, error) &&
               dia_calibration_set_sound(self->calibration, name, &item->view, item->sample_rate, error) == DIA_OK;
    return shape_for_input(item, self->model, own->port, error) &&
           dia_calibration_set_tensor(self->calibration, name, &item->view, error) == DIA_OK;
}

static bool blame_example(const example_set *lead, size_t index, dia_error *error) {
    if (lead->files.count)
        return fail_about(error, lead->files.paths[index]);
    return fail(error, "%s[%zu]: %s", lead->place, index, error->message);
}

static bool add_example(const reader *self, size_t index, dia_error *error) {
    bool has_sounds = false, has_pictures = false, has_volumes = false, ok = true;
    for (input_source *own = self->sources; own < self->sources + self->count; own++) {
        if (own->place && !read_item(own, index, error))
            return false;
        has_sounds |= own->place && own->item.kind == MEDIA_SOUND;
        has_pictures |= own->place && own->item.kind == MEDIA_PICTURE;
        has_volumes |= own->place && own->item.kind == MEDIA_VOLUME;
    }
    if (!index &&
        !check_picture_options((picture_use){has_pictures || has_volumes, has_pictures || has_volumes, true}, error))
        return false;
    ok = index || check_model_rate(has_sounds, error);
    media_kind leading = has_volumes ? MEDIA_VOLUME : has_pictures ? MEDIA_PICTURE : MEDIA_SOUND;
    for (input_source *own = self->sources; ok && own < self->sources + self->count; own++)
        ok = !own->place || bind_item(self, own, leading, error);
    return (ok && dia_calibration_add(self->calibration, error) == DIA_OK) || blame_example(self->lead, index, error);
}

bool add_examples(dia_calibration *calibration, const dia_model *model, const char *const *arguments,
                  const char *output, dia_error *error) {
    reader self = {calibration, model, .count = dia_model_input_count(model)};
    self.sources = checked(calloc(self.count, sizeof *self.sources));
    const char **places = assign_to_ports(inputs_of(model), arguments, count_words(arguments), exists, error);
    bool ok = places && open_supplies(&self, places, error) && check_output(&self, output, error);
    progress bar = progress_start(1);
    snprintf(bar.note, sizeof bar.note, "reading the examples");
    for (size_t index = 0; ok && index < self.lead->count; index++) {
        ok = add_example(&self, index, error);
        for (size_t i = 0; i < self.count; i++) {
            media_free(&self.sources[i].item);
            self.sources[i].item = (media){0};
        }
        progress_report(&bar, index + 1, self.lead->count);
    }
    progress_clear(&bar);
    for (size_t i = 0; i < self.count; i++)
        example_set_free(&self.sources[i].examples);
    free(self.sources);
    free(places);
    return ok;
}
