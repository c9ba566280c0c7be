/* SequenceProto and OptionalProto only wrap other messages, so their fields are all that is read here. */
#include "check/stored_value.h"

#include "common/message.h"

#include <stdlib.h>

/* The two messages number their fields alike. */
enum { FIELD_ELEMENT_TYPE = 2, FIELD_TENSOR = 3, FIELD_SEQUENCE = 5 };
enum { WIRE_NUMBER = 0, WIRE_BYTES = 2 };

static bool take_number(bytes *rest, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64 && rest->size; shift += 7) {
        unsigned char byte = rest->data[0];
        *rest = bytes_from(*rest, 1);
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* A field that holds a number has no content. */
static bool take_field(bytes *rest, uint64_t *field, bytes *content) {
    uint64_t tag, size;
    if (!take_number(rest, &tag) || !take_number(rest, &size))
        return false;
    *field = tag >> 3;
    *content = (bytes){0};
    if ((tag & 7) != WIRE_BYTES)
        return (tag & 7) == WIRE_NUMBER && *field == FIELD_ELEMENT_TYPE;
    if (size > rest->size)
        return false;
    *content = (bytes){rest->data, (size_t)size};
    *rest = bytes_from(*rest, (size_t)size);
    return true;
}

static bool add_tensor(bytes content, stored_value *value, dia_error *error) {
    dia_tensor *tensor = dia_tensor_from_proto(content.data, content.size, error);
    if (!tensor)
        return false;
    value->tensors = resize_array(value->tensors, value->count + 1, sizeof(dia_tensor *));
    value->tensors[value->count++] = tensor;
    return true;
}

static bool read_sequence(bytes rest, stored_value *value, dia_error *error) {
    uint64_t field;
    for (bytes content; rest.size;) {
        if (!take_field(&rest, &field, &content) || field > FIELD_TENSOR)
            return fail(error, "not a sequence of tensors");
        if (field == FIELD_TENSOR && !add_tensor(content, value, error))
            return false;
    }
    return true;
}

/* An output may be optional where the file declares it plain. Its content is then no OptionalProto, and stays whole. */
static bytes unwrap_optional(bytes whole, uint64_t wanted, bool *is_absent) {
    bytes inner = {0};
    bool has_value = false;
    uint64_t field;
    for (bytes rest = whole, content; rest.size;) {
        if (!take_field(&rest, &field, &content) || (field > FIELD_ELEMENT_TYPE && field != wanted))
            return whole;
        if (field == wanted) {
            inner = content;
            has_value = true;
        }
    }
    *is_absent = !has_value;
    return inner;
}

bool read_stored_value(bytes content, const dia_tensor_info *port, stored_value *value, dia_error *error) {
    if (port->is_optional)
        content = unwrap_optional(content, port->is_sequence ? FIELD_SEQUENCE : FIELD_TENSOR, &value->is_absent);
    return value->is_absent || (port->is_sequence ? read_sequence : add_tensor)(content, value, error);
}

void stored_value_free(stored_value *value) {
    for (size_t i = 0; i < value->count; i++)
        dia_tensor_free(value->tensors[i]);
    free(value->tensors);
}
