#include "onnx/importer.h"

#define TYPE(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

/* The oldest files leave the type out. */
static Onnx__AttributeProto__AttributeType type_of(const Onnx__AttributeProto *proto) {
    if (proto->type != TYPE(UNDEFINED))
        return proto->type;
    return proto->has_f       ? TYPE(FLOAT)
           : proto->has_i     ? TYPE(INT)
           : proto->has_s     ? TYPE(STRING)
           : proto->t         ? TYPE(TENSOR)
           : proto->n_floats  ? TYPE(FLOATS)
           : proto->n_strings ? TYPE(STRINGS)
                              : TYPE(INTS);
}

static const char *text_of(dia_arena *arena, ProtobufCBinaryData bytes) {
    return bytes.len ? dia_arena_format(arena, "%.*s", (int)bytes.len, (const char *)bytes.data) : "";
}

static const char *const *texts_of(dia_arena *arena, const Onnx__AttributeProto *proto) {
    const char **texts = DIA_NEW(arena, const char *, proto->n_strings);
    for (size_t i = 0; texts && i < proto->n_strings; i++) {
        texts[i] = text_of(arena, proto->strings[i]);
        if (!texts[i])
            return NULL;
    }
    return texts;
}

static dia_status import_tensor(dia_importer *importer, Onnx__TensorProto *proto, dia_attribute *attribute) {
    if (!proto)
        return dia_fail(importer->error, DIA_ERROR_FORMAT, "it has no tensor");
    dia_tensor *tensor = DIA_NEW(&importer->graph->arena, dia_tensor, 1);
    if (!tensor)
        return dia_fail_memory(importer->error);
    *attribute = (dia_attribute){attribute->name, DIA_KIND_TENSOR, .tensor = tensor};
    return dia_onnx_read_tensor(&importer->reader, proto, tensor, importer->error);
}

static dia_status import_attribute(dia_importer *importer, const Onnx__AttributeProto *proto, dia_attribute *to) {
    static const union {
        int64_t integer;
        float real;
    } EMPTY_LIST;
    dia_arena *arena = &importer->graph->arena;
    const char *name = to->name;
    switch (type_of(proto)) {
    case TYPE(FLOAT): *to = (dia_attribute)DIA_REAL(name, proto->f); return DIA_OK;
    case TYPE(INT): *to = (dia_attribute)DIA_INT(name, proto->i); return DIA_OK;
    case TYPE(INTS):
        *to = (dia_attribute)DIA_INTS(name, proto->n_ints ? proto->ints : &EMPTY_LIST.integer, (int)proto->n_ints);
        return DIA_OK;
    case TYPE(FLOATS):
        *to = (dia_attribute){name, DIA_KIND_REALS, (int)proto->n_floats,
                              .reals = proto->n_floats ? proto->floats : &EMPTY_LIST.real};
        return DIA_OK;
    case TYPE(STRING):
        *to = (dia_attribute)DIA_TEXT(name, text_of(arena, proto->s));
        return to->text ? DIA_OK : dia_fail_memory(importer->error);
    case TYPE(STRINGS):
        *to = (dia_attribute){name, DIA_KIND_TEXTS, (int)proto->n_strings, .texts = texts_of(arena, proto)};
        return to->texts ? DIA_OK : dia_fail_memory(importer->error);
    case TYPE(TENSOR): return import_tensor(importer, proto->t, to);
    /* Subgraphs are imported apart, and a type only says what an Optional would hold. */
    case TYPE(GRAPH):
    case TYPE(TYPE_PROTO): *to = (dia_attribute)DIA_TEXT(name, ""); return DIA_OK;
    default:
        return dia_fail(importer->error, DIA_ERROR_UNSUPPORTED,
                        "only numbers, strings, lists of them and single tensors are supported");
    }
}

dia_status dia_import_attributes(dia_importer *importer, const Onnx__NodeProto *node, dia_attribute *attributes) {
    for (size_t i = 0; i < node->n_attribute; i++) {
        const char *name = attributes[i].name = dia_proto_text(node->attribute[i]->name);
        dia_status status = node->attribute[i]->ref_attr_name && *node->attribute[i]->ref_attr_name
                                ? dia_fail(importer->error, DIA_ERROR_FORMAT, "it is a reference outside a function")
                                : import_attribute(importer, node->attribute[i], &attributes[i]);
        if (status != DIA_OK) {
            dia_error_prefix(importer->error, "attribute \"%.100s\"", name);
            return status;
        }
    }
    return DIA_OK;
}
