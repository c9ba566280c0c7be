#include "harness.h"

#include <math.h>

static void check_lines(const dia_kernels *kernels, dia_softmax_lines l) {
    begin_case("%d lines of %d, step %d, log %d", (int)l.count, (int)l.length, (int)l.step, l.takes_log);
    l.y = guarded_floats(l.count * l.length);
    l.dy = guarded_floats(l.count * l.length);
    l.dx = guarded_floats(l.count * l.length);
    kernels->softmax_gradient(&l);
    for (int64_t line = 0; line < l.count; line++) {
        int64_t start = l.step == 1 ? line * l.length : line, end = start + l.length * l.step;
        double sum = 0;
        for (int64_t at = start; at < end; at += l.step)
            sum += l.dy[at] * (l.takes_log ? 1.0 : l.y[at]);
        for (int64_t at = start; at < end; at += l.step)
            expect_close(l.dx[at], l.takes_log ? l.dy[at] - exp((double)l.y[at]) * sum : l.y[at] * (l.dy[at] - sum),
                         1e-5, at);
    }
}

KERNEL_CHECK(softmax_gradient) {
    for (int size = 1; size <= 2 * kernels->lanes + 1; size++)
        for (int takes_log = 0; takes_log < 2; takes_log++) {
            check_lines(kernels, (dia_softmax_lines){.count = 3, size, 1, takes_log});
            check_lines(kernels, (dia_softmax_lines){.count = size, 3, size, takes_log});
        }
}
