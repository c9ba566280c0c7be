#include "formats/wav.h"

#include "common/message.h"
#include "formats/format.h"
#include "formats/riff.h"
#include "formats/wav_chunks.h"

#include <diabolo/sound.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_SPEAKERS = 32, ROOM_FOR_HEADER = 1 << 20 };

struct sample_format {
    const char *name;
    int subtype, bits;
    bool is_float;
    dia_dtype dtype; /* That holds each sample exactly. */
};

/* The first also serves compressed sound, which decodes to 16 bits, and sound that was made from no file. */
static const sample_format sample_formats[] = {
    {"16", SF_FORMAT_PCM_16, 16, false, DIA_F32},  {"8", SF_FORMAT_PCM_U8, 8, false, DIA_F32},
    {"24", SF_FORMAT_PCM_24, 24, false, DIA_F32},  {"32", SF_FORMAT_PCM_32, 32, false, DIA_F64},
    {"float", SF_FORMAT_FLOAT, 32, true, DIA_F32}, {"double", SF_FORMAT_DOUBLE, 64, true, DIA_F64},
};

struct sound_notes {
    int channels; /* That `speakers` or `is_ambisonic` describe, or 0. */
    int speakers[MOST_SPEAKERS];
    bool is_ambisonic;
    char *tags[SF_STR_LAST + 1];
    bytes chunks;
    sound_extent extent; /* Of the sound that they came with. */
};

const sample_format *sample_format_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(sample_formats); i++)
        if (strcmp(name, sample_formats[i].name) == 0)
            return &sample_formats[i];
    return NULL;
}

static char *copy_tag(const char *text) {
    return text ? checked(strdup(text)) : NULL;
}

sound_notes *sound_notes_copy(const sound_notes *notes) {
    if (!notes)
        return NULL;
    sound_notes *copy = checked(malloc(sizeof *copy));
    *copy = *notes;
    for (int tag = SF_STR_FIRST; tag <= SF_STR_LAST; tag++)
        copy->tags[tag] = copy_tag(notes->tags[tag]);
    if (notes->chunks.size)
        copy->chunks.data = memcpy(checked(malloc(notes->chunks.size)), notes->chunks.data, notes->chunks.size);
    return copy;
}

void sound_notes_free(sound_notes *notes) {
    for (int tag = SF_STR_FIRST; notes && tag <= SF_STR_LAST; tag++)
        free(notes->tags[tag]);
    if (notes)
        free(notes->chunks.data);
    free(notes);
}

static sound_notes *read_notes(SNDFILE *file, int channels) {
    sound_notes *notes = checked(calloc(1, sizeof *notes));
    notes->is_ambisonic = sf_command(file, SFC_WAVEX_GET_AMBISONIC, NULL, 0) == SF_AMBISONIC_B_FORMAT;
    if (notes->is_ambisonic || (channels <= MOST_SPEAKERS && sf_command(file, SFC_GET_CHANNEL_MAP_INFO, notes->speakers,
                                                                        channels * (int)sizeof(int))))
        notes->channels = channels;
    for (int tag = SF_STR_FIRST; tag <= SF_STR_LAST; tag++)
        notes->tags[tag] = copy_tag(sf_get_string(file, tag));
    return notes;
}

static void write_notes(SNDFILE *file, sound_notes *notes, bool has_speakers) {
    if (has_speakers && notes->is_ambisonic)
        sf_command(file, SFC_WAVEX_SET_AMBISONIC, NULL, SF_AMBISONIC_B_FORMAT);
    else if (has_speakers)
        sf_command(file, SFC_SET_CHANNEL_MAP_INFO, notes->speakers, notes->channels * (int)sizeof(int));
    for (int tag = SF_STR_FIRST; tag <= SF_STR_LAST; tag++)
        if (notes->tags[tag])
            sf_set_string(file, tag, notes->tags[tag]);
}

static bool recognizes(bytes content) {
    return has_signature(content, 8, "WAVE");
}

static sf_count_t stream_tell(void *stream) {
    return ftello(stream);
}

static sf_count_t stream_seek(sf_count_t offset, int whence, void *stream) {
    return fseeko(stream, offset, whence) == 0 ? ftello(stream) : -1;
}

static sf_count_t stream_length(void *stream) {
    sf_count_t position = ftello(stream), length = stream_seek(0, SEEK_END, stream);
    stream_seek(position, SEEK_SET, stream);
    return length;
}

static sf_count_t stream_read(void *data, sf_count_t count, void *stream) {
    return (sf_count_t)fread(data, 1, (size_t)count, stream);
}

static sf_count_t stream_write(const void *data, sf_count_t count, void *stream) {
    return (sf_count_t)fwrite(data, 1, (size_t)count, stream);
}

static SF_VIRTUAL_IO stream_calls = {stream_length, stream_seek, stream_read, stream_write, stream_tell};

static bool decode(SNDFILE *file, const SF_INFO *info, media *item, dia_error *error) {
    if (info->frames <= 0)
        return fail(error, "a WAV file without samples");
    item->sample_rate = info->samplerate;
    item->sample_format = sample_formats;
    for (size_t i = 0; i < COUNT_OF(sample_formats); i++)
        if (sample_formats[i].subtype == (info->format & SF_FORMAT_SUBMASK))
            item->sample_format = &sample_formats[i];
    item->sound_notes = read_notes(file, info->channels);
    if (!allocate_media(item, item->sample_format->dtype, 2, (int64_t[]){info->frames, info->channels}, error))
        return false;
    sf_count_t count = item->view.dtype == DIA_F64 ? sf_readf_double(file, item->view.data, info->frames)
                                                   : sf_readf_float(file, item->view.data, info->frames);
    return count == info->frames || fail(error, "a cut-off WAV file");
}

static bool read_wav(bytes content, media *item, dia_error *error) {
    if (!settle_wav_sizes(content, error))
        return false;
    FILE *stream = checked(fmemopen(content.data, content.size, "rb"));
    SF_INFO info = {0};
    SNDFILE *file = sf_open_virtual(&stream_calls, SFM_READ, &info, stream);
    bool ok = file ? decode(file, &info, item, error) : fail(error, "a damaged WAV file (%s)", sf_strerror(NULL));
    if (ok) {
        item->sound_notes->chunks = copy_wav_chunks(content);
        item->sound_notes->extent = (sound_extent){info.frames, info.channels, info.samplerate};
    }
    if (file)
        sf_close(file);
    fclose(stream);
    return ok;
}

/* A new tensor that libsndfile stores as it is. Its own conversion to integers would not round. */
static dia_tensor *encode(const dia_tensor *sound, const sample_format *format, dia_error *error) {
    dia_tensor *samples = dia_tensor_new(format->is_float ? format->dtype : DIA_I32, 2, sound->shape, error);
    if (!samples || (format->is_float ? dia_tensor_copy_checked(samples, sound, error)
                                      : dia_sound_to_pcm(samples, sound, format->bits, error)) == DIA_OK)
        return samples;
    set_error(error, "%s: keep its values with --sample-format %s", error->message,
              format->is_float ? "double" : "float");
    dia_tensor_free(samples);
    return NULL;
}

static bool write_samples(FILE *stream, const media *item, const sample_format *format, const dia_tensor *samples,
                          dia_error *error) {
    sf_count_t frames = samples->shape[0];
    int channels = (int)samples->shape[1];
    bool has_speakers = item->sound_notes && item->sound_notes->channels == channels;
    int64_t carried = item->sound_notes ? (int64_t)item->sound_notes->chunks.size : 0;
    bool is_huge = frames * channels * (format->bits / 8) + carried > UINT32_MAX - ROOM_FOR_HEADER;
    int container = is_huge ? SF_FORMAT_RF64 : has_speakers ? SF_FORMAT_WAVEX : SF_FORMAT_WAV;
    SF_INFO info = {.samplerate = item->sample_rate, .channels = channels, .format = container | format->subtype};
    SNDFILE *file = sf_open_virtual(&stream_calls, SFM_WRITE, &info, stream);
    if (!file)
        return fail(error, "%s", sf_strerror(NULL));
    sf_command(file, SFC_SET_ADD_PEAK_CHUNK, NULL, SF_FALSE); /* It holds the time of day. */
    if (item->sound_notes)
        write_notes(file, item->sound_notes, has_speakers);
    sf_count_t count = samples->dtype == DIA_I32   ? sf_writef_int(file, samples->data, frames)
                       : samples->dtype == DIA_F32 ? sf_writef_float(file, samples->data, frames)
                                                   : sf_writef_double(file, samples->data, frames);
    bool ok = count == frames || fail(error, "%s", sf_strerror(file));
    sf_close(file);
    if (ok && item->sound_notes)
        append_wav_chunks(stream, item->sound_notes->chunks, item->sound_notes->extent,
                          (sound_extent){frames, channels, item->sample_rate}, is_huge);
    return ok;
}

static bool write_wav(FILE *stream, const media *item, dia_error *error) {
    const sample_format *format = item->sample_format ? item->sample_format : sample_formats;
    dia_tensor *samples = encode(&item->view, format, error);
    bool ok = samples && write_samples(stream, item, format, samples, error);
    dia_tensor_free(samples);
    return ok;
}

const file_format wav_format = {
    "WAV", {"wav"}, MEDIA_SOUND, .recognizes = recognizes, .read = read_wav, .write = write_wav};
REGISTER_FORMAT(wav_format)
