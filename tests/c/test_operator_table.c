/* The manual's table of operators is what the code says. Given a path, this writes the page there instead. */

#include "cpu/lower/lowerings.h"
#include "gl/lower/lowerings.h"
#include "gpu/program.h"
#include "ops/gradients/reasons.h"
#include "ops/ops.h"
#include "testing.h"

#include <stdio.h>

#define ADDRESS_OF(name) &dia_op_##name,
static const dia_operator *const OPERATORS[] = {DIA_EACH_OPERATOR(ADDRESS_OF)};

static const char HEAD[] =
    "# Operators\n\n"
    "`build/test_operator_table docs/operators.md` writes this page from the code.\n\n"
    "Each operator runs at every version, on a plain kernel. Compress, Constant, QLinearConv, QLinearMatMul, Scan and\n"
    "SequenceMap are read too, as are\n"
    "[old operators](onnx.md#old-operator-versions) and [those of ONNX Runtime](onnx.md#files-from-onnx-runtime).\n"
    "`diabolo inspect MODEL --steps` shows which kernel each node gets. Products of\n"
    "[quantised](quantisation.md#how-quantised-files-run) values, ConvInteger and MatMulInteger too, become tuned "
    "ones.\n\n"
    "- **CPU**: *tuned* has a vector kernel for float32, *fused* also joins the node before it, a *view* moves no "
    "data,\n"
    "  and *planned* is computed once, with the plan. A *defined* operator is replaced by others, and has their "
    "kernels,\n"
    "  shaders and gradients. An *interpreted* one runs between [stages](architecture.md#stages).\n"
    "- **gpu**, **gl**: it has a shader on that back end, within [these limits](gpu.md).\n"
    "- **Gradient**: training passes through it, to each float input that does not decide a shape, or else why not.\n"
    "  The ratio of Dropout and the regions of RoiAlign and MaxRoiPool get none, as in PyTorch. *Unrolled* is "
    "explained\n"
    "  under [branches and loops](training-from-code.md#branches-and-loops), and *straight through* under\n"
    "  [quantisation](quantisation.md).\n\n"
    "| Operator | CPU | gpu | gl | Gradient |\n|---|---|---|---|---|\n";

static const char *cpu_path(const dia_operator *op) {
    bool inputs_only_shape = op->max_inputs < 8 && op->shape_inputs == (1U << op->max_inputs) - 1;
    if (op->flags & DIA_IS_INTERPRETED || op->define)
        return op->define ? "defined" : "interpreted";
    if ((op->unread_inputs & 1 || inputs_only_shape) && !(op->flags & DIA_IS_RANDOM))
        return "planned";
    if (op->link || op->view)
        return op->link ? "fused" : "view";
    return dia_find_lowering(op) ? "tuned" : "plain";
}

/* NULL if the operator has neither a gradient nor a reason to lack one. */
static const char *gradient_of(const dia_operator *op) {
    static char text[100];
    if (dia_why_no_gradient(op))
        return snprintf(text, sizeof text, "no: %s", dia_why_no_gradient(op)) > 0 ? text : NULL;
    if (op == &dia_op_quantize_linear || op == &dia_op_dequantize_linear)
        return "straight through";
    if (op->flags & DIA_IS_INTERPRETED)
        return op == &dia_op_if ? "yes, by the branch taken" : "unrolled";
    return op->gradient || op->define ? "yes" : NULL;
}

static void write_page(FILE *page) {
    fputs(HEAD, page);
    for (size_t i = 0; i < sizeof OPERATORS / sizeof(void *); i++) {
        /* Planning turns the one into the other. */
        const dia_operator *op = OPERATORS[i] == &dia_op_cast_like ? &dia_op_cast : OPERATORS[i];
        fprintf(page, "| %s | %s | %s | %s | %s |\n", OPERATORS[i]->name, cpu_path(op),
                op->link || dia_gpu_has_lowering(op) ? "yes" : "", op->link || dia_gl_has_lowering(op) ? "yes" : "",
                gradient_of(op) ? gradient_of(op) : "");
    }
}

static void each_operator_has_a_gradient_or_a_reason(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof OPERATORS / sizeof(void *); i++) {
        const dia_operator *op = OPERATORS[i] == &dia_op_cast_like ? &dia_op_cast : OPERATORS[i];
        if (!gradient_of(op))
            fail_msg("%s has no gradient, and ops/gradients/reasons.c does not say why", op->name);
        if (op->gradient && dia_why_no_gradient(op) && !(op->flags & DIA_STOPS_GRADIENT))
            fail_msg("%s has a gradient, and also a reason to lack one", op->name);
    }
}

static void the_page_is_current(void **state) {
    (void)state;
    static char found[1 << 14], expected[sizeof found];
    FILE *page = fopen(SOURCE_DIR "/docs/operators.md", "r"), *fresh = fmemopen(expected, sizeof expected - 1, "w");
    assert_true(page && fresh && fread(found, 1, sizeof found - 1, page) > 0);
    write_page(fresh);
    assert_true(fclose(page) == 0 && fclose(fresh) == 0);
    assert_string_equal(found, expected);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_is_current),
                                       cmocka_unit_test(each_operator_has_a_gradient_or_a_reason)};
    if (argc < 2)
        return cmocka_run_group_tests(tests, NULL, NULL);
    FILE *page = fopen(argv[1], "w");
    if (page)
        write_page(page);
    return !page || fclose(page) != 0;
}
