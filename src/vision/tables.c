/* Detectors whose one output is a table, as YOLO's. For N boxes and C classes it is one of:
 *
 *   [4 + C, N]   centre, size and scores of each anchor (YOLOv8 and 11), or its transpose (RT-DETR)
 *   [N, 5 + C]   the same with an objectness before the scores (YOLOv5 and 7)
 *   [N, 6]       corners, score and class of what is left (YOLOv10 and 26, nms=True); Paddle's have class and score
 * first
 */
#include "vision/session.h"

#include <inttypes.h>

enum { LIST_WIDTH = 6, MOST_CLASSES = 1 << 24 };

/* Whether a frame has this many cells at strides from 8 to 32, or from 4 or to 64, with so many anchors to each. */
static bool counts_anchors(const dia_vision_session *self, int64_t count, int64_t each) {
    for (int variant = 0; variant < 3; variant++) {
        int64_t cells = 0;
        for (int64_t stride = variant == 1 ? 4 : 8; stride <= (variant == 2 ? 64 : 32); stride *= 2)
            cells += dia_ceil_div(self->frame.size[DIA_Y], stride) * dia_ceil_div(self->frame.size[DIA_X], stride);
        if (cells * each == count)
            return true;
    }
    return false;
}

/* As it is stored, but for the batch. A list may have one row, and a table one anchor. */
static bool find_shape(const dia_vision_session *self, size_t output, int64_t shape[2]) {
    const dia_tensor *tensor = &self->outputs[output];
    if ((tensor->rank != 2 && tensor->rank != 3) || dia_plain_shape(self, output, shape) < 0)
        return false;
    shape[0] = tensor->shape[tensor->rank - 2];
    shape[1] = tensor->shape[tensor->rank - 1];
    return tensor->rank == 2 || tensor->shape[0] == 1 ||
           (self->image->lead && tensor->shape[0] == self->image->lead->batch);
}

size_t dia_find_table(const dia_vision_session *self) {
    const dia_image_input *lead = self->image->lead;
    int64_t shape[2], names = (int64_t)dia_labels_count(dia_names_of(self));
    for (size_t i = 0; i < dia_model_output_count(self->model); i++) {
        if (!find_shape(self, i, shape))
            continue;
        if (self->exported.task == DIA_TASK_BOXES)
            return i;
        /* Rank 2 is a classifier's, unless data decides how many rows there are. */
        const dia_tensor_info *info = dia_model_output(self->model, i);
        bool is_row = self->outputs[i].rank == 2 && (shape[0] == 1 || (lead && shape[0] == lead->batch));
        if (!lead || (is_row && !self->is_told_size &&
                      (dia_model_is_static(self->model) || (info->rank == 2 && info->shape[0] != DIA_FREE))))
            continue;
        bool is_map = shape[0] * self->frame.size[DIA_X] == shape[1] * self->frame.size[DIA_Y];
        bool has_names = names && (shape[0] == 4 + names || shape[1] == 4 + names || shape[1] == 5 + names);
        bool has_anchors = (shape[0] > 4 && counts_anchors(self, shape[1], 1)) ||
                           (shape[1] > 4 && (counts_anchors(self, shape[0], 1) || counts_anchors(self, shape[0], 3)));
        if (!is_map && (shape[1] == LIST_WIDTH || has_names || has_anchors))
            return i;
    }
    return SIZE_MAX;
}

static bool is_list(dia_columns all, int64_t rows, int score, int label, int64_t classes) {
    dia_columns scores = dia_some_columns(all, score, 1), labels = dia_some_columns(all, label, 1);
    return dia_are_probabilities(&scores, rows) && dia_are_numbers(&labels, rows, classes ? classes : MOST_CLASSES);
}

/* `classes` is 0 if nothing tells it. */
static bool read_as_list(const dia_vision_session *self, dia_columns all, int64_t rows, int64_t classes,
                         dia_detector *head) {
    const dia_export *exported = &self->exported;
    if (all.count != LIST_WIDTH && !(exported->has_extras && all.count > LIST_WIDTH))
        return false;
    if (!exported->is_known && counts_anchors(self, rows, 3) && !self->is_told_size)
        return false;
    bool is_paddles = !exported->is_known && self->is_told_size && is_list(all, rows, 1, 0, 0);
    if (!is_paddles && !(exported->is_final && !exported->has_extras) &&
        !is_list(all, rows, 4, 5, exported->is_known ? classes : 0))
        return false;
    head->rows = rows;
    head->boxes = dia_some_columns(all, is_paddles ? 2 : 0, 4);
    head->scores = dia_some_columns(all, is_paddles ? 1 : 4, 1);
    head->labels = dia_some_columns(all, is_paddles ? 0 : 5, 1);
    head->order = exported->is_detr ? DIA_CXCYWH : DIA_XYXY;
    head->classes = exported->is_known ? classes : 0;
    return true;
}

static dia_status read_as_anchors(const dia_vision_session *self, dia_columns all, const int64_t shape[2],
                                  int64_t classes, dia_detector *head, dia_error *error) {
    bool has_extras = self->exported.has_extras, is_wide = shape[0] < shape[1];
    if (!classes && counts_anchors(self, shape[1], 1))
        classes = shape[0] - 4;
    else if (!classes && counts_anchors(self, shape[0], 3))
        classes = shape[1] - 5;
    bool has_objectness = shape[1] == 5 + classes, is_upright = has_objectness || shape[1] == 4 + classes;
    bool is_turned = shape[0] == 4 + classes && !(is_upright && self->exported.is_detr);
    if (has_extras && !is_turned && !is_upright) {
        is_turned = shape[0] > 4 + classes && (is_wide || dia_model_metadata(self->model, "task"));
        is_upright = has_objectness = !is_turned && shape[1] > 5 + classes;
    }
    const char *name = dia_output_name(self, head->output);
    dia_shape_text text = dia_shape_of(&self->outputs[head->output]);
    if (classes < 1)
        return dia_fail(
            error, DIA_ERROR_SHAPE,
            "output \"%s\" has shape %s, which does not tell which of its numbers are class scores: give `labels`",
            name, text.text);
    if (!is_turned && !is_upright)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "output \"%s\" has shape %s, which is no list of boxes with a score and a class, and does not "
                        "score the %" PRId64 " class%s that there are names for",
                        name, text.text, classes, classes == 1 ? "" : "es");
    has_objectness = has_objectness && !is_turned;
    all = is_turned ? (dia_columns){all.data, shape[0], 1, shape[1]} : all;
    head->rows = shape[is_turned];
    head->boxes = dia_some_columns(all, 0, 4);
    head->objectness = dia_some_columns(all, 4, has_objectness);
    head->scores = dia_some_columns(all, 4 + has_objectness, classes);
    head->order = DIA_CXCYWH;
    head->classes = classes;
    head->is_dense = !self->exported.is_detr;
    return DIA_OK;
}

dia_status dia_read_table(dia_vision_session *self, dia_detector *head, dia_error *error) {
    if (self->exported.is_rotated)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "the model gives rotated boxes, which left, top, right and bottom cannot describe: ask for its "
                        "values with `dia_session_run`");
    if (self->background)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "`background` cannot take effect: no score of output \"%s\" stands for it",
                        dia_output_name(self, head->output));
    int64_t shape[2] = {0};
    find_shape(self, head->output, shape);
    dia_columns all = {dia_output_floats(self, head->output, shape[0] * shape[1]), shape[1], shape[1], 1};
    if (!all.data)
        return dia_fail_memory(error);
    int64_t classes = (int64_t)dia_labels_count(self->exported.is_known ? self->recorded : dia_names_of(self));
    head->is_yolo = head->is_exclusive = true;
    head->background = DIA_NO_BACKGROUND;
    head->score_kind = self->image->options.logits ? DIA_SCORES_SIGMOID : DIA_SCORES_GIVEN;
    if (read_as_list(self, all, shape[0], classes, head))
        return DIA_OK;
    if (!shape[0] || !shape[1])
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" is empty", dia_output_name(self, head->output));
    return read_as_anchors(self, all, shape, classes, head, error);
}
