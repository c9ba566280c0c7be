#include "common/text.h"

#include "common/message.h"

#include <string.h>

#define DIGITS "0123456789"

char *copy_text(const char *text, size_t length) {
    return format_text("%.*s", (int)strnlen(text, length), text);
}

uint32_t decode_character(const char *text, size_t *length) {
    static const uint32_t LEAST[] = {0, 0x80, 0x800, 0x10000};
    uint32_t code = (unsigned char)*text;
    size_t more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
    *length = 1;
    if (!more || code >= 0xF8)
        return code < 0x80 ? code : 0;
    code &= 0x3Fu >> more;
    for (size_t i = 1; i <= more; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    if (code < LEAST[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        return 0;
    *length += more;
    return code;
}

int compare_naturally(const char *first, const char *second) {
    size_t same = 0, number = 0; /* The digits that end the common start begin at `number`. */
    for (; first[same] && first[same] == second[same]; same++)
        number = strchr(DIGITS, first[same]) ? number : same + 1;
    int order = (unsigned char)first[same] - (unsigned char)second[same];
    size_t a = strspn(first + same, DIGITS), b = strspn(second + same, DIGITS);
    bool are_whole = first[number] != '0' && second[number] != '0' && (number < same || (a && b));
    if (are_whole && a != b)
        return a < b ? -1 : 1;
    /* Of two fractions that are so far only zeros, one that goes on is the less. */
    if (number < same && strspn(first + number, "0") >= same - number && !a != !b)
        return a ? -1 : 1;
    return order;
}
