/* The direct method for thin layers: a tile is output channels by pixels, so vectors are full whatever
 * the channel count. All phases of a transposed convolution are rows of one product, and are
 * interleaved afterwards. */

#include "cpu/conv/by_planes.h"

#include "cpu/conv/post_ops.h"
#include "cpu/conv/staging.h"
#include "cpu/lower/lowerings.h"
#include "cpu/sweep.h"

#include <math.h>
#include <string.h>

enum { MOST_PIXELS = 4096, LEAST_PIXELS = 64, MOST_ROWS = 1 << 16 };

/* Taps of different phases that read the same input share a slot. */
static int64_t slot_of(const dia_grid_axis *axis, int64_t tap) {
    return dia_abs(axis->dilation) >= axis->phases ? tap : dia_tap_shift(axis, tap) - dia_tap_shift(axis, 0);
}

static int64_t slot_count(const dia_grid *grid) {
    int64_t slots = 1;
    for (const dia_grid_axis *axis = grid->axes; axis < grid->axes + DIA_GRID_AXES; axis++)
        slots *= slot_of(axis, axis->taps - 1) + 1;
    return slots;
}

static int64_t flat_slot(const dia_grid *grid, const int64_t *taps) {
    int64_t flat = 0;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        flat = flat * (slot_of(&grid->axes[i], grid->axes[i].taps - 1) + 1) + slot_of(&grid->axes[i], taps[i]);
    return flat;
}

typedef struct packing {
    dia_grid grid; /* only what the weights depend on */
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK];
    int64_t shared_axis; /* among the tasks */
} packing;

/* Narrows both views to the taps that share a slot with `taps`, from the last to the first. Their phases rise evenly.
 */
static void narrow_to_slot(const dia_grid *grid, int64_t *taps, int64_t phase_step, dia_tensor *to, dia_tensor *from) {
    for (int i = DIA_GRID_X; i > 0; phase_step *= grid->axes[i--].phases) {
        const dia_grid_axis *axis = &grid->axes[i];
        int64_t count = 1;
        for (; taps[i] + 1 < axis->taps && slot_of(axis, taps[i] + 1) == slot_of(axis, taps[i]); taps[i]++)
            count++;
        dia_narrow(from, dia_tensor_axis(i), taps[i], count, -1);
        to->shape[dia_tensor_axis(i)] = count;
        to->strides[dia_tensor_axis(i)] = count > 1 ? dia_abs(axis->dilation) * phase_step : 0;
    }
}

static bool starts_slot(const dia_grid *grid, const int64_t *taps) {
    for (int i = 1; i < DIA_GRID_AXES; i++)
        if (taps[i] && slot_of(&grid->axes[i], taps[i] - 1) == slot_of(&grid->axes[i], taps[i]))
            return false;
    return true;
}

/* As [group][output][phase][slot][input], with zeros where a phase has no tap in a slot. */
static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    const dia_grid *grid = &p->grid;
    int64_t inputs = p->shape[DIA_WEIGHT_INPUT], slots = slot_count(grid), row = grid->phases * slots * inputs;
    int64_t size = p->shape[p->shared_axis], begin = dia_task_begin(task, size),
            count = dia_task_end(task, size) - begin;
    dia_tensor weight = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, p->shape, task->data[0]);
    memcpy(weight.strides, p->strides, sizeof p->strides);
    dia_tensor packed = {task->data[1],
                         DIA_F32,
                         DIA_CONV_RANK,
                         {p->shape[0], p->shape[1], inputs, 1, 1, grid->phases * slots},
                         {p->shape[DIA_WEIGHT_OUTPUT] * row, row, 1, 0, 0, inputs}};
    dia_narrow(&weight, (int)p->shared_axis, begin, count, 1);
    dia_narrow(&packed, (int)p->shared_axis, begin, count, 1);
    if (grid->phases * slots > grid->taps) {
        dia_tensor zeros = dia_broadcast(&(dia_tensor){&(float){0}, DIA_F32}, &packed);
        dia_copy_floats(task->kernels, &packed, &zeros);
    }
    int64_t taps[DIA_GRID_AXES] = {0}, counts[] = {1, grid->axes[1].taps, grid->axes[2].taps, grid->axes[3].taps};
    do {
        if (!starts_slot(grid, taps))
            continue;
        int64_t last[] = {0, taps[1], taps[2], taps[3]};
        dia_tensor to = packed, from = weight;
        narrow_to_slot(grid, last, slots * inputs, &to, &from);
        to.data = dia_address(&to, (dia_flat_phase(grid, last) * slots + flat_slot(grid, last)) * inputs);
        dia_copy_floats(task->kernels, &to, &from);
    } while (dia_next_index(taps, counts, DIA_GRID_AXES));
    return DIA_OK;
}

static dia_cpu_view pack_rows(dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    packing p = {{.phases = grid->phases, .taps = grid->taps}};
    for (int i = 0; i < DIA_GRID_AXES; i++)
        p.grid.axes[i] = (dia_grid_axis){
            .phases = grid->axes[i].phases, .taps = grid->axes[i].taps, .dilation = grid->axes[i].dilation};
    memcpy(p.shape, problem->weight.tensor.shape, sizeof p.shape);
    memcpy(p.strides, problem->weight.tensor.strides, sizeof p.strides);
    int64_t parts[] = {problem->groups, problem->outputs, dia_ceil_div(problem->inputs, 64)};
    for (int axis = 1; axis < DIA_COUNT_OF(parts); axis++)
        p.shared_axis = parts[axis] > parts[p.shared_axis] ? axis : p.shared_axis;
    int64_t floats = problem->groups * problem->outputs * grid->phases * slot_count(grid) * problem->inputs;
    int64_t tasks = dia_lower_task_count(lowering, (double)floats / 2, parts[p.shared_axis]);
    return dia_lower_derived(
        lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, &problem->weight, 1, 0, tasks}, floats);
}

typedef struct plan {
    dia_grid grid;
    dia_boxes boxes;
    dia_staging staging;
    dia_post_ops post_ops;
    int64_t groups, inputs, outputs, slots;
    int64_t parts; /* of a group's outputs */
    int64_t *a_rows, *c_rows, *channels, *a_segments, *b_segments;
    /* If some phase lacks a tap in some slot: the segments that each has, from its start to the next one's. */
    int64_t *phase_starts, *own_a_segments, *own_b_segments;
    int vectors;
    bool joins_rows; /* a product runs across the ends of rows, and computes what lies between for nothing */
    int64_t sum_steps[DIA_GRID_AXES], plane; /* of the sums in scratch */
    int64_t sum_floats;
} plan;

static void multiply(const plan *p, const dia_cpu_task *task, const dia_box *box, dia_product product) {
    const float *staged = product.b;
    float *sums = product.c;
    int outer = p->joins_rows ? DIA_GRID_X - 1 : DIA_GRID_X;
    product.columns = box->count[DIA_GRID_X] + (p->joins_rows ? (box->count[outer] - 1) * p->sum_steps[outer] : 0);
    int64_t index[DIA_GRID_AXES] = {0};
    do {
        product.b = staged + dia_offset_of(index, p->staging.steps, outer);
        product.c = sums + dia_offset_of(index, p->sum_steps, outer);
        task->kernels->product(&product);
    } while (dia_next_index(index, box->count, outer));
}

/* Each row on its own, without the zero weights of the slots in which its phase has no tap. */
static void multiply_own_taps(const plan *p, const dia_cpu_task *task, const dia_box *box, const dia_product *all) {
    for (int64_t r = 0; r < all->rows; r++) {
        const int64_t *start = &p->phase_starts[r % p->grid.phases];
        dia_product row = *all;
        row.rows = 1;
        row.a_rows += r;
        row.c_rows += r;
        row.row_keys += r;
        row.segments = start[1] - start[0];
        row.a_segments = p->own_a_segments + start[0];
        row.b_segments = p->own_b_segments + start[0];
        multiply(p, task, box, row);
    }
}

/* A zero weight makes NaN of an input that is not finite, and does so in every channel, so the first one tells. */
static bool has_nan(const dia_kernels *kernels, const dia_box *box, const float *interleaved, const int64_t *strides) {
    for (int64_t n = 0; n < box->count[0]; n++)
        if (isnan(kernels->sum_squares(interleaved + n * strides[DIA_SAMPLE], strides[DIA_CHANNEL])))
            return true;
    return false;
}

/* From [channel][phase][position] to [channel][output], and gives the patch's first element and strides. */
static const float *interleave(const plan *p, const dia_kernels *kernels, const dia_box *box, const dia_patch *patch,
                               float *sums, int64_t *strides) {
    const dia_grid_axis *axes = p->grid.axes;
    dia_tensor from = {
        sums, DIA_F32, 8, {box->count[0], patch->count[DIA_CHANNEL]}, {p->sum_steps[0], p->grid.phases * p->plane}};
    for (int64_t i = DIA_GRID_X, phase_step = p->plane; i > 0; phase_step *= axes[i--].phases) {
        from.shape[2 * i] = box->count[i];
        from.strides[2 * i] = p->sum_steps[i];
        from.shape[2 * i + 1] = axes[i].phases;
        from.strides[2 * i + 1] = phase_step;
    }
    dia_tensor to = from;
    if (p->grid.phases > 1) {
        to = dia_tensor_dense(DIA_F32, from.rank, from.shape, sums + p->sum_floats);
        dia_copy_floats(kernels, &to, &from);
    }
    const float *first = to.data;
    strides[DIA_SAMPLE] = to.strides[0];
    strides[DIA_GROUP] = 0;
    strides[DIA_CHANNEL] = to.strides[1];
    for (int i = 1; i < DIA_GRID_AXES; i++) {
        int own = dia_tensor_axis(i);
        strides[own] = to.strides[2 * i + (p->grid.phases > 1)];
        first += (patch->start[own] - box->start[i] * axes[i].phases - axes[i].origin) * strides[own];
    }
    return first;
}

static int64_t held_floats(const plan *p) {
    return (p->grid.phases > 1 ? 2 : 1) * p->sum_floats;
}

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    dia_epilogue epilogue;
    dia_bind_epilogue(&p->post_ops, task->data, &epilogue);
    float *staged = task->scratch, *sums = staged + p->staging.floats;
    dia_product product = {.segments = p->slots,
                           .depth = p->inputs,
                           .vectors = p->vectors,
                           .a_rows = p->a_rows,
                           .c_rows = p->c_rows,
                           .a_segments = p->a_segments,
                           .b_segments = p->b_segments,
                           .a_step = 1,
                           .b_step = p->staging.channel_step,
                           .b_panel = (int64_t)p->vectors * task->kernels->lanes,
                           .epilogue = &epilogue,
                           .rows_are_channels = true,
                           .row_keys = p->channels};
    int64_t counts[] = {p->boxes.count, p->groups, p->parts}, at[3], total = dia_volume(counts);
    int64_t begin = dia_task_begin(task, total), end = dia_task_end(task, total), strides[DIA_CONV_RANK];
    dia_unravel(begin, counts, 3, at);
    for (int64_t i = begin; i < end; i++, dia_next_index(at, counts, 3)) {
        dia_box box = dia_box_at(&p->grid, &p->boxes, at[0]), outputs = dia_output_box(&p->grid, &box);
        const float *x = (const float *)task->data[DIA_X_DATA] + at[1] * p->staging.source[DIA_GROUP];
        if (i == begin || !at[2])
            dia_stage_box(task->kernels, &p->staging, &p->grid, &box, x, p->inputs, staged);
        int64_t first = at[2] * p->outputs / p->parts, channels = (at[2] + 1) * p->outputs / p->parts - first;
        product.channel = at[1] * p->outputs + first;
        product.rows = channels * p->grid.phases;
        product.a =
            (const float *)task->data[DIA_WEIGHT_DATA] + product.channel * p->grid.phases * p->slots * p->inputs;
        product.b = staged;
        product.c = sums;
        multiply(p, task, &box, product);
        dia_patch patch = dia_patch_of(&outputs, at[1], first, channels);
        const float *held = interleave(p, task->kernels, &box, &patch, sums, strides);
        if (p->phase_starts && has_nan(task->kernels, &box, sums + p->sum_floats, strides)) {
            multiply_own_taps(p, task, &box, &product);
            interleave(p, task->kernels, &box, &patch, sums, strides);
        }
        dia_finish_patch(task, &p->post_ops, &patch, held, strides, sums + held_floats(p));
    }
    return DIA_OK;
}

/* After the segments of all slots. */
static bool list_own_taps(dia_lowering *lowering, plan *p) {
    const dia_grid *grid = &p->grid;
    int64_t *starts = dia_lower_alloc(lowering, grid->phases + 2 + 2 * grid->taps, sizeof *starts), taps[DIA_GRID_AXES];
    if (!starts)
        return false;
    p->phase_starts = starts;
    p->own_a_segments = starts + grid->phases + 2;
    p->own_b_segments = p->own_a_segments + grid->taps;
    /* A counting sort, in which starts[phase + 1] moves from the phase's start to its end. */
    for (int64_t t = 0; t < grid->taps; t++) {
        dia_split_tap(grid, t, taps);
        starts[dia_flat_phase(grid, taps) + 2]++;
    }
    for (int64_t phase = 0; phase < grid->phases; phase++)
        starts[phase + 2] += starts[phase + 1];
    for (int64_t t = 0; t < grid->taps; t++) {
        dia_split_tap(grid, t, taps);
        int64_t slot = flat_slot(grid, taps), at = starts[dia_flat_phase(grid, taps) + 1]++;
        p->own_a_segments[at] = p->a_segments[slot];
        p->own_b_segments[at] = p->b_segments[slot];
    }
    return true;
}

static bool list_offsets(dia_lowering *lowering, plan *p, int64_t rows) {
    p->a_rows = dia_lower_alloc(lowering, 3 * rows + 2 * p->slots, sizeof *p->a_rows);
    if (!p->a_rows)
        return false;
    p->c_rows = p->a_rows + rows;
    p->channels = p->c_rows + rows;
    p->a_segments = p->channels + rows;
    p->b_segments = p->a_segments + p->slots;
    for (int64_t r = 0; r < rows; r++) {
        p->a_rows[r] = r * p->slots * p->inputs;
        p->c_rows[r] = r * p->plane;
        p->channels[r] = r / p->grid.phases;
    }
    for (int64_t t = 0, taps[DIA_GRID_AXES]; t < p->grid.taps; t++) {
        dia_split_tap(&p->grid, t, taps);
        int64_t slot = flat_slot(&p->grid, taps);
        p->a_segments[slot] = slot * p->inputs;
        p->b_segments[slot] = dia_staged_tap(&p->staging, &p->grid, t);
    }
    return p->grid.phases * p->slots == p->grid.taps || list_own_taps(lowering, p);
}

/* A tile of r rows by v vectors does r v multiply-adds, two to a cycle, and loads r scalars and v vectors. */
int dia_plane_vectors(const dia_kernels *kernels, int64_t rows, double loads, double *cycles) {
    int best = 0;
    for (int vectors = dia_widest_tile(kernels->registers); vectors >= 2; vectors--) {
        double tiles = (double)dia_ceil_div(rows, dia_tile_rows(kernels->registers, vectors));
        double height = (double)rows / tiles;
        if (vectors < dia_widest_tile(kernels->registers))
            height = (double)dia_round_up((int64_t)ceil(height), kernels->registers >= 32 ? 4 : 2);
        double own = tiles * fmax(fmax(height * vectors, height + loads * vectors) / 2, 4) / vectors;
        if (!best || own < *cycles) {
            best = vectors;
            *cycles = own;
        }
    }
    return best;
}

/* Shifted taps load vectors that straddle cache lines. */
static int choose_vectors(const dia_kernels *kernels, int64_t rows, double *cycles) {
    return dia_plane_vectors(kernels, rows, 2.5, cycles);
}

bool dia_writes_planes(const dia_lowering *lowering, const dia_conv_problem *problem) {
    return problem->y.tensor.rank ? problem->y.tensor.strides[DIA_WIDTH] == 1
                                  : !dia_conv_prefers_channels_last(lowering, problem, &dia_conv_by_planes);
}

static int64_t halo_of(const dia_grid_axis *axis) {
    return (dia_tap_shift(axis, axis->taps - 1) - dia_tap_shift(axis, 0)) / axis->step;
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (dia_is_integer_problem(problem))
        return INFINITY;
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    const dia_grid *grid = &problem->grid;
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    int64_t rows = dia_saturating_mul(grid->phases, problem->outputs), height = grid->axes[DIA_GRID_X - 1].size;
    if (rows > MOST_ROWS)
        return INFINITY;
    double cycles = 0, inputs = (double)problem->inputs, lanes = kernels->lanes;
    int64_t tile = (int64_t)choose_vectors(kernels, rows, &cycles) * kernels->lanes;
    double apart = (double)(dia_round_up(x->size, kernels->lanes) + (x->size % tile ? kernels->lanes / 2 : 0));
    double joined = (double)(x->size + halo_of(x)) + (double)tile / 2 / (double)dia_min(height, 16);
    double products =
        fmin(apart, joined) / (double)x->size * (double)slot_count(grid) * (inputs + 0.5) * cycles / lanes;
    /* The sum is not cut for the caches. */
    products *= (double)rows * (double)slot_count(grid) * inputs * sizeof(float) > 2 * DIA_CACHE_SHARE ? 1.3 : 1;
    double read =
        inputs * (double)(grid->axes[1].step * grid->axes[2].step * x->step) * (grid->taps > grid->phases ? 1.3 : 1);
    bool reads_planes = problem->x.tensor.strides[DIA_WIDTH] == 1 && x->step <= 2;
    double moves =
        read * (reads_planes ? dia_copying_cycles(kernels) : dia_transposing_cycles(kernels, problem->inputs));
    bool writes_planes = dia_writes_planes(lowering, problem);
    moves += (double)rows * (3 / lanes + (writes_planes ? dia_copying_cycles(kernels)
                                                        : dia_transposing_cycles(kernels, problem->outputs)));
    moves += grid->phases > 1 ? (double)rows * 2 * dia_copying_cycles(kernels) : 0;
    /* Each row of each plane is moved on its own. */
    moves += (60 + 6 * (inputs + (double)rows)) / (double)x->size;
    return (double)problem->groups * ((double)grid->positions * (products + moves) + 400);
}

static void lay_out_sums(plan *p, int lanes, int64_t rows) {
    const int64_t *largest = p->boxes.largest;
    int64_t pitch = p->staging.axes[DIA_GRID_X - 1].unit, tile = (int64_t)p->vectors * lanes;
    int64_t apart = dia_round_up(largest[DIA_GRID_X], lanes);
    p->joins_rows = pitch < apart + (apart % tile ? lanes : lanes / 4);
    int64_t step = p->joins_rows ? pitch : apart;
    p->sum_steps[DIA_GRID_X] = 1;
    for (int i = DIA_GRID_X - 1; i >= 0; i--) {
        p->sum_steps[i] = step;
        step = dia_round_up(step * largest[i], lanes);
    }
    p->plane = dia_odd_lines(step);
    p->sum_floats = rows * p->plane;
}

static void lower(dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    plan p = {problem->grid, .groups = problem->groups, .inputs = problem->inputs, .outputs = problem->outputs};
    const dia_grid *grid = &p.grid;
    p.slots = slot_count(grid);
    double cycles =
        cost(lowering, problem) + dia_chain_cycles(&problem->chain) / 4 * (double)dia_tensor_count(&problem->y.tensor);
    int64_t tasks = dia_lower_task_count(lowering, cycles, INT64_MAX);
    double read = (double)p.inputs * (double)(grid->axes[1].step * grid->axes[2].step * grid->axes[3].step);
    double bytes = sizeof(float) * (read + (double)(grid->phases * p.outputs) * (grid->phases > 1 ? 2 : 1));
    int64_t pixels = dia_min((int64_t)fmin(DIA_CACHE_SHARE / bytes, MOST_PIXELS),
                             dia_ceil_div(grid->positions, dia_ceil_div(tasks, p.groups)));
    p.boxes = dia_cut_grid(grid, dia_max(pixels, LEAST_PIXELS), dia_lowering_threads(lowering));
    p.parts = dia_clamp(tasks / (p.boxes.count * p.groups), 1, dia_clamp(grid->phases * p.outputs / 24, 1, p.outputs));
    int64_t rows = dia_ceil_div(p.outputs, p.parts) * grid->phases;
    p.vectors = choose_vectors(kernels, rows, &cycles);
    if (!dia_plan_staging(lowering, &p.staging, grid, p.boxes.largest, &problem->x.tensor, p.inputs, DIA_STAGE_PLANES))
        return;
    lay_out_sums(&p, kernels->lanes, rows);
    if (!dia_plan_post_ops(lowering, &p.post_ops, problem, false) || !list_offsets(lowering, &p, rows))
        return;
    dia_cpu_view weights = pack_rows(lowering, problem);
    int64_t items = p.boxes.count * p.groups * p.parts;
    dia_lower_conv_step(lowering, problem, &weights, false,
                        (dia_step_request){"direct, by planes", run, &p, sizeof p,
                                           .tasks = dia_even_tasks(tasks, items),
                                           .scratch = (p.staging.floats + held_floats(&p)) * (int64_t)sizeof(float) +
                                                      p.post_ops.scratch});
}

const dia_conv_method dia_conv_by_planes = {cost, lower};
