#include "onnx/files.h"

#include "base/read_file.h"
#include "base/whole_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *external_entry(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (!strcmp(dia_proto_text(tensor->external_data[i]->key), key))
            return dia_proto_text(tensor->external_data[i]->value);
    return "";
}

/* Leaves `number` as it is if the entry is absent. */
static dia_status external_number(const Onnx__TensorProto *tensor, const char *key, uint64_t *number,
                                  dia_error *error) {
    const char *text = external_entry(tensor, key);
    if (text[strspn(text, "0123456789")])
        return dia_fail(error, DIA_ERROR_FORMAT, "its %s is \"%.40s\", expected a number of bytes", key, text);
    if (*text)
        *number = strtoull(text, NULL, 10);
    return DIA_OK;
}

static bool climbs(const char *location) {
    for (const char *part = location; *part; part += *part != 0) {
        size_t length = strcspn(part, DIA_SEPARATORS);
        if (length == 2 && !memcmp(part, "..", 2))
            return true;
        part += length;
    }
    return false;
}

static dia_status fail_outside(dia_error *error) {
    return dia_fail(error, DIA_ERROR_FORMAT,
                    "it lies outside the model's folder; external data is read only from inside it, and not through "
                    "links that leave it");
}

/* Gives the real path of the folder that holds `path`, in DIA_PATH_BYTES bytes. */
static bool find_folder(const char *path, char *folder) {
    char spelled[DIA_PATH_BYTES];
    snprintf(spelled, sizeof spelled, "%.*s.", dia_folder_length(path), path);
    return dia_real_path(spelled, folder);
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder) - (folder[strlen(folder) - 1] == '/');
    return !strncmp(path, folder, length) && path[length] == '/';
}

/* Gives the real path of `location`, in DIA_PATH_BYTES bytes. A model that is a link has two folders: that of the link,
 * and that of the file. The data may be named in either and lie in either, as in a cache that links each file to a
 * store.
 */
static dia_status resolve(const char *model_path, const char *location, char *resolved, dia_error *error) {
    if (strchr(DIA_SEPARATORS, *location) || climbs(location))
        return fail_outside(error);
    char path[DIA_PATH_BYTES], folders[2][DIA_PATH_BYTES];
    if (!find_folder(model_path, folders[0]) || !dia_real_path(model_path, path) || !find_folder(path, folders[1]))
        return dia_fail_reading(error);
    for (int i = 0; i < 2; i++) {
        if (snprintf(path, sizeof path, "%s/%s", folders[i], location) >= (int)sizeof path)
            return dia_fail(error, DIA_ERROR_IO, "its path is too long");
        if (dia_real_path(path, resolved))
            return lies_in(resolved, folders[0]) || lies_in(resolved, folders[1]) ? DIA_OK : fail_outside(error);
        if (errno != ENOENT)
            return dia_fail_reading(error);
    }
    return dia_fail(error, DIA_ERROR_IO, "it is missing; put it in the model's folder");
}

static dia_status fail_short(dia_open_file file, uint64_t offset, size_t size, dia_error *error) {
    char start[64];
    int64_t count = dia_file_read(file, 0, start, sizeof start);
    const char *identity = count > 0 ? dia_onnx_identify(start, (size_t)count) : NULL;
    return dia_fail(error, DIA_ERROR_FORMAT,
                    "expected %zu bytes at offset %" PRIu64 ", but it has %" PRIu64 " in all%s%s", size, offset,
                    file.size, identity ? ": it seems to be " : "", identity ? identity : "");
}

static dia_status read_external(dia_proto_store *store, const char *model_path, const Onnx__TensorProto *tensor,
                                size_t size, void **block, dia_error *error) {
    const char *location = external_entry(tensor, "location");
    uint64_t offset = 0, length = size;
    if (!model_path)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "it can be found only if the model is loaded by its path");
    if (!*location)
        return dia_fail(error, DIA_ERROR_FORMAT, "it has no location");
    DIA_TRY(external_number(tensor, "offset", &offset, error));
    DIA_TRY(external_number(tensor, "length", &length, error));
    if (length && length != size)
        return dia_fail(error, DIA_ERROR_FORMAT, "its length is %" PRIu64 " bytes, expected %zu", length, size);
    char path[DIA_PATH_BYTES];
    dia_open_file file;
    DIA_TRY(resolve(model_path, location, path, error));
    DIA_TRY(dia_open_regular(path, &file, error));
    dia_status status;
    if (offset > file.size || size > file.size - offset) {
        status = fail_short(file, offset, size, error);
    } else {
        *block = dia_proto_block(store, size);
        status = dia_read_range(file, offset, size, *block, error);
    }
    dia_file_close(file);
    return status;
}

dia_status dia_onnx_read_external(dia_proto_store *store, const char *model_path, const Onnx__TensorProto *tensor,
                                  size_t size, void **block, dia_error *error) {
    dia_status status = read_external(store, model_path, tensor, size, block, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "external data file \"%.200s\"", external_entry(tensor, "location"));
    return status;
}
