/* The frames of ISO 11172-3 and 13818-3. The first may hold, in the place of sound, a Xing header that counts the
 * others, and after it LAME's, with their CRC. */
#include "formats/sound/mpeg.h"

#include "common/message.h"
#include "formats/sound/id3.h"

#include <inttypes.h>
#include <string.h>

enum { HEAD = 4, MOST_BIG_VALUES = 288, LAME_SIZE = 36, LAME_CRC_AT = 32 };
/* A step of gain is 1.5 dB. */
enum { GAIN_AT = 21, MOST_GAIN_STEPS = 16, LONGEST_SIDE = 32, LONGEST_FRAME = 1441 };
enum { HAS_COUNT = 1, HAS_SIZE = 2, HAS_TABLE = 4, HAS_QUALITY = 8 };

typedef struct frame {
    uint32_t kind; /* What all of a sound's have in common: version, layer, rate, and whether they are mono. */
    size_t size;   /* 0 if the header is none. */
    int samples, layer, channels;
    bool is_first_version;
    size_t side_at, side_size; /* Layer III's side information. */
} frame;

static frame frame_of(bytes head) {
    static const short kilobits[][15] = {{0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448},
                                         {0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384},
                                         {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
                                         {0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256},
                                         {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}};
    static const int rates[] = {44100, 48000, 32000};
    uint32_t bits = head.size >= HEAD ? big_endian(head.data, HEAD) : 0;
    uint32_t version = bits >> 19 & 3, speed = bits >> 12 & 15, rate = bits >> 10 & 3;
    frame found = {.layer = 4 - (int)(bits >> 17 & 3), (bits >> 6 & 3) == 3 ? 1 : 2, version == 3};
    if (bits >> 21 != 0x7FF || version == 1 || found.layer == 4 || speed == 0 || speed == 15 || rate == 3)
        return (frame){0};
    found.kind = (bits & 0xFFFE0C00) | (uint32_t)found.channels;
    found.samples = found.layer == 1 ? 384 : found.layer == 3 && !found.is_first_version ? 576 : 1152;
    int slot = found.layer == 1 ? 4 : 1, hertz = rates[rate] >> (version == 3 ? 0 : version == 2 ? 1 : 2);
    int per_second = 125 * kilobits[found.is_first_version ? found.layer - 1 : found.layer == 1 ? 3 : 4][speed];
    found.size = (size_t)slot * (size_t)(found.samples / slot * per_second / hertz + (int)(bits >> 9 & 1));
    found.side_at = bits >> 16 & 1 ? HEAD : HEAD + 2;
    found.side_size = found.channels == 1 ? (found.is_first_version ? 17 : 9) : found.is_first_version ? 32 : 17;
    return found;
}

bool begins_with_mpeg_frame(bytes head) {
    frame first = frame_of(head);
    return first.size && (first.size + HEAD > head.size || frame_of(bytes_from(head, first.size)).kind == first.kind);
}

static size_t bits_at(bytes data, size_t at, int count) {
    size_t value = 0;
    for (int i = 0; i < count; i++, at++)
        value = value << 1 | (at / 8 < data.size ? data.data[at / 8] >> (7 - at % 8) & 1U : 0);
    return value;
}

/* A frame has a granule of side information for each channel, and in the first version two. */
static int count_granules(const frame *head) {
    return (head->is_first_version ? 2 : 1) * head->channels;
}

/* In bits, from the start of the side information. */
static size_t granule_at(const frame *head, int index) {
    return (size_t)(head->is_first_version ? (head->channels == 1 ? 18 : 20) + 59 * index
                                           : 8 + head->channels + 63 * index);
}

/* A frame's granules must fit in it and the bytes that it borrows from those before. */
static bool has_sound_sides(const frame *head, bytes whole) {
    bool is_first = head->is_first_version;
    bytes side = bytes_from(whole, head->side_at);
    size_t room = 8 * (bits_at(side, 0, is_first ? 9 : 8) + bytes_from(side, head->side_size).size), used = 0;
    for (int i = 0; i < count_granules(head); i++) {
        size_t at = granule_at(head, i);
        used += bits_at(side, at, 12);
        if (bits_at(side, at + 12, 9) > MOST_BIG_VALUES)
            return false;
    }
    return used <= room;
}

typedef struct declaration {
    bool is_there;
    uint32_t frames, size, crc; /* Each 0 if it is not stated. */
} declaration;

static uint32_t number_in(bytes data, size_t at, int width) {
    return at + (size_t)width <= data.size ? big_endian(data.data + at, width) : 0;
}

static declaration read_declaration(const frame *head, bytes whole) {
    size_t at = HEAD + head->side_size;
    if (has_signature(whole, HEAD + 32, "VBRI"))
        return (declaration){.size = number_in(whole, HEAD + 42, 4), .frames = number_in(whole, HEAD + 46, 4)};
    if (!has_signature(whole, at, "Xing") && !has_signature(whole, at, "Info"))
        return (declaration){0};
    uint32_t flags = number_in(whole, at + 4, 4);
    declaration found = {true, flags & HAS_COUNT ? number_in(whole, at + 8, 4) : 0};
    at += flags & HAS_COUNT ? 12 : 8;
    found.size = flags & HAS_SIZE ? number_in(whole, at, 4) : 0;
    at += (flags & HAS_SIZE ? 4 : 0) + (flags & HAS_TABLE ? 100 : 0) + (flags & HAS_QUALITY ? 4 : 0);
    /* Only the CRCs of these writers are known to be right. */
    if (has_signature(whole, at, "LAME3.100") || has_signature(whole, at, "LAME3.99") ||
        has_signature(whole, at, "Lav"))
        found.crc = number_in(whole, at + LAME_CRC_AT, 2);
    return found;
}

/* CRC-16 with its bits from the lowest, in the form that needs no table. */
static uint32_t update_lame_crc(uint32_t crc, bytes more) {
    for (size_t i = 0; i < more.size; i++) {
        uint32_t byte = (crc ^ more.data[i]) & 0xFF;
        crc = crc >> 8 ^ byte << 6 ^ byte << 7 ^ (__builtin_parity(byte) ? 0xC001 : 0);
    }
    return crc;
}

/* The product of two such CRCs as polynomials, of which 0x8000 is 1. */
static uint32_t multiply_crcs(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a & 0xFFFF; a <<= 1, b = b >> 1 ^ (b & 1 ? 0xA001 : 0))
        product ^= a & 0x8000 ? b : 0;
    return product;
}

/* Takes `steps` from each granule's gain, but for one of 0, which is silence and stays so. */
static void lower_gains(const frame *head, unsigned char *side, int steps) {
    for (int i = 0; i < count_granules(head); i++) {
        size_t at = granule_at(head, i) + GAIN_AT, gain = bits_at((bytes){side, head->side_size}, at, 8);
        size_t change = (gain ? (gain ^ (gain - (size_t)steps)) & 0xFF : 0) << (8 - at % 8);
        side[at / 8] ^= (unsigned char)(change >> 8);
        side[at / 8 + 1] ^= (unsigned char)change;
    }
}

/* Programs change the loudness without decoding, by adding one number to every gain, and leave the CRC as it was. So
 * this finds the CRC that each such number would have had before. */
static bool matches_at_another_gain(scanner *content, span frames, uint32_t declared) {
    static const unsigned char zeros[LONGEST_FRAME];
    uint32_t crcs[2 * MOST_GAIN_STEPS + 1] = {0};
    for (frame next; frames.start < frames.end; frames.start += next.size) {
        next = frame_of(peek(content, frames.start, HEAD));
        bytes whole = peek(content, frames.start, next.size);
        size_t lead = next.side_at + next.side_size;
        if (next.layer != 3 || whole.size < lead || whole.size > sizeof zeros)
            return false;
        /* A CRC is linear, so the rest of the frame is worked out once for them all. */
        uint32_t rest = update_lame_crc(0, bytes_from(whole, lead));
        uint32_t shift = update_lame_crc(0x8000, (bytes){(unsigned char *)zeros, whole.size - lead});
        for (size_t i = 0; i < COUNT_OF(crcs); i++) {
            unsigned char former[HEAD + 2 + LONGEST_SIDE];
            lower_gains(&next, (unsigned char *)memcpy(former, whole.data, lead) + next.side_at,
                        (int)i - MOST_GAIN_STEPS);
            crcs[i] = multiply_crcs(update_lame_crc(crcs[i], (bytes){former, lead}), shift) ^ rest;
        }
    }
    for (size_t i = 0; i < COUNT_OF(crcs); i++)
        if (crcs[i] == declared)
            return true;
    return false;
}

/* MP3Gain can also change one channel, or a gain that has no room left, and mostly says so in a tag. */
static bool has_gain_tag(scanner *content, span part) {
    const uint64_t places[] = {0, part.end};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        bytes tags = peek(content, places[i], places[i] ? LONGEST_PEEK : part.start);
        if (contains_text(tags, "MP3GAIN_") || contains_text(tags, "mp3gain_"))
            return true;
    }
    return false;
}

static bool fail_joined(dia_error *error) {
    return fail(error, "several MP3 files in one: join their sounds, as with 'ffmpeg -i in.mp3 out.flac'");
}

static bool check_declaration(declaration declared, uint64_t frames, uint64_t size, dia_error *error) {
    /* Some writers count the header's own frame. */
    if (declared.frames > frames + (declared.size == size || !declared.size))
        return fail(error, "a cut-off MP3 file: it declares %" PRIu32 " frames, and %" PRIu64 " are there",
                    declared.frames, frames);
    return !declared.frames || frames <= declared.frames + UINT64_C(1) || fail_joined(error);
}

bool check_mpeg_frames(scanner *content, span *part, int64_t *samples, dia_error *error) {
    frame first = frame_of(peek(content, part->start, HEAD));
    declaration declared = read_declaration(&first, peek(content, part->start, first.size));
    uint64_t at = part->start, frames = 0;
    uint32_t crc = 0;
    for (frame next; at < part->end; at += next.size) {
        next = frame_of(peek(content, at, HEAD));
        if (!next.size && at > part->start && skip_zeros(content, at) >= part->end)
            break;
        if (has_text_at(content, at, "ID3") || has_text_at(content, at, "TAG"))
            return fail_joined(error);
        bytes whole = peek(content, at, next.size);
        if (part->end - at < HEAD || (next.kind == first.kind && next.size > part->end - at))
            return fail(error, "a cut-off MP3 file: it ends within a frame");
        bool is_sound = !declared.is_there || at > part->start;
        if (!next.size || next.kind != first.kind || (is_sound && next.layer == 3 && !has_sound_sides(&next, whole)))
            return fail(error, "a damaged MP3 file: no frame of its sound is at byte %" PRIu64, at);
        frames += is_sound;
        crc = is_sound && declared.crc ? update_lame_crc(crc, whole) : crc;
    }
    *samples = (int64_t)frames * first.samples;
    span all = *part;
    /* mpg123 would wait for the frame that a header counts too many. */
    *part = (span){all.start + (declared.is_there && declared.frames != frames ? first.size : 0), at};
    if (!frames)
        return fail(error, "a cut-off MP3 file: it ends before its samples");
    return check_declaration(declared, frames, at - all.start, error) &&
           (crc == declared.crc || has_gain_tag(content, all) ||
            matches_at_another_gain(content, (span){all.start + first.size, at}, declared.crc) ||
            fail(error, "a damaged MP3 file: its checksum does not match. If a program has edited its frames, "
                        "renew that with 'ffmpeg -i in.mp3 -c copy out.mp3'"));
}
