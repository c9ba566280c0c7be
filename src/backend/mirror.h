#ifndef DIA_BACKEND_MIRROR_H
#define DIA_BACKEND_MIRROR_H

/* A block from dia_alloc() may have a mirror: a buffer on the device that trains it. The block stays what is shared,
 * compared and kept, while its values live in the mirror and come back on demand. A block's owners agree on one lock
 * for these calls, and the device outlives the mirror. All but the first accept NULL. */

#include "backend/backend.h"

/* The block's buffer, which is made and filled if need be. */
dia_status dia_mirror(dia_device *device, void *block, dia_buffer **buffer, dia_error *error);

/* Says that the device has written the mirror, so that the block's own bytes are out of date. */
void dia_outdate(void *block);

/* Before the host reads a block. It fails if the device was lost with values that only it had. */
dia_status dia_fetch_block(void *block, dia_error *error);

/* Before the host writes one, and after fetching it unless it writes all. */
void dia_drop_mirror(void *block);

/* A new block with the same values, which are copied where they are. `block` is not NULL. */
dia_status dia_clone_block(const dia_allocator *allocator, void *block, void **clone, dia_error *error);

/* Fills a block with zeros, likewise. */
dia_status dia_clear_block(void *block, dia_error *error);

#endif
