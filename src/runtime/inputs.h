#ifndef DIA_RUNTIME_INPUTS_H
#define DIA_RUNTIME_INPUTS_H

/* The inputs that a caller gives, in the model's order, and how a plan reads them. */

#include "runtime/model.h"

/* Checks the type and the shape. A training batch may have any size, and be float32 in place of a half. */
dia_status dia_check_input(const dia_model *model, int index, const dia_tensor *tensor, bool is_batch,
                           dia_error *error);

/* Checks that none has dtype 0, and that each has data where that is needed. */
dia_status dia_check_bound(const dia_model *model, const dia_tensor *inputs, bool will_run, dia_error *error);

/* Whether a plan can read the tensor where it lies. Any other must be copied to a dense one. */
bool dia_plan_reads_in_place(const dia_tensor *input);

/* The input as a plan reads it, without data. */
dia_tensor dia_plan_layout(const dia_tensor *input);

/* session.c. Binds an input of the right type and rank, whatever sizes the file declares. */
struct dia_session;
void dia_session_bind(struct dia_session *session, size_t index, const dia_tensor *tensor);

/* Marks, by id, all the values that those already marked depend on. */
void dia_mark_needed(const dia_graph *graph, bool *needed);

#endif
