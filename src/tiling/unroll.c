#include "ops/control.h"
#include "ops/ops.h"
#include "passes/specialise.h"
#include "runtime/inputs.h"
#include "tensor/element.h"
#include "tiling/trace.h"

/* Longer loops and sequences run along the data, and then no window will do. */
enum { MOST_TURNS = 256, SMALL = 64 };

typedef struct list {
    dia_value *items[MOST_TURNS];
    int count;
} list;

typedef struct unroller {
    dia_specialiser copier;
    dia_graph *graph;
    const dia_model *model;
    /* By the source's ids. */
    bool *is_unknown;
    const list **lists;
} unroller;

/* What a value of the source stands for. With neither, it is unknown. */
typedef struct binding {
    dia_value *tensor;
    const list *items;
} binding;

static binding bound_to(unroller *u, const dia_value *value) {
    if (!value || u->is_unknown[value->id])
        return (binding){0};
    return u->lists[value->id] ? (binding){NULL, u->lists[value->id]} : (binding){dia_copy_of(&u->copier, value)};
}

/* The next turn may bind another constant, so nothing lasting is derived from this one. */
static void bind(unroller *u, const dia_value *value, binding to) {
    if (!value)
        return;
    bool is_lasting = to.tensor && to.tensor->is_lasting;
    u->copier.copies[value->id] = is_lasting ? dia_graph_borrow(u->graph, value->name, &to.tensor->tensor) : to.tensor;
    u->lists[value->id] = to.items;
    u->is_unknown[value->id] = !to.tensor && !to.items;
}

static binding operand(unroller *u, const dia_node *node, int input) {
    return bound_to(u, input < node->input_count ? node->inputs[input] : NULL);
}

/* An omitted value leaves the integer as it is. */
static bool read_integer(unroller *u, const dia_value *value, int64_t *integer) {
    const dia_value *copy = bound_to(u, value).tensor;
    bool is_known = copy && copy->tensor.data && dia_tensor_count(&copy->tensor) == 1;
    if (is_known)
        *integer = dia_get_int(&copy->tensor, 0);
    return is_known || !value;
}

static void add_nodes(unroller *u, const dia_body *body, const bool *needed);

static void add_branch(unroller *u, const dia_node *node) {
    int64_t condition = 0;
    if (!read_integer(u, node->inputs[0], &condition))
        return;
    const dia_body *body = &node->bodies[condition ? DIA_THEN : DIA_ELSE];
    add_nodes(u, body, NULL);
    for (int i = 0; i < node->output_count; i++)
        bind(u, node->outputs[i], bound_to(u, body->outputs[i]));
}

/* The node's outputs hold the carried values between turns. Those that gather rows stay unknown. */
static void add_loop(unroller *u, const dia_node *node) {
    const dia_body *body = node->bodies;
    int carried = body->input_count - DIA_LOOP_CARRIED;
    int64_t count = INT64_MAX, condition = 1;
    bool is_known = read_integer(u, node->inputs[DIA_LOOP_COUNT], &count) &&
                    read_integer(u, node->inputs[DIA_LOOP_CONDITION], &condition);
    for (int i = 0; i < carried; i++)
        bind(u, node->outputs[i], operand(u, node, DIA_LOOP_CARRIED + i));
    for (int64_t turn = 0; is_known && condition && turn < count; turn++) {
        for (int i = DIA_LOOP_COUNT; i <= DIA_LOOP_CONDITION; i++) {
            int64_t number = i == DIA_LOOP_COUNT ? turn : 1;
            dia_tensor like = dia_tensor_dense(DIA_I64, body->inputs[i]->tensor.rank > 0, (int64_t[]){1}, &number);
            bind(u, body->inputs[i], (binding){dia_graph_constant(u->graph, i ? DIA_BOOL : DIA_I64, &like)});
        }
        for (int i = 0; i < carried; i++)
            bind(u, body->inputs[DIA_LOOP_CARRIED + i], bound_to(u, node->outputs[i]));
        add_nodes(u, body, NULL);
        for (int i = 0; i < carried; i++)
            bind(u, node->outputs[i], bound_to(u, body->outputs[1 + i]));
        is_known = read_integer(u, body->outputs[0], &condition) && turn < MOST_TURNS &&
                   u->graph->value_count < u->model->options.max_nodes;
    }
    for (int i = 0; !is_known && i < carried; i++)
        bind(u, node->outputs[i], (binding){0});
}

static bool append(list *items, dia_value *item) {
    return item && items->count < MOST_TURNS && (items->items[items->count++] = item);
}

static dia_value *integer(const unroller *u, int64_t number) {
    return dia_graph_ints(u->graph, &number, 1);
}

static bool split(unroller *u, const dia_node *node, list *items) {
    dia_value *x = operand(u, node, 0).tensor, *sizes = operand(u, node, 1).tensor;
    int64_t axis = dia_int_attribute(node, "axis", 0);
    bool has_sizes = node->input_count > 1 && node->inputs[1], is_listed = sizes && sizes->tensor.rank;
    if (!x || axis < -x->tensor.rank || axis >= x->tensor.rank || (has_sizes && !(sizes && sizes->tensor.data)))
        return false;
    int64_t length = x->tensor.shape[axis < 0 ? axis + x->tensor.rank : axis];
    for (int64_t i = 0, start = 0; is_listed ? i < dia_tensor_count(&sizes->tensor) : start < length; i++) {
        int64_t end = start + (sizes ? dia_clamp(dia_get_int(&sizes->tensor, is_listed ? i : 0), 0, length) : 1);
        dia_value *part = DIA_EMIT(u->graph, &dia_op_slice, node->name, NULL, x, integer(u, start), integer(u, end),
                                   integer(u, axis));
        if (!sizes && !dia_int_attribute(node, "keepdims", 1))
            part = DIA_EMIT(u->graph, &dia_op_squeeze, node->name, NULL, part, integer(u, axis));
        if (!append(items, part))
            return false;
        start = end;
    }
    return true;
}

static dia_value *concatenated(unroller *u, const dia_node *node, list *items) {
    int64_t axis = dia_int_attribute(node, "axis", 0);
    for (int i = 0; dia_int_attribute(node, "new_axis", 0) && i < items->count; i++)
        items->items[i] = DIA_EMIT(u->graph, &dia_op_unsqueeze, node->name, NULL, items->items[i], integer(u, axis));
    return dia_graph_emit(u->graph, &dia_op_concat, node->name, DIA_ATTRIBUTES(DIA_INT("axis", axis)), items->items,
                          items->count);
}

static binding sequence_result(unroller *u, const dia_node *node) {
    const list *given = operand(u, node, 0).items;
    dia_control kind = (dia_control)node->op->variant;
    int64_t at = 0;
    if (kind == DIA_CONTROL_AT && given && read_integer(u, node->inputs[1], &at) && at >= -given->count &&
        at < given->count)
        return (binding){given->items[at < 0 ? at + given->count : at]};
    if (kind == DIA_CONTROL_LENGTH && given)
        return (binding){dia_graph_scalar(u->graph, DIA_I64, given->count)};
    list *items = dia_graph_check(u->graph, DIA_NEW(&u->graph->arena, list, 1));
    if (!items)
        return (binding){0};
    if (given)
        *items = *given;
    if (kind == DIA_CONTROL_CONCAT && items->count)
        return (binding){concatenated(u, node, items)};
    bool is_known = kind == DIA_CONTROL_EMPTY || kind == DIA_CONTROL_CONSTRUCT ||
                    (kind == DIA_CONTROL_SPLIT && split(u, node, items)) ||
                    (kind == DIA_CONTROL_INSERT && given && (node->input_count < 3 || !node->inputs[2]) &&
                     append(items, operand(u, node, 1).tensor));
    for (int i = 0; is_known && kind == DIA_CONTROL_CONSTRUCT && i < node->input_count; i++)
        is_known = append(items, operand(u, node, i).tensor);
    return (binding){NULL, is_known ? items : NULL};
}

static void add_plain(unroller *u, const dia_node *node) {
    dia_graph *graph = u->graph;
    bool reads_data = false;
    for (int i = 0; i < node->input_count; i++) {
        const dia_value *input = operand(u, node, i).tensor;
        if (node->inputs[i] && (!input || (dia_decides_shape(node, i) && !input->tensor.data)))
            return;
        reads_data |= input && !input->tensor.data && dia_reads_elements(node, i);
    }
    /* Nothing runs, so only constants count against the limit. Definitions are spelled in operators that have rules. */
    graph->budget.max_bytes = reads_data ? INT64_MAX : u->copier.source->budget.max_bytes;
    graph->is_cpu_inference = !node->op->define; /* which leaves integer weights as they are */
    dia_node *copy = dia_specialise_node(&u->copier, node);
    /* What passes between stages counts as data, but here it may be a constant that decides a later shape. */
    const dia_value *first = copy ? copy->outputs[0] : NULL;
    if (first && !first->tensor.data && dia_tensor_count(&first->tensor) <= SMALL)
        dia_fold(graph, copy, NULL, NULL, 0);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            u->is_unknown[node->outputs[i]->id] = false;
}

static void add_nodes(unroller *u, const dia_body *body, const bool *needed) {
    for (int n = 0; n < body->node_count && u->graph->status == DIA_OK; n++) {
        const dia_node *node = body->nodes[n];
        bool is_needed = !needed;
        for (int i = 0; i < node->output_count; i++) {
            bind(u, node->outputs[i], (binding){0});
            is_needed = is_needed || (node->outputs[i] && needed[node->outputs[i]->id]);
        }
        if (!is_needed)
            continue;
        if (!(node->op->flags & DIA_IS_INTERPRETED))
            add_plain(u, node);
        else if (node->body_count)
            (node->op->variant == DIA_CONTROL_IF ? add_branch : add_loop)(u, node);
        else
            bind(u, node->outputs[0], sequence_result(u, node));
    }
}

static void add_inputs(unroller *u, const dia_tiler *self, const int64_t *size, dia_value **inputs) {
    const dia_graph *source = u->copier.source;
    for (size_t i = 0; i < self->input_count && u->graph->status == DIA_OK; i++) {
        const dia_value *original = source->inputs[i];
        dia_tensor given = self->inputs[i].is_tiled ? dia_tiled_input(self, i, size) : self->inputs[i].tensor;
        if (given.dtype && (u->graph->status = dia_tensor_check(&given, NULL)) == DIA_OK) {
            bool is_setting = !dia_is_float(given.dtype) && dia_tensor_count(&given) <= SMALL;
            dia_tensor like = dia_tensor_dense(given.dtype, given.rank, given.shape, NULL);
            inputs[i] = given.data && (is_setting || u->model->input_decides[i])
                            ? dia_graph_constant(u->graph, given.dtype, &given)
                            : dia_graph_input(u->graph, original->name, &like);
        }
        bind(u, original, (binding){inputs[i]});
    }
    if (source->key)
        bind(u, source->key, (binding){dia_graph_input(u->graph, "key", &(dia_tensor){NULL, DIA_I64, 1, {3}, {1}})});
}

void dia_unroll(const dia_tiler *self, const dia_planner *planner, const int64_t *size, dia_graph *graph,
                dia_value **inputs, dia_value **outputs) {
    const dia_graph *source = self->model->graph;
    unroller u = {dia_specialiser_make(graph, source, planner->weight_cache), graph, self->model,
                  dia_graph_check(graph, DIA_NEW(&graph->arena, bool, source->value_count)),
                  dia_graph_check(graph, DIA_NEW(&graph->arena, const list *, source->value_count))};
    u.copier.variables = planner->variables;
    bool *needed = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, source->value_count));
    if (graph->status == DIA_OK) {
        DIA_EACH_TILE_OUTPUT (output, self)
            needed[source->outputs[output->index]->id] = true;
        dia_mark_needed(source, needed);
        add_inputs(&u, self, size, inputs);
        dia_body whole = dia_graph_body(source);
        add_nodes(&u, &whole, needed);
    }
    for (size_t i = 0; i < self->output_count && graph->status == DIA_OK; i++)
        outputs[i] = bound_to(&u, source->outputs[self->outputs[i].index]).tensor;
}
