#ifndef CLI_COMMON_OUTPUT_H
#define CLI_COMMON_OUTPUT_H

#include <diabolo/file.h>
#include <stdio.h>

/* A file that reaches its place only when it is whole. The stream can seek, whatever that place is. */
typedef struct output_file {
    FILE *stream;
    const char *path;
    dia_draft *draft; /* NULL for a pipe, a device or an open descriptor, whose bytes wait in a temporary file. */
    bool is_direct;   /* They do not wait, and the stream cannot seek. */
} output_file;

bool output_open(output_file *file, const char *path, dia_error *error);

/* The same, but a pipe, a device or an open descriptor receives the bytes as they are written. */
bool output_open_stream(output_file *file, const char *path, dia_error *error);

/* The path, or "standard output" for "-". */
const char *output_name(const char *path);

/* Puts the file in place if `is_written`, and otherwise discards it and adds the path to `error`. */
bool output_close(output_file *file, bool is_written, dia_error *error);

/* Writes bytes through an output_file. */
bool write_whole(const char *path, const void *data, size_t size, dia_error *error);

/* Whether the file could be written, for asking before the work. */
bool check_writable(const char *path, dia_error *error);

/* Makes a folder, and those above it, unless it exists. */
bool make_folder(const char *path, dia_error *error);

#endif
