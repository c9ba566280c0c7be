/* Functions of one float that need no vector kernel. A line here and one in ops.h add another. */

#include "ops/formulas.h"

#include "ops/elementwise.h"
#include "ops/gradients/backward.h"

#include <math.h>

static dia_value *one_minus_square(dia_backward *b, dia_value *x) {
    return dia_times(b, dia_minus(b, dia_number(b, x, 1), x), dia_shifted(b, x, 1));
}

#define OF(op, u) DIA_BUILD(b, op, NULL, u)

/* The descriptor, its name, y from x, and the gradient of x from the values x, y and dy. */
#define EACH_FORMULA(X)                                                                                                \
    X(acos, "Acos", acos(x), dia_over(b, OF(neg, dy), OF(sqrt, one_minus_square(b, x))))                               \
    X(acosh, "Acosh", x < 1 ? NAN : acosh(x), dia_over(b, dy, OF(sinh, y)))                                            \
    X(asin, "Asin", asin(x), dia_over(b, dy, OF(sqrt, one_minus_square(b, x))))                                        \
    X(asinh, "Asinh", asinh(x), dia_over(b, dy, OF(cosh, y)))                                                          \
    X(atanh, "Atanh", atanh(x), dia_over(b, dy, one_minus_square(b, x)))                                               \
    X(cosh, "Cosh", cosh(x), dia_times(b, dy, OF(sinh, x)))                                                            \
    X(sinh, "Sinh", sinh(x), dia_times(b, dy, OF(cosh, x)))                                                            \
    X(tan, "Tan", tan(x), dia_times(b, dy, dia_shifted(b, dia_times(b, y, y), 1)))

#define FUNCTIONS(op, name, formula, gradient)                                                                         \
    static double op##_wide(double x) {                                                                                \
        return formula;                                                                                                \
    }                                                                                                                  \
    static void op##_loop(float *results, const float *arguments, int64_t count) {                                     \
        for (int64_t i = 0; i < count; i++)                                                                            \
            results[i] = (float)op##_wide(arguments[i]);                                                               \
    }                                                                                                                  \
    static dia_value *op##_gradient(dia_backward *b, int input) {                                                      \
        __attribute__((unused)) dia_value *x = b->x[input], *y = b->y, *dy = b->dy;                                    \
        return gradient;                                                                                               \
    }
EACH_FORMULA(FUNCTIONS)

#define VARIANT(op, ...) op##_variant,
enum { EACH_FORMULA(VARIANT) };

#define ENTRY(op, ...) {op##_wide, op##_loop},
static const struct {
    double (*wide)(double x);
    dia_float_loop *loop;
} FORMULAS[] = {EACH_FORMULA(ENTRY)};

static dia_status reference(const dia_call *call) {
    for (int64_t i = 0, count = dia_tensor_count(call->inputs); i < count; i++)
        dia_set_real(call->outputs, i, FORMULAS[call->node->op->variant].wide(dia_get_real(call->inputs, i)));
    return DIA_OK;
}

dia_float_loop *dia_formula_loop(const dia_operator *op) {
    return op->reference == reference ? FORMULAS[op->variant].loop : NULL;
}

#define DESCRIPTOR(op, name, ...)                                                                                      \
    const dia_operator dia_op_##op = {name,                                                                            \
                                      1,                                                                               \
                                      1,                                                                               \
                                      1,                                                                               \
                                      "",                                                                              \
                                      .variant = op##_variant,                                                         \
                                      .infer = dia_infer_floats,                                                       \
                                      .reference = reference,                                                          \
                                      .gradient = DIA_IF_TRAINING(op##_gradient),                                      \
                                      .axes = dia_broadcast_axes};
EACH_FORMULA(DESCRIPTOR)
