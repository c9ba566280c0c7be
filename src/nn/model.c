/* A module as a graph, and the model around that. */

#include "base/memory.h"
#include "nn/module.h"
#include "onnx/export.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "tensor/shape.h"

#include <string.h>

typedef struct emitter {
    dia_graph *graph;
    dia_map values; /* by shared variable */
    dia_modal_node *modal_nodes;
    int modal_count;
} emitter;

#define NEW(graph, type, count) ((type *)dia_graph_check(graph, DIA_NEW(&(graph)->arena, type, count)))
#define TEXT(graph, ...) ((const char *)dia_graph_check(graph, dia_arena_format(&(graph)->arena, __VA_ARGS__)))

static dia_value *emit_layer(emitter *e, const dia_module *layer, const char *path, dia_value *const *inputs) {
    dia_value *variables[DIA_RUNNING_VAR + 1];
    for (int i = 0; i < layer->variable_count; i++)
        variables[i] = dia_map_get(&e->values, &layer->variables[i], sizeof(void *));
    dia_value *y = dia_emit_layer(e->graph, layer, path ? path : TEXT(e->graph, "%s", layer->type), inputs, variables);
    bool is_modal = layer->config.kind == DIA_LAYER_BATCH_NORM || layer->config.kind == DIA_LAYER_DROPOUT;
    if (y && is_modal &&
        !DIA_APPEND(&e->graph->arena, e->modal_nodes, e->modal_count, ((dia_modal_node){layer, y->producer, true})))
        dia_graph_check(e->graph, NULL);
    return y;
}

/* `path` is the dotted name of the module, or NULL for the outermost. */
static void emit(emitter *e, const dia_module *module, const char *path, dia_value *const *inputs,
                 dia_value **outputs) {
    dia_graph *graph = e->graph;
    if (module->config.kind) {
        outputs[0] = emit_layer(e, module, path, inputs);
        return;
    }
    dia_value **values = NEW(graph, dia_value *, module->symbol_count + 1);
    for (int s = 0, next = 1; s < module->step_count && graph->status == DIA_OK; s++) {
        const dia_child *child = &module->steps[s].child;
        if (!child->module) {
            values[next++] = *inputs++;
            continue;
        }
        dia_value *given[DIA_MAX_PORTS] = {0};
        for (int i = 0; i < child->module->input_count; i++)
            given[i] = values[module->steps[s].inputs[i]];
        emit(e, child->module, TEXT(graph, "%s%s%s", path ? path : "", path ? "." : "", child->name), given,
             values + next);
        next += child->module->output_count;
    }
    for (int i = 0; values && i < module->output_count; i++)
        outputs[i] = values[module->outputs[i]];
}

/* The graph takes over the blocks. */
static void add_variables(emitter *e, const dia_module *module, void **blocks) {
    dia_graph *graph = e->graph;
    for (int i = 0; i < module->variable_count && graph->status == DIA_OK; i++) {
        dia_tensor tensor = dia_entry_tensor(&module->entries[i], blocks[i]);
        blocks[i] = NULL;
        dia_value *value = dia_graph_variable(graph, TEXT(graph, "%s", module->entries[i].info.name), &tensor);
        if (!dia_map_put(&e->values, &graph->arena, &module->variables[i], sizeof(void *), value))
            dia_graph_check(graph, NULL);
    }
}

static dia_tensor_info *undeclared(dia_graph *graph, const char *const *names, int count) {
    dia_tensor_info *infos = NEW(graph, dia_tensor_info, count);
    for (int i = 0; infos && i < count; i++) {
        infos[i] = (dia_tensor_info){TEXT(graph, "%s", names[i]), DIA_F32, DIA_FREE};
        for (int axis = 0; axis < DIA_MAX_RANK; axis++)
            infos[i].axis_names[axis] = "";
    }
    return infos;
}

/* Each output gets a value of its own, which a file can give the output's name. */
static void add_outputs(dia_onnx_file *file, dia_value **outputs, int count) {
    for (int i = 0; i < count && file->graph->status == DIA_OK; i++) {
        bool is_own = outputs[i] && outputs[i]->producer;
        for (int earlier = 0; earlier < i; earlier++)
            is_own &= outputs[earlier] != outputs[i];
        const char *name = file->outputs[i].name;
        dia_graph_output(file->graph,
                         is_own ? outputs[i] : DIA_EMIT(file->graph, &dia_op_identity, name, NULL, outputs[i]));
    }
}

static void list_nodes(dia_onnx_file *file) {
    dia_graph *graph = file->graph;
    file->nodes = NEW(graph, dia_node_info, graph->node_count);
    for (; file->nodes && file->node_count < graph->node_count; file->node_count++) {
        const dia_node *node = graph->nodes[file->node_count];
        dia_node_info *info = &file->nodes[file->node_count];
        *info = (dia_node_info){node->name, node->op->name, .is_supported = true};
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node->inputs[i]->variable >= 0)
                info->parameters += dia_tensor_count(&node->inputs[i]->tensor);
    }
}

static void build_graph(emitter *e, const dia_module *module, dia_onnx_file *file) {
    dia_graph *graph = e->graph;
    dia_value *inputs[DIA_MAX_PORTS] = {0}, *outputs[DIA_MAX_PORTS] = {0};
    file->inputs = undeclared(graph, module->input_names, module->input_count);
    file->outputs = undeclared(graph, module->output_names, module->output_count);
    for (int i = 0; i < module->input_count && graph->status == DIA_OK; i++)
        inputs[i] = dia_graph_input(graph, file->inputs[i].name, &(dia_tensor){.dtype = DIA_F32});
    if (graph->status == DIA_OK)
        emit(e, module, NULL, inputs, outputs);
    add_outputs(file, outputs, module->output_count);
    dia_graph_tidy(graph);
    list_nodes(file);
}

/* The outputs' shapes, for the given inputs with their free axes `stretch` times as long. */
static dia_status try_shapes(const dia_graph *source, const dia_input_shape *shapes, int64_t stretch,
                             dia_tensor *outputs, dia_error *error) {
    dia_tensor inputs[DIA_MAX_PORTS];
    for (int i = 0; i < source->input_count; i++) {
        dia_input_shape given = shapes[i];
        for (int axis = 0; axis < given.rank; axis++)
            given.shape[axis] = dia_saturating_mul(given.shape[axis], given.free_axes >> axis & 1 ? stretch : 1);
        inputs[i] = dia_tensor_dense(DIA_F32, given.rank, given.shape, NULL);
        DIA_TRY(dia_tensor_check(&inputs[i], error));
    }
    dia_graph *graph = dia_graph_new(&source->arena.allocator, error);
    if (!graph)
        return DIA_ERROR_MEMORY;
    dia_specialise(graph, source, inputs, NULL);
    dia_status status = dia_graph_status(graph, error);
    for (int i = 0; status == DIA_OK && i < source->output_count; i++)
        outputs[i] = graph->outputs[i]->tensor;
    dia_graph_free(graph);
    return status;
}

static void declare_axis(dia_graph *graph, dia_tensor_info *info, int axis, int64_t size, bool is_free, bool is_batch) {
    info->shape[axis] = is_free ? DIA_FREE : size;
    if (is_free)
        info->axis_names[axis] = is_batch ? "batch" : TEXT(graph, "%s_%d", info->name, axis);
}

static dia_status declare_input(dia_graph *graph, dia_tensor_info *info, const dia_input_shape *given, bool has_batch,
                                dia_error *error) {
    if (given->rank < 0 || given->rank > DIA_MAX_RANK)
        return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has rank %d, expected 0 to %d", info->name, given->rank,
                        DIA_MAX_RANK);
    if (given->free_axes >> given->rank)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "input \"%s\" has a free axis beyond its rank of %d", info->name,
                        given->rank);
    info->rank = given->rank;
    for (int axis = 0; axis < given->rank; axis++) {
        if (given->shape[axis] < 1)
            return dia_fail(error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, expected sizes of 1 or more",
                            info->name, dia_list_text(given->shape, given->rank).text);
        declare_axis(graph, info, axis, given->shape[axis], given->free_axes >> axis & 1, !axis && has_batch);
    }
    return DIA_OK;
}

/* An output's axis is free if it follows the inputs' free ones. All are, if the stretched inputs fail. */
static dia_status declare_shapes(dia_onnx_file *file, const dia_input_shape *shapes, dia_error *error) {
    enum { STRETCH = 64 };
    dia_graph *graph = file->graph;
    int64_t batch = shapes[0].shape[0];
    for (int i = 0; i < graph->input_count; i++)
        DIA_TRY(declare_input(graph, &file->inputs[i], &shapes[i], shapes[i].shape[0] == batch, error));
    dia_tensor outputs[DIA_MAX_PORTS], stretched[DIA_MAX_PORTS] = {{0}};
    DIA_TRY(try_shapes(graph, shapes, 1, outputs, error));
    if (try_shapes(graph, shapes, STRETCH, stretched, NULL) == DIA_ERROR_MEMORY)
        return dia_fail_memory(error);
    for (int i = 0; i < graph->output_count; i++) {
        file->outputs[i].rank = outputs[i].rank;
        for (int axis = 0; axis < outputs[i].rank; axis++) {
            int64_t size = outputs[i].shape[axis], other = stretched[i].shape[axis];
            declare_axis(graph, &file->outputs[i], axis, size, size != other,
                         !axis && size == batch && other == batch * STRETCH);
        }
    }
    return DIA_OK;
}

static dia_status build(emitter *e, dia_module *module, const dia_input_shape *shapes, size_t count,
                        dia_onnx_file *file, dia_error *error) {
    if (count && (!shapes || count != (size_t)module->input_count))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s has %d inputs, but there are %zu shapes", module->type,
                        module->input_count, shapes ? count : 0);
    void **blocks = dia_snapshot(module, error);
    if (!blocks)
        return DIA_ERROR_MEMORY;
    add_variables(e, module, blocks);
    dia_free_blocks(module, blocks);
    build_graph(e, module, file);
    DIA_TRY(dia_graph_status(e->graph, error));
    if (count)
        DIA_TRY(declare_shapes(file, shapes, error));
    return dia_onnx_export(file, TEXT(e->graph, "%s", module->type), error);
}

dia_model *dia_make_module_model(dia_module *module, const dia_input_shape *inputs, size_t count,
                                 const dia_model_options *options, dia_runner *runner, dia_error *error) {
    dia_model_options own;
    if (dia_read_model_options(options, &own, error) != DIA_OK)
        return NULL;
    emitter e = {dia_graph_new(own.allocator, error)};
    if (!e.graph)
        return NULL;
    dia_onnx_file file = {e.graph};
    dia_shared_variable **variables = dia_graph_check(
        e.graph, dia_arena_copy(&e.graph->arena, module->variables, (size_t)module->variable_count, sizeof(void *)));
    if (build(&e, module, inputs, count, &file, error) != DIA_OK) {
        dia_graph_free(e.graph);
        return NULL;
    }
    dia_model *model = dia_model_from_file(&file, &own, error);
    if (model)
        dia_model_share(model, variables);
    if (model && runner) {
        runner->modal_nodes = e.modal_nodes;
        runner->modal_count = e.modal_count;
    }
    return model;
}

dia_model *dia_model_from_module(dia_module *module, const dia_input_shape *inputs, size_t count,
                                 const dia_model_options *options, dia_error *error) {
    if (module)
        return dia_make_module_model(module, inputs, count, options, NULL, error);
    dia_error_set(error, DIA_ERROR_ARGUMENT, "module is NULL");
    return NULL;
}

dia_status dia_module_export(dia_module *module, const char *path, const dia_input_shape *inputs, size_t count,
                             dia_error *error) {
    if (!count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "an exported file needs the shapes of its inputs");
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.threads = 1;
    dia_error cause;
    dia_model *model = dia_model_from_module(module, inputs, count, &options, &cause);
    dia_status status = model ? dia_model_save(model, path, error) : dia_fail(error, cause.code, "%s", cause.message);
    dia_model_free(model);
    return status;
}
