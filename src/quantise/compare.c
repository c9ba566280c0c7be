#include "quantise/job.h"
#include "tensor/element.h"
#include "tensor/shape.h"

#include <math.h>

static const double COMPARING_BUDGET = 2e11;
enum { FEWEST_COMPARED = 8, MOST_COMPARED = 256 };

enum { FOLLOWS_LAYER = 1, FOLLOWS_CHOICE = 2, IS_SOUGHT = 4, IS_JUDGED = 8 };

static void mark_outputs(const dia_network *net, const dia_file_node *node, unsigned marks) {
    for (size_t i = 0; i < node->n_output; i++)
        if (*node->output[i])
            dia_wire_named(net, node->output[i])->marks = marks;
}

static void find_choices(const dia_quantising *job) {
    const dia_network *net = &job->net;
    for (size_t n = 0; n < net->graph->n_node; n++) {
        const dia_file_node *node = net->graph->node[n];
        unsigned marks = dia_use_at(job, node) ? FOLLOWS_LAYER : 0;
        for (size_t i = 0; i < node->n_input; i++) {
            const dia_wire *input = dia_input_wire(net, node, i);
            marks |= input && input->producer ? input->marks : 0;
        }
        if (marks && dia_is_type(node, "ArgMax ArgMin Compress NonMaxSuppression NonZero TopK Unique"))
            marks |= FOLLOWS_CHOICE;
        mark_outputs(net, node, dia_is_type(node, "Shape") ? marks & FOLLOWS_CHOICE : marks);
    }
}

static void judge(dia_quantising *job, dia_wire *wire) {
    if (!(wire->marks & IS_JUDGED))
        DIA_NETWORK_APPEND(&job->net, job->judged, job->judged_count, wire->name);
    wire->marks |= IS_JUDGED;
}

static void judge_last_layers(dia_quantising *job) {
    dia_network *net = &job->net;
    for (size_t n = net->graph->n_node; n-- > 0;) {
        const dia_file_node *node = net->graph->node[n];
        unsigned marks = 0;
        for (size_t i = 0; i < node->n_output; i++)
            marks |= *node->output[i] ? dia_wire_named(net, node->output[i])->marks : 0;
        if (!(marks & IS_SOUGHT) || (dia_is_type(node, "Shape") && !(marks & FOLLOWS_CHOICE)))
            continue;
        if (dia_use_at(job, node) && !(marks & FOLLOWS_CHOICE))
            judge(job, dia_wire_named(net, dia_use_at(job, node)->result));
        else
            for (size_t i = 0; i < node->n_input; i++)
                if (*node->input[i])
                    dia_input_wire(net, node, i)->marks |= IS_SOUGHT;
    }
}

/* Probabilities hide an error wherever the samples leave no doubt, so their logits are judged. A choice, as of the best
 * boxes, turns a small error into none or a huge one, so the layers before it are. */
dia_status dia_find_judged(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    find_choices(job);
    for (size_t i = 0; i < net->graph->n_output; i++) {
        dia_wire *wire = dia_wire_named(net, net->graph->output[i]->name);
        while (
            dia_is_type(wire->producer, "Cast Flatten Identity LogSoftmax Reshape Sigmoid Softmax Squeeze Transpose"))
            wire = dia_input_wire(net, wire->producer, 0);
        if (wire->marks & FOLLOWS_CHOICE)
            wire->marks |= IS_SOUGHT;
        else
            judge(job, wire);
    }
    judge_last_layers(job);
    for (size_t i = 0, count = job->judged_count ? 0 : net->graph->n_output; i < count; i++)
        judge(job, dia_wire_named(net, net->graph->output[i]->name));
    return dia_network_status(net, error);
}

static double element(const dia_tensor *tensor, int64_t index) {
    return tensor->dtype == DIA_F32 ? ((const float *)tensor->data)[index] : dia_get_real(tensor, index);
}

static int64_t best_of(const dia_tensor *scores, int64_t first, int64_t count) {
    int64_t best = first;
    for (int64_t i = first; i < first + count; i++)
        best = element(scores, i) > element(scores, best) ? i : best;
    return best;
}

/* Scores are [rows, classes], perhaps with further axes of one position. */
static void add_choices(dia_difference *d, const dia_tensor *wanted, const dia_tensor *found) {
    int64_t count = dia_tensor_count(wanted), classes = wanted->rank > 1 ? wanted->shape[1] : 1;
    if (!dia_is_float(wanted->dtype)) {
        d->choices += (double)count;
        for (int64_t i = 0; i < count; i++)
            d->same_choices += found && element(wanted, i) == element(found, i);
    } else if (classes > 1 && count == wanted->shape[0] * classes) {
        d->choices += (double)wanted->shape[0];
        for (int64_t i = 0; i < count; i += classes)
            d->same_choices += found && best_of(wanted, i, classes) == best_of(found, i, classes);
    }
}

void dia_add_difference(dia_difference *d, const dia_tensor *wanted, const dia_tensor *found) {
    if (wanted->rank == DIA_FREE)
        return;
    if (found->rank == DIA_FREE || !dia_same_shape(wanted, found)) {
        d->reshaped++;
        found = NULL;
    }
    for (int64_t i = 0, count = dia_tensor_count(wanted); i < count; i++) {
        double value = element(wanted, i), error = fabs(value - (found ? element(found, i) : 0));
        if (!isfinite(value))
            continue;
        error = isnan(error) ? INFINITY : error;
        d->noise += error * error;
        d->sum += value;
        d->squares += value * value;
        d->count++;
        d->largest_error = error > d->largest_error ? error : d->largest_error;
        d->largest_value = fabs(value) > d->largest_value ? fabs(value) : d->largest_value;
    }
    add_choices(d, wanted, found);
}

/* Values that are all the same are measured by their size, and zeros against 1. */
double dia_variance_of(const dia_difference *d) {
    double power = d->squares / d->count, variance = power - d->sum * d->sum / d->count / d->count;
    return variance > 1e-9 * power ? variance : power > 0 ? power : 1;
}

double dia_relative_noise(const dia_difference *differences, size_t count) {
    double sum = 0;
    for (const dia_difference *d = differences; d < differences + count; d++)
        sum += d->count > 0 ? d->noise / d->count / dia_variance_of(d) : 0;
    return sum / (double)count;
}

dia_sample_list dia_compared_samples(const dia_quantising *job) {
    return dia_affordable(job, job->held_out, COMPARING_BUDGET, FEWEST_COMPARED, MOST_COMPARED);
}

static dia_status compare(const dia_quantising *job, const dia_trial_model *trial, dia_difference *differences,
                          dia_error *error) {
    const dia_trial_model *original = &job->original;
    size_t count = dia_model_output_count(original->model);
    dia_sample_list samples = dia_compared_samples(job);
    memset(differences, 0, count * sizeof *differences);
    for (int s = 0; s < samples.count; s++) {
        DIA_TRY(dia_run_trial(original, samples.items[s], error));
        DIA_TRY(dia_run_trial(trial, samples.items[s], error));
        for (size_t i = 0; i < count; i++)
            dia_add_difference(&differences[i], dia_session_output(original->session, i),
                               dia_session_output(trial->session, i));
    }
    return DIA_OK;
}

dia_status dia_compare_held_out(dia_quantising *job, dia_difference *differences, dia_error *error) {
    if (!job->original.model)
        DIA_TRY(dia_load_trial(job, dia_model_save_memory(job->calibration->model, error), &job->original, error));
    dia_network fork;
    dia_trial_model trial;
    dia_write_quantised(job, &fork);
    dia_status status = dia_open_trial(job, &fork, &trial, error);
    if (status == DIA_OK)
        status = compare(job, &trial, differences, error);
    dia_close_trial(&trial);
    return status;
}
