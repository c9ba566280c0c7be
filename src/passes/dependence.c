#include "passes/dependence.h"

#include "base/integers.h"
#include "ops/control.h"

/* Work on settings is folded on plain kernels, so it stops at anything like a layer. */
static bool is_heavy(const dia_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->producer &&
            dia_tensor_count(&node->inputs[i]->tensor) > DIA_MOST_SETTING_ELEMENTS)
            return true;
    return node->op->flops != NULL;
}

/* What decides a shape is known to the plan, as shapes are. */
static int contribution(const dia_node *node, int input) {
    int dependence = node->inputs[input] ? node->inputs[input]->dependence : DIA_ON_CONSTANTS;
    bool is_planned = dia_decides_shape(node, input) || !dia_reads_elements(node, input) || node->is_inlined;
    return is_planned ? (int)dia_min(dependence, DIA_ON_SHAPES) : dependence;
}

static void set_outputs(const dia_node *node) {
    int64_t dependence = dia_is_interpreted(node) ? DIA_ON_DATA : DIA_ON_CONSTANTS;
    for (int i = 0; i < node->input_count; i++)
        dependence = dia_max(dependence, contribution(node, i));
    if (dependence == DIA_ON_SETTINGS && is_heavy(node))
        dependence = DIA_ON_DATA;
    for (int i = 0; i < node->output_count; i++) {
        int64_t own = dependence;
        for (int k = 0; node->is_inlined && k < node->body_count; k++)
            own = dia_max(own, node->bodies[k].outputs[i]->dependence);
        if (node->outputs[i])
            node->outputs[i]->dependence = (uint8_t)own;
    }
}

/* Gives the highest id of data that decides a shape in the body, -1 for none, or INT_MAX if a node is interpreted.
 * A subgraph has a cut just if that is one of its own. */
static int trace(const dia_body *body) {
    int64_t latest = -1;
    for (int n = 0; n < body->node_count; n++) {
        dia_node *node = body->nodes[n];
        node->is_inlined = node->body_count && node->op->variant == DIA_CONTROL_IF;
        for (int k = 0; k < node->body_count; k++) {
            const dia_body *inner = &node->bodies[k];
            for (int i = 0; i < inner->input_count; i++)
                inner->inputs[i]->dependence = DIA_ON_DATA;
            int inner_latest = trace(inner);
            node->is_inlined &= inner_latest < inner->first_id;
            latest = dia_max(latest, inner_latest);
        }
        for (int i = 0; i < node->input_count; i++) {
            const dia_value *input = node->inputs[i];
            node->is_inlined &= !input || !(input->is_sequence || input->is_optional);
            if (input && input->dependence == DIA_ON_DATA && dia_decides_shape(node, i))
                latest = dia_max(latest, input->id);
        }
        latest = dia_is_interpreted(node) ? INT_MAX : latest;
        set_outputs(node);
    }
    return (int)latest;
}

void dia_trace_dependence(const dia_graph *graph) {
    dia_body whole = dia_graph_body(graph);
    if (graph->key)
        graph->key->dependence = DIA_ON_DATA;
    trace(&whole);
}

static bool is_folded(const dia_value *value, const int *marks, int mark) {
    return value && marks[value->id] == mark && value->dependence < DIA_ON_DATA;
}

void dia_mark_deciding(dia_node *const *nodes, int count, int *marks, int mark) {
    for (int n = count - 1; n >= 0; n--) {
        const dia_node *node = nodes[n];
        bool passes = false;
        for (int i = 0; i < node->output_count; i++) {
            if (!is_folded(node->outputs[i], marks, mark))
                continue;
            passes = !node->is_inlined;
            for (int k = 0; k < node->body_count; k++)
                marks[node->bodies[k].outputs[i]->id] = mark;
        }
        for (int k = 0; k < node->body_count; k++)
            dia_mark_deciding(node->bodies[k].nodes, node->bodies[k].node_count, marks, mark);
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && (dia_decides_shape(node, i) || (passes && dia_reads_elements(node, i))))
                marks[node->inputs[i]->id] = mark;
    }
}

bool dia_is_needed(const dia_node *node, const bool *needed) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && needed[node->outputs[i]->id])
            return true;
    return false;
}
