#ifndef DIA_CPU_LOWERING_H
#define DIA_CPU_LOWERING_H

/* What a function that turns one node into steps can ask for.
 *
 * Every value lies in a strided view of some buffer, so Transpose, Slice and most Reshapes cost
 * nothing, and a layout is only a preference. Failure sticks to the graph, as in building it: none
 * of these functions needs a check, unless it returns a pointer.
 */

#include "cpu/step.h"
#include "graph/node.h"
#include "tensor/view.h"

typedef struct dia_lowering dia_lowering;

typedef struct dia_cpu_view {
    dia_tensor tensor;             /* without data */
    struct dia_cpu_buffer *buffer; /* NULL for a view that is absent */
    int64_t offset;                /* in elements */
} dia_cpu_view;

/* Returns false, before adding any step, to leave the node to its reference kernel. It is not called
 * for a node with an empty input or output. */
typedef bool dia_lower_function(dia_lowering *lowering, const dia_node *node);

/* An order lists the axes from the slowest to the fastest. NULL is ONNX's own. */
const int *dia_channels_last(int rank);

const dia_kernels *dia_lowering_kernels(const dia_lowering *lowering);
int dia_lowering_threads(const dia_lowering *lowering);
bool dia_lowering_allows_winograd(const dia_lowering *lowering);

/* Whether products of floats may round their operands to 16 bits. */
bool dia_lowering_is_fast(const dia_lowering *lowering);

/* Zeroed memory that lives as long as the plan, for tables that a step's params point to. */
void *dia_lower_alloc(dia_lowering *lowering, int64_t count, size_t item_size);

/* The same, but only until all nodes are lowered. */
void *dia_lower_draft(dia_lowering *lowering, int64_t count, size_t item_size);

/* A value as it lies, or dense in `order`, for which it is copied if need be. NULL gives an absent view. */
dia_cpu_view dia_lower_input(dia_lowering *lowering, const dia_value *value);
dia_cpu_view dia_lower_dense_input(dia_lowering *lowering, const dia_value *value, const int *order);

/* Where a node writes `value`. Strides follow `order`, and the fastest is 1, but the first function
 * may leave gaps: it gives the value's slice of a later Concat's or Pad's result where there is one. */
dia_cpu_view dia_lower_output(dia_lowering *lowering, const dia_value *value, const int *order);
dia_cpu_view dia_lower_dense_output(dia_lowering *lowering, const dia_value *value, const int *order);

/* Whether `value` is an output of the graph that no node reads, and so is best in ONNX's order. */
bool dia_lower_only_leaves(const dia_lowering *lowering, const dia_value *value);

/* Says that `value` is these elements, which have its shape. */
void dia_lower_alias(dia_lowering *lowering, const dia_value *value, const dia_cpu_view *view);

/* A dense buffer with `like`'s type and shape, alive from the first step that names it to the last. */
dia_cpu_view dia_lower_temporary(dia_lowering *lowering, const dia_tensor *like, const int *order);

/* A view of memory that is filled already, and that outlives the plan. */
dia_cpu_view dia_lower_constant(dia_lowering *lowering, const dia_tensor *tensor);

/* A constant of one float. */
dia_cpu_view dia_lower_scalar(dia_lowering *lowering, float value);

/* The first element of a view if its contents are known now, or NULL. */
const void *dia_view_constant(const dia_cpu_view *view);

/* Whether two views have the same elements of their buffers, in the same arrangement. */
bool dia_same_place(const dia_cpu_view *a, const dia_cpu_view *b);

static inline void dia_view_narrow(dia_cpu_view *view, int axis, int64_t start, int64_t count, int64_t step) {
    view->offset += dia_narrow_shape(&view->tensor, axis, start, count, step);
}

typedef struct dia_step_request {
    const char *kernel; /* a few words for the profile */
    dia_cpu_task_function *run;
    const void *params; /* copied */
    size_t params_size;
    const dia_cpu_view *views; /* those read, then those written; an absent one's data is NULL */
    int reads, writes;
    int64_t tasks;
    int64_t scratch;   /* bytes for each thread */
    bool is_in_place;  /* the first view written may share memory with a view read that has its strides */
    bool is_on_device; /* see cpu/accelerator.h */
    bool is_copy;      /* of such a step */
} dia_step_request;

void dia_lower_step(dia_lowering *lowering, const dia_step_request *request);

/* How many tasks suit work of about `cycles` on one core that can be cut in at most `parts`. */
int64_t dia_lower_task_count(const dia_lowering *lowering, double cycles, int64_t parts);

/* `count` floats that `request`, which has up to four reads, computes into one more view,
 * such as packed weights. From constants it runs now. From lasting ones it runs once for all plans,
 * keyed by the function, the addresses and the bytes of the params, whose padding must be zeroed. */
dia_cpu_view dia_lower_derived(dia_lowering *lowering, const dia_step_request *request, int64_t count);

/* Steps that copy `from`, or compute `chain` of `operands`, broadcast to `to`. */
void dia_lower_copy(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from);
void dia_lower_chain(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                     const dia_cpu_view *operands);

/* Takes on the work fused after the node, if there is any: gives its chain and its operands after
 * the first. Work that is not taken runs as a step of its own, in place. */
bool dia_lower_take_fusion(dia_lowering *lowering, dia_chain *chain, dia_cpu_view *operands);

/* Takes it on as more links and operands of `chain`, if they fit. */
void dia_lower_append_fusion(dia_lowering *lowering, dia_chain *chain, dia_cpu_view *operands);

/* Takes on the DepthToSpace that alone reads the node's result, if there is one and no fused work is left. The node
 * then writes that one's output in place of its own. */
const dia_node *dia_lower_take_shuffle(dia_lowering *lowering);

/* As dia_lower_chain(), and followed in the same pass by the node's fused work where that fits. */
void dia_lower_chain_then_fusion(dia_lowering *lowering, const dia_cpu_view *to, const dia_chain *chain,
                                 const dia_cpu_view *operands);

#endif
