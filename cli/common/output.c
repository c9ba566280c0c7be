#include "common/output.h"

#include "common/files.h"
#include "common/message.h"
#include "common/text.h"
#include "os/os.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *output_name(const char *path) {
    return is_standard_stream(path) ? "standard output" : path;
}

static bool fail_writing(const char *path, dia_error *error) {
    return fail(error, "cannot write %s: %s", output_name(path), write_failure());
}

/* To open a path such as /dev/stdout anew would fail for a socket, and for a file would lose what it holds already. */
static int descriptor_for(const char *path) {
    return is_standard_stream(path) ? STDOUT_FILENO : descriptor_named(path);
}

static bool is_special(const char *path) {
    return descriptor_for(path) >= 0 || facts_of(path).kind == SPECIAL_FILE;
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
    if (!may_write(file->path) && errno != ENOENT)
        return -1;
    file->draft = dia_draft_new(file->path, NULL);
    if (!file->draft)
        return -1;
    remove_stale_drafts(dia_draft_folder(file->draft));
    return dup(dia_draft_descriptor(file->draft));
}

bool output_open(output_file *file, const char *path, dia_error *error) {
    survive_quota();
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
    survive_closed_pipe(); /* so that the other outputs are discarded */
    fflush(stdout);
    int descriptor = descriptor_for(path);
    return descriptor < 0 ? open_device(path) : fdopen(dup(descriptor), "wb");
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
        return descriptor_for(path) >= 0 || may_write(path) || fail_writing(path, error);
    output_file file;
    if (!output_open(&file, path, error))
        return false;
    output_close(&file, false, &(dia_error){0});
    return true;
}

bool make_folder(const char *path, dia_error *error) {
    if (!*path || is_folder(path))
        return true;
    size_t length = strlen(path);
    while (length > 1 && strchr(SEPARATORS, path[length - 1]))
        length--;
    char *own = copy_text(path, length), *parent = copy_text(own, (size_t)(file_name(own) - own));
    bool ok = strlen(parent) == length || make_folder(parent, error);
    int cause = !ok || create_folder(path) ? 0 : errno; /* Another process may have made it meanwhile. */
    ok = ok && (is_folder(path) || fail(error, "cannot make the folder %s: %s", own, strerror(cause)));
    free(own);
    free(parent);
    return ok;
}
