#ifndef DIA_RUNTIME_SHADOW_H
#define DIA_RUNTIME_SHADOW_H

/* The model that a trainer with low-rank adapters works on. It has its owner's nodes and lock, and variables of its
 * own: the owner's without the adapters' changes, and then two factors for each adapter.
 *
 * A new version of the shadow leaves the owner behind, until whoever next takes the owner's lock merges the adapters
 * into it. A variable that is written in the owner becomes the shadow's, and its adapter starts again. */

#include "runtime/model.h"

/* Adds left [rows, rank] times right [rank, columns] to a weight, seen as a matrix. All three are variables. */
typedef struct dia_adapter {
    int weight, left, right;
    bool starts_left; /* that factor is on the side of the layer's outputs, and starts as zeros */
    int64_t rows, columns;
} dia_adapter;

typedef struct dia_shadow {
    dia_model model;
    dia_model *owner;
    dia_adapter *adapters; /* in the order of their weights */
    int adapter_count, rank;
    void **given; /* by the owner's variables: the block that it had when the two last agreed, retained */
    void *zeros;  /* enough for any factor */
    bool is_abandoned;
} dia_shadow;

/* With the owner's lock held. It copies the adapters, numbers their factors, and draws those that are not zero. */
dia_shadow *dia_shadow_new(dia_model *owner, const dia_adapter *adapters, int count, int rank, uint64_t seed,
                           dia_error *error);

/* Without the lock. A shadow that is ahead passes to its owner, which frees it once it has merged. */
void dia_shadow_abandon(dia_shadow *shadow);

/* Whether a factor makes its adapter change nothing. */
bool dia_is_zero_factor(const dia_tensor *factor);

/* The rest need the lock. */

/* Notes which shadow is ahead of the model, or NULL, and frees an abandoned one that was. */
void dia_set_ahead(dia_model *owner, dia_shadow *shadow);

/* Merges the shadow that is ahead, if any. After a failure it stays ahead. */
void dia_merge_shadow(dia_model *owner);

void dia_follow_owner(dia_shadow *shadow);

#endif
