#include "runtime/model.h"

#include "backends/table.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/parallel.h"
#include "passes/dependence.h"
#include "passes/passes.h"
#include "runtime/limits.h"
#include "runtime/planner.h"
#include "runtime/roles.h"
#include "runtime/shadow.h"
#include "runtime/untie.h"
#include "tensor/element.h"

#include <string.h>

void dia_model_options_init(dia_model_options *options, size_t size) {
    dia_model_options defaults = {.backend = dia_default_backend()->name,
                                  .threads = dia_available_threads(),
                                  .winograd = true,
                                  .precision = "exact"};
    dia_set_default_limits(&defaults);
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static const char *const PRECISIONS[] = {"exact", "fast", NULL};

/* The name in memory that lasts, or NULL. */
static const char *find_name(const char *const *names, const char *name) {
    for (; name && *names; names++)
        if (!strcmp(name, *names))
            return *names;
    return NULL;
}

dia_status dia_read_model_options(const dia_model_options *given, dia_model_options *options, dia_error *error) {
    if (given && given->size >= sizeof *options)
        memset(options, 0, sizeof *options);
    else
        dia_model_options_init(options, sizeof *options);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_model_options", error));
    const dia_backend *backend;
    DIA_TRY(dia_find_backend(options->backend, &backend, error));
    if (!find_name(PRECISIONS, options->precision))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the precision must be exact or fast, not \"%s\"",
                        options->precision ? options->precision : "");
    options->backend = backend->name;
    options->precision = find_name(PRECISIONS, options->precision);
    DIA_TRY(dia_check_limits(options, error));
    return dia_check_allocator(options->allocator, error);
}

static dia_status index_variables(dia_model *model, dia_error *error) {
    dia_graph *graph = model->graph;
    model->variables = DIA_NEW(&graph->arena, dia_tensor_info, graph->variable_count);
    if (!model->variables)
        return dia_fail_memory(error);
    for (int i = 0; i < graph->variable_count; i++) {
        dia_value *value = graph->variables[i];
        dia_tensor_info *info = &model->variables[i];
        *info = (dia_tensor_info){value->name, value->tensor.dtype, value->tensor.rank};
        for (int axis = 0; axis < DIA_MAX_RANK; axis++) {
            info->shape[axis] = value->tensor.shape[axis];
            info->axis_names[axis] = "";
        }
        if (!dia_map_put(&model->variables_by_name, &graph->arena, value->name, strlen(value->name), value))
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

static bool is_setting(const dia_tensor_info *input) {
    int64_t count = 1;
    for (int axis = 0; axis < input->rank; axis++)
        count = input->shape[axis] == DIA_FREE ? INT64_MAX : dia_saturating_mul(count, input->shape[axis]);
    return !dia_is_float(input->dtype) && !input->is_sequence && !input->is_optional && input->rank != DIA_FREE &&
           count <= DIA_MOST_SETTING_ELEMENTS;
}

/* By id: whether a plan must know the value's elements. NULL after a failure. */
static bool *find_deciding_values(dia_model *model) {
    dia_graph *graph = model->graph;
    for (int i = 0; i < graph->input_count; i++)
        graph->inputs[i]->dependence = model->inputs && is_setting(&model->inputs[i]) ? DIA_ON_SETTINGS : DIA_ON_DATA;
    dia_trace_dependence(graph);
    int *marks = dia_graph_check(graph, DIA_NEW(&graph->arena, int, graph->value_count));
    bool *decides = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, graph->value_count));
    model->input_decides = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, graph->input_count));
    if (graph->status != DIA_OK)
        return NULL;
    dia_mark_deciding(graph->nodes, graph->node_count, marks, true);
    for (int id = 0; id < graph->value_count; id++)
        decides[id] = marks[id];
    for (int i = 0; i < graph->input_count; i++)
        model->input_decides[i] = decides[graph->inputs[i]->id];
    return decides;
}

dia_status dia_check_supported(const dia_model *model, dia_error *error) {
    const char *unsupported = model->file ? model->file->unsupported : NULL;
    return unsupported ? dia_fail(error, DIA_ERROR_UNSUPPORTED, "%s", unsupported) : DIA_OK;
}

static dia_status set_up(dia_model *model, dia_error *error) {
    dia_graph *graph = model->graph;
    dia_model_options *options = &model->options;
    DIA_TRY(dia_graph_status(graph, error));
    if (!options->allow_unsupported)
        DIA_TRY(dia_check_supported(model, error));
    options->allocator = &graph->arena.allocator;
    graph->budget = (dia_budget){(int)options->max_rank, options->max_plan_bytes, options->max_folding_work};
    const dia_backend *backend;
    DIA_TRY(dia_find_backend(options->backend, &backend, error));
    DIA_TRY(backend->open(options, &model->device, error));
    dia_graph_tidy(graph);
    DIA_TRY(dia_untie_layers(model, error));
    DIA_TRY(index_variables(model, error));
    const bool *decides = find_deciding_values(model);
    DIA_TRY(dia_graph_status(graph, error));
    DIA_TRY(dia_find_roles(model, decides, error));
    if (dia_check_supported(model, NULL) == DIA_OK)
        dia_merge_equal_nodes(graph);
    DIA_TRY(dia_list_nodes(model, &graph->arena, error));
    dia_cut_stages(graph, options->max_nodes, &model->schedule);
    DIA_TRY(dia_graph_status(graph, error));
    if (!options->pool && options->threads != 1) {
        options->pool = model->own_pool = dia_pool_new_with(options->allocator, options->threads, error);
        if (!options->pool)
            return DIA_ERROR_LIMIT;
    }
    return DIA_OK;
}

static dia_model *make_model(const dia_model *parts, const dia_model_options *options, dia_error *error) {
    dia_model *model = dia_alloc(options->allocator, sizeof *model);
    if (!model) {
        dia_graph_free(parts->graph);
        (void)dia_fail_memory(error);
        return NULL;
    }
    *model = *parts;
    model->options = *options;
    dia_mutex_init(&model->lock);
    if (set_up(model, error) == DIA_OK)
        return model;
    dia_model_free(model);
    return NULL;
}

dia_model *dia_model_from_graph(dia_graph *graph, dia_tensor_info *inputs, dia_tensor_info *outputs,
                                const dia_model_options *options, dia_error *error) {
    return make_model(&(dia_model){graph, inputs, outputs}, options, error);
}

dia_model *dia_model_from_file(const dia_onnx_file *file, const dia_model_options *options, dia_error *error) {
    dia_onnx_file *copy = dia_graph_check(file->graph, dia_arena_copy(&file->graph->arena, file, 1, sizeof *file));
    return make_model(&(dia_model){file->graph, file->inputs, file->outputs, copy}, options, error);
}

dia_model *dia_model_load(const char *path, const dia_model_options *options, dia_error *error) {
    dia_model_options own;
    dia_onnx_file file;
    if (!path) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "path is NULL");
        return NULL;
    }
    if (dia_read_model_options(options, &own, error) != DIA_OK)
        return NULL;
    if (dia_onnx_import_path(path, &own, &file, error) != DIA_OK) {
        dia_error_prefix(error, "%s", path);
        return NULL;
    }
    return dia_model_from_file(&file, &own, error);
}

dia_model *dia_model_load_memory(const void *bytes, size_t size, const dia_model_options *options, dia_error *error) {
    dia_model_options own;
    dia_onnx_file file;
    if (!bytes && size) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "bytes is NULL");
        return NULL;
    }
    if (dia_read_model_options(options, &own, error) != DIA_OK ||
        dia_onnx_import_bytes(bytes, size, &own, &file, error) != DIA_OK)
        return NULL;
    return dia_model_from_file(&file, &own, error);
}

const dia_gpu_info *dia_model_gpu(const dia_model *model) {
    return model->device->gpu;
}

bool dia_model_is_static(const dia_model *model) {
    const dia_routine *main = &model->schedule.main;
    for (int i = 0; i < model->graph->output_count; i++)
        if (model->outputs[i].is_sequence || model->outputs[i].is_optional)
            return false;
    return !main->count || (main->count == 1 && main->instructions->stage);
}

void dia_model_next_version(dia_model *model) {
    dia_planner_free(model->planner);
    model->planner = NULL;
    atomic_fetch_add(&model->version, 1);
    if (model->shadow) {
        dia_set_ahead(model->shadow->owner, model->shadow);
        dia_model_next_version(model->shadow->owner);
    }
}

void dia_model_replace(dia_model *model, dia_model *other) {
    dia_graph *old = model->graph;
    model->graph = other->graph;
    model->file = other->file;
    model->file->inputs = model->inputs;
    model->file->outputs = memcpy(model->outputs, other->outputs, (size_t)old->output_count * sizeof *model->outputs);
    model->variables = other->variables;
    model->variables_by_name = other->variables_by_name;
    model->nodes = other->nodes;
    model->node_count = other->node_count;
    model->carries_data = other->carries_data;
    model->uses = other->uses;
    model->input_decides = other->input_decides;
    model->new_head = other->new_head;
    model->schedule = other->schedule;
    dia_model_next_version(model);
    while (old->variable_count)
        dia_free(old->variables[--old->variable_count]->tensor.data);
    other->graph = old;
    other->former = model->former;
    model->former = other;
}

void dia_model_free(dia_model *model) {
    if (!model)
        return;
    dia_model_next_version(model);
    dia_set_ahead(model, NULL);
    dia_model_stop_sharing(model);
    dia_pool_free(model->own_pool);
    dia_mutex_destroy(&model->lock);
    dia_graph_free(model->graph);
    dia_model_free(model->former);
    dia_close_device(model->device);
    dia_free(model);
}
