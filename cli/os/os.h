#ifndef CLI_OS_OS_H
#define CLI_OS_OS_H

/* What the command needs of a system beyond the part of POSIX that MinGW has. Paths are UTF-8, files are binary, and
 * failures leave their cause in errno. */

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* SEPARATORS may end a folder's name in a path. On Windows, a colon ends a drive's. */
#ifdef _WIN32
#define SEPARATORS "/\\:"
#define NULL_DEVICE "NUL"
#define SCRATCH_VARIABLE "TMP"
#else
#define SEPARATORS "/"
#define NULL_DEVICE "/dev/null"
#define SCRATCH_VARIABLE "TMPDIR"
#endif

/* Makes the standard streams binary and the console UTF-8, and gives the arguments in UTF-8. */
const char **start_program(int *count, const char **arguments);

typedef struct file_facts {
    enum { NO_FILE, REGULAR_FILE, FOLDER, SPECIAL_FILE } kind;
    uint64_t size, device, inode, changed; /* The last is a time, in the system's own units. */
} file_facts;

/* They are all zero for what cannot be reached. */
file_facts facts_of(const char *path);
file_facts facts_of_descriptor(int descriptor);

/* Negative, zero or positive. Zero if the names, of that many bytes, would be one file on this system's usual disk. */
int compare_file_names(const char *first, const char *second, size_t length);

/* The open descriptor that a path such as /dev/stdout stands for, or -1. */
int descriptor_named(const char *path);

bool is_terminal(FILE *stream);
bool may_write(const char *path);

/* For reading, or for writing to a pipe or a device. */
FILE *open_to_read(const char *path);
FILE *open_device(const char *path);

/* A file in SCRATCH_VARIABLE's folder that vanishes when it is closed, or -1. */
int open_temporary(void);

/* As pread(), pwrite() and ftruncate(). */
int64_t read_part(int descriptor, void *data, size_t size, uint64_t offset);
int64_t write_part(int descriptor, const void *data, size_t size, uint64_t offset);
bool resize_file(int descriptor, uint64_t size);

bool create_folder(const char *path);
void remove_empty_folder(const char *path);

/* Calls `add` with each name in the folder, in any order, but for those that the system hides. */
bool read_folder(const char *path, void (*add)(void *user, const char *name), void *user);

/* These give a descriptor whose lock lasts until it is closed or the process ends, or -1 and EBUSY if another has it.
 * The first makes a file to carry the lock, which unlock_file() removes. The second locks a name, whatever file has it
 * now or later, and leaves nothing behind. */
int lock_file(const char *path);
void unlock_file(int descriptor, const char *path);
int lock_name(const char *path);

/* A stream whose bytes close_memory() hands over, with a zero after them. It must stay in place until then. */
typedef struct memory_stream {
    FILE *stream;
    char *text;
    size_t size;
} memory_stream;

FILE *open_memory(memory_stream *self) __attribute__((returns_nonnull));
char *close_memory(memory_stream *self) __attribute__((returns_nonnull));

/* Makes a write past a quota, or to a pipe without a reader, fail and not end the program. */
void survive_quota(void);
void survive_closed_pipe(void);

/* As strerror(errno), after a write that failed. */
const char *write_failure(void);

/* From then on, large blocks go back to the system when they are freed. */
void return_large_blocks(void);

/* From then on Ctrl-C and requests to terminate are counted, and only the third ends the program. */
void catch_interrupts(void);
int interrupt_count(void);

/* Makes the read in which the thread may be waiting fail. */
void cancel_read(pthread_t thread);

/* The columns that a character takes on a terminal, or -1 if it is not printable. */
int character_width(uint32_t code);

#endif
