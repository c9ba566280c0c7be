#ifndef DIA_GRAPH_OPERATOR_H
#define DIA_GRAPH_OPERATOR_H

#include "base/parts.h"
#include "graph/attribute.h"
#include "graph/chain.h"

#include <limits.h>

typedef struct dia_node dia_node;
typedef struct dia_backward dia_backward;
struct dia_axis_rule;
struct dia_call;
struct dia_window;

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

/* Passes ask for these, and name no operators. They leave alone an operator that has none. */
typedef enum dia_operator_flag {
    DIA_IS_INTERPRETED = 1 << 0, /* runs between stages, in runtime/interpreter.c */
    DIA_IS_RANDOM = 1 << 1,      /* its last input is the graph's `key`; its attribute "stream" tells it from others */
    DIA_TAKES_CHAIN = 1 << 2,    /* elementwise nodes may fuse after its first output */
    DIA_RUNS_IN_BANDS = 1 << 3,  /* passes/bands can make a node that gives only some of its rows */
    DIA_ONLY_MOVES = 1 << 4,     /* does no arithmetic, so half floats need not be widened for it */
    DIA_READS_BITS = 1 << 5,     /* and they must not be for this */
    DIA_COMMUTES = 1 << 6,       /* its two inputs may change places */

    /* What becomes of the elements of input 0. */
    DIA_COPIES = 1 << 7,         /* each stays in its place, perhaps in another type */
    DIA_STOPS_GRADIENT = 1 << 8, /* the same, but no gradient returns */
    DIA_RESHAPES = 1 << 9,       /* they keep their order, in another shape */
    DIA_TRANSPOSES = 1 << 10,    /* whole axes change places */
    DIA_REARRANGES = DIA_COPIES | DIA_RESHAPES | DIA_TRANSPOSES,
    DIA_PADS = 1 << 11,  /* each axis gains or loses positions */
    DIA_JOINS = 1 << 12, /* the other inputs follow them along an axis */

    /* The kinds of layer. */
    DIA_IS_PRODUCT = 1 << 13,       /* a convolution or matrix product, with a `weight_form`. Input 2 is its bias */
    DIA_IS_NORMALISATION = 1 << 14, /* inputs 1 and 2 are its scale and its bias */
    DIA_IS_RECURRENT = 1 << 15,
    DIA_SCALES = 1 << 16, /* multiplies or divides */
    DIA_SHIFTS = 1 << 17, /* adds or subtracts */

    /* What its results mean, which decides what learns and what a loss reads. */
    DIA_SQUASHES = 1 << 18,        /* they are probabilities, or their logarithms */
    DIA_IS_SOFTMAX = 1 << 19,      /* of classes along the attribute "axis" */
    DIA_BLENDS = 1 << 20,          /* they are probabilities if input 0 holds such */
    DIA_KEEPS_CHANNELS = 1 << 21,  /* it treats all channels alike, or each by its own weights */
    DIA_KEEPS_MAGNITUDE = 1 << 22, /* with scalars for its other inputs, a spectrum's magnitude is still one after it */
    DIA_IS_SINUSOID = 1 << 23
} dia_operator_flag;

/* How a product uses a weight. */
typedef struct dia_weight_form {
    int channel_axis; /* of input 1: where it has the result's channels */
    int result_axis;  /* where the result has them, or -1 for last */
    double fan_in;    /* the terms that add up to one result, on average */
} dia_weight_form;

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
    unsigned weight_inputs; /* bit i: a constant at input i is a weight or a bias */

    /* Sets the rule of each axis of `output` along which it reads only a part of `input`. See graph/axes.h. */
    void (*axes)(const dia_node *node, int output, int input, struct dia_axis_rule *rules);

    /* Of a convolution or a pooling. See ops/window.h. */
    struct dia_window (*window)(const dia_node *node);

    /* For a tensor of at least two axes at input 0 or 1. The node need not be specialised. */
    dia_weight_form (*weight_form)(const dia_node *node, int input, const dia_tensor *weight);
} dia_operator;

#endif
