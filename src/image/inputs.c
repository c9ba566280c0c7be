#include "base/memory.h"
#include "image/metadata.h"
#include "image/session.h"

#include <inttypes.h>

static int rank_of(const dia_image_input *input) {
    return input->info->rank == DIA_FREE ? 4 : input->info->rank;
}

static int64_t declared(const dia_image_input *input, int model_axis) {
    return input->info->rank == DIA_FREE ? DIA_FREE : input->info->shape[model_axis];
}

/* One example without data. A fixed batch repeats it. */
static dia_tensor tensor_for(const dia_image_input *input, const int64_t size[2]) {
    int rank = rank_of(input);
    int64_t shape[4] = {1};
    for (int axis = 0; axis < 3; axis++)
        shape[dia_model_axis(rank, input->layout, axis)] = axis == DIA_C ? input->channels : size[axis];
    dia_tensor tensor = dia_tensor_dense(input->info->dtype, rank, shape, NULL);
    if (input->batch > 1) {
        tensor.shape[0] = input->batch;
        tensor.strides[0] = 0;
    }
    return tensor;
}

static bool accepts(dia_image_session *self, const dia_image_input *input, int64_t height, int64_t width) {
    dia_tensor tensor = tensor_for(input, (int64_t[]){height, width});
    return dia_session_set_input(self->session, input->info->name, &tensor, NULL) == DIA_OK;
}

/* A model that was loaded with free_shapes takes other sizes than those it declares. */
static void find_fixed_sizes(dia_image_session *self, dia_image_input *input) {
    for (int axis = 0; axis < 2; axis++)
        input->fixed[axis] = declared(input, dia_model_axis(rank_of(input), input->layout, axis));
    if (accepts(self, input, input->fixed[DIA_Y] == 1 ? 2 : 1, input->fixed[DIA_X] == 1 ? 2 : 1))
        input->fixed[DIA_Y] = input->fixed[DIA_X] = DIA_FREE;
}

/* The file leaves the channels free, so the layers must say what they take. */
static void find_channels(dia_image_session *self, dia_image_input *input) {
    int recorded = dia_recorded_channels(self->model);
    if (dia_has_bands(input)) {
        input->channels = input->picture.shape[DIA_C];
        return;
    }
    const int64_t counts[] = {recorded ? recorded : 3, recorded == 1 ? 3 : 1, recorded == 4 ? 3 : 4};
    dia_image_input guess = *input;
    guess.channels = rank_of(input) == 3 ? 1 : counts[0];
    int layouts = self->options.layout == DIA_LAYOUT_AUTO ? 2 : 1;
    for (int i = 0; rank_of(input) == 4 && i < layouts * DIA_COUNT_OF(counts); i++) {
        input->layout = i < DIA_COUNT_OF(counts) ? guess.layout : DIA_LAYOUT_LAST;
        input->channels = counts[i % DIA_COUNT_OF(counts)];
        find_fixed_sizes(self, input);
        int64_t size[2];
        for (int axis = 0; axis < 2; axis++)
            size[axis] = input->fixed[axis] == DIA_FREE ? DIA_USUAL_SIDE : input->fixed[axis];
        dia_status status =
            accepts(self, input, size[DIA_Y], size[DIA_X]) ? dia_session_plan(self->session, NULL) : DIA_ERROR_SHAPE;
        if (status == DIA_OK || status == DIA_ERROR_LIMIT)
            return;
    }
    *input = guess;
}

/* From here on, a model of free size is treated as if the options' size were its own. */
static dia_status impose_size(const dia_image_session *self, dia_image_input *input, dia_error *error) {
    const int64_t *size = self->options.input_size;
    for (int axis = 0; axis < 2; axis++)
        if (input->fixed[axis] != DIA_FREE && input->fixed[axis] != size[axis])
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "the size is %" PRId64 "x%" PRId64 ", and input \"%s\" takes only a %s of %" PRId64
                            " without `free_shapes`",
                            size[DIA_X], size[DIA_Y], input->info->name, axis == DIA_Y ? "height" : "width",
                            input->fixed[axis]);
    input->fixed[DIA_Y] = size[DIA_Y];
    input->fixed[DIA_X] = size[DIA_X];
    return DIA_OK;
}

dia_status dia_describe_input(dia_image_session *self, dia_image_input *input, dia_error *error) {
    const dia_tensor_info *info = input->info;
    int rank = rank_of(input);
    if (rank != 3 && rank != 4)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has rank %d, and a picture needs 3 or 4", info->name,
                        rank);
    int64_t shape[4];
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = declared(input, axis);
        is_empty = is_empty || shape[axis] == 0;
    }
    input->layout = dia_guess_layout(rank, shape, self->options.layout);
    int64_t given = input->picture.shape[DIA_C];
    if (self->options.layout == DIA_LAYOUT_AUTO && !dia_is_channel_count(given) &&
        (shape[rank - 3] == given || shape[rank - 1] == given))
        input->layout = shape[rank - 3] == given ? DIA_LAYOUT_FIRST : DIA_LAYOUT_LAST;
    input->batch = rank == 4 ? shape[0] : 1;
    int64_t channels = shape[dia_model_axis(rank, input->layout, DIA_C)];
    if (is_empty || (channels != DIA_FREE && channels != given && !dia_is_channel_count(channels)))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "input \"%s\" has shape %s, and a picture needs 1, 3 or 4 channels, or its own %" PRId64,
                        info->name, dia_list_text(shape, rank).text, given);
    input->channels = channels;
    if (channels == DIA_FREE)
        find_channels(self, input);
    find_fixed_sizes(self, input);
    if (rank == 3 && input->fixed[DIA_Y] == 1 && input->picture.shape[DIA_Y] > 1) {
        input->channels = 0;
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, which is for a sound and not for a picture",
                        info->name, dia_list_text(shape, rank).text);
    }
    dia_status status = input == self->lead ? dia_check_pixel_format(self->model, input->channels, error) : DIA_OK;
    if (status == DIA_OK && input == self->lead && dia_has_size(self))
        status = impose_size(self, input, error);
    if (status != DIA_OK)
        input->channels = 0;
    return status;
}

/* A further picture with a fixed size of its own, such as a style to imitate, goes in whole. */
static dia_region region_for(const dia_image_session *self, const dia_image_input *input, const dia_region *region) {
    dia_region own = *region;
    for (int axis = 0; axis < 2; axis++)
        if (input->fixed[axis] != DIA_FREE && input->fixed[axis] != self->lead->fixed[axis]) {
            own.whole[axis] = own.size[axis] = input->fixed[axis];
            own.start[axis] = 0;
        }
    return own;
}

void dia_inform_tiler(dia_image_session *self) {
    for (dia_image_input *input = self->inputs; input < self->inputs + self->input_count; input++) {
        if (!input->picture.rank)
            continue;
        dia_region own = region_for(self, input, &(dia_region){0});
        dia_tensor like = tensor_for(input, own.size);
        int axes[DIA_TILE_AXES] = {0};
        for (int axis = 0; axis < 2; axis++) {
            axes[axis] = own.size[axis] ? DIA_NO_AXIS : dia_model_axis(like.rank, input->layout, axis);
            self->tiler.fixed[axis] = self->lead->fixed[axis];
        }
        dia_tiler_set_tiled(&self->tiler, (size_t)(input - self->inputs), &like, axes);
    }
}

dia_status dia_plan_size(dia_image_session *self, const int64_t size[2], dia_error *error) {
    dia_region region = dia_whole_region(size);
    DIA_TRY(dia_session_select_outputs(self->session, self->selects ? self->tiler.names : NULL, self->request_count,
                                       error));
    for (dia_image_input *input = self->inputs; input < self->inputs + self->input_count; input++)
        if (input->picture.rank) {
            dia_region own = region_for(self, input, &region);
            input->bound = tensor_for(input, own.size);
            DIA_TRY(dia_tiler_bind(&self->tiler, (size_t)(input - self->inputs), &input->bound, error));
        }
    return dia_session_plan(self->session, error);
}

/* A mean or a std in levels would leave pixels of 0 to 1 nearly constant. A model that records them learned so. */
static dia_status check_units(const dia_image_session *self, const dia_image_input *input, dia_error *error) {
    const dia_image_options *options = &self->options;
    bool has_usual_scale = options->scale == 1.0 / 255 && !options->has_scale && !options->raw;
    if (!has_usual_scale || !dia_holds_levels(input->picture.dtype) ||
        ((options->mean[0] < 16 || dia_model_metadata(self->model, DIA_KEY_PREFIX "mean")) &&
         (options->std[0] < 16 || dia_model_metadata(self->model, DIA_KEY_PREFIX "std"))))
        return DIA_OK;
    return dia_fail(
        error, DIA_ERROR_ARGUMENT,
        "a mean of %g and a std of %g suit pixels from 0 to 255, but they run from 0 to 1: give `scale = 1`",
        options->mean[0], options->std[0]);
}

static dia_status fill(dia_image_session *self, dia_image_input *input, const dia_tensor *stand_in,
                       const dia_region *region, dia_error *error) {
    DIA_TRY(check_units(self, input, error));
    dia_tensor values = dia_first_example(&input->bound, input->layout);
    DIA_TRY(dia_grow(self->options.allocator, &input->buffer, dia_tensor_bytes(&values), error));
    values.data = input->bound.data = input->buffer.data;
    dia_region own = region_for(self, input, region), rows = own;
    int64_t most = stand_in ? own.size[DIA_Y] : dia_rows_at_once(input, &own);
    for (int64_t y = 0; y < own.size[DIA_Y]; y += most) {
        rows.start[DIA_Y] = own.start[DIA_Y] + y;
        rows.size[DIA_Y] = dia_min(most, own.size[DIA_Y] - y);
        dia_resized_crop crop = {stand_in ? *stand_in : values, rows};
        if (!stand_in)
            DIA_TRY(dia_fetch(self, input, &rows, &crop, error));
        dia_tensor part = dia_cropped(&values, (int64_t[]){y, 0}, rows.size);
        DIA_TRY(dia_read_region(&part, &crop.tensor, &crop.region, &self->options, dia_pool_of(self), error));
    }
    return dia_tiler_bind(&self->tiler, (size_t)(input - self->inputs), &input->bound, error);
}

dia_status dia_show_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                           dia_error *error) {
    DIA_TRY(dia_plan_size(self, region->size, error));
    for (dia_image_input *input = self->inputs; input < self->inputs + self->input_count; input++)
        if (input->picture.rank)
            DIA_TRY(fill(self, input, stand_in, region, error));
    return DIA_OK;
}

dia_status dia_run_region(dia_image_session *self, const dia_region *region, const dia_tensor *stand_in,
                          dia_error *error) {
    DIA_TRY(dia_show_region(self, region, stand_in, error));
    return dia_session_run(self->session, error);
}
