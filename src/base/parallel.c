#include "base/parallel.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/os/system.h"
#include "base/os/threads.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

/* A cache line can take a quarter of a microsecond to pass between cores. In a job whose threads end together, only
 * two do: the job's own on the way out, and each worker's count of finished units on the way back. */

enum { MAX_THREADS = 1024, SPINS_PER_LOOK = 64 };

/* Long enough to bridge the gap between two steps or two calls, short enough to cost no battery. */
static const double SPIN_SECONDS = 200e-6;

/* A thread waits this long for the others before it helps them. A task that changes cores must fetch its input, and
 * the next step must fetch its output back. */
static const double PATIENCE_SECONDS = 6e-6;

/* Tasks are claimed in units, of one task each unless there are very many. An announcement holds a job's number and
 * its units. A share's claims hold the number of the last job that drew on it, and the units taken from its front and
 * from its back. Numbers only rise, so nothing is reset between jobs, and a thread that comes late claims nothing. */
enum { JOB_SHIFT = 16, FROM_FRONT = 1 << 8, FROM_BACK = 1, UNITS_PER_SHARE = 63 };
_Static_assert(UNITS_PER_SHARE < (1 << JOB_SHIFT) / MAX_THREADS, "the units must fit below the number");

typedef struct worker_state {
    alignas(DIA_ALIGNMENT) _Atomic uint64_t claims;
    alignas(DIA_ALIGNMENT) _Atomic uint64_t finished; /* units, over all jobs */
    alignas(DIA_ALIGNMENT) dia_pool *pool;
    dia_thread thread;
} worker_state;

struct dia_pool {
    _Atomic uint64_t announcement;
    /* Only a thread that holds an unfinished unit reads these. The caller waits for units, not for threads, so a
     * worker that the system has not scheduled delays nobody. */
    dia_turn_function *function;
    int64_t count;
    dia_float_mode float_mode;
    char note[DIA_NOTE_BYTES];

    alignas(DIA_ALIGNMENT) atomic_flag is_busy;
    uint64_t jobs, left_to_workers; /* in all, so far */
    bool are_absent;                /* the workers had no part in the last job, and are not waited for */

    alignas(DIA_ALIGNMENT) atomic_int sleepers;
    atomic_bool is_stopping;
    int threads, started;
    int64_t process;
    dia_pool_runner *runner;
    void *runner_user;
    dia_mutex mutex;
    dia_condition wake;
    worker_state workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One thread's part in one job. */
typedef struct shift {
    dia_pool *pool;
    uint64_t job;
    int units, shares, worker;
    int64_t next; /* the task after its last, or -1 */
} shift;

static shift shift_of(dia_pool *pool, uint64_t announcement, int worker) {
    int units = (int)(announcement % (1 << JOB_SHIFT));
    return (shift){pool, announcement >> JOB_SHIFT, units, (int)dia_min(units, pool->threads), worker, -1};
}

/* A unit of a share, or -1. Its owner takes from the front and others from the back, so the owner's stay in a row. */
static int claim(const shift *s, int share) {
    int first = s->units * share / s->shares, end = s->units * (share + 1) / s->shares;
    _Atomic uint64_t *claims = &s->pool->workers[share].claims;
    for (uint64_t seen = atomic_load(claims); seen >> JOB_SHIFT <= s->job;) {
        uint64_t taken = seen >> JOB_SHIFT == s->job ? seen : s->job << JOB_SHIFT;
        int front = first + (uint8_t)(taken / FROM_FRONT), back = end - (uint8_t)taken;
        if (front == back)
            break;
        if (atomic_compare_exchange_weak(claims, &seen, taken + (share == s->worker ? FROM_FRONT : FROM_BACK)))
            return share == s->worker ? front : back - 1;
    }
    return -1;
}

/* Runs what is left of a share, and returns how many units that was. */
static uint64_t drain(shift *s, int share) {
    const dia_pool *pool = s->pool;
    dia_float_mode own_mode = dia_float_mode_get();
    uint64_t finished = 0;
    for (int unit; share < s->shares && (unit = claim(s, share)) >= 0; finished++) {
        if (!finished)
            dia_float_mode_set(pool->float_mode);
        int64_t index = pool->count * unit / s->units, end = pool->count * (unit + 1) / s->units;
        for (; index < end; s->next = ++index)
            pool->function(pool->note, (dia_turn){index, s->worker, index == s->next});
    }
    dia_float_mode_set(own_mode);
    return finished;
}

static uint64_t help_others(shift *s) {
    uint64_t finished = 0;
    for (int i = 1; i <= s->shares; i++)
        finished += drain(s, (s->worker + i) % s->shares);
    return finished;
}

static void work_for_runner(void *context, int worker) {
    dia_pool *pool = context;
    shift s = shift_of(pool, atomic_load(&pool->announcement), worker);
    drain(&s, worker);
    help_others(&s);
}

static bool has_news(dia_pool *pool, uint64_t seen) {
    return atomic_load(&pool->announcement) != seen || atomic_load(&pool->is_stopping);
}

static bool workers_have_ended(dia_pool *pool, uint64_t units) {
    for (int i = 1; i < pool->threads; i++)
        units -= atomic_load(&pool->workers[i].finished);
    return !units;
}

/* Returns whether the condition came true in about that time. */
static bool spin_until(bool (*condition)(dia_pool *, uint64_t), dia_pool *pool, uint64_t argument, double seconds) {
    for (double deadline = 0;;) {
        for (int spins = 0; spins < SPINS_PER_LOOK; spins++, relax())
            if (condition(pool, argument))
                return true;
        double now = dia_seconds();
        deadline = deadline == 0 ? now + seconds : deadline;
        if (now >= deadline)
            return false;
    }
}

static void await_news(dia_pool *pool, uint64_t seen) {
    if (spin_until(has_news, pool, seen, SPIN_SECONDS))
        return;
    dia_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_news(pool, seen))
        dia_condition_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    dia_mutex_unlock(&pool->mutex);
}

static void serve(void *argument) {
    worker_state *self = argument;
    dia_pool *pool = self->pool;
    for (uint64_t finished = 0; !atomic_load(&pool->is_stopping);) {
        uint64_t seen = atomic_load(&pool->announcement);
        shift s = shift_of(pool, seen, (int)(self - pool->workers));
        finished += drain(&s, s.worker);
        atomic_store_explicit(&self->finished, finished, memory_order_release);
        if (spin_until(has_news, pool, seen, PATIENCE_SECONDS))
            continue;
        uint64_t more = help_others(&s);
        if (more)
            atomic_store_explicit(&self->finished, finished += more, memory_order_release);
        await_news(pool, seen);
    }
}

static void wake_sleepers(dia_pool *pool) {
    /* After fork() the workers are gone, and one of them may have held the mutex. */
    if (dia_process_id() != pool->process)
        return;
    dia_mutex_lock(&pool->mutex);
    dia_mutex_unlock(&pool->mutex);
    dia_condition_broadcast(&pool->wake);
}

static void run_with_own_threads(shift *s) {
    dia_pool *pool = s->pool;
    if (atomic_load(&pool->sleepers))
        wake_sleepers(pool);
    uint64_t before = pool->left_to_workers;
    pool->left_to_workers += (uint64_t)s->units - drain(s, 0);
    if (pool->are_absent || !spin_until(workers_have_ended, pool, pool->left_to_workers, PATIENCE_SECONDS))
        pool->left_to_workers -= help_others(s);
    pool->are_absent = pool->left_to_workers == before;
    while (!spin_until(workers_have_ended, pool, pool->left_to_workers, SPIN_SECONDS / 2))
        dia_thread_yield();
}

void dia_take_turns(dia_pool *pool, int64_t count, dia_turn_function *function, const void *note, size_t size) {
    if (count < 2 || dia_pool_threads(pool) < 2 || atomic_flag_test_and_set(&pool->is_busy)) {
        for (int64_t index = 0; index < count; index++)
            function(note, (dia_turn){index, 0, index > 0});
        return;
    }
    uint64_t units = (uint64_t)dia_min(count, (int64_t)pool->threads * UNITS_PER_SHARE);
    uint64_t announcement = ++pool->jobs << JOB_SHIFT | units;
    pool->float_mode = dia_float_mode_get();
    pool->function = function;
    pool->count = count;
    memcpy(pool->note, note, size);
    atomic_store(&pool->announcement, announcement);
    shift s = shift_of(pool, announcement, 0);
    if (pool->runner)
        pool->runner(pool->runner_user, s.shares, work_for_runner, pool);
    else
        run_with_own_threads(&s);
    atomic_flag_clear_explicit(&pool->is_busy, memory_order_release);
}

typedef struct plain_job {
    dia_task_function *function;
    void *context;
} plain_job;

static void run_plain(const void *note, dia_turn turn) {
    plain_job job;
    memcpy(&job, note, sizeof job);
    job.function(job.context, turn.index, turn.worker);
}

void dia_parallel_for(dia_pool *pool, int64_t count, dia_task_function *function, void *context) {
    dia_take_turns(pool, count, run_plain, &(plain_job){function, context}, sizeof(plain_job));
}

static dia_pool *new_idle_pool(const dia_allocator *allocator, int threads, dia_error *error) {
    if (threads < 1 || threads > MAX_THREADS) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "the thread count must be 1 to %d, not %d", MAX_THREADS, threads);
        return NULL;
    }
    dia_pool *pool = dia_alloc_zeroed(allocator, sizeof *pool + (size_t)threads * sizeof(worker_state));
    if (!pool) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    pool->threads = threads;
    pool->process = dia_process_id();
    atomic_flag_clear(&pool->is_busy);
    dia_mutex_init(&pool->mutex);
    dia_condition_init(&pool->wake);
    return pool;
}

dia_pool *dia_pool_new_with(const dia_allocator *allocator, int threads, dia_error *error) {
    dia_pool *pool = new_idle_pool(allocator, threads, error);
    if (!pool)
        return NULL;
    for (; pool->started < threads - 1; pool->started++) {
        worker_state *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        worker->thread = (dia_thread){serve, worker};
        if (!dia_thread_start(&worker->thread))
            break;
    }
    if (pool->started == threads - 1)
        return pool;
    dia_error_set(error, DIA_ERROR_LIMIT, "the system refused thread %d of %d", pool->started + 2, threads);
    dia_pool_free(pool);
    return NULL;
}

dia_pool *dia_pool_new(int threads, dia_error *error) {
    return dia_pool_new_with(NULL, threads, error);
}

dia_pool *dia_pool_new_external(int threads, dia_pool_runner *runner, void *user, dia_error *error) {
    if (!runner) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "runner is NULL");
        return NULL;
    }
    dia_pool *pool = new_idle_pool(NULL, threads, error);
    if (pool) {
        pool->runner = runner;
        pool->runner_user = user;
    }
    return pool;
}

int dia_pool_threads(const dia_pool *pool) {
    return pool ? pool->threads : 1;
}

void dia_pool_free(dia_pool *pool) {
    if (pool && dia_process_id() == pool->process) {
        atomic_store(&pool->is_stopping, true);
        wake_sleepers(pool);
        for (int i = 1; i <= pool->started; i++)
            dia_thread_join(&pool->workers[i].thread);
        dia_condition_destroy(&pool->wake);
        dia_mutex_destroy(&pool->mutex);
    }
    dia_free(pool);
}
