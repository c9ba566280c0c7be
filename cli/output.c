#include "output.h"

#include "files.h"
#include "message.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_writing(const char *path, dia_error *error) {
    return fail(error, "cannot write %s: %s", path, strerror(errno));
}

static bool is_special(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

/* The permissions of the file that is replaced, or those of any new file. Sets errno if it must not be replaced. */
static bool find_mode(const char *path, mode_t *mode) {
    struct stat status;
    if (stat(path, &status) != 0) {
        mode_t mask = umask(0);
        umask(mask);
        *mode = 0666 & ~mask;
        return errno == ENOENT;
    }
    *mode = status.st_mode & 0777;
    errno = EISDIR;
    return !S_ISDIR(status.st_mode) && access(path, W_OK) == 0;
}

static FILE *open_temporary(output_file *file) {
    mode_t mode;
    if (!find_mode(file->target, &mode))
        return NULL;
    file->temporary = format_text("%.*s.diabolo-XXXXXX", (int)(file_name(file->target) - file->target), file->target);
    int descriptor = mkstemp(file->temporary);
    if (descriptor < 0)
        return NULL;
    fchmod(descriptor, mode); /* Some file systems have no permissions to set. */
    return checked(fdopen(descriptor, "w+b"));
}

static void release(output_file *file) {
    free(file->target);
    free(file->temporary);
}

bool output_open(output_file *file, const char *path, dia_error *error) {
    signal(SIGXFSZ, SIG_IGN); /* A quota then fails the write, instead of ending the program. */
    *file = (output_file){.path = path, .target = realpath(path, NULL)};
    if (!file->target)
        file->target = checked(strdup(path));
    file->stream = is_special(path) ? fopen(path, "wb") : open_temporary(file);
    if (file->stream)
        return true;
    fail_writing(path, error);
    release(file);
    return false;
}

bool output_close(output_file *file, bool is_written, dia_error *error) {
    bool ok = !ferror(file->stream) || fail_writing(file->path, error);
    ok = ok && (is_written || fail(error, "cannot write %s: %s", file->path, error->message));
    if (ok && (fflush(file->stream) != 0 || (file->temporary && fsync(fileno(file->stream)) != 0)))
        ok = fail_writing(file->path, error);
    if (fclose(file->stream) != 0 && ok)
        ok = fail_writing(file->path, error);
    if (ok && file->temporary && rename(file->temporary, file->target) != 0)
        ok = fail_writing(file->path, error);
    if (!ok && file->temporary)
        unlink(file->temporary);
    release(file);
    return ok;
}

bool write_whole(const char *path, const void *data, size_t size, dia_error *error) {
    output_file file;
    if (!output_open(&file, path, error))
        return false;
    fwrite(data, 1, size, file.stream);
    return output_close(&file, true, error);
}

bool check_writable(const char *path, dia_error *error) {
    if (is_special(path))
        return access(path, W_OK) == 0 || fail_writing(path, error);
    output_file file;
    if (!output_open(&file, path, error))
        return false;
    output_close(&file, false, &(dia_error){0});
    return true;
}

bool make_folder(const char *path, dia_error *error) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char *part = checked(strndup(path, (size_t)(end - path)));
        int cause = mkdir(part, 0777) == 0 ? 0 : errno; /* Looking first would race with another process. */
        bool ok = is_folder(part) || fail(error, "cannot make the folder %s: %s", part, strerror(cause));
        free(part);
        if (!ok)
            return false;
    }
    return true;
}
