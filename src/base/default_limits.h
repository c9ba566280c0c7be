#ifndef DIA_BASE_DEFAULT_LIMITS_H
#define DIA_BASE_DEFAULT_LIMITS_H

/* The defaults of the limits in dia_model_options, which bound what a small file can ask of a machine. */

#include <stdint.h>

#define DIA_DEFAULT_FILE_BYTES (INT64_C(4) << 30)
#define DIA_DEFAULT_PLAN_BYTES (INT64_C(64) << 30)
#define DIA_DEFAULT_FOLDING_WORK (INT64_C(1) << 30)

/* Each level of nesting takes room on the stack, so that limit has a limit of its own. */
enum { DIA_DEFAULT_NODES = 100000, DIA_DEFAULT_NESTING = 100, DIA_MOST_NESTING = 200 };

#endif
