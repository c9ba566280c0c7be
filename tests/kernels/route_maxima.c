#include "harness.h"

#include <math.h>
#include <string.h>

enum { WINDOWS = 3, TAPS = 3, PIXELS = 2 * WINDOWS + 1 };

/* Windows overlap by one tap, and the middle tap is left alone. Few distinct values make ties common. */
KERNEL_CHECK(route_maxima) {
    for (int64_t channels = 1; channels <= 2 * kernels->lanes + 1; channels++) {
        begin_case("%d channels", (int)channels);
        int64_t count = PIXELS * channels, x_taps[] = {0, channels, 2 * channels}, dx_taps[] = {0, -1, 2 * channels};
        float *x = guarded_floats(count), *dy = guarded_floats(WINDOWS * channels);
        float *dx = guarded_floats(count), *right = guarded_floats(count);
        for (int64_t i = 0; i < count; i++)
            x[i] = (const float[]){-INFINITY, 0, 0, 1, 1, NAN}[random_int(0, 5)];
        memcpy(right, dx, (size_t)count * sizeof *dx);
        for (int64_t i = 0; i < WINDOWS * channels; i++) {
            int64_t start = i + i / channels * channels;
            int best = 0;
            for (int t = 1; t < TAPS; t++)
                if (!isnan(x[start + x_taps[best]]) && !(x[start + x_taps[t]] <= x[start + x_taps[best]]))
                    best = t;
            if (dx_taps[best] >= 0)
                right[start + dx_taps[best]] += dy[i];
        }
        kernels->route_maxima(&(dia_maxima_run){dx, x, dy, WINDOWS, channels, 2 * channels, 2 * channels, channels,
                                                x_taps, dx_taps, TAPS});
        expect_same_bytes(dx, right, (size_t)count * sizeof *dx);
    }
}
