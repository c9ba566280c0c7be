#ifndef DIA_TESTS_KERNELS_OPERATORS_H
#define DIA_TESTS_KERNELS_OPERATORS_H

/* The operator table: small graphs on the tuned path, against the reference kernels.
 *
 *   OPERATOR_CHECK(relu) {
 *       dia_graph *g = begin_graph("a picture");
 *       dia_graph_output(g, NODE(g, relu, NULL, random_input(g, DIA_F32, SHAPE(1, 8, 5, 5))));
 *       CHECK_GRAPH(g, .tolerance = 0);
 *   }
 *
 * A graph runs on each instruction set, with 1, 2 and 5 threads, which must agree bit for bit, and with
 * its inputs and outputs in ONNX's layout, channels last, and channels last with gaps between pixels.
 * With --gl it runs on the GPU instead, as gl/table.h says.
 * Small steps are not shared between threads, so give some cases a few 100,000 cycles of work.
 */

#include "graph/node.h"
#include "harness.h"
#include "ops/ops.h"
#include "tensor/element.h"
#include "tensor/view.h"

/* Runs once. */
#define OPERATOR_CHECK(name)                                                                                           \
    static void operator_check_##name(void);                                                                           \
    REGISTER_CHECK(operator_check_##name, #name, .of_operator = operator_check_##name)                                 \
    static void operator_check_##name(void)

/* Begins a case. The graph is specialised, so each value knows its shape at once. */
dia_graph *begin_graph(const char *format, ...) DIA_PRINTF(1);

#define LIST_LENGTH(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))

/* A rank and sizes, as two arguments. */
#define SHAPE(...) LIST_LENGTH(int64_t, __VA_ARGS__), ((const int64_t[]){__VA_ARGS__})

/* Floats are in [-1, 1), and integers in [-100, 100] or [0, 100]. */
dia_value *random_input(dia_graph *graph, dia_dtype dtype, int rank, const int64_t *shape);
dia_value *random_constant(dia_graph *graph, dia_dtype dtype, int rank, const int64_t *shape);

/* The dense elements of an input or a constant, which a case may change. */
const dia_tensor *elements_of(const dia_graph *graph, const dia_value *value);

dia_value *float_list(dia_graph *graph, const float *values, int count);
#define FLOATS(graph, ...) float_list(graph, (const float[]){__VA_ARGS__}, LIST_LENGTH(float, __VA_ARGS__))
#define INTS(graph, ...) dia_graph_ints(graph, (const int64_t[]){__VA_ARGS__}, LIST_LENGTH(int64_t, __VA_ARGS__))

/* NODE(graph, conv, attributes, x, w) is the output of a new Conv. */
#define NODE(graph, op, attributes, ...) DIA_EMIT(graph, &dia_op_##op, #op, attributes, __VA_ARGS__)

typedef struct expectation {
    double tolerance;       /* as a share of an output's largest finite magnitude */
    bool may_use_reference; /* otherwise a step that runs a reference kernel is a failure */
    const char *kernel;     /* words that some step's kernel must contain, or NULL */
    const char *error;      /* words of the error with which every run must fail, or NULL */
    const char *op, *fused; /* the same as `kernel`, for those fields of a step */
    int64_t cache_bytes;    /* for which bands are cut, or 0 for none */
    bool always_gathers;    /* see dia_cpu_target */
    bool is_fast;           /* likewise */
    const char *reason;     /* with --gl: words of why a node runs on the CPU although it has a shader, or NULL */
    const char *gpu_reason; /* with --gpu: words of such a reason that is allowed, or NULL */
    bool is_timed;          /* with --time, on one thread */
    double ordinary;        /* if set, `tolerance` is a share of this plus each element's own magnitude */
} expectation;

/* `tolerance` is as in an expectation. */
void expect_close_tensors(const dia_tensor *found, const dia_tensor *right, double tolerance);

/* The same, with all that `expected` says about it. */
void expect_result(const dia_tensor *found, const dia_tensor *right, const expectation *expected);

/* Frees the graph. */
void check_graph(dia_graph *graph, const expectation *expected);
#define CHECK_GRAPH(graph, ...) check_graph(graph, &(expectation){__VA_ARGS__})

#endif
