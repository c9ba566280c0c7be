/* Einsum, as products of two factors at a time. Axes of size 1 are dropped at once, which is all that broadcasting
 * needs. */

#include "ops/einsum.h"

#include "ops/definition.h"

typedef uint64_t label_set;

typedef struct factor {
    dia_value *value;
    dia_subscripts axes;
} factor;

typedef struct einsum {
    dia_backward *b;
    dia_equation equation;
    factor factors[DIA_MOST_FACTORS];
    label_set sets[DIA_MOST_FACTORS]; /* of each factor */
    int count;
} einsum;

static label_set set_of(const dia_subscripts *axes) {
    label_set set = 0;
    for (int axis = 0; axis < axes->rank; axis++)
        set |= (label_set)1 << axes->labels[axis];
    return set;
}

/* Appends those of `from` that are in `set`. */
static void append(dia_subscripts *to, const dia_subscripts *from, label_set set) {
    for (int axis = 0; axis < from->rank; axis++)
        if (set >> from->labels[axis] & 1)
            to->labels[to->rank++] = from->labels[axis];
}

static int64_t size_of(const einsum *e, label_set set) {
    int64_t size = 1;
    for (; set; set &= set - 1)
        size = dia_saturating_mul(size, e->equation.sizes[__builtin_ctzll(set)]);
    return size;
}

/* `value` with these axes, of which those outside `set` have size 1. */
static dia_value *shaped(const einsum *e, dia_value *value, const dia_subscripts *axes, label_set set) {
    int64_t shape[DIA_MAX_RANK];
    for (int axis = 0; axis < axes->rank; axis++)
        shape[axis] = set >> axes->labels[axis] & 1 ? e->equation.sizes[axes->labels[axis]] : 1;
    return dia_reshaped(e->b, value, axes->rank, shape);
}

/* The factor with its axes in the order that they have among `axes`. */
static dia_value *ordered(const einsum *e, const factor *f, const dia_subscripts *axes) {
    int64_t order[DIA_MAX_RANK] = {0}, count = 0;
    for (int axis = 0; axis < axes->rank; axis++)
        for (int own = 0; own < f->axes.rank; own++)
            if (f->axes.labels[own] == axes->labels[axis])
                order[count++] = own;
    return dia_transposed(e->b, f->value, order);
}

/* The diagonal of an n x n matrix is every (n + 1)th of its elements. It becomes the last axis. */
static void take_diagonal(const einsum *e, factor *f, int first, int second) {
    dia_subscripts rest = {0};
    int64_t order[DIA_MAX_RANK], shape[DIA_MAX_RANK], n = e->equation.sizes[f->axes.labels[first]];
    for (int axis = 0; axis < f->axes.rank; axis++)
        if (axis != first && axis != second) {
            order[rest.rank] = axis;
            shape[rest.rank] = e->equation.sizes[f->axes.labels[axis]];
            rest.labels[rest.rank++] = f->axes.labels[axis];
        }
    order[rest.rank] = first;
    order[rest.rank + 1] = second;
    shape[rest.rank] = dia_saturating_mul(n, n);
    dia_graph *graph = e->b->graph;
    dia_value *flat = dia_reshaped(e->b, dia_transposed(e->b, f->value, order), rest.rank + 1, shape);
    f->value = DIA_BUILD(e->b, slice, NULL, flat, dia_graph_ints(graph, (int64_t[]){0}, 1),
                         dia_graph_ints(graph, &shape[rest.rank], 1), dia_graph_ints(graph, (int64_t[]){-1}, 1),
                         dia_graph_ints(graph, (int64_t[]){n + 1}, 1));
    rest.labels[rest.rank++] = f->axes.labels[first];
    f->axes = rest;
}

static bool take_a_diagonal(const einsum *e, factor *f) {
    for (int second = 1; second < f->axes.rank; second++)
        for (int first = 0; first < second; first++)
            if (f->axes.labels[first] == f->axes.labels[second]) {
                take_diagonal(e, f, first, second);
                return true;
            }
    return false;
}

/* An input with distinct labels, and none for an axis of size 1. */
static factor factor_of(const einsum *e, int input) {
    dia_value *x = e->b->x[input];
    factor f = {0};
    for (int axis = 0; axis < x->tensor.rank; axis++)
        if (x->tensor.shape[axis] != 1)
            f.axes.labels[f.axes.rank++] = e->equation.inputs[input].labels[axis];
    f.value = shaped(e, x, &f.axes, set_of(&f.axes));
    while (take_a_diagonal(e, &f))
        continue;
    return f;
}

/* The labels of the output and of all factors but these two. */
static label_set needed_beside(const einsum *e, int left, int right) {
    label_set set = set_of(&e->equation.output);
    for (int i = 0; i < e->count; i++)
        set |= i == left || i == right ? 0 : e->sets[i];
    return set;
}

static void sum_own_labels(einsum *e, int index) {
    factor *f = &e->factors[index], sum = {0};
    e->sets[index] &= needed_beside(e, index, index);
    unsigned axes = 0;
    for (int axis = 0; axis < f->axes.rank; axis++)
        axes |= (unsigned)!(e->sets[index] >> f->axes.labels[axis] & 1) << axis;
    append(&sum.axes, &f->axes, e->sets[index]);
    sum.value = shaped(e, dia_reduced(e->b, &dia_op_reduce_sum, f->value, axes), &sum.axes, e->sets[index]);
    *f = sum;
}

/* The factor as a stack of matrices. */
static dia_value *as_stack(const einsum *e, const factor *f, const dia_subscripts *stack, const dia_subscripts *rows,
                           const dia_subscripts *columns) {
    dia_subscripts axes = *stack;
    append(&axes, rows, set_of(rows));
    append(&axes, columns, set_of(columns));
    int64_t shape[] = {size_of(e, set_of(stack)), size_of(e, set_of(rows)), size_of(e, set_of(columns))};
    return dia_reshaped(e->b, ordered(e, f, &axes), 2 + (stack->rank > 0), shape + !stack->rank);
}

/* The product of two factors, summed over their labels outside `kept`. */
static factor contracted(const einsum *e, const factor *left, const factor *right, label_set kept) {
    label_set l = set_of(&left->axes), r = set_of(&right->axes);
    dia_subscripts stack = {0}, rows = {0}, depth = {0}, columns = {0};
    append(&stack, &left->axes, r & kept);
    append(&rows, &left->axes, ~r);
    append(&columns, &right->axes, ~l);
    /* The larger factor keeps its order, which may save copying it. */
    append(&depth, size_of(e, r) > size_of(e, l) ? &right->axes : &left->axes, ~kept);
    factor product = {NULL, stack};
    append(&product.axes, &rows, l);
    append(&product.axes, &columns, r);
    if (!depth.rank) {
        dia_value *u = shaped(e, ordered(e, left, &product.axes), &product.axes, l);
        product.value = dia_times(e->b, u, shaped(e, ordered(e, right, &product.axes), &product.axes, r));
        return product;
    }
    dia_value *u = as_stack(e, left, &stack, &rows, &depth), *v = as_stack(e, right, &stack, &depth, &columns);
    product.value = shaped(e, DIA_BUILD(e->b, matmul, NULL, u, v), &product.axes, kept);
    return product;
}

/* Greedily: the pair whose product frees the most memory, or takes the least. */
static dia_status contract_a_pair(einsum *e, dia_error *error) {
    int left = -1, right = -1;
    label_set kept = 0;
    double least = 0;
    for (int j = 1; j < e->count; j++)
        for (int i = 0; i < j; i++) {
            label_set set = (e->sets[i] | e->sets[j]) & needed_beside(e, i, j);
            double growth = (double)size_of(e, set) - (double)size_of(e, e->sets[i]) - (double)size_of(e, e->sets[j]);
            if (__builtin_popcountll(set) <= DIA_MAX_RANK && (left < 0 || growth < least))
                left = i, right = j, kept = set, least = growth;
        }
    if (left < 0)
        return dia_fail(error, DIA_ERROR_LIMIT, "each product of two inputs has a rank above %d", DIA_MAX_RANK);
    e->factors[left] = contracted(e, &e->factors[left], &e->factors[right], kept);
    e->sets[left] = kept;
    e->factors[right] = e->factors[--e->count];
    e->sets[right] = e->sets[e->count];
    return DIA_OK;
}

static dia_status define(dia_backward *b, const dia_call *call, dia_value **results) {
    einsum e = {b, .count = call->node->input_count};
    DIA_TRY(dia_read_equation(call, &e.equation));
    for (int i = 0; i < e.count; i++) {
        DIA_TRY(dia_check_type(call, i, call->inputs[0].dtype));
        e.factors[i] = factor_of(&e, i);
        e.sets[i] = set_of(&e.factors[i].axes);
    }
    for (int i = 0; i < e.count; i++)
        sum_own_labels(&e, i);
    while (e.count > 1)
        DIA_TRY(contract_a_pair(&e, call->error));
    results[0] = shaped(&e, ordered(&e, e.factors, &e.equation.output), &e.equation.output, e.sets[0]);
    return DIA_OK;
}

const dia_operator dia_op_einsum = {
    "Einsum", 1, DIA_MOST_FACTORS, 1, "equation:s", .define = define, .weight_inputs = ~0U};
