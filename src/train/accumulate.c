/* The parts of a batch add up their gradients in place, so a split batch needs no second copy of them. */

#include "ops/update.h"
#include "train/plan.h"

void dia_add_earlier_gradients(const dia_trainer *trainer, dia_train_plan *plan) {
    for (int i = 0; i < trainer->variable_count; i++)
        if (plan->variables[i].gradient != DIA_NO_PORT) {
            dia_tensor floats = dia_floats_like(trainer, i, NULL);
            plan->variables[i].earlier = plan->graph->input_count;
            dia_graph_input(plan->graph, trainer->model->variables[i].name, &floats);
        }
}

static void carry_results(const dia_trainer *trainer, dia_train_plan *plan, const dia_node *producer) {
    dia_graph *graph = plan->graph;
    for (int i = 0; i < trainer->variable_count && graph->status == DIA_OK; i++) {
        const dia_variable_ports *ports = &plan->variables[i];
        dia_value **gradient =
            ports->earlier == DIA_NO_PORT ? NULL : &graph->outputs[ports->gradient - graph->input_count];
        if (gradient && (*gradient)->producer == producer)
            *gradient = dia_add_in_place(graph, graph->inputs[ports->earlier], *gradient);
    }
}

void dia_carry_gradients(const dia_trainer *trainer, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    nodes = dia_graph_check(graph, dia_arena_copy(&graph->arena, nodes, (size_t)count, sizeof(dia_node *)));
    for (int n = 0; nodes && n < count; n++) {
        dia_graph_keep(graph, nodes[n]);
        carry_results(trainer, plan, nodes[n]);
    }
    carry_results(trainer, plan, NULL);
    dia_graph_tidy(graph);
}
