/* Each task takes one band of one sample through a small program of its own, in the thread's workspace. */

#include "passes/bands/bands.h"

#include "base/memory.h"
#include "cpu/conv/rolling.h"
#include "cpu/lower/conv.h"
#include "cpu/lower/lowerings.h"
#include "cpu/lowering_state.h"

#include <inttypes.h>

typedef struct port {
    int64_t sample_step, row_step; /* in bytes */
} port;

typedef struct plan {
    const dia_bands *bands;
    const dia_cpu_program *programs[DIA_MAX_BAND_KINDS];
    port ports[DIA_MAX_BAND_INPUTS + 1];
    int64_t workspace_bytes;
} plan;

static dia_status run(const dia_cpu_task *task) {
    const plan *p = task->params;
    const dia_bands *bands = p->bands;
    int inputs = bands->node.input_count;
    int64_t sample = task->index / bands->count, band = task->index % bands->count;
    void *data[DIA_MAX_BAND_INPUTS + 1];
    for (int i = 0; i <= inputs; i++) {
        int64_t row = i < inputs ? bands->first_rows[band * inputs + i] : band * bands->rows;
        data[i] = (char *)task->data[i] + sample * p->ports[i].sample_step + row * p->ports[i].row_step;
    }
    char *workspace = (char *)task->data[inputs + 1] + task->worker * p->workspace_bytes;
    return dia_cpu_run(p->programs[bands->kinds[band]], &(dia_job){workspace, data, data + inputs}, task->error);
}

/* As a value, unlike scratch, they take memory that is free at this step. They count as no traffic. */
static dia_cpu_view workspaces(dia_lowering *lowering, const plan *p) {
    int64_t bytes = dia_min(p->workspace_bytes * dia_lowering_threads(lowering), DIA_MAX_BYTES);
    dia_tensor all = dia_tensor_dense(DIA_U8, 1, &bytes, NULL);
    dia_cpu_view view = dia_lower_temporary(lowering, &all, NULL);
    view.tensor.shape[0] = 0;
    return view;
}

static void lower_rolling(dia_lowering *lowering, const dia_bands *bands) {
    dia_conv_problem *problems = dia_lower_draft(lowering, bands->layer_count, sizeof *problems);
    if (!problems)
        return;
    dia_cpu_view value = dia_lower_input(lowering, bands->layers[0]->inputs[0]);
    for (int i = 0; i < bands->layer_count; i++) {
        const dia_node *layer = lowering->node = bands->layers[i];
        lowering->is_fusion_taken = false;
        problems[i] = dia_conv_problem_of(lowering, layer, &value);
        dia_gather_conv_chain(lowering, layer, &problems[i]);
        const int *order = dia_channels_last(value.tensor.rank);
        value = (dia_cpu_view){*dia_node_output(layer, 0)};
        dia_make_dense(&value.tensor, order);
        if (i == bands->layer_count - 1)
            value = dia_lower_output(lowering, layer->outputs[0], order);
        problems[i].y = dia_grouped_view(&value, problems[i].groups);
    }
    lowering->node = &bands->node;
    problems[0].x = dia_with_channels_last(lowering, &problems[0].x);
    dia_lower_rolling(lowering, problems, bands->layer_count, bands->rows);
}

bool dia_lower_bands(dia_lowering *lowering, const dia_node *node) {
    const dia_bands *bands = dia_bands_of(node);
    if (bands->layers) {
        lower_rolling(lowering, bands);
        return true;
    }
    dia_graph *graph = lowering->graph;
    int inputs = node->input_count;
    dia_cpu_view views[DIA_MAX_BAND_INPUTS + 2];
    dia_tensor strides[DIA_MAX_BAND_INPUTS];
    for (int i = 0; i < inputs; i++) {
        views[i] = dia_lower_input(lowering, node->inputs[i]);
        strides[i] = views[i].tensor;
    }
    dia_cpu_target target = lowering->target;
    target.pool = NULL;
    target.inputs = strides;
    target.early_outputs = 0;
    target.whole = lowering;
    plan p = {bands};
    for (int kind = 0; kind < bands->kind_count; kind++) {
        dia_graph_lend(graph, bands->graphs[kind]);
        p.programs[kind] = dia_cpu_compile(bands->graphs[kind], &target);
        dia_graph_take_back(graph, bands->graphs[kind]);
        if (graph->status != DIA_OK)
            return true;
        p.workspace_bytes =
            dia_max(p.workspace_bytes, dia_round_up((int64_t)p.programs[kind]->workspace_bytes, DIA_ALIGNMENT));
    }
    views[inputs] = dia_lower_input(lowering, node->outputs[0]);
    const dia_tensor *y = &views[inputs].tensor;
    for (int i = 0; i <= inputs; i++) {
        const dia_tensor *own = &views[i].tensor;
        int axis = DIA_ROW_AXIS + own->rank - y->rank;
        int64_t size = (int64_t)dia_dtype_size(own->dtype);
        p.ports[i] = (port){own->rank == y->rank && own->shape[0] > 1 ? own->strides[0] * size : 0,
                            axis < 0 ? 0 : own->strides[axis] * size};
    }
    views[inputs + 1] = workspaces(lowering, &p);
    const char *kernel = dia_graph_check(graph, dia_arena_format(&graph->arena, "bands of %" PRId64, bands->rows));
    dia_lower_step(lowering,
                   &(dia_step_request){kernel, run, &p, sizeof p, views, inputs, 2, y->shape[0] * bands->count});
    return true;
}
