#ifndef DIA_OPS_ATTENTION_H
#define DIA_OPS_ATTENTION_H

/* Scaled dot-product attention, which ONNX's operator and ONNX Runtime's share. */

#include "ops/spelling.h"

typedef enum dia_score_stage {
    DIA_SCORES_SCALED,
    DIA_SCORES_BIASED,
    DIA_SCORES_CAPPED,
    DIA_SCORES_NORMALISED,
    DIA_SCORE_STAGES
} dia_score_stage;

typedef struct dia_attention {
    dia_value *query, *key, *value; /* [batch, heads, length, size]; a run of query heads may share a head of keys */
    dia_value *bias;                /* NULL, or broadcasts to [batch, heads, queries, keys]; -infinity hides a key */
    bool may_hide_all;              /* from some query, whose result is then zero */
    double scale;                   /* NaN for 1 / sqrt(size) */
    double softcap;                 /* none unless positive */
    dia_dtype softmax_type;         /* counts if it is wider than that of the scores */
    int64_t past, before, after;    /* see dia_limit_reach() */
    bool has_reach;
} dia_attention;

/* softmax(cap(scale query key' + bias)) value, and in `scores`, unless it is NULL, each stage on the way.
 * Half floats give float32. */
dia_value *dia_attend(dia_backward *b, const dia_attention *a, dia_value **scores);

/* Turns `*x`, of shape [batch, length, heads * size], into [batch, heads, length, size]. */
dia_status dia_split_heads(dia_backward *b, dia_value **x, int64_t heads, dia_error *error);
dia_value *dia_joined_heads(dia_backward *b, dia_value *x);

/* Checks that query, key and value go together, and puts the past, unless it is NULL, before the last two. */
dia_status dia_gather_keys(dia_backward *b, dia_attention *a, dia_value *past_key, dia_value *past_value,
                           dia_error *error);

/* Adds a term to the bias, after checking that it broadcasts to the scores. `name` is for the message. */
dia_status dia_add_bias(dia_backward *b, dia_attention *a, dia_value *term, const char *name, dia_error *error);

/* A term of the bias: 0 where `is_visible`, and `hidden` elsewhere. */
dia_value *dia_mask_term(dia_backward *b, const dia_attention *a, dia_value *is_visible, double hidden);

/* Lets query i see only the keys from `i + past - before` to `i + past + after`. A negative reach has no bound. */
void dia_limit_reach(dia_attention *a, int64_t past, int64_t before, int64_t after);

/* Whether each key's position compares by `op` with its sample's entry of `bounds`: [batch, 1, 1, keys]. */
dia_value *dia_compare_keys(dia_backward *b, const dia_attention *a, const dia_operator *op, dia_value *bounds);

#endif
