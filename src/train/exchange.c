#include "train/exchange.h"

#include "base/digest.h"
#include "train/ranks.h"

#include <string.h>

enum { COUNT, MEAN, SQUARES, TRIPLE };

/* The first of two outcomes that is a failure. */
static dia_status first_of(dia_status status, dia_status later, const dia_error *cause, dia_error *error) {
    if (status == DIA_OK && later != DIA_OK)
        *error = *cause;
    return status == DIA_OK ? later : status;
}

static uint64_t digest_model(dia_trainer *trainer) {
    const dia_graph *graph = trainer->model->graph;
    uint64_t digest = 0;
    for (int n = 0; n < graph->node_count; n++)
        digest = dia_digest_bytes(digest, graph->nodes[n]->op->name, strlen(graph->nodes[n]->op->name));
    dia_model_lock(trainer->model);
    for (int i = 0; i < trainer->variable_count; i++)
        digest = dia_digest_bytes(digest, dia_stored(trainer, i)->data, dia_tensor_bytes(dia_stored(trainer, i)));
    dia_model_unlock(trainer->model);
    return digest;
}

static uint64_t digest_options(const dia_trainer *trainer) {
    const int64_t choices[] = {(int64_t)trainer->seed, trainer->local_statistics};
    uint64_t digest = dia_digest_bytes(dia_digest_loss(&trainer->loss), choices, sizeof choices);
    if (!trainer->optimizer)
        return digest;
    const dia_optimizer_options *o = &trainer->optimizer->options;
    const int64_t counts[] = {o->kind, o->warmup_steps, o->total_steps, trainer->optimizer->steps};
    const double rates[] = {o->learning_rate, o->weight_decay, o->momentum,  o->beta1,    o->beta2,
                            o->epsilon,       o->final_rate,   o->clip_norm, trainer->ema};
    for (int i = 0; i < trainer->variable_count; i++)
        digest = dia_digest_bytes(digest, &trainer->optimizer->moments[i].rate, sizeof(double));
    return dia_digest_bytes(dia_digest_bytes(digest, counts, sizeof counts), rates, sizeof rates);
}

static dia_status compare_trainers(dia_trainer *trainer, dia_error *error) {
    DIA_TRY(dia_check_same(trainer->ranks, "its model is", digest_model(trainer), error));
    DIA_TRY(dia_check_same(trainer->ranks, "its loss, seed or optimiser is", digest_options(trainer), error));
    trainer->has_compared = true;
    return DIA_OK;
}

/* A triple for the loss, and one for each channel that has statistics. */
static int64_t result_triples(const dia_tape *tape) {
    int64_t count = 1;
    for (int i = 0; i < tape->trainer->norm_count; i++)
        if (tape->plan->norms[i].mean != DIA_NO_PORT)
            count += dia_tensor_count(&dia_port(tape->plan, tape->plan->norms[i].mean)->tensor);
    return count;
}

/* Each rank's entry in `shards` is its number of samples, or -1 if it has failed, and its plan's signature. */
static dia_status read_shards(const dia_trainer *trainer, dia_tape *tape, dia_error *error) {
    double total = 0;
    for (int64_t rank = 0; rank < dia_ranks_count(trainer->ranks); rank++) {
        if (trainer->shards[2 * rank + 1] != trainer->shards[1])
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "ranks 0 and %d are out of step: they differ in the call, its targets or what is frozen",
                            (int)rank);
        if (rank == dia_ranks_index(trainer->ranks))
            tape->key[2] = tape->first_sample = (int64_t)total;
        total += trainer->shards[2 * rank];
    }
    tape->batch_size = total;
    return DIA_OK;
}

static dia_status gather_shards(dia_trainer *trainer, dia_tape *tape, dia_status status, dia_error *error) {
    dia_ranks *ranks = trainer->ranks;
    size_t count = 2 * (size_t)dia_ranks_count(ranks);
    double *own = (double *)memset(trainer->shards, 0, count * sizeof(double)) + 2 * (size_t)dia_ranks_index(ranks);
    if (status == DIA_OK)
        status = dia_grow(trainer->model->options.allocator, &tape->exchanged,
                          tape->plan->gradient_bytes + (size_t)result_triples(tape) * TRIPLE * sizeof(double), error);
    own[0] = status == DIA_OK ? (double)tape->samples : -1;
    own[1] = status == DIA_OK ? (double)(uint32_t)tape->plan->signature : 0;
    DIA_TRY(dia_ranks_reduce(ranks, trainer->shards, count, DIA_COMBINE_SUM, error));
    for (size_t i = 0; i < count; i += 2)
        if (status != DIA_OK || trainer->shards[i] < 0)
            return dia_ranks_agree(ranks, status, error);
    if (!trainer->has_compared)
        DIA_TRY(compare_trainers(trainer, error));
    return read_shards(trainer, tape, error);
}

static bool has_one_sample(const dia_trainer *trainer) {
    double total = 0;
    for (int64_t rank = 0; rank < dia_ranks_count(trainer->ranks); rank++)
        total += trainer->shards[2 * rank];
    return total == 1;
}

dia_status dia_gather_shards(dia_trainer *trainer, dia_tape *tape, dia_status status, dia_error *error) {
    if (!dia_if_several(trainer->ranks))
        return status;
    status = gather_shards(trainer, tape, status, error);
    /* Only now is it known whether a BatchNorm may see just one value to a channel. */
    if (status == DIA_OK && tape && trainer->norm_count && has_one_sample(trainer))
        status = gather_shards(trainer, tape, dia_prepare_for_one_sample(tape, error), error);
    /* Ranks that found no plan have not counted this pass. */
    if (status != DIA_OK && tape && tape->plan && tape->plan->key != DIA_NO_PORT)
        trainer->passes = tape->key[1];
    return status;
}

static dia_status pass_barrier(dia_tape *tape, const dia_barrier *barrier, dia_status status, dia_error *error) {
    double *values = (double *)((char *)tape->memory.data + barrier->offset);
    if (status != DIA_OK || tape->is_idle)
        memset(values, 0, (size_t)barrier->count * sizeof *values);
    tape->progress += status == DIA_OK;
    dia_error cause;
    dia_status reduced = dia_ranks_reduce(tape->trainer->ranks, values, (size_t)barrier->count,
                                          barrier->are_moments ? DIA_COMBINE_MOMENTS : DIA_COMBINE_SUM, &cause);
    return first_of(status, reduced, &cause, error);
}

/* A bucket's ports lie one after another. They move to where their sums arrive. */
static dia_status send_bucket(dia_tape *tape, const dia_bucket *bucket, char *sums, dia_status status,
                              dia_error *error) {
    char **addresses = tape->addresses.data, *own = addresses[bucket->first_port];
    for (int port = bucket->first_port; port < bucket->end_port; port++) {
        const dia_tensor *gradient = &dia_port(tape->plan, port)->tensor;
        size_t written = status == DIA_OK && !tape->is_idle ? dia_tensor_bytes(gradient) : 0;
        memset(addresses[port] + written, 0, dia_slot_bytes(gradient) - written);
        addresses[port] = sums + (addresses[port] - own);
    }
    dia_error cause;
    dia_status sent =
        dia_start_sum(tape->trainer->ranks, (float *)own, (float *)sums, bucket->bytes / sizeof(float), &cause);
    return first_of(status, sent, &cause, error);
}

/* MPI makes progress only while it is being called, so the sums get a turn after each step. */
dia_status dia_run_with_ranks(dia_tape *tape, bool goes_back, dia_status status, dia_error *error) {
    const dia_train_plan *plan = tape->plan;
    const dia_program *program = plan->program;
    int end = goes_back ? program->step_count : program->early_steps, sent = 0;
    char *sums = tape->exchanged.data;
    for (int step = goes_back ? program->early_steps : 0;; step++) {
        for (; goes_back && sent < plan->bucket_count && plan->buckets[sent].ready_steps <= step; sent++) {
            status = send_bucket(tape, &plan->buckets[sent], sums, status, error);
            sums += plan->buckets[sent].bytes;
        }
        dia_error cause;
        if (sent)
            status = first_of(status, dia_advance_sums(tape->trainer->ranks, step == end, &cause), &cause, error);
        if (step == end)
            return status;
        if (status == DIA_OK && !tape->is_idle)
            status = dia_run_steps(tape, step, step + 1, error);
        if (program->barriers[step].count)
            status = pass_barrier(tape, &program->barriers[step], status, error);
    }
}

/* Copies the statistics to the triples, or back. */
static void move_statistics(dia_tape *tape, double *triple, bool goes_out) {
    for (int i = 0; i < tape->trainer->norm_count; i++) {
        const dia_norm_ports *ports = &tape->plan->norms[i];
        dia_tensor list = dia_tape_tensor(tape, ports->mean);
        double *means = list.data, *variances = dia_tape_tensor(tape, ports->variance).data;
        for (int64_t c = 0, channels = means ? dia_tensor_count(&list) : 0; c < channels; c++, triple += TRIPLE) {
            if (goes_out) {
                triple[COUNT] = ports->count;
                triple[MEAN] = means[c];
                triple[SQUARES] = variances[c] * ports->count;
            } else {
                tape->counts[i] = triple[COUNT];
                means[c] = triple[MEAN];
                variances[c] = triple[SQUARES] / triple[COUNT];
            }
        }
    }
}

/* Synchronised statistics are equal already, and merging them only tells the ranks that were idle. Local ones
 * become the whole batch's, so that every rank keeps the same model. */
dia_status dia_merge_results(dia_tape *tape, dia_status status, dia_error *error) {
    dia_ranks *ranks = dia_if_several(tape->trainer->ranks);
    if (!ranks)
        return status;
    size_t count = (size_t)result_triples(tape) * TRIPLE;
    double *loss = memset((char *)tape->exchanged.data + tape->plan->gradient_bytes, 0, count * sizeof(double));
    if (status == DIA_OK && !tape->is_idle) {
        loss[COUNT] = (double)tape->samples;
        loss[MEAN] = tape->loss;
        move_statistics(tape, loss + TRIPLE, true);
    }
    dia_error cause;
    status = first_of(status, dia_ranks_reduce(ranks, loss, count, DIA_COMBINE_MOMENTS, &cause), &cause, error);
    tape->loss = loss[MEAN];
    move_statistics(tape, loss + TRIPLE, false);
    return status;
}
