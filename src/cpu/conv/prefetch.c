#include "cpu/conv/prefetch.h"

#include "tensor/walk.h"

#include <string.h>

/* More would wait for free miss buffers, and hold up the arithmetic. */
enum { MOST_LINES_PER_TILE = 48 };

bool dia_is_worth_prefetching(const dia_conv_problem *problem) {
    return dia_tensor_bytes(&problem->x.tensor) + dia_tensor_bytes(&problem->y.tensor) > 6 * (size_t)DIA_CACHE_SHARE;
}

/* A patch that is not made of runs, or of too many levels of them, is left to the processor. */
static void add_region(dia_prefetch *prefetch, const float *data, const int64_t *strides, const dia_patch *patch) {
    dia_tensor view = {.rank = DIA_CONV_RANK};
    memcpy(view.shape, patch->count, sizeof patch->count);
    memcpy(view.strides, strides, sizeof patch->count);
    dia_walk walk;
    dia_walk_init(&walk, &view, 1);
    int last = walk.rank - 1;
    if (walk.strides[0][last] != 1 || last > DIA_REGION_LEVELS || !dia_tensor_count(&view))
        return;
    dia_prefetch_region *region = &prefetch->regions[prefetch->count++];
    region->start = (uintptr_t)(data + dia_offset_of(patch->start, strides, DIA_CONV_RANK));
    region->lines = dia_ceil_div(walk.shape[last] * (int64_t)sizeof(float) + (int64_t)(region->start % DIA_LINE_BYTES),
                                 DIA_LINE_BYTES);
    for (int level = 0, axis = last - DIA_REGION_LEVELS; level < DIA_REGION_LEVELS; level++, axis++) {
        region->counts[level] = axis < 0 ? 1 : walk.shape[axis];
        region->steps[level] = axis < 0 ? 0 : walk.strides[0][axis] * (int64_t)sizeof(float);
    }
}

void dia_prefetch_inputs(dia_prefetch *prefetch, const dia_grid *grid, const dia_box *box, const float *x,
                         const int64_t *strides, int64_t channels) {
    dia_box read;
    for (int i = 0; i < DIA_GRID_AXES; i++) {
        const dia_grid_axis *axis = &grid->axes[i];
        int64_t first = box->start[i] * axis->step, span = (box->count[i] - 1) * axis->step + 1;
        int64_t end = dia_clamp(first + span + dia_tap_shift(axis, axis->taps - 1), 0, axis->in);
        /* Where taps lie far apart, the earlier ones read what earlier boxes have brought in. */
        read.start[i] = dia_clamp(dia_max(first + dia_tap_shift(axis, 0), end - span * axis->taps), 0, end);
        read.count[i] = end - read.start[i];
    }
    dia_patch patch = dia_patch_of(&read, 0, 0, channels);
    add_region(prefetch, x, strides, &patch);
}

void dia_prefetch_outputs(dia_prefetch *prefetch, const dia_post_ops *post_ops, void *const *data,
                          const dia_patch *patch) {
    if (post_ops->residual)
        add_region(prefetch, data[post_ops->residual], post_ops->residual_strides, patch);
    dia_patch stored = dia_stored_patch(post_ops, patch);
    add_region(prefetch, data[post_ops->y], post_ops->y_strides, &stored);
}

void dia_pace_prefetch(dia_prefetch *prefetch, int64_t tiles) {
    int64_t lines = 0;
    for (const dia_prefetch_region *region = prefetch->regions; region < prefetch->regions + prefetch->count; region++)
        lines += region->lines * dia_volume(region->counts);
    prefetch->per_tile = dia_min(dia_ceil_div(lines, dia_max(tiles, 1)), MOST_LINES_PER_TILE);
}
