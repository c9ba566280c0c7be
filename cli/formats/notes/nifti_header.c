/* libnifti prints its objections to a header, so it is only shown those that have been checked here. */
#include "formats/notes/nifti_header.h"

#include "common/message.h"
#include "formats/notes/notes.h"

#include <inttypes.h>
#include <math.h>
#include <nifti2_io.h>
#include <stdlib.h>
#include <string.h>

/* Four bytes after a header say whether extensions follow. */
enum { EXTENDER_BYTES = 4, MOST_AXES = 7 };

static const int type_codes[] = {
    [DIA_U8] = DT_UINT8,  [DIA_I8] = DT_INT8,    [DIA_U16] = DT_UINT16, [DIA_I16] = DT_INT16,   [DIA_U32] = DT_UINT32,
    [DIA_I32] = DT_INT32, [DIA_U64] = DT_UINT64, [DIA_I64] = DT_INT64,  [DIA_F32] = DT_FLOAT32, [DIA_F64] = DT_FLOAT64};

static const char *const unit_names[] = {
    [NIFTI_UNITS_UNKNOWN] = "", [NIFTI_UNITS_METER] = "m", [NIFTI_UNITS_MM] = "mm", [NIFTI_UNITS_MICRON] = "micron"};

__attribute__((constructor)) static void silence_library(void) {
    nifti_set_debug_level(0);
}

/* A header starts with its own size, in its byte order. */
static bool states_size(bytes head, uint32_t size) {
    return head.size >= 4 && (big_endian(head.data, 4) == size || big_endian(head.data, 4) == __builtin_bswap32(size));
}

int nifti_version_of(bytes head) {
    return states_size(head, sizeof(nifti_1_header)) ? 1 : states_size(head, sizeof(nifti_2_header)) ? 2 : 0;
}

/* The fields that say where the voxels are, of either version. */
typedef struct outline {
    int64_t dim[MOST_AXES + 1];
    int type;
    double offset;
} outline;

static bool describe(const outline *stated, size_t header_size, media *item, raw_array *array, dia_error *error) {
    int64_t sizes[MOST_AXES], rank = stated->dim[0];
    bool is_sound = rank >= 1 && rank <= MOST_AXES && stated->offset >= 0 && stated->offset < 0x1p40;
    for (int axis = 0; axis < MOST_AXES; axis++)
        is_sound &= (sizes[axis] = axis < rank ? stated->dim[axis + 1] : 1) >= 1;
    if (!is_sound)
        return fail(error, "a NIfTI file with a damaged header");
    int64_t colors = stated->type == DT_RGB24 ? 3 : stated->type == DT_RGBA32 ? 4 : 1, channels = colors;
    for (int axis = 3; axis < MOST_AXES; axis++) {
        if (sizes[axis] > 1 && channels > 1)
            return fail(error, "it has several axes besides the three of space, and only one can be the channels");
        channels *= sizes[axis];
    }
    size_t dtype = colors > 1 ? DIA_U8 : 1;
    while (colors == 1 && dtype < COUNT_OF(type_codes) && (!type_codes[dtype] || type_codes[dtype] != stated->type))
        dtype++;
    if (dtype == COUNT_OF(type_codes))
        return fail(error, "its voxels have the type %s, which is neither an integer nor a float of up to 64 bits",
                    nifti_datatype_to_string(stated->type));
    bool is_flat = sizes[2] == 1;
    sizes[is_flat ? 2 : 3] = channels;
    dia_tensor *layout = &array->layout;
    item->view = *layout = dia_tensor_dense((dia_dtype)dtype, is_flat ? 3 : 4, sizes, NULL);
    if (dia_tensor_check(layout, NULL) != DIA_OK)
        return fail(error, "its sizes pass the limit of any array");
    item->kind = is_flat ? MEDIA_PICTURE : MEDIA_VOLUME;
    item->is_multiband = colors == 1 && channels != 1 && channels != 3;
    use_fortran_order(layout);
    for (int axis = 0; colors > 1 && axis < layout->rank; axis++)
        layout->strides[axis] = axis + 1 < layout->rank ? layout->strides[axis] * colors : 1;
    /* Some programs leave the offset 0. */
    array->offset = (uint64_t)fmax(stated->offset, (double)(header_size + EXTENDER_BYTES));
    return true;
}

static nifti_image *parse(bytes header, int version, media *item, raw_array *array, dia_error *error) {
    union {
        nifti_1_header first;
        nifti_2_header second;
    } own;
    size_t size = version == 1 ? sizeof own.first : sizeof own.second;
    if (header.size < size)
        return set_error(error, "a NIfTI file that is cut off in its header"), NULL;
    memcpy(&own, header.data, size);
    if ((array->is_swapped = own.first.sizeof_hdr != (int)size))
        swap_nifti_header(&own, version);
    if (memcmp(version == 1 ? own.first.magic : own.second.magic, version == 1 ? "n+1" : "n+2", 4) != 0)
        return set_error(error, "a damaged NIfTI file, or the header of a .hdr and .img pair: save it as .nii"), NULL;
    outline stated = {.type = version == 1 ? own.first.datatype : own.second.datatype,
                      .offset = version == 1 ? own.first.vox_offset : (double)own.second.vox_offset};
    for (int i = 0; i <= MOST_AXES; i++)
        stated.dim[i] = version == 1 ? own.first.dim[i] : own.second.dim[i];
    if (!describe(&stated, size, item, array, error))
        return NULL;
    return checked(version == 1 ? nifti_convert_n1hdr2nim(own.first, NULL) : nifti_convert_n2hdr2nim(own.second, NULL));
}

bool read_nifti_header(bytes header, media *item, nifti_voxels *voxels, dia_error *error) {
    int version = nifti_version_of(header);
    nifti_image *image = parse(header, version, item, &voxels->array, error);
    if (!image)
        return false;
    /* The library has made 0 of what is not finite. */
    if (image->scl_slope && (image->scl_slope != 1 || image->scl_inter) && image->datatype != DT_RGB24 &&
        image->datatype != DT_RGBA32) {
        voxels->slope = image->scl_slope;
        voxels->intercept = image->scl_inter;
        item->view.dtype = item->view.dtype == DIA_F64 ? DIA_F64 : DIA_F32;
    }
    item->notes = picture_notes_new();
    world_place *place = &item->notes->place;
    const double spacing[] = {image->dx, image->dy, image->dz};
    for (int axis = 0; axis < 3; axis++)
        place->spacing[axis] = isfinite(spacing[axis]) ? fabs(spacing[axis]) : 0;
    if ((size_t)image->xyz_units < COUNT_OF(unit_names))
        snprintf(place->unit, sizeof place->unit, "%s", unit_names[image->xyz_units]);
    image->nifti_type = version == 1 ? NIFTI_FTYPE_NIFTI1_1 : NIFTI_FTYPE_NIFTI2_1;
    append_bytes(&place->nifti, image, sizeof *image); /* Without a file, it points to nothing. */
    nifti_image_free(image);
    return true;
}

/* Of a volume that came from another format: its axes are the world's. */
static void place_plainly(nifti_image *image, const world_place *place) {
    double metres = metres_in(place->unit), *spacing[] = {&image->dx, &image->dy, &image->dz};
    image->xyz_units = !metres ? NIFTI_UNITS_UNKNOWN : metres < 1e-5 ? NIFTI_UNITS_MICRON : NIFTI_UNITS_MM;
    double factor = metres ? metres / metres_in(unit_names[image->xyz_units]) : 1;
    for (int axis = 0; axis < 3; axis++)
        image->sto_xyz.m[axis][axis] = *spacing[axis] = place->spacing[axis] ? place->spacing[axis] * factor : 1;
    image->sform_code = NIFTI_XFORM_ALIGNED_ANAT;
}

/* The grid covers what it did. Its origin is the centre of the first voxel, and so moves by half their change. */
static void rescale(nifti_image *image, const double *scale) {
    double *spacing[] = {&image->dx, &image->dy, &image->dz};
    double *origin[] = {&image->qoffset_x, &image->qoffset_y, &image->qoffset_z};
    for (int axis = 0; axis < 3; axis++) {
        if (scale[axis] == 1)
            continue;
        *spacing[axis] *= scale[axis];
        for (int row = 0; row < 3; row++) {
            *origin[row] += image->qto_xyz.m[row][axis] * (scale[axis] - 1) / 2;
            image->sto_xyz.m[row][3] += image->sto_xyz.m[row][axis] * (scale[axis] - 1) / 2;
            image->sto_xyz.m[row][axis] *= scale[axis];
        }
        image->slice_code = 0;
        image->slice_start = image->slice_end = 0;
    }
}

static void describe_values(nifti_image *image, const media *item, dia_dtype dtype) {
    const dia_tensor *view = &item->view;
    image->nx = view->shape[0];
    image->ny = view->shape[1];
    image->nz = view->rank == 4 ? view->shape[2] : 1;
    image->nt = view->shape[view->rank - 1];
    image->nu = image->nv = image->nw = 1;
    image->ndim = image->nt > 1 ? 4 : view->rank == 4 || image->ndim > 2 ? 3 : 2;
    image->datatype = type_codes[dtype];
    image->nbyper = (int)dia_dtype_size(dtype);
    image->scl_slope = 1;
    image->scl_inter = image->cal_min = image->cal_max = image->intent_p1 = image->intent_p2 = image->intent_p3 = 0;
    image->intent_code = item->classes ? NIFTI_INTENT_LABEL : NIFTI_INTENT_NONE;
    image->intent_name[0] = image->aux_file[0] = '\0';
    if (item->is_mask || item->classes)
        image->descrip[0] = '\0';
}

bytes make_nifti_header(const media *item, raw_array *array) {
    const world_place *place = item->notes ? &item->notes->place : &(world_place){0};
    nifti_image image = {.nifti_type = NIFTI_FTYPE_NIFTI1_1, .dt = 1, .du = 1, .dv = 1, .dw = 1};
    if (place->nifti.size) {
        memcpy(&image, place->nifti.data, sizeof image);
        rescale(&image, place->scale);
    } else {
        place_plainly(&image, place);
    }
    dia_dtype dtype = item->view.dtype;
    dtype = dtype == DIA_BOOL ? DIA_U8 : dtype == DIA_F16 || dtype == DIA_BF16 ? DIA_F32 : dtype;
    describe_values(&image, item, dtype);
    array->layout = dia_tensor_dense(dtype, item->view.rank, item->view.shape, NULL);
    use_fortran_order(&array->layout);
    for (int axis = 0; axis < item->view.rank; axis++)
        if (item->view.shape[axis] > INT16_MAX)
            image.nifti_type = NIFTI_FTYPE_NIFTI2_1;

    bytes header = {0};
    if (image.nifti_type == NIFTI_FTYPE_NIFTI1_1) {
        nifti_1_header first = {0};
        image.iname_offset = sizeof first + EXTENDER_BYTES;
        nifti_convert_nim2n1hdr(&image, &first);
        first.pixdim[0] = first.pixdim[0] < 0 ? -1 : 1;
        append_bytes(&header, &first, sizeof first);
    } else {
        nifti_2_header second = {0};
        image.iname_offset = sizeof second + EXTENDER_BYTES;
        nifti_convert_nim2n2hdr(&image, &second);
        second.pixdim[0] = second.pixdim[0] < 0 ? -1 : 1;
        memcpy(second.magic, "n+2\0\r\n\032\n", sizeof second.magic);
        append_bytes(&header, &second, sizeof second);
    }
    append_bytes(&header, (char[EXTENDER_BYTES]){0}, EXTENDER_BYTES);
    array->offset = header.size;
    return header;
}
