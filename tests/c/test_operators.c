/* Corners of the reference kernels that ONNX's backend suite does not reach. */

#include "graph/node.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "testing.h"

#include <string.h>

typedef struct list {
    int count;
    int64_t items[12];
} list;

/* Inputs are lists. The first has type `dtype`, and so have the others unless they decide a shape. */
typedef struct corner {
    const dia_operator *op;
    dia_dtype dtype;
    list inputs[5], expected;
    const char *error;
    dia_attribute attributes[2];
} corner;

#define L(...)                                                                                                         \
    {                                                                                                                  \
        (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {                                                   \
            __VA_ARGS__                                                                                                \
        }                                                                                                              \
    }
#define BIG ((INT64_C(1) << 53) + 1)

/* clang-format off */
static const corner CORNERS[] = {
    {&dia_op_add, DIA_I64, {L(BIG, INT64_MAX), L(2, 1)}, L(BIG + 2, INT64_MIN)},
    {&dia_op_div, DIA_I64, {L(-7, BIG, INT64_MIN), L(2, 1, -1)}, L(-3, BIG, INT64_MIN)},
    {&dia_op_div, DIA_U64, {L(-1), L(2)}, L(INT64_MAX)},
    {&dia_op_div, DIA_I32, {L(1), L(0)}, .error = "holds a zero"},
    {&dia_op_mod, DIA_I64, {L(-7, 7, INT64_MIN), L(3, -3, -1)}, L(2, -2, 0)},
    {&dia_op_mod, DIA_I8, {L(1), L(0)}, .error = "holds a zero"},
    {&dia_op_pow, DIA_I64, {L(3, 2, -1, 0), L(39, -1, -3, 0)}, L(4052555153018976267, 0, -1, 1)},
    {&dia_op_max, DIA_U64, {L(-1, 1), L(1, 2)}, L(-1, 2)},
    {&dia_op_less, DIA_I64, {L(BIG - 1, BIG), L(BIG)}, L(1, 0)},
    {&dia_op_clip, DIA_I64, {L(0, INT64_MAX), L(BIG), L(BIG + 2)}, L(BIG, BIG + 2)},
    {&dia_op_add, DIA_F32, {L(1, 2), L(1, 2, 3)}, .error = "has shape [3], which does not broadcast with [2]"},
    {&dia_op_range, DIA_I64, {L(INT64_MIN), L(INT64_MAX), L(INT64_MAX)}, L(INT64_MIN, -1, INT64_MAX - 1)},
    {&dia_op_range, DIA_I64, {L(1), L(1), L(0)}, .error = "has no end"},
    {&dia_op_slice, DIA_I64, {L(1, 2, 3), L(INT64_MAX), L(INT64_MIN), L(0), L(-1)}, L(3, 2, 1)},
    {&dia_op_slice, DIA_I64, {L(1, 2, 3), L(-1), L(INT64_MIN), L(-1), L(INT64_MIN)}, L(3)},
    {&dia_op_reshape, DIA_F32, {L(1, 2, 3), L(-1, 2)}, .error = "of shape [3] cannot take shape [-1, 2]"},
    {&dia_op_pad, DIA_F32, {L(1, 2, 3), L(5, 1)}, L(2, 1, 2, 3, 2, 1, 2, 3, 2), NULL, {DIA_TEXT("mode", "reflect")}},
    {&dia_op_pad, DIA_F32, {L(1, 2, 3), L(-1, 3)}, L(2, 3, 2, 3, 2), NULL, {DIA_TEXT("mode", "wrap")}},
    {&dia_op_pad, DIA_F32, {L(1, 2, 3), L(INT64_MAX, 1)}, .error = "out of range"},
};
/* clang-format on */

static dia_status run(dia_graph *graph, const corner *c, list *found, dia_error *error) {
    dia_value *values[5];
    dia_tensor inputs[5];
    int count = 0;
    for (; count < 5 && c->inputs[count].count; count++) {
        const dia_tensor *items = &dia_graph_ints(graph, c->inputs[count].items, c->inputs[count].count)->tensor;
        values[count] = dia_graph_constant(graph, c->op->shape_inputs >> count & 1 ? DIA_I64 : c->dtype, items);
        inputs[count] = values[count]->tensor;
    }
    const dia_value *result = dia_graph_emit(graph, c->op, "y", c->attributes, values, count);
    DIA_TRY(dia_graph_status(graph, error));
    dia_tensor output = result->tensor;
    output.data = dia_arena_buffer(&graph->arena, dia_tensor_bytes(&output));
    DIA_TRY(dia_run_reference(&(dia_call){result->producer, inputs, &output, NULL, error}));
    assert_int_equal(dia_tensor_count(&output), c->expected.count);
    for (int i = 0; i < c->expected.count; i++)
        found->items[i] = dia_get_int(&output, i);
    return DIA_OK;
}

static void corners_give_exact_values_or_clear_errors(void **state) {
    (void)state;
    for (const corner *c = CORNERS; c < CORNERS + sizeof CORNERS / sizeof *CORNERS; c++) {
        dia_graph *graph = dia_graph_new(NULL, NULL);
        graph->is_specialised = true;
        list found = {0};
        dia_error error = {0};
        dia_status status = run(graph, c, &found, &error);
        dia_graph_free(graph);
        bool is_right = c->error ? status != DIA_OK && strstr(error.message, c->error)
                                 : status == DIA_OK && !memcmp(found.items, c->expected.items, sizeof found.items);
        if (!is_right)
            fail_msg("corner %d (%s) is wrong: %s", (int)(c - CORNERS), c->op->name, error.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(corners_give_exact_values_or_clear_errors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
