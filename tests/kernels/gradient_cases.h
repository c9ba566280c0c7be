#ifndef DIA_TESTS_KERNELS_GRADIENT_CASES_H
#define DIA_TESTS_KERNELS_GRADIENT_CASES_H

/* How the cases of gradients are written. See differences.h. */

#include "differences.h"

static dia_graph *g;
static dia_dtype dtype;

/* Builds and checks the graph of an expression in f64, and again in f32. */
#define CASE_WITH(is_tuned, text, ...)                                                                                 \
    for (int is_narrow = 0; is_narrow < 2; is_narrow++) {                                                              \
        dtype = is_narrow ? DIA_F32 : DIA_F64;                                                                         \
        g = begin_graph("line %d, %s: %.200s", __LINE__, dia_dtype_name(dtype), text);                                 \
        dia_graph_output(g, __VA_ARGS__);                                                                              \
        check_gradients(g, dtype, &(expectation){2e-5, .may_use_reference = !(is_tuned)});                             \
    }
#define PLAIN_CASE(...) CASE_WITH(false, #__VA_ARGS__, __VA_ARGS__)
#define CASE(...) CASE_WITH(true, #__VA_ARGS__, __VA_ARGS__) /* no step may run a reference kernel */

#define X(...) random_input(g, dtype, SHAPE(__VA_ARGS__))
#define FIXED(...) random_constant(g, dtype, SHAPE(__VA_ARGS__))
#define OP(op, ...) NODE(g, op, NULL, __VA_ARGS__)
#define WITH(op, attributes, ...) NODE(g, op, DIA_ATTRIBUTES attributes, __VA_ARGS__)
#define LIST(name, ...) DIA_INTS(name, ((const int64_t[]){__VA_ARGS__}), LIST_LENGTH(int64_t, __VA_ARGS__))

/* Moves the elements of an input or a constant from [-1, 1) to [low, high). */
static inline dia_value *within(double low, double high, dia_value *value) {
    const dia_tensor *elements = elements_of(g, value);
    for (int64_t i = 0; i < dia_tensor_count(elements); i++)
        dia_set_real(elements, i, low + (dia_get_real(elements, i) + 1) / 2 * (high - low));
    return value;
}

static inline dia_value *positive(dia_value *value) {
    return within(0.5, 2, value);
}

static inline dia_value *number(double value) {
    return dia_graph_scalar(g, dtype, value);
}

/* Makes outputs of the graph of those outputs of a new node whose bits are set. Returns the last of them instead. */
static inline dia_value *outputs_of(unsigned chosen, dia_node pattern) {
    pattern.name = pattern.op->name;
    pattern.attributes = pattern.attributes ? dia_copy_attributes(&g->arena, pattern.attributes) : NULL;
    const dia_node *node = dia_graph_add(g, &pattern);
    for (int i = 0; node && chosen >> i; i++) {
        if (chosen >> i == 1)
            return node->outputs[i];
        if (chosen >> i & 1)
            dia_graph_output(g, node->outputs[i]);
    }
    return NULL;
}

#define OUTPUTS(chosen, count, op, attributes, ...)                                                                    \
    outputs_of(chosen, (dia_node){&dia_op_##op, NULL, DIA_ATTRIBUTES attributes,                                       \
                                  LIST_LENGTH(dia_value *, __VA_ARGS__), count, (dia_value *[]){__VA_ARGS__}})

static inline dia_value *indices(int64_t size, int rank, const int64_t *shape) {
    dia_value *value = random_input(g, DIA_I64, rank, shape);
    for (int64_t i = 0; i < dia_tensor_count(&value->tensor); i++)
        dia_set_int(elements_of(g, value), i, random_int(-size, size - 1));
    return value;
}

/* The cases that lie in other files. */
void check_recurrent_gradients(void);
void check_defined_gradients(void);

#endif
