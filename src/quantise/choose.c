/* Each layer is tried alone among float ones. The noises of layers add up, so those that add the most for their work
 * stay in float, for as long as the error that this saves is worth the time. */

#include "base/text.h"
#include "quantise/job.h"
#include "tensor/view.h"

#include <math.h>

/* An error of 1% of the outputs' deviation is as bad as this many percent of the work in float, at first. The cube of
 * that share counts too, so that only a badly harmed model is mostly float. */
static const double WORK_FOR_ERROR = 25, CUBE_WEIGHT = 3;

/* A model with no more noise than this, 50 dB, is not searched. */
static const double NEGLIGIBLE_NOISE = 1e-5;

/* A layer that adds this much, 30 dB, may be harmed by float16 too. */
static const double GRAVE_NOISE = 1e-3;

static const double SEARCH_BUDGET = 1e12;
enum { FEWEST_SEARCHED = 2, MOST_SEARCHED = 16 };

/* The file stays within this share of its size in float32. A table's work is this much of its share of that size. */
static const double LARGEST_FILE = 0.39, TABLE_WORK = 0.25;

typedef struct chooser {
    dia_quantising *job;
    dia_sample_list samples;
    dia_tensor *answers; /* [samples, judged], from the float network */
    dia_difference *differences;
    dia_layer **order; /* in which layers go to float */
} chooser;

dia_status dia_mark_kept_layers(dia_quantising *job, dia_error *error) {
    for (size_t p = 0; p < job->options.keep_float_count; p++) {
        const char *pattern = job->options.keep_float[p];
        bool has_match = false;
        for (int i = 0; pattern && i < job->layer_count; i++) {
            dia_layer *layer = job->layers[i];
            if (!strcmp(pattern, layer->name) || dia_matches_glob(pattern, layer->name) ||
                dia_matches_glob(pattern, layer->weight_name))
                has_match = layer->is_kept_float = true;
        }
        if (!has_match)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "the pattern \"%.200s\" matches no layer with weights, such as \"%.200s\"",
                            pattern ? pattern : "", job->layers[0]->name);
    }
    return DIA_OK;
}

static void set_form(dia_layer *layer, bool is_quantised) {
    layer->is_integer = is_quantised && layer->use_count;
    layer->weight_type = is_quantised ? DIA_I8 : DIA_F32;
}

/* The first `count` of the order are float, and the rest are not. */
static void keep_first(const chooser *self, int count) {
    for (int i = 0; i < self->job->layer_count; i++)
        set_form(self->order[i], i >= count);
}

static dia_status find_answers(chooser *self, dia_trial_model *trial, dia_error *error) {
    dia_quantising *job = self->job;
    dia_tensor *answer = self->answers;
    DIA_TRY(dia_open_probe(job, job->judged, job->judged_count, trial, error));
    for (int s = 0; s < self->samples.count; s++) {
        DIA_TRY(dia_run_trial(trial, self->samples.items[s], error));
        for (size_t i = 0; i < job->judged_count; i++, answer++) {
            const dia_tensor *found = dia_session_output(trial->session, i);
            *answer = found->rank == DIA_FREE ? *found
                                              : dia_network_tensor(&job->net, found->dtype, found->rank, found->shape);
            DIA_TRY(dia_network_status(&job->net, error));
            if (found->rank != DIA_FREE)
                dia_convert(answer, found);
        }
    }
    return DIA_OK;
}

/* The noise with the layers as they are now. A run that its values make fail has the most. */
static dia_status measure(const chooser *self, double *noise, dia_error *error) {
    static const double MOST_NOISE = 1e12;
    const dia_quantising *job = self->job;
    dia_network fork;
    dia_trial_model trial;
    dia_write_quantised(job, &fork);
    dia_set_outputs(&fork, job->judged, job->judged_count);
    memset(self->differences, 0, job->judged_count * sizeof *self->differences);
    dia_status status = dia_open_trial(job, &fork, &trial, error);
    for (int s = 0; status == DIA_OK && s < self->samples.count; s++) {
        status = dia_run_trial(&trial, self->samples.items[s], error);
        for (size_t i = 0; status == DIA_OK && i < job->judged_count; i++)
            dia_add_difference(&self->differences[i], &self->answers[(size_t)s * job->judged_count + i],
                               dia_session_output(trial.session, i));
    }
    bool has_misfit = trial.session && (status == DIA_ERROR_SHAPE || status == DIA_ERROR_ARGUMENT);
    dia_close_trial(&trial);
    *noise = has_misfit ? MOST_NOISE : fmin(dia_relative_noise(self->differences, job->judged_count), MOST_NOISE);
    return has_misfit ? DIA_OK : status;
}

static void find_work(const dia_quantising *job) {
    double total = 0;
    for (int i = 0; i < job->layer_count; i++)
        total += job->layers[i]->cost;
    for (int i = 0; i < job->layer_count; i++) {
        dia_layer *layer = job->layers[i];
        layer->work = layer->use_count ? layer->cost / total : 0;
        layer->price = layer->use_count
                           ? layer->work
                           : TABLE_WORK * (double)dia_tensor_bytes(&layer->weights) / (double)job->float_bytes;
    }
}

static bool goes_before(const dia_layer *a, const dia_layer *b) {
    return a->is_kept_float != b->is_kept_float ? a->is_kept_float : a->damage * b->price > b->damage * a->price;
}

static void sort_layers(const chooser *self) {
    for (int i = 0; i < self->job->layer_count; i++) {
        int place = i;
        for (; place > 0 && goes_before(self->job->layers[i], self->order[place - 1]); place--)
            self->order[place] = self->order[place - 1];
        self->order[place] = self->job->layers[i];
    }
}

static dia_status find_damages(const chooser *self, int first, dia_error *error) {
    const dia_quantising *job = self->job;
    keep_first(self, job->layer_count);
    for (int i = first; i < job->layer_count; i++) {
        set_form(self->order[i], true);
        DIA_TRY(measure(self, &self->order[i]->damage, error));
        set_form(self->order[i], false);
        DIA_TRY(dia_report_progress(job, i + 1, job->layer_count, error));
    }
    return DIA_OK;
}

/* How many layers of the order stay in float: the fewest that promise no more noise than `allowed`, or the best
 * bargain if that is more. */
static int count_worth_keeping(const chooser *self, int first, double allowed) {
    double noise = 0, kept = 0, least = INFINITY;
    int best = self->job->layer_count, fewest = best;
    for (int i = 0; i < self->job->layer_count; i++)
        kept += self->order[i]->price;
    for (int count = best; count >= first; count--) {
        double badness = WORK_FOR_ERROR * sqrt(noise) + kept + CUBE_WEIGHT * kept * kept * kept;
        fewest = noise <= allowed ? count : fewest;
        best = badness <= least ? count : best;
        least = fmin(least, badness);
        if (count > first) {
            noise += self->order[count - 1]->damage;
            kept -= self->order[count - 1]->price;
        }
    }
    return (int)dia_max(best, fewest);
}

/* The caller's bound holds for each output on the held-out samples, which may show what the others did not. */
static dia_status keep_enough(const chooser *self, double allowed, int *count, dia_error *error) {
    enum { STEPS = 16 };
    dia_quantising *job = self->job;
    size_t outputs = job->net.graph->n_output;
    dia_difference *differences = DIA_NETWORK_NEW(&job->net, dia_difference, outputs);
    if (!differences)
        return dia_fail_memory(error);
    while (*count < job->layer_count) {
        keep_first(self, *count);
        DIA_TRY(dia_compare_held_out(job, differences, error));
        bool is_near = true;
        for (size_t i = 0; i < outputs; i++)
            is_near &= dia_relative_noise(&differences[i], 1) <= allowed;
        if (is_near)
            break;
        *count = (int)dia_min(*count + dia_ceil_div(job->layer_count, STEPS), job->layer_count);
        DIA_TRY(dia_report_progress(job, 1, 1, error));
    }
    return DIA_OK;
}

static bool suits_half(const dia_layer *layer) {
    const float *weights = layer->weights.data;
    float largest = 0;
    for (int64_t i = 0, count = dia_tensor_count(&layer->weights); i < count; i++)
        largest = fabsf(weights[i]) > largest ? fabsf(weights[i]) : largest;
    return largest > 0x1p-8F && largest < 0x1p15F;
}

static dia_status find_spare_bytes(const chooser *self, double *spare, dia_error *error) {
    const dia_quantising *job = self->job;
    keep_first(self, 0);
    dia_network fork;
    dia_write_quantised(job, &fork);
    dia_network_tidy(&fork);
    dia_status status = dia_network_status(&fork, error);
    double whole = fmax((double)job->float_bytes, (double)protobuf_c_message_get_packed_size(&job->net.model->base));
    *spare =
        status == DIA_OK ? LARGEST_FILE * whole - (double)protobuf_c_message_get_packed_size(&fork.model->base) : 0;
    dia_network_close(&fork);
    return status;
}

/* Float layers have float16 weights while there is room, and then int8. Those that are gravely harmed have float32 if
 * they can. What the caller has asked for, and a file that is too large anyway, are not cut down to size. */
static dia_status choose_weight_types(const chooser *self, int count, dia_error *error) {
    double spare;
    DIA_TRY(find_spare_bytes(self, &spare, error));
    keep_first(self, count);
    spare = spare > 0 ? spare : INFINITY;
    for (int i = 0; i < count && self->job->options.min_snr == -INFINITY; i++) {
        dia_layer *layer = self->order[i];
        double weights = (double)dia_tensor_count(&layer->weights);
        if (layer->is_kept_float)
            continue;
        if (weights <= spare && suits_half(layer) && (layer->damage < GRAVE_NOISE || 3 * weights > spare))
            layer->weight_type = DIA_F16;
        else if (3 * weights > spare)
            layer->weight_type = DIA_I8;
        spare -= (double)(dia_dtype_size(layer->weight_type) - 1) * weights;
    }
    return DIA_OK;
}

dia_status dia_choose_layers(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    chooser self = {
        job, dia_affordable(job, job->training, SEARCH_BUDGET / job->layer_count, FEWEST_SEARCHED, MOST_SEARCHED)};
    self.answers = DIA_NETWORK_NEW(net, dia_tensor, (size_t)self.samples.count * job->judged_count);
    self.differences = DIA_NETWORK_NEW(net, dia_difference, job->judged_count);
    self.order = DIA_NETWORK_NEW(net, dia_layer *, job->layer_count);
    DIA_TRY(dia_network_status(net, error));
    dia_trial_model trial;
    dia_status status = find_answers(&self, &trial, error);
    dia_close_trial(&trial);
    DIA_TRY(status);
    find_work(job);
    sort_layers(&self);
    int count = 0;
    while (count < job->layer_count && self.order[count]->is_kept_float)
        count++;
    double noise, allowed = pow(10, -job->options.min_snr / 10);
    keep_first(&self, count);
    DIA_TRY(measure(&self, &noise, error));
    if (noise > NEGLIGIBLE_NOISE || isfinite(allowed)) {
        DIA_TRY(find_damages(&self, count, error));
        sort_layers(&self);
        count = count_worth_keeping(&self, count, allowed);
    }
    if (isfinite(allowed))
        DIA_TRY(keep_enough(&self, allowed, &count, error));
    return choose_weight_types(&self, count, error);
}
