/* Comparing results with targets, and the metric of all comparisons. */

#include "data/score.h"
#include "image/color.h"
#include "image/sampler.h"
#include "tensor/element.h"

#include <math.h>

size_t dia_tally_bytes(const dia_dataset *self) {
    return sizeof(dia_tally) + (size_t)dia_max(self->info.classes, 2) * sizeof(dia_class_counts);
}

int64_t dia_best_class(const float *scores, int64_t count, int64_t stride, float threshold) {
    int64_t best = count == 1 && scores[0] > threshold;
    for (int64_t c = 1; c < count; c++)
        if (scores[c * stride] > scores[best * stride])
            best = c;
    return best;
}

static void add_error(dia_tally *sums, double error) {
    sums->squared_error += error * error;
    sums->elements++;
}

static void add_class(dia_tally *sums, int64_t predicted, int64_t actual) {
    sums->counts[predicted].predicted++;
    sums->counts[actual].actual++;
    sums->counts[actual].both += predicted == actual;
}

void dia_tally_line(const dia_dataset *self, const float *output, const float *target, int64_t count, float threshold,
                    dia_tally *sums) {
    const dia_column *column = self->first_target;
    int64_t classes = column->classes, given = dia_given_classes(column);
    for (int64_t i = 0; !classes && i < count * column->output.shape[column->class_axis]; i++)
        if (!isnan(target[i]))
            add_error(sums, (double)output[i] - target[i]);
    for (int64_t i = 0; classes && i < count; i++)
        if (!isnan(target[i]) && (given > 1 || !dia_is_ignored(self, target[i])))
            add_class(sums, dia_best_class(output + i, classes, count, threshold),
                      given < classes ? (int64_t)target[i] : dia_best_class(target + i, given, count, 0.5f));
}

void dia_tally_values(const dia_dataset *self, const float *output, const float *target, float threshold,
                      dia_tally *sums) {
    const dia_column *column = self->first_target;
    const dia_tensor *shape = &column->output;
    int64_t inner = dia_shape_product(shape, column->class_axis + 1, shape->rank);
    for (int64_t line = 0; line < dia_shape_product(shape, 0, column->class_axis); line++)
        dia_tally_line(self, output + line * shape->shape[column->class_axis] * inner,
                       target + line * dia_given_classes(column) * inner, inner, threshold, sums);
}

/* Gives a pixel as `count` shares of white, which are red, green and blue, or brightness; and returns its opacity. */
static float read_shares(const float *row, int64_t x, int64_t channels, int count, float *shares) {
    dia_color color = dia_color_of(row + x * channels, channels);
    for (int c = 0; c < count; c++)
        shares[c] = (count == 1 ? dia_brightness(color) : color.channel[c]) / 255;
    return color.channel[DIA_ALPHA] / 255;
}

/* Class numbers cannot be blended, so the one under the middle of the target's pixel counts. */
static int64_t class_at(const dia_tensor *numbers, const dia_region *region, int64_t y, int64_t x) {
    int64_t place[] = {y, x};
    for (int axis = 0; axis < 2; axis++)
        place[axis] = (2 * dia_clamp(region->start[axis] + place[axis], 0, region->whole[axis] - 1) + 1) *
                      numbers->shape[axis] / (2 * region->whole[axis]);
    return dia_get_int(numbers, dia_offset_of(place, numbers->strides, 2));
}

/* Of the PSNR: white, or what the output's 1 stands for in a measurement. */
static double peak_of(const dia_dataset *self, int64_t channel) {
    const dia_image_options *image = &self->image;
    return !dia_learns_measurements(self) ? 255
           : image->denormalize           ? dia_std_of(image, channel) / dia_scale_for(image, true)
                                          : image->out_scale;
}

typedef struct comparison {
    const dia_dataset *dataset;
    const dia_image_result *drawn;
    const dia_region *region;
    dia_sampler found, wanted;
    bool is_mask;
    double gain; /* White over the peak of the PSNR. */
} comparison;

static void tally_bands(comparison *self, int64_t y, dia_tally *sums) {
    const float *found = dia_sample_row(&self->found, y), *wanted = dia_sample_row(&self->wanted, y);
    int64_t channels = self->wanted.source.shape[DIA_C];
    for (int64_t c = 0; c < channels; c++) {
        double peak = peak_of(self->dataset, c);
        for (int64_t at = c; at < self->region->size[DIA_X] * channels; at += channels)
            add_error(sums, ((double)found[at] - wanted[at]) / peak);
    }
}

static void tally_row(comparison *self, int64_t y, dia_tally *sums) {
    const dia_image_result *drawn = self->drawn;
    const float *found_row = drawn->classes ? NULL : dia_sample_row(&self->found, y);
    const float *wanted_row = dia_sample_row(&self->wanted, y);
    int64_t classes = self->dataset->info.classes;
    bool has_alpha = !self->is_mask && drawn->tensor.shape[DIA_C] % 2 == 0 && self->wanted.source.shape[DIA_C] % 2 == 0;
    int count = self->is_mask || classes == 1 || (found_row && drawn->tensor.shape[DIA_C] < 3) ? 1 : 3;
    for (int64_t x = 0; x < self->region->size[DIA_X]; x++) {
        float found[3] = {0}, wanted[3] = {wanted_row[x]}, found_opacity = 1, opacity = 1;
        if (!self->is_mask)
            opacity = read_shares(wanted_row, x, self->wanted.source.shape[DIA_C], count, wanted);
        else if (dia_is_ignored(self->dataset, wanted[0]))
            continue;
        if (found_row)
            found_opacity = read_shares(found_row, x, drawn->tensor.shape[DIA_C], count, found);
        if (!dia_holds_levels(self->wanted.source.dtype) || self->dataset->first_target->source.is_multiband)
            opacity = found_opacity = 1;
        /* What hides under transparency does not count. */
        for (int c = 0; !classes && c < count; c++)
            add_error(sums, self->gain * ((double)found[c] * (has_alpha ? found_opacity : opacity) -
                                          (double)wanted[c] * opacity));
        if (classes)
            add_class(sums,
                      found_row ? dia_best_class(found, count, 1, 0.5f) : class_at(&drawn->tensor, self->region, y, x),
                      self->is_mask && classes > 1 ? (int64_t)wanted[0] : dia_best_class(wanted, count, 1, 0.5f));
    }
}

dia_status dia_tally_picture(const dia_dataset *self, const dia_image_result *drawn, const dia_region *region,
                             const dia_tensor *target, dia_tally *sums, dia_error *error) {
    comparison pair = {self, drawn, region, .is_mask = self->first_target->source.kind == DIA_SOURCE_MASK,
                       .gain = 255 / peak_of(self, 0)};
    bool has_bands = dia_holds_bands(self->first_target) && drawn->tensor.shape[DIA_C] == target->shape[DIA_C];
    dia_arena arena = dia_arena_make(&self->arena.allocator);
    dia_region whole = dia_whole_region(target->shape);
    bool ok =
        (drawn->classes || dia_sampler_init_picture(&pair.found, &arena, &drawn->tensor, region, DIA_LINEAR)) &&
        (pair.is_mask ? dia_sampler_init : dia_sampler_init_picture)(&pair.wanted, &arena, target, &whole, DIA_LINEAR);
    for (int64_t y = 0; ok && y < target->shape[DIA_Y]; y++)
        (has_bands ? tally_bands : tally_row)(&pair, y, sums);
    dia_arena_clear(&arena);
    return ok ? DIA_OK : dia_fail_memory(error);
}

/* 10 log10(x), from log(m) = 2 atanh((m - 1) / (m + 1)). A checkpoint holds its bits, and C libraries differ in theirs.
 */
static double decibels(double ratio) {
    if (!(ratio > 0 && isfinite(ratio)))
        return log10(ratio);
    int exponent;
    double m = 2 * frexp(ratio, &exponent), s = (m - 1) / (m + 1), series = 0;
    for (int odd = 35; odd > 0; odd -= 2)
        series = series * s * s + 1.0 / odd;
    return 10 * M_LOG10E * (2 * s * series + (exponent - 1) * M_LN2);
}

double dia_metric_of(const dia_dataset *self, const dia_tally *sums) {
    if (self->info.metric == DIA_METRIC_PSNR)
        return decibels(sums->elements / sums->squared_error);
    double score = 0, total = 0, objects = 0;
    int64_t classes = dia_max(self->info.classes, 2);
    for (int64_t c = 0; c < classes; c++) {
        dia_class_counts counts = sums->counts[c];
        bool is_object = classes > 2 ? c > 0 : c == self->info.scored_class;
        objects += is_object || self->info.metric == DIA_METRIC_ACCURACY ? counts.actual : 0;
        if (self->info.metric == DIA_METRIC_ACCURACY) {
            score += counts.both;
            total += counts.actual;
        } else if ((is_object || classes > 2) && counts.predicted + counts.actual > 0) {
            score += counts.both / (counts.predicted + counts.actual - counts.both);
            total++;
        }
    }
    return objects > 0 ? score / total : NAN;
}
