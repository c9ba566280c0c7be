#ifndef DIA_TRAIN_LORA_H
#define DIA_TRAIN_LORA_H

/* Low-rank adapters (Hu et al., 2021): a weight W stays, and W + B A takes its place. */

#include "passes/specialise.h"
#include "runtime/shadow.h"
#include "train/trainer.h"

/* lora.c */

/* Unless the rank is 0, gives the trainer a shadow in place of its model, and sets `tunings`. It comes before all
 * that counts the variables. */
dia_status dia_attach_adapters(dia_trainer *trainer, int64_t rank, uint64_t seed, dia_error *error);

/* lora_nodes.c */

/* Once the live variables have their copies: makes W + B A the copy of each adapted weight. Gives those sums by
 * adapter, with NULL for one that changes nothing, or NULL if there are no adapters. */
dia_value **dia_add_adapters(const dia_trainer *trainer, dia_specialiser *copier);

/* Spells x (W + B A) as x W + (x B) A, so that no value or gradient has the size of W. Other readers keep the sum.
 * dia_graph_tidy() follows. */
void dia_factor_products(const dia_trainer *trainer, dia_graph *graph, dia_value *const *sums);

#endif
