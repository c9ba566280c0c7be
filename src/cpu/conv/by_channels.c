#include "cpu/conv/by_channels.h"

#include "cpu/conv/infinities.h"
#include "cpu/conv/prefetch.h"
#include "cpu/conv/zones.h"

typedef dia_direct_plan plan;

typedef struct item {
    const dia_cpu_task *task;
    const dia_epilogue *epilogue; /* or NULL */
    dia_prefetch *prefetch;
    dia_box box;
    dia_patch patch; /* of the block */
    float *out;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
    const float *staged, *weights;
    int64_t next_block; /* floats from these weights to those of the next block */
    float padding;
    bool has_infinity;
    int64_t *a_rows, *c_rows, *residual_rows;
} item;

/* What a thread keeps at the start of its scratch, for a following task with the same box. */
typedef struct staged_state {
    const float *data;
    bool has_infinity;
} staged_state;

enum { STATE_FLOATS = 16 };

/* Lists where a tensor has the outputs of one phase, and returns the offset of the first. */
static int64_t list_outputs(const plan *p, const dia_phase *ph, const dia_box *box, const dia_patch *patch,
                            const int64_t *strides, int64_t *rows) {
    int64_t steps[DIA_GRID_AXES], first = 0;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &p->grid.axes[i];
        int own = dia_tensor_axis(i);
        steps[i] = strides[own] * axis->phases;
        first += (box->start[i] * axis->phases + axis->origin + ph->index[i]) * strides[own];
    }
    dia_list_offsets(box->count, steps, rows);
    return first + patch->start[DIA_GROUP] * strides[DIA_GROUP] + patch->start[DIA_CHANNEL];
}

static void restore_infinities(const plan *p, const item *it, const dia_phase *ph, const dia_box *box,
                               const dia_product *product) {
    const float *x = it->task->data[DIA_X_DATA], *weight = it->task->data[DIA_STORED_WEIGHT_DATA];
    const int64_t *start = it->patch.start;
    dia_restore_infinities(
        &(dia_plain_sums){&p->grid, box, ph->index, x + start[DIA_GROUP] * p->staging.source[DIA_GROUP],
                          weight + dia_offset_of(start + DIA_GROUP, p->weights.strides, 2), p->staging.source,
                          p->weights.strides, p->inputs, product->columns, product->c, product->c_rows});
}

/* From the weights of a phase's last runs to those that are read after them. */
static int64_t after_last_run(const plan *p, const item *it, const dia_phase *ph, int64_t run) {
    const dia_phase *next = ph + 1 < p->phases + p->phase_count && !ph->zone ? ph + 1 : p->phases;
    int64_t between = ph->segments && next->segments && !ph->zone ? next->b_segments[0] - ph->b_segments[0] : 0;
    return (next == p->phases ? it->next_block : 0) + between - run * p->b_run;
}

static void multiply_phase(const plan *p, const item *it, const dia_phase *ph) {
    dia_box box = it->box;
    if (ph->zone ? !dia_clip_to_zone(ph->zone, &box)
                 : p->grid.phases > 1 && !dia_clip_to_phase(&p->grid, ph->index, &box))
        return;
    const float *a = it->staged;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        a += (box.start[i] - it->box.start[i]) * p->staging.steps[i];
    dia_list_offsets(box.count, p->staging.steps, it->a_rows);
    float *c = it->out + (list_outputs(p, ph, &box, &it->patch, it->out_strides, it->c_rows) - it->out_origin);
    const float *residual = p->post_ops.residual && it->epilogue ? it->task->data[p->post_ops.residual] : NULL;
    if (residual)
        residual += list_outputs(p, ph, &box, &it->patch, p->post_ops.residual_strides, it->residual_rows);

    const dia_channel_runs *runs = &p->runs;
    dia_product product = {.rows = dia_box_size(&box),
                           .columns = it->patch.count[DIA_CHANNEL],
                           .vectors = p->vectors,
                           .c = c,
                           .a_rows = it->a_rows,
                           .c_rows = it->c_rows,
                           .a_segments = ph->a_segments,
                           .b_segments = ph->b_segments,
                           .a_step = 1,
                           .b_step = p->width,
                           .b_panel = p->panel_floats,
                           .goes_by_rows = true,
                           .channel = it->patch.start[DIA_GROUP] * p->outputs + it->patch.start[DIA_CHANNEL],
                           .row_keys = residual ? it->residual_rows : NULL,
                           .residual = residual,
                           .prefetch = it->prefetch,
                           .a_zero = &it->padding};
    for (int64_t run = 0; run < runs->count; run += p->runs_at_once) {
        bool is_last = run + p->runs_at_once >= runs->count;
        product.segments = ph->segments * dia_min(p->runs_at_once, runs->count - run);
        product.depth = p->merged * (runs->type ? runs->words : dia_min(runs->words, p->inputs - run * runs->words));
        product.accumulates = run > 0;
        product.keeps_integers = !is_last;
        product.a = a + run * p->a_run;
        product.b = it->weights + run * p->b_run;
        product.b_ahead = !p->streams_weights ? 0
                          : is_last           ? after_last_run(p, it, ph, run)
                                              : p->runs_at_once * p->b_run;
        product.epilogue = is_last ? it->epilogue : NULL;
        (runs->type ? runs->type->multiply : it->task->kernels->product)(&product);
    }
    if (it->has_infinity)
        restore_infinities(p, it, ph, &box, &product);
}

/* Only what is copied needs it: the processor itself sees the products' own streams coming. */
static void look_ahead(const plan *p, const item *it, int64_t index) {
    *it->prefetch = (dia_prefetch){0};
    dia_box next = dia_box_at(&p->grid, &p->boxes, dia_min(index + 1, p->boxes.count - 1));
    if (p->held_floats)
        dia_prefetch_outputs(it->prefetch, &p->post_ops, it->task->data, &it->patch);
    if (p->staging.floats)
        dia_prefetch_inputs(it->prefetch, &p->grid, &next, it->task->data[DIA_X_DATA], p->staging.source, p->inputs);
    int64_t tiles = dia_box_size(&it->box) / dia_tile_rows(it->task->kernels->registers, p->vectors);
    dia_pace_prefetch(it->prefetch, tiles * p->panels * p->grid.phases);
}

static int64_t table_floats(const plan *p) {
    return dia_round_up(3 * p->boxes.positions * (int64_t)(sizeof(int64_t) / sizeof(float)), 16);
}

static void stage(const plan *p, item *it, int64_t group, staged_state *state, float *scratch) {
    const dia_cpu_task *task = it->task;
    const char *x =
        (const char *)task->data[DIA_X_DATA] + group * p->staging.source[DIA_GROUP] * (int64_t)dia_dtype_size(p->dtype);
    *state = (staged_state){scratch};
    if (p->runs.type)
        state->has_infinity = dia_stage_words(
            task->kernels, &p->staging, &p->grid, &it->box,
            &(dia_word_source){&p->runs, x, p->dtype, p->inputs, task->data[DIA_X_ZERO_DATA], it->padding}, scratch);
    else
        state->data =
            dia_stage_box(task->kernels, &p->staging, &p->grid, &it->box, (const float *)x, p->inputs, scratch);
}

static bool weights_have_infinity(const plan *p, const float *weights, int64_t panels) {
    bool found = false;
    for (int64_t i = 0; p->runs.type && p->dtype == DIA_F32 && i < panels; i++)
        found |= dia_panel_has_infinity(weights + i * p->panel_floats, p->panel_floats, p->width);
    return found;
}

/* Panels [first, end) of the item's group, of which those of the next item follow, or else the first again. */
static void run_block(const plan *p, item *it, const int64_t *at, int64_t first, int64_t end) {
    const dia_cpu_task *task = it->task;
    staged_state *state = task->scratch;
    float *late = (float *)task->scratch + STATE_FLOATS + table_floats(p),
          *held = late + p->late_floats + p->staging.floats;
    const float *weights = task->data[DIA_WEIGHT_DATA];
    int64_t panel = at[1] * p->panels + first, next = panel + end - first;
    it->weights = p->late_floats ? dia_find_panel(task->kernels, &p->weights, true, weights, panel, late)
                                 : weights + panel * p->panel_floats;
    it->next_block = ((next < p->groups * p->panels ? next : 0) - panel) * p->panel_floats;
    it->staged = state->data;
    it->has_infinity = state->has_infinity || weights_have_infinity(p, it->weights, end - first);
    dia_box outputs = dia_output_box(&p->grid, &it->box);
    it->patch = dia_patch_of(&outputs, at[1], first * p->width, dia_min(end * p->width, p->outputs) - first * p->width);
    it->out = p->held_floats ? held : task->data[p->post_ops.y];
    dia_aim_patch(&p->post_ops, &it->patch, p->held_channels, it->out_strides, &it->out_origin);
    if (it->prefetch)
        look_ahead(p, it, at[0]);
    for (int64_t k = 0; k < p->phase_count; k++)
        multiply_phase(p, it, &p->phases[k]);
    dia_finish_patch(task, &p->post_ops, &it->patch, p->held_floats ? held : NULL, it->out_strides,
                     held + p->held_floats);
}

dia_status dia_run_direct(const dia_cpu_task *task) {
    const plan *p = task->params;
    dia_epilogue epilogue;
    dia_bind_epilogue(&p->post_ops, task->data, &epilogue);
    dia_prefetch prefetch;
    int64_t *tables = (int64_t *)((float *)task->scratch + STATE_FLOATS);
    item it;
    it.task = task;
    it.epilogue = epilogue.count ? &epilogue : NULL;
    it.prefetch = p->prefetches ? &prefetch : NULL;
    it.padding = dia_padding_word(&p->runs, p->dtype, task->data[DIA_X_ZERO_DATA]);
    it.a_rows = tables;
    it.c_rows = tables + p->boxes.positions;
    it.residual_rows = tables + 2 * p->boxes.positions;
    int64_t counts[] = {p->boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total);
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        it.box = dia_box_at(&p->grid, &p->boxes, at[0]);
        if (!at[2] || (i == begin && !task->follows))
            stage(p, &it, at[1], task->scratch, (float *)tables + table_floats(p) + p->late_floats);
        int64_t first = at[2] * p->panels / p->parts, panels = (at[2] + 1) * p->panels / p->parts - first;
        for (int64_t block = 0, blocks = dia_ceil_div(panels, p->block); block < blocks; block++)
            run_block(p, &it, at, first + block * panels / blocks, first + (block + 1) * panels / blocks);
    }
    return DIA_OK;
}

int64_t dia_direct_scratch(const dia_direct_plan *p) {
    int64_t floats = STATE_FLOATS + table_floats(p) + p->late_floats + p->staging.floats + p->held_floats;
    return floats * (int64_t)sizeof(float) + p->post_ops.scratch;
}
