#include "train/samples.h"

#include "ops/ops.h"
#include "passes/passes.h"

/* DIA_FREE where the file does not say. */
static int64_t declared_rows(const dia_trainer *trainer, int input) {
    const dia_tensor_info *info = &trainer->model->inputs[input];
    return info->rank > 0 ? info->shape[0] : DIA_FREE;
}

int64_t dia_joined_runs(const dia_trainer *trainer, const dia_tensor *inputs) {
    for (int i = 1; i < trainer->model->graph->input_count && inputs->rank; i++) {
        int64_t declared = declared_rows(trainer, i), rows = inputs[i].rank ? inputs[i].shape[0] : 0;
        if (declared > 0 && rows > declared && rows % declared == 0 && rows != inputs->shape[0] &&
            inputs->shape[0] > 0 && inputs->shape[0] % (rows / declared) == 0)
            return rows / declared;
    }
    return 1;
}

int64_t dia_group_size(const dia_trainer *trainer, const dia_tensor *inputs) {
    int64_t runs = dia_joined_runs(trainer, inputs);
    if (runs > 1)
        return inputs->shape[0] / runs;
    return trainer->model->graph->input_count ? dia_max(declared_rows(trainer, 0), 1) : 1;
}

static bool is_input(const dia_trainer *trainer, int index) {
    return index < trainer->model->graph->input_count;
}

bool dia_has_samples(const dia_trainer *trainer, const dia_tensor *inputs, int index) {
    if (!inputs[index].dtype || !inputs[index].rank || !inputs->rank)
        return false;
    int64_t runs = dia_joined_runs(trainer, inputs), rows = inputs[index].shape[0];
    if (runs > 1 ? rows % runs != 0 : rows != inputs->shape[0])
        return false;
    if (!is_input(trainer, index))
        return index >= dia_first_target(trainer);
    int64_t declared = declared_rows(trainer, index);
    return declared == DIA_FREE || declared == (runs > 1 ? rows / runs : dia_group_size(trainer, inputs));
}

bool dia_can_take_apart(const dia_trainer *trainer, const dia_tensor *inputs) {
    const dia_graph *source = trainer->model->graph;
    bool can = source->input_count && dia_has_samples(trainer, inputs, 0) && inputs->shape[0] > 0;
    for (int i = 0; can && i < source->input_count; i++)
        can = dia_has_samples(trainer, inputs, i) || !inputs[i].dtype || !inputs[i].rank || inputs[i].shape[0] == 1 ||
              inputs[i].shape[0] == declared_rows(trainer, i) || trainer->model->input_decides[i];
    for (int i = dia_first_target(trainer); can && i < dia_first_target(trainer) + source->output_count; i++)
        can = dia_has_samples(trainer, inputs, i) || !inputs[i].dtype;
    return can;
}

void dia_take_samples(const dia_trainer *trainer, const dia_tensor *inputs, int64_t start, int64_t count,
                      dia_tensor *part) {
    for (int i = 0; i < dia_first_target(trainer) + trainer->model->graph->output_count; i++) {
        part[i] = is_input(trainer, i) || i >= dia_first_target(trainer) ? inputs[i] : (dia_tensor){0};
        if (!dia_has_samples(trainer, inputs, i))
            continue;
        part[i].shape[0] = count;
        if (part[i].data && dia_tensor_count(&part[i]))
            part[i].data = (char *)part[i].data + start * part[i].strides[0] * (int64_t)dia_dtype_size(part[i].dtype);
    }
}

static dia_value *folded(dia_graph *graph, dia_value *value) {
    if (value && value->producer)
        dia_fold(graph, value->producer, NULL, NULL, 0);
    return value;
}

dia_value *dia_rows_of(dia_graph *graph, dia_value *value, int64_t start, int64_t count) {
    if (!value || (!start && count == value->tensor.shape[0]))
        return value;
    if (start + count <= value->tensor.shape[0])
        return folded(graph, DIA_EMIT(graph, &dia_op_slice, value->name, NULL, value, dia_graph_ints(graph, &start, 1),
                                      dia_graph_ints(graph, &(int64_t){start + count}, 1)));
    int64_t *rows = dia_graph_check(graph, DIA_NEW(&graph->arena, int64_t, count));
    for (int64_t i = 0; rows && i < count; i++)
        rows[i] = dia_min(start + i, value->tensor.shape[0] - 1);
    return rows ? folded(graph, DIA_EMIT(graph, &dia_op_gather, value->name, NULL, value,
                                         dia_graph_ints(graph, rows, (int)count)))
                : NULL;
}

dia_value *dia_join_rows(dia_graph *graph, dia_value *const *values, int count) {
    if (graph->status != DIA_OK || count == 1)
        return graph->status == DIA_OK ? values[0] : NULL;
    return dia_graph_emit(graph, &dia_op_concat, values[0]->name, DIA_ATTRIBUTES(DIA_INT("axis", 0)), values, count);
}
