/* The loss and the metric of the examples that are held out. */

#include "data/dataset.h"
#include "train/tape.h"

#include <math.h>

typedef struct class_counts {
    double predicted, actual, both;
} class_counts;

/* All doubles, which add up over the ranks. */
typedef struct tally {
    double loss, squared_error, elements;
    class_counts counts[];
} tally;

int64_t dia_best_class(const float *scores, int64_t count, int64_t stride, float threshold) {
    int64_t best = count == 1 && scores[0] > threshold;
    for (int64_t c = 1; c < count; c++)
        if (scores[c * stride] > scores[best * stride])
            best = c;
    return best;
}

float dia_even_odds(const dia_trainer *trainer, const dia_dataset *self) {
    return trainer->own_tape->plan->outputs[self->judged->port].head.squash == DIA_SQUASH_NONE ? 0 : 0.5f;
}

static void add_errors(tally *sums, const dia_tensor *output, const dia_tensor *target) {
    const float *found = output->data, *wanted = target->data;
    int64_t count = dia_tensor_count(target);
    for (int64_t i = 0; i < count; i++)
        sums->squared_error += ((double)found[i] - wanted[i]) * ((double)found[i] - wanted[i]);
    sums->elements += (double)count;
}

static void add_classes(const dia_dataset *self, tally *sums, const dia_tensor *output, float threshold) {
    const dia_tensor *target = &self->judged->batch;
    int axis = self->judged->class_axis;
    int64_t classes = self->judged->classes, given = axis ? target->shape[axis] : 1;
    int64_t inner = dia_shape_product(target, axis + 1, target->rank), lines = dia_tensor_count(target) / given / inner;
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < inner; i++) {
            const float *label = (const float *)target->data + line * given * inner + i;
            if (given == 1 && dia_is_ignored(self, *label))
                continue;
            const float *scores = (const float *)output->data + line * classes * inner + i;
            int64_t actual = given < classes ? (int64_t)*label : dia_best_class(label, given, inner, 0.5f);
            int64_t predicted = dia_best_class(scores, classes, inner, threshold);
            sums->counts[predicted].predicted++;
            sums->counts[actual].actual++;
            sums->counts[actual].both += predicted == actual;
        }
}

static double metric_of(const dia_dataset *self, const tally *sums) {
    if (self->info.metric == DIA_METRIC_PSNR) {
        double peak = self->judged->source.kind == DIA_SOURCE_PICTURE ? 255 / self->image.out_scale : 1;
        return 10 * log10(peak * peak * sums->elements / sums->squared_error);
    }
    double score = 0, total = 0;
    int64_t classes = dia_max(self->info.classes, 2);
    for (int64_t c = 0; c < classes; c++) {
        class_counts counts = sums->counts[c];
        if (self->info.metric == DIA_METRIC_ACCURACY) {
            score += counts.both;
            total += counts.actual;
        } else if ((c > 0 || classes > 2) && counts.predicted + counts.actual > 0) {
            score += counts.both / (counts.predicted + counts.actual - counts.both);
            total++;
        }
    }
    return total > 0 ? score / total : 1;
}

dia_status dia_evaluate_samples(dia_trainer *trainer, dia_dataset *self, dia_split split, int64_t first, int64_t count,
                                double *loss, dia_error *error) {
    const dia_batch *batch = &self->batch;
    DIA_TRY(dia_load_batch(self, split, 0, first, count, error));
    DIA_TRY(dia_trainer_evaluate(trainer, batch->inputs, batch->input_count, batch->targets, batch->target_count, loss,
                                 error));
    dia_tensor expected = self->judged->output;
    expected.shape[0] = count;
    const dia_tensor *output = dia_trainer_output(trainer, self->judged->port);
    if (output && output->dtype == DIA_F32 && dia_same_shape(output, &expected))
        return DIA_OK;
    return dia_fail(error, DIA_ERROR_SHAPE, "the trainer's output \"%s\" is not float32 %s, as the data set expects",
                    self->judged->info->name, dia_shape_of(&expected).text);
}

static dia_status add_batch(dia_trainer *trainer, dia_dataset *self, int64_t first, int64_t count, tally *sums,
                            dia_error *error) {
    double loss;
    DIA_TRY(dia_evaluate_samples(trainer, self, DIA_SPLIT_VALIDATION, first, count, &loss, error));
    const dia_tensor *output = dia_trainer_output(trainer, self->judged->port);
    sums->loss += loss * (double)count;
    if (self->info.metric == DIA_METRIC_PSNR)
        add_errors(sums, output, &self->judged->batch);
    else
        add_classes(self, sums, output, dia_even_odds(trainer, self));
    return DIA_OK;
}

static dia_status add_share(dia_trainer *trainer, dia_dataset *self, int64_t batch_size, tally *sums,
                            dia_error *error) {
    int64_t first, left = dia_ranks_share(trainer->ranks, self->info.samples[DIA_SPLIT_VALIDATION], &first);
    int64_t most = (batch_size - 1) / dia_ranks_count(trainer->ranks) + 1;
    for (int64_t count; left > 0; first += count, left -= count)
        DIA_TRY(add_batch(trainer, self, first, count = dia_min(most, left), sums, error));
    return DIA_OK;
}

dia_status dia_trainer_validate(dia_trainer *trainer, dia_dataset *dataset, int64_t batch_size, double *loss,
                                double *metric, dia_error *error) {
    DIA_TRY(dia_check_prepared(dataset, error));
    int64_t samples = dataset->info.samples[DIA_SPLIT_VALIDATION];
    if (!trainer || !samples || !dataset->judged || batch_size < 1 || !loss || !metric)
        return dia_fail(
            error, DIA_ERROR_ARGUMENT,
            "validating needs a trainer, examples held out, a target, a batch size, and places for the results");
    size_t bytes = sizeof(tally) + (size_t)dia_max(dataset->info.classes, 2) * sizeof(class_counts);
    tally *sums = dia_alloc_zeroed(&dataset->arena.allocator, bytes);
    dia_status status = sums ? add_share(trainer, dataset, batch_size, sums, error) : dia_fail_memory(error);
    status = dia_ranks_agree(trainer->ranks, status, error);
    if (status == DIA_OK)
        status = dia_ranks_reduce(trainer->ranks, (double *)sums, bytes / sizeof(double), DIA_COMBINE_SUM, error);
    if (status == DIA_OK && sums) {
        *loss = sums->loss / (double)samples;
        *metric = metric_of(dataset, sums);
    }
    dia_free(sums);
    return status;
}
