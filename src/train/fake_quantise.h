#ifndef DIA_TRAIN_FAKE_QUANTISE_H
#define DIA_TRAIN_FAKE_QUANTISE_H

/* Training a quantised file. Its integers are levels of a scale, and rounding to them passes gradients straight
 * through. An integer weight learns in a master of real values, which each step rounds back. */

#include "passes/specialise.h"
#include "train/trainer.h"

/* Gives each integer variable its `dequantiser`. Dynamic quantisation is refused. */
dia_status dia_find_dequantisers(dia_trainer *trainer, dia_error *error);

/* Warns of integer weights that are no variables. */
void dia_warn_of_levels(const dia_model *model);

/* Between a variable's master and its stored type, of whatever kind that is. Rounding to levels also brings a master
 * that has left their range back to it. */
void dia_widen_variable(const dia_trainer *trainer, int variable, float *master, const void *stored);
void dia_narrow_variable(const dia_trainer *trainer, int variable, void *stored, float *master);

/* To be called for each node that a training plan has copied. `levels` holds, by the source's ids, a float32 form of
 * integer values, or for a variable its master. A DequantizeLinear reads that, so the integer nodes mostly go unused.
 */
void dia_follow_levels(dia_specialiser *copier, dia_value **levels, const dia_node *original, const dia_node *copy);

/* Fails for a quantised model, whose scales would not suit fresh weights. */
dia_status dia_check_unquantised(const dia_model *model, dia_error *error);

#endif
