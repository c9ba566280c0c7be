#ifndef CLI_BENCH_BENCH_H
#define CLI_BENCH_BENCH_H

#include <diabolo/session.h>

/* What `bench` measured. Times are in seconds. */
typedef struct measurement {
    const char *path;
    dia_model *model;
    dia_session *session;
    dia_tensor **inputs;
    double load, plan, first_run;
    size_t runs;
    double fastest, median, slowest;
    double *step_medians;          /* NULL without --profile. */
    double peak_flops, copy_bytes; /* The machine's limits, each second; only with --profile. */
} measurement;

void print_measurement(const measurement *result);
void print_measurement_json(const measurement *result);

#endif
