#ifndef DIA_JS_BRIDGE_H
#define DIA_JS_BRIDGE_H

/* What JavaScript needs beside the public functions, which it calls directly. */

#include <diabolo/diabolo.h>

/* Where a public struct keeps a field. JavaScript reads this as five 32-bit words. */
typedef struct bridge_field {
    const char *owner, *name, *kind;
    size_t offset, owner_size;
} bridge_field;

/* NULL for an index past the last. */
const bridge_field *bridge_field_at(size_t index);

typedef struct bridge_example {
    const dia_tensor *tensor;
    const dia_tensor *indices; /* What it is as a mask, if it has a palette. Otherwise NULL. */
    const uint8_t *name;       /* Bytes, so that JavaScript sets the address of text that it keeps. */
    const dia_mask_format *format;
} bridge_example;

/* Makes a source that gives copies of `examples`, or with NULL the input pictures.
 * It is C because all the model's threads read it. */
void bridge_source_init(dia_source *source, dia_source_kind kind, bridge_example *examples);

/* Gives the loop's `on_start` and `on_report` a preview of each score, or NULL, in place of `user`. It serves one loop
 * at a time. It is C because a call from a callback in JavaScript could not wait for the GPU. */
void bridge_add_previews(dia_loop_options *options, dia_trainer *trainer, dia_dataset *dataset);

size_t bridge_bytes_in_use(void);

#endif
