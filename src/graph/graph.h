#ifndef DIA_GRAPH_GRAPH_H
#define DIA_GRAPH_GRAPH_H

#include "graph/operator.h"

/* What the elements of a value follow from. Each includes those before it, and all but data is known to a plan. */
typedef enum dia_dependence {
    DIA_ON_CONSTANTS,
    DIA_ON_SHAPES,
    DIA_ON_SETTINGS, /* inputs of a few integers */
    DIA_ON_DATA
} dia_dependence;

/* An SSA value. In a specialised graph every value has its type and shape; elsewhere, constants do. */
typedef struct dia_value {
    dia_tensor tensor; /* dense, with data if and only if the value is a constant */
    const char *name;
    dia_node *producer;            /* NULL for an input or a constant */
    int id;                        /* below the graph's value_count, for tables */
    int variable;                  /* its place in the source graph's variables, or -1 */
    bool is_lasting;               /* a constant that every plan sees at this address, so its derivatives are kept */
    bool is_sequence, is_optional; /* only the interpreter handles such values */
    uint8_t dependence;            /* a dia_dependence, in a model's graph */
    int uses;                      /* by nodes and as an output; set by dia_graph_tidy() */
    struct dia_value *replacement; /* readers move to this at the next dia_graph_tidy() */
} dia_value;

/* Elementwise work fused after a node. Operand 0 is what the node itself computes. */
typedef struct dia_fusion {
    dia_chain chain;
    dia_value *operands[DIA_MAX_OPERANDS]; /* the first is NULL */
    const char *ops;                       /* such as "BatchNormalization+Relu" */
    double flops;
} dia_fusion;

/* Nodes with their ports: a subgraph, or a stage. Its values are among those of the graph, whose others it may read. */
typedef struct dia_body {
    dia_node **nodes;
    dia_value **inputs, **outputs;
    int node_count, input_count, output_count;
    dia_tensor *declared; /* of a subgraph: the type and shape of each output as far as the file tells, or zeros */
    int first_id;         /* of a subgraph: values from outside have lower ones */
} dia_body;

struct dia_node {
    const dia_operator *op;
    const char *name;
    const dia_attribute *attributes;
    int input_count, output_count;
    dia_value **inputs, **outputs; /* NULL where omitted */
    dia_fusion *fusion;
    const dia_node *forward;       /* of an internal gradient operator: the node whose geometry it follows */
    bool has_internal_outputs;     /* past the operator's `max_outputs` */
    bool is_inlined;               /* an If whose taken branch joins the stage, as neither has a cut */
    int body_count, capture_count; /* the last inputs are all that the bodies read from outside */
    dia_body *bodies;
    struct Onnx__NodeProto *origin; /* the node of the file's main graph that it came from, or NULL */
};

/* The limits of a graph, and what folding has used of them. A new graph has none. See graph/budget.h. */
typedef struct dia_budget {
    int max_rank;
    int64_t max_bytes, max_work;
    double bytes, work;
} dia_budget;

/* Nodes stand in an order in which they can run. Everything lives in `arena`.
 *
 * The first failure sticks: from then on the functions that build return NULL and do nothing, so a
 * caller builds freely and reads `status` at the end.
 */
typedef struct dia_graph {
    dia_arena arena;
    dia_node **nodes;
    dia_value **inputs, **outputs, **variables;
    int node_count, input_count, output_count, variable_count, value_count;
    dia_value *key; /* of a file's graph: three int64 that differ in each run, from which random operators draw */
    bool is_specialised;
    bool is_tuned;         /* for the CPU's kernels, so it may have operators that lack a shader */
    bool is_cpu_inference; /* and those that lack a gradient */
    dia_budget budget;
    dia_status status;
    dia_error error;
} dia_graph;

dia_graph *dia_graph_new(const dia_allocator *allocator, dia_error *error);
void dia_graph_free(dia_graph *graph);

/* The graph's status, with its message copied to `error`. */
dia_status dia_graph_status(const dia_graph *graph, dia_error *error);

/* A graph inside another has no arena of its own. Between these two calls it has the other's, which must
 * allocate nothing meanwhile, and which then takes on its failure. */
void dia_graph_lend(const dia_graph *graph, dia_graph *inner);
void dia_graph_take_back(dia_graph *graph, const dia_graph *inner);

/* Passes `pointer` through, and fails the graph for lack of memory if it is NULL. */
void *dia_graph_check(dia_graph *graph, const void *pointer);

/* The functions below copy no name: each must outlive the graph, as one in its arena does. */

/* `type` gives the dtype, and in a specialised graph the shape. */
dia_value *dia_graph_input(dia_graph *graph, const char *name, const dia_tensor *type);
void dia_graph_output(dia_graph *graph, dia_value *value);

/* A constant over dense data that outlives the graph. */
dia_value *dia_graph_borrow(dia_graph *graph, const char *name, const dia_tensor *tensor);

/* A lasting constant like another graph's, over `data`. It does not read that one's own, which may be changing. */
dia_value *dia_graph_share(dia_graph *graph, const dia_value *constant, void *data);

/* A constant with a copy of `tensor`'s elements, converted to `dtype`. */
dia_value *dia_graph_constant(dia_graph *graph, dia_dtype dtype, const dia_tensor *tensor);
dia_value *dia_graph_scalar(dia_graph *graph, dia_dtype dtype, double value);
dia_value *dia_graph_ints(dia_graph *graph, const int64_t *values, int count);

/* A constant that can be given new values. Takes over `tensor->data`, a dense block from dia_alloc(). */
dia_value *dia_graph_variable(dia_graph *graph, const char *name, const dia_tensor *tensor);

/* Appends a copy of `pattern`, whose attributes outlive the graph, with new output values. If the
 * pattern has `outputs`, they lend their names and say which are omitted. The node is verified, and
 * in a specialised graph its shape rule runs. */
dia_node *dia_graph_add(dia_graph *graph, const dia_node *pattern);

/* Appends a node with one output and a copy of `attributes`, and returns that output. */
dia_value *dia_graph_emit(dia_graph *graph, const dia_operator *op, const char *name, const dia_attribute *attributes,
                          dia_value *const *inputs, int input_count);
#define DIA_EMIT(graph, op, name, attributes, ...)                                                                     \
    dia_graph_emit(graph, op, name, attributes, (dia_value *[]){__VA_ARGS__},                                          \
                   (int)(sizeof((dia_value *[]){__VA_ARGS__}) / sizeof(dia_value *)))

/* Output `index` of a specialised node, which gains it if it was omitted. */
dia_value *dia_graph_need_output(dia_graph *graph, dia_node *node, int index);

/* For a pass that rewrites in place: empties the list of nodes and returns it. The pass then puts
 * each back with dia_graph_keep(), or builds others and sets `replacement` on its outputs. */
dia_node **dia_graph_detach(dia_graph *graph, int *count);
void dia_graph_keep(dia_graph *graph, dia_node *node);

/* Points the node's inputs at their replacements. */
void dia_node_resolve(dia_node *node);

/* Applies replacements, drops nodes that no output needs, and counts uses. */
void dia_graph_tidy(dia_graph *graph);

static inline dia_body dia_graph_body(const dia_graph *graph) {
    return (dia_body){graph->nodes,      graph->inputs,      graph->outputs,
                      graph->node_count, graph->input_count, graph->output_count};
}

/* All that a node reads: its inputs, then its fused operands. A slot holds NULL where omitted. */
static inline int dia_node_read_count(const dia_node *node) {
    return node->input_count + (node->fusion ? node->fusion->chain.operand_count - 1 : 0);
}

static inline dia_value **dia_node_read(const dia_node *node, int index) {
    return index < node->input_count ? &node->inputs[index] : &node->fusion->operands[index - node->input_count + 1];
}

#endif
