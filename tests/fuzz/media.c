/* A picture, a volume or a video is refused or lies inside its memory, and can then be written as a TIFF. */
#include "fuzzing.h"

#include "formats/picture.h"

enum { MOST_PIXELS = 1 << 14, MOST_CHANNELS = 64 };

static void write_again(const media *item) {
    dia_error error;
    media result = {item->kind, item->view, .is_multiband = item->is_multiband};
    inherit_notes(&result, item);
    if (draft_media("/dev/null", format_named("tif"), &result, &error))
        finish_writing(&result, &error);
    media_free(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    most_pixels = MOST_PIXELS;
    const char *path = as_file(data, size);
    const file_format *format = format_of_file(path);
    if (!format || format->kind == MEDIA_SOUND || format->kind == MEDIA_TENSOR)
        return 0;
    dia_error error;
    media item = {.is_mask = size % 2};
    if (open_media(path, &item, &error) && item.view.shape[item.view.rank - 1] <= MOST_CHANNELS &&
        load_media(&item, &error)) {
        dia_tensor *copy = dia_tensor_new(item.view.dtype, item.view.rank, item.view.shape, NULL);
        REQUIRE(copy && dia_tensor_copy(copy, &item.view, NULL) == DIA_OK);
        dia_tensor_free(copy);
        if (item.kind != MEDIA_VIDEO)
            write_again(&item);
    }
    media_free(&item);
    return 0;
}
