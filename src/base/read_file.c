#include "base/read_file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

dia_status dia_fail_reading(dia_error *error) {
    return dia_fail(error, DIA_ERROR_IO, "cannot read it: %s", strerror(errno));
}

/* O_NONBLOCK keeps a named pipe from blocking before it can be refused. */
dia_status dia_open_regular(const char *path, dia_open_file *file, dia_error *error) {
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0)
        return dia_fail_reading(error);
    struct stat facts;
    dia_status status = fstat(file->descriptor, &facts) ? dia_fail_reading(error) : DIA_OK;
    if (status == DIA_OK && !S_ISREG(facts.st_mode))
        status = dia_fail(error, DIA_ERROR_IO, "it is a %s, not a file",
                          S_ISDIR(facts.st_mode) ? "folder" : "pipe or device");
    if (status == DIA_OK)
        file->size = (uint64_t)facts.st_size;
    else
        close(file->descriptor);
    return status;
}

dia_status dia_read_range(dia_open_file file, uint64_t offset, size_t size, char *to, dia_error *error) {
    if (!to)
        return dia_fail_memory(error);
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file.descriptor, to + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return dia_fail_reading(error);
        if (count == 0)
            return dia_fail(error, DIA_ERROR_IO, "it shrank while it was being read");
        done += count > 0 ? (size_t)count : 0;
    }
    return DIA_OK;
}

dia_status dia_read_whole_file(const char *path, const dia_allocator *allocator, uint64_t limit, const char *limit_name,
                               void **bytes, size_t *size, dia_error *error) {
    dia_open_file file;
    DIA_TRY(dia_open_regular(path, &file, error));
    dia_status status;
    *bytes = NULL;
    *size = (size_t)file.size;
    if (file.size > limit) {
        status = dia_fail(error, DIA_ERROR_LIMIT, "it has %" PRIu64 " bytes, and %s is %" PRIu64, file.size, limit_name,
                          limit);
    } else {
        *bytes = dia_alloc(allocator, *size);
        status = dia_read_range(file, 0, *size, *bytes, error);
    }
    close(file.descriptor);
    if (status != DIA_OK)
        dia_free(*bytes);
    return status;
}
