#ifndef DIA_BASE_OS_THREADS_H
#define DIA_BASE_OS_THREADS_H

#include <stdbool.h>
#include <stdint.h>

#ifdef _WIN32
/* Each is one pointer in <windows.h>, whose macros are kept from the other rooms. */
typedef struct dia_os_object {
    void *state;
} dia_mutex, dia_condition, dia_once, dia_thread_handle;
/* clang-format off */
#define DIA_MUTEX_INITIALIZER {0}
#define DIA_CONDITION_INITIALIZER {0}
#define DIA_ONCE_INITIALIZER {0}
/* clang-format on */
#else
#include <pthread.h>
typedef pthread_mutex_t dia_mutex;
typedef pthread_cond_t dia_condition;
typedef pthread_once_t dia_once;
typedef pthread_t dia_thread_handle;
#define DIA_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define DIA_CONDITION_INITIALIZER PTHREAD_COND_INITIALIZER
#define DIA_ONCE_INITIALIZER PTHREAD_ONCE_INIT
#endif

/* fork() does not wait for these two; it does for those of base/lock.h. */
void dia_mutex_lock(dia_mutex *mutex);
void dia_mutex_unlock(dia_mutex *mutex);

void dia_mutex_init(dia_mutex *mutex);
void dia_mutex_destroy(dia_mutex *mutex);

void dia_condition_init(dia_condition *condition);
void dia_condition_destroy(dia_condition *condition);
void dia_condition_wait(dia_condition *condition, dia_mutex *mutex);
void dia_condition_broadcast(dia_condition *condition);

void dia_call_once(dia_once *once, void (*function)(void));

typedef struct dia_thread {
    void (*function)(void *argument);
    void *argument;
    dia_thread_handle handle;
} dia_thread;

/* Runs the function, on a thread that takes no signals. The struct must stay in place until it is joined. */
bool dia_thread_start(dia_thread *thread);
void dia_thread_join(dia_thread *thread);

/* Differs among running threads, and is never 0. */
uintptr_t dia_thread_id(void);

void dia_thread_yield(void);

/* Between these two, which nest, fork() in another thread waits. */
void dia_hold_forks(void);
void dia_allow_forks(void);

#endif
