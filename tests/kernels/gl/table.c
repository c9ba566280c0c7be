#include "gl/table.h"

#include "base/memory.h"
#include "cpu/lowering.h"
#include "gl/program.h"
#include "gl/split.h"
#include "passes/passes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 24, FORCED_LIMIT = 256, TINY_EVERY = 8 };

static dia_gl_device *device;
static int steps_until_loss = -1, split_steps;
static bool is_lost, starves;

/* Software renderers never lose a context, so the linker routes the back end's question through here. */
bool __real_dia_gl_context_is_lost(dia_gl_context *context);
bool __wrap_dia_gl_context_is_lost(dia_gl_context *context);

bool __wrap_dia_gl_context_is_lost(dia_gl_context *context) {
    return is_lost || __real_dia_gl_context_is_lost(context);
}

void lose_context_after(int steps) {
    steps_until_loss = steps;
}

static bool lose_in_time(void *user, size_t done, size_t total) {
    (void)user;
    (void)total;
    is_lost |= done == (size_t)steps_until_loss;
    return true;
}

int count_split_steps(void) {
    return split_steps;
}

static void close_device(void) {
    dia_gl_device_free(device);
}

static void open_device(void) {
    dia_error error;
    if (dia_gl_device_new(&(dia_model_options){0}, &device, &error) != DIA_OK) {
        printf("FAILED: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
    printf("testing  %s\n", device->info.name);
    atexit(close_device);
}

static bool must_have_shader(const dia_operator *op) {
    static const char NAMES[] =
        " AveragePool BatchNormalization Clip Concat Conv ConvTranspose Elementwise Gemm GlobalAveragePool "
        "GlobalMaxPool"
        " GroupNormalization InstanceNormalization LayerNormalization LogSoftmax MatMul Max MaxPool Mean Min Pad "
        "ReduceL1"
        " ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Resize Softmax Sum Tile ";
    char word[64];
    snprintf(word, sizeof word, " %s ", op->name);
    return op->view || op->link || strstr(NAMES, word);
}

static bool is_plain_float(const dia_value *value) {
    return !value || (value->tensor.dtype == DIA_F32 && dia_tensor_count(&value->tensor));
}

static bool must_run_on_gpu(const dia_node *node) {
    bool must = must_have_shader(node->op);
    for (int i = 0; i < node->input_count; i++)
        must &= is_plain_float(node->inputs[i]) || (i < 32 && node->op->shape_inputs >> i & 1);
    for (int i = 0; i < node->output_count; i++)
        must &= is_plain_float(node->outputs[i]) || !node->outputs[i]->uses;
    for (int i = 0; node->fusion && i < node->fusion->chain.link_count; i++)
        must &= node->fusion->chain.links[i].function < DIA_FN_FIRST_GRADIENT ||
                !dia_is_binary(node->fusion->chain.links[i].function);
    return must;
}

static void check_placement(const dia_gpu_split *split, const expectation *expected, bool is_tiny) {
    bool has_reason = !expected->reason;
    for (int n = 0; n < split->graph->node_count; n++) {
        const char *reason = split->gpu->reasons[n];
        bool is_expected = reason && ((expected->reason && strstr(reason, expected->reason)) ||
                                      (is_tiny && strstr(reason, "too large for the GPU")));
        has_reason |= is_expected;
        expect(!reason || is_expected || !must_run_on_gpu(split->graph->nodes[n]), "%s runs on the CPU: %s",
               split->graph->nodes[n]->op->name, reason);
    }
    expect(has_reason, "no node runs on the CPU because \"%s\"", expected->reason);
    for (int i = 0; i < split->step_count; i++)
        expect((split->infos[i].reason == NULL) == !strcmp(split->infos[i].backend, "gl"),
               "step %d has the wrong reason", i);
}

static dia_status run(const dia_gpu_split *split, const dia_tensor *inputs, dia_tensor *results, dia_error *error) {
    void *input_data[MAX_TENSORS], *output_data[MAX_TENSORS];
    for (int i = 0; i < split->graph->input_count; i++)
        input_data[i] = inputs[i].data;
    for (int i = 0; i < split->graph->output_count; i++) {
        results[i] = split->graph->outputs[i]->tensor;
        output_data[i] = results[i].data = guarded_bytes(dia_tensor_bytes(&results[i]));
    }
    void *workspace = guarded_bytes((size_t)dia_round_up((int64_t)split->workspace_bytes, DIA_ALIGNMENT));
    return dia_split_run(split, &(dia_job){workspace, input_data, output_data, .on_progress = lose_in_time}, error);
}

static void check_runs(const dia_gpu_split *split, const expectation *expected, const dia_tensor *inputs,
                       const dia_tensor *right) {
    dia_tensor first[MAX_TENSORS] = {0}, second[MAX_TENSORS] = {0};
    dia_error error = {0};
    if (steps_until_loss >= 0) {
        expect(run(split, inputs, first, &error) == DIA_ERROR_DEVICE && strstr(error.message, "context was lost"),
               "the loss gave \"%s\"", error.message);
        is_lost = false;
        steps_until_loss = -1;
    }
    dia_status status = run(split, inputs, first, &error);
    if (expected->error) {
        expect(status != DIA_OK && strstr(error.message, expected->error), "the error is \"%s\", expected \"%s\"",
               error.message, expected->error);
        return;
    }
    dia_gpu_info before = device->info;
    if (!expect(status == DIA_OK && run(split, inputs, second, &error) == DIA_OK, "%s", error.message))
        return;
    expect(device->info.programs_compiled == before.programs_compiled, "the second run compiled a program");
    expect(device->info.weights_uploaded == before.weights_uploaded, "the second run uploaded a weight");
    for (int i = 0; i < split->graph->output_count; i++) {
        expect_result(&first[i], &right[i], expected);
        expect_same_bytes(second[i].data, first[i].data, dia_tensor_bytes(&first[i]));
    }
}

/* Under a forced limit the inputs also come with their channels last. */
static void check_within(const dia_graph *source, const expectation *expected, const dia_tensor *inputs,
                         const dia_tensor *right, dia_gl_limits limits) {
    char words[80];
    snprintf(words, sizeof words, "gl, textures to %d, %d lanes", limits.side, limits.lanes);
    name_variant(words);
    const void *mark = guard_mark();
    dia_tensor types[MAX_TENSORS], placed[MAX_TENSORS];
    for (int i = 0; i < source->input_count; i++) {
        placed[i] = types[i] = source->inputs[i]->tensor;
        placed[i].data = guarded_bytes(dia_tensor_bytes(&placed[i]));
        if (limits.side <= FORCED_LIMIT && placed[i].rank >= 3)
            dia_make_dense(&placed[i], dia_channels_last(placed[i].rank));
        dia_convert(&placed[i], &inputs[i]);
    }
    dia_graph *graph = dia_graph_new(NULL, NULL);
    if (!expect(graph, "out of memory"))
        return;
    dia_specialise(graph, source, types, NULL);
    dia_optimise(graph, NULL);
    const dia_gpu_split *split =
        dia_split_compile(graph, &(dia_gl_target){device, limits, placed}, &(dia_cpu_target){tested_kernels(0)});
    if (split) {
        check_placement(split, expected, limits.side < FORCED_LIMIT);
        check_runs(split, expected, placed, right);
        for (int i = 0; limits.side == FORCED_LIMIT && i < split->gpu->step_count; i++)
            split_steps += split->gpu->infos[i].tasks > 1;
    } else {
        expect(expected->error && strstr(graph->error.message, expected->error), "%s", graph->error.message);
    }
    dia_split_release(split);
    dia_graph_free(graph);
    release_guarded(mark);
}

void starve_planning(void) {
    starves = true;
}

static void *allocate_some(void *left, size_t bytes) {
    return (*(int64_t *)left)-- > 0 ? malloc(bytes) : NULL;
}

static void release(void *user, void *block) {
    (void)user;
    free(block);
}

static void check_starved(const dia_graph *source) {
    dia_tensor types[MAX_TENSORS];
    for (int i = 0; i < source->input_count; i++)
        types[i] = source->inputs[i]->tensor;
    const dia_gpu_split *split = NULL;
    for (int64_t allowed = 0; !split && expect(allowed < 10000, "planning never succeeds"); allowed++) {
        int64_t left = INT64_MAX;
        dia_graph *graph = dia_graph_new(&(dia_allocator){allocate_some, release, &left}, NULL);
        if (!expect(graph, "out of memory"))
            return;
        dia_specialise(graph, source, types, NULL);
        dia_optimise(graph, NULL);
        left = allowed;
        split = dia_split_compile(graph, &(dia_gl_target){device, device->abilities.limits, types},
                                  &(dia_cpu_target){tested_kernels(0)});
        expect(split ? allowed > 0 : graph->status == DIA_ERROR_MEMORY, "after %d allocations: %s", (int)allowed,
               graph->error.message);
        dia_split_release(split);
        dia_graph_free(graph);
    }
    for (const dia_gl_weight *weight = device->cache.weights; weight; weight = weight->next)
        expect(!weight->owners, "a weight is still owned");
}

void check_on_gl(const dia_graph *graph, const expectation *expected, const dia_tensor *inputs,
                 const dia_tensor *right) {
    static int turn;
    if (!device)
        open_device();
    dia_gl_limits own = device->abilities.limits;
    if (starves)
        check_starved(graph);
    starves = false;
    split_steps = 0;
    check_within(graph, expected, inputs, right, own);
    check_within(graph, expected, inputs, right, (dia_gl_limits){FORCED_LIMIT, FORCED_LIMIT, own.lanes});
    if (turn++ % TINY_EVERY == 0)
        check_within(graph, expected, inputs, right,
                     (dia_gl_limits){32, own.layers, (int)dia_min(own.lanes, 1 << turn / TINY_EVERY % 3)});
}
