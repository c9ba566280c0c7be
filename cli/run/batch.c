#include "run/batch.h"

#include "common/kinds.h"
#include "common/message.h"
#include "common/output.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "common/text.h"
#include "formats/findings.h"
#include "formats/picture.h"
#include "os/os.h"
#include "run/folder_table.h"
#include "run/items.h"
#include "run/sound_options.h"
#include "run/volume_job.h"

#include <stdlib.h>
#include <string.h>

static bool is_given_folder(const char *place) {
    return !is_standard_stream(place) && is_folder(place);
}

static bool names_folder(const char *path) {
    return is_given_folder(path) || (*path && !*file_name(path));
}

/* Of the outputs in a folder. A picture loses nothing in a PNG, unless its format holds more than that does. */
static const file_format *format_like(const file_format *input) {
    if (input && input->kind == MEDIA_VIDEO && takes_first_frame)
        return &png_format;
    return !input || input->kind == MEDIA_TENSOR                      ? &npy_format
           : input->kind == MEDIA_PICTURE && !input->holds_any_values ? &png_format
                                                                      : input;
}

/* A file keeps its own of a format's extensions. */
static const char *extension_for(const file_format *format, batch_item item) {
    for (size_t i = 0; i < COUNT_OF(format->extensions) && format->extensions[i]; i++)
        if (strcasecmp(format->extensions[i], file_extension(item.path)) == 0)
            return format->extensions[i];
    return format->extensions[0];
}

/* `input` is the format of the leading input, or NULL. */
static destination destination_for(const places *given, size_t output, batch_item item, const file_format *input) {
    const char *place = given->outputs[output];
    if (!place)
        return (destination){0};
    const file_format *format = given->format;
    if (is_standard_stream(place))
        return (destination){checked(strdup(place)), format ? format : input ? input : &npy_format, !format};
    if (!is_folder(place))
        return (destination){checked(strdup(place)), format ? format : format_named(file_extension(place))};
    format = format ? format : format_like(input);
    format = format == &png_format && !given->format && given->holds_floats ? format_named("tif") : format;
    char *name = format_text("%.*s.%s", item.stem_length, item.name,
                             given->format ? format->extensions[0] : extension_for(format, item));
    destination found = {join_path(place, name), format};
    free(name);
    return found;
}

/* Reading names the file itself, and a model's objection to it does not. */
static bool blame_input(const char *path, dia_error *error) {
    const char *name = input_name(path);
    size_t length = strlen(name);
    return strncmp(error->message, name, length) == 0 && error->message[length] == ':' ? false
                                                                                       : fail_about(error, name);
}

/* A stack is refused for a model of pictures, unless each output can hold one. */
static bool keeps_pages(const runner *self, const places *given, batch_item item, const media *input) {
    bool keeps = !self->finds || input->kind != MEDIA_VOLUME;
    for (size_t i = 0; keeps && input->kind == MEDIA_VOLUME && i < count_destinations(self); i++) {
        destination place = destination_for(given, i, item, input->format);
        keeps = !place.format || holds_stacks(place.format);
        free(place.path);
    }
    return keeps;
}

/* Each folder gives its file of the item's name, and a plain file serves every item. */
static bool open_inputs(const runner *self, const places *given, batch_item item, media *inputs, dia_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && given->inputs[i]; i++) {
        const char *place = given->inputs[i];
        if (is_without_file(place)) {
            inputs[i].kind = MEDIA_TENSOR;
            continue;
        }
        char *path = is_given_folder(place) ? join_path(place, item.name) : checked(strdup(place));
        ok = open_media(path, &inputs[i], error) &&
             ((keeps_pages(self, given, item, &inputs[i]) ? settle_kind : fit_kind)(
                  &inputs[i], dia_model_input(self->model, i), error) ||
              blame_input(path, error));
        free(path);
    }
    return ok;
}

static size_t leading_input(const places *given) {
    size_t first = 0;
    for (size_t i = 0; given->inputs[i]; i++) {
        if (is_given_folder(given->inputs[i]))
            return i;
        first += i == first && is_without_file(given->inputs[i]) && given->inputs[i + 1];
    }
    return first;
}

static size_t count_files(const places *given) {
    size_t count = 0;
    for (size_t i = 0; given->inputs[i]; i++)
        count += !is_without_file(given->inputs[i]);
    return count;
}

static bool is_done(const runner *self, const places *given, batch_item item, const file_format *input) {
    bool has_all = given->skips_existing;
    for (size_t i = 0; has_all && i < count_destinations(self); i++) {
        destination place = destination_for(given, i, item, input);
        has_all = !place.path || is_file(place.path);
        free(place.path);
    }
    return has_all;
}

static bool prepare_file(batch_item item, const char *path, dia_error *error) {
    char *folder = copy_text(path, strchr(item.name, '/') ? (size_t)(file_name(path) - path) : 0);
    bool ok = make_folder(folder, error) && check_writable(path, error);
    free(folder);
    return ok;
}

static bool run_item(runner *self, const places *given, batch_item item, dia_error *error) {
    /* Its first bytes mostly tell what its outputs are called, and spare decoding it. */
    const file_format *likely = given->skips_existing && given->inputs[0] ? format_of_file(item.path) : NULL;
    if (likely && is_done(self, given, item, likely))
        return true;
    size_t input_count = dia_model_input_count(self->model), output_count = count_destinations(self);
    media *inputs = checked(calloc(input_count + 1, sizeof *inputs));
    destination *outputs = checked(calloc(output_count + 1, sizeof *outputs));
    self->item_name = item.name;
    bool ok = open_inputs(self, given, item, inputs, error);
    const file_format *format = inputs[leading_input(given)].format;
    bool is_due = ok && !is_done(self, given, item, format);
    for (size_t i = 0; is_due && ok && i < output_count; i++) {
        outputs[i] = destination_for(given, i, item, format);
        ok = !outputs[i].path || prepare_file(item, outputs[i].path, error);
    }
    if (is_due && ok && !run_job(self, inputs, outputs, error))
        ok = count_files(given) == 1 || self->bar.item_count > 1 ? blame_input(item.path, error) : false;
    for (size_t i = 0; i < input_count; i++)
        media_free(&inputs[i]);
    for (size_t i = 0; i < output_count; i++)
        free(outputs[i].path);
    free(inputs);
    free(outputs);
    return ok;
}

/* Ranks take the items in turn, since neighbours tend to be of a size. Each writes its own results. */
static int run_items(runner *self, const places *given, const batch_item *items, size_t count) {
    int status = EXIT_SUCCESS;
    dia_error error;
    folder_table table;
    if (given->table && !table_open(&table, given->table, &error))
        return report(&error);
    self->rows = given->table ? &table.rows : NULL;
    start_relay();
    self->bar = progress_start(count);
    for (self->bar.item = (size_t)dia_ranks_index(launch.ranks); self->bar.item < count;
         self->bar.item += (size_t)dia_ranks_count(launch.ranks)) {
        if (!run_item(self, given, items[self->bar.item], &error)) {
            progress_clear(&self->bar);
            status = report(&error);
        }
        if (given->table)
            table_end_item(&table);
    }
    progress_clear(&self->bar);
    status = finish_relay(&error) ? status : report(&error);
    return !given->table || table_close(&table, count, &error) ? status : report(&error);
}

static int run_folder(runner *self, const places *given, const char *folder) {
    dia_error error;
    batch found;
    bool ok =
        ranks_agree(find_items(folder, given->is_recursive, given->outputs, count_destinations(self), &found, &error),
                    &error) &&
        check_same_files(folder, &found.files, SAME_NAMES, &error);
    int status = ok ? run_items(self, given, found.items, found.files.count) : report(&error);
    batch_free(&found);
    return status;
}

static bool prepare_folder(const places *given, const char *folder, dia_error *error) {
    for (size_t i = 0; given->inputs[i]; i++) {
        const char *input = given->inputs[i];
        char *home =
            is_folder(input) ? checked(strdup(input)) : format_text("%.*s.", (int)(file_name(input) - input), input);
        bool is_home =
            !is_standard_stream(input) && is_same_file(home, folder) && (is_folder(input) || i == leading_input(given));
        free(home);
        if (is_home)
            return fail(error, "%s holds the inputs, which the outputs could replace: name another folder", folder);
    }
    return make_folder(folder, error);
}

static bool is_film(const char *extension) {
    return strcasecmp(extension, "mp4") == 0 || strcasecmp(extension, "mkv") == 0 || strcasecmp(extension, "mov") == 0;
}

/* Whether a name promises a type of file other than this. Endings such as .tmp promise none. */
static bool contradicts(const char *path, const file_format *format) {
    static const char *const foreign[] = {"gif", "heic", "avif", "m4a", "aiff", "npz", "onnx"};
    const char *extension = file_extension(path);
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (strcasecmp(extension, foreign[i]) == 0)
            return true;
    return is_film(extension) || (format_named(extension) && format_named(extension) != format);
}

/* An array beside other inputs may be a state, which each run hands to the next. */
static bool replaces_input(const places *given, const char *place) {
    const file_format *format = given->format ? given->format : format_named(file_extension(place));
    bool is_state = format->kind == MEDIA_TENSOR && count_files(given) > 1;
    for (size_t i = 0; !is_state && given->inputs[i]; i++)
        if (is_file(given->inputs[i]) && !is_standard_stream(given->inputs[i]) && is_same_file(given->inputs[i], place))
            return true;
    return false;
}

static bool prepare_output(const places *given, size_t index, bool is_batch, dia_error *error) {
    const char *place = given->outputs[index];
    for (size_t i = 0; i < index; i++)
        if (given->outputs[i] && (strcmp(given->outputs[i], place) == 0 || is_same_file(given->outputs[i], place)))
            return fail(error, "two outputs go to %s", place);
    if (is_standard_stream(place) && (is_batch || given->skips_existing))
        return fail(error, is_batch ? "a folder of inputs needs a folder for its outputs, not standard output"
                                    : "--skip-existing cannot take effect on standard output");
    if (is_standard_stream(place))
        return !is_terminal(stdout) || fail(error, "standard output is a terminal: send it to a file or a pipe");
    bool has_format = format_named(file_extension(place)) != NULL;
    if (names_folder(place) || (is_batch && !has_format))
        return prepare_folder(given, place, error);
    if (is_batch)
        return fail(error, "a folder of inputs needs a folder for its outputs, not %s; --format sets their type",
                    place);
    if (!has_format && !given->format)
        return fail(error, "cannot tell what to write to %s: its extension must be %s%s", place, format_extensions(),
                    is_film(file_extension(place)) ? ". For a film, write Y4M to -o -, and pipe that to FFmpeg" : "");
    if (given->format && contradicts(place, given->format))
        return fail(error, "--format %s contradicts the extension of %s", given->format->extensions[0], place);
    if (replaces_input(given, place))
        return fail(error, "-o would replace the input %s: name another file", place);
    return check_writable(place, error);
}

static bool check_inputs(const places *given, bool is_batch, dia_error *error) {
    size_t piped = 0;
    for (size_t i = 0; given->inputs[i]; i++)
        piped += is_standard_stream(given->inputs[i]);
    if (piped > 1 || (piped && is_batch))
        return fail(error, "standard input can be read only once, so it cannot serve %s",
                    is_batch ? "a folder" : "two inputs");
    if (piped && is_root() && is_terminal(stdin))
        return fail(error, "standard input is a terminal: give it a file or a pipe");
    return is_batch || !given->is_recursive || fail(error, "--recursive cannot take effect: no input is a folder");
}

/* A folder's findings make one table, which takes the place of an output that is a CSV file or of none. */
static bool find_table(const runner *self, places *given, bool is_batch, dia_error *error) {
    size_t count = 0;
    for (size_t i = 0; i < count_destinations(self); i++) {
        const char *place = given->outputs[i];
        if (!place)
            continue;
        count++;
        bool is_csv = (format_named(file_extension(place)) == &csv_format && !names_folder(place)) ||
                      (is_standard_stream(place) && given->format == &csv_format);
        if (is_batch && is_csv && !given->table && (!given->format || given->format == &csv_format)) {
            given->table = place;
            given->outputs[i] = NULL;
        }
    }
    if (is_batch && !count)
        given->table = "-";
    if (given->skips_existing && (given->table || !count))
        return fail(error, "--skip-existing cannot take effect: no input has an output file of its own");
    return count || !given->format ||
           fail(error, "--format cannot take effect without -o: give -o - for standard output");
}

int run_places(runner *self, places *given) {
    const dia_image_options *options = &self->options;
    bool is_drawn = options->cutout || options->stretch || options->class_number != DIA_NO_CLASS || self->finds;
    given->holds_floats = options->depth == 32 || (options->values && options->depth == DIA_DEPTH_AUTO && !is_drawn);
    const char *lead = given->inputs[0] ? given->inputs[leading_input(given)] : "output";
    bool is_batch = given->inputs[0] && is_given_folder(lead);
    dia_error error;
    bool ok = check_same_text("the input", is_batch ? "a folder" : "no folder", &error);
    if (!ok)
        return report(&error);
    ok = check_inputs(given, is_batch, &error) && find_table(self, given, is_batch, &error);
    for (size_t i = 0; ok && (is_batch || is_root()) && i < count_destinations(self); i++)
        ok = !given->outputs[i] || prepare_output(given, i, is_batch, &error);
    if (!ranks_agree(ok, &error))
        return report(&error);
    batch_item item = item_named(lead);
    return is_batch ? run_folder(self, given, lead) : run_items(self, given, &item, 1);
}
