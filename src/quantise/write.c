/* A stored weight or bias gives way to a node whose output has its name. */

#include "quantise/job.h"
#include "tensor/view.h"

#include <math.h>

static float bias_scale(const dia_layer_use *use, int64_t output) {
    return dia_leader_among(use->input)->scale * *dia_scale_of(use->layer, output);
}

bool dia_has_integer_bias(const dia_layer_use *use) {
    return use->bias.data && use->layer->is_integer && !dia_is_type(use->node, "MatMul");
}

void dia_round_bias(const dia_layer_use *use, int32_t *levels) {
    for (int64_t o = 0; o < use->bias.shape[0]; o++)
        levels[o] = (int32_t)fmin(fmax(round((double)use->corrected_bias[o] / bias_scale(use, o)), -0x1p30), 0x1p30);
}

static void write_bias(dia_network *fork, const dia_layer_use *use) {
    const int64_t *count = use->bias.shape;
    if (!dia_has_integer_bias(use)) {
        dia_tensor floats = dia_tensor_dense(DIA_F32, 1, count, use->corrected_bias);
        dia_add_initialiser(fork, use->bias_name, &floats);
        return;
    }
    dia_tensor levels = dia_network_tensor(fork, DIA_I32, 1, count),
               scales = dia_network_tensor(fork, DIA_F32, 1, count);
    if (!levels.data || !scales.data)
        return;
    dia_round_bias(use, levels.data);
    for (int64_t o = 0; o < *count; o++)
        ((float *)scales.data)[o] = bias_scale(use, o);
    dia_file_node *node = DIA_ADD_NODE(fork, "DequantizeLinear", use->bias_name,
                                       dia_add_initialiser(fork, use->stored_bias_name, &levels),
                                       dia_add_initialiser(fork, NULL, &scales));
    dia_set_int_attribute(fork, node, "axis", 0);
}

/* Some engines need the zero points, though all are 0. */
static void write_levels(dia_network *fork, const dia_layer *layer) {
    const dia_tensor *w = &layer->weights;
    const int64_t *count = &w->shape[layer->axis];
    dia_tensor levels = dia_tensor_dense(DIA_I8, w->rank, w->shape, layer->levels),
               scales = dia_tensor_dense(DIA_F32, 1, count, layer->scales),
               zeros = dia_tensor_dense(DIA_I8, 1, count, DIA_NETWORK_NEW(fork, int8_t, *count));
    char *stored = dia_add_initialiser(fork, layer->stored_name, &levels);
    char *scale = dia_add_initialiser(fork, NULL, &scales), *zero = dia_add_initialiser(fork, NULL, &zeros);
    dia_set_int_attribute(fork, DIA_ADD_NODE(fork, "DequantizeLinear", layer->weight_name, stored, scale, zero), "axis",
                          layer->axis);
    for (int k = 0; k < layer->use_count; k++)
        if (layer->uses[k]->bias.data)
            write_bias(fork, layer->uses[k]);
}

static void write_halves(dia_network *fork, const dia_layer *layer) {
    dia_tensor halves = dia_network_tensor(fork, DIA_F16, layer->weights.rank, layer->weights.shape);
    if (halves.data)
        dia_convert(&halves, &layer->weights);
    char *stored = dia_add_initialiser(fork, layer->stored_name, &halves);
    dia_set_int_attribute(fork, DIA_ADD_NODE(fork, "Cast", layer->weight_name, stored), "to", DIA_F32);
}

/* `made` has the rounded form of each wire under its name, and the scale and zero point of each leader under its
 * address. */
static char *rounded(const dia_quantising *job, dia_network *fork, dia_map *made, char *name) {
    const dia_activation *leader = dia_leader_among(dia_activation_named(job, name));
    char *result = dia_map_get(made, name, strlen(name)), **grid = dia_map_get(made, &leader, sizeof(void *));
    if (result)
        return result;
    if (!grid && (grid = DIA_NETWORK_NEW(fork, char *, 2))) {
        grid[0] = dia_add_list(fork, DIA_F32, &leader->scale, DIA_SCALAR_COUNT);
        grid[1] = dia_add_list(fork, DIA_U8, &leader->zero, DIA_SCALAR_COUNT);
    }
    if (!grid)
        return NULL;
    result =
        DIA_ADD(fork, "DequantizeLinear", DIA_ADD(fork, "QuantizeLinear", name, grid[0], grid[1]), grid[0], grid[1]);
    bool is_noted = dia_map_put(made, &fork->arena, name, strlen(name), result) &&
                    dia_map_put(made, &fork->arena, &leader, sizeof(void *), grid);
    return dia_network_check(fork, is_noted ? result : NULL);
}

void dia_write_quantised(const dia_quantising *job, dia_network *fork) {
    const Onnx__GraphProto *graph = job->net.graph;
    dia_network_fork(fork, &job->net);
    dia_find_narrow_wires(job);
    dia_map made = {0};
    for (size_t n = 0; n < graph->n_node; n++)
        for (size_t i = 0; i < graph->node[n]->n_input && fork->status == DIA_OK; i++)
            if (dia_reads_narrow(job, graph->node[n], i)) {
                char *name = rounded(job, fork, &made, graph->node[n]->input[i]);
                dia_set_input(fork, fork->graph->node[n], i, name);
            }
    for (int i = 0; i < job->layer_count && fork->status == DIA_OK; i++)
        if (job->layers[i]->weight_type != DIA_F32)
            (job->layers[i]->weight_type == DIA_I8 ? write_levels : write_halves)(fork, job->layers[i]);
}
