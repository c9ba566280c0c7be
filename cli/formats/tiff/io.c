#include "common/message.h"
#include "formats/core/raw.h"
#include "formats/tiff/tiff_file.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

static void note_trouble(tiff_file *self, const char *text) {
    if (!*self->trouble)
        snprintf(self->trouble, sizeof self->trouble, "%.199s", text);
}

static bool mentions_any(const char *text, const char *const *phrases) {
    while (*phrases && !strstr(text, *phrases))
        phrases++;
    return *phrases != NULL;
}

/* It calls a bad value of any tag an error, and goes on without that tag if it can. */
__attribute__((format(printf, 4, 0))) static int on_error(TIFF *handle, void *user, const char *module,
                                                          const char *format, va_list arguments) {
    (void)handle, (void)module;
    char text[sizeof((tiff_file *)0)->trouble];
    vsnprintf(text, sizeof text, format, arguments);
    if (!strstr(text, "Bad value") || !mentions_any(text, (const char *[]){"Resolution", "Orientation", NULL}))
        note_trouble(user, text);
    return 1;
}

/* Real files draw warnings about their tags, which do no harm unless libtiff makes up where the pixels are. Decoders
 * warn, and go on, where data is damaged. */
__attribute__((format(printf, 4, 0))) static int on_warning(TIFF *handle, void *user, const char *module,
                                                            const char *format, va_list arguments) {
    (void)handle, (void)module;
    static const char *const harmless[] = {"Old-style",        "old-style",  "EOI code",
                                           "progressive",      "extraneous", "exceeds expected",
                                           "sampling factors", "ubsampling", NULL};
    tiff_file *self = user;
    char text[sizeof self->trouble];
    vsnprintf(text, sizeof text, format, arguments);
    if (self->is_decoding
            ? !mentions_any(text, harmless)
            : strstr(text, "looping") || (strstr(text, "Incorrect count") &&
                                          mentions_any(text, (const char *[]){"Offsets", "ByteCounts", NULL})))
        note_trouble(self, text);
    return 1;
}

bool read_tiff_bytes(tiff_file *self, uint64_t offset, void *data, size_t size) {
    bool ok = read_at(self->descriptor, offset, data, size, &(dia_error){0});
    if (!ok && !self->is_written)
        note_trouble(self, "a part of it lies past its end");
    return ok;
}

/* libtiff itself passes over some reads that fall short, such as that of the link to the next page. */
static tmsize_t read_some(thandle_t user, void *data, tmsize_t size) {
    tiff_file *self = user;
    if (!read_tiff_bytes(self, self->position, data, (size_t)size))
        return 0;
    self->position += (uint64_t)size;
    return size;
}

static tmsize_t write_some(thandle_t user, void *data, tmsize_t size) {
    tiff_file *self = user;
    dia_error error;
    if (!write_at(self->descriptor, self->position, data, (size_t)size, &error)) {
        note_trouble(self, error.message);
        return 0;
    }
    self->position += (uint64_t)size;
    return size;
}

static toff_t size_of(thandle_t user) {
    return facts_of_descriptor(((tiff_file *)user)->descriptor).size;
}

static toff_t seek(thandle_t user, toff_t offset, int whence) {
    tiff_file *self = user;
    return self->position = offset + (whence == SEEK_CUR ? self->position : whence == SEEK_END ? size_of(user) : 0);
}

static int leave_open(thandle_t user) {
    (void)user;
    return 0;
}

/* For the few messages that belong to no file. */
__attribute__((constructor)) static void silence_library(void) {
    TIFFSetErrorHandler(NULL);
    TIFFSetWarningHandler(NULL);
}

tiff_file *start_tiff(media_file *file, const char *mode) {
    tiff_file *self = file->state = checked(calloc(1, sizeof *self));
    self->descriptor = fileno(file->stream);
    self->is_written = file->is_output;
    TIFFOpenOptions *options = checked(TIFFOpenOptionsAlloc());
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, self);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, self);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, INT32_MAX);
    self->handle =
        TIFFClientOpenExt("TIFF", mode, self, read_some, write_some, seek, leave_open, size_of, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    return self;
}

bool check_tiff(const tiff_file *self, bool ok, dia_error *error) {
    if (ok && !*self->trouble)
        return true;
    const char *cause = *self->trouble ? self->trouble : "libtiff gives no reason";
    return self->is_written ? fail(error, "%s", cause)
                            : fail(error, "a damaged, cut-off or unusual TIFF file (%s)", cause);
}
