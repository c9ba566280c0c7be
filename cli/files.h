#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <diabolo/base.h>

/* A whole file in memory. Release `data` with free(). */
typedef struct bytes {
    unsigned char *data;
    size_t size;
} bytes;

bool has_signature(bytes content, size_t offset, const char *signature);

/* Reads a file or a pipe to its end. The message does not repeat the path. */
bool read_file(const char *path, bytes *content, dia_error *error);

bool is_file(const char *path);
bool is_folder(const char *path);
bool exists(const char *path);

/* Whether both exist and are one, however they are spelled. */
bool is_same_file(const char *first, const char *second);

/* The last part of a path. */
const char *file_name(const char *path);

/* What follows the name's last dot, or "". */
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
