/* The kernel takes n p steps for a prime factor p. Where that is large, Bluestein's chirp c(k) = exp(-pi i k^2 / n)
 * turns the transform into a convolution of a power of two: X = c ((x c) * conj(c)). */

#include "cpu/fourier.h"

#include "ops/stft.h"

#include <math.h>
#include <string.h>

enum { LARGEST_RADIX = 100 };

dia_fourier dia_fourier_of(int64_t length) {
    int64_t rest = length, padded = 1;
    for (int64_t radix = 2; radix <= LARGEST_RADIX; radix++)
        while (rest % radix == 0)
            rest /= radix;
    while (padded < 2 * length - 1)
        padded *= 2;
    return (dia_fourier){length, rest == 1 ? length : padded};
}

static bool has_chirp(const dia_fourier *f) {
    return f->padded != f->length;
}

static void put_turn(float *to, int64_t k, int64_t length) {
    to[0] = (float)cos(dia_fourier_angle(k, length));
    to[1] = (float)sin(dia_fourier_angle(k, length));
}

/* The kernel's turns, and then the chirp. */
static dia_status fill_table(const dia_cpu_task *task) {
    const dia_fourier *f = task->params;
    float *table = task->data[0];
    for (int64_t k = 0; k < f->padded; k++)
        put_turn(table + 2 * k, k, f->padded);
    for (int64_t k = 0, square = 0; has_chirp(f) && k < f->length; square = (square + 2 * k + 1) % (2 * f->length), k++)
        put_turn(table + 2 * (f->padded + k), square, 2 * f->length);
    return DIA_OK;
}

dia_cpu_view dia_lower_fourier_table(dia_lowering *lowering, const dia_fourier *fourier) {
    dia_step_request request = {"Fourier factors", fill_table, fourier, sizeof *fourier, .tasks = 1};
    return dia_lower_derived(lowering, &request, 2 * (fourier->padded + (has_chirp(fourier) ? fourier->length : 0)));
}

int64_t dia_fourier_scratch(const dia_lowering *lowering, const dia_fourier *fourier) {
    int64_t point = 2 * (int64_t)sizeof(float) * dia_lowering_kernels(lowering)->lanes;
    return dia_saturating_mul(fourier->padded, (has_chirp(fourier) ? 3 : 2) * point);
}

/* Each lane of a point, or of its conjugate, times a number. */
static void multiply(float *point, int64_t lanes, bool conjugates, float real, float imaginary) {
    for (int64_t lane = 0; lane < lanes; lane++) {
        float u = point[lane], v = conjugates ? -point[lanes + lane] : point[lanes + lane];
        point[lane] = u * real - v * imaginary;
        point[lanes + lane] = u * imaginary + v * real;
    }
}

/* The inverse transform is the conjugate of the conjugate's. */
static float *convolve(const dia_cpu_task *task, const dia_fourier *f, const float *table, const float *window) {
    const dia_kernels *kernels = task->kernels;
    const float *chirp = table + 2 * f->padded;
    int64_t lanes = kernels->lanes, width = 2 * lanes, floats = f->padded * width;
    float *points = task->scratch, *filter = points + floats, *spare = filter + floats;
    memset(points + f->length * width, 0, (size_t)(2 * floats - f->length * width) * sizeof *points);
    for (int64_t k = 0; k < f->length; k++) {
        float weight = window ? window[k] : 1, *ahead = filter + k * width, *behind = k ? spare - k * width : filter;
        multiply(points + k * width, lanes, false, weight * chirp[2 * k], weight * chirp[2 * k + 1]);
        ahead[0] = behind[0] = chirp[2 * k] / (float)f->padded;
        ahead[lanes] = behind[lanes] = -chirp[2 * k + 1] / (float)f->padded;
    }
    const float *response = kernels->fourier(filter, spare, NULL, table, f->padded);
    spare = response == filter ? spare : filter;
    float *spectrum = kernels->fourier(points, spare, NULL, table, f->padded);
    for (int64_t k = 0; k < floats; k += width)
        multiply(spectrum + k, lanes, true, response[k], -response[k + lanes]);
    float *result = kernels->fourier(spectrum, spectrum == points ? spare : points, NULL, table, f->padded);
    for (int64_t k = 0; k < f->length; k++)
        multiply(result + k * width, lanes, true, chirp[2 * k], chirp[2 * k + 1]);
    return result;
}

float *dia_fourier_run(const dia_cpu_task *task, const dia_fourier *fourier, const float *table, const float *window) {
    if (has_chirp(fourier))
        return convolve(task, fourier, table, window);
    float *points = task->scratch;
    return task->kernels->fourier(points, points + 2 * fourier->length * task->kernels->lanes, window, table,
                                  fourier->length);
}
