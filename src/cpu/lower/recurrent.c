#include "ops/recurrent.h"
#include "cpu/lower/lowerings.h"
#include "tensor/element.h"

#include <string.h>

typedef struct packing {
    int64_t directions, gates, inputs, hidden, lanes;
} packing;

static int64_t packed_floats(const packing *p) {
    return dia_round_up(p->hidden, p->lanes) * p->gates * (p->inputs + p->hidden + 2);
}

/* Packs one of W and R for one direction, and returns where the next goes. */
static float *pack_matrix(const dia_cpu_task *task, float *to, float *matrix, const float *bias, int64_t depth) {
    const packing *p = task->params;
    int64_t width = p->gates * p->lanes;
    for (int64_t unit = 0; unit < p->hidden; unit += p->lanes, to += (depth + 1) * width)
        for (int64_t gate = 0; gate < p->gates; gate++) {
            int64_t row = gate * p->hidden + unit, count = dia_min(p->lanes, p->hidden - unit);
            if (bias)
                memcpy(to + gate * p->lanes, bias + row, (size_t)count * sizeof *bias);
            task->kernels->copy_sheet(&(dia_sheet){to + width + gate * p->lanes, width, 1},
                                      &(dia_sheet){matrix + row * depth, 1, depth}, depth, count);
        }
    return to;
}

static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    const float *biases = task->data[2];
    float *to = task->data[3];
    int64_t rows = p->gates * p->hidden;
    memset(to, 0, (size_t)(p->directions * packed_floats(p)) * sizeof *to);
    for (int64_t i = 0; i < 2 * p->directions; i++) {
        int64_t depth = i % 2 ? p->hidden : p->inputs;
        to = pack_matrix(task, to, (float *)task->data[i % 2] + i / 2 * rows * depth, biases ? biases + i * rows : NULL,
                         depth);
    }
    return DIA_OK;
}

enum { X, H0, C0, WEIGHTS, Y, H, C, VIEWS };

/* A job is one direction of one group of samples. */
typedef struct recurrence {
    dia_recurrent shape;
    int64_t groups;
    int64_t strides[VIEWS][3]; /* of steps, directions and samples */
} recurrence;

static dia_status recur(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    const dia_recurrent *r = &p->shape;
    for (int64_t jobs = r->directions * p->groups, job = dia_task_begin(task, jobs); job < dia_task_end(task, jobs);
         job++) {
        int64_t direction = job / p->groups, sample = job % p->groups * DIA_RECURRENCE_BATCH;
        bool is_reversed = r->is_reversed && direction == r->directions - 1;
        dia_sequences s[VIEWS] = {0};
        for (int i = 0; i < VIEWS; i++) {
            int64_t start =
                dia_offset_of((int64_t[]){is_reversed ? r->steps - 1 : 0, direction, sample}, p->strides[i], 3);
            if (task->data[i])
                s[i] = (dia_sequences){(float *)task->data[i] + start,
                                       is_reversed ? -p->strides[i][0] : p->strides[i][0], p->strides[i][2]};
        }
        task->kernels->recur(&(dia_recurrence){r->steps,
                                               dia_min(DIA_RECURRENCE_BATCH, r->batch - sample),
                                               r->inputs,
                                               r->hidden,
                                               r->gates,
                                               r->resets_after_product,
                                               s[WEIGHTS].data,
                                               s[X],
                                               s[Y],
                                               {s[H0], s[C0]},
                                               {s[H], s[C]},
                                               task->scratch});
    }
    return DIA_OK;
}

static bool is_tuned(const dia_node *node, const dia_recurrent *r) {
    const dia_tensor *lengths = dia_node_input(node, DIA_RNN_LENGTHS);
    for (int64_t i = 0; lengths && i < r->batch; i++)
        if (!lengths->data || node->inputs[DIA_RNN_LENGTHS]->variable >= 0 || dia_get_int(lengths, i) != r->steps)
            return false;
    return dia_node_input(node, DIA_RNN_X)->dtype == DIA_F32 && r->has_usual_activations && !r->couples_gates &&
           !dia_node_input(node, DIA_RNN_PEEPHOLES);
}

/* An input whose last axis is a run. */
static dia_cpu_view rows_of(dia_lowering *lowering, const dia_node *node, int input) {
    dia_cpu_view view = dia_lower_input(lowering, dia_node_input(node, input) ? node->inputs[input] : NULL);
    return view.buffer && view.tensor.strides[2] != 1 ? dia_lower_dense_input(lowering, node->inputs[input], NULL)
                                                      : view;
}

static dia_cpu_view packed_weights(dia_lowering *lowering, const dia_node *node, const packing *p) {
    dia_cpu_view parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = dia_lower_dense_input(
            lowering, dia_node_input(node, DIA_RNN_W + i) ? node->inputs[DIA_RNN_W + i] : NULL, NULL);
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, p, sizeof *p, parts, 3, .tasks = 1},
                             p->directions * packed_floats(p));
}

bool dia_lower_recurrent(dia_lowering *lowering, const dia_node *node) {
    dia_recurrent r = dia_recurrent_of(node);
    if (!is_tuned(node, &r))
        return false;
    packing sizes = {r.directions, r.gates, r.inputs, r.hidden, dia_lowering_kernels(lowering)->lanes};
    recurrence p = {r, dia_ceil_div(r.batch, DIA_RECURRENCE_BATCH), .strides[WEIGHTS] = {0, packed_floats(&sizes)}};
    dia_cpu_view views[VIEWS] = {rows_of(lowering, node, DIA_RNN_X), rows_of(lowering, node, DIA_RNN_H0),
                                 rows_of(lowering, node, DIA_RNN_C0), packed_weights(lowering, node, &sizes)};
    for (int i = 0; i < 3; i++)
        if (dia_node_output(node, i))
            views[Y + i] = dia_lower_output(lowering, node->outputs[i], NULL);
    for (int i = 0; i < VIEWS; i++) {
        if (i == WEIGHTS || !views[i].buffer)
            continue;
        dia_tensor t = dia_steps_first(&r, &views[i].tensor);
        p.strides[i][0] = i == X || i == Y ? t.strides[0] : 0;
        p.strides[i][1] = i == X ? 0 : t.strides[t.rank - 3];
        p.strides[i][2] = t.strides[t.rank - 2];
    }
    int64_t scratch = DIA_RECURRENCE_SCRATCH * dia_round_up(r.hidden, sizes.lanes) * (int64_t)sizeof(float);
    double cycles = dia_node_flops(node) / 16 + 60 * (double)(r.steps * r.batch * r.directions);
    dia_lower_step(lowering,
                   &(dia_step_request){"recurrent cells", recur, &p, sizeof p, views, Y, VIEWS - Y,
                                       dia_lower_task_count(lowering, cycles, r.directions * p.groups), scratch});
    return true;
}
