#include "image/sampler.h"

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

static void find_taps(const dia_sampler *sampler, int axis, int64_t index, dia_taps *taps) {
    int64_t size = sampler->region.picture[axis], whole = sampler->region.whole[axis];
    int64_t position = position_of(&sampler->region, axis, index);
    if (size == whole || sampler->filter == DIA_NEAREST) {
        *taps = (dia_taps){(2 * position + 1) * size / (2 * whole), 1, taps->weights};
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

bool dia_sampler_init(dia_sampler *sampler, dia_arena *arena, const dia_tensor *source, const dia_region *region,
                      dia_filter filter) {
    *sampler = (dia_sampler){*source, *region, filter, .unit = 1};
    for (int axis = 0; !region->picture[DIA_X] && axis < 2; axis++)
        sampler->region.picture[axis] = source->shape[axis];
    int64_t width = region->size[DIA_X], room = most_taps(sampler, DIA_X);
    float *weights = dia_arena_alloc(arena, (size_t)width, (size_t)room * sizeof(float));
    sampler->columns = DIA_NEW(arena, dia_taps, width);
    sampler->rows.weights = DIA_NEW(arena, float, most_taps(sampler, DIA_Y));
    if (!weights || !sampler->columns || !sampler->rows.weights)
        return false;
    int64_t first = INT64_MAX, end = 0;
    for (int64_t x = 0; x < width; x++) {
        dia_taps *taps = &sampler->columns[x];
        taps->weights = weights + x * room;
        find_taps(sampler, DIA_X, x, taps);
        first = dia_min(first, taps->first);
        end = dia_max(end, taps->first + taps->count);
    }
    sampler->first_column = first;
    sampler->column_count = end - first;
    size_t pixel_bytes = (size_t)source->shape[DIA_C] * sizeof(float);
    sampler->loaded = dia_arena_alloc(arena, (size_t)sampler->column_count, pixel_bytes);
    sampler->summed = dia_arena_alloc(arena, (size_t)sampler->column_count, pixel_bytes);
    sampler->row = dia_arena_alloc(arena, (size_t)width, pixel_bytes);
    return sampler->loaded && sampler->summed && sampler->row;
}

bool dia_sampler_init_picture(dia_sampler *sampler, dia_arena *arena, const dia_tensor *picture,
                              const dia_region *region, dia_filter filter) {
    bool ok = dia_sampler_init(sampler, arena, picture, region, filter);
    sampler->unit = picture->dtype == DIA_U16 ? 257 : 1;
    return ok;
}

static void load_row(const dia_sampler *sampler, int64_t y, float *row) {
    const dia_tensor *source = &sampler->source;
    const int64_t *corner = sampler->region.corner;
    int64_t channels = source->shape[DIA_C], step = source->strides[DIA_X], count = sampler->column_count;
    for (int64_t c = 0; c < channels; c++, row++) {
        int64_t at = (y - corner[DIA_Y]) * source->strides[DIA_Y] + (sampler->first_column - corner[DIA_X]) * step +
                     c * source->strides[DIA_C];
        if (source->dtype == DIA_U8)
            for (int64_t x = 0; x < count; x++)
                row[x * channels] = ((const uint8_t *)source->data)[at + x * step];
        else if (source->dtype == DIA_F32)
            for (int64_t x = 0; x < count; x++)
                row[x * channels] = ((const float *)source->data)[at + x * step];
        else
            for (int64_t x = 0; x < count; x++)
                row[x * channels] = (float)dia_get_real(source, at + x * step) / sampler->unit;
    }
}

static void sum_rows(dia_sampler *sampler, int64_t y) {
    dia_taps *rows = &sampler->rows;
    find_taps(sampler, DIA_Y, y, rows);
    load_row(sampler, rows->first, sampler->summed);
    int64_t length = sampler->column_count * sampler->source.shape[DIA_C];
    for (int64_t i = 0; rows->count > 1 && i < length; i++)
        sampler->summed[i] *= rows->weights[0];
    for (int64_t tap = 1; tap < rows->count; tap++) {
        load_row(sampler, rows->first + tap, sampler->loaded);
        for (int64_t i = 0; i < length; i++)
            sampler->summed[i] += rows->weights[tap] * sampler->loaded[i];
    }
}

const float *dia_sample_row(dia_sampler *sampler, int64_t y) {
    sum_rows(sampler, y);
    int64_t channels = sampler->source.shape[DIA_C], width = sampler->region.size[DIA_X];
    if (sampler->region.picture[DIA_X] == sampler->region.whole[DIA_X] && sampler->column_count == width &&
        sampler->columns[0].first == sampler->first_column)
        return sampler->summed;
    for (int64_t x = 0; x < width; x++) {
        const dia_taps *taps = &sampler->columns[x];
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
