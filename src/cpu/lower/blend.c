#include "cpu/lower/blend.h"

#include "base/memory.h"

/* Each output line is made in two passes: the input lines around it blend into one, and that one is
 * resized along its length. */
typedef struct blend_params {
    dia_line_nest nest;
    dia_taps taps[DIA_NEST_AXES]; /* zeroed for an unchanged loop */
    int64_t most_lines;
    float fill;
} blend_params;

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

void dia_lower_blend(dia_lowering *lowering, const dia_blend *blend) {
    const dia_cpu_view *to = &blend->to, *from = &blend->from;
    unsigned changed = 0;
    for (int axis = 0; axis < to->tensor.rank; axis++)
        changed |= (unsigned)(blend->taps[axis].most > 0) << axis;
    blend_params p = {dia_line_nest_of(&to->tensor, &from->tensor, changed), .most_lines = 1, .fill = blend->fill};
    int last = p.nest.rank - 1;
    for (int loop = 0; loop <= last; loop++) {
        if (p.nest.axes[loop] >= 0)
            p.taps[loop] = blend->taps[p.nest.axes[loop]];
        p.most_lines *= loop < last ? dia_max(p.taps[loop].most, 1) : 1;
    }
    double count = (double)dia_tensor_count(&to->tensor), shrinking = (double)p.nest.size / (double)p.nest.shape[last];
    double cycles = count * (p.taps[last].most + shrinking * (double)p.most_lines) / 4;
    int64_t line_bytes = p.taps[last].most ? p.nest.size * p.nest.run * (int64_t)sizeof(float) : 0;
    dia_lower_step(lowering, &(dia_step_request){blend->kernel, run_blend, &p, sizeof p, (dia_cpu_view[]){*from, *to},
                                                 1, 1, dia_lower_task_count(lowering, cycles, p.nest.positions),
                                                 .scratch = list_bytes(&p) + line_bytes});
}
