#include "onnx/untie.h"

#include "onnx/proto.h"
#include "tensor/element.h"

#include <string.h>

/* Before this version an initialiser must be an input too. */
enum { FIRST_IR_WITH_HIDDEN_WEIGHTS = 4 };

static bool is_uniform(const Onnx__TensorProto *tensor) {
    const ProtobufCBinaryData *raw = &tensor->raw_data;
    size_t size = dia_dtype_size((dia_dtype)tensor->data_type);
    return dia_is_float((dia_dtype)tensor->data_type) && tensor->n_dims && raw->len >= size &&
           memcmp(raw->data, raw->data + size, raw->len - size) == 0;
}

static size_t count_uses(const Onnx__GraphProto *graph, const char *name) {
    size_t uses = 0;
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_input; i++)
            uses += strcmp(graph->node[n]->input[i], name) == 0;
    return uses;
}

static const Onnx__TensorProto *find_merged(const Onnx__GraphProto *graph, const Onnx__NodeProto *node) {
    if (strcmp(dia_proto_text(node->op_type), "Identity") != 0 || node->n_input != 1 || node->n_output != 1)
        return NULL;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__TensorProto *tensor = graph->initializer[i];
        if (strcmp(dia_proto_text(tensor->name), node->input[0]) == 0)
            return is_uniform(tensor) && count_uses(graph, node->input[0]) > 1 ? tensor : NULL;
    }
    return NULL;
}

static dia_status untie(dia_arena *arena, Onnx__ModelProto *model, dia_tensor **untied, dia_error *error) {
    Onnx__GraphProto *graph = model->graph;
    size_t before = graph->n_initializer;
    Onnx__TensorProto **tensors = DIA_NEW(arena, Onnx__TensorProto *, before + graph->n_node);
    if (!tensors)
        return dia_fail_memory(error);
    for (size_t i = 0; i < before; i++)
        tensors[i] = graph->initializer[i];
    graph->initializer = tensors;
    for (size_t n = 0; model->ir_version >= FIRST_IR_WITH_HIDDEN_WEIGHTS && n < graph->n_node; n++) {
        Onnx__NodeProto *node = graph->node[n];
        const Onnx__TensorProto *merged = find_merged(graph, node);
        if (!merged)
            continue;
        Onnx__TensorProto *copy = dia_arena_copy(arena, merged, 1, sizeof *merged);
        char *name = dia_arena_format(arena, "%s.untied", node->output[0]);
        if (!copy || !name)
            return dia_fail_memory(error);
        node->input[0] = copy->name = name;
        tensors[graph->n_initializer++] = copy;
    }
    if (graph->n_initializer == before)
        return DIA_OK;
    *untied = dia_proto_serialise(&model->base, error);
    return *untied ? DIA_OK : DIA_ERROR_MEMORY;
}

dia_status dia_onnx_untie(const dia_tensor *saved, const dia_allocator *allocator, dia_tensor **untied,
                          dia_error *error) {
    *untied = NULL;
    dia_arena arena = dia_arena_make(allocator);
    dia_proto_store store = dia_proto_open(&arena);
    ProtobufCMessage *message;
    dia_status status =
        dia_proto_parse(&store, &onnx__model_proto__descriptor, saved->data, dia_tensor_bytes(saved), &message, error);
    if (status == DIA_OK)
        status = untie(&arena, (Onnx__ModelProto *)message, untied, error);
    dia_proto_close(&store); /* If it fails, the blocks are freed sooner. */
    dia_arena_clear(&arena);
    return status;
}
