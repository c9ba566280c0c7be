#include "tiling/trace.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Windows shrink to these sides, by rank, for the memory that is asked for, and to the last for the limit on a plan. */
static const int64_t SMALL_SIDES[] = {4096, 64, 32};
enum { SMALLEST_SIDE = 16 };

#define MONAI_LEAST_WEIGHT 1e-3f

typedef struct layout {
    dia_tiler *tiler;
    const dia_tile_options *tiling;
    bool covers;
    int64_t needed[DIA_TILE_AXES]; /* The input with its borders. */
    int64_t whole[DIA_TILE_AXES];  /* And with the padding that one run on it would have. */
    int64_t limit[DIA_TILE_AXES];  /* On the window, along a free axis. */
    int64_t least[DIA_TILE_AXES];  /* On that limit. */
} layout;

static int64_t scaled(const dia_axis_mapping *mapping, int64_t size) {
    return dia_ceil_div(dia_saturating_mul(size, mapping->up), mapping->down);
}

/* The input positions of a window that give nothing, for being cropped and perhaps for feeling its edges. */
static int64_t waste_of(const dia_tiler *self, int axis, bool has_halo) {
    int64_t waste = 0;
    DIA_EACH_TILE_OUTPUT (output, self) {
        const dia_axis_mapping *c = &output->laid[axis];
        int64_t positions = c->lost + (has_halo ? c->halo[0] + c->halo[1] : 0);
        waste = dia_max(waste, dia_ceil_div(dia_saturating_mul(positions, c->down), c->up));
    }
    return dia_min(waste, DIA_MAX_BYTES);
}

static int64_t exact_waste(const layout *l, int axis) {
    int64_t overlap = l->tiling->overlap;
    return waste_of(l->tiler, axis, overlap < 0) + 2 * dia_max(overlap, 0);
}

static dia_status fail_too_small(const layout *l, int64_t window, int axis, int64_t step, dia_error *error) {
    int64_t lost = waste_of(l->tiler, axis, false) / 2 + dia_max(l->tiling->overlap, 0);
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "tiles of %" PRId64 " are too small to lose %" PRId64 " on each side and move by %" PRId64, window,
                    lost, step);
}

/* Sets the limits for windows that join exactly. False if none can. */
static bool limit_exactly(layout *l, int axis) {
    const dia_tiler *self = l->tiler;
    int64_t stride = self->stride[axis], whole = l->whole[axis], waste = exact_waste(l, axis);
    int64_t tile = dia_is_free_axis(self, axis) ? l->tiling->tile[axis] : self->base[axis];
    bool is_bounded = true, is_told = l->tiling->overlap >= 0;
    DIA_EACH_TILE_OUTPUT (output, self)
        is_bounded &= output->laid[axis].is_bounded;
    int64_t kept = is_told ? 1 : dia_ceil_div(waste - waste_of(self, axis, false), 3);
    int64_t least = is_bounded ? dia_min(waste + dia_round_up(dia_max(kept, 1), stride), whole) : whole;
    l->least[axis] = dia_is_free_axis(self, axis) ? whole - (whole - least) / stride * stride : least;
    l->limit[axis] = tile;
    if (dia_is_free_axis(self, axis) && is_bounded && !l->tiling->is_tile_stated)
        l->limit[axis] = dia_max(tile, 4 * waste);
    /* A stated tile that is only a little too small grows. */
    int64_t most = !dia_is_free_axis(self, axis) ? tile
                   : is_bounded                  ? l->limit[axis] * 3 / 2 + stride
                                                 : tile + stride - 1;
    most = is_told && l->tiling->is_tile_stated ? dia_min(most, tile + stride - 1) : most;
    l->limit[axis] = dia_clamp(l->limit[axis], l->least[axis], whole);
    return l->least[axis] <= most;
}

/* Windows are congruent to the whole, so the last ends with it, and feels its edge just as one run would. */
static void arrange_exactly(const layout *l, int axis) {
    dia_tiler *self = l->tiler;
    int64_t stride = self->stride[axis], whole = l->whole[axis];
    dia_windowing *w = &self->windows[axis];
    w->extent = whole;
    w->window = w->step = whole - dia_round_up(whole - l->limit[axis], stride);
    w->count = 1;
    if (w->window == whole)
        return;
    w->step = (w->window - exact_waste(l, axis)) / stride * stride;
    w->count = dia_ceil_div(whole - w->window, w->step) + 1;
    if (!dia_is_free_axis(self, axis))
        return;
    int64_t spare = w->step - dia_round_up(dia_ceil_div(whole - w->window + w->step, w->count), stride);
    w->window -= spare;
    w->step -= spare;
}

static dia_status arrange_blended(const layout *l, dia_error *error) {
    dia_tiler *self = l->tiler;
    const dia_tile_options *tiling = l->tiling;
    int64_t window[DIA_TILE_AXES] = {0};
    for (int axis = 0; axis < self->rank; axis++) {
        int64_t base = self->base[axis], stride = self->stride[axis], limit = l->limit[axis];
        window[axis] =
            limit == l->needed[axis] ? limit : dia_max(base + dia_floor_div(limit - base, stride) * stride, 1);
    }
    DIA_TRY(dia_accept_size(self, window, error));
    for (int axis = 0; axis < self->rank; axis++) {
        int64_t grain = dia_tile_grain(self, axis), usable = window[axis] - waste_of(self, axis, false);
        int64_t step = tiling->overlap < 0 ? usable * 3 / 4 : usable - 2 * tiling->overlap;
        if (!tiling->as_monai && 3 * self->stride[axis] <= step)
            grain = self->stride[axis];
        int64_t rest = dia_round_up(dia_max(l->needed[axis] - window[axis], 0), grain);
        step = dia_max(step, tiling->overlap < 0 && usable >= grain ? grain : 0) / grain * grain;
        if (rest && !step)
            return fail_too_small(l, window[axis], axis, grain, error);
        int64_t gaps = rest ? dia_ceil_div(rest, step) : 0;
        if (gaps && !tiling->as_monai)
            step = dia_round_up(dia_ceil_div(rest, gaps), grain);
        self->windows[axis] = (dia_windowing){0, window[axis] + rest, window[axis], step, gaps + 1};
    }
    return DIA_OK;
}

/* Places the input in its padding, and the results in what one run on that would give. */
static void place(const layout *l) {
    dia_tiler *self = l->tiler;
    const dia_tile_options *tiling = l->tiling;
    for (int axis = 0; axis < self->rank; axis++) {
        dia_windowing *w = &self->windows[axis];
        bool is_centred = tiling->as_monai && w->count == 1 && (self->is_blended || !dia_is_free_axis(self, axis));
        int64_t grain = dia_tile_grain(self, axis), spare = is_centred ? (w->extent - l->needed[axis]) / 2 : 0;
        w->before = ((l->needed[axis] - tiling->size[axis]) / 2 + spare) / grain * grain;
        DIA_EACH_TILE_OUTPUT (output, self) {
            const dia_axis_mapping *c = &output->laid[axis];
            int64_t count = output->count[axis] = scaled(c, w->window) - c->lost;
            output->first[axis] = dia_max(scaled(c, w->before) - (l->covers ? c->shift : 0), 0);
            output->size[axis] = dia_min(scaled(c, tiling->size[axis]) - (l->covers ? 0 : c->lost),
                                         scaled(c, w->extent) - c->lost - output->first[axis]);
            output->cut[axis] = self->is_blended       ? (count - scaled(c, w->step)) / 2
                                : tiling->overlap >= 0 ? tiling->overlap * c->up / c->down
                                                       : c->halo[0];
            self->is_exact &= w->count == 1 || !c->wraps;
        }
    }
}

/* Lowers the limits on the longest sides. False if they are as low as they may be. */
static bool shrink(layout *l, double share, int64_t floor) {
    const dia_tiler *self = l->tiler;
    int64_t longest = 0;
    for (int axis = 0; axis < self->rank; axis++)
        if (dia_is_free_axis(self, axis) &&
            dia_min(l->limit[axis], self->windows[axis].window) > dia_max(l->least[axis], floor))
            longest = dia_max(longest, dia_min(l->limit[axis], self->windows[axis].window));
    int64_t most = (int64_t)((double)longest * fmin(fmax(pow(share, 1.0 / self->rank), 0.25), 0.9));
    for (int axis = 0; longest && axis < self->rank; axis++)
        if (dia_is_free_axis(self, axis))
            l->limit[axis] = dia_min(l->limit[axis], dia_max(most, dia_max(l->least[axis], floor)));
    return longest > 0;
}

/* Shrinks the windows until they need no more than `memory`, or can shrink no further. */
static dia_status fit(layout *l, size_t memory, bool *fits, dia_error *error) {
    dia_tiler *self = l->tiler;
    for (int64_t small = SMALL_SIDES[self->rank - 1];;) {
        int64_t window[DIA_TILE_AXES] = {0}, longest = 0;
        if (self->is_blended)
            DIA_TRY(arrange_blended(l, error));
        for (int axis = 0; axis < self->rank; axis++) {
            if (!self->is_blended)
                arrange_exactly(l, axis);
            window[axis] = self->windows[axis].window;
            longest = dia_max(longest, dia_is_free_axis(self, axis) ? window[axis] : 0);
        }
        place(l);
        dia_status status = dia_tiler_plan(self, window, error);
        if (status != DIA_OK && status != DIA_ERROR_LIMIT)
            return status;
        bool is_allowed = status == DIA_OK && dia_tiler_is_within(self, SIZE_MAX);
        double need = dia_tile_memory(self);
        *fits = !longest || (is_allowed && need <= (double)memory);
        double share = fmin((double)memory / need, is_allowed ? 1 : 0.5);
        if (!*fits && shrink(l, share, is_allowed ? small : SMALLEST_SIDE))
            continue;
        /* Blending would gain nothing where the windows are small already. */
        *fits |= status == DIA_OK && longest <= small + self->stride[0];
        return self->is_blended || !longest ? status : DIA_OK;
    }
}

static dia_status try_exactly(layout *l, bool *fits, dia_error *error) {
    dia_tiler *self = l->tiler;
    size_t budgets[] = {l->tiling->memory, l->tiling->most_memory};
    for (int i = 0; !*fits && i <= (budgets[1] > budgets[0]); i++) {
        for (int axis = 0; axis < self->rank; axis++)
            if (!limit_exactly(l, axis))
                return DIA_OK;
        DIA_TRY(fit(l, budgets[i], fits, error));
    }
    return DIA_OK;
}

/* Finds the size on which one run would be made, and the mappings there. */
static dia_status find_whole(layout *l, bool keeps_stride, bool *is_taken, dia_error *error) {
    dia_tiler *self = l->tiler;
    int64_t *whole = l->whole;
    for (int axis = 0; axis < self->rank; axis++) {
        int64_t base = self->base[axis];
        whole[axis] = l->needed[axis] = l->tiling->size[axis] + (l->covers ? 2 * dia_tile_border(self, axis) : 0);
        if (keeps_stride)
            whole[axis] = base + dia_round_up(whole[axis] - base, self->stride[axis]);
    }
    if (l->covers || keeps_stride)
        DIA_TRY(dia_accept_size(self, whole, error));
    for (int axis = 0; axis < self->rank; axis++)
        if (!dia_is_free_axis(self, axis))
            whole[axis] = self->base[axis];
    DIA_TRY(dia_find_courses_at(self, whole, is_taken, error));
    for (int axis = 0; axis < self->rank; axis++)
        whole[axis] += dia_round_up(dia_max(l->needed[axis] - whole[axis], 0), self->stride[axis]);
    return DIA_OK;
}

dia_status dia_lay_out_tiles(dia_tiler *self, const dia_tile_options *tiling, dia_error *error) {
    layout l = {self, tiling, !tiling->keeps_shape};
    for (int axis = 0; axis < self->rank; axis++)
        l.covers |= !dia_is_free_axis(self, axis) && tiling->size[axis] != self->base[axis];
    self->is_blended = false;
    self->least_weight = tiling->as_monai ? MONAI_LEAST_WEIGHT : 0;
    bool is_taken, fits = false;
    DIA_TRY(find_whole(&l, false, &is_taken, error));
    if (!is_taken && !l.covers) {
        l.covers = true;
        DIA_TRY(find_whole(&l, false, &is_taken, error));
    }
    self->is_exact = true;
    if (is_taken)
        DIA_TRY(try_exactly(&l, &fits, error));
    if (fits)
        return DIA_OK;

    /* Where a size that does not keep the stride is resized inside, one that does may still have a bounded reach. */
    int64_t own[DIA_TILE_AXES];
    memcpy(own, l.whole, sizeof own);
    self->is_exact = false;
    DIA_TRY(find_whole(&l, true, &is_taken, error));
    if (is_taken && memcmp(own, l.whole, sizeof own) != 0)
        DIA_TRY(try_exactly(&l, &fits, error));
    if (fits)
        return DIA_OK;

    self->is_blended = true;
    DIA_EACH_TILE_OUTPUT (output, self)
        memcpy(output->laid, output->mappings, sizeof output->laid);
    for (int axis = 0; axis < self->rank; axis++) {
        l.least[axis] = 2 * waste_of(self, axis, false) + 2 * dia_max(tiling->overlap, 0) + self->stride[axis];
        bool pads = tiling->as_monai && tiling->is_tile_stated;
        l.limit[axis] = pads ? tiling->tile[axis] : dia_min(tiling->tile[axis], l.needed[axis]);
    }
    DIA_TRY(fit(&l, tiling->memory, &fits, error));
    self->is_blended = dia_tile_count(self) > 1;
    return DIA_OK;
}

double dia_tile_memory(const dia_tiler *self) {
    return (double)dia_session_peak_memory(self->session) + dia_tiled_bytes(self) + dia_blending_bytes(self);
}

double dia_tile_cost(const dia_tiler *self) {
    double cost = 1;
    for (const dia_windowing *w = self->windows; w < self->windows + self->rank; w++)
        cost *= (double)w->count * (double)w->window / (double)w->extent;
    return cost;
}

int64_t dia_tile_count(const dia_tiler *self) {
    int64_t count = 1;
    for (int axis = 0; axis < self->rank; axis++)
        count = dia_saturating_mul(count, self->windows[axis].count);
    return count;
}
