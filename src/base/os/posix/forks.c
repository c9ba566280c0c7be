#include "base/os/threads.h"

static pthread_once_t registration = PTHREAD_ONCE_INIT;
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int holders, forks; /* the threads that hold forks off, and those that wait to fork */
static _Thread_local int depth;

static void before_fork(void) {
    pthread_mutex_lock(&gate);
    forks++;
    while (holders > (depth > 0))
        pthread_cond_wait(&changed, &gate);
}

static void after_fork_in_parent(void) {
    forks--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&gate);
}

/* The threads that waited on the condition are gone. */
static void after_fork_in_child(void) {
    forks = 0;
    pthread_cond_init(&changed, NULL);
    pthread_mutex_unlock(&gate);
}

static void register_handlers(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void dia_hold_forks(void) {
    if (depth++)
        return;
    pthread_once(&registration, register_handlers);
    pthread_mutex_lock(&gate);
    while (forks)
        pthread_cond_wait(&changed, &gate);
    holders++;
    pthread_mutex_unlock(&gate);
}

void dia_allow_forks(void) {
    if (--depth)
        return;
    pthread_mutex_lock(&gate);
    holders--;
    if (forks)
        pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&gate);
}
