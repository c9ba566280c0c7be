#include "ops/attention.h"

#include "ops/tiled_attention.h"

#include <math.h>

enum { BATCH, HEADS, LENGTH, SIZE, RANK };

static const int64_t HEADS_AND_LENGTH_SWAPPED[] = {BATCH, LENGTH, HEADS, SIZE};

static dia_dtype score_type(const dia_attention *a) {
    return dia_is_half(a->query->tensor.dtype) ? DIA_F32 : a->query->tensor.dtype;
}

/* Heads that share their keys are one head with more queries. */
static dia_value *product_by_heads(dia_backward *b, dia_value *left, dia_value *right) {
    if (!left || !right)
        return NULL;
    const int64_t *l = left->tensor.shape, *r = right->tensor.shape;
    int64_t rows = r[HEADS] ? l[HEADS] / r[HEADS] * l[LENGTH] : l[LENGTH];
    left = dia_reshaped(b, left, RANK, (int64_t[]){l[BATCH], r[HEADS], rows, l[SIZE]});
    return dia_reshaped(b, DIA_BUILD(b, matmul, NULL, left, dia_cast_to(b, right, left ? left->tensor.dtype : DIA_F32)),
                        RANK, (int64_t[]){l[BATCH], l[HEADS], l[LENGTH], r[SIZE]});
}

static dia_value *is_seen(dia_backward *b, dia_value *bias) {
    return DIA_BUILD(b, not, NULL, DIA_BUILD(b, equal, NULL, bias, dia_number(b, bias, -INFINITY)));
}

static double scale_of(const dia_attention *a) {
    return isnan(a->scale) ? 1 / sqrt((double)dia_max(a->query->tensor.shape[SIZE], 1)) : a->scale;
}

static void add_reach_to_bias(dia_backward *b, dia_attention *a) {
    int64_t queries = a->query->tensor.shape[LENGTH], keys = a->key->tensor.shape[LENGTH];
    for (int side = 0; a->has_reach && side < 2; side++) {
        int64_t reach = side ? a->after : a->before;
        if (reach < 0)
            continue;
        dia_value *bounds = dia_counting(b, RANK, LENGTH, a->past + (side ? reach : -reach), queries);
        dia_value *is_visible = DIA_EMIT(b->graph, side ? &dia_op_less_or_equal : &dia_op_greater_or_equal, b->name,
                                         NULL, dia_counting(b, 1, 0, 0, keys), bounds);
        a->bias = dia_plus(b, a->bias, dia_mask_term(b, a, is_visible, -INFINITY));
    }
}

static dia_value *attend_in_steps(dia_backward *b, dia_attention *a, dia_value **scores) {
    dia_dtype type = score_type(a);
    double scale = scale_of(a);
    add_reach_to_bias(b, a);
    dia_value *keys = dia_transposed(b, a->key, (int64_t[]){BATCH, HEADS, SIZE, LENGTH});
    dia_value *s = scores[DIA_SCORES_SCALED] =
        dia_scaled(b, product_by_heads(b, dia_widened(b, a->query), keys), scale);
    s = scores[DIA_SCORES_BIASED] = scores[DIA_SCORES_CAPPED] = dia_plus(b, s, a->bias);
    if (a->softcap > 0) {
        s = scores[DIA_SCORES_CAPPED] =
            dia_scaled(b, DIA_BUILD(b, tanh, NULL, dia_scaled(b, s, 1 / a->softcap)), a->softcap);
        if (a->bias) /* the cap must not bring a hidden key back */
            s = dia_plus(b, s, dia_mask_term(b, a, is_seen(b, a->bias), -INFINITY));
    }
    /* A row of -infinity would give NaN, in gradients too. So it is raised to zero, and its result is dropped. */
    dia_value *keep = NULL;
    if (a->bias && a->may_hide_all) {
        dia_value *sees = is_seen(b, dia_reduced(b, &dia_op_reduce_max, a->bias, 1U << (RANK - 1)));
        s = DIA_BUILD(b, max, NULL, s, dia_mask_term(b, a, DIA_BUILD(b, not, NULL, sees), -INFINITY));
        keep = dia_truths_as(b, sees, type);
    }
    bool is_wider = dia_dtype_size(a->softmax_type) > dia_dtype_size(type);
    s = dia_cast_to(b, DIA_BUILD(b, softmax, NULL, is_wider ? dia_cast_to(b, s, a->softmax_type) : s), type);
    scores[DIA_SCORES_NORMALISED] = keep ? dia_times(b, s, keep) : s;
    dia_value *y = product_by_heads(b, s, a->value);
    return keep ? dia_times(b, y, keep) : y;
}

/* [batch, heads of keys, heads that share one, ...] */
static dia_value *by_key_heads(dia_backward *b, const dia_attention *a, dia_value *x) {
    if (!x)
        return NULL;
    const int64_t *shape = x->tensor.shape;
    int64_t heads = dia_min(a->key->tensor.shape[HEADS], shape[HEADS]);
    return dia_reshaped(b, dia_cast_to(b, x, DIA_F32), RANK + 1,
                        (int64_t[]){shape[BATCH], heads, shape[HEADS] / heads, shape[LENGTH], shape[SIZE]});
}

static void add_edit(dia_attention_form *form, dia_value **inputs, dia_function function, dia_value *term) {
    inputs[DIA_ATTENTION_TERMS + form->edit_count] = term;
    form->edits[form->edit_count++] = function;
}

static dia_value *attend_in_tiles(dia_backward *b, const dia_attention *a) {
    dia_attention_form form = dia_plain_attention(scale_of(a));
    form.guard = a->may_hide_all ? DIA_GUARD_HIDDEN : DIA_GUARD_NONE;
    form.first = a->has_reach && a->before >= 0 ? a->past - a->before : form.first;
    form.last = a->has_reach && a->after >= 0 ? a->past + a->after : form.last;
    dia_value *inputs[DIA_ATTENTION_TERMS + DIA_MOST_EDITS] = {
        by_key_heads(b, a, a->query),
        by_key_heads(b, a, dia_transposed(b, a->key, (int64_t[]){BATCH, HEADS, SIZE, LENGTH})),
        by_key_heads(b, a, a->value)};
    dia_value *bias = by_key_heads(b, a, a->bias);
    if (bias)
        add_edit(&form, inputs, DIA_FN_ADD, bias);
    if (a->softcap > 0) {
        dia_value *cap = dia_graph_scalar(b->graph, DIA_F32, a->softcap);
        add_edit(&form, inputs, DIA_FN_DIV, cap);
        add_edit(&form, inputs, DIA_FN_TANH, NULL);
        add_edit(&form, inputs, DIA_FN_MUL, cap);
        if (bias)
            add_edit(&form, inputs, DIA_FN_ADD, dia_mask_term(b, a, is_seen(b, bias), -INFINITY));
    }
    const int64_t *q = a->query->tensor.shape;
    return dia_reshaped(b, dia_emit_tiled_attention(b->graph, b->name, &form, inputs), RANK,
                        (int64_t[]){q[BATCH], q[HEADS], q[LENGTH], a->value->tensor.shape[SIZE]});
}

/* What may be constant is spelled out, so that it can be folded. */
dia_value *dia_attend(dia_backward *b, const dia_attention *a, dia_value **scores) {
    if (b->graph->status != DIA_OK)
        return NULL;
    const dia_tensor *q = &a->query->tensor, *v = &a->value->tensor;
    if (b->graph->is_tuned && !scores && !b->x[0]->tensor.data && score_type(a) == DIA_F32 &&
        a->softmax_type != DIA_F64 && b->graph->budget.max_rank > RANK && dia_tensor_count(q) &&
        dia_suits_tiles(q->shape[LENGTH], v->shape[LENGTH], q->shape[SIZE], v->shape[SIZE]))
        return attend_in_tiles(b, a);
    dia_attention spelled = *a;
    dia_value *unwanted[DIA_SCORE_STAGES];
    return attend_in_steps(b, &spelled, scores ? scores : unwanted);
}

dia_status dia_split_heads(dia_backward *b, dia_value **x, int64_t heads, dia_error *error) {
    DIA_TRY(dia_graph_status(b->graph, error));
    const dia_tensor *t = &(*x)->tensor;
    if (t->rank != 3 || heads < 1 || t->shape[2] % heads)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "\"%s\" has shape %s, expected three axes and a last size that its %" PRId64 " heads divide",
                        (*x)->name, dia_shape_of(t).text, heads);
    *x = dia_reshaped(b, *x, RANK, (int64_t[]){t->shape[0], t->shape[1], heads, t->shape[2] / heads});
    *x = dia_transposed(b, *x, HEADS_AND_LENGTH_SWAPPED);
    return dia_graph_status(b->graph, error);
}

dia_value *dia_joined_heads(dia_backward *b, dia_value *x) {
    if (!x)
        return NULL;
    const int64_t *shape = x->tensor.shape;
    return dia_reshaped(b, dia_transposed(b, x, HEADS_AND_LENGTH_SWAPPED), 3,
                        (int64_t[]){shape[BATCH], shape[LENGTH], shape[HEADS] * shape[SIZE]});
}

static bool go_together(const dia_tensor *q, const dia_tensor *k, const dia_tensor *v) {
    for (int axis = 0; axis < SIZE; axis++)
        if (k->shape[axis] != v->shape[axis])
            return false;
    return q->rank == RANK && k->rank == RANK && v->rank == RANK && q->shape[BATCH] == k->shape[BATCH] &&
           q->shape[SIZE] == k->shape[SIZE] && !(k->shape[HEADS] ? q->shape[HEADS] % k->shape[HEADS] : q->shape[HEADS]);
}

dia_status dia_gather_keys(dia_backward *b, dia_attention *a, dia_value *past_key, dia_value *past_value,
                           dia_error *error) {
    DIA_TRY(dia_graph_status(b->graph, error));
    if (!past_key != !past_value)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "past keys and past values must be given together");
    if (past_key) {
        a->key = DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", LENGTH)), past_key, a->key);
        a->value = DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", LENGTH)), past_value, a->value);
        DIA_TRY(dia_graph_status(b->graph, error));
    }
    const dia_tensor *q = &a->query->tensor, *k = &a->key->tensor, *v = &a->value->tensor;
    if (!go_together(q, k, v))
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "as [batch, heads, length, size], queries %s, keys %s and values %s do not go together",
                        dia_shape_of(q).text, dia_shape_of(k).text, dia_shape_of(v).text);
    return DIA_OK;
}

dia_status dia_add_bias(dia_backward *b, dia_attention *a, dia_value *term, const char *name, dia_error *error) {
    DIA_TRY(dia_graph_status(b->graph, error));
    dia_tensor scores = a->query->tensor;
    scores.shape[SIZE] = a->key->tensor.shape[LENGTH];
    if (!dia_broadcasts_to(&term->tensor, &scores))
        return dia_fail(error, DIA_ERROR_SHAPE, "\"%s\" as shape %s does not broadcast to the scores' %s", name,
                        dia_shape_of(&term->tensor).text, dia_shape_of(&scores).text);
    int64_t shape[RANK] = {1, 1, 1, 1};
    for (int axis = 0; axis < term->tensor.rank; axis++)
        shape[RANK - term->tensor.rank + axis] = term->tensor.shape[axis];
    a->bias = dia_plus(b, a->bias, dia_reshaped(b, dia_cast_to(b, term, score_type(a)), RANK, shape));
    return DIA_OK;
}

dia_value *dia_mask_term(dia_backward *b, const dia_attention *a, dia_value *is_visible, double hidden) {
    return DIA_BUILD(b, where, NULL, is_visible, dia_graph_scalar(b->graph, score_type(a), 0),
                     dia_graph_scalar(b->graph, score_type(a), hidden));
}

void dia_limit_reach(dia_attention *a, int64_t past, int64_t before, int64_t after) {
    int64_t farthest = a->query->tensor.shape[LENGTH] + a->key->tensor.shape[LENGTH];
    a->has_reach = true;
    a->past = past;
    a->before = before < farthest ? before : -1;
    a->after = after < farthest ? after : -1;
    a->may_hide_all |= a->before >= 0;
}

dia_value *dia_compare_keys(dia_backward *b, const dia_attention *a, const dia_operator *op, dia_value *bounds) {
    const int64_t *shape = a->key->tensor.shape;
    return DIA_EMIT(b->graph, op, b->name, NULL, dia_counting(b, 1, 0, 0, shape[LENGTH]),
                    dia_reshaped(b, dia_cast_to(b, bounds, DIA_I64), RANK, (int64_t[]){shape[BATCH], 1, 1, 1}));
}

/* ONNX's operator. */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS, INPUTS };

static dia_status read_operands(dia_backward *b, const dia_call *call, dia_attention *a) {
    dia_value **operands[] = {&a->query, &a->key, &a->value};
    int rank = call->inputs[QUERY].rank;
    DIA_TRY(dia_check_rank(call, QUERY, 3, RANK));
    DIA_TRY(dia_check_type(call, KEY, call->inputs[QUERY].dtype));
    for (int i = QUERY; i <= VALUE; i++) {
        const char *name = i == QUERY ? "q_num_heads" : "kv_num_heads";
        DIA_TRY(dia_check_float(call, i));
        DIA_TRY(dia_check_rank(call, i, rank, rank));
        *operands[i] = b->x[i];
        int64_t heads = dia_int_attribute(call->node, name, 0);
        if (rank == 3 && !heads)
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "inputs of three axes need attribute \"%s\"", name);
        if (rank == 3)
            DIA_TRY(dia_split_heads(b, operands[i], heads, call->error));
        else if (heads && heads != call->inputs[i].shape[HEADS])
            return dia_fail(call->error, DIA_ERROR_SHAPE, "input \"%s\" has shape %s, but \"%s\" is %" PRId64,
                            dia_input_name(call, i), dia_shape_of(&call->inputs[i]).text, name, heads);
    }
    return dia_gather_keys(b, a, b->x[PAST_KEY], b->x[PAST_VALUE], call->error);
}

/* A short mask hides the keys past its end. One column alone is for all keys, unless their counts are given. */
static dia_status add_mask(dia_backward *b, const dia_call *call, dia_attention *a) {
    const dia_tensor *mask = &call->inputs[MASK];
    dia_value *term = mask->dtype == DIA_BOOL ? dia_mask_term(b, a, b->x[MASK], -INFINITY)
                                              : dia_cast_to(b, b->x[MASK], score_type(a));
    int64_t keys = a->key->tensor.shape[LENGTH], width = mask->rank ? mask->shape[mask->rank - 1] : keys;
    if (width < keys && (width != 1 || b->x[KEY_COUNTS]))
        term = DIA_BUILD(b, pad, NULL, term, dia_graph_ints(b->graph, (int64_t[]){0, keys - width}, 2),
                         dia_number(b, term, -INFINITY), dia_graph_ints(b->graph, (int64_t[]){-1}, 1));
    return dia_add_bias(b, a, term, dia_input_name(call, MASK), call->error);
}

static dia_status read_bias(dia_backward *b, const dia_call *call, dia_attention *a) {
    int64_t before = dia_int_attribute(call->node, "left_window_size", -1);
    int64_t after = dia_int_attribute(call->node, "right_window_size", -1);
    if (b->x[MASK])
        DIA_TRY(add_mask(b, call, a));
    if (b->x[KEY_COUNTS]) {
        if (before >= 0 || after >= 0)
            return dia_fail(call->error, DIA_ERROR_UNSUPPORTED, "a window with counts of keys is not supported");
        DIA_TRY(dia_check_integer(call, KEY_COUNTS));
        DIA_TRY(dia_check_shape(call, KEY_COUNTS, 1, call->inputs[QUERY].shape));
        dia_value *is_visible = dia_compare_keys(b, a, &dia_op_less, b->x[KEY_COUNTS]);
        a->bias = dia_plus(b, a->bias, dia_mask_term(b, a, is_visible, -INFINITY));
    }
    a->may_hide_all = a->bias;
    dia_limit_reach(a, b->x[PAST_KEY] ? call->inputs[PAST_KEY].shape[LENGTH] : 0, before,
                    dia_int_attribute(call->node, "is_causal", 0) ? 0 : after);
    return DIA_OK;
}

static dia_status define(dia_backward *b, const dia_call *call, dia_value **results) {
    int64_t stage = dia_int_attribute(call->node, "qk_matmul_output_mode", DIA_SCORES_SCALED);
    if (stage < 0 || stage >= DIA_SCORE_STAGES)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "qk_matmul_output_mode is %" PRId64 ", expected 0 to 3",
                        stage);
    dia_attention a = {.scale = dia_real_attribute(call->node, "scale", NAN),
                       .softcap = dia_real_attribute(call->node, "softcap", 0)};
    DIA_TRY(dia_read_float_type(call, "softmax_precision", &a.softmax_type));
    DIA_TRY(read_operands(b, call, &a));
    DIA_TRY(read_bias(b, call, &a));
    dia_value *scores[DIA_SCORE_STAGES] = {0}, *y = dia_attend(b, &a, dia_node_output(call->node, 3) ? scores : NULL);
    dia_dtype type = call->inputs[QUERY].dtype;
    results[0] = dia_cast_to(b, call->inputs[QUERY].rank == 3 ? dia_joined_heads(b, y) : y, type);
    results[1] = a.key;
    results[2] = a.value;
    results[3] = dia_cast_to(b, scores[stage], type);
    return DIA_OK;
}

const dia_operator dia_op_attention = {
    "Attention",
    3,
    INPUTS,
    4,
    "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f softmax_precision:i "
    "left_window_size:i right_window_size:i",
    .define = define,
};
