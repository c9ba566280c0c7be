#include "cpu/attention_strips.h"

#include <math.h>
#include <string.h>

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };
enum { LINE = 16 }; /* floats */

/* The scores of a strip and a block stay in the first-level cache, and the block's keys and values in the second. The
 * gradient has a twin for each of them. */
enum { SCORE_FLOATS = 3072, BLOCK_FLOATS = 32768, FEWEST_KEYS = 48 };

/* A tile reads down a column, whose rows must not share a few cache sets. */
static int64_t step_for_columns(int64_t floats) {
    return dia_in_tiles(floats) + (floats < 8 * LINE ? 0 : (LINE - dia_in_tiles(floats)) & (2 * LINE - 1));
}

dia_attention_plan dia_plan_attention(const dia_node *node, const dia_tensor *y, const dia_kernels *kernels,
                                      bool is_gradient) {
    const dia_tensor *key = dia_node_input(node, KEY);
    int rank = y->rank - 2;
    dia_attention_plan p = {dia_attention_form_of(node),
                            rank,
                            .heads = dia_shape_product(y, 0, rank),
                            .queries = y->shape[rank],
                            .keys = key->shape[rank + 1],
                            .size = key->shape[rank],
                            .outputs = y->shape[rank + 1]};
    memcpy(p.shape, y->shape, sizeof p.shape);
    p.vectors = dia_ceil_div(p.queries, kernels->lanes);
    p.strips = dia_ceil_div(p.vectors, dia_widest_strip(kernels->registers));
    p.widest = dia_ceil_div(p.vectors, p.strips) * kernels->lanes;
    int64_t most = dia_min(SCORE_FLOATS / p.widest, BLOCK_FLOATS / (p.size + p.outputs)) / (1 + is_gradient);
    p.block = dia_in_tiles(dia_ceil_div(p.keys, dia_ceil_div(p.keys, dia_max(most, FEWEST_KEYS))));
    p.key_step = is_gradient ? step_for_columns(p.size) : p.size;
    p.value_step = step_for_columns(p.outputs);
    return p;
}

void dia_note_attention_views(dia_attention_plan *p, const dia_cpu_view *views, int count) {
    p->view_count = count;
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < views[i].tensor.rank; axis++)
            p->strides[i][axis] = views[i].tensor.shape[axis] > 1 ? views[i].tensor.strides[axis] : 0;
}

int64_t dia_carve_floats(float *scratch, float **const *buffers, const int64_t *sizes, int count) {
    int64_t total = 0;
    for (int i = 0; i < count; total += dia_round_up(sizes[i++], LINE))
        *buffers[i] = scratch && sizes[i] ? scratch + total : NULL;
    return total;
}

void dia_aim_head(dia_attention_head *h, void *const *data, const int64_t *index) {
    const dia_attention_plan *p = h->plan;
    for (int i = 0; i < p->view_count; i++)
        if (data[i])
            h->sheets[i] = (dia_sheet){(float *)data[i] + dia_offset_of(index, p->strides[i], p->rank),
                                       p->strides[i][p->rank], p->strides[i][p->rank + 1]};
}

dia_strip dia_strip_at(const dia_attention_head *h, int64_t index, float *floats) {
    const dia_attention_plan *p = h->plan;
    int64_t lanes = h->kernels->lanes, narrow = p->vectors / p->strips, wider = p->vectors % p->strips;
    dia_strip t = {(index * narrow + dia_min(index, wider)) * lanes, .vectors = (int)(narrow + (index < wider))};
    t.width = t.vectors * lanes;
    t.count = dia_min(t.width, p->queries - t.first);
    t.queries = floats;
    float *peaks = floats + dia_in_tiles(p->size) * t.width;
    t.softmax = (dia_running_softmax){peaks, peaks + t.width, peaks + 2 * t.width, !p->form.edit_count};
    t.sums = peaks + 3 * t.width;
    return t;
}

static void pack(const dia_attention_head *h, float *to, int64_t width, dia_sheet sheet, int64_t rows,
                 int64_t columns) {
    h->kernels->copy_sheet(&(dia_sheet){to, width, 1}, &sheet, rows, columns);
}

void dia_apply_gains(const dia_attention_head *h, const dia_strip *t, float *floats, int64_t rows) {
    h->kernels->multiply_strip(
        &(dia_strip_product){floats, floats, floats, t->softmax.gains, rows, .vectors = t->vectors});
}

void dia_set_gains(const dia_strip *t, double gain) {
    for (int64_t j = 0; j < t->width; j++)
        t->softmax.gains[j] = (float)gain;
}

void dia_pack_strip(const dia_attention_head *h, const dia_strip *t, float *to, int view, int64_t rows) {
    pack(h, to, t->width, dia_flipped_sheet(dia_sheet_from(h->sheets[view], t->first, 0)), rows, t->count);
    dia_apply_gains(h, t, to, rows);
}

void dia_pack_queries(const dia_attention_head *h, const dia_strip *t) {
    dia_set_gains(t, h->plan->form.scale * (t->softmax.is_binary ? M_LOG2E : 1));
    dia_pack_strip(h, t, t->queries, QUERY, h->plan->size);
}

void dia_pack_term(const dia_attention_head *h, const dia_strip *t, int edit, int64_t key, int64_t keys) {
    dia_sheet term = h->sheets[TERMS + edit];
    if (term.data)
        pack(h, h->term, t->width, dia_flipped_sheet(dia_sheet_from(term, t->first, key)), keys, t->count);
}

void dia_pack_keys(dia_attention_head *h) {
    const dia_attention_plan *p = h->plan;
    int64_t count = h->key_count = dia_min(p->block, p->keys - h->first_key);
    pack(h, h->keys, p->key_step, dia_flipped_sheet(dia_sheet_from(h->sheets[KEY], 0, h->first_key)), count, p->size);
    pack(h, h->values, p->value_step, dia_sheet_from(h->sheets[VALUE], h->first_key, 0), count, p->outputs);
    h->may_skip = (p->form.first > -p->queries || p->form.last < p->keys) &&
                  isfinite(h->kernels->sum_squares(h->keys, count * p->key_step) +
                           h->kernels->sum_squares(h->values, count * p->value_step));
}

static void edit_scores(const dia_attention_head *h, const dia_strip *t, int64_t first_key, int64_t keys) {
    const dia_attention_form *form = &h->plan->form;
    for (int i = 0;; i++) {
        if (h->stages)
            memcpy(h->stages + i * dia_score_floats(h->plan), h->scores, (size_t)(keys * t->width) * sizeof(float));
        if (i == form->edit_count)
            return;
        dia_pack_term(h, t, i, first_key, keys);
        if (form->edits[i] == DIA_EDIT_OVERLAY)
            h->kernels->overlay(h->scores, h->term, keys * t->width);
        else
            h->kernels->function(&(dia_link){(dia_function)form->edits[i]}, h->scores, h->scores, h->term,
                                 keys * t->width);
    }
}

static void hide_far_keys(const dia_attention_head *h, const dia_strip *t, int64_t first_key, int64_t keys) {
    const dia_attention_form *form = &h->plan->form;
    if (first_key + keys - 1 <= t->first + form->last && first_key >= t->first + t->count - 1 + form->first)
        return;
    for (int64_t k = 0; k < keys; k++) {
        float *row = h->scores + k * t->width;
        int64_t ahead = first_key + k - t->first;
        for (int64_t j = dia_min(ahead - form->last, t->count) - 1; j >= 0; j--)
            row[j] -= INFINITY;
        for (int64_t j = dia_max(ahead - form->first + 1, 0); j < t->count; j++)
            row[j] -= INFINITY;
    }
}

int64_t dia_score_strip(const dia_attention_head *h, const dia_strip *t, int64_t unit, int64_t *begin) {
    const dia_attention_plan *p = h->plan;
    int64_t end = h->key_count;
    *begin = 0;
    if (h->may_skip) {
        *begin = dia_max(t->first + p->form.first - h->first_key, 0) / unit * unit;
        end = dia_min(end, dia_round_up(t->first + t->count + p->form.last - h->first_key, unit));
    }
    int64_t keys = end - *begin;
    if (keys <= 0)
        return 0;
    h->kernels->multiply_strip(&(dia_strip_product){h->scores, h->keys + *begin * p->key_step, t->queries, NULL, keys,
                                                    p->size, p->key_step, 1, t->vectors});
    edit_scores(h, t, h->first_key + *begin, keys);
    hide_far_keys(h, t, h->first_key + *begin, keys);
    return keys;
}
