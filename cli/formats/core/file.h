#ifndef CLI_FORMATS_CORE_FILE_H
#define CLI_FORMATS_CORE_FILE_H

#include "formats/format.h"

/* The format of a file that starts so. */
const file_format *format_of_content(bytes head, dia_error *error);

bool is_dense(const dia_tensor *tensor);

/* Copies a box into the blocks that it touches, and hands those that are due to `deliver`. */
typedef bool block_writer(media *item, const int64_t *start, const dia_tensor *block, dia_error *error);
bool gather(media *item, const int64_t *start, const dia_tensor *from, block_writer *deliver, dia_error *error);
void gathering_free(struct gathering *self);

#endif
