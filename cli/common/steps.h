#ifndef CLI_COMMON_STEPS_H
#define CLI_COMMON_STEPS_H

#include "common/table.h"

#include <diabolo/session.h>

double total_flops(const dia_session *session);

/* Adds the cells that say what a step is. */
void add_step_cells(table *rows, const dia_step_info *step);
#define STEP_HEADINGS "operators\tkernel\toutput\tname"

#endif
