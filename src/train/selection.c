/* What learns, and what each BatchNorm does. */

#include "ops/batch_norm.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "train/plan.h"

#include <fnmatch.h>
#include <string.h>

enum { TRAINS = DIA_SWITCH_USE_BATCH | DIA_SWITCH_UPDATE, ALL_SWITCHES = TRAINS | DIA_SWITCH_LEARN };

static bool matches(const char *pattern, const char *name) {
    return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

static bool *new_marks(const dia_trainer *trainer) {
    return dia_alloc_zeroed(trainer->model->options.allocator, (size_t)trainer->model->file.graph->value_count);
}

static void mark_inputs(const dia_model *model, const dia_node *node, int end, bool *marks) {
    for (int i = 0; i < end && i < node->input_count; i++)
        if (node->inputs[i] && !model->carries_data[node->inputs[i]->id])
            marks[node->inputs[i]->id] = true;
}

/* Passes marks, by value, from weights that the graph computes back to their variables. */
static void trace_marks(const dia_model *model, bool *marks) {
    const dia_graph *graph = model->file.graph;
    for (int n = graph->node_count - 1; n >= 0; n--)
        for (int i = 0; i < graph->nodes[n]->output_count; i++)
            if (graph->nodes[n]->outputs[i] && marks[graph->nodes[n]->outputs[i]->id])
                mark_inputs(model, graph->nodes[n], graph->nodes[n]->input_count, marks);
}

static unsigned switches_in_force(const dia_trainer *trainer, const dia_norm_layer *norm) {
    if (norm->mean < 0)
        return norm->chosen & ~(unsigned)DIA_SWITCH_UPDATE;
    if (trainer->variables[norm->mean].is_frozen || trainer->variables[norm->variance].is_frozen)
        return norm->chosen & ~(unsigned)(norm->is_set ? DIA_SWITCH_UPDATE : TRAINS);
    return norm->chosen;
}

/* Takes over `marks`, which has room for all values. */
static void apply_selection(dia_trainer *trainer, bool *marks) {
    dia_model *model = trainer->model;
    const dia_graph *graph = model->file.graph;
    dia_model_lock(model);
    memset(marks, 0, (size_t)graph->value_count);
    for (int i = 0; i < trainer->norm_count; i++)
        if (!(trainer->norms[i].chosen & DIA_SWITCH_LEARN))
            mark_inputs(model, trainer->norms[i].node, DIA_BN_MEAN, marks);
    trace_marks(model, marks);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_trainee *trainee = &trainer->variables[i];
        trainee->learns =
            model->variables[i].role == DIA_ROLE_LEARNED && !trainee->is_frozen && !marks[graph->variables[i]->id];
        trainee->is_live = trainee->learns;
    }
    for (int i = 0; i < trainer->norm_count; i++) {
        dia_norm_layer *norm = &trainer->norms[i];
        norm->switches = switches_in_force(trainer, norm);
        if (norm->switches & DIA_SWITCH_UPDATE)
            trainer->variables[norm->mean].is_live = trainer->variables[norm->variance].is_live = true;
    }
    dia_drop_plans(trainer);
    dia_model_unlock(model);
    dia_free(marks);
}

static bool trains_in_file(const dia_node *node) {
    return node->op == &dia_op_batch_normalization && dia_int_attribute(node, "training_mode", 0);
}

static dia_norm_layer describe_norm(const dia_model *model, const dia_node *node, bool keeps_mode) {
    dia_norm_layer norm = {node, dia_statistic_behind(node->inputs[DIA_BN_MEAN]),
                           dia_statistic_behind(node->inputs[DIA_BN_VAR])};
    if (norm.mean < 0 || norm.variance < 0 || model->variables[norm.mean].role != DIA_ROLE_STATISTIC ||
        model->variables[norm.variance].role != DIA_ROLE_STATISTIC)
        norm.mean = norm.variance = -1;
    bool trains = trains_in_file(node) || (!keeps_mode && norm.mean >= 0);
    norm.chosen = trains ? ALL_SWITCHES : DIA_SWITCH_LEARN;
    return norm;
}

/* In a file that was exported for training, a node in inference mode was frozen on purpose. */
dia_status dia_select_defaults(dia_trainer *trainer, dia_error *error) {
    const dia_graph *graph = trainer->model->file.graph;
    bool keep_modes = trainer->keep_modes;
    for (int n = 0; n < graph->node_count; n++)
        keep_modes |= trains_in_file(graph->nodes[n]);
    for (int n = 0; n < graph->node_count; n++)
        if (graph->nodes[n]->op == &dia_op_batch_normalization &&
            !DIA_APPEND(&trainer->arena, trainer->norms, trainer->norm_count,
                        describe_norm(trainer->model, graph->nodes[n], keep_modes)))
            return dia_fail_memory(error);
    return dia_select_again(trainer, error);
}

dia_status dia_select_again(dia_trainer *trainer, dia_error *error) {
    bool *marks = new_marks(trainer);
    if (!marks)
        return dia_fail_memory(error);
    apply_selection(trainer, marks);
    return DIA_OK;
}

static const char *suspicion(const dia_trainer *trainer, const dia_norm_layer *norm) {
    if (norm->switches & DIA_SWITCH_UPDATE && dia_real_attribute(norm->node, "momentum", 0) == 1)
        return "has momentum 1, so its running statistics never move";
    if (norm->chosen & DIA_SWITCH_UPDATE && norm->mean < 0)
        return "cannot update its running statistics: they are computed in the graph, or shared with other tensors";
    if (norm->is_set || trainer->keep_modes || norm->chosen & DIA_SWITCH_USE_BATCH)
        return NULL;
    if (norm->mean < 0)
        return "stays in inference mode: its statistics are computed in the graph, or shared with other tensors";
    bool is_frozen = trainer->variables[norm->mean].is_frozen || trainer->variables[norm->variance].is_frozen;
    return is_frozen ? NULL : "stays in inference mode, as the file has it among others that train";
}

void dia_warn_of_norms(const dia_trainer *trainer) {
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

dia_status dia_trainer_freeze(dia_trainer *trainer, const char *pattern, bool is_frozen, dia_error *error) {
    const dia_graph *graph = trainer->model->file.graph;
    if (!pattern)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "pattern is NULL");
    bool *marks = new_marks(trainer), has_match = false;
    if (!marks)
        return dia_fail_memory(error);
    for (int n = 0; n < graph->node_count; n++)
        if (matches(pattern, graph->nodes[n]->name))
            mark_inputs(trainer->model, graph->nodes[n], graph->nodes[n]->input_count, marks);
    trace_marks(trainer->model, marks);
    for (int i = 0; i < graph->variable_count; i++)
        if (marks[graph->variables[i]->id] || matches(pattern, graph->variables[i]->name)) {
            trainer->variables[i].is_frozen = is_frozen;
            has_match = true;
        }
    apply_selection(trainer, marks);
    if (!has_match)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "the pattern \"%.200s\" matches no variable, and no node that has one", pattern);
    return DIA_OK;
}

dia_status dia_trainer_set_batch_norm(dia_trainer *trainer, const char *pattern, unsigned switches, dia_error *error) {
    if (switches & ~(unsigned)ALL_SWITCHES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the switches are %u, expected 0 to %d", switches, ALL_SWITCHES);
    bool *marks = new_marks(trainer), has_match = !pattern;
    if (!marks)
        return dia_fail_memory(error);
    for (int i = 0; i < trainer->norm_count; i++)
        if (!pattern || matches(pattern, trainer->norms[i].node->name)) {
            trainer->norms[i].chosen = switches;
            trainer->norms[i].is_set = has_match = true;
        }
    apply_selection(trainer, marks);
    if (!has_match)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the pattern \"%.200s\" matches no BatchNorm node", pattern);
    return DIA_OK;
}

bool dia_trainer_learns(const dia_trainer *trainer, size_t index) {
    return index < (size_t)trainer->variable_count && trainer->variables[index].learns;
}
