#ifndef DIA_RUNTIME_SHARED_H
#define DIA_RUNTIME_SHARED_H

/* Variables that belong to a layer, and that any number of models use as their own.
 *
 * A model claims them with its lock, borrows their blocks while it holds that, and hands back whatever
 * blocks it then has. No version is needed: a block that a plan has retained never changes, so a plan
 * is stale just when an address differs. */

#include <stdatomic.h>
#include <stdbool.h>

typedef struct dia_shared_variable {
    atomic_int owners;
    bool is_claimed;
    void *block; /* from dia_alloc(), or NULL; for whoever has the claim */
} dia_shared_variable;

/* NULL when memory runs out. */
dia_shared_variable *dia_shared_variable_new(void);
void dia_shared_variable_free(dia_shared_variable *variable);

/* Waits until all are free, and takes them at once, so claims that overlap cannot deadlock. */
void dia_claim(dia_shared_variable *const *variables, int count);
void dia_unclaim(dia_shared_variable *const *variables, int count);

#endif
