#include "cpu/conv/zones.h"

/* Each zone fetches the weights of its taps anew, which takes as long as multiplying them by this many positions. */
static const double POSITIONS_PER_FETCH = 12;
static const double MOST_WORK = 0.75;

/* Shifts rise, so the taps that read the input at a position are consecutive. */
static dia_zone_range range_from(const dia_grid_axis *axis, int64_t start) {
    dia_zone_range range = {start, axis->size - start};
    for (int64_t tap = axis->taps - 1; tap >= 0; tap--) {
        int64_t shift = dia_tap_shift(axis, tap);
        int64_t enters = dia_ceil_div(-shift, axis->step), leaves = dia_ceil_div(axis->in - shift, axis->step);
        if (leaves <= start)
            continue;
        range.count = dia_min(range.count, (enters > start ? enters : leaves) - start);
        if (enters <= start) {
            range.first_tap = tap;
            range.taps++;
        }
    }
    return range;
}

/* The bounds also keep the offsets of taps that lie outside the input from overflowing. */
static bool suits(const dia_grid_axis *axis) {
    return axis->phases == 1 && axis->taps <= DIA_MOST_ZONED_TAPS &&
           dia_max(axis->step, dia_max(dia_abs(axis->dilation), dia_abs(axis->first_shift))) <= INT16_MAX;
}

bool dia_find_zones(dia_zones *zones, const dia_grid *grid) {
    if (!dia_grid_is_padded(grid))
        return false;
    double products = 1, fetches = POSITIONS_PER_FETCH;
    zones->count = 1;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        if (!suits(&grid->axes[i]))
            return false;
        int64_t count = 0, own_products = 0, own_fetches = 0;
        for (int64_t start = 0; start < grid->axes[i].size; count++) {
            dia_zone_range range = zones->ranges[i][count] = range_from(&grid->axes[i], start);
            own_products += range.count * range.taps;
            own_fetches += range.taps;
            start += range.count;
        }
        zones->count *= zones->counts[i] = count;
        products *= (double)own_products;
        fetches *= (double)own_fetches;
    }
    zones->work = (products + fetches) / (((double)grid->positions + POSITIONS_PER_FETCH) * (double)grid->taps);
    return zones->work <= MOST_WORK;
}

dia_zone dia_zone_at(const dia_zones *zones, int64_t index) {
    int64_t at[DIA_GRID_AXES];
    dia_unravel(index, zones->counts, DIA_GRID_AXES, at);
    dia_zone zone;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_zone_range *range = &zones->ranges[i][at[i]];
        zone.positions.start[i] = range->start;
        zone.positions.count[i] = range->count;
        zone.taps.start[i] = range->first_tap;
        zone.taps.count[i] = range->taps;
    }
    return zone;
}

bool dia_clip_to_zone(const dia_box *positions, dia_box *box) {
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        int64_t end = dia_min(box->start[i] + box->count[i], positions->start[i] + positions->count[i]);
        box->start[i] = dia_max(box->start[i], positions->start[i]);
        box->count[i] = end - box->start[i];
        if (box->count[i] <= 0)
            return false;
    }
    return true;
}
