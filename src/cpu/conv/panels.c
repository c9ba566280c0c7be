#include "cpu/conv/panels.h"

#include "cpu/sweep.h"

#include <string.h>

enum { INPUTS_AT_ONCE = 64 };

typedef struct packing {
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK];
    int64_t width;
} packing;

static int64_t part_count(const packing *p) {
    return p->shape[DIA_WEIGHT_GROUP] * dia_ceil_div(p->shape[DIA_WEIGHT_OUTPUT], p->width) *
           dia_ceil_div(p->shape[DIA_WEIGHT_INPUT], INPUTS_AT_ONCE);
}

static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    int64_t outputs = p->shape[DIA_WEIGHT_OUTPUT], inputs = p->shape[DIA_WEIGHT_INPUT], width = p->width;
    int64_t parts[] = {p->shape[DIA_WEIGHT_GROUP], dia_ceil_div(outputs, width), dia_ceil_div(inputs, INPUTS_AT_ONCE)};
    int64_t taps = dia_volume(p->shape + DIA_DEPTH), tap_step = inputs * width, at[3];
    for (int64_t part = dia_task_begin(task, part_count(p)); part < dia_task_end(task, part_count(p)); part++) {
        dia_unravel(part, parts, 3, at);
        dia_tensor from = dia_tensor_dense(DIA_F32, DIA_CONV_RANK, p->shape, task->data[0]);
        memcpy(from.strides, p->strides, sizeof p->strides);
        int64_t input = at[2] * INPUTS_AT_ONCE, count = dia_min(INPUTS_AT_ONCE, inputs - input);
        dia_narrow(&from, DIA_WEIGHT_GROUP, at[0], 1, 1);
        dia_narrow(&from, DIA_WEIGHT_OUTPUT, at[1] * width, dia_min(width, outputs - at[1] * width), 1);
        dia_narrow(&from, DIA_WEIGHT_INPUT, input, count, 1);
        float *start = (float *)task->data[1] + (at[0] * parts[1] + at[1]) * taps * tap_step + input * width;
        for (int64_t t = 0; from.shape[DIA_WEIGHT_OUTPUT] < width && t < taps; t++)
            memset(start + t * tap_step, 0, (size_t)(count * width) * sizeof(float));
        int64_t row = p->shape[DIA_WIDTH] * tap_step;
        dia_tensor to = from;
        to.data = start;
        memcpy(to.strides, (int64_t[]){0, 1, width, p->shape[DIA_HEIGHT] * row, row, tap_step}, sizeof p->strides);
        /* Taps that are counted backwards are still read forwards, for the copy's vector path. */
        for (int axis = DIA_DEPTH; axis < DIA_CONV_RANK; axis++)
            if (from.strides[axis] < 0) {
                dia_narrow(&from, axis, from.shape[axis] - 1, from.shape[axis], -1);
                dia_narrow(&to, axis, to.shape[axis] - 1, to.shape[axis], -1);
            }
        dia_copy_floats(task->kernels, &to, &from);
    }
    return DIA_OK;
}

dia_cpu_view dia_pack_panels(dia_lowering *lowering, const dia_cpu_view *weight, int64_t width) {
    packing p = {.width = width};
    memcpy(p.shape, weight->tensor.shape, sizeof p.shape);
    memcpy(p.strides, weight->tensor.strides, sizeof p.strides);
    int64_t outputs = p.shape[DIA_WEIGHT_OUTPUT];
    int64_t floats = dia_tensor_count(&weight->tensor) / outputs * dia_round_up(outputs, width);
    int64_t tasks = dia_lower_task_count(lowering, (double)floats, part_count(&p));
    return dia_lower_derived(lowering, &(dia_step_request){"pack weights", pack, &p, sizeof p, weight, 1, 0, tasks}, floats);
}
