#ifndef CLI_COMMON_TEXT_H
#define CLI_COMMON_TEXT_H

#include <stddef.h>
#include <stdint.h>

/* A new string of at most `length` bytes of the text. */
char *copy_text(const char *text, size_t length) __attribute__((returns_nonnull));

/* The character that the text starts with, and in `length` its bytes. A byte that is not UTF-8 gives 0. */
uint32_t decode_character(const char *text, size_t *length);

/* Natural order, in which a2 precedes a10. It is that of glibc's strverscmp(): digits after a zero are a fraction. */
int compare_naturally(const char *first, const char *second);

#endif
