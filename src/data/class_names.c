/* Named classes keep the numbers that the model has for them. */

#include "data/dataset.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Lists the names that the model records, if they are as many as its classes. */
static dia_status read_recorded(dia_dataset *self, int64_t classes, const char **recorded, dia_error *error) {
    dia_tensor *joined = dia_model_class_names(self->model, error);
    if (!joined)
        return DIA_ERROR_MEMORY;
    size_t size = dia_tensor_bytes(joined);
    int64_t count = 0;
    const char *text = size ? dia_arena_copy(&self->arena, joined->data, size, 1) : "";
    dia_tensor_free(joined);
    for (size_t i = 0; text && i < size; i++)
        count += !text[i];
    for (int64_t i = 0; count == classes && i < classes; i++, text += strlen(text) + 1)
        recorded[i] = text;
    return text ? DIA_OK : dia_fail_memory(error);
}

/* A folder's name may not hold a slash, and often has no spaces or capitals. */
static int folded(char c) {
    return c && strchr("_-/", c) ? ' ' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* ImageNet's names go on after a comma, with synonyms. */
static bool is_alike(const char *name, const char *recorded) {
    for (; *name && folded(*name) == folded(*recorded); name++)
        recorded++;
    return !*name && (!*recorded || *recorded == ',');
}

/* Gives each name that is just one free class's that class. Returns how many it placed. */
static size_t place_names(const dia_dataset *self, const char *const *recorded, const char **taken, int64_t classes,
                          bool is_exact) {
    size_t placed = 0;
    for (size_t i = 0; i < self->options.class_name_count; i++) {
        const char *name = self->options.class_names[i];
        int64_t matches = 0, number = 0;
        for (int64_t c = 0; self->class_numbers[i] < 0 && c < classes; c++)
            if (recorded[c] && !taken[c] && (is_exact ? strcmp(name, recorded[c]) == 0 : is_alike(name, recorded[c]))) {
                matches++;
                number = c;
            }
        if (matches == 1) {
            self->class_numbers[i] = number;
            taken[number] = recorded[number];
            placed++;
        }
    }
    return placed;
}

/* The class that a name is the number of, or -1. */
static int64_t number_in(const char *name, int64_t classes) {
    long long number = *name && !name[strspn(name, "0123456789")] ? strtoll(name, NULL, 10) : -1;
    return number < classes ? number : -1;
}

static bool are_numbers(const dia_dataset *self, int64_t classes) {
    const char *const *names = self->options.class_names;
    for (size_t i = 0; i < self->options.class_name_count; i++) {
        int64_t number = number_in(names[i], classes);
        if (number < 0)
            return false;
        for (size_t j = 0; j < i; j++)
            if (number_in(names[j], classes) == number)
                return false;
    }
    return true;
}

/* Each class keeps its recorded name, or else is named by its number. */
static dia_status place_numbers(dia_dataset *self, const char *const *recorded, const char **names, int64_t classes,
                                dia_error *error) {
    for (size_t i = 0; i < self->options.class_name_count; i++)
        self->class_numbers[i] = number_in(self->options.class_names[i], classes);
    for (int64_t c = 0; c < classes; c++)
        if (!(names[c] = recorded[c] ? recorded[c] : dia_arena_format(&self->arena, "%" PRId64, c)))
            return dia_fail_memory(error);
    self->first_target->found.class_names = names;
    self->first_target->found.is_numbered = true;
    return DIA_OK;
}

static dia_status fail_renamed(const dia_dataset *self, dia_error *error) {
    const char *strangers[2] = {"", ""};
    for (size_t i = 0, found = 0; found < 2 && i < self->options.class_name_count; i++)
        if (self->class_numbers[i] < 0)
            strangers[found++] = self->options.class_names[i];
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "the model records no classes named \"%.100s\" or \"%.100s\", so it is not known which is which: "
                    "use the model's names, or give `dia_model_set_classes(%zu)` to start anew",
                    strangers[0], strangers[1], self->options.class_name_count);
}

static dia_status fail_count(const dia_dataset *self, int64_t classes, bool has_names, dia_error *error) {
    size_t count = self->options.class_name_count, stranger = 0;
    while (self->class_numbers[stranger] >= 0)
        stranger++;
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "the examples have %zu classes, and output \"%s\" has %" PRId64
                    "%s%.200s%s: give `dia_model_set_classes(%zu)`",
                    count, self->first_target->info->name, classes, has_names ? ", none of which is plainly \"" : "",
                    has_names ? self->options.class_names[stranger] : "", has_names ? "\"" : "", count);
}

dia_status dia_match_class_names(dia_dataset *self, dia_error *error) {
    size_t count = self->options.class_name_count;
    dia_column *target = self->first_target;
    if (!count)
        return DIA_OK;
    if (!target || !target->classes || dia_is_pictured(target) || dia_tensor_count(&target->first) != 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "named classes need one label for each example, and a loss for classes, such as cross-entropy");
    if (count == 1)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "the examples have only one class, \"%.200s\", so there is nothing to tell apart",
                        self->options.class_names[0]);
    int64_t classes = dia_class_count(target);
    const char **recorded = DIA_NEW(&self->arena, const char *, classes);
    const char **names = DIA_NEW(&self->arena, const char *, classes);
    if (!(self->class_numbers = DIA_NEW(&self->arena, int64_t, count)) || !recorded || !names)
        return dia_fail_memory(error);
    if (!self->options.has_fresh_classes)
        DIA_TRY(read_recorded(self, classes, recorded, error));
    for (size_t i = 0; i < count; i++)
        self->class_numbers[i] = -1;
    size_t placed = place_names(self, recorded, names, classes, true);
    placed += place_names(self, recorded, names, classes, false);
    if (!placed && are_numbers(self, classes))
        return place_numbers(self, recorded, names, classes, error);
    if (placed < count && (int64_t)count != classes)
        return fail_count(self, classes, recorded[0] != NULL, error);
    if (recorded[0] && count - placed > 1)
        return fail_renamed(self, error);
    /* New names take the classes that are left, in order. Any still left keep theirs. */
    size_t next = 0;
    for (int64_t c = 0; c < classes; c++) {
        while (next < count && self->class_numbers[next] >= 0)
            next++;
        if (!names[c] && next < count)
            self->class_numbers[next] = c;
        names[c] = names[c] ? names[c] : next < count ? self->options.class_names[next] : recorded[c];
    }
    target->found.class_names = names;
    return DIA_OK;
}
