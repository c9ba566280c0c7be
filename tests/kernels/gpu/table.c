#include "gpu/table.h"

#include "base/memory.h"
#include "gpu/program.h"
#include "passes/passes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 24, WEAK_EVERY = 3, LEAST_PAGE = 64 << 10 };

static dia_gpu_device *device, *weak_device;
static const char *hardware_kernel;

static void close_devices(void) {
    dia_close_device(&device->base);
    dia_close_device(&weak_device->base);
}

static dia_gpu_device *open_device(void) {
    dia_error error;
    dia_device *opened;
    if (dia_gpu_backend.open(&(dia_model_options){0}, &opened, &error) != DIA_OK) {
        printf("FAILED: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
    return (dia_gpu_device *)opened;
}

/* These may leave a node to the CPU only for its types, for an empty tensor, or as a case expects. */
static bool must_have_shader(const char *op) {
    static const char NAMES[] =
        " Concat Elementwise"
        /* Products */
        " Conv ConvTranspose ConvWeightGradient Gemm MatMul"
        /* Normalisations, reductions and attention */
        " ArgMax ArgMin Attention AttentionGradient BatchNormalization GlobalAveragePool"
        " GlobalMaxPool GroupNormalization InstanceNormalization LayerNormalization LogSoftmax"
        " LpNormalization LRN Moments NormGradient ReduceL1 ReduceL2 ReduceMax ReduceMean"
        " ReduceMin ReduceProd ReduceSum ReduceSumSquare RMSNormalization Softmax"
        " SoftmaxGradient"
        /* Moves, pooling and the rest */
        " Abs Acos Acosh Add And Asin Asinh Atanh AveragePool Cast Cosh DequantizeLinear QuantizeLinear Col2Im "
        "Col2ImGradient CumProd CumSum DFT Dropout Equal"
        " Expand Gather GatherElements GatherND Greater GreaterOrEqual GridSample"
        " GridSampleGradient IsNaN Less LessOrEqual Max MaxPool MaxPoolGradient Mean Min Mul Neg"
        " NormalDraws Not Or Pad Resize STFT ScatterElements ScatterND SeparableGradient Sinh"
        " Sub Sum Tan Tile Trilu UniformDraws Where Xor"
        /* Losses and updates */
        " ClipFactor Descent RunningStatistic ";
    char word[64];
    snprintf(word, sizeof word, " %s ", op);
    return strstr(NAMES, word);
}

static void check_placement(const dia_program *program, const expectation *expected, bool is_weak) {
    for (const dia_step_info *step = program->steps; step < program->steps + program->step_count; step++) {
        const char *reason = step->reason;
        expect(!reason == !strcmp(step->backend, "gpu"), "%s has the wrong reason", step->op);
        bool is_excused = !reason || strstr(reason, "only float32") || strstr(reason, "empty tensor") ||
                          strstr(reason, "the host") || strstr(reason, "bfloat16") ||
                          (is_weak && strstr(reason, "bindings")) ||
                          (expected->gpu_reason && strstr(reason, expected->gpu_reason));
        expect(is_excused || !must_have_shader(step->op), "%s runs on the CPU: %s", step->op, reason);
    }
}

static bool has_kernel(const dia_program *program, const char *words) {
    bool has = false;
    for (int i = 0; i < program->step_count; i++)
        has |= strstr(program->steps[i].kernel, words) != NULL;
    return has;
}

static dia_status run(const dia_graph *graph, const dia_program *program, const dia_tensor *inputs, dia_tensor *results,
                      dia_error *error) {
    void *input_data[MAX_TENSORS], *output_data[MAX_TENSORS];
    for (int i = 0; i < graph->input_count; i++)
        input_data[i] = inputs[i].data;
    for (int i = 0; i < graph->output_count; i++) {
        results[i] = graph->outputs[i]->tensor;
        output_data[i] = results[i].data = guarded_bytes(dia_tensor_bytes(&results[i]));
    }
    void *workspace = guarded_bytes((size_t)dia_round_up((int64_t)program->workspace_bytes, DIA_ALIGNMENT));
    return dia_run_program(program, &(dia_job){workspace, input_data, output_data}, error);
}

static void check_runs(const dia_graph *graph, const dia_program *program, const expectation *expected,
                       const dia_tensor *inputs, const dia_tensor *right) {
    dia_tensor first[MAX_TENSORS] = {0}, second[MAX_TENSORS] = {0};
    dia_error error = {0};
    dia_status status = run(graph, program, inputs, first, &error);
    if (expected->error) {
        expect(status != DIA_OK && strstr(error.message, expected->error), "the error is \"%s\", expected \"%s\"",
               error.message, expected->error);
        return;
    }
    const dia_gpu_info *info = program->device->gpu, before = *info;
    if (!expect(status == DIA_OK && run(graph, program, inputs, second, &error) == DIA_OK, "%s", error.message))
        return;
    expect(info->programs_compiled == before.programs_compiled, "the second run compiled a shader");
    expect(info->weights_uploaded == before.weights_uploaded, "the second run uploaded a weight");
    for (int i = 0; i < graph->output_count; i++) {
        expect_result(&first[i], &right[i], expected);
        expect_same_bytes(second[i].data, first[i].data, dia_tensor_bytes(&first[i]));
    }
}

static void check_on(dia_gpu_device *gpu, const dia_graph *source, const expectation *expected,
                     const dia_tensor *inputs, const dia_tensor *right, bool has_channels_last) {
    char words[80];
    snprintf(words, sizeof words, "%s gpu, %s", gpu == device ? "the" : "a weak",
             has_channels_last ? "channels last" : "ONNX's layout");
    name_variant(words);
    const void *mark = guard_mark();
    dia_tensor types[MAX_TENSORS], placed[MAX_TENSORS];
    for (int i = 0; i < source->input_count; i++) {
        placed[i] = types[i] = source->inputs[i]->tensor;
        placed[i].data = guarded_bytes(dia_tensor_bytes(&placed[i]));
        if (has_channels_last && placed[i].rank >= 3)
            dia_make_dense(&placed[i], dia_channels_last(placed[i].rank));
        dia_convert(&placed[i], &inputs[i]);
    }
    dia_graph *graph = dia_graph_new(NULL, NULL);
    if (!expect(graph, "out of memory"))
        return;
    dia_admit(&gpu->base, graph, false);
    dia_specialise(graph, source, types, NULL);
    dia_optimise(graph, NULL);
    const dia_program *program =
        dia_compile(&gpu->base, graph, &(dia_target){.inputs = placed, .is_fast = expected->is_fast});
    if (program) {
        check_placement(program, expected, gpu == weak_device);
        if (hardware_kernel && gpu == weak_device && gpu->abilities.has_f16 && gpu->abilities.has_subgroups)
            expect(has_kernel(program, hardware_kernel), "no step runs \"%s\"", hardware_kernel);
        check_runs(graph, program, expected, placed, right);
    } else {
        expect(expected->error && strstr(graph->error.message, expected->error), "%s", graph->error.message);
    }
    dia_release_program(program);
    dia_graph_free(graph);
    release_guarded(mark);
}

static void weaken_for(const dia_graph *graph) {
    int64_t largest = 0, page = LEAST_PAGE;
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        const dia_value *value = i < graph->input_count ? graph->inputs[i] : graph->outputs[i - graph->input_count];
        largest = dia_max(largest, (int64_t)dia_tensor_bytes(&value->tensor));
    }
    while (2 * page < largest)
        page *= 2;
    dia_gpu_memory_clear(weak_device, &weak_device->memory);
    weak_device->abilities =
        (dia_gpu_abilities){.page_bytes = page, 8, 16 << 10, 256, .is_software = !device->abilities.is_software};
}

void check_on_gpu(const dia_graph *graph, const expectation *expected, const dia_tensor *inputs,
                  const dia_tensor *right) {
    static int turn;
    if (!device) {
        device = open_device();
        weak_device = open_device();
        printf("testing  %s\n", device->info.name);
        atexit(close_devices);
    }
    check_on(device, graph, expected, inputs, right, turn % 2);
    if (hardware_kernel) {
        dia_gpu_memory_clear(weak_device, &weak_device->memory);
        weak_device->abilities = device->abilities;
        weak_device->abilities.is_software = false;
        check_on(weak_device, graph, expected, inputs, right, true);
    } else if (turn % WEAK_EVERY == 0) {
        weaken_for(graph);
        check_on(weak_device, graph, expected, inputs, right, turn % 2 == 0);
    }
    turn++;
}

void check_as_hardware(dia_graph *graph, const char *kernel, const expectation *expected) {
    hardware_kernel = kernel;
    check_graph(graph, expected);
    hardware_kernel = NULL;
}
