#ifndef CLI_COMMON_SPELLING_H
#define CLI_COMMON_SPELLING_H

#include <diabolo/base.h>

typedef struct spelled {
    char text[2 * sizeof(dia_error)];
} spelled;

/* A message of the library with the command's options for C's: `out_scale = 1, bgr = true` becomes
 * --out-scale 1 --bgr. Other text between backquotes, as in a file's name, stays. */
spelled respelled(const char *message);

#endif
