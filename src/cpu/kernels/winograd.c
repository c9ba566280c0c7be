#include "cpu/kernels/tile.h"

enum { TAPS = DIA_TILE_TAPS, OUTPUTS = DIA_TILE_OUTPUTS, POINTS = DIA_TILE_POINTS };

#define NEAR2 (DIA_NEAR * DIA_NEAR)
#define FAR2 (DIA_FAR * DIA_FAR)

/* The reciprocals of the Lagrange denominators, which G carries. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

static const float ZEROS[LANES];

INLINE vec scaled_sum(float factor, vec a, vec b) {
    return vec_fma(vec_splat(factor), a, b);
}

typedef enum transform { INPUT, GRADIENT, OUTPUT, WEIGHTS, WEIGHT_GRADIENT } transform;

INLINE int size_before(transform kind) {
    return kind == GRADIENT ? OUTPUTS : kind == WEIGHTS ? TAPS : POINTS;
}

INLINE int size_after(transform kind) {
    return kind == OUTPUT ? OUTPUTS : kind == WEIGHT_GRADIENT ? TAPS : POINTS;
}

INLINE int height_of(int width, bool is_flat) {
    return is_flat ? 1 : width;
}

/* Opposite points share their even and odd parts. */
INLINE void spread_pair(vec *pair, vec even, float factor, vec odd) {
    pair[0] = scaled_sum(factor, odd, even);
    pair[1] = scaled_sum(-factor, odd, even);
}

INLINE void transform_line(const transform kind, vec *y, const vec *x) {
    if (kind == INPUT) {
        y[0] = scaled_sum(NEAR2 * FAR2, x[0], scaled_sum(-NEAR2 - FAR2, x[2], x[4]));
        spread_pair(y + 1, scaled_sum(-FAR2, x[2], x[4]), DIA_NEAR, scaled_sum(-FAR2, x[1], x[3]));
        spread_pair(y + 3, scaled_sum(-NEAR2, x[2], x[4]), DIA_FAR, scaled_sum(-NEAR2, x[1], x[3]));
        y[5] = scaled_sum(NEAR2 * FAR2, x[1], scaled_sum(-NEAR2 - FAR2, x[3], x[5]));
    } else if (kind == GRADIENT) {
        y[0] = x[0];
        spread_pair(y + 1, scaled_sum(NEAR2, x[2], x[0]), DIA_NEAR, scaled_sum(NEAR2, x[3], x[1]));
        spread_pair(y + 3, scaled_sum(FAR2, x[2], x[0]), DIA_FAR, scaled_sum(FAR2, x[3], x[1]));
        y[5] = x[3];
    } else if (kind == WEIGHTS) {
        y[0] = AT_ZERO * x[0];
        spread_pair(y + 1, scaled_sum(AT_NEAR * NEAR2, x[2], AT_NEAR * x[0]), AT_NEAR * DIA_NEAR, x[1]);
        spread_pair(y + 3, scaled_sum(AT_FAR * FAR2, x[2], AT_FAR * x[0]), AT_FAR * DIA_FAR, x[1]);
        y[5] = x[2];
    } else {
        vec near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
        if (kind == OUTPUT) {
            y[0] = x[0] + near_even + far_even;
            y[1] = scaled_sum(DIA_NEAR, near_odd, DIA_FAR * far_odd);
            y[2] = scaled_sum(NEAR2, near_even, FAR2 * far_even);
            y[3] = scaled_sum(NEAR2 * DIA_NEAR, near_odd, scaled_sum(FAR2 * DIA_FAR, far_odd, x[5]));
        } else {
            y[0] = scaled_sum(AT_NEAR, near_even, scaled_sum(AT_FAR, far_even, AT_ZERO * x[0]));
            y[1] = scaled_sum(AT_NEAR * DIA_NEAR, near_odd, AT_FAR * DIA_FAR * far_odd);
            y[2] = scaled_sum(AT_NEAR * NEAR2, near_even, scaled_sum(AT_FAR * FAR2, far_even, x[5]));
        }
    }
}

/* Column j of the result, from rows that have been transformed already. */
INLINE void transform_column(const transform kind, const bool is_flat, vec *y, vec (*rows)[POINTS], int j) {
    vec column[POINTS];
    UNROLLED (int i = 0; i < height_of(size_before(kind), is_flat); i++)
        column[i] = rows[i][j];
    if (is_flat)
        y[0] = column[0];
    else
        transform_line(kind, y, column);
}

INLINE bool contains(const dia_tile_part *part, int i, int j) {
    return i >= part->begin[0] && i < part->end[0] && j >= part->begin[1] && j < part->end[1];
}

INLINE bool is_complete(const dia_tile_part *part, int size, bool is_flat) {
    return !part->begin[0] && !part->begin[1] && part->end[0] == height_of(size, is_flat) && part->end[1] == size;
}

INLINE void pixels_to_points(const dia_tile *t, int64_t channel, const transform kind, const bool is_flat,
                             const bool is_plain) {
    const int size = size_before(kind),
              lanes = is_plain || t->channels - channel >= LANES ? LANES : (int)(t->channels - channel);
    vec rows[POINTS][POINTS];
    for (int i = 0; i < height_of(size, is_flat); i++) {
        vec line[POINTS];
        int64_t offset = t->start + channel + i * t->steps[0];
        UNROLLED (int j = 0; j < size; j++, offset += t->steps[1])
            line[j] = vec_load_upto(is_plain || contains(&t->inside, i, j) ? t->pixels + offset : ZEROS, lanes);
        transform_line(kind, rows[i], line);
    }
    for (int j = 0; j < POINTS; j++) {
        vec line[POINTS];
        transform_column(kind, is_flat, line, rows, j);
        UNROLLED (int i = 0; i < height_of(POINTS, is_flat); i++)
            vec_store(t->points + channel + (i * POINTS + j) * t->point_step, line[i]);
    }
}

INLINE void tile_to_points(const dia_tile *tile, const transform kind, const bool is_flat) {
    dia_tile t = *tile;
    const int64_t plain_channels =
        is_complete(&t.inside, size_before(kind), is_flat) ? t.channels - t.channels % LANES : 0;
    for (int64_t n = 0; n < t.count; n++) {
        t.start = tile->start + n * t.pixels_advance;
        t.points = tile->points + n * t.points_advance;
        for (int64_t channel = 0; channel < plain_channels; channel += LANES)
            pixels_to_points(&t, channel, kind, is_flat, true);
        for (int64_t channel = plain_channels; channel < t.channels; channel += LANES)
            pixels_to_points(&t, channel, kind, is_flat, false);
    }
}

void KERNEL(tile_input)(const dia_tile *tile) {
    if (tile->is_flat)
        tile_to_points(tile, INPUT, true);
    else
        tile_to_points(tile, INPUT, false);
}

void KERNEL(tile_gradient)(const dia_tile *tile) {
    if (tile->is_flat)
        tile_to_points(tile, GRADIENT, true);
    else
        tile_to_points(tile, GRADIENT, false);
}

INLINE void sum_points(vec *sums, const dia_tile *t, const dia_tile_part *present, int64_t first, const bool is_flat) {
    vec rows[POINTS][POINTS];
    UNROLLED (int i = 0; i < height_of(POINTS, is_flat); i++) {
        vec line[POINTS];
        bool has_row = is_flat || (i == 0 ? !present->begin[0] : i < POINTS - 1 || present->end[0] == POINTS);
        UNROLLED (int j = 0; j < POINTS; j++) {
            bool has_column = j == 0 ? !present->begin[1] : j < POINTS - 1 || present->end[1] == POINTS;
            line[j] = vec_load(has_row && has_column ? t->points + first + (i * POINTS + j) * t->point_step : ZEROS);
        }
        transform_line(OUTPUT, rows[i], line);
    }
    UNROLLED (int j = 0; j < OUTPUTS; j++) {
        vec line[POINTS];
        transform_column(OUTPUT, is_flat, line, rows, j);
        UNROLLED (int i = 0; i < height_of(OUTPUTS, is_flat); i++)
            sums[i * OUTPUTS + j] = line[i];
    }
}

INLINE void store_pixels(const dia_tile *t, const vec *sums, float *out, int lanes, const bool is_flat) {
    const int count = height_of(OUTPUTS, is_flat) * OUTPUTS;
    if (lanes == LANES && is_complete(&t->inside, OUTPUTS, is_flat)) {
        UNROLLED (int k = 0; k < count; k++)
            vec_store(out + k / OUTPUTS * t->steps[0] + k % OUTPUTS * t->steps[1], sums[k]);
        return;
    }
    UNROLLED (int k = 0; k < count; k++)
        if (k / OUTPUTS < t->inside.end[0] && k % OUTPUTS < t->inside.end[1])
            vec_store_part(out + k / OUTPUTS * t->steps[0] + k % OUTPUTS * t->steps[1], sums[k], lanes);
}

INLINE void points_to_pixels(const dia_tile *tile, const dia_tile_ending *ending, const bool is_flat) {
    const dia_tile t = *tile;
    const dia_tile_ending e = *ending;
    const int count = height_of(OUTPUTS, is_flat) * OUTPUTS;
    int64_t residual_rows[OUTPUTS * OUTPUTS];
    for (int k = 0; e.residual && k < count; k++)
        residual_rows[k] = contains(&t.inside, k / OUTPUTS, k % OUTPUTS)
                               ? k / OUTPUTS * e.residual_steps[0] + k % OUTPUTS * e.residual_steps[1]
                               : 0;
    for (int64_t n = 0; n < t.count; n++)
        for (int64_t channel = 0; channel < t.channels; channel += LANES) {
            vec sums[OUTPUTS * OUTPUTS];
            int lanes = t.channels - channel < LANES ? (int)(t.channels - channel) : LANES;
            sum_points(sums, &t, &e.present, n * t.points_advance + channel, is_flat);
            tile_place at = {count, 1, lanes, e.channel + channel, residual_rows, count - 1};
            at.residual = e.residual ? e.residual + n * e.residual_advance + channel : NULL;
            apply_epilogue(sums, &at, e.epilogue);
            store_pixels(&t, sums, t.pixels + (t.start + n * t.pixels_advance + channel), lanes, is_flat);
        }
}

void KERNEL(tile_output)(const dia_tile *tile, const dia_tile_ending *ending) {
    if (tile->is_flat)
        points_to_pixels(tile, ending, true);
    else
        points_to_pixels(tile, ending, false);
}

INLINE void transform_filter(const dia_tile_filter *filter, const transform kind, const bool is_flat) {
    const int before = size_before(kind), after = size_after(kind);
    float *const *from = kind == WEIGHTS ? filter->taps : filter->points, *const *to = kind == WEIGHTS ? filter->points
                                                                                                       : filter->taps;
    for (int64_t k = 0, tap = 0, run = 0; k < filter->count; k += LANES, tap += LANES) {
        vec rows[POINTS][POINTS], line[POINTS];
        UNROLLED (int i = 0; i < height_of(before, is_flat); i++) {
            UNROLLED (int j = 0; j < before; j++)
                line[j] = vec_load(from[i * before + j] ? from[i * before + j] + (kind == WEIGHTS ? tap : k) : ZEROS);
            transform_line(kind, rows[i], line);
        }
        UNROLLED (int j = 0; j < after; j++) {
            transform_column(kind, is_flat, line, rows, j);
            UNROLLED (int i = 0; i < height_of(after, is_flat); i++)
                if (to[i * after + j])
                    vec_store(to[i * after + j] + (kind == WEIGHTS ? k : tap), line[i]);
        }
        run = run + LANES == filter->tap_run ? 0 : run + LANES;
        tap += run ? 0 : filter->tap_gap;
    }
}

void KERNEL(tile_weights)(const dia_tile_filter *filter) {
    if (filter->is_flat)
        transform_filter(filter, WEIGHTS, true);
    else
        transform_filter(filter, WEIGHTS, false);
}

void KERNEL(tile_weight_gradient)(const dia_tile_filter *filter) {
    if (filter->is_flat)
        transform_filter(filter, WEIGHT_GRADIENT, true);
    else
        transform_filter(filter, WEIGHT_GRADIENT, false);
}
