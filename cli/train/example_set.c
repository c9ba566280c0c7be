#include "train/example_set.h"

#include "common/message.h"
#include "common/text.h"
#include "train/slices.h"

#include <stdlib.h>
#include <string.h>

static size_t stem_length(const char *path) {
    return (size_t)(file_extension(path) - 1 - file_name(path));
}

/* Each stem lacks so many of its last characters. */
static int compare_names(const char *a, size_t a_lacks, const char *b, size_t b_lacks) {
    char *first = copy_text(file_name(a), stem_length(a) - a_lacks);
    char *second = copy_text(file_name(b), stem_length(b) - b_lacks);
    int order = compare_naturally(first, second);
    free(first);
    free(second);
    return order;
}

static size_t sorted_suffix_length; /* qsort() passes no context */

static int compare_stems(const void *a, const void *b) {
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    int order = compare_names(first, sorted_suffix_length, second, sorted_suffix_length);
    return order ? order : compare_naturally(first, second);
}

static void sort_by_stem(char **paths, size_t count, size_t suffix_length) {
    sorted_suffix_length = suffix_length;
    if (count)
        qsort(paths, count, sizeof *paths, compare_stems);
}

static void append(listing *list, const char *path) {
    if (!(list->count & (list->count - 1)))
        list->paths = resize_array(list->paths, 2 * list->count + 1, sizeof *list->paths);
    list->paths[list->count++] = checked(strdup(path));
}

/* Adds the folder's examples to `files`, and the folders in it to `folders` unless that is NULL. */
static bool gather(const char *folder, listing *files, listing *folders, dia_error *error) {
    listing entries;
    if (!list_folder(folder, &entries, error))
        return false;
    size_t start = files->count, skipped_count = 0;
    const char *skipped = NULL;
    for (size_t i = 0; i < entries.count; i++) {
        const char *path = entries.paths[i];
        bool is_nested = is_folder(path);
        if (is_nested ? folders != NULL : format_named(file_extension(path)) != NULL)
            append(is_nested ? folders : files, path);
        else if (!skipped_count++)
            skipped = path;
    }
    bool is_empty = files->count == start && !(folders && folders->count);
    if (is_empty)
        set_error(error, "%s holds no %s file%s%s", folder, format_extensions(), skipped ? ", only such as " : "",
                  skipped ? file_name(skipped) : "");
    else if (skipped)
        print_line(stderr, "diabolo: warning: skipping %zu of the entries of %s, such as %s: not %s", skipped_count,
                   folder, file_name(skipped), format_extensions());
    listing_free(&entries);
    if (files->count > start)
        sort_by_stem(files->paths + start, files->count - start, 0);
    return !is_empty;
}

static bool gather_classes(example_set *self, dia_error *error) {
    for (size_t label = 0; label < self->classes.count; label++) {
        size_t start = self->files.count;
        if (!gather(self->classes.paths[label], &self->files, NULL, error))
            return false;
        self->labels = resize_array(self->labels, self->files.count, sizeof *self->labels);
        while (start < self->files.count)
            self->labels[start++] = (int64_t)label;
    }
    return true;
}

bool open_example_set(const char *place, example_set *self, dia_error *error) {
    *self = (example_set){place};
    const file_format *format = format_named(file_extension(place));
    if (is_file(place) && format && format->kind != MEDIA_TENSOR) {
        append(&self->files, place);
        self->count = self->is_one_file = true;
        return true;
    }
    if (!is_folder(place)) {
        if (!open_npy(place, &self->array, error))
            return fail_about(error, place);
        self->count = (size_t)self->array.whole.shape[0];
        return true;
    }
    if (!gather(place, &self->files, &self->classes, error))
        return false;
    if (self->files.count && self->classes.count) {
        print_line(stderr, "diabolo: warning: %s holds files, so the folders in it are skipped", place);
        listing_free(&self->classes);
    }
    bool ok = gather_classes(self, error);
    self->count = self->files.count;
    return ok;
}

bool filter_by_suffix(example_set *self, const char *suffix, bool has_it, dia_error *error) {
    if (!self->files.count || self->labels || self->is_one_file)
        return fail(error, "--target-suffix needs a folder of files, and %s is none", self->place);
    size_t length = strlen(suffix), kept = 0;
    for (size_t i = 0; i < self->count; i++) {
        char *path = self->files.paths[i];
        size_t stem = stem_length(path);
        if ((stem >= length && memcmp(file_name(path) + stem - length, suffix, length) == 0) == has_it)
            self->files.paths[kept++] = path;
        else
            free(path);
    }
    self->count = self->files.count = kept;
    sort_by_stem(self->files.paths, kept, self->suffix_length = has_it ? length : 0);
    return kept || fail(error, "%s holds no file whose name %s in \"%s\" before its extension", self->place,
                        has_it ? "ends" : "does not end", suffix);
}

void example_set_free(example_set *self) {
    free_slices(self);
    close_npy(&self->array);
    listing_free(&self->files);
    listing_free(&self->classes);
    free(self->labels);
}

static bool check_distinct(const example_set *self, dia_error *error) {
    char **paths = self->files.paths;
    for (size_t i = 1; i < self->count; i++)
        if ((!self->labels || self->labels[i - 1] == self->labels[i]) &&
            compare_names(paths[i - 1], 0, paths[i], 0) == 0)
            return fail(error, "%s and %s differ only in their extensions, so they cannot be paired", paths[i - 1],
                        paths[i]);
    return true;
}

bool check_paired(const example_set *first, const example_set *second, dia_error *error) {
    if (!first->files.count || !second->files.count || first->is_one_file || second->is_one_file)
        return first->count == second->count || fail(error, "%s holds %zu examples, and %s holds %zu", first->place,
                                                     first->count, second->place, second->count);
    if (!check_distinct(first, error) || !check_distinct(second, error))
        return false;
    const example_set *sides[] = {first, second};
    size_t at[2] = {0}, unpaired = 0;
    while (at[0] < first->count || at[1] < second->count) {
        int order = at[0] == first->count    ? 1
                    : at[1] == second->count ? -1
                                             : compare_names(first->files.paths[at[0]], first->suffix_length,
                                                             second->files.paths[at[1]], second->suffix_length);
        int side = order > 0;
        if (order && ++unpaired <= 2)
            set_error(error, "%s%s%s has no file of the same name in %s", unpaired > 1 ? error->message : "",
                      unpaired > 1 ? "; " : "", sides[side]->files.paths[at[side]], sides[!side]->place);
        at[0] += order <= 0;
        at[1] += order >= 0;
    }
    bool has_none = unpaired == first->count + second->count;
    return !unpaired ||
           fail(error, "%s (%zu unpaired in all)%s", error->message, unpaired,
                !has_none               ? ""
                : second->suffix_length ? "; --target-suffix must be all that a target's name adds, with any _ or -"
                                        : "; if the targets' names have an ending, give it as --target-suffix");
}

listing class_names_of(const example_set *self) {
    listing names = {0};
    for (size_t i = 0; i < self->classes.count; i++) {
        append(&names, file_name(self->classes.paths[i]));
        make_printable(names.paths[i]);
    }
    return names;
}

bool adopt_classes(example_set *self, const example_set *model, dia_error *error) {
    if (!self->labels)
        return fail(error, "%s holds no folders of classes, as %s does", self->place, model->place);
    for (size_t i = 0; i < self->count; i++) {
        const char *folder = self->classes.paths[self->labels[i]];
        size_t label = 0;
        while (label < model->classes.count && strcmp(file_name(model->classes.paths[label]), file_name(folder)) != 0)
            label++;
        if (label == model->classes.count)
            return fail(error, "%s is a class that %s lacks", folder, model->place);
        self->labels[i] = (int64_t)label;
    }
    return true;
}

bool read_example(const example_set *self, size_t index, bool is_mask, media *item, dia_error *error) {
    if (self->slices && self->slices[index].count)
        return read_slice(self, index, is_mask, item, error);
    if (self->files.count)
        return (is_mask ? read_mask : read_media)(path_of_example(self, index), item, error);
    return read_npy_row(&self->array, (int64_t)index, item, error) || fail_about(error, self->place);
}
