#include "cpu/kernels/kernels.h"

void KERNEL(descend)(const dia_descent *rule, float *weights, const float *gradient, float *first, float *second,
                     int64_t count) {
    const dia_descent r = *rule;
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec w = vec_load_upto(weights + i, left);
        vec g = vec_fma(w, vec_splat(r.decay), vec_load_upto(gradient + i, left) * r.scale), move = g;
        if (first) {
            move = vec_fma(vec_load_upto(first + i, left), vec_splat(r.first_keeps), g * r.first_takes);
            vec_store_upto(first + i, move, left);
        }
        if (second) {
            vec squares = vec_fma(vec_load_upto(second + i, left), vec_splat(r.second_keeps), g * r.second_takes * g);
            vec_store_upto(second + i, squares, left);
            move /= vec_fma(vec_sqrt(squares), vec_splat(r.root_scale), vec_splat(r.epsilon));
        }
        vec_store_upto(weights + i, vec_fma(move, vec_splat(-r.rate), w * r.shrink), left);
    }
}

float KERNEL(sum_squares)(const float *values, int64_t count) {
    enum { WAYS = 4, STRIDE = WAYS * LANES };
    vec sums[WAYS] = {{0}};
    int64_t i = 0;
    for (; i + STRIDE <= count; i += STRIDE)
        UNROLLED (int64_t way = 0; way < WAYS; way++) {
            vec v = vec_load(values + i + way * LANES);
            sums[way] = vec_fma(v, v, sums[way]);
        }
    for (; i < count; i += LANES) {
        vec v = vec_load_upto(values + i, count - i);
        sums[0] = vec_fma(v, v, sums[0]);
    }
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}
