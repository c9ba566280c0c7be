#include "epilogue.h"

static double plain_depthwise(const dia_depthwise *d, int64_t lanes, int64_t pixel, int64_t c) {
    int64_t last = dia_max(d->channels - lanes, 0), panel = c < last ? c / lanes : (d->channels - 1) / lanes;
    const float *weights = d->weights + panel * d->taps * lanes + (c < last ? c % lanes : c - last);
    double sum = 0;
    for (const dia_tap_row *row = d->rows; row < d->rows + d->row_count; row++)
        for (const dia_tap_run *run = d->runs; run < d->runs + d->run_count; run++)
            for (int t = 0; t < run->length; t++) {
                int64_t x = (d->first + pixel) * d->stride + run->shift + t;
                if (x >= 0 && x < d->in_pixels)
                    sum += (double)row->in[x * d->in_step + c] * weights[row->weights + (run->tap + t) * lanes];
            }
    return plain_epilogue(d->epilogue, sum, c, d->residual[pixel * d->residual_step + c]);
}

KERNEL_CHECK(depthwise) {
    enum { ROWS = 3, RUNS = 2, TAPS = ROWS * RUNS * DIA_MAX_TAP_RUN };
    const int64_t lanes = kernels->lanes;
    for (int i = 0; i < 300; i++) {
        begin_case("case %d", i);
        int64_t pixels = random_int(1, 27), channels = random_int(lanes - 3, 2 * lanes + 3), first = random_int(0, 2);
        int64_t stride = i % 8 ? random_int(1, 2) : 3, in_pixels = random_int(pixels * stride, pixels * stride + 8);
        dia_tap_run runs[RUNS];
        for (int64_t r = 0; r < RUNS; r++)
            runs[r] = (dia_tap_run){random_int(-9, 2), r * DIA_MAX_TAP_RUN,
                                    (int)random_int(1, dia_longest_tap_run(stride, channels < lanes))};
        dia_tap_row rows[ROWS];
        for (intptr_t r = 0; r < ROWS; r++)
            rows[r] = (dia_tap_row){guarded_floats(in_pixels * channels), r * RUNS * DIA_MAX_TAP_RUN * kernels->lanes};
        dia_epilogue epilogue = random_epilogue(channels, true);
        dia_depthwise d = {pixels,
                           channels,
                           stride,
                           in_pixels,
                           runs,
                           rows,
                           i % 3 ? 1 : random_int(0, RUNS),
                           random_int(0, ROWS),
                           guarded_floats(pixels * channels),
                           guarded_floats(pixels * channels),
                           channels,
                           channels,
                           channels,
                           guarded_floats(dia_round_up(channels, lanes) * TAPS),
                           TAPS,
                           &epilogue,
                           first,
                           guarded_bytes(RUNS * sizeof(uint32_t))};
        kernels->depthwise(&d);
        for (int64_t k = 0; k < pixels * channels; k++)
            expect_close(d.out[k], plain_depthwise(&d, lanes, k / channels, k % channels), 1e-5, k);
    }
    if (is_timing()) {
        begin_case("3 by 3, 64 pixels, 32 channels");
        const int64_t row = 64L * 32;
        dia_tap_row rows[ROWS];
        for (intptr_t r = 0; r < ROWS; r++)
            rows[r] = (dia_tap_row){guarded_floats(row), 3 * r * kernels->lanes};
        dia_depthwise d = {64,
                           32,
                           1,
                           64,
                           &(dia_tap_run){-1, 0, 3},
                           rows,
                           1,
                           ROWS,
                           NULL,
                           guarded_floats(row),
                           32,
                           32,
                           0,
                           guarded_floats(288),
                           9,
                           &(dia_epilogue){0}};
        TIME(18 * row, "flop", kernels->depthwise(&d));
    }
}
