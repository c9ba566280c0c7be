/* A file that is replaced by renaming cannot carry a lock, so something beside it does. */

#include "train/lock.h"

#include "common/files.h"
#include "common/message.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool fail_in_use(const char *path, const char *option, dia_error *error) {
    return fail(error, "%s is in use by another run: wait for that to end, or give another %s", path, option);
}

bool lock_checkpoint(write_lock *self, const char *folder, dia_error *error) {
    self->file = join_path(folder, "lock");
    self->is_held = (self->descriptor = lock_file(self->file)) >= 0;
    return self->is_held || (errno == EBUSY ? fail_in_use(folder, "--checkpoint", error)
                                            : fail(error, "cannot write %s: %s", self->file, strerror(errno)));
}

/* A killed run must leave nothing among the user's files. */
bool lock_output(write_lock *self, const char *path, dia_error *error) {
    self->is_held = (self->descriptor = lock_name(path)) >= 0;
    return self->is_held || errno != EBUSY || fail_in_use(path, "-o", error);
}

void release_lock(write_lock *self) {
    if (self->is_held && self->file)
        unlock_file(self->descriptor, self->file);
    else if (self->is_held)
        close(self->descriptor);
    free(self->file);
}
