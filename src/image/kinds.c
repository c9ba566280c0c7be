/* Which outputs are pictures, and which are maps of something else, such as scores or depth. */
#include "image/metadata.h"
#include "image/session.h"

enum { PATTERN_SIDE = 96, LEAST_PATTERN_SIDE = 12 };

/* The output's scaling in the latest plan, also for a model whose sizes follow no rule. */
static dia_scaling scaling_of(const dia_image_session *self, const dia_image_request *request, int axis) {
    if (self->geometry.period)
        return request->scaling[axis];
    dia_tensor input = dia_first_example(&self->lead->bound, self->lead->layout);
    return (dia_scaling){dia_values_of(self, request).shape[axis], input.shape[axis]};
}

/* The shapes tell for all but one channel, and four channels from four: a denoiser and a segmenter look alike. */
static dia_output_kind kind_by_shape(const dia_image_session *self, const dia_image_request *request) {
    const dia_image_options *options = &self->options;
    int64_t channels = request->channels, taken = self->lead->channels;
    dia_ending ending = dia_ending_of(self->model, request->output);
    if (dia_is_matte(self, request))
        return DIA_KIND_MAP;
    if (channels == 4 && options->rgba && !options->palette)
        return DIA_KIND_PICTURE;
    bool is_segmenter = channels != 3 && dia_model_metadata(self->model, "diabolo.mask_values");
    if (is_segmenter || ending == DIA_ENDS_IN_SOFTMAX || (channels == 1 ? options->logits : options->palette))
        return DIA_KIND_MAP;
    if (channels == taken && dia_has_bands(self->lead))
        return DIA_KIND_PICTURE;
    if (channels == 3 || (channels == 1 && (options->luma || (request->enlarges && ending != DIA_ENDS_IN_SIGMOID))))
        return DIA_KIND_PICTURE;
    if (channels == 4 && dia_recorded_channels(self->model) == 4)
        return taken == 4 || taken == 3 ? DIA_KIND_PICTURE : DIA_KIND_MAP;
    return (channels == taken || channels == 1) && !request->shrinks && !dia_has_bands(self->lead) ? DIA_KIND_UNKNOWN
                                                                                                   : DIA_KIND_MAP;
}

static dia_status run_pattern(dia_image_session *self, const int64_t size[2], dia_error *error) {
    int64_t shown[2] = {size[DIA_Y], size[DIA_X]};
    dia_status status = self->geometry.period ? DIA_ERROR_LIMIT : DIA_OK;
    for (int64_t side = PATTERN_SIDE; status == DIA_ERROR_LIMIT && side >= LEAST_PATTERN_SIDE; side = side * 3 / 4) {
        shown[DIA_Y] = shown[DIA_X] = side + 2 * dia_max(dia_border(self, DIA_Y), dia_border(self, DIA_X));
        status = dia_grow_to_accepted(self, shown, error);
    }
    DIA_TRY(status);
    dia_tensor pattern = dia_test_pattern();
    dia_region region = dia_whole_region(shown);
    return dia_run_region(self, &region, &pattern, error);
}

/* Whether the pattern, which is of levels, can stand for the picture in judging a range. */
static bool keeps_levels(const dia_image_session *self) {
    return dia_holds_levels(self->lead->picture.dtype) && dia_result_type(self) != DIA_F32 &&
           !dia_has_bands(self->lead);
}

/* The pattern costs a run, which only an answer that changes the result is worth. */
static bool needs_pattern(const dia_image_session *self, const dia_image_request *request) {
    bool draws = request->form == DIA_FORM_PICTURE;
    if (request->kind == DIA_KIND_UNKNOWN) {
        bool decides_fit = self->options.fit == DIA_FIT_AUTO && !dia_has_size(self) && !dia_is_all_free(self);
        return draws || decides_fit || dia_has_hidden_colors(self);
    }
    dia_image_options rules = dia_rules_of(self, request);
    return draws && request->kind == DIA_KIND_PICTURE && keeps_levels(self) &&
           dia_assumes_range(request->channels, &rules);
}

static dia_status try_pattern(dia_image_session *self, const int64_t size[2], dia_error *error) {
    dia_status status = run_pattern(self, size, error);
    if (status == DIA_ERROR_MEMORY || status == DIA_ERROR_CANCELLED)
        return status;
    EACH_REQUEST (request, self) {
        if (request->kind != DIA_KIND_UNKNOWN && !needs_pattern(self, request))
            continue;
        /* A model that does not take the pattern may take the picture, which alone then shows the range. */
        if (status != DIA_OK && request->kind != DIA_KIND_UNKNOWN)
            continue;
        DIA_TRY(status);
        dia_tensor values = dia_values_of(self, request);
        DIA_TRY(dia_output_part(self, request, (int64_t[]){0, 0}, values.shape, &values, error));
        const dia_scaling scaling[2] = {scaling_of(self, request, DIA_Y), scaling_of(self, request, DIA_X)};
        if (request->kind == DIA_KIND_UNKNOWN)
            dia_judge_kind(self, request, scaling);
        if (request->form == DIA_FORM_PICTURE && keeps_levels(self))
            dia_judge_range(self, request, scaling);
    }
    return DIA_OK;
}

dia_status dia_find_kinds(dia_image_session *self, const int64_t size[2], dia_error *error) {
    bool is_open = false, is_needed = false;
    EACH_REQUEST (request, self) {
        is_open = is_open || request->kind == DIA_KIND_UNKNOWN || !self->geometry.period;
    }
    if (!is_open)
        return DIA_OK;
    if (!self->geometry.period)
        DIA_TRY(dia_find_layouts(self, size, error));
    EACH_REQUEST (request, self) {
        dia_scaling scaling = request->is_spatial ? scaling_of(self, request, DIA_X) : (dia_scaling){1, 1};
        request->enlarges = scaling.up > scaling.down && !dia_is_matte(self, request);
        request->shrinks = scaling.up < scaling.down && self->geometry.period;
        request->kind = request->is_spatial ? kind_by_shape(self, request) : DIA_KIND_MAP;
        request->binarizes = request->denormalizes = false;
        request->misfit = (dia_range){0};
        is_needed = is_needed || needs_pattern(self, request);
    }
    dia_status status = is_needed ? try_pattern(self, size, error) : DIA_OK;
    /* A run that was cancelled, or had no memory, has settled nothing. */
    EACH_REQUEST (request, self) {
        if (status != DIA_OK)
            request->kind = DIA_KIND_UNKNOWN;
    }
    return status;
}

void dia_settle_kind(const dia_image_session *self, dia_image_request *request) {
    request->enlarges = !request->is_cut && request->scaling[DIA_X].up > request->scaling[DIA_X].down;
    request->kind = kind_by_shape(self, request);
    if (request->kind == DIA_KIND_UNKNOWN)
        dia_judge_kind(self, request,
                       (dia_scaling[]){scaling_of(self, request, DIA_Y), scaling_of(self, request, DIA_X)});
}

dia_dtype dia_result_type(const dia_image_session *self) {
    const dia_image_options *options = &self->options;
    int depth = options->depth != DIA_DEPTH_AUTO ? options->depth : options->values ? 32 : 8;
    for (size_t i = 0; options->depth == DIA_DEPTH_AUTO && i < self->input_count; i++) {
        const dia_tensor *picture = &self->inputs[i].picture;
        if (picture->rank)
            depth = (int)dia_max(depth, picture->dtype == DIA_U8 ? 8 : picture->dtype == DIA_U16 ? 16 : 32);
    }
    return depth == 8 ? DIA_U8 : depth == 16 ? DIA_U16 : DIA_F32;
}

dia_image_options dia_rules_of(const dia_image_session *self, const dia_image_request *request) {
    dia_image_options rules = self->options;
    dia_dtype given = self->lead->picture.dtype, made = dia_result_type(self);
    bool is_picture = request->kind == DIA_KIND_PICTURE, is_stored = !dia_holds_levels(given);
    if (made == DIA_F32) {
        rules = dia_unclipped_rules(&rules, is_stored);
        rules.denormalize |=
            is_picture && is_stored && rules.out_scale == 1 && rules.out_offset == 0 && !rules.has_out_scale;
    }
    rules.luma = rules.luma || (is_picture && self->lead->channels == 1 && !rules.grey);
    rules.rgba = is_picture;
    rules.values |= is_picture || (self->options.depth == 32 && !rules.palette);
    rules.denormalize = rules.denormalize || request->denormalizes;
    rules.scale = dia_scale_for(&rules, is_stored);
    rules.has_scale = true;
    if (rules.raw && rules.denormalize && made == DIA_U16) /* Stored units are 257 to a level. */
        rules.scale *= 257;
    rules.linear = rules.linear && is_picture;
    rules.clip |= dia_is_matte(self, request) && !dia_scales_matte(&request->matte, request->channels, &rules);
    return rules;
}
