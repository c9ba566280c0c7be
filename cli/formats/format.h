#ifndef CLI_FORMATS_FORMAT_H
#define CLI_FORMATS_FORMAT_H

/* A file in this folder defines a file_format and names it in REGISTER_FORMAT(). Nothing else lists it. */

#include "common/output.h"
#include "formats/media.h"

/* How many of a file's first bytes `recognizes` sees. */
enum { HEAD_BYTES = 512 };

/* A file that is open for a format. */
typedef struct media_file {
    FILE *stream; /* At its start. It can seek and has a descriptor, unless it `is_pipe`. */
    bool is_pipe;
    uint64_t size; /* Of a file that is read, and is no pipe. */
    void *state;   /* The format's own, which `close` frees. */

    /* `create` may set the shape of blocks, and `write_box` then receives just those, clipped at the far edges. They
     * come in raster order, or as soon as each is complete if it `takes_any_order`. */
    int64_t block[DIA_MAX_RANK];
    bool takes_any_order;

    int64_t written; /* The elements that it has been given. */

    /* The rest is not the format's. */
    char *path;
    bool is_output;
    unsigned char head[HEAD_BYTES];
    size_t head_size, head_taken;
    output_file output;
    struct gathering *gathering;
} media_file;

void register_format(const file_format *format);
#define REGISTER_FORMAT(format)                                                                                        \
    __attribute__((constructor)) static void register_##format(void) {                                                 \
        register_format(&(format));                                                                                    \
    }

/* As fread(), but it also gives the bytes by which a pipe was recognised. */
size_t read_bytes(media_file *file, void *data, size_t size);

#endif
