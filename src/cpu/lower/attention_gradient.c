/* The gradient of attention computes each block of scores again, and adds to its outputs, which start as zeros.
 *
 * The stack of heads and the strips are cut into items, by shapes alone. Items that would add to the same part of an
 * output each have a copy of it, and the copies are summed afterwards. */

#include "base/os/system.h"
#include "cpu/attention_strips.h"
#include "cpu/lower/lowerings.h"

#include <string.h>

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };
enum { WANTED_ITEMS = 16, FEWEST_STRIPS = 4 };

typedef struct plan {
    dia_attention_plan a;
    int inputs;                   /* of the forward node */
    int64_t pieces[DIA_MAX_RANK]; /* of each axis of the stack, and last of the strips */
    int64_t items, copy_steps[DIA_ATTENTION_INPUTS][DIA_MAX_RANK];
    int64_t panel, columns[2]; /* floats: the widest strip, and a key and a value in whole vectors */
    bool keeps_stages;
} plan;

/* The gradients of keys and values are sums over the queries, so their vectors run along the head, in panels as wide
 * as a strip. Pairs hold the keys' and then the values'. */
typedef struct head {
    dia_attention_head a;
    const plan *plan;
    const dia_sheet *extras;
    dia_sheet *results;
    float *gradients, *spare, *ones, *sums[2];
} head;

typedef struct strip {
    dia_strip a;
    float *dy, *rows[2]; /* dy times the gains; and the queries and that dy, a row for each, in panels */
} strip;

static int64_t strip_floats(const plan *p) {
    return (2 * dia_in_tiles(p->a.size) + dia_in_tiles(p->a.outputs) + 3 + p->columns[0] + p->columns[1]) * p->a.widest;
}

static int64_t lay_out(const plan *p, head *h, float *scratch) {
    const dia_attention_plan *a = &p->a;
    int64_t rows = a->block + DIA_STRIP_TILE_ROWS, scores = dia_score_floats(a);
    int64_t sizes[] = {rows * a->key_step,
                       rows * a->value_step,
                       a->block * p->columns[0],
                       a->block * p->columns[1],
                       scores,
                       scores,
                       p->panel,
                       a->form.edit_count ? scores : 0,
                       p->keeps_stages ? (a->form.edit_count + 1) * scores : 0,
                       dia_max(scores, dia_in_tiles(a->outputs) * a->widest),
                       a->group * strip_floats(p)};
    float **buffers[] = {&h->a.keys, &h->a.values, &h->sums[0],  &h->sums[1], &h->a.scores, &h->gradients,
                         &h->ones,   &h->a.term,   &h->a.stages, &h->spare,   &h->a.strips};
    return dia_carve_floats(scratch, buffers, sizes, DIA_COUNT_OF(sizes));
}

static strip strip_at(const head *h, int64_t index, int64_t place) {
    const plan *p = h->plan;
    strip t = {dia_strip_at(&h->a, index, h->a.strips + place * strip_floats(p))};
    t.dy = t.a.sums + dia_in_tiles(p->a.size) * t.a.width;
    t.rows[0] = t.dy + dia_in_tiles(p->a.outputs) * t.a.width;
    t.rows[1] = t.rows[0] + p->columns[0] * t.a.width;
    return t;
}

/* Between `count` rows of a sheet and panels with room for `height`. */
static void copy_panels(const head *h, int side, float *panels, int64_t height, dia_sheet sheet, int64_t count,
                        bool fills) {
    const plan *p = h->plan;
    for (int64_t column = 0, end = side ? p->a.outputs : p->a.size; column < end; column += p->panel) {
        dia_sheet ends[] = {dia_sheet_from(sheet, 0, column),
                            {panels + column * height, dia_min(p->panel, p->columns[side] - column), 1}};
        h->a.kernels->copy_sheet(&ends[fills], &ends[!fills], count, dia_min(p->panel, end - column));
    }
}

static void move_sums(const head *h, bool fills) {
    for (int side = 0; side < 2; side++) {
        dia_sheet result = side ? h->results[VALUE] : dia_flipped_sheet(h->results[KEY]);
        if (result.data)
            copy_panels(h, side, h->sums[side], h->plan->a.block, dia_sheet_from(result, h->a.first_key, 0),
                        h->a.key_count, fills);
    }
}

static void apply(const head *h, int64_t function, float *to, const float *a, const float *b, int64_t count) {
    h->a.kernels->function(&(dia_link){(dia_function)function}, to, a, b, count);
}

/* A score's gradient is its weight times dy (value - y). The softmax's totals hold dy y, and its gain joins dy. */
static void begin_strip(const head *h, const strip *t) {
    const dia_attention_plan *p = h->a.plan;
    const dia_strip *a = &t->a;
    const dia_running_softmax *softmax = &a->softmax;
    int extras = h->plan->inputs;
    dia_set_gains(a, p->form.scale);
    dia_pack_strip(&h->a, a, a->queries, QUERY, p->size);
    copy_panels(h, 0, t->rows[0], a->width, (dia_sheet){a->queries, 1, a->width}, a->count, true);
    if (softmax->is_binary)
        dia_pack_queries(&h->a, a);
    dia_set_gains(a, 1);
    dia_pack_strip(&h->a, a, h->spare, extras + DIA_AG_Y, p->outputs);
    dia_sheet normalisers = dia_sheet_from(h->extras[DIA_AG_NORMALISERS], a->first, 0);
    h->a.kernels->copy_sheet(&(dia_sheet){softmax->peaks, 1, softmax->gains - softmax->peaks}, &normalisers, a->count,
                             2);
    dia_pack_strip(&h->a, a, t->dy, extras + DIA_AG_DY, p->outputs);
    copy_panels(h, 1, t->rows[1], a->width, (dia_sheet){t->dy, 1, a->width}, a->count, true);
    apply(h, DIA_FN_MUL, h->spare, h->spare, t->dy, p->outputs * a->width);
    h->a.kernels->multiply_strip(
        &(dia_strip_product){h->gradients, h->ones, h->spare, NULL, 1, p->outputs, 0, 0, a->vectors});
    memcpy(softmax->totals, h->gradients, (size_t)a->width * sizeof(float));
    memset(a->sums, 0, (size_t)(dia_in_tiles(p->size) * a->width) * sizeof(float));
}

static void end_strip(const head *h, const dia_strip *t) {
    const dia_attention_plan *p = h->a.plan;
    if (!h->results[QUERY].data)
        return;
    dia_sheet result = dia_sheet_from(h->results[QUERY], t->first, 0), before = {t->queries, 1, t->width};
    dia_set_gains(t, p->form.scale);
    dia_apply_gains(&h->a, t, t->sums, p->size);
    h->a.kernels->copy_sheet(&before, &result, t->count, p->size);
    apply(h, DIA_FN_ADD, t->queries, t->queries, t->sums, p->size * t->width);
    h->a.kernels->copy_sheet(&result, &before, t->count, p->size);
}

static void add_to_term(const dia_strip *t, dia_sheet to, const float *parts, int64_t keys, float sign) {
    for (int64_t k = 0; k < keys; k++, parts += t->width) {
        float *column = to.data + k * to.column_step, sum = 0;
        for (int64_t j = 0; j < t->count; j++)
            *(to.row_step ? column + j * to.row_step : &sum) += sign * parts[j];
        *column += sum;
    }
}

/* Takes the gradients back through an edit, and returns that of its term, but for the sign. */
static const float *undo_edit(const head *h, int edit, int64_t count, bool has_term) {
    float *gradients = h->gradients, *term = h->a.term;
    int64_t function = h->a.plan->form.edits[edit], floats = dia_score_floats(h->a.plan);
    if (function == DIA_FN_ADD || function == DIA_FN_SUB)
        return gradients;
    const float *before = h->a.stages + edit * floats, *after = before + floats;
    if (function == DIA_FN_TANH) {
        apply(h, DIA_FN_TANH_GRADIENT, gradients, gradients, after, count);
    } else if (function == DIA_FN_MUL || function == DIA_FN_DIV) {
        if (has_term && function == DIA_FN_MUL)
            apply(h, DIA_FN_MUL, h->spare, gradients, before, count);
        apply(h, function, gradients, gradients, term, count);
        if (has_term && function == DIA_FN_DIV)
            apply(h, DIA_FN_MUL, h->spare, gradients, after, count);
    } else if (function == DIA_EDIT_OVERLAY && !has_term) {
        apply(h, DIA_FN_CLIP, term, term, term, count); /* to zero, but for each NaN */
        h->a.kernels->overlay(gradients, term, count);
    } else {
        for (int64_t i = 0; i < count; i++) {
            float kept = function == DIA_EDIT_OVERLAY ? (float)(after[i] != term[i])
                                                      : (float)dia_extreme_share(before[i], term[i], after[i]);
            h->spare[i] = gradients[i] * (1 - kept);
            gradients[i] *= kept;
        }
    }
    return h->spare;
}

static void undo_edits(const head *h, const dia_strip *t, int64_t key, int64_t keys) {
    const dia_attention_form *form = &h->a.plan->form;
    for (int i = form->edit_count - 1; i >= 0; i--) {
        int64_t function = form->edits[i];
        dia_sheet result = h->results[TERMS + i];
        if (function != DIA_FN_ADD && function != DIA_FN_SUB)
            dia_pack_term(&h->a, t, i, key, keys);
        const float *parts = undo_edit(h, i, keys * t->width, result.data);
        if (result.data)
            add_to_term(t, dia_sheet_from(result, t->first, key), parts, keys,
                        function == DIA_FN_SUB || function == DIA_FN_DIV ? -1 : 1);
    }
}

/* Keys come in whole tiles, so that the rows which only fill one add to no key's sums. */
static void go_back(const head *h, const strip *t) {
    const plan *p = h->plan;
    const dia_kernels *kernels = h->a.kernels;
    const dia_strip *a = &t->a;
    int64_t begin, keys = dia_score_strip(&h->a, a, DIA_STRIP_TILE_ROWS, &begin);
    if (!keys)
        return;
    kernels->multiply_strip(&(dia_strip_product){h->gradients, h->a.values + begin * p->a.value_step, t->dy, NULL, keys,
                                                 p->a.outputs, p->a.value_step, 1, a->vectors});
    kernels->reweigh_strip(&a->softmax, h->a.scores, h->gradients, keys, a->vectors);
    undo_edits(h, a, h->a.first_key + begin, keys);
    if (h->results[QUERY].data)
        kernels->multiply_strip(&(dia_strip_product){a->sums, h->a.keys + begin * p->a.key_step, h->gradients, h->ones,
                                                     p->a.size, keys, 1, p->a.key_step, a->vectors});
    for (int side = 0; side < 2; side++)
        for (int64_t column = 0; h->results[KEY + side].data && column < p->columns[side]; column += p->panel) {
            int64_t width = dia_min(p->panel, p->columns[side] - column);
            kernels->multiply_strip(&(dia_strip_product){
                h->sums[side] + column * p->a.block + begin * width, side ? h->a.scores : h->gradients,
                t->rows[side] + column * a->width, h->ones, keys, a->count, a->width, 1, (int)width / kernels->lanes});
        }
}

static void run_group(head *h, int64_t first, int64_t count) {
    const dia_attention_plan *p = h->a.plan;
    for (h->a.first_key = 0; h->a.first_key < p->keys; h->a.first_key += p->block) {
        dia_pack_keys(&h->a);
        move_sums(h, true);
        for (int64_t place = 0; place < count; place++) {
            strip t = strip_at(h, first + place, place);
            if (!h->a.first_key)
                begin_strip(h, &t);
            go_back(h, &t);
            if (h->a.first_key + h->a.key_count == p->keys)
                end_strip(h, &t.a);
        }
        move_sums(h, false);
    }
}

static void run_item(head *h, void *const *data, const int64_t *piece) {
    const plan *p = h->plan;
    int rank = p->a.rank;
    int64_t first[DIA_MAX_RANK] = {0}, counts[DIA_MAX_RANK] = {0}, at[DIA_MAX_RANK] = {0}, index[DIA_MAX_RANK];
    for (int axis = 0; axis <= rank; axis++) {
        int64_t size = axis < rank ? p->a.shape[axis] : p->a.strips;
        first[axis] = piece[axis] * size / p->pieces[axis];
        counts[axis] = (piece[axis] + 1) * size / p->pieces[axis] - first[axis];
    }
    int64_t strips = counts[rank], groups = dia_ceil_div(strips, p->a.group);
    do {
        for (int axis = 0; axis < rank; axis++)
            index[axis] = first[axis] + at[axis];
        dia_aim_head(&h->a, data, index);
        for (int i = 0; i < p->inputs; i++)
            if (h->results[i].data)
                h->results[i].data += dia_offset_of(piece, p->copy_steps[i], rank + 1);
        for (int64_t g = 0; g < groups; g++)
            run_group(h, first[rank] + g * strips / groups, (g + 1) * strips / groups - g * strips / groups);
    } while (dia_next_index(at, counts, rank));
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    head h = {{&p->a, task->kernels}, p};
    h.extras = h.a.sheets + p->inputs;
    h.results = h.a.sheets + p->inputs + DIA_AG_EXTRAS;
    int64_t floats = lay_out(p, &h, task->scratch), piece[DIA_MAX_RANK] = {0};
    if (!task->follows) /* rows and columns that only fill up tiles are read too */
        memset(task->scratch, 0, (size_t)floats * sizeof(float));
    for (int64_t j = 0; j < p->panel; j++)
        h.ones[j] = 1;
    for (int64_t i = dia_task_begin(task, p->items); i < dia_task_end(task, p->items); i++) {
        dia_unravel(i, p->pieces, p->a.rank + 1, piece);
        run_item(&h, task->data, piece);
    }
    return DIA_OK;
}

/* Whether pieces of an axis add to the same elements of an output. Keys and values have no axis of queries. */
static bool is_summed(const plan *p, const dia_node *node, int output, int axis) {
    return node->outputs[output]->uses && (dia_node_output(node, output)->shape[axis] == 1 ||
                                           (axis == p->a.rank && (output == KEY || output == VALUE)));
}

/* Axes that cost no copies are cut first, and the others only as far as that leaves too few items. */
static void cut_items(plan *p, const dia_node *node) {
    int rank = p->a.rank;
    p->items = 1;
    for (int pays = 0; pays < 2; pays++)
        for (int axis = 0; axis <= rank; axis++) {
            bool is_shared = false;
            for (int i = 0; i < p->inputs; i++)
                is_shared |= is_summed(p, node, i, axis);
            int64_t most = axis < rank ? p->a.shape[axis] : dia_ceil_div(p->a.strips, FEWEST_STRIPS);
            if (pays == (is_shared || axis == rank))
                p->items *= p->pieces[axis] = pays ? dia_clamp(WANTED_ITEMS / p->items, 1, most) : most;
        }
}

/* Gives [copies, floats] of zeros, of which the first row is `view`. One copy is the output itself. */
static dia_cpu_view clear_copies(dia_lowering *lowering, plan *p, const dia_node *node, int output,
                                 dia_cpu_view *view) {
    int64_t shape[] = {1, dia_tensor_count(&view->tensor)};
    for (int axis = 0; axis <= p->a.rank; axis++)
        if (is_summed(p, node, output, axis)) {
            p->copy_steps[output][axis] = shape[0] * shape[1];
            shape[0] *= p->pieces[axis];
        }
    dia_cpu_view copies = *view, zero = dia_lower_scalar(lowering, 0);
    copies.tensor = dia_tensor_dense(DIA_F32, 2, shape, NULL);
    if (shape[0] > 1)
        copies = dia_lower_temporary(lowering, &copies.tensor, NULL);
    view->buffer = copies.buffer;
    dia_lower_copy(lowering, &copies, &zero);
    return copies;
}

/* Each gradient lies as its input does, so that the views before that input cost nothing on the way back. */
bool dia_lower_attention_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    int reads = node->input_count, order[DIA_MAX_RANK];
    plan p = {dia_plan_attention(node, dia_node_input(node, reads - 1), kernels, true), node->output_count,
              .panel = (int64_t)dia_widest_strip(kernels->registers) * kernels->lanes};
    p.columns[0] = dia_round_up(p.a.size, kernels->lanes);
    p.columns[1] = dia_round_up(p.a.outputs, kernels->lanes);
    for (int i = 0; i < p.a.form.edit_count; i++)
        p.keeps_stages |= p.a.form.edits[i] != DIA_FN_ADD && p.a.form.edits[i] != DIA_FN_SUB;
    p.a.group = dia_clamp(dia_cache_size() * 5 / 8 / (strip_floats(&p) * (int64_t)sizeof(float)), 1, p.a.strips);
    cut_items(&p, node);
    dia_cpu_view views[DIA_ATTENTION_VIEWS] = {0}, copies[DIA_ATTENTION_INPUTS] = {0};
    for (int i = 0; i < reads; i++)
        views[i] = dia_lower_input(lowering, node->inputs[i]);
    for (int i = 0; i < p.inputs; i++)
        if (node->outputs[i]->uses) {
            dia_memory_order(&views[i].tensor, order);
            views[reads + i] = dia_lower_dense_output(lowering, node->outputs[i], order);
            copies[i] = clear_copies(lowering, &p, node, i, &views[reads + i]);
        }
    dia_note_attention_views(&p.a, views, reads + p.inputs);
    int64_t tasks = dia_lower_task_count(lowering, dia_node_flops(node) / (4 * kernels->lanes), p.items);
    dia_lower_step(lowering, &(dia_step_request){"recomputed scores", run, &p, sizeof p, views, reads, p.inputs, tasks,
                                                 lay_out(&p, &(head){.plan = &p}, NULL) * (int64_t)sizeof(float)});
    for (int i = 0; i < p.inputs; i++)
        if (copies[i].tensor.shape[0] > 1) {
            dia_cpu_view result = dia_lower_input(lowering, node->outputs[i]);
            dia_lower_sum_of_parts(lowering, &result, &copies[i]);
        }
    return true;
}
