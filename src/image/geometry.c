#include "base/memory.h"
#include "image/session.h"

#include <inttypes.h>
#include <math.h>

/* A model that rounds sizes up mimics a shorter period for a few steps, but not for FAR_STEP of them. */
enum { FAR_STEP = 17, LONGEST_PERIOD = 128, MOST_GRAIN = 1 << 16, SMALLEST_BASE = 16 };

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : dia_max(a, 1);
}

static bool keeps_proportions(const dia_tensor *output, dia_image_layout layout, const int64_t size[2]) {
    dia_tensor values = dia_first_example(output, layout);
    double tall = (double)values.shape[DIA_Y] * (double)size[DIA_X];
    double wide = (double)values.shape[DIA_X] * (double)size[DIA_Y];
    return fabs(tall - wide) <= 0.02 * wide;
}

/* An output has the input's layout, unless only the other gives it the input's proportions. */
static void find_layout(const dia_image_session *self, dia_image_request *request, const int64_t size[2]) {
    const dia_tensor *output = dia_output_of(self, request);
    request->is_spatial = false;
    if ((output->rank != 3 && output->rank != 4) || dia_tensor_count(output) == 0)
        return;
    dia_image_layout same = self->lead->layout;
    dia_image_layout other = same == DIA_LAYOUT_LAST ? DIA_LAYOUT_FIRST : DIA_LAYOUT_LAST;
    request->layout = !keeps_proportions(output, same, size) && keeps_proportions(output, other, size) ? other : same;
    dia_tensor values = dia_values_of(self, request);
    bool is_pooled = values.shape[DIA_Y] * values.shape[DIA_X] == 1 && dia_max(size[DIA_Y], size[DIA_X]) > 1;
    bool is_list = output->rank < self->lead->bound.rank && !keeps_proportions(output, request->layout, size);
    request->is_spatial = !is_pooled && !is_list && !dia_has_more_items(self, request);
    request->channels = values.shape[DIA_C];
}

dia_status dia_fail_not_spatial(const dia_image_session *self, const dia_image_request *request, const char *problem,
                                dia_error *error) {
    const dia_tensor *output = dia_output_of(self, request);
    const char *name = dia_model_output(self->model, request->output)->name;
    if (output->rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has a shape that data decides, %s", name, problem);
    return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, %s", name, dia_shape_of(output).text, problem);
}

dia_status dia_check_one_item(const dia_image_session *self, const dia_image_request *request, const char *remedy,
                              dia_error *error) {
    if (!dia_has_more_items(self, request))
        return DIA_OK;
    const dia_tensor *output = dia_output_of(self, request);
    return dia_fail(
        error, DIA_ERROR_SHAPE, "output \"%s\" has shape %s, which is %" PRId64 " items for one picture: %s",
        dia_model_output(self->model, request->output)->name, dia_shape_of(output).text, output->shape[0], remedy);
}

static dia_status check_drawable(const dia_image_session *self, const dia_image_request *request, dia_error *error) {
    if (request->form != DIA_FORM_PICTURE)
        return DIA_OK;
    DIA_TRY(dia_check_one_item(self, request, "ask for its values, as in .npy", error));
    return request->is_spatial
               ? DIA_OK
               : dia_fail_not_spatial(self, request, "which is not a picture's: ask for its values, as in .npy", error);
}

dia_status dia_settle_layout(const dia_image_session *self, dia_image_request *request, const int64_t size[2],
                             dia_error *error) {
    find_layout(self, request, size);
    DIA_TRY(check_drawable(self, request, error));
    dia_tensor values = dia_values_of(self, request);
    for (int axis = 0; axis < 2; axis++)
        request->scaling[axis] = (dia_scaling){values.shape[axis], size[axis]};
    request->is_cut =
        values.shape[DIA_X] < size[DIA_X] || !keeps_proportions(dia_output_of(self, request), request->layout, size);
    return DIA_OK;
}

dia_status dia_find_layouts(dia_image_session *self, const int64_t size[2], dia_error *error) {
    DIA_TRY(dia_plan_size(self, size, error));
    EACH_REQUEST (request, self) {
        find_layout(self, request, size);
        request->is_undecided = dia_output_of(self, request)->rank == DIA_FREE;
        request->is_cut = false;
        /* An output that was no picture at the probed sizes has only this one to go by. */
        for (int axis = 0; axis < 2 && request->is_spatial && !request->scaling[axis].down; axis++)
            request->scaling[axis] = (dia_scaling){dia_values_of(self, request).shape[axis], size[axis]};
        if (!request->is_undecided)
            DIA_TRY(check_drawable(self, request, error));
    }
    return DIA_OK;
}

/* One pair of sizes does not tell scale from crop. This is the reading that loses least. */
static dia_scaling likely_scaling(int64_t in, int64_t out) {
    if (out >= in) {
        int64_t up = out % in <= in / 16 ? out / in : out / in + 1; /* Transposed convolutions may add a rim. */
        return (dia_scaling){up, 1, up * in - out};
    }
    int64_t down = (in + out / 2) / out;
    return down > 1 && dia_abs(in - down * out) < down ? (dia_scaling){1, down, dia_ceil_div(in, down) - out}
                                                       : (dia_scaling){1, 1, in - out};
}

typedef struct output_sizes {
    int64_t at[3][2]; /* For the base size, and for one and for several periods more. */
} output_sizes;

static dia_status plan_step(dia_image_session *self, int64_t more, int step, output_sizes *sizes) {
    int64_t size[2];
    for (int axis = 0; axis < 2; axis++)
        size[axis] = self->geometry.base[axis] + (dia_is_free(self, axis) ? more : 0);
    DIA_TRY(dia_plan_size(self, size, NULL));
    EACH_REQUEST (request, self) {
        for (int axis = 0; request->is_spatial && axis < 2; axis++)
            sizes[request - self->requests].at[step][axis] = dia_values_of(self, request).shape[axis];
    }
    return DIA_OK;
}

/* Sets the scalings, if every output grows by equal steps. */
static bool grows_evenly(dia_image_session *self, int64_t period, int64_t far, const output_sizes *sizes) {
    EACH_REQUEST (request, self) {
        const int64_t(*at)[2] = sizes[request - self->requests].at;
        for (int axis = 0; request->is_spatial && axis < 2; axis++) {
            int64_t base = self->geometry.base[axis], growth = at[1][axis] - at[0][axis];
            dia_scaling *scaling = &request->scaling[axis];
            if (!dia_is_free(self, axis)) {
                *scaling = likely_scaling(base, at[0][axis]);
                continue;
            }
            if (growth <= 0 || growth > MOST_GRAIN || at[2][axis] - at[0][axis] != far * growth)
                return false;
            int64_t divisor = common_divisor(growth, period);
            *scaling = (dia_scaling){growth / divisor, period / divisor};
            scaling->lost = dia_scaled(*scaling, base) - at[0][axis];
        }
    }
    return true;
}

static bool is_too_large(dia_status status) {
    return status == DIA_ERROR_MEMORY || status == DIA_ERROR_LIMIT;
}

/* A plan that fails for any reason but memory or a limit only says that the model does not take that size. */
static dia_status find_period(dia_image_session *self, output_sizes *sizes) {
    DIA_TRY(plan_step(self, 0, 0, sizes));
    for (int64_t period = 1; period <= LONGEST_PERIOD; period += period < 8 ? 1 : period < 16 ? 4 : 8) {
        dia_status status = plan_step(self, period, 1, sizes);
        if (is_too_large(status))
            return status;
        int64_t far = FAR_STEP;
        if (status == DIA_OK)
            status = plan_step(self, far * period, 2, sizes);
        if (status == DIA_ERROR_LIMIT && (period & (period - 1)) == 0) { /* Two steps tell powers of two apart. */
            far = 2;
            status = plan_step(self, far * period, 2, sizes);
            if (status == DIA_ERROR_LIMIT)
                return status;
        }
        if (status == DIA_ERROR_MEMORY)
            return status;
        if (status == DIA_OK && grows_evenly(self, period, far, sizes)) {
            self->geometry.period = period;
            break;
        }
    }
    return DIA_OK;
}

/* The first size from `side` on that plans. A U-Net without padding takes only such as 16k + 12. */
static dia_status find_base(dia_image_session *self, int64_t side) {
    int64_t *base = self->geometry.base;
    for (int axis = 0; axis < 2; axis++)
        base[axis] = dia_is_free(self, axis) ? side : self->lead->fixed[axis];
    dia_status status = dia_plan_size(self, base, NULL);
    bool can_grow = dia_is_free(self, DIA_Y) || dia_is_free(self, DIA_X);
    for (int i = 0; can_grow && status != DIA_OK && !is_too_large(status) && i < LONGEST_PERIOD / 2; i++) {
        base[DIA_Y] += dia_is_free(self, DIA_Y);
        base[DIA_X] += dia_is_free(self, DIA_X);
        status = dia_plan_size(self, base, NULL);
    }
    return status;
}

dia_status dia_find_geometry(dia_image_session *self, dia_error *error) {
    dia_status status = self->geometry.is_known ? DIA_OK : DIA_ERROR_LIMIT;
    /* Under a low limit, smaller sizes show the same. */
    for (int64_t side = DIA_USUAL_SIDE; status == DIA_ERROR_LIMIT && side >= SMALLEST_BASE; side /= 2) {
        status = find_base(self, side);
        if (status != DIA_OK)
            continue;
        DIA_TRY(dia_find_layouts(self, self->geometry.base, error));
        output_sizes *sizes = dia_alloc_zeroed(self->options.allocator, self->request_count * sizeof *sizes);
        status = sizes ? find_period(self, sizes) : DIA_ERROR_MEMORY;
        dia_free(sizes);
    }
    if (status == DIA_ERROR_MEMORY)
        return dia_fail_memory(error);
    self->geometry.is_known = true;
    return DIA_OK;
}

int64_t dia_grain(const dia_image_session *self) {
    int64_t grain = self->geometry.period;
    EACH_REQUEST (request, self) {
        for (int axis = 0; request->is_spatial && axis < 2 && grain < MOST_GRAIN; axis++)
            grain *= request->scaling[axis].down / common_divisor(grain, request->scaling[axis].down);
    }
    return grain;
}

int64_t dia_border(const dia_image_session *self, int axis) {
    int64_t border = 0, coarsest = 1;
    EACH_REQUEST (request, self) {
        dia_scaling scaling = request->scaling[axis];
        if (!request->is_spatial)
            continue;
        border = dia_max(border, dia_ceil_div(dia_ceil_div(scaling.lost, 2) * scaling.down, scaling.up));
        coarsest = dia_max(coarsest, scaling.down);
    }
    return dia_round_up(border, coarsest);
}

dia_status dia_grow_to_accepted(dia_image_session *self, int64_t size[2], dia_error *error) {
    const dia_geometry *geometry = &self->geometry;
    for (int axis = 0; axis < 2; axis++)
        size[axis] = geometry->base[axis] +
                     (dia_is_free(self, axis) ? dia_round_up(size[axis] - geometry->base[axis], geometry->period) : 0);
    /* Layers that pool or crop have a least size as well, which is no more than the base. */
    for (;;) {
        dia_status status = dia_plan_size(self, size, error);
        int axis = geometry->base[DIA_X] - size[DIA_X] > geometry->base[DIA_Y] - size[DIA_Y] ? DIA_X : DIA_Y;
        if (status == DIA_OK || is_too_large(status) || size[axis] >= geometry->base[axis])
            return status;
        size[axis] += geometry->period;
    }
}
