#include "common/output.h"

#include "common/files.h"
#include "common/message.h"

#include <errno.h>
#include <search.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *output_name(const char *path) {
    return is_standard_stream(path) ? "standard output" : path;
}

static bool fail_writing(const char *path, dia_error *error) {
    return fail(error, "cannot write %s: %s", output_name(path), strerror(errno));
}

/* The open descriptor that a path such as /dev/stdout stands for, or -1. Opening that anew would fail for a socket,
 * and for a file would lose what it holds already. */
static int descriptor_named(const char *path) {
    if (is_standard_stream(path))
        return STDOUT_FILENO;
    struct stat link, named, opened;
    if (lstat(path, &link) != 0 || !S_ISLNK(link.st_mode) || stat(path, &named) != 0)
        return -1;
    const int candidates[] = {(int)strtol(file_name(path), NULL, 10), STDOUT_FILENO, STDERR_FILENO};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (candidates[i] > 0 && fstat(candidates[i], &opened) == 0 && opened.st_dev == named.st_dev &&
            opened.st_ino == named.st_ino)
            return candidates[i];
    return -1;
}

static bool is_special(const char *path) {
    struct stat status;
    return descriptor_named(path) >= 0 ||
           (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(a, b);
}

/* Only once for each folder, or a run on n files would read n² names. */
static void remove_stale_drafts(const char *folder) {
    static void *cleared;
    if (tfind(folder, &cleared, compare_texts))
        return;
    checked(tsearch(checked(strdup(folder)), &cleared, compare_texts));
    dia_remove_stale_drafts(folder);
}

/* Gives a descriptor of the file's own, or -1 and the cause in errno. */
static int open_draft(output_file *file) {
    if (access(file->path, W_OK) != 0 && errno != ENOENT)
        return -1;
    file->draft = dia_draft_new(file->path, NULL);
    if (!file->draft)
        return -1;
    remove_stale_drafts(dia_draft_folder(file->draft));
    return dup(dia_draft_descriptor(file->draft));
}

bool output_open(output_file *file, const char *path, dia_error *error) {
    signal(SIGXFSZ, SIG_IGN); /* A quota then fails the write, instead of ending the program. */
    *file = (output_file){.path = path};
    if (is_special(path))
        return (file->stream = open_scratch(error)) != NULL;
    int descriptor = open_draft(file);
    if (descriptor < 0) {
        fail_writing(path, error);
        dia_draft_free(file->draft);
        return false;
    }
    file->stream = checked(fdopen(descriptor, "w+b"));
    return true;
}

static FILE *open_special(const char *path) {
    signal(SIGPIPE, SIG_IGN); /* A reader that has left then fails the write, and the other outputs are discarded. */
    fflush(stdout);
    int descriptor = descriptor_named(path);
    return descriptor < 0 ? fopen(path, "wb") : fdopen(dup(descriptor), "wb");
}

bool output_open_stream(output_file *file, const char *path, dia_error *error) {
    if (!is_special(path))
        return output_open(file, path, error);
    *file = (output_file){open_special(path), path, .is_direct = true};
    return file->stream || fail_writing(path, error);
}

/* Copies what waited to its place. Leaves the cause of a failure in errno. */
static bool pour(const output_file *file) {
    FILE *sink = open_special(file->path);
    if (!sink)
        return false;
    char block[1 << 16];
    bool ok = fseek(file->stream, 0, SEEK_SET) == 0;
    for (size_t size; ok && (size = fread(block, 1, sizeof block, file->stream)) > 0;)
        ok = fwrite(block, 1, size, sink) == size;
    return fclose(sink) == 0 && ok;
}

bool output_close(output_file *file, bool is_written, dia_error *error) {
    bool ok = !ferror(file->stream) || fail_writing(file->path, error);
    ok = ok && (is_written || fail(error, "cannot write %s: %s", output_name(file->path), error->message));
    if (ok && (fflush(file->stream) != 0 ||
               !(file->draft ? dia_draft_commit(file->draft, NULL) == DIA_OK : file->is_direct || pour(file))))
        ok = fail_writing(file->path, error);
    fclose(file->stream);
    dia_draft_free(file->draft);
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
        return descriptor_named(path) >= 0 || access(path, W_OK) == 0 || fail_writing(path, error);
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
