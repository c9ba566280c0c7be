#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "train/network.h"
#include "train/samples.h"

static dia_network_builder start_group(const dia_network_builder *whole, int64_t first_sample) {
    dia_network_builder b = *whole;
    dia_graph *graph = b.graph;
    const dia_graph *source = b.copier.source;
    size_t count = (size_t)source->value_count;
    const dia_tensor *given = b.plan->request.inputs;
    int64_t runs = dia_joined_runs(b.trainer, given), size = dia_group_size(b.trainer, given);
    b.first_sample = first_sample;
    b.copier.copies =
        dia_graph_check(graph, dia_arena_copy(&graph->arena, b.copier.copies, count, sizeof(dia_value *)));
    b.levels = dia_graph_check(graph, dia_arena_copy(&graph->arena, b.levels, count, sizeof(dia_value *)));
    for (int i = 0; i < source->input_count && graph->status == DIA_OK; i++) {
        dia_value **input = &b.copier.copies[source->inputs[i]->id];
        if (!dia_has_samples(b.trainer, given, i))
            continue;
        int64_t rows = runs > 1 ? given[i].shape[0] / runs : size;
        *input = dia_rows_of(graph, *input, first_sample / size * rows, rows);
    }
    if (graph->status == DIA_OK && source->key && source->key->uses)
        b.copier.copies[source->key->id] = dia_key_of(&b);
    return b;
}

/* All groups' copies of a value as one, with a new axis for them if it `stacks`. */
static dia_value *join_groups(dia_network_builder *groups, int count, const dia_value *original, bool stacks) {
    dia_graph *graph = groups->graph;
    dia_value **copies = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    for (int g = 0; copies && g < count; g++) {
        copies[g] = dia_wide_copy_of(&groups[g].copier, original);
        if (stacks)
            copies[g] = DIA_EMIT(graph, &dia_op_unsqueeze, original->name, NULL, copies[g],
                                 dia_graph_ints(graph, &(int64_t){0}, 1));
    }
    return dia_join_rows(graph, copies, count);
}

void dia_add_to_groups(dia_network_builder *groups, int count, const dia_node *original) {
    const dia_value *x = original->op == &dia_op_batch_normalization ? original->inputs[DIA_BN_X] : NULL;
    dia_value *own = x && count > 1 && original->outputs[DIA_BN_Y] ? dia_wide_copy_of(&groups->copier, x) : NULL;
    if (!own || !own->tensor.rank || own->tensor.data) {
        for (int g = 0; g < count; g++)
            dia_add_network_node(&groups[g], original, false);
        return;
    }
    dia_value **copies = groups->copier.copies;
    copies[x->id] = join_groups(groups, count, x, false);
    dia_add_network_node(groups, original, false);
    copies[x->id] = own;
    for (int g = count - 1; g >= 0 && groups->graph->status == DIA_OK; g--) {
        for (int i = 0; i < original->output_count; i++)
            if (original->outputs[i]) {
                dia_value *result = copies[original->outputs[i]->id];
                groups[g].copier.copies[original->outputs[i]->id] =
                    i == DIA_BN_Y ? dia_rows_of(groups->graph, result, g * own->tensor.shape[0], own->tensor.shape[0])
                                  : result;
            }
        groups[g].next_norm = groups->next_norm;
        groups[g].position = groups->position;
    }
}

void dia_join_outputs(dia_network_builder *whole, dia_network_builder *groups, int count) {
    const dia_graph *source = whole->copier.source;
    int64_t size = dia_group_size(whole->trainer, whole->plan->request.inputs);
    bool has_runs = dia_joined_runs(whole->trainer, whole->plan->request.inputs) > 1;
    for (int i = 0; i < source->output_count && whole->graph->status == DIA_OK; i++) {
        const dia_value *first = dia_wide_copy_of(&groups->copier, source->outputs[i]);
        bool stacks = first && (!first->tensor.rank || (!has_runs && first->tensor.shape[0] != size));
        dia_value *all = join_groups(groups, count, source->outputs[i], stacks);
        whole->copier.copies[source->outputs[i]->id] =
            stacks || has_runs ? all : dia_rows_of(whole->graph, all, 0, whole->plan->request.inputs->shape[0]);
    }
}

dia_network_builder *dia_start_groups(const dia_network_builder *whole, int *count) {
    dia_graph *graph = whole->graph;
    int64_t size = dia_group_size(whole->trainer, whole->plan->request.inputs),
            needed = dia_ceil_div(whole->plan->request.inputs->shape[0], size);
    int64_t most = whole->trainer->model->options.max_nodes / dia_max(whole->copier.source->node_count, 1);
    if (needed > dia_clamp(most, 1, INT_MAX) && graph->status == DIA_OK)
        graph->status =
            dia_fail(&graph->error, DIA_ERROR_LIMIT, "a copy of the network for each sample passes `max_nodes`");
    dia_network_builder *groups =
        graph->status == DIA_OK ? dia_graph_check(graph, DIA_NEW(&graph->arena, dia_network_builder, needed)) : NULL;
    *count = groups ? (int)needed : 0;
    for (int g = 0; g < *count; g++)
        groups[g] = start_group(whole, g * size);
    return groups;
}
