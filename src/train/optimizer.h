#ifndef DIA_TRAIN_OPTIMIZER_H
#define DIA_TRAIN_OPTIMIZER_H

#include "base/arena.h"
#include "graph/descent.h"
#include "graph/graph.h"

#include <diabolo/optimizer.h>
#include <diabolo/pool.h>

/* What an optimiser remembers of one variable. The moments are NULL until it is first updated. */
typedef struct dia_moments {
    int64_t count, steps;
    float *values[2];
    bool is_fresh; /* it learns at `fresh_factor` times the rate */
    bool has_rate; /* or at `rate`, which was set while the optimiser's own was `rate_of_others` */
    double rate, rate_of_others;
} dia_moments;

struct dia_optimizer {
    dia_optimizer_options options;
    int64_t steps;
    bool is_serving;
    dia_moments *moments; /* by variable; NULL before its first trainer */
    int variable_count;
};

/* Starts to serve a trainer of `model`, whose variables must have the sizes of any that it served before. */
dia_status dia_optimizer_serve(dia_optimizer *optimizer, dia_model *model, dia_error *error);

/* 0 for plain SGD, 1 with momentum, and 2 for Adam. */
int dia_moment_count(const dia_optimizer *optimizer);

/* Gives `moments` zeros where it has no values yet. */
dia_status dia_reserve_moments(const dia_optimizer *optimizer, dia_moments *moments, const dia_allocator *allocator,
                               dia_error *error);

/* For an optimiser that serves this model, and has made no update. */
dia_status dia_replace_options(dia_optimizer *optimizer, const dia_optimizer_options *given, dia_model *model,
                               dia_error *error);

dia_status dia_check_rate(double rate, dia_error *error);

/* The rule of a variable's next update. */
dia_descent dia_next_descent(const dia_optimizer *optimizer, const dia_moments *moments);

#endif
