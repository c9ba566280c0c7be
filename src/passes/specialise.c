#include "base/memory.h"
#include "ops/ops.h"
#include "passes/passes.h"

dia_status dia_find_deciding_inputs(const dia_graph *graph, bool *decides, dia_error *error) {
    bool *is_needed = dia_alloc_zeroed(&graph->arena.allocator, (size_t)graph->value_count);
    if (!is_needed)
        return dia_fail_memory(error);
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        unsigned mask = node->op->shape_inputs;
        for (int i = 0; i < node->output_count && !(node->op->flags & DIA_READS_ONLY_SHAPES); i++)
            if (node->outputs[i] && is_needed[node->outputs[i]->id])
                mask = node->op == &dia_op_cast_like ? 1 : UINT_MAX;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && mask >> (i < 31 ? i : 31) & 1)
                is_needed[node->inputs[i]->id] = true;
    }
    for (int i = 0; i < graph->input_count; i++)
        decides[i] = is_needed[graph->inputs[i]->id];
    dia_free(is_needed);
    return DIA_OK;
}

typedef struct specialiser {
    dia_graph *graph;
    dia_store *store;
    dia_value **copies; /* by the source's ids */
} specialiser;

/* A value that has no copy yet is a constant. */
static dia_value *copy_of(specialiser *s, const dia_value *value) {
    if (!value)
        return NULL;
    dia_value **copy = &s->copies[value->id];
    if (!*copy && (*copy = dia_graph_borrow(s->graph, value->name, &value->tensor))) {
        (*copy)->variable = value->variable;
        (*copy)->is_lasting = true;
    }
    return *copy;
}

static void copy_node(specialiser *s, const dia_node *original) {
    dia_graph *graph = s->graph;
    dia_node pattern = *original;
    pattern.inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, original->input_count));
    for (int i = 0; pattern.inputs && i < original->input_count; i++)
        pattern.inputs[i] = copy_of(s, original->inputs[i]);
    if (graph->status != DIA_OK)
        return;
    if (pattern.op == &dia_op_cast_like) { /* reads nothing of its second input but the type */
        const dia_attribute *to = DIA_ATTRIBUTES(DIA_INT("to", pattern.inputs[1]->tensor.dtype));
        pattern.attributes = dia_graph_check(graph, dia_copy_attributes(&graph->arena, to));
        pattern.op = &dia_op_cast;
        pattern.input_count = 1;
    }
    dia_node *node = dia_graph_add(graph, &pattern);
    /* CastLike's result depends on a type, which is the same in every plan. */
    dia_fold(graph, node, s->store, &original, sizeof(const dia_node *));
    for (int i = 0; node && i < node->output_count; i++)
        if (original->outputs[i])
            s->copies[original->outputs[i]->id] = node->outputs[i];
}

void dia_specialise(dia_graph *graph, const dia_graph *source, const dia_tensor *inputs, dia_store *store) {
    specialiser s = {graph, store, dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count))};
    graph->is_specialised = true;
    for (int i = 0; graph->status == DIA_OK && i < source->input_count; i++) {
        dia_value *input = dia_graph_input(graph, source->inputs[i]->name, &inputs[i]);
        if (input && inputs[i].data && (input = dia_graph_constant(graph, inputs[i].dtype, &inputs[i])))
            input->name = source->inputs[i]->name;
        s.copies[source->inputs[i]->id] = input;
    }
    for (int n = 0; graph->status == DIA_OK && n < source->node_count; n++)
        copy_node(&s, source->nodes[n]);
    for (int i = 0; graph->status == DIA_OK && i < source->output_count; i++)
        dia_graph_output(graph, copy_of(&s, source->outputs[i]));
    dia_graph_tidy(graph);
}
