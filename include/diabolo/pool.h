/** @file
 * Threads. Results are the same, bit for bit, on any number of them.
 */
#ifndef DIABOLO_POOL_H
#define DIABOLO_POOL_H

#include <diabolo/base.h>

/** Threads that models and functions can share. A caller who finds them busy works alone. */
typedef struct dia_pool dia_pool;

/** Calls `work(context, i)` once for each i below `count`, and returns when all have returned.
 *
 * The calls may run in any order, at once or one after another.
 */
typedef void dia_pool_runner(void *user, int count, void (*work)(void *context, int index), void *context);

/** The CPUs that this process may use, given its affinity and the quotas of its cgroup and those above it. */
DIA_API int dia_available_threads(void);

/** Makes a pool of 1 to 1024 threads. The caller of each job counts as one of them. */
DIA_API dia_pool *dia_pool_new(int threads, dia_error *error);

/** Makes a pool that starts no threads, and hands its work to the application's own. */
DIA_API dia_pool *dia_pool_new_external(int threads, dia_pool_runner *runner, void *user, dia_error *error);

/** The pool's thread count. NULL stands for the calling thread alone, here and everywhere. */
DIA_API int dia_pool_threads(const dia_pool *pool);

/** Measures the most that the pool's threads can do, in about a tenth of a second and 128 MiB: arithmetic in
 * products of cached matrices, where a multiply-add counts as two, and bytes read plus written by a large copy.
 */
DIA_API dia_status dia_pool_measure(dia_pool *pool, double *flops_per_second, double *bytes_per_second,
                                    dia_error *error);

/** Frees a pool that nothing uses any more. */
DIA_API void dia_pool_free(dia_pool *pool);

#endif
