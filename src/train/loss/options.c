/* The kinds of loss, and their options. */

#include "base/options.h"
#include "base/digest.h"
#include "train/loss/terms.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    dia_term_builder *build;
    bool has_classes;
} KINDS[] = {
    [DIA_LOSS_MSE] = {"mse", dia_add_mse},
    [DIA_LOSS_L1] = {"l1", dia_add_l1},
    [DIA_LOSS_BCE] = {"bce", dia_add_bce, true},
    [DIA_LOSS_CROSS_ENTROPY] = {"cross-entropy", dia_add_cross_entropy, true},
    [DIA_LOSS_DICE] = {"dice", dia_add_dice, true},
    [DIA_LOSS_FOCAL] = {"focal", dia_add_focal, true},
    [DIA_LOSS_SSIM] = {"ssim", dia_add_ssim},
    [DIA_LOSS_SPECTRAL] = {"spectral", dia_add_spectral},
};

const char *dia_loss_name(dia_loss_kind kind) {
    return (unsigned)kind < DIA_COUNT_OF(KINDS) ? KINDS[kind].name : NULL;
}

bool dia_loss_has_classes(dia_loss_kind kind) {
    return dia_loss_name(kind) && KINDS[kind].has_classes;
}

dia_term_builder *dia_builder_of(dia_loss_kind kind) {
    return KINDS[kind].build;
}

void dia_loss_options_init(dia_loss_options *options, size_t size, dia_loss_kind kind) {
    dia_loss_options defaults = {.kind = kind, .data_range = NAN};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status read_sum(dia_loss_options *options, dia_error *error) {
    const dia_loss_sum *sum = options->sum;
    double total = 0;
    for (int i = 0; i < sum->count; i++)
        total += sum->terms[i].weight;
    if (total == 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the loss has no term with a weight above 0");
    dia_loss_kind kind = dia_loss_sum_kind(sum);
    if (!kind && options->class_weight_count)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "class weights have no effect on a loss that is an ONNX model");
    if (kind || options->has_ignored_label || options->class_axis)
        options->kind = kind ? kind : DIA_LOSS_CROSS_ENTROPY;
    if (kind && sum->count == 1 && total == 1)
        options->sum = NULL;
    return DIA_OK;
}

static dia_status check_class_weights(const dia_loss_options *options, dia_error *error) {
    bool has_weight = !options->class_weight_count;
    for (size_t i = 0; i < options->class_weight_count; i++) {
        double weight = options->class_weights[i];
        if (!(weight >= 0) || isinf(weight))
            return dia_fail(error, DIA_ERROR_ARGUMENT, "class weight %zu is %g, expected a finite number of 0 or more",
                            i, weight);
        has_weight |= weight > 0;
    }
    return has_weight ? DIA_OK : dia_fail(error, DIA_ERROR_ARGUMENT, "all class weights are 0");
}

dia_status dia_read_loss_options(const dia_loss_options *given, dia_loss_options *options, dia_error *error) {
    dia_loss_options_init(options, sizeof *options, DIA_LOSS_MSE);
    DIA_TRY(dia_options_read(options, sizeof *options, given, "dia_loss_options", error));
    if (!options->class_weights)
        options->class_weight_count = 0;
    if (options->sum)
        DIA_TRY(read_sum(options, error));
    if (!dia_loss_name(options->kind))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no loss of kind %d", (int)options->kind);
    bool has_ssim = !options->sum && options->kind == DIA_LOSS_SSIM;
    for (int i = 0; options->sum && i < options->sum->count; i++)
        has_ssim |= options->sum->terms[i].kind == DIA_LOSS_SSIM;
    if (!dia_loss_has_classes(options->kind) &&
        (options->class_weight_count || options->has_ignored_label || (options->class_axis && !has_ssim)))
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "a class axis, class weights and an ignored label go with a loss for classes, such as cross-entropy, "
            "not with %.200s",
            options->sum ? options->sum->text : dia_loss_name(options->kind));
    if (!isnan(options->data_range) && !has_ssim)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a data range goes with the loss ssim");
    if (options->data_range < 1e-12 || options->data_range > 1e12)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the data range is %g, expected 1e-12 to 1e12", options->data_range);
    return check_class_weights(options, error);
}

bool dia_is_perceptual(const dia_loss_options *loss) {
    bool is_plain = true;
    for (int i = 0; i < (loss->sum ? loss->sum->count : 1); i++) {
        dia_loss_term term = loss->sum ? loss->sum->terms[i] : (dia_loss_term){loss->kind, 1};
        is_plain &= term.kind == DIA_LOSS_MSE || term.kind == DIA_LOSS_L1 || term.weight == 0;
    }
    return !is_plain && !dia_loss_has_classes(loss->kind);
}

uint64_t dia_digest_loss(const dia_loss_options *loss) {
    const char *identity = loss->sum ? loss->sum->identity : dia_loss_name(loss->kind);
    const int64_t choices[] = {loss->kind, loss->class_axis, loss->has_ignored_label ? loss->ignored_label : INT64_MIN};
    double range = fmax(loss->data_range, 0);
    uint64_t digest = dia_digest_bytes(dia_digest_bytes(0, identity, strlen(identity)), choices, sizeof choices);
    digest = dia_digest_bytes(digest, &range, sizeof range);
    return dia_digest_bytes(digest, loss->class_weights, loss->class_weight_count * sizeof(float));
}
