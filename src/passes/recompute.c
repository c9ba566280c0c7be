#include "passes/recompute.h"

#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "tensor/view.h"

#include <string.h>

static bool is_view(const dia_node *node) {
    return node && node->op->view;
}

static bool measures_batch(const dia_node *node) {
    return node->op == &dia_op_batch_normalization && dia_batch_norm_form_of(node).is_training;
}

static int count_forward_nodes(const dia_graph *graph, int early_outputs) {
    for (int n = graph->node_count - 1; n >= 0; n--)
        for (int i = 0; i < early_outputs; i++)
            if (graph->outputs[i]->producer == graph->nodes[n])
                return n + 1;
    return 0;
}

static void find_buffers(dia_recomputation *r) {
    const dia_graph *graph = r->graph;
    for (int id = 0; id < r->value_count; id++)
        r->buffers[id] = id;
    for (int n = r->forward_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        for (int i = 0; node->op->flags & DIA_JOINS && i < node->input_count; i++)
            if (node->inputs[i]->producer && !is_view(node->inputs[i]->producer))
                r->buffers[node->inputs[i]->id] = r->buffers[node->outputs[0]->id];
    }
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < graph->nodes[n]->output_count; i++) {
            const dia_value *value = graph->nodes[n]->outputs[i];
            if (value && is_view(graph->nodes[n]))
                r->buffers[value->id] = r->buffers[graph->nodes[n]->inputs[0]->id];
            else if (value && r->buffers[value->id] == value->id)
                r->bytes[value->id] = (int64_t)dia_tensor_bytes(&value->tensor);
        }
    for (int i = 0; i < graph->output_count; i++)
        if (r->bytes[r->buffers[graph->outputs[i]->id]] == (int64_t)dia_tensor_bytes(&graph->outputs[i]->tensor))
            r->bytes[r->buffers[graph->outputs[i]->id]] = 0;
}

/* The producer of a value that the node reads, and that must first be made again. */
static dia_node *missing_producer(const dia_recomputation *r, const dia_node *node) {
    for (int i = 0; i < dia_node_read_count(node); i++) {
        const dia_value *value = *dia_node_read(node, i);
        if (dia_is_dropped(r, value) && !r->is_remade[value->id])
            return value->producer;
    }
    return NULL;
}

void dia_schedule_recomputation(dia_recomputation *r) {
    const dia_graph *graph = r->graph;
    memset(r->is_remade, 0, (size_t)r->value_count);
    r->step_count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        r->pending[0] = graph->nodes[n];
        for (int depth = 1; depth;) {
            dia_node *node = r->pending[depth - 1], *first = n < r->forward_count ? NULL : missing_producer(r, node);
            if (first) {
                r->pending[depth++] = first;
                continue;
            }
            r->schedule[r->step_count++] = (struct dia_scheduled_node){node, --depth > 0};
            for (int i = 0; n >= r->forward_count && i < node->output_count; i++)
                if (node->outputs[i])
                    r->is_remade[node->outputs[i]->id] = true;
        }
    }
}

static void *copy_of(dia_graph *graph, const void *items, int count, size_t size) {
    return dia_graph_check(graph, dia_arena_copy(&graph->arena, items, (size_t)count, size));
}

/* With the statistics that it has found, a BatchNorm gives the same bits in one pass, and needs no other rank. */
static void reuse_statistics(dia_graph *graph, dia_node *clone, const dia_node *norm) {
    clone->inputs[DIA_BN_MEAN] = norm->outputs[DIA_BN_BATCH_MEAN];
    clone->inputs[DIA_BN_VAR] = norm->outputs[DIA_BN_BATCH_VAR];
    clone->output_count = 1;
    const dia_attribute *attributes = DIA_ATTRIBUTES(DIA_REAL("epsilon", dia_batch_norm_form_of(norm).epsilon),
                                                     DIA_INT("spatial", dia_int_attribute(norm, "spatial", 1)));
    clone->attributes = dia_graph_check(graph, dia_copy_attributes(&graph->arena, attributes));
}

static dia_node *clone_of(dia_graph *graph, const dia_node *node, dia_value **remade) {
    dia_node *clone = copy_of(graph, node, 1, sizeof *node);
    if (!clone)
        return NULL;
    clone->name = dia_graph_check(graph, dia_arena_format(&graph->arena, "%s/recomputed", node->name));
    clone->inputs = copy_of(graph, node->inputs, node->input_count, sizeof(dia_value *));
    clone->outputs = copy_of(graph, node->outputs, node->output_count, sizeof(dia_value *));
    clone->fusion = node->fusion ? copy_of(graph, node->fusion, 1, sizeof *node->fusion) : NULL;
    if (graph->status == DIA_OK && measures_batch(node))
        reuse_statistics(graph, clone, node);
    for (int i = 0; graph->status == DIA_OK && i < clone->output_count; i++) {
        const dia_value *value = node->outputs[i];
        if (value && (clone->outputs[i] = remade[value->id] = dia_graph_borrow(graph, value->name, &value->tensor)))
            clone->outputs[i]->producer = clone;
    }
    return graph->status == DIA_OK ? clone : NULL;
}

static void rewrite(dia_recomputation *r, dia_value **remade) {
    dia_graph *graph = r->graph;
    dia_schedule_recomputation(r);
    dia_graph_detach(graph, &(int){0});
    for (int s = 0; s < r->step_count && graph->status == DIA_OK; s++) {
        dia_node *node = r->schedule[s].is_clone ? clone_of(graph, r->schedule[s].node, remade) : r->schedule[s].node;
        for (int i = 0; node && s >= r->forward_count && i < dia_node_read_count(node); i++) {
            dia_value **read = dia_node_read(node, i);
            if (dia_is_dropped(r, *read) && remade[(*read)->id])
                *read = remade[(*read)->id];
        }
        dia_graph_keep(graph, node);
    }
    dia_graph_tidy(graph);
}

void dia_recompute(dia_graph *graph, int early_outputs, int64_t saving) {
    dia_recomputation r = {graph, graph->status == DIA_OK ? count_forward_nodes(graph, early_outputs) : 0};
    for (int n = 0; n < r.forward_count; n++)
        for (int i = DIA_BN_BATCH_MEAN; i <= DIA_BN_BATCH_VAR && measures_batch(graph->nodes[n]); i++)
            dia_graph_need_output(graph, graph->nodes[n], i);
    dia_arena scratch = dia_arena_make(&graph->arena.allocator);
    r.value_count = graph->value_count;
    r.buffers = dia_graph_check(graph, DIA_NEW(&scratch, int, r.value_count));
    r.bytes = dia_graph_check(graph, DIA_NEW(&scratch, int64_t, r.value_count));
    r.is_dropped = dia_graph_check(graph, DIA_NEW(&scratch, bool, r.value_count));
    r.is_remade = dia_graph_check(graph, DIA_NEW(&scratch, bool, r.value_count));
    r.schedule = dia_graph_check(graph, DIA_NEW(&scratch, struct dia_scheduled_node, 2 * graph->node_count));
    r.pending = dia_graph_check(graph, DIA_NEW(&scratch, dia_node *, graph->node_count + 1));
    dia_value **remade = dia_graph_check(graph, DIA_NEW(&scratch, dia_value *, r.value_count));
    if (remade && graph->status == DIA_OK) {
        find_buffers(&r);
        dia_choose_dropped(&r, &scratch, saving);
        if (graph->status == DIA_OK)
            rewrite(&r, remade);
    }
    dia_arena_clear(&scratch);
}
