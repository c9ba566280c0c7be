#include "base/os/threads.h"

#include <process.h>
#include <windows.h>

/* As on Linux. It is address space, and takes memory only as it is used. */
enum { STACK_BYTES = 8 << 20 };

void dia_mutex_lock(dia_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void dia_mutex_unlock(dia_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

void dia_mutex_init(dia_mutex *mutex) {
    InitializeSRWLock((SRWLOCK *)mutex);
}

void dia_mutex_destroy(dia_mutex *mutex) {
    (void)mutex;
}

void dia_condition_init(dia_condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}

void dia_condition_destroy(dia_condition *condition) {
    (void)condition;
}

void dia_condition_wait(dia_condition *condition, dia_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void dia_condition_broadcast(dia_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

void dia_call_once(dia_once *once, void (*function)(void)) {
    BOOL is_first;
    if (InitOnceBeginInitialize((INIT_ONCE *)once, 0, &is_first, NULL) && is_first) {
        function();
        InitOnceComplete((INIT_ONCE *)once, 0, NULL);
    }
}

static unsigned WINAPI run(void *argument) {
    const dia_thread *thread = argument;
    thread->function(thread->argument);
    return 0;
}

bool dia_thread_start(dia_thread *thread) {
    thread->handle.state =
        (HANDLE)_beginthreadex(NULL, STACK_BYTES, run, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle.state != NULL;
}

void dia_thread_join(dia_thread *thread) {
    WaitForSingleObject(thread->handle.state, INFINITE);
    CloseHandle(thread->handle.state);
}

uintptr_t dia_thread_id(void) {
    return GetCurrentThreadId();
}

void dia_thread_yield(void) {
    SwitchToThread();
}

/* Windows has no fork(). */
void dia_hold_forks(void) {
}

void dia_allow_forks(void) {
}
