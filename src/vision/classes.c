#include "image/probabilities.h"
#include "tensor/element.h"
#include "vision/session.h"

#include <math.h>

enum { USUAL_TOP = 5 };

/* A backbone's features may lie beside the scores, and look alike. */
size_t dia_find_scores(const dia_vision_session *self) {
    size_t best = SIZE_MAX;
    int highest = -1;
    for (size_t i = 0; i < dia_model_output_count(self->model); i++) {
        int64_t shape[2];
        int rank = dia_plain_shape(self, i, shape);
        dia_dtype dtype = self->outputs[i].dtype;
        /* Rows of a batch that the caller gave are no classes. */
        bool is_batch = !self->image->lead && self->outputs[i].rank > 1 && self->outputs[i].shape[0] != 1;
        if (rank < 0 || rank > 1 || !shape[1] || is_batch || !(dia_is_float(dtype) || dia_is_byte(dtype)) ||
            (self->output != SIZE_MAX && i != self->output))
            continue;
        int likeness = 4 * (shape[1] == (int64_t)dia_labels_count(dia_names_of(self))) + rank +
                       2 * (dia_output_says(self, i, "logit") || dia_output_says(self, i, "prob") ||
                            dia_output_says(self, i, "score") || dia_output_says(self, i, "softmax"));
        best = likeness > highest ? i : best;
        highest = likeness > highest ? likeness : highest;
    }
    return best;
}

/* Turns scores into probabilities in place. Bytes are a quantised model's, in 256ths. */
static dia_status find_probabilities(const dia_vision_session *self, size_t output, float *scores, int64_t count,
                                     dia_error *error) {
    dia_dtype dtype = self->outputs[output].dtype;
    dia_tensor values = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, 1, count}, scores);
    dia_score_kind score_kind = dia_find_score_kind(self->model, output, &values, self->image->options.logits);
    if (score_kind == DIA_SCORES_NUMBERED || (dia_is_byte(dtype) && score_kind != DIA_SCORES_GIVEN))
        return dia_fail(error, DIA_ERROR_TYPE,
                        "output \"%s\" holds whole numbers, and no scores: ask for its values with `dia_session_run`",
                        dia_output_name(self, output));
    float highest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        highest = fmaxf(highest, scores[i]);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        if (dia_is_byte(dtype))
            scores[i] = (scores[i] + (dtype == DIA_I8 ? 128.0f : 0)) / 256;
        scores[i] = score_kind == DIA_SCORES_SOFTMAX ? dia_exp_float(scores[i] - highest)
                                                     : dia_probability(scores, count, i, score_kind);
        sum += scores[i];
    }
    for (int64_t i = 0; score_kind == DIA_SCORES_SOFTMAX && i < count; i++)
        scores[i] = (float)(scores[i] / sum);
    return isfinite(sum) ? DIA_OK
                         : dia_fail(error, DIA_ERROR_NUMERIC, "output \"%s\" holds NaN or infinity",
                                    dia_output_name(self, output));
}

dia_status dia_rank_classes(dia_vision_session *self, size_t output, dia_error *error) {
    const dia_vision_options *options = &self->options;
    const char *unused = options->iou != DIA_VISION_AUTO ? "iou"
                         : self->order                   ? "boxes"
                         : self->background              ? "background"
                                                         : NULL;
    if (unused)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "--%s cannot take effect: the model gives classes, and no boxes",
                        unused);
    int64_t shape[2], wanted;
    dia_plain_shape(self, output, shape);
    int64_t count = shape[1];
    float *scores = DIA_NEW(&self->arena, float, count + 1);
    if (!scores)
        return dia_fail_memory(error);
    for (int64_t i = 0; i < count; i++)
        scores[i] = (float)dia_get_real(&self->outputs[output], i);
    DIA_TRY(find_probabilities(self, output, scores, count, error));
    /* A single score is that of class 1 against class 0, unless it has a single name. */
    if (count == 1 && dia_labels_count(dia_names_of(self)) != 1) {
        scores[count++] = scores[0];
        scores[0] = 1 - scores[0];
    }
    DIA_TRY(dia_match_classes(self, output, count, DIA_NO_BACKGROUND, &wanted, error));
    for (int64_t i = 0; i < count; i++)
        if (scores[i] > options->confidence && (wanted == DIA_NO_CLASS || i == wanted))
            DIA_TRY(dia_add_finding(self, (dia_finding){.score = scores[i], .class_number = i}, error));
    /* Small probabilities all round to zero, and their logits still tell them apart. */
    for (size_t i = 0; i < self->result.count && count == shape[1]; i++)
        self->findings[i].score = dia_get_real(&self->outputs[output], self->findings[i].class_number);
    DIA_TRY(dia_sort_findings(self, error));
    self->result.most =
        (size_t)dia_min(wanted == DIA_NO_CLASS ? count : 1, options->top > 0 ? options->top : USUAL_TOP);
    self->result.count = (size_t)dia_min((int64_t)self->result.count, (int64_t)self->result.most);
    for (size_t i = 0; i < self->result.count; i++)
        self->findings[i].score = scores[self->findings[i].class_number];
    return dia_name_findings(self, count, DIA_NO_BACKGROUND, error);
}
