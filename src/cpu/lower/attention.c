/* A task takes a group of strips of queries through all the keys, a block at a time, with a running softmax. Strips and
 * blocks follow from shapes alone, and a strip's result does not depend on its group. */

#include "base/cache_size.h"
#include "cpu/lower/lowerings.h"
#include "ops/tiled_attention.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };
enum { MOST_VIEWS = TERMS + DIA_MOST_EDITS + 1, TILE = DIA_STRIP_TILE_ROWS, LINE = 16 /* floats */ };

/* The scores of a strip and a block stay in the first-level cache, and the block's keys and values in the second. */
enum { SCORE_FLOATS = 3072, BLOCK_FLOATS = 32768, FEWEST_KEYS = 48 };

typedef struct attention_step {
    dia_attention_form form;
    int rank;                                  /* of the stack of heads */
    int64_t shape[DIA_MAX_RANK];               /* of that */
    int64_t strides[MOST_VIEWS][DIA_MAX_RANK]; /* of each view, and last of its rows and its columns */
    int64_t heads, queries, keys, size, outputs;
    int64_t vectors, strips, widest; /* of a head's queries, and the floats in a row of the widest strip */
    int64_t block, group;            /* keys and strips at a time */
} attention_step;

/* What a task has in hand. */
typedef struct head {
    const attention_step *step;
    const dia_kernels *kernels;
    dia_sheet sheets[MOST_VIEWS]; /* the inputs, and then the result */
    float *keys, *values, *scores, *term, *strips;
    int64_t first_key, key_count;
    bool may_skip; /* keys of the block that are out of reach, as no NaN would come from them */
} head;

typedef struct strip {
    int64_t first, count, width;
    int vectors;
    float *queries, *sums;
    dia_running_softmax softmax;
} strip;

static int64_t in_tiles(int64_t rows) {
    return dia_round_up(rows, TILE);
}

/* A tile reads down a column, whose rows must not share a few cache sets. */
static int64_t value_step(const attention_step *s) {
    return in_tiles(s->outputs) + (s->outputs < 8 * LINE ? 0 : (LINE - in_tiles(s->outputs)) & (2 * LINE - 1));
}

static int64_t strip_floats(const attention_step *s) {
    return (in_tiles(s->size) + in_tiles(s->outputs) + 3) * s->widest;
}

/* Sets the buffers of `h` if there is scratch, and returns their floats. A last tile may start at any key. */
static int64_t lay_out(const attention_step *s, head *h, float *scratch) {
    int64_t rows = s->block + TILE, total = 0;
    int64_t sizes[] = {rows * s->size, rows * value_step(s), rows * s->widest,
                       s->form.edit_count ? rows * s->widest : 0, s->group * strip_floats(s)};
    float **buffers[] = {&h->keys, &h->values, &h->scores, &h->term, &h->strips};
    for (int i = 0; i < DIA_COUNT_OF(sizes); total += dia_round_up(sizes[i++], LINE))
        *buffers[i] = scratch ? scratch + total : NULL;
    return total;
}

static strip strip_at(const head *h, int64_t index, int64_t place) {
    const attention_step *s = h->step;
    int64_t lanes = h->kernels->lanes, narrow = s->vectors / s->strips, wider = s->vectors % s->strips;
    strip t = {(index * narrow + dia_min(index, wider)) * lanes, .vectors = (int)(narrow + (index < wider))};
    t.width = t.vectors * lanes;
    t.count = dia_min(t.width, s->queries - t.first);
    t.queries = h->strips + place * strip_floats(s);
    t.sums = t.queries + in_tiles(s->size) * t.width;
    float *peaks = t.sums + in_tiles(s->outputs) * t.width;
    t.softmax = (dia_running_softmax){peaks, peaks + t.width, peaks + 2 * t.width, !s->form.edit_count};
    return t;
}

static dia_sheet from(dia_sheet sheet, int64_t row, int64_t column) {
    sheet.data += row * sheet.row_step + column * sheet.column_step;
    return sheet;
}

static dia_sheet flipped(dia_sheet sheet) {
    return (dia_sheet){sheet.data, sheet.column_step, sheet.row_step};
}

static void pack(const head *h, float *to, int64_t width, dia_sheet sheet, int64_t rows, int64_t columns) {
    h->kernels->copy_sheet(&(dia_sheet){to, width, 1}, &sheet, rows, columns);
}

static void apply_gains(const head *h, const strip *t, float *floats, int64_t rows) {
    h->kernels->multiply_strip(
        &(dia_strip_product){floats, floats, floats, t->softmax.gains, rows, .vectors = t->vectors});
}

static void begin_strip(const head *h, const strip *t) {
    const attention_step *s = h->step;
    float scale = (float)(s->form.scale * (t->softmax.is_binary ? M_LOG2E : 1));
    for (int64_t j = 0; j < t->width; j++) {
        t->softmax.peaks[j] = -FLT_MAX;
        t->softmax.totals[j] = 0;
        t->softmax.gains[j] = scale;
    }
    memset(t->sums, 0, (size_t)(in_tiles(s->outputs) * t->width) * sizeof(float));
    pack(h, t->queries, t->width, flipped(from(h->sheets[QUERY], t->first, 0)), s->size, t->count);
    apply_gains(h, t, t->queries, s->size);
}

static void begin_block(head *h) {
    const attention_step *s = h->step;
    int64_t count = h->key_count, width = value_step(s);
    pack(h, h->keys, s->size, flipped(from(h->sheets[KEY], 0, h->first_key)), count, s->size);
    pack(h, h->values, width, from(h->sheets[VALUE], h->first_key, 0), count, s->outputs);
    h->may_skip =
        (s->form.first > -s->queries || s->form.last < s->keys) &&
        isfinite(h->kernels->sum_squares(h->keys, count * s->size) + h->kernels->sum_squares(h->values, count * width));
}

static void edit_scores(const head *h, const strip *t, int64_t first_key, int64_t keys) {
    const dia_attention_form *form = &h->step->form;
    for (int i = 0; i < form->edit_count; i++) {
        if (h->sheets[TERMS + i].data)
            pack(h, h->term, t->width, flipped(from(h->sheets[TERMS + i], t->first, first_key)), keys, t->count);
        if (form->edits[i] == DIA_EDIT_OVERLAY)
            h->kernels->overlay(h->scores, h->term, keys * t->width);
        else
            h->kernels->function(&(dia_link){(dia_function)form->edits[i]}, h->scores, h->scores, h->term,
                                 keys * t->width);
    }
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

static void attend(const head *h, const strip *t) {
    const attention_step *s = h->step;
    int64_t begin = 0, end = h->key_count, width = value_step(s);
    if (h->may_skip) {
        begin = dia_max(begin, t->first + s->form.first - h->first_key);
        end = dia_min(end, t->first + t->count + s->form.last - h->first_key);
    }
    int64_t keys = end - begin;
    if (keys <= 0)
        return;
    h->kernels->multiply_strip(&(dia_strip_product){h->scores, h->keys + begin * s->size, t->queries, NULL, keys,
                                                    s->size, s->size, 1, t->vectors});
    edit_scores(h, t, h->first_key + begin, keys);
    h->kernels->weigh_strip(&t->softmax, h->scores, keys, t->vectors);
    h->kernels->multiply_strip(&(dia_strip_product){t->sums, h->values + begin * width, h->scores, t->softmax.gains,
                                                    s->outputs, keys, 1, width, t->vectors});
}

/* The sums for weights of zero, which a value that is not finite still spoils. */
static void weigh_nothing(const head *h, const strip *t, int64_t column) {
    for (int64_t i = 0; i < h->step->outputs; i++) {
        float sum = 0;
        for (int64_t k = 0; k < h->step->keys; k++)
            sum += 0 * *from(h->sheets[VALUE], k, i).data;
        t->sums[i * t->width + column] = sum;
    }
}

static void end_strip(const head *h, const strip *t) {
    const attention_step *s = h->step;
    float *totals = t->softmax.totals;
    for (int64_t j = 0; s->form.guard != DIA_GUARD_NONE && j < t->count; j++) {
        bool is_dropped = s->form.guard == DIA_GUARD_ALL && isnan(totals[j]);
        if (is_dropped)
            weigh_nothing(h, t, j);
        if (is_dropped || totals[j] == 0)
            totals[j] = 1;
    }
    h->kernels->function(&(dia_link){DIA_FN_RECIPROCAL}, t->softmax.gains, totals, totals, t->width);
    apply_gains(h, t, t->sums, s->outputs);
    dia_sheet result = from(h->sheets[TERMS + s->form.edit_count], t->first, 0);
    h->kernels->copy_sheet(&result, &(dia_sheet){t->sums, 1, t->width}, t->count, s->outputs);
}

static void run_group(head *h, int64_t first, int64_t count) {
    const attention_step *s = h->step;
    for (h->first_key = 0; h->first_key < s->keys; h->first_key += s->block) {
        h->key_count = dia_min(s->block, s->keys - h->first_key);
        begin_block(h);
        for (int64_t place = 0; place < count; place++) {
            strip t = strip_at(h, first + place, place);
            if (!h->first_key)
                begin_strip(h, &t);
            attend(h, &t);
            if (h->first_key + h->key_count == s->keys)
                end_strip(h, &t);
        }
    }
}

static dia_status run(const dia_cpu_task *task) {
    const attention_step *s = task->params;
    head h = {s, task->kernels};
    int64_t floats = lay_out(s, &h, task->scratch);
    if (!task->follows) /* rows and columns that only fill up tiles are read too */
        memset(task->scratch, 0, (size_t)floats * sizeof(float));
    int64_t at = dia_task_begin(task, s->heads * s->strips), end = dia_task_end(task, s->heads * s->strips);
    while (at < end) {
        int64_t index[DIA_MAX_RANK], first = at % s->strips, left = dia_min(s->strips - first, end - at);
        dia_unravel(at / s->strips, s->shape, s->rank, index);
        for (int i = 0; i <= TERMS + s->form.edit_count; i++) {
            const int64_t *strides = s->strides[i];
            if (task->data[i])
                h.sheets[i] = (dia_sheet){(float *)task->data[i] + dia_offset_of(index, strides, s->rank),
                                          strides[s->rank], strides[s->rank + 1]};
        }
        int64_t count = dia_ceil_div(left, dia_ceil_div(left, s->group));
        run_group(&h, first, count);
        at += count;
    }
    return DIA_OK;
}

/* Heads that were cut from a token's channels are put side by side again, as the next product wants them. */
static void order_result(const dia_cpu_view *views, int *order) {
    const dia_tensor *query = &views[QUERY].tensor, *value = &views[VALUE].tensor;
    int rows = query->rank - 2, count = 0;
    for (int is_inner = 0; is_inner < 2; is_inner++) {
        for (int axis = 0; axis < rows; axis++) {
            const dia_tensor *model = value->shape[axis] > 1 ? value : query;
            if ((model->shape[axis] > 1 && model->strides[axis] < model->strides[rows]) == is_inner)
                order[count++] = axis;
        }
        order[count++] = rows + is_inner;
    }
}

static void cut_up(attention_step *s, const dia_kernels *kernels) {
    s->vectors = dia_ceil_div(s->queries, kernels->lanes);
    s->strips = dia_ceil_div(s->vectors, dia_widest_strip(kernels->registers));
    s->widest = dia_ceil_div(s->vectors, s->strips) * kernels->lanes;
    int64_t most = dia_max(dia_min(SCORE_FLOATS / s->widest, BLOCK_FLOATS / (s->size + s->outputs)), FEWEST_KEYS);
    s->block = in_tiles(dia_ceil_div(s->keys, dia_ceil_div(s->keys, most)));
    s->group = dia_clamp(dia_cache_size() / 2 / (strip_floats(s) * (int64_t)sizeof(float)), 1, s->strips);
}

bool dia_lower_attention(dia_lowering *lowering, const dia_node *node) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_tensor *y = dia_node_output(node, 0), *key = dia_node_input(node, KEY);
    int rank = y->rank - 2, reads = node->input_count, order[DIA_MAX_RANK];
    attention_step s = {dia_attention_form_of(node),
                        rank,
                        .heads = dia_shape_product(y, 0, rank),
                        .queries = y->shape[rank],
                        .keys = key->shape[rank + 1],
                        .size = key->shape[rank],
                        .outputs = y->shape[rank + 1]};
    memcpy(s.shape, y->shape, sizeof s.shape);
    cut_up(&s, kernels);
    dia_cpu_view views[MOST_VIEWS] = {0};
    for (int i = 0; i < reads; i++)
        views[i] = dia_lower_input(lowering, node->inputs[i]);
    order_result(views, order);
    views[reads] =
        dia_lower_output(lowering, node->outputs[0], dia_lower_only_leaves(lowering, node->outputs[0]) ? NULL : order);
    for (int i = 0; i <= reads; i++)
        for (int axis = 0; axis < views[i].tensor.rank; axis++)
            s.strides[i][axis] = views[i].tensor.shape[axis] > 1 ? views[i].tensor.strides[axis] : 0;
    int64_t tasks = dia_lower_task_count(lowering, dia_node_flops(node) / (4 * kernels->lanes), s.heads * s.strips);
    s.group = dia_min(s.group, dia_ceil_div(s.heads * s.strips, tasks));
    dia_lower_step(lowering, &(dia_step_request){"running softmax", run, &s, sizeof s, views, reads, 1, tasks,
                                                 lay_out(&s, &(head){0}, NULL) * (int64_t)sizeof(float)});
    return true;
}
