/* What bench/roofline.py times: a copy in two ways, and multiply-adds, with an equal share for each thread. */

#include <string.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
/* Enough independent sums to hide the latency, and few enough for 16 registers. */
enum { SUMS = 12 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* Always zero, which the compiler must not know. */
static volatile vector unknown;

void copy_in_shares(char *to, const char *from, size_t bytes, size_t threads);
void copy_by_vectors(char *to, const char *from, size_t bytes, size_t threads);
size_t multiply_add(size_t turns, size_t threads);

void copy_in_shares(char *to, const char *from, size_t bytes, size_t threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t i = 0; i < threads; i++) {
        size_t begin = bytes * i / threads, end = bytes * (i + 1) / threads;
        memcpy(to + begin, from + begin, end - begin);
    }
}

/* At middle sizes the C library uses `rep movsb`, which on some AMD processors is many times slower than this. */
void copy_by_vectors(char *to, const char *from, size_t bytes, size_t threads) {
    size_t whole = bytes / VECTOR_BYTES * VECTOR_BYTES;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (size_t at = 0; at < whole; at += VECTOR_BYTES)
        memcpy(to + at, from + at, VECTOR_BYTES);
    memcpy(to + whole, from + whole, bytes - whole);
}

/* Gives the number of operations, where a multiply-add counts as two. */
size_t multiply_add(size_t turns, size_t threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t i = 0; i < threads; i++) {
        vector sums[SUMS], factor = unknown;
        for (int s = 0; s < SUMS; s++)
            sums[s] = unknown;
        for (size_t turn = 0; turn < turns; turn++)
#pragma GCC unroll 12
            for (int s = 0; s < SUMS; s++)
                sums[s] = sums[s] * factor + factor;
        for (int s = 0; s < SUMS; s++)
            unknown = sums[s];
    }
    return threads * turns * SUMS * 2 * (VECTOR_BYTES / sizeof(float));
}
