/* Convolutions and their gradients as products. Views have the six axes of cpu/conv/grid.h. */

#include "cpu/lower/conv.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/product.h"
#include "ops/conv.h"

enum { LARGEST_STEP = 1 << 24 };

/* Along one axis, position q, phase r and tap j join
 *     the input   q step + j tap_step + start
 *     to output   q out_step + r + out_start,
 *     by the weight's tap   first_tap + (r + j tap_gap) direction. */
typedef struct span {
    int64_t positions, taps, step, tap_step, start;
    int64_t phases, out_step, out_start, first_tap, tap_gap, direction;
} span;

static span plain_span(const dia_window *w, int i) {
    return (span){w->out[i], w->kernel[i], w->stride[i], w->dilation[i], -w->pad_begin[i], 1, 1, 0, 0, 1, 1};
}

/* Taps this far apart reach the same phase. */
static int64_t period_of(const dia_grid_axis *axis) {
    int64_t divisor = axis->phases;
    for (int64_t other = dia_abs(axis->dilation), rest; other; divisor = other, other = rest)
        rest = divisor % other;
    return axis->phases / divisor;
}

/* The phase that `tap` is the first to reach, and those after it that read the same inputs, and so are more columns of
 * one product. The weight's view counts its taps backwards. */
static span transposed_span(const dia_window *w, const dia_grid_axis *axis, int i, int64_t tap, bool joins_phases) {
    int64_t period = period_of(axis), kernel = w->kernel[i], stride = axis->phases;
    int64_t phases = !joins_phases || w->dilation[i] > 1 ? 1 : (tap < kernel % period ? kernel % period : period) - tap;
    int64_t offset = tap * w->dilation[i] - w->pad_begin[i], first = -dia_floor_div(offset + phases - 1, stride);
    return (span){dia_floor_div(w->out[i] - 1 - offset, stride) + 1 - first,
                  dia_ceil_div(kernel - tap, period),
                  1,
                  -period * w->dilation[i] / stride,
                  first,
                  phases,
                  stride,
                  first * stride + offset,
                  kernel - 1 - tap,
                  period,
                  -1};
}

/* Steps along a window's axis of x, which is a. */
static void step_in_x(int64_t *steps, const dia_gpu_product *p, int i, int64_t step) {
    steps[DIA_A_COORDINATES + i] += step;
    steps[DIA_A_ADDRESS] += step * p->a.tensor.strides[DIA_DEPTH + i];
}

static void step_in_y(int64_t *steps, const dia_gpu_product *p, int i, int64_t step) {
    steps[DIA_Y_COORDINATES + i] += step;
    for (int k = 0; k < p->chain->operand_count; k++)
        steps[DIA_Y_ADDRESS + k] += step * p->operands[k].tensor.strides[DIA_DEPTH + i];
}

/* An axis is negative for a tensor that does not move. */
static void add_axis(dia_gpu_product *p, dia_product_role role, int64_t size, int y_axis, int a_axis, int b_axis) {
    int64_t *steps = dia_product_add_axis(p, role, size, y_axis);
    steps[DIA_A_ADDRESS] = a_axis < 0 ? 0 : p->a.tensor.strides[a_axis];
    steps[DIA_B_ADDRESS] = b_axis < 0 ? 0 : p->b.tensor.strides[b_axis];
}

static bool is_depthwise(const dia_conv_shape *shape) {
    return shape->groups > 1 && shape->inputs == 1 && shape->outputs == 1;
}

/* Rows are positions, terms are taps and inputs, and columns are phases and outputs. */
static void lower_spans(dia_lowering *lowering, const dia_conv_problem *c, const dia_conv_shape *shape,
                        const span *spans) {
    dia_gpu_product p = {c->x, c->weight, &c->chain, c->operands, is_depthwise(shape)};
    add_axis(&p, p.is_depthwise ? DIA_COLUMNS : DIA_BATCH, c->groups, DIA_GROUP, DIA_GROUP, DIA_WEIGHT_GROUP);
    add_axis(&p, DIA_ROWS, shape->batch, DIA_SAMPLE, DIA_SAMPLE, -1);
    for (int i = 0; i < DIA_WINDOW_AXES; i++) {
        const span *s = &spans[i];
        if (s->positions <= 0)
            return;
        int64_t tap_stride = c->weight.tensor.strides[DIA_DEPTH + i];
        int64_t *row = dia_product_add_axis(&p, DIA_ROWS, s->positions, -1);
        int64_t *term = dia_product_add_axis(&p, DIA_SUMMED, s->taps, -1);
        int64_t *phase = dia_product_add_axis(&p, p.is_depthwise ? DIA_BATCH : DIA_COLUMNS, s->phases, -1);
        step_in_x(p.starts, &p, i, s->start);
        step_in_x(row, &p, i, s->step);
        step_in_x(term, &p, i, s->tap_step);
        step_in_y(p.starts, &p, i, s->out_start);
        step_in_y(row, &p, i, s->out_step);
        step_in_y(phase, &p, i, 1);
        p.b.offset += s->first_tap * tap_stride;
        phase[DIA_B_ADDRESS] = s->direction * tap_stride;
        term[DIA_B_ADDRESS] = s->direction * tap_stride * s->tap_gap;
        p.limits[DIA_A_COORDINATES + i] = shape->window.in[i];
        p.limits[DIA_Y_COORDINATES + i] = shape->window.out[i];
    }
    add_axis(&p, DIA_SUMMED, c->inputs, -1, DIA_CHANNEL, DIA_WEIGHT_INPUT);
    add_axis(&p, DIA_COLUMNS, c->outputs, DIA_CHANNEL, -1, DIA_WEIGHT_OUTPUT);
    dia_gpu_lower_product(lowering, &p);
}

/* One product for each choice of a span on the axes from `i` on. */
static void lower_phases(dia_lowering *lowering, const dia_conv_problem *c, const dia_conv_shape *shape, span *spans,
                         int i) {
    if (i == DIA_WINDOW_AXES) {
        lower_spans(lowering, c, shape, spans);
        return;
    }
    const dia_grid_axis *axis = &c->grid.axes[i + 1];
    /* The weight has no room for a ninth axis. */
    bool joins_phases = i || c->groups == 1;
    for (int64_t tap = 0; tap < dia_min(period_of(axis), axis->taps); tap += spans[i].phases) {
        spans[i] = transposed_span(&shape->window, axis, i, tap, joins_phases);
        lower_phases(lowering, c, shape, spans, i + 1);
    }
}

/* If some phase has no tap, all of y is first given the chain of zero. */
static void fill_unreached(dia_lowering *lowering, dia_conv_problem *c) {
    bool is_reached = true;
    for (const dia_grid_axis *axis = c->grid.axes + 1; axis < c->grid.axes + DIA_GRID_AXES; axis++)
        is_reached &= dia_min(period_of(axis), axis->taps) == axis->phases;
    if (is_reached)
        return;
    c->operands[0] = dia_lower_scalar(lowering, 0);
    dia_lower_chain(lowering, &c->y, &c->chain, c->operands);
}

static bool fits_shaders(const dia_window *w, const dia_tensor *x, const dia_tensor *y) {
    int64_t largest = 0;
    for (int i = 0; i < DIA_WINDOW_AXES; i++)
        largest |= w->stride[i] | w->dilation[i] | w->kernel[i] | dia_abs(w->pad_begin[i]);
    return largest < LARGEST_STEP && dia_tensor_count(x) <= INT32_MAX && dia_tensor_count(y) <= INT32_MAX;
}

/* Neighbouring threads of a depthwise layer take neighbouring channels. */
static dia_cpu_view coalesced(dia_lowering *lowering, const dia_conv_shape *shape, const dia_cpu_view *view) {
    return is_depthwise(shape) && !dia_gpu_abilities_of(lowering)->is_software ? dia_with_channels_last(lowering, view)
                                                                               : *view;
}

bool dia_gpu_lower_conv(dia_lowering *lowering, const dia_node *node) {
    const dia_value *output = node->outputs[0];
    dia_conv_shape shape = dia_conv_shape_of(node);
    if (!fits_shaders(&shape.window, dia_node_input(node, 0), &output->tensor))
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    dia_conv_problem c = dia_conv_problem_of(lowering, node, &x);
    dia_gather_conv_chain(lowering, node, &c);
    dia_cpu_view y = dia_lower_output(
        lowering, output, dia_lower_only_leaves(lowering, output) ? NULL : dia_channels_last(output->tensor.rank));
    c.x = coalesced(lowering, &shape, &c.x);
    c.y = dia_grouped_view(&y, shape.groups);
    if (shape.window.is_transposed)
        fill_unreached(lowering, &c);
    c.operands[0] = c.y;
    span spans[DIA_WINDOW_AXES];
    for (int i = 0; i < DIA_WINDOW_AXES; i++)
        spans[i] = plain_span(&shape.window, i);
    lower_phases(lowering, &c, &shape, spans, shape.window.is_transposed ? 0 : DIA_WINDOW_AXES);
    return true;
}

/* Rows are taps and inputs, terms are positions, and columns are outputs. */
bool dia_gpu_lower_conv_weight_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_conv_shape shape = dia_conv_shape_of(node);
    const dia_window *w = &shape.window;
    if (!fits_shaders(w, dia_node_input(node, 0), dia_node_input(node, 1)))
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), dy = dia_lower_input(lowering, node->inputs[1]);
    dia_cpu_view result = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    dia_reshape(&result.tensor, DIA_CONV_RANK,
                (int64_t[]){shape.groups, shape.outputs, shape.inputs, w->kernel[0], w->kernel[1], w->kernel[2]});
    x = dia_grouped_view(&x, shape.groups);
    dia_gpu_product p = {coalesced(lowering, &shape, &x), dia_grouped_view(&dy, shape.groups), &(dia_chain){1}, &result,
                         is_depthwise(&shape)};
    add_axis(&p, p.is_depthwise ? DIA_COLUMNS : DIA_BATCH, shape.groups, DIA_WEIGHT_GROUP, DIA_GROUP, DIA_GROUP);
    add_axis(&p, DIA_SUMMED, shape.batch, -1, DIA_SAMPLE, DIA_SAMPLE);
    for (int i = 0; i < DIA_WINDOW_AXES; i++) {
        int64_t *term = dia_product_add_axis(&p, DIA_SUMMED, w->out[i], -1);
        term[DIA_B_ADDRESS] = p.b.tensor.strides[DIA_DEPTH + i];
        step_in_x(term, &p, i, w->stride[i]);
        step_in_x(dia_product_add_axis(&p, DIA_ROWS, w->kernel[i], DIA_DEPTH + i), &p, i, w->dilation[i]);
        step_in_x(p.starts, &p, i, -w->pad_begin[i]);
        p.limits[DIA_A_COORDINATES + i] = w->in[i];
    }
    add_axis(&p, DIA_ROWS, shape.inputs, DIA_WEIGHT_INPUT, DIA_CHANNEL, -1);
    add_axis(&p, DIA_COLUMNS, shape.outputs, DIA_WEIGHT_OUTPUT, -1, DIA_CHANNEL);
    dia_gpu_lower_product(lowering, &p);
    return true;
}
