#include "run/frame_note.h"

#include "common/message.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define SIZE "%" PRId64 "x%" PRId64

/* As in dia_image_session_frame(). */
typedef struct placement {
    int64_t frame[2], corner[2], size[2];
} placement;

static bool differ(const int64_t *a, const int64_t *b) {
    return a[0] != b[0] || a[1] != b[1];
}

/* What was done to the picture, as a new string. */
static char *describe(const placement *found, const int64_t *own) {
    const int64_t *frame = found->frame, *size = found->size;
    if (!differ(frame, size))
        return format_text("resized from " SIZE " to " SIZE, own[1], own[0], size[1], size[0]);
    const char *done = size[0] > frame[0] || size[1] > frame[1] ? "cropped" : "padded";
    char *start = differ(size, own)
                      ? format_text("resized from " SIZE " to " SIZE " and %s", own[1], own[0], size[1], size[0], done)
                      : format_text("%s from " SIZE, done, own[1], own[0]);
    char *text = format_text("%s to " SIZE ", with its corner at %" PRId64 ",%" PRId64, start, frame[1], frame[0],
                             found->corner[1], found->corner[0]);
    free(start);
    return text;
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(a, b);
}

void note_frame(runner *self, const dia_tensor *picture) {
    const int64_t *own = picture->shape;
    placement found = {0}, next;
    /* Results differ only in whether their padding was cut off, and one that keeps it has more to tell. */
    for (size_t i = 0; dia_image_session_frame(self->image_session, i, next.frame, next.corner, next.size); i++)
        if (differ(next.frame, next.size) || (differ(next.size, own) && !found.frame[0]))
            found = next;
    if (!found.frame[0])
        return;
    char *text = describe(&found, own);
    if (*(char **)checked(tsearch(text, &self->noted_frames, compare_texts)) != text) {
        free(text);
        return;
    }
    progress_clear(&self->bar);
    print_line(stderr, "diabolo: note: the picture was %s; coordinates in arrays refer to " SIZE, text, found.frame[1],
               found.frame[0]);
}

void forget_frames(runner *self) {
    while (self->noted_frames) {
        char *text = *(char **)self->noted_frames;
        tdelete(text, &self->noted_frames, compare_texts);
        free(text);
    }
}
