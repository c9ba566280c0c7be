#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

INLINE vec add_terms(const dia_softmax_lines *l, vec sum, int64_t at, int64_t left) {
    vec dy = vec_load_upto(l->dy + at, left);
    return l->takes_log ? sum + dy : vec_fma(dy, vec_load_upto(l->y + at, left), sum);
}

INLINE void store_gradient(const dia_softmax_lines *l, vec sum, int64_t at, int64_t left) {
    vec y = vec_load_upto(l->y + at, left), dy = vec_load_upto(l->dy + at, left);
    vec_store_upto(l->dx + at, l->takes_log ? vec_fma(vec_exp(y), -sum, dy) : y * (dy - sum), left);
}

static void along(const dia_softmax_lines l) {
    for (int64_t start = 0, end = l.length; start < l.count * l.length; start = end, end += l.length) {
        vec sum = vec_splat(0);
        for (int64_t at = start; at < end; at += LANES)
            sum = add_terms(&l, sum, at, end - at);
        sum = vec_splat(vec_sum(sum));
        for (int64_t at = start; at < end; at += LANES)
            store_gradient(&l, sum, at, end - at);
    }
}

static void across(const dia_softmax_lines l) {
    for (int64_t line = 0; line < l.count; line += LANES) {
        vec sum = vec_splat(0);
        for (int64_t i = 0; i < l.length; i++)
            sum = add_terms(&l, sum, line + i * l.step, l.count - line);
        for (int64_t i = 0; i < l.length; i++)
            store_gradient(&l, sum, line + i * l.step, l.count - line);
    }
}

void KERNEL(softmax_gradient)(const dia_softmax_lines *lines) {
    (lines->step == 1 ? along : across)(*lines);
}
