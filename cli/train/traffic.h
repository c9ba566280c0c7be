#ifndef CLI_TRAIN_TRAFFIC_H
#define CLI_TRAIN_TRAFFIC_H

#include <diabolo/ranks.h>

/* What the steps of training exchange with other ranks, and how long they take. It starts zeroed. */
typedef struct traffic_meter {
    dia_traffic seen, steps; /* The count at the latest report, and the part of it that steps caused. */
    double time, seconds;    /* Likewise. */
    int64_t step_count;
} traffic_meter;

/* At each report. The first is left out, since it includes the checks and the planning. */
void meter_traffic(traffic_meter *self, bool is_step);

/* Prints the means of a step, if there are other ranks. */
void print_traffic(const traffic_meter *self);

#endif
