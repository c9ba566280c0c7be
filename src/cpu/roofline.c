/* Measures the two roofs of the machine: its rate of multiply-adds, and the bandwidth of its memory. */

#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/os/system.h"
#include "base/parallel.h"
#include "cpu/kernels/kernels.h"

#include <string.h>

/* A product whose operands fit the first-level cache, in whole tiles of every instruction set. */
enum { ROWS = 24, DEPTH = 64, MOST_COLUMNS = 64, PRODUCTS_PER_TASK = 400, TASKS_PER_THREAD = 4 };
enum { COPIED_BYTES = 64 << 20, COPY_TASKS = 256, TRIALS = 5 };

static int tile_vectors(const dia_kernels *kernels) {
    return kernels->registers >= 32 ? 4 : 2;
}

static void multiply(void *context, int64_t index, int worker) {
    (void)index, (void)worker;
    const dia_kernels *kernels = context;
    _Alignas(DIA_ALIGNMENT) float a[ROWS * DEPTH] = {0}, b[DEPTH * MOST_COLUMNS] = {0}, c[ROWS * MOST_COLUMNS];
    int64_t rows[ROWS], start = 0, columns = (int64_t)tile_vectors(kernels) * kernels->lanes;
    _Static_assert(DEPTH == MOST_COLUMNS, "a and c share their rows' offsets");
    for (int64_t r = 0; r < ROWS; r++)
        rows[r] = r * DEPTH;
    dia_product product = {ROWS,
                           columns,
                           1,
                           DEPTH,
                           tile_vectors(kernels),
                           .a = a,
                           .b = b,
                           .c = c,
                           .a_rows = rows,
                           .c_rows = rows,
                           .a_segments = &start,
                           .b_segments = &start,
                           .a_step = 1,
                           .b_step = columns};
    for (int i = 0; i < PRODUCTS_PER_TASK; i++)
        kernels->product(&product);
}

static void copy(void *context, int64_t index, int worker) {
    (void)worker;
    char *from = (char *)context + index * (COPIED_BYTES / COPY_TASKS);
    memcpy(from + COPIED_BYTES, from, COPIED_BYTES / COPY_TASKS);
}

static double best_rate(dia_pool *pool, int64_t tasks, dia_task_function *function, void *context, double amount) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = dia_seconds();
        dia_parallel_for(pool, tasks, function, context);
        double seconds = dia_seconds() - start;
        if (seconds > 0 && amount / seconds > best)
            best = amount / seconds;
    }
    return best;
}

dia_status dia_pool_measure(dia_pool *pool, double *flops_per_second, double *bytes_per_second, dia_error *error) {
    if (!flops_per_second || !bytes_per_second)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected places for both rates, found NULL");
    const dia_kernels *kernels = dia_base_kernels();
    DIA_TRY(dia_choose_kernels(&kernels, error));
    char *halves = dia_alloc(NULL, 2 * (size_t)COPIED_BYTES);
    if (!halves)
        return dia_fail_memory(error);
    /* Pages that were never written would all be one, and stay in cache. */
    memset(halves, 1, COPIED_BYTES);
    *bytes_per_second = best_rate(pool, COPY_TASKS, copy, halves, 2.0 * COPIED_BYTES);
    dia_free(halves);
    int64_t tasks = (int64_t)dia_pool_threads(pool) * TASKS_PER_THREAD;
    double flops = 2.0 * ROWS * DEPTH * tile_vectors(kernels) * kernels->lanes * PRODUCTS_PER_TASK;
    *flops_per_second = best_rate(pool, tasks, multiply, (void *)kernels, flops * (double)tasks);
    return DIA_OK;
}
