#ifndef DIA_IMAGE_PROBABILITIES_H
#define DIA_IMAGE_PROBABILITIES_H

#include "image/view.h"

#include <math.h>

/* How a model's scores become probabilities. */
typedef enum dia_score_kind {
    DIA_SCORES_UNKNOWN,
    DIA_SCORES_GIVEN, /* They are such already. */
    DIA_SCORES_SIGMOID,
    DIA_SCORES_SOFTMAX,
    DIA_SCORES_NUMBERED /* One channel holds the number of the best class. */
} dia_score_kind;

/* Tells from an output's last nodes, and where those leave a doubt from its `values`, as [height, width, channels].
 * Without a model, the values alone tell. */
dia_score_kind dia_find_score_kind(const dia_model *model, size_t output, const dia_tensor *values, bool are_logits);

/* Whether the channels of each position are shares of a whole. */
bool dia_sums_to_one(const dia_tensor *values);

/* The probability of one class. Under DIA_SCORES_SOFTMAX that takes a pass over all. */
float dia_probability(const float *scores, int64_t count, int64_t index, dia_score_kind score_kind);

/* Through a double, which gives the same bits with any C library. */
static inline float dia_exp_float(float x) {
    return (float)exp((double)x);
}

#endif
