#include "cpu/conv/problem.h"

#include "cpu/conv/frames.h"

#include <math.h>

/* Five to seven channels neither fill a vector nor are woven quickly. */
static bool transposes_slowly(const dia_conv_problem *problem) {
    int64_t channels = problem->groups * problem->outputs;
    return channels > 4 && channels < 8;
}

const dia_conv_method *dia_choose_conv_method(const dia_lowering *lowering, const dia_conv_problem *problem) {
    static const dia_conv_method *const METHODS[] = {
        &dia_conv_by_channels, &dia_conv_by_planes, &dia_conv_depthwise, &dia_conv_depthwise_bytes,
        &dia_conv_overlap_add, &dia_conv_winograd,  &dia_conv_by_frames, &dia_conv_by_blocks};
    const dia_conv_method *best = NULL;
    double least = INFINITY;
    for (int i = 0; i < DIA_COUNT_OF(METHODS); i++) {
        double cost = METHODS[i]->cost(lowering, problem);
        /* A chain of such layers stays in planes unless it gains what the next one would spend on transposing. */
        if (transposes_slowly(problem) && problem->inputs == problem->outputs &&
            dia_conv_prefers_channels_last(lowering, problem, METHODS[i]))
            cost += (double)problem->grid.positions * (double)problem->outputs *
                    dia_transposing_cycles(dia_lowering_kernels(lowering), problem->outputs);
        if (cost < least) {
            least = cost;
            best = METHODS[i];
        }
    }
    return best;
}

/* A few channels fill no vector, and whatever reads them next does better along pixels. */
bool dia_conv_prefers_channels_last(const dia_lowering *lowering, const dia_conv_problem *problem,
                                    const dia_conv_method *method) {
    return (method != &dia_conv_by_planes && method != &dia_conv_overlap_add) ||
           (2 * problem->groups * problem->outputs > dia_lowering_kernels(lowering)->lanes &&
            !transposes_slowly(problem));
}

dia_cpu_view dia_grouped_view(const dia_cpu_view *view, int64_t groups) {
    dia_cpu_view grouped = *view;
    dia_tensor volume = dia_as_volume(&view->tensor), *tensor = &grouped.tensor;
    tensor->rank = DIA_CONV_RANK;
    for (int axis = DIA_CHANNEL; axis < DIA_CONV_RANK; axis++) {
        tensor->shape[axis] = volume.shape[axis - 1];
        tensor->strides[axis] = volume.strides[axis - 1];
    }
    tensor->shape[DIA_GROUP] = groups;
    tensor->shape[DIA_CHANNEL] /= groups;
    tensor->strides[DIA_GROUP] = tensor->shape[DIA_CHANNEL] * tensor->strides[DIA_CHANNEL];
    return grouped;
}

bool dia_has_channels_last(const dia_tensor *tensor) {
    int64_t channels = tensor->shape[DIA_CHANNEL];
    return (channels == 1 || tensor->strides[DIA_CHANNEL] == 1) &&
           (tensor->shape[DIA_GROUP] == 1 || tensor->strides[DIA_GROUP] == channels);
}

dia_cpu_view dia_with_channels_last(dia_lowering *lowering, const dia_cpu_view *view) {
    static const int ORDER[] = {DIA_SAMPLE, DIA_DEPTH, DIA_HEIGHT, DIA_WIDTH, DIA_GROUP, DIA_CHANNEL};
    if (dia_has_channels_last(&view->tensor))
        return *view;
    dia_cpu_view copy = dia_lower_temporary(lowering, &view->tensor, ORDER);
    dia_lower_copy(lowering, &copy, view);
    return copy;
}

bool dia_writes_channels_last(const dia_conv_problem *problem) {
    return !problem->shuffle.block &&
           (!problem->y.tensor.rank || problem->outputs == 1 || problem->y.tensor.strides[DIA_CHANNEL] == 1);
}

double dia_copying_cycles(const dia_kernels *kernels) {
    return 2.0 / kernels->lanes;
}

double dia_transposing_cycles(const dia_kernels *kernels, int64_t channels) {
    double filled = (double)channels / (double)dia_round_up(channels, kernels->lanes);
    bool is_woven = channels < kernels->lanes && (channels == 3 || (channels & (channels - 1)) == 0);
    return is_woven ? 5.0 / kernels->lanes : fmin(1.2, 5.0 / kernels->lanes / filled);
}

int dia_panel_vectors(const dia_kernels *kernels, int64_t columns) {
    int64_t vectors = dia_ceil_div(columns, kernels->lanes);
    if (kernels->registers < 32)
        return vectors == 1 ? 1 : vectors % 2 && vectors % 3 != 1 ? 3 : 2;
    int64_t rest = vectors % 4;
    return vectors < 4 ? (int)vectors : rest == 1 || (rest == 2 && vectors % 3 == 0) ? 3 : 4;
}
