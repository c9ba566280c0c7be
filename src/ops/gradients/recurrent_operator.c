#include "ops/checks.h"
#include "ops/gradients/recurrent.h"

#include <string.h>

static dia_status infer(const dia_call *call) {
    const dia_tensor *dh = &call->inputs[DIA_RG_DH];
    DIA_TRY(dia_set_output(call, DIA_RG_SUMS, dh->dtype, 3, call->inputs[DIA_RG_FACTORS].shape));
    DIA_TRY(dia_set_output(call, DIA_RG_STATES, dh->dtype, 3, dh->shape));
    for (int i = DIA_RG_DH0; i <= DIA_RG_DC0; i++)
        DIA_TRY(dia_set_output(call, i, dh->dtype, 3, (int64_t[]){1, dh->shape[1], dh->shape[2]}));
    return DIA_OK;
}

/* One sample, with u' and v' between its steps. */
typedef struct cell {
    const dia_call *call;
    int64_t hidden, gates;
    double *u, *v, *s;
} cell;

static double optional(const cell *c, int input, int64_t offset) {
    return dia_call_input(c->call, input) ? dia_get_real(&c->call->inputs[input], offset) : 0;
}

/* One element of s R, over the gates [first, end). */
static double sent_back(const cell *c, int64_t first, int64_t end, int64_t unit) {
    double sum = 0;
    for (int64_t k = first * c->hidden; k < end * c->hidden; k++)
        sum += c->s[k] * optional(c, DIA_RG_R, k * c->hidden + unit);
    return sum;
}

static void step_back(const cell *c, int64_t row) {
    int64_t n = c->hidden, first = row * n, factors = first * c->gates;
    bool is_lstm = c->gates == 4, resets_first = !is_lstm && dia_call_input(c->call, DIA_RG_LINK);
    for (int64_t i = 0; i < n; i++) {
        double u = c->u[i] + optional(c, DIA_RG_DH, first + i), keep = optional(c, DIA_RG_KEEP, first + i);
        double v = c->v[i] + optional(c, DIA_RG_DC, first + i) + u * optional(c, DIA_RG_LINK, first + i);
        dia_set_real(&c->call->outputs[DIA_RG_STATES], first + i, u);
        for (int64_t gate = 0; gate < c->gates; gate++)
            c->s[gate * n + i] = (is_lstm && gate != 1 ? v : u) * optional(c, DIA_RG_FACTORS, factors + gate * n + i);
        c->u[i] = c->gates == 3 ? u * keep : 0;
        c->v[i] = is_lstm ? v * keep : 0;
    }
    for (int64_t i = 0; resets_first && i < n; i++) {
        double v = sent_back(c, 2, 3, i);
        c->s[n + i] = v * optional(c, DIA_RG_FACTORS, factors + n + i);
        c->u[i] += v * optional(c, DIA_RG_LINK, first + i);
    }
    for (int64_t i = 0; i < n; i++)
        c->u[i] += sent_back(c, 0, c->gates - resets_first, i);
    for (int64_t i = 0; i < c->gates * n; i++)
        dia_set_real(&c->call->outputs[DIA_RG_SUMS], factors + i, c->s[i]);
}

static dia_status reference(const dia_call *call) {
    const int64_t *shape = call->inputs[DIA_RG_DH].shape, n = shape[2];
    double *room = call->scratch;
    cell c = {call, n, call->inputs[DIA_RG_R].shape[0] / n, room, room + n, room + 2 * n};
    for (int64_t sample = 0; sample < shape[1]; sample++) {
        memset(room, 0, (size_t)(2 * n) * sizeof *room);
        for (int64_t step = shape[0] - 1; step >= 0; step--)
            step_back(&c, step * shape[1] + sample);
        for (int64_t i = 0; i < n; i++) {
            dia_set_real(&call->outputs[DIA_RG_DH0], sample * n + i, c.u[i]);
            dia_set_real(&call->outputs[DIA_RG_DC0], sample * n + i, c.v[i]);
        }
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    const int64_t *r = node->inputs[DIA_RG_R]->tensor.shape;
    return (r[0] + 2 * r[1]) * (int64_t)sizeof(double);
}

static double flops(const dia_node *node) {
    return 2 * (double)dia_tensor_count(dia_node_input(node, DIA_RG_FACTORS)) *
           (double)node->inputs[DIA_RG_R]->tensor.shape[1];
}

const dia_operator dia_op_recurrent_gradient = {
    "RecurrentGradient",    DIA_RG_KEEP,        DIA_RG_INPUTS,  DIA_RG_OUTPUTS, .infer = infer,
    .reference = reference, .scratch = scratch, .flops = flops,
};
