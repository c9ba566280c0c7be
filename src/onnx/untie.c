#include "onnx/untie.h"

#include "base/memory.h"
#include "onnx/importer.h"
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
    copy->dims = dia_arena_copy(arena, tensor->dims, tensor->n_dims, sizeof *tensor->dims);
    copy->raw_data.data = dia_arena_copy(arena, tensor->raw_data.data, tensor->raw_data.len, 1);
    return copy->name && copy->dims && copy->raw_data.data ? copy : NULL;
}

dia_status dia_untie_weights(dia_tensor_reader *reader, dia_onnx_file *file, dia_error *error) {
    dia_proto_store *store = &reader->store;
    Onnx__ModelProto *model = file->model;
    Onnx__GraphProto *graph = model->graph;
    if (!(file->untying =
              dia_arena_copy(store->arena, &(dia_untying){.ir_version = model->ir_version}, 1, sizeof(dia_untying))))
        return dia_fail_memory(error);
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
        DIA_TRY(dia_onnx_count_bytes(reader, merged->tensor->raw_data.len, error));
        if (!tensors && (tensors = DIA_NEW(store->arena, Onnx__TensorProto *, graph->n_initializer + graph->n_node)))
            graph->initializer =
                memcpy(tensors, graph->initializer, graph->n_initializer * sizeof(Onnx__TensorProto *));
        Onnx__TensorProto *copy = tensors ? copy_tensor(store->arena, merged->tensor, node->output[0]) : NULL;
        if (!copy)
            return dia_fail_memory(error);
        node->input[0] = copy->name;
        tensors[graph->n_initializer++] = copy;
        merged->uses--;
        file->untying->list_count++;
    }
    return DIA_OK;
}

typedef struct dia_renamed_input {
    char **slot, *name;
} renamed_input;

static bool take_name(dia_onnx_file *file, const char *name) {
    name = dia_proto_text(name);
    return dia_map_put(&file->untying->names, &file->graph->arena, name, strlen(name), file->untying);
}

/* Also lets the list of initialisers grow. */
static bool prepare_for_copies(dia_onnx_file *file) {
    Onnx__GraphProto *graph = file->model->graph;
    Onnx__TensorProto **tensors = NULL;
    size_t count = 0;
    bool ok = true;
    while (ok && count < graph->n_initializer) {
        Onnx__TensorProto *tensor = graph->initializer[count];
        ok = take_name(file, tensor->name) && DIA_APPEND(&file->graph->arena, tensors, count, tensor);
    }
    for (size_t i = 0; ok && i < graph->n_input; i++)
        ok = take_name(file, graph->input[i]->name);
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; ok && i < graph->node[n]->n_output; i++)
            ok = take_name(file, graph->node[n]->output[i]);
    if (ok)
        graph->initializer = tensors;
    return ok;
}

/* A node that needs several copies has them numbered, which takes one try each. */
static char *new_name(dia_onnx_file *file, const char *stem) {
    dia_arena *arena = &file->graph->arena;
    char *name = dia_arena_format(arena, "%.200s.untied", stem);
    for (int i = file->untying->copy_count; name && dia_map_get(&file->untying->names, name, strlen(name)); i++)
        name = dia_arena_format(arena, "%.200s.%d.untied", stem, i);
    return name && take_name(file, name) ? name : NULL;
}

static Onnx__TensorProto *new_home(dia_onnx_file *file, const dia_tensor *tensor, const char *stem) {
    dia_arena *arena = &file->graph->arena;
    Onnx__GraphProto *graph = file->model->graph;
    Onnx__TensorProto *home = DIA_NEW(arena, Onnx__TensorProto, 1);
    if (!home || (!file->untying->copy_count && !prepare_for_copies(file)))
        return NULL;
    onnx__tensor_proto__init(home);
    home->name = new_name(file, stem);
    home->n_dims = (size_t)tensor->rank;
    home->dims = dia_arena_copy(arena, tensor->shape, home->n_dims, sizeof *home->dims);
    home->has_data_type = home->has_raw_data = true;
    home->data_type = (int32_t)tensor->dtype;
    int count = file->graph->variable_count;
    bool ok = home->name && home->dims && DIA_APPEND(arena, file->homes, count, (dia_onnx_home){home}) &&
              DIA_APPEND(arena, graph->initializer, graph->n_initializer, home);
    return ok ? home : NULL;
}

/* The two share their elements until one changes. */
dia_value *dia_copy_variable(dia_onnx_file *file, const dia_value *variable, const Onnx__NodeProto *reader) {
    dia_untying *untying = file->untying;
    const Onnx__TensorProto *home = new_home(file, &variable->tensor, reader->n_output ? reader->output[0] : "");
    if (home && !DIA_APPEND(&file->graph->arena, untying->origins, untying->copy_count, variable->variable))
        home = NULL;
    if (!dia_graph_check(file->graph, home) || !home)
        return NULL;
    if (file->model->ir_version < FIRST_IR_WITH_HIDDEN_WEIGHTS)
        file->model->ir_version = FIRST_IR_WITH_HIDDEN_WEIGHTS;
    dia_retain(variable->tensor.data);
    return dia_graph_variable(file->graph, home->name, &variable->tensor);
}

void dia_read_copy(dia_onnx_file *file, dia_node *node, int index, dia_value *copy) {
    dia_untying *untying = file->untying;
    char **slot = &node->origin->input[index];
    if (!DIA_APPEND(&file->graph->arena, untying->inputs, untying->input_count, ((renamed_input){slot, *slot})))
        dia_graph_check(file->graph, NULL);
    *slot = (char *)copy->name;
    node->inputs[index]->uses--;
    node->inputs[index] = copy;
    copy->uses++;
}

int dia_origin_of(const dia_onnx_file *file, int variable) {
    int copy = variable - file->graph->variable_count + (file->untying ? file->untying->copy_count : 0);
    return copy < 0 || !file->untying ? variable : file->untying->origins[copy];
}

void dia_take_back_copies(dia_onnx_file *file) {
    dia_untying *untying = file->untying;
    dia_graph *graph = file->graph;
    for (int n = 0; n < graph->node_count; n++)
        for (dia_value **input = graph->nodes[n]->inputs;
             input < graph->nodes[n]->inputs + graph->nodes[n]->input_count; input++)
            if (*input && (*input)->variable >= 0)
                *input = graph->variables[dia_origin_of(file, (*input)->variable)];
    for (int i = 0; i < untying->input_count; i++)
        *untying->inputs[i].slot = untying->inputs[i].name;
    for (int i = 0; i < untying->copy_count; i++)
        dia_free(graph->variables[--graph->variable_count]->tensor.data);
    file->model->graph->n_initializer -= (size_t)untying->copy_count;
    file->model->ir_version = untying->ir_version;
    *untying = (dia_untying){untying->list_count, .ir_version = untying->ir_version, .is_taken_back = true};
    dia_graph_tidy(graph);
}
