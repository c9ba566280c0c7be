#include "formats/sound/id3.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>

enum { HEAD = 10, HAS_FOOTER = 0x10, APE_FOOTER = 32, LYRICS_FOOTER = 15, MOST_TAGS = 64, UTF8 = 3 };

/* A header and a footer have the same layout. Sizes have 7 bits to a byte. */
static uint64_t size_told_at(scanner *file, uint64_t at, const char *signature) {
    bytes head = peek(file, at, HEAD);
    if (head.size < HEAD || !has_signature(head, 0, signature) || big_endian(head.data + 6, 4) & 0x80808080)
        return 0;
    uint64_t size = 0;
    for (int i = 6; i < HEAD; i++)
        size = size << 7 | head.data[i];
    return HEAD + size + (head.data[3] >= 4 && head.data[5] & HAS_FOOTER ? HEAD : 0);
}

uint64_t id3_size_at(scanner *file, uint64_t at) {
    return size_told_at(file, at, "ID3");
}

static uint64_t lyrics_size(scanner *file, uint64_t end) {
    bytes digits = peek(file, end - LYRICS_FOOTER, 6);
    uint64_t size = 0;
    for (size_t i = 0; i < digits.size; i++)
        size = 10 * size + (digits.data[i] & 15);
    return size + LYRICS_FOOTER;
}

/* The size of the tag that ends a part, or 0. */
static uint64_t size_of_last_tag(scanner *file, span part) {
    uint64_t end = part.end, room = end - part.start;
    if (room < APE_FOOTER)
        return 0;
    if (has_text_at(file, end - APE_FOOTER, "APETAGEX"))
        return number_at(file, end - 20, 4, false) + (number_at(file, end - 12, 4, false) >> 31 ? APE_FOOTER : 0);
    if (has_text_at(file, end - 9, "LYRICS200"))
        return lyrics_size(file, end);
    if (room >= ID3V1_SIZE && has_text_at(file, end - ID3V1_SIZE, "TAG"))
        return ID3V1_SIZE;
    return size_told_at(file, end - HEAD, "3DI");
}

span untagged_part(scanner *file) {
    span part = {0, file->size};
    uint64_t size;
    for (int i = 0; i < MOST_TAGS && (size = id3_size_at(file, part.start)); i++)
        part.start = skip_zeros(file, part.start + size);
    for (int i = 0; i < MOST_TAGS && (size = size_of_last_tag(file, part)) && size <= part.end - part.start; i++)
        part.end -= size;
    return part;
}

static void append_size(bytes *tag, size_t size) {
    append_bytes(tag, (unsigned char[]){size >> 21 & 127, size >> 14 & 127, size >> 7 & 127, size & 127}, 4);
}

bytes make_id3(const sound_notes *notes) {
    static const char *const names[SF_STR_LAST + 1] = {
        [SF_STR_TITLE] = "TIT2",  [SF_STR_COPYRIGHT] = "TCOP", [SF_STR_SOFTWARE] = "TSSE",
        [SF_STR_ARTIST] = "TPE1", [SF_STR_COMMENT] = "COMM",   [SF_STR_DATE] = "TDRC",
        [SF_STR_ALBUM] = "TALB",  [SF_STR_LICENSE] = "TXXX",   [SF_STR_TRACKNUMBER] = "TRCK",
        [SF_STR_GENRE] = "TCON"};
    bytes frames = {0}, tag = {0};
    for (int kind = SF_STR_FIRST; notes && kind <= SF_STR_LAST; kind++) {
        if (!names[kind] || !notes->tags[kind] || strlen(notes->tags[kind]) > MOST_CARRIED_BYTES / 32)
            continue;
        /* A comment has a language and an empty description, and a user's text has a name. */
        const char *lead = kind == SF_STR_COMMENT ? "XXX" : kind == SF_STR_LICENSE ? "LICENSE" : NULL;
        size_t lead_size = lead ? strlen(lead) + 1 : 0;
        char *text = tag_as_utf8(notes->tags[kind]);
        append_bytes(&frames, names[kind], 4);
        append_size(&frames, 1 + lead_size + strlen(text));
        append_bytes(&frames, (unsigned char[]){0, 0, UTF8}, 3);
        append_bytes(&frames, lead ? lead : "", lead_size);
        append_bytes(&frames, text, strlen(text));
        free(text);
    }
    if (frames.size) {
        append_bytes(&tag, "ID3\4\0", 6);
        append_size(&tag, frames.size);
        append_bytes(&tag, frames.data, frames.size);
    }
    free(frames.data);
    return tag;
}
