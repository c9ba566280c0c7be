#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"

enum { TILE_ROWS = REGISTERS >= 32 ? 4 : 3, STEPS_AT_ONCE = 12 };

/* Rows of `depth` floats times packed weights, into rows of [vector of units][gate][lane]. */
typedef struct projection {
    float *to;
    const float *from, *weights;
    int64_t to_step, from_step, rows, depth, blocks;
    int64_t width; /* floats for all gates of one vector of units */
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
        UNROLLED (int r = 0; r < rows; r++)
            UNROLLED (int64_t g = 0; g < gates; g++)
                sums[r][g] = vec_fma(vec_splat(from[r * p->from_step + k]),
                                     vec_load(w + (k + 1) * p->width + g * LANES), sums[r][g]);
    UNROLLED (int r = 0; r < rows; r++)
        UNROLLED (int64_t g = 0; g < gates; g++)
            vec_store(p->to + (row + r) * p->to_step + block * p->width + g * LANES,
                      rows == 1 ? sums[0][g] + sums[1][g] : sums[r][g]);
}

INLINE void project_gates(const projection *p, const int gates) {
    for (int64_t block = 0; block < p->blocks; block++) {
        int64_t row = 0;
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

/* The samples' rows follow each other, so that vector v of a state goes with `width` floats of sums. */
typedef struct cells {
    projection past;
    float *states[2], *reset;
    int64_t vectors;
} cells;

INLINE vec gate_sum(const cells *c, const float *present, int64_t v, int64_t gate) {
    return vec_load(present + v * c->past.width + gate * LANES) +
           vec_load(c->past.to + v * c->past.width + gate * LANES);
}

static void rnn_step(const cells *c, const float *present) {
    project(&c->past, 1);
    for (int64_t v = 0; v < c->vectors; v++)
        vec_store(c->states[0] + v * LANES, vec_tanh(gate_sum(c, present, v, 0)));
}

static void lstm_step(const cells *c, const float *present) {
    project(&c->past, 4);
    for (int64_t v = 0; v < c->vectors; v++) {
        vec input = vec_sigmoid(gate_sum(c, present, v, 0)) * vec_tanh(gate_sum(c, present, v, 3));
        vec memory = vec_fma(vec_sigmoid(gate_sum(c, present, v, 2)), vec_load(c->states[1] + v * LANES), input);
        vec_store(c->states[1] + v * LANES, memory);
        vec_store(c->states[0] + v * LANES, vec_sigmoid(gate_sum(c, present, v, 1)) * vec_tanh(memory));
    }
}

static void gru_step(const cells *c, const float *present, bool resets_after) {
    const int64_t candidate = (int64_t)2 * LANES;
    project(&c->past, resets_after ? 3 : 2);
    if (!resets_after) {
        for (int64_t v = 0; v < c->vectors; v++)
            vec_store(c->reset + v * LANES,
                      vec_sigmoid(gate_sum(c, present, v, 1)) * vec_load(c->states[0] + v * LANES));
        projection rest = c->past;
        rest.from = c->reset;
        rest.to += candidate;
        rest.weights += candidate;
        project(&rest, 1);
    }
    for (int64_t v = 0, at = candidate; v < c->vectors; v++, at += c->past.width) {
        vec reset = resets_after ? vec_sigmoid(gate_sum(c, present, v, 1)) : vec_splat(1);
        vec update = vec_sigmoid(gate_sum(c, present, v, 0)), kept = update * vec_load(c->states[0] + v * LANES);
        vec fresh = vec_tanh(vec_fma(reset, vec_load(c->past.to + at), vec_load(present + at)));
        vec_store(c->states[0] + v * LANES, vec_fma(1 - update, fresh, kept));
    }
}

static void load_state(const dia_recurrence *r, float *state, int64_t units, const dia_sequences *from) {
    for (int64_t s = 0; s < r->batch; s++)
        for (int64_t u = 0; u < units; u += LANES)
            vec_store(state + s * units + u,
                      from->data ? vec_load_upto(from->data + s * from->sample + u, r->hidden - u) : vec_splat(0));
}

static void store_state(const dia_recurrence *r, const float *state, int64_t units, const dia_sequences *to,
                        int64_t step) {
    for (int64_t s = 0; to->data && s < r->batch; s++)
        for (int64_t u = 0; u < units; u += LANES)
            vec_store_upto(to->data + step * to->step + s * to->sample + u, vec_load(state + s * units + u),
                           r->hidden - u);
}

/* A few samples fill the tile with steps. Returns how many steps are ready. */
static int64_t project_inputs(const dia_recurrence *r, projection p, int64_t step) {
    p.from += step * r->x.step;
    if (r->batch >= TILE_ROWS) {
        project(&p, r->gates);
        return 1;
    }
    projection steps = p;
    steps.rows = r->steps - step < STEPS_AT_ONCE ? r->steps - step : STEPS_AT_ONCE;
    steps.from_step = r->x.step;
    steps.to_step = r->batch * p.to_step;
    for (int64_t s = 0; s < r->batch; s++) {
        steps.from = p.from + s * p.from_step;
        steps.to = p.to + s * p.to_step;
        project(&steps, r->gates);
    }
    return steps.rows;
}

void KERNEL(recur)(const dia_recurrence *recurrence) {
    const dia_recurrence *r = recurrence;
    int64_t blocks = (r->hidden + LANES - 1) / LANES, units = blocks * LANES, width = (int64_t)r->gates * LANES;
    int64_t state = r->batch * units, sums = blocks * width;
    float *room = r->scratch;
    cells c = {
        {room + 3 * state, room, r->weights + (r->inputs + 1) * sums, sums, units, r->batch, r->hidden, blocks, width},
        {room, room + state},
        room + 2 * state,
        r->batch * blocks};
    projection present = {
        c.past.to + r->batch * sums, r->x.data, r->weights, sums, r->x.sample, r->batch, r->inputs, blocks, width};
    int states = r->gates == 4 ? 2 : 1;
    for (int i = 0; i < states; i++)
        load_state(r, c.states[i], units, &r->first[i]);
    for (int64_t step = 0; step < r->steps;)
        for (int64_t i = 0, ready = project_inputs(r, present, step); i < ready; i++, step++) {
            if (r->gates == 4)
                lstm_step(&c, present.to + i * r->batch * sums);
            else if (r->gates == 1)
                rnn_step(&c, present.to + i * r->batch * sums);
            else
                gru_step(&c, present.to + i * r->batch * sums, r->resets_after_product);
            store_state(r, c.states[0], units, &r->y, step);
        }
    for (int i = 0; i < states; i++)
        store_state(r, c.states[i], units, &r->last[i], 0);
}
