/* Oversampling, as nnU-Net does it: an example remembers some pixels of each class, and a crop is placed on one. */

#include "base/memory.h"
#include "data/samples.h"

#include <math.h>

enum { MOST_SPOTS = 256 }; /* of a class in one example */
static const double RARE_SHARE = 0.1, USUAL_OVERSAMPLING = 1.0 / 3;

static bool can_seek(const dia_dataset *self) {
    const dia_column *target = self->first_target;
    return target && target->classes && dia_given_classes(target) == 1 &&
           (dia_is_gridded(target) || (target->source.kind == DIA_SOURCE_MASK && self->framing == DIA_CROPPED));
}

/* Or -1 if it is ignored. */
static int64_t class_at(const dia_dataset *self, const dia_tensor *labels, int64_t at) {
    float label = dia_label_at(self, labels, at);
    return dia_is_ignored(self, label) ? -1 : (int64_t)(label + 0.5f);
}

/* The block has where each class's spots begin, and where the last end; and then the spots, evenly spread. */
dia_status dia_find_spots(const dia_dataset *self, dia_item *item, dia_error *error) {
    if (self->info.oversampling == 0 || !can_seek(self))
        return DIA_OK;
    int64_t classes = dia_class_count(self->first_target), count = dia_tensor_count(item->tensor), end = classes + 1;
    int64_t *totals = dia_alloc_zeroed(&self->arena.allocator, 2 * (size_t)classes * sizeof *totals);
    if (!totals)
        return dia_fail_memory(error);
    for (int64_t at = 0, c; at < count; at++)
        if ((c = class_at(self, item->tensor, at)) >= 0)
            end += ++totals[c] <= MOST_SPOTS;
    int64_t *spots = item->spots = dia_alloc(&self->arena.allocator, (size_t)end * sizeof *spots);
    int64_t *seen = totals + classes;
    if (spots) {
        spots[0] = classes + 1;
        for (int64_t c = 0; c < classes; c++)
            spots[c + 1] = spots[c] + dia_min(totals[c], MOST_SPOTS);
        for (int64_t at = 0, c; at < count; at++)
            if ((c = class_at(self, item->tensor, at)) >= 0)
                spots[spots[c] + seen[c]++ * (spots[c + 1] - spots[c]) / totals[c]] = at;
    }
    dia_free(totals);
    return spots ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_choose_oversampling(dia_dataset *self, dia_error *error) {
    double *share = &self->info.oversampling;
    bool has_choice = false;
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        has_choice |= self->largest[axis] > dia_window_side(self, axis);
    if (!can_seek(self) || !has_choice) {
        *share = 0;
        return self->options.oversampling > 0
                   ? dia_fail(error, DIA_ERROR_ARGUMENT,
                              "`oversampling` needs masks, and crops that are smaller than the examples")
                   : DIA_OK;
    }
    const dia_target_info *found = &self->first_target->found;
    bool has_rare = false;
    for (int64_t c = 0; c < found->classes; c++) {
        has_rare |= found->shares[c] > 0 && found->shares[c] < RARE_SHARE;
        self->commonest = found->shares[c] > found->shares[self->commonest] ? c : self->commonest;
    }
    if (*share == DIA_FREE)
        *share = has_rare ? USUAL_OVERSAMPLING : 0;
    return DIA_OK;
}

/* Each of the example's classes is as likely, whatever its size. Returns -1 if it has only the commonest. */
static int64_t draw_spot(const dia_dataset *self, const int64_t *spots, dia_random_key key) {
    int64_t spot = -1;
    for (int64_t c = 0, present = 0; c < dia_class_count(self->first_target); c++) {
        uint64_t count = (uint64_t)(spots[c + 1] - spots[c]), bits = dia_random_bits(key, DIA_GRID_AXES + (uint64_t)c);
        if (count && c != self->commonest && (bits >> 32) % (uint64_t)++present == 0)
            spot = spots[spots[c] + (int64_t)((uint32_t)bits % count)];
    }
    return spot;
}

void dia_seek_class(const dia_dataset *self, const dia_item *items, dia_draw *draw) {
    const dia_item *labels = dia_item_of(self, items, self->first_target);
    int64_t spot = draw_spot(self, labels->spots, draw->spot), size[DIA_GRID_AXES];
    if (spot < 0)
        return;
    dia_tensor grid = dia_item_grid(self, self->first_target, labels->tensor);
    dia_example_size(self, items, size);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++) {
        int from = dia_source_axis(self, draw, axis);
        int64_t position = grid.shape[from] > 1 ? spot / grid.strides[from] % grid.shape[from] : 0;
        double whole = (double)size[from], window = (double)dia_window_side(self, axis);
        /* Anywhere in the middle half, so that the model learns nothing from where it lies. */
        double start = ((double)position + 0.5) / (double)grid.shape[from] * whole -
                       (0.25 + 0.5 * dia_random_uniform(draw->spot, (uint64_t)axis)) * window;
        draw->place[axis] = whole > window ? fmin(fmax(start / (whole - window), 0), 1) : 0;
    }
}
