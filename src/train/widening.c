#include "train/widening.h"

#include "ops/gradients/backward.h"

dia_value *dia_as_floats(dia_graph *graph, dia_value *value) {
    return value ? dia_cast_to(&(dia_backward){graph, value->name}, value, DIA_F32) : NULL;
}

dia_value *dia_wide_copy_of(dia_specialiser *copier, const dia_value *original) {
    dia_value *copy = dia_copy_of(copier, original);
    if (!copy || !dia_is_half(copy->tensor.dtype) || !(copy = dia_as_floats(copier->graph, copy)))
        return copy;
    dia_fold(copier->graph, copy->producer, copier->weight_cache, &original, sizeof(const dia_value *));
    return copier->copies[original->id] = copy;
}

bool dia_wide_pattern_of(dia_specialiser *copier, const dia_node *original, dia_node *pattern) {
    for (int i = 0; i < original->input_count; i++)
        dia_wide_copy_of(copier, original->inputs[i]);
    if (!dia_pattern_of(copier, original, pattern))
        return false;
    int64_t to = pattern->op == &dia_op_cast ? dia_int_attribute(pattern, "to", 0) : 0;
    if (to == DIA_F16 || to == DIA_BF16)
        dia_pattern_set(copier->graph, pattern, (dia_attribute)DIA_INT("to", DIA_F32));
    return true;
}
