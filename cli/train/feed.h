#ifndef CLI_TRAIN_FEED_H
#define CLI_TRAIN_FEED_H

#include "train/shelf.h"

#include <diabolo/data.h>

/* What one input or target reads: the examples for training, and then any that are only for validation. */
typedef struct feed {
    const dia_tensor_info *port;
    dia_source_kind kind;
    shelf shelves[2];
    const struct feed *lender; /* Whose folders of classes give this target's labels, or NULL. */
    int sample_rate;           /* Of all its sounds, or 0. */
} feed;

static inline bool is_channel_count(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

/* Tells pictures from tensors. */
bool examine_input(feed *self, dia_error *error);

/* Tells masks, pictures and tensors apart as far as their form can, and whether the target must be about classes. */
bool examine_target(feed *self, bool has_pictured_input, bool *has_classes, dia_error *error);

dia_source source_of(feed *self);

/* Whether the item is a picture, or bytes in the shape of one. */
bool holds_pixels(const media *item);

/* Views an array in such a shape as [height, width, channels]. */
void view_as_picture(media *item);

#endif
