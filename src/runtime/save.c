#include "onnx/save.h"

#include "base/whole_file.h"
#include "runtime/shadow.h"

dia_status dia_model_set_metadata(dia_model *model, const char *key, const char *value, dia_error *error) {
    if (!key || !value)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", key ? "value" : "key");
    dia_model_lock(model);
    dia_status status = dia_onnx_set_metadata(model->file, key, value, error);
    dia_model_unlock(model);
    return status;
}

dia_tensor *dia_model_save_memory(dia_model *model, dia_error *error) {
    if (dia_ask_keeper(model, NULL, error) != DIA_OK)
        return NULL;
    dia_model_lock(model);
    dia_tensor *bytes = dia_model_fetch(model, error) == DIA_OK ? dia_onnx_save(model->file, error) : NULL;
    dia_model_unlock(model);
    if (!bytes)
        dia_error_prefix(error, "cannot save the model");
    return bytes;
}

dia_status dia_model_save(dia_model *model, const char *path, dia_error *error) {
    if (!path)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "path is NULL");
    dia_error cause;
    dia_tensor *bytes = dia_model_save_memory(model, &cause);
    if (!bytes)
        return dia_fail(error, cause.code, "%s", cause.message);
    dia_status status = dia_write_whole_file(path, bytes->data, dia_tensor_bytes(bytes), error);
    dia_tensor_free(bytes);
    return status;
}
