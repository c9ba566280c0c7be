#ifndef DIA_OPS_TILED_ATTENTION_H
#define DIA_OPS_TILED_ATTENTION_H

/* Attention as one node, which never holds all its scores. Only the tuned CPU back end makes it.
 *
 *   softmax(edits(scale query key)) value
 *
 * The inputs are of float32, have one rank, and broadcast on all but their last two axes. Those are [queries, size] for
 * the query, [size, keys] for the key and [keys, outputs] for the value.
 *
 * A second output, [queries, 2], keeps each query's log-sum-exp for the gradient, as a peak and a gain. A weight is
 * gain exp(score - peak), or gain 2^(score log2(e) - peak) without edits. As one number, it would lose the gain
 * wherever a mask has made all scores huge. */

#include "graph/node.h"

enum { DIA_ATTENTION_QUERY, DIA_ATTENTION_KEY, DIA_ATTENTION_VALUE, DIA_ATTENTION_TERMS };
enum { DIA_MOST_EDITS = 6, DIA_ATTENTION_INPUTS = DIA_ATTENTION_TERMS + DIA_MOST_EDITS };

/* An edit is a dia_function of the scores and, if it is binary, of a term that broadcasts to them. Or it is this, for
 * which the term takes a score's place wherever it is not NaN. */
enum { DIA_EDIT_OVERLAY = DIA_FN_COUNT };

/* Which queries have weights of zero, where the formula gives NaN. */
typedef enum dia_attention_guard {
    DIA_GUARD_NONE,
    DIA_GUARD_HIDDEN, /* those whose scores are all -infinity */
    DIA_GUARD_ALL
} dia_attention_guard;

typedef struct dia_attention_form {
    double scale;
    int edit_count;
    int64_t edits[DIA_MOST_EDITS]; /* the term of edit i is input DIA_ATTENTION_TERMS + i */
    int64_t first, last; /* then -infinity is added, but for query i and the keys from i + first to i + last */
    dia_attention_guard guard;
} dia_attention_form;

/* The part of a MIN's or a MAX's gradient that goes to the score, and not to the term. Ties share it evenly. */
static inline double dia_extreme_share(double score, double term, double result) {
    return score != result ? 0 : term != result ? 1 : 0.5;
}

/* With no edits, and all keys in reach. */
dia_attention_form dia_plain_attention(double scale);
dia_attention_form dia_attention_form_of(const dia_node *node);

/* Whether the node serves these sizes better than two products do. */
bool dia_suits_tiles(int64_t queries, int64_t keys, int64_t size, int64_t outputs);

dia_value *dia_emit_tiled_attention(dia_graph *graph, const char *name, const dia_attention_form *form,
                                    dia_value *const *inputs);

extern const dia_operator dia_op_tiled_attention;

/* Gives the gradient of each input of that node, whose attributes it has. After those inputs it takes these. */
extern const dia_operator dia_op_attention_gradient;
enum { DIA_AG_Y, DIA_AG_NORMALISERS, DIA_AG_DY, DIA_AG_EXTRAS };

#endif
