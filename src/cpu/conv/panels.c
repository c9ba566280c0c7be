#include "cpu/conv/panels.h"

#include "cpu/sweep.h"

#include <string.h>

enum { INPUTS_AT_ONCE = 64, LATE_FLOATS = 128 << 10 };

dia_panels dia_panels_of(const dia_tensor *weight, int64_t width) {
    dia_panels panels = {.width = width};
    memcpy(panels.shape, weight->shape, sizeof panels.shape);
    memcpy(panels.strides, weight->strides, sizeof panels.strides);
    return panels;
}

void dia_gather_panel(const dia_kernels *kernels, const dia_panels *panels, const float *weight, int64_t panel,
                      int64_t input, int64_t count, float *to, int64_t tap_step) {
    const int64_t *shape = panels->shape, width = panels->width, outputs = shape[DIA_WEIGHT_OUTPUT];
    int64_t per_group = dia_ceil_div(outputs, width), output = panel % per_group * width;
    dia_tensor from = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, shape, (float *)weight);
    memcpy(from.strides, panels->strides, sizeof panels->strides);
    dia_narrow(&from, DIA_WEIGHT_GROUP, panel / per_group, 1, 1);
    dia_narrow(&from, DIA_WEIGHT_OUTPUT, output, dia_min(width, outputs - output), 1);
    dia_narrow(&from, DIA_WEIGHT_INPUT, input, count, 1);
    for (int64_t t = 0; output + width > outputs && t < dia_volume(shape + DIA_DEPTH); t++)
        memset(to + t * tap_step, 0, (size_t)(count * width) * sizeof(float));
    int64_t row = shape[DIA_WIDTH] * tap_step;
    dia_tensor packed = from;
    packed.data = to;
    memcpy(packed.strides, (int64_t[]){0, 1, width, shape[DIA_HEIGHT] * row, row, tap_step}, sizeof panels->strides);
    /* Taps that are counted backwards are still read forwards, for the copy's vector path. */
    for (int axis = DIA_DEPTH; axis < DIA_CONV_RANK; axis++)
        if (from.strides[axis] < 0) {
            dia_narrow(&from, axis, shape[axis] - 1, shape[axis], -1);
            dia_narrow(&packed, axis, shape[axis] - 1, shape[axis], -1);
        }
    int64_t taps = dia_volume(shape + DIA_DEPTH), step = packed.strides[DIA_WIDTH];
    bool is_run = taps >= DIA_LEAST_PACKED_TAPS && from.shape[DIA_WEIGHT_OUTPUT] % kernels->lanes == 0;
    for (int64_t axis = DIA_WIDTH, span = 1; axis >= DIA_DEPTH; span *= shape[axis--])
        is_run &= shape[axis] == 1 || (from.strides[axis] == span && packed.strides[axis] == span * step);
    if (is_run)
        kernels->pack_taps(&(dia_pack_taps){packed.data, from.data, from.shape[DIA_WEIGHT_OUTPUT], count, taps,
                                            from.strides[DIA_WEIGHT_OUTPUT], from.strides[DIA_WEIGHT_INPUT], step,
                                            width});
    else
        dia_copy_floats(kernels, &packed, &from);
}

bool dia_packs_late(const dia_cpu_view *weight, int64_t box_count) {
    return !dia_view_constant(weight) && box_count == 1 && dia_tensor_count(&weight->tensor) >= LATE_FLOATS;
}

const float *dia_find_panel(const dia_kernels *kernels, const dia_panels *panels, bool is_late, const float *weights,
                            int64_t panel, float *scratch) {
    if (!is_late)
        return weights + panel * dia_panel_floats(panels);
    int64_t inputs = panels->shape[DIA_WEIGHT_INPUT];
    for (int64_t input = 0; input < inputs; input += INPUTS_AT_ONCE)
        dia_gather_panel(kernels, panels, weights, panel, input, dia_min(INPUTS_AT_ONCE, inputs - input),
                         scratch + input * panels->width, inputs * panels->width);
    return scratch;
}

static int64_t part_count(const dia_panels *p) {
    return p->shape[DIA_WEIGHT_GROUP] * dia_ceil_div(p->shape[DIA_WEIGHT_OUTPUT], p->width) *
           dia_ceil_div(p->shape[DIA_WEIGHT_INPUT], INPUTS_AT_ONCE);
}

static dia_status pack(const dia_cpu_task *task) {
    const dia_panels *p = task->params;
    int64_t inputs = p->shape[DIA_WEIGHT_INPUT], per_panel = dia_ceil_div(inputs, INPUTS_AT_ONCE),
            tap_step = inputs * p->width;
    for (int64_t part = dia_task_begin(task, part_count(p)); part < dia_task_end(task, part_count(p)); part++) {
        int64_t panel = part / per_panel, input = part % per_panel * INPUTS_AT_ONCE;
        float *to = (float *)task->data[1] + panel * dia_volume(p->shape + DIA_DEPTH) * tap_step + input * p->width;
        dia_gather_panel(task->kernels, p, task->data[0], panel, input, dia_min(INPUTS_AT_ONCE, inputs - input), to,
                         tap_step);
    }
    return DIA_OK;
}

dia_cpu_view dia_pack_panels(dia_lowering *lowering, const dia_cpu_view *weight, int64_t width) {
    dia_panels p = dia_panels_of(&weight->tensor, width);
    int64_t outputs = p.shape[DIA_WEIGHT_OUTPUT];
    int64_t floats = dia_tensor_count(&weight->tensor) / outputs * dia_round_up(outputs, width);
    int64_t tasks = dia_lower_task_count(lowering, (double)floats, part_count(&p));
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, weight, 1, 0, tasks},
                             floats);
}
