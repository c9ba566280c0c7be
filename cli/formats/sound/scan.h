#ifndef CLI_FORMATS_SOUND_SCAN_H
#define CLI_FORMATS_SOUND_SCAN_H

/* Looking through a file of any size, to check that it is whole. */

#include "formats/format.h"

enum { LONGEST_PEEK = 1 << 17 };

typedef struct span {
    uint64_t start, end;
} span;

/* Start with the first two fields, and end with free() of `window.data`. */
typedef struct scanner {
    int descriptor;
    uint64_t size;
    uint64_t window_start;
    bytes window;
} scanner;

static inline scanner scanner_of(const media_file *file) {
    return (scanner){fileno(file->stream), file->size};
}

/* So many bytes, up to LONGEST_PEEK, or as many as the file has. They are valid until the next call. */
bytes peek(scanner *file, uint64_t at, uint64_t count);

bool has_text_at(scanner *file, uint64_t at, const char *text);

/* Of up to 8 bytes. Those past the end are zero. */
uint64_t number_at(scanner *file, uint64_t at, int width, bool is_big_endian);

/* The first position from `at` on that does not hold zero, or the size. */
uint64_t skip_zeros(scanner *file, uint64_t at);

/* Appends a part of the file, unless the whole would be more than notes may carry. */
void carry(scanner *file, span part, bytes *carried);

/* A CRC whose bits run from the highest, as in FLAC and Ogg. A narrower polynomial lies in the high bits. */
typedef struct crc_table {
    uint32_t of_byte[256];
} crc_table;

crc_table crc_table_for(uint32_t polynomial);
uint32_t update_crc(const crc_table *table, uint32_t crc, bytes more);

#endif
