/* A directory is a count, and for each tag its number, type, count, and its value or the offset of that. BigTIFF's
 * counts and offsets have eight bytes. */
#include "formats/tiff/directory.h"

#include "common/message.h"
#include "formats/core/raw.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TAGS = 1024, MOST_DIRECTORY_BYTES = 1 << 24 };

static uint64_t number_in(const tiff_file *self, const unsigned char *data, size_t size) {
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | data[TIFFIsBigEndian(self->handle) ? i : size - 1 - i];
    return number;
}

void swap_tag(const raw_tag *tag) {
    bool is_ratio = tag->type == TIFF_RATIONAL || tag->type == TIFF_SRATIONAL;
    swap_bytes(tag->value.data, tag->value.size, is_ratio ? 4 : (size_t)TIFFDataWidth(tag->type));
}

directory read_directory(tiff_file *self, uint64_t offset, bool (*is_wanted)(uint16_t number)) {
    size_t word = TIFFIsBigTIFF(self->handle) ? 8 : 4, head = word == 8 ? 8 : 2, room = MOST_DIRECTORY_BYTES;
    unsigned char entry[20];
    uint64_t count = read_tiff_bytes(self, offset, entry, head) ? number_in(self, entry, head) : 0;
    directory found = {checked(calloc(MOST_TAGS, sizeof(raw_tag)))};
    for (uint64_t i = 0;
         i < count && i < MOST_TAGS && read_tiff_bytes(self, offset + head + i * (4 + 2 * word), entry, 4 + 2 * word);
         i++) {
        raw_tag tag = {(uint16_t)number_in(self, entry, 2), (uint16_t)number_in(self, entry + 2, 2)};
        uint64_t values = number_in(self, entry + 4, word);
        size_t width = tag.type <= TIFF_DOUBLE ? (size_t)TIFFDataWidth(tag.type) : 0;
        if ((is_wanted && !is_wanted(tag.number)) || !tag.type || !width || !values || values > room / width)
            continue;
        tag.count = (uint32_t)values;
        tag.value = (bytes){checked(calloc(tag.count * width + 1, 1)), tag.count * width};
        room -= tag.value.size;
        if (tag.value.size <= word)
            memcpy(tag.value.data, entry + 4 + word, tag.value.size);
        else
            read_tiff_bytes(self, number_in(self, entry + 4 + word, word), tag.value.data, tag.value.size);
        if (TIFFIsByteSwapped(self->handle))
            swap_tag(&tag);
        found.tags[found.count++] = tag;
    }
    return found;
}

void directory_free(directory *tags) {
    for (size_t i = 0; i < tags->count; i++)
        free(tags->tags[i].value.data);
    free(tags->tags);
}

const raw_tag *find_tag(const directory *tags, uint16_t number, TIFFDataType type) {
    for (size_t i = 0; i < tags->count; i++)
        if (tags->tags[i].number == number && tags->tags[i].type == type)
            return &tags->tags[i];
    return NULL;
}

/* Files are written in this machine's byte order. */
static void append_number(bytes *content, uint64_t number, size_t size) {
    append_bytes(content, (char *)&number + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof number - size : 0), size);
}

uint64_t append_directory(tiff_file *self, const directory *tags) {
    size_t word = TIFFIsBigTIFF(self->handle) ? 8 : 4, head = word == 8 ? 8 : 2;
    uint64_t offset = (TIFFGetSizeProc(self->handle)(self) + 1) / 2 * 2;
    uint64_t values_offset = offset + head + tags->count * (4 + 2 * word) + word;
    bytes entries = {0}, values = {0};
    append_number(&entries, tags->count, head);
    for (const raw_tag *tag = tags->tags; tag < tags->tags + tags->count; tag++) {
        append_number(&entries, tag->number, 2);
        append_number(&entries, tag->type, 2);
        append_number(&entries, tag->count, word);
        bool is_inline = tag->value.size <= word;
        if (!is_inline)
            append_number(&entries, values_offset + values.size, word);
        append_bytes(is_inline ? &entries : &values, tag->value.data, tag->value.size);
        append_number(is_inline ? &entries : &values, 0, is_inline ? word - tag->value.size : tag->value.size % 2);
    }
    append_number(&entries, 0, word);
    append_bytes(&entries, values.data, values.size);
    self->position = offset;
    TIFFGetWriteProc(self->handle)(self, entries.data, (tmsize_t)entries.size);
    free(entries.data);
    free(values.data);
    return offset;
}
