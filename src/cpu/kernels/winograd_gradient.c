/* The transposes of the outputs' and the weights' transforms, for a weight's gradient. */

#include "cpu/kernels/winograd_lines.h"

static const float ZEROS[LANES];

INLINE int height_of(int width, bool is_flat) {
    return is_flat ? 1 : width;
}

INLINE void transform_gradients(vec *y, const vec *x) {
    y[0] = x[0];
    spread_pair(y + 1, scaled_sum(NEAR2, x[2], x[0]), DIA_NEAR, scaled_sum(NEAR2, x[3], x[1]));
    spread_pair(y + 3, scaled_sum(FAR2, x[2], x[0]), DIA_FAR, scaled_sum(FAR2, x[3], x[1]));
    y[5] = x[3];
}

INLINE void transform_points(vec *y, const vec *x) {
    vec near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
    y[0] = scaled_sum(AT_NEAR, near_even, scaled_sum(AT_FAR, far_even, AT_ZERO * x[0]));
    y[1] = scaled_sum(AT_NEAR * DIA_NEAR, near_odd, AT_FAR * DIA_FAR * far_odd);
    y[2] = scaled_sum(AT_NEAR * NEAR2, near_even, scaled_sum(AT_FAR * FAR2, far_even, x[5]));
}

/* Column j of the result, from rows that have been transformed already. */
INLINE void transform_column(const bool to_points, const bool is_flat, vec *y, vec (*rows)[POINTS], int j) {
    vec column[POINTS];
    const int height = height_of(to_points ? OUTPUTS : POINTS, is_flat);
    UNROLLED (int i = 0; i < height; i++)
        column[i] = rows[i][j];
    if (is_flat)
        y[0] = column[0];
    else if (to_points)
        transform_gradients(y, column);
    else
        transform_points(y, column);
}

INLINE bool contains(const dia_tile_part *part, int i, int j) {
    return i >= part->begin[0] && i < part->end[0] && j >= part->begin[1] && j < part->end[1];
}

INLINE void pixels_to_points(const dia_tile *t, int64_t channel, const bool is_flat, const bool is_plain) {
    const int lanes = is_plain || t->channels - channel >= LANES ? LANES : (int)(t->channels - channel);
    vec rows[POINTS][POINTS];
    for (int i = 0; i < height_of(OUTPUTS, is_flat); i++) {
        vec line[POINTS];
        int64_t offset = t->start + channel + i * t->steps[0];
        UNROLLED (int j = 0; j < OUTPUTS; j++, offset += t->steps[1])
            line[j] = vec_load_upto(is_plain || contains(&t->inside, i, j) ? t->pixels + offset : ZEROS, lanes);
        transform_gradients(rows[i], line);
    }
    for (int j = 0; j < POINTS; j++) {
        vec line[POINTS];
        transform_column(true, is_flat, line, rows, j);
        UNROLLED (int i = 0; i < height_of(POINTS, is_flat); i++)
            vec_store(t->points + channel + (i * POINTS + j) * t->point_step, line[i]);
    }
}

INLINE void tile_to_points(const dia_tile *tile, const bool is_flat) {
    dia_tile t = *tile;
    const bool is_complete = !t.inside.begin[0] && !t.inside.begin[1] &&
                             t.inside.end[0] == height_of(OUTPUTS, is_flat) && t.inside.end[1] == OUTPUTS;
    const int64_t plain_channels = is_complete ? t.channels - t.channels % LANES : 0;
    for (int64_t n = 0; n < t.count; n++) {
        t.start = tile->start + n * t.pixels_advance;
        t.points = tile->points + n * t.points_advance;
        for (int64_t channel = 0; channel < plain_channels; channel += LANES)
            pixels_to_points(&t, channel, is_flat, true);
        for (int64_t channel = plain_channels; channel < t.channels; channel += LANES)
            pixels_to_points(&t, channel, is_flat, false);
    }
}

void KERNEL(tile_gradient)(const dia_tile *tile) {
    if (tile->is_flat)
        tile_to_points(tile, true);
    else
        tile_to_points(tile, false);
}

INLINE void points_to_taps(const dia_tile_filter *filter, const bool is_flat) {
    float *const *from = filter->points, *const *to = filter->taps;
    for (int64_t k = 0, tap = 0, run = 0; k < filter->count; k += LANES, tap += LANES) {
        vec rows[POINTS][POINTS], line[POINTS];
        UNROLLED (int i = 0; i < height_of(POINTS, is_flat); i++) {
            UNROLLED (int j = 0; j < POINTS; j++)
                line[j] = vec_load(from[i * POINTS + j] ? from[i * POINTS + j] + k : ZEROS);
            transform_points(rows[i], line);
        }
        UNROLLED (int j = 0; j < TAPS; j++) {
            transform_column(false, is_flat, line, rows, j);
            UNROLLED (int i = 0; i < height_of(TAPS, is_flat); i++)
                if (to[i * TAPS + j])
                    vec_store(to[i * TAPS + j] + tap, line[i]);
        }
        run = run + LANES == filter->tap_run ? 0 : run + LANES;
        tap += run ? 0 : filter->tap_gap;
    }
}

void KERNEL(tile_weight_gradient)(const dia_tile_filter *filter) {
    if (filter->is_flat)
        points_to_taps(filter, true);
    else
        points_to_taps(filter, false);
}
