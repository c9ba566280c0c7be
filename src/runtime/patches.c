#include "runtime/patches.h"

#include "base/integers.h"
#include "graph/traits.h"
#include "runtime/roles.h"

#include <math.h>
#include <string.h>

static const dia_tensor *first_kernel(const dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++)
        if (dia_is_convolution(graph->nodes[n]) && dia_node_input(graph->nodes[n], 1)) {
            const dia_value *weight = dia_variable_behind(graph->nodes[n]->inputs[1]);
            return weight ? &weight->tensor : NULL;
        }
    return NULL;
}

bool dia_find_patched_picture(const dia_model *model, int64_t *channels, int64_t *side) {
    const dia_graph *graph = model->graph;
    const dia_tensor *kernel = first_kernel(graph);
    for (int i = 0; kernel && kernel->rank == 4 && i < graph->variable_count; i++) {
        const dia_tensor *table = &graph->variables[i]->tensor;
        bool is_table =
            table->rank == 3 ? table->shape[0] == 1 : table->rank == 2 && strstr(graph->variables[i]->name, "pos");
        if (!is_table || table->shape[table->rank - 1] != kernel->shape[0] || table->shape[table->rank - 2] < 4)
            continue;
        /* Rounding down drops the class tokens. */
        *side = dia_saturating_mul((int64_t)sqrt((double)table->shape[table->rank - 2]), kernel->shape[3]);
        *channels = kernel->shape[1];
        return *side > 0 && *side <= INT16_MAX;
    }
    return false;
}
