#include "ops/regions.h"

#include "ops/checks.h"
#include "ops/gradients/backward.h"

#include <math.h>
#include <string.h>

enum { X, ROIS, PICTURES, DY = DIA_REGION_DY };

/* A bin costs the square of this, whatever the size of the picture. */
enum { MOST_SAMPLES = 256 };

static dia_status read_alignment(const dia_node *node, dia_region_pooling *p, dia_error *error) {
    int mode = 0, transformation = 0;
    DIA_TRY(dia_check_word(node, "mode", "avg max", &mode, error));
    DIA_TRY(
        dia_check_word(node, "coordinate_transformation_mode", "half_pixel output_half_pixel", &transformation, error));
    p->takes_max = mode;
    p->has_half_pixels = !transformation;
    p->bins[0] = dia_int_attribute(node, "output_height", 1);
    p->bins[1] = dia_int_attribute(node, "output_width", 1);
    p->samples = dia_int_attribute(node, "sampling_ratio", 0);
    if (p->samples < 0 || p->samples > MOST_SAMPLES)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "sampling_ratio is %" PRId64 ", expected 0 to %d", p->samples,
                        MOST_SAMPLES);
    return DIA_OK;
}

static dia_status read_pooling(const dia_node *node, dia_region_pooling *p, dia_error *error) {
    const dia_tensor *x = dia_node_input(node, X);
    const dia_attribute *bins = dia_find_attribute(node->attributes, "pooled_shape");
    *p = (dia_region_pooling){node->op == &dia_op_roi_align, true,
                              .scale = (float)dia_real_attribute(node, "spatial_scale", 1),
                              .sizes = {x->shape[2], x->shape[3]}};
    if (p->is_aligned)
        DIA_TRY(read_alignment(node, p, error));
    else if (!bins || bins->count != 2)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "attribute \"pooled_shape\" must have a height and a width");
    for (int axis = 0; axis < 2; axis++) {
        p->bins[axis] = p->is_aligned ? p->bins[axis] : bins->integers[axis];
        if (p->bins[axis] < 1)
            return dia_fail(error, DIA_ERROR_ARGUMENT, "the output's %s is %" PRId64 ", expected at least 1",
                            axis ? "width" : "height", p->bins[axis]);
    }
    return DIA_OK;
}

dia_region_pooling dia_region_pooling_of(const dia_node *node) {
    dia_region_pooling pooling;
    read_pooling(node->forward ? node->forward : node, &pooling, NULL);
    return pooling;
}

static dia_status infer(const dia_call *call) {
    const dia_tensor *x = &call->inputs[X];
    dia_region_pooling p;
    DIA_TRY(dia_check_float(call, X));
    DIA_TRY(dia_check_rank(call, X, 4, 4));
    DIA_TRY(read_pooling(call->node, &p, call->error));
    DIA_TRY(dia_check_type(call, ROIS, x->dtype));
    DIA_TRY(dia_check_rank(call, ROIS, 2, 2));
    int64_t count = call->inputs[ROIS].shape[0];
    DIA_TRY(dia_check_shape(call, ROIS, 2, (int64_t[]){count, p.is_aligned ? 4 : 5}));
    DIA_TRY(dia_check_integer(call, PICTURES));
    DIA_TRY(dia_check_shape(call, PICTURES, 1, &count));
    return dia_set_output(call, 0, x->dtype, 4, (int64_t[]){count, x->shape[1], p.bins[0], p.bins[1]});
}

/* The number of samples and the edges of bins are rounded from these steps, so each has the precision of the data. */
static double narrowed(const dia_tensor *rois, double value) {
    return rois->dtype == DIA_F64 ? value : (float)value;
}

dia_status dia_region_of(const dia_node *node, const dia_region_pooling *p, const dia_tensor *inputs, int64_t index,
                         dia_roi *region, dia_error *error) {
    const dia_tensor *rois = &inputs[ROIS];
    int64_t corners = p->is_aligned ? 4 * index : 5 * index + 1, pictures = dia_node_input(node, X)->shape[0];
    double picture = p->is_aligned ? dia_get_real(&inputs[PICTURES], index) : dia_get_real(rois, corners - 1);
    if (!(picture >= 0 && picture < (double)pictures))
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "region %" PRId64 " has the batch index %.0f, but the batch size is %" PRId64, index, picture,
                        pictures);
    region->picture = (int64_t)picture;
    for (int axis = 0; axis < 2; axis++) {
        double ends[2];
        for (int64_t i = 0; i < 2; i++) {
            double scaled = narrowed(rois, dia_get_real(rois, corners + 2 * i + !axis) * p->scale);
            ends[i] = p->is_aligned ? narrowed(rois, scaled - 0.5 * p->has_half_pixels) : round(scaled);
        }
        double size = narrowed(rois, ends[1] - ends[0] + !p->is_aligned);
        size = narrowed(rois, (p->has_half_pixels ? size : fmax(size, 1)) / (double)p->bins[axis]);
        region->starts[axis] = ends[0];
        region->bin_sizes[axis] = size;
        region->samples[axis] = p->samples ? (double)p->samples : ceil(size);
    }
    return DIA_OK;
}

/* Samples that follow the size of their bin are over half a pixel apart, so only so many come near the picture. */
static int64_t most_samples(const dia_region_pooling *p, int axis) {
    return p->samples ? p->samples : dia_saturating_mul(2, dia_saturating_add(p->sizes[axis], 4));
}

int64_t dia_most_region_taps(const dia_region_pooling *p, int axis) {
    return p->is_aligned && p->takes_max ? dia_saturating_mul(2, most_samples(p, axis))
           : p->samples                  ? dia_min(2 * p->samples, p->sizes[axis])
                                         : p->sizes[axis];
}

static int64_t whole_pixels(const dia_region_pooling *p, const dia_roi *region, int axis, int64_t bin,
                            dia_region_tap *taps) {
    float size = (float)region->bin_sizes[axis];
    double first = fmax(region->starts[axis] + floorf((float)bin * size), 0);
    double end = fmin(region->starts[axis] + ceilf((float)(bin + 1) * size), (double)p->sizes[axis]);
    int64_t count = end > first ? (int64_t)(end - first) : 0;
    for (int64_t i = 0; i < count; i++)
        taps[i] = (dia_region_tap){(int64_t)first + i, 1};
    return count;
}

/* Samples move one way, so a position that has a tap already has one of the last three. */
static int64_t add_tap(const dia_region_pooling *p, dia_region_tap *taps, int64_t count, dia_region_tap tap) {
    for (int64_t i = count - 1; !p->takes_max && i >= 0 && i >= count - 3; i--)
        if (taps[i].position == tap.position) {
            taps[i].weight += tap.weight;
            return count;
        }
    taps[count] = tap;
    return count + 1;
}

int64_t dia_region_taps(const dia_region_pooling *p, const dia_roi *region, int axis, int64_t bin,
                        dia_region_tap *taps) {
    int64_t last = p->sizes[axis] - 1, count = 0;
    if (!p->is_aligned || last < 0)
        return whole_pixels(p, region, axis, bin, taps);
    double samples = region->samples[axis], step = region->bin_sizes[axis] / samples;
    double start = region->starts[axis] + (double)bin * region->bin_sizes[axis], share = p->takes_max ? 1 : 1 / samples;
    /* One sample before the picture stands for all of those. */
    double first = p->samples ? 0 : fmax(fmin(floor((-2 - start) / step) - 1, samples - 1), 0);
    for (int64_t i = 0, most = most_samples(p, axis); i < most && first + (double)i < samples; i++) {
        double at = start + (first + (double)i + 0.5) * step;
        if (!(at >= -1 && at <= (double)last + 1)) {
            count = p->takes_max ? add_tap(p, taps, count, (dia_region_tap){0}) : count;
            continue;
        }
        at = at < 0 ? 0 : at > (double)last ? (double)last : at;
        int64_t low = (int64_t)at;
        dia_region_tap pair[] = {{low, ((double)low + 1 - at) * share},
                                 {low + (low < last), (at - (double)low) * share}};
        count = add_tap(p, taps, count, pair[step < 0]);
        count = add_tap(p, taps, count, pair[!(step < 0)]);
    }
    return count;
}

/* A bin's taps along each axis, in the plane of one channel. */
typedef struct bin {
    const dia_region_pooling *pooling;
    dia_region_tap *taps[2];
    int64_t counts[2], plane;
} bin;

/* The pixel of the bin's pair number `pair`. */
static dia_region_tap pixel_of(const bin *b, int64_t pair) {
    const dia_region_tap *row = &b->taps[0][pair / b->counts[1]], *column = &b->taps[1][pair % b->counts[1]];
    return (dia_region_tap){b->plane + row->position * b->pooling->sizes[1] + column->position,
                            row->weight * column->weight};
}

/* Also finds the first pair whose term is the largest. */
static double pool_bin(const bin *b, const dia_tensor *x, int64_t *largest) {
    double result = 0;
    for (int64_t pair = 0; pair < b->counts[0] * b->counts[1]; pair++) {
        dia_region_tap pixel = pixel_of(b, pair);
        double term = pixel.weight * dia_get_real(x, pixel.position);
        *largest = !pair || term > result ? pair : *largest;
        result = !pair ? term : b->pooling->takes_max ? dia_evaluate(DIA_FN_MAX, result, term, 0, 0) : result + term;
    }
    return result;
}

static void send_back(const bin *b, const dia_tensor *dx, double dy, int64_t largest) {
    for (int64_t pair = 0; pair < b->counts[0] * b->counts[1]; pair++) {
        dia_region_tap pixel = pixel_of(b, pair);
        if (!b->pooling->takes_max || pair == largest)
            dia_set_real(dx, pixel.position, dia_get_real(dx, pixel.position) + pixel.weight * dy);
    }
}

/* Of the gradient too. */
static dia_status reference(const dia_call *call) {
    const dia_tensor *x = &call->inputs[X], *dy = dia_call_input(call, DY), *y = dy ? dy : call->outputs;
    dia_region_pooling p = dia_region_pooling_of(call->node);
    bin b = {&p, {call->scratch, (dia_region_tap *)call->scratch + dia_most_region_taps(&p, 0)}};
    if (dy)
        memset(call->outputs->data, 0, dia_tensor_bytes(x));
    for (int64_t index = 0, bins = p.bins[0] * p.bins[1]; index < y->shape[0]; index++) {
        dia_roi region;
        DIA_TRY(dia_region_of(call->node, &p, call->inputs, index, &region, call->error));
        for (int64_t i = 0; i < bins; i++) {
            b.counts[0] = dia_region_taps(&p, &region, 0, i / p.bins[1], b.taps[0]);
            b.counts[1] = dia_region_taps(&p, &region, 1, i % p.bins[1], b.taps[1]);
            for (int64_t c = 0; c < y->shape[1]; c++) {
                int64_t place = (index * y->shape[1] + c) * bins + i, largest = 0;
                b.plane = (region.picture * x->shape[1] + c) * p.sizes[0] * p.sizes[1];
                double result = pool_bin(&b, x, &largest);
                if (dy)
                    send_back(&b, call->outputs, dia_get_real(dy, place), largest);
                else
                    dia_set_real(y, place, result);
            }
        }
    }
    return DIA_OK;
}

static int64_t scratch(const dia_node *node) {
    dia_region_pooling p = dia_region_pooling_of(node);
    return dia_saturating_mul(dia_saturating_add(dia_most_region_taps(&p, 0), dia_most_region_taps(&p, 1)),
                              sizeof(dia_region_tap));
}

/* Where the regions decide the number of samples, two along each axis stand for it. */
static double flops(const dia_node *node) {
    const dia_tensor *y = node->forward ? dia_node_input(node, DY) : dia_node_output(node, 0);
    double samples = (double)dia_region_pooling_of(node).samples;
    return y ? 8 * (samples > 0 ? samples * samples : 4) * (double)dia_tensor_count(y) : 0;
}

const dia_operator dia_op_region_pooling_gradient = {
    "RegionPoolingGradient", 2, DY + 1, 1, .infer = dia_infer_same, .reference = reference, .scratch = scratch,
    .flops = flops,
};

/* The regions get none, as in torchvision. Detectors count on that: their exports have lost the Detach before it. */
static dia_value *gradient(dia_backward *b, int input) {
    if (input != X)
        return NULL;
    dia_value *inputs[] = {b->x[X], b->x[ROIS], b->node->input_count > PICTURES ? b->x[PICTURES] : NULL, b->dy};
    return dia_output_of(dia_build_node(b, &dia_op_region_pooling_gradient, NULL, inputs, DY + 1, 1), 0);
}

#define REGION_POOLING(name, inputs, attributes)                                                                       \
    {                                                                                                                  \
        name, inputs, inputs, 1, "spatial_scale:f " attributes, .infer = infer, .reference = reference,                \
                                                                .scratch = scratch, .flops = flops,                    \
                                                                .gradient = DIA_IF_TRAINING(gradient)                  \
    }

const dia_operator dia_op_max_roi_pool = REGION_POOLING("MaxRoiPool", 2, "pooled_shape:I");
const dia_operator dia_op_roi_align = REGION_POOLING(
    "RoiAlign", 3, "coordinate_transformation_mode:s mode:s output_height:i output_width:i sampling_ratio:i");
