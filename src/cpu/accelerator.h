#ifndef DIA_CPU_ACCELERATOR_H
#define DIA_CPU_ACCELERATOR_H

/* A device with linear buffers shares this lowering, and so its views and its liveness. It has the first try at each
 * node, copy and chain, and the CPU lowers what it leaves. Its steps are steps of one task, which queue its work. */

#include "cpu/lowering_state.h"

struct dia_blend;
struct dia_index_form;
struct dia_remap;

typedef struct dia_accelerator {
    const char *name;

    /* Gives NULL, or why the node is left to the CPU. Whatever it has added by then is taken back. */
    const char *(*lower)(dia_lowering *lowering, const dia_node *node);

    /* As dia_lower_chain(). Returns false, having added nothing, to leave it to the CPU. */
    bool (*chain)(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain, const dia_cpu_view *operands);

    /* Once all is lowered: gives its buffers their places, and adds the steps that move them between the two memories.
     * The CPU's memory is then laid out for the views that steps still have. */
    void (*place)(dia_lowering *lowering);

    /* The rest stand in for the CPU's steps of these names, where it has taken a node with the CPU's own function. */
    void (*remap)(dia_lowering *lowering, const struct dia_remap *remap);
    void (*blend)(dia_lowering *lowering, const struct dia_blend *blend);

    /* `checked` are the places as the CPU finds them, in the last step unless they are constant. */
    dia_cpu_view (*places)(dia_lowering *lowering, const struct dia_index_form *form, const dia_cpu_view *indices,
                           const dia_cpu_view *checked);

    /* Row i of `updates` replaces the row of the dense `y` that place i names, or is combined with it by `link`. */
    void (*scatter)(dia_lowering *lowering, const dia_cpu_view *y, const dia_cpu_view *places,
                    const dia_cpu_view *updates, const dia_link *link);
} dia_accelerator;

#endif
