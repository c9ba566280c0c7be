/* YUV4MPEG2: a line of parameters, and then for each frame a line that starts with FRAME and the frame's planes. */
#include "common/message.h"
#include "formats/picture.h"
#include "formats/video/planes.h"
#include "os/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "YUV4MPEG2"
#define FRAME_WORD "FRAME"

enum { LONGEST_HEADER = 4096 };

typedef struct video {
    frame_form form;
    frame_converter *converter;
    media planes; /* Of one frame. */
    int64_t next;
} video;

/* The values of the parameter C. The first is the default. A depth may follow those that have a prefix for it. */
static const struct sampling {
    const char *name, *deep_prefix;
    frame_form form;
} samplings[] = {
    {"420jpeg", NULL, {.step = {2, 2}, .planes = 3}},
    {"420", NULL, {.step = {2, 2}, .planes = 3}},
    {"420mpeg2", "420p", {.step = {2, 2}, .is_cosited = {false, true}, .planes = 3}},
    {"420paldv", NULL, {.step = {2, 2}, .is_cosited = {true, true}, .planes = 3}},
    {"411", NULL, {.step = {1, 4}, .planes = 3}},
    {"422", "422p", {.step = {1, 2}, .is_cosited = {false, true}, .planes = 3}},
    {"444", "444p", {.step = {1, 1}, .planes = 3}},
    {"444alpha", NULL, {.step = {1, 1}, .planes = 4}},
    {"mono", "mono", {.step = {1, 1}, .planes = 1}},
};

static bool recognizes(bytes head) {
    return has_signature(head, 0, SIGNATURE);
}

/* What follows the last parameter that starts with `key`, or NULL. Each has a space before it. */
static const char *value_of(const char *header, const char *key) {
    const char *found = NULL;
    for (const char *at = header; (at = strchr(at, ' '));)
        if (strncmp(++at, key, strlen(key)) == 0)
            found = at + strlen(key);
    return found;
}

static bool is_word(const char *value, const char *word) {
    return value && strcspn(value, " ") == strlen(word) && strncmp(value, word, strlen(word)) == 0;
}

/* 0 unless the value is a number of up to nine digits. */
static int64_t number_in(const char *value) {
    size_t length = value ? strspn(value, "0123456789") : 0;
    return length && length < 10 && length == strcspn(value, " ") ? strtoll(value, NULL, 10) : 0;
}

static const struct sampling *find_sampling(const char *value, int *bits) {
    *bits = 8;
    for (const struct sampling *each = samplings; each < samplings + COUNT_OF(samplings); each++) {
        if (!value || is_word(value, each->name))
            return each;
        size_t length = each->deep_prefix ? strlen(each->deep_prefix) : 0;
        int64_t depth = length && strncmp(value, each->deep_prefix, length) == 0 ? number_in(value + length) : 0;
        if (depth > 8 && depth <= 16) {
            *bits = (int)depth;
            return each;
        }
    }
    return NULL;
}

static bool parse_header(const char *header, frame_form *form, dia_error *error) {
    const char *name = value_of(header, "C"), *range = value_of(header, "XCOLORRANGE=");
    int bits;
    const struct sampling *sampling = find_sampling(name, &bits);
    if (!sampling)
        return fail(error, "a Y4M file in the unknown colour space \"%.*s\"", (int)strcspn(name, " "), name);
    *form = sampling->form;
    form->bits = bits;
    form->size[0] = number_in(value_of(header, "H"));
    form->size[1] = number_in(value_of(header, "W"));
    form->is_full_range = range ? is_word(range, "FULL") : form->planes == 1; /* As FFmpeg takes it. */
    return (form->size[0] && form->size[1]) || fail(error, "a Y4M file with a damaged header: it states no size");
}

static bool prepare(video *self, dia_error *error) {
    return allocate_media(&self->planes, DIA_U8, 1, (int64_t[]){(int64_t)frame_bytes(&self->form)}, error) &&
           (self->converter = frame_converter_new(&self->form, error)) != NULL;
}

/* Gives how many bytes it took. The line is whole if they are more than its length. */
static size_t read_line(media_file *file, char *line, size_t room) {
    size_t taken = 0;
    char letter = '\0';
    memset(line, 0, room);
    while (taken + 1 < room && read_bytes(file, &letter, 1) && letter) {
        if (letter == '\n')
            return taken + 1;
        line[taken++] = letter;
    }
    return feof(file->stream) || ferror(file->stream) ? taken : SIZE_MAX;
}

static bool fail_in_frame(const media_file *file, int64_t frame, dia_error *error) {
    if (ferror(file->stream))
        return fail(error, "%s", strerror(errno));
    return fail(error, "a damaged or cut-off Y4M file: frame %" PRId64 " is not whole", frame + 1);
}

/* Sets `*is_end` in the place of a frame's line. */
static bool start_frame(media *item, int64_t frame, bool *is_end, dia_error *error) {
    char line[sizeof FRAME_WORD + sizeof item->frame_parameters - 1];
    size_t taken = read_line(item->file, line, sizeof line);
    if ((*is_end = !taken && !ferror(item->file->stream)))
        return frame > 0 || fail(error, "a Y4M file without frames");
    if (taken != strlen(line) + 1 || !is_word(line, FRAME_WORD))
        return fail_in_frame(item->file, frame, error);
    memcpy(item->frame_parameters, line + strlen(FRAME_WORD), sizeof item->frame_parameters);
    return true;
}

/* A file that can seek is found whole, or not, before any work. */
static bool count_frames(media *item, size_t size, dia_error *error) {
    media_file *file = item->file;
    off_t start = ftello(file->stream);
    for (int64_t frame = 0;; frame++) {
        bool is_end;
        if (!start_frame(item, frame, &is_end, error))
            return false;
        if (is_end) {
            item->view.shape[0] = frame;
            return fseeko(file->stream, start, SEEK_SET) == 0 || fail(error, "%s", strerror(errno));
        }
        if ((uint64_t)ftello(file->stream) + size > file->size || fseeko(file->stream, (off_t)size, SEEK_CUR) != 0)
            return fail_in_frame(file, frame, error);
    }
}

static bool open_y4m(media *item, dia_error *error) {
    video *self = item->file->state = checked(calloc(1, sizeof *self));
    const frame_form *form = &self->form;
    char header[LONGEST_HEADER];
    size_t taken = read_line(item->file, header, sizeof header);
    if (taken != strlen(header) + 1)
        return fail(error, "a Y4M file that is damaged or cut off in its header");
    if (!parse_header(header, &self->form, error) || !check_pixels(2, form->size, error))
        return false;
    item->notes = picture_notes_new();
    append_bytes(&item->notes->video_header, header, strlen(header));
    item->view = dia_tensor_dense(DIA_U16, 4, (int64_t[]){1, form->size[0], form->size[1], form->planes}, NULL);
    item->view.shape[0] = DIA_FREE;
    return (item->file->is_pipe || count_frames(item, frame_bytes(form), error)) && prepare(self, error);
}

static bool read_frames(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    video *self = item->file->state;
    size_t size = frame_bytes(&self->form);
    if (start[0] != self->next || memcmp(to->shape + 1, item->view.shape + 1, 3 * sizeof *to->shape) != 0)
        return fail(error, "a video is read in order, a whole frame at a time");
    for (int64_t i = 0; i < to->shape[0]; i++, self->next++) {
        bool is_end;
        if (!start_frame(item, self->next, &is_end, error))
            return false;
        if (is_end && item->view.shape[0] == DIA_FREE) {
            item->view.shape[0] = self->next;
            return true;
        }
        if (is_end || read_bytes(item->file, self->planes.view.data, size) != size)
            return fail_in_frame(item->file, self->next, error);
        planes_to_pixels(self->converter, self->planes.view.data, (uint16_t *)to->data + i * to->strides[0]);
    }
    return true;
}

/* A new string for C: the source's, unless that has no room for the result's colour, alpha or depth. */
static char *choose_sampling(const char *source, const media *item) {
    int bits;
    const struct sampling *sampling = find_sampling(value_of(source, "C"), &bits);
    int64_t channels = item->view.shape[3];
    if (channels % 2 == 0)
        return format_text("444alpha");
    if (sampling->form.planes == 4 || (sampling->form.planes == 1 && (channels == 3 || has_indices(item))))
        sampling = find_sampling("444", &(int){0});
    bits = item->video_bits ? item->video_bits : bits;
    if (bits > 8 && !sampling->deep_prefix)
        sampling = find_sampling(sampling->form.step[0] > 1 ? "420mpeg2" : "422", &(int){0});
    return bits > 8 ? format_text("%s%d", sampling->deep_prefix, bits) : format_text("%s", sampling->name);
}

static int64_t common_factor(int64_t a, int64_t b) {
    return b ? common_factor(b, a % b) : a;
}

/* The frame keeps its shape on the screen, so its pixels change theirs if one axis grows more than the other. */
static void print_aspect(FILE *stream, const char *value, const int64_t *before, const int64_t *after) {
    char *end;
    int64_t width = strtoll(value, &end, 10), height = *end == ':' ? strtoll(end + 1, NULL, 10) : 0;
    int64_t wider = before[1] * after[0], taller = before[0] * after[1], shared = common_factor(wider, taller);
    if (wider == taller || width < 1 || height < 1 || __builtin_mul_overflow(width, wider / shared, &width) ||
        __builtin_mul_overflow(height, taller / shared, &height)) {
        fprintf(stream, " A%.*s", (int)strcspn(value, " "), value);
        return;
    }
    shared = common_factor(width, height);
    fprintf(stream, " A%" PRId64 ":%" PRId64, width / shared, height / shared);
}

/* A new string of the source's parameters, in their order, with those replaced that have changed. */
static char *make_header(const char *source, const frame_form *before, const media *item) {
    const int64_t *size = item->view.shape + 1;
    char *sampling = choose_sampling(source, item);
    const char *old = value_of(source, "C");
    bool is_same = old ? is_word(old, sampling) : strcmp(sampling, samplings->name) == 0;
    memory_stream header;
    FILE *stream = open_memory(&header);
    fputs(SIGNATURE, stream);
    for (const char *at = source; (at = strchr(at, ' '));) {
        int length = (int)strcspn(++at, " ");
        if (*at == 'W' || *at == 'H')
            fprintf(stream, " %c%" PRId64, *at, size[*at == 'W']);
        else if (*at == 'A')
            print_aspect(stream, at + 1, before->size, size);
        else if (length && (is_same || (*at != 'C' && strncmp(at, "XYSCSS=", 7) != 0)))
            fprintf(stream, " %.*s", length, at);
    }
    if (!is_same)
        fprintf(stream, " C%s", sampling);
    free(sampling);
    return close_memory(&header);
}

static bool create_y4m(media *item, dia_error *error) {
    video *self = item->file->state = checked(calloc(1, sizeof *self));
    const char *source = (const char *)item->notes->video_header.data, *fields = value_of(source, "I");
    frame_form before;
    if (!parse_header(source, &before, error))
        return false;
    if (item->view.shape[1] != before.size[0] && (is_word(fields, "t") || is_word(fields, "b") || is_word(fields, "m")))
        return fail(error, "the video is interlaced, and another height would mix its fields: deinterlace it first, "
                           "as FFmpeg does with -vf bwdif");
    char *header = make_header(source, &before, item);
    bool ok = parse_header(header, &self->form, error) && prepare(self, error);
    if (ok)
        fprintf(item->file->stream, "%s\n", header);
    free(header);
    return ok;
}

static bool write_frames(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    (void)start;
    video *self = item->file->state;
    FILE *stream = item->file->stream;
    media picture = *item;
    for (int64_t i = 0; i < from->shape[0]; i++) {
        picture.view = dia_tensor_dense(from->dtype, 3, from->shape + 1, NULL);
        picture.view.data = (char *)from->data + (size_t)i * dia_tensor_bytes(&picture.view);
        picture_to_planes(self->converter, &picture, self->planes.view.data);
        fprintf(stream, FRAME_WORD "%s\n", item->frame_parameters);
        fwrite(self->planes.view.data, 1, frame_bytes(&self->form), stream);
    }
    return fflush(stream) == 0 || fail(error, "%s", strerror(errno));
}

static void close_y4m(media_file *file) {
    video *self = file->state;
    if (self) {
        frame_converter_free(self->converter);
        media_free(&self->planes);
    }
    free(self);
}

static const file_format y4m_format = {"Y4M",
                                       {"y4m"},
                                       MEDIA_VIDEO,
                                       .reads_pipes = true,
                                       .writes_pipes = true,
                                       .recognizes = recognizes,
                                       .open = open_y4m,
                                       .read_box = read_frames,
                                       .create = create_y4m,
                                       .write_box = write_frames,
                                       .close = close_y4m};
REGISTER_FORMAT(y4m_format)
