/* The memory floor of bench/batch_norm.py: the C library's copy, with an equal share for each thread. */

#include <string.h>

void copy_in_shares(char *to, const char *from, size_t bytes, size_t threads);

void copy_in_shares(char *to, const char *from, size_t bytes, size_t threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t i = 0; i < threads; i++) {
        size_t begin = bytes * i / threads, end = bytes * (i + 1) / threads;
        memcpy(to + begin, from + begin, end - begin);
    }
}
