/* An array that the command reads, whole or a row at a time, lies inside its memory. */
#include "fuzzing.h"

#include "formats/npy.h"

static void read_each_element(const dia_tensor *view) {
    REQUIRE(dia_tensor_check(view, NULL) == DIA_OK);
    dia_tensor *copy = dia_tensor_new(view->dtype, view->rank, view->shape, NULL);
    REQUIRE(copy && dia_tensor_copy(copy, view, NULL) == DIA_OK);
    dia_tensor_free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = as_file(data, size);
    dia_error error;
    media whole = {0}, row = {0};
    if (format_of_file(path) == &npy_format && read_media(path, &whole, &error))
        read_each_element(&whole.view);
    media_free(&whole);

    npy_file file;
    if (open_npy(path, &file, &error)) {
        REQUIRE(read_npy_row(&file, file.whole.shape[0] - 1, &row, &error));
        read_each_element(&row.view);
    }
    media_free(&row);
    close_npy(&file);
    return 0;
}
