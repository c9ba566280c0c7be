#include "quantise/calibration.h"

#include "base/digest.h"
#include "base/memory.h"
#include "image/options.h"
#include "runtime/inputs.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

/* So many samples stay, however large they are. */
enum { FEWEST_SAMPLES = 8 };
static const size_t MOST_BYTES = (size_t)256 << 20;

static bool is_quantised(const char *op) {
    static const char *const MARKS[] = {"uantize", "QLinear", "QGemm", "QAttention", "Integer", "NBits"};
    for (int i = 0; i < DIA_COUNT_OF(MARKS); i++)
        if (strstr(op, MARKS[i]))
            return true;
    return false;
}

static dia_status set_up(dia_calibration *self, const dia_image_options *image, dia_error *error) {
    const dia_model *model = self->model;
    DIA_TRY(dia_check_supported(model, error));
    if (!self->input_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no input to calibrate on");
    for (int n = 0; n < model->file->node_count; n++)
        if (is_quantised(model->file->nodes[n].op))
            return dia_fail(
                error, DIA_ERROR_ARGUMENT,
                "the model is already quantised, as its %s shows: quantise the float model that it came from",
                model->file->nodes[n].op);
    for (int i = 0; i < self->input_count; i++)
        if (model->inputs[i].is_sequence)
            return dia_fail(error, DIA_ERROR_UNSUPPORTED, "input \"%s\" is a sequence, and examples hold only tensors",
                            model->inputs[i].name);
    DIA_TRY(dia_image_options_read(&self->image, image, error));
    if (!image)
        DIA_TRY(dia_image_options_read_model(&self->image, model, error));
    self->image.allocator = self->allocator;
    self->given = dia_alloc_zeroed(self->allocator, (size_t)self->input_count * sizeof *self->given);
    self->parts = dia_alloc_zeroed(self->allocator, (size_t)self->input_count * sizeof *self->parts);
    return self->given && self->parts ? DIA_OK : dia_fail_memory(error);
}

dia_calibration *dia_calibration_new(dia_model *model, const dia_image_options *image, dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the model is NULL");
        return NULL;
    }
    dia_calibration *self = dia_alloc_zeroed(model->options.allocator, sizeof *self);
    if (!self) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    self->model = model;
    self->allocator = model->options.allocator->allocate ? model->options.allocator : NULL;
    self->input_count = model->graph->input_count;
    if (set_up(self, image, error) == DIA_OK)
        return self;
    dia_calibration_free(self);
    return NULL;
}

void dia_calibration_free(dia_calibration *calibration) {
    if (!calibration)
        return;
    for (int i = 0; i < calibration->sample_count; i++)
        dia_free(calibration->samples[i]);
    dia_image_session_free(calibration->image_session);
    dia_volume_session_free(calibration->volume_session);
    dia_sound_session_free(calibration->sound_session);
    dia_free(calibration->given);
    dia_free(calibration->parts);
    dia_free(calibration);
}

/* A batch of fixed size is filled with copies. */
static dia_tensor with_batch(const dia_tensor *tensor, const dia_tensor_info *input) {
    if (tensor->rank + 1 != input->rank)
        return *tensor;
    dia_tensor batch = {tensor->data, tensor->dtype, input->rank, {dia_max(input->shape[0], 1)}};
    memcpy(batch.shape + 1, tensor->shape, (size_t)tensor->rank * sizeof(int64_t));
    memcpy(batch.strides + 1, tensor->strides, (size_t)tensor->rank * sizeof(int64_t));
    return batch;
}

static dia_status bind(dia_calibration *self, const char *name, dia_given_kind kind, const dia_tensor *view,
                       int sample_rate, dia_error *error) {
    if (!self)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the calibration is NULL");
    int index;
    DIA_TRY(dia_find_tensor(self->model->inputs, self->input_count, "input", name, &index, error));
    DIA_TRY(dia_check_argument(view, name, error));
    dia_tensor own = *view;
    if (kind == DIA_GIVEN_TENSOR) {
        own = with_batch(view, &self->model->inputs[index]);
        DIA_TRY(dia_check_input(self->model, index, &own, false, error));
    }
    dia_given *given = &self->given[index];
    *given = (dia_given){kind, own, sample_rate, given->low, given->high};
    return DIA_OK;
}

dia_status dia_calibration_set_tensor(dia_calibration *calibration, const char *name, const dia_tensor *tensor,
                                      dia_error *error) {
    return bind(calibration, name, DIA_GIVEN_TENSOR, tensor, 0, error);
}

dia_status dia_calibration_set_picture(dia_calibration *calibration, const char *name, const dia_tensor *picture,
                                       dia_error *error) {
    return bind(calibration, name, DIA_GIVEN_PICTURE, picture, 0, error);
}

dia_status dia_calibration_set_volume(dia_calibration *calibration, const char *name, const dia_tensor *volume,
                                      dia_error *error) {
    return bind(calibration, name, DIA_GIVEN_VOLUME, volume, 0, error);
}

dia_status dia_calibration_set_sound(dia_calibration *calibration, const char *name, const dia_tensor *sound,
                                     int sample_rate, dia_error *error) {
    return bind(calibration, name, DIA_GIVEN_SOUND, sound, sample_rate, error);
}

/* The first place whose sample does not come before this one. */
static int place_of(const dia_calibration *self, uint64_t example, int part) {
    int place = 0;
    while (place < self->sample_count && (self->samples[place]->part == part ? self->samples[place]->example < example
                                                                             : self->samples[place]->part < part))
        place++;
    return place;
}

bool dia_wants_sample(const dia_calibration *self, uint64_t example, int part) {
    int place = place_of(self, example, part);
    if (place == self->sample_count)
        return !self->is_full;
    return self->samples[place]->example != example || self->samples[place]->part != part;
}

static size_t aligned(size_t bytes) {
    return (size_t)dia_round_up((int64_t)bytes, DIA_ALIGNMENT);
}

dia_status dia_keep_sample(dia_calibration *self, uint64_t example, int part, dia_error *error) {
    size_t head = aligned(sizeof(dia_sample) + (size_t)self->input_count * sizeof(dia_tensor)), bytes = head;
    for (int i = 0; i < self->input_count; i++)
        bytes += aligned(dia_tensor_bytes(&self->parts[i]));
    dia_sample *sample = dia_alloc(self->allocator, bytes);
    if (!sample)
        return dia_fail_memory(error);
    *sample = (dia_sample){example, part, bytes};
    for (int i = 0; i < self->input_count; head += aligned(dia_tensor_bytes(&self->parts[i++]))) {
        const dia_tensor *from = &self->parts[i];
        sample->inputs[i] = dia_tensor_dense(from->dtype, from->rank, from->shape, (char *)sample + head);
        if (from->dtype)
            dia_convert(&sample->inputs[i], from);
    }
    int place = place_of(self, example, part);
    for (int i = self->sample_count++; i > place; i--)
        self->samples[i] = self->samples[i - 1];
    self->samples[place] = sample;
    self->bytes += bytes;
    while (self->sample_count > DIA_MOST_SAMPLES || (self->bytes > MOST_BYTES && self->sample_count > FEWEST_SAMPLES)) {
        self->bytes -= self->samples[--self->sample_count]->bytes;
        dia_free(self->samples[self->sample_count]);
        self->is_full = true;
    }
    return DIA_OK;
}

static dia_status digest_dense(const dia_tensor *dense, const char *name, uint64_t *digest, dia_error *error) {
    for (int64_t i = 0, count = dia_is_float(dense->dtype) ? dia_tensor_count(dense) : 0; i < count; i++) {
        double value = dense->dtype == DIA_F32 ? ((const float *)dense->data)[i] : dia_get_real(dense, i);
        if (!isfinite(value))
            return dia_fail(error, DIA_ERROR_NUMERIC, "input \"%s\" holds %s, so it cannot be calibrated on", name,
                            isnan(value) ? "a NaN" : "an infinity");
    }
    *digest = dia_digest_bytes(*digest, dense->shape, (size_t)dense->rank * sizeof(int64_t));
    *digest = dia_digest_bytes(*digest, dense->data, dia_tensor_bytes(dense));
    return DIA_OK;
}

/* Also checks that the values are finite. */
static dia_status digest_input(const dia_calibration *self, int index, uint64_t *digest, dia_error *error) {
    const dia_tensor *view = &self->given[index].view;
    const char *name = self->model->inputs[index].name;
    if (dia_is_dense(view, NULL))
        return digest_dense(view, name, digest, error);
    dia_tensor copy = dia_tensor_dense(view->dtype, view->rank, view->shape, NULL);
    if (!(copy.data = dia_alloc(self->allocator, dia_tensor_bytes(&copy))))
        return dia_fail_memory(error);
    dia_convert(&copy, view);
    dia_status status = digest_dense(&copy, name, digest, error);
    dia_free(copy.data);
    return status;
}

static dia_status add(dia_calibration *self, dia_error *error) {
    uint64_t example = 0;
    bool has[DIA_GIVEN_SOUND + 1] = {false};
    for (int i = 0; i < self->input_count; i++) {
        const dia_tensor_info *input = &self->model->inputs[i];
        has[self->given[i].kind] = true;
        self->parts[i] = self->given[i].view;
        if (self->given[i].kind)
            DIA_TRY(digest_input(self, i, &example, error));
        else if (!input->is_optional)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the example has nothing for input \"%s\"", input->name);
    }
    if (has[DIA_GIVEN_PICTURE] && has[DIA_GIVEN_SOUND])
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the example has a picture and a sound: give the sound as a tensor");
    if (has[DIA_GIVEN_VOLUME] && (has[DIA_GIVEN_PICTURE] || has[DIA_GIVEN_SOUND]))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "beside a volume, give a picture or a sound as a tensor");
    if (!dia_wants_sample(self, example, 0))
        return DIA_OK;
    return has[DIA_GIVEN_PICTURE]  ? dia_sample_pictures(self, example, error)
           : has[DIA_GIVEN_VOLUME] ? dia_sample_volumes(self, example, error)
           : has[DIA_GIVEN_SOUND]  ? dia_sample_sounds(self, example, error)
                                   : dia_keep_sample(self, example, 0, error);
}

dia_status dia_calibration_add(dia_calibration *calibration, dia_error *error) {
    if (!calibration)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the calibration is NULL");
    DIA_TRY(add(calibration, error));
    calibration->examples++;
    return DIA_OK;
}
