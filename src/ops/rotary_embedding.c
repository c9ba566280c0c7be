#include "ops/microsoft.h"
#include "ops/spelling.h"

enum { X, INPUTS = 4 };

typedef struct rotation {
    int cos, sin;         /* inputs: [batch, length, pairs], or with `positions` a row for each position */
    dia_value *positions; /* [batch, length], or NULL */
    int64_t heads;        /* of an input of three axes */
} rotation;

static int64_t length_of(const dia_tensor *x) {
    return x->shape[x->rank - 2];
}

/* The cosines or sines, in `shape` but for a batch of 1 where they serve all samples. */
static dia_status read_table(dia_backward *b, const dia_call *call, int input, dia_value *positions, int64_t *shape,
                             dia_value **table) {
    const dia_tensor *x = &call->inputs[X];
    DIA_TRY(dia_check_type(call, input, x->dtype));
    DIA_TRY(dia_check_rank(call, input, positions ? 2 : 3, positions ? 2 : 3));
    *table = positions ? DIA_BUILD(b, gather, NULL, b->x[input], positions) : b->x[input];
    DIA_TRY(dia_graph_status(b->graph, call->error));
    const dia_tensor *t = &(*table)->tensor;
    int64_t pairs = shape[3] * shape[4];
    if (t->rank != 3 || (t->shape[0] != 1 && t->shape[0] != x->shape[0]) || t->shape[1] != length_of(x) ||
        t->shape[2] != pairs)
        return dia_fail(call->error, DIA_ERROR_SHAPE, "\"%s\" gives angles of shape %s, expected %s",
                        dia_input_name(call, input), dia_shape_of(t).text,
                        dia_list_text((int64_t[]){x->shape[0], length_of(x), pairs}, 3).text);
    shape[0] = t->shape[0];
    *table = dia_reshaped(b, *table, 5, shape);
    return DIA_OK;
}

/* Each pair (u, v) of a head's first features becomes (u cos - v sin, u sin + v cos). */
static dia_status rotate(dia_backward *b, const dia_call *call, rotation r, dia_value **result) {
    const dia_tensor *x = &call->inputs[X];
    DIA_TRY(dia_check_float(call, X));
    if (x->rank == 3 && (r.heads < 1 || x->shape[2] % r.heads))
        return dia_fail(call->error, DIA_ERROR_SHAPE, "num_heads (%" PRId64 ") must divide the last size of \"%s\", %s",
                        r.heads, dia_input_name(call, X), dia_shape_of(x).text);
    int head_axis = x->rank == 3 ? 2 : 1, pair_axis = dia_int_attribute(call->node, "interleaved", 0) ? 4 : 3;
    int64_t size = x->rank == 3 ? x->shape[2] / r.heads : x->shape[3];
    int64_t turned = dia_int_attribute(call->node, "rotary_embedding_dim", 0);
    turned = turned ? turned : size;
    if (turned < 0 || turned > size || turned % 2)
        return dia_fail(call->error, DIA_ERROR_SHAPE,
                        "%" PRId64 " features are to be rotated, expected an even number up to a head's %" PRId64,
                        turned, size);
    int64_t shape[] = {x->shape[0], x->shape[1], x->rank == 3 ? r.heads : x->shape[2], size, 0};
    dia_value *heads = dia_reshaped(b, b->x[X], 4, shape), *front = dia_narrowed(b, heads, 3, 0, turned), *cos, *sin;
    shape[3] = shape[4] = turned / 2;
    shape[pair_axis] = 2;
    dia_value *pairs = dia_reshaped(b, front, 5, shape);
    shape[pair_axis] = shape[head_axis] = 1;
    DIA_TRY(read_table(b, call, r.cos, r.positions, shape, &cos));
    DIA_TRY(read_table(b, call, r.sin, r.positions, shape, &sin));
    dia_value *u = dia_narrowed(b, pairs, pair_axis, 0, 1), *v = dia_narrowed(b, pairs, pair_axis, 1, 1);
    dia_value *first = dia_minus(b, dia_times(b, u, cos), dia_times(b, v, sin));
    dia_value *second = dia_plus(b, dia_times(b, u, sin), dia_times(b, v, cos));
    dia_value *y = DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", pair_axis)), first, second);
    y = dia_reshaped_like(b, y, front, 0);
    if (turned < size)
        y = DIA_BUILD(b, concat, DIA_ATTRIBUTES(DIA_INT("axis", 3)), y,
                      dia_narrowed(b, heads, 3, turned, size - turned));
    *result = dia_reshaped_like(b, y, b->x[X], 0);
    return DIA_OK;
}

static dia_status define(dia_backward *b, const dia_call *call, dia_value **results) {
    enum { COS = 1, SIN, POSITIONS };
    DIA_TRY(dia_check_rank(call, X, 3, 4));
    return rotate(b, call, (rotation){COS, SIN, b->x[POSITIONS], dia_int_attribute(call->node, "num_heads", 0)},
                  results);
}

const dia_operator dia_op_rotary_embedding = {
    "RotaryEmbedding", 3, INPUTS, 1, "interleaved:i num_heads:i rotary_embedding_dim:i", .define = define,
};

/* A lone position is that of the first token, and the tables' width can stand for the number of heads. */
static dia_status define_microsoft(dia_backward *b, const dia_call *call, dia_value **results) {
    enum { POSITIONS = 1, COS, SIN };
    const dia_tensor *x = &call->inputs[X];
    DIA_TRY(dia_check_rank(call, X, 3, 4));
    DIA_TRY(dia_check_rank(call, COS, 2, 2));
    DIA_TRY(dia_check_integer(call, POSITIONS));
    rotation r = {COS, SIN, b->x[POSITIONS], dia_int_attribute(call->node, "num_heads", 0)};
    if (call->inputs[POSITIONS].rank < 2) {
        DIA_TRY(dia_check_single(call, POSITIONS));
        dia_value *steps = dia_counting(b, 2, 1, 0, length_of(x));
        r.positions = dia_plus(b, steps, dia_cast_to(b, r.positions, DIA_I64));
    }
    if (!r.heads && !dia_int_attribute(call->node, "rotary_embedding_dim", 0) && call->inputs[COS].shape[1])
        r.heads = x->shape[2] / 2 / call->inputs[COS].shape[1];
    return rotate(b, call, r, results);
}

const dia_operator dia_op_microsoft_rotary_embedding = {"RotaryEmbedding", INPUTS, INPUTS, 1,
                                                        .define = define_microsoft};
