/* Attention with a running softmax. */

#include "base/os/system.h"
#include "cpu/attention_strips.h"
#include "cpu/lower/lowerings.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { QUERY = DIA_ATTENTION_QUERY, VALUE = DIA_ATTENTION_VALUE };

typedef dia_attention_plan plan;
typedef dia_attention_head head;

static int64_t strip_floats(const plan *p) {
    return (dia_in_tiles(p->size) + dia_in_tiles(p->outputs) + 3) * p->widest;
}

static int64_t lay_out(const plan *p, head *h, float *scratch) {
    int64_t rows = p->block + DIA_STRIP_TILE_ROWS, scores = dia_score_floats(p);
    int64_t sizes[] = {rows * p->key_step, rows * p->value_step, scores, p->form.edit_count ? scores : 0,
                       p->group * strip_floats(p)};
    float **buffers[] = {&h->keys, &h->values, &h->scores, &h->term, &h->strips};
    return dia_carve_floats(scratch, buffers, sizes, DIA_COUNT_OF(sizes));
}

static void begin_strip(const head *h, const dia_strip *t) {
    for (int64_t j = 0; j < t->width; j++) {
        t->softmax.peaks[j] = -FLT_MAX;
        t->softmax.totals[j] = 0;
    }
    memset(t->sums, 0, (size_t)(dia_in_tiles(h->plan->outputs) * t->width) * sizeof(float));
    dia_pack_queries(h, t);
}

static void attend(const head *h, const dia_strip *t) {
    const plan *p = h->plan;
    int64_t begin, keys = dia_score_strip(h, t, 1, &begin);
    if (!keys)
        return;
    h->kernels->weigh_strip(&t->softmax, h->scores, keys, t->vectors);
    h->kernels->multiply_strip(&(dia_strip_product){t->sums, h->values + begin * p->value_step, h->scores,
                                                    t->softmax.gains, p->outputs, keys, 1, p->value_step, t->vectors});
}

/* The sums for weights of zero, which a value that is not finite still spoils. */
static void weigh_nothing(const head *h, const dia_strip *t, int64_t column) {
    for (int64_t i = 0; i < h->plan->outputs; i++) {
        float sum = 0;
        for (int64_t k = 0; k < h->plan->keys; k++)
            sum += 0 * *dia_sheet_from(h->sheets[VALUE], k, i).data;
        t->sums[i * t->width + column] = sum;
    }
}

static void store_strip(const head *h, const dia_strip *t, dia_sheet to, dia_sheet from, int64_t columns) {
    to = dia_sheet_from(to, t->first, 0);
    h->kernels->copy_sheet(&to, &from, t->count, columns);
}

static void end_strip(const head *h, const dia_strip *t) {
    const plan *p = h->plan;
    const dia_running_softmax *softmax = &t->softmax;
    float *totals = softmax->totals;
    for (int64_t j = 0; p->form.guard != DIA_GUARD_NONE && j < t->count; j++) {
        bool is_dropped = p->form.guard == DIA_GUARD_ALL && isnan(totals[j]);
        if (is_dropped)
            weigh_nothing(h, t, j);
        if (is_dropped || totals[j] == 0)
            totals[j] = 1;
    }
    h->kernels->function(&(dia_link){DIA_FN_RECIPROCAL}, softmax->gains, totals, totals, t->width);
    dia_apply_gains(h, t, t->sums, p->outputs);
    const dia_sheet *results = &h->sheets[DIA_ATTENTION_TERMS + p->form.edit_count];
    store_strip(h, t, results[0], (dia_sheet){t->sums, 1, t->width}, p->outputs);
    if (results[1].data)
        store_strip(h, t, results[1], (dia_sheet){softmax->peaks, 1, softmax->gains - softmax->peaks}, 2);
}

static void run_group(head *h, int64_t first, int64_t count) {
    const plan *p = h->plan;
    for (h->first_key = 0; h->first_key < p->keys; h->first_key += p->block) {
        dia_pack_keys(h);
        for (int64_t place = 0; place < count; place++) {
            dia_strip t = dia_strip_at(h, first + place, h->strips + place * strip_floats(p));
            if (!h->first_key)
                begin_strip(h, &t);
            attend(h, &t);
            if (h->first_key + h->key_count == p->keys)
                end_strip(h, &t);
        }
    }
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    head h = {p, task->kernels};
    int64_t floats = lay_out(p, &h, task->scratch);
    if (!task->follows) /* rows and columns that only fill up tiles are read too */
        memset(task->scratch, 0, (size_t)floats * sizeof(float));
    int64_t at = dia_task_begin(task, p->heads * p->strips), end = dia_task_end(task, p->heads * p->strips);
    while (at < end) {
        int64_t index[DIA_MAX_RANK], first = at % p->strips, left = dia_min(p->strips - first, end - at);
        dia_unravel(at / p->strips, p->shape, p->rank, index);
        dia_aim_head(&h, task->data, index);
        int64_t count = dia_ceil_div(left, dia_ceil_div(left, p->group));
        run_group(&h, first, count);
        at += count;
    }
    return DIA_OK;
}

/* Heads that were cut from a token's channels are put side by side again, as the next product wants them. */
dia_cpu_view dia_lower_attention_output(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *views) {
    const dia_tensor *query = &views[QUERY].tensor, *value = &views[VALUE].tensor;
    int rows = query->rank - 2, count = 0, order[DIA_MAX_RANK];
    for (int is_inner = 0; is_inner < 2; is_inner++) {
        for (int axis = 0; axis < rows; axis++) {
            const dia_tensor *model = value->shape[axis] > 1 ? value : query;
            if ((model->shape[axis] > 1 && model->strides[axis] < model->strides[rows]) == is_inner)
                order[count++] = axis;
        }
        order[count++] = rows + is_inner;
    }
    return dia_lower_output(lowering, node->outputs[0],
                            dia_lower_only_leaves(lowering, node->outputs[0]) ? NULL : order);
}

bool dia_lower_attention(dia_lowering *lowering, const dia_node *node) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    int reads = node->input_count;
    plan p = dia_plan_attention(node, dia_node_output(node, 0), kernels, false);
    dia_cpu_view views[DIA_ATTENTION_INPUTS + 2] = {0};
    for (int i = 0; i < reads; i++)
        views[i] = dia_lower_input(lowering, node->inputs[i]);
    views[reads] = dia_lower_attention_output(lowering, node, views);
    if (dia_node_output(node, 1))
        views[reads + 1] = dia_lower_dense_output(lowering, node->outputs[1], NULL);
    dia_note_attention_views(&p, views, reads + node->output_count);
    int64_t tasks = dia_lower_task_count(lowering, dia_node_flops(node) / (4 * kernels->lanes), p.heads * p.strips);
    p.group = dia_clamp(dia_cache_size() / 2 / (strip_floats(&p) * (int64_t)sizeof(float)), 1,
                        dia_min(p.strips, dia_ceil_div(p.heads * p.strips, tasks)));
    dia_lower_step(lowering, &(dia_step_request){"running softmax", run, &p, sizeof p, views, reads, node->output_count,
                                                 tasks, lay_out(&p, &(head){0}, NULL) * (int64_t)sizeof(float)});
    return true;
}
