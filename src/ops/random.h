#ifndef DIA_OPS_RANDOM_H
#define DIA_OPS_RANDOM_H

#include "base/random.h"
#include "graph/node.h"

/* The standard draws by which the random operators are defined. The only input is the graph's key, and the attributes
 * "shape" and "dtype" describe the result. A uniform draw is a multiple of 2^-"bits" in [0, 1). */
extern const dia_operator dia_op_uniform_draws, dia_op_normal_draws;

/* The stream of a random node in the run that `key` stands for. Nodes with equal "seed" attributes share theirs. */
dia_random_key dia_random_stream(const dia_node *node, const int64_t *key);

/* Draws 2 i and 2 i + 1 of float32 both come from dia_random_bits(stream, i): from the first `bits`, at most 24, of its
 * halves 0 and 1. Normal ones are sqrt(-2 log(1 - u0)) times the cosine and the sine of 2 pi u1. */
static inline float dia_uniform_of_half(uint64_t pair, int half, int bits) {
    return (float)(int32_t)((uint32_t)(pair >> 32 * half) >> (32 - bits) << (24 - bits)) * 0x1p-24F;
}

#endif
