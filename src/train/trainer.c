#include "train/trainer.h"
#include "train/fake_quantise.h"

#include "base/options.h"
#include "tensor/element.h"
#include "train/lora.h"
#include "train/memory.h"
#include "train/ranks.h"
#include "train/update.h"

#include <float.h>

void dia_trainer_options_init(dia_trainer_options *options, size_t size) {
    dia_options_init(options, size, &(dia_trainer_options){.max_memory = SIZE_MAX}, sizeof *options);
}

static dia_status join_ranks(dia_trainer *trainer, const dia_trainer_options *options, dia_error *error) {
    if (!(trainer->ranks = dia_if_several(options->ranks)))
        return DIA_OK;
    trainer->local_statistics = options->local_statistics;
    trainer->shards = DIA_NEW(&trainer->arena, double, 2 * (size_t)dia_ranks_count(trainer->ranks));
    return trainer->shards ? dia_order_gradients(trainer, error) : dia_fail_memory(error);
}

dia_status dia_trainer_set_loss(dia_trainer *trainer, const dia_loss_options *given, dia_error *error) {
    dia_loss_options loss;
    DIA_TRY(dia_read_loss_options(given, &loss, error));
    dia_model_lock(trainer->model);
    loss.class_weights = dia_arena_copy(&trainer->arena, loss.class_weights, loss.class_weight_count, sizeof(float));
    if (loss.class_weights) {
        trainer->loss = loss;
        trainer->has_compared = false;
        dia_drop_plans(trainer);
    }
    dia_model_unlock(trainer->model);
    return loss.class_weights ? DIA_OK : dia_fail_memory(error);
}

const dia_loss_options *dia_trainer_loss(const dia_trainer *trainer) {
    return &trainer->loss;
}

static dia_status check_unstarted(const dia_trainer *trainer, dia_error *error) {
    return trainer->optimizer && trainer->optimizer->steps
               ? dia_fail(error, DIA_ERROR_ARGUMENT, "the trainer has made updates already")
               : DIA_OK;
}

dia_status dia_trainer_set_ema(dia_trainer *trainer, double decay, dia_error *error) {
    DIA_TRY(check_unstarted(trainer, error));
    if (!(decay >= 0 && decay < 1))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the moving average's decay is %g, expected at least 0 and below 1",
                        decay);
    trainer->ema = decay;
    dia_drop_plans(trainer);
    return DIA_OK;
}

dia_status dia_trainer_set_optimizer(dia_trainer *trainer, const dia_optimizer_options *options, dia_error *error) {
    DIA_TRY(dia_check_optimizer(trainer, error));
    DIA_TRY(check_unstarted(trainer, error));
    dia_drop_plans(trainer);
    return dia_replace_options(trainer->optimizer, options, trainer->model, error);
}

/* Ranks add their gradients, and other types and modules get their values, in the host's memory. */
static bool can_reside(const dia_trainer *trainer) {
    bool can = trainer->device->backend->allocate && !trainer->ranks && !trainer->model->shared;
    for (int i = 0; i < trainer->variable_count; i++)
        can &= dia_stored(trainer, i)->dtype == DIA_F32 ||
               (trainer->model->variables[i].role == DIA_ROLE_FIXED && !dia_is_float(dia_stored(trainer, i)->dtype) &&
                !trainer->variables[i].dequantiser);
    return can;
}

static dia_status set_up(dia_trainer *trainer, dia_optimizer *optimizer, const dia_trainer_options *given,
                         dia_error *error) {
    DIA_TRY(dia_check_supported(trainer->model, error));
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    DIA_TRY(dia_options_read(&options, sizeof options, given, "dia_trainer_options", error));
    DIA_TRY(dia_ask_keeper(trainer->model, NULL, error));
    DIA_TRY(dia_attach_adapters(trainer, options.lora_rank, options.seed, error));
    const dia_graph *graph = trainer->model->graph;
    DIA_TRY(dia_trainer_set_loss(trainer, options.loss, error));
    DIA_TRY(dia_trainer_set_ema(trainer, options.ema, error));
    trainer->max_memory = options.max_memory;
    trainer->weight = 1;
    trainer->seed = options.seed;
    trainer->keep_modes = options.keep_modes;
    trainer->variables = DIA_NEW(&trainer->arena, dia_variable_state, graph->variable_count);
    trainer->kept.variables = DIA_NEW(&trainer->arena, dia_kept_variable, graph->variable_count);
    if (!trainer->variables || !trainer->kept.variables)
        return dia_fail_memory(error);
    trainer->variable_count = graph->variable_count;
    DIA_TRY(dia_find_dequantisers(trainer, error));
    DIA_TRY(join_ranks(trainer, &options, error));
    trainer->is_resident = can_reside(trainer);
    DIA_TRY(dia_list_decisions(trainer, error));
    DIA_TRY(dia_select_defaults(trainer, error));
    DIA_TRY(dia_choose_only(trainer, options.only, options.only_count, error));
    DIA_TRY(dia_reserve_update(trainer, error));
    if (optimizer)
        DIA_TRY(dia_optimizer_serve(optimizer, trainer->model, error));
    trainer->optimizer = optimizer;
    return DIA_OK;
}

dia_trainer *dia_trainer_new(dia_model *model, dia_optimizer *optimizer, const dia_trainer_options *options,
                             dia_error *error) {
    if (!model) {
        dia_error_set(error, DIA_ERROR_ARGUMENT, "model is NULL");
        return NULL;
    }
    dia_trainer *trainer = dia_alloc(model->options.allocator, sizeof *trainer);
    if (!trainer) {
        (void)dia_fail_memory(error);
        return NULL;
    }
    dia_arena arena = dia_arena_make(model->options.allocator);
    *trainer = (dia_trainer){model, NULL, model->device->backend->trains ? model->device : model->device->host,
                             .arena = arena, .notes = {arena}};
    if (set_up(trainer, optimizer, options, error) == DIA_OK)
        return trainer;
    dia_trainer_free(trainer);
    return NULL;
}

dia_status dia_trainer_weigh(dia_trainer *trainer, double weight, dia_error *error) {
    if (!(weight > 0 && weight <= FLT_MAX))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the weight is %g, expected a finite number above 0", weight);
    trainer->weight = weight;
    return DIA_OK;
}

dia_status dia_trainer_count_learning(dia_trainer *trainer, const char *pattern, size_t *count, dia_error *error) {
    if (!trainer || !count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "expected a trainer, and a place for the count");
    bool *is_match = dia_alloc(trainer->model->options.allocator, (size_t)trainer->variable_count);
    dia_status status = is_match ? dia_match_pattern(trainer, pattern, is_match, error) : dia_fail_memory(error);
    *count = 0;
    for (int i = 0; status == DIA_OK && i < trainer->variable_count; i++)
        *count += is_match[i] && trainer->variables[i].learns;
    dia_free(is_match);
    return status;
}

dia_status dia_trainer_set_rate(dia_trainer *trainer, const char *pattern, double rate, dia_error *error) {
    DIA_TRY(dia_check_optimizer(trainer, error));
    DIA_TRY(dia_check_rate(rate, error));
    bool *is_match = dia_alloc(trainer->model->options.allocator, (size_t)trainer->variable_count);
    dia_status status = is_match ? dia_match_pattern(trainer, pattern, is_match, error) : dia_fail_memory(error);
    for (int i = 0; status == DIA_OK && i < trainer->variable_count; i++)
        if (is_match[i]) {
            dia_moments *moments = &trainer->optimizer->moments[i];
            moments->has_rate = true;
            moments->rate = rate;
            moments->rate_of_others = trainer->optimizer->options.learning_rate;
        }
    dia_free(is_match);
    return status;
}

/* The optimiser may outlive the device. A variable that cannot be fetched says so to whoever reads it. */
static void leave_device(dia_trainer *trainer) {
    dia_model_lock(trainer->model);
    (void)dia_fetch_state(trainer, NULL);
    for (int i = 0; trainer->optimizer && i < trainer->variable_count; i++) {
        dia_drop_mirror(trainer->optimizer->moments[i].values[0]);
        dia_drop_mirror(trainer->optimizer->moments[i].values[1]);
    }
    dia_model_unlock(trainer->model);
    trainer->device->backend->free_memory(trainer->device, trainer->update.device_memory);
}

void dia_trainer_free(dia_trainer *trainer) {
    if (!trainer)
        return;
    dia_release_tapes(trainer);
    dia_drop_plans(trainer);
    dia_forget_snapshots(trainer);
    if (trainer->is_resident)
        leave_device(trainer);
    for (int i = 0; i < trainer->variable_count; i++) {
        dia_free(trainer->variables[i].master);
        dia_free(trainer->variables[i].seen);
        dia_free(trainer->variables[i].gradient);
        dia_free(trainer->variables[i].average);
    }
    if (trainer->optimizer)
        trainer->optimizer->is_serving = false;
    dia_record_clear(&trainer->notes);
    dia_free(trainer->profile.data);
    dia_free(trainer->update.addresses.data);
    dia_free(trainer->update.memory.data);
    dia_shadow_abandon(trainer->model->shadow);
    dia_arena_clear(&trainer->arena);
    dia_free(trainer);
}
