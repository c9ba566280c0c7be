#include "ops/batch_norm.h"
#include "ops/dropout.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "train/network.h"

/* Stored statistics that nothing reads are left out, so that a tape does not hold on to them. */
static void set_norm_mode(const dia_network_builder *b, dia_node *pattern, bool uses_batch) {
    dia_graph *graph = b->graph;
    /* One rank looks for a NaN alone. */
    bool is_synchronised =
        uses_batch && b->trainer->ranks && !b->trainer->local_statistics && !b->plan->request.is_probed;
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("synchronised", is_synchronised));
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("training_mode", uses_batch));
    while (pattern->output_count > 1 &&
           !(pattern->outputs[pattern->output_count - 1] && pattern->outputs[pattern->output_count - 1]->uses))
        pattern->output_count--;
    for (int i = DIA_BN_MEAN; uses_batch && pattern->output_count == 1 && i <= DIA_BN_VAR; i++) {
        const dia_tensor *stored = &pattern->inputs[i]->tensor;
        dia_tensor zeros = dia_zeros_like(stored);
        const char *name = pattern->inputs[i]->name;
        if ((pattern->inputs[i] = dia_graph_constant(graph, stored->dtype, &zeros)))
            pattern->inputs[i]->name = name;
    }
}

/* One value has no variance, and normalising it with itself would wipe out the signal. A rank that has one value of
 * several still measures it, for the statistics of the whole batch. The layers of a module keep their own rule, and
 * so do the steps of a run that began with a checkpoint of version 1. */
static unsigned switches_for_batch(const dia_network_builder *b, const dia_node *pattern, unsigned switches) {
    const dia_trainer *trainer = b->trainer;
    const dia_tensor *x = dia_node_input(pattern, DIA_BN_X), *mean = dia_node_input(pattern, DIA_BN_MEAN);
    bool keeps_rule =
        trainer->model->shared || (trainer->version == 1 && b->plan->request.purpose != DIA_FOR_OBSERVATION);
    if (keeps_rule || !x || !mean || dia_tensor_count(x) != dia_tensor_count(mean))
        return switches;
    if (!trainer->ranks || b->plan->request.is_whole_batch)
        return 0;
    return trainer->local_statistics ? switches & DIA_SWITCH_UPDATE : switches;
}

dia_node *dia_add_norm(dia_network_builder *b, const dia_node *original, dia_node *pattern) {
    dia_graph *graph = b->graph;
    dia_purpose purpose = b->plan->request.purpose;
    unsigned switches = purpose == DIA_FOR_EVALUATION || b->plan->request.is_part
                            ? 0
                            : switches_for_batch(b, pattern, b->trainer->norms[b->next_norm].switches);
    dia_norm_ports *ports = &b->plan->norms[b->next_norm++];
    *ports = (dia_norm_ports){DIA_NO_PORT, DIA_NO_PORT};
    set_norm_mode(b, pattern, switches & DIA_SWITCH_USE_BATCH);
    dia_node *node = dia_add_copy(&b->copier, original, pattern), *measured = node;
    if (!node || b->is_needed || !(switches & DIA_SWITCH_UPDATE) || !node->outputs[0] || node->outputs[0]->tensor.data)
        return node;
    if (!(switches & DIA_SWITCH_USE_BATCH)) {
        set_norm_mode(b, pattern, true);
        if (b->trainer->ranks) /* a shard may be one value, and the correction is for the whole batch */
            dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("unbiased", 0));
        if (!(measured = dia_graph_add(graph, pattern)))
            return NULL;
    }
    dia_batch_norm_form form = dia_batch_norm_form_of(measured);
    ports->count = (double)form.batch * (double)form.plane;
    ports->mean = dia_add_early_output(b, dia_graph_need_output(graph, measured, DIA_BN_BATCH_MEAN));
    ports->variance = dia_add_early_output(b, dia_graph_need_output(graph, measured, DIA_BN_BATCH_VAR));
    return node;
}

/* Each node draws from a stream of its own, also where the file gives them all one seed. */
void dia_set_dropout_mode(dia_network_builder *b, dia_node *pattern) {
    dia_graph *graph = b->graph;
    dia_purpose purpose = b->plan->request.purpose;
    /* The node of a Dropout layer has no mode, so that sessions infer. It asks to train by an attribute. */
    dia_value *mode_value = dia_node_input(pattern, DIA_DROPOUT_MODE) ? pattern->inputs[DIA_DROPOUT_MODE]
                            : dia_int_attribute(pattern, "trains", 0) ? dia_graph_scalar(graph, DIA_BOOL, 1)
                                                                      : NULL;
    const dia_tensor *mode = mode_value ? &mode_value->tensor : NULL;
    if (purpose == DIA_FOR_EVALUATION || purpose == DIA_FOR_OBSERVATION || b->trainer->skips_dropout || !mode ||
        (mode->data && dia_tensor_count(mode) == 1 && !dia_get_int(mode, 0))) {
        pattern->input_count = (int)dia_min(pattern->input_count, DIA_DROPOUT_MODE);
        return;
    }
    dia_value **inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, DIA_DROPOUT_INPUTS));
    if (!inputs)
        return;
    for (int i = 0; i < DIA_DROPOUT_MODE && i < pattern->input_count; i++)
        inputs[i] = pattern->inputs[i];
    inputs[DIA_DROPOUT_MODE] = mode_value;
    inputs[DIA_DROPOUT_KEY] = dia_key_of(b);
    pattern->inputs = inputs;
    pattern->input_count = DIA_DROPOUT_INPUTS;
    dia_random_key seed = dia_random_seed((uint64_t)dia_int_attribute(pattern, "seed", 0));
    /* A round leaves nodes out, and must still draw what the whole will. */
    uint64_t stream = b->trainer->decisions.count ? (uint64_t)b->position ^ b->turn : b->dropouts++;
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("seed", (int64_t)dia_random_bits(seed, stream)));
}
