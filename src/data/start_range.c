/* The range of the starting model's output, which the targets must share. Fresh weights may give any numbers. But if
 * trained ones give numbers that make no picture, the options are wrong. */

#include "data/score.h"
#include "train/rates.h"
#include "train/trainer.h"

#include <math.h>

/* In decibels: the PSNR of a picture that resembles its target, and a gain that halves the error. */
enum { LIKENESS = 20, CLEAR_GAIN = 6 };

static bool assumes_range(const dia_dataset *self) {
    return self->first_target && dia_is_pictured(self->first_target) && !self->info.classes && !self->image.clip &&
           !self->image.denormalize && !dia_holds_bands(self->first_target);
}

dia_status dia_find_output_units(dia_dataset *self, dia_error *error) {
    const dia_image_options *image = &self->image;
    bool normalizes = fabs(image->scale * image->out_scale - 1) > 1e-6 || image->out_offset != 0;
    for (int c = 0; c < DIA_COUNT_OF(image->mean); c++)
        normalizes |= image->mean[c] != 0 || image->std[c] != 1;
    if (!normalizes || image->raw || !assumes_range(self))
        return DIA_OK;
    dia_scorer scorer;
    dia_status status = dia_open_scorer(&scorer, &(dia_validator){.dataset = self, .image = image}, 0, error);
    if (status == DIA_OK)
        status = dia_score_example(&scorer, 0, &(dia_tally){0}, error);
    self->image.denormalize =
        scorer.pictures && scorer.pictures->request_count && scorer.pictures->requests->denormalizes;
    dia_close_scorer(&scorer);
    /* What else keeps the model from drawing shows when it is scored. */
    return status == DIA_ERROR_MEMORY ? status : DIA_OK;
}

/* Whether the model's pictures resemble the targets in one of the usual ranges, as those of no fresh model do. */
static dia_status try_ranges(dia_validator validator, double metric, bool *fits, dia_error *error) {
    static const struct { double scale, offset; } ranges[] = {{255, 0}, {127.5, 127.5}, {1, 0}};
    dia_image_options image = validator.dataset->image;
    image.clip = true;
    validator.image = &image;
    for (int i = 0; !*fits && i < DIA_COUNT_OF(ranges); i++) {
        image.out_scale = ranges[i].scale;
        image.out_offset = ranges[i].offset;
        dia_score score = {0};
        DIA_TRY(dia_score_model(&validator, &score, error));
        *fits = score.metric >= fmax(LIKENESS, metric + CLEAR_GAIN);
    }
    return DIA_OK;
}

dia_status dia_check_start_range(const dia_validator *validator, double metric, dia_error *error) {
    const dia_dataset *dataset = validator->dataset;
    if (!assumes_range(dataset) || isnan(metric) || metric >= LIKENESS)
        return DIA_OK;
    dia_validator strict = *validator;
    strict.image = &dataset->image;
    dia_status status = dia_score_model(&strict, &(dia_score){0}, error);
    if (status != DIA_ERROR_NUMERIC)
        return status;
    dia_error refusal = *error;
    bool is_trained = dia_looks_trained(validator->trainer->model);
    DIA_TRY(try_ranges(*validator, metric, &is_trained, error));
    if (!is_trained)
        return DIA_OK;
    *error = refusal;
    return status;
}
