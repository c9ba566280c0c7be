#include "base/random.h"

#include <math.h>

#define GOLDEN_RATIO UINT64_C(0x9E3779B97F4A7C15)

/* The bijection that ends SplitMix64: each bit of the input flips about half of the result's. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

dia_random_key dia_random_seed(uint64_t seed) {
    return (dia_random_key){mix(seed + GOLDEN_RATIO)};
}

/* The index is mixed before it meets the key, so that no stream is a shifted copy of another. */
uint64_t dia_random_bits(dia_random_key key, uint64_t index) {
    return mix(key.bits + mix((index + 1) * GOLDEN_RATIO));
}

dia_random_key dia_random_branch(dia_random_key key, uint64_t branch) {
    return dia_random_seed(dia_random_bits(key, branch));
}

double dia_random_uniform(dia_random_key key, uint64_t index) {
    return (double)(dia_random_bits(key, index) >> 11) * 0x1p-53;
}

/* The Box-Muller transform. */
double dia_random_normal(dia_random_key key, uint64_t index) {
    dia_random_key pair = dia_random_branch(key, index);
    return sqrt(-2 * log(1 - dia_random_uniform(pair, 0))) * cos(2 * M_PI * dia_random_uniform(pair, 1));
}
