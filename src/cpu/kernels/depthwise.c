/* A tile is a few neighbouring pixels by one vector of channels. It has so little arithmetic that every other
 * instruction counts, so the commonest windows and epilogues have loops of their own. */

#include "cpu/kernels/short_epilogue.h"

enum { PIXELS = 8 };

/* Addresses that lie evenly apart, three to a base, which x86 reaches with no arithmetic. They are integers because
 * those in the padding point nowhere. */
typedef struct ladder {
    uintptr_t base, step;
} ladder;

/* Rungs are asked for in order. */
INLINE float *rung(ladder *l, const int i) {
    if (i % 3 == 0 && i) {
        l->base += l->step;
        PIN(l->base);
        l->base += 2 * l->step;
    }
    PIN(l->base);
    PIN(l->step);
    return (float *)(l->base + (uintptr_t)(i % 3) * l->step); // NOLINT(performance-no-int-to-ptr)
}

INLINE uintptr_t bytes_of(int64_t count, int64_t step) {
    return (uintptr_t)count * (uintptr_t)step * sizeof(float);
}

INLINE int span_of(int pixels, int length, int stride) {
    return (pixels - 1) * stride + length;
}

/* A bit for each of `span` columns, `skip` apart from `x` on, that lies inside the input. */
static uint32_t columns_inside(int64_t x, int span, int64_t skip, int64_t in_pixels) {
    int begin = 0, end = span;
    while (begin < end && x + begin * skip < 0)
        begin++;
    while (begin < end && x + (end - 1) * skip >= in_pixels)
        end--;
    return (1U << end) - (1U << begin);
}

/* What one run reads in each row, for one tile. */
typedef struct window {
    const dia_tap_row *rows, *end;
    ladder in; /* from a row's start */
    const float *weights;
    uint32_t columns;
} window;

/* Each input pixel is loaded once for all the taps and outputs that use it. */
INLINE void slide(vec *sums, window w, int lanes, const int length, const int stride, const bool is_inside) {
    do {
        const float *taps = w.weights + w.rows->weights;
        PIN(taps);
        vec weights[DIA_MAX_TAP_RUN];
        UNROLLED (int t = 0; t < length; t++)
            weights[t] = vec_load(taps + (intptr_t)t * LANES);
        ladder in = {(uintptr_t)w.rows->in + w.in.base, w.in.step};
        if (!is_inside)
            PIN(w.columns);
        UNROLLED (int i = 0; i < span_of(PIXELS, length, stride); i++) {
            const float *at = rung(&in, i);
            if (!is_inside && __builtin_expect(!(w.columns & 1U << i), 0)) {
                if (length > 1 && i >= length && w.columns & 1U << (length - 1))
                    break;
                continue;
            }
            vec value = vec_load_upto(at, lanes);
            UNROLLED (int t = length - 1; t >= 0; t--)
                if (i >= t && (i - t) % stride == 0 && (i - t) / stride < PIXELS)
                    sums[(i - t) / stride] = vec_fma(value, weights[t], sums[(i - t) / stride]);
        }
        w.in.step = in.step;
    } while (++w.rows < w.end);
}

INLINE void store_tile(ladder out, const vec *sums, int pixels, int lanes) {
    UNROLLED (int i = 0; i < PIXELS; i++) {
        if (i && i == pixels)
            break;
        vec_store_upto(rung(&out, i), sums[i], lanes);
    }
}

/* The last vector of channels overlaps the one before, so only a row of few channels needs masks. */
INLINE intptr_t next_channel(intptr_t channel, intptr_t last) {
    return channel + LANES < last ? channel + LANES : last;
}

/* Stages beyond the short ones take a second pass. */
typedef struct ending {
    short_epilogue first;
    dia_epilogue rest;
} ending;

INLINE void start_sums(vec *sums, const short_epilogue *e, intptr_t channel, int lanes) {
    vec start = e->start ? e->sign * vec_load_upto(e->start + channel, lanes) : vec_splat(0);
    UNROLLED (int i = 0; i < PIXELS; i++)
        sums[i] = start;
}

INLINE void end_sums(vec *sums, const short_epilogue *e, intptr_t channel, int lanes) {
    if (e->factor) {
        vec factor = vec_load_upto(e->factor + channel, lanes), term = vec_load_upto(e->term + channel, lanes);
        UNROLLED (int i = 0; i < PIXELS; i++)
            sums[i] = vec_fma(sums[i], factor, term);
    }
    activate(sums, PIXELS, e);
}

static __attribute__((noinline)) void run_rest(const dia_depthwise *d, const dia_epilogue *rest, int64_t pixel,
                                               int pixels) {
    int64_t outs[PIXELS], residuals[PIXELS];
    for (int i = 0; i < PIXELS; i++) {
        outs[i] = (pixel + (i < pixels ? i : 0)) * d->out_step;
        residuals[i] = (pixel + (i < pixels ? i : 0)) * d->residual_step;
    }
    for (int64_t channel = 0; channel < d->channels; channel += LANES) {
        int lanes = d->channels - channel < LANES ? (int)(d->channels - channel) : LANES;
        tile_place place = {PIXELS, 1, lanes, channel, residuals, PIXELS - 1};
        place.residual = d->residual ? d->residual + channel : NULL;
        float *out = d->out + channel;
        vec sums[PIXELS];
        UNROLLED (int i = 0; i < PIXELS; i++)
            sums[i] = vec_load_upto(out + outs[i], lanes);
        apply_epilogue(sums, &place, rest);
        UNROLLED (int i = 0; i < PIXELS; i++)
            vec_store_upto(out + outs[i], sums[i], lanes);
    }
}

/* clang-format off */
#define EACH_RUN(X) X(1, 1) X(2, 1) X(3, 1) X(4, 1) X(5, 1) X(6, 1) X(7, 1) X(2, 2) X(3, 2) X(4, 2) X(5, 2) X(6, 2)
#define SLIDE(length, stride) \
    case (length) + ((stride) - 1) * DIA_MAX_TAP_RUN: slide(sums, w, LANES, length, stride, false); break;
/* clang-format on */

INLINE void convolve_any(const dia_depthwise *d, const ending *e, int64_t pixel, int pixels, const int lanes,
                         const bool is_few) {
    const dia_tap_run *const runs = d->runs, *const end = runs + (d->row_count ? d->run_count : 0);
    const uintptr_t step = bytes_of(1, d->in_step), stride = bytes_of(d->stride, d->in_step);
    const int64_t x = (d->first + pixel) * d->stride;
    const int kinds = d->stride > 1 ? DIA_MAX_TAP_RUN : 0;
    for (const dia_tap_run *run = runs; run < end; run++)
        d->scratch[run - runs] =
            run->length > 1
                ? columns_inside(x + run->shift, span_of(pixels, run->length, (int)d->stride), 1, d->in_pixels)
                : columns_inside(x + run->shift, pixels, d->stride, d->in_pixels);
    const float *weights = d->weights;
    for (intptr_t channel = 0, last = d->channels - lanes;; channel = next_channel(channel, last)) {
        vec sums[PIXELS];
        start_sums(sums, &e->first, channel, lanes);
        const uint32_t *columns = d->scratch;
        for (const dia_tap_run *run = runs; run < end; run++) {
            window w = {d->rows,
                        d->rows + d->row_count,
                        {(uintptr_t)(x + run->shift) * step + bytes_of(channel, 1), run->length > 1 ? step : stride},
                        weights + run->tap * LANES,
                        *columns++};
            if (is_few)
                slide(sums, w, lanes, 1, 1, false);
            else if (run->length == 1 && w.columns == (1U << PIXELS) - 1)
                slide(sums, w, LANES, 1, 1, true);
            else
                switch (run->length + (run->length > 1 ? kinds : 0)) {
                    EACH_RUN(SLIDE)
                default: __builtin_unreachable();
                }
        }
        end_sums(sums, &e->first, channel, lanes);
        store_tile((ladder){(uintptr_t)(d->out + pixel * d->out_step + channel), bytes_of(1, d->out_step)}, sums,
                   pixels, lanes);
        if (channel == last)
            return;
        weights += d->taps * LANES;
    }
}

/* For one run, some rows, and a vector of channels at least. */
INLINE void convolve_row(const dia_depthwise *d, const ending *e, const int length, const int stride) {
    const intptr_t last = (intptr_t)d->channels - LANES, panel = (intptr_t)d->taps * LANES;
    int64_t x = d->first * stride + d->runs->shift;
    for (int64_t pixel = 0; pixel < d->pixels; pixel += PIXELS, x += (int64_t)PIXELS * stride) {
        const int pixels = d->pixels - pixel < PIXELS ? (int)(d->pixels - pixel) : PIXELS;
        /* Long runs hide the tests of an edge. */
        const bool is_inside =
            length < 7 && pixels == PIXELS && x >= 0 && x + span_of(PIXELS, length, stride) <= d->in_pixels;
        const uintptr_t in = bytes_of(x, d->in_step), out = (uintptr_t)(d->out + pixel * d->out_step);
        window w = {d->rows,
                    d->rows + d->row_count,
                    {0, bytes_of(1, d->in_step)},
                    d->weights + d->runs->tap * LANES,
                    is_inside ? 0 : columns_inside(x, span_of(pixels, length, stride), 1, d->in_pixels)};
        for (intptr_t channel = 0;; channel = next_channel(channel, last), w.weights += panel) {
            vec sums[PIXELS];
            start_sums(sums, &e->first, channel, LANES);
            w.in.base = in + bytes_of(channel, 1);
            if (is_inside)
                slide(sums, w, LANES, length, stride, true);
            else
                slide(sums, w, LANES, length, stride, false);
            end_sums(sums, &e->first, channel, LANES);
            store_tile((ladder){out + bytes_of(channel, 1), bytes_of(1, d->out_step)}, sums, pixels, LANES);
            if (channel == last)
                break;
        }
        if (e->rest.count)
            run_rest(d, &e->rest, pixel, pixels);
    }
}

/* clang-format off */
#define EACH_COMMON_RUN(X) X(3, 1) X(5, 1) X(7, 1) X(3, 2) X(5, 2)
#define DEFINE_ROW(l, s) \
    static __attribute__((noinline)) void row_##l##_by_##s(const dia_depthwise *d, const ending *e) { \
        convolve_row(d, e, l, s); \
    }
#define TRY_ROW(l, s) \
    if (row->runs->length == (l) && row->stride == (s)) { row_##l##_by_##s(row, &e); return; }
/* clang-format on */

EACH_COMMON_RUN(DEFINE_ROW)

void KERNEL(depthwise)(const dia_depthwise *row) {
    ending e;
    e.rest.count = 0;
    for (int i = shorten(row->epilogue, false, &e.first); i < row->epilogue->count; i++)
        e.rest.stages[e.rest.count++] = row->epilogue->stages[i];
    if (row->run_count == 1 && row->row_count && row->channels >= LANES) {
        EACH_COMMON_RUN(TRY_ROW)
    }
    for (int64_t pixel = 0; pixel < row->pixels; pixel += PIXELS) {
        int pixels = row->pixels - pixel < PIXELS ? (int)(row->pixels - pixel) : PIXELS;
        if (row->channels < LANES)
            convolve_any(row, &e, pixel, pixels, (int)row->channels % LANES, true);
        else
            convolve_any(row, &e, pixel, pixels, LANES, false);
        if (e.rest.count)
            run_rest(row, &e.rest, pixel, pixels);
    }
}
