/* Exporters leave a Transpose, a Reshape or a weight normalisation between a stored weight and its layer. */

#include "quantise/job.h"
#include "tensor/view.h"

static dia_status evaluate(dia_quantising *job, char *const *names, size_t count, dia_trial_model *trial,
                           dia_error *error) {
    DIA_TRY(dia_open_probe(job, names, count, trial, error));
    DIA_TRY(dia_run_trial(trial, job->training.items[0], error));
    for (size_t i = 0; i < count; i++) {
        const dia_tensor *found = dia_session_output(trial->session, i);
        dia_wire *wire = dia_wire_named(&job->net, names[i]);
        if (found->dtype != DIA_F32 || found->rank == DIA_FREE)
            continue;
        wire->value = dia_network_tensor(&job->net, DIA_F32, found->rank, found->shape);
        DIA_TRY(dia_network_status(&job->net, error));
        dia_convert(&wire->value, found);
    }
    return DIA_OK;
}

dia_status dia_evaluate_constants(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    char **names = NULL;
    size_t count = 0;
    for (size_t n = 0; n < net->graph->n_node; n++) {
        const dia_file_node *node = net->graph->node[n];
        if (!dia_is_type(node, "Add BatchNormalization Conv ConvTranspose Div Gemm MatMul Mul Sub") ||
            !*node->output[0] || dia_output_wire(net, node)->is_constant)
            continue;
        for (size_t i = 0; i < node->n_input; i++) {
            dia_wire *wire = dia_input_wire(net, node, i);
            if (wire && wire->is_constant && wire->producer && !wire->marks++)
                DIA_NETWORK_APPEND(net, names, count, wire->name);
        }
    }
    DIA_TRY(dia_network_status(net, error));
    dia_trial_model trial = {0};
    dia_status status = count ? evaluate(job, names, count, &trial, error) : DIA_OK;
    dia_close_trial(&trial);
    return status;
}
