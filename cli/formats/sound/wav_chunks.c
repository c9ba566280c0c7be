/* The chunks that libsndfile would drop or rewrite. Their layouts are those of RIFF 1.0 and EBU Tech 3285. */
#include "formats/sound/wav_chunks.h"

#include "common/message.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Offsets count from a chunk's name. */
enum {
    FIRST_CHUNK = 12,
    HEAD = 8,
    RF64_SIZES_AT = 20,
    CUE_POINTS_AT = HEAD + 4,
    SMPL_PERIOD_AT = HEAD + 8,
    SMPL_COUNT_AT = HEAD + 28,
    SMPL_LOOPS_AT = HEAD + 36,
    ENTRY_SIZE = 24, /* Of a cue point, and of a loop. */
    BEXT_TIME_AT = HEAD + 338,
    BEXT_VERSION_AT = HEAD + 346,
    BEXT_LOUDNESS_AT = HEAD + 412,
    BEXT_LOUDNESS_COUNT = 5,
    UNKNOWN_LOUDNESS = 0x7FFF
};

/* Bytes past the end read as zero, and are not written. */
static uint64_t get(bytes from, size_t at, size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width && at + i < from.size; i++)
        value |= (uint64_t)from.data[at + i] << 8 * i;
    return value;
}

static void set(bytes to, size_t at, size_t width, uint64_t value) {
    for (size_t i = 0; i < width && at + i < to.size; i++)
        to.data[at + i] = (unsigned char)(value >> 8 * i);
}

/* Takes the chunk at `*at`, if it is whole, and moves past its padding. */
static bool next_chunk(bytes all, size_t *at, bytes *chunk) {
    uint64_t size = get(all, *at + 4, 4);
    if (*at + HEAD > all.size || size > all.size - *at - HEAD)
        return false;
    *chunk = (bytes){all.data + *at, HEAD + (size_t)size};
    *at += chunk->size + size % 2;
    return true;
}

static bool is_tag(bytes chunk) {
    return has_signature(chunk, 0, "id3 ") || has_signature(chunk, 0, "ID3 ");
}

static bool is_timed(bytes chunk) {
    return has_signature(chunk, 0, "bext") || has_signature(chunk, 0, "cue ") || has_signature(chunk, 0, "smpl") ||
           (has_signature(chunk, 0, "LIST") && has_signature(chunk, HEAD, "adtl"));
}

bytes copy_wav_chunks(scanner *file, span samples) {
    bytes kept = {0};
    for (uint64_t at = has_text_at(file, 0, "RIFX") ? file->size : FIRST_CHUNK; at + HEAD <= file->size;) {
        bytes head = peek(file, at, HEAD + 4);
        uint64_t size = at + HEAD == samples.start ? samples.end - samples.start : get(head, 4, 4);
        if (head.size < HEAD || size > file->size - at - HEAD)
            break;
        if (is_tag(head) || is_timed(head) || has_signature(head, 0, "iXML"))
            carry(file, (span){at, at + HEAD + size}, &kept);
        if (kept.size % 2)
            append_bytes(&kept, "", 1);
        at = number_at(file, at, 4, false) ? at + HEAD + size + size % 2 : file->size;
    }
    return kept;
}

/* `extra` is 1 for the last sample of a span, whose end is what scales. */
static void scale(bytes chunk, size_t at, size_t width, double factor, int extra) {
    double scaled = round(((double)get(chunk, at, width) + extra) * factor) - extra;
    if (factor != 1)
        set(chunk, at, width, (uint64_t)fmin(fmax(scaled, 0), width == 4 ? UINT32_MAX : 0x1p63));
}

static void retime(bytes chunk, double factor, int from_rate, int to_rate) {
    if (has_signature(chunk, 0, "cue ")) {
        for (size_t at = CUE_POINTS_AT; at < chunk.size; at += ENTRY_SIZE) {
            scale(chunk, at + 4, 4, factor, 0);
            scale(chunk, at + 20, 4, factor, 0);
        }
    } else if (has_signature(chunk, 0, "smpl")) {
        scale(chunk, SMPL_PERIOD_AT, 4, (double)from_rate / to_rate, 0);
        uint64_t count = get(chunk, SMPL_COUNT_AT, 4);
        for (size_t at = SMPL_LOOPS_AT; count-- > 0 && at < chunk.size; at += ENTRY_SIZE) {
            scale(chunk, at + 8, 4, factor, 0);
            scale(chunk, at + 12, 4, factor, 1);
        }
    } else if (has_signature(chunk, 0, "bext")) {
        scale(chunk, BEXT_TIME_AT, 8, (double)to_rate / from_rate, 0);
        for (size_t i = 0; get(chunk, BEXT_VERSION_AT, 2) >= 2 && i < BEXT_LOUDNESS_COUNT; i++)
            set(chunk, BEXT_LOUDNESS_AT + 2 * i, 2, UNKNOWN_LOUDNESS);
    } else {
        bytes label;
        for (size_t at = HEAD + 4; next_chunk(chunk, &at, &label);)
            if (has_signature(label, 0, "ltxt"))
                scale(label, HEAD + 4, 4, factor, 0);
    }
}

void append_wav_chunks(FILE *stream, bytes chunks, sound_extent from, sound_extent to, bool is_rf64) {
    double factor = to.frames == from.frames ? 1 : (double)to.rate / from.rate;
    bool keeps_time = fabs((double)from.frames * factor - (double)to.frames) < 2 + (double)to.frames / to.rate;
    /* iXML states rates, sample counts and tracks in text. */
    bool keeps_all = to.frames == from.frames && to.rate == from.rate && to.channels == from.channels;
    if (!chunks.size || fseeko(stream, 0, SEEK_END) != 0)
        return;
    bytes chunk;
    for (size_t at = 0; next_chunk(chunks, &at, &chunk);) {
        if (!is_tag(chunk) && !(is_timed(chunk) ? keeps_time : keeps_all))
            continue;
        size_t padded = chunk.size + chunk.size % 2;
        bytes copy = {memcpy(checked(malloc(padded)), chunk.data, padded), chunk.size};
        if (is_timed(copy))
            retime(copy, factor, from.rate, to.rate);
        if (ftello(stream) % 2)
            fputc(0, stream);
        fwrite(copy.data, 1, padded, stream);
        free(copy.data);
    }
    unsigned char size[8];
    set((bytes){size, sizeof size}, 0, sizeof size, (uint64_t)ftello(stream) - HEAD);
    if (fseeko(stream, is_rf64 ? RF64_SIZES_AT : 4, SEEK_SET) == 0)
        fwrite(size, 1, is_rf64 ? 8 : 4, stream);
}
