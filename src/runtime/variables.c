#include "base/memory.h"
#include "runtime/model.h"
#include "tensor/element.h"
#include "tensor/view.h"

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

dia_status dia_model_read_variable(dia_model *model, const char *name, const dia_tensor *to, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(model, name, to, &variable, error));
    dia_model_lock(model);
    dia_convert(to, &variable->tensor);
    dia_model_unlock(model);
    return DIA_OK;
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

dia_status dia_model_write_variable(dia_model *model, const char *name, const dia_tensor *from, dia_error *error) {
    dia_value *variable;
    DIA_TRY(dia_find_variable(model, name, from, &variable, error));
    dia_tensor fresh = dia_tensor_dense(variable->tensor.dtype, from->rank, from->shape, NULL);
    fresh.data = dia_alloc(model->options.allocator, dia_tensor_bytes(&fresh));
    if (!fresh.data)
        return dia_fail_memory(error);
    dia_convert(&fresh, from);
    dia_status status = check_range(name, &fresh, from, error);
    if (status != DIA_OK) {
        dia_free(fresh.data);
        return status;
    }
    dia_model_lock(model);
    dia_free(variable->tensor.data);
    variable->tensor.data = fresh.data;
    dia_model_next_version(model);
    dia_model_unlock(model);
    return DIA_OK;
}
