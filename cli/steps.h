#ifndef CLI_STEPS_H
#define CLI_STEPS_H

#include "table.h"

#include <diabolo/session.h>

double total_flops(const dia_session *session);

/* Adds the cells that say what a step is. */
void add_step_cells(table *rows, const dia_step_info *step);
#define STEP_HEADINGS "operators\tkernel\toutput\tname"

#endif
