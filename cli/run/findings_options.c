#include "run/findings_options.h"

#include "common/message.h"
#include "common/picture_options.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

static struct {
    char *labels, *boxes, *background;
    double confidence, iou;
    long long top;
} given = {.confidence = -INFINITY, .iou = -INFINITY, .top = LLONG_MIN};

struct poptOption findings_options[] = {
    {"labels", 0, POPT_ARG_STRING, &given.labels, 0, "a class's name on each line (default: the model's own)", "FILE"},
    {"top", 0, POPT_ARG_LONGLONG, &given.top, 0, "the most to give (default: 5 classes, or 300 of YOLO's boxes)", "N"},
    {"confidence", 0, POPT_ARG_DOUBLE, &given.confidence, 0, "keep only higher scores (default: 0.25 for boxes)", "X"},
    {"iou", 0, POPT_ARG_DOUBLE, &given.iou, 0, "drop a box that a better one overlaps by more (default: 0.7 for YOLO)",
     "X"},
    {"boxes", 0, POPT_ARG_STRING, &given.boxes, 0, "xyxy, yxyx, xywh or cxcywh (default: from the outputs)", "ORDER"},
    {"background", 0, POPT_ARG_STRING, &given.background, 0,
     "which score is for no object: first, last or none (default: likewise)", "WHICH"},
    POPT_TABLEEND};

static bool is_given(const struct poptOption *option) {
    return option->argInfo == POPT_ARG_STRING   ? *(char **)option->arg != NULL
           : option->argInfo == POPT_ARG_DOUBLE ? *(double *)option->arg != -INFINITY
                                                : given.top != LLONG_MIN;
}

/* With names, a model of sounds or arrays is taken for a classifier too. */
static bool can_print(runner *self, dia_error *error) {
    dia_task task;
    dia_labels *recorded = dia_labels_of_model(self->model, error);
    bool ok = recorded && dia_model_find_task(self->model, NULL, &task, error) == DIA_OK;
    self->finds = ok && (task != DIA_TASK_OTHER || given.labels || dia_labels_count(recorded));
    dia_labels_free(recorded);
    return ok;
}

/* A place that had no NAME= before it is a whole argument. */
static bool is_unnamed(const char *place, const char *const *arguments) {
    while (*arguments && *arguments != place)
        arguments++;
    return *arguments != NULL;
}

bool choose_findings(runner *self, const places *asked, const char *const *arguments, dia_error *error) {
    const char *other = NULL;
    bool has_outputs = false;
    for (size_t i = 0; i < count_destinations(self); i++) {
        const char *place = asked->outputs[i];
        if (!place)
            continue;
        /* Once one file holds findings, the next does not stand for the next output, such as a detector's masks. */
        bool is_free = i >= dia_model_output_count(self->model) || (self->finds && is_unnamed(place, arguments));
        const char *name = is_free ? NULL : dia_model_output(self->model, i)->name;
        const file_format *format = asked->format ? asked->format : format_named(file_extension(place));
        bool may_draw = !format || holds_kind(format, MEDIA_PICTURE) || format->kind == MEDIA_VIDEO;
        dia_task task = DIA_TASK_OTHER;
        if (may_draw && dia_model_find_task(self->model, name, &task, error) != DIA_OK)
            return false;
        bool finds = task == DIA_TASK_BOXES || (format && format->kind == MEDIA_FINDINGS);
        self->finds |= finds;
        other = finds ? other : place;
        has_outputs = true;
    }
    if (self->finds && other)
        return fail(error, "%s needs a run of its own, apart from classes and boxes", other);
    return has_outputs || can_print(self, error);
}

static bool read_labels(runner *self, dia_error *error) {
    bytes content = {0};
    bool ok = read_file(given.labels, &content, error) &&
              (self->labels = dia_labels_parse(content.data, content.size, error));
    free(content.data);
    return ok || fail_about(error, given.labels);
}

static bool open_session(runner *self, const char *output, dia_error *error) {
    dia_vision_options options;
    dia_vision_options_init(&options, sizeof options);
    options.image = &self->options;
    options.labels = self->labels;
    options.output = output;
    options.boxes = given.boxes;
    options.background = given.background;
    /* No negative number is valid, and the library would take -1 for its default. */
    options.confidence = given.confidence == -INFINITY ? options.confidence
                         : given.confidence < 0        ? NAN
                                                       : given.confidence;
    options.iou = given.iou == -INFINITY ? options.iou : given.iou < 0 ? NAN : given.iou;
    options.top = given.top == LLONG_MIN ? options.top : given.top < 0 ? 0 : given.top;
    return (self->vision_session = dia_vision_session_new(self->model, &options, error)) != NULL;
}

static dia_status find_obstacle(void *unused, const char *option, const char **reason, dia_error *error) {
    (void)unused, (void)error;
    *reason = dia_vision_obstacle(option);
    return DIA_OK;
}

bool prepare_findings(runner *self, const char *output, dia_error *error) {
    for (const struct poptOption *option = findings_options; !self->finds && option->longName; option++)
        if (is_given(option) && !(option->arg == &given.labels && stated_class()))
            return fail(error,
                        "--%s cannot take effect: no output is a list of classes or boxes, as in .json or without -o",
                        option->longName);
    if (given.labels && !read_labels(self, error))
        return false;
    if (stated_class() &&
        dia_image_options_set_class(&self->options, self->model, self->labels, stated_class(), error) != DIA_OK)
        return fail_about(error, "--class");
    if (!self->finds && self->labels)
        self->options.class_count = (int64_t)dia_labels_count(self->labels);
    return !self->finds ||
           (check_picture_session(find_obstacle, NULL, (picture_use){0}, error) && open_session(self, output, error));
}
