#include "graph/axes.h"
#include "graph/traits.h"
#include "ops/ops.h"
#include "ops/quantize_linear.h"
#include "passes/integers/integers.h"
#include "tensor/element.h"
#include "tensor/view.h"

#include <math.h>

const dia_operator dia_op_elementwise = {
    "Elementwise", 1, 1, 1, .flags = DIA_ONLY_MOVES | DIA_RUNS_IN_BANDS, .axes = dia_broadcast_axes};

typedef struct reader {
    int position;
    struct reader *next;
} reader;

typedef struct fuser {
    dia_graph *graph;
    dia_node **nodes; /* NULL once fused into a group */
    bool *is_fused;
    reader **readers; /* of each value, by id, earliest first */
    int node_count;
} fuser;

/* A head and the elementwise nodes after it, in the graph's order. */
typedef struct group {
    const dia_node *head; /* NULL if the first node is elementwise too */
    dia_chain chain;
    dia_value *operands[DIA_MAX_OPERANDS];
    int positions[DIA_MAX_LINKS + 1], slots[DIA_MAX_LINKS + 1];
    int size;
    int pending_uses; /* of the members' results, by anything that is not a member */
} group;

/* Whether the chain may load and store narrow integers. */
static bool is_typed(const group *g) {
    return !g->head || (dia_is_product(g->head) && dia_is_byte(g->head->inputs[0]->tensor.dtype));
}

/* The slot of the member that gives `value`, or -1. */
static int member_slot(const fuser *f, group *g, const dia_value *value) {
    for (int i = 0; i < g->size; i++)
        if (f->nodes[g->positions[i]]->outputs[0] == value) {
            g->pending_uses--;
            return g->slots[i];
        }
    return -1;
}

/* -1 if it is new, and there is no room. */
static int operand_slot(group *g, dia_value *value) {
    for (int i = 0; i < g->chain.operand_count; i++)
        if (g->operands[i] == value)
            return i;
    if (g->chain.operand_count == DIA_MAX_OPERANDS)
        return -1;
    g->operands[g->chain.operand_count] = value;
    return g->chain.operand_count++;
}

/* Returns the new link's slot, or -1. */
static int add_link(group *g, dia_link link, int a, int b) {
    if (a < 0 || b < 0 || g->chain.link_count == DIA_MAX_LINKS)
        return -1;
    link.a = (uint8_t)a;
    link.b = (uint8_t)b;
    g->chain.links[g->chain.link_count] = link;
    return DIA_LINK_SLOT(g->chain.link_count++);
}

/* Integers that a member gives have yet to be saturated. */
static int add_dequantiser(const fuser *f, group *g, const dia_node *node, dia_link link) {
    int slot = member_slot(f, g, node->inputs[0]);
    if (slot >= 0) {
        dia_quantiser q = dia_quantiser_of(node);
        slot = add_link(g, (dia_link){DIA_FN_CLIP, .alpha = q.low, q.high}, slot, slot);
    } else if (is_typed(g)) {
        slot = operand_slot(g, node->inputs[0]);
    }
    return add_link(g, link, slot, slot);
}

/* The slot that holds the floats `value`, or -1. What is dequantised for this reader alone is loaded as integers. */
static int slot_of(const fuser *f, group *g, dia_value *value) {
    if (!value || value->tensor.dtype != DIA_F32)
        return -1;
    int slot = member_slot(f, g, value);
    dia_link load;
    if (slot < 0 && g->size && is_typed(g) && value->uses == 1 && dia_quantiser_link(value->producer, &load) &&
        dia_same_shape(&value->tensor, dia_node_output(f->nodes[g->positions[0]], 0))) {
        slot = operand_slot(g, value->producer->inputs[0]);
        return add_link(g, load, slot, slot);
    }
    return slot < 0 ? operand_slot(g, value) : slot;
}

static int add_function(const fuser *f, group *g, const dia_node *node) {
    dia_link link = {0};
    if (!dia_quantiser_link(node, &link) && !(node->op->link && node->op->link(node, &link)))
        return -1;
    if (link.function == DIA_FN_DEQUANTISE)
        return add_dequantiser(f, g, node, link);
    int a = slot_of(f, g, node->inputs[0]);
    return add_link(g, link, a, dia_is_binary(link.function) ? slot_of(f, g, node->inputs[1]) : a);
}

static bool is_constant_affine(const dia_node *node) {
    if (node->op != &dia_op_batch_normalization || dia_int_attribute(node, "training_mode", 0))
        return false;
    for (int i = 1; i < node->input_count; i++)
        if (!node->inputs[i]->tensor.data || node->inputs[i]->tensor.rank != 1 ||
            node->inputs[i]->tensor.dtype != DIA_F32)
            return false;
    return node->inputs[0]->tensor.rank >= 2;
}

/* `data`, one value for each channel, in a shape that broadcasts along axis 1 of the node's input. */
static dia_value *per_channel(dia_graph *graph, const dia_node *node, void *data) {
    const dia_tensor *x = &node->inputs[0]->tensor;
    int64_t shape[DIA_MAX_RANK] = {x->shape[1], 1, 1, 1, 1, 1, 1, 1};
    dia_tensor tensor = dia_tensor_dense(DIA_F32, x->rank - 1, shape, data);
    return dia_graph_borrow(graph, node->name, &tensor);
}

/* (x - mean) * scale + beta. Subtracting first keeps the accuracy where the mean is large, and costs
 * less than it would to fold into a copy of the weights. */
static int add_batch_norm(const fuser *f, group *g, const dia_node *node) {
    enum { X, GAMMA, BETA, MEAN, VARIANCE };
    int64_t channels = node->inputs[X]->tensor.shape[1];
    float *scale = dia_graph_check(f->graph, dia_arena_buffer(&f->graph->arena, (size_t)channels * sizeof(float)));
    if (!scale)
        return -1;
    const float *gamma = node->inputs[GAMMA]->tensor.data, *variance = node->inputs[VARIANCE]->tensor.data;
    double epsilon = dia_real_attribute(node, "epsilon", 1e-5F);
    for (int64_t c = 0; c < channels; c++)
        scale[c] = (float)(gamma[c] / sqrt(variance[c] + epsilon));
    void *terms[] = {node->inputs[MEAN]->tensor.data, scale, node->inputs[BETA]->tensor.data};
    static const dia_function FUNCTIONS[] = {DIA_FN_SUB, DIA_FN_MUL, DIA_FN_ADD};
    int slot = slot_of(f, g, node->inputs[X]);
    for (int i = 0; i < DIA_COUNT_OF(terms); i++) {
        dia_value *term = per_channel(f->graph, node, terms[i]);
        slot = add_link(g, (dia_link){FUNCTIONS[i]}, slot, term ? slot_of(f, g, term) : -1);
    }
    return slot;
}

static bool gives_floats(const dia_node *node) {
    return node->outputs[0] && node->outputs[0]->tensor.dtype == DIA_F32;
}

static bool only_first_output_is_used(const dia_node *node) {
    for (int i = 1; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->uses)
            return false;
    return gives_floats(node) || node->op == &dia_op_quantize_linear;
}

/* A head runs at its last member's place, which must come before any reader of its other outputs. */
static int latest_place(const fuser *f, const dia_node *head) {
    int end = f->node_count;
    for (int i = 1; i < head->output_count; i++)
        if (head->outputs[i] && f->readers[head->outputs[i]->id])
            end = (int)dia_min(end, f->readers[head->outputs[i]->id]->position);
    return end - 1;
}

static void add_member(const fuser *f, group *g, int position, int slot) {
    g->positions[g->size] = position;
    g->slots[g->size++] = slot;
    g->pending_uses += f->nodes[position]->outputs[0]->uses;
}

static bool try_to_add(const fuser *f, group *g, int position) {
    const dia_node *node = f->nodes[position];
    if (f->is_fused[position] || !only_first_output_is_used(node) ||
        (g->size && !dia_same_shape(&node->outputs[0]->tensor, &f->nodes[g->positions[0]]->outputs[0]->tensor)))
        return false;
    bool takes_norm = g->head ? dia_is_product(g->head) : g->size && g->operands[0]->tensor.dtype != DIA_F32;
    int slot = takes_norm && is_constant_affine(node) ? add_batch_norm(f, g, node) : add_function(f, g, node);
    if (slot >= 0)
        add_member(f, g, position, slot);
    return slot >= 0;
}

/* The earliest node after the last member that reads a member's result, or node_count. */
static int next_reader(const fuser *f, const group *g) {
    int earliest = f->node_count;
    for (int i = 0; i < g->size; i++) {
        const reader *r = f->readers[f->nodes[g->positions[i]]->outputs[0]->id];
        while (r && r->position <= g->positions[g->size - 1])
            r = r->next;
        if (r && r->position < earliest)
            earliest = r->position;
    }
    return earliest;
}

/* The largest group from `position` on of which only the last result is needed outside. */
static group grow_group(const fuser *f, int position) {
    group g = {0}, best = {0};
    const dia_node *first = f->nodes[position];
    int latest = f->node_count - 1;
    if (first->op->flags & DIA_TAKES_CHAIN && gives_floats(first)) {
        latest = latest_place(f, first);
        g.head = first;
        g.chain.operand_count = 1;
        add_member(f, &g, position, 0);
        position = next_reader(f, &g);
    }
    for (; position <= latest && try_to_add(f, &g, position); position = next_reader(f, &g))
        if (g.pending_uses == f->nodes[position]->outputs[0]->uses &&
            (is_typed(&g) || gives_floats(f->nodes[position])))
            best = g;
    return best;
}

/* The fused node takes the place of the last member, where all its operands exist. */
static void merge_group(fuser *f, const group *g) {
    dia_graph *graph = f->graph;
    dia_fusion *fusion = DIA_NEW(&graph->arena, dia_fusion, 1);
    dia_node *first = f->nodes[g->positions[0]], *last = f->nodes[g->positions[g->size - 1]];
    for (int i = g->head ? 1 : 0; dia_graph_check(graph, fusion) && i < g->size; i++) {
        const dia_node *member = f->nodes[g->positions[i]];
        fusion->flops += dia_node_flops(member);
        const char *name = member->op->name;
        fusion->ops =
            fusion->ops ? dia_graph_check(graph, dia_arena_format(&graph->arena, "%s+%s", fusion->ops, name)) : name;
    }
    if (graph->status != DIA_OK)
        return;
    fusion->chain = g->chain;
    for (int i = 1; i < g->chain.operand_count; i++) {
        fusion->operands[i] = g->operands[i];
        /* Integers that are loaded here must not vanish into a later group. */
        g->operands[i]->uses += g->operands[i]->tensor.dtype != DIA_F32;
    }
    if (!g->head) {
        first->op = &dia_op_elementwise;
        first->input_count = 1;
    }
    first->fusion = fusion;
    first->outputs[0] = last->outputs[0];
    first->outputs[0]->producer = first;
    for (int i = 0; i < g->size; i++) {
        f->is_fused[g->positions[i]] = true;
        f->nodes[g->positions[i]] = i == g->size - 1 ? first : NULL;
    }
}

static void list_readers(fuser *f) {
    dia_arena *arena = &f->graph->arena;
    for (int n = f->node_count - 1; n >= 0; n--)
        for (int i = 0; i < f->nodes[n]->input_count; i++) {
            const dia_value *input = f->nodes[n]->inputs[i];
            reader *r = input && input->producer ? dia_graph_check(f->graph, DIA_NEW(arena, reader, 1)) : NULL;
            if (r) {
                *r = (reader){n, f->readers[input->id]};
                f->readers[input->id] = r;
            }
        }
}

void dia_fuse(dia_graph *graph) {
    dia_spell_quantisers(graph);
    fuser f = {graph, .is_fused = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, graph->node_count)),
               .readers = dia_graph_check(graph, DIA_NEW(&graph->arena, reader *, graph->value_count))};
    f.nodes = dia_graph_detach(graph, &f.node_count);
    list_readers(&f);
    for (int n = 0; n < f.node_count && graph->status == DIA_OK; n++) {
        if (!f.is_fused[n] && (f.nodes[n]->op->link || f.nodes[n]->op->flags & DIA_TAKES_CHAIN ||
                               dia_joins_floats_to_narrow(f.nodes[n]))) {
            group g = grow_group(&f, n);
            if (g.size)
                merge_group(&f, &g);
        }
        if (f.nodes[n])
            dia_graph_keep(graph, f.nodes[n]);
    }
    dia_graph_tidy(graph);
}
