/* What the model is shown: the picture in a frame, and the inputs that tell of that frame. */
#include "tensor/element.h"
#include "vision/session.h"

#include <math.h>
#include <string.h>

typedef enum side_input { ORIGINAL_SIZES, SHAPE, SCALE_FACTOR, PIXEL_MASK, SIDE_INPUTS } side_input;

static side_input kind_of(const dia_tensor_info *input) {
    static const char *const names[] = {"orig_target_sizes", "im_shape", "scale_factor", "pixel_mask"};
    side_input kind = 0;
    while (kind < SIDE_INPUTS && strcmp(input->name, names[kind]) != 0)
        kind++;
    return kind;
}

bool dia_vision_fills_input(const dia_tensor_info *input) {
    return input && !input->is_sequence && kind_of(input) != SIDE_INPUTS;
}

/* The model is told that the frame is the picture. Its boxes then return to the picture as any others do. */
static dia_status fill_side_input(dia_vision_session *self, size_t index, const int64_t size[2], dia_error *error) {
    const dia_tensor_info *info = dia_model_input(self->model, index);
    side_input kind = kind_of(info);
    int rank = kind == PIXEL_MASK ? 3 : info->rank == 1 ? 1 : 2;
    dia_tensor tensor = {dia_arena_alloc(&self->arena, 2, sizeof(double)),
                         info->dtype,
                         rank,
                         {dia_max(self->image->lead->batch, 1), size[DIA_Y], size[DIA_X]}};
    if (!tensor.data)
        return dia_fail_memory(error);
    for (int axis = 1; kind == PIXEL_MASK && info->rank == rank && axis < rank; axis++)
        tensor.shape[axis] = info->shape[axis] == DIA_FREE ? tensor.shape[axis] : info->shape[axis];
    if (kind != PIXEL_MASK) {
        tensor.shape[rank - 1] = 2;
        tensor.strides[rank - 1] = 1;
    }
    for (int i = 0; i < 2; i++) /* RT-DETR takes the width first, and Paddle's models the height. */
        dia_set_int(&tensor, i, kind == ORIGINAL_SIZES ? size[1 - i] : kind == SHAPE ? size[i] : 1);
    self->is_told_size |= kind != PIXEL_MASK;
    return dia_tiler_set_tensor(&self->image->tiler, index, &tensor, error);
}

static dia_status plan_size(dia_vision_session *self, const int64_t size[2], dia_error *error) {
    for (size_t i = 0; i < self->image->input_count; i++)
        if (!self->is_bound[i] && dia_vision_fills_input(dia_model_input(self->model, i)))
            DIA_TRY(fill_side_input(self, i, size, error));
    return dia_plan_size(self->image, size, error);
}

/* A model that diabolo has tuned learned with the fit that it records, or else on stretched pictures. */
static dia_image_fit choose_fit(const dia_vision_session *self) {
    const dia_export *exported = &self->exported;
    if (self->image->options.fit != DIA_FIT_AUTO)
        return self->image->options.fit;
    if (exported->task == DIA_TASK_CLASSES)
        return dia_model_metadata(self->model, "diabolo.classes") ? DIA_FIT_RESIZE : DIA_FIT_CROP;
    return exported->task == DIA_TASK_BOXES && !exported->is_detr ? DIA_FIT_LETTERBOX : DIA_FIT_RESIZE;
}

/* An export of free size takes the size that it learned at, and a letterbox only as much of that as its stride needs.
 */
static dia_status choose_size(const dia_vision_session *self, dia_image_fit fit, int64_t size[2], dia_error *error) {
    const dia_export *exported = &self->exported;
    dia_proportional_size(self->image, size);
    if (!dia_is_all_free(self->image))
        return DIA_OK;
    bool is_yolo = exported->task == DIA_TASK_BOXES;
    if (!exported->size[DIA_Y] && !is_yolo)
        return dia_centres(fit) ? dia_fail(error, DIA_ERROR_ARGUMENT,
                                           "`fit` cannot take effect: the model takes any size: give `input_size` too")
                                : DIA_OK;
    for (int axis = 0; axis < 2; axis++)
        size[axis] = exported->size[axis] ? exported->size[axis] : 640;
    dia_region inner = dia_fitted_region(self->image->lead->picture.shape, size, fit);
    for (int axis = 0; is_yolo && axis < 2; axis++)
        size[axis] = dia_round_up(fit == DIA_FIT_LETTERBOX ? inner.whole[axis] : size[axis], exported->stride);
    return DIA_OK;
}

dia_status dia_plan_frame(dia_vision_session *self, dia_error *error) {
    dia_image_session *image = self->image;
    self->is_told_size = false;
    DIA_TRY(dia_select_requested(image, error));
    DIA_TRY(dia_describe_pictures(image, error));
    dia_image_fit fit = choose_fit(self);
    if (fit == DIA_FIT_TILE)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "classes and boxes come from one run on the whole picture, so `fit` cannot be tile");
    int64_t size[2];
    DIA_TRY(choose_size(self, fit, size, error));
    dia_status status = plan_size(self, size, error);
    bool is_free = dia_is_free(image, DIA_Y) || dia_is_free(image, DIA_X);
    if (status == DIA_ERROR_SHAPE && is_free) {
        DIA_TRY(dia_find_tile_geometry(&image->tiler, size, error));
        DIA_TRY(dia_accept_size(&image->tiler, size, error));
        status = plan_size(self, size, error);
    }
    if (status == DIA_ERROR_LIMIT && is_free)
        dia_error_prefix(error, "the picture is too large for one run: give `input_size`");
    self->frame = dia_fitted_region(image->lead->picture.shape, size, fit);
    self->frame.is_aliased |= self->exported.is_detr;
    return status;
}

dia_status dia_run_frame(dia_vision_session *self, const dia_tensor *stand_in, dia_error *error) {
    dia_image_session *image = self->image;
    DIA_TRY(dia_plan_frame(self, error));
    image->tiler.runs_done = 0;
    image->tiler.run_count = 1;
    dia_status status = stand_in ? DIA_OK : dia_survey_inputs(image, error);
    if (status == DIA_OK)
        status = dia_cover_inputs(image, error);
    if (status == DIA_OK)
        status = dia_run_region(image, &self->frame, stand_in, error);
    dia_uncover_inputs(image);
    return status;
}
