#ifndef DIA_BASE_TEXT_H
#define DIA_BASE_TEXT_H

#include <stdbool.h>

/* Copies a text with its zero, and gives the place of that zero. */
char *dia_put_text(char *to, const char *text);

/* Whether a UTF-8 name fits a pattern with *, ?, [a-z], [!a-z], [[:digit:]] and \, as in a shell but for '/' and '.'
 * being ordinary. */
bool dia_matches_glob(const char *pattern, const char *name);

#endif
