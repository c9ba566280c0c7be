#include "common/steps.h"

#include "common/shapes.h"

double total_flops(const dia_session *session) {
    double flops = 0;
    for (size_t i = 0; i < dia_session_step_count(session); i++)
        flops += dia_session_step(session, i)->flops;
    return flops;
}

void add_step_cells(table *rows, const dia_step_info *step) {
    table_add(rows, "%s%s%s", step->op, *step->fused ? "+" : "", step->fused);
    if (step->reason)
        table_add(rows, "%s: %s (%s)", step->backend, step->kernel, step->reason);
    else
        table_add(rows, "%s: %s", step->backend, step->kernel);
    table_add(rows, "%s", shape_of(&step->output).text);
    table_add(rows, "%s", step->name);
}
