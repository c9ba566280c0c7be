#include "media.h"
#include "message.h"

#include <sndfile.h>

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
    return allocate_media(item, DIA_F32, 2, (int64_t[]){info->frames, info->channels}, error) &&
           (sf_readf_float(file, item->view.data, info->frames) == info->frames || fail(error, "a cut-off WAV file"));
}

static bool read_wav(bytes content, media *item, dia_error *error) {
    FILE *stream = checked(fmemopen(content.data, content.size, "rb"));
    SF_INFO info = {0};
    SNDFILE *file = sf_open_virtual(&stream_calls, SFM_READ, &info, stream);
    bool ok = file ? decode(file, &info, item, error) : fail(error, "a damaged WAV file (%s)", sf_strerror(NULL));
    if (file)
        sf_close(file);
    fclose(stream);
    return ok;
}

static bool write_wav(FILE *stream, const media *item, dia_error *error) {
    SF_INFO info = {.samplerate = item->sample_rate,
                    .channels = (int)item->view.shape[1],
                    .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
    SNDFILE *file = sf_open_virtual(&stream_calls, SFM_WRITE, &info, stream);
    if (!file)
        return fail(error, "%s", sf_strerror(NULL));
    sf_command(file, SFC_SET_CLIPPING, NULL, SF_TRUE);
    bool ok = sf_writef_float(file, item->view.data, item->view.shape[0]) == item->view.shape[0] ||
              fail(error, "%s", sf_strerror(file));
    sf_close(file);
    return ok;
}

const file_format wav_format = {{"wav"}, MEDIA_SOUND, recognizes, read_wav, write_wav};
