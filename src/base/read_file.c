#include "base/read_file.h"

#include "base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

dia_status dia_fail_reading(dia_error *error) {
    return dia_fail(error, DIA_ERROR_IO, "cannot read it: %s", strerror(errno));
}

dia_status dia_open_regular(const char *path, dia_open_file *file, dia_error *error) {
    if (!dia_file_open(path, file))
        return dia_fail_reading(error);
    if (file->kind == DIA_FILE_REGULAR)
        return DIA_OK;
    dia_file_close(*file);
    return dia_fail(error, DIA_ERROR_IO, "it is a %s, not a file",
                    file->kind == DIA_FILE_FOLDER ? "folder" : "pipe or device");
}

dia_status dia_read_range(dia_open_file file, uint64_t offset, size_t size, char *to, dia_error *error) {
    if (!to)
        return dia_fail_memory(error);
    for (size_t done = 0; done < size;) {
        int64_t count = dia_file_read(file, offset + done, to + done, size - done);
        if (count < 0)
            return dia_fail_reading(error);
        if (count == 0)
            return dia_fail(error, DIA_ERROR_IO, "it shrank while it was being read");
        done += (size_t)count;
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
    dia_file_close(file);
    if (status != DIA_OK)
        dia_free(*bytes);
    return status;
}
