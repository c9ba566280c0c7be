/* The twins of the direct convolution kernels. */

#include "epilogue.h"

/* Offsets `step` apart, from the last to the first. */
static int64_t *falling_offsets(int64_t count, int64_t step) {
    int64_t *offsets = guarded_bytes((size_t)count * sizeof *offsets);
    for (int64_t i = 0; i < count; i++)
        offsets[i] = (count - 1 - i) * step;
    return offsets;
}

static dia_product random_product(const dia_kernels *kernels, int64_t rows, int vectors) {
    int64_t width = (int64_t)vectors * kernels->lanes;
    dia_product p = {rows,
                     random_int(1, (rows == 1 ? 20 : 4) * width),
                     random_int(0, 3),
                     random_int(1, 5),
                     vectors,
                     random_int(0, 1)};
    p.goes_by_rows = random_int(0, 1);
    p.a_step = random_int(1, 2);
    p.a_rows = falling_offsets(rows, p.segments * p.depth * p.a_step);
    p.a_segments = falling_offsets(p.segments, p.depth * p.a_step);
    p.a = guarded_floats(rows * p.segments * p.depth * p.a_step);
    p.b_step = width;
    p.b_segments = falling_offsets(p.segments, p.depth * width);
    p.b_panel = p.segments * p.depth * width;
    p.b = guarded_floats(dia_ceil_div(p.columns, width) * p.b_panel);
    p.c_rows = falling_offsets(rows, p.columns);
    p.c = guarded_floats(rows * p.columns);
    p.channel = random_int(0, 3);
    p.rows_are_channels = random_int(0, 1);
    p.row_keys = falling_offsets(rows, p.rows_are_channels ? 1 : p.columns);
    p.residual = p.rows_are_channels ? NULL : guarded_floats(rows * p.columns);
    return p;
}

static double plain_product(const dia_product *p, int64_t width, int64_t r, int64_t j) {
    double sum = p->accumulates ? p->c[p->c_rows[r] + j] : 0;
    for (int64_t s = 0; s < p->segments; s++)
        for (int64_t k = 0; k < p->depth; k++)
            sum += (double)p->a[p->a_rows[r] + p->a_segments[s] + k * p->a_step] *
                   p->b[j / width * p->b_panel + p->b_segments[s] + k * p->b_step + j % width];
    return plain_epilogue(p->epilogue, sum, p->channel + (p->rows_are_channels ? p->row_keys[r] : j),
                          p->residual ? p->residual[p->row_keys[r] + j] : 0);
}

KERNEL_CHECK(product) {
    for (int vectors = 1; vectors <= dia_widest_tile(kernels->registers); vectors++)
        for (int64_t rows = 1; rows <= 30; rows++) {
            begin_case("%d rows, %d vectors", (int)rows, vectors);
            dia_product p = random_product(kernels, rows, vectors);
            dia_epilogue epilogue = random_epilogue(p.channel + (p.rows_are_channels ? rows : p.columns), p.residual);
            p.epilogue = &epilogue;
            double *expected = guarded_bytes((size_t)(rows * p.columns) * sizeof *expected);
            for (int64_t i = 0; i < rows * p.columns; i++)
                expected[p.c_rows[i / p.columns] + i % p.columns] =
                    plain_product(&p, p.b_step, i / p.columns, i % p.columns);
            kernels->product(&p);
            for (int64_t i = 0; i < rows * p.columns; i++)
                expect_close(p.c[i], expected[i], 1e-5, i);
        }
    for (int vectors = 1; is_timing() && vectors <= dia_widest_tile(kernels->registers); vectors++) {
        begin_case("96 rows, %d vectors, depth 128", vectors);
        int64_t width = (int64_t)vectors * kernels->lanes, zero = 0;
        dia_product p = {96,
                         width,
                         1,
                         128,
                         vectors,
                         false,
                         guarded_floats(96L * 144),
                         guarded_floats(128 * width),
                         guarded_floats(96 * width),
                         falling_offsets(96, 144),
                         falling_offsets(96, width),
                         &zero,
                         &zero,
                         1,
                         width};
        TIME(2L * 96 * 128 * width, "flop", kernels->product(&p));
    }
}

KERNEL_CHECK(tap_sums) {
    for (int i = 0; i < 60; i++) {
        begin_case("case %d", i);
        int64_t rows = random_int(1, 3), pixels = random_int(1, 6), channels = random_int(1, 2 * kernels->lanes + 3);
        int64_t taps = random_int(1, 11), x_row = (pixels + taps - 1) * channels;
        dia_tap_sums job = {rows,
                            pixels,
                            channels,
                            taps,
                            guarded_floats(rows * x_row),
                            guarded_floats(rows * pixels * channels),
                            guarded_floats(taps * channels),
                            falling_offsets(rows, x_row),
                            falling_offsets(rows, pixels * channels),
                            falling_offsets(taps, channels),
                            channels,
                            channels,
                            channels};
        double *expected = guarded_bytes((size_t)(taps * channels) * sizeof *expected);
        for (int64_t k = 0; k < taps * channels; k++) {
            expected[k] = job.sums[k];
            for (int64_t p = 0; p < rows * pixels; p++) {
                int64_t along = p % pixels * channels + k % channels;
                expected[k] += (double)job.x[job.x_rows[p / pixels] + job.taps[k / channels] + along] *
                               job.dy[job.dy_rows[p / pixels] + along];
            }
        }
        kernels->tap_sums(&job);
        for (int64_t k = 0; k < taps * channels; k++)
            expect_close(job.sums[k], expected[k], 1e-5, k);
    }
}
