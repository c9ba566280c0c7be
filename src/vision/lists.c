/* Detectors with an output of boxes, [N, 4] or with their scores [N, 5], and beside it either a score and a label for
 * each box, or [N, C] scores by class. */
#include "tensor/element.h"
#include "vision/session.h"

#include <math.h>

/* Fewer rows do not show by their mean which class is the background. */
enum { MANY_ROWS = 100, MOST_CLASSES = 1 << 24 };

#define NONE SIZE_MAX

/* TensorFlow's detectors also give what went into their NMS. */
static bool is_aside(const dia_vision_session *self, size_t i) {
    return dia_output_says(self, i, "raw_") || dia_output_says(self, i, "multiclass") ||
           dia_output_says(self, i, "anchor") || dia_output_says(self, i, "num") || dia_output_says(self, i, "count") ||
           dia_output_says(self, i, "batch");
}

static bool says_boxes(const dia_vision_session *self, size_t i) {
    return dia_output_says(self, i, "box") || dia_output_says(self, i, "dets");
}

static bool says_scores(const dia_vision_session *self, size_t i) {
    return dia_output_says(self, i, "score") || dia_output_says(self, i, "conf") || dia_output_says(self, i, "prob") ||
           dia_output_says(self, i, "logit");
}

static bool says_labels(const dia_vision_session *self, size_t i) {
    return !says_scores(self, i) && (dia_output_says(self, i, "label") || dia_output_says(self, i, "class"));
}

/* 0 if it cannot hold boxes, and otherwise more for the likelier. One row of four is mostly a classifier's. */
static int likeness_to_boxes(const dia_vision_session *self, size_t i) {
    const dia_tensor *tensor = &self->outputs[i];
    int64_t shape[2];
    if (tensor->rank < 2 || (tensor->rank > 3 && tensor->shape[tensor->rank - 2] != 1) ||
        dia_plain_shape(self, i, shape) < 1 || shape[1] != tensor->shape[tensor->rank - 1] ||
        (shape[1] != 4 && shape[1] != 5) || is_aside(self, i))
        return 0;
    if (says_boxes(self, i))
        return 5 + (shape[1] == 4);
    bool is_row = shape[0] == 1 && tensor->rank == 2 && dia_model_is_static(self->model);
    if (is_row || !dia_is_float(tensor->dtype) || says_scores(self, i) || says_labels(self, i))
        return 0;
    return 1 + (shape[1] == 4) + 2 * (shape[0] != 1);
}

/* How many numbers an output has for each of `rows` boxes, or 0. `*is_turned` says that the boxes are its last axis. */
static int64_t width_for(const dia_vision_session *self, size_t i, int64_t rows, bool *is_turned) {
    int64_t shape[2];
    int rank = dia_plain_shape(self, i, shape);
    *is_turned = rank == 2 && shape[0] != rows;
    if (rank < 0 || is_aside(self, i))
        return 0;
    return shape[0] == rows ? shape[1] : shape[1] == rows ? shape[0] : 0;
}

size_t dia_find_list(const dia_vision_session *self) {
    size_t best = NONE, count = dia_model_output_count(self->model);
    for (size_t i = 0; i < count; i++)
        if (likeness_to_boxes(self, i) > (best == NONE ? 0 : likeness_to_boxes(self, best)))
            best = i;
    int64_t shape[2];
    if (best == NONE || self->exported.task == DIA_TASK_BOXES || dia_plain_shape(self, best, shape) < 0)
        return NONE;
    for (size_t i = 0; i < count; i++)
        if (i != best && width_for(self, i, shape[0], &(bool){0}))
            return best;
    return shape[1] == 5 && says_boxes(self, best) ? best : NONE;
}

static dia_status fail_between(const dia_vision_session *self, size_t a, size_t b, const char *role, dia_error *error) {
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "outputs \"%s\" and \"%s\" could both be the %s: name them boxes, scores and labels in the model",
                    dia_output_name(self, a), dia_output_name(self, b), role);
}

/* The likeliest output for a role so far. */
typedef struct choice {
    size_t output, rival;
    int likeness;
    dia_columns columns;
} choice;

static void consider(choice *self, size_t output, int likeness, dia_columns columns) {
    if (likeness > self->likeness)
        *self = (choice){output, NONE, likeness, columns};
    else if (likeness && likeness == self->likeness)
        self->rival = output;
}

/* Names count most, then types, and then values. TensorFlow Lite's labels are floats without a name, before the scores.
 */
static dia_status choose_roles(dia_vision_session *self, const dia_detector *head, choice *scores, choice *labels,
                               dia_error *error) {
    bool has_plain_labels = false;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        has_plain_labels |= width_for(self, i, head->rows, &(bool){0}) == 1 &&
                            (says_labels(self, i) || !dia_is_float(self->outputs[i].dtype));
    for (size_t i = 0; i < dia_model_output_count(self->model); i++) {
        bool is_turned;
        int64_t width = i == head->output ? 0 : width_for(self, i, head->rows, &is_turned);
        if (!width)
            continue;
        if (likeness_to_boxes(self, i) == likeness_to_boxes(self, head->output))
            return fail_between(self, head->output, i, "boxes", error);
        dia_columns columns = {dia_output_floats(self, i, head->rows * width), width, is_turned ? 1 : width,
                               is_turned ? head->rows : 1};
        if (!columns.data)
            return dia_fail_memory(error);
        bool is_float = dia_is_float(self->outputs[i].dtype),
             is_whole = width == 1 && dia_are_numbers(&columns, head->rows, MOST_CLASSES);
        if (width == 1 && !says_scores(self, i) &&
            (says_labels(self, i) || !is_float || (is_whole && !has_plain_labels && !labels->likeness)))
            consider(labels, i, says_labels(self, i) ? 3 : 1 + !is_float, columns);
        else if (is_float)
            consider(scores, i,
                     1 + dia_are_probabilities(&columns, head->rows) +
                         2 * (says_scores(self, i) || says_labels(self, i)),
                     columns);
    }
    if (!scores->likeness && labels->likeness == 1 && head->boxes.row_step == 4) { /* They only happen to be whole. */
        *scores = *labels;
        *labels = (choice){NONE, NONE};
    }
    if (head->rows && (scores->rival != NONE || labels->rival != NONE))
        return scores->rival != NONE ? fail_between(self, scores->output, scores->rival, "scores", error)
                                     : fail_between(self, labels->output, labels->rival, "labels", error);
    return DIA_OK;
}

static double mean_of(const dia_detector *head, int64_t column) {
    double sum = 0;
    for (int64_t row = 0; row < head->rows; row++)
        sum += dia_cell(&head->scores, row, column);
    return sum / (double)dia_max(head->rows, 1);
}

/* Most boxes are empty. So under a softmax one class, the first or the last, mostly wins, and under sigmoids none does.
 */
static void study_scores(const dia_vision_session *self, dia_detector *head) {
    const dia_columns *scores = &head->scores;
    int64_t classes = head->classes = scores->count, names = (int64_t)dia_labels_count(dia_names_of(self));
    bool are_logits = self->image->options.logits || !dia_are_probabilities(scores, head->rows);
    double first = mean_of(head, 0), last = mean_of(head, classes - 1);
    dia_tensor values = {
        (void *)scores->data, DIA_F32, 3, {head->rows, 1, classes}, {scores->row_step, 0, scores->step}};
    bool competes = are_logits ? fmax(first, last) > 0 : head->rows && dia_sums_to_one(&values);
    competes = (competes || names == classes - 1) && classes > 1 && !self->image->options.logits;
    bool is_last = last > first && (are_logits || head->rows >= MANY_ROWS);
    head->background = self->background ? self->background
                       : !competes      ? DIA_NO_BACKGROUND
                       : is_last        ? DIA_BACKGROUND_LAST
                                        : DIA_BACKGROUND_FIRST;
    bool has_softmax = head->background != DIA_NO_BACKGROUND && !self->image->options.logits;
    head->score_kind = !are_logits ? DIA_SCORES_GIVEN : has_softmax ? DIA_SCORES_SOFTMAX : DIA_SCORES_SIGMOID;
    /* DETR and its kin learn to give each object one box, as a centre and a size that a sigmoid bounds. */
    dia_tensor boxes = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, 1, 1}, (void *)head->boxes.data);
    bool is_bounded = dia_find_score_kind(self->model, head->output, &boxes, false) == DIA_SCORES_GIVEN;
    bool is_detr = dia_output_says(self, head->output, "pred_boxes") ||
                   (are_logits && (is_bounded || dia_output_says(self, head->output, "dets")));
    head->order = is_detr ? DIA_CXCYWH : head->order;
    head->is_dense = !is_detr;
    head->is_exclusive = is_detr && has_softmax;
}

/* What lies past a stated count is padding. */
static void apply_count(const dia_vision_session *self, dia_detector *head) {
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        if (dia_output_says(self, i, "num_det") && dia_plain_shape(self, i, (int64_t[2]){0}) == 0)
            head->rows = dia_clamp(dia_get_int(&self->outputs[i], 0), 0, head->rows);
}

dia_status dia_read_lists(dia_vision_session *self, dia_detector *head, dia_error *error) {
    int64_t shape[2];
    dia_plain_shape(self, head->output, shape);
    head->rows = shape[0];
    head->boxes = (dia_columns){dia_output_floats(self, head->output, shape[0] * shape[1]), 4, shape[1], 1};
    if (!head->boxes.data)
        return dia_fail_memory(error);
    choice scores = {NONE, NONE}, labels = scores;
    DIA_TRY(choose_roles(self, head, &scores, &labels, error));
    if (!scores.likeness && shape[1] == 4)
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has boxes, and no other has a score for each",
                        dia_output_name(self, head->output));
    head->scores = shape[1] == 5 ? dia_some_columns(head->boxes, 4, 1) : scores.columns;
    bool is_tensorflows = dia_output_says(self, head->output, "detection_boxes") ||
                          dia_output_says(self, head->output, "Detection_PostProcess");
    head->order = is_tensorflows ? DIA_YXYX : DIA_XYXY;
    if (head->scores.count > 1 || (!labels.likeness && shape[1] == 4)) {
        study_scores(self, head);
    } else {
        if (self->background)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "`background` cannot take effect: each box has only one score");
        head->labels = labels.columns;
        head->background = DIA_NO_BACKGROUND;
        head->score_kind = self->image->options.logits ? DIA_SCORES_SIGMOID : DIA_SCORES_GIVEN;
    }
    apply_count(self, head);
    return DIA_OK;
}
