#include "cpu/conv/winograd.h"

#include "base/memory.h"
#include "cpu/conv/folding.h"
#include "cpu/conv/prefetch.h"
#include "cpu/conv/redo.h"

enum { OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

typedef dia_winograd_plan plan;

/* The offsets of a box's rows and columns of outputs in one tensor, for each phase along that axis. */
typedef struct places {
    int64_t *rows, *columns;
} places;

typedef struct item {
    dia_winograd_item own;
    int64_t group;
    dia_box outputs;
    places y, residual;
    int64_t *ends; /* of folded rows */
    float *held, *staged;
    int64_t out_origin, out_strides[DIA_CONV_RANK];
    dia_redo *redos;
    int64_t redo_count;
    dia_epilogue epilogue;
} item;

static bool adds_residual(const plan *p) {
    return p->post_ops.residual && !p->post_ops.is_late;
}

static int64_t table_length(const plan *p, int axis) {
    const int64_t *largest = p->boxes.largest;
    return axis ? largest[DIA_GRID_X] * OUTPUTS : largest[0] * largest[1] * largest[2] * OUTPUTS;
}

static void *take(char *scratch, int64_t *used, int64_t count, size_t size) {
    void *start = scratch ? scratch + *used : NULL;
    *used += dia_round_up(count * (int64_t)size, DIA_ALIGNMENT);
    return start;
}

static int64_t held_floats(const plan *p) {
    const dia_filters *f = &p->tiling.filters;
    int64_t pixels = p->boxes.positions * OUTPUTS * (f->is_flat ? 1 : OUTPUTS) * dia_phase_count(f);
    return p->is_held ? dia_round_up(pixels * p->patch_panels * p->width, DIA_BLOCK_WORDS) : 0;
}

/* Cuts the scratch into the item's arrays, and returns the bytes that they take. The products read a few tiles past the
 * points, the scales and the sums. What is seldom touched comes late. */
static int64_t carve(const plan *p, const dia_kernels *kernels, char *scratch, item *it) {
    const dia_filters *f = &p->tiling.filters;
    const dia_tiled_weights *w = &p->weights;
    const int64_t rows = dia_row_count(f), spare = DIA_SPARE_TILES * POINTS * dia_max(dia_panel_lanes(kernels), 16);
    const int64_t chunks = w->format == DIA_SCALED_POINTS ? dia_ceil_div(p->inputs, w->chunk) : 0;
    const int64_t depth = p->stage == DIA_TRANSFORMED_WEIGHTS ? 0 : dia_point_words(w->format, w->chunk, w->lanes);
    const bool has_floats = w->format != DIA_INTEGER_POINTS;
    int64_t used = 0;
    for (places *own = &it->y; own; own = own == &it->y ? &it->residual : NULL) {
        own->rows = take(scratch, &used, f->phases[0] * table_length(p, 0), sizeof(int64_t));
        own->columns = take(scratch, &used, f->phases[1] * table_length(p, 1), sizeof(int64_t));
    }
    it->ends = take(scratch, &used, f->is_folded * table_length(p, 0), sizeof(int64_t));
    it->own.row = take(scratch, &used, POINTS * depth * p->width, sizeof(float));
    it->own.scales = take(scratch, &used, chunks * rows * p->scale_step, sizeof(float));
    it->own.points.data = take(scratch, &used, rows * p->row_step, sizeof(float));
    it->own.sums =
        take(scratch, &used, (dia_phase_count(f) - 1) * p->phase_step + rows * p->sum_step + spare, sizeof(float));
    it->redos = take(scratch, &used, has_floats * p->boxes.positions * (f->is_folded ? OUTPUTS : dia_phase_count(f)),
                     sizeof(dia_redo));
    it->own.packed =
        take(scratch, &used, has_floats * p->grid.taps * dia_odd_lines(p->inputs * p->width), sizeof(float));
    it->staged = take(scratch, &used, has_floats * dia_redo_scratch_floats(p->inputs), sizeof(float));
    it->held = take(scratch, &used, held_floats(p), sizeof(float));
    return used;
}

int64_t dia_winograd_scratch(const plan *p, const dia_kernels *kernels) {
    item it;
    return carve(p, kernels, NULL, &it);
}

/* The outputs of a box that splits no interleaved tiles, or with `in_phases` false, about its grid positions. */
static dia_box cover(const plan *p, dia_box box, bool in_phases) {
    if (p->tiling.filters.is_folded)
        return dia_unfolded_box(&p->grid, box);
    for (int i = DIA_TILED_Y + p->tiling.filters.is_flat; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &p->grid.axes[i];
        int64_t scale = OUTPUTS * (in_phases ? axis->phases : 1), spacing = p->tiling.axes[i - DIA_TILED_Y].spacing;
        box.start[i] = (box.start[i] - box.start[i] % spacing) * scale;
        box.count[i] =
            dia_min(dia_round_up(box.count[i], spacing) * scale, (in_phases ? axis->out : axis->size) - box.start[i]);
    }
    return box;
}

static dia_box box_at(const plan *p, int64_t index) {
    dia_box box = dia_box_at(&p->tiles, &p->boxes, index);
    return dia_output_box(&p->tiles, &box);
}

static void look_ahead(const plan *p, item *it, int64_t index) {
    dia_prefetch *prefetch = &it->own.prefetch;
    const dia_cpu_task *task = it->own.task;
    const dia_filters *f = &p->tiling.filters;
    *prefetch = (dia_prefetch){0};
    dia_box next = cover(p, box_at(p, dia_min(index + 1, p->boxes.count - 1)), false);
    dia_patch patch = dia_patch_of(&it->outputs, 0, 0, p->outputs);
    dia_prefetch_outputs(prefetch, &p->post_ops, task->data, &patch);
    dia_prefetch_inputs(prefetch, &p->grid, &next, task->data[DIA_X_DATA], p->x_strides, p->inputs);
    int64_t tiles = dia_ceil_div(dia_box_size(&it->own.box),
                                 dia_tile_rows(task->kernels->registers, (int)(p->width / p->weights.lanes)));
    dia_pace_prefetch(prefetch, tiles * p->panels * dia_phase_count(f) * dia_point_count(f) * 3 / 4);
}

/* In the order of the sums: by depth, sample and row. */
static void list_places(const plan *p, const dia_box *box, const int64_t *strides, int64_t origin, int64_t outside,
                        const places *to) {
    const dia_filters *f = &p->tiling.filters;
    if (f->is_folded) {
        dia_list_folded_outputs(to->rows, to->columns, &p->grid, box, strides, origin, outside);
        return;
    }
    const int64_t length = box->count[DIA_TILED_Y] * (f->is_flat ? 1 : OUTPUTS);
    for (int phase = 0; phase < f->phases[1]; phase++)
        dia_list_outputs(to->columns + phase * table_length(p, 1), &p->tiling, &p->grid, 1, box, phase, strides, 0,
                         outside);
    for (int phase = 0; phase < f->phases[0]; phase++) {
        int64_t *rows = to->rows + phase * table_length(p, 0);
        for (int64_t z = box->start[1]; z < box->start[1] + box->count[1]; z++)
            for (int64_t n = box->start[0]; n < box->start[0] + box->count[0]; n++, rows += length)
                dia_list_outputs(rows, &p->tiling, &p->grid, 0, box, phase, strides,
                                 n * strides[DIA_SAMPLE] + z * strides[DIA_DEPTH] - origin, outside);
    }
}

static dia_tiled_input input_of(const plan *p, const item *it) {
    const dia_cpu_task *task = it->own.task;
    const float *x = (const float *)task->data[DIA_X_DATA] + it->group * p->x_strides[DIA_GROUP];
    return (dia_tiled_input){task->kernels, &p->unfolded, &p->grid, x, p->x_strides, p->inputs};
}

/* Returns the tiles that have points, over all sources and slices. */
static int64_t lay_out_points(const plan *p, const dia_box *box, dia_box_points *points) {
    const dia_filters *f = &p->tiling.filters;
    int64_t *steps = points->steps;
    steps[4] = DIA_TILE_WORDS;
    steps[3] = box->count[DIA_GRID_X] * steps[4];
    steps[1] = box->count[DIA_TILED_Y] * steps[3];
    steps[2] = box->count[0] * steps[1];
    steps[0] = dia_slice_count(&p->grid, box->count[1]) * steps[2];
    points->row_step = p->row_step;
    points->block_step = p->block_step;
    for (int filter = 0; filter < dia_filter_count(f); filter++)
        points->offsets[filter] = dia_filter_offset(&p->grid, steps, filter / f->slices, filter % f->slices);
    return dia_source_count(f) * steps[0] / DIA_TILE_WORDS;
}

static void round_points(const plan *p, const dia_winograd_item *it, int64_t tiles) {
    float *scales = it->scales;
    for (int64_t input = 0; input < p->inputs; input += p->weights.chunk)
        for (int i = 0; i < dia_row_count(&p->tiling.filters); i++, scales += p->scale_step)
            it->task->kernels->round_points(it->points.data + i * p->row_step + input / DIA_BLOCK_WORDS * p->block_step,
                                            tiles * POINTS, dia_min(p->weights.chunk, p->inputs - input), p->block_step,
                                            scales);
}

static void transform_inputs(const plan *p, item *it) {
    static const uint8_t NO_ZERO = 0;
    dia_winograd_item *own = &it->own;
    const dia_cpu_task *task = own->task;
    const bool is_integer = p->weights.format == DIA_INTEGER_POINTS;
    const int64_t tiles = lay_out_points(p, &own->box, &own->points);
    const char *x = (const char *)task->data[DIA_X_DATA] +
                    it->group * p->x_strides[DIA_GROUP] * (is_integer ? 1 : (int64_t)sizeof(float));
    dia_tile_inputs inputs = {
        p->tiling.filters.is_flat, p->inputs, x, own->points.data, DIA_BLOCK_WORDS, p->row_step, p->block_step,
        .is_signed = p->is_signed};
    if (is_integer)
        inputs.zero = task->data[DIA_X_ZERO_DATA] ? task->data[DIA_X_ZERO_DATA] : &NO_ZERO;
    if (p->tiling.filters.is_folded)
        dia_transform_folded_inputs(task->kernels, &p->grid, &own->box, &inputs, p->x_strides, own->points.steps);
    else
        dia_transform_inputs(task->kernels, &p->tiling, &p->grid, &own->box, &inputs, p->x_strides, own->points.steps);
    if (is_integer)
        return;
    dia_tiled_input input = input_of(p, it);
    it->redo_count = p->tiling.filters.is_folded
                         ? dia_find_folded_outliers(&input, &own->box, &own->points, it->redos)
                         : dia_find_outliers(p->probes, &input, &own->box, &own->points, it->redos);
    if (p->weights.format == DIA_SCALED_POINTS)
        round_points(p, own, tiles);
}

static void start_box(const plan *p, item *it, int64_t index) {
    it->own.box = box_at(p, index);
    it->outputs = cover(p, it->own.box, true);
    if (p->prefetches)
        look_ahead(p, it, index);
    dia_patch patch = dia_patch_of(&it->outputs, 0, 0, p->patch_panels * p->width);
    dia_aim_patch(&p->post_ops, &patch, p->is_held ? p->patch_panels * p->width : 0, it->out_strides, &it->out_origin);
    list_places(p, &it->own.box, it->out_strides, it->out_origin, DIA_OUTSIDE, &it->y);
    if (p->tiling.filters.is_folded)
        dia_list_folded_ends(it->ends, &p->grid, &it->own.box, it->out_strides);
    if (adds_residual(p))
        list_places(p, &it->own.box, p->post_ops.residual_strides, 0, 0, &it->residual);
    transform_inputs(p, it);
}

/* `outputs` says where the panel's go. Its weights are packed only if they are needed. */
static void redo_tiles(const plan *p, const item *it, const dia_tile_outputs *outputs, int64_t panel) {
    const dia_cpu_task *task = it->own.task;
    const bool is_late = dia_redoes_from_stored(p);
    const float *packed = NULL;
    for (int64_t i = 0; !packed && i < it->redo_count; i++)
        if (!it->redos[i].zeros)
            packed =
                dia_find_panel(task->kernels, &p->weights.panels, is_late,
                               task->data[is_late ? DIA_STORED_WEIGHT_DATA : DIA_WEIGHT_DATA], panel, it->own.packed);
    dia_tiled_input input = input_of(p, it);
    dia_redo_target target = {packed,
                              (int)(p->width / p->weights.lanes),
                              outputs->channels,
                              outputs->channel,
                              &it->epilogue,
                              outputs->pixels,
                              outputs->residual,
                              -it->out_origin,
                              0,
                              it->out_strides,
                              p->post_ops.residual_strides,
                              it->staged};
    for (int64_t i = 0; i < it->redo_count; i++)
        dia_redo_tile(&input, &it->redos[i], &target);
}

static void compute_panel(const plan *p, item *it, int64_t panel, float *pixels) {
    const dia_cpu_task *task = it->own.task;
    const dia_filters *f = &p->tiling.filters;
    const int64_t *count = it->own.box.count, column = panel * p->width, index = it->group * p->panels + panel;
    dia_tile_outputs outputs = {f->is_flat,
                                p->weights.format == DIA_INTEGER_POINTS,
                                dia_min(p->width, p->outputs - column),
                                count[0] * count[1] * count[2],
                                count[DIA_GRID_X],
                                .row_step = p->sum_step,
                                .pixels = pixels,
                                .epilogue = &it->epilogue,
                                it->group * p->outputs + column,
                                .ends = f->is_folded ? it->ends : NULL};
    if (adds_residual(p))
        outputs.residual = (const float *)task->data[p->post_ops.residual] +
                           it->group * p->post_ops.residual_strides[DIA_GROUP] + column;
    int64_t done = 0;
    for (int phase = 0; phase < dia_phase_count(f); phase++) {
        int64_t rows = phase / f->phases[1] * table_length(p, 0), columns = phase % f->phases[1] * table_length(p, 1);
        dia_multiply_points(&it->own, index, phase, &done);
        outputs.sums = it->own.sums + phase * p->phase_step;
        outputs.present = dia_filter_points(f, phase, -1);
        outputs.rows = it->y.rows + rows;
        outputs.columns = it->y.columns + columns;
        outputs.residual_rows = it->residual.rows + rows;
        outputs.residual_columns = it->residual.columns + columns;
        task->kernels->tile_output(&outputs);
    }
    if (it->redo_count)
        redo_tiles(p, it, &outputs, index);
}

static void compute_patch(const plan *p, item *it, int64_t first, int64_t end) {
    const dia_cpu_task *task = it->own.task;
    const int64_t column = first * p->width;
    float *out =
        p->is_held ? it->held : (float *)task->data[p->post_ops.y] + it->group * it->out_strides[DIA_GROUP] + column;
    for (int64_t panel = first; panel < end; panel++)
        compute_panel(p, it, panel, out + (panel - first) * p->width);
    dia_patch patch = dia_patch_of(&it->outputs, it->group, column, dia_min(end * p->width, p->outputs) - column);
    dia_finish_patch(task, &p->post_ops, &patch, p->is_held ? it->held : NULL, it->out_strides,
                     it->held + held_floats(p));
}

dia_status dia_run_winograd(const dia_cpu_task *task) {
    const plan *p = task->params;
    item it = {{p, task}};
    carve(p, task->kernels, task->scratch, &it);
    dia_bind_epilogue(&p->post_ops, task->data, &it.epilogue);
    int64_t counts[] = {p->boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total);
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        it.group = at[1];
        if (i == begin || !at[2])
            start_box(p, &it, at[0]);
        int64_t last = (at[2] + 1) * p->panels / p->parts;
        for (int64_t panel = at[2] * p->panels / p->parts; panel < last; panel += p->patch_panels)
            compute_patch(p, &it, panel, dia_min(panel + p->patch_panels, last));
    }
    return DIA_OK;
}
