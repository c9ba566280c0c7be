#ifndef DIA_PASSES_PATTERN_H
#define DIA_PASSES_PATTERN_H

/* Rewrites of a specialised graph, as rules: a pattern, a condition and a replacement.
 *
 *   enum { X };
 *   static dia_value *swish(const dia_match *m) { ... }
 *   const dia_rule RULE = {DIA_OP(mul, DIA_ANY(X), DIA_OP(sigmoid, DIA_ANY(X))), is_float, swish};
 */

#include "base/weight_cache.h"
#include "graph/node.h"
#include "ops/ops.h"

enum { DIA_MAX_SLOTS = 8, DIA_PATTERN_PARTS = 3, DIA_MAX_RULES = 32 };

typedef enum dia_pattern_kind {
    DIA_PATTERN_ANY,
    DIA_PATTERN_SCALAR,
    DIA_PATTERN_NUMBER,
    DIA_PATTERN_NODE,
    DIA_PATTERN_EITHER
} dia_pattern_kind;

typedef struct dia_pattern {
    dia_pattern_kind kind;
    int slot;
    const dia_operator *op;
    unsigned flags;
    double number;
    const struct dia_pattern *parts[DIA_PATTERN_PARTS];
} dia_pattern;

/* clang-format off */
/* A value that goes into a slot. Where a slot is named twice, both must be the same value. */
#define DIA_ANY(slot) (&(const dia_pattern){DIA_PATTERN_ANY, slot})
#define DIA_NAMED(slot, pattern) (&(const dia_pattern){DIA_PATTERN_ANY, slot, .parts = {pattern}})

/* A finite constant of one element. A number that is not whole may differ by float32's rounding. */
#define DIA_SCALAR(slot) (&(const dia_pattern){DIA_PATTERN_SCALAR, slot})
#define DIA_NUMBER(value) (&(const dia_pattern){DIA_PATTERN_NUMBER, .number = (value)})

/* The first output of a node whose first inputs match, in either order if they commute. */
#define DIA_OP(name, ...) (&(const dia_pattern){DIA_PATTERN_NODE, .op = &dia_op_##name, .parts = {__VA_ARGS__}})
#define DIA_OP_WITH(traits, ...) (&(const dia_pattern){DIA_PATTERN_NODE, .flags = (traits), .parts = {__VA_ARGS__}})

#define DIA_EITHER(...) (&(const dia_pattern){DIA_PATTERN_EITHER, .parts = {__VA_ARGS__}})

/* Defines a part that patterns share, as any of these. Deep patterns need it too: the time that linters take grows
 * exponentially with the nesting of initialisers. */
#define DIA_DEFINE_PATTERN(name, ...) static const dia_pattern name[] = {{DIA_PATTERN_EITHER, .parts = {__VA_ARGS__}}}
/* clang-format on */

typedef struct dia_match {
    dia_graph *graph;
    dia_weight_cache *weight_cache;
    const dia_node *root;
    dia_value *values[DIA_MAX_SLOTS];
} dia_match;

/* The condition is asked for each way in which the pattern matches. The replacement then builds what stands for the
 * root's first output. Nodes that nothing else reads disappear. */
typedef struct dia_rule {
    const dia_pattern *pattern;
    bool (*condition)(const dia_match *match);
    dia_value *(*replacement)(const dia_match *match);
} dia_rule;

/* Applies to each node, in order, the first rule that fits. A pattern sees what earlier nodes were replaced by. */
void dia_rewrite(dia_graph *graph, dia_weight_cache *weight_cache, const dia_rule *const *rules, int count);

#define DIA_REPLACE(match, op, attributes, ...)                                                                        \
    DIA_EMIT((match)->graph, &dia_op_##op, (match)->root->name, attributes, __VA_ARGS__)

static inline const dia_node *dia_maker(const dia_match *match, int slot) {
    return match->values[slot]->producer;
}

/* NaN unless the value is a constant of one element. */
double dia_scalar_of(const dia_value *value);

/* Whether two numbers differ by no more than float32's rounding. */
bool dia_is_near(double a, double b);

/* A condition: slot 0 is of float32 and has the result's shape, so that nothing has broadcast it. */
bool dia_maps_floats(const dia_match *match);

#endif
