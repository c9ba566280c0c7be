#ifndef CLI_TRAIN_LOCK_H
#define CLI_TRAIN_LOCK_H

#include <diabolo/base.h>

/* The sole right to write something. It ends with the process, however that ends. It starts zeroed. */
typedef struct write_lock {
    bool is_held;
    int descriptor;
    char *file; /* That carries it, or NULL. */
} write_lock;

/* Each fails if another run has the lock. That of a checkpoint also binds the other hosts of a shared file system. */
bool lock_checkpoint(write_lock *self, const char *folder, dia_error *error);
bool lock_output(write_lock *self, const char *path, dia_error *error);

void release_lock(write_lock *self);

#endif
