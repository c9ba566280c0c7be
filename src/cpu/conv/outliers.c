#include "cpu/conv/outliers.h"

#include "cpu/conv/folding.h"

#include <math.h>
#include <string.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

/* Pixels of the first source along an axis, of which each output reads at least one. They lie in [begin, end).
 * 0 if there are none such. */
static unsigned choose_probes(const dia_filters *f, int axis, int begin, int end, int outputs) {
    if (!axis && f->is_flat)
        return begin < end;
    unsigned probes = 0, inside = begin < end ? (1U << end) - (1U << begin) : 0;
    for (int phase = 0; phase < f->phases[axis]; phase++) {
        const int8_t *taps = f->tap_at[axis][(int64_t)phase * f->sources[axis]];
        unsigned window = (taps[0] >= 0) | (taps[1] >= 0) << 1 | (taps[2] >= 0) << 2;
        for (int output = 0; output < outputs; output++, window <<= 1) {
            if (!(window & inside))
                return 0;
            if (!(window & probes))
                probes |= 1U << (31 - __builtin_clz(window & inside));
        }
    }
    return probes;
}

void dia_choose_probes(unsigned *probes, const dia_filters *filters) {
    for (int axis = 0; axis < 2; axis++)
        probes[axis] = choose_probes(filters, axis, 0, POINTS, OUTPUTS);
}

void dia_place_source(dia_tile *tile, const dia_tiled_input *in, const int64_t *at, int source, int slice) {
    const dia_grid_axis *depth = &in->grid->axes[1];
    int64_t z = at[1] * depth->step + dia_tap_shift(depth, slice);
    *tile = (dia_tile){in->tiling->filters.is_flat, in->channels, (float *)in->pixels,
                       .start = at[0] * in->strides[DIA_SAMPLE] + z * in->strides[DIA_DEPTH], .count = 1};
    for (int axis = 0; axis < 2; axis++)
        dia_place_input(tile, in->tiling, in->grid, axis, at[DIA_TILED_Y + axis], source, in->strides);
    if (z < 0 || z >= depth->in)
        tile->inside.end[0] = 0;
}

/* How many outputs of a phase a tile has along an axis. */
static int count_outputs(const dia_tiled_input *in, int axis, int64_t index, int phase) {
    dia_tile tile = {in->tiling->filters.is_flat, .count = 1};
    dia_place_output(&tile, in->tiling, in->grid, axis, index, phase, in->strides);
    return tile.inside.end[axis];
}

/* The largest magnitude in each pixel of each source, over the channels and the taps along the depth. */
typedef struct peaks {
    float pixels[DIA_MAX_SOURCES * DIA_MAX_SOURCES][POINTS * POINTS], largest;
} peaks;

static float larger(float a, float b) {
    return a > b ? a : b;
}

static void find_peaks(peaks *p, const dia_tiled_input *in, const int64_t *at) {
    const dia_filters *f = &in->tiling->filters;
    for (int source = 0; source < dia_source_count(f); source++)
        for (int slice = 0; slice < f->slices; slice++) {
            dia_tile tile;
            float own[POINTS * POINTS];
            dia_place_source(&tile, in, at, source, slice);
            in->kernels->tile_peaks(&tile, own);
            for (int k = 0; k < dia_point_count(f); k++) {
                p->pixels[source][k] = larger(p->pixels[source][k], own[k]);
                p->largest = larger(p->largest, own[k]);
            }
        }
}

/* Whether some outputs of the phase are to be redone. */
static bool judge_phase(dia_redo *redo, const dia_tiled_input *in, const peaks *p) {
    const dia_filters *f = &in->tiling->filters;
    int rows = count_outputs(in, 0, redo->tile[DIA_TILED_Y], redo->phase),
        columns = count_outputs(in, 1, redo->tile[DIA_GRID_X], redo->phase);
    if (!rows || !columns || p->largest >= DIA_OUTLIER_SIZE)
        return rows && columns;
    float read[OUTPUTS][OUTPUTS] = {{0}};
    for (int source = 0, taps[TAPS * TAPS]; source < dia_source_count(f); source++) {
        dia_list_taps(taps, f, redo->phase, source, 0);
        for (int k = 0; k < TAPS * TAPS; k++)
            for (int i = 0; taps[k] >= 0 && i < rows; i++)
                for (int j = 0; j < OUTPUTS; j++)
                    read[i][j] = larger(read[i][j], p->pixels[source][(i + k / TAPS) * POINTS + j + k % TAPS]);
    }
    unsigned zeros = 0;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            if (read[i][j] == 0)
                zeros |= 1U << (i * OUTPUTS + j);
            else if (p->largest > DIA_OUTLIER_RATIO * read[i][j])
                return true;
        }
    redo->zeros = zeros;
    return zeros != 0;
}

/* `largest` is of any other inputs that are mixed with the tile's. */
static dia_redo *judge_tile(const dia_tiled_input *in, const int64_t *at, float largest, dia_redo *next) {
    peaks p = {.largest = largest};
    find_peaks(&p, in, at);
    for (int phase = 0; p.largest > 0 && phase < dia_phase_count(&in->tiling->filters); phase++) {
        *next = (dia_redo){{at[0], at[1], at[2], at[3]}, phase};
        next += judge_phase(next, in, &p);
    }
    return next;
}

static unsigned probes_of(const unsigned *probes, const dia_tiled_input *in, const dia_tile *tile, int axis,
                          int64_t index) {
    int begin = tile->inside.begin[axis], end = tile->inside.end[axis];
    if (!begin && end == (!axis && tile->is_flat ? 1 : POINTS))
        return probes[axis];
    return choose_probes(&in->tiling->filters, axis, begin, end, count_outputs(in, axis, index, 0));
}

static void list_probes(dia_tile_screen *screen, const dia_tile *tile, unsigned rows, unsigned columns) {
    screen->probe_count = 0;
    for (; rows; rows &= rows - 1)
        for (unsigned left = columns; left; left &= left - 1)
            screen->probes[screen->probe_count++] =
                __builtin_ctz(rows) * tile->steps[0] + __builtin_ctz(left) * tile->steps[1];
}

/* Goes through the samples and the depth of a box. `tile` is placed on a run of like tiles, of which `first` numbers
 * the first. */
static dia_redo *screen_run(const dia_box_points *s, const dia_tiled_input *in, dia_tile_screen *screen, dia_tile tile,
                            const dia_box *box, const int64_t *first, dia_redo *next) {
    const dia_grid_axis *depth = &in->grid->axes[1];
    const int64_t start = tile.start, gap = dia_abs(depth->dilation), first_shift = dia_tap_shift(depth, 0);
    float *points = tile.points;
    for (int64_t z = 0; z < box->count[1]; z++) {
        int64_t slice = (box->start[1] + z) * depth->step + first_shift;
        for (screen->slices = (int)depth->taps; slice < 0 && screen->slices; slice += gap)
            screen->slices--;
        while (screen->slices && slice + (screen->slices - 1) * gap >= depth->in)
            screen->slices--;
        for (int64_t n = 0; screen->slices && n < box->count[0]; n++) {
            tile.start = start + (box->start[0] + n) * in->strides[DIA_SAMPLE] + slice * in->strides[DIA_DEPTH];
            tile.points = points + n * s->steps[1] + z * depth->step * s->steps[2];
            for (int64_t x = 0; x < tile.count; x++) {
                x = screen->probe_count ? in->kernels->screen_tiles(&tile, screen, x) : x;
                if (x < tile.count)
                    next = judge_tile(in, (int64_t[]){box->start[0] + n, box->start[1] + z, first[0], first[1] + x}, 0,
                                      next);
            }
        }
    }
    return next;
}

int64_t dia_find_outliers(const unsigned *probes, const dia_tiled_input *in, const dia_box *box,
                          const dia_box_points *points, dia_redo *list) {
    const dia_grid_axis *depth = &in->grid->axes[1];
    dia_tile tile = {in->tiling->filters.is_flat, in->channels, (float *)in->pixels,
                     .points_advance = points->steps[4]};
    dia_tile_screen screen;
    screen.filters = points->offsets;
    screen.filter_count = dia_filter_count(&in->tiling->filters);
    screen.row_step = points->row_step;
    screen.block_step = points->block_step;
    screen.slice_step = depth->taps > 1 ? dia_abs(depth->dilation) * in->strides[DIA_DEPTH] : 0;
    dia_redo *next = list;
    for (int64_t x = 0; x < box->count[DIA_GRID_X]; x += tile.count) {
        int64_t first[] = {box->start[DIA_TILED_Y], box->start[DIA_GRID_X] + x};
        tile.start = 0;
        tile.count = box->count[DIA_GRID_X] - x;
        dia_place_input(&tile, in->tiling, in->grid, 1, first[1], 0, in->strides);
        unsigned columns = probes_of(probes, in, &tile, 1, first[1]), listed = 0;
        for (int64_t y = 0, column = tile.start; y < box->count[DIA_TILED_Y]; y++, first[0]++) {
            tile.start = column;
            tile.points = points->data + y * points->steps[3] + x * points->steps[4];
            dia_place_input(&tile, in->tiling, in->grid, 0, first[0], 0, in->strides);
            unsigned rows = probes_of(probes, in, &tile, 0, first[0]);
            if (!y || rows != listed)
                list_probes(&screen, &tile, rows, columns);
            listed = rows;
            next = screen_run(points, in, &screen, tile, box, first, next);
        }
    }
    return next - list;
}

/* The flat tiles that follow a folded one's four reach as far as its last column does. */
static dia_redo *judge_folded_tile(const dia_tiled_input *in, int64_t sample, int64_t residue, int64_t x,
                                   dia_redo *next) {
    const int64_t spacing = in->tiling->axes[1].spacing, first = x * OUTPUTS * spacing + residue;
    float largest = 0, own[POINTS * POINTS];
    for (int i = 0; i < OUTPUTS + TAPS; i++) {
        dia_tile tile;
        dia_place_source(&tile, in, (int64_t[]){sample, 0, 0, first + i * spacing}, 0, 0);
        in->kernels->tile_peaks(&tile, own);
        for (int j = 0; j < POINTS; j++)
            largest = larger(largest, own[j]);
    }
    for (int i = 0; i < OUTPUTS; i++)
        next = judge_tile(in, (int64_t[]){sample, 0, 0, first + i * spacing}, largest, next);
    return next;
}

/* Probes a kernel's length apart are read by every output. Tiles that have one outside are judged at once. */
int64_t dia_find_folded_outliers(const dia_tiled_input *in, const dia_box *box, const dia_box_points *points,
                                 dia_redo *list) {
    const dia_grid_axis *g = &in->grid->axes[DIA_GRID_X];
    const int64_t spacing = dia_abs(g->dilation), advance = DIA_FOLDED_OUTPUTS * spacing,
                  stride = in->strides[DIA_WIDTH];
    dia_tile_screen screen = {points->offsets, 1, points->row_step, points->block_step, .slices = 1};
    int64_t reach = 0;
    for (int64_t output = 0; output < DIA_FOLDED_OUTPUTS; output += g->taps) {
        reach = (output + g->taps - 1) * spacing;
        screen.probes[screen.probe_count++] = reach * stride;
    }
    dia_redo *next = list;
    for (int64_t n = 0; n < box->count[0]; n++)
        for (int64_t y = 0; y < box->count[DIA_TILED_Y]; y++) {
            int64_t sample = box->start[0] + n, residue = box->start[DIA_TILED_Y] + y;
            int64_t first = dia_tap_shift(g, 0) + residue + box->start[DIA_GRID_X] * advance;
            dia_tile tile = {
                false,
                in->channels,
                (float *)in->pixels,
                points->data + n * points->steps[1] + y * points->steps[3],
                sample * in->strides[DIA_SAMPLE] + first * stride,
                .count = dia_min(box->count[DIA_GRID_X], dia_ceil_div(dia_max(g->in - first - reach, 0), advance)),
                advance * stride,
                points->steps[4]};
            for (int64_t x = 0; x < box->count[DIA_GRID_X]; x++) {
                if (x < tile.count && first + x * advance + (g->taps - 1) * spacing >= 0)
                    x = in->kernels->screen_tiles(&tile, &screen, x);
                if (x < box->count[DIA_GRID_X])
                    next = judge_folded_tile(in, sample, residue, box->start[DIA_GRID_X] + x, next);
            }
        }
    return next - list;
}
