#include "sound/subnetwork.h"

#include "base/integers.h"
#include "passes/dependence.h"

typedef struct draft {
    dia_graph *graph;
    dia_tensor_info *inputs, *outputs;
} draft;

static dia_tensor_info port_named(dia_graph *graph, const char *kind, int number, dia_dtype dtype) {
    const char *name = dia_graph_check(graph, dia_arena_format(&graph->arena, "%s %d", kind, number));
    return (dia_tensor_info){name, dtype, DIA_FREE};
}

static void add_inputs(const dia_model *model, const dia_subnetwork *subnetwork, draft *part, dia_value **copies) {
    const dia_graph *source = model->graph;
    int first = subnetwork->has_inputs ? source->input_count : 0;
    for (int i = 0; i < first + subnetwork->cut_count; i++) {
        const dia_value *value = i < first ? source->inputs[i] : subnetwork->cuts[i - first];
        const dia_tensor_info *info = &part->inputs[i];
        part->inputs[i] = i < first ? model->inputs[i] : port_named(part->graph, "cut", i, DIA_F32);
        copies[value->id] = dia_graph_input(part->graph, info->name, &(dia_tensor){.dtype = info->dtype});
    }
}

void dia_mark_subnetwork(const dia_graph *graph, const dia_subnetwork *subnetwork, bool *needed) {
    for (int i = 0; i < subnetwork->output_count; i++)
        needed[subnetwork->outputs[i]->id] = true;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        for (int i = 0; i < subnetwork->cut_count; i++)
            needed[subnetwork->cuts[i]->id] = false;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && dia_is_needed(node, needed))
                needed[node->inputs[i]->id] = true;
    }
}

/* NULL for what is neither copied yet nor a constant. */
static dia_value *copy_of(const dia_planner *planner, dia_graph *graph, const dia_value *value, dia_value **copies) {
    if (copies[value->id] || value->producer || value->dependence != DIA_ON_CONSTANTS)
        return copies[value->id];
    void *data = value->variable >= 0 ? planner->variables[value->variable] : value->tensor.data;
    if ((copies[value->id] = dia_graph_share(graph, value, data)))
        copies[value->id]->variable = -1;
    return copies[value->id];
}

static bool copy_node(const dia_planner *planner, dia_graph *graph, const dia_node *node, dia_value **copies) {
    dia_node pattern = *node;
    pattern.origin = NULL;
    pattern.inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, node->input_count));
    for (int i = 0; pattern.inputs && i < node->input_count; i++)
        if (node->inputs[i] && !(pattern.inputs[i] = copy_of(planner, graph, node->inputs[i], copies)))
            return false;
    const dia_node *copy = node->body_count ? NULL : dia_graph_add(graph, &pattern);
    for (int i = 0; copy && i < node->output_count; i++)
        if (node->outputs[i])
            copies[node->outputs[i]->id] = copy->outputs[i];
    return copy != NULL;
}

static bool build(const dia_planner *planner, const dia_subnetwork *subnetwork, draft *part) {
    const dia_graph *source = planner->model->graph;
    dia_graph *graph = part->graph;
    dia_arena *arena = &graph->arena;
    dia_value **copies = dia_graph_check(graph, DIA_NEW(arena, dia_value *, source->value_count));
    bool *needed = dia_graph_check(graph, DIA_NEW(arena, bool, source->value_count));
    part->inputs = dia_graph_check(graph, DIA_NEW(arena, dia_tensor_info, source->input_count + subnetwork->cut_count));
    part->outputs = dia_graph_check(graph, DIA_NEW(arena, dia_tensor_info, subnetwork->output_count));
    if (!copies || !needed || !part->inputs || !part->outputs)
        return false;
    add_inputs(planner->model, subnetwork, part, copies);
    dia_mark_subnetwork(source, subnetwork, needed);
    for (int n = 0; n < source->node_count; n++)
        if (dia_is_needed(source->nodes[n], needed) && !copy_node(planner, graph, source->nodes[n], copies))
            return false;
    for (int i = 0; i < subnetwork->output_count; i++) {
        dia_value *output = copy_of(planner, graph, subnetwork->outputs[i], copies);
        if (!output)
            return false;
        part->outputs[i] = port_named(graph, "output", i, DIA_F32);
        dia_graph_output(graph, output);
    }
    return graph->status == DIA_OK;
}

dia_status dia_model_of_subnetwork(const dia_planner *planner, const dia_subnetwork *subnetwork, dia_model **made,
                                   dia_error *error) {
    dia_model_options options = planner->model->options;
    options.on_warning = NULL;
    draft part = {dia_graph_new(options.allocator, error)};
    if (!part.graph)
        return DIA_ERROR_MEMORY;
    if (build(planner, subnetwork, &part))
        return (*made = dia_model_from_graph(part.graph, part.inputs, part.outputs, &options, error)) ? DIA_OK
                                                                                                      : error->code;
    dia_status status = part.graph->status == DIA_ERROR_MEMORY
                            ? dia_fail_memory(error)
                            : dia_fail(error, DIA_ERROR_UNSUPPORTED, "a part of the graph cannot run alone");
    dia_graph_free(part.graph);
    return status;
}
