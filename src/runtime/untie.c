#include "runtime/untie.h"

#include "graph/node.h"
#include "onnx/module_path.h"
#include "onnx/untie.h"
#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "runtime/roles/formulas.h"
#include "runtime/roles/operands.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { KEY_BYTES = 1200 };

typedef struct reading {
    dia_node *node;
    int index;
} reading;

/* The readings of one variable that belong to one layer, however often that is used. */
typedef struct layer {
    dia_value *variable; /* what they will read, or NULL until that is made */
} layer;

typedef struct member {
    reading reading;
    layer *layer;
} member;

/* By variable: who goes on reading it. NULL with a claim of KEEPS is some node that does not learn it. */
typedef struct owner {
    layer *layer;
    enum { NO_CLAIM, READS_BY_IDENTITY, READS, IS_NAMESAKE, KEEPS } claim;
} owner;

typedef struct untier {
    dia_model *model;
    dia_arena arena;
    bool *is_candidate; /* by variable */
    const uint8_t *kinds;
    uint16_t *uses;
    reading *consumers; /* by the id of a constant value: where it first meets data */
    owner *owners;
    dia_map layers; /* by anything that tells a layer */
    member *members;
    int member_count;
} untier;

static reading consumer_of(const untier *u, reading r) {
    const dia_value *output = r.node->outputs[0];
    return output && !u->model->carries_data[output->id] ? u->consumers[output->id] : r;
}

static void find_consumers(const untier *u) {
    const dia_graph *graph = u->model->graph;
    for (int n = graph->node_count - 1; n >= 0; n--)
        for (int i = 0; i < dia_value_inputs(graph->nodes[n]); i++) {
            reading consumer = consumer_of(u, (reading){graph->nodes[n], i});
            if (graph->nodes[n]->inputs[i] && consumer.node)
                u->consumers[graph->nodes[n]->inputs[i]->id] = consumer;
        }
}

/* Only an input that the file's node has in the same place can be given another name. */
static bool is_as_in_file(reading r) {
    const Onnx__NodeProto *origin = r.node->origin;
    return origin && !strcmp(dia_proto_text(origin->op_type), r.node->op->name) && (size_t)r.index < origin->n_input &&
           !strcmp(origin->input[r.index], r.node->inputs[r.index]->name);
}

static bool would_change(const untier *u, reading r, reading consumer) {
    if (consumer.node->op == &dia_op_batch_normalization && consumer.index >= DIA_BN_MEAN)
        return dia_statistic_behind(consumer.node->inputs[consumer.index]) >= 0;
    unsigned use = dia_use_of(u->model, u->kinds, u->uses, r.node, r.index);
    return dia_role_of(&r.node->inputs[r.index]->tensor, use) == DIA_ROLE_LEARNED;
}

/* An exporter that merges tensors would have merged these two, of which `a` is uniform. */
static bool have_same_value(const dia_value *a, const dia_value *b) {
    return b && a != b && a->tensor.dtype == b->tensor.dtype && dia_same_shape(&a->tensor, &b->tensor) &&
           dia_is_uniform(&b->tensor) && !memcmp(a->tensor.data, b->tensor.data, dia_dtype_size(a->tensor.dtype));
}

/* A variable that the node reads, or for a separate bias its product, and that cannot have been merged by chance. */
static int other_weight(const dia_node *node) {
    for (int i = 0; node->op == &dia_op_add && i < 2; i++)
        if (dia_is_product(node->inputs[i]->producer) && !dia_node_input(node->inputs[i]->producer, 2))
            node = node->inputs[i]->producer;
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *weight = dia_variable_behind(node->inputs[i]);
        if (weight && (!dia_is_uniform(&weight->tensor) ||
                       (node->op == &dia_op_batch_normalization && i == DIA_BN_GAMMA &&
                        have_same_value(weight, dia_variable_behind(node->inputs[DIA_BN_VAR])))))
            return weight->variable;
    }
    return -1;
}

static bool lies_in(const char *name, const char *path) {
    return *path && !strncmp(name, path, strlen(path)) && name[strlen(path)] == '.';
}

/* Two parameters of one module differ in their names, where the exporter has kept those. */
static dia_module_text parameters_of(reading r, reading consumer, const char *path) {
    dia_module_text names = dia_module_parameters(consumer.node->origin);
    if (r.node->op == &dia_op_identity && lies_in(r.node->outputs[0]->name, path))
        (void)snprintf(names.text, sizeof names.text, "%s", r.node->outputs[0]->name);
    return names;
}

/* The layer that is known by the consumer itself, by another weight or by its module. NULL without memory. */
static layer *find_layer(untier *u, reading r, reading consumer, const char *path) {
    enum { BY_NODE, BY_WEIGHT, BY_PATH, BY_FIRST_CALL, KEYS };
    const dia_node *node = consumer.node;
    char keys[KEYS][KEY_BYTES] = {""}, role[64];
    (void)snprintf(role, sizeof role, "%d %s %d", r.node->inputs[r.index]->variable, node->op->name,
                   node->op->link ? 0 : consumer.index);
    (void)snprintf(keys[BY_NODE], KEY_BYTES, "%s node %p", role, (const void *)node);
    int weight = other_weight(node);
    if (weight >= 0)
        (void)snprintf(keys[BY_WEIGHT], KEY_BYTES, "%s weight %d", role, weight);
    dia_module_text parameters = parameters_of(r, consumer, path);
    if (*path || *parameters.text)
        (void)snprintf(keys[BY_PATH], KEY_BYTES, "%s path %s %s", role, path, parameters.text);
    if (*path && !node->origin->n_metadata_props)
        (void)snprintf(keys[BY_FIRST_CALL], KEY_BYTES, "%s path %.*s %s", role, (int)dia_first_call_length(path), path,
                       parameters.text);
    layer *found = NULL;
    for (int k = 0; k < KEYS && !found; k++)
        found = dia_map_get(&u->layers, keys[k], strlen(keys[k]));
    found = found ? found : DIA_NEW(&u->arena, layer, 1);
    for (int k = 0; k < BY_FIRST_CALL && found; k++)
        if (*keys[k] && !dia_map_put(&u->layers, &u->arena, keys[k], strlen(keys[k]), found))
            return NULL;
    return found;
}

static bool note_reading(untier *u, reading r) {
    const dia_value *variable = r.node->inputs[r.index];
    owner *h = &u->owners[variable->variable], own = {NULL, KEEPS};
    reading consumer = consumer_of(u, r);
    if (!consumer.node)
        return true;
    if (is_as_in_file(r) && consumer.node->origin && would_change(u, r, consumer)) {
        dia_module_text path = dia_module_path(consumer.node->origin);
        own = (owner){find_layer(u, r, consumer, path.text), r.node->op == &dia_op_identity       ? READS_BY_IDENTITY
                                                             : lies_in(variable->name, path.text) ? IS_NAMESAKE
                                                                                                  : READS};
        if (!own.layer || !DIA_APPEND(&u->arena, u->members, u->member_count, ((member){r, own.layer})))
            return false;
    }
    if (own.claim > h->claim)
        *h = own;
    return true;
}

static dia_status find_layers(untier *u, dia_error *error) {
    const dia_graph *graph = u->model->graph;
    DIA_TRY(dia_follow_data(u->model, &u->arena, error));
    u->kinds = dia_classify_operands(u->model, &u->arena);
    u->uses = DIA_NEW(&u->arena, uint16_t, graph->value_count);
    u->consumers = DIA_NEW(&u->arena, reading, graph->value_count);
    u->owners = DIA_NEW(&u->arena, owner, graph->variable_count);
    if (!u->kinds || !u->uses || !u->consumers || !u->owners)
        return dia_fail_memory(error);
    dia_find_uses(u->model, u->kinds, u->uses);
    find_consumers(u);
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < dia_value_inputs(graph->nodes[n]); i++) {
            const dia_value *input = graph->nodes[n]->inputs[i];
            if (input && input->variable >= 0 && u->is_candidate[input->variable] &&
                !note_reading(u, (reading){graph->nodes[n], i}))
                return dia_fail_memory(error);
        }
    return DIA_OK;
}

/* Copies take no memory until they change, but each is packed, trained and saved. */
static dia_status make_copies(const untier *u, dia_error *error) {
    dia_onnx_file *file = u->model->file;
    int64_t limit = u->model->options.max_file_bytes, room = limit;
    for (int i = 0; i < file->graph->variable_count; i++) {
        room -= (int64_t)dia_tensor_bytes(&file->graph->variables[i]->tensor);
        if (u->owners[i].layer)
            u->owners[i].layer->variable = file->graph->variables[i];
    }
    for (int i = 0; i < u->member_count && file->graph->status == DIA_OK; i++) {
        reading r = u->members[i].reading;
        dia_value *merged = r.node->inputs[r.index], **own = &u->members[i].layer->variable;
        if (!*own && (room -= (int64_t)dia_tensor_bytes(&merged->tensor)) < 0)
            return dia_fail(
                error, DIA_ERROR_LIMIT,
                "a copy of \"%.200s\" for each layer takes the model past `max_file_bytes`, which is %" PRId64,
                merged->name, limit);
        if (!*own)
            *own = dia_copy_variable(file, merged, r.node->origin);
        if (*own && *own != merged)
            dia_read_copy(file, r.node, r.index, *own);
    }
    return dia_graph_status(file->graph, error);
}

/* Unlike dia_is_uniform(), it reads all of the tensor. */
static bool repeats_one_value(const dia_tensor *tensor) {
    size_t size = dia_dtype_size(tensor->dtype), bytes = dia_tensor_bytes(tensor);
    return bytes && !memcmp(tensor->data, (const char *)tensor->data + size, bytes - size);
}

static dia_status untie(untier *u, dia_error *error) {
    const dia_graph *graph = u->model->graph;
    if (!(u->is_candidate = DIA_NEW(&u->arena, bool, graph->variable_count)))
        return dia_fail_memory(error);
    bool has_candidates = false;
    for (int i = 0; i < graph->variable_count; i++)
        has_candidates |= u->is_candidate[i] =
            graph->variables[i]->uses > 1 && repeats_one_value(&graph->variables[i]->tensor);
    if (!has_candidates)
        return DIA_OK;
    DIA_TRY(find_layers(u, error));
    return make_copies(u, error);
}

dia_status dia_untie_layers(dia_model *model, dia_error *error) {
    const dia_onnx_file *file = model->file;
    /* A file without opsets cannot have weights that are not inputs too. */
    if (!file || !file->untying || file->unsupported || !file->model->n_opset_import)
        return DIA_OK;
    untier u = {model, dia_arena_make(model->options.allocator)};
    dia_status status = untie(&u, error);
    dia_arena_clear(&u.arena);
    model->carries_data = NULL;
    return status;
}
