#include "common/files.h"

#include "common/message.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_FILE_BYTES ((uint64_t)1 << 34)
#define MOST_PIPED_BYTES ((uint64_t)1 << 31)
#define LEAST_CHECKED_BYTES ((uint64_t)1 << 23)

bool has_signature(bytes content, size_t offset, const char *signature) {
    size_t length = strlen(signature);
    return content.size >= offset + length && memcmp(content.data + offset, signature, length) == 0;
}

bytes bytes_from(bytes content, size_t offset) {
    return offset < content.size ? (bytes){content.data + offset, content.size - offset} : (bytes){0};
}

void append_bytes(bytes *content, const void *data, size_t size) {
    if (!size)
        return;
    content->data = checked(realloc(content->data, content->size + size + 1));
    memcpy(content->data + content->size, data, size);
    content->size += size;
    content->data[content->size] = 0;
}

bytes copy_bytes(bytes content) {
    bytes copy = {0};
    append_bytes(&copy, content.data, content.size);
    return copy;
}

uint32_t big_endian(const unsigned char *data, int size) {
    uint32_t number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | data[i];
    return number;
}

bool check_memory(uint64_t size, dia_error *error) {
    uint64_t left = size < LEAST_CHECKED_BYTES ? size : (uint64_t)dia_available_memory();
    return size <= left || fail(error, "it needs %" PRIu64 " MiB of memory, and this process has %" PRIu64 " MiB left",
                                (size >> 20) + 1, left >> 20);
}

bool read_stream(FILE *stream, bytes *content, dia_error *error) {
    struct stat status;
    bool has_size = fstat(fileno(stream), &status) == 0 && S_ISREG(status.st_mode);
    uint64_t limit = has_size ? MOST_FILE_BYTES : MOST_PIPED_BYTES;
    for (uint64_t room = has_size ? (uint64_t)status.st_size + 1 : 1 << 16; room <= limit; room *= 2) {
        if (!check_memory(room - content->size, error))
            return false;
        unsigned char *grown = room <= SIZE_MAX ? realloc(content->data, room) : NULL;
        if (!grown)
            return fail(error, "out of memory");
        content->data = grown;
        content->size += fread(grown + content->size, 1, room - content->size, stream);
        if (content->size < room)
            return !ferror(stream) || fail(error, "%s", strerror(errno));
    }
    return fail(error, "larger than the limit of %d GiB", (int)(limit >> 30));
}

bool read_file(const char *path, bytes *content, dia_error *error) {
    *content = (bytes){0};
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return fail(error, "%s", strerror(errno));
    bool ok = read_stream(stream, content, error);
    fclose(stream);
    if (!ok) {
        free(content->data);
        *content = (bytes){0};
    }
    return ok;
}

bool is_standard_stream(const char *path) {
    return strcmp(path, "-") == 0;
}

const char *input_name(const char *path) {
    return is_standard_stream(path) ? "standard input" : path;
}

FILE *open_scratch(dia_error *error) {
    const char *folder = getenv("TMPDIR");
    char *path = join_path(folder && *folder ? folder : "/tmp", "diabolo-XXXXXX");
    int descriptor = mkstemp(path);
    if (descriptor >= 0)
        unlink(path);
    else /* A container may have no place to write to. */
        descriptor = memfd_create("diabolo", MFD_CLOEXEC);
    free(path);
    if (descriptor < 0)
        fail_scratch(error);
    return descriptor < 0 ? NULL : checked(fdopen(descriptor, "w+b"));
}

bool fail_scratch(dia_error *error) {
    return fail(error, "cannot use a temporary file (%s): set TMPDIR to a folder with room", strerror(errno));
}

bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool exists(const char *path) {
    return is_file(path) || is_folder(path);
}

bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *file_extension(const char *path) {
    const char *name = file_name(path), *dot = strrchr(name, '.');
    if (dot && dot - name >= 4 && strcasecmp(dot - 4, ".nii.gz") == 0)
        dot -= 4;
    return dot ? dot + 1 : path + strlen(path);
}

char *join_path(const char *folder, const char *name) {
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    return format_text("%s%s%s", folder, has_slash ? "" : "/", name);
}

static int is_content(const struct dirent *entry) {
    const char *name = entry->d_name;
    return name[0] != '.' && strcasecmp(name, "Thumbs.db") != 0 && strcasecmp(name, "desktop.ini") != 0 &&
           strcmp(name, "__MACOSX") != 0;
}

bool list_folder(const char *folder, listing *entries, dia_error *error) {
    *entries = (listing){0};
    struct dirent **found;
    int count = scandir(folder, &found, is_content, versionsort);
    if (count < 0)
        return fail(error, "%s: %s", folder, strerror(errno));
    *entries = (listing){checked(calloc((size_t)count + 1, sizeof(char *))), (size_t)count};
    for (int i = 0; i < count; i++) {
        entries->paths[i] = join_path(folder, found[i]->d_name);
        free(found[i]);
    }
    free(found);
    return true;
}

void listing_free(listing *entries) {
    for (size_t i = 0; i < entries->count; i++)
        free(entries->paths[i]);
    free(entries->paths);
    *entries = (listing){0};
}
