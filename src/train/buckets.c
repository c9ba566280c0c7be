/* When a plan's gradients can leave for the other ranks. Plans for shards of different sizes have different steps,
 * but the same buckets. */

#include "base/digest.h"
#include "train/plan.h"

#include <stdlib.h>
#include <string.h>

/* A smaller bucket takes hardly less time to sum. */
enum { LEAST_BUCKET_BYTES = 1 << 20 };

static int compare_keys(const void *a, const void *b) {
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first < second) - (first > second);
}

/* By value: 1 + the place of the first node that reads it, or a weight made from it, together with data. */
static void find_first_uses(const dia_model *model, int *uses) {
    const dia_graph *graph = model->graph;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        const dia_value *output = node->outputs[0];
        int use = !output || model->carries_data[output->id] ? n + 1 : uses[output->id];
        for (int i = 0; use && i < node->input_count; i++)
            if (node->inputs[i] && (!uses[node->inputs[i]->id] || use < uses[node->inputs[i]->id]))
                uses[node->inputs[i]->id] = use;
    }
}

dia_status dia_order_gradients(dia_trainer *trainer, dia_error *error) {
    const dia_graph *graph = trainer->model->graph;
    int *uses = DIA_NEW(&trainer->arena, int, graph->value_count), count = trainer->variable_count;
    int64_t *order = trainer->gradient_order = DIA_NEW(&trainer->arena, int64_t, count);
    if (!uses || !order)
        return dia_fail_memory(error);
    find_first_uses(trainer->model, uses);
    for (int i = 0; i < count; i++)
        order[i] = (int64_t)uses[graph->variables[i]->id] * count + i;
    qsort(order, (size_t)count, sizeof *order, compare_keys);
    for (int i = 0; i < count; i++)
        order[i] %= count;
    return DIA_OK;
}

static void fill_buckets(dia_train_plan *plan) {
    int first = plan->first_gradient, end = plan->end_gradient;
    size_t least = (size_t)dia_max(LEAST_BUCKET_BYTES, (int64_t)plan->gradient_bytes / (DIA_MAX_SUMS / 2));
    dia_bucket bucket = {first, first, plan->program->early_steps};
    while (bucket.end_port < end) {
        bucket.ready_steps =
            (int)dia_max(bucket.ready_steps, plan->program->output_steps[bucket.end_port - plan->graph->input_count]);
        bucket.bytes += dia_slot_bytes(&dia_port(plan, bucket.end_port++)->tensor);
        if (!bucket.bytes || (bucket.bytes < least && bucket.end_port < end))
            continue;
        plan->buckets[plan->bucket_count++] = bucket;
        bucket = (dia_bucket){bucket.end_port, bucket.end_port, bucket.ready_steps};
    }
}

static uint64_t signature_of(const dia_trainer *trainer, const dia_train_plan *plan) {
    uint64_t digest = dia_digest_word(plan->request.purpose, plan->request.gradients);
    for (int i = 0; i < trainer->model->graph->output_count; i++)
        digest = dia_digest_word(digest, plan->outputs[i].target != DIA_NO_PORT);
    for (int i = 0; i < trainer->variable_count; i++)
        digest = dia_digest_word(digest, plan->variables[i].gradient != DIA_NO_PORT);
    for (int i = 0; i < trainer->norm_count; i++)
        digest = dia_digest_word(digest, plan->norms[i].mean != DIA_NO_PORT);
    for (int s = 0; s < plan->program->step_count; s++)
        if (plan->program->barriers[s].count)
            digest = dia_digest_bytes(dia_digest_word(digest, (uint64_t)plan->program->barriers[s].count),
                                      plan->program->steps[s].name, strlen(plan->program->steps[s].name));
    return digest;
}

void dia_schedule_exchanges(const dia_trainer *trainer, dia_train_plan *plan) {
    dia_graph *graph = plan->graph;
    plan->buckets = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_bucket, DIA_MAX_SUMS));
    if (!plan->buckets)
        return;
    fill_buckets(plan);
    plan->signature = signature_of(trainer, plan);
}
