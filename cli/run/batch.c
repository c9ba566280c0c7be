#include "run/batch.h"

#include "common/message.h"
#include "common/output.h"
#include "common/ranks.h"
#include "common/sameness.h"

#include <stdlib.h>
#include <string.h>

/* One run of a batch: the file that it is named after, and the part of that name that its outputs take. */
typedef struct batch_item {
    const char *path;
    int stem_length;
} batch_item;

static bool names_folder(const char *path) {
    return is_folder(path) || (*path && path[strlen(path) - 1] == '/');
}

static const file_format *format_like(const media *input) {
    return input->kind == MEDIA_PICTURE ? &png_format : input->kind == MEDIA_SOUND ? &wav_format : &npy_format;
}

static destination destination_for(const places *given, size_t output, batch_item item, const media *input) {
    const char *place = given->outputs[output];
    if (!place)
        return (destination){0};
    const file_format *format = given->format;
    if (!is_folder(place))
        return (destination){checked(strdup(place)), format ? format : format_named(file_extension(place))};
    format = format ? format : format_like(input);
    char *name = format_text("%.*s.%s", item.stem_length, file_name(item.path), format->extensions[0]);
    destination found = {join_path(place, name), format};
    free(name);
    return found;
}

/* Each folder gives its file of the item's name, and a plain file serves every item. */
static bool read_inputs(const places *given, batch_item item, media *inputs, dia_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && given->inputs[i]; i++) {
        const char *place = given->inputs[i];
        char *path = is_folder(place) ? join_path(place, file_name(item.path)) : checked(strdup(place));
        ok = open_media(path, &inputs[i], error);
        free(path);
    }
    return ok;
}

static size_t leading_input(const places *given) {
    for (size_t i = 0; given->inputs[i]; i++)
        if (is_folder(given->inputs[i]))
            return i;
    return 0;
}

static bool run_item(runner *self, const places *given, batch_item item, dia_error *error) {
    size_t input_count = dia_model_input_count(self->model), output_count = dia_model_output_count(self->model);
    media *inputs = checked(calloc(input_count + 1, sizeof *inputs));
    destination *outputs = checked(calloc(output_count + 1, sizeof *outputs));
    bool ok = read_inputs(given, item, inputs, error);
    for (size_t i = 0; ok && i < output_count; i++) {
        outputs[i] = destination_for(given, i, item, &inputs[leading_input(given)]);
        ok = !outputs[i].path || check_writable(outputs[i].path, error);
    }
    if (ok && !run_job(self, inputs, outputs, error))
        ok = input_count == 1 || self->bar.item_count > 1 ? fail_about(error, item.path) : false;
    for (size_t i = 0; i < input_count; i++)
        media_free(&inputs[i]);
    for (size_t i = 0; i < output_count; i++)
        free(outputs[i].path);
    free(inputs);
    free(outputs);
    return ok;
}

static batch_item item_named(const char *path) {
    const char *extension = file_extension(path);
    return (batch_item){path, (int)(extension - file_name(path)) - (*extension != '\0')};
}

static int compare_stems(const void *a, const void *b) {
    const batch_item *first = *(const batch_item *const *)a, *second = *(const batch_item *const *)b;
    if (first->stem_length != second->stem_length)
        return first->stem_length - second->stem_length;
    return strncmp(file_name(first->path), file_name(second->path), (size_t)first->stem_length);
}

/* a.jpg and a.png would both give a.png, so such files keep their extensions: a.jpg.png and a.png.png. */
static void tell_apart(batch_item *items, size_t count) {
    batch_item **sorted = checked(calloc(count + 1, sizeof(batch_item *)));
    for (size_t i = 0; i < count; i++)
        sorted[i] = &items[i];
    for (bool changed = true; changed;) {
        changed = false;
        qsort(sorted, count, sizeof(batch_item *), compare_stems);
        for (size_t start = 0, end = 0; start < count; start = end) {
            while (end < count && compare_stems(&sorted[start], &sorted[end]) == 0)
                end++;
            for (size_t i = start; end - start > 1 && i < end; i++) {
                sorted[i]->stem_length = (int)strlen(file_name(sorted[i]->path));
                changed = true;
            }
        }
    }
    free(sorted);
}

/* Ranks take the items in turn, since neighbours tend to be of a size. Each writes its own results. */
static int run_items(runner *self, const places *given, const batch_item *items, size_t count) {
    int status = EXIT_SUCCESS;
    dia_error error;
    start_relay();
    self->bar = progress_start(count);
    for (self->bar.item = (size_t)dia_ranks_index(launch.ranks); self->bar.item < count;
         self->bar.item += (size_t)dia_ranks_count(launch.ranks)) {
        if (!run_item(self, given, items[self->bar.item], &error)) {
            progress_clear(&self->bar);
            status = report(&error);
        }
    }
    progress_clear(&self->bar);
    return finish_relay(&error) ? status : report(&error);
}

static int run_folder(runner *self, const places *given, const char *folder) {
    dia_error error;
    listing entries = {0};
    if (!together(list_folder(folder, &entries, &error), &error) ||
        !check_same_files(folder, &entries, SAME_NAMES, &error)) {
        listing_free(&entries);
        return report(&error);
    }
    batch_item *items = checked(calloc(entries.count + 1, sizeof *items));
    size_t count = 0;
    for (size_t i = 0; i < entries.count; i++)
        if (!is_folder(entries.paths[i]))
            items[count++] = item_named(entries.paths[i]);
    tell_apart(items, count);
    set_error(&error, "%s: the folder holds no files", folder);
    int status = count ? run_items(self, given, items, count) : report(&error);
    free(items);
    listing_free(&entries);
    return status;
}

static bool prepare_folder(const places *given, const char *folder, dia_error *error) {
    for (size_t i = 0; given->inputs[i]; i++) {
        const char *input = given->inputs[i];
        char *home =
            is_folder(input) ? checked(strdup(input)) : format_text("%.*s.", (int)(file_name(input) - input), input);
        bool is_home = is_same_file(home, folder) && (is_folder(input) || i == leading_input(given));
        free(home);
        if (is_home)
            return fail(error, "%s holds the inputs, which the outputs could replace: name another folder", folder);
    }
    return make_folder(folder, error);
}

/* Whether a name promises a type of file other than this. Endings such as .tmp promise none. */
static bool contradicts(const char *path, const file_format *format) {
    static const char *const foreign[] = {"gif", "bmp", "tif",  "tiff", "webp", "heic", "avif", "flac",
                                          "mp3", "ogg", "opus", "m4a",  "aiff", "npz",  "onnx"};
    const char *extension = file_extension(path);
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (strcasecmp(extension, foreign[i]) == 0)
            return true;
    return format_named(extension) && format_named(extension) != format;
}

static bool prepare_output(const places *given, size_t index, bool is_batch, dia_error *error) {
    const char *place = given->outputs[index];
    for (size_t i = 0; i < index; i++)
        if (given->outputs[i] && (strcmp(given->outputs[i], place) == 0 || is_same_file(given->outputs[i], place)))
            return fail(error, "two outputs go to %s", place);
    bool has_format = format_named(file_extension(place)) != NULL;
    if (names_folder(place) || (is_batch && !has_format))
        return prepare_folder(given, place, error);
    if (is_batch)
        return fail(error, "a folder of inputs needs a folder for its outputs, not %s; --format sets their type",
                    place);
    if (!has_format && !given->format)
        return fail(error, "cannot tell what to write to %s: its extension must be %s", place, format_extensions());
    if (given->format && contradicts(place, given->format))
        return fail(error, "--format %s contradicts the extension of %s", given->format->extensions[0], place);
    return check_writable(place, error);
}

int run_places(runner *self, const places *given) {
    const char *lead = given->inputs[0] ? given->inputs[leading_input(given)] : "output";
    bool is_batch = given->inputs[0] && is_folder(lead);
    dia_error error;
    bool ok = check_same_text("the input", is_batch ? "a folder" : "no folder", &error);
    if (!ok)
        return report(&error);
    for (size_t i = 0; ok && (is_batch || is_lead()) && i < dia_model_output_count(self->model); i++)
        ok = !given->outputs[i] || prepare_output(given, i, is_batch, &error);
    if (!together(ok, &error))
        return report(&error);
    batch_item item = item_named(lead);
    return is_batch ? run_folder(self, given, lead) : run_items(self, given, &item, 1);
}
