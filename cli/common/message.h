#ifndef CLI_COMMON_MESSAGE_H
#define CLI_COMMON_MESSAGE_H

#include <diabolo/base.h>
#include <stdio.h>

#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_USAGE = 2 };

/* The command's functions return false or NULL on failure, with the reason in a dia_error. */
void set_error(dia_error *error, const char *format, ...) PRINTF(2);
#define fail(error, ...) (set_error(error, __VA_ARGS__), false)

/* Puts the file or name that a failure is about before its message. */
void prefix_error(dia_error *error, const char *subject);
#define fail_about(error, subject) (prefix_error(error, subject), false)

/* Passes on a small allocation, or ends the program if it failed. */
void *checked(void *block) __attribute__((returns_nonnull));

/* As realloc(), for a small array. */
void *resize_array(void *block, size_t count, size_t size) __attribute__((returns_nonnull));

/* A new string. */
char *format_text(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));

/* A new string of a list that ends in NULL, or "none" for NULL. */
char *join_words(const char *const *words) __attribute__((returns_nonnull));

/* Replaces with '?' each byte that is not part of a printable character, and returns the columns taken. */
int make_printable(char *text);

/* Prints one line that cannot steer the terminal, whatever the names in it hold. */
void print_line(FILE *stream, const char *format, ...) PRINTF(2);

/* Sends the lines for standard error to `stream`, or no longer if that is NULL. Returns where they went before. */
FILE *divert_messages(FILE *stream);

/* Prints the failure on standard error, and returns EXIT_FAILURE. */
int report(const dia_error *error);

/* A dia_warning_callback. */
void print_warning(void *user, const char *message);

#endif
