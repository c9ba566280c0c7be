/* {"version": 1, "type": "Conv2d", "channels": [3, 8], ..., "initializer": {"type": "Normal", ...}} */

#include "base/options.h"
#include "nn/config.h"

#include <jansson.h>
#include <string.h>

enum { VERSION = 1 };

static json_t *write_fields(json_t *object, const dia_layer_config *config, const dia_form *form);

static json_t *write_list(const int64_t *values, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(list, json_integer(values[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

static json_t *write_field(const dia_layer_config *config, const dia_field *field) {
    const void *place = dia_field_in(config, field);
    const dia_form *initializer = dia_initializer_form(config->initializer.kind);
    switch (field->type) {
    case DIA_FIELD_INTEGER: return json_integer(*(const int64_t *)place);
    case DIA_FIELD_REAL: return json_real(*(const double *)place);
    case DIA_FIELD_FLAG: return json_boolean(*(const bool *)place);
    case DIA_FIELD_MODE: return json_string(dia_upsample_mode_name(config->mode));
    case DIA_FIELD_INITIALIZER: return write_fields(json_pack("{ss}", "type", initializer->name), config, initializer);
    default: return write_list(place, dia_field_length(config, field));
    }
}

static json_t *write_fields(json_t *object, const dia_layer_config *config, const dia_form *form) {
    for (const dia_field *const *field = form->fields; *field; field++)
        if (json_object_set_new(object, (*field)->name, write_field(config, *field)) != 0) {
            json_decref(object);
            return NULL;
        }
    return object;
}

/* With the fewest digits that read back the same, so that 0.1 stays 0.1. */
static size_t print(const json_t *object, char *text, size_t size) {
    for (int digits = 15;; digits++) {
        size_t length = json_dumpb(object, text, size, JSON_REAL_PRECISION(digits));
        json_t *again = length < size ? json_loadb(text, length, 0, NULL) : NULL;
        bool is_exact = json_equal(object, again);
        json_decref(again);
        if (is_exact || digits == 17)
            return length;
    }
}

dia_status dia_layer_config_to_json(const dia_layer_config *config, char *text, size_t size, dia_error *error) {
    dia_layer_config own;
    DIA_TRY(dia_read_layer_config(config, &own, error));
    if (!text)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "text is NULL");
    json_t *object = write_fields(json_pack("{siss}", "version", VERSION, "type", dia_layer_type(&own).text), &own,
                                  dia_layer_form(own.kind));
    size_t length = object ? print(object, text, size) : 0;
    json_decref(object);
    if (!length)
        return dia_fail_memory(error);
    if (length >= size)
        return dia_fail(error, DIA_ERROR_LIMIT, "the JSON needs %zu bytes, but there are %zu", length + 1, size);
    text[length] = '\0';
    return DIA_OK;
}

static dia_status refuse(const char *name, const json_t *value, const char *expected, dia_error *error) {
    char found[80] = "";
    if (!value || json_dumpb(value, found, sizeof found - 1, JSON_ENCODE_ANY) >= sizeof found)
        memcpy(found + strlen(found) / 2, value ? "..." : "missing", value ? sizeof "..." : sizeof "missing");
    return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %s, expected %s", name, found, expected);
}

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && !strcmp(json_string_value(value), text);
}

/* One integer stands for the same on each axis. */
static dia_status read_integers(dia_layer_config *config, const dia_field *field, const json_t *value,
                                dia_error *error) {
    static const char *const LISTS[] = {"an integer", "a list of 2 integers", "a list of 3 integers"};
    int length = dia_field_length(config, field);
    int64_t *list = dia_field_in(config, field);
    bool is_list = field->type != DIA_FIELD_INTEGER && json_array_size(value) == (size_t)length;
    for (int i = 0; i < length; i++) {
        const json_t *item = is_list || field->type == DIA_FIELD_PAIR ? json_array_get(value, (size_t)i) : value;
        if (!json_is_integer(item) || (field->type == DIA_FIELD_PAIR && !is_list))
            return refuse(field->name, value, LISTS[length - 1], error);
        list[i] = json_integer_value(item);
    }
    return DIA_OK;
}

static dia_status read_shape(dia_layer_config *config, const dia_field *field, const json_t *value, dia_error *error) {
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    bool is_valid = count && count <= DIA_COUNT_OF(config->normalized_shape);
    for (size_t i = 0; is_valid && i < count; i++) {
        config->normalized_shape[i] = json_integer_value(json_is_array(value) ? json_array_get(value, i) : value);
        is_valid = config->normalized_shape[i] != 0;
    }
    return is_valid ? DIA_OK : refuse(field->name, value, "a size, or a list of 1 to 4 sizes", error);
}

static dia_status read_fields(dia_layer_config *config, const dia_form *form, json_t *object, dia_error *error);

static dia_status read_initializer(dia_layer_config *config, json_t *value, dia_error *error) {
    const dia_form *form;
    for (dia_initializer_kind kind = 1; (form = dia_initializer_form(kind)); kind++)
        if (is_text(json_object_get(value, "type"), form->name)) {
            config->initializer = (dia_initializer){kind, .gain = 1, .max = 1, .std = 1};
            return read_fields(config, form, value, error);
        }
    return refuse("initializer", value, "an object with a type such as \"KaimingNormal\"", error);
}

static dia_status read_field(dia_layer_config *config, const dia_field *field, json_t *value, dia_error *error) {
    switch (field->type) {
    case DIA_FIELD_REAL:
        *(double *)dia_field_in(config, field) = json_number_value(value);
        return json_is_number(value) ? DIA_OK : refuse(field->name, value, "a number", error);
    case DIA_FIELD_FLAG:
        *(bool *)dia_field_in(config, field) = json_is_true(value);
        return json_is_boolean(value) ? DIA_OK : refuse(field->name, value, "true or false", error);
    case DIA_FIELD_MODE:
        for (config->mode = 0; dia_upsample_mode_name(config->mode); config->mode++)
            if (is_text(value, dia_upsample_mode_name(config->mode)))
                return DIA_OK;
        return refuse(field->name, value, "\"nearest\", \"linear\" or \"cubic\"", error);
    case DIA_FIELD_SHAPE: return read_shape(config, field, value, error);
    case DIA_FIELD_INITIALIZER: return read_initializer(config, value, error);
    default: return read_integers(config, field, value, error);
    }
}

static dia_status read_fields(dia_layer_config *config, const dia_form *form, json_t *object, dia_error *error) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        const dia_field *const *field = form->fields;
        while (*field && strcmp((*field)->name, key) != 0)
            field++;
        if (*field)
            DIA_TRY(read_field(config, *field, value, error));
        else if (strcmp(key, "type") != 0)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has no field \"%.100s\"", form->name, key);
    }
    return DIA_OK;
}

static dia_status read_type(dia_layer_config *config, const json_t *type, dia_error *error) {
    const dia_form *form;
    for (dia_layer_kind kind = 1; (form = dia_layer_form(kind)); kind++)
        for (int dimensions = form->dimensions == DIA_NEEDS_DIMENSIONS; dimensions <= 3; dimensions++) {
            dia_layer_config_init(config, sizeof *config, kind, dimensions);
            if (is_text(type, dia_layer_type(config).text))
                return DIA_OK;
        }
    return refuse("type", type, "the name of a layer, such as \"Conv2d\"", error);
}

static dia_status read_config(dia_layer_config *config, json_t *object, dia_error *error) {
    const json_t *version = json_object_get(object, "version");
    if (!json_is_integer(version))
        return refuse("version", version, "1", error);
    if (json_integer_value(version) != VERSION)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "the config has format version %" JSON_INTEGER_FORMAT ", and diabolo %s reads version %d",
                        json_integer_value(version), DIA_VERSION, VERSION);
    json_object_del(object, "version");
    DIA_TRY(read_type(config, json_object_get(object, "type"), error));
    DIA_TRY(read_fields(config, dia_layer_form(config->kind), object, error));
    if (dia_is_pool(config->kind) && !json_object_get(object, "stride"))
        memcpy(config->stride, config->kernel_size, sizeof config->stride);
    return dia_layer_config_check(config, error);
}

dia_status dia_layer_config_from_json(dia_layer_config *config, size_t size, const char *text, dia_error *error) {
    static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
    if (!config || !text)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", config ? "text" : "config");
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    json_error_t cause;
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, &cause);
    if (!object)
        return dia_fail(error, DIA_ERROR_FORMAT, "the config is not JSON: line %d: %s", cause.line, cause.text);
    dia_layer_config own;
    dia_status status = read_config(&own, object, error);
    json_decref(object);
    if (status == DIA_OK)
        dia_options_init(config, size, &own, sizeof own);
    return status;
}
