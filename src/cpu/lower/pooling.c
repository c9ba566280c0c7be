#include "ops/pooling.h"
#include "cpu/axis_lines.h"
#include "cpu/lower/lowerings.h"
#include "ops/ops.h"
#include "tensor/element.h"

enum { LONGEST_STRETCH = 1024, FEWEST_LANES = 8 };

/* Neighbouring outputs along an axis whose windows have one shape. Only the last axis has several. */
typedef struct stretch {
    int64_t out, count;
    dia_pooling_span span;
} stretch;

enum { SAMPLE, PLANE, FIRST_AXIS, LOOPS = FIRST_AXIS + DIA_WINDOW_AXES };

typedef struct pooling {
    dia_pooling_run run;
    bool counts_padding;
    dia_dtype dtype;
    int64_t loops[LOOPS], x_strides[LOOPS], y_strides[LOOPS], runs;
    const stretch *stretches[DIA_WINDOW_AXES];
} pooling;

static dia_status pool(const dia_cpu_task *task) {
    const pooling *p = task->params;
    dia_pooling_run run = p->run;
    int64_t index[LOOPS], begin = dia_task_begin(task, p->runs);
    dia_unravel(begin, p->loops, LOOPS, index);
    for (int64_t left = dia_task_end(task, p->runs) - begin; left > 0; left--, dia_next_index(index, p->loops, LOOPS)) {
        float divisor = 1;
        int64_t x = dia_offset_of(index, p->x_strides, FIRST_AXIS), y = dia_offset_of(index, p->y_strides, FIRST_AXIS);
        for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
            const stretch *s = &p->stretches[axis][index[FIRST_AXIS + axis]];
            x += s->span.first * p->x_strides[FIRST_AXIS + axis];
            y += s->out * p->y_strides[FIRST_AXIS + axis];
            run.pixels = s->count;
            run.taps[axis] = s->span.count;
            divisor *= (float)dia_max(p->counts_padding ? s->span.padded_count : s->span.count, 1);
        }
        if (p->dtype != DIA_F32) {
            task->kernels->pool_bytes(&run, (uint8_t *)task->data[1] + y, (const uint8_t *)task->data[0] + x,
                                      p->dtype == DIA_I8);
            continue;
        }
        run.x = (const float *)task->data[0] + x;
        run.y = (float *)task->data[1] + y;
        run.scale = 1 / divisor;
        task->kernels->pool_run(&run);
    }
    return DIA_OK;
}

/* Returns their number. `stretches` may be NULL. */
static int64_t list_stretches(const dia_window *w, int axis, stretch *stretches) {
    int64_t count = 0, longest = axis == DIA_WINDOW_AXES - 1 ? LONGEST_STRETCH : 1;
    stretch last = {0};
    for (int64_t out = 0; out < w->out[axis]; out++) {
        dia_pooling_span span = dia_pooling_span_of(w, axis, out);
        if (!count || last.count == longest || span.count != last.span.count ||
            span.padded_count != last.span.padded_count ||
            span.first != last.span.first + last.count * w->stride[axis]) {
            last = (stretch){out, 0, span};
            count++;
        }
        last.count++;
        if (stretches)
            stretches[count - 1] = last;
    }
    return count;
}

/* In both views either the channels or the last axis has a stride of 1. */
static void lower_pooling(dia_lowering *lowering, const dia_cpu_view *views, const dia_window *w, pooling p,
                          bool is_planar) {
    dia_tensor x = dia_as_volume(&views[0].tensor), y = dia_as_volume(&views[1].tensor);
    double cycles = 0.05 * (double)dia_tensor_count(&y) * (double)dia_dtype_size(y.dtype);
    p.dtype = y.dtype;
    p.loops[SAMPLE] = x.shape[0];
    p.loops[PLANE] = is_planar ? x.shape[1] : 1;
    p.run.channels = is_planar ? 1 : x.shape[1];
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        p.loops[FIRST_AXIS + axis] = list_stretches(w, axis, NULL);
        stretch *stretches = dia_lower_alloc(lowering, p.loops[FIRST_AXIS + axis], sizeof *stretches);
        if (!stretches)
            return;
        list_stretches(w, axis, stretches);
        p.stretches[axis] = stretches;
        p.run.tap_steps[axis] = dia_min(w->dilation[axis], w->in[axis]) * x.strides[FIRST_AXIS + axis];
        cycles *= (double)w->kernel[axis];
    }
    p.runs = 1;
    for (int i = 0; i < LOOPS; i++) {
        p.x_strides[i] = x.strides[i];
        p.y_strides[i] = y.strides[i];
        p.runs *= p.loops[i];
    }
    p.run.x_step = dia_min(w->stride[DIA_WINDOW_AXES - 1], x.shape[LOOPS - 1]) * x.strides[LOOPS - 1];
    p.run.y_step = y.strides[LOOPS - 1];
    dia_lower_step(lowering,
                   &(dia_step_request){is_planar ? "pooling, by planes" : "pooling, channels last", pool, &p, sizeof p,
                                       views, 1, 1, dia_lower_task_count(lowering, cycles, p.runs)});
}

bool dia_lower_pooling(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *out = dia_node_output(node, 0);
    if (!out || (out->dtype != DIA_F32 && !dia_is_byte(out->dtype)) || dia_node_output(node, 1))
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]);
    int last = out->rank - 1;
    dia_window window = dia_pooling_window_of(node);
    /* Planes do their borders a pixel at a time, so many channels are then worth a transposition. */
    bool has_plain_rows = x.tensor.strides[last] == 1 && out->shape[last] >= FEWEST_LANES &&
                          !window.pad_begin[DIA_WINDOW_AXES - 1] && !window.pad_end[DIA_WINDOW_AXES - 1];
    bool is_planar = out->shape[1] == 1 || (out->dtype == DIA_F32 && x.tensor.strides[1] != 1 &&
                                            (has_plain_rows || out->shape[1] < FEWEST_LANES));
    const int *order = is_planar ? NULL : dia_channels_last(out->rank);
    if (x.tensor.strides[is_planar ? last : 1] != 1)
        x = dia_lower_dense_input(lowering, node->inputs[0], order);
    pooling p = {{.takes_max = node->op->variant == DIA_POOL_MAX}, dia_int_attribute(node, "count_include_pad", 0)};
    lower_pooling(lowering, (dia_cpu_view[]){x, dia_lower_output(lowering, node->outputs[0], order)}, &window, p,
                  is_planar);
    return true;
}

/* x (bias + alpha mean)^-beta, where the mean of the squares is an average pooling along the channels. */
bool dia_lower_lrn(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *shape = dia_node_input(node, 0);
    int64_t size = dia_int_attribute(node, "size", 1), channels = shape->shape[1];
    if (shape->dtype != DIA_F32 || size > INT32_MAX)
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]), squares = dia_lower_temporary(lowering, shape, NULL);
    dia_cpu_view operands[5] = {x, dia_lower_temporary(lowering, shape, NULL)}, stacks[] = {squares, operands[1]};
    dia_lower_chain(lowering, &squares, &(dia_chain){1, 1, {{DIA_FN_MUL}}}, &x);

    int64_t plane = dia_shape_product(shape, 2, shape->rank);
    dia_window window = {2,         false,     {1, channels, plane}, {1, channels, plane}, {1, size, 1},
                         {1, 1, 1}, {1, 1, 1}, {0, (size - 1) / 2},  {0, size / 2}};
    stacks[0].tensor = stacks[1].tensor =
        dia_tensor_dense(DIA_F32, 4, (int64_t[]){shape->shape[0], 1, channels, plane}, NULL);
    lower_pooling(lowering, stacks, &window, (pooling){.counts_padding = true}, true);

    operands[2] = dia_lower_scalar(lowering, (float)dia_real_attribute(node, "alpha", 1e-4F));
    operands[3] = dia_lower_scalar(lowering, (float)dia_real_attribute(node, "bias", 1));
    operands[4] = dia_lower_scalar(lowering, (float)-dia_real_attribute(node, "beta", 0.75));
    static const dia_chain DIVISION = {5,
                                       4,
                                       {{DIA_FN_MUL, 1, 2},
                                        {DIA_FN_ADD, DIA_LINK_SLOT(0), 3},
                                        {DIA_FN_POW, DIA_LINK_SLOT(1), 4},
                                        {DIA_FN_MUL, DIA_LINK_SLOT(2), 0}}};
    dia_cpu_view y = dia_lower_output_like(lowering, node->outputs[0], &x);
    dia_lower_chain(lowering, &y, &DIVISION, operands);
    return true;
}
