/* NIfTI-1 and -2, plain or through gzip. libnifti reads and makes the headers. The voxels are moved here, in pieces,
 * because it would read them whole and pad a short file with zeros. */
#include "common/message.h"
#include "formats/core/raw.h"
#include "formats/notes/nifti_header.h"
#include "formats/picture.h"
#include "os/os.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

/* Deflate packs no tighter than this. */
enum { BEST_PACKING = 1032, BLOCK_BYTES = 1 << 16, MOST_TRAILING_BYTES = 1 << 26 };
#define MOST_PACKED_VOXELS ((long long)1 << 31)

typedef struct scan {
    nifti_voxels voxels;
    gzFile packed;  /* Until it has been unpacked. */
    FILE *unpacked; /* The temporary file that stands for one of gzip. */
} scan;

static const file_format packed_format;

static bool recognizes_plain(bytes head) {
    return nifti_version_of(head) != 0;
}

static bool recognizes_packed(bytes head) {
    return has_signature(head, 0, "\x1F\x8B");
}

static bool check_gzip(gzFile packed, dia_error *error) {
    int code;
    const char *message = gzerror(packed, &code), *cause = strstr(message, ": ");
    return code == Z_OK || fail(error, "a damaged or cut-off gzip file (%s)", cause ? cause + 2 : message);
}

static uint64_t end_of(const raw_array *array) {
    return array->offset + dia_tensor_bytes(&array->layout);
}

static bool fail_as_cut(const raw_array *array, dia_error *error) {
    return fail(error, "a cut-off NIfTI file: its header promises %" PRIu64 " bytes", end_of(array));
}

/* To its end, where the checksum is. */
static bool unpack(scan *self, dia_error *error) {
    raw_array *array = &self->voxels.array;
    if (!self->unpacked && !(self->unpacked = open_scratch(error)))
        return false;
    array->descriptor = fileno(self->unpacked);
    gzrewind(self->packed);
    char block[BLOCK_BYTES];
    uint64_t size = 0;
    for (int found; (found = gzread(self->packed, block, sizeof block)) > 0; size += (uint64_t)found) {
        if (size > end_of(array) + MOST_TRAILING_BYTES)
            return fail(error, "a damaged NIfTI file: it holds far more than its header promises");
        if (!write_at(array->descriptor, size, block, (size_t)found, error))
            return fail_scratch(error);
    }
    if (!check_gzip(self->packed, error) || (size < end_of(array) && !fail_as_cut(array, error)))
        return false;
    gzclose(self->packed);
    self->packed = NULL;
    return true;
}

static bool open_nifti(media *item, dia_error *error) {
    media_file *file = item->file;
    scan *self = file->state = checked(calloc(1, sizeof *self));
    unsigned char start[NIFTI_HEADER_BYTES];
    bytes header = {start, 0};
    if (item->format == &packed_format) {
        int descriptor = dup(fileno(file->stream));
        if (descriptor < 0 || lseek(descriptor, 0, SEEK_SET) != 0)
            return fail(error, "%s", strerror(errno));
        self->packed = checked(gzdopen(descriptor, "rb"));
        int found = gzread(self->packed, start, sizeof start);
        if (!check_gzip(self->packed, error))
            return false;
        header.size = (size_t)found;
        if (!nifti_version_of(header))
            return fail(error, "a gzip file that holds no NIfTI: unpack it first");
    } else {
        header.size = fread(start, 1, sizeof start, file->stream);
    }
    raw_array *array = &self->voxels.array;
    if (!read_nifti_header(header, item, &self->voxels, error))
        return false;
    array->descriptor = fileno(file->stream);
    return check_streamed_pixels(item, self->packed ? MOST_PACKED_VOXELS : MOST_STREAMED_PIXELS, error) &&
           (end_of(array) / (self->packed ? BEST_PACKING : 1) <= file->size || fail_as_cut(array, error));
}

/* In double precision, as nibabel does it, and a slice of the last axis but one at a time. */
static bool read_scaled(const nifti_voxels *voxels, const int64_t *start, const dia_tensor *to, dia_error *error) {
    int axis = to->rank - 2;
    int64_t at[DIA_MAX_RANK], in_box[DIA_MAX_RANK] = {0};
    memcpy(at, start, (size_t)to->rank * sizeof *at);
    dia_tensor like = *to;
    like.shape[axis] = 1;
    media slice = {0};
    bool ok = allocate_media(&slice, DIA_F64, like.rank, like.shape, error);
    for (; ok && in_box[axis] < to->shape[axis]; in_box[axis]++, at[axis]++) {
        ok = read_raw_box(&voxels->array, at, &slice.view, error);
        double *values = slice.view.data;
        for (int64_t i = 0, count = dia_tensor_count(&like); i < count; i++)
            values[i] = values[i] * voxels->slope + voxels->intercept;
        dia_tensor place = box_of(to, in_box, like.shape);
        ok = ok && dia_tensor_copy(&place, &slice.view, error) == DIA_OK;
    }
    media_free(&slice);
    return ok;
}

static bool read_voxels(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    scan *self = item->file->state;
    if (self->packed && !unpack(self, error))
        return false;
    return self->voxels.slope ? read_scaled(&self->voxels, start, to, error)
                              : read_raw_box(&self->voxels.array, start, to, error);
}

static bool create_nifti(media *item, dia_error *error) {
    scan *self = item->file->state = checked(calloc(1, sizeof *self));
    raw_array *array = &self->voxels.array;
    if (item->format == &packed_format && !(self->unpacked = open_scratch(error)))
        return false;
    bytes header = make_nifti_header(item, array);
    array->descriptor = fileno(self->unpacked ? self->unpacked : item->file->stream);
    bool ok = write_at(array->descriptor, 0, header.data, header.size, error) &&
              (resize_file(array->descriptor, end_of(array)) || fail(error, "%s", strerror(errno)));
    free(header.data);
    return ok;
}

static bool write_voxels(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    const scan *self = item->file->state;
    return write_raw_box(&self->voxels.array, start, from, error);
}

static bool pack(media *item, dia_error *error) {
    const raw_array *array = &((const scan *)item->file->state)->voxels.array;
    int descriptor = dup(fileno(item->file->stream));
    if (descriptor < 0)
        return fail(error, "%s", strerror(errno));
    gzFile packed = checked(gzdopen(descriptor, "wb3"));
    char block[BLOCK_BYTES];
    bool ok = true;
    for (uint64_t at = 0, end = end_of(array); ok && at < end; at += sizeof block) {
        size_t size = end - at < sizeof block ? (size_t)(end - at) : sizeof block;
        ok = read_at(array->descriptor, at, block, size, error) &&
             (gzwrite(packed, block, (unsigned)size) > 0 || fail(error, "%s", strerror(errno)));
    }
    bool is_closed = gzclose(packed) == Z_OK;
    /* The header names the system that wrote it. That is always Unix, so that the file is the same on all. */
    return ok && (is_closed || fail(error, "%s", strerror(errno))) &&
           write_at(fileno(item->file->stream), 9, "\3", 1, error);
}

static void close_nifti(media_file *file) {
    scan *self = file->state;
    if (self && self->packed)
        gzclose(self->packed);
    if (self && self->unpacked)
        fclose(self->unpacked);
    free(self);
}

#define NIFTI_FIELDS                                                                                                   \
    .kind = MEDIA_VOLUME, .holds_both = true, .lacks_alpha = true, .holds_any_values = true, .open = open_nifti,       \
    .read_box = read_voxels, .create = create_nifti, .write_box = write_voxels, .close = close_nifti

static const file_format plain_format = {"NIfTI", {"nii"}, NIFTI_FIELDS, .recognizes = recognizes_plain};
static const file_format packed_format = {
    "NIfTI", {"nii.gz"}, NIFTI_FIELDS, .recognizes = recognizes_packed, .finish_writing = pack};
REGISTER_FORMAT(plain_format)
REGISTER_FORMAT(packed_format)
