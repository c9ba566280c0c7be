#include "base/digest.h"

#include "base/random.h"

#include <string.h>

uint64_t dia_digest_word(uint64_t digest, uint64_t word) {
    return dia_random_bits((dia_random_key){digest}, word);
}

uint64_t dia_digest_bytes(uint64_t digest, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += sizeof digest) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, size - at < sizeof word ? size - at : sizeof word);
        digest = dia_digest_word(digest, word);
    }
    return digest;
}
