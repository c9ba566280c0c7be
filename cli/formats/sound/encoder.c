#include "formats/sound/encoder.h"

#include "common/message.h"
#include "formats/sound/decoder.h"

#include <diabolo/sound.h>
#include <diabolo/soxr.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* libvorbis keeps what it is first given on the stack. */
enum { BLOCK = 4096, LOSSY_BITS = 24, MOST_ORDERED = 8 };

typedef struct encoder {
    encoding how;
    FILE *stream;
    SNDFILE *file;
    dia_resampling *resampling;
    dia_tensor *block; /* As libsndfile stores it. Its own conversion to integers would not round. */
    dia_clipping clipping;
    bool has_floats; /* The format could store them. */
} encoder;

static sf_count_t stream_tell(void *user) {
    const encoder *self = user;
    return ftello(self->stream) - self->how.start;
}

static sf_count_t stream_seek(sf_count_t offset, int whence, void *user) {
    const encoder *self = user;
    return fseeko(self->stream, offset + (whence == SEEK_SET ? self->how.start : 0), whence) == 0 ? stream_tell(user)
                                                                                                  : -1;
}

static sf_count_t stream_length(void *user) {
    sf_count_t position = stream_tell(user), length = stream_seek(0, SEEK_END, user);
    stream_seek(position, SEEK_SET, user);
    return length;
}

static sf_count_t stream_read(void *data, sf_count_t count, void *user) {
    return (sf_count_t)fread(data, 1, (size_t)count, ((encoder *)user)->stream);
}

static sf_count_t stream_write(const void *data, sf_count_t count, void *user) {
    return (sf_count_t)fwrite(data, 1, (size_t)count, ((encoder *)user)->stream);
}

int rate_among(const int *rates, int rate) {
    while (rates[0] < rate && rates[1])
        rates++;
    return *rates;
}

static void reorder(const dia_tensor *pcm, const unsigned char *order) {
    size_t channels = (size_t)pcm->shape[1];
    int32_t given[MOST_ORDERED], *frame = pcm->data;
    for (int64_t i = 0; channels <= MOST_ORDERED && i < pcm->shape[0]; i++, frame += channels) {
        memcpy(given, frame, channels * sizeof *frame);
        for (size_t c = 0; c < channels; c++)
            frame[order[c]] = given[c];
    }
}

static bool has_infinity(const dia_tensor *floats) {
    for (int64_t i = 0, count = dia_tensor_count(floats); i < count; i++)
        if (isinf(((const float *)floats->data)[i]))
            return true;
    return false;
}

static bool encode_block(encoder *self, const dia_tensor *piece, dia_error *error) {
    dia_tensor samples = dia_tensor_dense(self->block->dtype, 2, piece->shape, self->block->data);
    const sample_format *stored = self->how.stored;
    if (samples.dtype == DIA_I32) {
        if (dia_sound_piece_to_pcm(&samples, piece, stored ? stored->bits : LOSSY_BITS, &self->clipping, error) !=
            DIA_OK)
            return false;
    } else if (dia_tensor_copy(&samples, piece, error) != DIA_OK) {
        return false;
    } else if (samples.dtype != piece->dtype && samples.dtype == DIA_F32 && has_infinity(&samples)) {
        return fail(error, "the sound passes the range of float32: keep its values with --sample-format double");
    }
    if (self->how.order)
        reorder(&samples, self->how.order);
    sf_count_t frames = samples.shape[0];
    sf_count_t count = samples.dtype == DIA_I32   ? sf_writef_int(self->file, samples.data, frames)
                       : samples.dtype == DIA_F32 ? sf_writef_float(self->file, samples.data, frames)
                                                  : sf_writef_double(self->file, samples.data, frames);
    return count == frames || fail(error, "%s", sf_strerror(self->file));
}

static dia_status encode(void *user, const dia_tensor *piece, dia_error *error) {
    for (int64_t start[2] = {0}, left; (left = piece->shape[0] - start[0]) > 0; start[0] += BLOCK) {
        dia_tensor block = box_of(piece, start, (int64_t[]){left < BLOCK ? left : BLOCK, piece->shape[1]});
        if (!encode_block(user, &block, error))
            return DIA_ERROR_IO;
    }
    return DIA_OK;
}

static void write_notes(SNDFILE *file, sound_notes *notes, const encoding *how) {
    int container = how->format & SF_FORMAT_TYPEMASK;
    bool is_wav = container == SF_FORMAT_WAV || container == SF_FORMAT_WAVEX || container == SF_FORMAT_RF64;
    SF_INFO info;
    sf_command(file, SFC_GET_CURRENT_SF_INFO, &info, sizeof info);
    if (is_wav && notes->channels == info.channels && notes->is_ambisonic)
        sf_command(file, SFC_WAVEX_SET_AMBISONIC, NULL, SF_AMBISONIC_B_FORMAT);
    else if (is_wav && notes->channels == info.channels)
        sf_command(file, SFC_SET_CHANNEL_MAP_INFO, notes->speakers, notes->channels * (int)sizeof(int));
    for (int tag = SF_STR_FIRST; !how->takes_no_tags && tag <= SF_STR_LAST; tag++) {
        char *text = notes->tags[tag] && !is_wav ? tag_as_utf8(notes->tags[tag]) : NULL;
        if (notes->tags[tag] && *notes->tags[tag])
            sf_set_string(file, tag, text ? text : notes->tags[tag]);
        free(text);
    }
}

static bool check_encoding(const media *item, const encoding *how, dia_error *error) {
    const char *name = item->format->name;
    if (item->view.shape[1] > how->most_channels)
        return fail(error, "%s holds at most %d channels, and the sound has %" PRId64, name, how->most_channels,
                    item->view.shape[1]);
    if (item->needs_sample_format && item->sample_format != how->stored)
        return fail(error, "--sample-format %s cannot take effect in %s: write a WAV file", item->sample_format->name,
                    name);
    if (how->rate && how->rate != item->sample_rate) {
        char *text =
            format_text("%s cannot hold %d Hz, so the sound is resampled to %d Hz", name, item->sample_rate, how->rate);
        print_warning(NULL, text);
        free(text);
    }
    return true;
}

bool create_sound(media *item, const encoding *how, dia_error *error) {
    static SF_VIRTUAL_IO calls = {stream_length, stream_seek, stream_read, stream_write, stream_tell};
    if (!check_encoding(item, how, error))
        return false;
    SF_INFO info = {0, how->rate ? how->rate : item->sample_rate, (int)item->view.shape[1], how->format};
    encoder *self = item->file->state = checked(calloc(1, sizeof *self));
    *self = (encoder){*how, item->file->stream, .has_floats = item->format == &wav_format};
    self->block = dia_tensor_new(how->stored && how->stored->is_float ? how->stored->dtype : DIA_I32, 2,
                                 (int64_t[]){BLOCK, info.channels}, error);
    self->resampling =
        dia_resampling_new(dia_soxr(), item->sample_rate, info.samplerate, info.channels, encode, self, error);
    if (!self->block || !self->resampling)
        return false;
    if (!(self->file = sf_open_virtual(&calls, SFM_WRITE, &info, self)))
        return fail(error, "%s", sf_strerror(NULL));
    sf_command(self->file, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE); /* It holds the time of day. */
    if (item->sound_notes)
        write_notes(self->file, item->sound_notes, how);
    return true;
}

bool write_sound_box(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    (void)start;
    const encoder *self = item->file->state;
    return dia_resampling_write(self->resampling, from, error) == DIA_OK;
}

bool finish_sound(media *item, dia_error *error) {
    encoder *self = item->file->state;
    if (dia_resampling_finish(self->resampling, error) != DIA_OK)
        return false;
    if (dia_sound_check_clipping(&self->clipping, error) != DIA_OK)
        return fail(error, "%s: keep its values %swith --sample-format float", error->message,
                    self->has_floats ? "" : "in a WAV file, ");
    int failure = sf_close(self->file);
    self->file = NULL;
    if (failure)
        return fail(error, "%s", sf_error_number(failure));
    return fflush(self->stream) == 0 || fail(error, "it could not be finished");
}

void close_sound(media_file *file) {
    if (!file->is_output) {
        close_decoder(file);
        return;
    }
    encoder *self = file->state;
    if (!self)
        return;
    if (self->file)
        sf_close(self->file);
    dia_resampling_free(self->resampling);
    dia_tensor_free(self->block);
    free(self);
    file->state = NULL;
}
