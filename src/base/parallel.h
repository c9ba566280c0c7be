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

typedef struct dia_turn {
    int64_t index;
    int worker;
    bool follows; /* this worker's previous task was the one before, in the same job */
} dia_turn;

typedef void dia_turn_function(const void *note, dia_turn turn);

enum { DIA_NOTE_BYTES = 3 * sizeof(void *) };

/* The same, with a note of at most DIA_NOTE_BYTES in place of a context. It reaches the workers in the cache line
 * that starts them, where a context on the caller's stack would be a second wait. Tasks copy it with memcpy(). */
void dia_take_turns(dia_pool *pool, int64_t count, dia_turn_function *function, const void *note, size_t size);

/* As dia_pool_new(), with memory from `allocator`. */
dia_pool *dia_pool_new_with(const dia_allocator *allocator, int threads, dia_error *error);

#endif
