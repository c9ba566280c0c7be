#ifndef DIA_ONNX_IMPORTER_H
#define DIA_ONNX_IMPORTER_H

/* What the parts of the importer share. */

#include "onnx/import.h"
#include "onnx/tensor.h"

#include <string.h>

/* Where the file keeps a variable: in a tensor, or else in a Constant's `value_float` or `value_floats`. */
typedef struct dia_onnx_home {
    Onnx__TensorProto *tensor;
    Onnx__AttributeProto *attribute;
    bool is_in_subgraph;
} dia_onnx_home;

typedef struct dia_importer {
    dia_onnx_file *file;
    dia_graph *graph;
    dia_tensor_reader reader;
    dia_error *error; /* never NULL */
    const dia_model_options *options;
    int64_t node_count;             /* so far, with constants and calls */
    dia_map functions, inner_names; /* the second has those of the variables in subgraphs */
    uint64_t expansion;             /* the cost so far of expanding functions */
    dia_map unknown_by_name;
    struct dia_unknown_operator **unknown;
    int unknown_count;
    int64_t stream_count; /* the random nodes so far */
    const char *refusal;  /* the first unsupported thing other than an operator */
} dia_importer;

/* The names of the main graph, of a subgraph, or of one call of a function. */
typedef struct dia_scope {
    dia_arena *arena;
    dia_map names;
    const struct dia_scope *outer; /* of a subgraph: that whose names it sees too */
    const char *path;              /* what the names of its nodes begin with, or NULL in the main graph */
    bool is_in_function;
    dia_map arguments; /* the call's attributes, by name */
    int64_t opset;     /* of the default domain; 0 if it is not imported */
    int depth;
} dia_scope;

typedef struct dia_binding {
    dia_value *value;    /* NULL until its node is imported, and for an argument that a call omits */
    int producer;        /* the index of its node, or -1 */
    const char *refusal; /* why it cannot be used, or NULL */
    int bits;            /* of packed integers, which the quantising operators may read all the same; or 0 */
} dia_binding;

static inline dia_binding *dia_scope_find(const dia_scope *scope, const char *name) {
    return dia_map_get(&scope->names, name, strlen(name));
}

static inline const char *dia_onnx_domain(const char *domain) {
    return domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

/* scope.c */
dia_status dia_scope_bind(dia_importer *importer, dia_scope *scope, const char *name, dia_binding binding);

/* The value of a name that has been imported. Notes the refusal that comes with it, if any. */
dia_value *dia_scope_use(dia_importer *importer, const dia_scope *scope, const char *name);

/* The same for an operator that reads packed integers. It sets `bits` if the value holds such. */
dia_value *dia_scope_use_packed(dia_importer *importer, const dia_scope *scope, const char *name, int *bits);

/* Imports nodes in an order in which they can run, which is the file's where that will do. */
dia_status dia_import_nodes(dia_importer *importer, dia_scope *scope, Onnx__NodeProto **nodes, size_t count);

/* The highest version of the default domain, or `absent`. */
int64_t dia_default_opset(Onnx__OperatorSetIdProto **imports, size_t count, int64_t absent);

/* type.c: describes an input or an output, of the main graph or a subgraph. */
dia_status dia_declare(dia_importer *importer, const Onnx__ValueInfoProto *proto, bool is_input, dia_tensor_info *info);

/* subgraph.c and scan.c */

/* A node that holds subgraphs, on its way. Its `draft` has the inputs and all other attributes. */
typedef struct dia_nesting {
    dia_importer *importer;
    const dia_scope *scope;
    const Onnx__NodeProto *proto;
    struct dia_draft *draft;
} dia_nesting;

/* Imports the node, and leaves the resulting values in the draft's outputs. */
typedef dia_status dia_nesting_importer(const dia_nesting *nesting);

/* The importer for an operator of the default domain, or NULL if that holds no subgraph. */
dia_nesting_importer *dia_find_nesting_importer(const char *type);
dia_nesting_importer dia_import_scan, dia_import_sequence_map;

/* Imports the subgraph in an attribute into a body that is open, with these values for its inputs, and adds its
 * outputs. */
dia_status dia_import_subgraph(const dia_nesting *nesting, const char *attribute, dia_value *const *inputs, int count,
                               dia_body *body);

/* Opens a Loop's body, with its first inputs and one for each of the `initial` values. */
void dia_open_loop(dia_graph *graph, dia_body *body, dia_value *const *initial, int count);

/* Closes it, and adds the Loop. `operands` are its inputs. Gives its outputs, or NULL after a failure. */
dia_value **dia_close_loop(struct dia_draft *draft, dia_body *body, dia_value **operands);

/* Makes the first of `results` the draft's outputs, and fails if it has more. */
dia_status dia_set_results(const dia_nesting *nesting, dia_value *const *results, int count);

/* node.c */
dia_status dia_import_node(dia_importer *importer, dia_scope *scope, const Onnx__NodeProto *node);
const char *dia_onnx_node_name(const Onnx__NodeProto *node);

/* attribute.c */

/* Fills `attributes`, which has room for all of the node's. Their contents outlive the graph. */
dia_status dia_import_attributes(dia_importer *importer, const Onnx__NodeProto *node, dia_attribute *attributes);

/* constant.c */
dia_status dia_import_initialisers(dia_importer *importer, dia_scope *scope, Onnx__GraphProto *graph);
dia_status dia_import_constant(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                               dia_binding *result);

/* integer_weights.c: comes last. */
dia_status dia_adopt_integer_weights(dia_importer *importer);

/* function.c */
dia_status dia_index_functions(dia_importer *importer, const Onnx__ModelProto *model);

/* Gives the function that `node` calls, or NULL. */
dia_status dia_find_function(dia_importer *importer, const dia_scope *scope, const Onnx__NodeProto *node,
                             const Onnx__FunctionProto **function);

/* Replaces references to the call's attributes in a copy of a function's node, and charges for the node. */
dia_status dia_resolve_references(dia_importer *importer, const dia_scope *scope, Onnx__NodeProto *node);

dia_status dia_expand_call(dia_importer *importer, const dia_scope *caller, const Onnx__FunctionProto *function,
                           const Onnx__NodeProto *node, const char *name, dia_value **results);

/* unsupported.c */

/* Counts a node whose operator is unknown, and gives a stand-in that describes it but cannot run. */
dia_status dia_note_unknown(dia_importer *importer, const Onnx__NodeProto *node, const char *name,
                            const dia_operator **stand_in);

/* Turns DIA_ERROR_UNSUPPORTED into a message in `*refusal`, unless it has one, so that the import goes
 * on and finds all unsupported operators. Any other status passes through. */
dia_status dia_defer_refusal(dia_importer *importer, dia_status status, const char **refusal);

/* Sets `file->unsupported`. */
dia_status dia_report_unsupported(dia_importer *importer);

#endif
