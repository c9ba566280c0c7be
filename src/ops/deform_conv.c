/* DeformConv samples the input for each of its P output positions and K taps, which gives a picture of P rows and K
 * columns. A convolution with a kernel of 1 x K then does the arithmetic. */

#include "ops/definition.h"

enum { X, W, OFFSET, BIAS, MASK, INPUTS };

/* Bounds every attribute, so that their products fit. */
enum { LARGEST = INT32_MAX };

typedef struct deformation {
    int rank; /* of the spatial axes */
    int64_t strides[DIA_MAX_RANK], dilations[DIA_MAX_RANK], pads[2 * DIA_MAX_RANK];
    int64_t groups, offset_groups, taps;
    dia_tensor y;
} deformation;

static dia_status read_list(const dia_call *call, const char *name, int count, int64_t least, int64_t *values) {
    const dia_attribute *list = dia_find_attribute(call->node->attributes, name);
    if (list && list->count != count)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "%s has %d values, expected %d for \"%s\" of shape %s", name,
                        list->count, count, dia_input_name(call, X), dia_shape_of(&call->inputs[X]).text);
    for (int i = 0; i < count; i++) {
        values[i] = list ? list->integers[i] : least;
        if (values[i] < least || values[i] > LARGEST)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "%s has %" PRId64 ", expected %" PRId64 " to %d", name,
                            values[i], least, LARGEST);
    }
    return DIA_OK;
}

static dia_status read_geometry(const dia_call *call, deformation *d) {
    const dia_tensor *x = &call->inputs[X], *w = &call->inputs[W];
    int64_t kernel[DIA_MAX_RANK] = {0};
    bool has_kernel = dia_find_attribute(call->node->attributes, "kernel_shape");
    DIA_TRY(read_list(call, "kernel_shape", d->rank, 1, kernel));
    DIA_TRY(read_list(call, "strides", d->rank, 1, d->strides));
    DIA_TRY(read_list(call, "dilations", d->rank, 1, d->dilations));
    DIA_TRY(read_list(call, "pads", 2 * d->rank, 0, d->pads));
    for (int axis = 0; axis < d->rank; axis++) {
        int64_t size = w->shape[2 + axis], padded = x->shape[2 + axis] + d->pads[axis] + d->pads[d->rank + axis];
        if (has_kernel && kernel[axis] != size)
            return dia_fail(call->error, DIA_ERROR_SHAPE, "kernel_shape is %s, but the weight has shape %s",
                            dia_list_text(kernel, d->rank).text, dia_shape_of(w).text);
        if (size < 1 || dia_saturating_mul(size - 1, d->dilations[axis]) >= padded)
            return dia_fail(call->error, DIA_ERROR_SHAPE, "a weight of shape %s does not fit \"%s\" of shape %s",
                            dia_shape_of(w).text, dia_input_name(call, X), dia_shape_of(x).text);
        d->y.shape[2 + axis] = (padded - (size - 1) * d->dilations[axis] - 1) / d->strides[axis] + 1;
    }
    return DIA_OK;
}

static dia_status read_deformation(const dia_call *call, deformation *d) {
    const dia_tensor *x = &call->inputs[X], *w = &call->inputs[W];
    DIA_TRY(dia_check_float(call, X));
    for (int i = W; i < INPUTS; i++)
        DIA_TRY(dia_check_type(call, i, x->dtype));
    DIA_TRY(dia_check_rank(call, X, 3, DIA_MAX_RANK));
    DIA_TRY(dia_check_rank(call, W, x->rank, x->rank));
    *d = (deformation){x->rank - 2, .groups = dia_int_attribute(call->node, "group", 1),
                       .offset_groups = dia_int_attribute(call->node, "offset_group", 1),
                       .taps = dia_shape_product(w, 2, w->rank), .y = *x};
    int64_t channels = x->shape[1];
    if (d->groups < 1 || w->shape[0] % d->groups || dia_saturating_mul(w->shape[1], d->groups) != channels)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "group (%" PRId64 ") does not fit %" PRId64 " input channels and a weight of shape %s",
                        d->groups, channels, dia_shape_of(w).text);
    if (d->offset_groups < 1 || channels % d->offset_groups)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "offset_group (%" PRId64 ") must divide %" PRId64 " channels",
                        d->offset_groups, channels);
    DIA_TRY(read_geometry(call, d));
    d->y.shape[1] = dia_saturating_mul(d->offset_groups, d->taps);
    DIA_TRY(dia_check_shape(call, MASK, x->rank, d->y.shape));
    d->y.shape[1] = dia_saturating_mul(d->y.shape[1], d->rank);
    DIA_TRY(dia_check_shape(call, OFFSET, x->rank, d->y.shape));
    d->y.shape[1] = w->shape[0];
    return dia_check_shape(call, BIAS, 1, w->shape);
}

/* A constant with a row of coordinates for each position in `sizes`: index * steps - pads. */
static dia_value *lattice(dia_backward *b, dia_dtype dtype, const dia_tensor *sizes, const int64_t *steps,
                          const int64_t *pads) {
    int rank = sizes->rank - 2;
    int64_t count = dia_shape_product(sizes, 2, sizes->rank), index[DIA_MAX_RANK] = {0};
    dia_tensor rows = dia_tensor_dense(dtype, 3, (int64_t[]){count, 1, rank}, NULL);
    rows.data = dia_graph_check(b->graph, dia_arena_buffer(&b->graph->arena, dia_tensor_bytes(&rows)));
    for (int64_t i = 0; rows.data && i < count; i++, dia_next_index(index, sizes->shape + 2, rank))
        for (int axis = 0; axis < rank; axis++)
            dia_set_int(&rows, i * rank + axis, index[axis] * steps[axis] - (pads ? pads[axis] : 0));
    return dia_graph_borrow(b->graph, b->name, &rows);
}

/* [pictures, P, K, axes], with the last axis first, as GridSample has them. */
static dia_value *positions(dia_backward *b, const deformation *d, int64_t pictures, int64_t points) {
    dia_dtype dtype = d->y.dtype == DIA_F64 ? DIA_F64 : DIA_F32;
    dia_value *taps = lattice(b, dtype, &b->x[W]->tensor, d->dilations, NULL);
    dia_value *whole = DIA_BUILD(b, add, NULL, lattice(b, dtype, &d->y, d->strides, d->pads),
                                 dia_reshaped(b, taps, 2, (int64_t[]){d->taps, d->rank}));
    dia_value *offsets =
        dia_reshaped(b, dia_cast_to(b, b->x[OFFSET], dtype), 4, (int64_t[]){pictures, d->taps, d->rank, points});
    dia_value *moved = DIA_BUILD(b, add, NULL, dia_transposed(b, offsets, (int64_t[]){0, 3, 1, 2}), whole);
    dia_value *last = dia_graph_ints(b->graph, (int64_t[]){-1}, 1);
    return DIA_BUILD(b, slice, NULL, moved, last, dia_graph_ints(b->graph, (int64_t[]){INT64_MIN}, 1), last, last);
}

/* [N, C, P, K]. Each offset group of each sample is a picture of its own. */
static dia_value *columns(dia_backward *b, const deformation *d, int64_t points) {
    dia_tensor x = b->x[X]->tensor;
    int64_t pictures = x.shape[0] * d->offset_groups, grid[DIA_MAX_RANK] = {pictures};
    for (int axis = 1; axis <= d->rank; axis++)
        grid[axis] = (axis == 1 ? points : 1) * (axis == d->rank ? d->taps : 1);
    grid[d->rank + 1] = d->rank;
    x.shape[0] = pictures;
    x.shape[1] /= d->offset_groups;
    dia_value *picture = dia_reshaped(b, b->x[X], x.rank, x.shape);
    dia_value *samples = DIA_BUILD(b, grid_sample, DIA_ATTRIBUTES(DIA_INT("in_pixels", 1)), picture,
                                   dia_reshaped(b, positions(b, d, pictures, points), x.rank, grid));
    samples = dia_reshaped(b, samples, 4, (int64_t[]){pictures, x.shape[1], points, d->taps});
    if (b->x[MASK]) {
        dia_value *mask = dia_reshaped(b, b->x[MASK], 4, (int64_t[]){pictures, 1, d->taps, points});
        samples = dia_times(b, samples, dia_transposed(b, mask, (int64_t[]){0, 1, 3, 2}));
    }
    return dia_reshaped(b, samples, 4, (int64_t[]){d->y.shape[0], b->x[X]->tensor.shape[1], points, d->taps});
}

static dia_status define(dia_backward *b, const dia_call *call, dia_value **results) {
    deformation d;
    DIA_TRY(read_deformation(call, &d));
    if (!d.y.shape[0] || !d.y.shape[1]) {
        results[0] = dia_fitted(b, dia_number(b, b->x[X], 0), &(dia_value){d.y});
        return DIA_OK;
    }
    const int64_t *w = call->inputs[W].shape;
    dia_value *samples = columns(b, &d, dia_shape_product(&d.y, 2, d.y.rank));
    dia_value *sums = DIA_BUILD(b, conv, DIA_ATTRIBUTES(DIA_INT("group", d.groups)), samples,
                                dia_reshaped(b, b->x[W], 4, (int64_t[]){w[0], w[1], 1, d.taps}), b->x[BIAS]);
    results[0] = dia_reshaped(b, sums, d.y.rank, d.y.shape);
    return DIA_OK;
}

const dia_operator dia_op_deform_conv = {
    "DeformConv",
    3,
    INPUTS,
    1,
    "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
    .define = define,
    .weight_inputs = 1 << W | 1 << BIAS,
};
