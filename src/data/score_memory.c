/* How little memory scoring can do with. Smaller windows may be taken only if they join exactly, since blended ones
 * would give another score, and so perhaps another best model. */

#include "data/score.h"
#include "volume/session.h"

#include <math.h>

/* Each try has this share of the memory of the last. */
static const double SHRINKING = 0.6;

/* Lays out the largest example. Whether windows join exactly may depend on a size keeping the stride, so where the
 * sizes differ, one less is tried too. */
static dia_status try_memory(const dia_dataset *self, dia_tiler *tiler, dia_tile_options tiling, size_t memory,
                             double *need, bool *is_exact, dia_error *error) {
    tiling.memory = tiling.most_memory = memory;
    *need = 0;
    *is_exact = true;
    for (int64_t less = 0; less < 2; less++) {
        for (int i = 0; i < tiler->rank; i++) {
            int axis = dia_grid_axis(self, i);
            tiling.size[i] = dia_max(self->largest[axis] - less, self->smallest[axis]);
        }
        DIA_TRY(dia_lay_out_tiles(tiler, &tiling, error));
        *need = fmax(*need, dia_tile_memory(tiler));
        *is_exact &= tiler->is_exact;
    }
    return DIA_OK;
}

static dia_status search(const dia_dataset *self, dia_tiler *tiler, dia_tile_options tiling, double *least,
                         bool *may_shrink, dia_error *error) {
    bool is_exact;
    dia_tile_options plain = tiling;
    for (int axis = 0; self->lead && self->image.fit != DIA_FIT_TILE && axis < tiler->rank; axis++)
        plain.tile[axis] = INT32_MAX; /* the whole picture */
    DIA_TRY(try_memory(self, tiler, plain, SIZE_MAX, least, &is_exact, error));
    while (is_exact) {
        double need;
        DIA_TRY(try_memory(self, tiler, tiling, (size_t)(*least * SHRINKING), &need, &is_exact, error));
        if ((is_exact &= need < *least)) {
            *least = need;
            *may_shrink = true;
        }
    }
    return DIA_OK;
}

static dia_status study(const dia_scorer *scorer, const dia_item *items, dia_arena *arena, double *least,
                        bool *may_shrink, dia_error *error) {
    dia_image_session *pictures = scorer->pictures;
    if (pictures) {
        DIA_TRY(dia_bind_pictures(scorer, items, 0, arena, error));
        DIA_TRY(dia_select_requested(pictures, error));
        DIA_TRY(dia_describe_pictures(pictures, error));
        DIA_TRY(dia_find_geometry(pictures, error));
        return dia_can_tile(pictures)
                   ? search(scorer->dataset, &pictures->tiler, dia_picture_tiling(pictures), least, may_shrink, error)
                   : DIA_OK;
    }
    bool is_joined;
    DIA_TRY(dia_bind_volumes(scorer, items, arena, error));
    DIA_TRY(dia_study_volumes(scorer->volumes, &is_joined, error));
    return is_joined ? search(scorer->dataset, &scorer->volumes->tiler, dia_volume_tiling(scorer->volumes), least,
                              may_shrink, error)
                     : DIA_OK;
}

dia_status dia_find_least_scoring(dia_dataset *self, double *least, bool *may_shrink, dia_error *error) {
    *least = 0;
    *may_shrink = false;
    if (!(self->lead ? self->keeps_scale : dia_crops_arrays(self) && self->first_target->is_gridded))
        return DIA_OK;
    dia_scorer scorer;
    dia_item *items = NULL;
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_status status = dia_open_scorer(&scorer, &(dia_validator){.dataset = self, .memory = SIZE_MAX}, 0, error);
    if (status == DIA_OK)
        status = dia_fetch_example(self, 0, &items, error);
    if (status == DIA_OK)
        status = study(&scorer, items, &arena, least, may_shrink, error);
    dia_close_scorer(&scorer);
    dia_free_example(self, items);
    dia_arena_clear(&arena);
    return status;
}
