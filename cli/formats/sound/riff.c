/* A WAV file is a header and chunks, each a name, a size and a body that is padded to an even size. RIFX has its
 * numbers in the other byte order, and RF64 has the sizes of the file and of the samples in a chunk "ds64". */
#include "formats/sound/riff.h"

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
    uint64_t at;
    int width;
} field;

typedef struct wav_file {
    scanner *content;
    bool is_big_endian;
    field file_size, data_size;
    uint64_t data, block_size;
} wav_file;

static uint64_t get(const wav_file *file, field number) {
    return number_at(file->content, number.at, number.width, file->is_big_endian);
}

static struct patch patch_of(const wav_file *file, field number, uint64_t value) {
    struct patch patch = {number.at, number.width};
    for (int i = 0; i < number.width; i++)
        patch.data[file->is_big_endian ? number.width - 1 - i : i] = (unsigned char)(value >> 8 * i);
    return patch;
}

static uint64_t chunk_size(const wav_file *file, uint64_t at) {
    return get(file, (field){at + 4, 4});
}

static bool is_whole_chunk(const wav_file *file, uint64_t at) {
    bytes head = peek(file->content, at, HEAD);
    bool is_named = head.size == HEAD;
    for (size_t i = 0; is_named && i < 4; i++)
        is_named = head.data[i] >= ' ' && head.data[i] <= '~';
    return is_named && chunk_size(file, at) <= file->content->size - at - HEAD;
}

static bool find_samples(wav_file *file) {
    scanner *content = file->content;
    uint64_t at = FIRST_CHUNK;
    while (!has_text_at(content, at, "data")) {
        uint64_t body = at + HEAD, size = chunk_size(file, at);
        if (body > content->size || size > content->size - body || !number_at(content, at, 4, false))
            return false;
        if (has_text_at(content, at, "fmt ") && size >= BLOCK_SIZE_AT + 2)
            file->block_size = get(file, (field){body + BLOCK_SIZE_AT, 2});
        if (has_text_at(content, at, "ds64") && size >= 16 && has_text_at(content, 0, "RF64")) {
            file->file_size = (field){body, 8};
            file->data_size = (field){body + 8, 8};
        }
        at = body + size + size % 2;
    }
    file->data = at + HEAD;
    if (!file->data_size.width)
        file->data_size = (field){at + 4, 4};
    return file->data <= content->size;
}

/* Near 2 GiB are the sizes of sox (in whole blocks), arecord (0x80000000) and GStreamer (0x7FFF0000), and
 * near the largest number is ffmpeg's. */
static bool is_placeholder(uint64_t size) {
    return (size >= 0x7FFE0000 && size <= 0x80000000) || (size >= 0xFFFE0000 && size <= UINT32_MAX) ||
           size >= INT64_MAX;
}

static bool is_streamed(const wav_file *file) {
    uint64_t size = get(file, file->data_size), whole = file->content->size;
    if (size == 0)
        return !is_whole_chunk(file, file->data);
    return is_placeholder(size) && (size > whole - file->data || get(file, file->file_size) + HEAD != whole);
}

/* Some writers put their tags after the stream. */
static uint64_t end_of_stream(const wav_file *file) {
    uint64_t end = file->content->size, found = end;
    for (uint64_t at = end - file->data > LONGEST_TAIL ? end - LONGEST_TAIL : file->data; at + HEAD <= end; at++)
        if (has_text_at(file->content, at, "LIST") && chunk_size(file, at) == end - at - HEAD)
            found = at;
    return found;
}

static bool settle_stream(const wav_file *file, wav_layout *layout, dia_error *error) {
    uint64_t size = end_of_stream(file) - file->data, spare = file->block_size ? size % file->block_size : 0;
    /* sox pads a stream too, with what in 8 bits would be a click. */
    if (file->block_size == 1 && size % 2 == 0 && get(file, file->data_size) == SOX_PLACEHOLDER)
        spare = size && get(file, (field){file->data + size - 1, 1}) == 0;
    if (spare && !(spare == 1 && size % 2 == 0))
        return fail(error, "a cut-off WAV file: the stream ends within a sample");
    size -= spare;
    layout->samples = (span){file->data, file->data + size};
    layout->is_too_long = file->file_size.width == 4 && file->content->size > UINT32_MAX;
    if (layout->is_too_long) {
        size = 2 * file->block_size;
        layout->shown.parts[0].end = file->data + size;
    }
    layout->shown.patches[0] = patch_of(file, file->file_size, layout->shown.parts[0].end - HEAD);
    layout->shown.patches[1] = patch_of(file, file->data_size, size);
    return true;
}

/* What follows the samples must be chunks, ID3 tags or padding. More samples mean that the header was never finished.
 */
static bool check_tail(const wav_file *file, uint64_t end, dia_error *error) {
    scanner *content = file->content;
    uint64_t padded = end + (end - file->data) % 2;
    if (has_text_at(content, end, "RIFF") || has_text_at(content, padded, "RIFF"))
        return fail(error, "several WAV files in one: join their sounds, as with 'sox a.wav b.wav out.wav'");
    uint64_t at = skip_zeros(content, end);
    if (content->size - at <= MOST_STRAY_BYTES || is_whole_chunk(file, padded) || is_whole_chunk(file, at) ||
        has_text_at(content, at, "ID3") || has_text_at(content, at, "TAG"))
        return true;
    return fail(error,
                "a damaged or unfinished WAV file: its header declares %" PRIu64 " bytes of samples, and %" PRIu64
                " follow it",
                end - file->data, content->size - file->data);
}

bool find_wav_layout(scanner *content, wav_layout *layout, dia_error *error) {
    wav_file file = {content, has_text_at(content, 0, "RIFX"), {4, 4}};
    *layout = (wav_layout){.is_big_endian = file.is_big_endian, .shown = {{{0, content->size}}}};
    if (!find_samples(&file))
        return fail(error, "a damaged WAV file, or one that is cut off before its samples");
    if (is_streamed(&file))
        return settle_stream(&file, layout, error);
    uint64_t size = get(&file, file.data_size);
    if (size > content->size - file.data)
        return fail(error, "a cut-off WAV file: its samples take %" PRIu64 " bytes, and %" PRIu64 " are there", size,
                    content->size - file.data);
    layout->samples = (span){file.data, file.data + size};
    return check_tail(&file, file.data + size, error);
}
