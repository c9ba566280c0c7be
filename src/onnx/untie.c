#include "onnx/untie.h"

#include "tensor/element.h"

#include <string.h>

/* Before this version an initialiser must be an input too. */
enum { FIRST_IR_WITH_HIDDEN_WEIGHTS = 4 };

typedef struct candidate {
    const Onnx__TensorProto *tensor;
    size_t uses;
} candidate;

static bool is_uniform(const Onnx__TensorProto *tensor) {
    const ProtobufCBinaryData *raw = &tensor->raw_data;
    size_t size = dia_dtype_size((dia_dtype)tensor->data_type);
    return dia_is_float((dia_dtype)tensor->data_type) && tensor->n_dims == 1 && raw->len >= size &&
           memcmp(raw->data, raw->data + size, raw->len - size) == 0;
}

static candidate *find(const dia_map *candidates, const char *name) {
    return dia_map_get(candidates, name, strlen(name));
}

static bool list_candidates(dia_arena *scratch, const Onnx__GraphProto *graph, dia_map *candidates) {
    for (size_t i = 0; i < graph->n_initializer; i++) {
        if (!is_uniform(graph->initializer[i]))
            continue;
        const char *name = dia_proto_text(graph->initializer[i]->name);
        candidate *entry = dia_arena_copy(scratch, &(candidate){graph->initializer[i]}, 1, sizeof *entry);
        if (!entry || !dia_map_put(candidates, scratch, name, strlen(name), entry))
            return false;
    }
    for (size_t n = 0; candidates->count && n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_input; i++) {
            candidate *entry = find(candidates, graph->node[n]->input[i]);
            if (entry)
                entry->uses++;
        }
    return true;
}

/* The copy has elements of its own, as its variable takes them over. */
static Onnx__TensorProto *copy_tensor(dia_arena *arena, const Onnx__TensorProto *tensor, const char *user) {
    Onnx__TensorProto *copy = dia_arena_copy(arena, tensor, 1, sizeof *tensor);
    if (!copy)
        return NULL;
    copy->name = dia_arena_format(arena, "%s.untied", user);
    copy->raw_data.data = dia_arena_copy(arena, tensor->raw_data.data, tensor->raw_data.len, 1);
    return copy->name && copy->raw_data.data ? copy : NULL;
}

dia_status dia_untie_weights(dia_tensor_reader *reader, dia_onnx_file *file, dia_error *error) {
    dia_proto_store *store = &reader->store;
    Onnx__ModelProto *model = file->model;
    Onnx__GraphProto *graph = model->graph;
    dia_map candidates = {0};
    if (model->ir_version >= FIRST_IR_WITH_HIDDEN_WEIGHTS && !list_candidates(&store->scratch, graph, &candidates))
        return dia_fail_memory(error);
    Onnx__TensorProto **tensors = NULL;
    for (size_t n = 0; candidates.count && n < graph->n_node; n++) {
        Onnx__NodeProto *node = graph->node[n];
        bool is_identity =
            strcmp(dia_proto_text(node->op_type), "Identity") == 0 && node->n_input == 1 && node->n_output == 1;
        candidate *merged = is_identity ? find(&candidates, node->input[0]) : NULL;
        if (!merged || merged->uses < 2)
            continue;
        if (!tensors && (tensors = DIA_NEW(store->arena, Onnx__TensorProto *, graph->n_initializer + graph->n_node)))
            graph->initializer =
                memcpy(tensors, graph->initializer, graph->n_initializer * sizeof(Onnx__TensorProto *));
        Onnx__TensorProto *copy = tensors ? copy_tensor(store->arena, merged->tensor, node->output[0]) : NULL;
        if (!copy)
            return dia_fail_memory(error);
        node->input[0] = copy->name;
        tensors[graph->n_initializer++] = copy;
        merged->uses--;
    }
    return DIA_OK;
}
