#include "ops/softmax.h"
#include "cpu/axis_lines.h"
#include "cpu/lower/lowerings.h"
#include "ops/lines.h"

bool dia_lower_softmax(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_input(node, 0)->dtype != DIA_F32)
        return false;
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_output_like(lowering, node->outputs[0], &x);
    dia_line_work work = {"softmax",
                          dia_lowering_kernels(lowering)->softmax_lines,
                          {.takes_log = dia_takes_log(node)},
                          1.5,
                          dia_axis_attribute(node, -1)};
    dia_lower_lines(lowering, &work, &y, &x);
    return true;
}
