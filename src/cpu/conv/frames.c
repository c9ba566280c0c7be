#include "cpu/conv/frames.h"

#include <math.h>

enum { LEAST_PHASES = 16 };

static const int FRAME_ORDER[] = {DIA_SAMPLE, DIA_DEPTH, DIA_HEIGHT, DIA_WIDTH, DIA_GROUP, DIA_CHANNEL};

static bool applies(const dia_conv_problem *problem) {
    const dia_grid *grid = &problem->grid;
    const dia_grid_axis *x = &grid->axes[DIA_GRID_X];
    for (int i = 1; i < DIA_GRID_X; i++)
        if (grid->axes[i].in > 1 || grid->axes[i].out > 1 || grid->axes[i].taps > 1 || grid->axes[i].phases > 1)
            return false;
    return !dia_is_integer_problem(problem) && problem->groups == 1 && problem->outputs == 1 && x->dilation == -1 &&
           x->phases >= LEAST_PHASES && x->taps % x->phases == 0 && x->origin <= 0;
}

/* Tap `j phases + r` is tap j of phase `phases - 1 - r`. The result has no buffer yet. */
static dia_conv_problem in_frames(const dia_conv_problem *problem) {
    const dia_grid_axis *x = &problem->grid.axes[DIA_GRID_X];
    int64_t taps = x->taps / x->phases;
    dia_conv_problem framed = {problem->grid,   problem->x, problem->weight,     .groups = 1,
                               problem->inputs, x->phases,  {.operand_count = 1}};
    framed.grid.axes[DIA_GRID_X] = (dia_grid_axis){x->size, 1, 1, 0, x->in, x->size, taps, 1, dia_tap_shift(x, 0)};
    framed.grid.phases = 1;
    framed.grid.taps = taps;
    dia_tensor *weight = &framed.weight.tensor;
    weight->shape[DIA_WEIGHT_OUTPUT] = x->phases;
    weight->strides[DIA_WEIGHT_OUTPUT] = -weight->strides[DIA_WIDTH];
    dia_view_narrow(&framed.weight, DIA_WIDTH, x->phases - 1, taps, x->phases);
    framed.y.tensor =
        (dia_tensor){NULL, DIA_F32, DIA_CONV_RANK, {problem->grid.axes[0].size, 1, x->phases, 1, 1, x->size}};
    dia_make_dense(&framed.y.tensor, FRAME_ORDER);
    return framed;
}

static double cost(const dia_lowering *lowering, const dia_conv_problem *problem) {
    if (!applies(problem))
        return INFINITY;
    dia_conv_problem framed = in_frames(problem);
    const dia_conv_method *method = dia_choose_conv_method(lowering, &framed);
    double copy = 2 * (double)problem->grid.positions * (double)problem->grid.phases *
                  dia_copying_cycles(dia_lowering_kernels(lowering));
    return method ? method->cost(lowering, &framed) + copy : INFINITY;
}

static void lower(dia_lowering *lowering, const dia_conv_problem *problem) {
    const dia_grid_axis *x = &problem->grid.axes[DIA_GRID_X];
    dia_conv_problem framed = in_frames(problem);
    const dia_conv_method *method = dia_choose_conv_method(lowering, &framed);
    framed.y = dia_lower_temporary(lowering, &framed.y.tensor, FRAME_ORDER);
    method->lower(lowering, &framed);
    dia_cpu_view operands[DIA_MAX_OPERANDS] = {framed.y};
    for (int i = 1; i < problem->chain.operand_count; i++)
        operands[i] = problem->operands[i];
    operands[0].tensor.shape[DIA_CHANNEL] = operands[0].tensor.strides[DIA_WIDTH] = 1;
    operands[0].tensor.shape[DIA_WIDTH] = x->out;
    operands[0].offset -= x->origin;
    if (problem->chain.link_count)
        dia_lower_chain(lowering, &problem->y, &problem->chain, operands);
    else
        dia_lower_copy(lowering, &problem->y, operands);
}

const dia_conv_method dia_conv_by_frames = {cost, lower};
