/* A file that is replaced by renaming cannot carry a lock, so something beside it does. */

#include "train/lock.h"

#include "common/files.h"
#include "common/message.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static bool fail_in_use(const char *path, const char *option, dia_error *error) {
    return fail(error, "%s is in use by another run: wait for that to end, or give another %s", path, option);
}

/* The last holder removes the lock's file, perhaps after it was opened here. */
static bool is_in_place(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

bool lock_checkpoint(write_lock *self, const char *folder, dia_error *error) {
    self->file = join_path(folder, "lock");
    while (!self->is_held) {
        self->descriptor = open(self->file, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (self->descriptor < 0)
            return fail(error, "cannot write %s: %s", self->file, strerror(errno));
        /* Any other failure is that of a file system without locks. */
        bool is_taken = flock(self->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!(self->is_held = !is_taken && is_in_place(self->descriptor, self->file)))
            close(self->descriptor);
        if (is_taken)
            return fail_in_use(folder, "--checkpoint", error);
    }
    return true;
}

/* A killed run must leave nothing among the user's files, so this locks one byte of the folder itself, chosen by the
 * name. A folder takes only shared locks: each run takes its own, and then looks for another's. */
bool lock_output(write_lock *self, const char *path, dia_error *error) {
    char *resolved = realpath(path, NULL);
    const char *whole = resolved ? resolved : path, *name = file_name(whole);
    char *folder = format_text("%.*s.", (int)(name - whole), whole);
    off_t place = (off_t)(crc32_z(0, (const Bytef *)name, strlen(name)) >> 1);
    self->descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    self->is_held = self->descriptor >= 0;
    free(folder);
    free(resolved);
    struct flock own = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = place, .l_len = 1}, other = own;
    other.l_type = F_WRLCK;
    bool is_taken = self->is_held && fcntl(self->descriptor, F_OFD_SETLK, &own) == 0 &&
                    fcntl(self->descriptor, F_OFD_GETLK, &other) == 0 && other.l_type != F_UNLCK;
    return !is_taken || fail_in_use(path, "-o", error);
}

void release_lock(write_lock *self) {
    if (self->is_held && self->file)
        unlink(self->file);
    if (self->is_held)
        close(self->descriptor);
    free(self->file);
}
