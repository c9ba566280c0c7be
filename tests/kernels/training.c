/* The kernels of optimisers. */

#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static float *copy_of(const float *values, int64_t count) {
    return memcpy(guarded_floats(count), values, (size_t)count * sizeof *values);
}

static void check_descent(const dia_kernels *kernels, int moments, int64_t count) {
    begin_case("%" PRId64 " weights with %d moments", count, moments);
    const dia_descent r = {0.5F, 0.01F, 0.9F, 0.1F, 0.99F, 0.01F, 0.999F, 0.1F, 1.5F, 1e-3F};
    float *w = guarded_floats(count), *gradient = guarded_floats(count);
    float *first = guarded_floats(count), *second = guarded_floats(count);
    for (int64_t i = 0; i < count; i++)
        second[i] = fabsf(second[i]) + 0.01F;
    float *old_w = copy_of(w, count), *old_first = copy_of(first, count), *old_second = copy_of(second, count);
    kernels->descend(&r, w, gradient, moments > 0 ? first : NULL, moments > 1 ? second : NULL, count);
    for (int64_t i = 0; i < count; i++) {
        double g = (double)r.scale * gradient[i] + (double)r.decay * old_w[i];
        double m = moments > 0 ? (double)r.first_keeps * old_first[i] + r.first_takes * g : g;
        double v = (double)r.second_keeps * old_second[i] + r.second_takes * g * g;
        double divisor = moments > 1 ? r.root_scale * sqrt(v) + r.epsilon : 1;
        expect_close(w[i], (double)r.shrink * old_w[i] - r.rate * m / divisor, 1e-6, i);
        expect_close(first[i], moments > 0 ? m : old_first[i], 1e-6, i);
        expect_close(second[i], moments > 1 ? v : old_second[i], 1e-6, i);
    }
    if (is_timing() && count > 1000)
        TIME(count, "weight", kernels->descend(&r, w, gradient, first, second, count));
}

KERNEL_CHECK(descend) {
    for (int moments = 0; moments <= 2; moments++)
        for (int64_t count = 0; count < 36; count++)
            check_descent(kernels, moments, count);
    check_descent(kernels, 2, 2048);
}

KERNEL_CHECK(sum_squares) {
    for (int64_t count = 0; count < 200; count += 3) {
        begin_case("%" PRId64 " floats", count);
        const float *values = guarded_floats(count);
        double sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += (double)values[i] * values[i];
        expect_close(kernels->sum_squares(values, count), sum, 1e-6 * sum, count);
    }
}
