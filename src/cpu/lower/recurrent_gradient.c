/* Groups of samples go back through the steps by themselves. A lone group shares each step's product between threads,
 * which then keep their columns of R in their caches. */

#include "base/parallel.h"
#include "cpu/lower/lowerings.h"
#include "ops/gradients/recurrent.h"

#include <string.h>

/* A panel of R is so many vectors wide, and a block of panels fills the product kernel for a single row. */
enum { GROUP = 12, PANEL_VECTORS = 2, BLOCK_PANELS = 4 };

/* What it costs threads to exchange the state after each step, in cycles of the work that they share. */
static const double CYCLES_TO_MEET = 18000;

typedef struct recurrence {
    int64_t steps, batch, hidden, gates, groups;
    int64_t panel, blocks, parts; /* columns in a panel; and the threads that share the blocks */
} recurrence;

static dia_status pack(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    int64_t depth = p->gates * p->hidden, panels = dia_ceil_div(p->hidden, p->panel);
    for (int64_t i = dia_task_begin(task, panels); i < dia_task_end(task, panels); i++) {
        float *to = (float *)task->data[1] + i * p->panel * depth;
        int64_t columns = dia_min(p->panel, p->hidden - i * p->panel);
        if (columns < p->panel)
            memset(to, 0, (size_t)(p->panel * depth) * sizeof *to);
        task->kernels->copy_sheet(&(dia_sheet){to, p->panel, 1},
                                  &(dia_sheet){(float *)task->data[0] + i * p->panel, p->hidden, 1}, depth, columns);
    }
    return DIA_OK;
}

/* A group at one step. Each pointer is to its first sample. */
typedef struct group {
    const dia_cpu_task *task;
    int64_t samples, rows_of_sums[GROUP], rows_of_states[GROUP];
    const float *in[DIA_RG_INPUTS];
    float *sums, *u, *u_before, *v;
    dia_product product; /* for all columns */
} group;

static void multiply_part(void *context, int64_t part, int worker) {
    (void)worker;
    const group *g = context;
    const recurrence *p = g->task->params;
    int64_t first = p->blocks * part / p->parts * BLOCK_PANELS, end = p->blocks * (part + 1) / p->parts * BLOCK_PANELS;
    dia_product product = g->product;
    product.b += first * product.b_panel;
    product.c += first * p->panel;
    product.columns = dia_min(end * p->panel, p->hidden) - first * p->panel;
    g->task->kernels->product(&product);
}

/* s R, over `count` gates from `first` on. */
static void multiply(group *g, float *to, int64_t first, int64_t count, bool accumulates) {
    static const int64_t START = 0;
    const recurrence *p = g->task->params;
    g->product = (dia_product){g->samples,
                               .segments = 1,
                               .depth = count * p->hidden,
                               .vectors = PANEL_VECTORS,
                               .accumulates = accumulates,
                               .a = g->sums + first * p->hidden,
                               .b = (const float *)g->task->data[DIA_RG_R] + first * p->hidden * p->panel,
                               .a_rows = g->rows_of_sums,
                               .c_rows = g->rows_of_states,
                               .a_segments = &START,
                               .b_segments = &START,
                               .a_step = 1,
                               .b_step = p->panel,
                               .b_panel = p->panel * p->gates * p->hidden};
    g->product.c = to;
    if (p->parts > 1)
        dia_parallel_for(g->task->pool, p->parts, multiply_part, g);
    else
        multiply_part(g, 0, 0);
}

/* A function of two of the group's states. */
static void combine(const group *g, dia_function function, float *to, const float *a, const float *b) {
    const recurrence *p = g->task->params;
    g->task->kernels->function(&(dia_link){function}, to, a, b, g->samples * p->hidden);
}

static void fill_gate(const group *g, int64_t gate, const float *state) {
    const recurrence *p = g->task->params;
    for (int64_t s = 0; s < g->samples; s++) {
        int64_t at = g->rows_of_sums[s] + gate * p->hidden;
        g->task->kernels->function(&(dia_link){DIA_FN_MUL}, g->sums + at, state + g->rows_of_states[s],
                                   g->in[DIA_RG_FACTORS] + at, p->hidden);
    }
}

static void step_back(group *g, int64_t gates) {
    bool is_lstm = gates == 4, resets_first = !is_lstm && g->in[DIA_RG_LINK];
    combine(g, DIA_FN_ADD, g->u, g->u_before, g->in[DIA_RG_DH]);
    if (is_lstm) {
        combine(g, DIA_FN_MUL, g->u_before, g->u, g->in[DIA_RG_LINK]);
        combine(g, DIA_FN_ADD, g->v, g->v, g->u_before);
        if (g->in[DIA_RG_DC])
            combine(g, DIA_FN_ADD, g->v, g->v, g->in[DIA_RG_DC]);
    }
    for (int64_t gate = 0; gate < gates; gate++)
        fill_gate(g, gate, is_lstm && gate != 1 ? g->v : g->u);
    if (gates > 1)
        combine(g, DIA_FN_MUL, is_lstm ? g->v : g->u_before, is_lstm ? g->v : g->u, g->in[DIA_RG_KEEP]);
    if (resets_first) {
        multiply(g, g->v, 2, 1, false);
        fill_gate(g, 1, g->v);
        combine(g, DIA_FN_MUL, g->v, g->v, g->in[DIA_RG_LINK]);
        combine(g, DIA_FN_ADD, g->u_before, g->u_before, g->v);
    }
    multiply(g, g->u_before, 0, gates - resets_first, gates == 3);
}

static dia_status go_back(const dia_cpu_task *task) {
    const recurrence *p = task->params;
    void *const *out = task->data + DIA_RG_INPUTS;
    group g = {task};
    for (int64_t s = 0; s < GROUP; s++) {
        g.rows_of_states[s] = s * p->hidden;
        g.rows_of_sums[s] = s * p->hidden * p->gates;
    }
    for (int64_t job = dia_task_begin(task, p->groups); job < dia_task_end(task, p->groups); job++) {
        int64_t first = p->batch * job / p->groups;
        g.samples = p->batch * (job + 1) / p->groups - first;
        size_t bytes = (size_t)(g.samples * p->hidden) * sizeof(float);
        g.u_before = memset((float *)out[DIA_RG_DH0] + first * p->hidden, 0, bytes);
        g.v = memset((float *)out[DIA_RG_DC0] + first * p->hidden, 0, bytes);
        for (int64_t step = p->steps - 1; step >= 0; step--) {
            int64_t at = (step * p->batch + first) * p->hidden;
            for (int i = DIA_RG_FACTORS; i < DIA_RG_INPUTS; i++)
                g.in[i] = task->data[i] ? (float *)task->data[i] + at * (i == DIA_RG_FACTORS ? p->gates : 1) : NULL;
            g.sums = (float *)out[DIA_RG_SUMS] + at * p->gates;
            g.u = (float *)out[DIA_RG_STATES] + at;
            step_back(&g, p->gates);
        }
        if (p->gates != 4)
            memset(g.v, 0, bytes);
    }
    return DIA_OK;
}

bool dia_lower_recurrent_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *dh = dia_node_input(node, DIA_RG_DH);
    if (dh->dtype != DIA_F32)
        return false;
    int64_t hidden = dh->shape[2], depth = dia_node_input(node, DIA_RG_R)->shape[0];
    recurrence p = {.hidden = hidden,
                    .gates = depth / hidden,
                    .panel = (int64_t)PANEL_VECTORS * dia_lowering_kernels(lowering)->lanes};
    int64_t panels = dia_ceil_div(hidden, p.panel);
    dia_cpu_view views[DIA_RG_INPUTS + DIA_RG_OUTPUTS];
    for (int i = 0; i < DIA_RG_INPUTS; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    dia_step_request packing = {"pack weights",
                                pack,
                                &p,
                                sizeof p,
                                views,
                                1,
                                .tasks = dia_lower_task_count(lowering, (double)(depth * hidden), panels)};
    views[DIA_RG_R] = dia_lower_derived(lowering, &packing, panels * p.panel * depth);
    for (int i = 0; i < DIA_RG_OUTPUTS; i++)
        views[DIA_RG_INPUTS + i] = dia_lower_dense_output(lowering, node->outputs[i], NULL);
    p.steps = dh->shape[0];
    p.batch = dh->shape[1];
    p.groups = dia_ceil_div(p.batch, GROUP);
    p.blocks = dia_ceil_div(panels, BLOCK_PANELS);
    double cycles = dia_node_flops(node) / 16 + 100 * (double)(p.steps * p.batch);
    int64_t most_parts = p.groups > 1 ? 1 : dia_min(dia_lowering_threads(lowering), p.blocks);
    p.parts = dia_lower_task_count(lowering, cycles / (double)p.steps - CYCLES_TO_MEET, most_parts);
    dia_lower_step(lowering,
                   &(dia_step_request){"recurrent cells, backwards", go_back, &p, sizeof p, views, DIA_RG_INPUTS,
                                       DIA_RG_OUTPUTS, dia_lower_task_count(lowering, cycles, p.groups)});
    return true;
}
