#ifndef DIA_GRAPH_NODE_H
#define DIA_GRAPH_NODE_H

#include "graph/graph.h"

/* Attributes. Their kinds were verified when the node was added. */
int64_t dia_int_attribute(const dia_node *node, const char *name, int64_t absent);
double dia_real_attribute(const dia_node *node, const char *name, double absent);
const char *dia_text_attribute(const dia_node *node, const char *name, const char *absent);

/* The type and shape of an input or output of a specialised node, or NULL if it is omitted. */
static inline const dia_tensor *dia_node_input(const dia_node *node, int index) {
    return index < node->input_count && node->inputs[index] ? &node->inputs[index]->tensor : NULL;
}

static inline const dia_tensor *dia_node_output(const dia_node *node, int index) {
    return index < node->output_count && node->outputs[index] ? &node->outputs[index]->tensor : NULL;
}

/* Whether the values of an input decide the shape of an output, and whether the node reads them at all. */
static inline bool dia_decides_shape(const dia_node *node, int input) {
    return input < 32 && node->op->shape_inputs >> input & 1;
}

static inline bool dia_reads_elements(const dia_node *node, int input) {
    return !(input < 32 && node->op->unread_inputs >> input & 1);
}

static inline bool dia_is_interpreted(const dia_node *node) {
    return node->op->flags & DIA_IS_INTERPRETED && !node->is_inlined;
}

/* The same within a call, where a reference kernel finds the data. */
static inline const dia_tensor *dia_call_input(const dia_call *call, int index) {
    return dia_node_input(call->node, index) ? &call->inputs[index] : NULL;
}

static inline dia_tensor *dia_call_output(const dia_call *call, int index) {
    return dia_node_output(call->node, index) ? &call->outputs[index] : NULL;
}

/* Checks the counts of inputs and outputs. */
dia_status dia_node_verify(const dia_node *node, dia_error *error);

/* Checks the kinds of the attributes that the operator knows. Those of a specialised graph are not the file's, or have
 * passed already. */
dia_status dia_verify_attributes(const dia_node *node, dia_error *error);

/* Fills the inputs of a dia_call, and checks that those which decide a shape are constants. */
dia_status dia_describe_inputs(const dia_node *node, dia_tensor *tensors, dia_error *error);

/* Runs the shape rule, and gives the outputs their types and shapes. */
dia_status dia_node_infer(dia_node *node, dia_arena *arena, dia_error *error);

/* Runs the reference kernel, or copies through the operator's view. */
dia_status dia_run_reference(const dia_call *call);

bool dia_node_is_empty(const dia_node *node);
double dia_node_flops(const dia_node *node);

/* Puts the node's name and operator before the message. */
void dia_node_blame(const dia_node *node, dia_error *error);

#endif
