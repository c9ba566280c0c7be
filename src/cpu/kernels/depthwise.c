#include "cpu/kernels/tile.h"

enum { PIXELS = 8, TAPS_AT_ONCE = 5 };

static const float ZEROS[LANES];

typedef struct spot {
    const dia_depthwise *row;
    int64_t pixel, channel;
    int lanes;
    bool is_inside; /* no tap of these pixels is in the padding */
} spot;

/* A sliding window: each input pixel is loaded once for all the taps and outputs that use it. */
INLINE void slide(vec *sums, const spot *at, const dia_tap_run *run, const int length, const int stride) {
    const dia_depthwise *d = at->row;
    vec weights[DIA_MAX_TAP_RUN];
    UNROLLED (int t = 0; t < length; t++)
        weights[t] = vec_load_upto(d->weights + run->weights + t * d->weight_step + at->channel, at->lanes);
    const int64_t skip = length == 1 ? d->stride : 1, step = skip * d->in_step;
    int64_t x = at->pixel * d->stride + run->shift, offset = run->row + at->channel + x * d->in_step;
    UNROLLED (int i = 0; i < (PIXELS - 1) * stride + length; i++, x += skip, offset += step) {
        vec value =
            vec_load_upto(at->is_inside || (uint64_t)x < (uint64_t)d->in_pixels ? d->in + offset : ZEROS, at->lanes);
        UNROLLED (int t = 0; t < length; t++)
            if (i >= t && (i - t) % stride == 0 && (i - t) / stride < PIXELS)
                sums[(i - t) / stride] = vec_fma(value, weights[t], sums[(i - t) / stride]);
    }
}

INLINE void convolve(const spot *at, const int64_t *residual_rows, int pixels) {
    const dia_depthwise *d = at->row;
    vec sums[PIXELS];
    UNROLLED (int p = 0; p < PIXELS; p++)
        sums[p] = vec_splat(0);
    for (const dia_tap_run *run = d->runs; run < d->runs + d->run_count; run++)
        switch (run->length == 1 || d->stride == 1 ? run->length : DIA_MAX_TAP_RUN - 1 + run->length) {
        case 1: slide(sums, at, run, 1, 1); break;
        case 2: slide(sums, at, run, 2, 1); break;
        case 3: slide(sums, at, run, 3, 1); break;
        case 4: slide(sums, at, run, 4, 1); break;
        case 5: slide(sums, at, run, 5, 1); break;
        case 6: slide(sums, at, run, 2, 2); break;
        case 7: slide(sums, at, run, 3, 2); break;
        case 8: slide(sums, at, run, 4, 2); break;
        default: slide(sums, at, run, 5, 2); break;
        }
    tile_place place = {PIXELS, 1, at->lanes, at->channel, residual_rows, PIXELS - 1};
    place.residual = d->residual ? d->residual + at->channel : NULL;
    apply_epilogue(sums, &place, d->epilogue);
    float *out = d->out + at->pixel * d->out_step + at->channel;
    UNROLLED (int p = 0; p < PIXELS; p++)
        if (p < pixels)
            vec_store_upto(out + p * d->out_step, sums[p], at->lanes);
}

/* The last vector of channels overlaps the one before, so only a row of few channels needs masks. */
INLINE void convolve_pixels(const dia_depthwise *row, int64_t pixel, const int lanes, const bool is_inside) {
    const dia_depthwise d = *row;
    int pixels = d.pixels - pixel < PIXELS ? (int)(d.pixels - pixel) : PIXELS;
    int64_t residual_rows[PIXELS];
    for (int p = 0; d.residual && p < PIXELS; p++)
        residual_rows[p] = (pixel + (p < pixels ? p : 0)) * d.residual_step;
    for (int64_t channel = 0; channel < d.channels; channel += LANES)
        convolve(&(spot){&d, pixel, channel + lanes > d.channels ? d.channels - lanes : channel, lanes, is_inside},
                 residual_rows, pixels);
}

static __attribute__((noinline)) void convolve_inside(const dia_depthwise *row, int64_t pixel) {
    convolve_pixels(row, pixel, LANES, true);
}

static __attribute__((noinline)) void convolve_edge(const dia_depthwise *row, int64_t pixel) {
    convolve_pixels(row, pixel, LANES, false);
}

static __attribute__((noinline)) void convolve_few(const dia_depthwise *row, int64_t pixel) {
    convolve_pixels(row, pixel, (int)row->channels % LANES, false);
}

void KERNEL(depthwise)(const dia_depthwise *row) {
    int64_t lowest = 0, highest = 0;
    for (const dia_tap_run *run = row->runs; run < row->runs + row->run_count; run++) {
        lowest = run->shift < lowest ? run->shift : lowest;
        highest = run->shift + run->length - 1 > highest ? run->shift + run->length - 1 : highest;
    }
    for (int64_t pixel = 0; pixel < row->pixels; pixel += PIXELS) {
        if (row->channels < LANES)
            convolve_few(row, pixel);
        else if (pixel * row->stride + lowest >= 0 && (pixel + PIXELS - 1) * row->stride + highest < row->in_pixels)
            convolve_inside(row, pixel);
        else
            convolve_edge(row, pixel);
    }
}

INLINE void sum_taps(const dia_tap_sums *job, int64_t tap, int64_t channel, const int lanes) {
    int count = job->tap_count - tap < TAPS_AT_ONCE ? (int)(job->tap_count - tap) : TAPS_AT_ONCE;
    const float *x[TAPS_AT_ONCE];
    vec sums[TAPS_AT_ONCE];
    UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++) {
        x[t] = job->x + job->taps[tap + (t < count ? t : 0)] + channel;
        sums[t] = vec_splat(0);
    }
    for (int64_t r = 0; r < job->rows; r++) {
        int64_t from = job->x_rows[r], at = job->dy_rows[r] + channel;
        for (int64_t p = 0; p < job->pixels; p++, from += job->x_step, at += job->dy_step) {
            vec dy = vec_load_upto(job->dy + at, lanes);
            UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++)
                sums[t] = vec_fma(vec_load_upto(x[t] + from, lanes), dy, sums[t]);
        }
    }
    UNROLLED (int t = 0; t < TAPS_AT_ONCE; t++) {
        float *total = job->sums + (tap + (t < count ? t : 0)) * job->sum_step + channel;
        if (t < count)
            vec_store_upto(total, vec_load_upto(total, lanes) + sums[t], lanes);
    }
}

void KERNEL(tap_sums)(const dia_tap_sums *job) {
    for (int64_t channel = 0; channel < job->channels; channel += LANES)
        for (int64_t tap = 0; tap < job->tap_count; tap += TAPS_AT_ONCE) {
            if (channel + LANES <= job->channels)
                sum_taps(job, tap, channel, LANES);
            else
                sum_taps(job, tap, channel, (int)(job->channels - channel));
        }
}
