#include "cpu/lower/line_nest.h"

static void add_loop(dia_line_nest *nest, int axis, int64_t count, int64_t to_stride, int64_t from_stride) {
    int last = nest->rank - 1;
    bool continues = axis < 0 && last >= 0 && nest->axes[last] < 0 && nest->to_strides[last] == count * to_stride &&
                     nest->from_strides[last] == count * from_stride;
    if (!continues)
        nest->shape[last = nest->rank++] = 1;
    nest->axes[last] = axis;
    nest->shape[last] *= count;
    nest->to_strides[last] = to_stride;
    nest->from_strides[last] = from_stride;
}

dia_line_nest dia_line_nest_of(const dia_tensor *to, const dia_tensor *from, unsigned changed) {
    dia_line_nest nest = {.rank = 2, .axes = {-1, -1}, .shape = {1, 1}, .run = 1};
    int order[DIA_MAX_RANK];
    dia_memory_order(to, order);
    for (int i = 0; i < to->rank; i++) {
        int axis = order[i];
        if (changed >> axis & 1 || to->shape[axis] > 1)
            add_loop(&nest, changed >> axis & 1 ? axis : -1, to->shape[axis], to->strides[axis], from->strides[axis]);
    }
    int last = nest.rank - 1;
    if (last > 2 && nest.axes[last] < 0 && nest.to_strides[last] == 1 && nest.from_strides[last] == 1)
        nest.run = nest.shape[nest.rank-- - 1];
    last = nest.rank - 1;
    nest.size = nest.axes[last] < 0 ? nest.shape[last] : from->shape[nest.axes[last]];
    nest.positions = dia_tensor_count(to) / nest.run;
    return nest;
}

dia_lines dia_nest_lines(const dia_line_nest *nest, void *to, const void *from, const void *fill) {
    int last = nest->rank - 1;
    return (dia_lines){.to = to,
                       .from = from,
                       .to_step = nest->to_strides[last],
                       .from_step = nest->from_strides[last],
                       .run = nest->run,
                       .size = nest->size,
                       .count = 1,
                       .to_line_step = nest->to_strides[last - 1],
                       .fill = fill};
}

bool dia_fits_tables(const dia_node *node) {
    const dia_tensor *both[] = {&node->inputs[0]->tensor, &node->outputs[0]->tensor};
    for (int i = 0; i < 2; i++)
        for (int axis = 0; axis < both[i]->rank; axis++)
            if (both[i]->shape[axis] > INT32_MAX / 2)
                return false;
    return true;
}

dia_cpu_view dia_lower_ordered_input(dia_lowering *lowering, const dia_value *value, int *order) {
    dia_cpu_view view = dia_lower_input(lowering, value);
    const dia_tensor *x = &view.tensor;
    dia_memory_order(x, order);
    bool has_runs = dia_tensor_count(x) == 1 || x->strides[order[x->rank - 1]] == 1;
    return has_runs ? view : dia_lower_dense_input(lowering, value, order);
}
