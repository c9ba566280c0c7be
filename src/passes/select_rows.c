/* A classifier reads one token of its last layer, and a decoder the last. The matrix products before that, and the
 * nodes after them that treat each row by itself, need compute no other rows. */

#include "ops/definition.h"
#include "ops/lines.h"
#include "passes/passes.h"

/* What the readers of a value need of it. Zeroed, it has had no reader yet. */
typedef struct need {
    int axis; /* counted from the end, so negative; or ALL */
    int64_t first, count;
    dia_value *part; /* those positions, if only they are computed */
} need;

enum { ALL = 1 };

static int64_t size_along(const dia_tensor *tensor, int axis) {
    return axis >= -tensor->rank ? tensor->shape[tensor->rank + axis] : 1;
}

/* What a Gather of one position, or a Slice along one axis, takes of its first input, if that is at most half. */
static need selection_of(const dia_node *node) {
    need taken = {ALL};
    if ((node->op != &dia_op_gather && node->op != &dia_op_slice) || dia_node_is_empty(node))
        return taken;
    const dia_tensor *x = dia_node_input(node, 0), *index = dia_node_input(node, 1);
    if (node->op == &dia_op_gather && index->data && dia_tensor_count(index) == 1) {
        taken = (need){dia_axis_attribute(node, 0) - x->rank, dia_get_int(index, 0), 1};
        taken.first += taken.first < 0 ? size_along(x, taken.axis) : 0;
    } else if (node->op == &dia_op_slice) {
        dia_tensor view = *x;
        view.data = NULL;
        int64_t offset = node->op->view(node, 0, &view);
        for (int axis = 0; axis < x->rank && dia_same_strides(&view, x); axis++)
            if (view.shape[axis] * (dia_tensor_count(x) / x->shape[axis]) == dia_tensor_count(&view) &&
                view.shape[axis] < x->shape[axis])
                taken = (need){axis - x->rank, offset / x->strides[axis], view.shape[axis]};
    }
    int64_t size = taken.axis == ALL ? 0 : size_along(x, taken.axis);
    return 2 * taken.count <= size && taken.first >= 0 && taken.first <= size - taken.count ? taken : (need){ALL};
}

/* What is needed of the node's result, if it can compute that alone. */
static need rows_of(const dia_node *node, const need *needs) {
    need wanted = node->output_count == 1 && node->outputs[0] ? needs[node->outputs[0]->id] : (need){ALL};
    bool is_by_rows = node->op->link;
    if (node->op == &dia_op_matmul)
        is_by_rows = wanted.axis < -1 && dia_node_input(node, 1)->rank == 2;
    else if (node->op == &dia_op_layer_normalization)
        is_by_rows = wanted.axis < dia_axis_attribute(node, -1) - dia_node_input(node, 0)->rank;
    return is_by_rows && wanted.axis < 0 ? wanted : (need){ALL};
}

/* Whether an input has the rows of the result, and is no weight or broadcast. */
static bool has_rows(const dia_node *node, int input, const need *rows) {
    return rows->axis != ALL && node->inputs[input] && !(input && node->op == &dia_op_matmul) &&
           size_along(dia_node_input(node, input), rows->axis) > 1;
}

/* False if nothing is selected. */
static bool find_needs(const dia_graph *graph, need *needs) {
    bool selects = false;
    for (int i = 0; i < graph->output_count; i++)
        needs[graph->outputs[i]->id].axis = ALL;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        need taken = selection_of(node), rows = rows_of(node, needs);
        selects |= taken.axis != ALL && node->inputs[0]->producer;
        for (int i = 0; i < node->input_count; i++) {
            if (!node->inputs[i])
                continue;
            need own = has_rows(node, i, &rows) ? rows : i ? (need){ALL} : taken, *all = &needs[node->inputs[i]->id];
            bool agrees = !all->axis || (all->axis == own.axis && all->first == own.first && all->count == own.count);
            *all = agrees ? own : (need){ALL};
        }
    }
    return selects;
}

/* Narrowing starts at a product. Before one, it would only part a node from the chain that it fuses into. */
static void narrow_node(dia_graph *graph, const dia_node *node, need *needs) {
    enum { MOST_INPUTS = 3 };
    dia_backward *b = &(dia_backward){graph, node->name};
    if (selection_of(node).axis != ALL) {
        node->outputs[0]->replacement = dia_reshaped_like(b, needs[node->inputs[0]->id].part, node->outputs[0], 0);
        return;
    }
    need rows = rows_of(node, needs);
    bool pays = node->op == &dia_op_matmul;
    for (int i = 0; i < node->input_count; i++)
        pays |= has_rows(node, i, &rows) && needs[node->inputs[i]->id].part;
    if (!pays || rows.axis == ALL || node->input_count > MOST_INPUTS)
        return;
    dia_value *inputs[MOST_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        dia_value *x = inputs[i] = node->inputs[i];
        if (has_rows(node, i, &rows))
            inputs[i] = needs[x->id].part ? needs[x->id].part
                                          : dia_narrowed(b, x, x->tensor.rank + rows.axis, rows.first, rows.count);
    }
    needs[node->outputs[0]->id].part =
        dia_graph_emit(graph, node->op, node->name, node->attributes, inputs, node->input_count);
}

void dia_narrow_to_selections(dia_graph *graph) {
    dia_arena drafts = dia_arena_make(&graph->arena.allocator);
    need *needs = dia_graph_check(graph, DIA_NEW(&drafts, need, graph->value_count));
    if (needs && find_needs(graph, needs)) {
        int count;
        dia_node **nodes = dia_graph_detach(graph, &count);
        for (int n = 0; n < count && graph->status == DIA_OK; n++) {
            dia_graph_keep(graph, nodes[n]);
            narrow_node(graph, nodes[n], needs);
        }
        dia_graph_tidy(graph);
    }
    dia_arena_clear(&drafts);
}
