/* A local search. A move drops one buffer or keeps it again, and is judged by simulating the whole schedule: by how
 * much less memory stands above a line, summed over the steps, for the work that it adds. Dropping all buffers in a row
 * would bring them all back at once, so that measure leaves checkpoints by itself. */

#include "passes/recompute.h"

#include "ops/ops.h"
#include "tensor/view.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Only the largest buffers are moved, which keeps the search linear in the size of the graph. */
enum { MOST_CANDIDATES = 512 };
static const double FLOPS_PER_BYTE = 10; /* that take as long as to write one and read its source */
static const double LINE_STEP = 0.8;     /* the line comes down by this share of the peak at a time */

typedef struct candidate {
    int buffer;
    double merit;
} candidate;

typedef struct outcome {
    double peak, excess, work;
} outcome;

typedef struct search {
    dia_recomputation *r;
    candidate *candidates;
    int count;
    int *first, *last; /* by buffer, and then by buffer again for its second life */
    double *changes;   /* by step */
    double line;
} search;

static void touch(const search *s, const dia_value *value, int step, bool is_second) {
    if (!value)
        return;
    int life = s->r->buffers[value->id] + (is_second ? s->r->value_count : 0);
    if (s->first[life] < 0)
        s->first[life] = step;
    s->last[life] = step;
}

static double work_of(const dia_node *node) {
    const dia_tensor *result = dia_node_output(node, 0);
    return node->op->view ? 0 : dia_node_flops(node) + FLOPS_PER_BYTE * (result ? (double)dia_tensor_bytes(result) : 0);
}

static outcome simulate(const search *s) {
    dia_recomputation *r = s->r;
    outcome o = {0};
    dia_schedule_recomputation(r);
    memset(s->first, 0xff, 2 * (size_t)r->value_count * sizeof *s->first);
    memset(s->changes, 0, ((size_t)r->step_count + 1) * sizeof *s->changes);
    for (int step = 0; step < r->step_count; step++) {
        const dia_node *node = r->schedule[step].node;
        bool is_late = step >= r->forward_count;
        for (int i = 0; i < dia_node_read_count(node); i++)
            touch(s, *dia_node_read(node, i), step, is_late && dia_is_dropped(r, *dia_node_read(node, i)));
        for (int i = 0; i < node->output_count; i++)
            touch(s, node->outputs[i], step,
                  r->schedule[step].is_clone || (is_late && dia_is_dropped(r, node->outputs[i])));
        o.work += r->schedule[step].is_clone ? work_of(node) : 0;
    }
    for (int life = 0; life < 2 * r->value_count; life++)
        if (s->first[life] >= 0) {
            double bytes = (double)r->bytes[life < r->value_count ? life : life - r->value_count];
            s->changes[s->first[life]] += bytes;
            s->changes[s->last[life] + 1] -= bytes;
        }
    double live = 0;
    for (int step = 0; step < r->step_count; step++) {
        live += s->changes[step];
        o.peak = live > o.peak ? live : o.peak;
        o.excess += live > s->line ? (live - s->line) * (live - s->line) : 0;
    }
    return o;
}

static void flip(const search *s, const candidate *c) {
    s->r->is_dropped[c->buffer] = !s->r->is_dropped[c->buffer];
}

static outcome try_flip(const search *s, const candidate *c) {
    flip(s, c);
    outcome o = simulate(s);
    flip(s, c);
    return o;
}

static double merit_of(outcome before, outcome after) {
    return (before.excess - after.excess) / fmax(after.work - before.work, 1);
}

static int by_merit(const void *a, const void *b) {
    const candidate *first = a, *second = b;
    int order = (first->merit < second->merit) - (first->merit > second->merit);
    return order ? order : first->buffer - second->buffer;
}

/* Moves change one another's merits, so a round takes only those that are still about as good as its best was. */
static outcome descend(const search *s) {
    outcome now = simulate(s);
    while (now.excess > 0) {
        for (int i = 0; i < s->count; i++)
            s->candidates[i].merit = merit_of(now, try_flip(s, &s->candidates[i]));
        qsort(s->candidates, (size_t)s->count, sizeof *s->candidates, by_merit);
        double bar = s->candidates->merit / 4;
        if (!(bar > 0))
            break;
        for (const candidate *c = s->candidates; c < s->candidates + s->count && c->merit >= bar; c++) {
            outcome next = try_flip(s, c);
            if (merit_of(now, next) >= bar) {
                flip(s, c);
                now = next;
            }
        }
    }
    return now;
}

/* Undoes moves that later ones have made needless. */
static void prune(const search *s) {
    outcome now = simulate(s);
    for (int i = s->count - 1; i >= 0; i--) {
        outcome next = try_flip(s, &s->candidates[i]);
        if (next.excess <= now.excess && next.work < now.work) {
            flip(s, &s->candidates[i]);
            now = next;
        }
    }
}

/* What the backward pass does not read starts as dropped, so that recomputing its readers does not keep it alive. */
static void list_candidates(search *s) {
    dia_recomputation *r = s->r;
    simulate(s);
    for (int n = 0; n < r->forward_count; n++) {
        const dia_node *node = r->graph->nodes[n];
        for (int i = 0; i < (node->op == &dia_op_batch_normalization ? 1 : node->output_count); i++) {
            int id = node->outputs[i] ? node->outputs[i]->id : -1;
            if (id < 0 || !r->bytes[id])
                continue;
            s->candidates[s->count++] = (candidate){id, (double)r->bytes[id]};
        }
    }
    qsort(s->candidates, (size_t)s->count, sizeof *s->candidates, by_merit);
    int movable = 0;
    double largest = s->candidates->merit;
    for (int i = 0; i < s->count; i++) {
        int buffer = s->candidates[i].buffer;
        bool is_saved = s->last[buffer] >= r->forward_count;
        r->is_dropped[buffer] = !is_saved && s->candidates[i].merit * MOST_CANDIDATES >= largest;
        if (movable < MOST_CANDIDATES && (is_saved || s->count <= MOST_CANDIDATES))
            s->candidates[movable++] = s->candidates[i];
    }
    s->count = movable;
}

void dia_choose_dropped(dia_recomputation *r, dia_arena *scratch, int64_t saving) {
    dia_graph *graph = r->graph;
    search s = {r, dia_graph_check(graph, DIA_NEW(scratch, candidate, r->value_count))};
    s.first = dia_graph_check(graph, DIA_NEW(scratch, int, 2 * r->value_count));
    s.last = dia_graph_check(graph, DIA_NEW(scratch, int, 2 * r->value_count));
    s.changes = dia_graph_check(graph, DIA_NEW(scratch, double, 2 * graph->node_count + 1));
    bool *best = dia_graph_check(graph, DIA_NEW(scratch, bool, r->value_count));
    if (!best)
        return;
    list_candidates(&s);
    double peak = simulate(&s).peak, goal = peak - (double)saving;
    while (s.count && peak > goal) {
        memcpy(best, r->is_dropped, (size_t)r->value_count);
        s.line = fmax(goal, LINE_STEP * peak);
        double reached = descend(&s).peak;
        if (reached >= peak) {
            memcpy(r->is_dropped, best, (size_t)r->value_count);
            break;
        }
        peak = reached;
    }
    s.line = fmax(goal, peak);
    prune(&s);
}
