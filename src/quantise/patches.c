#include "base/random.h"
#include "ops/window.h"
#include "quantise/job.h"
#include "tensor/shape.h"

/* A layer sees as many patches as this many products pay for, within bounds. */
enum { PATCH_BUDGET = 600000000, MOST_PATCHES = 4096, FEWEST_PATCHES = 1024 };

/* Reading or writing an element takes as long as this many operations. */
enum { ELEMENT_COST = 40 };

/* The node has run on this input, so its attributes are sound. A matrix product has a window of one position. */
static dia_window window_of(const dia_layer_use *use, const dia_tensor *input) {
    enum { MOST_ATTRIBUTES = 15 };
    dia_window window = {.in = {1, 1, 1}, .out = {1, 1, 1}, .kernel = {1, 1, 1}, .stride = {1, 1, 1}};
    if (!use->layer->is_convolution)
        return window;
    static const char *const MODES[] = {"SAME_UPPER", "SAME_LOWER", "VALID"};
    dia_attribute attributes[MOST_ATTRIBUTES + 1] = {{0}};
    int count = 0;
    for (int i = 0; i < DIA_COUNT_OF(MODES); i++)
        if (dia_file_text_is(use->node, "auto_pad", MODES[i], false))
            attributes[count++] = (dia_attribute)DIA_TEXT("auto_pad", MODES[i]);
    for (size_t i = 0; i < use->node->n_attribute && count < MOST_ATTRIBUTES; i++) {
        const Onnx__AttributeProto *list = use->node->attribute[i];
        if (list->n_ints && list->name)
            attributes[count++] = (dia_attribute)DIA_INTS(list->name, list->ints, (int)list->n_ints);
    }
    bool is_transposed = dia_is_type(use->node, "ConvTranspose");
    dia_value x = {*input, use->input->name};
    dia_node node = {NULL, use->layer->name, attributes, 1, .inputs = (dia_value *[]){&x}};
    (void)dia_window_of(&node, use->layer->weights.shape + 2, is_transposed, &window, NULL);
    return window;
}

static int64_t examples_in(const dia_layer *layer, const dia_tensor *input) {
    return layer->is_convolution ? input->shape[0] : dia_tensor_count(input) / layer->channels;
}

double dia_cost_of_use(const dia_layer_use *use, const dia_tensor *input) {
    const dia_layer *layer = use->layer;
    dia_window w = window_of(use, input);
    double examples = (double)examples_in(layer, input), weights = (double)dia_tensor_count(&layer->weights);
    double results = examples * (double)dia_volume(w.out) * (double)dia_outputs_of(layer);
    return 2 * weights * examples * (double)dia_volume(w.is_transposed ? w.in : w.out) +
           ELEMENT_COST * (weights + results + (double)dia_tensor_count(input));
}

void dia_start_moments(dia_quantising *job, dia_layer *layer, int samples) {
    dia_network *net = &job->net;
    dia_patch_moments *m = layer->moments = DIA_NETWORK_NEW(net, dia_patch_moments, 1);
    if (!m)
        return;
    m->blocks = dia_ceil_div(dia_columns_of(layer), DIA_WIDEST_BLOCK);
    m->width = dia_round_up(dia_ceil_div(dia_columns_of(layer), m->blocks), DIA_STRIP);
    int64_t columns = layer->groups * m->blocks * m->width;
    int64_t patches = dia_clamp(PATCH_BUDGET / (columns * m->width), FEWEST_PATCHES, MOST_PATCHES);
    m->per_sample = dia_ceil_div(patches, (int64_t)samples * layer->use_count);
    m->sums = DIA_NETWORK_NEW(net, float, columns);
    m->products = DIA_NETWORK_NEW(net, float, columns * m->width);
    m->offsets = DIA_NETWORK_NEW(net, int64_t, m->per_sample * layer->taps);
}

/* Where within a channel a tap reads for an output's position, or -1 if it meets no element. */
static int64_t tap_offset(const dia_window *w, const int64_t *position, const int64_t *tap) {
    int64_t offset = 0;
    for (int axis = 0; axis < DIA_WINDOW_AXES; axis++) {
        int64_t shift = tap[axis] * w->dilation[axis] - w->pad_begin[axis], stride = w->stride[axis];
        int64_t at = w->is_transposed ? (position[axis] - shift) / stride : position[axis] * stride + shift;
        if (at < 0 || at >= w->in[axis] || (w->is_transposed && (position[axis] - shift) % stride))
            return -1;
        offset = offset * w->in[axis] + at;
    }
    return offset;
}

static void add_block(const dia_layer *layer, const float *x, int64_t channel_step, int64_t patches, int64_t index) {
    const dia_patch_moments *m = layer->moments;
    int64_t first = index % m->blocks * m->width, width = dia_min(m->width, dia_columns_of(layer) - first);
    float *products = m->products + index * m->width * m->width, patch[DIA_WIDEST_BLOCK] = {0};
    x += (index / m->blocks * layer->channels + first / layer->taps) * channel_step;
    for (const int64_t *offsets = m->offsets; patches--; offsets += layer->taps) {
        for (int64_t i = 0, tap = first % layer->taps, start = 0; i < width; i++) {
            patch[i] = offsets[tap] < 0 ? 0 : x[start + offsets[tap]];
            if (++tap == layer->taps) {
                tap = 0;
                start += channel_step;
            }
        }
        dia_add_multiple(m->sums + index * m->width, 1, patch, width);
        for (int64_t i = 0; i < width; i++)
            if (patch[i] != 0)
                dia_add_multiple(products + i * m->width, patch[i], patch, i + 1);
    }
}

/* One patch is drawn from each of as many equal runs of positions. */
void dia_add_patches(const dia_layer_use *use, const dia_tensor *input, uint64_t seed) {
    const dia_layer *layer = use->layer;
    dia_patch_moments *m = layer->moments;
    dia_window w = window_of(use, input);
    int64_t volume = dia_volume(w.out), positions = examples_in(layer, input) * volume;
    int64_t patches = dia_tensor_count(input) ? dia_min(m->per_sample, positions) : 0, *offset = m->offsets;
    for (int64_t p = 0; p < patches; p++) {
        int64_t start = p * positions / patches, run = (p + 1) * positions / patches - start;
        int64_t flat = start + (int64_t)(dia_random_bits(dia_random_seed(seed), (uint64_t)p) % (uint64_t)run);
        int64_t position[DIA_WINDOW_AXES], tap[DIA_WINDOW_AXES] = {0};
        dia_unravel(flat % volume, w.out, DIA_WINDOW_AXES, position);
        do {
            int64_t within = tap_offset(&w, position, tap);
            *offset++ = within < 0 ? -1 : flat / volume * layer->groups * layer->channels * dia_volume(w.in) + within;
        } while (dia_next_index(tap, w.kernel, DIA_WINDOW_AXES));
    }
    for (int64_t index = 0; patches && index < layer->groups * m->blocks; index++)
        add_block(layer, input->data, dia_volume(w.in), patches, index);
    m->count += patches;
}
