#include "base/text.h"

#include "base/integers.h"

#include <ctype.h>
#include <string.h>

char *dia_put_text(char *to, const char *text) {
    size_t length = strlen(text);
    return (char *)memcpy(to, text, length + 1) + length;
}

/* The bytes of one character as a number, which sorts as the character does. */
static uint32_t take_character(const char **text) {
    uint32_t bytes = (unsigned char)*(*text)++;
    while (bytes >= 0xC0 && bytes < 1 << 24 && (**text & 0xC0) == 0x80)
        bytes = bytes << 8 | (unsigned char)*(*text)++;
    return bytes;
}

static uint32_t take_literal(const char **pattern) {
    *pattern += **pattern == '\\' && (*pattern)[1];
    return take_character(pattern);
}

/* Takes a class such as [:digit:], if one is there. */
static bool take_class(const char **pattern, uint32_t character, bool *is_member) {
    static const struct {
        char name[11];
        int (*test)(int);
    } CLASSES[] = {{"[:alnum:]", isalnum}, {"[:alpha:]", isalpha}, {"[:blank:]", isblank}, {"[:cntrl:]", iscntrl},
                   {"[:digit:]", isdigit}, {"[:graph:]", isgraph}, {"[:lower:]", islower}, {"[:print:]", isprint},
                   {"[:punct:]", ispunct}, {"[:space:]", isspace}, {"[:upper:]", isupper}, {"[:xdigit:]", isxdigit}};
    for (int i = 0; i < DIA_COUNT_OF(CLASSES); i++)
        if (!strncmp(*pattern, CLASSES[i].name, strlen(CLASSES[i].name))) {
            *pattern += strlen(CLASSES[i].name);
            *is_member |= character < 0x80 && CLASSES[i].test((int)character);
            return true;
        }
    return false;
}

/* Takes the part of the pattern that stands for one character. A bracket that is never closed stands for itself. */
static bool take_match(const char **pattern, uint32_t character) {
    if (**pattern == '[') {
        bool is_negated = (*pattern)[1] == '!' || (*pattern)[1] == '^', is_member = false;
        const char *first = *pattern + 1 + is_negated, *next = first;
        while (*next && (*next != ']' || next == first)) {
            if (take_class(&next, character, &is_member))
                continue;
            uint32_t low = take_literal(&next), high = low;
            if (next[0] == '-' && next[1] && next[1] != ']') {
                next++;
                high = take_literal(&next);
            }
            is_member |= low <= character && character <= high;
        }
        if (*next) {
            *pattern = next + 1;
            return is_member != is_negated;
        }
    }
    bool is_any = **pattern == '?';
    return take_literal(pattern) == character || is_any;
}

/* After a mismatch the last star takes one character more. Earlier stars need never change. */
bool dia_matches_glob(const char *pattern, const char *name) {
    const char *after_star = NULL, *starred_end = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            starred_end = name;
        } else if (!*pattern || !take_match(&pattern, take_character(&name))) {
            if (!after_star)
                return false;
            take_character(&starred_end);
            pattern = after_star;
            name = starred_end;
        }
    }
    return !pattern[strspn(pattern, "*")];
}
