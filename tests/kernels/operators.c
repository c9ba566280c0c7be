#include "operators.h"

#include "base/memory.h"
#include "cpu/lowering.h"
#include "cpu/program.h"
#include "ops/conv.h"
#include "ops/tiled_attention.h"
#include "passes/passes.h"

#ifdef HAS_GL
#include "gl/table.h"
#endif

#ifdef HAS_GPU
#include "gpu/table.h"
#endif

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TENSORS = 24, GAP = 3 };

typedef enum layout { ONNX_ORDER, CHANNELS_LAST, WITH_GAPS, LAYOUTS } layout;

static dia_tensor inputs[MAX_TENSORS];

/* A harness that cannot go on has nothing more to say about the kernels. */
static void require(bool condition, const char *message) {
    expect(condition, "%s", message);
    if (!condition)
        exit(EXIT_FAILURE);
}

dia_graph *begin_graph(const char *format, ...) {
    char name[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    begin_case("%s", name);
    dia_graph *graph = dia_graph_new(NULL, NULL);
    require(graph, "out of memory");
    graph->is_specialised = true;
    return graph;
}

static dia_tensor guarded_like(const dia_tensor *like) {
    return dia_tensor_dense(like->dtype, like->rank, like->shape, guarded_bytes(dia_tensor_bytes(like)));
}

static dia_tensor random_tensor(dia_dtype dtype, int rank, const int64_t *shape) {
    dia_tensor tensor = dia_tensor_dense(dtype, rank, shape, NULL);
    tensor = guarded_like(&tensor);
    for (int64_t i = 0, count = dia_tensor_count(&tensor); i < count; i++)
        if (dia_is_float(dtype))
            dia_set_real(&tensor, i, random_real(-1, 1));
        else
            dia_set_int(&tensor, i,
                        dtype == DIA_BOOL ? random_int(0, 1) : random_int(dia_is_unsigned(dtype) ? 0 : -100, 100));
    return tensor;
}

dia_value *random_input(dia_graph *graph, dia_dtype dtype, int rank, const int64_t *shape) {
    require(graph->input_count < MAX_TENSORS, "too many inputs");
    inputs[graph->input_count] = random_tensor(dtype, rank, shape);
    return dia_graph_input(graph, "input", &inputs[graph->input_count]);
}

dia_value *random_constant(dia_graph *graph, dia_dtype dtype, int rank, const int64_t *shape) {
    dia_tensor tensor = random_tensor(dtype, rank, shape);
    return dia_graph_borrow(graph, "constant", &tensor);
}

const dia_tensor *elements_of(const dia_graph *graph, const dia_value *value) {
    require(value, graph->error.message);
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i] == value)
            return &inputs[i];
    return &value->tensor;
}

dia_value *float_list(dia_graph *graph, const float *values, int count) {
    dia_tensor list = dia_tensor_dense(DIA_F32, 1, (int64_t[]){count}, (void *)values);
    return dia_graph_constant(graph, DIA_F32, &list);
}

static bool has_channels(const dia_tensor *tensor, layout kind) {
    return kind != ONNX_ORDER && tensor->rank >= 3 && dia_tensor_count(tensor);
}

/* A guarded tensor like `like`. Its gaps come before each pixel's channels, and hold NaN. */
static dia_tensor laid_out(const dia_tensor *like, layout kind) {
    if (!has_channels(like, kind))
        return guarded_like(like);
    dia_tensor tensor = *like;
    int64_t gap = kind == WITH_GAPS ? GAP : 0;
    tensor.shape[1] += gap;
    tensor = guarded_like(&tensor);
    dia_make_dense(&tensor, dia_channels_last(tensor.rank));
    dia_narrow(&tensor, 1, gap, like->shape[1], 1);
    return tensor;
}

/* Makes an output leave as laid_out() has it, through a Concat that its producer may write into. */
static dia_value *leaving(dia_graph *graph, dia_value *value, layout kind) {
    if (!has_channels(&value->tensor, kind))
        return value;
    dia_tensor gap = value->tensor;
    if (kind == WITH_GAPS) {
        gap.shape[1] = GAP;
        gap = guarded_like(&gap);
        value = NODE(graph, concat, DIA_ATTRIBUTES(DIA_INT("axis", 1)), dia_graph_borrow(graph, "gap", &gap), value);
    }
    int64_t order[DIA_MAX_RANK];
    for (int i = 0; i < gap.rank; i++)
        order[i] = dia_channels_last(gap.rank)[i];
    return NODE(graph, transpose, DIA_ATTRIBUTES(DIA_INTS("perm", order, gap.rank)), value);
}

typedef struct trial {
    const dia_graph *source;
    const expectation *expected;
    const dia_kernels *kernels;
    dia_pool *pool;
    layout kind;
    const dia_tensor *inputs;
} trial;

/* Beyond the cache all is so slow that bands pay with any instruction set. */
static const double SLOW_BYTE_CYCLES = 2;

static const dia_cpu_program *compile(dia_graph *graph, const trial *t) {
    dia_tensor types[MAX_TENSORS];
    for (int i = 0; i < t->source->input_count; i++)
        types[i] = t->source->inputs[i]->tensor;
    graph->is_tuned = graph->is_cpu_inference = t->kernels;
    dia_specialise(graph, t->source, types, NULL);
    for (int i = 0; graph->status == DIA_OK && i < graph->output_count; i++)
        graph->outputs[i] = leaving(graph, graph->outputs[i], t->kind);
    dia_graph_tidy(graph);
    if (t->kernels)
        dia_optimise(graph, NULL);
    dia_cpu_target target = {t->kernels, t->pool, .inputs = t->inputs, .always_gathers = t->expected->always_gathers,
                             .is_fast = t->expected->is_fast};
    if (t->kernels && t->expected->cache_bytes)
        dia_cpu_band(graph, &target, (dia_cpu_cache){t->expected->cache_bytes, SLOW_BYTE_CYCLES});
    return dia_cpu_compile(graph, &target);
}

static void check_steps(const dia_cpu_program *program, const expectation *expected) {
    bool has_kernel = !expected->kernel, has_op = !expected->op, has_fused = !expected->fused;
    for (int i = 0; i < program->step_count; i++) {
        const dia_step_info *step = &program->infos[i];
        expect(expected->may_use_reference || strcmp(step->backend, "reference") != 0, "%s ran its reference kernel",
               step->op);
        has_kernel = has_kernel || strstr(step->kernel, expected->kernel);
        has_op = has_op || strstr(step->op, expected->op);
        has_fused = has_fused || strstr(step->fused, expected->fused);
    }
    expect(has_op, "no step has the operator \"%s\"", expected->op);
    expect(has_fused, "no step has fused \"%s\"", expected->fused);
    expect(has_kernel, "no step has the kernel \"%s\"", expected->kernel);
}

static dia_status run(const dia_cpu_program *program, const trial *t, const dia_tensor *results, dia_error *error) {
    void *input_data[MAX_TENSORS], *output_data[MAX_TENSORS];
    dia_tensor outputs[MAX_TENSORS];
    for (int i = 0; i < t->source->input_count; i++)
        input_data[i] = t->inputs[i].data;
    for (int i = 0; i < t->source->output_count; i++) {
        outputs[i] = laid_out(&results[i], t->kind);
        output_data[i] =
            dia_address(&outputs[i], t->kind == WITH_GAPS && has_channels(&results[i], t->kind) ? -GAP : 0);
    }
    void *workspace = guarded_bytes((size_t)dia_round_up((int64_t)program->workspace_bytes, DIA_ALIGNMENT));
    dia_job job = {workspace, input_data, output_data, t->pool};
    DIA_TRY(dia_cpu_run(program, &job, error));
    for (int i = 0; i < t->source->output_count; i++)
        dia_convert(&results[i], &outputs[i]);
    if (is_timing() && t->expected->is_timed && t->kernels && !t->pool && t->kind != WITH_GAPS)
        TIME(dia_tensor_count(results), "element", dia_cpu_run(program, &job, NULL));
    return DIA_OK;
}

/* Whether it filled `results`. */
static bool try_graph(const trial *t, const dia_tensor *results) {
    static const char *const NAMES[] = {"ONNX's layout", "channels last", "with gaps"};
    char words[80];
    snprintf(words, sizeof words, "%s, %s, threads: %d", t->kernels ? t->kernels->name : "reference", NAMES[t->kind],
             dia_pool_threads(t->pool));
    name_variant(words);
    const void *mark = guard_mark();
    dia_graph *graph = dia_graph_new(NULL, NULL);
    require(graph, "out of memory");
    dia_error error = {0};
    const dia_cpu_program *program = compile(graph, t);
    dia_status status = program ? run(program, t, results, &error) : dia_graph_status(graph, &error);
    if (t->expected->error)
        expect(status != DIA_OK && strstr(error.message, t->expected->error), "the error is \"%s\", expected \"%s\"",
               error.message, t->expected->error);
    else
        expect(status == DIA_OK, "%s", error.message);
    if (program && t->kernels)
        check_steps(program, t->expected);
    dia_graph_free(graph);
    release_guarded(mark);
    return status == DIA_OK;
}

void expect_close_tensors(const dia_tensor *found, const dia_tensor *right, double tolerance) {
    if (!dia_is_float(right->dtype)) {
        expect_same_bytes(found->data, right->data, dia_tensor_bytes(right));
        return;
    }
    int64_t count = dia_tensor_count(right);
    double largest = 0;
    for (int64_t i = 0; tolerance > 0 && i < count; i++) {
        double size = fabs(dia_get_real(right, i));
        largest = size > largest && isfinite(size) ? size : largest;
    }
    for (int64_t i = 0;
         i < count && expect_close(dia_get_real(found, i), dia_get_real(right, i), tolerance * largest, i);)
        i++;
}

void expect_result(const dia_tensor *found, const dia_tensor *right, const expectation *expected) {
    if (expected->ordinary == 0) {
        expect_close_tensors(found, right, expected->tolerance);
        return;
    }
    for (int64_t i = 0, count = dia_tensor_count(right); i < count; i++) {
        double value = dia_get_real(right, i), size = expected->ordinary + (isfinite(value) ? fabs(value) : 0);
        if (!expect_close(dia_get_real(found, i), value, expected->tolerance * size, i))
            return;
    }
}

static dia_pool *pool_of(int index) {
    static dia_pool *pools[2];
    if (!pools[index])
        pools[index] = dia_pool_new(index ? 5 : 2, NULL);
    require(pools[index], "cannot start threads");
    return pools[index];
}

typedef struct results {
    dia_tensor right[MAX_TENSORS], alone[MAX_TENSORS], shared[MAX_TENSORS];
} results;

static void check_on_threads(trial *t, const results *r) {
    int count = t->source->output_count;
    t->pool = NULL;
    if (!try_graph(t, r->alone))
        return;
    for (int i = 0; i < count; i++)
        expect_result(&r->alone[i], &r->right[i], t->expected);
    for (int pool = 0; pool < 2; pool++) {
        t->pool = pool_of(pool);
        bool has_run = try_graph(t, r->shared);
        for (int i = 0; has_run && i < count; i++)
            expect_same_bytes(r->shared[i].data, r->alone[i].data, dia_tensor_bytes(&r->alone[i]));
    }
}

static void check_in_layout(const dia_graph *graph, const expectation *expected, layout kind, const results *r) {
    dia_tensor placed[MAX_TENSORS];
    bool differs = kind == ONNX_ORDER;
    /* A masked load is slow next to an unreadable page, so timed buffers have theirs at the start. */
    guard_start(random_int(0, 3) == 0 || (is_timing() && expected->is_timed));
    for (int i = 0; i < graph->input_count; i++) {
        placed[i] = laid_out(&inputs[i], kind);
        dia_convert(&placed[i], &inputs[i]);
        differs |= has_channels(&inputs[i], kind);
    }
    for (int i = 0; i < graph->output_count; i++)
        differs |= has_channels(&r->right[i], kind);
    trial t = {graph, expected, .kind = kind, .inputs = placed};
    for (int i = 0; differs && (t.kernels = tested_kernels(i)); i++)
        check_on_threads(&t, r);
    for (int i = 0; i < graph->input_count; i++) {
        dia_tensor after = guarded_like(&inputs[i]);
        dia_convert(&after, &placed[i]);
        expect(!memcmp(after.data, inputs[i].data, dia_tensor_bytes(&after)), "input %d was written", i);
    }
}

/* Batch statistics refuse a NaN, a weight gradient sums over all pixels, a fast Fourier transform skips products, and
 * attention's gradient skips hidden keys. */
static bool takes_nan_as_reference(const dia_node *node) {
    return !dia_int_attribute(node, "training_mode", 0) && node->op != &dia_op_conv_weight_gradient &&
           node->op != &dia_op_stft && node->op != &dia_op_attention_gradient &&
           !(node->forward && node->forward->op == &dia_op_batch_normalization);
}

/* Puts one NaN in the first input. False if the case has no place for it. */
static bool poison(const dia_graph *graph, const expectation *expected) {
    bool suits = graph->input_count && !expected->error && dia_is_float(inputs[0].dtype) && dia_tensor_count(inputs);
    for (int n = 0; suits && n < graph->node_count; n++)
        suits = takes_nan_as_reference(graph->nodes[n]);
    if (suits)
        dia_set_real(inputs, random_int(0, dia_tensor_count(inputs) - 1), NAN);
    return suits;
}

void check_graph(dia_graph *graph, const expectation *expected) {
    if (expect(graph->status == DIA_OK, "%s", graph->error.message) && !skips_graph() &&
        (!poisons_inputs() || poison(graph, expected))) {
        require(graph->output_count > 0 && graph->output_count <= MAX_TENSORS, "no output, or too many");
        results r;
        for (int i = 0; i < graph->output_count; i++) {
            r.right[i] = guarded_like(&graph->outputs[i]->tensor);
            r.alone[i] = guarded_like(&r.right[i]);
            r.shared[i] = guarded_like(&r.right[i]);
        }
        bool is_known = try_graph(&(trial){graph, expected, .inputs = inputs}, r.right) || expected->error;
#ifdef HAS_GL
        if (is_known && tests_gl())
            check_on_gl(graph, expected, inputs, r.right);
#endif
#ifdef HAS_GPU
        if (is_known && tests_gpu())
            check_on_gpu(graph, expected, inputs, r.right);
#endif
        for (layout kind = 0; is_known && !tests_gl() && !tests_gpu() && kind < LAYOUTS; kind++)
            check_in_layout(graph, expected, kind, &r);
    }
    dia_graph_free(graph);
}
