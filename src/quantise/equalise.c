/* An activation has one scale, which its largest channel decides. Dividing channel c by s[c], and multiplying the
 * weights that read it by the same, changes no result and gives the small channels more levels, at the weights' cost.
 * s[c] is the channel's share of the largest magnitude, to the power that gives the least rounding noise. */

#include "quantise/scale_group.h"

#include <math.h>

/* A channel that was quiet for the samples may not always be, so none counts as less than this share. */
static const float LEAST_SHARE = 1.0F / 32;

/* Fewer values of a channel, as after a global pooling, do not show its range. */
enum { FEWEST_VALUES = 256 };

static const float POWERS[] = {0.25F, 0.5F};

/* The noise must fall by this factor if the division goes into a layer before, if it needs a Mul that can follow one,
 * and if that Mul needs a pass of its own. */
static const double FOLDED_GAIN = 1.1, CHAINED_GAIN = 1.5, SEPARATE_GAIN = 4;

/* The weights' errors are the same at every position, so pooling does not lessen them, and they count for more. */
static const double WEIGHT_NOISE = 2;

/* An extreme comes with this many elements that are nearly as large. */
static const double EXTREME_ELEMENTS = 16;

/* Twelve times the variance that the layer's outputs gain. `variances` has the same for each channel of its input. */
static double noise_in(const dia_layer *layer, const dia_activation *x, const float *factors, const float *variances) {
    double noise = 0;
    for (int64_t group = 0; group < layer->groups; group++) {
        const float *s = factors + group * layer->channels;
        const struct dia_channel *channels = x->statistics + group * layer->channels;
        double power = 0;
        for (int64_t c = 0; c < layer->channels; c++) {
            const struct dia_channel *own = &channels[c];
            power += (own->squares - own->sum * own->sum / x->count) / x->count / s[c] / s[c] * (double)layer->taps;
        }
        for (int64_t row = 0; row < layer->rows; row++) {
            const float *weights = (float *)layer->weights.data + dia_row_start(layer, group * layer->rows + row);
            float squares = 0, largest = 0;
            for (int64_t c = 0; c < layer->channels; c++)
                for (int64_t tap = 0; tap < layer->taps; tap++) {
                    float w = weights[c * layer->channel_step + tap] * s[c];
                    squares += w * w * variances[group * layer->channels + c];
                    largest = w * w > largest ? w * w : largest;
                }
            noise += squares + WEIGHT_NOISE * power * largest / (DIA_TOP_WEIGHT * DIA_TOP_WEIGHT);
        }
    }
    return noise;
}

static float magnitude_of(const struct dia_channel *channel) {
    return fmaxf(-channel->low, channel->high);
}

/* A channel's share is the most that it has in any of the group's activations. */
static void find_shares(const dia_quantising *job, const dia_scale_group *group, float *shares) {
    for (int64_t c = 0; c < group->channels; c++)
        shares[c] = LEAST_SHARE;
    for (int i = 0; i < group->count; i++) {
        const dia_activation *x = dia_activation_named(job, group->wires[i]->name);
        float largest = 0;
        for (int64_t c = 0; x && c < x->channels; c++)
            largest = fmaxf(largest, magnitude_of(&x->statistics[c]));
        for (int64_t c = 0; x && c < x->channels; c++)
            shares[c] = fmaxf(shares[c], magnitude_of(&x->statistics[c]) / largest);
    }
}

/* A channel that only some inputs stir is clipped when they come. What each half of the examples would lose, had the
 * other half decided the factors, stands for that. Gives the sum of the squares. */
static double surprise_in(const struct dia_channel *channel, float largest, float power) {
    double squares = 0;
    for (int half = 0; half < 2; half++) {
        float limit = largest * (float)pow((double)fmaxf(channel->reach[half] / largest, LEAST_SHARE), (double)power);
        double cut = fmaxf(channel->reach[!half] - limit, 0);
        squares += EXTREME_ELEMENTS * cut * cut;
    }
    return squares;
}

/* `factors` has room for as many variances after it. Zeros are exact. */
static double noise_after(const dia_quantising *job, const dia_wire *wire, float power, float *factors) {
    const dia_activation *x = dia_activation_named(job, wire->name);
    if (!x)
        return 0;
    float low = 0, high = 0, largest = 0, *variances = factors + x->channels;
    for (int64_t c = 0; c < x->channels; c++) {
        low = fminf(low, x->statistics[c].low / factors[c]);
        high = fmaxf(high, x->statistics[c].high / factors[c]);
        largest = fmaxf(largest, magnitude_of(&x->statistics[c]));
    }
    double step = (high - low) / DIA_TOP_ACTIVATION, noise = 0;
    for (int64_t c = 0; c < x->channels; c++) {
        double clipping = surprise_in(&x->statistics[c], largest, power) / factors[c] / factors[c];
        variances[c] = (float)((step * step * x->statistics[c].nonzeros + 12 * clipping) / x->count);
    }
    for (int i = 0; i < wire->reader_count; i++) {
        const dia_layer_use *use = dia_use_at(job, wire->readers[i]);
        noise += use ? noise_in(use->layer, x, factors, variances) : 0;
    }
    return noise;
}

/* By what factor, as a geometric mean over the activations, the noise grows from what it is in `plain`. */
static double growth_with(const dia_quantising *job, const dia_scale_group *group, float power, float *factors,
                          const double *plain) {
    double logarithms = 0, count = 0;
    for (int i = 0; i < group->count; i++)
        if (plain[i] > 0) {
            logarithms += log(noise_after(job, group->wires[i], power, factors) / plain[i]);
            count++;
        }
    return exp(logarithms / count);
}

static double needed_gain(const dia_scale_group *group) {
    bool has_moves =
        !group->is_scalable && dia_is_type(group->wires[0]->producer, "Concat MaxPool Pad Resize Slice Split");
    for (int i = 0; i < group->count; i++)
        for (int k = 0; k < group->wires[i]->reader_count; k++)
            has_moves |= dia_is_type(group->wires[i]->readers[k], "Concat Pad Resize Slice Split");
    if (has_moves || (group->has_exits && !group->is_scalable))
        return SEPARATE_GAIN;
    return group->has_exits || !group->is_scalable ? CHAINED_GAIN : FOLDED_GAIN;
}

static void find_factors(const dia_scale_group *group, const float *shares, float power, float *factors) {
    for (int64_t c = 0; c < group->channels; c++)
        factors[c] = (float)pow((double)shares[c], (double)power);
}

static void equalise(dia_quantising *job, const dia_scale_group *group) {
    float *shares = DIA_NETWORK_NEW(&job->net, float, 3 * group->channels), best = 0;
    double *plain = DIA_NETWORK_NEW(&job->net, double, group->count), least = 1 / needed_gain(group);
    if (!shares || !plain)
        return;
    float *factors = shares + group->channels;
    find_shares(job, group, shares);
    find_factors(group, shares, 0, factors);
    for (int i = 0; i < group->count; i++)
        plain[i] = noise_after(job, group->wires[i], 0, factors);
    for (int i = 0; i < DIA_COUNT_OF(POWERS); i++) {
        find_factors(group, shares, POWERS[i], factors);
        double growth = growth_with(job, group, POWERS[i], factors, plain);
        if (growth < least) {
            least = growth;
            best = POWERS[i];
        }
    }
    find_factors(group, shares, best, factors);
    if (best > 0)
        dia_divide_scale_group(job, group, factors);
}

/* The first tidying clears the marks. */
dia_status dia_equalise(dia_quantising *job, dia_error *error) {
    dia_network *net = &job->net;
    dia_network_tidy(net);
    for (int i = 0; i < job->activation_count && net->status == DIA_OK; i++) {
        const dia_activation *x = job->activations[i];
        dia_scale_group group =
            x->channels > 1 && x->count >= FEWEST_VALUES ? dia_find_scale_group(job, x) : (dia_scale_group){0};
        if (group.count)
            equalise(job, &group);
        DIA_TRY(dia_report_progress(job, i + 1, job->activation_count, error));
    }
    dia_network_tidy(net);
    return dia_network_status(net, error);
}
