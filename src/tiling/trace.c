#include "tiling/trace.h"

#include "graph/traits.h"
#include "ops/lines.h"
#include "ops/ops.h"
#include "tensor/element.h"

#include <string.h>

/* Past this, a count or an offset could overflow with a stride. */
#define FARTHEST (INT64_C(1) << 36)

/* One spatial axis of one graph. */
typedef struct tracer {
    dia_track *tracks; /* by id */
    int64_t stride;
    uint64_t digest;
} tracer;

static const dia_track LOST = {DIA_TRACK_LOST, .is_unbounded = true};

static void digest(tracer *self, int64_t number) {
    self->digest = (self->digest ^ (uint64_t)number) * UINT64_C(0x100000001B3) + 1;
}

/* Moves a track through a rule, to a value that has `count` positions. */
static void follow(dia_track *t, dia_axis_rule rule, int64_t count) {
    int64_t stride = rule.stride, offset = rule.offset, reach = rule.reach;
    if (t->state != DIA_TRACK_PLACED || dia_max(stride, dia_max(t->up, t->down)) > DIA_MOST_STRIDE ||
        dia_max(dia_max(dia_abs(offset), reach), dia_max(dia_max(t->begin, count), dia_abs(t->end))) > FARTHEST) {
        *t = LOST;
        return;
    }
    double pitch = (double)t->down / (double)t->up, centre = (double)offset + (double)reach / 2;
    if (rule.is_transposed) {
        t->origin += (0.5 - centre / (double)stride) * pitch;
        t->width += (double)dia_max(reach - stride, 0) / (double)stride * pitch;
        t->begin = (t->begin - 1) * stride + offset + reach;
        t->end = t->end * stride + offset;
        t->up *= stride;
    } else {
        t->origin += (centre - (double)stride / 2) * pitch;
        t->width += (double)(reach - 1) * pitch;
        t->begin = dia_ceil_div(t->begin - offset, stride);
        t->end = dia_floor_div(t->end - offset - reach, stride) + 1;
        t->down *= stride;
    }
    int64_t divisor = dia_common_divisor(t->up, t->down);
    t->up /= divisor;
    t->down /= divisor;
    t->count = count;
    t->begin = dia_max(t->begin, 0);
    t->end = dia_min(t->end, count);
}

/* Makes `factor` positions of each, from the indices inside it. Each of them may depend on all that the one did. */
static void refine(dia_track *t, int64_t factor) {
    t->inner /= factor;
    follow(t, dia_in_runs(t->axis, factor, true), dia_saturating_mul(t->count, factor));
}

/* Makes each index on the track's axis a position, if the track leads that axis. */
static void fill_axis(dia_track *t, const dia_tensor *tensor) {
    if (t->state == DIA_TRACK_PLACED && t->inner * t->count == tensor->shape[t->axis])
        refine(t, t->inner);
    else if (t->state == DIA_TRACK_PLACED)
        *t = LOST;
}

/* Elements keep their order. Where positions are spread over several axes, the track keeps to the slowest. */
static dia_track reshaped(dia_track t, const dia_tensor *x, const dia_tensor *y) {
    int64_t pitch = t.inner * dia_shape_product(x, t.axis + 1, x->rank), span = pitch * t.count, step = 1;
    int axis = y->rank - 1;
    for (; axis >= 0 && step * y->shape[axis] < span; axis--)
        step *= y->shape[axis];
    if (t.count == 1 || axis < 0 || step * y->shape[axis] % span || span % step ||
        dia_max(pitch, step) % dia_min(pitch, step))
        return LOST;
    t.axis = axis;
    t.inner = dia_max(pitch / step, 1);
    if (step > pitch)
        follow(&t, dia_in_runs(axis, step / pitch, false), span / step);
    return t;
}

/* The node mixes all along the axis, which still says where positions lie if it keeps its place and its scale. */
static dia_track mixed(dia_track t, const dia_node *node, const dia_axis_rule *rules, int64_t in, const dia_tensor *y) {
    if (t.axis >= y->rank || rules[t.axis].axis != DIA_NO_AXIS || dia_is_product(node) || in == 1)
        return LOST;
    int64_t out = y->shape[t.axis], more = dia_max(in, out), fewer = dia_min(in, out);
    t.is_unbounded = true;
    if (out == in)
        return t;
    if (node->op != &dia_op_resize || t.count != in || fewer == 1 || more % fewer)
        return LOST;
    follow(&t, dia_in_runs(t.axis, more / fewer, out > in), out);
    return t;
}

static dia_track passed(tracer *self, const dia_node *node, int output, int input) {
    dia_track t = self->tracks[node->inputs[input]->id];
    const dia_tensor *x = dia_node_input(node, input), *y = dia_node_output(node, output);
    if (t.state != DIA_TRACK_PLACED)
        return t;
    if (dia_has_trait(node, DIA_RESHAPES))
        return reshaped(t, x, y);
    dia_axis_rule rules[DIA_MAX_RANK];
    dia_find_axis_rules(node, output, input, rules);
    int axis = 0;
    while (axis < y->rank && rules[axis].axis != t.axis)
        axis++;
    int64_t in = x->shape[t.axis];
    if (axis == y->rank)
        return mixed(t, node, rules, in, y);
    dia_axis_rule rule = rules[axis];
    int64_t out = y->shape[axis];
    if (dia_keeps_positions(&rule) && in == out) {
        t.axis = axis;
        return t;
    }
    fill_axis(&t, x);
    t.axis = axis;
    /* The length of a part that is cut from an end does not follow the input's. */
    bool is_part = node->op->view && rule.reach == 1 && (out < in || rule.stride < 1);
    if (!is_part) {
        int64_t wide = rule.is_transposed ? out : dia_saturating_mul(in, dia_max(rule.parts, 1));
        digest(self, rule.stride);
        digest(self, rule.offset);
        digest(self, dia_saturating_add(wide, -dia_saturating_mul(rule.is_transposed ? in : out, rule.stride)));
    }
    if (is_part && (rule.stride < 0 || out == 1)) { /* A few mirrored positions may serve as padding. */
        t.is_unbounded |= out > 1 && 8 * out > in;
        rule = (dia_axis_rule){axis, 1, rule.offset - out + 1, 1};
    }
    if (rule.parts)
        follow(&t, dia_in_runs(axis, rule.parts, true), dia_saturating_mul(in, rule.parts));
    follow(&t, rule, out);
    return t;
}

static void merge(dia_track *into, dia_track t) {
    if (t.state == DIA_TRACK_ABSENT)
        return;
    if (into->state != DIA_TRACK_PLACED) {
        t.is_unbounded |= into->is_unbounded;
        *into = t;
        return;
    }
    if (t.state == DIA_TRACK_PLACED && t.axis == into->axis && t.inner * t.count == into->inner * into->count) {
        dia_track *coarse = t.inner > into->inner ? &t : into;
        refine(coarse, coarse->inner / dia_common_divisor(t.inner, into->inner));
    }
    into->is_unbounded |= t.is_unbounded || t.axis != into->axis || t.inner != into->inner || t.count != into->count ||
                          t.up != into->up || t.down != into->down;
    into->wraps |= t.wraps;
    if (t.state != DIA_TRACK_PLACED || t.count != into->count)
        return;
    into->begin = dia_max(into->begin, t.begin);
    into->end = dia_min(into->end, t.end);
    if (t.width < into->width) {
        into->origin = t.origin;
        into->width = t.width;
    }
}

static double middle_of(const dia_track *t) {
    return t->origin + (double)t->count / 2 * (double)t->down / (double)t->up;
}

/* Of parts that are joined along a track, the longest is the signal, and the rest are padding. False for other nodes.
 */
static bool join(tracer *self, const dia_node *node, dia_track *joined) {
    if (!dia_has_trait(node, DIA_JOINS))
        return false;
    int axis = dia_axis_attribute(node, 0), longest = -1;
    for (int i = 0; i < node->input_count; i++) {
        const dia_track *t = &self->tracks[node->inputs[i]->id];
        if (t->state == DIA_TRACK_PLACED && t->axis == axis &&
            (longest < 0 || dia_node_input(node, i)->shape[axis] > dia_node_input(node, longest)->shape[axis]))
            longest = i;
    }
    if (longest < 0)
        return false;
    *joined = passed(self, node, 0, longest);
    double middle = middle_of(&self->tracks[node->inputs[longest]->id]);
    for (int i = 0; i < node->input_count; i++) {
        const dia_track *t = &self->tracks[node->inputs[i]->id];
        bool is_along = t->state == DIA_TRACK_PLACED && t->axis == axis;
        joined->is_unbounded |= t->state != DIA_TRACK_ABSENT && (t->is_unbounded || !is_along);
        joined->wraps |= is_along && (t->wraps || (i != longest && (i < longest) != (middle_of(t) < middle)));
    }
    return true;
}

static bool reads(const dia_node *node, int input) {
    return node->inputs[input] && !dia_decides_shape(node, input) && dia_reads_elements(node, input) &&
           dia_tensor_count(dia_node_input(node, input));
}

static void meet_constants(tracer *self, const dia_node *node, int output, dia_track *t) {
    for (int i = 0; i < node->input_count && !t->is_unbounded; i++) {
        const dia_value *input = node->inputs[i];
        if (!reads(node, i) || self->tracks[input->id].state != DIA_TRACK_ABSENT)
            continue;
        if (dia_tensor_count(&input->tensor) == 1) { /* It may have been computed from the size. */
            int64_t bits = 0;
            if (input->tensor.data)
                memcpy(&bits, input->tensor.data, dia_dtype_size(input->tensor.dtype));
            digest(self, bits);
            continue;
        }
        dia_axis_rule rules[DIA_MAX_RANK];
        dia_find_axis_rules(node, output, i, rules);
        const dia_axis_rule *rule = &rules[t->axis];
        if (dia_keeps_positions(rule))
            dia_meet_constant(t, input, rule->axis, self->stride / t->down * t->up);
        else
            t->is_unbounded = rule->axis != DIA_NO_AXIS;
    }
}

static void trace_output(tracer *self, const dia_node *node, int output) {
    const dia_tensor *y = dia_node_output(node, output);
    if (!y || y->data || !dia_tensor_count(y))
        return;
    dia_track t = {0};
    bool is_joined = join(self, node, &t);
    for (int i = 0; !is_joined && i < node->input_count; i++)
        if (reads(node, i))
            merge(&t, passed(self, node, output, i));
    if (t.state == DIA_TRACK_PLACED && dia_max(dia_common_multiple(self->stride, t.down), t.up) > DIA_MOST_STRIDE)
        t = LOST;
    if (t.state == DIA_TRACK_PLACED) {
        self->stride = dia_common_multiple(self->stride, t.down);
        if (!is_joined)
            meet_constants(self, node, output, &t);
    }
    self->tracks[node->outputs[output]->id] = t;
}

static void trace_axis(const dia_tiler *tiler, const dia_graph *graph, dia_value **inputs, int axis, tracer *self) {
    memset(self->tracks, 0, (size_t)graph->value_count * sizeof *self->tracks);
    for (size_t i = 0; i < tiler->input_count; i++) {
        const dia_tile_input *input = &tiler->inputs[i];
        if (!inputs[i] || !input->is_tiled || input->axes[axis] == DIA_NO_AXIS)
            continue;
        int64_t count = inputs[i]->tensor.shape[input->axes[axis]];
        self->tracks[inputs[i]->id] =
            (dia_track){DIA_TRACK_PLACED, input->axes[axis], 1, count, input->up[axis], input->down[axis], 0, count};
        self->stride = dia_common_multiple(self->stride, input->down[axis]);
    }
    /* The last node of a graph that has failed may have no shapes. */
    for (int n = 0; n < graph->node_count - (graph->status != DIA_OK); n++)
        for (int output = 0; output < graph->nodes[n]->output_count; output++)
            trace_output(self, graph->nodes[n], output);
}

static dia_status trace_graph(dia_tiler *self, const dia_planner *planner, const int64_t *size, dia_graph *graph,
                              dia_trace *trace) {
    dia_value **inputs = DIA_NEW(&graph->arena, dia_value *, self->input_count + self->output_count);
    if (!inputs)
        return DIA_ERROR_MEMORY;
    dia_value **outputs = inputs + self->input_count;
    dia_unroll(self, planner, size, graph, inputs, outputs);
    dia_track *tracks = DIA_NEW(&graph->arena, dia_track, graph->value_count);
    if (!tracks || graph->status == DIA_ERROR_MEMORY)
        return DIA_ERROR_MEMORY;
    for (int axis = 0; axis < self->rank; axis++) {
        tracer t = {tracks, 1};
        trace_axis(self, graph, inputs, axis, &t);
        trace->stride[axis] = t.stride;
        trace->digest[axis] = t.digest;
        for (size_t i = 0; i < self->output_count && graph->status == DIA_OK; i++) {
            dia_track *own = &trace->outputs[i].tracks[axis];
            *own = outputs[i] ? tracks[outputs[i]->id] : LOST;
            if (outputs[i])
                fill_axis(own, &outputs[i]->tensor);
        }
    }
    DIA_TRY(graph->status);
    /* What could not be unrolled may still have a shape that the interpreter can tell. */
    for (size_t i = 0; i < self->output_count; i++) {
        if (!outputs[i])
            DIA_TRY(dia_tiler_plan(self, size, NULL));
        trace->outputs[i].like =
            outputs[i] ? outputs[i]->tensor : *dia_session_output(self->session, self->outputs[i].index);
        trace->outputs[i].like.data = NULL;
    }
    return DIA_OK;
}

dia_status dia_trace_size(dia_tiler *self, const int64_t *size, dia_trace *trace) {
    *trace = (dia_trace){trace->outputs, {1, 1, 1}};
    dia_planner *planner;
    DIA_TRY(dia_model_planner(self->model, &planner, NULL));
    dia_graph *graph = dia_graph_new(self->model->options.allocator, NULL);
    dia_status status = graph ? trace_graph(self, planner, size, graph, trace) : DIA_ERROR_MEMORY;
    dia_graph_free(graph);
    dia_planner_free(planner);
    return status;
}
