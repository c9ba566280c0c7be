#include "ops/plain_attention.h"

#include "ops/tiled_attention.h"
#include "tensor/element.h"
#include "tensor/shape.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };

typedef struct head {
    const dia_tensor *x;
    dia_attention_form form;
    int rank;
    int64_t index[DIA_MAX_RANK]; /* in the stack of heads, and then the query */
    int64_t keys, size, outputs;
    double unit;                       /* of a peak */
    double stages[DIA_MOST_EDITS + 1]; /* of the latest score: before each edit, and after the last */
} head;

static head first_head(const dia_call *call) {
    const dia_tensor *key = &call->inputs[KEY];
    int rank = key->rank - 2;
    head h = {call->inputs,     dia_attention_form_of(call->node),  rank, {0}, key->shape[rank + 1],
              key->shape[rank], call->inputs[VALUE].shape[rank + 1]};
    h.unit = h.form.edit_count ? 1 : M_LN2;
    return h;
}

static int64_t place(const head *h, const dia_tensor *t, int64_t row, int64_t column) {
    int64_t offset = 0;
    for (int axis = 0; axis < t->rank; axis++)
        if (t->shape[axis] > 1)
            offset += t->strides[axis] * (axis < h->rank ? h->index[axis] : axis == h->rank ? row : column);
    return offset;
}

static double get(const head *h, const dia_tensor *t, int64_t row, int64_t column) {
    return t->dtype ? dia_get_real(t, place(h, t, row, column)) : 0;
}

static void add(const head *h, const dia_tensor *t, int64_t row, int64_t column, double value) {
    if (t->dtype)
        dia_set_real(t, place(h, t, row, column), get(h, t, row, column) + value);
}

static void clear_outputs(const dia_call *call) {
    for (int i = 0; i < call->node->output_count; i++)
        if (dia_call_output(call, i))
            memset(call->outputs[i].data, 0, dia_tensor_bytes(&call->outputs[i]));
}

static double score_of(head *h, int64_t q, int64_t k) {
    double score = 0;
    for (int64_t i = 0; i < h->size; i++)
        score += get(h, &h->x[QUERY], q, i) * get(h, &h->x[KEY], i, k);
    h->stages[0] = score *= h->form.scale;
    for (int i = 0; i < h->form.edit_count; i++) {
        double term = get(h, &h->x[TERMS + i], q, k);
        if (h->form.edits[i] != DIA_EDIT_OVERLAY)
            score = dia_evaluate((dia_function)h->form.edits[i], score, term, 0, 0);
        else if (!isnan(term))
            score = term;
        h->stages[i + 1] = score;
    }
    return k - q < h->form.first || k - q > h->form.last ? score - INFINITY : score;
}

static void attend(head *h, const dia_call *call, int64_t q) {
    double peak = -FLT_MAX, total = 0;
    for (int64_t k = 0; k < h->keys; k++)
        peak = fmax(peak, score_of(h, q, k));
    for (int64_t k = 0; k < h->keys; k++)
        total += exp(score_of(h, q, k) - peak);
    bool is_dropped = total == 0 ? h->form.guard != DIA_GUARD_NONE : isnan(total) && h->form.guard == DIA_GUARD_ALL;
    for (int64_t k = 0; k < h->keys; k++) {
        double weight = is_dropped ? 0 : exp(score_of(h, q, k) - peak) / total;
        for (int64_t i = 0; i < h->outputs; i++)
            add(h, call->outputs, q, i, weight * get(h, &h->x[VALUE], k, i));
    }
    if (dia_call_output(call, 1)) {
        add(h, &call->outputs[1], q, 0, fmax(peak / h->unit, -FLT_MAX));
        add(h, &call->outputs[1], q, 1, is_dropped ? 1 : 1 / total);
    }
}

dia_status dia_attend_plainly(const dia_call *call) {
    head h = first_head(call);
    clear_outputs(call);
    do
        attend(&h, call, h.index[h.rank]);
    while (dia_next_index(h.index, call->outputs->shape, h.rank + 1));
    return DIA_OK;
}

/* From the gradient after an edit to that before it. */
static double undo_edit(const head *h, int i, double term, double gradient, double *of_term) {
    double before = h->stages[i], after = h->stages[i + 1], share = isnan(term) ? 1 : 0;
    switch (h->form.edits[i]) {
    case DIA_FN_ADD: *of_term = gradient; return gradient;
    case DIA_FN_SUB: *of_term = -gradient; return gradient;
    case DIA_FN_MUL: *of_term = gradient * before; return gradient * term;
    case DIA_FN_DIV: *of_term = -gradient * after / term; return gradient / term;
    case DIA_FN_TANH: *of_term = 0; return gradient * (1 - after * after);
    case DIA_EDIT_OVERLAY: break;
    default: share = dia_extreme_share(before, term, after);
    }
    *of_term = gradient * (1 - share);
    return gradient * share;
}

static void go_back(head *h, const dia_tensor *gradients, int64_t q, int64_t k) {
    const dia_tensor *extras = &h->x[TERMS + h->form.edit_count], *normalisers = &extras[DIA_AG_NORMALISERS];
    double weight = exp(score_of(h, q, k) - get(h, normalisers, q, 0) * h->unit) * get(h, normalisers, q, 1);
    double gradient = 0, of_term;
    for (int64_t i = 0; i < h->outputs; i++) {
        double part = weight * get(h, &extras[DIA_AG_DY], q, i);
        add(h, &gradients[VALUE], k, i, part);
        gradient += part * (get(h, &h->x[VALUE], k, i) - get(h, &extras[DIA_AG_Y], q, i));
    }
    for (int i = h->form.edit_count - 1; i >= 0; i--) {
        gradient = undo_edit(h, i, get(h, &h->x[TERMS + i], q, k), gradient, &of_term);
        add(h, &gradients[TERMS + i], q, k, of_term);
    }
    for (int64_t i = 0; i < h->size; i++) {
        add(h, &gradients[QUERY], q, i, h->form.scale * gradient * get(h, &h->x[KEY], i, k));
        add(h, &gradients[KEY], i, k, h->form.scale * gradient * get(h, &h->x[QUERY], q, i));
    }
}

dia_status dia_plain_attention_gradient(const dia_call *call) {
    head h = first_head(call);
    clear_outputs(call);
    do
        for (int64_t k = 0; k < h.keys; k++)
            go_back(&h, call->outputs, h.index[h.rank], k);
    while (dia_next_index(h.index, call->inputs[call->node->input_count - 1].shape, h.rank + 1));
    return DIA_OK;
}
