#include "common/kinds.h"

#include "common/message.h"
#include "formats/picture.h"

#include <inttypes.h>
#include <string.h>

bool is_scan(const media *item) {
    return item->notes && item->notes->place.nifti.size;
}

/* Leaves only the first position of an axis. */
static bool take_first(media *item, int axis, dia_error *error) {
    media first = {0};
    dia_tensor like = item->view;
    like.shape[axis] = 1;
    if (!check_pixels(3, like.shape, error) || !allocate_media(&first, like.dtype, like.rank, like.shape, error) ||
        !read_box(item, (int64_t[4]){0}, &first.view, error) || !finish_reading(item, error)) {
        media_free(&first);
        return false;
    }
    close_media(item);
    return replace_storage(item, first.storage);
}

/* Makes a picture of two of the three axes, with the axis `channels` as its channels. */
static void flatten(media *item, int dropped, int channels) {
    dia_tensor whole = item->view;
    const int axes[] = {dropped == 0, dropped == 2 ? 1 : 2, channels};
    item->view.rank = 3;
    for (int i = 0; i < 3; i++) {
        item->view.shape[i] = whole.shape[axes[i]];
        item->view.strides[i] = whole.strides[axes[i]];
    }
    if (item->notes && dropped == 0)
        memmove(item->notes->place.spacing, item->notes->place.spacing + 1, 2 * sizeof(double));
    item->is_multiband |= channels == dropped;
    item->kind = MEDIA_PICTURE;
}

/* Or DIA_FREE. */
static int64_t channels_of(const dia_tensor_info *input) {
    int64_t first = input->shape[1], last = input->shape[input->rank - 1];
    return first == DIA_FREE || (last != DIA_FREE && last < first) ? last : first;
}

/* tifffile stores an array of channels, height and width as pages, and one with its channels last likewise. One or
 * three are left out, since those would be slices. Gives the axis, or -1. */
static int find_channel_axis(const media *item, const dia_tensor_info *input) {
    int64_t wanted = channels_of(input);
    if (wanted < 2 || wanted == 3 || item->view.shape[3] != 1 || is_scan(item))
        return -1;
    return item->view.shape[0] == wanted ? 0 : item->view.shape[2] == wanted ? 2 : -1;
}

/* Unless it is told, tifffile calls the first axis of many a volume its channels. If the model takes other channels,
 * that axis is the slices, and the channels are the next axis, the last, or none. */
static bool make_channels_slices(media *item, int64_t wanted, dia_error *error) {
    static const int orders[][4] = {{2, 0, 1, 3}, {3, 1, 2, 0}, {3, 0, 1, 2}};
    const int64_t *shape = item->view.shape;
    bool is_picture = item->kind == MEDIA_PICTURE;
    int order = is_picture ? (wanted == 1 ? 0 : -1) : shape[0] == wanted ? 1 : shape[2] == wanted ? 2 : -1;
    if (order < 0 || shape[item->view.rank - 1] == wanted)
        return true;
    if (!load_media(item, error))
        return false;
    dia_tensor before = item->view;
    before.shape[3] = is_picture ? 1 : before.shape[3];
    item->view.rank = 4;
    for (int axis = 0; axis < 4; axis++) {
        item->view.shape[axis] = before.shape[orders[order][axis]];
        item->view.strides[axis] = before.strides[orders[order][axis]];
    }
    double *spacing = item->notes->place.spacing;
    if (is_picture)
        memcpy(spacing, (double[]){spacing[2], spacing[0], spacing[1]}, 3 * sizeof *spacing);
    item->kind = MEDIA_VOLUME;
    item->is_multiband = wanted != 1 && wanted != 3;
    return true;
}

/* Gives a scan of one slice its third axis back. */
static bool make_slice_volume(media *item, dia_error *error) {
    if (!load_media(item, error))
        return false;
    const int64_t *shape = item->view.shape;
    item->view = dia_tensor_dense(item->view.dtype, 4, (int64_t[]){shape[0], shape[1], 1, shape[2]}, item->view.data);
    item->kind = MEDIA_VOLUME;
    return true;
}

bool settle_kind(media *item, const dia_tensor_info *input, dia_error *error) {
    bool takes_volumes = input->rank == 5;
    if (takes_volumes && item->notes && item->notes->has_unsure_axes)
        return make_channels_slices(item, channels_of(input), error);
    if (takes_volumes && item->kind == MEDIA_PICTURE && is_scan(item) && !make_slice_volume(item, error))
        return false;
    if (item->kind != MEDIA_VOLUME && item->kind != MEDIA_VIDEO)
        return true;
    if (item->kind == MEDIA_VOLUME && takes_volumes && is_scan(item) && item->view.shape[3] > 1 && input->shape[1] == 1)
        return takes_first_frame ? take_first(item, 3, error)
                                 : fail(error,
                                        "it holds %" PRId64 " frames, each a volume, and the model takes one: save "
                                        "each as a file of its own, or give --first-frame",
                                        item->view.shape[3]);
    int axis = item->kind == MEDIA_VOLUME && input->rank == 4 ? find_channel_axis(item, input) : -1;
    if (axis >= 0) {
        if (!load_media(item, error))
            return false;
        flatten(item, axis, axis);
    } else if (takes_first_frame && (item->kind == MEDIA_VIDEO || !takes_volumes)) {
        axis = is_scan(item) ? 2 : 0;
        if (!take_first(item, axis, error))
            return false;
        flatten(item, axis, 3);
    }
    return true;
}

bool fit_kind(media *item, const dia_tensor_info *input, dia_error *error) {
    if (!settle_kind(item, input, error))
        return false;
    if (item->kind == MEDIA_VIDEO)
        return fail(error, "it holds the frames of a video: save each as a file of its own, or give --first-frame");
    return item->kind != MEDIA_VOLUME || input->rank != 4 ||
           fail(error,
                "it holds %" PRId64 " %s, and the model takes a picture: save each as a file of its own, or give "
                "--first-frame",
                item->view.shape[is_scan(item) ? 2 : 0], is_scan(item) ? "slices" : "pages");
}
