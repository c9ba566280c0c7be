#include "common/message.h"
#include "formats/core/file.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FORMATS = 64 };

/* By kind and then by name, whatever the order of linking. */
static const file_format *formats[MOST_FORMATS];
static size_t format_count;
static char extensions[MOST_FORMATS * 16], names[MOST_FORMATS * 16];

#define FROM_FFMPEG "pipe a film from 'ffmpeg -i FILE -f yuv4mpegpipe -', or its sound with '-f wav'"

/* What people give by mistake, and what to do about it. */
static const struct {
    size_t offset;
    const char *signature, *advice;
} strangers[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself: fetch that with 'git lfs pull'"},
    {0, "PK\3\4", "a ZIP archive, such as a .npz or a PyTorch checkpoint: save one array with numpy.save"},
    {128, "DICM", "a DICOM file: convert its series to NIfTI, as dcm2niix does"},
    {0, "\x80", "a Python pickle: save one array with numpy.save"},
    {0, "GIF8", "a GIF picture: convert it to PNG"},
    {4, "ftyp", "a HEIC, AVIF or MP4 file: convert a picture to PNG, and " FROM_FFMPEG},
    {0, "\x1A\x45\xDF\xA3", "a Matroska or WebM file: " FROM_FFMPEG},
    {8, "AVI ", "an AVI file: " FROM_FFMPEG},
};

static bool precedes(const file_format *a, const file_format *b) {
    if (a == &png_format || b == &png_format) /* The usual two lead. */
        return a == &png_format;
    if (a == &jpeg_format || b == &jpeg_format)
        return a == &jpeg_format;
    return a->kind != b->kind ? a->kind < b->kind : strcmp(a->extensions[0], b->extensions[0]) < 0;
}

/* Formats that share a name are neighbours. */
static void list_formats(char *list, bool by_name) {
    const char *words[MOST_FORMATS];
    size_t count = 0, length = 0;
    for (size_t i = 0; i < format_count; i++) {
        const char *word = by_name ? formats[i]->name : formats[i]->extensions[0];
        if ((!by_name || formats[i]->recognizes) && (!count || strcmp(word, words[count - 1]) != 0))
            words[count++] = word;
    }
    for (size_t i = 0; i < count; i++, length += strlen(list + length))
        snprintf(list + length, sizeof names - length, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", words[i]);
}

void register_format(const file_format *format) {
    if (format_count == MOST_FORMATS)
        abort();
    size_t at = format_count++;
    for (; at > 0 && precedes(format, formats[at - 1]); at--)
        formats[at] = formats[at - 1];
    formats[at] = format;
    list_formats(extensions, false);
    list_formats(names, true);
}

const char *format_extensions(void) {
    return extensions;
}

const file_format *format_named(const char *extension) {
    for (size_t i = 0; i < format_count; i++)
        for (size_t j = 0; j < COUNT_OF(formats[i]->extensions); j++)
            if (formats[i]->extensions[j] && strcasecmp(extension, formats[i]->extensions[j]) == 0)
                return formats[i];
    return NULL;
}

const file_format *format_of_file(const char *path) {
    FILE *stream = !is_standard_stream(path) && facts_of(path).kind == REGULAR_FILE ? open_to_read(path) : NULL;
    if (!stream)
        return NULL;
    unsigned char head[HEAD_BYTES];
    size_t size = fread(head, 1, sizeof head, stream);
    fclose(stream);
    return format_of_content((bytes){head, size}, &(dia_error){0});
}

const file_format *format_of_content(bytes head, dia_error *error) {
    for (int guesses = 0; head.size && guesses < 2; guesses++)
        for (size_t i = 0; i < format_count; i++)
            if (formats[i]->is_guessed == guesses && formats[i]->recognizes && formats[i]->recognizes(head))
                return formats[i];
    for (size_t i = 0; i < COUNT_OF(strangers); i++)
        if (has_signature(head, strangers[i].offset, strangers[i].signature)) {
            set_error(error, "this is %s", strangers[i].advice);
            return NULL;
        }
    if (head.size)
        set_error(error, "not a %s file", names);
    else
        set_error(error, "the file is empty");
    return NULL;
}
