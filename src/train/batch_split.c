#include "train/batch_split.h"

#include "train/samples.h"

/* The pass that recomputes knows nothing of layouts and scratch, so what it saves is checked, and asked for anew. */
enum { REFINEMENTS = 5 };
static const int64_t ALL_THAT_CAN_BE = INT64_MAX;

typedef struct search {
    const dia_trainer *trainer;
    dia_planner *planner;
    dia_request request;
    size_t allowance;
} search;

/* A tape must keep all samples, and a BatchNorm must see all. */
static bool may_split(const dia_trainer *trainer, const dia_request *request) {
    bool may = !request->is_part && !request->is_idle &&
               (request->purpose == DIA_FOR_LOSS || request->purpose == DIA_FOR_EVALUATION);
    for (int i = 0; may && request->purpose == DIA_FOR_LOSS && i < trainer->norm_count; i++)
        may = !(trainer->norms[i].switches & (DIA_SWITCH_USE_BATCH | DIA_SWITCH_UPDATE));
    return may && dia_can_take_apart(trainer, request->inputs) && dia_joined_runs(trainer, request->inputs) == 1;
}

/* SIZE_MAX if the request cannot be planned. */
static size_t bytes_for(const search *s, dia_request request, int64_t saving) {
    dia_trial trial;
    request.saving = request.gradients ? saving : 0;
    (void)dia_try_plan(s->trainer, s->planner, &request, false, &trial, NULL);
    return !request.is_part || trial.results_have_samples ? trial.bytes : SIZE_MAX;
}

static void recompute(const search *s, dia_batch_split *split) {
    size_t least = bytes_for(s, s->request, ALL_THAT_CAN_BE);
    if (least >= split->bytes)
        return;
    *split = (dia_batch_split){0, split->is_grouped, ALL_THAT_CAN_BE, least};
    /* Any saving at all lays the memory out tightly, which may be enough. */
    int64_t saving = 1;
    for (int i = 0; least <= s->allowance && i < REFINEMENTS; i++) {
        size_t bytes = bytes_for(s, s->request, saving);
        if (bytes <= s->allowance)
            *split = (dia_batch_split){0, split->is_grouped, saving, bytes};
        if (bytes <= s->allowance || bytes == SIZE_MAX)
            return;
        saving += (int64_t)(bytes - s->allowance) + saving / (64 >> i);
    }
}

static size_t bytes_for_part(const search *s, dia_tensor *inputs, int64_t size, int64_t saving) {
    dia_request request = s->request;
    dia_take_samples(s->trainer, request.inputs, 0, size, inputs);
    request.inputs = inputs;
    request.is_part = true;
    return bytes_for(s, request, saving);
}

/* Takes the fewest parts that fit as they are, of about one size; or else single samples, which recompute. */
static void split_into_parts(const search *s, dia_tensor *inputs, dia_batch_split *split) {
    size_t least = bytes_for_part(s, inputs, 1, 0);
    int64_t samples = s->request.inputs->shape[0], fits = 1, fails = samples;
    if (least > s->allowance) {
        size_t tight = bytes_for_part(s, inputs, 1, ALL_THAT_CAN_BE);
        least = tight < least ? tight : least;
        fails = 2;
    }
    if (least >= split->bytes)
        return;
    while (fails - fits > 1) {
        int64_t size = (fits + fails) / 2;
        *(bytes_for_part(s, inputs, size, 0) <= s->allowance ? &fits : &fails) = size;
    }
    *split = (dia_batch_split){dia_ceil_div(samples, dia_ceil_div(samples, fits)), split->is_grouped, 0, least};
}

/* After the network has refused the batch. Its error stands if it refuses a group too. */
static void try_groups(search *s, dia_tensor *inputs, dia_batch_split *split, dia_graph *graph) {
    const dia_trainer *trainer = s->trainer;
    int64_t size = dia_group_size(trainer, s->request.inputs);
    if (s->request.is_grouped || trainer->decisions.count || !dia_can_take_apart(trainer, s->request.inputs) ||
        s->request.inputs->shape[0] == size)
        return;
    s->request.is_grouped = split->is_grouped = true;
    dia_request request = s->request;
    if (may_split(trainer, &request) && request.inputs->shape[0] > size) {
        dia_take_samples(trainer, request.inputs, 0, split->part_size = size, inputs);
        request.inputs = inputs;
        request.is_part = true;
    }
    dia_trial trial;
    dia_error error;
    dia_status status = dia_try_plan(trainer, s->planner, &request, true, &trial, &error);
    if (status != DIA_OK && trial.has_network)
        graph->error = error;
    if (trial.has_network)
        graph->status = status;
    split->bytes = split->part_size ? 0 : trial.bytes;
}

static void choose(dia_plan *entry, const dia_planner *planner, const void *context) {
    (void)planner;
    search s = *(const search *)context;
    dia_graph *graph = entry->graph;
    dia_batch_split *split = entry->ports = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_batch_split, 1));
    dia_tensor *inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_tensor, entry->key.input_count));
    if (!split || !inputs)
        return;
    dia_trial trial;
    graph->status = dia_try_plan(s.trainer, s.planner, &s.request, true, &trial, &graph->error);
    *split = (dia_batch_split){0, s.request.is_grouped, 0, trial.bytes};
    if (!trial.has_network)
        try_groups(&s, inputs, split, graph);
    if (graph->status == DIA_OK && split->bytes > s.allowance && s.request.gradients)
        recompute(&s, split);
    if (graph->status == DIA_OK && split->bytes > s.allowance && may_split(s.trainer, &s.request) &&
        !s.trainer->decisions.count && s.request.inputs->shape[0] > 1)
        split_into_parts(&s, inputs, split);
}

dia_status dia_find_batch_split(const dia_trainer *trainer, dia_planner *planner, const dia_request *request,
                                size_t allowance, dia_batch_split *split, dia_error *error) {
    const dia_request *r = request;
    const size_t tag[] = {r->purpose, r->gradients,  r->is_whole_batch, r->is_idle,
                          r->is_part, r->is_grouped, allowance};
    dia_plan_key key = dia_request_key(trainer, request, tag, sizeof tag);
    dia_plan *entry;
    DIA_TRY(dia_planner_find(planner, DIA_BATCH_SPLITS, &key, choose, &(search){trainer, planner, *request, allowance},
                             &entry, error));
    *split = *(const dia_batch_split *)entry->ports;
    dia_plan_free(entry);
    return DIA_OK;
}
