/* Where each output has its height and width, and how those follow the input's. */
#include "image/session.h"

#include <inttypes.h>
#include <math.h>

static bool keeps_proportions(const dia_tensor *output, dia_image_layout layout, const int64_t size[2]) {
    dia_tensor values = dia_first_example(output, layout);
    double tall = (double)values.shape[DIA_Y] * (double)size[DIA_X];
    double wide = (double)values.shape[DIA_X] * (double)size[DIA_Y];
    return fabs(tall - wide) <= 0.02 * wide;
}

static const dia_tile_output *tiled(const dia_image_session *self, const dia_image_request *request) {
    return &self->tiler.outputs[request - self->requests];
}

/* The layout that the axis rules give an output, or DIA_LAYOUT_AUTO. */
static dia_image_layout traced_layout(const dia_tile_output *output) {
    int rank = output->like.rank, y = output->mappings[DIA_Y].axis;
    if (!output->follows || (rank != 3 && rank != 4) || output->mappings[DIA_X].axis != y + 1 || y < rank - 3)
        return DIA_LAYOUT_AUTO;
    return y == rank - 2 ? DIA_LAYOUT_FIRST : DIA_LAYOUT_LAST;
}

bool dia_follows(const dia_image_session *self, const dia_image_request *request) {
    return request->is_spatial && !request->is_undecided && traced_layout(tiled(self, request)) == request->layout;
}

/* As a detector's masks are. A fixed batch is fed copies. */
static bool has_more_items(const dia_image_session *self, const dia_tensor *output) {
    return output->rank == 4 && output->shape[0] > dia_max(self->lead->batch, 1);
}

/* Where the rules do not tell, an output has the input's layout, unless only the other gives it its proportions. */
static void find_layout(const dia_image_session *self, dia_image_request *request, const dia_tensor *output,
                        const int64_t size[2]) {
    request->like = *output;
    request->is_spatial = false;
    if (!dia_has_sides(self, request, output->rank) || dia_tensor_count(output) == 0)
        return;
    dia_image_layout same = self->lead->layout, traced = traced_layout(tiled(self, request));
    dia_image_layout other = same == DIA_LAYOUT_LAST ? DIA_LAYOUT_FIRST : DIA_LAYOUT_LAST;
    bool is_other = !keeps_proportions(output, same, size) && keeps_proportions(output, other, size);
    request->layout = traced != DIA_LAYOUT_AUTO ? traced : is_other ? other : same;
    /* A map that is asked for as such may have any proportions, and one of [1, height, width] has no channels. */
    bool is_map = dia_is_matte(self, request) && traced == DIA_LAYOUT_AUTO &&
                  (output->rank == 2 || (output->rank == 3 && output->shape[0] == 1));
    request->layout = is_map ? DIA_LAYOUT_FIRST : request->layout;
    dia_tensor values = dia_first_example(output, request->layout);
    bool is_pooled = values.shape[DIA_Y] * values.shape[DIA_X] == 1 && dia_max(size[DIA_Y], size[DIA_X]) > 1;
    bool is_list = traced == DIA_LAYOUT_AUTO &&
                   output->rank < self->tiler.inputs[self->lead - self->inputs].tensor.rank &&
                   !keeps_proportions(output, request->layout, size);
    is_list = is_map ? dia_min(values.shape[DIA_Y], values.shape[DIA_X]) == 1 : is_list;
    request->is_spatial = !is_pooled && !is_list && !has_more_items(self, output);
    request->channels = values.shape[DIA_C];
}

dia_status dia_fail_not_spatial(const dia_image_session *self, const dia_image_request *request, const char *problem,
                                dia_error *error) {
    const char *name = dia_model_output(self->model, request->output)->name;
    if (request->like.rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has a shape that data decides, %s", name, problem);
    return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, %s", name, dia_shape_of(&request->like).text,
                    problem);
}

dia_status dia_check_one_item(const dia_image_session *self, const dia_image_request *request, const char *remedy,
                              dia_error *error) {
    const dia_tensor *output = &request->like;
    if (!has_more_items(self, output))
        return DIA_OK;
    return dia_fail(
        error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, which is %" PRId64 " items for one picture: %s",
        dia_model_output(self->model, request->output)->name, dia_shape_of(output).text, output->shape[0], remedy);
}

static dia_status check_drawable(const dia_image_session *self, const dia_image_request *request, dia_error *error) {
    if (request->form != DIA_FORM_PICTURE)
        return DIA_OK;
    DIA_TRY(dia_check_one_item(self, request, "ask for its values with `DIA_FORM_VALUES`", error));
    if (request->is_spatial)
        return DIA_OK;
    bool may_be_map = request->like.rank == 3 && request->like.shape[0] == 1 && !dia_is_matte(self, request);
    return dia_fail_not_spatial(self, request,
                                may_be_map ? "which is not a picture's: ask for its values with `DIA_FORM_VALUES`, or "
                                             "if it is a map, give `stretch = true`"
                                           : "which is not a picture's: ask for its values with `DIA_FORM_VALUES`",
                                error);
}

dia_status dia_settle_layout(const dia_image_session *self, dia_image_request *request, const int64_t size[2],
                             dia_error *error) {
    find_layout(self, request, dia_image_output_of(self, request), size);
    DIA_TRY(check_drawable(self, request, error));
    dia_tensor values = dia_values_of(self, request);
    for (int axis = 0; axis < 2; axis++)
        request->scaling[axis] = (dia_scaling){values.shape[axis], size[axis]};
    request->is_cut = values.shape[DIA_X] < size[DIA_X] || !keeps_proportions(&request->like, request->layout, size);
    return DIA_OK;
}

static dia_status adopt(const dia_image_session *self, dia_image_request *request, const dia_tensor *output,
                        const int64_t size[2], dia_error *error) {
    find_layout(self, request, output, size);
    request->is_undecided = output->rank == DIA_FREE;
    request->is_cut = false;
    for (int axis = 0; axis < 2 && request->is_spatial; axis++) {
        const dia_axis_mapping *c = &tiled(self, request)->mappings[axis];
        request->scaling[axis] =
            dia_follows(self, request)
                ? (dia_scaling){c->up, c->down, c->lost, c->shift}
                : (dia_scaling){dia_first_example(output, request->layout).shape[axis], size[axis]};
    }
    return request->is_undecided ? DIA_OK : check_drawable(self, request, error);
}

dia_status dia_find_layouts(dia_image_session *self, const int64_t size[2], dia_error *error) {
    DIA_TRY(dia_plan_size(self, size, error));
    EACH_REQUEST (request, self) {
        DIA_TRY(adopt(self, request, dia_image_output_of(self, request), size, error));
    }
    return DIA_OK;
}

dia_status dia_find_geometry(dia_image_session *self, dia_error *error) {
    const dia_tiler *tiler = &self->tiler;
    if (self->geometry.is_known)
        return DIA_OK;
    DIA_TRY(dia_find_tile_geometry(&self->tiler, self->lead->picture.shape, error));
    bool is_regular = tiler->has_base && !tiler->is_rigid;
    bool is_fixed = !dia_is_free(self, DIA_Y) && !dia_is_free(self, DIA_X);
    EACH_REQUEST (request, self) {
        if (tiler->has_base)
            DIA_TRY(adopt(self, request, &tiled(self, request)->like, tiler->base, error));
        is_regular = is_regular && (is_fixed || !request->is_spatial || dia_follows(self, request));
    }
    int64_t period = dia_common_multiple(tiler->stride[DIA_Y], tiler->stride[DIA_X]);
    self->geometry = (dia_geometry){true, {tiler->base[DIA_Y], tiler->base[DIA_X]}, is_regular ? period : 0};
    return DIA_OK;
}

int64_t dia_border(const dia_image_session *self, int axis) {
    return self->geometry.period ? dia_tile_border(&self->tiler, axis) : 0;
}

dia_status dia_grow_to_accepted(dia_image_session *self, int64_t size[2], dia_error *error) {
    DIA_TRY(dia_accept_size(&self->tiler, size, error));
    return dia_plan_size(self, size, error);
}
