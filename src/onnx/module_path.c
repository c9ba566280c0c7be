#include "onnx/module_path.h"

#include <stdio.h>
#include <string.h>

static const char *property(const Onnx__NodeProto *node, const char *key) {
    for (size_t i = 0; node && i < node->n_metadata_props; i++)
        if (!strcmp(dia_proto_text(node->metadata_props[i]->key), key))
            return dia_proto_text(node->metadata_props[i]->value);
    return NULL;
}

static void append(dia_module_text *to, const char *text, size_t length) {
    size_t used = strlen(to->text);
    (void)snprintf(to->text + used, sizeof to->text - used, "%.*s", (int)length, text);
}

/* A list such as "['', 'm', 'm.0', 'conv2d']", whose last item is the operation. */
static dia_module_text path_in_scopes(const char *scopes) {
    dia_module_text path = {""};
    const char *last = "", *end;
    size_t length = 0;
    for (const char *next = scopes; (next = strpbrk(next, "'\"")) && (end = strchr(next + 1, *next)); next = end + 1) {
        path.text[0] = 0;
        append(&path, last, length);
        last = next + 1;
        length = (size_t)(end - last);
    }
    return path;
}

/* A name such as "/m/layer1/layer1.0/conv/Conv". A numbered child repeats its parent's name. */
static dia_module_text path_in_name(const char *name) {
    dia_module_text path = {""};
    const char *parent = "", *end;
    size_t parent_length = 0;
    for (const char *part = name + 1; (end = strchr(part, '/')); part = end + 1) {
        size_t length = (size_t)(end - part);
        bool repeats = length > parent_length && part[parent_length] == '.' && !strncmp(part, parent, parent_length);
        if (!repeats && *path.text)
            append(&path, ".", 1);
        append(&path, part + (repeats ? parent_length : 0), length - (repeats ? parent_length : 0));
        parent = part;
        parent_length = length;
    }
    return path;
}

dia_module_text dia_module_path(const Onnx__NodeProto *node) {
    const char *scopes = property(node, "pkg.torch.onnx.name_scopes"), *name = node ? dia_proto_text(node->name) : "";
    return scopes ? path_in_scopes(scopes) : *name == '/' ? path_in_name(name) : (dia_module_text){""};
}

size_t dia_first_call_length(const char *path) {
    const char *ending = strrchr(path, '_');
    bool is_numbered = ending && ending[1] && !ending[1 + strspn(ending + 1, "0123456789")];
    return is_numbered ? (size_t)(ending - path) : strlen(path);
}

/* In a line such as "%mul = call_function[target=...](args = (%p_gamma, %x), kwargs = {})". */
dia_module_text dia_module_parameters(const Onnx__NodeProto *node) {
    dia_module_text names = {""};
    for (const char *next = property(node, "pkg.torch.onnx.fx_node"); next && (next = strstr(next, "%p_"));) {
        size_t length = strcspn(next, ",)] ");
        append(&names, next, length);
        next += length;
    }
    return names;
}
