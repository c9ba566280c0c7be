#include "cpu/kernels/dot.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

enum { TILE_ROWS = REGISTERS >= 32 ? 4 : 3, PROJECTED_ROWS = 4 * DIA_RECURRENCE_BATCH };

/* Rows of `depth` floats times packed weights, into rows of [vector of units][gate][lane]. */
typedef struct projection {
    float *to;
    const float *from, *weights;
    int64_t to_step, from_step, rows, depth, blocks;
    int64_t width;    /* floats for all gates of one vector of units */
    bool is_backward; /* the last block comes first */
    bool is_rounded;
} projection;

/* A lone row keeps two sums for each gate, to hide latency. */
INLINE void project_tile(const projection *p, int64_t block, int64_t row, const int rows, const int gates) {
    const float *w = p->weights + block * (p->depth + 1) * p->width, *from = p->from + row * p->from_step;
    vec sums[TILE_ROWS][4];
    UNROLLED (int64_t g = 0; g < gates; g++)
        UNROLLED (int r = 0; r < TILE_ROWS; r++)
            sums[r][g] = r < rows ? vec_load(w + g * LANES) : vec_splat(0);
    int64_t k = 0;
    for (; rows == 1 && k + 2 <= p->depth; k += 2)
        UNROLLED (int half = 0; half < 2; half++)
            UNROLLED (int64_t g = 0; g < gates; g++)
                sums[half][g] = vec_fma(vec_splat(from[k + half]), vec_load(w + (k + half + 1) * p->width + g * LANES),
                                        sums[half][g]);
    for (; k < p->depth; k++)
        UNROLLED (int64_t g = 0; g < gates; g++) {
            vec weight = vec_load(w + (k + 1) * p->width + g * LANES);
            UNROLLED (int r = 0; r < rows; r++)
                sums[r][g] = vec_fma(vec_splat(from[r * p->from_step + k]), weight, sums[r][g]);
        }
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int64_t g = 0; g < gates; g++)
            vec_store(p->to + (row + r) * p->to_step + block * p->width + g * LANES,
                      rows == 1 ? sums[0][g] + sums[1][g] : sums[r][g]);
}

INLINE int64_t rows_of_weights(int64_t depth, bool is_rounded) {
    return is_rounded ? 2 + (depth + 1) / 2 : 1 + depth;
}

typedef int16_t short_vec __attribute__((vector_size(2 * LANES)));

/* Writes whole vectors, and gives their scale. */
static float round_state(int16_t *to, const float *h, int64_t count) {
    vec squares = vec_splat(0);
    for (int64_t k = 0; k < count; k += LANES) {
        vec v = vec_load_upto(h + k, count - k);
        squares = vec_fma(v, v, squares);
    }
    float scale = vec_sqrt(vec_splat(vec_sum(squares) + 1e-30F))[0] / 32000;
    for (int64_t k = 0; k < count; k += LANES) {
        vec whole = vec_round(vec_load_upto(h + k, count - k) * (1 / scale));
        ivec integers = __builtin_convertvector(vec_select(whole == whole, whole, vec_splat(0)), ivec);
        short_vec narrow = __builtin_convertvector(integers, short_vec);
        memcpy(to + k, &narrow, sizeof narrow);
    }
    return scale;
}

INLINE void project_pairs(const projection *p, int64_t block, float *to, const int16_t *h, float scale,
                          const int gates) {
    const float *head = p->weights + block * rows_of_weights(p->depth, true) * p->width, *w = head + 2 * p->width;
    ivec sums[4] = {{0}};
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < p->depth; k += 2, w += p->width) {
        int32_t pair;
        memcpy(&pair, h + k, sizeof pair);
        UNROLLED (int64_t g = 0; g < gates; g++)
            sums[g] = vec_dot_pairs(sums[g], (ivec){0} + pair, (ivec)vec_load(w + g * LANES));
    }
    UNROLLED (int64_t g = 0; g < gates; g++)
        vec_store(to + block * p->width + g * LANES,
                  vec_fma(__builtin_convertvector(sums[g], vec) * scale, vec_load(head + p->width + g * LANES),
                          vec_load(head + g * LANES)));
}

/* A lone row waits for its weights, of which this reads half as many bytes. */
INLINE void project_rounded(const projection *p, const int gates) {
    int16_t h[DIA_MOST_ROUNDED_UNITS];
    for (int64_t row = 0; row < p->rows; row++) {
        float scale = round_state(h, p->from + row * p->from_step, p->depth);
        for (int64_t i = 0; i < p->blocks; i++)
            project_pairs(p, p->is_backward ? p->blocks - 1 - i : i, p->to + row * p->to_step, h, scale, gates);
    }
}

INLINE void project_gates(const projection *p, const int gates) {
    if (p->is_rounded) {
        project_rounded(p, gates);
        return;
    }
    for (int64_t i = 0; i < p->blocks; i++) {
        int64_t block = p->is_backward ? p->blocks - 1 - i : i, row = 0;
        for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
            project_tile(p, block, row, TILE_ROWS, gates);
        for (; row < p->rows; row++)
            project_tile(p, block, row, 1, gates);
    }
}

static void project(const projection *p, int gates) {
    switch (gates) {
    case 1: project_gates(p, 1); break;
    case 2: project_gates(p, 2); break;
    case 3: project_gates(p, 3); break;
    default: project_gates(p, 4); break;
    }
}

/* One sample's share of a step, in which vector v of a state goes with `width` floats of each kind of sums. */
typedef struct cells {
    const float *present, *past, *before;
    float *after, *memory, *reset;
    int64_t vectors, width;
} cells;

INLINE vec gate_sum(const cells *c, int64_t v, int64_t gate) {
    return vec_load(c->present + v * c->width + gate * LANES) + vec_load(c->past + v * c->width + gate * LANES);
}

static void rnn_cells(const cells *c) {
    for (int64_t v = 0; v < c->vectors; v++)
        vec_store(c->after + v * LANES, vec_tanh(gate_sum(c, v, 0)));
}

/* Two loops, so that the second tanh of one vector does not hold up the gates of the next. */
static void lstm_cells(const cells *c) {
    for (int64_t v = 0; v < c->vectors; v++) {
        vec input = vec_sigmoid(gate_sum(c, v, 0)) * vec_tanh(gate_sum(c, v, 3));
        vec_store(c->memory + v * LANES,
                  vec_fma(vec_sigmoid(gate_sum(c, v, 2)), vec_load(c->memory + v * LANES), input));
    }
    for (int64_t v = 0; v < c->vectors; v++)
        vec_store(c->after + v * LANES, vec_sigmoid(gate_sum(c, v, 1)) * vec_tanh(vec_load(c->memory + v * LANES)));
}

enum { CANDIDATE = 2 * LANES };

static void reset_cells(const cells *c) {
    for (int64_t v = 0; v < c->vectors; v++)
        vec_store(c->reset + v * LANES, vec_sigmoid(gate_sum(c, v, 1)) * vec_load(c->before + v * LANES));
}

static void gru_cells(const cells *c, bool resets_after) {
    for (int64_t v = 0, at = CANDIDATE; v < c->vectors; v++, at += c->width) {
        vec reset = resets_after ? vec_sigmoid(gate_sum(c, v, 1)) : vec_splat(1);
        vec update = vec_sigmoid(gate_sum(c, v, 0)), kept = update * vec_load(c->before + v * LANES);
        vec fresh = vec_tanh(vec_fma(reset, vec_load(c->past + at), vec_load(c->present + at)));
        vec_store(c->after + v * LANES, vec_fma(1 - update, fresh, kept));
    }
}

/* The scratch and a part's place in it. A state has a row of `units` for each sample, and sums a row of `sums`. Steps
 * write the two copies of h in turn, because other threads still read the one from before. */
typedef struct scratch_layout {
    float *h[2], *c, *reset, *past, *present;
    int64_t units, sums, first_unit, vectors;
} scratch_layout;

static scratch_layout scratch_layout_of(const dia_recurrence *r, const dia_recurrence_part *part) {
    int64_t units = (r->hidden + LANES - 1) / LANES * LANES, state = r->batch * units;
    float *s = r->scratch;
    return (scratch_layout){{s, s + state},
                            s + 2 * state,
                            s + 3 * state,
                            s + 4 * state,
                            s + (4 + r->gates) * state,
                            units,
                            r->gates * units,
                            part->first_vector * LANES,
                            part->end_vector - part->first_vector};
}

/* The part's columns of W or of R, for each sample. */
static projection projection_of(const dia_recurrence *r, const scratch_layout *m, bool is_past) {
    int64_t column = m->first_unit * r->gates, depth = is_past ? r->hidden : r->inputs;
    bool is_rounded = is_past && r->has_rounded_r;
    const float *weights = r->weights + (is_past ? (r->inputs + 1) * m->sums : 0);
    return (projection){.to = (is_past ? m->past : m->present) + column,
                        .weights = weights + column * rows_of_weights(depth, is_rounded),
                        .to_step = m->sums,
                        .rows = r->batch,
                        .depth = depth,
                        .blocks = m->vectors,
                        .width = (int64_t)r->gates * LANES,
                        .is_rounded = is_rounded};
}

static void load_state(const dia_recurrence *r, const scratch_layout *m, float *state, const dia_sequences *from) {
    for (int64_t s = 0; s < r->batch; s++)
        for (int64_t v = 0, u = m->first_unit; v < m->vectors; v++, u += LANES)
            vec_store(state + s * m->units + u,
                      from->data ? vec_load_upto(from->data + s * from->sample + u, r->hidden - u) : vec_splat(0));
}

static void store_state(const dia_recurrence *r, const scratch_layout *m, const float *state, const dia_sequences *to,
                        int64_t step) {
    for (int64_t s = 0; to->data && s < r->batch; s++)
        for (int64_t v = 0, u = m->first_unit; v < m->vectors; v++, u += LANES)
            vec_store_upto(to->data + step * to->step + s * to->sample + u, vec_load(state + s * m->units + u),
                           r->hidden - u);
}

/* A few samples fill the tile with steps, and then W is read once for many of them. */
static int64_t steps_at_once(const dia_recurrence *r) {
    return r->batch < TILE_ROWS ? PROJECTED_ROWS / r->batch : 1;
}

static void project_inputs(const dia_recurrence *r, const scratch_layout *m, int64_t step) {
    projection p = projection_of(r, m, false);
    int64_t steps = steps_at_once(r);
    p.from = r->x.data + step * r->x.step;
    p.from_step = steps > 1 ? r->x.step : r->x.sample;
    if (steps > 1) {
        p.rows = r->steps - step < steps ? r->steps - step : steps;
        p.to_step *= r->batch;
    }
    for (int64_t s = 0; s < (steps > 1 ? r->batch : 1); s++) {
        projection own = p;
        own.from += s * r->x.sample;
        own.to += s * m->sums;
        project(&own, r->gates);
    }
}

static cells cells_of(const dia_recurrence *r, const scratch_layout *m, const float *present, int64_t step,
                      int64_t sample) {
    int64_t unit = sample * m->units + m->first_unit, sum = unit * r->gates;
    return (cells){present + sum,   m->past + sum, m->h[step % 2] + unit,    m->h[1 - step % 2] + unit, m->c + unit,
                   m->reset + unit, m->vectors,    (int64_t)r->gates * LANES};
}

static void take_step(const dia_recurrence *r, const scratch_layout *m, const float *present, int64_t step) {
    projection past = projection_of(r, m, true);
    past.from = m->h[step % 2];
    past.from_step = m->units;
    /* A step starts on the weights that the one before left in the cache. */
    past.is_backward = step % 2;
    /* Where the part has all the units, the samples' rows follow each other and count as one. */
    bool is_whole = m->vectors * LANES == m->units, resets_first = r->gates == 3 && !r->resets_after_product;
    project(&past, r->gates - resets_first);
    for (int64_t s = 0; s < (is_whole ? 1 : r->batch); s++) {
        cells c = cells_of(r, m, present, step, s);
        c.vectors *= is_whole ? r->batch : 1;
        if (resets_first) {
            reset_cells(&c);
            past.from = m->reset;
            past.to += CANDIDATE;
            past.weights += CANDIDATE;
            project(&past, 1);
        }
        if (r->gates == 4)
            lstm_cells(&c);
        else if (r->gates == 1)
            rnn_cells(&c);
        else
            gru_cells(&c, r->resets_after_product);
    }
}

void KERNEL(recur)(const dia_recurrence *recurrence, const dia_recurrence_part *part) {
    const dia_recurrence *r = recurrence;
    scratch_layout m = scratch_layout_of(r, part);
    int64_t step = part->first_turn ? part->first_turn - 1 : 0, at_once = steps_at_once(r), ready = step % at_once;
    int states = r->gates == 4 ? 2 : 1;
    for (int i = 0; i < states && part->first_turn == 0; i++)
        load_state(r, &m, i ? m.c : m.h[0], &r->first[i]);
    for (; step + 1 < part->end_turn; step++, ready = ready + 1 < at_once ? ready + 1 : 0) {
        if (ready == 0)
            project_inputs(r, &m, step);
        take_step(r, &m, m.present + ready * r->batch * m.sums, step);
        store_state(r, &m, m.h[1 - step % 2], &r->y, step);
        store_state(r, &m, m.c, &r->memories, step);
    }
    for (int i = 0; i < states && step == r->steps; i++)
        store_state(r, &m, i ? m.c : m.h[step % 2], &r->last[i], 0);
}
