/* The list that a run makes: its order, and its names. */
#include "vision/session.h"

#include <inttypes.h>
#include <stdlib.h>

dia_status dia_add_finding(dia_vision_session *self, dia_finding finding, dia_error *error) {
    return DIA_APPEND(&self->arena, self->findings, self->result.count, finding) ? DIA_OK : dia_fail_memory(error);
}

static int compare_places(const void *first, const void *second) {
    const dia_finding *a = *(const dia_finding *const *)first, *b = *(const dia_finding *const *)second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : (a > b) - (a < b);
}

dia_status dia_sort_findings(dia_vision_session *self, dia_error *error) {
    size_t count = self->result.count;
    const dia_finding **places = DIA_NEW(&self->arena, const dia_finding *, count);
    dia_finding *sorted = DIA_NEW(&self->arena, dia_finding, count);
    if (!places || !sorted)
        return dia_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        places[i] = &self->findings[i];
    qsort(places, count, sizeof(const dia_finding *), compare_places);
    for (size_t i = 0; i < count; i++)
        sorted[i] = *places[i];
    self->findings = sorted;
    return DIA_OK;
}

/* The class that the first name is for, or -1 if the names are not these classes'. They may leave out the background.
 */
static int64_t first_named(int64_t names, int64_t classes, dia_background background) {
    if (!classes || names == classes)
        return 0;
    return names == classes - 1 && background >= DIA_BACKGROUND_FIRST ? background == DIA_BACKGROUND_FIRST : -1;
}

dia_status dia_match_classes(const dia_vision_session *self, size_t output, int64_t classes, dia_background background,
                             int64_t *wanted, dia_error *error) {
    const dia_image_options *image = &self->image->options;
    int64_t names = (int64_t)dia_labels_count(dia_names_of(self)), first = first_named(names, classes, background);
    if (first < 0 && (self->options.labels || image->class_count))
        return dia_fail(
            error, DIA_ERROR_SHAPE, "output \"%s\" scores %" PRId64 " class%s, and there are names for %" PRId64 "%s",
            dia_output_name(self, output), classes, classes == 1 ? "" : "es", names,
            names == classes - 1 ? ": if one class is the background, give it a line too" : ": give one line for each");
    *wanted = image->class_number + (image->class_count ? first : 0);
    if (classes && *wanted >= classes)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "output \"%s\" has the classes 0 to %" PRId64 ", and no class %" PRId64,
                        dia_output_name(self, output), classes - 1, *wanted);
    return DIA_OK;
}

dia_status dia_name_findings(dia_vision_session *self, int64_t classes, dia_background background, dia_error *error) {
    int64_t names = (int64_t)dia_labels_count(dia_names_of(self)), first = first_named(names, classes, background);
    for (size_t i = 0; i < self->result.count; i++) {
        dia_finding *finding = &self->findings[i];
        finding->name = first < 0 ? NULL : dia_labels_name(dia_names_of(self), (size_t)(finding->class_number - first));
        if (!finding->name && self->options.labels)
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "the model found class %" PRId64 ", and there are names for only %" PRId64
                            ": give a line to each number from 0, blank where none is used",
                            finding->class_number, names);
        if (!finding->name || !*finding->name)
            finding->name = dia_arena_format(&self->arena, "%" PRId64, finding->class_number);
        if (!finding->name)
            return dia_fail_memory(error);
    }
    return DIA_OK;
}
