#include "ops/pooling.h"

#include "ops/checks.h"
#include "ops/gradients/internal.h"
#include "ops/ranking.h"

dia_pooling_span dia_pooling_span_of(const dia_window *window, int axis, int64_t out) {
    int64_t start = out * window->stride[axis] - window->pad_begin[axis], dilation = window->dilation[axis];
    int64_t room = window->in[axis] - start, kernel = window->kernel[axis];
    int64_t skipped = dia_max(dia_ceil_div(-start, dilation), 0);
    int64_t count = dia_max(dia_min(dia_ceil_div(room, dilation), kernel) - skipped, 0);
    return (dia_pooling_span){count ? start + skipped * dilation : 0, count,
                              dia_min(dia_ceil_div(room + window->pad_end[axis], dilation), kernel)};
}

dia_window dia_pooling_window_of(const dia_node *node) {
    dia_window window;
    dia_window_of(node, NULL, node->op->variant == DIA_UNPOOL, &window, NULL);
    return window;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_window window;
    if (call->node->op->variant == DIA_POOL_AVERAGE)
        DIA_TRY(dia_check_float(call, 0));
    DIA_TRY(dia_window_of(call->node, NULL, false, &window, call->error));
    DIA_TRY(dia_set_window_output(call, 0, x->dtype, x->shape[1], &window));
    return dia_set_window_output(call, 1, DIA_I64, x->shape[1], &window);
}

/* The elements of x under one window. */
typedef struct patch {
    int64_t start, count, shape[DIA_WINDOW_AXES], strides[DIA_WINDOW_AXES];
    double padded_count;
} patch;

static patch patch_at(const dia_window *w, int64_t place) {
    int64_t out[DIA_WINDOW_AXES], stride = 1;
    dia_unravel(place, w->out, DIA_WINDOW_AXES, out);
    patch p = {.start = place / dia_volume(w->out) * dia_volume(w->in), .count = 1, .padded_count = 1};
    for (int axis = DIA_WINDOW_AXES - 1; axis >= 0; stride *= w->in[axis--]) {
        dia_pooling_span span = dia_pooling_span_of(w, axis, out[axis]);
        p.start += span.first * stride;
        p.count *= p.shape[axis] = span.count;
        p.strides[axis] = span.count > 1 ? w->dilation[axis] * stride : 0;
        p.padded_count *= (double)span.padded_count;
    }
    return p;
}

static int64_t offset_in(const patch *p, int64_t tap) {
    int64_t index[DIA_WINDOW_AXES];
    dia_unravel(tap, p->shape, DIA_WINDOW_AXES, index);
    return p->start + dia_offset_of(index, p->strides, DIA_WINDOW_AXES);
}

static dia_status average_pool(const dia_call *call) {
    dia_window window = dia_pooling_window_of(call->node);
    bool counts_padding = dia_int_attribute(call->node, "count_include_pad", 0);
    for (int64_t place = 0, places = dia_tensor_count(call->outputs); place < places; place++) {
        patch p = patch_at(&window, place);
        double sum = 0;
        for (int64_t tap = 0; tap < p.count; tap++)
            sum += dia_get_real(call->inputs, offset_in(&p, tap));
        dia_set_real(call->outputs, place, p.count ? sum / (counts_padding ? p.padded_count : (double)p.count) : 0);
    }
    return DIA_OK;
}

/* The same element's number when the first spatial axis is the fastest. */
static int64_t column_major(const dia_window *w, int64_t offset) {
    int64_t at[DIA_WINDOW_AXES];
    dia_unravel(offset, w->in, DIA_WINDOW_AXES, at);
    return offset - offset % dia_volume(w->in) + at[0] + w->in[0] * (at[1] + w->in[1] * at[2]);
}

static int64_t largest_in(const patch *p, const dia_tensor *x) {
    int64_t best = p->count ? p->start : -1;
    for (int64_t tap = 1; tap < p->count; tap++)
        if (dia_rank_elements(x, offset_in(p, tap), best, 1) > 0)
            best = offset_in(p, tap);
    return best;
}

/* A window that holds only padding gives the lowest value, at index -1. */
static dia_status max_pool(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *y = dia_call_output(call, 0), *indices = dia_call_output(call, 1);
    dia_window window = dia_pooling_window_of(call->node);
    bool is_column_major = dia_int_attribute(call->node, "storage_order", 0);
    for (int64_t place = 0, places = dia_tensor_count(y ? y : indices); place < places; place++) {
        patch p = patch_at(&window, place);
        int64_t best = largest_in(&p, x);
        if (y && p.count)
            dia_take_element(y, place, x, best);
        else if (y)
            dia_set_saturated(y, place, -INFINITY);
        if (indices)
            dia_set_int(indices, place, is_column_major && p.count ? column_major(&window, best) : best);
    }
    return DIA_OK;
}

static dia_status infer_max_gradient(const dia_call *call) {
    return dia_set_output(call, 0, call->inputs[0].dtype, call->inputs[1].rank, call->inputs[1].shape);
}

static dia_status max_gradient(const dia_call *call) {
    const dia_tensor *dy = &call->inputs[0], *dx = &call->outputs[0];
    dia_window window = dia_pooling_window_of(call->node->forward);
    memset(dx->data, 0, dia_tensor_bytes(dx));
    for (int64_t place = 0, places = dia_tensor_count(dy); place < places; place++) {
        patch p = patch_at(&window, place);
        int64_t best = largest_in(&p, &call->inputs[1]);
        if (best >= 0)
            dia_set_real(dx, best, dia_get_real(dx, best) + dia_get_real(dy, place));
    }
    return DIA_OK;
}

static double flops(const dia_node *node) {
    dia_window w = dia_pooling_window_of(node);
    double count = (double)dia_shape_product(dia_node_input(node, 0), 0, 2);
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++)
        count *= (double)w.out[axis] * (double)w.kernel[axis];
    return count;
}

static dia_status infer_unpool(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0], *wanted = dia_call_input(call, 2);
    dia_window window;
    DIA_TRY(dia_check_integer(call, 1));
    DIA_TRY(dia_check_integer(call, 2));
    DIA_TRY(dia_check_integer(call, DIA_UNPOOL_INDEXED));
    DIA_TRY(dia_check_shape(call, DIA_UNPOOL_INDEXED, 1, &(int64_t){x->rank}));
    DIA_TRY(dia_check_shape(call, 1, x->rank, x->shape));
    DIA_TRY(dia_check_shape(call, 2, 1, &(int64_t){x->rank}));
    DIA_TRY(dia_window_of(call->node, NULL, true, &window, call->error));
    for (int axis = 2; wanted && axis < x->rank; axis++)
        window.out[DIA_WINDOW_AXES + axis - x->rank] = dia_get_int(wanted, axis);
    if (wanted && (dia_get_int(wanted, 0) != x->shape[0] || dia_get_int(wanted, 1) != x->shape[1]))
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "input \"%s\" must start with the batch and channels of \"%s\" of shape %s",
                        dia_input_name(call, 2), dia_input_name(call, 0), dia_shape_of(x).text);
    return dia_set_window_output(call, 0, x->dtype, x->shape[1], &window);
}

/* The spatial sizes within which indices count: those of the input of the MaxPool that made them, or else those that
 * the attributes imply. A larger `output_shape` extends their end. */
static void find_indexed(const dia_call *call, const dia_tensor *y, int64_t *sizes) {
    const dia_tensor *pooled = dia_call_input(call, DIA_UNPOOL_INDEXED);
    dia_window window = dia_pooling_window_of(call->node);
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int given = axis + 2 - (DIA_WINDOW_AXES - window.rank);
        sizes[axis] = !pooled      ? dia_min(window.out[axis], y->shape[axis + 2])
                      : given >= 2 ? dia_max(dia_get_int(pooled, given), 0)
                                   : 1;
    }
}

static dia_status max_unpool(const dia_call *call) {
    const dia_tensor *x = &call->inputs[0];
    dia_tensor y = dia_as_volume(&call->outputs[0]);
    int64_t sizes[DIA_WINDOW_AXES], area = 1;
    find_indexed(call, &y, sizes);
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++)
        area = dia_saturating_mul(area, sizes[axis]);
    int64_t limit = dia_saturating_mul(area, y.shape[0] * y.shape[1]);
    bool is_column_major = dia_int_attribute(call->node, "storage_order", 0);
    memset(y.data, 0, dia_tensor_bytes(&y));
    for (int64_t i = 0, count = dia_tensor_count(x); i < count; i++) {
        int64_t flat = dia_get_int(&call->inputs[1], i), rest = flat;
        if (flat < 0 || flat >= limit)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" holds index %" PRId64 ", expected 0 to %" PRId64, dia_input_name(call, 1),
                            flat, limit - 1);
        int64_t place = flat / area * dia_volume(y.shape + 2);
        for (int k = 0; k < DIA_WINDOW_AXES; k++) {
            int axis = is_column_major ? k : DIA_WINDOW_AXES - 1 - k;
            if (rest % sizes[axis] >= y.shape[axis + 2])
                return dia_fail(call->error, DIA_ERROR_ARGUMENT,
                                "input \"%s\" holds index %" PRId64 ", which lies outside an output of shape %s",
                                dia_input_name(call, 1), flat, dia_shape_of(call->outputs).text);
            place += rest % sizes[axis] * y.strides[axis + 2];
            rest /= sizes[axis];
        }
        dia_take_element(&y, place, x, i);
    }
    return DIA_OK;
}

static void axis_rules(const dia_node *node, int output, int input, dia_axis_rule *rules) {
    (void)input;
    dia_window window = dia_pooling_window_of(node);
    if (output) /* indices count from the start of the whole */
        return;
    dia_keep_axes(rules, 3);
    dia_window_axes(&window, rules);
}

#define POOLING                                                                                                        \
    .flags = DIA_RUNS_IN_BANDS | DIA_BLENDS | DIA_KEEPS_CHANNELS, .infer = infer, .flops = flops, .axes = axis_rules,  \
    .window = dia_pooling_window_of

const dia_operator dia_op_average_pool = {
    "AveragePool",
    1,
    1,
    1,
    DIA_WINDOW_ATTRIBUTES " ceil_mode:i count_include_pad:i",
    POOLING,
    .variant = DIA_POOL_AVERAGE,
    .reference = average_pool,
    .gradient = DIA_IF_TRAINING(dia_separable_gradient),
};

const dia_operator dia_op_max_pool = {
    "MaxPool",
    1,
    1,
    2,
    DIA_WINDOW_ATTRIBUTES " ceil_mode:i storage_order:i",
    POOLING,
    .variant = DIA_POOL_MAX,
    .reference = max_pool,
    .gradient = DIA_IF_TRAINING(dia_max_pool_gradient),
};

const dia_operator dia_op_max_pool_gradient = {
    "MaxPoolGradient", 2, 2, 1, .flags = DIA_TAKES_CHAIN, .infer = infer_max_gradient, .reference = max_gradient,
};

/* It lists all that a transposed window reads, so that their kinds are verified. */
const dia_operator dia_op_max_unpool = {
    "MaxUnpool",
    2,
    4,
    1,
    DIA_WINDOW_ATTRIBUTES " output_padding:I output_shape:I storage_order:i",
    .shape_inputs = 1 << 2 | 1 << DIA_UNPOOL_INDEXED,
    .flags = DIA_ONLY_MOVES,
    .variant = DIA_UNPOOL,
    .infer = infer_unpool,
    .reference = max_unpool,
    .gradient = DIA_IF_TRAINING(dia_max_unpool_gradient),
};
