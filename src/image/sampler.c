#include "image/sampler.h"

#include "base/parallel.h"
#include "tensor/element.h"

#include <math.h>

/* A triangle, or Catmull and Rom's cubic. */
static double filter_at(dia_filter filter, double distance) {
    double d = fabs(distance);
    if (d >= filter)
        return 0;
    if (filter == DIA_LINEAR)
        return 1 - d;
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : ((-0.5 * d + 2.5) * d - 4) * d + 2;
}

static double step_of(const dia_sampler *sampler, int axis) {
    return (double)sampler->region.picture[axis] / (double)sampler->region.whole[axis];
}

static int64_t most_taps(const dia_sampler *sampler, int axis) {
    return (int64_t)ceil(2 * sampler->filter * fmax(step_of(sampler, axis), 1)) + 2;
}

static int64_t position_of(const dia_region *region, int axis, int64_t index) {
    int64_t whole = region->whole[axis], position = region->start[axis] + index;
    if (!region->is_mirrored)
        return dia_clamp(position, 0, whole - 1);
    position -= dia_floor_div(position, 2 * whole) * 2 * whole;
    return dia_min(position, 2 * whole - 1 - position);
}

void dia_find_footprint(const dia_region *region, const int64_t picture[2], int64_t start[2], int64_t size[2]) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t low = INT64_MAX, high = 0;
        for (int64_t i = 0; i < region->size[axis]; i++) {
            low = dia_min(low, position_of(region, axis, i));
            high = dia_max(high, position_of(region, axis, i) + 1);
        }
        int64_t whole = region->whole[axis], own = picture[axis];
        int64_t margin = own == whole ? 0 : DIA_CUBIC * dia_ceil_div(own, whole) + 1;
        start[axis] = dia_max(low * own / whole - margin, 0);
        size[axis] = dia_min(dia_ceil_div(high * own, whole) + margin, own) - start[axis];
    }
}

static void find_taps(const dia_sampler *sampler, int axis, int64_t index, dia_sampler_taps *taps) {
    int64_t size = sampler->region.picture[axis], whole = sampler->region.whole[axis];
    int64_t position = position_of(&sampler->region, axis, index);
    if (size == whole || sampler->filter == DIA_NEAREST) {
        *taps = (dia_sampler_taps){(2 * position + 1) * size / (2 * whole), 1, taps->weights};
        taps->weights[0] = 1;
        return;
    }
    double step = step_of(sampler, axis), width = sampler->region.is_aliased ? 1 : fmax(step, 1),
           centre = ((double)position + 0.5) * step;
    taps->first = dia_max((int64_t)floor(centre - sampler->filter * width + 0.5), 0);
    taps->count = dia_min((int64_t)floor(centre + sampler->filter * width + 0.5), size) - taps->first;
    double total = 0;
    for (int64_t i = 0; i < taps->count; i++) {
        taps->weights[i] = (float)filter_at(sampler->filter, ((double)(taps->first + i) + 0.5 - centre) / width);
        total += taps->weights[i];
    }
    for (int64_t i = 0; i < taps->count; i++)
        taps->weights[i] = (float)(taps->weights[i] / total);
}

/* All that sampling a row writes to. */
static bool make_buffers(dia_sampler *sampler, dia_arena *arena) {
    size_t pixel_bytes = (size_t)sampler->source.shape[DIA_C] * sizeof(float);
    sampler->rows.weights = DIA_NEW(arena, float, most_taps(sampler, DIA_Y));
    sampler->loaded = dia_arena_alloc(arena, (size_t)sampler->column_count, pixel_bytes);
    sampler->summed = dia_arena_alloc(arena, (size_t)sampler->column_count, pixel_bytes);
    sampler->row = dia_arena_alloc(arena, (size_t)sampler->region.size[DIA_X], pixel_bytes);
    return sampler->rows.weights && sampler->loaded && sampler->summed && sampler->row;
}

bool dia_sampler_init(dia_sampler *sampler, dia_arena *arena, const dia_tensor *source, const dia_region *region,
                      dia_filter filter) {
    *sampler = (dia_sampler){*source, *region, filter, .unit = 1};
    for (int axis = 0; !region->picture[DIA_X] && axis < 2; axis++)
        sampler->region.picture[axis] = source->shape[axis];
    int64_t width = region->size[DIA_X], room = most_taps(sampler, DIA_X);
    float *weights = dia_arena_alloc(arena, (size_t)width, (size_t)room * sizeof(float));
    sampler->columns = DIA_NEW(arena, dia_sampler_taps, width);
    if (!weights || !sampler->columns)
        return false;
    int64_t first = INT64_MAX, end = 0;
    for (int64_t x = 0; x < width; x++) {
        dia_sampler_taps *taps = &sampler->columns[x];
        taps->weights = weights + x * room;
        find_taps(sampler, DIA_X, x, taps);
        first = dia_min(first, taps->first);
        end = dia_max(end, taps->first + taps->count);
    }
    sampler->first_column = first;
    sampler->column_count = end - first;
    return make_buffers(sampler, arena);
}

bool dia_sampler_init_picture(dia_sampler *sampler, dia_arena *arena, const dia_tensor *picture,
                              const dia_region *region, dia_filter filter) {
    bool ok = dia_sampler_init(sampler, arena, picture, region, filter);
    sampler->unit = picture->dtype == DIA_U16 ? 257 : 1;
    return ok;
}

/* `count` elements that are `step` apart, into floats that are `gap` apart. */
static void load_run(const dia_sampler *sampler, int64_t at, int64_t step, int64_t count, float *restrict to,
                     int64_t gap) {
    const dia_tensor *source = &sampler->source;
    float unit = sampler->unit;
    if (source->dtype == DIA_U8) {
        const uint8_t *from = (const uint8_t *)source->data + at;
        for (int64_t i = 0; i < count; i++)
            to[i * gap] = from[i * step];
    } else if (source->dtype == DIA_U16) {
        const uint16_t *from = (const uint16_t *)source->data + at;
        for (int64_t i = 0; i < count; i++)
            to[i * gap] = (float)from[i * step] / unit;
    } else if (source->dtype == DIA_F32) {
        const float *from = (const float *)source->data + at;
        for (int64_t i = 0; i < count; i++)
            to[i * gap] = from[i * step];
    } else {
        for (int64_t i = 0; i < count; i++)
            to[i * gap] = (float)dia_get_real(source, at + i * step);
    }
}

static void load_row(const dia_sampler *sampler, int64_t y, float *row) {
    const int64_t *corner = sampler->region.corner, *strides = sampler->source.strides;
    int64_t channels = sampler->source.shape[DIA_C];
    int64_t at = (y - corner[DIA_Y]) * strides[DIA_Y] + (sampler->first_column - corner[DIA_X]) * strides[DIA_X];
    int64_t runs = dia_has_dense_rows(&sampler->source) ? 1 : channels;
    for (int64_t c = 0; c < runs; c++)
        load_run(sampler, at + c * strides[DIA_C], runs < channels ? 1 : strides[DIA_X],
                 sampler->column_count * channels / runs, row + c, runs);
}

static void sum_rows(dia_sampler *sampler, int64_t y) {
    dia_sampler_taps *rows = &sampler->rows;
    find_taps(sampler, DIA_Y, y, rows);
    load_row(sampler, rows->first, sampler->summed);
    int64_t length = sampler->column_count * sampler->source.shape[DIA_C];
    float *summed = sampler->summed, weight = rows->weights[0];
    for (int64_t i = 0, end = rows->count > 1 ? length : 0; i < end; i++)
        summed[i] *= weight;
    for (int64_t tap = 1; tap < rows->count; tap++) {
        load_row(sampler, rows->first + tap, sampler->loaded);
        weight = rows->weights[tap];
        for (int64_t i = 0; i < length; i++)
            summed[i] += weight * sampler->loaded[i];
    }
}

float *dia_sample_row(dia_sampler *sampler, int64_t y) {
    sum_rows(sampler, y);
    int64_t channels = sampler->source.shape[DIA_C], width = sampler->region.size[DIA_X];
    if (sampler->region.picture[DIA_X] == sampler->region.whole[DIA_X] && sampler->column_count == width &&
        sampler->columns[0].first == sampler->first_column)
        return sampler->summed;
    for (int64_t x = 0; x < width; x++) {
        const dia_sampler_taps *taps = &sampler->columns[x];
        const float *pixels = sampler->summed + (taps->first - sampler->first_column) * channels;
        for (int64_t c = 0; c < channels; c++) {
            float sum = 0;
            for (int64_t tap = 0; tap < taps->count; tap++)
                sum += taps->weights[tap] * pixels[tap * channels + c];
            sampler->row[x * channels + c] = sum;
        }
    }
    return sampler->row;
}

enum { ROWS_IN_TASK = 8 };

typedef struct row_job {
    dia_sampler *samplers, *lenders; /* For each worker. */
    dia_row_function *function;
    void *context;
} row_job;

static void sample_some_rows(void *context, int64_t index, int worker) {
    const row_job *job = context;
    dia_sampler *own = &job->samplers[worker];
    for (int64_t y = index * ROWS_IN_TASK; y < dia_min((index + 1) * ROWS_IN_TASK, own->region.size[DIA_Y]); y++)
        job->function(job->context, y, dia_sample_row(own, y),
                      job->lenders ? dia_sample_row(&job->lenders[worker], y) : NULL);
}

static dia_sampler *for_each_worker(const dia_sampler *sampler, int workers, dia_arena *arena) {
    dia_sampler *copies = DIA_NEW(arena, dia_sampler, workers);
    for (int i = 0; copies && i < workers; i++) {
        copies[i] = *sampler;
        if (i && !make_buffers(&copies[i], arena))
            return NULL;
    }
    return copies;
}

bool dia_sample_rows(dia_pool *pool, dia_arena *arena, const dia_sampler *sampler, const dia_sampler *lender,
                     dia_row_function *function, void *context) {
    const int64_t *size = sampler->region.size;
    /* A row that shrinks costs what its source does. */
    int64_t work[2] = {size[DIA_Y] * (int64_t)ceil(step_of(sampler, DIA_Y)),
                       dia_max(size[DIA_X], sampler->column_count)};
    pool = size[DIA_Y] > ROWS_IN_TASK ? dia_pool_for(pool, work) : NULL;
    int workers = dia_pool_threads(pool);
    row_job job = {for_each_worker(sampler, workers, arena), lender ? for_each_worker(lender, workers, arena) : NULL,
                   function, context};
    if (!job.samplers || (lender && !job.lenders))
        return false;
    dia_parallel_for(pool, dia_ceil_div(size[DIA_Y], ROWS_IN_TASK), sample_some_rows, &job);
    return true;
}
