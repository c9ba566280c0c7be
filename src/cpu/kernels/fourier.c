/* Stockham's form, which needs no reordering: a pass of radix p turns `stride` interleaved transforms
 * of length p m into p stride of length m. */

#include "cpu/kernels/kernels.h"

typedef struct point {
    vec real, imaginary;
} point;

INLINE point point_at(const float *points, int64_t index) {
    return (point){vec_load(points + 2 * index * LANES), vec_load(points + (2 * index + 1) * LANES)};
}

INLINE void put_point(float *points, int64_t index, point p) {
    vec_store(points + 2 * index * LANES, p.real);
    vec_store(points + (2 * index + 1) * LANES, p.imaginary);
}

INLINE point plus(point a, point b) {
    return (point){a.real + b.real, a.imaginary + b.imaginary};
}

INLINE point minus(point a, point b) {
    return (point){a.real - b.real, a.imaginary - b.imaginary};
}

INLINE point turned(point p, const float *turns, int64_t k) {
    vec cosine = vec_splat(turns[2 * k]), sine = vec_splat(turns[2 * k + 1]);
    return (point){vec_fma(p.real, cosine, -(p.imaginary * sine)), vec_fma(p.real, sine, p.imaginary * cosine)};
}

static void pass_of_four(float *to, const float *from, const float *turns, int64_t m, int64_t stride) {
    for (int64_t j = 0; j < m * stride; j += stride)
        for (int64_t q = 0; q < stride; q++) {
            point x[4];
            UNROLLED (int i = 0; i < 4; i++)
                x[i] = point_at(from, j + q + i * m * stride);
            point even = plus(x[0], x[2]), odd = plus(x[1], x[3]), side = minus(x[0], x[2]), rest = minus(x[1], x[3]);
            point quarter = {rest.imaginary, -rest.real};
            put_point(to, 4 * j + q, plus(even, odd));
            put_point(to, 4 * j + q + stride, turned(plus(side, quarter), turns, j));
            put_point(to, 4 * j + q + 2 * stride, turned(minus(even, odd), turns, 2 * j));
            put_point(to, 4 * j + q + 3 * stride, turned(minus(side, quarter), turns, 3 * j));
        }
}

static void pass_of_two(float *to, const float *from, const float *turns, int64_t m, int64_t stride) {
    for (int64_t j = 0; j < m * stride; j += stride)
        for (int64_t q = 0; q < stride; q++) {
            point first = point_at(from, j + q), second = point_at(from, j + q + m * stride);
            put_point(to, 2 * j + q, plus(first, second));
            put_point(to, 2 * j + q + stride, turned(minus(first, second), turns, j));
        }
}

INLINE point plus_times(point sum, point p, float factor) {
    return (point){vec_fma(p.real, vec_splat(factor), sum.real),
                   vec_fma(p.imaginary, vec_splat(factor), sum.imaginary)};
}

/* Points i and radix - i turn by opposite angles: their sum takes the cosine and their difference the sine. Results k
 * and radix - k differ only in the sign of the sines. */
static void pass_of_odd(float *to, const float *from, const float *turns, int64_t m, int64_t stride, int64_t radix) {
    for (int64_t j = 0, apart = m * stride; j < apart; j += stride)
        for (int64_t q = 0; q < stride; q++)
            for (int64_t k = 0; 2 * k < radix; k++) {
                point cosines = point_at(from, j + q), sines = {vec_splat(0), vec_splat(0)};
                for (int64_t i = 1, turn = k; 2 * i < radix; i++, turn += turn + k < radix ? k : k - radix) {
                    point u = point_at(from, j + q + i * apart), v = point_at(from, j + q + (radix - i) * apart);
                    cosines = plus_times(cosines, plus(u, v), turns[2 * turn * apart]);
                    sines = plus_times(sines, minus(u, v), turns[2 * turn * apart + 1]);
                }
                point side = {-sines.imaginary, sines.real};
                put_point(to, radix * j + q + k * stride, turned(plus(cosines, side), turns, k * j));
                if (k)
                    put_point(to, radix * j + q + (radix - k) * stride,
                              turned(minus(cosines, side), turns, (radix - k) * j));
            }
}

float *KERNEL(fourier)(float *points, float *spare, const float *window, const float *turns, int64_t length) {
    for (int64_t i = 0; window && i < 2 * length; i++)
        vec_store(points + i * LANES, vec_load(points + i * LANES) * window[i / 2]);
    for (int64_t stride = 1; length > 1;) {
        int64_t radix = length % 4 ? 2 : 4;
        while (length % radix)
            radix++;
        length /= radix;
        if (radix == 4)
            pass_of_four(spare, points, turns, length, stride);
        else if (radix == 2)
            pass_of_two(spare, points, turns, length, stride);
        else
            pass_of_odd(spare, points, turns, length, stride, radix);
        stride *= radix;
        float *done = spare;
        spare = points;
        points = done;
    }
    return points;
}
