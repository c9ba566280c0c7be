/* Bilinear sampling, with channels last. Points of one picture add to the same pixels, so a task takes whole pictures.
 */

#include "cpu/lower/lowerings.h"
#include "ops/grid_sample.h"

#include <math.h>
#include <string.h>

enum { X, GRID, DY, DX, DGRID };

typedef struct sampling {
    int64_t batch, channels, points, sizes[2]; /* columns, then rows */
    double scales[2], centres[2];              /* from a coordinate to a position */
    bool has_zeros;
} sampling;

/* The two neighbours of a point along an axis, or -1 for a zero. */
typedef struct neighbours {
    int64_t places[2];
    float weights[2];
} neighbours;

static neighbours neighbours_of(const sampling *p, int axis, float coordinate) {
    double position = coordinate * p->scales[axis] + p->centres[axis], size = (double)p->sizes[axis];
    if (isnan(position))
        return (neighbours){{-1, -1}};
    position = position < -2 ? -2 : position > size ? size : position;
    int64_t low = (int64_t)position;
    low -= (double)low > position;
    float fraction = (float)(position - (double)low);
    neighbours n = {.weights = {1 - fraction, fraction}};
    for (int side = 0; side < 2; side++) {
        int64_t nearest = dia_clamp(low + side, 0, p->sizes[axis] - 1);
        n.places[side] = p->has_zeros && nearest != low + side ? -1 : nearest;
    }
    return n;
}

/* Adds `weight` times dy to dx, and returns the sum of x dy. Runs of a fixed length become vectors. */
static float send_back(float *restrict dx, const float *restrict x, const float *restrict dy, float weight,
                       int64_t channels) {
    enum { RUN = 8 };
    float sums[RUN] = {0}, sum = 0;
    int64_t c = 0;
    for (; weight != 0 && c + RUN <= channels; c += RUN)
        for (int i = 0; i < RUN; i++) {
            dx[c + i] += weight * dy[c + i];
            sums[i] += x[c + i] * dy[c + i];
        }
    for (int i = 0; c && i < RUN; i++)
        sum += sums[i];
    for (; c < channels; c++) {
        dx[c] += weight != 0 ? weight * dy[c] : 0;
        sum += x[c] * dy[c];
    }
    return sum;
}

static void send_back_picture(const dia_cpu_task *task, int64_t picture) {
    const sampling *p = task->params;
    int64_t size = p->sizes[0] * p->sizes[1] * p->channels;
    const float *x = (const float *)task->data[X] + picture * size, *grid = task->data[GRID];
    float *dx = memset((float *)task->data[DX] + picture * size, 0, (size_t)size * sizeof *dx);
    for (int64_t point = picture * p->points; point < (picture + 1) * p->points; point++) {
        neighbours across = neighbours_of(p, 0, grid[2 * point]), down = neighbours_of(p, 1, grid[2 * point + 1]);
        const float *dy = (const float *)task->data[DY] + point * p->channels;
        float along[2][2] = {{0}}, *slopes = (float *)task->data[DGRID] + 2 * point;
        for (int row = 0; row < 2; row++)
            for (int column = 0; column < 2 && down.places[row] >= 0; column++) {
                int64_t at = (down.places[row] * p->sizes[0] + across.places[column]) * p->channels;
                if (across.places[column] >= 0)
                    along[row][column] =
                        send_back(dx + at, x + at, dy, down.weights[row] * across.weights[column], p->channels);
            }
        slopes[0] = down.weights[0] * (along[0][1] - along[0][0]) + down.weights[1] * (along[1][1] - along[1][0]);
        slopes[1] = across.weights[0] * (along[1][0] - along[0][0]) + across.weights[1] * (along[1][1] - along[0][1]);
        for (int axis = 0; axis < 2; axis++)
            slopes[axis] *= (float)p->scales[axis];
    }
}

static dia_status send_back_pictures(const dia_cpu_task *task) {
    const sampling *p = task->params;
    for (int64_t picture = dia_task_begin(task, p->batch); picture < dia_task_end(task, p->batch); picture++)
        send_back_picture(task, picture);
    return DIA_OK;
}

bool dia_lower_grid_sample_gradient(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, X), *grid = dia_node_input(node, GRID);
    dia_grid_sampling how = dia_grid_sampling_of(node->forward);
    if (x->dtype != DIA_F32 || grid->dtype != DIA_F32 || x->rank != 4 || how.mode != DIA_LINEAR ||
        how.padding == DIA_GRID_REFLECTION)
        return false;
    sampling p = {x->shape[0],
                  x->shape[1],
                  grid->shape[1] * grid->shape[2],
                  {x->shape[3], x->shape[2]},
                  .has_zeros = how.padding == DIA_GRID_ZEROS};
    for (int axis = 0; axis < 2; axis++) {
        p.scales[axis] = how.is_in_pixels ? 1 : (double)(p.sizes[axis] - how.aligns_corners) / 2;
        p.centres[axis] = how.is_in_pixels ? 0 : (double)(p.sizes[axis] - 1) / 2;
    }
    dia_cpu_view views[DGRID + 1];
    for (int i = X; i <= DGRID; i++) {
        const int *order = i == GRID || i == DGRID ? NULL : dia_channels_last(4);
        views[i] = i < DX ? dia_lower_dense_input(lowering, node->inputs[i], order)
                          : dia_lower_dense_output(lowering, node->outputs[i - DX], order);
    }
    double cycles = (double)(p.batch * p.points) * (double)(50 + 2 * p.channels);
    dia_lower_step(lowering, &(dia_step_request){"bilinear sampling, backwards", send_back_pictures, &p, sizeof p,
                                                 views, DX, 2, dia_lower_task_count(lowering, cycles, p.batch)});
    return true;
}
