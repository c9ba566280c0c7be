#include "quantise/network.h"

#include <stdarg.h>
#include <stdio.h>

void dia_network_fail(dia_network *net, dia_status code, const char *format, ...) {
    if (net->status != DIA_OK)
        return;
    char cause[sizeof net->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    net->status = dia_fail(&net->error, code, "%s", cause);
}

dia_status dia_network_status(const dia_network *net, dia_error *error) {
    if (net->status != DIA_OK && error)
        *error = net->error;
    return net->status;
}

void *dia_network_check(dia_network *net, const void *pointer) {
    if (net->status == DIA_OK && !pointer)
        net->status = dia_fail_memory(&net->error);
    return net->status == DIA_OK ? (void *)pointer : NULL;
}

static void *copy_of(dia_network *net, const void *items, size_t count, size_t size) {
    return dia_network_check(net, dia_arena_copy(&net->arena, items, count, size));
}

static void take_name(dia_network *net, const char *name) {
    name = dia_proto_text(name);
    dia_network_check(net, dia_map_put(&net->names, &net->arena, name, strlen(name), net) ? name : NULL);
}

/* Notes of exporters and declared shapes can outweigh a small model's quantised weights. */
static void take_in_graph(dia_network *net, Onnx__GraphProto *graph, void *context) {
    (void)context;
    graph->n_value_info = 0;
    for (size_t i = 0; i < graph->n_input; i++)
        take_name(net, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++)
        take_name(net, graph->initializer[i]->name);
    for (size_t n = 0; n < graph->n_node; n++) {
        graph->node[n]->n_metadata_props = 0;
        graph->node[n]->doc_string = NULL;
        for (size_t i = 0; i < graph->node[n]->n_output; i++)
            take_name(net, graph->node[n]->output[i]);
    }
}

/* Only lists that DIA_APPEND has made can grow. At opening, a Constant's tensor becomes an initialiser. */
static void copy_lists(dia_network *net, const Onnx__GraphProto *from) {
    Onnx__GraphProto *graph = net->graph = net->model->graph = copy_of(net, from, 1, sizeof *from);
    if (!graph)
        return;
    graph->n_node = graph->n_initializer = 0;
    for (size_t i = 0; i < from->n_initializer; i++)
        DIA_NETWORK_APPEND(net, graph->initializer, graph->n_initializer, from->initializer[i]);
    for (size_t n = 0; n < from->n_node; n++) {
        dia_file_node *node = copy_of(net, from->node[n], 1, sizeof *node);
        if (!node)
            return;
        if (!net->parent && dia_is_type(node, "Constant") && node->attribute[0]->t) {
            node->attribute[0]->t->name = node->output[0];
            DIA_NETWORK_APPEND(net, graph->initializer, graph->n_initializer, node->attribute[0]->t);
        } else {
            DIA_NETWORK_APPEND(net, graph->node, graph->n_node, node);
        }
    }
}

dia_status dia_network_open(dia_network *net, const dia_tensor *file, const dia_model_options *options,
                            dia_error *error) {
    *net = (dia_network){dia_arena_make(options->allocator)};
    net->reader = (dia_tensor_reader){dia_proto_open(&net->arena), .max_bytes = INT64_MAX};
    ProtobufCMessage *message;
    DIA_TRY(dia_proto_parse(&net->reader.store, &onnx__model_proto__descriptor, file->data, dia_tensor_bytes(file),
                            (int)options->max_nesting, &message, error));
    net->model = (Onnx__ModelProto *)message;
    dia_each_graph(net, net->model->graph, take_in_graph, NULL);
    copy_lists(net, net->model->graph);
    dia_network_tidy(net);
    return dia_network_status(net, error);
}

void dia_network_fork(dia_network *fork, const dia_network *net) {
    *fork = (dia_network){dia_arena_make(&net->arena.allocator), .parent = net};
    fork->reader.store = dia_proto_open(&fork->arena);
    if ((fork->model = copy_of(fork, net->model, 1, sizeof *net->model)))
        copy_lists(fork, net->graph);
}

void dia_network_close(dia_network *net) {
    if (!net->reader.store.arena)
        return;
    dia_proto_close(&net->reader.store);
    dia_arena_clear(&net->arena);
}

/* A node in a depth-first walk, whose stack is a chain through `waiting`: a graph may be deeper than the C stack. */
typedef struct step {
    dia_file_node *node;
    dia_wire **reads; /* its inputs, and then what its subgraphs take from outside */
    int read_count, input_count, next, waiting, walks;
} step;

dia_wire *dia_add_wire(dia_network *net, char *name) {
    dia_wire *wire = name && *name ? DIA_NETWORK_NEW(net, dia_wire, 1) : NULL;
    if (!wire)
        return NULL;
    *wire = (dia_wire){name, .step = -1};
    return dia_network_check(net, dia_map_put(&net->wires, &net->arena, name, strlen(name), wire) ? wire : NULL);
}

static void add_read(dia_network *net, step *reader, const char *name) {
    dia_wire *wire = dia_wire_named(net, dia_proto_text(name));
    if (wire)
        DIA_NETWORK_APPEND(net, reader->reads, reader->read_count, wire);
}

static void add_captures(dia_network *net, Onnx__GraphProto *graph, void *reader) {
    for (size_t i = 0; i < graph->n_output; i++)
        add_read(net, reader, graph->output[i]->name);
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_input; i++)
            add_read(net, reader, graph->node[n]->input[i]);
}

static void add_stored(dia_network *net, Onnx__TensorProto *proto) {
    dia_wire *wire = dia_add_wire(net, proto->name);
    if (!wire)
        return;
    wire->initialiser = proto;
    wire->is_constant = true;
    if (proto->data_type == DIA_F32)
        wire->value = dia_tensor_dense(DIA_F32, (int)proto->n_dims, proto->dims, proto->raw_data.data);
}

/* Old files list their initialisers among the inputs too. */
static void add_wires(dia_network *net, step *steps) {
    Onnx__GraphProto *graph = net->graph;
    net->wires = (dia_map){0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        add_stored(net, graph->initializer[i]);
    size_t count = graph->n_input;
    graph->n_input = 0;
    for (size_t i = 0; i < count; i++) {
        dia_wire *wire = dia_wire_named(net, graph->input[i]->name) ? NULL : dia_add_wire(net, graph->input[i]->name);
        if (wire) {
            wire->is_input = true;
            graph->input[graph->n_input++] = graph->input[i];
        }
    }
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_output; i++) {
            dia_wire *wire = dia_add_wire(net, graph->node[n]->output[i]);
            if (wire)
                *wire = (dia_wire){wire->name, graph->node[n], .step = (int)n};
        }
    for (size_t n = 0; n < graph->n_node; n++) {
        dia_file_node *node = steps[n].node = graph->node[n];
        for (size_t i = 0; i < node->n_input; i++)
            add_read(net, &steps[n], node->input[i]);
        steps[n].input_count = steps[n].read_count;
        for (size_t i = 0; i < node->n_attribute; i++)
            if (node->attribute[i]->g)
                dia_each_graph(net, node->attribute[i]->g, add_captures, &steps[n]);
    }
}

/* CastLike reads only the type of its second input. */
static void keep(dia_network *net, const step *kept) {
    dia_file_node *node = net->graph->node[net->graph->n_node++] = kept->node;
    bool is_constant = !dia_is_type(node, "Bernoulli Dropout If Loop Multinomial RandomNormal RandomNormalLike "
                                          "RandomUniform RandomUniformLike Scan") &&
                       !*dia_proto_text(node->domain);
    for (int i = 0; i < kept->read_count; i++) {
        dia_wire *wire = kept->reads[i];
        is_constant &= wire->is_constant || (i == 1 && dia_is_type(node, "CastLike"));
        if (i < kept->input_count)
            DIA_NETWORK_APPEND(net, wire->readers, wire->reader_count, node);
        else
            wire->is_pinned = true;
    }
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i])
            dia_wire_named(net, node->output[i])->is_constant = is_constant;
}

/* The first walk finds what is needed, and the second keeps that. */
static void walk(dia_network *net, step *steps, int first, int number) {
    if (first < 0 || steps[first].walks != number - 1)
        return;
    steps[first].waiting = -1;
    steps[first].walks = number;
    for (int n = first; n >= 0;) {
        step *own = &steps[n];
        if (own->next == own->read_count) {
            own->next = 0;
            if (number == 2)
                keep(net, own);
            n = own->waiting;
            continue;
        }
        int needed = own->reads[own->next++]->step;
        if (needed >= 0 && steps[needed].walks < number) {
            steps[needed].walks = number;
            steps[needed].waiting = n;
            n = needed;
        }
    }
}

void dia_network_tidy(dia_network *net) {
    Onnx__GraphProto *graph = net->graph;
    step *steps = net->status == DIA_OK ? DIA_NETWORK_NEW(net, step, graph->n_node) : NULL;
    if (steps)
        add_wires(net, steps);
    if (!steps || net->status != DIA_OK)
        return;
    for (size_t i = 0; i < graph->n_output; i++) {
        dia_wire *wire = dia_wire_named(net, graph->output[i]->name);
        wire->is_pinned = true;
        walk(net, steps, wire->step, 1);
    }
    size_t count = graph->n_node;
    graph->n_node = 0;
    for (size_t n = 0; n < count; n++)
        walk(net, steps, (int)n, 2);
    count = graph->n_initializer;
    graph->n_initializer = 0;
    for (size_t i = 0; i < count; i++) {
        Onnx__TensorProto *proto = graph->initializer[i];
        const dia_wire *wire = dia_wire_named(net, dia_proto_text(proto->name));
        if (wire && wire->initialiser == proto && (wire->reader_count || wire->is_pinned))
            graph->initializer[graph->n_initializer++] = proto;
        else
            dia_proto_drop(&net->reader.store, proto->raw_data.data);
    }
}

dia_tensor *dia_network_serialise(dia_network *net, dia_error *error) {
    dia_network_tidy(net);
    return dia_network_status(net, error) == DIA_OK ? dia_proto_serialise(&net->model->base, error) : NULL;
}
