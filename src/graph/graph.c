#include "graph/graph.h"

#include "base/memory.h"
#include "graph/node.h"
#include "tensor/view.h"

#include <string.h>

dia_graph *dia_graph_new(const dia_allocator *allocator, dia_error *error) {
    dia_graph *graph = dia_alloc_zeroed(allocator, sizeof *graph);
    if (!graph) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    graph->arena = dia_arena_make(allocator);
    graph->budget = (dia_budget){DIA_MAX_RANK, INT64_MAX, INT64_MAX};
    return graph;
}

void dia_graph_free(dia_graph *graph) {
    if (!graph)
        return;
    for (int i = 0; i < graph->variable_count; i++)
        dia_free(graph->variables[i]->tensor.data);
    dia_arena_clear(&graph->arena);
    dia_free(graph);
}

dia_status dia_graph_status(const dia_graph *graph, dia_error *error) {
    if (graph->status != DIA_OK && error)
        *error = graph->error;
    return graph->status;
}

void dia_graph_lend(const dia_graph *graph, dia_graph *inner) {
    inner->arena = graph->arena;
}

void dia_graph_take_back(dia_graph *graph, const dia_graph *inner) {
    graph->arena = inner->arena;
    if (graph->status == DIA_OK)
        graph->status = dia_graph_status(inner, &graph->error);
}

static bool fits(dia_graph *graph, bool had_memory) {
    if (!had_memory && graph->status == DIA_OK)
        graph->status = dia_fail_memory(&graph->error);
    return graph->status == DIA_OK;
}

void *dia_graph_check(dia_graph *graph, const void *pointer) {
    return fits(graph, pointer != NULL) ? (void *)pointer : NULL;
}

static dia_value *new_value(dia_graph *graph, const char *name) {
    static const dia_value BLANK = {.variable = -1};
    dia_value *value = dia_graph_check(graph, dia_arena_take(&graph->arena, sizeof *value));
    if (value) {
        *value = BLANK;
        value->name = name;
        value->id = graph->value_count++;
    }
    return value;
}

dia_value *dia_graph_borrow(dia_graph *graph, const char *name, const dia_tensor *tensor) {
    dia_value *value = new_value(graph, name);
    if (value)
        value->tensor = dia_tensor_dense(tensor->dtype, tensor->rank, tensor->shape, tensor->data);
    return value;
}

dia_value *dia_graph_share(dia_graph *graph, const dia_value *constant, void *data) {
    dia_value *value = new_value(graph, constant->name);
    if (!value)
        return NULL;
    const dia_tensor *from = &constant->tensor;
    value->tensor.data = data;
    value->tensor.dtype = from->dtype;
    value->tensor.rank = from->rank;
    memcpy(value->tensor.shape, from->shape, sizeof from->shape);
    memcpy(value->tensor.strides, from->strides, sizeof from->strides);
    value->variable = constant->variable;
    value->is_lasting = true;
    return value;
}

dia_value *dia_graph_input(dia_graph *graph, const char *name, const dia_tensor *type) {
    dia_value *value = dia_graph_borrow(graph, name, type);
    if (!value || !fits(graph, DIA_APPEND(&graph->arena, graph->inputs, graph->input_count, value)))
        return NULL;
    value->tensor.data = NULL;
    return value;
}

void dia_graph_output(dia_graph *graph, dia_value *value) {
    if (graph->status == DIA_OK)
        fits(graph, DIA_APPEND(&graph->arena, graph->outputs, graph->output_count, value));
}

dia_value *dia_graph_constant(dia_graph *graph, dia_dtype dtype, const dia_tensor *tensor) {
    dia_tensor copy = dia_tensor_dense(dtype, tensor->rank, tensor->shape, NULL);
    copy.data = dia_graph_check(graph, dia_arena_buffer(&graph->arena, dia_tensor_bytes(&copy)));
    if (copy.data)
        dia_convert(&copy, tensor);
    return dia_graph_borrow(graph, "constant", &copy);
}

dia_value *dia_graph_scalar(dia_graph *graph, dia_dtype dtype, double value) {
    return dia_graph_constant(graph, dtype, &(dia_tensor){.data = &value, .dtype = DIA_F64});
}

dia_value *dia_graph_ints(dia_graph *graph, const int64_t *values, int count) {
    dia_tensor list = dia_tensor_dense(DIA_I64, 1, (int64_t[]){count}, (void *)values);
    return dia_graph_constant(graph, DIA_I64, &list);
}

dia_value *dia_graph_variable(dia_graph *graph, const char *name, const dia_tensor *tensor) {
    dia_value *value = dia_graph_borrow(graph, name, tensor);
    if (!value || !fits(graph, DIA_APPEND(&graph->arena, graph->variables, graph->variable_count, value))) {
        dia_free(tensor->data);
        return NULL;
    }
    value->variable = graph->variable_count - 1;
    return value;
}

static dia_node *copy_node(dia_graph *graph, const dia_node *pattern) {
    size_t ports = (size_t)pattern->input_count + (size_t)pattern->output_count;
    dia_node *node = dia_graph_check(graph, dia_arena_take(&graph->arena, sizeof *node + ports * sizeof(dia_value *)));
    if (!node)
        return NULL;
    *node = *pattern;
    node->inputs = (dia_value **)(node + 1);
    node->outputs = node->inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        node->inputs[i] = pattern->inputs[i];
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i] = NULL;
        if (pattern->outputs && !pattern->outputs[i])
            continue;
        node->outputs[i] = new_value(graph, pattern->outputs ? pattern->outputs[i]->name : node->name);
        if (!node->outputs[i])
            return NULL;
        node->outputs[i]->producer = node;
    }
    return node;
}

dia_node *dia_graph_add(dia_graph *graph, const dia_node *pattern) {
    dia_node *node = graph->status == DIA_OK ? copy_node(graph, pattern) : NULL;
    if (!node)
        return NULL;
    graph->status = dia_node_verify(node, &graph->error);
    if (graph->status == DIA_OK)
        graph->status = graph->is_specialised ? dia_node_infer(node, &graph->arena, &graph->error)
                                              : dia_verify_attributes(node, &graph->error);
    if (graph->status != DIA_OK)
        dia_node_blame(node, &graph->error);
    dia_graph_keep(graph, node);
    return graph->status == DIA_OK ? node : NULL;
}

dia_value *dia_graph_emit(dia_graph *graph, const dia_operator *op, const char *name, const dia_attribute *attributes,
                          dia_value *const *inputs, int input_count) {
    if (attributes)
        attributes = dia_graph_check(graph, dia_copy_attributes(&graph->arena, attributes));
    dia_node pattern = {op, name, attributes, input_count, 1, .inputs = (dia_value **)inputs};
    dia_node *node = dia_graph_add(graph, &pattern);
    return node ? node->outputs[0] : NULL;
}

dia_value *dia_graph_need_output(dia_graph *graph, dia_node *node, int index) {
    if (dia_node_output(node, index))
        return node->outputs[index];
    int count = (int)dia_max(node->output_count, index + 1);
    dia_value **outputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    dia_value *value = new_value(graph, node->name);
    if (!value || !outputs)
        return NULL;
    for (int i = 0; i < node->output_count; i++)
        outputs[i] = node->outputs[i];
    outputs[index] = value;
    value->producer = node;
    node->outputs = outputs;
    node->output_count = count;
    node->has_internal_outputs = count > node->op->max_outputs;
    graph->status = dia_node_infer(node, &graph->arena, &graph->error);
    return graph->status == DIA_OK ? value : NULL;
}

dia_node **dia_graph_detach(dia_graph *graph, int *count) {
    *count = graph->status == DIA_OK ? graph->node_count : 0;
    graph->node_count = 0;
    return graph->nodes;
}

static void resolve(dia_value **slot) {
    while (*slot && (*slot)->replacement)
        *slot = (*slot)->replacement;
}

void dia_node_resolve(dia_node *node) {
    for (int i = 0; i < dia_node_read_count(node); i++)
        resolve(dia_node_read(node, i));
}

void dia_graph_keep(dia_graph *graph, dia_node *node) {
    if (graph->status == DIA_OK)
        fits(graph, DIA_APPEND(&graph->arena, graph->nodes, graph->node_count, node));
}

static void clear_uses(const dia_body *body) {
    for (int i = 0; i < body->input_count; i++)
        body->inputs[i]->uses = 0;
    for (int i = 0; i < body->output_count; i++) {
        resolve(&body->outputs[i]);
        body->outputs[i]->uses = 0;
    }
    for (int n = 0; n < body->node_count; n++) {
        dia_node *node = body->nodes[n];
        for (int i = 0, count = dia_node_read_count(node); i < count; i++) {
            dia_value **read = dia_node_read(node, i);
            resolve(read);
            if (*read)
                (*read)->uses = 0;
        }
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                node->outputs[i]->uses = 0;
        for (int i = 0; i < node->body_count; i++)
            clear_uses(&node->bodies[i]);
    }
}

/* A folded node is dead too: its outputs have become constants, and no longer name it. */
static bool is_needed(const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->uses && node->outputs[i]->producer == node)
            return true;
    return false;
}

static void count_uses(dia_body *body) {
    for (int i = 0; i < body->output_count; i++)
        body->outputs[i]->uses++;
    for (int n = body->node_count - 1; n >= 0; n--) {
        const dia_node *node = body->nodes[n];
        if (!is_needed(node)) {
            body->nodes[n] = NULL;
            continue;
        }
        for (int i = 0; i < dia_node_read_count(node); i++)
            if (*dia_node_read(node, i))
                (*dia_node_read(node, i))->uses++;
        for (int i = 0; i < node->body_count; i++)
            count_uses(&node->bodies[i]);
    }
    int kept = 0;
    for (int n = 0; n < body->node_count; n++)
        if (body->nodes[n])
            body->nodes[kept++] = body->nodes[n];
    body->node_count = kept;
}

void dia_graph_tidy(dia_graph *graph) {
    if (graph->status != DIA_OK)
        return;
    dia_body whole = dia_graph_body(graph);
    clear_uses(&whole);
    count_uses(&whole);
    graph->node_count = whole.node_count;
}
