#ifndef DIA_BASE_PARALLEL_H
#define DIA_BASE_PARALLEL_H

#include <diabolo/pool.h>

/* `worker` is below dia_pool_threads(), and no two tasks that run at once have the same. */
typedef void dia_task_function(void *context, int64_t index, int worker);

/* Runs tasks 0 to count - 1, in the caller's floating-point mode, without allocating.
 *
 * Worker w starts on the w-th share of the indices, so steps that split a picture alike find their
 * part in their own cache. A worker that finishes early takes from the others.
 */
void dia_parallel_for(dia_pool *pool, int64_t count, dia_task_function *function, void *context);

/* As dia_pool_new(), with memory from `allocator`. */
dia_pool *dia_pool_new_with(const dia_allocator *allocator, int threads, dia_error *error);

#endif
