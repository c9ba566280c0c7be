#include "base/parallel.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/memory.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <unistd.h>

enum { MAX_THREADS = 1024, SPINS_PER_LOOK = 64 };

/* Long enough to bridge the gap between two steps or two calls, short enough to cost no battery. */
static const double SPIN_SECONDS = 200e-6;

/* The gate holds the job's number, whether workers may still enter, and how many are inside. The
 * caller waits only for those inside, so a worker that the system has not scheduled delays nobody. */
#define GATE_INSIDE UINT64_C(0xFFFF)
#define GATE_OPEN UINT64_C(0x10000)
#define GATE_JOB UINT64_C(0x20000)

typedef struct worker_state {
    alignas(DIA_ALIGNMENT) _Atomic int64_t next; /* its share of the job is [next, end) */
    int64_t end;
    dia_pool *pool;
    pthread_t thread;
} worker_state;

struct dia_pool {
    _Atomic uint64_t gate;
    dia_task_function *function;
    void *context;
    dia_float_mode float_mode;
    int shares;

    alignas(DIA_ALIGNMENT) atomic_flag is_busy;
    alignas(DIA_ALIGNMENT) atomic_int sleepers;
    atomic_bool is_stopping;
    int threads, started;
    pid_t process;
    dia_pool_runner *runner;
    void *runner_user;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    worker_state workers[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void work(void *context, int worker) {
    dia_pool *pool = context;
    dia_float_mode own_mode = dia_float_mode_get();
    dia_float_mode_set(pool->float_mode);
    for (int i = 0; i < pool->shares; i++) {
        worker_state *share = &pool->workers[(worker + i) % pool->shares];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end)
                pool->function(pool->context, index, worker);
        }
    }
    dia_float_mode_set(own_mode);
}

static bool has_news(dia_pool *pool, uint64_t seen_job) {
    return atomic_load(&pool->gate) / GATE_JOB != seen_job || atomic_load(&pool->is_stopping);
}

static void await_news(dia_pool *pool, uint64_t seen_job) {
    double deadline = 0;
    for (int spins = 1; !has_news(pool, seen_job); spins++) {
        relax();
        if (spins % SPINS_PER_LOOK)
            continue;
        double now = dia_seconds();
        if (deadline == 0)
            deadline = now + SPIN_SECONDS;
        if (now < deadline)
            continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->sleepers, 1);
        while (!has_news(pool, seen_job))
            pthread_cond_wait(&pool->wake, &pool->mutex);
        atomic_fetch_sub(&pool->sleepers, 1);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void *serve(void *argument) {
    worker_state *self = argument;
    dia_pool *pool = self->pool;
    for (uint64_t seen_job = 0; !atomic_load(&pool->is_stopping); await_news(pool, seen_job)) {
        uint64_t gate = atomic_load(&pool->gate);
        while (gate & GATE_OPEN && !atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1))
            ;
        seen_job = gate / GATE_JOB;
        if (gate & GATE_OPEN) {
            work(pool, (int)(self - pool->workers));
            atomic_fetch_sub(&pool->gate, 1);
        }
    }
    return NULL;
}

static void wake_sleepers(dia_pool *pool) {
    /* After fork() the workers are gone, and one of them may have held the mutex. */
    if (getpid() != pool->process)
        return;
    pthread_mutex_lock(&pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
}

static void run_with_own_threads(dia_pool *pool) {
    atomic_fetch_add(&pool->gate, GATE_JOB | GATE_OPEN);
    if (atomic_load(&pool->sleepers))
        wake_sleepers(pool);
    work(pool, 0);
    uint64_t gate = atomic_fetch_and(&pool->gate, ~GATE_OPEN);
    for (unsigned spins = 1; gate & GATE_INSIDE; spins++) {
        if (spins % (64 * SPINS_PER_LOOK))
            relax();
        else
            sched_yield();
        gate = atomic_load(&pool->gate);
    }
}

void dia_parallel_for(dia_pool *pool, int64_t count, dia_task_function *function, void *context) {
    if (count < 2 || dia_pool_threads(pool) < 2 || atomic_flag_test_and_set(&pool->is_busy)) {
        for (int64_t index = 0; index < count; index++)
            function(context, index, 0);
        return;
    }
    pool->function = function;
    pool->context = context;
    pool->float_mode = dia_float_mode_get();
    pool->shares = count < pool->threads ? (int)count : pool->threads;
    for (int i = 0; i < pool->shares; i++) {
        atomic_store_explicit(&pool->workers[i].next, count * i / pool->shares, memory_order_relaxed);
        pool->workers[i].end = count * (i + 1) / pool->shares;
    }
    if (pool->runner)
        pool->runner(pool->runner_user, pool->shares, work, pool);
    else
        run_with_own_threads(pool);
    atomic_flag_clear(&pool->is_busy);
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
    pool->process = getpid();
    atomic_flag_clear(&pool->is_busy);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    return pool;
}

dia_pool *dia_pool_new_with(const dia_allocator *allocator, int threads, dia_error *error) {
    dia_pool *pool = new_idle_pool(allocator, threads, error);
    if (!pool)
        return NULL;
    /* Signals belong to the application's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pool->started < threads - 1; pool->started++) {
        worker_state *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, serve, worker))
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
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
    if (pool && getpid() == pool->process) {
        atomic_store(&pool->is_stopping, true);
        wake_sleepers(pool);
        for (int i = 1; i <= pool->started; i++)
            pthread_join(pool->workers[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    dia_free(pool);
}
