#include "gl/gather.h"
#include "gl/lower/lowerings.h"
#include "gl/work.h"

/* The draw that moves the most gets the node's arithmetic. Steps that only copy say so. */
static void describe_steps(dia_gl_lowering *l, int first, const dia_node *node) {
    dia_step_info *main = NULL;
    for (int i = first; i < l->program->step_count; i++) {
        dia_step_info *info = &l->program->infos[i];
        if (l->program->steps[i].action != DIA_GL_DRAW || (info->kernel == dia_gl_gather_kernel && !node->op->view))
            continue;
        info->op = node->op->name;
        main = !main || info->bytes >= main->bytes ? info : main;
    }
    if (!main)
        return;
    main->flops = dia_node_flops(node);
    main->fused = node->fusion ? node->fusion->ops : "";
    if (node->outputs[0])
        main->output = node->outputs[0]->tensor;
}

static void lower_node(dia_gl_lowering *l, const dia_node *node, dia_gl_lower_function *lower) {
    int first = l->program->step_count;
    l->node = node;
    l->is_fusion_taken = false;
    lower(l, node);
    if (node->fusion && !l->is_fusion_taken && dia_gl_needs_output(node, 0)) {
        dia_gl_view y = dia_gl_input(l, node->outputs[0]);
        dia_gl_work work;
        dia_gl_take_fusion(l, &work, &y);
        y = dia_gl_draw_work(l, &work, dia_node_output(node, 0), false);
        dia_gl_set_output(l, 0, &y);
    }
    describe_steps(l, first, node);
}

/* `is_on_gpu` is by value: whether a shader made it. */
static void download(dia_gl_lowering *l, const dia_value *value, const bool *is_on_gpu) {
    dia_gl_program *program = l->program;
    if (!value || !is_on_gpu[value->id] || program->is_downloaded[value->id] || l->graph->status != DIA_OK)
        return;
    int first = program->step_count;
    l->node = NULL;
    dia_gl_read_back(l, DIA_GL_DOWNLOAD, l->views[value->id], value->id);
    program->is_downloaded[value->id] = true;
    for (int i = first; i < program->step_count; i++)
        program->infos[i].name = value->name;
}

/* What a run of the CPU's nodes reads is downloaded before the first of them. */
static void lower_nodes(dia_gl_lowering *l, bool *is_on_gpu) {
    const dia_graph *graph = l->graph;
    dia_gl_program *program = l->program;
    for (int n = 0; n < graph->node_count && graph->status == DIA_OK; n++) {
        const dia_node *node = graph->nodes[n];
        dia_gl_lower_function *lower = dia_gl_find_lowering(l, node, &program->reasons[n]);
        for (int i = 0; !lower && i < dia_node_read_count(node); i++)
            download(l, *dia_node_read(node, i), is_on_gpu);
        program->steps_before[n] = program->step_count;
        if (lower)
            lower_node(l, node, lower);
        for (int i = 0; lower && i < node->output_count; i++)
            if (node->outputs[i])
                is_on_gpu[node->outputs[i]->id] = true;
    }
    for (int i = 0; i < graph->output_count; i++)
        download(l, graph->outputs[i], is_on_gpu);
}

/* The free slot with these layers that is nearest in size, and sooner a larger one than one that must grow. */
static int choose_slot(const dia_gl_program *program, const int *busy_until, int step, const dia_gl_extent *needed) {
    int best = program->slot_count;
    int64_t least = INT64_MAX;
    for (int slot = 0; slot < program->slot_count; slot++) {
        const dia_gl_extent *own = &program->slots[slot];
        int64_t misfit = own->rows >= needed->rows ? own->rows - needed->rows : INT32_MAX - own->rows;
        if (busy_until[slot] < step && own->lanes == needed->lanes && own->pages == needed->pages && misfit < least) {
            best = slot;
            least = misfit;
        }
    }
    return best;
}

static void assign_slots(dia_gl_lowering *l) {
    dia_gl_program *program = l->program;
    int *busy_until = dia_graph_check(l->graph, DIA_NEW(&l->drafts, int, program->step_count));
    program->slots = dia_gl_alloc(l, program->step_count, sizeof *program->slots);
    for (int s = 0; busy_until && program->slots && s < program->step_count; s++) {
        dia_gl_texture *texture = program->steps[s].written;
        if (!texture)
            continue;
        texture->slot = choose_slot(program, busy_until, s, &texture->extent);
        program->slot_count += texture->slot == program->slot_count;
        dia_gl_extent *slot = &program->slots[texture->slot], before = *slot;
        *slot = texture->extent;
        slot->columns = (int)dia_max(slot->columns, before.columns);
        slot->rows = (int)dia_max(slot->rows, before.rows);
        program->texture_bytes += dia_gl_extent_bytes(slot) - dia_gl_extent_bytes(&before);
        busy_until[texture->slot] = texture->last_step;
    }
}

const dia_gl_program *dia_gl_compile(dia_graph *graph, const dia_gl_target *target) {
    dia_gl_lowering l = {graph, *target, .drafts = dia_arena_make(&graph->arena.allocator), .nowhere = {{1, 1, 1, 1}}};
    dia_gl_program *program = l.program = dia_gl_alloc(&l, 1, sizeof *program);
    if (!program)
        return NULL;
    program->device = target->device;
    program->reasons = dia_gl_alloc(&l, graph->node_count, sizeof *program->reasons);
    program->steps_before = dia_gl_alloc(&l, graph->node_count, sizeof *program->steps_before);
    program->is_downloaded = dia_gl_alloc(&l, graph->value_count, sizeof *program->is_downloaded);
    l.views = dia_graph_check(graph, DIA_NEW(&l.drafts, dia_gl_view *, graph->value_count));
    bool *is_on_gpu = dia_graph_check(graph, DIA_NEW(&l.drafts, bool, graph->value_count));
    if (is_on_gpu) {
        lower_nodes(&l, is_on_gpu);
        assign_slots(&l);
    }
    dia_arena_clear(&l.drafts);
    if (graph->status == DIA_OK)
        return program;
    dia_gl_release(program);
    return NULL;
}
