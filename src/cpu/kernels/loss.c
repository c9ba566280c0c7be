#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

/* Lanes past the end load as zero, so their weight takes them out of every sum. */
INLINE vec load(const dia_loss_block *b, const float *rows, int64_t c, int64_t i) {
    return vec_load_upto(rows + c * b->step + i, b->count - i);
}

INLINE void put(const dia_loss_block *b, int64_t c, int64_t i, vec v) {
    vec_store_upto(b->gradient + c * b->step + i, v, b->count - i);
}

/* Zero times an infinite logarithm is zero. */
INLINE vec weigh(vec weight, vec value) {
    return vec_select(weight == 0, (vec){0}, weight * value);
}

INLINE float elementwise(const dia_loss_block *given, const dia_loss_formula formula) {
    const dia_loss_block block = *given, *b = &block;
    vec sum = {0};
    for (int64_t c = 0; c < b->classes; c++)
        for (int64_t i = 0; i < b->count; i += LANES) {
            vec z = load(b, b->z, c, i), t = load(b, b->t, c, i), distance = z - t, slope;
            if (formula == DIA_LOSS_SQUARED) {
                sum = vec_fma(distance, distance, sum);
                slope = distance + distance;
            } else if (formula == DIA_LOSS_ABSOLUTE) {
                sum += vec_abs(distance);
                slope = vec_select(distance == 0, distance, vec_flip(vec_splat(1), distance));
            } else {
                /* Mirrored so that z is negative, where neither the loss nor p - t cancels. */
                vec w = load(b, b->w, c, i), low = -vec_abs(z), side = vec_select((ivec)z < 0, t, 1 - t);
                sum += weigh(w, vec_softplus(low) - weigh(side, low));
                slope = w * vec_flip(side - vec_sigmoid(low), z);
            }
            put(b, c, i, slope * b->scale);
        }
    return vec_sum(sum);
}

/* p = exp(z - top) / total. The gradient's rows hold p meanwhile. */
typedef struct softmax {
    vec top, log_total;
    ivec best; /* the first class that reaches `top` */
} softmax;

static softmax put_softmax(const dia_loss_block *b, int64_t i) {
    softmax s = {load(b, b->z, 0, i)};
    for (int64_t c = 1; c < b->classes; c++) {
        vec z = load(b, b->z, c, i);
        ivec is_higher = z > s.top;
        s.top = vec_select(is_higher, z, s.top);
        s.best = (s.best & ~is_higher) | ((int32_t)c & is_higher);
    }
    vec total = {0};
    for (int64_t c = 0; c < b->classes; c++) {
        vec power = vec_exp(load(b, b->z, c, i) - s.top);
        put(b, c, i, power);
        total += power;
    }
    s.log_total = vec_log(total);
    for (int64_t c = 0; c < b->classes; c++)
        put(b, c, i, load(b, b->gradient, c, i) / total);
    return s;
}

static vec softmax_entropy(const dia_loss_block *b, int64_t i) {
    softmax s = put_softmax(b, i);
    vec sum = {0}, mass = {0};
    for (int64_t c = 0; c < b->classes; c++) {
        vec share = load(b, b->w, c, i) * load(b, b->t, c, i);
        sum += weigh(share, s.log_total - (load(b, b->z, c, i) - s.top));
        mass += share;
    }
    for (int64_t c = 0; c < b->classes; c++)
        put(b, c, i, (load(b, b->gradient, c, i) * mass - load(b, b->w, c, i) * load(b, b->t, c, i)) * b->scale);
    return sum;
}

/* The logarithm of the sum of exp(z - top) over all classes but the best. */
static vec log_of_rest(const dia_loss_block *b, int64_t i, const softmax *s) {
    vec second = vec_splat(-__builtin_inff()), total = {0};
    for (int64_t c = 0; c < b->classes; c++)
        second = vec_select(s->best == (int32_t)c, second, vec_max(second, load(b, b->z, c, i)));
    for (int64_t c = 0; c < b->classes; c++)
        total += vec_select(s->best == (int32_t)c, (vec){0}, vec_exp(load(b, b->z, c, i) - second));
    return second - s->top + vec_log(total);
}

/* 1 - p is at least a half for all classes but the best, for which it is the mass of the rest.
 * With u = w (1 - t), the derivative by z_j is p_j sum(w) - w_j t_j - sum over c != j of u_c p_j / (1 - p_c). */
static vec softmax_binary(const dia_loss_block *b, int64_t i) {
    softmax s = put_softmax(b, i);
    vec rest = log_of_rest(b, i, &s), sum = {0}, factor = {0}, best_u = {0};
    for (int64_t c = 0; c < b->classes; c++) {
        vec w = load(b, b->w, c, i), t = load(b, b->t, c, i), u = w * (1 - t), miss = 1 - load(b, b->gradient, c, i);
        ivec is_best = s.best == (int32_t)c;
        sum += weigh(w * t, s.log_total - (load(b, b->z, c, i) - s.top));
        sum -= weigh(u, vec_select(is_best, rest - s.log_total, vec_log(miss)));
        factor += w - vec_select(is_best, (vec){0}, u / miss);
        best_u = vec_select(is_best, u, best_u);
    }
    for (int64_t c = 0; c < b->classes; c++) {
        vec w = load(b, b->w, c, i), t = load(b, b->t, c, i), p = load(b, b->gradient, c, i);
        vec others = w * (1 - t) * p / (1 - p) - best_u * vec_exp(load(b, b->z, c, i) - s.top - rest);
        put(b, c, i, (p * factor - w * t + vec_select(s.best == (int32_t)c, (vec){0}, others)) * b->scale);
    }
    return sum;
}

static void put_probabilities(const dia_loss_block *b) {
    for (int64_t i = 0; i < b->count; i += LANES)
        if (b->formula == DIA_LOSS_SOFTMAX_DICE)
            put_softmax(b, i);
        else
            for (int64_t c = 0; c < b->classes; c++)
                put(b, c, i, vec_sigmoid(load(b, b->z, c, i)));
}

static void sum_overlaps(const dia_loss_block *b) {
    for (int64_t c = 0; c < b->classes; c++) {
        vec both = {0}, either = {0};
        for (int64_t i = 0; i < b->count; i += LANES) {
            vec w = load(b, b->w, c, i), t = load(b, b->t, c, i), p = load(b, b->gradient, c, i);
            both = vec_fma(w * p, t, both);
            either = vec_fma(w, p + t, either);
        }
        b->overlaps[2 * c] = vec_sum(both);
        b->overlaps[2 * c + 1] = vec_sum(either);
    }
}

INLINE vec dice_slope(const dia_loss_block *b, int64_t c, int64_t i) {
    return load(b, b->w, c, i) * (load(b, b->t, c, i) * b->slopes[2 * c] + b->slopes[2 * c + 1]) * b->scale;
}

static void dice_gradient(const dia_loss_block *b) {
    bool is_softmax = b->formula == DIA_LOSS_SOFTMAX_DICE;
    for (int64_t i = 0; i < b->count; i += LANES) {
        vec mean = {0};
        for (int64_t c = 0; is_softmax && c < b->classes; c++)
            mean = vec_fma(load(b, b->gradient, c, i), dice_slope(b, c, i), mean);
        for (int64_t c = 0; c < b->classes; c++) {
            vec p = load(b, b->gradient, c, i), slope = dice_slope(b, c, i);
            put(b, c, i, p * (is_softmax ? slope - mean : slope * (1 - p)));
        }
    }
}

float KERNEL(loss_block)(const dia_loss_block *block) {
    vec sum = {0};
    switch (block->formula) {
    case DIA_LOSS_SQUARED: return elementwise(block, DIA_LOSS_SQUARED);
    case DIA_LOSS_ABSOLUTE: return elementwise(block, DIA_LOSS_ABSOLUTE);
    case DIA_LOSS_SIGMOID_BINARY: return elementwise(block, DIA_LOSS_SIGMOID_BINARY);
    case DIA_LOSS_SOFTMAX_BINARY:
    case DIA_LOSS_SOFTMAX_ENTROPY:
        for (int64_t i = 0; i < block->count; i += LANES)
            sum += block->formula == DIA_LOSS_SOFTMAX_BINARY ? softmax_binary(block, i) : softmax_entropy(block, i);
        return vec_sum(sum);
    default:
        put_probabilities(block);
        (block->slopes ? dice_gradient : sum_overlaps)(block);
        return 0;
    }
}
