#ifndef DIA_CLI_TRAIN_OBJECTIVE_H
#define DIA_CLI_TRAIN_OBJECTIVE_H

/* The loss that --loss states. */

#include <diabolo/loss.h>

/* Parses the option, if it is given, and loads its files. */
bool read_objective(dia_error *error);
void free_objective(void);

/* NULL without the option. */
const dia_loss_sum *objective(void);

/* The kind that says how targets are read. It is 0 if that is left to them, as it is by a loss of files alone. */
dia_loss_kind stated_kind(void);

/* The loss for people to read. `kind` is that which the targets have chosen. */
const char *objective_text(dia_loss_kind kind);

#endif
