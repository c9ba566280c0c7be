/* From a detector's rows to boxes in the picture. */
#include "image/probabilities.h"
#include "vision/session.h"

#include <math.h>

/* YOLO's limits are those of Ultralytics' own predictions. */
enum { YOLO_TOP = 300, MOST_CANDIDATES = 30000, MOST_CLASSES = 1 << 24 };
static const double USUAL_CONFIDENCE = 0.25, YOLO_IOU = 0.7, USUAL_IOU = 0.3;

/* Shares of the frame overshoot it, but never by this much, and no model keeps all its boxes within so few pixels. */
static const float LARGEST_SHARE = 4;

static void read_corners(const dia_detector *head, int64_t row, double box[4]) {
    for (int axis = 0; axis < 2; axis++) {
        int own = head->order == DIA_YXYX ? 1 - axis : axis;
        double first = dia_cell(&head->boxes, row, own), second = dia_cell(&head->boxes, row, own + 2);
        box[axis] = head->order == DIA_CXCYWH ? first - second / 2 : first;
        box[axis + 2] = head->order >= DIA_XYWH ? box[axis] + second : second;
    }
}

/* Checks that the numbers are boxes and scores at all, and finds whether the first are shares of the frame. */
static dia_status study_rows(const dia_vision_session *self, const dia_detector *head, bool *are_shares,
                             dia_error *error) {
    int64_t inverted = 0;
    bool has_nan = false;
    *are_shares = !self->is_told_size;
    for (int64_t row = 0; row < head->rows; row++) {
        double box[4];
        read_corners(head, row, box);
        inverted += box[2] < box[0] || box[3] < box[1];
        for (int i = 0; i < 4; i++)
            *are_shares = *are_shares && !(fabsf(dia_cell(&head->boxes, row, i)) > LARGEST_SHARE);
        for (int64_t c = 0; c < head->scores.count; c++)
            has_nan |= isnan(dia_cell(&head->scores, row, c));
        has_nan |= head->objectness.count && isnan(dia_cell(&head->objectness, row, 0));
    }
    const char *name = dia_output_name(self, head->output);
    if (has_nan)
        return dia_fail(error, DIA_ERROR_NUMERIC, "the scores for output \"%s\" hold NaN", name);
    if (inverted > head->rows / 4)
        return dia_fail(error, DIA_ERROR_NUMERIC,
                        "many boxes of output \"%s\" end before they begin: give `boxes` as xyxy, yxyx, xywh or cxcywh "
                        "for their order, or if they are offsets from anchors, export the model with its decoding",
                        name);
    /* Lists are padded with scores of -1. */
    for (int64_t row = 0; head->score_kind == DIA_SCORES_GIVEN && row < head->rows; row++) {
        dia_columns own = {&head->scores.data[row * head->scores.row_step], head->scores.count, 0, head->scores.step};
        if (!dia_are_probabilities(&own, 1) && !(head->labels.count && *own.data == -1))
            return dia_fail(
                error, DIA_ERROR_NUMERIC,
                "the scores for output \"%s\" do not lie from 0 to 1: if they are logits, give `logits = true`", name);
    }
    return DIA_OK;
}

static void find_probabilities(const dia_detector *head, int64_t row, float *probabilities) {
    int64_t count = head->scores.count;
    float highest = -INFINITY, sum = 0;
    for (int64_t c = 0; c < count; c++) {
        probabilities[c] = dia_cell(&head->scores, row, c);
        highest = probabilities[c] > highest ? probabilities[c] : highest;
    }
    for (int64_t c = 0; head->score_kind != DIA_SCORES_GIVEN && c < count; c++) {
        probabilities[c] = head->score_kind == DIA_SCORES_SOFTMAX
                               ? dia_exp_float(probabilities[c] - highest)
                               : dia_probability(probabilities, count, c, head->score_kind);
        sum += probabilities[c];
    }
    float objectness = head->objectness.count ? dia_cell(&head->objectness, row, 0) : 0;
    float factor = head->score_kind == DIA_SCORES_SOFTMAX ? 1 / sum
                   : head->objectness.count               ? dia_probability(&objectness, 1, 0, head->score_kind)
                                                          : 1;
    for (int64_t c = 0; c < count; c++)
        probabilities[c] *= factor;
}

static dia_status add_row(dia_vision_session *self, const dia_detector *head, int64_t row, const float *probabilities,
                          int64_t wanted, dia_error *error) {
    double least = self->options.confidence == DIA_VISION_AUTO ? USUAL_CONFIDENCE : self->options.confidence;
    int64_t first = head->background == DIA_BACKGROUND_FIRST,
            end = head->scores.count - (head->background == DIA_BACKGROUND_LAST);
    int64_t best = first;
    for (int64_t c = first; c < end; c++)
        best = probabilities[c] > probabilities[best] ? c : best;
    for (int64_t c = first; c < end; c++) {
        if (!(probabilities[c] > least) || (head->is_exclusive && c != best))
            continue;
        dia_finding finding = {.score = probabilities[c], .class_number = c};
        read_corners(head, row, finding.box);
        float label = head->labels.count ? dia_cell(&head->labels, row, 0) : 0;
        if (!isfinite(finding.box[0] + finding.box[1] + finding.box[2] + finding.box[3]) ||
            !(label >= 0 && label < MOST_CLASSES && label == floorf(label)))
            return dia_fail(error, DIA_ERROR_NUMERIC,
                            "a box of output \"%s\" is not finite, or its class is no whole number from 0",
                            dia_output_name(self, head->output));
        finding.class_number += (int64_t)label;
        if (wanted == DIA_NO_CLASS || finding.class_number == wanted)
            DIA_TRY(dia_add_finding(self, finding, error));
    }
    return DIA_OK;
}

static bool overlaps(const double a[4], const double b[4], double iou) {
    double width = fmin(a[2], b[2]) - fmax(a[0], b[0]), height = fmin(a[3], b[3]) - fmax(a[1], b[1]);
    double both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return width > 0 && height > 0 && width * height > iou * (both - width * height);
}

/* Greedy non-maximum suppression of the sorted findings, by class. */
static void suppress(dia_vision_session *self, const dia_detector *head) {
    const dia_vision_options *options = &self->options;
    double iou = options->iou != DIA_VISION_AUTO ? options->iou
                 : !head->is_dense               ? 1
                 : head->is_yolo                 ? YOLO_IOU
                                                 : USUAL_IOU;
    int64_t top = options->top > 0 ? options->top : head->is_yolo && head->is_dense ? YOLO_TOP : INT64_MAX, kept = 0;
    dia_finding *findings = self->findings;
    for (size_t i = 0; i < self->result.count && kept < top && (iou >= 1 || i < MOST_CANDIDATES); i++) {
        bool is_hidden = false;
        for (int64_t j = 0; iou < 1 && !is_hidden && j < kept; j++)
            is_hidden =
                findings[j].class_number == findings[i].class_number && overlaps(findings[j].box, findings[i].box, iou);
        if (!is_hidden)
            findings[kept++] = findings[i];
    }
    self->result.count = (size_t)kept;
}

static void place_in_picture(const dia_vision_session *self, bool are_shares, double box[4]) {
    const dia_region *frame = &self->frame;
    for (int i = 0; i < 4; i++) {
        int axis = i % 2 ? DIA_Y : DIA_X;
        double side = (double)self->image->lead->picture.shape[axis];
        double position = box[i] * (are_shares ? (double)frame->size[axis] : 1) + (double)frame->start[axis];
        box[i] = position > 0 ? fmin(position * side / (double)frame->whole[axis], side) : 0;
        box[i] = i < 2 ? box[i] : fmax(box[i], box[i - 2]);
    }
}

dia_status dia_find_boxes(dia_vision_session *self, dia_detector *head, dia_error *error) {
    head->order = self->order ? self->order : head->order;
    bool are_shares;
    int64_t wanted;
    DIA_TRY(dia_match_classes(self, head->output, head->classes, head->background, &wanted, error));
    DIA_TRY(study_rows(self, head, &are_shares, error));
    float *probabilities = DIA_NEW(&self->arena, float, head->scores.count + 1);
    if (!probabilities)
        return dia_fail_memory(error);
    for (int64_t row = 0; row < head->rows; row++) {
        find_probabilities(head, row, probabilities);
        DIA_TRY(add_row(self, head, row, probabilities, wanted, error));
    }
    DIA_TRY(dia_sort_findings(self, error));
    suppress(self, head);
    for (size_t i = 0; i < self->result.count; i++)
        place_in_picture(self, are_shares, self->findings[i].box);
    return dia_name_findings(self, head->classes, head->background, error);
}
