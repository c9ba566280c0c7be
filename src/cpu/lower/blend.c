#include "cpu/lower/blend.h"

#include "cpu/accelerator.h"

#include "base/memory.h"

/* Each output line is made in two passes: the input lines around it blend into one, and that one is resized along its
 * length. That costs much for each position whose run is short. So where several output lines share their input lines,
 * those are resized first and kept, and only they blend. */
enum { MOST_KEPT_LINES = 4, LONGEST_KEPT_LINE = 16384, SHORT_RUN = 32 };

typedef struct blend_params {
    dia_line_nest nest;
    dia_taps taps[DIA_NEST_AXES]; /* zeroed for an unchanged loop */
    int64_t most_lines;
    float fill;
    bool resizes_first;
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

/* The offsets of the input lines that the scratch holds, resized. */
typedef struct kept_lines {
    int64_t offsets[MOST_KEPT_LINES];
    unsigned filled;
} kept_lines;

static int slot_of(const kept_lines *kept, int64_t offset) {
    for (int slot = 0; slot < MOST_KEPT_LINES; slot++)
        if (kept->filled >> slot & 1 && kept->offsets[slot] == offset)
            return slot;
    return -1;
}

static void blend_kept_lines(const dia_cpu_task *task, kept_lines *kept, const int64_t *index, int64_t positions) {
    const blend_params *p = task->params;
    const dia_line_nest *nest = &p->nest;
    int last = nest->rank - 1;
    int64_t offsets[MOST_KEPT_LINES], length = nest->shape[last] * nest->run;
    float weights[MOST_KEPT_LINES], *room = task->scratch;
    int count = lines_around(p, index, offsets, weights);
    unsigned wanted = 0;
    for (int t = 0; t < count; t++) {
        int slot = slot_of(kept, offsets[t]);
        wanted |= slot < 0 ? 0 : 1U << slot;
    }
    for (int t = 0; t < count; t++) {
        int slot = slot_of(kept, offsets[t]);
        if (slot < 0) {
            slot = __builtin_ctz(~wanted);
            dia_lines along =
                dia_nest_lines(nest, room + slot * length, (const float *)task->data[0] + offsets[t], &p->fill);
            along.to_step = nest->run;
            task->kernels->blend_line(&along, &p->taps[last], nest->shape[last]);
            kept->offsets[slot] = offsets[t];
            kept->filled |= 1U << slot;
            wanted |= 1U << slot;
        }
        offsets[t] = slot * length;
    }
    dia_lines line = dia_nest_lines(nest, (float *)task->data[1] + dia_offset_of(index, nest->to_strides, nest->rank),
                                    room + index[last] * nest->run, &p->fill);
    line.from_step = nest->run;
    task->kernels->blend_across(&line, offsets, weights, count, positions);
}

static dia_status run_blend(const dia_cpu_task *task) {
    const blend_params *p = task->params;
    const dia_line_nest *nest = &p->nest;
    kept_lines kept = {{0}};
    int last = nest->rank - 1;
    int64_t at = dia_task_begin(task, nest->positions), end = dia_task_end(task, nest->positions);
    int64_t index[DIA_NEST_AXES] = {0};
    dia_unravel(at, nest->shape, nest->rank, index);
    for (; at < end; index[last] = 0, dia_next_index(index, nest->shape, last)) {
        int64_t positions = dia_min(nest->shape[last] - index[last], end - at);
        if (p->resizes_first)
            blend_kept_lines(task, &kept, index, positions);
        else
            blend_part(task, index, positions);
        at += positions;
    }
    return DIA_OK;
}

/* A blend of two fills need not be the fill. */
static bool can_resize_first(const blend_params *p) {
    int last = p->nest.rank - 1;
    const dia_taps *along = &p->taps[last];
    for (int64_t i = 0; along->most && i < p->nest.shape[last]; i++)
        if (!along->counts[i])
            return false;
    return along->most && p->taps[last - 1].most && p->most_lines <= MOST_KEPT_LINES &&
           p->nest.shape[last] * p->nest.run <= LONGEST_KEPT_LINE;
}

void dia_lower_blend(dia_lowering *lowering, const dia_blend *blend) {
    if (lowering->is_on_device) {
        lowering->target.accelerator->blend(lowering, blend);
        return;
    }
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
    int64_t scratch = list_bytes(&p) + (p.taps[last].most ? p.nest.size * p.nest.run * (int64_t)sizeof(float) : 0);
    int64_t parts = p.nest.positions, input_lines = dia_tensor_count(&from->tensor) / (p.nest.size * p.nest.run);
    p.resizes_first =
        p.nest.run <= SHORT_RUN && 2 * parts / p.nest.shape[last] >= 3 * input_lines && can_resize_first(&p);
    if (p.resizes_first) {
        scratch = p.most_lines * p.nest.shape[last] * p.nest.run * (int64_t)sizeof(float);
        parts = dia_ceil_div(input_lines, 2 * p.most_lines);
    }
    dia_lower_step(lowering, &(dia_step_request){blend->kernel, run_blend, &p, sizeof p, (dia_cpu_view[]){*from, *to},
                                                 1, 1, dia_lower_task_count(lowering, cycles, parts), scratch});
}
