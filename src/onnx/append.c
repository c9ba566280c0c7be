#include "onnx/append.h"

#include "onnx/export.h"
#include "onnx/importer.h"
#include "onnx/save.h"

/* Before this version an initialiser must be an input too. */
enum { FIRST_IR_WITH_HIDDEN_WEIGHTS = 4 };

int64_t dia_onnx_opset(const dia_onnx_file *file) {
    return dia_default_opset(file->model->opset_import, file->model->n_opset_import, 1);
}

static bool begins(const char *name, const char *beginning) {
    return !strncmp(dia_proto_text(name), beginning, strlen(beginning));
}

bool dia_onnx_has_name(const dia_onnx_file *file, const char *beginning) {
    const Onnx__GraphProto *graph = file->model->graph;
    bool has_one = false;
    for (size_t i = 0; i < graph->n_initializer; i++)
        has_one |= begins(graph->initializer[i]->name, beginning);
    for (size_t i = 0; i < graph->n_input; i++)
        has_one |= begins(graph->input[i]->name, beginning);
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_output; i++)
            has_one |= begins(graph->node[n]->output[i], beginning);
    return has_one;
}

static void rename_among(char **names, size_t count, const char *from, const char *to) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(dia_proto_text(names[i]), from))
            names[i] = (char *)to;
}

/* In all but the outputs of the main graph. */
static void rename_value(const Onnx__GraphProto *graph, const char *from, const char *to) {
    for (size_t i = 0; i < graph->n_value_info; i++)
        rename_among(&graph->value_info[i]->name, 1, from, to);
    for (size_t n = 0; n < graph->n_node; n++) {
        const Onnx__NodeProto *node = graph->node[n];
        rename_among(node->input, node->n_input, from, to);
        rename_among(node->output, node->n_output, from, to);
        for (size_t a = 0; a < node->n_attribute; a++) {
            const Onnx__GraphProto *body = node->attribute[a]->g;
            for (size_t i = 0; body && i < body->n_input + body->n_output; i++)
                rename_among(&(i < body->n_input ? body->input[i] : body->output[i - body->n_input])->name, 1, from,
                             to);
            if (body)
                rename_value(body, from, to);
        }
    }
}

/* One list of messages after another, which is not empty. */
static void *joined(dia_graph *graph, const void *first, size_t *count, const void *second, size_t more) {
    void **both = dia_graph_check(graph, DIA_NEW(&graph->arena, void *, *count + more));
    if (both && *count)
        memcpy(both, first, *count * sizeof(void *));
    if (both)
        memcpy(both + *count, second, more * sizeof(void *));
    *count += more;
    return both;
}

dia_tensor *dia_onnx_append(dia_onnx_file *file, int output, const char *former, dia_onnx_file *tail,
                            dia_error *error) {
    if (dia_onnx_export(tail, "", error) != DIA_OK)
        return NULL;
    const Onnx__GraphProto *more = tail->model->graph;
    Onnx__ModelProto model = *file->model;
    Onnx__GraphProto graph = *model.graph;
    graph.node = joined(tail->graph, graph.node, &graph.n_node, more->node, more->n_node);
    graph.initializer =
        joined(tail->graph, graph.initializer, &graph.n_initializer, more->initializer, more->n_initializer);
    graph.output = joined(tail->graph, NULL, &(size_t){0}, graph.output, graph.n_output);
    if (dia_graph_status(tail->graph, error) != DIA_OK)
        return NULL;
    graph.output[output] = more->output[0];
    model.graph = &graph;
    if (model.ir_version < FIRST_IR_WITH_HIDDEN_WEIGHTS)
        model.ir_version = FIRST_IR_WITH_HIDDEN_WEIGHTS;
    dia_onnx_file longer = *file;
    longer.model = &model;
    rename_value(file->model->graph, file->outputs[output].name, former);
    dia_tensor *bytes = dia_onnx_save(&longer, error);
    rename_value(file->model->graph, former, file->outputs[output].name);
    return bytes;
}
