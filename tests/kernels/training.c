/* The kernels of losses and optimisers. */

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

enum { MOST_CLASSES = 5 };

/* The logarithm of the sum of exp(z) over the classes other than `but`. */
static double log_sum(const double *z, int64_t classes, int64_t but) {
    double top = -INFINITY, sum = 0;
    for (int64_t c = 0; c < classes; c++)
        top = c == but ? top : fmax(top, z[c]);
    for (int64_t c = 0; c < classes; c++)
        sum += c == but ? 0 : exp(z[c] - top);
    return top + log(sum);
}

/* The logarithms of p and of 1 - p. */
static void log_chances(const dia_loss_block *b, const double *z, int64_t c, double *hit, double *miss) {
    bool is_sigmoid = b->formula == DIA_LOSS_SIGMOID_BINARY || b->formula == DIA_LOSS_SIGMOID_DICE;
    double total = is_sigmoid ? log_sum((double[]){0, z[c]}, 2, -1) : log_sum(z, b->classes, -1);
    *hit = z[c] - total;
    *miss = (is_sigmoid ? 0 : log_sum(z, b->classes, c)) - total;
}

/* The formula at position i, with one logit moved by `shift`. */
static double formula_at(const dia_loss_block *b, int64_t i, int64_t moved, double shift) {
    double z[MOST_CLASSES], sum = 0, hit, miss;
    for (int64_t c = 0; c < b->classes; c++)
        z[c] = b->z[c * b->step + i] + (c == moved ? shift : 0);
    for (int64_t c = 0; c < b->classes; c++) {
        double t = b->t[c * b->step + i], w = b->w[c * b->step + i];
        log_chances(b, z, c, &hit, &miss);
        switch (b->formula) {
        case DIA_LOSS_SQUARED: sum += (z[c] - t) * (z[c] - t); break;
        case DIA_LOSS_ABSOLUTE: sum += fabs(z[c] - t); break;
        case DIA_LOSS_SOFTMAX_ENTROPY: sum -= w * t * hit; break;
        case DIA_LOSS_SIGMOID_BINARY:
        case DIA_LOSS_SOFTMAX_BINARY: sum -= w * (t * hit + (1 - t) * miss); break;
        default: sum += w * (b->slopes[2 * c] * exp(hit) * t + b->slopes[2 * c + 1] * (exp(hit) + t));
        }
    }
    return sum;
}

static void check_loss(const dia_kernels *kernels, dia_loss_formula formula, int64_t count, float spread) {
    int64_t classes = random_int(2, MOST_CLASSES), step = count + 1, size = classes * step - 1;
    begin_case("formula %d, %" PRId64 " x %" PRId64 ", logits to %g", formula, classes, count, (double)spread);
    float *z = guarded_floats(size), *t = guarded_floats(size), *w = guarded_floats(size);
    for (int64_t i = 0; i < size; i++) {
        z[i] *= spread;
        t[i] = i % 3 ? (float)(t[i] > 0) : fabsf(t[i]);
        w[i] = fmaxf(2 * w[i] + 1, 0);
    }
    dia_loss_block b = {formula,
                        classes,
                        count,
                        step,
                        z,
                        t,
                        w,
                        guarded_floats(size),
                        0.5F,
                        guarded_floats(2 * classes),
                        guarded_floats(2 * classes)};
    double found = kernels->loss_block(&b), sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += formula_at(&b, i, 0, 0);
        for (int64_t c = 0; c < classes; c++) {
            double slope = b.scale * (formula_at(&b, i, c, 1e-5) - formula_at(&b, i, c, -1e-5)) / 2e-5;
            expect_close(b.gradient[c * step + i], slope, 5e-5 * (1 + fabs(slope)), c * step + i);
        }
    }
    if (formula < DIA_LOSS_SIGMOID_DICE) {
        expect_close(found, sum, 1e-5 * (1 + sum), -1);
        return;
    }
    const float *slopes = b.slopes;
    b.slopes = NULL;
    kernels->loss_block(&b);
    for (int64_t k = 0; k < 2 * classes; k++)
        found += (double)slopes[k] * b.overlaps[k];
    expect_close(found, sum, 1e-5 * (double)count, -1);
}

KERNEL_CHECK(loss_block) {
    for (dia_loss_formula formula = 0; formula < DIA_LOSS_FORMULAS; formula++)
        for (int64_t count = 1; count < 40; count += 5) {
            check_loss(kernels, formula, count, 3);
            check_loss(kernels, formula, count, 200);
        }
}
