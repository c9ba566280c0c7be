#include "backend/mirror.h"
#include "base/memory.h"
#include "runtime/shadow.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <diabolo/train.h>
#include <math.h>
#include <string.h>

dia_status dia_find_variable(const dia_model *model, const char *name, const dia_tensor *given, dia_value **variable,
                             dia_error *error) {
    *variable = name ? dia_map_get(&model->variables_by_name, name, strlen(name)) : NULL;
    if (!*variable)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the model has no variable \"%s\"", name ? name : "");
    DIA_TRY(dia_check_argument(given, name, error));
    if (!dia_same_shape(given, &(*variable)->tensor))
        return dia_fail(error, DIA_ERROR_SHAPE, "variable \"%s\" has shape %s, not %s", name,
                        dia_shape_of(&(*variable)->tensor).text, dia_shape_of(given).text);
    return DIA_OK;
}

dia_status dia_model_fetch(dia_model *model, dia_error *error) {
    if (model->ahead) { /* taking the lock could not merge it, for want of its device or of memory */
        DIA_TRY(dia_model_fetch(&model->ahead->model, error));
        return dia_fail_memory(error);
    }
    for (int i = 0; i < model->graph->variable_count; i++)
        DIA_TRY(dia_fetch_block(model->graph->variables[i]->tensor.data, error));
    return DIA_OK;
}

dia_status dia_model_read_variable(dia_model *model, const char *name, const dia_tensor *to, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(model, name, to, &variable, error));
    DIA_TRY(dia_ask_keeper(model, name, error));
    dia_model_lock(model);
    dia_status status = dia_model_fetch(model, error);
    if (status == DIA_OK)
        dia_convert(to, &variable->tensor);
    dia_model_unlock(model);
    return status;
}

/* Rounding is expected of a conversion, but not an overflow. */
static dia_status check_range(const char *name, const dia_tensor *converted, const dia_tensor *given,
                              dia_error *error) {
    int64_t index[DIA_MAX_RANK] = {0}, count = converted->dtype == given->dtype ? 0 : dia_tensor_count(given);
    for (int64_t i = 0; i < count; i++, dia_next_index(index, given->shape, given->rank)) {
        double value = isinf(dia_get_real(converted, i))
                           ? dia_get_real(given, dia_offset_of(index, given->strides, given->rank))
                           : NAN;
        if (isfinite(value))
            return dia_fail(error, DIA_ERROR_NUMERIC, "variable \"%s\" has type %s, which cannot hold %g", name,
                            dia_dtype_name(converted->dtype), value);
    }
    return DIA_OK;
}

/* Equal values keep the plans, and a block that nobody shares is used again. False if it takes a new one. */
static bool overwrite(dia_model *model, const dia_tensor *variable, const dia_tensor *from) {
    size_t bytes = dia_tensor_bytes(variable);
    if (from->dtype != variable->dtype || !dia_is_dense(from, NULL) || model->ahead ||
        *dia_attachment_of(variable->data))
        return false;
    if (!bytes || !memcmp(variable->data, from->data, bytes))
        return true;
    dia_model_next_version(model);
    if (dia_is_shared(variable->data))
        return false;
    memcpy(variable->data, from->data, bytes);
    return true;
}

static dia_status write_variable(dia_model *model, dia_value *variable, const dia_tensor *from, dia_error *error) {
    if (overwrite(model, &variable->tensor, from))
        return DIA_OK;
    dia_tensor fresh = dia_tensor_dense(variable->tensor.dtype, from->rank, from->shape, NULL);
    if (!(fresh.data = dia_alloc(model->options.allocator, dia_tensor_bytes(&fresh))))
        return dia_fail_memory(error);
    dia_convert(&fresh, from);
    dia_status status = check_range(variable->name, &fresh, from, error);
    if (status == DIA_OK && !overwrite(model, &variable->tensor, &fresh)) {
        dia_free(variable->tensor.data);
        variable->tensor.data = dia_retain(fresh.data);
        dia_model_next_version(model);
    }
    dia_free(fresh.data);
    return status;
}

dia_status dia_model_write_variable(dia_model *model, const char *name, const dia_tensor *from, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(model, name, from, &variable, error));
    DIA_TRY(dia_ask_keeper(model, NULL, error));
    dia_model_lock(model);
    dia_status status = write_variable(model, variable, from, error);
    dia_model_unlock(model);
    return status;
}

void dia_model_set_keeper(dia_model *model, dia_keeper *keeper, void *user) {
    model->keeper = keeper;
    model->keeper_user = user;
}

dia_status dia_ask_keeper(dia_model *model, const char *variable, dia_error *error) {
    model = model->shadow ? model->shadow->owner : model;
    if (!model->keeper)
        return DIA_OK;
    dia_error cause = {DIA_ERROR_CANCELLED, "the keeper of the variables has failed"};
    dia_status status = model->keeper(model->keeper_user, variable, &cause);
    return status == DIA_OK ? DIA_OK : dia_fail(error, status, "%s", cause.message);
}

uint64_t dia_model_revision(dia_model *model) {
    dia_model_lock(model);
    uint64_t version = model->version;
    dia_model_unlock(model);
    return version;
}
