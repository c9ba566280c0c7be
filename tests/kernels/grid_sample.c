#include "harness.h"

#include "ops/grid_sample.h"

#include <inttypes.h>

static double plain_sample(const dia_bilinear_samples *s, int64_t point, int64_t channel) {
    dia_grid_sampling how = {DIA_LINEAR, s->has_zeros ? DIA_GRID_ZEROS : DIA_GRID_BORDER, s->aligns_corners};
    double weights[2][DIA_GRID_MAX_TAPS], sum = 0;
    int64_t first[2], counts[2];
    for (int axis = 0; axis < 2; axis++)
        counts[axis] = dia_grid_taps(&how, s->sizes[axis], s->grid[2 * point + axis], &first[axis], weights[axis]);
    for (int64_t i = 0; i < counts[0]; i++)
        for (int64_t j = 0; j < counts[1]; j++)
            sum += weights[0][i] * weights[1][j] *
                   s->x[channel * s->channel_step + (first[0] + i) * s->steps[0] + (first[1] + j) * s->steps[1]];
    return sum;
}

KERNEL_CHECK(sample_bilinear) {
    static const float WILD[] = {NAN, INFINITY, -INFINITY, 1e30F, -1, 1};
    for (int i = 0; i < 120; i++) {
        bool is_planar = i % 2;
        int32_t width = (int32_t)random_int(1, 7), height = (int32_t)random_int(1, 7);
        int32_t channels = (int32_t)random_int(1, 20), step = is_planar ? 1 : channels;
        int64_t points = random_int(1, 40), plane = (int64_t)width * height;
        begin_case("%" PRId64 " points of %d x %d x %d, variant %d", points, channels, height, width, i % 8);
        float *grid = guarded_floats(2 * points), *y = guarded_floats(points * channels);
        for (int64_t n = 0; n < 2 * points; n++)
            grid[n] = n % 7 == 3 ? WILD[random_int(width > 1 && height > 1 ? 0 : 4, 5)] : 1.5F * grid[n];
        dia_bilinear_samples s = {{y, step, is_planar ? points : 1},
                                  guarded_floats(plane * channels),
                                  grid,
                                  points,
                                  channels,
                                  is_planar ? plane : 1,
                                  {width, height},
                                  {step, step * width},
                                  i & 2,
                                  i & 4};
        kernels->sample_bilinear(&s);
        for (int64_t p = 0; p < points; p++)
            for (int64_t c = 0; c < channels; c++)
                expect_close(y[p * s.y.row_step + c * s.y.column_step], plain_sample(&s, p, c), 2e-6, p);
    }
}
