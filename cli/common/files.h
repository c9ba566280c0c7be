#ifndef CLI_COMMON_FILES_H
#define CLI_COMMON_FILES_H

#include <diabolo/base.h>
#include <stdio.h>

/* A whole file in memory. Release `data` with free(). */
typedef struct bytes {
    unsigned char *data;
    size_t size;
} bytes;

bool has_signature(bytes content, size_t offset, const char *signature);
bool contains_text(bytes content, const char *text);

/* What lies from `offset` on, which may be nothing. It is borrowed. */
bytes bytes_from(bytes content, size_t offset);

/* These two are for small contents, which a zero follows so that they can be read as text. */
void append_bytes(bytes *content, const void *data, size_t size);
bytes copy_bytes(bytes content);

/* A number of up to four bytes. */
uint32_t big_endian(const unsigned char *data, int size);

/* Whether the process may take this much more memory, for asking before it is killed instead. */
bool check_memory(uint64_t size, dia_error *error);

/* Reads a file or a pipe to its end. The message does not repeat the path. */
bool read_file(const char *path, bytes *content, dia_error *error);

/* The same for an open stream. `content` starts zeroed, and is the caller's to free also after a failure. */
bool read_stream(FILE *stream, bytes *content, dia_error *error);

/* Whether the path is "-", which stands for standard input or output. */
bool is_standard_stream(const char *path);

/* The path, or "standard input" for "-". */
const char *input_name(const char *path);

/* A temporary file without a name. The second words the failure that errno holds. */
FILE *open_scratch(dia_error *error);
bool fail_scratch(dia_error *error);

bool is_file(const char *path);
bool is_folder(const char *path);
bool exists(const char *path);

/* Whether both exist and are one, however they are spelled. */
bool is_same_file(const char *first, const char *second);

/* The last part of a path. */
const char *file_name(const char *path);

/* What follows the name's last dot, or "". Both parts of "nii.gz" count. */
const char *file_extension(const char *path);

/* A new string. */
char *join_path(const char *folder, const char *name);

/* The paths in a folder, in natural order, without hidden files and those that desktops leave behind. */
typedef struct listing {
    char **paths;
    size_t count;
} listing;

bool list_folder(const char *folder, listing *entries, dia_error *error);
void listing_free(listing *entries);

#endif
