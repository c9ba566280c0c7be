#include "cpu/conv/taps.h"

#include <string.h>

static void list_rows(dia_tap_lists *taps, const dia_grid *grid, int64_t lanes) {
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    int64_t tap[DIA_GRID_AXES], *first = taps->first_rows;
    for (int64_t t = 0; t < grid->taps; t += x->taps) {
        dia_split_tap(grid, t, tap);
        first[dia_flat_phase(grid, tap) / x->phases]++;
    }
    for (int64_t phase = 0; phase < grid->phases / x->phases; phase++)
        first[phase + 1] += first[phase];
    for (int64_t t = grid->taps - x->taps; t >= 0; t -= x->taps) {
        dia_split_tap(grid, t, tap);
        dia_outer_tap *row = &taps->rows[--first[dia_flat_phase(grid, tap) / x->phases]];
        row->weights = (intptr_t)(t * lanes);
        for (int i = 0; i < DIA_GRID_X; i++)
            row->shifts[i] = dia_tap_shift(&grid->axes[i], tap[i]);
    }
}

/* Taps that lie a stride apart have one phase. A row's weights are packed as such series, one after the other. */
static void list_runs(dia_tap_lists *taps, const dia_grid_axis *x, int64_t longest) {
    int64_t count = 0;
    for (int64_t phase = 0; phase < x->phases; taps->first_runs[++phase] = count)
        for (int64_t start = 0, place = 0; start < dia_min(x->phases, x->taps); start++) {
            int64_t left = dia_ceil_div(x->taps - start, x->phases);
            for (int64_t t = start, length; dia_tap_phase(x, start) == phase && left; t += length * x->phases) {
                length = dia_ceil_div(left, dia_ceil_div(left, longest));
                taps->runs[count++] = (dia_tap_run){dia_tap_shift(x, t), place, (int)length};
                place += length;
                left -= length;
            }
            place += left;
        }
}

bool dia_sort_taps(dia_lowering *lowering, dia_tap_lists *taps, const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    *taps = (dia_tap_lists){dia_lower_alloc(lowering, grid->taps / x->taps, sizeof *taps->rows),
                            dia_lower_alloc(lowering, x->taps, sizeof *taps->runs),
                            dia_lower_alloc(lowering, grid->phases / x->phases + 1, sizeof(int64_t)),
                            dia_lower_alloc(lowering, x->phases + 1, sizeof(int64_t))};
    if (!taps->rows || !taps->runs || !taps->first_rows || !taps->first_runs)
        return false;
    int lanes = dia_lowering_kernels(lowering)->lanes;
    list_rows(taps, grid, lanes);
    list_runs(taps, x, dia_abs(x->dilation) > 1 ? 1 : dia_longest_tap_run(x->step, problem->groups < lanes));
    return true;
}

typedef struct packing {
    int64_t shape[DIA_CONV_RANK], strides[DIA_CONV_RANK], phases;
} packing;

static dia_status pack(const dia_cpu_task *task) {
    const packing *p = task->params;
    const int64_t lanes = task->kernels->lanes, channels = p->shape[DIA_WEIGHT_GROUP], width = p->shape[DIA_WIDTH];
    const int64_t panels = dia_ceil_div(channels, lanes), rows = p->shape[DIA_DEPTH] * p->shape[DIA_HEIGHT];
    float *to = (float *)task->data[1] + dia_task_begin(task, panels) * rows * width * lanes;
    for (int64_t panel = dia_task_begin(task, panels); panel < dia_task_end(task, panels); panel++)
        for (int64_t row = 0; row < rows; row++) {
            const float *from = (const float *)task->data[0] +
                                dia_clamp(channels - lanes, 0, panel * lanes) * p->strides[DIA_WEIGHT_GROUP] +
                                row / p->shape[DIA_HEIGHT] * p->strides[DIA_DEPTH] +
                                row % p->shape[DIA_HEIGHT] * p->strides[DIA_HEIGHT];
            for (int64_t start = 0; start < dia_min(p->phases, width); start++)
                for (int64_t t = start; t < width; t += p->phases)
                    for (int64_t c = 0; c < lanes; c++)
                        *to++ = c < channels ? from[c * p->strides[DIA_WEIGHT_GROUP] + t * p->strides[DIA_WIDTH]] : 0;
        }
    return DIA_OK;
}

dia_cpu_view dia_pack_depthwise(dia_lowering *lowering, const dia_conv_problem *problem) {
    packing p = {.phases = problem->grid.axes[DIA_GRID_X].phases};
    memcpy(p.shape, problem->weight.tensor.shape, sizeof p.shape);
    memcpy(p.strides, problem->weight.tensor.strides, sizeof p.strides);
    int64_t lanes = dia_lowering_kernels(lowering)->lanes, panels = dia_ceil_div(problem->groups, lanes);
    int64_t floats = panels * problem->grid.taps * lanes;
    return dia_lower_derived(lowering,
                             &(dia_step_request){"pack weights", pack, &p, sizeof p, &problem->weight, 1, 0,
                                                 dia_lower_task_count(lowering, (double)floats, panels)},
                             floats);
}
