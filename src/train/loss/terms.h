#ifndef DIA_TRAIN_LOSS_TERMS_H
#define DIA_TRAIN_LOSS_TERMS_H

/* What the parts of a loss share. As in a gradient rule, all that builds gives NULL once the graph has failed. */

#include "ops/spelling.h"
#include "runtime/planner.h"
#include "train/loss.h"

enum { DIA_MOST_LOSS_TERMS = 16 };

typedef struct dia_loss_term {
    dia_loss_kind kind; /* 0 for a model */
    double weight;
    dia_planner *weights; /* of a model: it holds the variables as they stood, and makes no plans */
    dia_model *own;       /* the model, if the sum loaded it */
    const char *name, *identity;
} dia_loss_term;

struct dia_loss_sum {
    dia_arena arena;
    dia_loss_term terms[DIA_MOST_LOSS_TERMS];
    int count;
    const char *text, *identity;
};

/* One output and its target, as the terms see them. All but `site` and `given` has the output's axes, and at least two.
 */
typedef struct dia_comparison {
    dia_backward b;
    const dia_loss_options *loss;
    dia_loss_site *site;
    dia_value *output, *given; /* as they came */
    dia_value *y, *t;          /* for the terms about values. For classes, t is each one's share, and 0 where ignored */

    /* Only if the targets are classes. */
    dia_value *z;      /* the logits */
    dia_value *counts; /* 1, or 0 where the target is ignored; NULL if nothing is. For labels, of one class */
    int axis;          /* or DIA_SINGLE_CLASS */
    int64_t classes;
} dia_comparison;

/* Gives a tensor whose mean over each sample's part of axis 0 is that sample's loss. */
typedef dia_value *dia_term_builder(dia_comparison *c);

dia_term_builder dia_add_mse, dia_add_l1, dia_add_bce, dia_add_cross_entropy, dia_add_dice, dia_add_focal, dia_add_ssim,
    dia_add_spectral;

/* options.c */
dia_term_builder *dia_builder_of(dia_loss_kind kind);

/* head.c: the value that a loss about classes reads in place of the float32 `output`. */
dia_value *dia_find_logits(dia_graph *graph, dia_value *output, dia_head *head);

/* targets.c: checks the target's shape, and fills in the rest of a comparison from `output` and `given`. */
void dia_read_values(dia_comparison *c);
void dia_read_classes(dia_comparison *c);

/* classes.c: p, as the loss's leading kind has it, and 0 where the target is ignored. */
dia_value *dia_counted_probabilities(dia_comparison *c);

/* file.c: a value for each sample. */
dia_value *dia_add_model_term(dia_comparison *c, const dia_loss_term *term);

/* build.c */

/* The mean of each sample's part of axis 0. If that cannot be shared out, each gets the mean of all. */
dia_value *dia_sample_means(dia_backward *b, dia_value *u, int64_t samples);

/* A Reduce operator over all axes but the first, which stay with size 1. */
dia_value *dia_reduced_rows(dia_backward *b, const dia_operator *op, dia_value *u);

static inline int64_t dia_row_size(const dia_value *u) {
    return dia_shape_product(&u->tensor, 1, u->tensor.rank);
}

/* 1 - u */
static inline dia_value *dia_complement(dia_backward *b, dia_value *u) {
    return dia_minus(b, dia_number(b, u, 1), u);
}

static inline dia_value *dia_at_least(dia_backward *b, dia_value *u, double least) {
    return DIA_BUILD(b, clip, NULL, u, dia_number(b, u, least));
}

/* Fails a graph that has not failed yet, and is NULL. */
#define DIA_REFUSE(graph, code, ...)                                                                                   \
    ((graph)->status = (graph)->status == DIA_OK ? dia_fail(&(graph)->error, code, __VA_ARGS__) : (graph)->status,     \
     (dia_value *)NULL)

#endif
