/* Samples of volumes. A large one gives several windows, each of a size that the model takes. */

#include "quantise/calibration.h"
#include "tensor/view.h"
#include "volume/session.h"

/* The side of a window on a free axis, by the number of spatial axes. */
static const int64_t USUAL_SIDES[DIA_TILE_AXES] = {1 << 16, 256, 64};

static dia_status bind_example(dia_calibration *self, dia_error *error) {
    const dia_model *model = self->model;
    if (!self->volume_session && !(self->volume_session = dia_volume_session_new(self->model, &self->image, error)))
        return DIA_ERROR_MEMORY;
    dia_volume_session *session = self->volume_session;
    for (int i = 0, count = session->tiler.output_count ? 0 : model->graph->output_count; i < count; i++)
        if (!model->outputs[i].is_sequence)
            DIA_TRY(dia_volume_session_request(session, model->outputs[i].name, DIA_VOLUME_VALUES, error));
    for (int i = 0; i < self->input_count; i++) {
        const dia_given *given = &self->given[i];
        if (given->kind)
            DIA_TRY((given->kind == DIA_GIVEN_VOLUME ? dia_volume_session_set_volume : dia_volume_session_set_tensor)(
                session, model->inputs[i].name, &given->view, error));
    }
    return dia_match_volumes(session, error);
}

dia_status dia_sample_volumes(dia_calibration *self, uint64_t example, dia_error *error) {
    DIA_TRY(bind_example(self, error));
    dia_volume_session *session = self->volume_session;
    dia_tiler *tiler = &session->tiler;
    int rank = tiler->rank;
    dia_tile_options whole = dia_volume_tiling(session);
    int64_t size[DIA_TILE_AXES] = {0}, counts[DIA_TILE_AXES + 1], cells = dia_item_count(session);
    DIA_TRY(dia_find_tile_geometry(tiler, whole.size, error));
    for (int axis = 0; axis < rank; axis++)
        size[axis] = dia_min(whole.size[axis], USUAL_SIDES[rank - 1]);
    if (tiler->has_base)
        DIA_TRY(dia_accept_size(tiler, size, error));
    DIA_TRY(dia_tiler_plan(tiler, size, error));

    counts[rank] = cells;
    for (int axis = 0; axis < rank; axis++)
        cells *= counts[axis] = dia_ceil_div(whole.size[axis], size[axis]);
    int64_t parts = dia_min(cells, DIA_MOST_PARTS);
    for (int part = 0; part < parts && dia_wants_sample(self, example, part); part++) {
        int64_t index[DIA_TILE_AXES + 1], start[DIA_TILE_AXES] = {0};
        dia_unravel(dia_cell_of_part(example, part, parts, cells), counts, rank + 1, index);
        session->item = index[rank];
        for (int axis = 0; axis < rank; axis++) {
            start[axis] = dia_window_start(index[axis], counts[axis], size[axis], whole.size[axis]);
            start[axis] -= start[axis] % dia_tile_grain(tiler, axis);
        }
        DIA_TRY(dia_show_voxels(session, start, size, error));
        for (int i = 0; i < self->input_count; i++)
            if (self->given[i].kind == DIA_GIVEN_VOLUME)
                self->parts[i] = tiler->inputs[i].tensor;
        DIA_TRY(dia_keep_sample(self, example, part, error));
    }
    return DIA_OK;
}
