#include "graph/attribute.h"

#include <string.h>

const dia_attribute *dia_find_attribute(const dia_attribute *attributes, const char *name) {
    for (; attributes && attributes->name; attributes++)
        if (*attributes->name == *name && !strcmp(attributes->name, name))
            return attributes;
    return NULL;
}

const char *dia_kind_name(dia_attribute_kind kind) {
    switch (kind) {
    case DIA_KIND_INT: return "an integer";
    case DIA_KIND_REAL: return "a float";
    case DIA_KIND_TEXT: return "a string";
    case DIA_KIND_INTS: return "a list of integers";
    case DIA_KIND_REALS: return "a list of floats";
    case DIA_KIND_TEXTS: return "a list of strings";
    default: return "a tensor";
    }
}

static const char *copy_text(dia_arena *arena, const char *text) {
    return dia_arena_copy(arena, text, strlen(text) + 1, 1);
}

static const char *const *copy_texts(dia_arena *arena, const char *const *texts, int count) {
    const char **copy = DIA_NEW(arena, const char *, count);
    for (int i = 0; copy && i < count; i++) {
        copy[i] = copy_text(arena, texts[i]);
        if (!copy[i])
            return NULL;
    }
    return copy;
}

static const dia_tensor *copy_tensor(dia_arena *arena, const dia_tensor *tensor) {
    dia_tensor *copy = dia_arena_copy(arena, tensor, 1, sizeof *tensor);
    if (copy)
        copy->data = dia_arena_copy(arena, tensor->data, dia_tensor_bytes(tensor), 1);
    return copy && copy->data ? copy : NULL;
}

static bool own_contents(dia_arena *arena, dia_attribute *a) {
    size_t count = (size_t)a->count;
    switch (a->kind) {
    case DIA_KIND_TEXT: return (a->text = copy_text(arena, a->text));
    case DIA_KIND_TENSOR: return (a->tensor = copy_tensor(arena, a->tensor));
    case DIA_KIND_INTS: return (a->integers = dia_arena_copy(arena, a->integers, count, sizeof *a->integers));
    case DIA_KIND_REALS: return (a->reals = dia_arena_copy(arena, a->reals, count, sizeof *a->reals));
    case DIA_KIND_TEXTS: return (a->texts = copy_texts(arena, a->texts, a->count));
    default: return true;
    }
}

const dia_attribute *dia_copy_attributes(dia_arena *arena, const dia_attribute *attributes) {
    size_t count = 0;
    while (attributes && attributes[count].name)
        count++;
    dia_attribute *copy = DIA_NEW(arena, dia_attribute, count + 1);
    for (size_t i = 0; copy && i < count; i++) {
        copy[i] = attributes[i];
        copy[i].name = copy_text(arena, attributes[i].name);
        if (!copy[i].name || !own_contents(arena, &copy[i]))
            return NULL;
    }
    return copy;
}
