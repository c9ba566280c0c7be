#ifndef DIA_QUANTISE_NETWORK_H
#define DIA_QUANTISE_NETWORK_H

/* An ONNX file to edit. Nodes keep the file's own spelling, so whatever is not touched runs in any engine as it did.
 *
 * The first failure sticks. The functions that build take NULL from one that has failed, and then do nothing. */

#include "base/integers.h"
#include "onnx/tensor.h"
#include "runtime/model.h"

#include <string.h>

typedef Onnx__NodeProto dia_file_node;

/* A named tensor of the main graph, as dia_network_tidy() last saw it. */
typedef struct dia_wire {
    char *name;
    dia_file_node *producer;
    Onnx__TensorProto *initialiser;
    dia_file_node **readers; /* once for each input that names it */
    int reader_count, step;  /* the second is its producer's place */
    bool is_input;
    bool is_pinned;   /* an output, or read by a subgraph, so it must keep its name and its values */
    bool is_constant; /* no input reaches its elements */
    dia_tensor value; /* with data if it is a float32 constant whose elements are known */

    /* For one walk over the graph at a time. */
    unsigned marks;
    void *note;
} dia_wire;

typedef struct dia_network {
    dia_arena arena;
    dia_tensor_reader reader;
    Onnx__ModelProto *model;
    Onnx__GraphProto *graph; /* to which nodes are added */
    const struct dia_network *parent;
    dia_map names, wires;
    int next_name;
    dia_status status;
    dia_error error;
} dia_network;

/* network.c. A network stays where it was opened or forked, and is closed also if that fails. */

dia_status dia_network_open(dia_network *net, const dia_tensor *file, const dia_model_options *options,
                            dia_error *error);

/* A copy whose nodes and lists can change. It borrows the rest, and has no wires until it is tidied. */
void dia_network_fork(dia_network *fork, const dia_network *net);
void dia_network_close(dia_network *net);

/* Drops what no output needs, puts each node after those that it reads, and finds the wires. */
void dia_network_tidy(dia_network *net);

/* Tidies, and gives the file as a new uint8 tensor. */
dia_tensor *dia_network_serialise(dia_network *net, dia_error *error);

void dia_network_fail(dia_network *net, dia_status code, const char *format, ...) DIA_PRINTF(3);
dia_status dia_network_status(const dia_network *net, dia_error *error);

/* Passes `pointer` through, and fails for lack of memory if it is NULL. After any failure it gives NULL. */
void *dia_network_check(dia_network *net, const void *pointer);
#define DIA_NETWORK_NEW(net, type, count) ((type *)dia_network_check(net, DIA_NEW(&(net)->arena, type, count)))
#define DIA_NETWORK_APPEND(net, items, count, item)                                                                    \
    dia_network_check(net, DIA_APPEND(&(net)->arena, items, count, item) ? "" : NULL)

/* A wire that nothing is known of, for a name that is new since tidying. */
dia_wire *dia_add_wire(dia_network *net, char *name);

static inline dia_wire *dia_wire_named(const dia_network *net, const char *name) {
    return dia_map_get(&net->wires, name, strlen(name));
}

/* NULL where omitted. */
static inline dia_wire *dia_input_wire(const dia_network *net, const dia_file_node *node, size_t index) {
    return index < node->n_input ? dia_wire_named(net, node->input[index]) : NULL;
}

static inline dia_wire *dia_output_wire(const dia_network *net, const dia_file_node *node) {
    return dia_wire_named(net, node->output[0]);
}

/* The node that alone reads a wire, or NULL. */
static inline dia_file_node *dia_sole_reader(const dia_wire *wire) {
    return wire && wire->reader_count == 1 && !wire->is_pinned ? wire->readers[0] : NULL;
}

/* edit.c */

/* Whether the node, which may be NULL, is of ONNX's own domain and of one of the types, which spaces divide. */
bool dia_is_type(const dia_file_node *node, const char *types);
bool dia_is_among(const char *word, const char *words);

/* `stem`, which outlives the network, with a number after it if the file has such a name already. */
char *dia_new_name(dia_network *net, const char *stem);

/* Appends a node with one output, which has a new name if `output` is NULL. */
dia_file_node *dia_add_node(dia_network *net, const char *type, char *output, char *const *inputs, size_t count);
#define DIA_ADD_NODE(net, type, output, ...)                                                                           \
    dia_add_node(net, type, output, (char *[]){__VA_ARGS__}, sizeof((char *[]){__VA_ARGS__}) / sizeof(char *))
#define DIA_ADD(net, type, ...) dia_result_of(DIA_ADD_NODE(net, type, NULL, __VA_ARGS__))

static inline char *dia_result_of(const dia_file_node *node) {
    return node ? node->output[0] : NULL;
}

void dia_set_input(dia_network *net, dia_file_node *node, size_t index, char *name);

/* Adds an initialiser to the main graph, over dense elements that outlive the network. It replaces one of that name,
 * and has a new name if `name` is NULL. */
char *dia_add_initialiser(dia_network *net, char *name, const dia_tensor *tensor);

/* The same with a copy of a list, or of one element as a scalar if `count` is DIA_SCALAR_COUNT. */
char *dia_add_list(dia_network *net, dia_dtype dtype, const void *elements, int64_t count);
enum { DIA_SCALAR_COUNT = -1 };

/* A dense tensor in the network's arena, whose data is NULL after a failure and otherwise not set. */
dia_tensor dia_network_tensor(dia_network *net, dia_dtype dtype, int rank, const int64_t *shape);

/* Has the main graph give just these values, whose types it leaves open. */
void dia_set_outputs(dia_network *net, char *const *names, size_t count);

Onnx__AttributeProto *dia_file_attribute(const dia_file_node *node, const char *name);
int64_t dia_file_int(const dia_file_node *node, const char *name, int64_t absent);
float dia_file_real(const dia_file_node *node, const char *name, float absent);
bool dia_file_text_is(const dia_file_node *node, const char *name, const char *text, bool absent);

/* Removes an attribute, and returns it or NULL. */
Onnx__AttributeProto *dia_take_attribute(dia_file_node *node, const char *name);

/* Each adds or replaces an attribute, and returns the node. */
dia_file_node *dia_set_int_attribute(dia_network *net, dia_file_node *node, const char *name, int64_t value);
dia_file_node *dia_set_real_attribute(dia_network *net, dia_file_node *node, const char *name, float value);
dia_file_node *dia_set_text_attribute(dia_network *net, dia_file_node *node, const char *name, const char *value);

/* Calls `visit` for a graph, and then for each subgraph in it, at any depth. */
void dia_each_graph(dia_network *net, Onnx__GraphProto *graph, void (*visit)(dia_network *, Onnx__GraphProto *, void *),
                    void *context);

void dia_network_set_metadata(dia_network *net, const char *key, const char *value);

/* expand.c: replaces calls of the file's functions, and ONNX Runtime's fused layers, by the nodes that they stand for.
 */
void dia_expand_nodes(dia_network *net);

/* opset.c: brings a file to opset 13, the first that has a scale for each channel, unless it is later. */
void dia_raise_opset(dia_network *net);

/* halves.c: has a file compute in float32 what it did in float16 or bfloat16. Inputs and outputs keep their types. */
void dia_widen_halves(dia_network *net);

#endif
