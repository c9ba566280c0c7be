#include "ops/grid_sample.h"
#include "cpu/lower/lowerings.h"

typedef struct sampling {
    dia_bilinear_samples samples; /* of one picture */
    int64_t batch, x_step, y_step;
} sampling;

static dia_status sample(const dia_cpu_task *task) {
    const sampling *p = task->params;
    dia_bilinear_samples s = p->samples;
    int64_t plane = s.points, end = dia_task_end(task, p->batch * plane);
    for (int64_t point = dia_task_begin(task, p->batch * plane); point < end; point += s.points) {
        s.x = (const float *)task->data[0] + point / plane * p->x_step;
        s.grid = (const float *)task->data[1] + 2 * point;
        s.y.data = (float *)task->data[2] + point / plane * p->y_step + point % plane * s.y.row_step;
        s.points = dia_min(end - point, plane - point % plane);
        task->kernels->sample_bilinear(&s);
    }
    return DIA_OK;
}

bool dia_lower_grid_sample(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *shape = dia_node_input(node, 0);
    dia_grid_sampling how = dia_grid_sampling_of(node);
    if (shape->dtype != DIA_F32 || dia_node_input(node, 1)->dtype != DIA_F32 || shape->rank != 4 ||
        how.mode != DIA_LINEAR || how.padding == DIA_GRID_REFLECTION || dia_shape_product(shape, 1, 4) > INT32_MAX ||
        dia_max(shape->shape[2], shape->shape[3]) >= 1 << 23)
        return false;
    /* A pixel's channels share its weights, which repays a transposition unless they are few. */
    bool is_planar = shape->shape[1] == 1 ||
                     (shape->shape[1] < 4 && dia_lower_input(lowering, node->inputs[0]).tensor.strides[1] != 1);
    const int *order = is_planar ? NULL : dia_channels_last(4);
    dia_cpu_view views[] = {dia_lower_dense_input(lowering, node->inputs[0], order),
                            dia_lower_dense_input(lowering, node->inputs[1], NULL),
                            dia_lower_dense_output(lowering, node->outputs[0], order)};
    dia_tensor x = views[0].tensor, y = views[2].tensor;
    dia_make_dense(&x, order);
    dia_make_dense(&y, order);
    sampling p = {{{NULL, y.strides[3], y.strides[1]},
                   .points = y.shape[2] * y.shape[3],
                   .channels = x.shape[1],
                   .channel_step = x.strides[1],
                   .sizes = {(int32_t)x.shape[3], (int32_t)x.shape[2]},
                   .steps = {(int32_t)x.strides[3], (int32_t)x.strides[2]},
                   .aligns_corners = how.aligns_corners,
                   .has_zeros = how.padding == DIA_GRID_ZEROS,
                   .is_in_pixels = how.is_in_pixels},
                  x.shape[0],
                  x.strides[0],
                  y.strides[0]};
    int64_t points = p.batch * p.samples.points;
    dia_lower_step(lowering, &(dia_step_request){
                                 "bilinear sampling", sample, &p, sizeof p, views, 2, 1,
                                 dia_lower_task_count(lowering, (double)points * (double)(10 + x.shape[1]), points)});
    return true;
}
