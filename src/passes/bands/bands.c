#include "passes/bands/bands.h"

#include "base/text.h"
#include "passes/passes.h"

#include <string.h>

static double flops(const dia_node *node) {
    return dia_bands_of(node)->flops;
}

const dia_operator dia_op_bands = {"Bands", 1, DIA_VARIADIC, 1, .flops = flops};

static dia_rows rows_read(const dia_band_member *member, const dia_band_need *need, int read) {
    dia_row_reading reading = member->reads[read].reading;
    return reading == DIA_READS_BY_RULE ? need->in : reading == DIA_READS_SAME_ROWS ? need->out : (dia_rows){0};
}

/* The member that gives what member `at` reads, or -1. */
static int source_of(const dia_band_member *members, int at, int read) {
    int back = members[at].reads[read].back;
    return back && back <= at ? at - back : -1;
}

void dia_pass_need_back(const dia_band_member *members, dia_band_need *needs, int at) {
    needs[at].in = dia_rows_needed(&members[at].rule, members[at].input_rows, needs[at].out);
    for (int read = 0; read < members[at].read_count; read++) {
        int source = source_of(members, at, read);
        if (source < 0)
            continue;
        dia_rows own = rows_read(&members[at], &needs[at], read), *all = &needs[source].out;
        dia_rows others = all->count ? *all : own;
        all->begin = dia_min(own.begin, others.begin);
        all->count = dia_max(own.begin + own.count, others.begin + others.count) - all->begin;
    }
}

typedef struct cutter {
    dia_graph *graph;
    const dia_band_member *members;
    int count;
    dia_bands *bands;
    struct {
        int member, read;
    } inputs[DIA_MAX_BAND_INPUTS];
} cutter;

/* Whether a read comes from outside the run, and is more than a constant that every band reads whole. */
static bool is_input(const cutter *c, int at, int read) {
    const dia_band_member *member = &c->members[at];
    const dia_value *value = *dia_node_read(member->node, read);
    if (!value || source_of(c->members, at, read) >= 0)
        return false;
    bool is_operand = read >= member->node->input_count || member->node->op == &dia_op_elementwise;
    bool has_samples = value->tensor.rank == member->node->outputs[0]->tensor.rank && value->tensor.shape[0] > 1;
    return !value->tensor.data || member->reads[read].reading != DIA_READS_ALL || (is_operand && has_samples);
}

static bool list_inputs(cutter *c) {
    dia_node *node = &c->bands->node;
    for (int at = 0; at < c->count; at++)
        for (int read = 0; read < c->members[at].read_count; read++) {
            if (!is_input(c, at, read))
                continue;
            if (node->input_count == DIA_MAX_BAND_INPUTS)
                return false;
            c->inputs[node->input_count].member = at;
            c->inputs[node->input_count].read = read;
            if (!DIA_APPEND(&c->graph->arena, node->inputs, node->input_count,
                            *dia_node_read(c->members[at].node, read)))
                return dia_graph_check(c->graph, NULL) != NULL;
        }
    return true;
}

/* False if some member would have too few rows to read. */
static bool find_needs(const cutter *c, int64_t band, dia_band_need *needs) {
    int64_t begin = band * c->bands->rows, total = c->bands->node.outputs[0]->tensor.shape[DIA_ROW_AXIS];
    memset(needs, 0, (size_t)c->count * sizeof *needs);
    needs[c->count - 1].out = (dia_rows){begin, dia_min(c->bands->rows, total - begin)};
    for (int at = c->count - 1; at >= 0; at--) {
        const dia_axis_rule *rule = &c->members[at].rule;
        int64_t before, after;
        dia_pass_need_back(c->members, needs, at);
        dia_row_padding(rule, needs[at].in, needs[at].out, &before, &after);
        if (needs[at].in.count <= (rule->edge == DIA_EDGE_MIRRORS ? dia_max(before, after) : 0))
            return false;
    }
    return true;
}

/* Whether two bands are the same work on other rows. */
static bool are_alike(const cutter *c, const dia_band_need *a, const dia_band_need *b) {
    for (int at = 0; at < c->count; at++) {
        const dia_band_member *member = &c->members[at];
        int64_t in = b[at].in.begin - a[at].in.begin, out = b[at].out.begin - a[at].out.begin;
        if (a[at].in.count != b[at].in.count || a[at].out.count != b[at].out.count ||
            (member->rule.is_transposed ? in * member->rule.stride != out : out * member->rule.stride != in))
            return false;
        for (int read = 0; read < member->read_count; read++) {
            int source = source_of(c->members, at, read);
            int64_t moved = member->reads[read].reading == DIA_READS_BY_RULE ? in : out;
            if (source >= 0 && b[source].out.begin - a[source].out.begin != moved)
                return false;
        }
    }
    return true;
}

static dia_value *add_input(dia_graph *graph, const dia_value *whole, int rank, dia_rows rows) {
    dia_tensor part = whole->tensor;
    if (part.rank == rank)
        part.shape[0] = 1;
    if (rows.count)
        part.shape[DIA_ROW_AXIS + part.rank - rank] = rows.count;
    return dia_graph_input(graph, whole->name, &part);
}

static void add_members(const cutter *c, dia_graph *graph, const dia_band_need *needs) {
    dia_value *results[DIA_MAX_BAND_NODES] = {0}, *reads[DIA_MAX_BAND_READS] = {0};
    for (int at = 0; at < c->count && graph->status == DIA_OK; at++) {
        const dia_band_member *member = &c->members[at];
        for (int read = 0; read < member->read_count; read++) {
            int source = source_of(c->members, at, read);
            dia_rows rows = rows_read(member, &needs[at], read);
            reads[read] = *dia_node_read(member->node, read);
            if (source >= 0)
                reads[read] =
                    dia_crop_rows(graph, results[source], (dia_rows){rows.begin - needs[source].out.begin, rows.count});
            else if (is_input(c, at, read))
                reads[read] = add_input(graph, reads[read], member->node->outputs[0]->tensor.rank, rows);
        }
        results[at] = dia_add_rows(graph, member->node, &member->rule, reads, needs[at].in, needs[at].out);
    }
    dia_graph_output(graph, results[c->count - 1]);
    dia_graph_tidy(graph);
}

/* It shares the constants of the whole graph, so its own values are numbered after them. */
static dia_graph *band_graph(const cutter *c, const dia_band_need *needs) {
    dia_graph *part = dia_graph_check(c->graph, DIA_NEW(&c->graph->arena, dia_graph, 1));
    if (!part)
        return NULL;
    part->is_specialised = true;
    part->value_count = c->graph->value_count;
    dia_graph_lend(c->graph, part);
    add_members(c, part, needs);
    dia_graph_take_back(c->graph, part);
    return part;
}

static bool cut(const cutter *c) {
    dia_bands *bands = c->bands;
    dia_band_need needs[DIA_MAX_BAND_NODES], latest[DIA_MAX_BAND_NODES] = {0};
    dia_arena *arena = &c->graph->arena;
    bands->kinds = dia_graph_check(c->graph, DIA_NEW(arena, uint8_t, bands->count));
    bands->first_rows = dia_graph_check(c->graph, DIA_NEW(arena, int64_t, bands->count * bands->node.input_count));
    int64_t *first_row = bands->first_rows;
    for (int64_t band = 0; band < bands->count; band++) {
        if (c->graph->status != DIA_OK || !find_needs(c, band, needs))
            return false;
        if (!are_alike(c, latest, needs)) {
            if (bands->kind_count == DIA_MAX_BAND_KINDS)
                return false;
            bands->graphs[bands->kind_count++] = band_graph(c, needs);
            memcpy(latest, needs, (size_t)c->count * sizeof *needs);
        }
        bands->kinds[band] = (uint8_t)(bands->kind_count - 1);
        for (int i = 0; i < bands->node.input_count; i++)
            *first_row++ =
                rows_read(&c->members[c->inputs[i].member], &needs[c->inputs[i].member], c->inputs[i].read).begin;
    }
    return c->graph->status == DIA_OK;
}

static bool list_layers(const cutter *c) {
    dia_bands *bands = c->bands;
    bands->layers = dia_graph_check(c->graph, DIA_NEW(&c->graph->arena, dia_node *, c->count));
    for (; bands->layers && bands->layer_count < c->count; bands->layer_count++)
        bands->layers[bands->layer_count] = c->members[bands->layer_count].node;
    return bands->layers != NULL;
}

static const char *joined(dia_graph *graph, const char *const *words, int count, const char *between) {
    size_t size = 1, gap = strlen(between);
    for (int i = 0; i < count; i++)
        size += strlen(words[i]) + gap;
    char *text = dia_graph_check(graph, DIA_NEW(&graph->arena, char, size)), *end = text;
    for (int i = 0; text && i < count; i++)
        end = dia_put_text(dia_put_text(end, i ? between : ""), words[i]);
    return text;
}

static void describe(const cutter *c) {
    const char *names[DIA_MAX_BAND_NODES], *ops[2 * DIA_MAX_BAND_NODES];
    int op_count = 0;
    for (int at = 0; at < c->count; at++) {
        const dia_node *node = c->members[at].node;
        names[at] = node->name;
        if (node->op != &dia_op_elementwise)
            ops[op_count++] = node->op->name;
        if (node->fusion)
            ops[op_count++] = node->fusion->ops;
        c->bands->flops += dia_node_flops(node);
    }
    c->bands->node.name = joined(c->graph, names, c->count, ", ");
    c->bands->ops = joined(c->graph, ops, op_count, "+");
}

dia_node *dia_make_bands(dia_graph *graph, const dia_band_member *members, int count, int64_t rows, bool rolls) {
    dia_bands *bands = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_bands, 1));
    if (!bands)
        return NULL;
    dia_value **outputs = members[count - 1].node->outputs;
    *bands = (dia_bands){{&dia_op_bands, .output_count = 1, .outputs = outputs},
                         dia_ceil_div(outputs[0]->tensor.shape[DIA_ROW_AXIS], rows),
                         rows};
    cutter c = {graph, members, count, bands};
    if (!list_inputs(&c) || !(rolls ? list_layers(&c) : cut(&c)))
        return NULL;
    describe(&c);
    outputs[0]->producer = &bands->node;
    return &bands->node;
}
