#ifndef DIA_BASE_UTF8_H
#define DIA_BASE_UTF8_H

#include <stdint.h>

/* Writes a code point, and returns where it ends. */
static inline char *dia_put_utf8(char *to, uint32_t code) {
    int more = (code > 0x7f) + (code > 0x7ff) + (code > 0xffff);
    *to++ = (char)(more ? 0xff80u >> more | code >> 6 * more : code);
    while (more--)
        *to++ = (char)(0x80 | (code >> 6 * more & 63));
    return to;
}

#endif
