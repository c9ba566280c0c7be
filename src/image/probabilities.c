#include "image/probabilities.h"

#include "graph/traits.h"
#include "runtime/model.h"
#include "runtime/roles.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

/* A softmax that is spelled out, or averaged with others, lies this near the output. */
enum { NEAR_NODES = 4, MOST_NODES = 32 };

bool dia_sums_to_one(const dia_tensor *values) {
    int64_t index[2] = {0};
    do {
        double sum = 0;
        for (int64_t c = 0, at = dia_offset_of(index, values->strides, 2); c < values->shape[DIA_C]; c++) {
            double value = dia_get_real(values, at + c * values->strides[DIA_C]);
            sum += value >= 0 ? value : INFINITY;
        }
        if (!(fabs(sum - 1) < 0.02))
            return false;
    } while (dia_next_index(index, values->shape, 2));
    return true;
}

static bool is_named(const dia_node *node, const char *part) {
    return strstr(node->op->name, part) != NULL;
}

dia_score_kind dia_find_score_kind(const dia_model *model, size_t output, const dia_tensor *values, bool are_logits) {
    bool is_single = values->shape[DIA_C] == 1, may_normalize = !model;
    if (are_logits)
        return DIA_SCORES_SIGMOID;
    if (is_single && (values->dtype == DIA_I64 || values->dtype == DIA_I32 || values->dtype == DIA_BOOL))
        return DIA_SCORES_NUMBERED;
    const dia_node *node = model ? model->graph->outputs[output]->producer : NULL;
    for (int i = 0, changes = 0; node && i < MOST_NODES && changes < NEAR_NODES; i++) {
        if (!changes && dia_has_trait(node, DIA_SQUASHES))
            return is_named(node, "LogSoftmax") ? DIA_SCORES_SOFTMAX : DIA_SCORES_GIVEN;
        if (!changes && is_single && (is_named(node, "ArgMax") || is_named(node, "Greater")))
            return DIA_SCORES_NUMBERED;
        may_normalize |= dia_has_trait(node, DIA_SQUASHES) || node->body_count || strcmp(node->op->name, "Exp") == 0;
        changes += !node->op->view && !dia_has_trait(node, DIA_REARRANGES | DIA_BLENDS) && !dia_is_quantiser(node);
        node = node->input_count && node->inputs[0] ? node->inputs[0]->producer : NULL;
    }
    return is_single                                  ? DIA_SCORES_SIGMOID
           : may_normalize && dia_sums_to_one(values) ? DIA_SCORES_GIVEN
                                                      : DIA_SCORES_SOFTMAX;
}

float dia_probability(const float *scores, int64_t count, int64_t index, dia_score_kind score_kind) {
    if (score_kind != DIA_SCORES_SOFTMAX)
        return score_kind == DIA_SCORES_SIGMOID ? 1 / (1 + dia_exp_float(-scores[index])) : scores[index];
    /* A term that overflows gives 0, which is right. */
    float sum = 0;
    for (int64_t c = 0; c < count; c++)
        sum += dia_exp_float(scores[c] - scores[index]);
    return 1 / sum;
}
