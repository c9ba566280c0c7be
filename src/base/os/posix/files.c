#include "base/os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(PATH_MAX <= DIA_PATH_BYTES, "realpath() fills up to PATH_MAX bytes");

/* macOS refuses to move 2 GiB in one call. */
static size_t one_call(size_t size) {
    return size < 1 << 30 ? size : 1 << 30;
}

bool dia_file_open(const char *path, dia_open_file *file) {
    struct stat facts;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0)
        return false;
    if (fstat(file->descriptor, &facts)) {
        close(file->descriptor);
        return false;
    }
    file->kind = S_ISREG(facts.st_mode)   ? DIA_FILE_REGULAR
                 : S_ISDIR(facts.st_mode) ? DIA_FILE_FOLDER
                                          : DIA_FILE_SPECIAL;
    file->size = (uint64_t)facts.st_size;
    return true;
}

void dia_file_close(dia_open_file file) {
    close(file.descriptor);
}

int64_t dia_file_read(dia_open_file file, uint64_t offset, void *to, size_t size) {
    ssize_t count;
    while ((count = pread(file.descriptor, to, one_call(size), (off_t)offset)) < 0 && errno == EINTR)
        continue;
    return count;
}

int64_t dia_file_write(int descriptor, const void *from, size_t size) {
    ssize_t count;
    while ((count = write(descriptor, from, one_call(size))) < 0 && errno == EINTR)
        continue;
    return count;
}

bool dia_real_path(const char *path, char resolved[DIA_PATH_BYTES]) {
    return realpath(path, resolved) != NULL;
}

const char *dia_path_variable(const char *name, char room[DIA_PATH_BYTES]) {
    (void)room;
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
