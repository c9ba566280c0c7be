#ifndef DIA_CPU_ACCELERATOR_H
#define DIA_CPU_ACCELERATOR_H

/* A device with linear buffers shares this lowering, and so its views and its liveness. It has the first try at each
 * node, copy and chain, and the CPU lowers what it leaves. Its steps are steps of one task, which queue its work. */

#include "cpu/lowering_state.h"

typedef struct dia_accelerator {
    const char *name;

    /* Gives NULL, or why the node is left to the CPU. Whatever it has added by then is taken back. */
    const char *(*lower)(dia_lowering *lowering, const dia_node *node);

    /* As dia_lower_chain(). Returns false, having added nothing, to leave it to the CPU. */
    bool (*chain)(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain, const dia_cpu_view *operands);

    /* Once all is lowered: gives its buffers their places, and adds the steps that move them between the two memories.
     * The CPU's memory is then laid out for the views that steps still have. */
    void (*place)(dia_lowering *lowering);
} dia_accelerator;

#endif
