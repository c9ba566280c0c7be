#ifndef DIA_GPU_LOWER_ATTENTION_PASS_H
#define DIA_GPU_LOWER_ATTENTION_PASS_H

/* One pass over the scores of attention, which gives its result or the gradient of one input.
 *
 * A thread owns one query and goes through the keys, four at a time, or owns one key and goes through the queries. It
 * sums a slice of its row of the result. The others may be cut into parts, each with a result of its own. */

#include "gpu/shader.h"
#include "ops/tiled_attention.h"

enum { DIA_GPU_QUERIES, DIA_GPU_KEYS };

/* After the node's inputs. The levels are each query's dy . y. */
enum { DIA_GPU_DY = DIA_ATTENTION_INPUTS, DIA_GPU_PEAKS, DIA_GPU_GAINS, DIA_GPU_LEVELS, DIA_GPU_ATTENTION_VIEWS };

typedef struct dia_gpu_attention {
    dia_attention_form form;
    dia_tensor scores;                           /* their shape */
    dia_cpu_view views[DIA_GPU_ATTENTION_VIEWS]; /* the key is transposed, to have a row for each key */
} dia_gpu_attention;

typedef struct dia_gpu_attention_pass {
    int input; /* whose gradient it gives, or -1 */
    int side;  /* that threads own */
    int64_t parts, part_size;
    /* The result, with the rows that threads own. Then the peaks and the gains, or for parts the totals. With several
     * parts they have one more axis, before all others. */
    dia_cpu_view results[3];
} dia_gpu_attention_pass;

/* Sets the parts, for a result of so many columns. */
void dia_gpu_plan_attention_pass(const dia_lowering *lowering, const dia_gpu_attention *attention,
                                 dia_gpu_attention_pass *pass, int64_t columns);

void dia_gpu_add_attention_pass(dia_lowering *lowering, const dia_gpu_attention *attention,
                                const dia_gpu_attention_pass *pass);

/* Statements that declare `gain` and `factor` from the totals in s1. The result is the weighted sum times the factor.
 */
const char *dia_gpu_attention_settling(dia_attention_guard guard);

/* A weight is exp2(unit (score - peak)). */
double dia_gpu_attention_unit(const dia_attention_form *form);

#endif
