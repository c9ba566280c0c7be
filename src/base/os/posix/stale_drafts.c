#include "base/os/files.h"
#include "base/whole_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* No one who is alive takes this long over the next bytes of a file. */
enum { ABANDONED_SECONDS = 3600 };

/* Six letters from mkstemp() may spell a word, and so be the name of someone's own notes. */
static bool is_random(const char *tail, int descriptor) {
    if (strlen(tail) != 6 || strspn(tail, DIGITS LOWER_CASE UPPER_CASE) != 6)
        return false;
    unsigned char start[32];
    ssize_t count = strspn(tail, LOWER_CASE) == 6 ? read(descriptor, start, sizeof start) : 0;
    for (ssize_t i = 0; i < count; i++)
        if (start[i] < '\t')
            return true;
    return count == 0;
}

/* Linux refuses a read lease while any process has the file open for writing. Where it cannot tell, age decides. */
static bool has_writer(int descriptor, bool is_recent) {
#ifdef __linux__
    /* The signal of a broken lease would end the process, unless it is one that is ignored by default. */
    if (!fcntl(descriptor, F_SETSIG, SIGURG) && !fcntl(descriptor, F_SETLEASE, F_RDLCK))
        return false;
    return errno == EAGAIN || is_recent;
#else
    (void)descriptor;
    return is_recent;
#endif
}

/* `tail` follows the prefix. Version 0.1.0 took no lock, and named its drafts "PID-N.part" or by mkstemp(). */
static bool is_stale(const char *tail, int descriptor, bool is_recent) {
    if (dia_is_draft_number(tail, DIA_DRAFT_SUFFIX))
        return !flock(descriptor, LOCK_SH | LOCK_NB) || (errno != EWOULDBLOCK && !has_writer(descriptor, is_recent));
    if (dia_is_draft_number(tail, ".part"))
        return !(is_recent && !kill((pid_t)strtol(tail, NULL, 10), 0)) && !has_writer(descriptor, is_recent);
    return is_random(tail, descriptor) && !has_writer(descriptor, is_recent);
}

static void remove_if_stale(int folder, const char *name) {
    struct stat facts;
    if (fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) || !S_ISREG(facts.st_mode))
        return;
    int descriptor = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return;
    if (is_stale(name + strlen(DIA_DRAFT_PREFIX), descriptor, time(NULL) - facts.st_mtime < ABANDONED_SECONDS))
        unlinkat(folder, name, 0);
    close(descriptor);
}

void dia_remove_stale_drafts(const char *folder) {
    DIR *entries = folder ? opendir(folder) : NULL;
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (!strncmp(entry->d_name, DIA_DRAFT_PREFIX, strlen(DIA_DRAFT_PREFIX)))
            remove_if_stale(dirfd(entries), entry->d_name);
    closedir(entries);
}
