#include "gl/lower/lowerings.h"
#include "gl/work.h"
#include "ops/ops.h"

#include <float.h>

void dia_gl_lower_elementwise(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view first = dia_gl_node_input(lowering, 0);
    dia_gl_work work;
    dia_gl_take_fusion(lowering, &work, &first);
    dia_gl_view y = dia_gl_draw_work(lowering, &work, dia_node_output(node, 0), false);
    dia_gl_set_output(lowering, 0, &y);
}

/* Sum, Mean, Min and Max. Each draw takes as many inputs as a chain holds. */
void dia_gl_lower_fold(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view y = dia_gl_node_input(lowering, 0);
    for (int next = 1, count = node->input_count + (node->op == &dia_op_mean); next < count;) {
        dia_gl_work work;
        dia_gl_start_work(&work, &y);
        for (; next < count && work.chain.operand_count < DIA_MAX_OPERANDS; next++) {
            bool divides = next == node->input_count;
            dia_gl_view operand = divides ? dia_gl_scalar(lowering, next) : dia_gl_node_input(lowering, next);
            dia_gl_then(&work, divides ? DIA_FN_DIV : (dia_function)node->op->variant, &operand);
        }
        y = dia_gl_draw_work(lowering, &work, dia_node_output(node, 0), false);
    }
    dia_gl_set_output(lowering, 0, &y);
}

/* With bounds that only the run knows. The others are links of a chain. */
void dia_gl_lower_clip(dia_gl_lowering *lowering, const dia_node *node) {
    dia_gl_view y = dia_gl_node_input(lowering, 0);
    dia_gl_work work;
    dia_gl_start_work(&work, &y);
    for (int i = 1; i <= 2; i++) {
        dia_gl_view bound = dia_node_input(node, i) ? dia_gl_node_input(lowering, i)
                                                    : dia_gl_scalar(lowering, i == 1 ? -FLT_MAX : FLT_MAX);
        bound.tensor.rank = 0;
        dia_gl_then(&work, i == 1 ? DIA_FN_MAX : DIA_FN_MIN, &bound);
    }
    y = dia_gl_draw_work(lowering, &work, dia_node_output(node, 0), false);
    dia_gl_set_output(lowering, 0, &y);
}
