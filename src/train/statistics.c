/* BatchNorm's statistics: those of a batch, and recalibration. */

#include "base/moments.h"
#include "train/ranks.h"
#include "train/update.h"

#include <float.h>
#include <string.h>

/* The batch's statistics for a layer. The count is 0 if it has none. */
typedef struct batch {
    double count;
    const double *means, *variances;
} batch;

double dia_tracked_count(const dia_tape *tape, int layer) {
    return tape->trainer->norms[layer].switches & DIA_SWITCH_UPDATE ? tape->counts[layer] : 0;
}

double dia_variance_correction(const dia_norm_layer *norm, double count) {
    return dia_int_attribute(norm->node, "unbiased", 0) && count > 1 ? count / (count - 1) : 1;
}

static batch batch_of(const dia_tape *tape, int layer) {
    const dia_norm_ports *ports = &tape->plan->norms[layer];
    return (batch){dia_tracked_count(tape, layer), dia_tape_tensor(tape, ports->mean).data,
                   dia_tape_tensor(tape, ports->variance).data};
}

static int64_t channels_of(const dia_trainer *trainer, const dia_norm_layer *norm) {
    return dia_tensor_count(dia_stored(trainer, norm->mean));
}

static dia_status open_layer(dia_trainer *trainer, const dia_norm_layer *norm, dia_error *error) {
    dia_model_next_version(trainer->model);
    DIA_TRY(dia_open_variable(trainer, norm->mean, false, error));
    return dia_open_variable(trainer, norm->variance, false, error);
}

static void adopt_layer(dia_trainer *trainer, const dia_norm_layer *norm) {
    float *means = dia_live_values(trainer, norm->mean), *variances = dia_live_values(trainer, norm->variance);
    double correction = dia_variance_correction(norm, norm->observed_count);
    for (int64_t c = 0, channels = channels_of(trainer, norm); c < channels; c++) {
        means[c] = (float)norm->observed[c];
        variances[c] = (float)(norm->observed[channels + c] * correction);
    }
    dia_close_variable(trainer, norm->mean);
    dia_close_variable(trainer, norm->variance);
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

dia_status dia_check_statistics(const dia_tape *tape, dia_error *error) {
    for (int i = 0; !tape->is_idle && i < tape->trainer->norm_count; i++) {
        const dia_norm_layer *norm = &tape->trainer->norms[i];
        dia_tensor variances = dia_tape_tensor(tape, tape->plan->norms[i].variance);
        double most = FLT_MAX / dia_variance_correction(norm, dia_tracked_count(tape, i));
        for (int64_t c = 0, count = variances.dtype ? dia_tensor_count(&variances) : 0; c < count; c++)
            if (!(((const double *)variances.data)[c] <= most))
                return dia_fail(error, DIA_ERROR_NUMERIC,
                                "node \"%.200s\": the batch holds a NaN, or values whose variance is beyond float32",
                                norm->node->name);
    }
    return DIA_OK;
}

dia_status dia_observe_statistics(const dia_tape *tape, dia_status status, dia_error *error) {
    dia_trainer *trainer = tape->trainer;
    status = status == DIA_OK ? dia_check_statistics(tape, error) : status;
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
    for (int i = 0; i < trainer->norm_count; i++)
        if (has_observed(&trainer->norms[i]))
            adopt_layer(trainer, &trainer->norms[i]);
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
