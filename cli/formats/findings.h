#ifndef CLI_FORMATS_FINDINGS_H
#define CLI_FORMATS_FINDINGS_H

#include "formats/format.h"

#include <diabolo/vision.h>

/* The classes or boxes of one picture, best first. It owns them and their names. */
typedef struct found_in_frame {
    dia_finding *findings;
    size_t count;
} found_in_frame;

/* What a model found in a file. */
typedef struct findings {
    const char *file;
    bool are_boxes, is_video;
    size_t ranks; /* The most classes that a frame can have. */
    found_in_frame *frames;
    size_t frame_count;
} findings;

/* Copies a result, as the next frame's. */
void add_findings(findings *self, const dia_vision_result *result);
void findings_free(findings *self);

/* As an item to write, which does not own them. */
media findings_as_media(findings *self);

extern const file_format csv_format;

#endif
