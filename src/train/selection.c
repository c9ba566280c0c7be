/* What learns, and what each BatchNorm does. */

#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "runtime/shadow.h"
#include "train/fake_quantise.h"
#include "train/plan.h"

#include <string.h>

enum { TRAINS = DIA_SWITCH_USE_BATCH | DIA_SWITCH_UPDATE, ALL_SWITCHES = TRAINS | DIA_SWITCH_LEARN };

void dia_mark_inputs(const dia_model *model, const dia_node *node, int end, bool *marks) {
    for (int i = 0; i < end && i < node->input_count; i++)
        if (node->inputs[i] && !model->carries_data[node->inputs[i]->id])
            marks[node->inputs[i]->id] = true;
}

void dia_trace_marks(const dia_trainer *trainer, bool *marks) {
    const dia_model *model = trainer->model;
    const dia_graph *graph = model->graph;
    for (int n = model->node_count - 1; n >= 0; n--)
        for (int i = 0; i < model->nodes[n]->output_count; i++)
            if (model->nodes[n]->outputs[i] && marks[model->nodes[n]->outputs[i]->id])
                dia_mark_inputs(model, model->nodes[n], model->nodes[n]->input_count, marks);
    for (int i = 0; i < trainer->variable_count; i++)
        marks[graph->variables[dia_leader_of(trainer, i)]->id] |= marks[graph->variables[i]->id];
}

static unsigned switches_in_force(const dia_trainer *trainer, const dia_norm_layer *norm) {
    if (norm->mean < 0)
        return norm->chosen & ~(unsigned)DIA_SWITCH_UPDATE;
    if (trainer->variables[norm->mean].is_frozen || trainer->variables[norm->variance].is_frozen)
        return norm->chosen & ~(unsigned)(norm->is_set ? DIA_SWITCH_UPDATE : TRAINS);
    return norm->chosen;
}

/* With the lock held. */
static void apply_selection(dia_trainer *trainer) {
    const dia_model *model = trainer->model;
    const dia_graph *graph = model->graph;
    bool *marks = memset(trainer->marks, 0, (size_t)graph->value_count);
    for (int i = 0; i < trainer->norm_count; i++)
        if (!(trainer->norms[i].chosen & DIA_SWITCH_LEARN))
            dia_mark_inputs(model, trainer->norms[i].node, DIA_BN_MEAN, marks);
    dia_trace_marks(trainer, marks);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_variable_state *state = &trainer->variables[i];
        state->learns = (state->role == DIA_ROLE_LEARNED || state->is_unfixed) && dia_leader_of(trainer, i) == i &&
                        dia_tuning_of(trainer, i) != DIA_TUNED_BY_ADAPTER && !state->is_frozen &&
                        !marks[graph->variables[i]->id];
        state->is_live = state->learns;
    }
    /* As a constant, a weight would be kept packed for each direction, which takes nearly what its moments would. */
    for (int i = 0; model->shadow && i < model->shadow->adapter_count; i++) {
        const dia_adapter *adapter = &model->shadow->adapters[i];
        trainer->variables[adapter->weight].is_live =
            trainer->variables[adapter->left].learns || trainer->variables[adapter->right].learns;
    }
    for (int i = 0; i < trainer->norm_count; i++) {
        dia_norm_layer *norm = &trainer->norms[i];
        norm->switches = switches_in_force(trainer, norm);
        if (norm->switches & DIA_SWITCH_UPDATE)
            trainer->variables[norm->mean].is_live = trainer->variables[norm->variance].is_live = true;
    }
    dia_drop_plans(trainer);
}

static bool trains_in_file(const dia_node *node) {
    return node->op == &dia_op_batch_normalization && dia_int_attribute(node, "training_mode", 0);
}

static void describe_norm(const dia_trainer *trainer, dia_norm_layer *norm, bool keeps_mode) {
    norm->mean = dia_statistic_behind(norm->node->inputs[DIA_BN_MEAN]);
    norm->variance = dia_statistic_behind(norm->node->inputs[DIA_BN_VAR]);
    bool has_statistics = norm->mean >= 0 && norm->variance >= 0 &&
                          trainer->variables[norm->mean].role == DIA_ROLE_STATISTIC &&
                          trainer->variables[norm->variance].role == DIA_ROLE_STATISTIC;
    norm->mean = has_statistics ? dia_leader_of(trainer, norm->mean) : -1;
    norm->variance = has_statistics ? dia_leader_of(trainer, norm->variance) : -1;
    if (!norm->is_set)
        norm->chosen = trains_in_file(norm->node) || (!keeps_mode && has_statistics) ? ALL_SWITCHES : DIA_SWITCH_LEARN;
}

/* In a file that was exported for training, a node in inference mode was frozen on purpose. */
void dia_select_afresh(dia_trainer *trainer) {
    bool keep_modes = trainer->keep_modes;
    for (int i = 0; i < trainer->norm_count; i++)
        keep_modes |= trains_in_file(trainer->norms[i].node);
    for (int i = 0; i < trainer->norm_count; i++)
        describe_norm(trainer, &trainer->norms[i], keep_modes);
    dia_apply_choices(trainer);
    apply_selection(trainer);
}

dia_status dia_select_defaults(dia_trainer *trainer, dia_error *error) {
    dia_model *model = trainer->model;
    const dia_graph *graph = model->graph;
    if (!(trainer->marks = DIA_NEW(&trainer->arena, bool, graph->value_count)))
        return dia_fail_memory(error);
    for (int n = 0; n < model->node_count; n++)
        if (model->nodes[n]->op == &dia_op_batch_normalization &&
            !DIA_APPEND(&trainer->arena, trainer->norms, trainer->norm_count, (dia_norm_layer){model->nodes[n]}))
            return dia_fail_memory(error);
    trainer->version = model->file->untying && model->file->untying->is_taken_back ? 1 : DIA_CHECKPOINT_VERSION;
    for (int i = 0; i < trainer->variable_count; i++)
        trainer->variables[i].role = (uint8_t)model->variables[i].role;
    dia_model_lock(model);
    dia_select_afresh(trainer);
    dia_model_unlock(model);
    return DIA_OK;
}

void dia_select_again(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    apply_selection(trainer);
    dia_model_unlock(trainer->model);
}

static const char *suspicion(const dia_trainer *trainer, const dia_norm_layer *norm) {
    if (norm->switches & DIA_SWITCH_UPDATE && dia_real_attribute(norm->node, "momentum", 0) == 1)
        return "has momentum 1, so single steps never move its running statistics";
    if (norm->chosen & DIA_SWITCH_UPDATE && norm->mean < 0)
        return "cannot update its running statistics: they are computed in the graph, or shared with other tensors";
    if (norm->is_set || trainer->keep_modes || norm->chosen & DIA_SWITCH_USE_BATCH)
        return NULL;
    if (norm->mean < 0)
        return "stays in inference mode: its statistics are computed in the graph, or shared with other tensors";
    bool is_frozen = trainer->variables[norm->mean].is_frozen || trainer->variables[norm->variance].is_frozen;
    return is_frozen ? NULL : "stays in inference mode, as the file has it among others that train";
}

void dia_warn_of_layers(const dia_trainer *trainer) {
    dia_warn_of_levels(trainer->model);
    const dia_model_options *options = &trainer->model->options;
    for (int i = 0; options->on_warning && i < trainer->norm_count; i++) {
        const char *reason = suspicion(trainer, &trainer->norms[i]);
        if (!reason)
            continue;
        dia_error line;
        dia_error_set(&line, DIA_OK, "BatchNorm \"%.200s\" %s", trainer->norms[i].node->name, reason);
        options->on_warning(options->warning_user, line.message);
    }
}

dia_status dia_trainer_set_batch_norm(dia_trainer *trainer, const char *pattern, unsigned switches, dia_error *error) {
    if (switches & ~(unsigned)ALL_SWITCHES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the switches are %u, expected 0 to %d", switches, ALL_SWITCHES);
    bool has_match = !pattern;
    for (int i = 0; i < trainer->norm_count; i++)
        if (!pattern || dia_matches_node(pattern, trainer->norms[i].node, trainer->version > 1)) {
            trainer->norms[i].chosen = switches;
            trainer->norms[i].is_set = has_match = true;
        }
    dia_select_again(trainer);
    if (!has_match)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the pattern \"%.200s\" matches no BatchNorm node", pattern);
    return DIA_OK;
}

void dia_trainer_set_dropout(dia_trainer *trainer, bool drops) {
    trainer->skips_dropout = !drops;
    dia_select_again(trainer);
}

const dia_tensor_info *dia_trainer_variable(const dia_trainer *trainer, size_t index) {
    return dia_model_variable(trainer->model, index);
}

bool dia_trainer_learns(const dia_trainer *trainer, size_t index) {
    return index < (size_t)trainer->variable_count && trainer->variables[index].learns;
}
