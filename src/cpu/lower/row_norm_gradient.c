/* The backward of LayerNorm and RMSNorm in one pass. Each slab of rows has sums of its own, and slabs follow from the
 * shape alone. */

#include "cpu/lower/lowerings.h"

#include <string.h>

enum { X, DY, SCALE, DX, DSCALE, DBIAS, VIEWS };
enum { MOST_SLABS = 32, SLAB_FLOATS = 16 << 10, FEWEST_ROWS = 8 };

typedef struct plan {
    dia_row_gradient rows; /* all of them, without addresses */
    int64_t slabs;
} plan;

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    float *const *data = (float *const *)task->data;
    dia_row_gradient rows = p->rows;
    for (int64_t slab = dia_task_begin(task, p->slabs); slab < dia_task_end(task, p->slabs); slab++) {
        int64_t first = slab * p->rows.count / p->slabs, start = first * rows.length;
        rows.count = (slab + 1) * p->rows.count / p->slabs - first;
        rows.x = data[X] + start;
        rows.dy = data[DY] + start;
        rows.dx = data[DX] + start;
        rows.scale = data[SCALE];
        rows.dscale = memset(data[DSCALE] + slab * rows.length, 0, (size_t)rows.length * sizeof(float));
        rows.dbias = memset(data[DBIAS] + slab * rows.length, 0, (size_t)rows.length * sizeof(float));
        task->kernels->row_norm_gradient(&rows);
    }
    return DIA_OK;
}

/* Rows come in the order that they have in x, and each is a run. */
static void order_rows(const dia_tensor *x, unsigned axes, int *order) {
    int count = 0;
    dia_memory_order(x, order);
    for (int i = 0; i < x->rank; i++)
        if (axes >> order[i] & 1)
            order[count++] = order[i];
    for (int axis = 0; axis < x->rank; axis++)
        if (!(axes >> axis & 1))
            order[count++] = axis;
}

bool dia_lower_row_norm_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_cpu_view views[VIEWS] = {dia_lower_input(lowering, node->inputs[X])};
    if (views[X].tensor.dtype != DIA_F32)
        return false;
    int order[DIA_MAX_RANK];
    order_rows(&views[X].tensor, (unsigned)dia_int_attribute(node, "axes", 0), order);
    for (int i = X; i <= SCALE; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], i == SCALE ? NULL : order);
    int64_t floats = dia_tensor_count(&views[X].tensor), length = dia_tensor_count(&views[SCALE].tensor);
    plan p = {{.count = floats / length,
               length,
               (float)dia_real_attribute(node, "epsilon", 0),
               dia_int_attribute(node, "centred", 1)},
              dia_clamp(dia_min(floats / SLAB_FLOATS, floats / length / FEWEST_ROWS), 1, MOST_SLABS)};
    p.slabs -= p.slabs > 1 && p.slabs % 2;
    views[DX] = dia_lower_dense_output(lowering, node->outputs[0], order);
    for (int i = DSCALE; i <= DBIAS; i++)
        views[i] = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_F32, 2, {p.slabs, length}}, NULL);
    /* With one row, the scale may have the place of dx too. */
    dia_lower_step(lowering, &(dia_step_request){"rows", run, &p, sizeof p, views, DX, VIEWS - DX,
                                                 dia_lower_task_count(lowering, (double)floats, p.slabs),
                                                 .is_in_place = p.rows.count > 1});
    for (int i = DSCALE; i <= DBIAS; i++)
        if (node->outputs[i - DX]->uses) {
            dia_cpu_view sum = dia_lower_dense_output(lowering, node->outputs[i - DX], NULL);
            dia_lower_sum_of_parts(lowering, &sum, &views[i]);
        }
    return true;
}
