#ifndef DIA_GRAPH_OPERATOR_H
#define DIA_GRAPH_OPERATOR_H

#include "graph/attribute.h"
#include "graph/chain.h"

#include <limits.h>

typedef struct dia_node dia_node;
typedef struct dia_backward dia_backward;
struct dia_call;

/* Appends nodes that give the gradient of one float input of a node, and returns it, or NULL for none.
 * It is asked for each input that needs one, from the last to the first, and the caller fits the result
 * to the input's type and shape. See ops/gradients/backward.h. */
typedef struct dia_value *dia_gradient_rule(dia_backward *backward, int input);

/* Appends the nodes by which an operator is defined, for inputs whose shapes are known, and sets each of `results`
 * whose output is not omitted. See ops/definition.h. */
typedef dia_status dia_definition(dia_backward *builder, const struct dia_call *call, struct dia_value **results);

/* What a shape rule or a reference kernel works on. Tensors are dense; an omitted one has dtype 0.
 *
 * In a shape rule only constant inputs have data, and those in `shape_inputs` always are constant.
 */
typedef struct dia_call {
    const dia_node *node;
    const dia_tensor *inputs;
    dia_tensor *outputs;
    void *scratch;
    dia_error *error;
} dia_call;

enum { DIA_VARIADIC = INT_MAX };

typedef enum dia_operator_flag {
    DIA_IS_INTERPRETED = 1, /* runs between stages, in runtime/interpreter.c */
    DIA_TAKES_CHAIN = 2,    /* elementwise nodes may fuse after its first output */
    DIA_ONLY_MOVES = 4,     /* does no arithmetic, so half floats need not be widened for it */
    DIA_IS_RANDOM = 8       /* its last input is the graph's `key`, and its attribute "stream" tells it from others */
} dia_operator_flag;

/* An operator, with the meaning that the latest ONNX opset gives it. Its functions never allocate,
 * and leave the node's name out of their messages: the caller adds it. */
typedef struct dia_operator {
    const char *name;
    int min_inputs, max_inputs, max_outputs;
    const char *attributes; /* names and kinds, such as "axes:I keepdims:i" */
    unsigned shape_inputs;  /* bit i: the values of input i decide an output's shape */
    unsigned flags;
    int variant; /* tells apart operators that share functions */

    /* Checks all that can be checked without data, and sets each output's type, rank and shape. */
    dia_status (*infer)(const dia_call *call);

    /* Computes the outputs plainly. It is not called when all of them are empty. */
    dia_status (*reference)(const dia_call *call);

    /* The rest are optional. */

    /* Bytes of `call->scratch` that `reference` needs. */
    int64_t (*scratch)(const dia_node *node);

    /* For an operator that only rearranges input 0, in place of `reference`. `view` comes as that
     * input, with any strides and no data. It leaves with the elements of output `index` in ONNX's
     * order, in any shape. Returns how many elements its start moves. */
    int64_t (*view)(const dia_node *node, int index, dia_tensor *view);

    /* Sets `function`, `alpha` and `beta` if the node is that function of its first one or two inputs. */
    bool (*link)(const dia_node *node, dia_link *link);

    /* Default: none for a view, and otherwise one for each element of the first output. */
    double (*flops)(const dia_node *node);

    dia_gradient_rule *gradient;

    /* In place of all the functions above, for an operator that others spell at no cost. */
    dia_definition *define;

    unsigned unread_inputs; /* bit i: only the type and shape of input i count */
} dia_operator;

#endif
