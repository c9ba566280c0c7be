#include "cpu/conv/grid.h"

/* Boxes this tall or deep, where the kernel is, read few rows twice. */
enum { LEAST_ROWS = 6, LEAST_WIDTH = 64 };

static dia_grid_axis axis_of(const dia_window *w, int i) {
    dia_grid_axis axis = {w->out[i],      w->stride[i],    1, 0, w->in[i], w->out[i], w->kernel[i],
                          w->dilation[i], -w->pad_begin[i]};
    if (w->is_transposed) {
        axis.step = 1;
        /* A single input has no stride, and with a phase for each tap no product falls on padding. */
        axis.phases = w->in[i] == 1 && w->dilation[i] == 1 ? w->kernel[i] : w->stride[i];
        axis.origin = -(w->pad_begin[i] % axis.phases);
        axis.first_shift = w->pad_begin[i] / axis.phases;
        axis.size = dia_ceil_div(axis.out - axis.origin, axis.phases);
        axis.dilation = -axis.dilation;
    }
    return axis;
}

dia_grid dia_grid_of(const dia_window *window, int64_t batch) {
    dia_grid grid = {{{batch, 1, 1, 0, batch, batch, 1, 1, 0}}, batch, 1, 1};
    for (int i = 0; i < DIA_WINDOW_AXES; i++) {
        dia_grid_axis *axis = &grid.axes[i + 1];
        *axis = axis_of(window, i);
        grid.positions = dia_saturating_mul(grid.positions, axis->size);
        grid.phases = dia_saturating_mul(grid.phases, axis->phases);
        grid.taps *= axis->taps;
    }
    return grid;
}

dia_grid dia_pointwise_grid(const int64_t *shape) {
    dia_window window = {DIA_WINDOW_AXES, .kernel = {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
    for (int i = 0; i < DIA_WINDOW_AXES; i++)
        window.in[i] = window.out[i] = shape[DIA_DEPTH + i];
    return dia_grid_of(&window, shape[DIA_SAMPLE]);
}

/* How far a transposed tap lies from the first output that its input reaches. */
static int64_t reach(const dia_grid_axis *axis, int64_t tap) {
    return (axis->taps - 1 - tap) * -axis->dilation;
}

int64_t dia_tap_shift(const dia_grid_axis *axis, int64_t tap) {
    return axis->first_shift + (axis->dilation > 0 ? tap * axis->dilation : -(reach(axis, tap) / axis->phases));
}

int64_t dia_tap_phase(const dia_grid_axis *axis, int64_t tap) {
    return axis->dilation > 0 ? 0 : reach(axis, tap) % axis->phases;
}

void dia_split_tap(const dia_grid *grid, int64_t flat, int64_t *taps) {
    const dia_grid_axis *axes = grid->axes;
    dia_unravel(flat, (int64_t[]){1, axes[1].taps, axes[2].taps, axes[3].taps}, DIA_GRID_AXES, taps);
}

void dia_split_phase(const dia_grid *grid, int64_t flat, int64_t *phases) {
    const dia_grid_axis *axes = grid->axes;
    dia_unravel(flat, (int64_t[]){1, axes[1].phases, axes[2].phases, axes[3].phases}, DIA_GRID_AXES, phases);
}

int64_t dia_flat_phase(const dia_grid *grid, const int64_t *taps) {
    int64_t flat = 0;
    for (int i = 1; i < DIA_GRID_AXES; i++)
        flat = flat * grid->axes[i].phases + dia_tap_phase(&grid->axes[i], taps[i]);
    return flat;
}

bool dia_grid_is_padded(const dia_grid *grid) {
    for (const dia_grid_axis *axis = grid->axes; axis < grid->axes + DIA_GRID_AXES; axis++)
        if (dia_tap_shift(axis, 0) < 0 ||
            (axis->size - 1) * axis->step + dia_tap_shift(axis, axis->taps - 1) >= axis->in)
            return true;
    return false;
}

static bool has_halo(const dia_grid_axis *axis) {
    return axis->size > 1 && dia_tap_shift(axis, axis->taps - 1) - dia_tap_shift(axis, 0) >= axis->step;
}

dia_boxes dia_cut_grid(const dia_grid *grid, int64_t positions, int64_t multiple) {
    dia_boxes boxes = {.count = 1, .positions = 1};
    int outermost_cut = -1;
    for (int i = DIA_GRID_X; i >= 0; i--) {
        const dia_grid_axis *axis = &grid->axes[i];
        int64_t room = dia_max(positions / boxes.positions, 1), least = i == DIA_GRID_X ? LEAST_WIDTH : LEAST_ROWS;
        if (i && has_halo(axis - 1))
            room = dia_max(room / dia_min(axis[-1].size, LEAST_ROWS), dia_min(room, least));
        boxes.parts[i] = dia_ceil_div(axis->size, room);
        boxes.positions *= dia_ceil_div(axis->size, boxes.parts[i]);
        boxes.count *= boxes.parts[i];
        outermost_cut = boxes.parts[i] > 1 && (boxes.parts[i] < axis->size || outermost_cut < 0) ? i : outermost_cut;
    }
    if (outermost_cut >= 0) {
        int64_t *parts = &boxes.parts[outermost_cut], others = boxes.count / *parts, more = *parts;
        while (more * others % multiple && more < *parts + 2)
            more++;
        if (more * others % multiple == 0 && more <= grid->axes[outermost_cut].size)
            *parts = more;
        boxes.count = others * *parts;
    }
    boxes.positions = 1;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        boxes.largest[i] = dia_ceil_div(grid->axes[i].size, boxes.parts[i]);
        boxes.positions *= boxes.largest[i];
    }
    return boxes;
}

dia_box dia_box_at(const dia_grid *grid, const dia_boxes *boxes, int64_t index) {
    dia_box box;
    for (int i = DIA_GRID_X; i >= 0; i--) {
        int64_t parts = boxes->parts[i], size = grid->axes[i].size;
        box.start[i] = 0;
        box.count[i] = size;
        if (parts == 1)
            continue;
        int64_t part = index % parts;
        index /= parts;
        box.start[i] = part * (size / parts) + part * (size % parts) / parts;
        box.count[i] = (part + 1) * (size / parts) + (part + 1) * (size % parts) / parts - box.start[i];
    }
    return box;
}

dia_box dia_output_box(const dia_grid *grid, const dia_box *box) {
    dia_box out;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &grid->axes[i];
        int64_t first = box->start[i] * axis->phases + axis->origin;
        out.start[i] = dia_max(first, 0);
        out.count[i] = dia_min(first + box->count[i] * axis->phases, axis->out) - out.start[i];
    }
    return out;
}

/* Only the grid's first and last positions can lack an output. */
bool dia_clip_to_phase(const dia_grid *grid, const int64_t *phases, dia_box *box) {
    for (int i = 1; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &grid->axes[i];
        int64_t end = box->start[i] + box->count[i];
        end -= (end - 1) * axis->phases + axis->origin + phases[i] >= axis->out;
        box->start[i] += box->start[i] * axis->phases + axis->origin + phases[i] < 0;
        box->count[i] = end - box->start[i];
        if (box->count[i] <= 0)
            return false;
    }
    return true;
}

void dia_list_offsets(const int64_t *counts, const int64_t *steps, int64_t *offsets) {
    const int64_t width = counts[DIA_GRID_X], step = steps[DIA_GRID_X];
    int64_t index[DIA_GRID_X] = {0};
    do {
        int64_t offset = dia_offset_of(index, steps, DIA_GRID_X);
        for (int64_t x = 0; x < width; x++, offset += step)
            *offsets++ = offset;
    } while (dia_next_index(index, counts, DIA_GRID_X));
}
