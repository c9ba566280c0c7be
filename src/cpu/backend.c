#include "cpu/backend.h"

#include "base/memory.h"
#include "cpu/barrier.h"

typedef struct cpu_device {
    dia_device base;
    const dia_kernels *kernels; /* NULL on the reference back end */
} cpu_device;

static dia_status open_with(const dia_backend *backend, const dia_kernels *kernels, const dia_model_options *options,
                            dia_device **device, dia_error *error) {
    cpu_device *own = dia_alloc(options->allocator, sizeof *own);
    if (!own)
        return dia_fail_memory(error);
    *own = (cpu_device){{backend, &own->base}, kernels};
    *device = &own->base;
    return DIA_OK;
}

static dia_status open_tuned(const dia_model_options *options, dia_device **device, dia_error *error) {
    const dia_kernels *kernels;
    DIA_TRY(dia_choose_kernels(&kernels, error));
    return open_with(&dia_cpu_backend, kernels, options, device, error);
}

static dia_status open_reference(const dia_model_options *options, dia_device **device, dia_error *error) {
    return open_with(&dia_reference_backend, NULL, options, device, error);
}

static void close_device(dia_device *device) {
    dia_free(device);
}

static void admit_all(dia_graph *graph, bool is_training) {
    graph->is_tuned = true;
    graph->is_cpu_inference = !is_training;
}

dia_cpu_target dia_cpu_target_of(const dia_device *host, const dia_target *target) {
    return (dia_cpu_target){.kernels = ((const cpu_device *)host)->kernels,
                            .pool = target->pool,
                            .weight_cache = target->weight_cache,
                            .inputs = target->inputs,
                            .early_outputs = target->early_outputs,
                            .avoids_winograd = target->avoids_winograd,
                            .is_fast = target->is_fast,
                            .is_tight = target->is_tight};
}

static void describe_for_training(dia_graph *graph, const dia_cpu_program *code, dia_program *program) {
    int *output_steps = dia_graph_check(graph, DIA_NEW(&graph->arena, int, graph->output_count));
    dia_barrier *barriers = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_barrier, code->step_count));
    for (int s = 0; output_steps && barriers && s < code->step_count; s++) {
        const dia_cpu_step *step = &code->steps[s];
        barriers[s] = dia_barrier_at(step);
        for (int i = 0; i < step->address_count; i++)
            if (step->addresses[i].home == DIA_IN_OUTPUT)
                output_steps[step->addresses[i].index] = s + 1;
    }
    program->early_steps = code->early_steps;
    program->output_steps = output_steps;
    program->barriers = barriers;
}

void dia_describe_cpu_program(dia_graph *graph, const dia_cpu_program *code, dia_program *program) {
    if (!code)
        return;
    *program = (dia_program){program->device, code, code->infos, code->step_count, code->workspace_bytes};
    describe_for_training(graph, code, program);
}

static void compile(dia_device *device, dia_graph *graph, const dia_target *target, dia_program *program) {
    dia_cpu_target cpu = dia_cpu_target_of(device, target);
    if (graph->is_cpu_inference)
        dia_cpu_band(graph, &cpu, dia_cpu_own_cache(cpu.kernels));
    dia_describe_cpu_program(graph, dia_cpu_compile(graph, &cpu), program);
}

static dia_status run(const dia_program *program, const dia_job *job, int first, int end, dia_error *error) {
    return dia_cpu_run_part(program->code, job, first, end, error);
}

const dia_backend dia_cpu_backend = {
    "cpu", true, true, open_tuned, close_device, admit_all, compile, run, .run_eagerly = dia_cpu_run_eagerly};
const dia_backend dia_reference_backend = {"reference", false, true, open_reference, close_device, NULL, compile, run};
