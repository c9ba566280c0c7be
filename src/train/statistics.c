/* BatchNorm's running statistics. A batch's are applied to the values as they stand by then, so neither
 * threads nor layers that share variables lose an update. */

#include "cpu/batch_norm.h"
#include "ops/batch_norm.h"
#include "train/ranks.h"
#include "train/update.h"

#include <string.h>

/* The batch's statistics for a layer. The count is 0 if it has none. */
typedef struct batch {
    double count;
    const double *means, *variances;
} batch;

static batch batch_of(const dia_tape *tape, int layer) {
    const dia_norm_ports *ports = &tape->plan->norms[layer];
    bool is_wanted = tape->trainer->norms[layer].switches & DIA_SWITCH_UPDATE;
    return (batch){is_wanted ? tape->counts[layer] : 0, dia_tape_tensor(tape, ports->mean).data,
                   dia_tape_tensor(tape, ports->variance).data};
}

static int64_t channels_of(const dia_trainer *trainer, const dia_norm_layer *norm) {
    return dia_tensor_count(dia_stored(trainer, norm->mean));
}

static dia_status open_layer(dia_trainer *trainer, const dia_norm_layer *norm, dia_error *error) {
    dia_model_next_version(trainer->model);
    DIA_TRY(dia_open_variable(trainer, norm->mean, error));
    return dia_open_variable(trainer, norm->variance, error);
}

/* `momentum` weighs the old values. */
static void move_layer(dia_trainer *trainer, const dia_norm_layer *norm, batch b, double momentum) {
    float *means = dia_live_values(trainer, norm->mean), *variances = dia_live_values(trainer, norm->variance);
    double correction = dia_int_attribute(norm->node, "unbiased", 0) && b.count > 1 ? b.count / (b.count - 1) : 1;
    for (int64_t c = 0, channels = channels_of(trainer, norm); c < channels; c++) {
        means[c] = (float)dia_batch_norm_blend(means[c], b.means[c], momentum);
        variances[c] = (float)dia_batch_norm_blend(variances[c], b.variances[c] * correction, momentum);
    }
    dia_close_variable(trainer, norm->mean);
    dia_close_variable(trainer, norm->variance);
}

dia_status dia_open_statistics(const dia_tape *tape, dia_error *error) {
    for (int i = 0; i < tape->trainer->norm_count; i++)
        if (batch_of(tape, i).count > 0)
            DIA_TRY(open_layer(tape->trainer, &tape->trainer->norms[i], error));
    return DIA_OK;
}

void dia_move_statistics(const dia_tape *tape) {
    for (int i = 0; i < tape->trainer->norm_count; i++) {
        const dia_norm_layer *norm = &tape->trainer->norms[i];
        if (batch_of(tape, i).count > 0)
            move_layer(tape->trainer, norm, batch_of(tape, i), dia_real_attribute(norm->node, "momentum", 0.9F));
    }
}

/* Layers that share their statistics observe together, through the first of them. */
static dia_norm_layer *observer_of(dia_trainer *trainer, const dia_norm_layer *norm) {
    dia_norm_layer *first = trainer->norms;
    while (first->mean != norm->mean || first->variance != norm->variance || !(first->switches & DIA_SWITCH_UPDATE))
        first++;
    return first;
}

static dia_status reserve_observed(dia_trainer *trainer, dia_error *error) {
    for (int i = 0; i < trainer->norm_count; i++) {
        dia_norm_layer *norm = &trainer->norms[i];
        if (norm->mean >= 0 && !norm->observed &&
            !(norm->observed = DIA_NEW(&trainer->arena, double, 2 * channels_of(trainer, norm))))
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

dia_status dia_observe_statistics(const dia_tape *tape, dia_status status, dia_error *error) {
    dia_trainer *trainer = tape->trainer;
    status = status == DIA_OK ? reserve_observed(trainer, error) : status;
    DIA_TRY(dia_agree_on_first(trainer->ranks, status, tape->progress, error));
    trainer->has_observed |= tape->samples || tape->is_idle;
    for (int i = 0; i < trainer->norm_count; i++) {
        batch b = batch_of(tape, i);
        if (b.count == 0)
            continue;
        dia_norm_layer *norm = observer_of(trainer, &trainer->norms[i]);
        for (int64_t c = 0, channels = channels_of(trainer, norm); c < channels; c++)
            dia_norm_merge(norm->observed_count, &norm->observed[c], &norm->observed[channels + c], b.count, b.means[c],
                           b.variances[c]);
        norm->observed_count += b.count;
    }
    return DIA_OK;
}

static bool has_observed(const dia_norm_layer *norm) {
    return norm->observed_count > 0 && norm->switches & DIA_SWITCH_UPDATE;
}

bool dia_moves_statistics(const dia_trainer *trainer) {
    for (int i = 0; i < trainer->norm_count; i++)
        if (trainer->norms[i].switches & DIA_SWITCH_UPDATE)
            return true;
    return false;
}

void dia_forget_observed(dia_trainer *trainer) {
    trainer->has_observed = false;
    for (int i = 0; i < trainer->norm_count; i++) {
        dia_norm_layer *norm = &trainer->norms[i];
        if (norm->observed)
            memset(norm->observed, 0, 2 * (size_t)channels_of(trainer, norm) * sizeof(double));
        norm->observed_count = 0;
    }
}

static dia_status adopt_observed(dia_trainer *trainer, dia_error *error) {
    DIA_TRY(dia_follow_model(trainer, error));
    for (int i = 0; i < trainer->norm_count; i++)
        if (has_observed(&trainer->norms[i]))
            DIA_TRY(open_layer(trainer, &trainer->norms[i], error));
    for (int i = 0; i < trainer->norm_count; i++) {
        const dia_norm_layer *norm = &trainer->norms[i];
        if (has_observed(norm))
            move_layer(trainer, norm,
                       (batch){norm->observed_count, norm->observed, norm->observed + channels_of(trainer, norm)}, 0);
    }
    dia_forget_observed(trainer);
    return DIA_OK;
}

dia_status dia_trainer_recalibrate(dia_trainer *trainer, dia_error *error) {
    if (!dia_moves_statistics(trainer) || !trainer->has_observed)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is nothing to recalibrate: %s",
                        dia_moves_statistics(trainer) ? "no sample has been observed"
                                                      : "the model has no BatchNorm whose statistics can change");
    dia_model_lock(trainer->model);
    dia_status status = adopt_observed(trainer, error);
    dia_model_unlock(trainer->model);
    return status;
}
