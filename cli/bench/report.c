#include "bench/bench.h"
#include "common/command.h"
#include "common/shapes.h"
#include "common/steps.h"
#include "common/table.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static double ratio(double amount, double whole) {
    return whole > 0 ? amount / whole : 0;
}

static void print_steps(const measurement *result) {
    size_t count = dia_session_step_count(result->session);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += result->step_medians[i];
    table rows = {"rrrrrrrllll"};
    table_add_headings(&rows, "ms\tshare\tGFLOP/s\tpeak\tGB/s\tcopy\ttasks\t" STEP_HEADINGS);
    for (size_t i = 0; i < count; i++) {
        const dia_step_info *step = dia_session_step(result->session, i);
        double seconds = result->step_medians[i];
        table_add(&rows, "%.3f", seconds * 1e3);
        table_add(&rows, "%.1f%%", ratio(seconds, total) * 100);
        table_add(&rows, "%.1f", ratio(step->flops, seconds) / 1e9);
        table_add(&rows, "%.0f%%", ratio(step->flops, seconds * result->peak_flops) * 100);
        table_add(&rows, "%.1f", ratio(step->bytes, seconds) / 1e9);
        table_add(&rows, "%.0f%%", ratio(step->bytes, seconds * result->copy_bytes) * 100);
        table_add(&rows, "%" PRId64, step->tasks);
        add_step_cells(&rows, step);
    }
    table_print(&rows);
    putchar('\n');
}

void print_measurement(const measurement *result) {
    if (result->step_medians)
        print_steps(result);
    const dia_gpu_info *gpu = dia_model_gpu(result->model);
    print_line(stdout, "%s (%s, threads: %d, precision: %s)", result->path, gpu ? gpu->name : dia_kernel_set(NULL),
               dia_model_threads(result->model), common_model_options().precision);
    for (size_t i = 0; result->inputs[i]; i++)
        print_line(stdout, "  input %s: %s", dia_model_input(result->model, i)->name, shape_of(result->inputs[i]).text);
    double flops = total_flops(result->session);
    printf("  load %.2f ms, plan %.2f ms, first run %.2f ms, peak memory %.2f MB\n", result->load * 1e3,
           result->plan * 1e3, result->first_run * 1e3, (double)dia_session_peak_memory(result->session) / 1e6);
    printf("  median %.3f ms of %zu runs (%.3f to %.3f), %.3g GFLOP at %.1f GFLOP/s\n", result->median * 1e3,
           result->runs, result->fastest * 1e3, result->slowest * 1e3, flops / 1e9, ratio(flops, result->median) / 1e9);
    if (result->step_medians)
        printf("  this machine: peak %.1f GFLOP/s, copy %.1f GB/s\n", result->peak_flops / 1e9,
               result->copy_bytes / 1e9);
}

/* JSON holds only UTF-8, which a name need not be. */
static json_t *json_name(const char *name) {
    json_t *string = json_string(name);
    if (!string) {
        char *text = checked(strdup(name));
        make_printable(text);
        string = json_string(text);
        free(text);
    }
    return string;
}

static json_t *json_shape(const dia_tensor *tensor) {
    json_t *sizes = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(sizes, json_integer(tensor->shape[axis]));
    return sizes;
}

static json_t *json_inputs(const measurement *result) {
    json_t *inputs = json_array();
    for (size_t i = 0; result->inputs[i]; i++)
        json_array_append_new(inputs, json_pack("{so so}", "name", json_name(dia_model_input(result->model, i)->name),
                                                "shape", json_shape(result->inputs[i])));
    return inputs;
}

static json_t *json_steps(const measurement *result) {
    json_t *steps = json_array();
    for (size_t i = 0; i < dia_session_step_count(result->session); i++) {
        const dia_step_info *step = dia_session_step(result->session, i);
        json_t *entry = json_pack("{so ss ss ss ss so sf sf sI sf ss?}", "name", json_name(step->name), "op", step->op,
                                  "fused", step->fused, "backend", step->backend, "kernel", step->kernel, "shape",
                                  json_shape(&step->output), "flops", step->flops, "bytes", step->bytes, "tasks",
                                  (json_int_t)step->tasks, "seconds", result->step_medians[i], "reason", step->reason);
        json_array_append_new(steps, checked(entry));
    }
    return steps;
}

void print_measurement_json(const measurement *result) {
    json_t *root = checked(json_object());
    json_object_set_new(root, "model", json_name(result->path));
    json_object_set_new(root, "instruction_set", json_string(dia_instruction_set(NULL)));
    json_object_set_new(root, "precision", json_string(common_model_options().precision));
    if (dia_model_gpu(result->model))
        json_object_set_new(root, "gpu", json_name(dia_model_gpu(result->model)->name));
    json_object_set_new(root, "threads", json_integer(dia_model_threads(result->model)));
    json_object_set_new(root, "inputs", json_inputs(result));
    json_object_set_new(root, "flops", json_real(total_flops(result->session)));
    json_object_set_new(root, "peak_memory", json_integer((json_int_t)dia_session_peak_memory(result->session)));
    json_object_set_new(root, "load_seconds", json_real(result->load));
    json_object_set_new(root, "plan_seconds", json_real(result->plan));
    json_object_set_new(root, "first_run_seconds", json_real(result->first_run));
    json_object_set_new(root, "runs", json_integer((json_int_t)result->runs));
    json_object_set_new(root, "min_seconds", json_real(result->fastest));
    json_object_set_new(root, "median_seconds", json_real(result->median));
    json_object_set_new(root, "max_seconds", json_real(result->slowest));
    if (result->step_medians) {
        json_object_set_new(root, "peak_flops_per_second", json_real(result->peak_flops));
        json_object_set_new(root, "copy_bytes_per_second", json_real(result->copy_bytes));
        json_object_set_new(root, "steps", json_steps(result));
    }
    json_dumpf(root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(root);
}
