#include "formats/media.h"

#include "common/message.h"
#include "common/output.h"
#include "formats/picture.h"
#include "formats/wav.h"

#include <stdlib.h>
#include <string.h>

static const file_format *const formats[] = {&png_format, &jpeg_format, &wav_format, &npy_format, &pb_format};

#define CONVERT_PICTURE " picture: convert it to PNG or JPEG"
#define CONVERT_SOUND " sound: convert it to WAV"

/* What people give by mistake, and what to do about it. */
static const struct {
    size_t offset;
    const char *signature, *advice;
} strangers[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself: fetch that with 'git lfs pull'"},
    {0, "PK\3\4", "a ZIP archive, such as a .npz or a PyTorch checkpoint: save one array with numpy.save"},
    {0, "\x80", "a Python pickle: save one array with numpy.save"},
    {0, "GIF8", "a GIF" CONVERT_PICTURE},
    {0, "BM", "a BMP" CONVERT_PICTURE},
    {0, "II*", "a TIFF" CONVERT_PICTURE},
    {0, "MM", "a TIFF" CONVERT_PICTURE},
    {8, "WEBP", "a WebP" CONVERT_PICTURE},
    {4, "ftyp", "a HEIC, AVIF or MP4 file: convert it to PNG, JPEG or WAV"},
    {0, "ID3", "an MP3" CONVERT_SOUND},
    {0, "fLaC", "a FLAC" CONVERT_SOUND},
    {0, "OggS", "an Ogg" CONVERT_SOUND},
};

const file_format *format_named(const char *extension) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        for (size_t j = 0; j < COUNT_OF(formats[i]->extensions); j++)
            if (formats[i]->extensions[j] && strcasecmp(extension, formats[i]->extensions[j]) == 0)
                return formats[i];
    return NULL;
}

static bool decode(bytes content, media *item, dia_error *error) {
    if (content.size == 0)
        return fail(error, "the file is empty");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i]->recognizes(content)) {
            item->kind = formats[i]->kind;
            return formats[i]->read(content, item, error);
        }
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        if (has_signature(content, strangers[i].offset, strangers[i].signature))
            return fail(error, "this is %s", strangers[i].advice);
    return fail(error, "not a PNG, JPEG, WAV, .npy or .pb file");
}

static bool read_as_asked(const char *path, media *item, dia_error *error) {
    bytes content;
    bool ok = read_file(path, &content, error) && decode(content, item, error);
    free(content.data);
    if (!ok)
        media_free(item);
    return ok || fail_about(error, path);
}

bool read_media(const char *path, media *item, dia_error *error) {
    *item = (media){0};
    return read_as_asked(path, item, error);
}

bool read_mask(const char *path, media *item, dia_error *error) {
    *item = (media){.is_mask = true};
    return read_as_asked(path, item, error);
}

bool write_media(const char *path, const file_format *format, const media *item, dia_error *error) {
    output_file file;
    return output_open(&file, path, error) && output_close(&file, format->write(file.stream, item, error), error);
}

bool allocate_media(media *item, dia_dtype dtype, int rank, const int64_t *shape, dia_error *error) {
    dia_tensor like = dia_tensor_dense(dtype, rank, shape, NULL);
    return dia_tensor_check(&like, error) == DIA_OK && check_memory(dia_tensor_bytes(&like), error) &&
           replace_storage(item, dia_tensor_new(dtype, rank, shape, error));
}

bool replace_storage(media *item, dia_tensor *tensor) {
    if (!tensor)
        return false;
    dia_tensor_free(item->storage);
    item->storage = tensor;
    item->view = *tensor;
    return true;
}

void media_free(media *item) {
    dia_tensor_free(item->storage);
    picture_notes_free(item->notes);
    sound_notes_free(item->sound_notes);
    *item = (media){0};
}
