#include "bench/bench.h"

#include "common/clock.h"
#include "common/command.h"
#include "common/shapes.h"
#include "common/tensors.h"

#include <stdlib.h>

enum { LEAST_RUNS = 3, MOST_RUNS = 1 << 20, MOST_PROFILED_RUNS = 200 };

static double duration = 1;
static int wants_profile, wants_json;

/* Floats are uniform in [0, 1), the same each time. Other types stay zero, which is a valid index. */
static dia_tensor *make_input(const dia_tensor *like, dia_error *error) {
    if (!is_float(like->dtype))
        return dia_tensor_new(like->dtype, like->rank, like->shape, error);
    dia_tensor *noise = dia_tensor_new(DIA_F32, like->rank, like->shape, error);
    if (!noise)
        return NULL;
    uint32_t state = 1;
    for (int64_t i = 0, count = dia_tensor_count(noise); i < count; i++)
        ((float *)noise->data)[i] = (float)((state = state * 1664525 + 1013904223) >> 8) * 0x1p-24f;
    dia_tensor *input = converted(noise, like->dtype, error);
    dia_tensor_free(noise);
    return input;
}

static bool bind_inputs(measurement *result, dia_error *error) {
    size_t count = dia_model_input_count(result->model);
    result->inputs = checked(calloc(count + 1, sizeof(dia_tensor *)));
    media *chosen = choose_inputs(result->model, error);
    bool ok = chosen != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        const dia_tensor *like = &chosen[i].view;
        result->inputs[i] = chosen[i].storage ? converted(like, like->dtype, error) : make_input(like, error);
        ok = result->inputs[i] &&
             bind_chosen(result->session, dia_model_input(result->model, i), result->inputs[i], error);
    }
    free_inputs(result->model, chosen);
    return ok;
}

static bool time_call(dia_status (*call)(dia_session *, dia_error *), dia_session *session, double *seconds,
                      dia_error *error) {
    double start = seconds_now();
    dia_status status = call(session, error);
    *seconds = seconds_now() - start;
    return status == DIA_OK;
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* Leaves `times` sorted. */
static double median_of(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static bool wants_another_run(size_t runs, size_t most, double deadline) {
    return runs < LEAST_RUNS || (runs < most && seconds_now() < deadline);
}

static bool time_runs(measurement *result, double seconds, dia_error *error) {
    double *times = checked(calloc(MOST_RUNS, sizeof *times));
    double deadline = seconds_now() + seconds;
    bool ok = true;
    do
        ok = time_call(dia_session_run, result->session, &times[result->runs++], error);
    while (ok && wants_another_run(result->runs, MOST_RUNS, deadline));
    result->median = median_of(times, result->runs);
    result->fastest = times[0];
    result->slowest = times[result->runs - 1];
    free(times);
    return ok;
}

/* Random numbers may decide the steps. The medians are over the last runs, as far back as they have as many. */
static bool time_steps(measurement *result, double seconds, dia_error *error) {
    size_t steps = 0, runs = 0, all_runs = 0;
    double(*times)[MOST_PROFILED_RUNS] = NULL;
    double deadline = seconds_now() + seconds;
    bool ok = true;
    do {
        ok = dia_session_profile(result->session, error) == DIA_OK;
        if (!times || dia_session_step_count(result->session) != steps) {
            steps = dia_session_step_count(result->session);
            runs = 0;
            times = resize_array(times, steps + 1, sizeof *times);
        }
        for (size_t i = 0; i < steps; i++)
            times[i][runs] = dia_session_step(result->session, i)->seconds;
        runs++;
    } while (ok && wants_another_run(++all_runs, MOST_PROFILED_RUNS, deadline));
    result->step_medians = checked(calloc(steps + 1, sizeof(double)));
    for (size_t i = 0; i < steps; i++)
        result->step_medians[i] = median_of(times[i], runs);
    free(times);
    return ok;
}

static bool measure_limits(measurement *result, dia_error *error) {
    dia_pool *pool = dia_pool_new(dia_model_threads(result->model), error);
    bool ok = pool && dia_pool_measure(pool, &result->peak_flops, &result->copy_bytes, error) == DIA_OK;
    dia_pool_free(pool);
    return ok;
}

static bool measure(measurement *result, dia_error *error) {
    double start = seconds_now();
    result->model = load_model(result->path, error);
    result->session = result->model ? dia_session_new(result->model, error) : NULL;
    result->load = seconds_now() - start;
    double share = wants_profile ? duration / 2 : duration;
    return result->session && bind_inputs(result, error) &&
           time_call(dia_session_plan, result->session, &result->plan, error) &&
           time_call(dia_session_run, result->session, &result->first_run, error) && time_runs(result, share, error) &&
           (!wants_profile || (time_steps(result, share, error) && measure_limits(result, error)));
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!check_shape_options(&error))
        return report_usage(&bench_command, error.message);
    if (!(duration >= 0))
        return report_usage(&bench_command, "--seconds must not be negative");

    measurement result = {.path = operands[0]};
    bool ok = measure(&result, &error);
    if (ok)
        (wants_json ? print_measurement_json : print_measurement)(&result);
    dia_session_free(result.session);
    for (size_t i = 0; result.inputs && result.inputs[i]; i++)
        dia_tensor_free(result.inputs[i]);
    dia_model_free(result.model);
    free(result.inputs);
    free(result.step_medians);
    return ok ? EXIT_SUCCESS : report(&error);
}

static struct poptOption options[] = {
    {"seconds", 0, POPT_ARG_DOUBLE, &duration, 0, "how long to measure, in at least three runs (default: 1)", "X"},
    {"profile", 0, POPT_ARG_NONE, &wants_profile, 0, "also time each step"},
    {"json", 0, POPT_ARG_NONE, &wants_json, 0, "print JSON"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, shape_options},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, seed_option},
    POPT_TABLEEND};

const command bench_command = {
    .name = "bench",
    .summary = "Time a model on random inputs",
    .operands = "MODEL",
    .examples = "  diabolo bench unet.onnx --shape input=1x3x256x256 --profile\n"
                "  diabolo bench unet.onnx --threads 1 --seconds 5 --json\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = options,
    .execute = execute,
};
