#include "cpu/conv/overlap_plan.h"

#include "cpu/conv/by_planes.h"

#include <math.h>

enum { MOST_TAPS = 1 << 14, MOST_PHASES = 1 << 12, MOST_HALO = 1 << 10, MOST_STAGED = 1 << 20 };
enum { STAGED_FLOATS = 24 << 10, LEAST_PIXELS = 128, MOST_PIXELS = 1024 };
enum { WHOLE_TILES = 12, LEAST_ROWS = 24, MOST_ROWS = 72 };

/* A tap whose phase falls before the origin serves the position before. */
static int64_t shift_of(const dia_grid_axis *axis, int64_t tap) {
    return dia_tap_shift(axis, tap) + (axis->origin + dia_tap_phase(axis, tap) < 0);
}

dia_phase_taps dia_taps_of_phase(const dia_grid_axis *axis, int64_t phase) {
    int64_t reach = (phase - axis->origin) % axis->phases, tap = (axis->taps - 1 - reach) % axis->phases;
    if (reach >= axis->taps)
        return (dia_phase_taps){0};
    return (dia_phase_taps){(int32_t)tap, (int32_t)((axis->taps - 1 - tap) / axis->phases + 1),
                            (int32_t)(shift_of(axis, tap) - shift_of(axis, 0))};
}

static bool describe_axes(dia_overlap_plan *p, const dia_grid *grid) {
    if (grid->axes[DIA_GRID_X].taps == 1 || grid->taps > MOST_TAPS || grid->phases > MOST_PHASES)
        return false;
    for (int i = 0; i < DIA_OVERLAP_AXES; i++) {
        const dia_grid_axis *g = &grid->axes[i + 1];
        int64_t lowest = shift_of(g, 0), halo = shift_of(g, g->taps - 1) - lowest;
        if (g->step > 1 || (g->phases > 1 && g->dilation != -1) || g->origin > 0 || halo > MOST_HALO ||
            dia_abs(lowest) > MOST_HALO)
            return false;
        p->axes[i] = (dia_overlap_axis){dia_ceil_div(g->out, g->phases),        g->in,  g->out, g->taps, g->phases,
                                        g->taps > 1 ? dia_abs(g->dilation) : 1, lowest, halo};
    }
    return true;
}

/* Whole tiles of every shape, if a few more outputs give that. */
static int64_t block_of(int64_t outputs, int64_t taps) {
    int64_t block = dia_ceil_div(LEAST_ROWS, taps);
    while (block * taps % WHOLE_TILES && (block + 1) * taps <= MOST_ROWS)
        block++;
    return 2 * outputs < 3 * block ? outputs : block;
}

/* A cut along x repeats products, and one along y only the staging, so rows stay whole where the cache allows. */
static void cut(dia_overlap_plan *p, int64_t samples, int64_t inputs, int64_t boxes, int64_t threads) {
    const dia_overlap_axis *z = &p->axes[DIA_OVERLAP_Z], *y = &p->axes[DIA_OVERLAP_Y], *x = &p->axes[DIA_OVERLAP_X];
    int64_t room = STAGED_FLOATS / inputs / p->slices, planes = samples * z->size;
    int64_t least_rows = dia_clamp(y->halo, 1, y->size), wanted = dia_ceil_div(boxes, planes);
    int64_t widest = dia_max(dia_min(3 * room / (least_rows + y->halo), MOST_PIXELS), 32 * x->halo + 48);
    int64_t across = dia_ceil_div(x->size, widest);
    if (y->size * across < wanted)
        across = dia_max(across, dia_min(dia_ceil_div(wanted, y->size), x->size / (16 * x->halo + 32)));
    if (planes * y->size == 1 && across > 1)
        across = dia_min(dia_round_up(across, threads), x->size);
    int64_t width = dia_ceil_div(x->size, across);
    int64_t rows = dia_min(room / width - y->halo, MOST_PIXELS / width);
    rows = dia_max(rows, dia_max(least_rows, dia_ceil_div(LEAST_PIXELS, width)));
    int64_t down = dia_min(dia_max(dia_ceil_div(y->size, rows), dia_ceil_div(wanted, across)), y->size);
    if (planes * across == 1 && down > 1)
        down = dia_min(dia_round_up(down, threads), y->size);
    rows = dia_ceil_div(y->size, down);
    p->grid = dia_pointwise_grid((int64_t[]){samples, 1, 1, z->size, y->size, x->size});
    p->boxes = (dia_boxes){{samples, z->size, down, across}, {1, 1, rows, width}, planes * down * across, rows * width};
    p->pitch = dia_min(width + x->halo, x->in);
    p->slice_step = (rows + y->halo) * p->pitch;
    p->channel_step = dia_odd_lines(p->slices * p->slice_step);
}

bool dia_plan_overlap(dia_overlap_plan *p, const dia_conv_problem *problem, int64_t boxes, int64_t threads) {
    if (dia_is_integer_problem(problem) || problem->inputs > MOST_STAGED || !describe_axes(p, &problem->grid))
        return false;
    p->block = block_of(problem->outputs, p->axes[DIA_OVERLAP_X].taps);
    p->slices = p->axes[DIA_OVERLAP_Z].halo / p->axes[DIA_OVERLAP_Z].gap + 1;
    cut(p, problem->grid.axes[0].size, problem->inputs, boxes, threads);
    return true;
}

double dia_overlap_cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_kernels *kernels = dia_lowering_kernels(lowering);
    dia_overlap_plan p;
    if (!dia_plan_overlap(&p, problem, 1, 1))
        return INFINITY;
    const dia_overlap_axis *x = &p.axes[DIA_OVERLAP_X];
    double inputs = (double)problem->inputs, outputs = (double)problem->outputs, lanes = kernels->lanes, cycles = 0;
    double rows = (double)p.axes[DIA_OVERLAP_Y].size / (double)p.boxes.parts[DIA_GRID_X - 1];
    double staged = inputs * (double)(p.slices * p.slice_step);
    if (staged > MOST_STAGED || (double)(p.block * x->taps) * rows * (double)(p.pitch + x->halo) > MOST_STAGED)
        return INFINITY;
    dia_plane_vectors(kernels, p.block * x->taps, 1.5, &cycles);
    double blocks = outputs / (double)p.block, products = (double)problem->grid.phases / (double)x->phases;
    double depth = inputs * (double)problem->grid.taps / (double)x->taps;
    double box = blocks * cycles * (depth + 3 * products) * (ceil(rows * (double)p.pitch / lanes) + 0.5);
    /* For each vector of positions: the taps, and then each phase's epilogue and store. */
    double adding = 2 * (double)x->taps + (double)x->phases * (x->phases > 2 ? lanes + 4 : x->phases == 2 ? 1.5 : 4);
    box += products * outputs * rows * (10 + adding * ceil((double)p.boxes.largest[DIA_GRID_X] / lanes));
    box += staged * (problem->x.tensor.strides[DIA_WIDTH] == 1 ? dia_copying_cycles(kernels)
                                                               : dia_transposing_cycles(kernels, problem->inputs));
    if (!dia_writes_planes(lowering, problem))
        box += outputs * (double)(problem->grid.phases * p.boxes.positions) * 1.5 *
               dia_transposing_cycles(kernels, dia_min(p.block, problem->outputs));
    box += 300 + 10 * inputs + ceil(blocks) * (200 + 150 * products);
    /* Large weights come from far for each box, and if they change they are packed by way of memory. */
    double weights = depth * (double)x->taps * outputs, packing = 0;
    if (weights * sizeof(float) > DIA_CACHE_SHARE) {
        box += 0.4 * weights;
        packing = dia_view_constant(&problem->weight) ? 0 : weights;
    }
    return (double)problem->groups * ((double)p.boxes.count * box + packing);
}
