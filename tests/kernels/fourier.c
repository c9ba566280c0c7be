#include "operators.h"

#include "ops/stft.h"

#include <complex.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

KERNEL_CHECK(fourier) {
    static const int64_t LENGTHS[] = {1, 2, 3, 4, 8, 15, 16, 23, 36, 50, 64};
    for (int i = 0; i < DIA_COUNT_OF(LENGTHS); i++) {
        int64_t length = LENGTHS[i], lanes = kernels->lanes, floats = 2 * length * lanes;
        begin_case("length %" PRId64, length);
        float *x = guarded_floats(floats), *turns = guarded_floats(2 * length),
              *window = i % 2 ? guarded_floats(length) : NULL;
        for (int64_t k = 0; k < length; k++) {
            turns[2 * k] = (float)cos(dia_fourier_angle(k, length));
            turns[2 * k + 1] = (float)sin(dia_fourier_angle(k, length));
        }
        float *points = memcpy(guarded_floats(floats), x, (size_t)floats * sizeof *x);
        const float *y = kernels->fourier(points, guarded_floats(floats), window, turns, length);
        for (int64_t k = 0; k < length; k++)
            for (int64_t lane = 0; lane < lanes; lane++) {
                double complex sum = 0;
                for (int64_t n = 0; n < length; n++)
                    sum += (x[2 * n * lanes + lane] + I * x[(2 * n + 1) * lanes + lane]) *
                           cexp(I * dia_fourier_angle(k * n, length)) * (window ? window[n] : 1);
                expect_close(y[2 * k * lanes + lane], creal(sum), 4e-6, k);
                expect_close(y[(2 * k + 1) * lanes + lane], cimag(sum), 4e-6, k);
            }
    }
}

OPERATOR_CHECK(dft) {
    static const int64_t LENGTHS[] = {1, 6, 11, 32, 103};
    for (int i = 0; i < 4 * DIA_COUNT_OF(LENGTHS); i++) {
        int64_t length = LENGTHS[i / 4], is_inverse = i & 1, is_onesided = i >> 1 & 1, axis = i % 3;
        dia_graph *g = begin_graph("length %" PRId64 ", case %d", length, i);
        dia_value *x = random_input(g, DIA_F32, SHAPE(5, 9, 12, is_onesided && !is_inverse ? 1 : 2));
        dia_graph_output(g,
                         NODE(g, dft, DIA_ATTRIBUTES(DIA_INT("inverse", is_inverse), DIA_INT("onesided", is_onesided)),
                              x, INTS(g, length), INTS(g, axis)));
        CHECK_GRAPH(g, .tolerance = 1e-6);
    }
}
