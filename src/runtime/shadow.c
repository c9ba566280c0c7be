#include "runtime/shadow.h"

#include "base/memory.h"
#include "base/random.h"
#include "onnx/untie.h"
#include "runtime/roles.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

#define NEW(graph, type, count) ((type *)dia_graph_check(graph, DIA_NEW(&(graph)->arena, type, count)))

static dia_tensor *tensor_of(const dia_model *model, int variable) {
    return &model->graph->variables[variable]->tensor;
}

static int starting_factor(const dia_adapter *adapter) {
    return adapter->starts_left ? adapter->left : adapter->right;
}

static void share(void **slot, void *block) {
    void *old = *slot;
    *slot = dia_retain(block);
    dia_free(old);
}

static void free_shadow(dia_shadow *shadow) {
    for (int i = 0; shadow->given && i < shadow->owner->graph->variable_count; i++)
        dia_free(shadow->given[i]);
    dia_free(shadow->zeros);
    dia_graph_free(shadow->model.graph);
    dia_free(shadow);
}

static void *lengthened(dia_graph *graph, const void *items, int count, int more, size_t size) {
    void *longer = dia_graph_check(graph, dia_arena_alloc(&graph->arena, (size_t)count + (size_t)more, size));
    return longer && count ? memcpy(longer, items, (size_t)count * size) : longer;
}

/* The copies that untying makes are a graph's last variables, so each factor counts as one, of itself. */
static void lengthen_tables(dia_model *model, const dia_graph *source, int more) {
    dia_graph *graph = model->graph;
    model->variables = lengthened(graph, model->variables, source->variable_count, more, sizeof *model->variables);
    model->carries_data = lengthened(graph, model->carries_data, source->value_count, more, sizeof(bool));
    model->uses = lengthened(graph, model->uses, source->value_count, more, sizeof *model->uses);
    if (model->new_head)
        model->new_head = lengthened(graph, model->new_head, source->variable_count, more, sizeof(bool));
    if (!(model->file = lengthened(graph, model->file, 1, 0, sizeof *model->file)))
        return;
    model->file->graph = graph;
    dia_untying *untying = model->file->untying;
    if (!untying || !(untying = model->file->untying = lengthened(graph, untying, 1, 0, sizeof *untying)))
        return;
    untying->origins = lengthened(graph, untying->origins, untying->copy_count, more, sizeof(int));
    for (int i = 0; untying->origins && i < more; i++)
        untying->origins[untying->copy_count++] = source->variable_count + i;
}

/* The graph takes over the tensor's block. */
static dia_value *add_variable(dia_model *model, const char *name, const dia_tensor *tensor) {
    dia_graph *graph = model->graph;
    dia_value *value = dia_graph_variable(graph, name, tensor);
    bool is_listed = value && dia_map_put(&model->variables_by_name, &graph->arena, name, strlen(name), value);
    return dia_graph_check(graph, is_listed ? value : NULL);
}

/* B starts as zeros, and A within 1 / sqrt(fan-in), as in PEFT. */
static int add_factor(dia_shadow *shadow, const dia_adapter *adapter, bool is_left, dia_random_key key) {
    dia_model *model = &shadow->model;
    dia_graph *graph = model->graph;
    bool is_b = is_left == adapter->starts_left;
    int64_t shape[] = {is_left ? adapter->rows : shadow->rank, is_left ? shadow->rank : adapter->columns};
    dia_tensor tensor = dia_tensor_dense(DIA_F32, 2, shape, NULL);
    float *values = tensor.data =
        is_b ? dia_retain(shadow->zeros) : dia_alloc(model->options.allocator, dia_tensor_bytes(&tensor));
    double bound = 1 / sqrt((double)shape[!is_left]);
    for (int64_t i = 0; values && !is_b && i < shape[0] * shape[1]; i++)
        values[i] = (float)(bound * (2 * dia_random_uniform(key, (uint64_t)i) - 1));
    dia_tensor_info info = model->variables[adapter->weight];
    info.name = dia_arena_format(&graph->arena, "%s.lora_%c", info.name, is_b ? 'B' : 'A');
    dia_graph_check(graph, values ? info.name : NULL);
    const dia_value *value = add_variable(model, info.name, &tensor);
    if (!value)
        return -1;
    info.dtype = DIA_F32;
    info.rank = 2;
    memcpy(info.shape, tensor.shape, sizeof info.shape);
    model->variables[value->variable] = info;
    model->uses[value->id] = DIA_AS_WEIGHT | DIA_GETS_GRADIENT;
    return value->variable;
}

/* Nodes go on reading the owner's values, whose ids and numbers the shadow's variables have too. */
static void fill(dia_shadow *shadow, const dia_adapter *adapters, uint64_t seed) {
    dia_model *model = &shadow->model;
    dia_graph *graph = model->graph;
    const dia_graph *source = shadow->owner->graph;
    lengthen_tables(model, source, 2 * shadow->adapter_count);
    shadow->adapters = lengthened(graph, adapters, shadow->adapter_count, 0, sizeof *adapters);
    shadow->given = NEW(graph, void *, source->variable_count);
    for (int i = 0; i < source->variable_count && graph->status == DIA_OK; i++) {
        const dia_value *original = source->variables[i];
        shadow->given[i] = dia_retain(dia_retain(original->tensor.data));
        dia_value *value = add_variable(model, original->name, &original->tensor);
        if (value)
            value->id = original->id;
    }
    graph->value_count = source->value_count;
    int64_t longest = 0;
    for (int i = 0; i < shadow->adapter_count; i++)
        longest = dia_max(longest, dia_max(adapters[i].rows, adapters[i].columns));
    shadow->zeros = dia_alloc_zeroed(model->options.allocator, (size_t)(longest * shadow->rank) * sizeof(float));
    dia_graph_check(graph, shadow->zeros);
    for (int i = 0; i < shadow->adapter_count && graph->status == DIA_OK; i++) {
        dia_adapter *adapter = &shadow->adapters[i];
        dia_random_key key = dia_random_branch(dia_random_seed(~seed), (uint64_t)adapter->weight);
        adapter->left = add_factor(shadow, adapter, true, key);
        adapter->right = add_factor(shadow, adapter, false, key);
    }
}

dia_shadow *dia_shadow_new(dia_model *owner, const dia_adapter *adapters, int count, int rank, uint64_t seed,
                           dia_error *error) {
    dia_shadow *shadow = dia_alloc(owner->options.allocator, sizeof *shadow);
    dia_graph *graph = shadow ? dia_graph_new(owner->options.allocator, error) : NULL;
    if (!graph) {
        dia_free(shadow);
        (void)dia_fail_memory(error);
        return NULL;
    }
    dia_arena arena = graph->arena;
    *graph = *owner->graph;
    graph->arena = arena;
    graph->variables = NULL;
    graph->variable_count = 0;
    *shadow = (dia_shadow){*owner, owner, .adapter_count = count, .rank = rank};
    shadow->model.graph = graph;
    shadow->model.variables_by_name = (dia_map){0};
    shadow->model.planner = NULL;
    shadow->model.shadow = shadow;
    fill(shadow, adapters, seed);
    if (dia_graph_status(graph, error) == DIA_OK)
        return shadow;
    free_shadow(shadow);
    return NULL;
}

void dia_shadow_abandon(dia_shadow *shadow) {
    if (!shadow)
        return;
    dia_model *owner = shadow->owner;
    dia_model_lock(&shadow->model);
    shadow->is_abandoned = true;
    if (owner->ahead != shadow)
        free_shadow(shadow);
    dia_model_unlock(owner);
}

bool dia_is_zero_factor(const dia_tensor *factor) {
    const float *values = factor->data;
    for (int64_t i = 0, count = dia_tensor_count(factor); i < count; i++)
        if (values[i] != 0)
            return false;
    return true;
}

void dia_set_ahead(dia_model *owner, dia_shadow *shadow) {
    if (owner->ahead && owner->ahead != shadow && owner->ahead->is_abandoned)
        free_shadow(owner->ahead);
    owner->ahead = shadow;
}

/* A count that is known when compiling lets the loop become vectors. */
enum { RUN = 16 };

static void add_multiple(float *restrict sums, const float *restrict values, float factor, int64_t count) {
    int64_t i = 0;
    for (; i + RUN <= count; i += RUN)
        for (int k = 0; k < RUN; k++)
            sums[i + k] += factor * values[i + k];
    for (; i < count; i++)
        sums[i] += factor * values[i];
}

/* A new block, or NULL. The change is summed first, so that each weight is rounded once. */
static void *merge(const dia_shadow *shadow, const dia_adapter *adapter) {
    const dia_model *model = &shadow->model;
    const dia_tensor *base = tensor_of(model, adapter->weight);
    const float *left = tensor_of(model, adapter->left)->data, *right = tensor_of(model, adapter->right)->data;
    int64_t columns = adapter->columns;
    size_t row_bytes = (size_t)columns * dia_dtype_size(base->dtype);
    char *merged = dia_alloc(model->options.allocator, dia_tensor_bytes(base));
    float *change = merged ? dia_alloc(model->options.allocator, 2 * (size_t)columns * sizeof(float)) : NULL;
    for (int64_t r = 0; change && r < adapter->rows; r++) {
        dia_tensor floats = dia_tensor_dense(DIA_F32, 1, &columns, change + columns);
        dia_tensor row = dia_tensor_dense(base->dtype, 1, &columns, dia_address(base, r * columns));
        dia_convert(&floats, &row);
        memset(change, 0, (size_t)columns * sizeof(float));
        for (int k = 0; k < shadow->rank; k++)
            add_multiple(change, right + k * columns, *left++, columns);
        add_multiple(floats.data, change, 1, columns);
        row.data = merged + (size_t)r * row_bytes;
        dia_convert(&row, &floats);
    }
    void *result = change ? merged : NULL;
    dia_free(change ? (void *)change : merged);
    return result;
}

void dia_merge_shadow(dia_model *owner) {
    dia_shadow *shadow = owner->ahead;
    if (shadow && dia_model_fetch(&shadow->model, NULL) != DIA_OK)
        return;
    for (int i = 0, next = 0; shadow && i < owner->graph->variable_count; i++) {
        const dia_adapter *adapter =
            next < shadow->adapter_count && shadow->adapters[next].weight == i ? &shadow->adapters[next++] : NULL;
        bool changes = adapter && !dia_is_zero_factor(tensor_of(&shadow->model, starting_factor(adapter)));
        void *block = changes ? merge(shadow, adapter) : dia_retain(tensor_of(&shadow->model, i)->data);
        if (!block)
            return;
        /* What was written while merging lacked memory is newer. */
        if (tensor_of(owner, i)->data == shadow->given[i]) {
            share(&tensor_of(owner, i)->data, block);
            share(&shadow->given[i], block);
        }
        dia_free(block);
    }
    dia_set_ahead(owner, NULL);
}

void dia_follow_owner(dia_shadow *shadow) {
    for (int i = 0; i < shadow->owner->graph->variable_count; i++) {
        void *block = tensor_of(shadow->owner, i)->data;
        if (block == shadow->given[i])
            continue;
        share(&shadow->given[i], block);
        share(&tensor_of(&shadow->model, i)->data, block);
        for (int k = 0; k < shadow->adapter_count; k++)
            if (shadow->adapters[k].weight == i)
                share(&tensor_of(&shadow->model, starting_factor(&shadow->adapters[k]))->data, shadow->zeros);
        atomic_fetch_add(&shadow->model.version, 1);
    }
}
