#include "passes/stages.h"

#include "base/integers.h"
#include "passes/dependence.h"

#include <inttypes.h>

/* All stages together may repeat the work on constants for so many times `max_nodes`. */
enum { MOST_REPEATS = 16 };

/* A routine's stages run at even times, and its interpreted nodes at odd ones. What it is given is there before. */
enum { GIVEN = -1 };

typedef struct visit {
    dia_node *node;
    int next_input;
} visit;

typedef struct cutter {
    dia_graph *graph;
    dia_schedule *schedule;
    dia_arena drafts;
    visit *stack; /* a graph may be deeper than C's */
    int routine_count;
    int64_t max_nodes, repeats;
    /* By id. */
    int *homes, *times;              /* the routine that makes a value, from 1, and when */
    int *listed, *handed, *deciding; /* 1 + the number of the latest stage that has it, gives it, or must know it */
} cutter;

typedef struct node_list {
    dia_node **nodes;
    int count;
} node_list;

static void check(const cutter *c, bool has_memory) {
    if (!has_memory)
        dia_graph_check(c->graph, NULL);
}

static bool is_constant(const dia_value *value) {
    return value->dependence == DIA_ON_CONSTANTS;
}

static bool makes_constants(const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !is_constant(node->outputs[i]))
            return false;
    return true;
}

static int time_of(const cutter *c, int home, const dia_value *value) {
    return value && c->homes[value->id] == home ? c->times[value->id] : GIVEN;
}

/* The first time at which all data is known that decides a shape in the node, or in a branch that it inlines. */
static int decided_at(const cutter *c, int home, const dia_node *node) {
    int64_t time = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dependence == DIA_ON_DATA && dia_decides_shape(node, i))
            time = dia_max(time, time_of(c, home, node->inputs[i]) + 1);
    for (int k = 0; k < node->body_count; k++)
        for (int n = 0; n < node->bodies[k].node_count; n++)
            time = dia_max(time, decided_at(c, home, node->bodies[k].nodes[n]));
    return (int)time;
}

static int place_node(const cutter *c, int home, const dia_node *node) {
    bool is_odd = dia_is_interpreted(node);
    int time = is_odd ? 0 : decided_at(c, home, node);
    for (int i = 0; i < node->input_count; i++)
        time = (int)dia_max(time, time_of(c, home, node->inputs[i]));
    time += time % 2 != is_odd;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]) {
            c->homes[node->outputs[i]->id] = home;
            c->times[node->outputs[i]->id] = time;
        }
    return time;
}

static void give_slot(const cutter *c, const dia_value *value) {
    if (value && c->schedule->slots[value->id] < 0)
        c->schedule->slots[value->id] = c->schedule->slot_count++;
}

/* For a value that the interpreter reads. If it is computed from constants, the first stage does that. */
static void hand_over(cutter *c, dia_body *first_stage, dia_value *value) {
    give_slot(c, value);
    if (value && value->producer && is_constant(value))
        check(c, DIA_APPEND(&c->drafts, first_stage->outputs, first_stage->output_count, value));
}

static void find_slots(cutter *c, int home, const dia_node *node, int time, dia_body *first_stage) {
    bool is_interpreted = dia_is_interpreted(node);
    for (int i = 0; i < node->input_count; i++) {
        dia_value *input = node->inputs[i];
        if (is_interpreted && i < node->input_count - node->capture_count)
            hand_over(c, first_stage, input);
        else if (input && !is_constant(input) && time_of(c, home, input) != time)
            give_slot(c, input);
    }
    for (int i = 0; is_interpreted && i < node->output_count; i++)
        give_slot(c, node->outputs[i]);
}

static void keep_node(const cutter *c, dia_body *body, dia_node *node) {
    check(c, DIA_APPEND(&c->graph->arena, body->nodes, body->node_count, node));
}

static void list_outputs(const cutter *c, const dia_graph_stage *stage, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            c->listed[node->outputs[i]->id] = stage->number + 1;
}

/* If the value is computed from constants, adds the nodes for it that the stage lacks, depth first. */
static void add_constant(cutter *c, dia_graph_stage *stage, const dia_value *value) {
    for (int depth = 0; c->graph->status == DIA_OK;) {
        if (value && value->producer && is_constant(value) && c->listed[value->id] != stage->number + 1) {
            list_outputs(c, stage, value->producer);
            c->stack[depth++] = (visit){value->producer};
            c->repeats += 1 + value->producer->input_count;
        }
        while (depth && c->stack[depth - 1].next_input == c->stack[depth - 1].node->input_count)
            keep_node(c, &stage->body, c->stack[--depth].node);
        if (!depth)
            break;
        value = c->stack[depth - 1].node->inputs[c->stack[depth - 1].next_input++];
    }
    if (c->repeats / MOST_REPEATS > c->max_nodes && c->graph->status == DIA_OK)
        c->graph->status =
            dia_fail(&c->graph->error, DIA_ERROR_LIMIT,
                     "its stages repeat too many nodes for `max_nodes`, which is %" PRId64, c->max_nodes);
}

static void add_node(cutter *c, dia_graph_stage *stage, dia_node *node) {
    dia_body *body = &stage->body;
    dia_arena *arena = &c->graph->arena;
    for (int i = 0; i < node->input_count; i++) {
        dia_value *input = node->inputs[i];
        add_constant(c, stage, input);
        if (!input || is_constant(input) || c->listed[input->id] == stage->number + 1)
            continue;
        c->listed[input->id] = stage->number + 1;
        check(c, DIA_APPEND(arena, body->inputs, body->input_count, input));
    }
    keep_node(c, body, node);
    list_outputs(c, stage, node);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && c->schedule->slots[node->outputs[i]->id] >= 0)
            check(c, DIA_APPEND(arena, body->outputs, body->output_count, node->outputs[i]));
}

/* `handed` lists the constants that it computes for the interpreter, perhaps several times. */
static const dia_graph_stage *make_stage(cutter *c, node_list own, const dia_body *handed) {
    dia_arena *arena = &c->graph->arena;
    dia_graph_stage *stage = dia_graph_check(c->graph, DIA_NEW(arena, dia_graph_stage, 1));
    if (!stage)
        return NULL;
    dia_body *body = &stage->body;
    stage->number = c->schedule->stage_count++;
    int mark = stage->number + 1;
    for (int i = 0; i < handed->output_count; i++) {
        dia_value *value = handed->outputs[i];
        add_constant(c, stage, value);
        if (c->handed[value->id] != mark)
            check(c, DIA_APPEND(arena, body->outputs, body->output_count, value));
        c->handed[value->id] = mark;
    }
    for (int n = 0; n < own.count; n++)
        add_node(c, stage, own.nodes[n]);
    dia_mark_deciding(body->nodes, body->node_count, c->deciding, mark);
    stage->decides = dia_graph_check(c->graph, DIA_NEW(arena, bool, body->input_count));
    for (int i = 0; stage->decides && i < body->input_count; i++)
        stage->decides[i] = c->deciding[body->inputs[i]->id] == mark;
    c->schedule->most_ports = (int)dia_max(c->schedule->most_ports, body->input_count + body->output_count);
    return stage;
}

static void cut(cutter *c, const dia_body *body, dia_routine *routine);

static void add_instruction(const cutter *c, dia_routine *routine, dia_instruction instruction) {
    check(c, DIA_APPEND(&c->graph->arena, routine->instructions, routine->count, instruction));
}

static void add_interpreted(cutter *c, dia_routine *routine, const dia_node *node) {
    dia_routine *routines = dia_graph_check(c->graph, DIA_NEW(&c->graph->arena, dia_routine, node->body_count));
    for (int k = 0; routines && k < node->body_count; k++)
        cut(c, &node->bodies[k], &routines[k]);
    add_instruction(c, routine, (dia_instruction){NULL, node, routines});
}

static void cut(cutter *c, const dia_body *body, dia_routine *routine) {
    int home = ++c->routine_count, end = 1;
    node_list *lists = dia_graph_check(c->graph, DIA_NEW(&c->drafts, node_list, 2 * (size_t)body->node_count + 2));
    if (!lists)
        return;
    dia_body handed = {0};
    for (int i = 0; i < body->input_count; i++)
        give_slot(c, body->inputs[i]);
    for (int n = 0; n < body->node_count; n++) {
        dia_node *node = body->nodes[n];
        if (makes_constants(node))
            continue;
        int time = place_node(c, home, node);
        find_slots(c, home, node, time, &handed);
        check(c, DIA_APPEND(&c->drafts, lists[time].nodes, lists[time].count, node));
        end = (int)dia_max(end, time + 1);
    }
    for (int i = 0; i < body->output_count; i++)
        hand_over(c, &handed, body->outputs[i]);
    for (int time = 0; time < end && c->graph->status == DIA_OK; time++) {
        if (time % 2 == 0 && (lists[time].count || handed.output_count))
            add_instruction(c, routine, (dia_instruction){make_stage(c, lists[time], &handed)});
        for (int n = 0; time % 2 && n < lists[time].count; n++)
            add_interpreted(c, routine, lists[time].nodes[n]);
        handed.output_count = 0;
    }
}

void dia_cut_stages(dia_graph *graph, int64_t max_nodes, dia_schedule *schedule) {
    cutter c = {graph, schedule, dia_arena_make(&graph->arena.allocator), .max_nodes = max_nodes};
    *schedule = (dia_schedule){.slots = dia_graph_check(graph, DIA_NEW(&graph->arena, int, graph->value_count))};
    c.stack = dia_graph_check(graph, DIA_NEW(&c.drafts, visit, graph->value_count));
    int **tables[] = {&c.homes, &c.times, &c.listed, &c.handed, &c.deciding};
    for (int i = 0; i < DIA_COUNT_OF(tables); i++)
        *tables[i] = dia_graph_check(graph, DIA_NEW(&c.drafts, int, graph->value_count));
    if (graph->status == DIA_OK) {
        for (int id = 0; id < graph->value_count; id++)
            schedule->slots[id] = -1;
        dia_body whole = dia_graph_body(graph);
        cut(&c, &whole, &schedule->main);
    }
    dia_arena_clear(&c.drafts);
}
