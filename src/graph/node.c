#include "graph/node.h"

#include "tensor/view.h"

#include <string.h>

int64_t dia_int_attribute(const dia_node *node, const char *name, int64_t absent) {
    const dia_attribute *attribute = dia_find_attribute(node->attributes, name);
    return attribute ? attribute->integer : absent;
}

double dia_real_attribute(const dia_node *node, const char *name, double absent) {
    const dia_attribute *attribute = dia_find_attribute(node->attributes, name);
    return attribute ? attribute->real : absent;
}

const char *dia_text_attribute(const dia_node *node, const char *name, const char *absent) {
    const dia_attribute *attribute = dia_find_attribute(node->attributes, name);
    return attribute ? attribute->text : absent;
}

void dia_node_blame(const dia_node *node, dia_error *error) {
    dia_error_prefix(error, "node \"%.200s\" (%s)", node->name, node->op->name);
}

/* The kind's letter, or 0 if the operator has no such attribute. */
static int declared_kind(const dia_operator *op, const char *name) {
    size_t length = strlen(name);
    for (const char *entry = op->attributes; entry && *entry; entry += *entry == ' ') {
        size_t entry_length = strcspn(entry, " ");
        if (entry_length == length + 2 && !memcmp(entry, name, length))
            return entry[length + 1];
        entry += entry_length;
    }
    return 0;
}

dia_status dia_node_verify(const dia_node *node, dia_error *error) {
    const dia_operator *op = node->op;
    bool is_short = node->input_count < op->min_inputs;
    if (is_short || node->input_count > op->max_inputs)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected %s%d inputs, found %d",
                        op->min_inputs == op->max_inputs ? ""
                        : is_short                       ? "at least "
                                                         : "at most ",
                        is_short ? op->min_inputs : op->max_inputs, node->input_count);
    if (node->output_count < 1 || (node->output_count > op->max_outputs && !node->has_internal_outputs))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected 1 to %d outputs, found %d", op->max_outputs,
                        node->output_count);
    int required = op->max_inputs == DIA_VARIADIC && op->infer ? node->input_count : op->min_inputs;
    for (int i = 0; i < required; i++)
        if (!node->inputs[i])
            return dia_fail(error, DIA_ERROR_ARGUMENT, "input %d is required, but is omitted", i);
    return DIA_OK;
}

dia_status dia_verify_attributes(const dia_node *node, dia_error *error) {
    const dia_operator *op = node->op;
    for (const dia_attribute *attribute = node->attributes; attribute && attribute->name; attribute++) {
        int kind = declared_kind(op, attribute->name);
        if (kind && kind != (int)attribute->kind)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "attribute \"%s\" must be %s, not %s", attribute->name,
                            dia_kind_name((dia_attribute_kind)kind), dia_kind_name(attribute->kind));
    }
    return DIA_OK;
}

dia_status dia_describe_inputs(const dia_node *node, dia_tensor *tensors, dia_error *error) {
    for (int i = 0; i < node->input_count; i++) {
        tensors[i] = node->inputs[i] ? node->inputs[i]->tensor : (dia_tensor){0};
        if (node->inputs[i] && dia_decides_shape(node, i) && !tensors[i].data)
            return dia_fail(error, DIA_ERROR_UNSUPPORTED, "input \"%s\" decides a shape, but is not known in advance",
                            node->inputs[i]->name);
    }
    return DIA_OK;
}

dia_status dia_node_infer(dia_node *node, dia_arena *arena, dia_error *error) {
    if (!node->op->infer)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "the operator is not supported%s",
                        node->op->flags & DIA_IS_INTERPRETED ? " in a loss, or at another batch size than the file's"
                                                             : "");
    dia_tensor few[12];
    int count = node->input_count + node->output_count;
    dia_tensor *tensors = count <= DIA_COUNT_OF(few) ? few : DIA_NEW(arena, dia_tensor, count);
    if (!tensors)
        return dia_fail_memory(error);
    DIA_TRY(dia_describe_inputs(node, tensors, error));
    memset(tensors + node->input_count, 0, (size_t)node->output_count * sizeof *tensors);
    dia_tensor *outputs = tensors + node->input_count;
    DIA_TRY(node->op->infer(&(dia_call){node, tensors, outputs, NULL, error}));
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i])
            continue;
        node->outputs[i]->tensor = dia_tensor_dense(outputs[i].dtype, outputs[i].rank, outputs[i].shape, NULL);
        DIA_TRY(dia_tensor_check(&node->outputs[i]->tensor, error));
    }
    return DIA_OK;
}

bool dia_node_is_empty(const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && dia_tensor_count(&node->outputs[i]->tensor))
            return false;
    return true;
}

dia_status dia_run_reference(const dia_call *call) {
    const dia_node *node = call->node;
    if (!node->op->view)
        return dia_node_is_empty(node) ? DIA_OK : node->op->reference(call);
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i] || !dia_tensor_count(&call->outputs[i]))
            continue;
        dia_tensor from = call->inputs[0];
        from.data = NULL;
        int64_t start = node->op->view(node, i, &from);
        from.data = dia_address(&call->inputs[0], start);
        dia_tensor to = dia_tensor_dense(from.dtype, from.rank, from.shape, call->outputs[i].data);
        dia_convert(&to, &from);
    }
    return DIA_OK;
}

double dia_node_flops(const dia_node *node) {
    double fused = node->fusion ? node->fusion->flops : 0;
    if (node->op->flops)
        return fused + node->op->flops(node);
    bool computes = !node->op->view && !(node->op->flags & DIA_ONLY_MOVES) && node->outputs[0];
    return fused + (computes ? (double)dia_tensor_count(&node->outputs[0]->tensor) : 0);
}
