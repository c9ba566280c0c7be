#include "harness.h"

#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>

static double plain_pool(const dia_pooling_run *run, const float *x) {
    double total = run->takes_max ? -INFINITY : 0;
    int64_t tap[3] = {0};
    do {
        double value = x[dia_offset_of(tap, run->tap_steps, 3)];
        if (isnan(value))
            return value;
        total = run->takes_max ? fmax(total, value) : total + value * run->scale;
    } while (dia_next_index(tap, run->taps, 3));
    return total;
}

KERNEL_CHECK(pool_run) {
    for (int i = 0; i < 400; i++) {
        dia_pooling_run run = {.takes_max = i % 2, .scale = 0.125F, .pixels = random_int(1, 90)};
        run.channels = i & 2 ? 1 : random_int(2, 40);
        run.x_step = run.channels * random_int(1, 3);
        run.y_step = run.channels + (i % 3 == 0);
        begin_case("%" PRId64 " pixels of %" PRId64 ", step %" PRId64, run.pixels, run.channels, run.x_step);
        int64_t reach = (run.pixels - 1) * run.x_step + run.channels;
        for (int axis = 0; axis < 3; axis++) {
            run.taps[axis] = random_int(1, 3);
            run.tap_steps[axis] = random_int(1, 50);
            reach += (run.taps[axis] - 1) * run.tap_steps[axis];
        }
        float *x = guarded_floats(reach);
        x[random_int(0, reach - 1)] = NAN;
        run.x = x;
        run.y = guarded_floats((run.pixels - 1) * run.y_step + run.channels);
        kernels->pool_run(&run);
        for (int64_t p = 0; p < run.pixels; p++)
            for (int64_t c = 0; c < run.channels; c++)
                expect_close(run.y[p * run.y_step + c], plain_pool(&run, x + p * run.x_step + c),
                             run.takes_max ? 0 : 1e-6, p);
    }
}
