#include "formats/sound/scan.h"

#include "common/message.h"
#include "formats/sound/notes.h"
#include "os/os.h"

#include <stdlib.h>

bytes peek(scanner *file, uint64_t at, uint64_t count) {
    if (!file->window.data)
        file->window.data = checked(malloc(LONGEST_PEEK));
    if (at >= file->size)
        return (bytes){file->window.data, 0};
    count = count < LONGEST_PEEK ? count : LONGEST_PEEK;
    count = count < file->size - at ? count : file->size - at;
    if (at < file->window_start || at + count > file->window_start + file->window.size) {
        int64_t size = read_part(file->descriptor, file->window.data, LONGEST_PEEK, at);
        file->window_start = at;
        file->window.size = size > 0 ? (size_t)size : 0;
        /* What cannot be read is missing, so that no loop waits for it. */
        if (file->window.size < count) {
            count = file->window.size;
            file->size = at + count;
        }
    }
    return (bytes){file->window.data + (at - file->window_start), (size_t)count};
}

bool has_text_at(scanner *file, uint64_t at, const char *text) {
    return has_signature(peek(file, at, 16), 0, text);
}

uint64_t number_at(scanner *file, uint64_t at, int width, bool is_big_endian) {
    bytes found = peek(file, at, (uint64_t)width);
    uint64_t value = 0;
    for (size_t i = 0; i < found.size; i++)
        value |= (uint64_t)found.data[i] << 8 * (is_big_endian ? (size_t)width - 1 - i : i);
    return value;
}

uint64_t skip_zeros(scanner *file, uint64_t at) {
    for (bytes block; (block = peek(file, at, 1 << 12)).size;)
        for (size_t i = 0; i < block.size; i++, at++)
            if (block.data[i])
                return at;
    return file->size;
}

void carry(scanner *file, span part, bytes *carried) {
    if (part.end - part.start > MOST_CARRIED_BYTES - carried->size)
        return;
    for (bytes block; (block = peek(file, part.start, part.end - part.start)).size; part.start += block.size)
        append_bytes(carried, block.data, block.size);
}

crc_table crc_table_for(uint32_t polynomial) {
    crc_table table;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte << 24;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc >> 31 ? polynomial : 0);
        table.of_byte[byte] = crc;
    }
    return table;
}

uint32_t update_crc(const crc_table *table, uint32_t crc, bytes more) {
    for (size_t i = 0; i < more.size; i++)
        crc = crc << 8 ^ table->of_byte[crc >> 24 ^ more.data[i]];
    return crc;
}
