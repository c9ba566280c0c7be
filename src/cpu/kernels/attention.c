#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

enum { ROWS = DIA_STRIP_TILE_ROWS, MAX_VECTORS = 4 };

/* The rows [first, last), in tiles of `rows`. */
INLINE void multiply(const dia_strip_product *given, int64_t first, int64_t last, const int rows, const int vectors) {
    const dia_strip_product p = *given;
    /* As wide as an address: WebAssembly would otherwise narrow them for each load. */
    const intptr_t row_step = p.row_step, step = p.step, width = (intptr_t)vectors * LANES;
    const float *end = p.b + p.depth * width;
    float *c = p.c + first * width;
    for (int64_t row = first; row < last; row += rows, c += rows * width) {
        vec sums[2 * ROWS][MAX_VECTORS];
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (int v = 0; v < vectors; v++)
                sums[r][v] = vec_splat(0);
        const float *a = p.a + row * row_step;
        _Pragma("GCC unroll 2") for (const float *b = p.b; b < end; b += width, a += step) {
            vec column[MAX_VECTORS];
            UNROLLED (int v = 0; v < vectors; v++)
                column[v] = vec_load(b + (intptr_t)v * LANES);
            UNROLLED (int r = 0; r < rows; r++) {
                vec value = vec_splat(a[r * row_step]);
                UNROLLED (int v = 0; v < vectors; v++)
                    sums[r][v] = vec_fma(value, column[v], sums[r][v]);
            }
        }
        if (p.gains)
            UNROLLED (intptr_t v = 0; v < vectors; v++) {
                vec gain = vec_load(p.gains + v * LANES);
                UNROLLED (int r = 0; r < rows; r++)
                    sums[r][v] = vec_fma(vec_load(c + r * width + v * LANES), gain, sums[r][v]);
            }
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (intptr_t v = 0; v < vectors; v++)
                vec_store(c + r * width + v * LANES, sums[r][v]);
    }
}

void KERNEL(multiply_strip)(const dia_strip_product *product) {
    int64_t rows = product->rows;
    if (product->vectors == 1) { /* too few sums to hide their latency, unless two tiles go together */
        int64_t paired = (rows + ROWS - 1) & -(2 * ROWS);
        multiply(product, 0, paired, 2 * ROWS, 1);
        multiply(product, paired, rows, ROWS, 1);
    } else if (product->vectors == 2 || dia_widest_strip(REGISTERS) == 2) {
        multiply(product, 0, rows, ROWS, 2);
    } else if (product->vectors == 3 || dia_widest_strip(REGISTERS) == 3) {
        multiply(product, 0, rows, ROWS, 3);
    } else {
        multiply(product, 0, rows, ROWS, 4);
    }
}

/* A NaN may be passed over here, as its weight is NaN whatever the peak. */
INLINE vec peak_of(const float *scores, int64_t keys, intptr_t width, vec peak) {
    vec peaks[ROWS] = {peak, peak, peak, peak};
    int64_t key = 0;
    for (; key + ROWS <= keys; key += ROWS)
        UNROLLED (int r = 0; r < ROWS; r++)
            peaks[r] = vec_max(peaks[r], vec_load(scores + (key + r) * width));
    for (; key < keys; key++)
        peaks[0] = vec_max(peaks[0], vec_load(scores + key * width));
    return vec_max(peak, vec_max(vec_max(peaks[0], peaks[1]), vec_max(peaks[2], peaks[3])));
}

INLINE vec weight_of(vec score, vec peak, const bool is_binary) {
    return vec_exp2_of_negative(is_binary ? score - peak : (score - peak) * (float)M_LOG2E);
}

INLINE vec weigh(float *scores, int64_t keys, intptr_t width, vec peak, const bool is_binary) {
    vec total = vec_splat(0);
    _Pragma("GCC unroll 4") for (float *end = scores + keys * width; scores < end; scores += width) {
        vec weight = weight_of(vec_load(scores), peak, is_binary);
        vec_store(scores, weight);
        total += weight;
    }
    return total;
}

void KERNEL(weigh_strip)(const dia_running_softmax *softmax, float *scores, int64_t keys, int vectors) {
    const intptr_t width = (intptr_t)vectors * LANES;
    for (intptr_t j = 0; j < width; j += LANES) {
        vec before = vec_load(softmax->peaks + j), peak = peak_of(scores + j, keys, width, before);
        vec gain = weight_of(before, peak, softmax->is_binary);
        vec total = softmax->is_binary ? weigh(scores + j, keys, width, peak, true)
                                       : weigh(scores + j, keys, width, peak, false);
        vec_store(softmax->peaks + j, peak);
        vec_store(softmax->gains + j, gain);
        vec_store(softmax->totals + j, vec_fma(vec_load(softmax->totals + j), gain, total));
    }
}

INLINE void reweigh(float *scores, float *gradients, intptr_t end, intptr_t width, vec peak, vec total,
                    const bool is_binary) {
    _Pragma("GCC unroll 2") for (intptr_t at = 0; at < end; at += width) {
        vec weight = weight_of(vec_load(scores + at), peak, is_binary);
        vec_store(scores + at, weight);
        vec_store(gradients + at, weight * (vec_load(gradients + at) - total));
    }
}

void KERNEL(reweigh_strip)(const dia_running_softmax *softmax, float *scores, float *gradients, int64_t keys,
                           int vectors) {
    const intptr_t width = (intptr_t)vectors * LANES;
    for (intptr_t j = 0; j < width; j += LANES) {
        vec peak = vec_load(softmax->peaks + j), total = vec_load(softmax->totals + j);
        if (softmax->is_binary)
            reweigh(scores + j, gradients + j, keys * width, width, peak, total, true);
        else
            reweigh(scores + j, gradients + j, keys * width, width, peak, total, false);
    }
}

void KERNEL(overlay)(float *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec over = vec_load(from + i);
        vec_store(to + i, vec_select(over >= -INFINITY, over, vec_load(to + i)));
    }
}
