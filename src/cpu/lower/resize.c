#include "ops/resize.h"

#include "base/memory.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lower/remap.h"

static bool has_extrapolation(const dia_resize *resize) {
    return resize->transform == DIA_RESIZE_TF_CROP_AND_RESIZE;
}

static dia_axis_map nearest_map(dia_lowering *lowering, const dia_resize *resize, int axis) {
    int32_t *sources = dia_lower_alloc(lowering, resize->axes[axis].out, sizeof *sources);
    for (int64_t i = 0, first; sources && i < resize->axes[axis].out; i++) {
        double weight;
        sources[i] = dia_resize_taps(resize, axis, i, &first, &weight) ? (int32_t)first : -1;
    }
    return (dia_axis_map){true, .others = sources};
}

static void lower_nearest(dia_lowering *lowering, const dia_resize *resize, const dia_cpu_view *to,
                          const dia_cpu_view *from) {
    dia_remap remap = {"resize nearest", *to, *from};
    for (int axis = 0; axis < resize->rank; axis++)
        if (!dia_resize_keeps_axis(resize, axis))
            remap.maps[axis] = nearest_map(lowering, resize, axis);
    if (has_extrapolation(resize))
        remap.fill = dia_lower_scalar(lowering, (float)resize->extrapolation);
    dia_lower_remap(lowering, &remap);
}

/* Each output line is made in two passes: the input lines around it blend into one, and that one is
 * resized along its length. */
typedef struct blend_params {
    dia_line_nest nest;
    dia_taps taps[DIA_NEST_AXES]; /* zeroed for an unchanged loop */
    int64_t most_lines;
    float fill;
} blend_params;

static dia_taps taps_of(dia_lowering *lowering, const dia_resize *resize, int axis) {
    int64_t size = resize->axes[axis].out, most = dia_resize_max_taps(resize, axis);
    int32_t *first = dia_lower_alloc(lowering, 2 * size, sizeof *first);
    float *weights = dia_lower_alloc(lowering, size * most, sizeof *weights);
    double *exact = dia_lower_alloc(lowering, most, sizeof *exact);
    if (!first || !weights || !exact)
        return (dia_taps){0};
    int32_t *counts = first + size;
    for (int64_t i = 0, start; i < size; i++) {
        counts[i] = (int32_t)dia_resize_taps(resize, axis, i, &start, exact);
        first[i] = (int32_t)start;
        for (int t = 0; t < counts[i]; t++)
            weights[t * size + i] = (float)exact[t];
    }
    return (dia_taps){first, counts, weights, size, (int)most};
}

/* The input lines that make the output line at `index`. Returns their number. */
static int lines_around(const blend_params *p, const int64_t *index, int64_t *offsets, float *weights) {
    int count = 1;
    offsets[0] = 0;
    weights[0] = 1;
    for (int loop = 0; loop < p->nest.rank - 1; loop++) {
        const dia_taps *taps = &p->taps[loop];
        int64_t at = index[loop], first = taps->most ? taps->first[at] : at;
        int own = taps->most ? taps->counts[at] : 1;
        for (int t = own - 1; t >= 0; t--)
            for (int i = 0; i < count; i++) {
                offsets[t * count + i] = offsets[i] + (first + t) * p->nest.from_strides[loop];
                weights[t * count + i] = weights[i] * (taps->most ? taps->weights[t * taps->weight_step + at] : 1);
            }
        count *= own;
    }
    return count;
}

/* The input positions [*low, *high) that `count` outputs read. */
static void reach_of(const dia_taps *taps, int64_t count, int64_t *low, int64_t *high) {
    *low = INT32_MAX;
    *high = 0;
    for (int64_t i = 0; i < count; i++)
        if (taps->counts[i]) {
            *low = dia_min(*low, taps->first[i]);
            *high = dia_max(*high, taps->first[i] + taps->counts[i]);
        }
    *low = dia_min(*low, *high);
}

static int64_t list_bytes(const blend_params *p) {
    return dia_round_up(p->most_lines * (int64_t)(sizeof(int64_t) + sizeof(float)), DIA_ALIGNMENT);
}

static void blend_part(const dia_cpu_task *task, const int64_t *index, int64_t positions) {
    const blend_params *p = task->params;
    const dia_line_nest *nest = &p->nest;
    int last = nest->rank - 1;
    int64_t *offsets = task->scratch, begin = index[last], low = 0, high = nest->size;
    float *weights = (float *)(offsets + p->most_lines), *blended = (void *)((char *)task->scratch + list_bytes(p));
    const float *x = task->data[0];
    int count = lines_around(p, index, offsets, weights);
    dia_lines line =
        dia_nest_lines(nest, (float *)task->data[1] + dia_offset_of(index, nest->to_strides, nest->rank), x, &p->fill);
    dia_taps taps = p->taps[last];
    if (!taps.most || !count) {
        line.from = count ? x + begin * line.from_step : x;
        line.from_step = count ? line.from_step : 0;
        task->kernels->blend_across(&line, offsets, weights, count, positions);
        return;
    }
    taps.first += begin;
    taps.counts += begin;
    taps.weights += begin;
    line.from = x + offsets[0];
    if (count > 1 || weights[0] != 1) {
        if (positions < nest->shape[last])
            reach_of(&taps, positions, &low, &high);
        dia_lines across = dia_nest_lines(nest, blended + low * nest->run, x + low * line.from_step, &p->fill);
        line.from = blended;
        line.from_step = across.to_step = nest->run;
        task->kernels->blend_across(&across, offsets, weights, count, high - low);
    }
    task->kernels->blend_line(&line, &taps, positions);
}

static dia_status run_blend(const dia_cpu_task *task) {
    const dia_line_nest *nest = &((const blend_params *)task->params)->nest;
    int last = nest->rank - 1;
    int64_t at = dia_task_begin(task, nest->positions), end = dia_task_end(task, nest->positions), index[DIA_NEST_AXES];
    dia_unravel(at, nest->shape, nest->rank, index);
    for (; at < end; index[last] = 0, dia_next_index(index, nest->shape, last)) {
        int64_t positions = dia_min(nest->shape[last] - index[last], end - at);
        blend_part(task, index, positions);
        at += positions;
    }
    return DIA_OK;
}

static void lower_blend(dia_lowering *lowering, const dia_resize *resize, unsigned changed, const dia_cpu_view *to,
                        const dia_cpu_view *from) {
    blend_params p = {dia_line_nest_of(&to->tensor, &from->tensor, changed), .most_lines = 1,
                      .fill = (float)resize->extrapolation};
    int last = p.nest.rank - 1;
    for (int loop = 0; loop <= last; loop++) {
        if (p.nest.axes[loop] >= 0)
            p.taps[loop] = taps_of(lowering, resize, p.nest.axes[loop]);
        p.most_lines *= loop < last ? dia_max(p.taps[loop].most, 1) : 1;
    }
    double count = (double)dia_tensor_count(&to->tensor), shrinking = (double)p.nest.size / (double)p.nest.shape[last];
    double cycles = count * (p.taps[last].most + shrinking * (double)p.most_lines) / 4;
    int64_t line_bytes = p.taps[last].most ? p.nest.size * p.nest.run * (int64_t)sizeof(float) : 0;
    dia_lower_step(lowering, &(dia_step_request){resize->mode == DIA_CUBIC ? "resize cubic" : "resize linear",
                                                 run_blend, &p, sizeof p, (dia_cpu_view[]){*from, *to}, 1, 1,
                                                 dia_lower_task_count(lowering, cycles, p.nest.positions),
                                                 .scratch = list_bytes(&p) + line_bytes});
}

bool dia_lower_resize(dia_lowering *lowering, const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    bool only_copies = resize.mode == DIA_NEAREST && !has_extrapolation(&resize);
    unsigned changed = 0;
    int64_t taps = 1;
    for (int axis = 0; axis < resize.rank; axis++) {
        changed |= (unsigned)!dia_resize_keeps_axis(&resize, axis) << axis;
        taps *= dia_resize_max_taps(&resize, axis);
    }
    if ((dia_node_input(node, 0)->dtype != DIA_F32 && !only_copies) || !dia_fits_tables(node) || taps > INT32_MAX)
        return false;
    int order[DIA_MAX_RANK];
    dia_cpu_view from = dia_lower_ordered_input(lowering, node->inputs[0], order);
    if (!changed) {
        dia_lower_alias(lowering, node->outputs[0], &from);
        return true;
    }
    dia_cpu_view to = dia_lower_output(lowering, node->outputs[0], order);
    if (resize.mode == DIA_NEAREST)
        lower_nearest(lowering, &resize, &to, &from);
    else
        lower_blend(lowering, &resize, changed, &to, &from);
    return true;
}
