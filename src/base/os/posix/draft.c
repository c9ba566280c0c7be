#include "base/memory.h"
#include "base/os/files.h"
#include "base/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Functions that give false leave the cause in errno. A writer holds flock() on its draft throughout. */

struct dia_draft {
    int descriptor;
    char target[PATH_MAX], folder[PATH_MAX];
    char name[PATH_MAX]; /* empty while it has none of its own */
    char handle[32];     /* its path under /proc, by which an unnamed file can be linked */
};

static bool fits(int length) {
    errno = ENAMETOOLONG;
    return length < PATH_MAX;
}

/* Unlike realpath(), this also follows a link to a file that is yet to be made. */
static bool find_target(dia_draft *draft, const char *path) {
    char link[PATH_MAX];
    if (!fits(snprintf(draft->target, PATH_MAX, "%s", path)))
        return false;
    for (int hops = 0; hops < 40; hops++) {
        int kept = dia_folder_length(draft->target);
        ssize_t length = readlink(draft->target, link, sizeof link);
        if (length <= 0)
            return fits(snprintf(draft->folder, PATH_MAX, "%.*s.", kept, draft->target));
        kept = link[0] == '/' ? 0 : kept;
        if (!fits(kept + (int)length))
            return false;
        memcpy(draft->target + kept, link, (size_t)length);
        draft->target[kept + length] = '\0';
    }
    errno = ELOOP;
    return false;
}

static bool open_unnamed(dia_draft *draft) {
#ifdef __linux__
    draft->descriptor = open(draft->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (draft->descriptor < 0)
        return false;
    snprintf(draft->handle, sizeof draft->handle, "/proc/self/fd/%d", draft->descriptor);
    if (!access(draft->handle, F_OK)) {
        (void)flock(draft->descriptor, LOCK_EX);
        return true;
    }
    close(draft->descriptor);
#endif
    draft->descriptor = -1;
    return false;
}

/* Unlike mkstemp(), this lets the umask decide the permissions. Until it is locked, another process may take the
 * file for a stale one; that counts as a name in use. */
static bool create_named(dia_draft *draft, const char *name) {
    int descriptor = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return false;
    while (flock(descriptor, LOCK_EX) && errno == EINTR)
        continue;
    if (!access(name, F_OK)) {
        draft->descriptor = descriptor;
        return true;
    }
    close(descriptor);
    errno = EEXIST;
    return false;
}

static bool link_unnamed(dia_draft *draft, const char *name) {
    return !linkat(AT_FDCWD, draft->handle, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
}

/* A name never comes back, so one that was found stale cannot have become another draft's. */
static bool take_name(dia_draft *draft, bool (*make)(dia_draft *draft, const char *name)) {
    char name[PATH_MAX];
    for (int attempt = 0; attempt < 100; attempt++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        if (!fits(snprintf(name, sizeof name, "%s/" DIA_DRAFT_PREFIX "%ld-%lld%09ld" DIA_DRAFT_SUFFIX, draft->folder,
                           (long)getpid(), (long long)now.tv_sec, now.tv_nsec + attempt)))
            return false;
        if (make(draft, name)) {
            memcpy(draft->name, name, sizeof name);
            return true;
        }
        if (errno != EEXIST)
            break;
    }
    return false;
}

dia_draft *dia_draft_start(const char *path) {
    struct stat old;
    bool exists = !stat(path, &old);
    if (exists && (!S_ISREG(old.st_mode) || !old.st_nlink)) {
        errno = S_ISDIR(old.st_mode) ? EISDIR : ESPIPE;
        return NULL;
    }
    dia_draft *draft = dia_alloc_zeroed(NULL, sizeof *draft);
    if (!draft) {
        errno = ENOMEM;
        return NULL;
    }
    if (!find_target(draft, path) || !(open_unnamed(draft) || take_name(draft, create_named))) {
        int cause = errno;
        dia_free(draft);
        errno = cause;
        return NULL;
    }
    if (exists)
        (void)fchmod(draft->descriptor, old.st_mode & 0777); /* some file systems have no permissions */
    return draft;
}

int dia_draft_descriptor(const dia_draft *draft) {
    return draft->descriptor;
}

const char *dia_draft_folder(const dia_draft *draft) {
    return draft->folder;
}

/* A link cannot replace a file, so only then does an unnamed draft take a name, for the moment before rename(). */
static bool put_in_place(dia_draft *draft) {
    if (!*draft->name && link_unnamed(draft, draft->target))
        return true;
    if ((!*draft->name && !take_name(draft, link_unnamed)) || rename(draft->name, draft->target))
        return false;
    *draft->name = '\0';
    return true;
}

dia_status dia_draft_commit(dia_draft *draft, dia_error *error) {
    return !fsync(draft->descriptor) && put_in_place(draft) ? DIA_OK : dia_fail_writing(draft->target, error);
}

void dia_draft_free(dia_draft *draft) {
    if (!draft)
        return;
    if (*draft->name)
        unlink(draft->name);
    close(draft->descriptor);
    dia_free(draft);
}
