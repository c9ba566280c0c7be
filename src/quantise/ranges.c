/* An activation's range is the one with the least squared error, from rounding within it and clipping beyond it. */

#include "quantise/job.h"

#include <math.h>

enum { CANDIDATES = 96, ROUNDS = 2 };

/* Clipping errs in one direction, on neighbours alike, and on the values that count most, so its error weighs more. */
static const double CLIPPING_WEIGHT = 4;

/* A range grows by at most this share, for inputs that reach further than the samples did. */
static const double MOST_HEADROOM = 0.4;

/* The product of two scales must stay a normal number. */
static const float SMALLEST_SCALE = 1e-15F;

static double error_within(const dia_activation *x, double low, double high) {
    double width = ((double)x->high - x->low) / DIA_HISTOGRAM_BINS, step = (high - low) / DIA_TOP_ACTIVATION, error = 0;
    for (int bin = 0; bin < DIA_HISTOGRAM_BINS; bin++) {
        double value = x->low + (bin + 0.5) * width, cut = value < low ? low - value : value > high ? value - high : 0;
        error += x->histogram[bin] * (step * step / 12 + CLIPPING_WEIGHT * cut * cut);
    }
    return error;
}

/* Each end in turn shrinks by the best factor, down to a sixteenth. */
static void shrink(const dia_activation *x, double ends[2]) {
    const double whole[] = {x->low, x->high};
    double least = error_within(x, ends[0], ends[1]);
    for (int turn = 0; turn < 2 * ROUNDS; turn++)
        for (int i = 0, side = !(turn % 2); i <= CANDIDATES && whole[side] != 0; i++) {
            double tried[] = {ends[0], ends[1]};
            tried[side] = whole[side] * exp2(-4.0 * i / CANDIDATES);
            double error = error_within(x, tried[0], tried[1]);
            if (error < least) {
                least = error;
                ends[side] = tried[side];
            }
        }
}

/* The next input may pass the furthest sample by about as much as that passed the next ones. So a bounded activation,
 * or one that many samples have shown, gets little. */
static void add_headroom(const dia_activation *x, double ends[2]) {
    for (int side = 0; side < 2; side++)
        if (x->peaks[side][0] > 0)
            ends[side] *= 1 + fmin(1 - x->peaks[side][DIA_PEAKS - 1] / x->peaks[side][0], MOST_HEADROOM);
}

static void join_leader(dia_activation *own) {
    dia_activation *leader = dia_leader_among(own);
    for (int bin = 0; bin < DIA_HISTOGRAM_BINS; bin++)
        leader->histogram[bin] += own->histogram[bin];
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < DIA_PEAKS; i++)
            leader->peaks[side][i] = fmaxf(leader->peaks[side][i], own->peaks[side][i]);
}

/* The zero point is whole, and the scale then covers both ends. */
static void fit(dia_activation *x, double low, double high) {
    double zero = round(-low / (high - low) * DIA_TOP_ACTIVATION);
    double scale = fmax(zero > 0 ? -low / zero : 0, zero < DIA_TOP_ACTIVATION ? high / (DIA_TOP_ACTIVATION - zero) : 0);
    x->zero = (uint8_t)zero;
    x->scale = fmaxf((float)scale, SMALLEST_SCALE);
}

static bool holds_picture(const dia_quantising *job, dia_activation *leader) {
    const Onnx__GraphProto *graph = job->net.graph;
    for (size_t i = 0; i < graph->n_input; i++) {
        dia_activation *own = dia_activation_named(job, graph->input[i]->name);
        if (own && dia_leader_among(own) == leader && job->calibration->given[i].kind == DIA_GIVEN_PICTURE)
            return true;
    }
    return false;
}

dia_status dia_choose_ranges(dia_quantising *job, dia_error *error) {
    for (int i = 0; i < job->activation_count; i++)
        if (job->activations[i]->leader)
            join_leader(job->activations[i]);
    for (int i = 0; i < job->activation_count; i++) {
        dia_activation *own = job->activations[i];
        double ends[] = {own->low, own->high};
        if (own->leader)
            continue;
        if (!holds_picture(job, own)) {
            shrink(own, ends);
            add_headroom(own, ends);
        }
        fit(own, ends[0], ends[1]);
    }
    return dia_report_progress(job, 1, 1, error);
}
