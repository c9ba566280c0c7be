#ifndef DIA_NN_MODULE_H
#define DIA_NN_MODULE_H

#include "nn/config.h"
#include "runtime/model.h"

#include <diabolo/nn.h>

/* A layer's variables stand in one of these two orders. */
enum { DIA_WEIGHT, DIA_BIAS };
enum { DIA_GAMMA, DIA_BETA, DIA_RUNNING_MEAN, DIA_RUNNING_VAR };

typedef struct dia_module_entry {
    dia_tensor_info info;
    const dia_module *layer;
    int slot; /* among that layer's variables */
} dia_module_entry;

typedef struct dia_child {
    const char *name;
    dia_module *module;
} dia_child;

/* An input of a network, or an application of a child. Each gives the next symbols, counted from 1. */
typedef struct dia_module_step {
    dia_child child; /* without a module for an input, whose name it has */
    const dia_symbol *inputs;
} dia_module_step;

/* A node whose work depends on its layer's mode. */
typedef struct dia_modal_node {
    const dia_module *layer;
    const dia_node *node;
    bool trains; /* as the module's trainer has it */
} dia_modal_node;

/* What runs a module. It is made when first needed. */
typedef struct dia_runner {
    dia_model_options options; /* with size 0 for the defaults */
    dia_allocator allocator;
    dia_model *model;
    dia_trainer *trainer;
    dia_modal_node *modal_nodes;
    int modal_count;
    struct dia_idle_session *idle;
} dia_runner;

/* Only the mode and the runner ever change. */
struct dia_module {
    atomic_int owners;
    dia_arena arena;
    const char *type, *display;
    const char *input_names[DIA_MAX_PORTS], *output_names[DIA_MAX_PORTS];
    int input_count, output_count;

    dia_module_entry *entries;
    dia_shared_variable **variables; /* by entry; a layer owns its own */
    int variable_count;

    dia_layer_config config; /* of a layer; a network's has kind 0 */
    uint64_t seed;
    atomic_bool is_training;

    dia_child *children; /* of a network, which owns them */
    dia_module_step *steps;
    dia_symbol outputs[DIA_MAX_PORTS];
    int child_count, step_count, symbol_count, depth;
    int64_t applications; /* of layers, at any depth */

    dia_mutex lock; /* guards the runner */
    dia_runner runner;
};

static inline dia_tensor dia_entry_tensor(const dia_module_entry *entry, void *data) {
    return dia_tensor_dense(DIA_F32, entry->info.rank, entry->info.shape, data);
}

/* module.c */

/* An empty module, or NULL. */
dia_module *dia_module_make(const char *type);

/* Takes over the name, which is in the module's arena or is NULL for lack of memory. */
bool dia_module_add_entry(dia_module *module, dia_module_entry entry, dia_shared_variable *variable);

/* A list of blocks by entry: one that is empty, and one of all values at one moment. NULL on failure. */
void **dia_new_blocks(const dia_module *module, dia_error *error);
void **dia_snapshot(const dia_module *module, dia_error *error);
void dia_free_blocks(const dia_module *module, void **blocks);

/* Exchanges the variables' blocks for those in the list that are not NULL, at one moment. */
void dia_swap_blocks(const dia_module *module, void **blocks);

/* A new block with the elements of a tensor that has the entry's shape. */
dia_status dia_block_from(const dia_tensor *from, void **block, dia_error *error);

/* display.c: sets `module->display`, or gives false when memory runs out. */
bool dia_set_display(dia_module *module);

/* initialize.c: a new block with the entry's first values, or NULL. */
void *dia_draw_entry(const dia_module_entry *entry);

/* layer.c: appends the layer's nodes, and returns its output. */
dia_value *dia_emit_layer(dia_graph *graph, const dia_module *layer, const char *name, dia_value *const *inputs,
                          dia_value *const *variables);

/* model.c: as dia_model_from_module(), and lists the modal nodes in `runner`, unless it is NULL. */
dia_model *dia_make_module_model(dia_module *module, const dia_input_shape *inputs, size_t count,
                                 const dia_model_options *options, dia_runner *runner, dia_error *error);

/* run.c */
void dia_runner_clear(dia_runner *runner);

#endif
