#include "harness.h"

#include <math.h>

/* Rows lie three floats apart, far from zero. */
static dia_row_block random_block(int64_t count, int64_t length) {
    int64_t step = length + 3, floats = count * step - 3;
    float *x = guarded_floats(floats);
    for (int64_t i = 0; i < floats; i++)
        x[i] = i % step < length ? x[i] + 4 : NAN;
    return (dia_row_block){guarded_floats(count * length),
                           x,
                           guarded_floats(length),
                           guarded_floats(length),
                           guarded_floats(length),
                           count,
                           length,
                           length,
                           step,
                           0.01F,
                           length % 3};
}

KERNEL_CHECK(normalise_rows) {
    for (int length = 1; length <= 2 * kernels->lanes + 1; length++) {
        begin_case("rows of %d", length);
        dia_row_block b = random_block(1 + length % 7, length);
        kernels->normalise_rows(&b);
        for (int64_t row = 0; row < b.count; row++) {
            const float *x = b.x + row * b.x_step;
            double mean = 0, variance = b.epsilon;
            for (int i = 0; b.is_centred && i < length; i++)
                mean += x[i] / (double)length;
            for (int i = 0; i < length; i++)
                variance += (x[i] - mean) * (x[i] - mean) / length;
            for (int i = 0; i < length; i++)
                expect_close(b.y[row * length + i], (x[i] - mean) / sqrt(variance) * b.scale[i] + b.bias[i], 4e-6, i);
        }
    }
}

KERNEL_CHECK(rescale_rows) {
    for (int length = 1; length <= 2 * kernels->lanes + 1; length++) {
        begin_case("rows of %d", length);
        dia_row_block b = random_block(3, length);
        kernels->rescale_rows(&b);
        for (int64_t row = 0; row < b.count; row++)
            for (int i = 0; i < length; i++)
                expect_close(b.y[row * length + i],
                             ((double)b.x[row * b.x_step + i] - b.mean[i]) * b.scale[i] + b.bias[i], 1e-6, i);
    }
}

KERNEL_CHECK(row_norm_gradient) {
    for (int length = 2; length <= 2 * kernels->lanes + 1; length++) {
        begin_case("rows of %d", length);
        int64_t count = 1 + length % 7, floats = count * length;
        dia_row_gradient b = {guarded_floats(floats),
                              guarded_floats(length),
                              guarded_floats(length),
                              guarded_floats(floats),
                              guarded_floats(floats),
                              guarded_floats(length),
                              count,
                              length,
                              0.1F,
                              length % 3};
        double sums[2][2 * 16 + 1];
        for (int i = 0; i < length; i++)
            sums[0][i] = b.dscale[i], sums[1][i] = b.dbias[i];
        kernels->row_norm_gradient(&b);
        for (int64_t start = 0; start < floats; start += length) {
            const float *x = b.x + start, *dy = b.dy + start;
            double mean = 0, variance = b.epsilon, level = 0, tilt = 0;
            for (int i = 0; b.is_centred && i < length; i++)
                mean += x[i] / (double)length, level += (double)dy[i] * b.scale[i] / length;
            for (int i = 0; i < length; i++)
                variance += pow(x[i] - mean, 2) / length, tilt += (x[i] - mean) * dy[i] * b.scale[i] / length;
            for (int i = 0; i < length; i++) {
                double centred = (double)dy[i] * b.scale[i] - level - (x[i] - mean) * tilt / variance;
                expect_close(b.dx[start + i], centred / sqrt(variance), 2e-6, start + i);
                sums[0][i] += dy[i] * (x[i] - mean) / sqrt(variance);
                sums[1][i] += dy[i];
            }
        }
        for (int i = 0; i < length; i++) {
            expect_close(b.dscale[i], sums[0][i], 4e-6, i);
            expect_close(b.dbias[i], sums[1][i], 4e-6, i);
        }
    }
}
