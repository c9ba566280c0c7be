/* A WAV file is a header and chunks, each a name, a size and a body that is padded to an even size. RIFX has its
 * numbers in the other byte order, and RF64 has the sizes of the file and of the samples in a chunk "ds64". */
#include "formats/riff.h"

#include "common/message.h"

#include <inttypes.h>

enum {
    FIRST_CHUNK = 12,
    HEAD = 8,
    BLOCK_SIZE_AT = 12,     /* In "fmt ". */
    LONGEST_TAIL = 1 << 16, /* Of the tags that follow a stream. */
    MOST_STRAY_BYTES = 16,
    SOX_PLACEHOLDER = 0x7FFFF000
};

typedef struct field {
    size_t at, width;
} field;

typedef struct wav_file {
    bytes content;
    bool is_big_endian;
    field file_size, data_size;
    size_t data, block_size;
} wav_file;

static unsigned char *byte_of(const wav_file *file, field number, size_t significance) {
    return &file->content.data[number.at + (file->is_big_endian ? number.width - 1 - significance : significance)];
}

static uint64_t get(const wav_file *file, field number) {
    uint64_t value = 0;
    for (size_t i = 0; i < number.width; i++)
        value |= (uint64_t)*byte_of(file, number, i) << 8 * i;
    return value;
}

static void set(const wav_file *file, field number, uint64_t value) {
    for (size_t i = 0; i < number.width; i++)
        *byte_of(file, number, i) = (unsigned char)(value >> 8 * i);
}

static uint64_t chunk_size(const wav_file *file, size_t at) {
    return get(file, (field){at + 4, 4});
}

static bool is_whole_chunk(const wav_file *file, size_t at) {
    bool is_named = at + HEAD <= file->content.size;
    for (size_t i = at; is_named && i < at + 4; i++)
        is_named = file->content.data[i] >= ' ' && file->content.data[i] <= '~';
    return is_named && chunk_size(file, at) <= file->content.size - at - HEAD;
}

static bool find_samples(wav_file *file) {
    bytes content = file->content;
    size_t at = FIRST_CHUNK;
    while (!has_signature(content, at, "data")) {
        if (at + HEAD > content.size || chunk_size(file, at) > content.size - at - HEAD)
            return false;
        size_t body = at + HEAD, size = (size_t)chunk_size(file, at);
        if (has_signature(content, at, "fmt ") && size >= BLOCK_SIZE_AT + 2)
            file->block_size = (size_t)get(file, (field){body + BLOCK_SIZE_AT, 2});
        if (has_signature(content, at, "ds64") && size >= 16 && has_signature(content, 0, "RF64")) {
            file->file_size = (field){body, 8};
            file->data_size = (field){body + 8, 8};
        }
        at = body + size + size % 2;
    }
    file->data = at + HEAD;
    if (!file->data_size.width)
        file->data_size = (field){at + 4, 4};
    return file->data <= content.size;
}

/* Near 2 GiB are the sizes of sox (in whole blocks), arecord (0x80000000) and GStreamer (0x7FFF0000), and
 * near the largest number is ffmpeg's. */
static bool is_placeholder(uint64_t size) {
    return (size >= 0x7FFE0000 && size <= 0x80000000) || (size >= 0xFFFE0000 && size <= UINT32_MAX) ||
           size >= INT64_MAX;
}

static bool is_streamed(const wav_file *file) {
    uint64_t size = get(file, file->data_size);
    if (size == 0)
        return !is_whole_chunk(file, file->data);
    return is_placeholder(size) &&
           (size > file->content.size - file->data || get(file, file->file_size) + HEAD != file->content.size);
}

/* Some writers put their tags after the stream. */
static size_t end_of_stream(const wav_file *file) {
    size_t end = file->content.size;
    for (size_t tail = HEAD; tail <= LONGEST_TAIL && tail <= end - file->data; tail++)
        if (has_signature(file->content, end - tail, "LIST") && chunk_size(file, end - tail) == tail - HEAD)
            return end - tail;
    return end;
}

static bool settle_stream(const wav_file *file, dia_error *error) {
    size_t size = end_of_stream(file) - file->data, spare = file->block_size ? size % file->block_size : 0;
    /* sox pads a stream too, with what in 8 bits would be a click. */
    if (file->block_size == 1 && size % 2 == 0 && get(file, file->data_size) == SOX_PLACEHOLDER)
        spare = size && file->content.data[file->data + size - 1] == 0;
    if (spare && !(spare == 1 && size % 2 == 0))
        return fail(error, "a cut-off WAV file: the stream ends within a sample");
    if (file->file_size.width == 4 && file->content.size > UINT32_MAX)
        return fail(error, "a streamed WAV file of more than 4 GiB: convert it to RF64");
    set(file, file->file_size, file->content.size - HEAD);
    set(file, file->data_size, size - spare);
    return true;
}

/* What follows the samples must be chunks, ID3 tags or padding. More samples mean that the header was never finished.
 */
static bool check_tail(const wav_file *file, size_t end, dia_error *error) {
    bytes content = file->content;
    size_t at = end, padded = end + (end - file->data) % 2;
    if (has_signature(content, end, "RIFF") || has_signature(content, padded, "RIFF"))
        return fail(error, "several WAV files in one: join their sounds, as with 'sox a.wav b.wav out.wav'");
    while (at < content.size && content.data[at] == 0)
        at++;
    if (content.size - at <= MOST_STRAY_BYTES || is_whole_chunk(file, padded) || is_whole_chunk(file, at) ||
        has_signature(content, at, "ID3") || has_signature(content, at, "TAG"))
        return true;
    return fail(error, "a damaged or unfinished WAV file: its header declares %zu bytes of samples, and %zu follow it",
                end - file->data, content.size - file->data);
}

bool settle_wav_sizes(bytes content, dia_error *error) {
    wav_file file = {content, has_signature(content, 0, "RIFX"), {4, 4}};
    if (!find_samples(&file))
        return fail(error, "a damaged WAV file, or one that is cut off before its samples");
    if (is_streamed(&file))
        return settle_stream(&file, error);
    uint64_t size = get(&file, file.data_size);
    if (size > content.size - file.data)
        return fail(error, "a cut-off WAV file: its samples take %" PRIu64 " bytes, and %zu are there", size,
                    content.size - file.data);
    return check_tail(&file, file.data + (size_t)size, error);
}
