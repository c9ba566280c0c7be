#include "common/message.h"
#include "formats/sound/encoder.h"
#include "formats/sound/riff.h"
#include "formats/sound/wav_chunks.h"

#include <stdlib.h>

enum { ROOM_FOR_HEADER = 1 << 20, MOST_WAV_CHANNELS = 1024 };

static bool recognizes(bytes head) {
    return has_signature(head, 8, "WAVE");
}

/* A stream may pass the 4 GiB that its header could state. Its samples are then read without that. */
static bool open_bare_samples(media *item, const wav_layout *layout, dia_error *error) {
    excerpt bare = {{layout->samples}, .raw = *sound_info(item)};
    bare.raw.format = SF_FORMAT_RAW | (bare.raw.format & SF_FORMAT_SUBMASK) |
                      (layout->is_big_endian ? SF_ENDIAN_BIG : SF_ENDIAN_LITTLE);
    return open_sound(item, &bare, DIA_FREE, error);
}

static bool open_wav(media *item, dia_error *error) {
    scanner content = scanner_of(item->file);
    wav_layout layout;
    bool ok = find_wav_layout(&content, &layout, error) && open_sound(item, &layout.shown, DIA_FREE, error) &&
              (!layout.is_too_long || open_bare_samples(item, &layout, error));
    if (ok)
        item->sound_notes->carried = copy_wav_chunks(&content, layout.samples);
    free(content.window.data);
    return ok;
}

static const sample_format *stored_format(const media *item) {
    return item->sample_format ? item->sample_format : sample_format_of(SF_FORMAT_PCM_16);
}

static bool needs_rf64(const media *item) {
    return dia_tensor_count(&item->view) * (stored_format(item)->bits / 8) + (int64_t)carried_by(item).size >
           UINT32_MAX - ROOM_FOR_HEADER;
}

static bool create_wav(media *item, dia_error *error) {
    bool has_speakers = item->sound_notes && item->sound_notes->channels == item->view.shape[1];
    int container = needs_rf64(item) ? SF_FORMAT_RF64 : has_speakers ? SF_FORMAT_WAVEX : SF_FORMAT_WAV;
    const sample_format *stored = stored_format(item);
    return create_sound(item, &(encoding){container | stored->subtype, stored, MOST_WAV_CHANNELS}, error);
}

static bool finish_wav(media *item, dia_error *error) {
    if (!finish_sound(item, error))
        return false;
    if (item->sound_notes)
        append_wav_chunks(item->file->stream, carried_by(item), item->sound_notes->extent,
                          (sound_extent){item->view.shape[0], item->view.shape[1], item->sample_rate},
                          needs_rf64(item));
    return true;
}

const file_format wav_format = {"WAV",
                                {"wav"},
                                MEDIA_SOUND,
                                .recognizes = recognizes,
                                .open = open_wav,
                                .read_box = read_sound_box,
                                .create = create_wav,
                                .write_box = write_sound_box,
                                .finish_writing = finish_wav,
                                .close = close_sound};
REGISTER_FORMAT(wav_format)
