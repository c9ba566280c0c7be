/* Turning, zooming and brightening make a new example, which is then cropped or fitted, and degraded, as any other.
 * Of one that is cropped, only the window and a margin are made. */

#include "data/samples.h"

#include <math.h>

/* In the lead's pixels: what a cubic filter sees when it degrades. */
enum { MARGIN = 4 };

/* Whether the column has the lead's window, and not a size of its own. */
static bool follows_window(const dia_dataset *self, const dia_column *column) {
    dia_tensor values = dia_first_example(&column->batch, column->layout);
    return self->framing == DIA_CROPPED && (column->is_target || (values.shape[DIA_Y] == self->info.window[DIA_Y] &&
                                                                  values.shape[DIA_X] == self->info.window[DIA_X]));
}

/* `part` is in the lead's pixels as the model meets them, of which the example has `whole`. */
static bool warp_picture(const dia_dataset *self, const dia_column *column, const dia_item *items, const dia_draw *draw,
                         const dia_region *part, dia_arena *arena, dia_tensor *made) {
    dia_tensor from = dia_trimmed(self, items[column - self->columns].tensor);
    dia_warp warp = dia_warp_of(self, column, draw);
    warp.repeats_edges = !(dia_is_mask(column) && column->classes);
    if (dia_has_alpha(column, &from))
        warp.gain[from.shape[DIA_C] - 1] = 1;
    bool is_part = follows_window(self, column), is_precut = dia_is_precut(self, items, column);
    int64_t shape[] = {from.shape[DIA_Y], from.shape[DIA_X], from.shape[DIA_C]};
    double ratio[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t lost = is_precut ? column->scaling[axis].lost : 0, before = lost / 2;
        ratio[axis] = (double)(from.shape[axis] + lost) / (double)part->whole[axis];
        warp.centre[axis] = (double)from.shape[axis] / 2;
        if (!is_part)
            continue;
        shape[axis] = dia_max(llround((double)part->size[axis] * ratio[axis]), 1);
        warp.centre[axis] = (double)part->start[axis] * ratio[axis] + (double)shape[axis] / 2 - (double)before;
    }
    warp.matrix[DIA_Y][DIA_X] *= ratio[DIA_Y] / ratio[DIA_X];
    warp.matrix[DIA_X][DIA_Y] *= ratio[DIA_X] / ratio[DIA_Y];
    *made = dia_tensor_dense(from.dtype, 3, shape, NULL);
    if (!(made->data = dia_arena_buffer(arena, dia_tensor_bytes(made))))
        return false;
    dia_tensor to = dia_picture_grid(made), source = dia_picture_grid(&from);
    dia_warp_grid(&to, &source, &warp);
    return true;
}

bool dia_warp_pictures(const dia_dataset *self, const dia_draw *draw, dia_arena *arena, dia_item *items,
                       dia_region *window) {
    dia_region part = {0};
    dia_input_size(self, items, part.whole);
    for (int axis = 0; self->framing == DIA_CROPPED && axis < 2; axis++) {
        int64_t margin = dia_round_up(MARGIN, self->grain);
        part.start[axis] = window->start[axis] - margin;
        part.size[axis] = window->whole[axis] = dia_round_up(window->size[axis], self->grain) + 2 * margin;
        window->start[axis] = margin;
    }
    dia_tensor *made = DIA_NEW(arena, dia_tensor, self->column_count);
    for (size_t i = 0; made && i < self->column_count; i++)
        if (items[i].tensor && !warp_picture(self, &self->columns[i], items, draw, &part, arena, &made[i]))
            return false;
    for (size_t i = 0; made && i < self->column_count; i++)
        items[i].tensor = items[i].tensor ? &made[i] : NULL;
    return made != NULL;
}
