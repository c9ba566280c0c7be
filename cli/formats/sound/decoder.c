#include "formats/sound/decoder.h"

#include "common/message.h"
#include "os/os.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED_AT_ONCE = 1 << 14, MOST_ORDERED = 8 };

typedef struct decoder {
    excerpt shown;
    int descriptor;
    sf_count_t size, position; /* In the excerpt. */
    SNDFILE *file;
    SF_INFO info;
    int64_t next_frame;
} decoder;

static sf_count_t excerpt_size(void *user) {
    return ((decoder *)user)->size;
}

static sf_count_t excerpt_tell(void *user) {
    return ((decoder *)user)->position;
}

static sf_count_t excerpt_seek(sf_count_t offset, int whence, void *user) {
    decoder *self = user;
    sf_count_t base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? self->position : self->size;
    if ((whence == SEEK_END && self->shown.hides_size) || offset < -base || offset > INT64_MAX / 2 - base)
        return -1;
    return self->position = base + offset;
}

static size_t read_patched(const decoder *self, unsigned char *data, size_t count, uint64_t at) {
    int64_t size = read_part(self->descriptor, data, count, at);
    count = size > 0 ? (size_t)size : 0;
    for (size_t p = 0; p < COUNT_OF(self->shown.patches); p++) {
        const struct patch *patch = &self->shown.patches[p];
        for (uint64_t i = 0; i < (uint64_t)patch->size; i++)
            if (patch->at + i >= at && patch->at + i - at < count)
                data[patch->at + i - at] = patch->data[i];
    }
    return count;
}

static sf_count_t excerpt_read(void *data, sf_count_t count, void *user) {
    decoder *self = user;
    sf_count_t done = 0, part_start = 0;
    for (size_t i = 0; i < COUNT_OF(self->shown.parts); i++) {
        span part = self->shown.parts[i];
        sf_count_t size = (sf_count_t)(part.end - part.start), within = self->position - part_start;
        if (within >= 0 && within < size && done < count) {
            size_t wanted = (size_t)(size - within < count - done ? size - within : count - done);
            sf_count_t got =
                (sf_count_t)read_patched(self, (unsigned char *)data + done, wanted, part.start + (uint64_t)within);
            done += got;
            self->position += got;
        }
        part_start += size;
    }
    return done;
}

static bool fail_damaged(const media *item, SNDFILE *file, dia_error *error) {
    return fail(error, "a damaged %s file, or one of a rare kind (%s)", item->format->name, sf_strerror(file));
}

/* Seeking is not exact in every format, and starting again is. */
static bool restart(const media *item, dia_error *error) {
    static SF_VIRTUAL_IO calls = {excerpt_size, excerpt_seek, excerpt_read, NULL, excerpt_tell};
    decoder *self = item->file->state;
    if (self->file)
        sf_close(self->file);
    self->position = self->next_frame = 0;
    self->info = self->shown.raw;
    self->file = sf_open_virtual(&calls, SFM_READ, &self->info, self);
    return self->file || fail_damaged(item, NULL, error);
}

/* Decodes and drops frames until that one is next, or the sound ends. */
static bool skip_to(const media *item, int64_t frame, dia_error *error) {
    decoder *self = item->file->state;
    float dropped[SKIPPED_AT_ONCE];
    for (sf_count_t most = SKIPPED_AT_ONCE / self->info.channels, count = 1; count > 0 && self->next_frame < frame;) {
        count = sf_readf_float(self->file, dropped, frame - self->next_frame < most ? frame - self->next_frame : most);
        self->next_frame += count;
        if (sf_error(self->file))
            return fail_damaged(item, self->file, error);
    }
    return true;
}

bool open_sound(media *item, const excerpt *shown, int64_t frames, dia_error *error) {
    close_decoder(item->file);
    decoder *self = item->file->state = checked(calloc(1, sizeof *self));
    *self = (decoder){*shown, fileno(item->file->stream)};
    for (size_t i = 0; i < COUNT_OF(shown->parts); i++)
        self->size += (sf_count_t)(shown->parts[i].end - shown->parts[i].start);
    if (!restart(item, error))
        return false;
    if (!item->sound_notes)
        item->sound_notes = read_sound_notes(self->file, self->info.channels);
    if (self->info.frames != SF_COUNT_MAX) {
        frames = self->info.frames;
    } else if (frames == DIA_FREE) {
        if (!skip_to(item, INT64_MAX, error))
            return false;
        frames = self->next_frame;
    }
    if (frames <= 0)
        return fail(error, "a %s file without samples", item->format->name);
    item->sample_rate = self->info.samplerate;
    item->sample_format = sample_format_of(self->info.format & SF_FORMAT_SUBMASK);
    item->view = dia_tensor_dense(item->sample_format->dtype, 2, (int64_t[]){frames, self->info.channels}, NULL);
    item->sound_notes->home = item->format;
    item->sound_notes->extent = (sound_extent){frames, self->info.channels, self->info.samplerate};
    return dia_tensor_check(&item->view, error) == DIA_OK;
}

const SF_INFO *sound_info(const media *item) {
    return &((const decoder *)item->file->state)->info;
}

static void reorder(const dia_tensor *sound, const unsigned char *order) {
    size_t channels = (size_t)sound->shape[1];
    float stored[MOST_ORDERED], *frame = sound->data;
    for (int64_t i = 0; channels <= MOST_ORDERED && i < sound->shape[0]; i++, frame += channels) {
        memcpy(stored, frame, channels * sizeof *frame);
        for (size_t c = 0; c < channels; c++)
            frame[c] = stored[order[c]];
    }
}

bool read_sound_box(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    decoder *self = item->file->state;
    if (to->shape[1] != item->view.shape[1])
        return fail(error, "a sound is read with all its channels");
    if ((start[0] < self->next_frame && !restart(item, error)) || !skip_to(item, start[0], error))
        return false;
    if (self->info.channels != to->shape[1])
        return fail(error, "the file has changed while it was read");
    self->next_frame += to->dtype == DIA_F64 ? sf_readf_double(self->file, to->data, to->shape[0])
                                             : sf_readf_float(self->file, to->data, to->shape[0]);
    if (sf_error(self->file))
        return fail_damaged(item, self->file, error);
    if (self->next_frame != start[0] + to->shape[0])
        return fail(error, "a cut-off %s file: it declares %" PRId64 " samples, and %" PRId64 " are there",
                    item->format->name, item->view.shape[0], self->next_frame);
    if (self->shown.order)
        reorder(to, self->shown.order);
    return true;
}

void close_decoder(media_file *file) {
    decoder *self = file->state;
    if (self && self->file)
        sf_close(self->file);
    free(self);
    file->state = NULL;
}
