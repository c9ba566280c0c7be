#include "cpu/conv/tiling.h"

#include <string.h>

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS, SLICES_AT_ONCE = 8 };
enum { LISTED_ROWS = 16, LISTED_COLUMNS = 48 };

static int points_of(const int8_t *taps) {
    return taps[0] < 0 && taps[1] < 0 && taps[2] < 0 ? 0 : POINTS - (taps[0] < 0) - (taps[2] < 0);
}

/* Moves all filters of a source one tap along, where none has a last tap and that saves products. */
static void centre_source(dia_tiling *tiling, int axis, int source, int64_t gap) {
    dia_filters *f = &tiling->filters;
    int8_t moved[DIA_MAX_FILTERS][TAPS];
    int saved = 0;
    for (int phase = 0; phase < f->phases[axis]; phase++) {
        const int8_t *taps = f->tap_at[axis][phase * f->sources[axis] + source];
        if (taps[2] >= 0)
            return;
        memcpy(moved[phase], (int8_t[]){-1, taps[0], taps[1]}, TAPS);
        saved += points_of(taps) - points_of(moved[phase]);
    }
    for (int phase = 0; saved > 0 && phase < f->phases[axis]; phase++)
        memcpy(f->tap_at[axis][phase * f->sources[axis] + source], moved[phase], TAPS);
    tiling->axes[axis].shifts[source] -= saved > 0 ? gap : 0;
}

/* Here output q phases + r has no origin, so a tap whose phase falls before it serves the position before. */
static int64_t shift_of(const dia_grid_axis *g, int64_t tap, int64_t *phase) {
    *phase = g->origin + dia_tap_phase(g, tap);
    bool is_before = *phase < 0;
    *phase += is_before ? g->phases : 0;
    return dia_tap_shift(g, tap) + is_before;
}

static bool tile_axis(dia_tiling *tiling, int axis, const dia_grid_axis *g) {
    dia_filters *f = &tiling->filters;
    dia_tiled_axis *own = &tiling->axes[axis];
    own->spacing = g->taps > 1 ? dia_abs(g->dilation) : 1;
    if ((own->spacing > 1 && g->step * g->phases > 1) || g->taps < g->step * g->phases)
        return false;
    int64_t lowest = INT64_MAX, highest = INT64_MIN, phase;
    for (int64_t t = 0; t < g->taps; t++) {
        lowest = dia_min(lowest, shift_of(g, t, &phase));
        highest = dia_max(highest, shift_of(g, t, &phase));
    }
    int64_t last = (highest - lowest) / own->spacing, window = TAPS * g->step, gap = g->step * own->spacing;
    int64_t sources = last / window * g->step + dia_min(last % window + 1, g->step);
    if (sources > DIA_MAX_SOURCES || sources * g->phases > DIA_MAX_FILTERS)
        return false;
    f->taps[axis] = (int16_t)g->taps;
    f->phases[axis] = (int16_t)g->phases;
    f->sources[axis] = (int16_t)sources;
    memset(f->tap_at[axis], -1, sizeof f->tap_at[axis]);
    for (int64_t t = 0; t < g->taps; t++) {
        int64_t at = (shift_of(g, t, &phase) - lowest) / own->spacing, source = at / window * g->step + at % g->step;
        f->tap_at[axis][phase * sources + source][at % window / g->step] = (int8_t)t;
    }
    for (int source = 0; source < sources; source++) {
        own->shifts[source] = lowest + source / g->step * TAPS * gap + source % g->step;
        centre_source(tiling, axis, source, gap);
    }
    int64_t size = dia_ceil_div(g->out, g->phases), run = OUTPUTS * own->spacing;
    own->tiles = size / run * own->spacing + dia_min(size % run, own->spacing);
    return true;
}

bool dia_tile_grid(dia_tiling *tiling, const dia_grid *grid) {
    const dia_grid_axis *z = &grid->axes[1], *y = &grid->axes[DIA_TILED_Y];
    if (grid->taps > DIA_MAX_TILED_TAPS || grid->axes[DIA_GRID_X].taps == 1 || z->phases > 1 ||
        (z->taps > 1 && dia_abs(z->dilation) > 2) || z->step > 2)
        return false;
    memset(tiling, 0, sizeof *tiling);
    dia_filters *f = &tiling->filters;
    f->slices = (int16_t)z->taps;
    f->is_flat = y->taps == 1 && y->phases == 1;
    if (f->is_flat) {
        f->taps[0] = f->phases[0] = f->sources[0] = 1;
        tiling->axes[0] = (dia_tiled_axis){y->size, 1, {y->first_shift}};
    }
    if ((!f->is_flat && !tile_axis(tiling, 0, y)) || !tile_axis(tiling, 1, &grid->axes[DIA_GRID_X]) ||
        dia_filter_count(f) > DIA_MAX_PHASE_FILTERS)
        return false;
    tiling->tiles = grid->axes[0].size * z->size * tiling->axes[0].tiles * tiling->axes[1].tiles;
    return true;
}

/* Phases and sources are numbered over both axes. */
static int along(int axis, int both, const int16_t *counts) {
    return axis ? both % counts[1] : both / counts[1];
}

static const int8_t *filter_of(const dia_filters *f, int axis, int phase, int source) {
    return f->tap_at[axis][along(axis, phase, f->phases) * f->sources[axis] + source];
}

const int8_t *dia_taps_along(const dia_filters *f, int axis, int phase, int source) {
    return filter_of(f, axis, phase, along(axis, source, f->sources));
}

dia_tile_part dia_filter_points(const dia_filters *f, int phase, int source) {
    dia_tile_part part = {{f->is_flat ? 0 : POINTS, POINTS}, {f->is_flat, 0}};
    for (int axis = f->is_flat; axis < 2; axis++)
        for (int s = 0; s < f->sources[axis]; s++) {
            const int8_t *taps = filter_of(f, axis, phase, s);
            if (points_of(taps) && (source < 0 || s == along(axis, source, f->sources))) {
                part.begin[axis] = (int)dia_min(part.begin[axis], taps[0] < 0);
                part.end[axis] = (int)dia_max(part.end[axis], POINTS - (taps[2] < 0));
            }
        }
    part.end[0] += f->is_folded;
    return part;
}

int64_t dia_list_point_filters(uint32_t *bits, const dia_filters *f, int phase) {
    int64_t count = 0;
    memset(bits, 0, sizeof *bits * DIA_MOST_POINTS);
    for (int source = 0; source < dia_source_count(f); source++) {
        dia_tile_part part = dia_filter_points(f, phase, source);
        for (int i = part.begin[0]; i < part.end[0]; i++)
            for (int j = part.begin[1]; j < part.end[1]; j++, count += f->slices)
                bits[i * POINTS + j] |= UINT32_MAX >> (32 - f->slices) << source * f->slices;
    }
    return count;
}

int64_t dia_product_count(const dia_filters *f) {
    int64_t count = f->slices;
    for (int axis = f->is_flat; axis < 2; axis++) {
        int64_t points = !axis && f->is_folded;
        for (int i = 0; i < f->phases[axis] * f->sources[axis]; i++)
            points += points_of(f->tap_at[axis][i]);
        count *= points;
    }
    return count;
}

void dia_list_taps(int *taps, const dia_filters *f, int phase, int source, int slice) {
    const int8_t *rows = dia_taps_along(f, 0, phase, source), *columns = dia_taps_along(f, 1, phase, source);
    for (int i = 0; i < TAPS; i++)
        for (int j = 0; j < TAPS; j++)
            *taps++ = rows[i] < 0 || columns[j] < 0 || (i && f->is_flat)
                          ? -1
                          : (slice * f->taps[0] + rows[i]) * f->taps[1] + columns[j];
}

void dia_aim_taps(dia_tile_filter *filter, const dia_filters *f, int phase, int source, int slice, const float *first,
                  int64_t step) {
    int taps[TAPS * TAPS];
    dia_list_taps(taps, f, phase, source, slice);
    filter->is_flat = f->is_flat;
    for (int k = 0; k < TAPS * TAPS; k++)
        filter->taps[k] = taps[k] < 0 ? NULL : (float *)first + taps[k] * step;
}

static int64_t first_position(const dia_tiling *tiling, int axis, int64_t index) {
    int64_t spacing = tiling->axes[axis].spacing;
    if (!axis && tiling->filters.is_flat)
        return index;
    return spacing == 1 ? index * OUTPUTS : index / spacing * OUTPUTS * spacing + index % spacing;
}

/* A tile's pixels along an axis are `count`, from `first` on and `gap` apart, of `size`. */
static void place(dia_tile *tile, int axis, int64_t first, int64_t gap, int count, int64_t size, int64_t stride) {
    count = !axis && tile->is_flat ? 1 : count;
    tile->start += first * stride;
    tile->steps[axis] = gap * stride;
    tile->inside.begin[axis] = first >= 0 ? 0 : (int)dia_min(dia_ceil_div(-first, gap), count);
    tile->inside.end[axis] =
        first + (count - 1) * gap < size ? count : (int)dia_max(dia_ceil_div(size - first, gap), 0);
}

/* Along x, the tiles after one that is all inside are like it, until they reach the border or stop advancing evenly. */
static void extend(dia_tile *tile, int64_t spacing, int64_t index, int64_t first, int64_t gap, int count, int64_t size,
                   int64_t stride) {
    int64_t advance = spacing == 1 ? OUTPUTS * gap : 1, room = size - 1 - first - (count - 1) * gap;
    tile->pixels_advance = advance * stride;
    tile->count =
        first < 0 || room < 0
            ? 1
            : dia_min(tile->count, dia_min(room / advance + 1, spacing == 1 ? INT64_MAX : spacing - index % spacing));
}

void dia_place_input(dia_tile *tile, const dia_tiling *tiling, const dia_grid *grid, int axis, int64_t index,
                     int source, const int64_t *strides) {
    const dia_grid_axis *g = &grid->axes[DIA_TILED_Y + axis];
    const dia_tiled_axis *own = &tiling->axes[axis];
    int64_t first = first_position(tiling, axis, index) * g->step +
                    own->shifts[source ? along(axis, source, tiling->filters.sources) : 0];
    place(tile, axis, first, g->step * own->spacing, POINTS, g->in, strides[DIA_HEIGHT + axis]);
    if (axis)
        extend(tile, own->spacing, index, first, g->step * own->spacing, POINTS, g->in, strides[DIA_WIDTH]);
}

void dia_place_output(dia_tile *tile, const dia_tiling *tiling, const dia_grid *grid, int axis, int64_t index,
                      int phase, const int64_t *strides) {
    const dia_grid_axis *g = &grid->axes[DIA_TILED_Y + axis];
    int64_t spacing = tiling->axes[axis].spacing;
    int64_t first =
        first_position(tiling, axis, index) * g->phases + (phase ? along(axis, phase, tiling->filters.phases) : 0);
    place(tile, axis, first, g->phases * spacing, OUTPUTS, g->out, strides[DIA_HEIGHT + axis]);
    if (axis)
        extend(tile, spacing, index, first, g->phases * spacing, OUTPUTS, g->out, strides[DIA_WIDTH]);
}

/* Where the pixels of tiles lie along an axis: those of the tile at `position` are `gap` apart, from
 * `position scale + shift` on. */
typedef struct pixel_axis {
    int64_t scale, shift, gap, size, stride, start, outside;
} pixel_axis;

/* Lists `each` pixels of `count` tiles from number `index` on, and `more` of the last. */
static void list_pixels(int64_t *offsets, const pixel_axis *given, const dia_tiling *tiling, int axis, int64_t index,
                        int64_t count, int each, int more) {
    const pixel_axis r = *given;
    const bool is_single = !axis && tiling->filters.is_flat;
    const int64_t spacing = tiling->axes[axis].spacing, leap = is_single ? 1 : (OUTPUTS - 1) * spacing + 1;
    int64_t position = first_position(tiling, axis, index), left = spacing - (spacing > 1 ? index % spacing : 0);
    const int64_t first = position * r.scale + r.shift, total = count * each + more;
    if (spacing == 1 && each == OUTPUTS && !is_single && first >= 0 && first + (total - 1) * r.gap < r.size) {
        for (int64_t i = 0; i < total; i++)
            offsets[i] = r.start + (first + i * r.gap) * r.stride;
        return;
    }
    for (; count; count--) {
        int64_t at = position * r.scale + r.shift;
        for (int i = is_single ? 1 : count > 1 ? each : each + more; i; i--, at += r.gap)
            *offsets++ = at >= 0 && at < r.size ? r.start + at * r.stride : r.outside;
        position += --left ? 1 : leap;
        left = left ? left : spacing;
    }
}

void dia_list_outputs(int64_t *offsets, const dia_tiling *tiling, const dia_grid *grid, int axis, const dia_box *box,
                      int phase, const int64_t *strides, int64_t start, int64_t outside) {
    const dia_grid_axis *g = &grid->axes[DIA_TILED_Y + axis];
    pixel_axis r = {g->phases, phase,  g->phases * tiling->axes[axis].spacing, g->out, strides[DIA_HEIGHT + axis],
                    start,     outside};
    list_pixels(offsets, &r, tiling, axis, box->start[DIA_TILED_Y + axis], box->count[DIA_TILED_Y + axis], OUTPUTS, 0);
}

static pixel_axis input_ruler(const dia_tiling *tiling, const dia_grid *grid, int axis, int source,
                              const int64_t *strides) {
    const dia_grid_axis *g = &grid->axes[DIA_TILED_Y + axis];
    const dia_tiled_axis *own = &tiling->axes[axis];
    return (pixel_axis){g->step,
                        own->shifts[along(axis, source, tiling->filters.sources)],
                        g->step * own->spacing,
                        g->in,
                        strides[DIA_HEIGHT + axis],
                        0,
                        DIA_OUTSIDE};
}

int64_t dia_slice_count(const dia_grid *grid, int64_t positions) {
    const dia_grid_axis *z = &grid->axes[1];
    return (positions - 1) * z->step + dia_tap_shift(z, z->taps - 1) - dia_tap_shift(z, 0) + 1;
}

void dia_transform_inputs(const dia_kernels *kernels, const dia_tiling *tiling, const dia_grid *grid,
                          const dia_box *box, const dia_tile_inputs *inputs, const int64_t *strides,
                          const int64_t *steps) {
    const dia_grid_axis *z = &grid->axes[1];
    const int64_t first_slice = box->start[1] * z->step + dia_tap_shift(z, 0),
                  slices = dia_slice_count(grid, box->count[1]);
    int64_t rows[LISTED_ROWS * POINTS], columns[LISTED_COLUMNS * POINTS];
    dia_tile_inputs own = *inputs;
    own.line_step = steps[3];
    own.tile_step = steps[4];
    own.advance = tiling->axes[1].spacing == 1 ? OUTPUTS : POINTS;
    own.rows = rows;
    own.columns = columns;
    for (int source = 0; source < dia_source_count(&tiling->filters); source++)
        for (int64_t x = 0; x < box->count[DIA_GRID_X]; x += LISTED_COLUMNS) {
            pixel_axis across = input_ruler(tiling, grid, 1, source, strides),
                       down = input_ruler(tiling, grid, 0, source, strides);
            own.width = dia_min(LISTED_COLUMNS, box->count[DIA_GRID_X] - x);
            list_pixels(columns, &across, tiling, 1, box->start[DIA_GRID_X] + x, own.width, (int)own.advance,
                        POINTS - (int)own.advance);
            int64_t counts[] = {box->count[0], slices, dia_ceil_div(box->count[DIA_TILED_Y], LISTED_ROWS)}, at[3] = {0};
            do {
                int64_t slice = first_slice + at[1], y = at[2] * LISTED_ROWS;
                down.start = (box->start[0] + at[0]) * strides[DIA_SAMPLE] + slice * strides[DIA_DEPTH];
                down.size = slice >= 0 && slice < z->in ? grid->axes[DIA_TILED_Y].in : 0;
                own.height = dia_min(LISTED_ROWS, box->count[DIA_TILED_Y] - y);
                list_pixels(rows, &down, tiling, 0, box->start[DIA_TILED_Y] + y, own.height, POINTS, 0);
                own.points = inputs->points + dia_offset_of((int64_t[]){source, at[0], at[1], y, x}, steps, 5);
                kernels->tile_input(&own);
            } while (dia_next_index(at, counts, 3));
        }
}

dia_boxes dia_cut_tiles(dia_grid *tiles, const dia_tiling *tiling, const dia_grid *grid, int64_t count,
                        int64_t multiple, bool keeps_interleaved) {
    int64_t sizes[] = {grid->axes[0].size, grid->axes[1].size, tiling->axes[0].tiles, tiling->axes[1].tiles};
    int64_t depth_parts = tiling->filters.slices > 1 ? dia_ceil_div(sizes[1], SLICES_AT_ONCE) : 0;
    *tiles = (dia_grid){0};
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        /* `phases` counts the tiles that go together. */
        int64_t together =
            i >= DIA_TILED_Y && keeps_interleaved ? dia_min(tiling->axes[i - DIA_TILED_Y].spacing, sizes[i]) : 1;
        tiles->axes[i] = (dia_grid_axis){dia_ceil_div(sizes[i], together), 1, together, 0, sizes[i], sizes[i], 1, 1};
        count /= together;
    }
    int64_t depth = depth_parts ? dia_ceil_div(sizes[1], depth_parts) : 1;
    if (depth_parts)
        tiles->axes[1].size = 1;
    dia_boxes boxes = dia_cut_grid(tiles, dia_max(count / depth, 1), multiple);
    if (depth_parts) {
        tiles->axes[1].size = sizes[1];
        boxes.count *= boxes.parts[1] = depth_parts;
        boxes.largest[1] = depth;
    }
    boxes.positions = 1;
    for (int i = 0; i < DIA_GRID_AXES; i++)
        boxes.positions *= boxes.largest[i] *= tiles->axes[i].phases;
    return boxes;
}

int64_t dia_lay_out_points(const dia_tiling *tiling, const dia_grid *grid, const int64_t *largest, int64_t pitch,
                           int64_t *steps) {
    int64_t counts[] = {dia_source_count(&tiling->filters), largest[0], dia_slice_count(grid, largest[1]), largest[2],
                        largest[3]};
    for (int i = 4; i >= 0; pitch *= counts[i--])
        steps[i] = pitch;
    return dia_odd_lines(pitch);
}

int64_t dia_filter_offset(const dia_grid *grid, const int64_t *steps, int source, int slice) {
    const dia_grid_axis *z = &grid->axes[1];
    return source * steps[0] + (dia_tap_shift(z, slice) - dia_tap_shift(z, 0)) * steps[2];
}

double dia_transform_cycles(const dia_filters *filters) {
    return filters->is_flat ? 24 : filters->is_folded ? 145 : 125;
}
