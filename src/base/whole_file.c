#include "base/whole_file.h"

#include "base/os/files.h"

#include <errno.h>
#include <string.h>

dia_status dia_fail_writing(const char *path, dia_error *error) {
    int cause = errno;
    dia_error_set(error, DIA_ERROR_IO, "cannot write \"%.400s\": %s", path,
                  cause == EISDIR || cause == ESPIPE ? "it is a folder, pipe or device" : strerror(cause));
    errno = cause;
    return DIA_ERROR_IO;
}

int dia_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && !strchr(DIA_SEPARATORS, path[length - 1]))
        length--;
    return (int)length;
}

bool dia_is_draft_number(const char *tail, const char *suffix) {
    size_t length = strspn(tail, "0123456789-");
    return length >= 3 && !strcmp(tail + length, suffix);
}

dia_draft *dia_draft_new(const char *path, dia_error *error) {
    dia_draft *draft = path ? dia_draft_start(path) : NULL;
    if (draft)
        return draft;
    int cause = path && errno != ESPIPE ? errno : EINVAL;
    if (!path)
        dia_error_set(error, DIA_ERROR_ARGUMENT, "cannot write \"\": the path is NULL");
    else if (cause == ENOMEM)
        (void)dia_fail_memory(error);
    else
        (void)dia_fail_writing(path, error);
    errno = cause;
    return NULL;
}

static bool write_all(int descriptor, const char *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        int64_t count = dia_file_write(descriptor, bytes + done, size - done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

dia_status dia_write_file_parts(const char *path, const dia_file_part *parts, size_t count, dia_error *error) {
    dia_draft *draft = dia_draft_new(path, error);
    if (!draft)
        return errno == ENOMEM ? dia_fail_memory(error) : DIA_ERROR_IO;
    dia_remove_stale_drafts(dia_draft_folder(draft));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = write_all(dia_draft_descriptor(draft), parts[i].bytes, parts[i].size);
    dia_status status = ok ? dia_draft_commit(draft, error) : dia_fail_writing(path, error);
    dia_draft_free(draft);
    return status;
}

dia_status dia_write_whole_file(const char *path, const void *bytes, size_t size, dia_error *error) {
    return dia_write_file_parts(path, &(dia_file_part){bytes, size}, 1, error);
}
