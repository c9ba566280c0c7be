/* Runs the float network on the samples, and looks at what its layers read. */

#include "base/parallel.h"
#include "quantise/job.h"
#include "tensor/shape.h"

#include <math.h>

/* A pass takes as many samples as this many operations pay for. Moving a byte takes as long as about ten. */
static const double PASS_BUDGET = 5e11, BYTE_COST = 10;
enum { FEWEST_SAMPLES = 16, MOST_SAMPLES = 256 };

typedef struct observer {
    dia_quantising *job;
    dia_trial_model trial;
    uint64_t seed;
    int half; /* of the examples, in which the sample is */
} observer;

dia_sample_list dia_observed_samples(const dia_quantising *job) {
    return dia_affordable(job, job->training, PASS_BUDGET, FEWEST_SAMPLES, MOST_SAMPLES);
}

static const dia_tensor *observed(const observer *self, int64_t activation) {
    return dia_session_output(self->trial.session, (size_t)activation);
}

static const dia_tensor *input_of(const observer *self, const dia_layer_use *use) {
    int index = 0;
    while (self->job->activations[index] != use->input)
        index++;
    return observed(self, index);
}

/* Without products, there are only the outputs to run for. */
static dia_status open_observer(observer *self, dia_error *error) {
    dia_quantising *job = self->job;
    size_t count = (size_t)job->activation_count;
    char **names = DIA_NETWORK_NEW(&job->net, char *, count);
    for (size_t i = 0; names && i < count; i++)
        names[i] = job->activations[i]->name;
    DIA_TRY(dia_network_status(&job->net, error));
    return dia_open_probe(job, count ? names : job->judged, count ? count : job->judged_count, &self->trial, error);
}

static dia_status observe(observer *self, dia_task_function *function, int64_t tasks, dia_error *error) {
    dia_quantising *job = self->job;
    dia_sample_list samples = dia_observed_samples(job);
    int64_t examples = dia_examples_among(samples);
    for (int s = 0; s < samples.count; s++) {
        DIA_TRY(dia_run_trial(&self->trial, samples.items[s], error));
        self->seed = (uint64_t)s;
        self->half = samples.items[s]->example >= samples.items[examples / 2]->example;
        dia_parallel_for(job->model_options.pool, tasks, function, self);
        DIA_TRY(dia_report_progress(job, s + 1, samples.count, error));
    }
    return DIA_OK;
}

static void add_run(struct dia_channel *channel, const float *x, int64_t count, int half) {
    float low = 0, high = 0;
    double sum = 0, squares = 0;
    int64_t nonzeros = 0;
    for (int64_t i = 0; i < count; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
        nonzeros += x[i] != 0;
        sum += x[i];
        squares += (double)x[i] * x[i];
    }
    float reach = high > -low ? high : -low;
    channel->low = low < channel->low ? low : channel->low;
    channel->high = high > channel->high ? high : channel->high;
    channel->reach[half] = reach > channel->reach[half] ? reach : channel->reach[half];
    channel->sum += sum;
    channel->squares += squares;
    channel->nonzeros += (double)nonzeros;
}

static void add_channels(void *context, int64_t index, int worker) {
    (void)worker;
    dia_activation *activation = ((observer *)context)->job->activations[index];
    const dia_tensor *x = observed(context, index);
    int64_t count = dia_tensor_count(x), channels = activation->channels;
    int64_t run = channels == 1 ? count : activation->is_spatial ? dia_shape_product(x, 2, x->rank) : 1;
    for (int64_t at = 0; at < count;)
        for (int64_t c = 0; c < channels; c++, at += run)
            add_run(&activation->statistics[c], (const float *)x->data + at, run, ((observer *)context)->half);
    activation->count += (double)count / (double)channels;
}

static void find_costs(const observer *self) {
    dia_quantising *job = self->job;
    job->cost = 1;
    for (size_t i = 0; i < dia_session_step_count(self->trial.session); i++) {
        const dia_step_info *step = dia_session_step(self->trial.session, i);
        job->cost += step->flops + BYTE_COST * step->bytes;
    }
    for (int i = 0; i < job->layer_count; i++)
        for (int k = 0; k < job->layers[i]->use_count; k++)
            job->layers[i]->cost += dia_cost_of_use(job->layers[i]->uses[k], input_of(self, job->layers[i]->uses[k]));
}

/* A later picture may have any pixels, whatever these had. */
static void start_channels(dia_quantising *job, dia_activation *activation) {
    const dia_calibration *calibration = job->calibration;
    activation->statistics = DIA_NETWORK_NEW(&job->net, struct dia_channel, activation->channels);
    for (int i = 0; activation->statistics && i < calibration->input_count; i++)
        for (int64_t c = 0; c < activation->channels && !strcmp(calibration->model->inputs[i].name, activation->name);
             c++)
            activation->statistics[c] = (struct dia_channel){calibration->given[i].low, calibration->given[i].high};
}

static dia_status observe_channels(observer *self, dia_error *error) {
    dia_quantising *job = self->job;
    for (int i = 0; i < job->activation_count; i++)
        start_channels(job, job->activations[i]);
    DIA_TRY(open_observer(self, error));
    DIA_TRY(dia_run_trial(&self->trial, job->training.items[0], error));
    find_costs(self);
    DIA_TRY(observe(self, add_channels, job->activation_count, error));
    for (int i = 0; i < job->activation_count; i++)
        for (int64_t c = 0; c < job->activations[i]->channels; c++)
            if (!isfinite(job->activations[i]->statistics[c].squares))
                return dia_fail(error, DIA_ERROR_NUMERIC,
                                "for these inputs the float model has a NaN or an infinity in \"%.200s\"",
                                job->activations[i]->name);
    return DIA_OK;
}

dia_status dia_observe_channels(dia_quantising *job, dia_error *error) {
    observer self = {job};
    dia_status status = observe_channels(&self, error);
    dia_close_trial(&self.trial);
    return status;
}

static void add_peak(float *peaks, float peak) {
    for (int i = 0; i < DIA_PEAKS; i++) {
        float other = fminf(peaks[i], peak);
        peaks[i] = fmaxf(peaks[i], peak);
        peak = other;
    }
}

/* Zero is exact at any scale, so it does not count. */
static void add_to_histogram(dia_activation *activation, const dia_tensor *values) {
    uint32_t counts[DIA_HISTOGRAM_BINS] = {0};
    const float *x = values->data, low = activation->low, last = DIA_HISTOGRAM_BINS - 1;
    float factor = DIA_HISTOGRAM_BINS / (activation->high - low), least = 0, greatest = 0;
    for (int64_t i = 0, count = dia_tensor_count(values); i < count; i++) {
        least = x[i] < least ? x[i] : least;
        greatest = x[i] > greatest ? x[i] : greatest;
        float place = (x[i] - low) * factor;
        place = place > 0 ? place : 0;
        counts[(int)(place < last ? place : last)] += x[i] != 0;
    }
    for (int bin = 0; bin < DIA_HISTOGRAM_BINS; bin++)
        activation->histogram[bin] += counts[bin];
    add_peak(activation->peaks[0], -least);
    add_peak(activation->peaks[1], greatest);
}

/* The tasks are the layers and then the activations. */
static void add_values(void *context, int64_t index, int worker) {
    (void)worker;
    const observer *self = context;
    const dia_quantising *job = self->job;
    if (index >= job->layer_count) {
        add_to_histogram(job->activations[index - job->layer_count], observed(self, index - job->layer_count));
        return;
    }
    const dia_layer *layer = job->layers[index];
    for (int k = 0; k < layer->use_count; k++)
        dia_add_patches(layer->uses[k], input_of(self, layer->uses[k]), self->seed);
}

/* Those that share a scale have the same bins. */
static void start_histograms(dia_quantising *job) {
    for (int i = 0; i < job->activation_count; i++) {
        dia_activation *own = job->activations[i], *leader = dia_leader_among(own);
        own->histogram = DIA_NETWORK_NEW(&job->net, double, DIA_HISTOGRAM_BINS);
        for (int64_t c = 0; c < own->channels; c++) {
            leader->low = fminf(leader->low, own->statistics[c].low);
            leader->high = fmaxf(leader->high, own->statistics[c].high);
        }
    }
    for (int i = 0; i < job->activation_count; i++) {
        dia_activation *own = job->activations[i], *leader = dia_leader_among(own);
        if (leader->low == leader->high)
            leader->high = 1;
        own->low = leader->low;
        own->high = leader->high;
    }
}

dia_status dia_observe_values(dia_quantising *job, dia_error *error) {
    start_histograms(job);
    for (int i = 0; i < job->layer_count; i++)
        if (job->layers[i]->use_count)
            dia_start_moments(job, job->layers[i], dia_observed_samples(job).count);
    observer self = {job};
    dia_status status = open_observer(&self, error);
    if (status == DIA_OK)
        status = observe(&self, add_values, job->layer_count + job->activation_count, error);
    dia_close_trial(&self.trial);
    return status;
}
