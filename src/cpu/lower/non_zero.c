#include "cpu/lower/lowerings.h"

#include <string.h>

/* Appends the positions of what is not zero in a row, and returns their count. A bool is tried eight at a time. */
static int64_t find_in_row(dia_dtype dtype, const void *row, int64_t width, int64_t *positions) {
    int64_t found = 0;
    for (int64_t start = 0; start < width; start += 8) {
        uint64_t eight = 1;
        if (dtype == DIA_BOOL && start + 8 <= width)
            memcpy(&eight, (const uint8_t *)row + start, sizeof eight);
        for (int64_t i = start, end = eight ? dia_min(start + 8, width) : start; i < end; i++) {
            positions[found] = i;
            found += dtype == DIA_BOOL ? ((const uint8_t *)row)[i] != 0 : ((const float *)row)[i] != 0;
        }
    }
    return found;
}

static dia_status find(const dia_cpu_task *task) {
    const dia_tensor *x = task->params;
    int last = x->rank - 1;
    int64_t *places = task->data[1], index[DIA_MAX_RANK] = {0}, count = dia_tensor_count(x), found = 0;
    const char *row = task->data[0];
    do {
        int64_t end = found + find_in_row(x->dtype, row, x->shape[last], places + last * count + found);
        for (; found < end; found++)
            for (int axis = 0; axis < last; axis++)
                places[axis * count + found] = index[axis];
        row += x->shape[last] * (x->dtype == DIA_BOOL ? 1 : (int64_t)sizeof(float));
    } while (dia_next_index(index, x->shape, last));
    *(int64_t *)task->data[2] = found;
    return DIA_OK;
}

bool dia_lower_non_zero(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    if (x->dtype != DIA_BOOL && x->dtype != DIA_F32)
        return false;
    dia_cpu_view views[3] = {dia_lower_dense_input(lowering, node->inputs[0], NULL)};
    for (int i = 0; i < 2; i++)
        views[1 + i] = dia_lower_dense_output(lowering, node->outputs[i], NULL);
    dia_lower_step(lowering, &(dia_step_request){"compaction", find, x, sizeof *x, views, 1, 2, 1});
    return true;
}
