#include "differences.h"

#include "base/memory.h"
#include "cpu/program.h"
#include "passes/passes.h"

#include <math.h>

enum { MAX_VALUES = 12, MAX_OPERATORS = 300, DIRECTIONS = 3 };
static const double STEP = 1e-6, TOLERANCE = 2e-7;

static const dia_operator *differentiated[MAX_OPERATORS];
static int differentiated_count;

bool was_differentiated(const dia_operator *op) {
    for (int i = 0; i < differentiated_count; i++)
        if (differentiated[i] == op)
            return true;
    return false;
}

void note_differentiated(const dia_operator *op) {
    if (!was_differentiated(op))
        differentiated[differentiated_count++] = op;
}

/* The graph's outputs are the values, and then the gradients. */
typedef struct problem {
    dia_graph *graph;
    dia_value *values[MAX_VALUES], *seeds[MAX_VALUES], *wrt[MAX_VALUES], *gradients[MAX_VALUES];
    int count, wrt_count;
    const dia_cpu_program *program;
    void *workspace, *inputs[2 * MAX_VALUES], *outputs[2 * MAX_VALUES];
} problem;

static void differentiate(problem *p) {
    dia_graph *g = p->graph;
    for (int i = 0; i < g->input_count; i++)
        if (dia_is_float(g->inputs[i]->tensor.dtype))
            p->wrt[p->wrt_count++] = g->inputs[i];
    for (; g->status == DIA_OK && p->count < g->output_count; p->count++) {
        const dia_tensor *value = &(p->values[p->count] = g->outputs[p->count])->tensor;
        p->seeds[p->count] = random_input(g, value->dtype, value->rank, value->shape);
    }
    dia_differentiate(g, p->values, p->seeds, p->count, p->wrt, p->gradients, p->wrt_count);
    for (int i = 0; i < p->wrt_count; i++) {
        const dia_tensor *input = &p->wrt[i]->tensor;
        dia_value *gradient = p->gradients[i];
        if (gradient)
            expect(gradient->tensor.dtype == input->dtype && dia_same_shape(&gradient->tensor, input),
                   "gradient %d has another type or shape than its input", i);
        else
            gradient = NODE(g, sub, NULL, p->wrt[i], p->wrt[i]);
        dia_graph_output(g, gradient);
    }
    dia_graph_tidy(g);
}

static dia_tensor output_of(const problem *p, int index) {
    dia_tensor output = p->graph->outputs[index]->tensor;
    output.data = p->outputs[index];
    return output;
}

/* Also adds the sum of the terms' sizes to `size`. */
static double dot(const dia_tensor *a, const dia_tensor *b, double *size) {
    double sum = 0;
    for (int64_t i = 0; i < dia_tensor_count(a); i++) {
        sum += dia_get_real(a, i) * dia_get_real(b, i);
        *size += fabs(dia_get_real(a, i) * dia_get_real(b, i));
    }
    return sum;
}

/* The seeded sum, once input `index` has moved by `distance` along `direction`. */
static double move_and_run(const problem *p, int index, const dia_tensor *direction, double distance) {
    const dia_tensor *x = elements_of(p->graph, p->wrt[index]);
    for (int64_t i = 0; i < dia_tensor_count(x); i++)
        dia_set_real(x, i, dia_get_real(x, i) + distance * dia_get_real(direction, i));
    dia_error error = {0};
    dia_job job = {p->workspace, (void **)p->inputs, (void **)p->outputs};
    expect(dia_cpu_run(p->program, &job, &error) == DIA_OK, "%s", error.message);
    double sum = 0, size = 0;
    for (int i = 0; i < p->count; i++) {
        dia_tensor value = output_of(p, i);
        sum += dot(&value, elements_of(p->graph, p->seeds[i]), &size);
    }
    return sum;
}

static double difference(const problem *p, int index, const dia_tensor *direction, double step) {
    double ahead = move_and_run(p, index, direction, step), behind = move_and_run(p, index, direction, -2 * step);
    move_and_run(p, index, direction, step);
    return (ahead - behind) / (2 * step);
}

/* A wrong element anywhere shows in the derivative along a random direction. */
static void check_along_direction(const problem *p, int index) {
    dia_tensor direction = p->wrt[index]->tensor, gradient = output_of(p, p->count + index);
    direction.data = guarded_bytes(dia_tensor_bytes(&direction));
    for (int64_t i = 0; i < dia_tensor_count(&direction); i++)
        dia_set_real(&direction, i, random_real(-1, 1));
    double size = 1;
    move_and_run(p, index, &direction, 0);
    double found = dot(&gradient, &direction, &size);
    double expected = difference(p, index, &direction, STEP);
    /* Among many elements, a step may cross a kink. A wrong gradient is wrong for a shorter step too. */
    if (!(fabs(found - expected) <= TOLERANCE * size))
        expected = difference(p, index, &direction, STEP / 100);
    expect(fabs(found - expected) <= TOLERANCE * size, "the derivative by input %d is %.12g, expected %.12g", index,
           found, expected);
}

static void check_differences(problem *p) {
    dia_graph *g = p->graph;
    p->program = dia_cpu_compile(g, &(dia_cpu_target){0});
    if (!expect(p->program, "%s", g->error.message))
        return;
    p->workspace = guarded_bytes((size_t)dia_round_up((int64_t)p->program->workspace_bytes, DIA_ALIGNMENT));
    for (int i = 0; i < g->input_count; i++)
        p->inputs[i] = elements_of(g, g->inputs[i])->data;
    for (int i = 0; i < g->output_count; i++)
        p->outputs[i] = guarded_bytes(dia_tensor_bytes(&g->outputs[i]->tensor));
    for (int i = 0; i < p->wrt_count * DIRECTIONS; i++)
        check_along_direction(p, i / DIRECTIONS);
}

void check_gradients(dia_graph *graph, dia_dtype dtype, const expectation *expected) {
    dia_graph_tidy(graph);
    for (int n = 0; dtype == DIA_F64 && n < graph->node_count; n++)
        note_differentiated(graph->nodes[n]->op);
    problem p = {graph};
    differentiate(&p);
    if (dtype == DIA_F64) {
        check_differences(&p);
        dia_graph_free(graph);
        return;
    }
    /* Without the values, the forward fuses as it does within a network. */
    if (graph->status == DIA_OK) {
        graph->outputs += p.count;
        graph->output_count -= p.count;
    }
    check_graph(graph, expected);
}
