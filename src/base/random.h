#ifndef DIA_BASE_RANDOM_H
#define DIA_BASE_RANDOM_H

#include <stdint.h>

/* Random numbers without state: draw number `index` is a function of the key and the index alone, so
 * it is the same in any order and on any number of threads. Not for secrets. */
typedef struct dia_random_key {
    uint64_t bits;
} dia_random_key;

dia_random_key dia_random_seed(uint64_t seed);

/* The key of an independent stream, such as that of one step, sample or layer. */
dia_random_key dia_random_branch(dia_random_key key, uint64_t branch);

uint64_t dia_random_bits(dia_random_key key, uint64_t index);

/* In [0, 1). */
double dia_random_uniform(dia_random_key key, uint64_t index);

/* With mean 0 and variance 1. */
double dia_random_normal(dia_random_key key, uint64_t index);

#endif
