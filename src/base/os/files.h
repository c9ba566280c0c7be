#ifndef DIA_BASE_OS_FILES_H
#define DIA_BASE_OS_FILES_H

/* Paths are UTF-8, and failures leave their cause in errno. Each system also has its own drafts, for <diabolo/file.h>.
 */

#include <diabolo/file.h>

enum { DIA_PATH_BYTES = 4096 };

/* What may end a folder's name in a path. On Windows, a colon ends a drive's. */
#ifdef _WIN32
#define DIA_SEPARATORS "/\\:"
#else
#define DIA_SEPARATORS "/"
#endif

/* A draft that needs a name has this one, with its process and a time. */
#define DIA_DRAFT_PREFIX ".diabolo-"
#define DIA_DRAFT_SUFFIX ".draft"

typedef enum dia_file_kind { DIA_FILE_REGULAR, DIA_FILE_FOLDER, DIA_FILE_SPECIAL } dia_file_kind;

typedef struct dia_open_file {
    int descriptor;
    dia_file_kind kind;
    uint64_t size;
} dia_open_file;

/* For reading. It does not wait for the other end of a pipe. */
bool dia_file_open(const char *path, dia_open_file *file);
void dia_file_close(dia_open_file file);

/* These give how many of the bytes were moved, or -1. */
int64_t dia_file_read(dia_open_file file, uint64_t offset, void *to, size_t size);
int64_t dia_file_write(int descriptor, const void *from, size_t size);

/* dia_draft_new() without a message. The cause is EISDIR for a folder, and ESPIPE for a pipe or a device. */
dia_draft *dia_draft_start(const char *path);

/* The absolute path of what exists, without links, and with '/' between its parts. */
bool dia_real_path(const char *path, char resolved[DIA_PATH_BYTES]);

/* The value of an environment variable that names a file, or NULL if it is unset or empty. It may lie in `room`. */
const char *dia_path_variable(const char *name, char room[DIA_PATH_BYTES]);

#endif
