#include "train/unroll.h"

#include "ops/control.h"
#include "ops/spelling.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool dia_guides_unrolling(const dia_node *node, int input) {
    switch ((dia_control)node->op->variant) {
    case DIA_CONTROL_IF: return input == 0;
    case DIA_CONTROL_LOOP: return input < DIA_LOOP_CARRIED;
    case DIA_CONTROL_AT:
    case DIA_CONTROL_ERASE:
    case DIA_CONTROL_SPLIT: return input == 1;
    case DIA_CONTROL_INSERT: return input == 2;
    default: return false;
    }
}

void dia_refuse_unrolling(dia_graph *graph, const dia_node *node, dia_status status, const char *format, ...) {
    if (graph->status != DIA_OK)
        return;
    char text[sizeof graph->error.message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    graph->status = dia_fail(&graph->error, status, "%s", text);
    dia_node_blame(node, &graph->error);
}

dia_value *dia_expect_tensor(dia_graph *graph, dia_value *value) {
    if (!value || !(value->is_sequence || value->is_optional))
        return value;
    if (graph->status == DIA_OK)
        graph->status = dia_fail(&graph->error, DIA_ERROR_TYPE, "\"%.200s\" is %s, where training needs a tensor",
                                 value->name, value->is_sequence ? "a sequence" : "absent");
    return NULL;
}

static int64_t integer_of(dia_graph *graph, const dia_node *node, const dia_value *original, const dia_value *copy) {
    if (copy && copy->tensor.data && dia_tensor_count(&copy->tensor) == 1 && !dia_is_float(copy->tensor.dtype))
        return dia_get_int(&copy->tensor, 0);
    if (copy && !copy->tensor.data)
        dia_refuse_unrolling(graph, node, DIA_ERROR_UNSUPPORTED,
                             "\"%.200s\" depends on data inside a loop, and training must know it in advance",
                             original->name);
    else
        dia_refuse_unrolling(graph, node, DIA_ERROR_TYPE, "\"%.200s\" must be one integer or bool", original->name);
    return 0;
}

int64_t dia_guiding_integer(dia_specialiser *copier, const dia_node *original, int input, int64_t absent) {
    const dia_value *value = input < original->input_count ? original->inputs[input] : NULL;
    if (!value)
        return absent;
    const dia_value *decision = copier->decisions[value->id];
    return integer_of(copier->graph, original, value,
                      decision ? decision : dia_expect_tensor(copier->graph, dia_copy_of(copier, value)));
}

dia_value *dia_join_values(dia_graph *graph, const char *name, dia_value *const *values, int count, int64_t axis,
                           bool stacks) {
    dia_value **parts = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    for (int i = 0; parts && i < count; i++)
        parts[i] = stacks ? dia_unsqueezed(&(dia_backward){graph, name}, values[i], axis) : values[i];
    return dia_graph_emit(graph, &dia_op_concat, name, DIA_ATTRIBUTES(DIA_INT("axis", axis)), parts, count);
}

static void carry(dia_specialiser *copier, const dia_value *to, const dia_value *from) {
    dia_set_chosen_copy(copier, to, dia_copy_of(copier, from));
}

/* Without a turn, only the file can tell what the rows would have been like. */
static dia_value *no_rows(dia_graph *graph, const dia_tensor *row) {
    dia_tensor none = {NULL, row->dtype ? row->dtype : DIA_F32, (int)dia_min(row->rank + 1, DIA_MAX_RANK)};
    memcpy(none.shape + 1, row->shape, (size_t)(none.rank - 1) * sizeof *row->shape);
    if (graph->status == DIA_OK)
        graph->status = dia_tensor_check(&none, &graph->error);
    return graph->status == DIA_OK ? dia_graph_constant(graph, none.dtype, &none) : NULL;
}

static int carried_count(const dia_node *node) {
    return node->bodies->input_count - DIA_LOOP_CARRIED;
}

/* The node's outputs hold the carried values between turns. Each of these returns whether another turn may follow. */
static bool begin_loop(dia_unrolled_loop *loop) {
    const dia_node *node = loop->node;
    dia_graph *graph = loop->copier->graph;
    loop->rows = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value **, node->output_count));
    for (int i = 0; i < carried_count(node); i++) {
        if (!node->inputs[DIA_LOOP_CARRIED + i])
            dia_refuse_unrolling(graph, node, DIA_ERROR_ARGUMENT, "input %d is required, but is omitted",
                                 DIA_LOOP_CARRIED + i);
        carry(loop->copier, node->outputs[i], node->inputs[DIA_LOOP_CARRIED + i]);
    }
    return dia_guiding_integer(loop->copier, node, DIA_LOOP_CONDITION, true);
}

static bool end_turn(const dia_unrolled_loop *loop) {
    const dia_node *node = loop->node;
    dia_value *const *results = node->bodies->outputs;
    dia_graph *graph = loop->copier->graph;
    for (int i = 0; i < node->output_count && graph->status == DIA_OK; i++) {
        int count = loop->turns - 1;
        if (i < carried_count(node))
            carry(loop->copier, node->outputs[i], results[1 + i]);
        else if (!DIA_APPEND(&graph->arena, loop->rows[i], count,
                             dia_expect_tensor(graph, dia_copy_of(loop->copier, results[1 + i]))))
            dia_graph_check(graph, NULL);
    }
    return integer_of(graph, node, results[0], dia_expect_tensor(graph, dia_copy_of(loop->copier, results[0])));
}

static void begin_turn(dia_unrolled_loop *loop) {
    dia_specialiser *copier = loop->copier;
    dia_value *const *inputs = loop->node->bodies->inputs;
    for (int i = DIA_LOOP_COUNT; i <= DIA_LOOP_CONDITION; i++) {
        int64_t number = i == DIA_LOOP_COUNT ? loop->turns : true;
        const dia_tensor *type = &inputs[i]->tensor;
        dia_tensor one = dia_tensor_dense(DIA_I64, type->rank, type->shape, &number);
        copier->copies[inputs[i]->id] = dia_graph_constant(copier->graph, type->dtype, &one);
    }
    for (int i = 0; i < carried_count(loop->node); i++)
        carry(copier, inputs[DIA_LOOP_CARRIED + i], loop->node->outputs[i]);
    loop->turns++;
}

bool dia_next_turn(dia_unrolled_loop *loop) {
    const dia_node *node = loop->node;
    dia_graph *graph = loop->copier->graph;
    bool goes_on = (loop->turns ? end_turn(loop) : begin_loop(loop)) &&
                   loop->turns < dia_guiding_integer(loop->copier, node, DIA_LOOP_COUNT, INT64_MAX);
    if (goes_on && graph->value_count > loop->max_nodes)
        dia_refuse_unrolling(graph, node, DIA_ERROR_LIMIT,
                             "training unrolls it, and turn %d passes `max_nodes`, which is %" PRId64, loop->turns,
                             loop->max_nodes);
    if (goes_on && graph->status == DIA_OK)
        begin_turn(loop);
    for (int i = carried_count(node); !goes_on && i < node->output_count && graph->status == DIA_OK; i++)
        loop->copier->copies[node->outputs[i]->id] =
            loop->turns ? dia_join_values(graph, node->name, loop->rows[i], loop->turns, 0, true)
                        : no_rows(graph, &node->bodies->declared[1 + i]);
    return goes_on && graph->status == DIA_OK;
}

void dia_fold_in_turn(dia_graph *graph, dia_node *node) {
    if (node && !node->op->flops && node->outputs[0] && node->outputs[0]->producer)
        dia_fold(graph, node, NULL, NULL, 0);
}
