/* Chooses the runs to compute in bands, and their heights, by the cycles that shapes predict. */

#include "passes/bands/bands.h"
#include "passes/passes.h"
#include "tensor/view.h"

#include <math.h>

static const double LEAST_GAIN = 0.05;
static const double LONGEST_BAND = 1.6e6; /* in cycles, unless there are enough tasks */
/* In sizes of the second-level cache: all hits it, all misses it, and all misses the third too. */
static const double FITS = 0.7, SPILLS = 2.2, LEAVES = 18;
enum { FEWEST_TASKS = 8, ENOUGH_TASKS = 128, MOST_BANDS = 4096, TURN_PIXELS = 48, ESCAPES = INT_MAX };

/* What the model knows of a node. Sizes are those of one row of one sample. */
typedef struct estimate {
    bool is_local;
    bool only_places; /* what it reads may be written in place, so alone it costs nothing */
    int last_reader;
    int64_t unit; /* the odd part of the rows after which the nodes up to here repeat themselves */
    dia_node_cost cost;
    double bytes, read_bytes[DIA_MAX_BAND_READS];
    double exposure; /* the share of its traffic's time that arithmetic does not hide */
    double misses;   /* see misses(), when it runs alone */
    double alone;    /* cycles of all nodes up to here without bands */
    /* The best for all nodes up to here, and the run that ends it. */
    double best;
    int length;
    int64_t rows;
    bool rolls;
} estimate;

typedef struct chooser {
    dia_band_member *members;
    estimate *estimates;
    const dia_band_costs *costs;
} chooser;

/* The cost of a byte among so many that are in use: none in the second-level cache, one in the third,
 * and two beyond. */
static double misses(const chooser *c, double bytes) {
    double share = bytes / c->costs->cache_bytes;
    if (share < SPILLS)
        return share > FITS ? (share - FITS) / (SPILLS - FITS) : 0;
    return share < LEAVES ? 1 + (share - SPILLS) / (LEAVES - SPILLS) : 2;
}

static double row_bytes(const dia_tensor *tensor, int rank) {
    int axis = DIA_ROW_AXIS + tensor->rank - rank;
    int64_t rows = tensor->shape[axis] * (tensor->rank == rank ? tensor->shape[0] : 1);
    return (double)dia_tensor_bytes(tensor) / (double)rows;
}

/* Returns the cycles that the node takes alone. */
static double estimate_node(const chooser *c, const dia_band_member *member, estimate *e) {
    const dia_node *node = member->node;
    const dia_tensor *y = dia_node_output(node, 0);
    double rows = (double)(y->shape[0] * y->shape[DIA_ROW_AXIS]), moved = rows * (e->bytes = row_bytes(y, y->rank));
    for (int read = 0; read < member->read_count; read++) {
        if (member->reads[read].reading == DIA_READS_ALL)
            continue;
        const dia_tensor *x = &(*dia_node_read(node, read))->tensor;
        e->read_bytes[read] = row_bytes(x, y->rank);
        moved += (double)dia_tensor_bytes(x);
    }
    e->only_places = dia_has_trait(node, DIA_JOINS) ||
                     (dia_has_trait(node, DIA_PADS) && (node->op->view || node->inputs[0]->uses == 1));
    e->cost = e->only_places ? (dia_node_cost){0, INFINITY, 0, 1} : c->costs->of_node(c->costs->context, member);
    double cycles = e->cost.cycles, traffic = c->costs->byte * moved;
    e->cost.cycles /= rows;
    e->cost.rolling_cycles /= rows;
    e->exposure = (sqrt(cycles * cycles + traffic * traffic) - cycles) / traffic;
    /* The choice may not depend on the threads, so it takes two to share the values. */
    e->misses = misses(c, moved / 2);
    return e->only_places ? 0 : c->costs->barrier + cycles + e->exposure * e->misses * traffic;
}

/* `places` holds, by id, one more than the place of each value's producer. */
static void link_reads(const chooser *c, int at, const int *places) {
    dia_band_member *member = &c->members[at];
    estimate *e = &c->estimates[at];
    const dia_tensor *y = dia_node_output(member->node, 0);
    for (int read = 0; read < member->read_count; read++) {
        const dia_value *value = *dia_node_read(member->node, read);
        dia_row_reading reading = e->is_local ? dia_row_reading_of(member->node, read) : DIA_READS_ALL;
        int source = value ? places[value->id] - 1 : -1;
        bool may_join = source >= 0 && reading != DIA_READS_ALL && value->tensor.rank == y->rank &&
                        value->tensor.shape[0] == y->shape[0];
        if (source >= 0 && c->estimates[source].last_reader != ESCAPES)
            c->estimates[source].last_reader = may_join ? at : ESCAPES;
        if (may_join)
            e->unit = dia_max(e->unit, c->estimates[source].unit);
        if (e->is_local) {
            member->reads[read].reading = reading;
            member->reads[read].back = may_join ? at - source : 0;
        }
    }
    if (e->is_local && member->rule.is_transposed && member->rule.stride * e->unit < 256)
        e->unit *= member->rule.stride >> __builtin_ctzll((uint64_t)member->rule.stride);
}

static void study(const chooser *c, dia_graph *graph, dia_node **nodes, int count) {
    int *places = dia_graph_check(graph, DIA_NEW(&graph->arena, int, graph->value_count));
    double alone = 0;
    for (int at = 0; places && at < count; at++) {
        dia_band_member *member = &c->members[at];
        estimate *e = &c->estimates[at];
        member->node = nodes[at];
        member->read_count = dia_node_read_count(nodes[at]);
        e->unit = 1;
        e->is_local = member->read_count <= DIA_MAX_BAND_READS && dia_find_row_rule(nodes[at], &member->rule);
        link_reads(c, at, places);
        if (e->is_local) {
            bool by_rule = member->reads[0].reading == DIA_READS_BY_RULE;
            member->input_rows = (by_rule ? nodes[at]->inputs : nodes[at]->outputs)[0]->tensor.shape[DIA_ROW_AXIS];
            alone += estimate_node(c, member, e);
            places[nodes[at]->outputs[0]->id] = at + 1;
        }
        e->alone = alone;
    }
    for (int i = 0; places && i < graph->output_count; i++)
        if (places[graph->outputs[i]->id])
            c->estimates[places[graph->outputs[i]->id] - 1].last_reader = ESCAPES;
}

/* The cycles of traffic for some bytes: if they come from outside the run, and for each miss if not. */
typedef struct traffic {
    double outer, inner;
} traffic;

/* The cost of a middle band, as nodes join its run from the last to the first. */
typedef struct tally {
    const dia_band_costs *costs;
    bool rolls;
    dia_band_need needs[DIA_MAX_BAND_NODES];
    traffic reading[DIA_MAX_BAND_NODES]; /* of each member's result, so far */
    traffic total;
    double cycles, peak, weights;
} tally;

static void join(tally *t, const dia_band_member *members, const estimate *e, int at, bool is_last) {
    dia_pass_need_back(members, t->needs, at);
    const dia_band_need *need = &t->needs[at];
    double written = e->bytes * (double)need->out.count, per_byte = t->costs->byte * e->exposure, read_bytes = 0;
    if (t->rolls)
        t->cycles += e->cost.rolling_cycles * (double)need->out.count;
    else if (!e->only_places)
        t->cycles += e->cost.cycles * (double)dia_round_up(need->out.count, e->cost.tile_rows) + t->costs->step_in_band;
    t->total.outer += (is_last ? per_byte * e->misses * written : 0) - t->reading[at].outer;
    t->total.inner += (is_last || e->only_places ? 0 : per_byte * written) + t->reading[at].inner;
    for (int read = 0; read < members[at].read_count; read++) {
        int back = members[at].reads[read].back;
        double bytes =
            e->read_bytes[read] *
            (double)(members[at].reads[read].reading == DIA_READS_BY_RULE ? need->in.count : need->out.count);
        /* What comes from outside is not in place, and must be copied. */
        double outer = per_byte * (e->only_places ? 2 + 2 * e->misses : e->misses) * bytes;
        t->total.outer += outer;
        read_bytes += bytes;
        if (back && back <= at) {
            t->reading[at - back].outer += outer;
            t->reading[at - back].inner += e->only_places ? 0 : per_byte * bytes;
        }
    }
    t->weights += e->cost.weight_bytes;
    t->peak = fmax(t->peak, e->only_places ? written : written + read_bytes);
}

/* Keeps the run from `first` to `last` if it is the best so far. */
static void offer(const chooser *c, int first, int last, double cycles, int64_t rows, bool rolls) {
    estimate *goal = &c->estimates[last];
    double total = cycles + c->costs->barrier + (first ? c->estimates[first - 1].best : 0);
    if (first < last && total < goal->best) {
        goal->best = total;
        goal->length = last - first + 1;
        goal->rows = rows;
        goal->rolls = rolls;
    }
}

/* Tries each run that ends with node `last`, in bands of `rows`. */
static void try_runs(const chooser *c, int last, int64_t rows) {
    int first = (int)dia_max(last - DIA_MAX_BAND_NODES + 1, 0);
    estimate *goal = &c->estimates[last];
    const dia_tensor *y = dia_node_output(c->members[last].node, 0);
    int64_t bands = dia_ceil_div(y->shape[DIA_ROW_AXIS], rows), middle = (bands - 1) / 2 * rows;
    double tasks = (double)(bands * y->shape[0]);
    tally t = {c->costs};
    t.needs[last - first].out = (dia_rows){middle, dia_min(rows, y->shape[DIA_ROW_AXIS])};
    for (int at = last; at >= first; at--) {
        const estimate *e = &c->estimates[at];
        if (!e->is_local || (at < last && e->last_reader > last) || !t.needs[at - first].out.count)
            return;
        join(&t, c->members + first, e, at - first, at == last);
        double missed = misses(c, t.peak + t.weights);
        double band = t.cycles + t.total.outer + missed * (t.total.inner + c->costs->byte / 2 * t.weights);
        /* Threads finish about half a band apart. */
        double cycles = band * (tasks + 0.5) * (1 + LEAST_GAIN), alone = goal->alone - (at ? e[-1].alone : 0);
        if (t.cycles * tasks > 1.5 * alone + 1e5 || (tasks < ENOUGH_TASKS && band > LONGEST_BAND))
            return;
        /* Without a convolution, a run waits for its input and output all the same. */
        if (t.weights > 0)
            offer(c, at, last, cycles, rows, false);
    }
}

/* Tries each run that ends with node `last` and rolls, in two strips that each begin with empty rings. */
static void try_rolling(const chooser *c, int last) {
    int first = (int)dia_max(last - DIA_MAX_BAND_NODES + 1, 0);
    const dia_tensor *y = dia_node_output(c->members[last].node, 0);
    int64_t total = y->shape[DIA_ROW_AXIS], strips = y->shape[0] > 1 ? 1 : 2, strip = dia_ceil_div(total, strips);
    int64_t turn = dia_min(dia_ceil_div(TURN_PIXELS, y->shape[y->rank - 1]), strip), rows = turn;
    tally t = {c->costs, true};
    t.needs[last - first].out = (dia_rows){(total - strip) / 2, strip};
    double rings = 0;
    for (int at = last; total * y->shape[0] >= FEWEST_TASKS; at--) {
        const dia_band_member *member = &c->members[at];
        const estimate *e = &c->estimates[at];
        if (!e->is_local || e->cost.rolling_cycles == INFINITY)
            return;
        join(&t, c->members + first, e, at - first, at == last);
        int64_t read = dia_min((rows - 1) * member->rule.stride + member->rule.reach, member->input_rows);
        rings += e->read_bytes[0] * (double)read;
        rows = dia_min(rows * member->rule.stride, member->input_rows);
        double weights = c->costs->byte / 2 * t.weights * (double)dia_ceil_div(strip, turn);
        double cycles = t.cycles + t.total.outer + misses(c, rings + t.weights) * (t.total.inner + weights);
        offer(c, at, last, cycles * (double)(strips * y->shape[0]), turn, true);
        if (at == first || member->reads[0].back != 1 || member->node->inputs[0]->uses != 1 ||
            !t.needs[at - first].in.count)
            return;
        /* Alone, the node would fetch the rows around a strip from another core. */
        int64_t halo = strips > 1 ? dia_clamp(member->rule.reach - member->rule.stride, 0, member->input_rows) : 0;
        t.cycles -= c->costs->shared_byte * e->read_bytes[0] * (double)halo / (double)strips;
    }
}

static void choose_run(const chooser *c, int last) {
    estimate *e = &c->estimates[last];
    e->best = e->alone + (last ? e[-1].best - e[-1].alone : 0);
    e->length = 1;
    if (!e->is_local || e->only_places)
        return;
    try_rolling(c, last);
    if (!e->misses)
        return;
    const dia_tensor *y = dia_node_output(c->members[last].node, 0);
    int64_t total = y->shape[DIA_ROW_AXIS];
    double bytes = e->bytes + e->read_bytes[0] * (double)c->members[last].input_rows / (double)total;
    for (int64_t rows = e->unit; rows < 2 * total && dia_ceil_div(total, rows) * y->shape[0] >= FEWEST_TASKS; rows *= 2)
        if (bytes * (double)rows >= c->costs->cache_bytes / 16 && total / rows < MOST_BANDS)
            try_runs(c, last, rows);
}

void dia_band(dia_graph *graph, const dia_band_costs *costs) {
    dia_arena drafts = dia_arena_make(&graph->arena.allocator);
    chooser c = {dia_graph_check(graph, DIA_NEW(&drafts, dia_band_member, graph->node_count)),
                 dia_graph_check(graph, DIA_NEW(&drafts, estimate, graph->node_count)), costs};
    int count;
    dia_node **nodes = dia_graph_detach(graph, &count);
    study(&c, graph, nodes, count);
    for (int last = 0; last < count && graph->status == DIA_OK; last++)
        choose_run(&c, last);
    for (int last = count - 1; last >= 0 && graph->status == DIA_OK; last -= c.estimates[last].length) {
        const estimate *e = &c.estimates[last];
        int first = last - e->length + 1;
        dia_node *bands = first < last ? dia_make_bands(graph, c.members + first, e->length, e->rows, e->rolls) : NULL;
        for (int at = first; bands && at <= last; at++)
            c.members[at].node = at == last ? bands : NULL;
    }
    for (int at = 0; at < count && graph->status == DIA_OK; at++)
        if (c.members[at].node)
            dia_graph_keep(graph, c.members[at].node);
    dia_arena_clear(&drafts);
    dia_graph_tidy(graph);
}
