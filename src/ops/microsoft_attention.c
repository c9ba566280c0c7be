/* ONNX Runtime's Attention and MultiHeadAttention. */

#include "ops/attention.h"
#include "ops/microsoft.h"

#include <math.h>

enum { PARTS = 3 }; /* query, key and value */

/* A mask has a flag for each key, or for each query and key. Or it lists where each sample's keys end, and then either
 * where they start or the 2 batch + 2 offsets that only packed kernels need. */
static dia_status add_mask(dia_backward *b, const dia_call *call, int input, dia_attention *a) {
    const dia_tensor *mask = &call->inputs[input];
    dia_value *x = b->x[input], *is_visible;
    int64_t batch = a->query->tensor.shape[0], count = mask->shape[0];
    DIA_TRY(dia_check_integer(call, input));
    DIA_TRY(dia_check_rank(call, input, 1, 3));
    if (mask->rank > 1) {
        int64_t shape[] = {count, 1, mask->rank == 3 ? mask->shape[1] : 1, mask->shape[mask->rank - 1]};
        is_visible = dia_reshaped(b, DIA_BUILD(b, greater, NULL, x, dia_number(b, x, 0)), 4, shape);
    } else if (count == batch || count == 2 * batch || count == 3 * batch + 2) {
        is_visible = dia_compare_keys(b, a, &dia_op_less, dia_narrowed(b, x, 0, 0, batch));
        if (count == 2 * batch)
            is_visible =
                DIA_BUILD(b, and, NULL, is_visible,
                          dia_compare_keys(b, a, &dia_op_greater_or_equal, dia_narrowed(b, x, 0, batch, batch)));
    } else {
        return dia_fail(call->error, DIA_ERROR_SHAPE, "mask \"%s\" of shape %s does not suit a batch of %" PRId64,
                        dia_input_name(call, input), dia_shape_of(mask).text, batch);
    }
    double hidden = dia_real_attribute(call->node, "mask_filter_value", -10000);
    return dia_add_bias(b, a, dia_mask_term(b, a, is_visible, hidden), dia_input_name(call, input), call->error);
}

typedef struct context {
    int mask, bias; /* inputs */
    dia_value *past_key, *past_value;
} context;

static dia_status attend(dia_backward *b, const dia_call *call, dia_attention *a, context c, dia_value **y,
                         dia_value **scores) {
    double scale = dia_real_attribute(call->node, "scale", 0);
    a->scale = scale == 0 ? NAN : scale;
    DIA_TRY(dia_gather_keys(b, a, c.past_key, c.past_value, call->error));
    if (b->x[c.mask])
        DIA_TRY(add_mask(b, call, c.mask, a));
    DIA_TRY(dia_check_float(call, c.bias));
    if (b->x[c.bias])
        DIA_TRY(dia_add_bias(b, a, b->x[c.bias], dia_input_name(call, c.bias), call->error));
    /* A single query is the latest, and sees all. */
    if (dia_int_attribute(call->node, "unidirectional", 0) && a->query->tensor.shape[2] > 1)
        dia_limit_reach(a, c.past_key ? c.past_key->tensor.shape[2] : 0, -1, 0);
    *y = dia_cast_to(b, dia_joined_heads(b, dia_attend(b, a, scores)), call->inputs[0].dtype);
    return dia_graph_status(b->graph, call->error);
}

/* Position `index` of an axis, without that axis. */
static dia_value *picked(dia_backward *b, dia_value *x, int axis, int index) {
    return DIA_BUILD(b, squeeze, NULL, dia_narrowed(b, x, axis, index, 1),
                     dia_graph_ints(b->graph, (int64_t[]){axis}, 1));
}

static dia_status split_projection(dia_backward *b, const dia_call *call, dia_attention *a) {
    const dia_attribute *sizes = dia_find_attribute(call->node->attributes, "qkv_hidden_sizes");
    dia_value **parts[] = {&a->query, &a->key, &a->value};
    int64_t total = call->inputs[0].shape[2], start = 0;
    bool is_listed = sizes && sizes->count;
    for (int i = 0; i < PARTS; i++) {
        int64_t size = !is_listed ? total / PARTS : sizes->count == PARTS ? sizes->integers[i] : -1;
        if (size < 0 || size > total - start || (i == PARTS - 1 && size != total - start))
            return dia_fail(call->error, DIA_ERROR_SHAPE, "the weights' %" PRId64 " columns are not %s", total,
                            is_listed ? "the sum of three \"qkv_hidden_sizes\"" : "three equal parts");
        *parts[i] = dia_narrowed(b, b->x[0], 2, start, size);
        DIA_TRY(dia_split_heads(b, parts[i], dia_int_attribute(call->node, "num_heads", 0), call->error));
        start += size;
    }
    return DIA_OK;
}

static dia_status projected_attention(dia_backward *b, const dia_call *call, dia_value **results) {
    enum { PROJECTION, MASK, PAST, BIAS };
    DIA_TRY(dia_check_float(call, PROJECTION));
    DIA_TRY(dia_check_rank(call, PROJECTION, 3, 3));
    DIA_TRY(dia_check_rank(call, PAST, 5, 5));
    dia_attention a = {0};
    DIA_TRY(split_projection(b, call, &a));
    context c = {MASK, BIAS};
    if (b->x[PAST]) {
        const int64_t *key = a.key->tensor.shape;
        DIA_TRY(dia_check_shape(call, PAST, 5, (int64_t[]){2, key[0], key[1], call->inputs[PAST].shape[3], key[3]}));
        c.past_key = picked(b, b->x[PAST], 0, 0);
        c.past_value = picked(b, b->x[PAST], 0, 1);
    }
    DIA_TRY(attend(b, call, &a, c, &results[0], NULL));
    if (dia_node_output(call->node, 1))
        results[1] = DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", 0)), dia_unsqueezed(b, a.key, 0),
                               dia_unsqueezed(b, a.value, 0));
    return DIA_OK;
}

const dia_operator dia_op_projected_attention = {"ProjectedAttention", 1, 4, 2, .define = projected_attention};

enum { QUERY, KEY, VALUE, PROJECTION_BIAS, KEY_MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, INPUTS };

/* An input of shape [batch, length, heads, parts, size] holds its own part and those after it. Keys and values of four
 * axes have their heads apart. */
static dia_status read_parts(dia_backward *b, const dia_call *call, dia_value **parts) {
    int64_t heads = dia_int_attribute(call->node, "num_heads", 0);
    for (int i = 0, packed = -1; i < PARTS; i++) {
        if ((packed >= 0) == (b->x[i] != NULL))
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "input %d must be given unless one before it is packed",
                            i);
        DIA_TRY(dia_check_float(call, i));
        DIA_TRY(dia_check_type(call, i, call->inputs[QUERY].dtype));
        const dia_tensor *x = &call->inputs[i];
        if (b->x[i] && i < VALUE && x->rank == 5) {
            DIA_TRY(dia_check_shape(call, i, 5, (int64_t[]){x->shape[0], x->shape[1], heads, PARTS - i, x->shape[4]}));
            packed = i;
        }
        parts[i] = b->x[i];
        if (packed >= 0)
            parts[i] = dia_transposed(b, picked(b, b->x[packed], 3, i - packed), (int64_t[]){0, 2, 1, 3});
        else if (i > QUERY && x->rank == 4)
            DIA_TRY(dia_check_shape(call, i, 4, (int64_t[]){x->shape[0], heads, x->shape[2], x->shape[3]}));
        else
            DIA_TRY(dia_split_heads(b, &parts[i], heads, call->error));
    }
    return dia_graph_status(b->graph, call->error);
}

/* Keys and values that come with their heads apart have had their bias. */
static dia_status add_projection_bias(dia_backward *b, const dia_call *call, dia_value **parts) {
    int64_t starts[PARTS + 1] = {0};
    for (int i = 0; i < PARTS; i++)
        starts[i + 1] = starts[i] + parts[i]->tensor.shape[1] * parts[i]->tensor.shape[3];
    DIA_TRY(dia_check_shape(call, PROJECTION_BIAS, 1, &starts[PARTS]));
    for (int i = 0; i < PARTS; i++) {
        const int64_t *shape = parts[i]->tensor.shape;
        dia_value *bias = dia_narrowed(b, b->x[PROJECTION_BIAS], 0, starts[i], starts[i + 1] - starts[i]);
        if (call->inputs[i].rank != 4)
            parts[i] = DIA_BUILD(b, add, NULL, parts[i], dia_reshaped(b, bias, 3, (int64_t[]){shape[1], 1, shape[3]}));
    }
    return DIA_OK;
}

static dia_status multi_head_attention(dia_backward *b, const dia_call *call, dia_value **results) {
    dia_value *parts[PARTS], *scores[DIA_SCORE_STAGES] = {0};
    DIA_TRY(read_parts(b, call, parts));
    if (b->x[PROJECTION_BIAS])
        DIA_TRY(add_projection_bias(b, call, parts));
    dia_attention a = {parts[QUERY], parts[KEY], parts[VALUE]};
    DIA_TRY(attend(b, call, &a, (context){KEY_MASK, SCORE_BIAS, b->x[PAST_KEY], b->x[PAST_VALUE]}, &results[0],
                   dia_node_output(call->node, 3) ? scores : NULL));
    results[1] = a.key;
    results[2] = a.value;
    results[3] = dia_cast_to(b, scores[DIA_SCORES_BIASED], call->inputs[QUERY].dtype);
    return DIA_OK;
}

const dia_operator dia_op_multi_head_attention = {
    "MultiHeadAttention", 1, INPUTS, 4, .define = multi_head_attention, .weight_inputs = 1 << PROJECTION_BIAS,
};
