#include "common/message.h"
#include "formats/sound/decoder.h"
#include "formats/sound/encoder.h"
#include "formats/sound/id3.h"
#include "formats/sound/mpeg.h"
#include "os/os.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static bool recognizes(bytes head) {
    return has_signature(head, 0, "ID3") || begins_with_mpeg_frame(head);
}

/* mpg123 prints its doubts about tags, and libsndfile has no way to stop it. The sound does not depend on them. */
static void read_tags(media *item, scanner *content, span frames) {
    uint64_t id3 = id3_size_at(content, 0), last = content->size - ID3V1_SIZE;
    bool has_last = content->size - frames.end >= ID3V1_SIZE && has_text_at(content, last, "TAG");
    if (!id3 && !has_last)
        return;
    fflush(stderr);
    int messages = dup(STDERR_FILENO), nowhere = open(NULL_DEVICE, O_WRONLY);
    if (messages >= 0 && nowhere >= 0)
        dup2(nowhere, STDERR_FILENO);
    excerpt tagged = {{{0, id3}, frames, has_last ? (span){last, content->size} : (span){0}}};
    (void)open_sound(item, &tagged, 1, &(dia_error){0});
    if (messages >= 0) {
        dup2(messages, STDERR_FILENO);
        close(messages);
    }
    if (nowhere >= 0)
        close(nowhere);
}

static bool open_frames(media *item, scanner *content, span frames, dia_error *error) {
    int64_t samples;
    if (!check_mpeg_frames(content, &frames, &samples, error))
        return false;
    read_tags(item, content, frames);
    if (!open_sound(item, &(excerpt){{frames}, .hides_size = true}, samples, error))
        return false;
    carry(content, (span){0, id3_size_at(content, 0)}, &item->sound_notes->carried);
    return true;
}

/* Programs put ID3 tags before FLAC too. */
static bool open_mp3(media *item, dia_error *error) {
    scanner content = scanner_of(item->file);
    span part = untagged_part(&content);
    if (has_text_at(&content, part.start, "fLaC"))
        item->format = format_named("flac");
    bool ok =
        item->format->open == open_mp3 ? open_frames(item, &content, part, error) : item->format->open(item, error);
    free(content.window.data);
    return ok;
}

/* libsndfile would write the tags in Latin-1, and only some of them. */
static bool create_mp3(media *item, dia_error *error) {
    static const int rates[] = {8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 0};
    bytes tag = carried_by(item).size ? copy_bytes(carried_by(item)) : make_id3(item->sound_notes);
    if (tag.size)
        fwrite(tag.data, 1, tag.size, item->file->stream);
    free(tag.data);
    encoding how = {SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III, NULL, 2,
                    rate_among(rates, item->sample_rate),      true, (int64_t)tag.size};
    return create_sound(item, &how, error);
}

static const file_format mp3_format = {"MP3",
                                       {"mp3"},
                                       MEDIA_SOUND,
                                       .is_guessed = true,
                                       .recognizes = recognizes,
                                       .open = open_mp3,
                                       .read_box = read_sound_box,
                                       .create = create_mp3,
                                       .write_box = write_sound_box,
                                       .finish_writing = finish_sound,
                                       .close = close_sound};
REGISTER_FORMAT(mp3_format)
