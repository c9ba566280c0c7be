#ifndef DIA_BASE_DIGEST_H
#define DIA_BASE_DIGEST_H

/* Checksums that tell accidents apart. Checkpoints hold them, so they never change. */

#include <stddef.h>
#include <stdint.h>

uint64_t dia_digest_word(uint64_t digest, uint64_t word);
uint64_t dia_digest_bytes(uint64_t digest, const void *data, size_t size);

#endif
