#include "base/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Functions that give false or -1 leave the cause in errno. */

/* Unlike mkstemp(), this lets the umask decide the permissions. `draft` has PATH_MAX bytes. */
static int create_beside(const char *path, char *draft) {
    const char *slash = strrchr(path, '/');
    for (int attempt = 0;; attempt++) {
        if (snprintf(draft, PATH_MAX, "%.*s.diabolo-%ld-%d.part", slash ? (int)(slash - path) + 1 : 0, path,
                     (long)getpid(), attempt) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
}

static bool write_and_close(int descriptor, const char *bytes, size_t size) {
    int cause = 0;
    for (size_t done = 0; done < size && !cause;) {
        ssize_t count = write(descriptor, bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            cause = errno;
    }
    if (!cause && fsync(descriptor))
        cause = errno;
    if (close(descriptor) && !cause)
        cause = errno;
    errno = cause;
    return !cause;
}

dia_status dia_write_whole_file(const char *path, const void *bytes, size_t size, dia_error *error) {
    char resolved[PATH_MAX], draft[PATH_MAX];
    struct stat old;
    bool exists = !stat(path, &old);
    if (exists && !S_ISREG(old.st_mode))
        return dia_fail(error, DIA_ERROR_IO, "cannot write \"%.400s\": it is a folder, pipe or device", path);
    const char *target = exists && realpath(path, resolved) ? resolved : path;
    int descriptor = create_beside(target, draft);
    if (descriptor >= 0 && exists)
        (void)fchmod(descriptor, old.st_mode & 0777); /* some file systems have no permissions */
    if (descriptor >= 0 && write_and_close(descriptor, bytes, size) && !rename(draft, target))
        return DIA_OK;
    dia_status status = dia_fail(error, DIA_ERROR_IO, "cannot write \"%.400s\": %s", path, strerror(errno));
    if (descriptor >= 0)
        unlink(draft);
    return status;
}
