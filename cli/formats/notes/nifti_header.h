#ifndef CLI_FORMATS_NOTES_NIFTI_HEADER_H
#define CLI_FORMATS_NOTES_NIFTI_HEADER_H

#include "formats/core/raw.h"

/* Of the longer version. */
enum { NIFTI_HEADER_BYTES = 540 };

typedef struct nifti_voxels {
    raw_array array;
    double slope, intercept; /* The first is 0 if the stored values are the true ones. */
} nifti_voxels;

/* 1 or 2, or 0 if a file that starts so is no NIfTI. */
int nifti_version_of(bytes head);

/* Describes the item, with its notes, and its voxels but for their descriptor. */
bool read_nifti_header(bytes header, media *item, nifti_voxels *voxels, dia_error *error);

/* New bytes of all that precedes the voxels, which are to lie as `array` then says. */
bytes make_nifti_header(const media *item, raw_array *array);

#endif
