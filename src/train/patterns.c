/* Patterns that freeze and thaw. The trainer keeps them, since a checkpoint can change what they mean. */

#include "base/text.h"
#include "onnx/module_path.h"
#include "ops/ops.h"
#include "runtime/roles.h"
#include "train/lora.h"

#include <stdio.h>
#include <string.h>

static bool matches(const char *pattern, const char *name) {
    return !strcmp(pattern, name) || dia_matches_glob(pattern, name);
}

/* Whether the pattern matches what comes before some dot of the name. */
static bool matches_parent(const char *pattern, const char *name) {
    dia_module_text path;
    (void)snprintf(path.text, sizeof path.text, "%s", name);
    for (char *dot; (dot = strrchr(path.text, '.'));) {
        *dot = 0;
        if (matches(pattern, path.text))
            return true;
    }
    return false;
}

/* "a.b.*" means all of module a.b, and so does "a.b", with the modules inside it. */
static bool matches_module(const char *pattern, dia_module_text path) {
    size_t length = strlen(path.text);
    if (!length || length + 1 == sizeof path.text)
        return false;
    memcpy(path.text + length, ".", sizeof ".");
    return matches(pattern, path.text) || matches_parent(pattern, path.text);
}

bool dia_matches_node(const char *pattern, const dia_node *node, bool by_module) {
    return matches(pattern, node->name) || (by_module && matches_module(pattern, dia_module_path(node->origin)));
}

/* Exporters rename the weights that they transpose or fold, so these also go by PyTorch's names for them. */
static void mark_parameters(const dia_model *model, const dia_node *node, const char *pattern, bool *marks) {
    static const char *const NAMES[] = {[1] = "weight", [2] = "bias"};
    if (!node->op->weight_inputs || dia_has_trait(node, DIA_SCALES | DIA_SHIFTS | DIA_IS_RECURRENT))
        return;
    dia_module_text path = dia_module_path(node->origin);
    for (int i = 1; *path.text && i < DIA_COUNT_OF(NAMES); i++) {
        const dia_value *variable = dia_is_weight(model, node, i) ? dia_variable_behind(node->inputs[i]) : NULL;
        char name[sizeof path.text + sizeof ".weight"];
        (void)snprintf(name, sizeof name, "%s.%s", path.text, NAMES[i]);
        if (variable && !strstr(variable->name, path.text) && matches(pattern, name))
            marks[variable->id] = true;
    }
}

/* Marks the variables that match, by id, and returns whether there are any. A follower's mark goes to its leader. */
static bool mark_matches(const dia_trainer *trainer, const char *pattern, bool by_module, bool *marks) {
    const dia_graph *graph = trainer->model->graph;
    memset(marks, 0, (size_t)graph->value_count);
    for (int n = 0; n < trainer->model->node_count; n++)
        if (dia_matches_node(pattern, trainer->model->nodes[n], by_module))
            dia_mark_inputs(trainer->model, trainer->model->nodes[n], trainer->model->nodes[n]->input_count, marks);
        else if (by_module)
            mark_parameters(trainer->model, trainer->model->nodes[n], pattern, marks);
    dia_trace_marks(trainer, marks);
    const dia_shadow *shadow = trainer->model->shadow;
    int first_factor = shadow ? shadow->owner->graph->variable_count : graph->variable_count;
    /* "*B" would match factors by chance, so these go by name only where the pattern says so. */
    bool has_match = false, names_factors = strstr(pattern, "lora_") != NULL;
    for (int i = 0; i < (names_factors ? graph->variable_count : first_factor); i++) {
        const char *name = graph->variables[i]->name;
        bool *mark = &marks[graph->variables[i]->id];
        has_match |= *mark = dia_leader_of(trainer, i) == i &&
                             (*mark || matches(pattern, name) || (by_module && matches_parent(pattern, name)));
    }
    for (int i = 0; shadow && i < shadow->adapter_count; i++)
        if (marks[graph->variables[shadow->adapters[i].weight]->id])
            marks[graph->variables[shadow->adapters[i].left]->id] =
                marks[graph->variables[shadow->adapters[i].right]->id] = true;
    return has_match;
}

/* Runs that began under the first checkpoints' rules knew no modules. */
static bool find_matches(const dia_trainer *trainer, const char *pattern, bool *marks) {
    return (trainer->version == 1 && mark_matches(trainer, pattern, false, marks)) ||
           mark_matches(trainer, pattern, true, marks);
}

static dia_status need_matches(const dia_trainer *trainer, const char *pattern, bool *marks, dia_error *error) {
    if (!pattern)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "pattern is NULL");
    if (find_matches(trainer, pattern, marks))
        return DIA_OK;
    char wider[128], hint[sizeof wider + 16] = "";
    if (*pattern && snprintf(wider, sizeof wider, "*%s*", pattern) < (int)sizeof wider &&
        find_matches(trainer, wider, marks))
        (void)snprintf(hint, sizeof hint, "; \"%s\" would", wider);
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "the pattern \"%.200s\" matches no variable, and no node or module that has one%s", pattern, hint);
}

dia_status dia_match_pattern(const dia_trainer *trainer, const char *pattern, bool *is_match, dia_error *error) {
    DIA_TRY(need_matches(trainer, pattern, trainer->marks, error));
    for (int i = 0; i < trainer->variable_count; i++)
        is_match[i] = trainer->marks[trainer->model->graph->variables[i]->id];
    return DIA_OK;
}

/* Why a fixed variable cannot learn, or NULL. */
static const char *obstacle(const dia_trainer *trainer, int variable) {
    const dia_value *value = trainer->model->graph->variables[variable];
    unsigned uses = trainer->model->uses[value->id];
    return uses & DIA_AS_SHAPE                      ? "it decides a shape"
           : uses & (DIA_AS_MEAN | DIA_AS_VARIANCE) ? "it also serves as a BatchNorm's running statistic"
           : !(uses & DIA_GETS_GRADIENT) || !dia_tensor_count(&value->tensor) ? "no gradient reaches it"
                                                                              : NULL;
}

/* Thawing "*" must not set the input's mean or an epsilon moving. So a fixed variable is meant only if the pattern is
 * its name, or matches nothing better: a weight is better than a constant, and a constant than a scalar. */
typedef enum priority { UNMATCHED, CANNOT_LEARN, SCALAR, CONSTANT, WEIGHT, NAMED } priority;

static priority priority_of(const dia_trainer *trainer, const char *pattern, const bool *marks, int variable) {
    const dia_value *value = trainer->model->graph->variables[variable];
    if (!marks[value->id])
        return UNMATCHED;
    if (trainer->variables[variable].role != DIA_ROLE_FIXED)
        return WEIGHT;
    if (!strcmp(pattern, value->name))
        return NAMED;
    return obstacle(trainer, variable) ? CANNOT_LEARN : dia_tensor_count(&value->tensor) > 1 ? CONSTANT : SCALAR;
}

static priority best_priority(const dia_trainer *trainer, const char *pattern, const bool *marks, int *variable) {
    priority best = UNMATCHED;
    for (int i = 0; i < trainer->variable_count; i++)
        if (priority_of(trainer, pattern, marks, i) > best)
            best = priority_of(trainer, pattern, marks, *variable = i);
    return best;
}

/* With LoRA, to thaw a layer is to give it its adapter. Only a pattern that matches no matrix means the rest. */
static bool has_matrix(const dia_trainer *trainer, const bool *marks) {
    for (int i = 0; trainer->tunings && i < trainer->variable_count; i++)
        if (marks[trainer->model->graph->variables[i]->id] && trainer->tunings[i] != DIA_TUNED_ON_REQUEST &&
            dia_stored(trainer, i)->rank > 1)
            return true;
    return false;
}

/* `marks` are the pattern's matches. */
static void apply(dia_trainer *trainer, const dia_freeze_call *choice, const bool *marks) {
    priority best = best_priority(trainer, choice->pattern, marks, &(int){0});
    bool thaws_adapters = !choice->is_frozen && has_matrix(trainer, marks);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_variable_state *state = &trainer->variables[i];
        priority own = priority_of(trainer, choice->pattern, marks, i);
        if (own == UNMATCHED || (thaws_adapters && dia_tuning_of(trainer, i) == DIA_TUNED_ON_REQUEST))
            continue;
        state->is_frozen = choice->is_frozen;
        state->is_unfixed |= choice->may_unfix && own == best && state->role == DIA_ROLE_FIXED && !obstacle(trainer, i);
    }
}

void dia_apply_choices(dia_trainer *trainer) {
    for (int i = 0; i < trainer->variable_count; i++) {
        trainer->variables[i].is_frozen = dia_tuning_of(trainer, i) == DIA_TUNED_ON_REQUEST ||
                                          (trainer->starts_frozen && !dia_is_new_head(trainer->model, i));
        trainer->variables[i].is_unfixed = false;
    }
    for (int i = 0; i < trainer->choice_count; i++)
        if (find_matches(trainer, trainer->choices[i].pattern, trainer->marks))
            apply(trainer, &trainer->choices[i], trainer->marks);
}

/* A choice takes the place of an earlier one of the same pattern, so a loop that alternates adds nothing. */
static dia_status remember(dia_trainer *trainer, const char *pattern, bool is_frozen, dia_error *error) {
    dia_freeze_call choice = {NULL, is_frozen, !is_frozen};
    int kept = 0;
    for (int i = 0; i < trainer->choice_count; i++)
        if (strcmp(trainer->choices[i].pattern, pattern) != 0)
            trainer->choices[kept++] = trainer->choices[i];
        else
            choice =
                (dia_freeze_call){trainer->choices[i].pattern, is_frozen, !is_frozen || trainer->choices[i].may_unfix};
    if (choice.pattern)
        trainer->choices[kept] = choice;
    else if (!(choice.pattern = dia_arena_format(&trainer->arena, "%s", pattern)) ||
             !DIA_APPEND(&trainer->arena, trainer->choices, trainer->choice_count, choice))
        return dia_fail_memory(error);
    return DIA_OK;
}

static dia_status choose(dia_trainer *trainer, const char *pattern, bool is_frozen, bool *marks, dia_error *error) {
    DIA_TRY(need_matches(trainer, pattern, marks, error));
    int variable = 0;
    if (!is_frozen && best_priority(trainer, pattern, marks, &variable) != WEIGHT && obstacle(trainer, variable))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%.200s\" cannot learn: %s",
                        trainer->model->variables[variable].name, obstacle(trainer, variable));
    DIA_TRY(remember(trainer, pattern, is_frozen, error));
    apply(trainer, &trainer->choices[trainer->choice_count - 1], marks);
    return DIA_OK;
}

dia_status dia_choose_only(dia_trainer *trainer, const char *const *patterns, size_t count, dia_error *error) {
    if (!(trainer->starts_frozen = count != 0))
        return DIA_OK;
    dia_apply_choices(trainer);
    for (size_t i = 0; i < count; i++)
        DIA_TRY(dia_trainer_freeze(trainer, patterns ? patterns[i] : NULL, false, error));
    return DIA_OK;
}

dia_status dia_trainer_freeze(dia_trainer *trainer, const char *pattern, bool is_frozen, dia_error *error) {
    DIA_TRY(choose(trainer, pattern, is_frozen, trainer->marks, error));
    dia_select_again(trainer);
    return DIA_OK;
}
