#include "formats/format.h"

/* A TensorProto has no signature. Writers put its fields in order: the sizes, packed or not, or else the type. */
static bool recognizes(bytes content) {
    return has_signature(content, 0, "\x08") || has_signature(content, 0, "\x0A") || has_signature(content, 0, "\x10");
}

static bool read_pb(bytes content, media *item, dia_error *error) {
    return replace_storage(item, dia_tensor_from_proto(content.data, content.size, error));
}

static bool write_pb(FILE *stream, const media *item, dia_error *error) {
    dia_tensor *proto = dia_tensor_to_proto(&item->view, item->name, error);
    if (!proto)
        return false;
    fwrite(proto->data, 1, dia_tensor_bytes(proto), stream);
    dia_tensor_free(proto);
    return true;
}

static const file_format pb_format = {
    ".pb", {"pb"}, MEDIA_TENSOR, .is_guessed = true, .recognizes = recognizes, .read = read_pb, .write = write_pb};
REGISTER_FORMAT(pb_format)
