/* With channels last, all the channels of a bin share its taps. */

#include "ops/regions.h"

#include "cpu/lower/lowerings.h"

#include <string.h>

typedef struct pooling {
    const dia_node *node;
    dia_region_pooling how;
    int64_t regions, channels, most_taps[2];
    int64_t most_pairs; /* of a sum */
} pooling;

/* The parts of a task's scratch. */
typedef struct bin {
    dia_region_tap *taps[2];
    int64_t counts[2], *offsets;
    float *floats; /* the weights of a sum, or one term of a maximum */
} bin;

static dia_status read_regions(const dia_cpu_task *task) {
    const pooling *p = task->params;
    dia_tensor inputs[3] = {{0}};
    for (int i = 1; i < DIA_REGION_DY && dia_node_input(p->node, i); i++)
        inputs[i] = (dia_tensor){task->data[i - 1], dia_node_input(p->node, i)->dtype};
    for (int64_t i = 0; i < p->regions; i++)
        DIA_TRY(dia_region_of(p->node, &p->how, inputs, i, (dia_roi *)task->data[2] + i, task->error));
    return DIA_OK;
}

static void blend(const dia_cpu_task *task, void *to, const float *x, const int64_t *offsets, const float *weights,
                  int count) {
    const pooling *p = task->params;
    dia_lines pixel = {to, x, p->channels, p->channels, p->channels, 1, 1, .fill = &(float){0}};
    task->kernels->blend_across(&pixel, offsets, weights, count, 1);
}

static void pool_bin(const dia_cpu_task *task, const bin *b, const float *x, float *y) {
    const pooling *p = task->params;
    int count = 0;
    for (const dia_region_tap *row = b->taps[0]; row < b->taps[0] + b->counts[0]; row++)
        for (const dia_region_tap *column = b->taps[1]; column < b->taps[1] + b->counts[1]; column++, count++) {
            int64_t offset = (row->position * p->how.sizes[1] + column->position) * p->channels;
            float weight = (float)(row->weight * column->weight);
            if (!p->how.takes_max) {
                b->offsets[count] = offset;
                b->floats[count] = weight;
                continue;
            }
            if (!count || weight != 1)
                blend(task, count ? b->floats : y, x, &offset, &weight, 1);
            if (count)
                task->kernels->function(&(dia_link){DIA_FN_MAX}, y, y, weight != 1 ? b->floats : x + offset,
                                        p->channels);
        }
    if (!p->how.takes_max || !count)
        blend(task, y, x, b->offsets, b->floats, count);
}

static dia_status pool(const dia_cpu_task *task) {
    const pooling *p = task->params;
    const dia_region_pooling *how = &p->how;
    bin b = {{task->scratch, (dia_region_tap *)task->scratch + p->most_taps[0]}};
    b.offsets = (int64_t *)(b.taps[1] + p->most_taps[1]);
    b.floats = (float *)(b.offsets + p->most_pairs);
    int64_t rows = p->regions * how->bins[0];
    for (int64_t row = dia_task_begin(task, rows), end = dia_task_end(task, rows); row < end; row++) {
        const dia_roi *region = (const dia_roi *)task->data[1] + row / how->bins[0];
        const float *x = (const float *)task->data[0] + region->picture * how->sizes[0] * how->sizes[1] * p->channels;
        b.counts[0] = dia_region_taps(how, region, 0, row % how->bins[0], b.taps[0]);
        for (int64_t column = 0; column < how->bins[1]; column++) {
            b.counts[1] = dia_region_taps(how, region, 1, column, b.taps[1]);
            pool_bin(task, &b, x, (float *)task->data[2] + (row * how->bins[1] + column) * p->channels);
        }
    }
    return DIA_OK;
}

/* Regions overlap, so the gradient of a sum is shared out by channels. */
enum { CHANNELS_OF_PART = 16 };

static void spread_bin(const dia_cpu_task *task, const bin *b, float *dx, const float *dy, int64_t channels) {
    const pooling *p = task->params;
    for (const dia_region_tap *row = b->taps[0]; row < b->taps[0] + b->counts[0]; row++)
        for (const dia_region_tap *column = b->taps[1]; column < b->taps[1] + b->counts[1]; column++) {
            float *to = dx + (row->position * p->how.sizes[1] + column->position) * p->channels;
            dia_link scaling = {DIA_FN_DEQUANTISE, .alpha = row->weight * column->weight};
            task->kernels->function(&scaling, b->floats, dy, dy, channels);
            task->kernels->function(&(dia_link){DIA_FN_ADD}, to, to, b->floats, channels);
        }
}

static dia_status spread(const dia_cpu_task *task) {
    const pooling *p = task->params;
    const dia_region_pooling *how = &p->how;
    bin b = {{task->scratch, (dia_region_tap *)task->scratch + p->most_taps[0]}};
    b.floats = (float *)(b.taps[1] + p->most_taps[1]);
    int64_t parts = dia_ceil_div(p->channels, CHANNELS_OF_PART), first = dia_task_begin(task, parts) * CHANNELS_OF_PART;
    int64_t channels = dia_min(dia_task_end(task, parts) * CHANNELS_OF_PART, p->channels) - first;
    int64_t pixels = how->sizes[0] * how->sizes[1];
    const float *dy = (const float *)task->data[0] + first;
    float *dx = (float *)task->data[2] + first;
    for (int64_t i = 0, count = dia_node_output(p->node, 0)->shape[0] * pixels; i < count; i++)
        memset(dx + i * p->channels, 0, (size_t)channels * sizeof *dx);
    for (int64_t row = 0; row < p->regions * how->bins[0]; row++) {
        const dia_roi *region = (const dia_roi *)task->data[1] + row / how->bins[0];
        b.counts[0] = dia_region_taps(how, region, 0, row % how->bins[0], b.taps[0]);
        for (int64_t column = 0; column < how->bins[1]; column++) {
            b.counts[1] = dia_region_taps(how, region, 1, column, b.taps[1]);
            spread_bin(task, &b, dx + region->picture * pixels * p->channels,
                       dy + (row * how->bins[1] + column) * p->channels, channels);
        }
    }
    return DIA_OK;
}

/* And its gradient. */
bool dia_lower_region_pooling(dia_lowering *lowering, const dia_node *node) {
    bool goes_back = node->forward != NULL;
    const dia_tensor *y = goes_back ? dia_node_input(node, DIA_REGION_DY) : dia_node_output(node, 0);
    pooling p = {node, dia_region_pooling_of(node), y->shape[0], y->shape[1]};
    for (int axis = 0; axis < 2; axis++)
        p.most_taps[axis] = dia_most_region_taps(&p.how, axis);
    int64_t pairs = dia_saturating_mul(p.most_taps[0], p.most_taps[1]);
    if (y->dtype != DIA_F32 || pairs > INT32_MAX || (goes_back && p.how.takes_max))
        return false;
    p.most_pairs = p.how.takes_max ? 0 : pairs;
    dia_cpu_view given[3] = {{{0}}};
    for (int i = 1; i < DIA_REGION_DY && dia_node_input(node, i); i++)
        given[i - 1] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    dia_tensor bytes = dia_tensor_dense(DIA_U8, 2, (int64_t[]){p.regions, sizeof(dia_roi)}, NULL);
    given[2] = dia_lower_temporary(lowering, &bytes, NULL);
    dia_lower_step(lowering, &(dia_step_request){"check regions", read_regions, &p, sizeof p, given, 2, 1, 1});

    dia_cpu_view views[3] = {
        dia_lower_dense_input(lowering, node->inputs[goes_back ? DIA_REGION_DY : 0], dia_channels_last(4)), given[2]};
    views[2] = dia_lower_dense_output(lowering, node->outputs[0], dia_channels_last(4));
    int64_t scratch = (p.most_taps[0] + p.most_taps[1]) * (int64_t)sizeof(dia_region_tap) +
                      p.most_pairs * (int64_t)sizeof(int64_t) + (p.most_pairs + p.channels) * (int64_t)sizeof(float);
    int64_t parts = goes_back ? dia_min(dia_ceil_div(p.channels, CHANNELS_OF_PART), dia_lowering_threads(lowering))
                              : p.regions * y->shape[2];
    int64_t tasks = dia_lower_task_count(lowering, dia_node_flops(node) / 16, parts);
    dia_lower_step(lowering, &(dia_step_request){"region pooling", goes_back ? spread : pool, &p, sizeof p, views, 2, 1,
                                                 tasks, scratch});
    return true;
}
