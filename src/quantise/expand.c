/* Brings out the layers that lie in a file's own functions, and in ONNX Runtime's fused operators. The importer has
 * expanded the same calls, so they are well formed and finite. */

#include "onnx/importer.h"
#include "quantise/network.h"

static bool is_same_text(const char *a, const char *b) {
    return !strcmp(dia_proto_text(a), dia_proto_text(b));
}

static bool imports_alike(const Onnx__ModelProto *model, const Onnx__OperatorSetIdProto *own) {
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (!strcmp(dia_onnx_domain(model->opset_import[i]->domain), dia_onnx_domain(own->domain)))
            return model->opset_import[i]->version == own->version;
    return false;
}

/* Whether its nodes mean the same in the main graph, hold no subgraph, and give each output a name of its own. */
static bool can_expand(const Onnx__ModelProto *model, const Onnx__FunctionProto *function) {
    bool can = true;
    for (size_t i = 0; i < function->n_opset_import; i++)
        can &= imports_alike(model, function->opset_import[i]);
    for (size_t n = 0; n < function->n_node; n++)
        can &= !dia_is_type(function->node[n], "If Loop Scan SequenceMap");
    for (size_t i = 0; i < function->n_output; i++)
        for (size_t k = 0; k < function->n_input + i; k++)
            can &= strcmp(function->output[i], k < i ? function->output[k] : function->input[k - i]) != 0;
    return can;
}

/* In the domains that have operators of their own, a function may never have been called. */
static const Onnx__FunctionProto *function_of(const Onnx__ModelProto *model, const dia_file_node *node) {
    if (!*dia_onnx_domain(node->domain) || dia_is_among(node->domain, "com.microsoft ai.graphcore"))
        return NULL;
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *function = model->functions[i];
        if (is_same_text(function->domain, node->domain) && is_same_text(function->name, node->op_type) &&
            is_same_text(function->overload, node->overload))
            return can_expand(model, function) ? function : NULL;
    }
    return NULL;
}

static char *bind_name(dia_network *net, dia_map *names, const char *inner, char *outer) {
    return dia_network_check(net, dia_map_put(names, &net->arena, inner, strlen(inner), outer) ? outer : NULL);
}

static char **outer_names(dia_network *net, dia_map *names, char *const *inner, size_t count) {
    char **outer = DIA_NETWORK_NEW(net, char *, count);
    for (size_t i = 0; outer && i < count; i++) {
        outer[i] = *inner[i] ? dia_map_get(names, inner[i], strlen(inner[i])) : "";
        if (!outer[i])
            outer[i] = bind_name(net, names, inner[i], dia_new_name(net, "v"));
    }
    return outer;
}

static void resolve_attributes(dia_network *net, const Onnx__FunctionProto *function, const dia_file_node *call,
                               dia_file_node *node) {
    const dia_file_node defaults = {.n_attribute = function->n_attribute_proto, .attribute = function->attribute_proto};
    Onnx__AttributeProto **resolved = DIA_NETWORK_NEW(net, Onnx__AttributeProto *, node->n_attribute);
    size_t count = 0;
    for (size_t i = 0; resolved && i < node->n_attribute; i++) {
        const char *reference = dia_proto_text(node->attribute[i]->ref_attr_name);
        const Onnx__AttributeProto *source = *reference ? dia_file_attribute(call, reference) : node->attribute[i];
        source = source ? source : dia_file_attribute(&defaults, reference);
        if (source &&
            (resolved[count] = dia_network_check(net, dia_arena_copy(&net->arena, source, 1, sizeof *source))))
            resolved[count++]->name = node->attribute[i]->name;
    }
    node->attribute = resolved;
    node->n_attribute = count;
}

static void add_expanded(dia_network *net, dia_file_node *node);

static void expand_call(dia_network *net, const Onnx__FunctionProto *function, const dia_file_node *call) {
    dia_map names = {0};
    for (size_t i = 0; i < function->n_input; i++)
        bind_name(net, &names, function->input[i], i < call->n_input ? call->input[i] : "");
    for (size_t i = 0; i < call->n_output; i++)
        if (*call->output[i])
            bind_name(net, &names, function->output[i], call->output[i]);
    for (size_t n = 0; n < function->n_node; n++) {
        dia_file_node *node = dia_network_check(net, dia_arena_copy(&net->arena, function->node[n], 1, sizeof *node));
        if (!node)
            return;
        node->name = dia_new_name(
            net, dia_arena_format(&net->arena, "%.200s/%.100s", dia_onnx_node_name(call), dia_onnx_node_name(node)));
        node->n_metadata_props = 0;
        node->doc_string = NULL;
        node->input = outer_names(net, &names, node->input, node->n_input);
        node->output = outer_names(net, &names, node->output, node->n_output);
        resolve_attributes(net, function, call, node);
        if (net->status == DIA_OK)
            add_expanded(net, node);
    }
}

static const char *fused_activation(const dia_file_node *node) {
    static const char *const ACTIVATIONS[] = {"Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"};
    bool is_fused = is_same_text(node->domain, "com.microsoft") && node->n_output &&
                    dia_is_among(dia_proto_text(node->op_type), "FusedConv FusedGemm");
    for (int i = 0; is_fused && i < DIA_COUNT_OF(ACTIVATIONS); i++)
        if (dia_file_text_is(node, "activation", ACTIVATIONS[i], false))
            return ACTIVATIONS[i];
    return NULL;
}

/* A convolution lists its activation's parameters and a Gemm names them. A fourth input is added before it. */
static void unfuse(dia_network *net, dia_file_node *node, const char *activation) {
    static const char *const GIVEN[] = {"activation_alpha", "activation_beta"}, *const OWN[] = {"alpha", "beta"};
    char *result = node->output[0], *value = node->output[0] = dia_new_name(net, "v");
    node->op_type += strlen("Fused");
    node->domain = NULL;
    DIA_NETWORK_APPEND(net, net->graph->node, net->graph->n_node, node);
    if (node->n_input > 3 && *node->input[3])
        value = DIA_ADD(net, "Add", value, node->input[3]);
    node->n_input = (size_t)dia_min((int64_t)node->n_input, 3);
    dia_file_node *last = DIA_ADD_NODE(net, activation, result, value);
    dia_take_attribute(node, "activation");
    const Onnx__AttributeProto *list = dia_take_attribute(node, "activation_params");
    for (size_t i = 0; last && i < DIA_COUNT_OF(GIVEN); i++) {
        const Onnx__AttributeProto *named = dia_take_attribute(node, GIVEN[i]);
        const float *parameter = named ? &named->f : list && i < list->n_floats ? &list->floats[i] : NULL;
        if (parameter && dia_is_type(last, "Clip"))
            dia_set_input(net, last, i + 1, dia_add_list(net, DIA_F32, parameter, DIA_SCALAR_COUNT));
        else if (parameter)
            dia_set_real_attribute(net, last, OWN[i], *parameter);
    }
}

static void add_expanded(dia_network *net, dia_file_node *node) {
    const Onnx__FunctionProto *function = function_of(net->model, node);
    const char *activation = fused_activation(node);
    if (function)
        expand_call(net, function, node);
    else if (activation)
        unfuse(net, node, activation);
    else
        DIA_NETWORK_APPEND(net, net->graph->node, net->graph->n_node, node);
}

static void find_calls(dia_network *net, Onnx__GraphProto *graph, void *has_calls) {
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < net->model->n_functions; i++)
            *(bool *)has_calls |= is_same_text(net->model->functions[i]->name, graph->node[n]->op_type) &&
                                  is_same_text(net->model->functions[i]->domain, graph->node[n]->domain);
}

void dia_expand_nodes(dia_network *net) {
    Onnx__GraphProto *graph = net->graph;
    dia_file_node **nodes = graph->node;
    size_t count = graph->n_node;
    graph->n_node = 0;
    for (size_t n = 0; n < count && net->status == DIA_OK; n++)
        add_expanded(net, nodes[n]);
    bool has_calls = false;
    dia_each_graph(net, graph, find_calls, &has_calls);
    if (!has_calls)
        net->model->n_functions = 0;
    dia_network_tidy(net);
}
