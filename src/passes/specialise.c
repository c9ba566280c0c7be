#include "passes/specialise.h"

#include "graph/budget.h"
#include "ops/ops.h"
#include "passes/passes.h"

#include <string.h>

void dia_find_deciding_values(const dia_graph *graph, bool *decides) {
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        unsigned mask = node->op->shape_inputs;
        for (int i = 0; i < node->output_count && !(node->op->flags & DIA_READS_ONLY_SHAPES); i++)
            if (node->outputs[i] && decides[node->outputs[i]->id])
                mask = node->op == &dia_op_cast_like ? 1 : UINT_MAX;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && mask >> (i < 31 ? i : 31) & 1)
                decides[node->inputs[i]->id] = true;
    }
}

dia_specialiser dia_specialiser_make(dia_graph *graph, const dia_graph *source, dia_store *store) {
    graph->is_specialised = true;
    graph->budget = source->budget;
    return (dia_specialiser){graph, source, store,
                             dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count))};
}

void dia_specialise_inputs(dia_specialiser *s, const dia_tensor *inputs) {
    for (int i = 0; s->graph->status == DIA_OK && i < s->source->input_count; i++) {
        const dia_value *original = s->source->inputs[i];
        dia_value *input = dia_graph_input(s->graph, original->name, &inputs[i]);
        if (input && inputs[i].data && (input = dia_graph_constant(s->graph, inputs[i].dtype, &inputs[i])))
            input->name = original->name;
        s->copies[original->id] = input;
    }
}

dia_value *dia_copy_of(dia_specialiser *s, const dia_value *value) {
    if (!value || s->graph->status != DIA_OK)
        return NULL;
    dia_value **copy = &s->copies[value->id];
    if (!*copy && (*copy = dia_graph_borrow(s->graph, value->name, &value->tensor))) {
        (*copy)->variable = value->variable;
        (*copy)->is_lasting = true;
    }
    return *copy;
}

void dia_pattern_set(dia_graph *graph, dia_node *pattern, dia_attribute attribute) {
    int count = 0, kept = 1;
    while (pattern->attributes && pattern->attributes[count].name)
        count++;
    dia_attribute *attributes = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_attribute, count + 2));
    if (!attributes)
        return;
    attributes[0] = attribute;
    for (int i = 0; i < count; i++)
        if (strcmp(pattern->attributes[i].name, attribute.name) != 0)
            attributes[kept++] = pattern->attributes[i];
    pattern->attributes = attributes;
}

bool dia_pattern_of(dia_specialiser *s, const dia_node *original, dia_node *pattern) {
    dia_graph *graph = s->graph;
    *pattern = *original;
    pattern->inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, original->input_count));
    if (!pattern->inputs)
        return false;
    for (int i = 0; i < original->input_count; i++)
        pattern->inputs[i] = dia_copy_of(s, original->inputs[i]);
    if (graph->status == DIA_OK && pattern->op == &dia_op_cast_like) { /* reads only its second input's type */
        dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("to", pattern->inputs[1]->tensor.dtype));
        pattern->op = &dia_op_cast;
        pattern->input_count = 1;
    }
    return graph->status == DIA_OK;
}

dia_node *dia_add_copy(dia_specialiser *s, const dia_node *original, const dia_node *pattern) {
    dia_node *node = dia_graph_add(s->graph, pattern);
    if (node)
        dia_budget_outputs(s->graph, node);
    /* CastLike's result depends on a type, which is the same in every plan. */
    dia_fold(s->graph, node, s->store, &original, sizeof(const dia_node *));
    for (int i = 0; node && i < node->output_count; i++)
        if (original->outputs[i])
            s->copies[original->outputs[i]->id] = node->outputs[i];
    return s->graph->status == DIA_OK ? node : NULL;
}

dia_node *dia_specialise_node(dia_specialiser *s, const dia_node *original) {
    dia_node pattern;
    return dia_pattern_of(s, original, &pattern) ? dia_add_copy(s, original, &pattern) : NULL;
}

void dia_specialise(dia_graph *graph, const dia_graph *source, const dia_tensor *inputs, dia_store *store) {
    dia_specialiser s = dia_specialiser_make(graph, source, store);
    dia_specialise_inputs(&s, inputs);
    for (int n = 0; graph->status == DIA_OK && n < source->node_count; n++)
        dia_specialise_node(&s, source->nodes[n]);
    for (int i = 0; graph->status == DIA_OK && i < source->output_count; i++)
        dia_graph_output(graph, dia_copy_of(&s, source->outputs[i]));
    dia_graph_tidy(graph);
}
