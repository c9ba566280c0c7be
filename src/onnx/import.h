#ifndef DIA_ONNX_IMPORT_H
#define DIA_ONNX_IMPORT_H

#include "graph/graph.h"

#include <diabolo/model.h>

typedef struct dia_metadata_entry {
    const char *key, *value;
} dia_metadata_entry;

/* What an ONNX file holds. All of it lives in the graph's arena. */
typedef struct dia_onnx_file {
    dia_graph *graph;                  /* its operators have the meaning of the latest opset */
    dia_tensor_info *inputs, *outputs; /* as declared, for each of the graph's */
    dia_node_info *nodes;              /* as the file spells them */
    dia_metadata_entry *metadata;
    int node_count, metadata_count;
    const char *unsupported; /* a message that lists all unsupported operators, or NULL */

    /* For saving: the parsed file without its variables' elements, and where each variable belongs in it. */
    struct Onnx__ModelProto *model;
    struct dia_onnx_home *homes;
    struct dia_untying *untying; /* see onnx/untie.h */
} dia_onnx_file;

/* On success the caller frees `file->graph`. The options give the allocator and the warning callback.
 * Unsupported operators are no failure here: they leave a graph that can be described, but not run. */
dia_status dia_onnx_import_path(const char *path, const dia_model_options *options, dia_onnx_file *file,
                                dia_error *error);
dia_status dia_onnx_import_bytes(const void *bytes, size_t size, const dia_model_options *options, dia_onnx_file *file,
                                 dia_error *error);

#endif
