#ifndef DIA_TRAIN_CHECKPOINT_H
#define DIA_TRAIN_CHECKPOINT_H

#include "train/trainer.h"

/* checkpoint.c: as dia_trainer_load(), unless `vetting` refuses the file's notes. Unless the file `keeps_roles`,
 * loading may change what learns. */
typedef dia_status dia_vetting(dia_trainer *trainer, bool keeps_roles, const void *context, dia_error *error);
dia_status dia_load_vetted(dia_trainer *trainer, const char *path, dia_vetting *vetting, const void *context,
                           dia_error *error);

/* checkpoint.c */

extern const char *const DIA_MOMENT_KEYS[2];
enum { DIA_COUNTED_STEPS, DIA_COUNTED_PASSES, DIA_COUNTERS };

/* The optimiser as a checkpoint names it. */
const char *dia_checkpoint_rule(const dia_optimizer *optimizer);

/* "KIND/NAME", or NULL without memory. */
const char *dia_checkpoint_key(dia_arena *arena, const dia_trainer *trainer, const char *kind, int variable);

/* Adds a trainer's state to `record`, or with `found` the part of it that a file says it has. */
dia_status dia_describe_checkpoint(const dia_trainer *trainer, const dia_record *found, int version, int64_t *counters,
                                   dia_record *record, dia_error *error);

/* checkpoint_notes.c */

/* Adds the format, the trainer's version and its notes to a record's metadata. */
dia_status dia_write_checkpoint_notes(dia_record *record, const dia_trainer *trainer, dia_error *error);

/* Checks the format, gives its version, and copies the caller's notes to `notes`. */
dia_status dia_read_checkpoint_notes(const dia_record *found, int *version, dia_record *notes, dia_error *error);

/* migrate.c: the roles, by variable, that a checkpoint of version 1 implies. NULL without memory. */
uint8_t *dia_first_version_roles(const dia_model *model, dia_arena *arena);

#endif
