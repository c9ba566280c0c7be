#include "formats/findings.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>

void add_findings(findings *self, const dia_vision_result *result) {
    self->are_boxes = result->task == DIA_TASK_BOXES;
    self->ranks = result->most;
    if (!(self->frame_count & (self->frame_count - 1))) /* The room doubles. */
        self->frames = resize_array(self->frames, 2 * self->frame_count + 1, sizeof *self->frames);
    dia_finding *copies = checked(calloc(result->count + 1, sizeof *copies));
    for (size_t i = 0; i < result->count; i++) {
        copies[i] = result->findings[i];
        copies[i].name = checked(strdup(copies[i].name));
    }
    self->frames[self->frame_count++] = (found_in_frame){copies, result->count};
}

void findings_free(findings *self) {
    if (!self)
        return;
    for (size_t frame = 0; frame < self->frame_count; frame++) {
        for (size_t i = 0; i < self->frames[frame].count; i++)
            free((char *)self->frames[frame].findings[i].name);
        free(self->frames[frame].findings);
    }
    free(self->frames);
    free(self);
}

media findings_as_media(findings *self) {
    return (media){MEDIA_FINDINGS, dia_tensor_dense(DIA_U8, 1, (int64_t[]){0}, NULL), .findings = self};
}
