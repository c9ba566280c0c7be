#ifndef DIA_IMAGE_ODDS_H
#define DIA_IMAGE_ODDS_H

#include "image/view.h"

#include <math.h>

/* How a model's scores become probabilities. */
typedef enum dia_odds {
    DIA_ODDS_UNKNOWN,
    DIA_ODDS_GIVEN, /* They are such already. */
    DIA_ODDS_SIGMOID,
    DIA_ODDS_SOFTMAX,
    DIA_ODDS_NUMBERED /* One channel holds the number of the best class. */
} dia_odds;

/* Tells from an output's last nodes, and where those leave a doubt from its `values`, as [height, width, channels].
 * Without a model, the values alone tell. */
dia_odds dia_find_odds(const dia_model *model, size_t output, const dia_tensor *values, bool are_logits);

/* Whether the channels of each position are shares of a whole. */
bool dia_sums_to_one(const dia_tensor *values);

/* The probability of one class. Under DIA_ODDS_SOFTMAX that takes a pass over all. */
float dia_probability(const float *scores, int64_t count, int64_t index, dia_odds odds);

/* Through a double, which gives the same bits with any C library. */
static inline float dia_exp_float(float x) {
    return (float)exp((double)x);
}

#endif
