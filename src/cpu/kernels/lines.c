#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

INLINE void copy_run(float *to, const float *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(to + i, vec_load(from + i));
    if (i < count)
        vec_store_part(to + i, vec_load_part(from + i, (int)(count - i)), (int)(count - i));
}

INLINE void fill_run(float *to, vec fill, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_upto(to + i, fill, count - i);
}

INLINE int32_t bits_at(const void *element) {
    int32_t bits;
    memcpy(&bits, element, sizeof bits);
    return bits;
}

INLINE vec fill_of(const dia_lines *lines) {
    return (vec)((ivec){0} + bits_at(lines->fill));
}

INLINE ivec load_ints(const int32_t *from, int64_t count) {
    return (ivec)vec_load_upto((const void *)from, count);
}

/* Positions of a line with one float to each. Where they all lie in a window of LANES from `start`,
 * as in enlarging, they take one load and a shuffle. */
INLINE bool fits_window(const dia_lines *lines, ivec first, ivec last, ivec is_wanted, int32_t start) {
    return lines->from_step == 1 && !vec_any(((((first - start) | (last - start)) & -LANES) != 0) & is_wanted);
}

#ifndef HAS_LOOKUP
INLINE vec vec_lookup(vec table, ivec lanes) {
#define LOOKED_UP(lane) ((ivec)table)[lanes[lane] & (LANES - 1)]
    return (vec)(ivec){EACH_LANE(LOOKED_UP)};
}
#endif

INLINE vec pick(const float *from, int64_t step, ivec positions) {
#define PICKED(lane) bits_at(from + positions[lane] * step)
    return (vec)(ivec){EACH_LANE(PICKED)};
}

/* The same `count` positions of all lines, up to LANES. */
INLINE void gather_column(const dia_lines *lines, vec fill, const int32_t *sources, int64_t at, int64_t count) {
    int32_t start = sources[at] < 0 ? 0 : sources[at];
    ivec wanted = load_ints(sources + at, count), is_inside = (wanted >= 0) & (vec_lane_numbers() < (int32_t)count);
    float *to = (float *)lines->to + at;
    const float *from = lines->from;
    if (fits_window(lines, wanted, wanted, is_inside, start)) {
        for (int64_t line = 0; line < lines->count; line++) {
            vec window = vec_load_upto(from + line * lines->from_line_step + start, lines->size - start);
            vec_store_upto(to + line * lines->to_line_step,
                           vec_select(is_inside, vec_lookup(window, wanted - start), fill), count);
        }
        return;
    }
    for (int64_t line = 0; line < lines->count; line++) {
        vec picked = pick(from + line * lines->from_line_step, lines->from_step, wanted & is_inside);
        vec_store_upto(to + line * lines->to_line_step, vec_select(is_inside, picked, fill), count);
    }
}

static void gather_floats(const dia_lines *given, const int32_t *sources, int64_t positions) {
    const dia_lines lines = *given;
    vec fill = fill_of(&lines);
    int64_t i = 0;
    for (; i + LANES <= positions; i += LANES)
        gather_column(&lines, fill, sources, i, LANES);
    if (i < positions)
        gather_column(&lines, fill, sources, i, positions - i);
}

static void gather_runs(const dia_lines *given, const int32_t *sources, int64_t positions) {
    const dia_lines lines = *given;
    vec fill = fill_of(&lines);
    for (int64_t line = 0; line < lines.count; line++) {
        float *to = (float *)lines.to + line * lines.to_line_step;
        const float *from = (const float *)lines.from + line * lines.from_line_step;
        for (int64_t i = 0; i < positions; i++) {
            int64_t source = sources ? sources[i] : i;
            if (source < 0)
                fill_run(to + i * lines.to_step, fill, lines.run);
            else
                copy_run(to + i * lines.to_step, from + source * lines.from_step, lines.run);
        }
    }
}

/* The lines with all their positions as one run, if they have no gaps. */
INLINE dia_lines joined(const dia_lines *lines, int64_t *positions) {
    dia_lines whole = *lines;
    if (whole.to_step == whole.run && whole.from_step == whole.run) {
        whole.run *= *positions;
        *positions = 1;
    }
    return whole;
}

void KERNEL(gather_lines)(const dia_lines *lines, const int32_t *sources, int64_t positions) {
    if (!sources) {
        dia_lines whole = joined(lines, &positions);
        gather_runs(&whole, NULL, positions);
    } else if (lines->run == 1 && lines->to_step == 1) {
        gather_floats(lines, sources, positions);
    } else {
        gather_runs(lines, sources, positions);
    }
}

INLINE void blend_column(const dia_lines *lines, const dia_taps *taps, vec fill, int64_t at, int64_t count) {
    int32_t start = taps->first[at];
    ivec first = load_ints(taps->first + at, count), counts = load_ints(taps->counts + at, count);
    bool is_near = fits_window(lines, first, first + counts - 1, counts > 0, start);
    vec window = is_near ? vec_load_upto((const float *)lines->from + start, lines->size - start) : fill;
    vec sum = vec_select(counts == 0, fill, vec_splat(0));
    for (int t = 0; t < taps->most; t++) {
        vec value = is_near ? vec_lookup(window, first - start + t)
                            : pick(lines->from, lines->from_step, (first + t) & (counts > t));
        vec weight = vec_load_upto(taps->weights + t * taps->weight_step + at, count);
        sum = vec_select((counts > t) & (weight != 0), vec_fma(weight, value, sum), sum);
    }
    vec_store_upto((float *)lines->to + at, sum, count);
}

static void blend_floats(const dia_lines *given, const dia_taps *given_taps, int64_t positions) {
    const dia_lines lines = *given;
    const dia_taps taps = *given_taps;
    vec fill = fill_of(&lines);
    int64_t i = 0;
    for (; i + LANES <= positions; i += LANES)
        blend_column(&lines, &taps, fill, i, LANES);
    if (i < positions)
        blend_column(&lines, &taps, fill, i, positions - i);
}

/* Tap t lies at offsets[t], or without them at t * step. */
typedef struct blend {
    const float *from, *weights;
    const int64_t *offsets;
    int64_t step, weight_step;
} blend;

INLINE vec blended(const blend *b, const vec *held, const int count, int64_t at, int64_t left) {
    vec sum = vec_splat(0);
    _Pragma("GCC unroll 4") for (int t = 0; t < count; t++) {
        const float *from = b->from + (b->offsets ? b->offsets[t] : t * b->step) + at;
        if (held || b->weights[t * b->weight_step] != 0)
            sum = vec_fma(held ? held[t] : vec_splat(b->weights[t * b->weight_step]), vec_load_upto(from, left), sum);
    }
    return sum;
}

/* With `holds`, the count is a constant of at most 4, and the weights, none of which is zero, stay in registers. */
INLINE void blend_run_of(float *to, const blend *b, const int count, const bool holds, int64_t run) {
    vec held[4];
    const int holding = holds ? count : 0;
    UNROLLED (int t = 0; t < holding; t++)
        held[t] = vec_splat(b->weights[t * b->weight_step]);
    int64_t i = 0;
    for (; i + LANES <= run; i += LANES)
        vec_store(to + i, blended(b, holds ? held : NULL, count, i, LANES));
    if (i < run)
        vec_store_part(to + i, blended(b, holds ? held : NULL, count, i, run - i), (int)(run - i));
}

INLINE void blend_run(float *to, const blend *b, int count, vec fill, int64_t run) {
    const float *w = b->weights;
    const int64_t step = b->weight_step;
    if (count == 2 && w[0] * w[step] != 0)
        blend_run_of(to, b, 2, true, run);
    else if (count == 4 && w[0] * w[step] * w[2 * step] * w[3 * step] != 0)
        blend_run_of(to, b, 4, true, run);
    else if (count)
        blend_run_of(to, b, count, false, run);
    else
        fill_run(to, fill, run);
}

void KERNEL(blend_line)(const dia_lines *given, const dia_taps *given_taps, int64_t positions) {
    const dia_lines lines = *given;
    const dia_taps taps = *given_taps;
    if (lines.run == 1 && lines.to_step == 1) {
        blend_floats(given, given_taps, positions);
        return;
    }
    vec fill = fill_of(&lines);
    for (int64_t i = 0; i < positions; i++) {
        const float *from = (const float *)lines.from + taps.first[i] * lines.from_step;
        blend b = {from, taps.weights + i, NULL, lines.from_step, taps.weight_step};
        blend_run((float *)lines.to + i * lines.to_step, &b, taps.counts[i], fill, lines.run);
    }
}

__attribute__((nonnull)) void KERNEL(blend_across)(const dia_lines *given, const int64_t *offsets, const float *weights,
                                                   int count, int64_t positions) {
    const dia_lines lines = joined(given, &positions);
    vec fill = fill_of(&lines);
    for (int64_t i = 0; i < positions; i++) {
        blend b = {(const float *)lines.from + i * lines.from_step, weights, offsets, 0, 1};
        blend_run((float *)lines.to + i * lines.to_step, &b, count, fill, lines.run);
    }
}
