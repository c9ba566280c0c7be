/* An activation has one scale, which its largest channel decides. Dividing channel c by s[c], and multiplying the
 * weights that read it by the same, changes no result and gives the small channels more levels, at the weights' cost.
 * s[c] is the channel's share of the largest magnitude, to the power that gives the least rounding noise. */

#include "quantise/job.h"

#include <math.h>

/* A channel that was quiet for the samples may not always be, so none counts as less than this share. */
static const float LEAST_SHARE = 1.0F / 32;
static const float POWERS[] = {0.25F, 0.5F, 0.75F};

/* The noise must fall by this factor if the division goes into a layer before, if it needs a Mul that can follow one,
 * and if that Mul needs a pass of its own. */
static const double FOLDED_GAIN = 1.1, CHAINED_GAIN = 1.5, SEPARATE_GAIN = 4;

/* What is left of the weights' noise once their rounding has made up for what it can. */
static const double COMPENSATED = 0.5;

/* The variance that rounding adds to the layer's outputs, but for a constant factor. */
static double noise_in(const dia_layer *layer, const dia_activation *x, const float *factors, double step) {
    double noise = 0;
    for (int64_t group = 0; group < layer->groups; group++) {
        const float *s = factors + group * layer->channels;
        double power = 0;
        for (int64_t c = 0; c < layer->channels; c++) {
            const struct dia_channel *own = &x->statistics[group * layer->channels + c];
            power += (own->squares - own->sum * own->sum / x->count) / x->count / s[c] / s[c] * (double)layer->taps;
        }
        for (int64_t row = 0; row < layer->rows; row++) {
            const float *weights = (float *)layer->weights.data + dia_row_start(layer, group * layer->rows + row);
            float squares = 0, largest = 0;
            for (int64_t c = 0; c < layer->channels; c++)
                for (int64_t tap = 0; tap < layer->taps; tap++) {
                    float w = weights[c * layer->channel_step + tap] * s[c];
                    squares += w * w;
                    largest = w * w > largest ? w * w : largest;
                }
            noise += step * step * squares + COMPENSATED * power * largest / (DIA_TOP_WEIGHT * DIA_TOP_WEIGHT);
        }
    }
    return noise;
}

static float magnitude_of(const struct dia_channel *channel) {
    return fmaxf(-channel->low, channel->high);
}

static double noise_with(const dia_job *job, const dia_wire *wire, const dia_activation *x, float power,
                         float *factors) {
    float largest = 0, low = 0, high = 0;
    for (int64_t c = 0; c < x->channels; c++)
        largest = fmaxf(largest, magnitude_of(&x->statistics[c]));
    for (int64_t c = 0; c < x->channels; c++) {
        factors[c] = powf(fmaxf(magnitude_of(&x->statistics[c]) / largest, LEAST_SHARE), power);
        low = fminf(low, x->statistics[c].low / factors[c]);
        high = fmaxf(high, x->statistics[c].high / factors[c]);
    }
    double noise = 0;
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, wire->readers[i]);
        noise += use ? noise_in(use->layer, x, factors, (high - low) / DIA_TOP_ACTIVATION) : 0;
    }
    return noise;
}

/* The first wire from which each channel reaches this one through f(a x) = a f(x), and goes nowhere else. */
static const dia_wire *homogeneous_source(const dia_job *job, const dia_wire *wire, bool is_spatial) {
    while ((dia_is_type(wire->producer, "Identity LeakyRelu PRelu Relu") ||
            (is_spatial && dia_is_type(wire->producer, "AveragePool GlobalAveragePool MaxPool"))) &&
           dia_sole_reader(dia_input_wire(&job->net, wire->producer, 0)))
        wire = dia_input_wire(&job->net, wire->producer, 0);
    return wire;
}

/* The use whose result the wire is, if its outputs can be scaled as the activation's channels. */
static const dia_layer_use *scalable_use(const dia_job *job, const dia_wire *wire, const dia_activation *x) {
    const dia_file_node *node = wire->producer;
    if (dia_is_type(node, "Add"))
        node = dia_input_wire(&job->net, node, 0)->producer;
    const dia_layer_use *use = node ? dia_use_at(job, node) : NULL;
    return use && !strcmp(use->result, wire->name) && !use->layer->is_shared &&
                   use->layer->is_convolution == x->is_spatial && dia_outputs_of(use->layer) == x->channels
               ? use
               : NULL;
}

static bool is_scalable_norm(const dia_job *job, const dia_file_node *node, const dia_activation *x) {
    if (!dia_is_type(node, x->is_spatial ? "BatchNormalization InstanceNormalization" : "LayerNormalization"))
        return false;
    for (size_t i = 1; i <= 2; i++) {
        const dia_wire *list = dia_input_wire(&job->net, node, i);
        if (list && !(dia_sole_reader(list) && list->value.data && list->value.rank == 1 &&
                      list->value.shape[0] == x->channels))
            return false;
    }
    return true;
}

static void scale_norm(const dia_job *job, const dia_file_node *node, const float *factors) {
    for (size_t i = 1; i <= 2; i++) {
        const dia_wire *list = dia_input_wire(&job->net, node, i);
        for (int64_t c = 0; list && c < list->value.shape[0]; c++)
            ((float *)list->value.data)[c] /= factors[c];
    }
}

static void insert_division(dia_job *job, const dia_wire *wire, dia_activation *x, const float *factors) {
    dia_network *net = &job->net;
    char *divided = NULL;
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, wire->readers[i]);
        if (use && !divided) {
            int64_t shape[DIA_MAX_RANK] = {x->channels, 1, 1, 1, 1, 1, 1, 1};
            dia_tensor list = dia_network_tensor(net, DIA_F32, use->layer->weights.rank - 1, shape);
            for (int64_t c = 0; list.data && c < x->channels; c++)
                ((float *)list.data)[c] = 1 / factors[c];
            divided = DIA_ADD(net, "Mul", wire->name, dia_add_initialiser(net, NULL, &list));
        }
        if (use)
            dia_set_input(net, use->node, 0, divided);
    }
    dia_name_activation(job, wire->name, NULL);
    dia_name_activation(job, x->name = divided, x);
}

static void scale_readers(const dia_job *job, const dia_wire *wire, const dia_activation *x, const float *factors) {
    for (int64_t c = 0; c < x->channels; c++) {
        struct dia_channel *own = &x->statistics[c];
        float s = factors[c];
        *own = (struct dia_channel){own->low / s, own->high / s, own->sum / s, own->squares / s / s};
    }
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, wire->readers[i]);
        const dia_layer *layer = use ? use->layer : NULL;
        for (int64_t o = 0; layer && o < dia_outputs_of(layer); o++) {
            float *row = (float *)layer->weights.data + dia_row_start(layer, o);
            for (int64_t c = 0; c < layer->channels; c++)
                for (int64_t tap = 0; tap < layer->taps; tap++)
                    row[c * layer->channel_step + tap] *= factors[o / layer->rows * layer->channels + c];
        }
    }
}

static void equalise(dia_job *job, dia_activation *x) {
    const dia_wire *wire = dia_wire_named(&job->net, x->name), *source = homogeneous_source(job, wire, x->is_spatial);
    bool has_only_layers = !wire->is_pinned && !wire->is_input;
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, wire->readers[i]);
        if (use && use->layer->is_shared)
            return;
        has_only_layers &= use != NULL;
    }
    const dia_layer_use *maker = has_only_layers ? scalable_use(job, source, x) : NULL;
    bool has_norm = has_only_layers && is_scalable_norm(job, source->producer, x);
    bool is_chained = has_only_layers && !dia_is_type(wire->producer, "Concat MaxPool Pad Resize Slice Split");
    float *factors = DIA_NETWORK_NEW(&job->net, float, x->channels), best = 0;
    if (!factors)
        return;
    double least = noise_with(job, wire, x, 0, factors) / (maker || has_norm ? FOLDED_GAIN
                                                           : is_chained      ? CHAINED_GAIN
                                                                             : SEPARATE_GAIN);
    for (int i = 0; i < DIA_COUNT_OF(POWERS); i++) {
        double noise = noise_with(job, wire, x, POWERS[i], factors);
        if (noise < least) {
            least = noise;
            best = POWERS[i];
        }
    }
    if (best == 0)
        return;
    noise_with(job, wire, x, best, factors);
    scale_readers(job, wire, x, factors);
    for (int64_t c = 0; maker && c < x->channels; c++)
        dia_scale_output(maker, c, 1.0 / factors[c]);
    if (has_norm)
        scale_norm(job, source->producer, factors);
    else if (!maker)
        insert_division(job, wire, x, factors);
}

dia_status dia_equalise(dia_job *job, dia_error *error) {
    for (int i = 0; i < job->activation_count && job->net.status == DIA_OK; i++) {
        if (job->activations[i]->channels > 1 && job->activations[i]->count > 0)
            equalise(job, job->activations[i]);
        DIA_TRY(dia_report_progress(job, i + 1, job->activation_count, error));
    }
    dia_network_tidy(&job->net);
    return dia_network_status(&job->net, error);
}
