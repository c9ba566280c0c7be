#include "base/os/threads.h"

#include <sched.h>
#include <signal.h>

void dia_mutex_lock(dia_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void dia_mutex_unlock(dia_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void dia_mutex_init(dia_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void dia_mutex_destroy(dia_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}

void dia_condition_init(dia_condition *condition) {
    pthread_cond_init(condition, NULL);
}

void dia_condition_destroy(dia_condition *condition) {
    pthread_cond_destroy(condition);
}

void dia_condition_wait(dia_condition *condition, dia_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}

void dia_condition_broadcast(dia_condition *condition) {
    pthread_cond_broadcast(condition);
}

void dia_call_once(dia_once *once, void (*function)(void)) {
    pthread_once(once, function);
}

static void *run(void *argument) {
    const dia_thread *thread = argument;
    thread->function(thread->argument);
    return NULL;
}

/* Signals belong to the application's threads. */
bool dia_thread_start(dia_thread *thread) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = !pthread_create(&thread->handle, NULL, run, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

void dia_thread_join(dia_thread *thread) {
    pthread_join(thread->handle, NULL);
}

uintptr_t dia_thread_id(void) {
    return (uintptr_t)pthread_self();
}

void dia_thread_yield(void) {
    sched_yield();
}
