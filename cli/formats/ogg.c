/* Vorbis and Opus in Ogg: a row of numbered pages, each with a CRC (RFC 3533). */
#include "common/message.h"
#include "formats/sound/decoder.h"
#include "formats/sound/encoder.h"
#include "formats/sound/id3.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLAGS_AT = 5,
    SERIAL_AT = 14,
    NUMBER_AT = 18,
    CRC_AT = 22,
    SEGMENTS_AT = 26,
    HEAD = 27,
    IS_FIRST = 2,
    IS_LAST = 4
};
enum { FIRST_PACKET = HEAD + 1, MOST_OGG_CHANNELS = 255, MOST_VORBIS_RATE = 192000, POLYNOMIAL = 0x04C11DB7 };

static bool is_opus(bytes head) {
    return has_signature(head, 0, "OggS") && has_signature(head, FIRST_PACKET, "OpusHead");
}

static bool is_other_ogg(bytes head) {
    return has_signature(head, 0, "OggS") && !is_opus(head);
}

/* Where Vorbis, and Opus after it, keep the speakers that WAV and FLAC have in turn. */
static const unsigned char *speaker_order(int64_t channels) {
    static const unsigned char orders[][8] = {{0, 2, 1},          {0, 1, 2, 3},          {0, 2, 1, 3, 4},
                                              {0, 2, 1, 5, 3, 4}, {0, 2, 1, 6, 5, 3, 4}, {0, 2, 1, 7, 5, 6, 3, 4}};
    return channels >= 3 && channels <= 8 ? orders[channels - 3] : NULL;
}

/* The page that starts here, or nothing if the part ends within it. */
static bytes page_at(scanner *content, span part) {
    bytes head = peek(content, part.start, HEAD + 255);
    size_t size = HEAD + (head.size >= HEAD ? head.data[SEGMENTS_AT] : 0);
    for (size_t i = HEAD, end = size; i < end && i < head.size; i++)
        size += head.data[i];
    bytes page = peek(content, part.start, size);
    return page.size == size && size <= part.end - part.start ? page : (bytes){0};
}

static uint32_t field_of(bytes page, size_t at) {
    return __builtin_bswap32(big_endian(page.data + at, 4));
}

static uint32_t crc_of(const crc_table *table, bytes page) {
    uint32_t crc = update_crc(table, 0, (bytes){page.data, CRC_AT});
    crc = update_crc(table, crc, (bytes){(unsigned char[4]){0}, 4});
    return update_crc(table, crc, bytes_from(page, SEGMENTS_AT));
}

static bool check_pages(scanner *content, span part, dia_error *error) {
    crc_table table = crc_table_for(POLYNOMIAL);
    uint32_t serial = 0, number = 0;
    bool has_ended = false;
    for (uint64_t first = part.start;
         part.start < part.end && !(has_ended && skip_zeros(content, part.start) >= part.end);) {
        bool is_first = part.start == first, has_signature = has_text_at(content, part.start, "OggS");
        bytes page = page_at(content, part);
        if (!page.size && (has_signature || part.end - part.start < HEAD))
            break;
        if (!page.size || !has_signature || crc_of(&table, page) != field_of(page, CRC_AT))
            return fail(error, "a damaged Ogg file: the page at byte %" PRIu64 " fails its checksum", part.start);
        if (!is_first && (page.data[FLAGS_AT] & IS_FIRST || field_of(page, SERIAL_AT) != serial))
            return fail(error,
                        "an Ogg file of several streams, %s: make it one, as with 'ffmpeg -i in.ogg -vn out.flac'",
                        has_ended ? "one after another" : "side by side");
        if (has_ended || (is_first ? !(page.data[FLAGS_AT] & IS_FIRST) : field_of(page, NUMBER_AT) != number + 1))
            return fail(error, "a damaged Ogg file: pages are missing before byte %" PRIu64, part.start);
        serial = field_of(page, SERIAL_AT);
        number = field_of(page, NUMBER_AT);
        has_ended = page.data[FLAGS_AT] & IS_LAST;
        part.start += page.size;
    }
    return (has_ended && skip_zeros(content, part.start) >= part.end) ||
           fail(error, "a cut-off Ogg file: its last page is missing");
}

static bool open_ogg(media *item, dia_error *error) {
    scanner content = scanner_of(item->file);
    excerpt shown = {{untagged_part(&content)}};
    bool has_opus = has_text_at(&content, FIRST_PACKET, "OpusHead");
    /* Only the first of Opus's families of many channels gives them speakers. */
    if (!has_opus || number_at(&content, FIRST_PACKET + 18, 1, false) == 1)
        shown.order = speaker_order((int64_t)number_at(&content, FIRST_PACKET + (has_opus ? 9 : 11), 1, false));
    bool ok = check_pages(&content, shown.parts[0], error) &&
              (has_opus || has_text_at(&content, FIRST_PACKET, "\1vorbis") ||
               fail(error, "an Ogg file of neither Vorbis nor Opus: convert it to FLAC")) &&
              open_sound(item, &shown, DIA_FREE, error);
    free(content.window.data);
    return ok;
}

static bool create_ogg(media *item, int subtype, int rate, dia_error *error) {
    encoding how = {SF_FORMAT_OGG | subtype, NULL, MOST_OGG_CHANNELS, rate,
                    .order = speaker_order(item->view.shape[1])};
    return create_sound(item, &how, error);
}

static bool create_vorbis(media *item, dia_error *error) {
    return create_ogg(item, SF_FORMAT_VORBIS, item->sample_rate > MOST_VORBIS_RATE ? MOST_VORBIS_RATE : 0, error);
}

static bool create_opus(media *item, dia_error *error) {
    static const int rates[] = {8000, 12000, 16000, 24000, 48000, 0};
    return create_ogg(item, SF_FORMAT_OPUS, rate_among(rates, item->sample_rate), error);
}

static void set_field(bytes page, size_t at, uint32_t value) {
    for (size_t i = 0; i < 4; i++)
        page.data[at + i] = (unsigned char)(value >> 8 * i);
}

/* libsndfile draws the stream's serial number from the clock. One from the content gives equal sounds equal files. */
static bool finish_ogg(media *item, dia_error *error) {
    FILE *stream = item->file->stream;
    if (!finish_sound(item, error))
        return false;
    fseeko(stream, 0, SEEK_END);
    scanner content = {fileno(stream), (uint64_t)ftello(stream)};
    crc_table table = crc_table_for(POLYNOMIAL);
    uint32_t serial = 0;
    bool ok = true;
    bytes page;
    for (span rest = {0, content.size}; (page = page_at(&content, rest)).size; rest.start += page.size)
        serial = update_crc(&table, serial, bytes_from(page, SEGMENTS_AT));
    for (span rest = {0, content.size}; ok && (page = page_at(&content, rest)).size; rest.start += page.size) {
        set_field(page, SERIAL_AT, serial >> 1);
        set_field(page, CRC_AT, crc_of(&table, page));
        ok = write_part(content.descriptor, page.data, HEAD, rest.start) == HEAD;
    }
    free(content.window.data);
    return ok || fail(error, "its pages could not be numbered");
}

static const file_format vorbis_format = {"Ogg",
                                          {"ogg", "oga"},
                                          MEDIA_SOUND,
                                          .recognizes = is_other_ogg,
                                          .open = open_ogg,
                                          .read_box = read_sound_box,
                                          .create = create_vorbis,
                                          .write_box = write_sound_box,
                                          .finish_writing = finish_ogg,
                                          .close = close_sound};
REGISTER_FORMAT(vorbis_format)

static const file_format opus_format = {"Opus",
                                        {"opus"},
                                        MEDIA_SOUND,
                                        .recognizes = is_opus,
                                        .open = open_ogg,
                                        .read_box = read_sound_box,
                                        .create = create_opus,
                                        .write_box = write_sound_box,
                                        .finish_writing = finish_ogg,
                                        .close = close_sound};
REGISTER_FORMAT(opus_format)
