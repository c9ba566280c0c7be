/* What becomes of an output: its values, or the best class of each voxel. */
#include "image/color.h"
#include "image/mask_values.h"
#include "image/matte.h"
#include "image/metadata.h"
#include "volume/session.h"

#include <inttypes.h>

/* Whether several channels depict the input, as those of a model that enlarges or that gives colour from colour do. */
static bool depicts(const dia_volume_session *self, size_t index, dia_ending ending) {
    const dia_tile_output *output = &self->tiler.outputs[index];
    int64_t channels = self->requests[index].channels;
    bool enlarges = output->mappings[0].up > output->mappings[0].down;
    return channels == dia_size_along(&self->lead->source.tensor, self->lead->own.channel) &&
           ending != DIA_ENDS_IN_SOFTMAX && (enlarges || (self->tiler.rank == 2 && channels == 3));
}

static dia_status find_classes(dia_volume_session *self, size_t index, dia_arena *arena, dia_error *error) {
    const dia_tiler *tiler = &self->tiler;
    const dia_image_options *options = &self->options;
    dia_volume_request *request = &self->requests[index];
    dia_ending ending = dia_ending_of(tiler->model, tiler->outputs[index].index);
    dia_mask_table table;
    DIA_TRY(dia_recorded_mask_values(arena, tiler->model, tiler->names[index], &table, error));
    bool is_segmenter = options->palette || table.count, is_drawn = options->clip || options->denormalize;
    bool has_scores = request->channels > 1 ? is_segmenter || !(is_drawn || depicts(self, index, ending))
                                            : is_segmenter && dia_is_float(tiler->outputs[index].like.dtype);
    if (options->values || !has_scores)
        return DIA_OK;
    int64_t classes = dia_max(request->channels, 2);
    if (!(request->levels = dia_alloc(options->allocator, (size_t)classes * sizeof *request->levels)))
        return dia_fail_memory(error);
    request->threshold = ending == DIA_ENDS_IN_SIGMOID ? 0.5 : 0;
    bool has_levels = dia_mask_class_count(&table) <= classes;
    for (int i = 0; i < table.count; i++)
        has_levels &= !dia_is_color(table.entries[i].value);
    for (int64_t label = 0; label < classes; label++) {
        const dia_mask_entry *entry = has_levels ? dia_find_mask_label(&table, label) : NULL;
        request->levels[label] = entry ? dia_clamp(entry->value, 0, INT32_MAX) : label;
    }
    return DIA_OK;
}

dia_status dia_describe_voxels(dia_volume_session *self, size_t index, dia_error *error) {
    const dia_tiler *tiler = &self->tiler;
    const dia_tile_output *output = &tiler->outputs[index];
    dia_volume_request *request = &self->requests[index];
    const dia_tensor *like = &output->like, *fed = &tiler->inputs[self->lead - self->inputs].tensor;
    dia_free(request->levels);
    request->levels = NULL;
    if (like->rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE, "data decides the shape of output \"%s\", so windows cannot be joined",
                        tiler->names[index]);
    dia_volume_axes *given = &request->given;
    *given = (dia_volume_axes){tiler->rank, .channel = DIA_NO_AXIS, .item = DIA_NO_AXIS};
    unsigned spatial = 0;
    for (int axis = 0; output->follows && axis < tiler->rank; axis++)
        spatial |= 1U << (given->spatial[axis] = output->mappings[axis].axis);
    bool suits = output->follows && !(output->is_guessed && tiler->rank == 1); /* That may be a row of features. */
    for (int axis = 0; suits && axis < like->rank; axis++) {
        if (spatial >> axis & 1)
            continue;
        if (!axis && like->shape[0] == dia_size_along(fed, self->lead->taken.item)) {
            given->item = 0;
        } else if (like->shape[axis] > 1) {
            suits = given->channel == DIA_NO_AXIS || request->form == DIA_VOLUME_VALUES;
            given->channel = axis;
        }
    }
    if (!suits || (request->form == DIA_VOLUME_VALUES && dia_item_count(self) > 1 && given->item == DIA_NO_AXIS))
        return dia_fail(
            error, DIA_ERROR_SHAPE,
            "output \"%s\" has shape %s, which does not follow the input's size, so windows cannot be joined",
            tiler->names[index], dia_shape_of(like).text);
    request->channels = dia_size_along(like, given->channel);
    request->score_kind = DIA_SCORES_UNKNOWN;
    request->is_soft = request->form == DIA_VOLUME_VOXELS && self->options.class_number != DIA_NO_CLASS;
    if (request->is_soft)
        return dia_is_float(like->dtype)
                   ? dia_check_class(request->channels, &self->options, error)
                   : dia_fail(error, DIA_ERROR_TYPE,
                              "output \"%s\" holds integers, which are no scores of classes: leave out `class_number`",
                              tiler->names[index]);
    dia_arena arena = dia_arena_make(self->options.allocator);
    dia_status status = request->form == DIA_VOLUME_VOXELS ? find_classes(self, index, &arena, error) : DIA_OK;
    dia_arena_clear(&arena);
    return status;
}

static bool rescales(const dia_image_options *options) {
    dia_image_options rules = dia_unclipped_rules(options, true);
    return rules.logits || rules.denormalize || rules.out_scale != 1 || rules.out_offset != 0;
}

static dia_dtype type_of_voxels(const dia_volume_session *self, dia_volume_request *request, dia_dtype given) {
    dia_image_result *result = &request->canvas.result;
    int64_t highest = 0, classes = dia_max(request->channels, 2);
    bool are_numbers = true;
    for (int64_t label = 0; request->levels && label < classes; label++) {
        highest = dia_max(highest, request->levels[label]);
        are_numbers &= request->levels[label] == label;
    }
    result->classes = request->levels && are_numbers ? classes : 0;
    result->is_matte = request->is_soft;
    result->is_mask = request->levels || request->is_soft || given == DIA_I64 || given == DIA_I32 || given == DIA_BOOL;
    result->is_multiband = !request->levels && !request->is_soft && request->channels > 1 && request->channels != 3;
    if (request->levels)
        return highest > UINT16_MAX ? DIA_I32 : highest > UINT8_MAX ? DIA_U16 : DIA_U8;
    if (dia_is_float(given) || rescales(&self->options))
        return DIA_F32;
    return given == DIA_BOOL ? DIA_U8 : given == DIA_I64 ? DIA_I32 : given; /* Few programs read 64-bit volumes. */
}

dia_status dia_begin_voxels(dia_volume_session *self, size_t index, dia_error *error) {
    const dia_tile_output *output = &self->tiler.outputs[index];
    const dia_volume_axes *own = &self->lead->own;
    dia_volume_request *request = &self->requests[index];
    dia_volume_axes *made = &request->made;
    dia_tensor like = output->like;
    *made = request->given;
    if (request->form == DIA_VOLUME_VOXELS) {
        like.dtype = type_of_voxels(self, request, like.dtype);
        like.rank = made->rank + 1 + (own->item != DIA_NO_AXIS);
        made->channel = like.rank - 1;
        made->item = own->item == DIA_NO_AXIS ? DIA_NO_AXIS : 0;
        for (int axis = 0; axis < made->rank; axis++) {
            bool is_after = own->item != DIA_NO_AXIS && own->spatial[axis] > own->item;
            made->spatial[axis] = axis + is_after;
            made->item += own->item != DIA_NO_AXIS && !is_after;
        }
        like.shape[made->channel] = request->levels || request->is_soft ? 1 : request->channels;
    }
    for (int axis = 0; axis < made->rank; axis++)
        like.shape[made->spatial[axis]] = output->size[axis];
    if (made->item != DIA_NO_AXIS)
        like.shape[made->item] = dia_item_count(self);
    request->canvas.result.tensor = dia_tensor_dense(like.dtype, like.rank, like.shape, NULL);
    return dia_canvas_begin(&request->canvas, self->options.allocator, error);
}

static double value_at(const dia_tensor *values, int64_t at) {
    return values->dtype == DIA_F32 ? ((const float *)values->data)[at] : dia_get_real(values, at);
}

/* Both have the result's axes. False if a score is NaN. */
static bool number_classes(const dia_volume_request *request, const dia_tensor *box, const dia_tensor *scores) {
    int along = box->rank - 2;
    int64_t index[DIA_MAX_RANK] = {0}, step = scores->strides[along + 1];
    bool has_nan = false;
    do {
        int64_t to = dia_offset_of(index, box->strides, along), from = dia_offset_of(index, scores->strides, along);
        for (int64_t i = 0; i < box->shape[along]; i++, to += box->strides[along], from += scores->strides[along]) {
            double most = value_at(scores, from);
            int64_t best = request->channels == 1 && most > request->threshold;
            has_nan |= isnan(most);
            for (int64_t c = 1; c < request->channels; c++) {
                double score = value_at(scores, from + c * step);
                has_nan |= isnan(score);
                best = score > most ? c : best;
                most = score > most ? score : most;
            }
            if (box->dtype == DIA_U8)
                ((uint8_t *)box->data)[to] = (uint8_t)request->levels[best];
            else
                dia_set_int(box, to, request->levels[best]);
        }
    } while (dia_next_index(index, box->shape, along));
    return !has_nan;
}

/* Likewise. The first row of scores tells what the model's last nodes leave in doubt. */
static void weigh_class(const dia_volume_session *self, size_t index, const dia_tensor *box, const dia_tensor *scores) {
    dia_volume_request *request = &self->requests[index];
    int last = box->rank - 1;
    int64_t place[DIA_MAX_RANK] = {0}, step = scores->strides[last], wanted = self->options.class_number;
    dia_tensor row = {scores->data,
                      scores->dtype,
                      3,
                      {1, scores->shape[last - 1], request->channels},
                      {0, scores->strides[last - 1], step}};
    if (request->score_kind == DIA_SCORES_UNKNOWN)
        request->score_kind =
            dia_find_score_kind(self->tiler.model, self->tiler.outputs[index].index, &row, self->options.logits);
    bool is_single = request->channels == 1;
    do {
        int64_t at = dia_offset_of(place, scores->strides, last);
        double probability = value_at(scores, at + (is_single ? 0 : wanted * step)), sum = 0;
        for (int64_t c = 0; request->score_kind == DIA_SCORES_SOFTMAX && c < request->channels; c++)
            sum += exp(value_at(scores, at + c * step) - probability);
        probability = request->score_kind == DIA_SCORES_SOFTMAX   ? 1 / sum
                      : request->score_kind == DIA_SCORES_SIGMOID ? 1 / (1 + exp(-probability))
                                                                  : probability;
        ((float *)box->data)[dia_offset_of(place, box->strides, last)] =
            (float)(is_single && !wanted ? 1 - probability : probability);
    } while (dia_next_index(place, box->shape, last));
}

static void rescale(const dia_tensor *box, const dia_tensor *values, int channel_axis, const dia_image_options *rules) {
    int64_t index[DIA_MAX_RANK] = {0};
    bool is_logit = rules->logits && dia_size_along(box, channel_axis) == 1;
    do {
        double value = value_at(values, dia_offset_of(index, values->strides, values->rank));
        value =
            is_logit ? 1 / (1 + exp(-value)) : dia_level_of(value, channel_axis < 0 ? 0 : index[channel_axis], rules);
        dia_set_real(box, dia_offset_of(index, box->strides, box->rank), value);
    } while (dia_next_index(index, box->shape, box->rank));
}

dia_status dia_take_voxels(void *session, size_t index, const int64_t *start, const dia_tensor *values,
                           dia_error *error) {
    dia_volume_session *self = session;
    dia_volume_request *request = &self->requests[index];
    const dia_volume_axes *given = &request->given, *made = &request->made;
    const dia_allocator *allocator = self->options.allocator;
    dia_tensor part = *values, box;
    int64_t corner[DIA_MAX_RANK] = {0};
    if (request->form == DIA_VOLUME_VOXELS) {
        part.rank = made->channel + 1;
        part.shape[made->channel] = request->channels;
        part.strides[made->channel] = dia_step_along(values, given->channel);
    }
    for (int axis = 0; axis < made->rank; axis++) {
        part.shape[made->spatial[axis]] = values->shape[given->spatial[axis]];
        part.strides[made->spatial[axis]] = values->strides[given->spatial[axis]];
        corner[made->spatial[axis]] = start[axis];
    }
    if (made->item != DIA_NO_AXIS) {
        part.shape[made->item] = 1;
        corner[made->item] = self->item;
    }
    /* Values change only where they are to be in the units of a raw input. */
    bool changes = request->form == DIA_VOLUME_VOXELS ? request->levels || request->is_soft || rescales(&self->options)
                                                      : self->options.raw && self->options.denormalize;
    if (!changes)
        return dia_canvas_put(&request->canvas, corner, &part, allocator, error);
    dia_tensor like = part;
    if (request->levels || request->is_soft)
        like.shape[made->channel] = 1;
    DIA_TRY(dia_canvas_open(&request->canvas, corner, like.shape, allocator, &box, error));
    dia_image_options rules = dia_unclipped_rules(&self->options, true);
    if (request->is_soft)
        weigh_class(self, index, &box, &part);
    else if (!request->levels)
        rescale(&box, &part, made->channel, &rules);
    else if (!number_classes(request, &box, &part))
        return dia_fail(error, DIA_ERROR_NUMERIC, "output \"%s\" holds NaN, which scores no class: ask for its values",
                        self->tiler.names[index]);
    return dia_canvas_close(&request->canvas, corner, &box, error);
}
