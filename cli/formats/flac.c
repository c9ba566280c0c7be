/* A FLAC file is "fLaC", blocks of metadata, and frames that each end in their CRC-16 (RFC 9639). */
#include "common/message.h"
#include "formats/sound/decoder.h"
#include "formats/sound/encoder.h"
#include "formats/sound/id3.h"

#include <stdlib.h>
#include <string.h>

enum { SIGNATURE = 4, BLOCK_HEAD = 4, AFTER_STREAMINFO = 42, IS_LAST = 0x80, MOST_FLAC_CHANNELS = 8 };
enum { PADDING = 1, VORBIS_COMMENT = 4, PICTURE = 6 };

static bool recognizes(bytes head) {
    return has_signature(head, 0, "fLaC");
}

/* Moves the start of a part past the metadata, and keeps the tags and pictures as blocks that are not the last. */
static bool skip_metadata(scanner *content, span *part, bytes *carried) {
    part->start += SIGNATURE;
    for (unsigned kind = 0; !(kind & IS_LAST);) {
        uint64_t end = part->start + BLOCK_HEAD + number_at(content, part->start + 1, 3, true);
        size_t before = carried->size;
        kind = (unsigned)number_at(content, part->start, 1, true);
        if (end > part->end || !number_at(content, part->start, BLOCK_HEAD, true))
            return false;
        if ((kind & ~IS_LAST) == VORBIS_COMMENT || (kind & ~IS_LAST) == PICTURE)
            carry(content, (span){part->start, end}, carried);
        if (carried->size > before)
            carried->data[before] &= IS_LAST - 1;
        part->start = end;
    }
    return true;
}

/* The CRC of a frame with its own is zero, and so is that of any row of whole frames. */
static bool has_whole_frames(scanner *content, span part) {
    crc_table table = crc_table_for(0x8005U << 16);
    uint32_t crc = 0;
    for (bytes block; (block = peek(content, part.start, part.end - part.start)).size; part.start += block.size)
        crc = update_crc(&table, crc, block);
    return crc == 0;
}

static bool open_flac(media *item, dia_error *error) {
    scanner content = scanner_of(item->file);
    span stream = untagged_part(&content), frames = stream;
    bytes carried = {0};
    bool ok = (skip_metadata(&content, &frames, &carried) ||
               fail(error, "a damaged FLAC file, or one that is cut off before its samples")) &&
              (has_whole_frames(&content, frames) ||
               fail(error, "a cut-off or damaged FLAC file: its checksums do not match")) &&
              open_sound(item, &(excerpt){{stream}}, DIA_FREE, error);
    if (ok)
        item->sound_notes->carried = carried;
    else
        free(carried.data);
    free(content.window.data);
    return ok;
}

/* Room is left before the stream for the blocks that are carried. */
static bool create_flac(media *item, dia_error *error) {
    int bits = item->sample_format ? item->sample_format->bits : 16;
    int subtype = bits == 8 ? SF_FORMAT_PCM_S8 : bits == 16 ? SF_FORMAT_PCM_16 : SF_FORMAT_PCM_24;
    bytes carried = carried_by(item);
    if (carried.size)
        fwrite(carried.data, 1, carried.size, item->file->stream);
    encoding how = {SF_FORMAT_FLAC | subtype, sample_format_of(subtype), MOST_FLAC_CHANNELS,
                    .takes_no_tags = carried.size > 0, .start = (int64_t)carried.size};
    return create_sound(item, &how, error);
}

/* The signature and STREAMINFO move before those blocks. libFLAC's own empty comment, which follows, becomes padding.
 */
static bool finish_flac(media *item, dia_error *error) {
    FILE *stream = item->file->stream;
    bytes carried = carried_by(item);
    unsigned char head[AFTER_STREAMINFO + BLOCK_HEAD], *comment = head + AFTER_STREAMINFO;
    if (!finish_sound(item, error))
        return false;
    if (!carried.size)
        return true;
    if (fseeko(stream, (off_t)carried.size, SEEK_SET) != 0 || fread(head, 1, sizeof head, stream) != sizeof head ||
        (*comment & ~IS_LAST) != VORBIS_COMMENT || fseeko(stream, 0, SEEK_SET) != 0)
        return fail(error, "its tags could not be put in place");
    *comment = (*comment & IS_LAST) | PADDING;
    fwrite(head, 1, AFTER_STREAMINFO, stream);
    fwrite(carried.data, 1, carried.size, stream);
    fwrite(comment, 1, BLOCK_HEAD, stream);
    for (uint32_t left = big_endian(comment + 1, 3); left; left--)
        fputc(0, stream);
    return true;
}

static const file_format flac_format = {"FLAC",
                                        {"flac"},
                                        MEDIA_SOUND,
                                        .recognizes = recognizes,
                                        .open = open_flac,
                                        .read_box = read_sound_box,
                                        .create = create_flac,
                                        .write_box = write_sound_box,
                                        .finish_writing = finish_flac,
                                        .close = close_sound};
REGISTER_FORMAT(flac_format)
