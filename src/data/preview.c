/* A sheet of samples: the input, the model's output and the target, side by side. */

#include "data/dataset.h"
#include "image/color.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

enum { MOST_ROWS = 4, GAP = 4, PAPER = 128 };

static float value_at(const dia_tensor *values, int64_t y, int64_t x, int64_t c) {
    return (float)dia_get_real(values, dia_offset_of((int64_t[]){y, x, c}, values->strides, 3));
}

static uint32_t to_byte(double level) {
    return (uint32_t)lrint(level > 255 ? 255 : level > 0 ? level : 0);
}

static uint32_t picture_color(const dia_image_options *rules, const dia_tensor *values, int64_t y, int64_t x,
                              bool is_input) {
    uint32_t color = 0;
    for (int i = 0; i < 3; i++) {
        int c = values->shape[DIA_C] < 3 ? 0 : rules->bgr ? 2 - i : i;
        double value = value_at(values, y, x, c);
        double level = rules->raw && (is_input || rules->denormalize) ? 255 * value
                       : is_input ? (value * rules->std[c] + rules->mean[c]) / rules->scale
                                  : dia_level_of(value, c, rules);
        color = color << 8 | to_byte(rules->linear ? dia_from_linear((float)level) : level);
    }
    return color;
}

typedef enum { INPUT, OUTPUT, TARGET, PANEL_COUNT } panel;

static uint32_t mask_color(const dia_dataset *self, const dia_tensor *values, int64_t y, int64_t x, panel shown,
                           float threshold) {
    const float *at = dia_address(values, y * values->strides[DIA_Y] + x * values->strides[DIA_X]);
    if (shown == TARGET && dia_is_ignored(self, *at))
        return PAPER * 0x010101u;
    double label =
        shown == TARGET ? *at : (double)dia_best_class(at, values->shape[DIA_C], values->strides[DIA_C], threshold);
    return self->info.classes > 2 ? dia_image_class_color((uint32_t)label) : to_byte(255 * label) * 0x010101u;
}

/* Stretches a sample over a cell, by repeating pixels. */
static void paint(const dia_dataset *self, const dia_tensor *cell, const dia_tensor *values, panel shown,
                  float threshold) {
    bool is_mask = shown != INPUT && self->first_target->source.kind == DIA_SOURCE_MASK && self->info.classes;
    dia_image_options rules = self->image;
    rules.out_scale = dia_learns_measurements(self) ? 255 : rules.out_scale;
    for (int64_t y = 0; y < cell->shape[DIA_Y]; y++)
        for (int64_t x = 0; x < cell->shape[DIA_X]; x++) {
            int64_t row = y * values->shape[DIA_Y] / cell->shape[DIA_Y];
            int64_t column = x * values->shape[DIA_X] / cell->shape[DIA_X];
            uint32_t color = is_mask ? mask_color(self, values, row, column, shown, threshold)
                                     : picture_color(&rules, values, row, column, shown == INPUT);
            uint8_t *pixel = dia_address(cell, y * cell->strides[DIA_Y] + x * cell->strides[DIA_X]);
            for (int c = 0; c < 3; c++)
                pixel[c] = (uint8_t)(color >> (16 - 8 * c));
        }
}

static dia_status run_samples(dia_trainer *trainer, dia_dataset *self, dia_error *error) {
    DIA_TRY(dia_check_prepared(self, error));
    if (!self->first_target || !dia_is_pictured(self->first_target))
        return dia_fail(error, DIA_ERROR_UNSUPPORTED, "a preview needs targets that are pictures or masks");
    dia_split split = self->info.samples[DIA_SPLIT_VALIDATION] ? DIA_SPLIT_VALIDATION : DIA_SPLIT_TRAINING;
    return dia_evaluate_samples(trainer, self, split, 0, dia_min(self->info.samples[split], MOST_ROWS), NULL, error);
}

dia_tensor *dia_trainer_preview(dia_trainer *trainer, dia_dataset *dataset, dia_error *error) {
    if (run_samples(trainer, dataset, error) != DIA_OK)
        return NULL;
    const dia_column *target = dataset->first_target, *lead = dataset->lead;
    const dia_tensor *output = dia_trainer_output(trainer, target->port);
    const dia_tensor *batches[] = {&lead->batch, output, &target->batch};
    dia_tensor made = dia_first_example(output, target->layout);
    int64_t rows = output->shape[0], size[2];
    for (int axis = 0; axis < 2; axis++)
        size[axis] = dia_max(made.shape[axis], dataset->info.window[axis]);
    int64_t shape[] = {rows * (size[DIA_Y] + GAP) - GAP, PANEL_COUNT * (size[DIA_X] + GAP) - GAP, 3};
    dia_tensor *sheet = dia_tensor_new(DIA_U8, 3, shape, error);
    if (!sheet)
        return NULL;
    memset(sheet->data, PAPER, dia_tensor_bytes(sheet));
    for (int64_t row = 0; row < rows; row++)
        for (panel shown = INPUT; shown < PANEL_COUNT; shown++) {
            dia_tensor cell = dia_cropped(sheet, (int64_t[]){row * (size[0] + GAP), shown * (size[1] + GAP)}, size);
            dia_tensor values = dia_sample_values(batches[shown], (shown == INPUT ? lead : target)->layout, row);
            paint(dataset, &cell, &values, shown, dia_class_threshold(trainer, dataset));
        }
    return sheet;
}
