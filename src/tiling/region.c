#include "tiling/region.h"

#include "base/options.h"
#include "tensor/view.h"

void dia_region_source_init(dia_region_source *source, size_t size) {
    dia_options_init(source, size, &(dia_region_source){0}, sizeof *source);
}

void dia_region_sink_init(dia_region_sink *sink, size_t size) {
    dia_options_init(sink, size, &(dia_region_sink){0}, sizeof *sink);
}

dia_status dia_read_source(dia_region_source *own, const dia_region_source *given, dia_error *error) {
    dia_region_source_init(own, sizeof *own);
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_region_source", error));
    if (own->tensor.data)
        return dia_check_argument(&own->tensor, "source", error);
    if (!own->read)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the source has neither data nor a function that reads it");
    own->tensor = dia_tensor_dense(own->tensor.dtype, own->tensor.rank, own->tensor.shape, NULL);
    return dia_tensor_check(&own->tensor, error);
}

dia_status dia_read_sink(dia_region_sink *own, const dia_region_sink *given, dia_error *error) {
    dia_region_sink copy = {0};
    DIA_TRY(dia_options_read(&copy, sizeof copy, given, "dia_region_sink", error));
    if (given && (!copy.begin || !copy.write))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the sink needs both of its functions");
    *own = copy;
    return DIA_OK;
}

/* A callback always has an error to write to. */
static dia_status passed_on(dia_status status, const dia_error *cause, dia_error *error) {
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause->message);
}

static dia_status find_box(const dia_tensor *whole, const int64_t *start, const int64_t *shape,
                           const dia_allocator *allocator, dia_reserve *buffer, dia_tensor *box, dia_error *error) {
    *box = whole->data ? *whole : dia_tensor_dense(whole->dtype, whole->rank, shape, NULL);
    for (int axis = 0; whole->data && axis < whole->rank; axis++)
        dia_narrow(box, axis, start[axis], shape[axis], 1);
    if (whole->data)
        return DIA_OK;
    DIA_TRY(dia_grow(allocator, buffer, dia_tensor_bytes(box), error));
    box->data = buffer->data;
    return DIA_OK;
}

dia_status dia_source_box(const dia_region_source *source, const int64_t *start, const int64_t *shape,
                          const dia_allocator *allocator, dia_reserve *buffer, dia_tensor *box, dia_error *error) {
    DIA_TRY(find_box(&source->tensor, start, shape, allocator, buffer, box, error));
    dia_error cause = {.message = "the source failed"};
    return source->tensor.data ? DIA_OK : passed_on(source->read(source->user, start, box, &cause), &cause, error);
}

dia_status dia_canvas_begin(dia_canvas *self, const dia_allocator *allocator, dia_error *error) {
    dia_tensor *whole = &self->result.tensor;
    DIA_TRY(dia_tensor_check(whole, error));
    dia_error cause = {.message = "the sink failed"};
    if (self->sink.write)
        return passed_on(self->sink.begin(self->sink.user, &self->result, &cause), &cause, error);
    if (!(whole->data = dia_alloc(allocator, dia_tensor_bytes(whole))))
        return dia_fail(error, DIA_ERROR_MEMORY, "out of memory: a result of shape %s needs %zu MiB",
                        dia_shape_of(whole).text, (dia_tensor_bytes(whole) >> 20) + 1);
    return DIA_OK;
}

dia_status dia_canvas_open(dia_canvas *self, const int64_t *start, const int64_t *shape, const dia_allocator *allocator,
                           dia_tensor *box, dia_error *error) {
    return find_box(&self->result.tensor, start, shape, allocator, &self->buffer, box, error);
}

dia_status dia_canvas_close(const dia_canvas *self, const int64_t *start, const dia_tensor *box, dia_error *error) {
    dia_error cause = {.message = "the sink failed"};
    return self->sink.write ? passed_on(self->sink.write(self->sink.user, start, box, &cause), &cause, error) : DIA_OK;
}

dia_status dia_canvas_put(dia_canvas *self, const int64_t *start, const dia_tensor *values,
                          const dia_allocator *allocator, dia_error *error) {
    dia_tensor box = *values;
    if (!dia_tensor_count(values))
        return DIA_OK;
    if (!self->sink.write || values->dtype != self->result.tensor.dtype) {
        DIA_TRY(dia_canvas_open(self, start, values->shape, allocator, &box, error));
        dia_convert(&box, values);
    }
    return dia_canvas_close(self, start, &box, error);
}

void dia_canvas_clear(dia_canvas *self) {
    dia_free(self->result.tensor.data);
    dia_free(self->buffer.data);
    *self = (dia_canvas){.sink = self->sink};
}
