/* Repeating each pixel f times and then convolving with k taps is one transposed convolution with stride f
 * and k + f - 1 taps, each the sum of the taps that meet the same pixel. For f = 2 and a 3x3 kernel that
 * is four products for each output in place of nine, and the enlarged input is never made. */

#include "ops/checks.h"
#include "ops/conv.h"
#include "ops/resize.h"
#include "passes/passes.h"
#include "passes/rules/rules.h"
#include "tensor/view.h"

#include <string.h>

enum { LARGEST_FACTOR = 8 };

static const int64_t *factors_of(const dia_node *node) {
    return dia_find_attribute(node->attributes, "strides")->integers;
}

static dia_status infer(const dia_call *call) {
    dia_tensor y = call->inputs[0];
    int64_t groups = dia_int_attribute(call->node, "group", 1);
    y.shape[0] = groups * call->inputs[0].shape[1];
    y.shape[1] = call->inputs[0].shape[0] / groups;
    for (int axis = 2; axis < y.rank; axis++)
        y.shape[axis] += factors_of(call->node)[axis - 2] - 1;
    return dia_set_output(call, 0, y.dtype, y.rank, y.shape);
}

/* Tap t meets copy r of a pixel where transposed tap k - 1 - t + r does. */
static dia_status spread(const dia_call *call) {
    const dia_tensor *from = &call->inputs[0], *to = &call->outputs[0];
    int rank = from->rank - 2;
    int64_t inputs = from->shape[1], outputs = to->shape[1], tap[DIA_WINDOW_AXES] = {0}, copy[DIA_WINDOW_AXES] = {0};
    memset(to->data, 0, dia_tensor_bytes(to));
    for (int64_t o = 0; o < from->shape[0]; o++)
        for (int64_t i = 0; i < inputs; i++) {
            const float *weight = dia_address(from, o * from->strides[0] + i * from->strides[1]);
            float *sums = dia_address(to, (o / outputs * inputs + i) * to->strides[0] + o % outputs * to->strides[1]);
            sums += dia_offset_of(from->shape + 2, to->strides + 2, rank) -
                    dia_offset_of((int64_t[]){1, 1, 1}, to->strides + 2, rank);
            const int64_t *factors = factors_of(call->node);
            do {
                float *first = sums - dia_offset_of(tap, to->strides + 2, rank);
                do
                    first[dia_offset_of(copy, to->strides + 2, rank)] += *weight;
                while (dia_next_index(copy, factors, rank));
                weight++;
            } while (dia_next_index(tap, from->shape + 2, rank));
        }
    return DIA_OK;
}

static const dia_operator SPREAD_WEIGHT = {"SpreadWeight", 1, 1, 1, .infer = infer, .reference = spread};

static dia_value *spread_weight(dia_graph *graph, dia_weight_cache *weight_cache, dia_value *weight,
                                const dia_attribute *attributes) {
    dia_value *result = DIA_EMIT(graph, &SPREAD_WEIGHT, weight->name, attributes, weight);
    if (!result)
        return NULL;
    struct {
        const void *op, *data;
        int64_t from[DIA_MAX_RANK], to[DIA_MAX_RANK];
    } key = {&SPREAD_WEIGHT, weight->tensor.data};
    memcpy(key.from, weight->tensor.shape, (size_t)weight->tensor.rank * sizeof(int64_t));
    memcpy(key.to, result->tensor.shape, (size_t)weight->tensor.rank * sizeof(int64_t));
    dia_fold(graph, result->producer, weight_cache, &key, sizeof key);
    return result;
}

enum { X, ENLARGED, WEIGHT };

/* The strides and pads of the ConvTranspose. False if there is none. */
static bool find_geometry(const dia_match *m, int64_t *factors, int64_t *pads) {
    dia_window w = dia_conv_shape_of(m->root).window;
    dia_resize resize = dia_resize_of(dia_maker(m, ENLARGED));
    for (int i = 0, axis = DIA_WINDOW_AXES - w.rank; i < w.rank; i++, axis++) {
        factors[i] = dia_resize_repeats(&resize, i + 2);
        pads[i] = w.kernel[axis] - 1 - w.pad_begin[axis];
        pads[w.rank + i] = w.kernel[axis] - 1 - w.pad_end[axis];
        if (!factors[i] || factors[i] > LARGEST_FACTOR || w.stride[axis] > 1 || w.dilation[axis] > 1 || pads[i] < 0 ||
            pads[w.rank + i] < 0)
            return false;
    }
    return dia_resize_keeps_axis(&resize, 0) && dia_resize_keeps_axis(&resize, 1);
}

static bool repeats_pixels(const dia_match *m) {
    const dia_tensor *weight = &m->values[WEIGHT]->tensor;
    int64_t factors[DIA_WINDOW_AXES], pads[2 * DIA_WINDOW_AXES];
    return weight->data && weight->dtype == DIA_F32 && dia_tensor_count(weight) &&
           dia_tensor_count(&m->values[ENLARGED]->tensor) && find_geometry(m, factors, pads);
}

static dia_value *transposed_conv(const dia_match *m) {
    const dia_node *conv = m->root;
    int rank = m->values[X]->tensor.rank - 2;
    int64_t factors[DIA_WINDOW_AXES], pads[2 * DIA_WINDOW_AXES];
    find_geometry(m, factors, pads);
    const dia_attribute *attributes =
        DIA_ATTRIBUTES(DIA_INT("group", dia_int_attribute(conv, "group", 1)), DIA_INTS("strides", factors, rank),
                       DIA_INTS("pads", pads, 2 * rank));
    return DIA_REPLACE(m, conv_transpose, attributes, m->values[X],
                       spread_weight(m->graph, m->weight_cache, m->values[WEIGHT], attributes),
                       conv->input_count > 2 ? conv->inputs[2] : NULL);
}

const dia_rule dia_rule_enlarging = {DIA_OP(conv, DIA_NAMED(ENLARGED, DIA_OP(resize, DIA_ANY(X))), DIA_ANY(WEIGHT)),
                                     repeats_pixels, transposed_conv};
