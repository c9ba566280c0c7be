#include "common/files.h"

#include "common/message.h"
#include "common/text.h"
#include "os/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_FILE_BYTES ((uint64_t)1 << 34)
#define MOST_PIPED_BYTES ((uint64_t)1 << 31)
#define LEAST_CHECKED_BYTES ((uint64_t)1 << 23)

bool has_signature(bytes content, size_t offset, const char *signature) {
    size_t length = strlen(signature);
    return content.size >= offset + length && memcmp(content.data + offset, signature, length) == 0;
}

bool contains_text(bytes content, const char *text) {
    for (size_t at = 0; at < content.size; at++)
        if (content.data[at] == (unsigned char)*text && has_signature(content, at, text))
            return true;
    return false;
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
    file_facts facts = facts_of_descriptor(fileno(stream));
    bool has_size = facts.kind == REGULAR_FILE;
    uint64_t limit = has_size ? MOST_FILE_BYTES : MOST_PIPED_BYTES;
    for (uint64_t room = has_size ? facts.size + 1 : 1 << 16; room <= limit; room *= 2) {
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
    FILE *stream = open_to_read(path);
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
    int descriptor = open_temporary();
    if (descriptor < 0)
        fail_scratch(error);
    return descriptor < 0 ? NULL : checked(fdopen(descriptor, "w+b"));
}

bool fail_scratch(dia_error *error) {
    return fail(error, "cannot use a temporary file (%s): set " SCRATCH_VARIABLE " to a folder with room",
                strerror(errno));
}

bool is_file(const char *path) {
    file_facts facts = facts_of(path);
    return facts.kind == REGULAR_FILE || facts.kind == SPECIAL_FILE;
}

bool is_folder(const char *path) {
    return facts_of(path).kind == FOLDER;
}

bool exists(const char *path) {
    return facts_of(path).kind != NO_FILE;
}

bool is_same_file(const char *first, const char *second) {
    file_facts a = facts_of(first), b = facts_of(second);
    return a.inode && a.device == b.device && a.inode == b.inode;
}

const char *file_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !strchr(SEPARATORS, name[-1]))
        name--;
    return name;
}

const char *file_extension(const char *path) {
    const char *name = file_name(path), *dot = strrchr(name, '.');
    if (dot && dot - name >= 4 && strcasecmp(dot - 4, ".nii.gz") == 0)
        dot -= 4;
    return dot ? dot + 1 : path + strlen(path);
}

char *join_path(const char *folder, const char *name) {
    bool has_slash = *folder && !*file_name(folder);
    return format_text("%s%s%s", folder, has_slash ? "" : "/", name);
}

static void add_if_content(void *user, const char *name) {
    listing *names = user;
    if (name[0] == '.' || strcasecmp(name, "Thumbs.db") == 0 || strcasecmp(name, "desktop.ini") == 0 ||
        strcmp(name, "__MACOSX") == 0)
        return;
    if ((names->count & (names->count - 1)) == 0)
        names->paths = resize_array(names->paths, 2 * names->count + 1, sizeof(char *));
    names->paths[names->count++] = checked(strdup(name));
}

static int compare_names(const void *a, const void *b) {
    return compare_naturally(*(char *const *)a, *(char *const *)b);
}

bool list_folder(const char *folder, listing *entries, dia_error *error) {
    *entries = (listing){checked(calloc(1, sizeof(char *)))};
    if (!read_folder(folder, add_if_content, entries)) {
        set_error(error, "%s: %s", folder, strerror(errno));
        listing_free(entries);
        return false;
    }
    qsort(entries->paths, entries->count, sizeof(char *), compare_names);
    for (size_t i = 0; i < entries->count; i++) {
        char *name = entries->paths[i];
        entries->paths[i] = join_path(folder, name);
        free(name);
    }
    return true;
}

void listing_free(listing *entries) {
    for (size_t i = 0; i < entries->count; i++)
        free(entries->paths[i]);
    free(entries->paths);
    *entries = (listing){0};
}
