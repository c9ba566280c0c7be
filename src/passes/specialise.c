#include "passes/specialise.h"

#include "graph/budget.h"
#include "ops/control.h"
#include "ops/definition.h"
#include "passes/dependence.h"
#include "passes/integers/integers.h"

#include <string.h>

static dia_specialiser start(dia_graph *graph, const dia_graph *source, dia_weight_cache *weight_cache,
                             dia_arena *arena) {
    graph->is_specialised = true;
    graph->budget = source->budget;
    return (dia_specialiser){graph, source, weight_cache,
                             dia_graph_check(graph, DIA_NEW(arena, dia_value *, source->value_count))};
}

dia_specialiser dia_specialiser_make(dia_graph *graph, const dia_graph *source, dia_weight_cache *weight_cache) {
    return start(graph, source, weight_cache, &graph->arena);
}

void dia_specialise_inputs(dia_specialiser *s, const dia_body *body, const dia_tensor *inputs) {
    for (int i = 0; s->graph->status == DIA_OK && i < body->input_count; i++) {
        const dia_value *original = body->inputs[i];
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
    if (!*copy)
        *copy = dia_graph_share(
            s->graph, value, s->variables && value->variable >= 0 ? s->variables[value->variable] : value->tensor.data);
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
    for (int i = 0; i < original->input_count; i++) {
        const dia_value *input = original->inputs[i];
        dia_value *decision = s->decisions && input && dia_decides_shape(original, i) ? s->decisions[input->id] : NULL;
        pattern->inputs[i] = decision ? decision : dia_copy_of(s, input);
    }
    if (graph->status == DIA_OK && pattern->op == &dia_op_cast_like) { /* reads only its second input's type */
        dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("to", pattern->inputs[1]->tensor.dtype));
        pattern->op = &dia_op_cast;
        pattern->input_count = 1;
    }
    return graph->status == DIA_OK;
}

/* Work on data is left to the run and its tuned kernels, even where a plan's key has made all its inputs constants. */
static bool may_fold(const dia_node *original, const dia_node *node) {
    for (int i = 0; i < original->output_count; i++)
        if (original->outputs[i])
            return original->outputs[i]->dependence < DIA_ON_DATA || dia_node_is_empty(node);
    return true;
}

void dia_set_chosen_copy(dia_specialiser *s, const dia_value *original, dia_value *result) {
    if (original)
        s->copies[original->id] =
            result && result->is_lasting ? dia_graph_borrow(s->graph, result->name, &result->tensor) : result;
}

static void blame(dia_graph *graph, const dia_node *node, dia_status status, const dia_error *cause) {
    if (status == DIA_OK || graph->status != DIA_OK)
        return;
    graph->status = dia_fail(&graph->error, status, "%s", cause->message);
    dia_node_blame(node, &graph->error);
}

static dia_status choose_branch(const dia_node *pattern, int *branch, dia_error *error) {
    dia_tensor condition;
    dia_node head = *pattern;
    head.input_count = 1;
    const dia_call call = {&head, &condition, .error = error};
    DIA_TRY(dia_describe_inputs(&head, &condition, error));
    DIA_TRY(dia_check_type(&call, 0, DIA_BOOL));
    DIA_TRY(dia_check_single(&call, 0));
    *branch = dia_get_int(&condition, 0) ? DIA_THEN : DIA_ELSE;
    return DIA_OK;
}

const dia_body *dia_taken_branch(dia_specialiser *s, const dia_node *original, const dia_node *pattern) {
    int branch = DIA_THEN;
    dia_error cause;
    blame(s->graph, original, choose_branch(pattern, &branch, &cause), &cause);
    return &original->bodies[branch];
}

void dia_leave_branch(dia_specialiser *s, const dia_node *original, const dia_body *body) {
    for (int i = 0; i < original->output_count && s->graph->status == DIA_OK; i++)
        dia_set_chosen_copy(s, original->outputs[i], dia_copy_of(s, body->outputs[i]));
}

static void add_branch(dia_specialiser *s, const dia_node *original, const dia_node *pattern) {
    const dia_body *body = dia_taken_branch(s, original, pattern);
    for (int n = 0; n < body->node_count && s->graph->status == DIA_OK; n++)
        dia_specialise_node(s, body->nodes[n]);
    dia_leave_branch(s, original, body);
}

/* A view of a weight stays a node. The back end then packs from the weight itself, once for all plans. */
static void fold_definition(dia_graph *graph, const dia_node *original, const dia_node *pattern, int first) {
    bool is_constant = true;
    for (int i = 0; i < pattern->input_count; i++)
        is_constant &= !pattern->inputs[i] || pattern->inputs[i]->tensor.data || !dia_reads_elements(pattern, i);
    for (int n = first; n < graph->node_count && graph->status == DIA_OK; n++) {
        dia_node *node = graph->nodes[n];
        dia_budget_outputs(graph, node);
        if (is_constant ? may_fold(original, node) : !(node->op->view && node->inputs[0]->is_lasting))
            dia_fold(graph, node, NULL, NULL, 0);
    }
}

static void add_definition(dia_specialiser *s, const dia_node *original, const dia_node *pattern) {
    dia_graph *graph = s->graph;
    dia_tensor *inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_tensor, pattern->op->max_inputs));
    dia_value **results = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, pattern->op->max_outputs));
    dia_value **x = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, pattern->op->max_inputs));
    if (!inputs || !results || !x)
        return;
    dia_node node = *pattern;
    for (int i = 0; i < node.input_count; i++)
        x[i] = node.inputs[i];
    dia_error cause;
    int first = graph->node_count;
    dia_status status = dia_describe_inputs(&node, inputs, &cause);
    if (status == DIA_OK)
        status = node.op->define(&(dia_backward){graph, node.name, &node, x},
                                 &(dia_call){&node, inputs, .error = &cause}, results);
    blame(graph, original, status, &cause);
    fold_definition(graph, original, pattern, first);
    for (int i = 0; i < original->output_count && graph->status == DIA_OK; i++)
        dia_set_chosen_copy(s, original->outputs[i], results[i]);
}

dia_node *dia_add_copy(dia_specialiser *s, const dia_node *original, const dia_node *pattern) {
    if (s->graph->is_cpu_inference)
        dia_release_inputs(s->graph, s->weight_cache, pattern);
    if (pattern->is_inlined || pattern->op->define) {
        (pattern->is_inlined ? add_branch : add_definition)(s, original, pattern);
        return NULL;
    }
    dia_node *node = dia_graph_add(s->graph, pattern);
    if (node)
        dia_budget_outputs(s->graph, node);
    /* CastLike's result depends on a type, which is the same in every plan. */
    if (node && may_fold(original, node) && !(s->graph->is_cpu_inference && dia_is_held(node)))
        dia_fold(s->graph, node, s->weight_cache, &original, sizeof(const dia_node *));
    for (int i = 0; node && i < node->output_count; i++)
        if (original->outputs[i])
            s->copies[original->outputs[i]->id] = node->outputs[i];
    return s->graph->status == DIA_OK ? node : NULL;
}

dia_node *dia_specialise_node(dia_specialiser *s, const dia_node *original) {
    dia_node pattern;
    return dia_pattern_of(s, original, &pattern) ? dia_add_copy(s, original, &pattern) : NULL;
}

void dia_specialise_part(dia_graph *graph, const dia_graph *source, const dia_part *part) {
    const dia_body *body = part->body;
    dia_arena drafts = dia_arena_make(&graph->arena.allocator);
    dia_specialiser s = start(graph, source, part->weight_cache, &drafts);
    s.variables = part->variables;
    dia_specialise_inputs(&s, body, part->inputs);
    for (int n = 0; graph->status == DIA_OK && n < body->node_count; n++)
        if (!part->needed || dia_is_needed(body->nodes[n], part->needed))
            dia_specialise_node(&s, body->nodes[n]);
    for (int i = 0; graph->status == DIA_OK && i < body->output_count; i++)
        if (!part->needed || part->needed[body->outputs[i]->id])
            dia_graph_output(graph, dia_copy_of(&s, body->outputs[i]));
    dia_arena_clear(&drafts);
    dia_graph_tidy(graph);
}

void dia_specialise(dia_graph *graph, const dia_graph *source, const dia_tensor *inputs,
                    dia_weight_cache *weight_cache) {
    dia_body whole = dia_graph_body(source);
    dia_specialise_part(graph, source, &(dia_part){&whole, inputs, weight_cache});
}
