#include "gl/split.h"

#include "base/memory.h"
#include "base/os/system.h"
#include "gl/program.h"
#include "graph/node.h"

/* Neighbouring nodes of the CPU, as a graph that shares the whole's nodes and values. */
typedef struct dia_split_part {
    dia_graph graph;
    const dia_cpu_program *program;
    int gpu_steps_before;
} part;

/* The value as it lies in the CPU's memory, without data. */
static dia_tensor layout_of(const dia_gpu_split *split, const dia_value *value) {
    for (int i = 0; i < split->graph->input_count; i++)
        if (split->graph->inputs[i] == value)
            return split->inputs[i];
    return value->tensor;
}

/* Positions of nodes, by value. The graph's inputs are made at -1, and its outputs are read after the last node. */
typedef struct live_range {
    int made, last_read;
    const part *listed_by;
} live_range;

static live_range *find_live_ranges(dia_graph *graph) {
    live_range *lives = dia_graph_check(graph, DIA_NEW(&graph->arena, live_range, graph->value_count));
    if (!lives)
        return NULL;
    for (int i = 0; i < graph->input_count; i++)
        lives[graph->inputs[i]->id].made = -1;
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        for (int i = 0; i < dia_node_read_count(node); i++)
            if (*dia_node_read(node, i))
                lives[(*dia_node_read(node, i))->id].last_read = n;
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i])
                lives[node->outputs[i]->id].made = n;
    }
    for (int i = 0; i < graph->output_count; i++)
        lives[graph->outputs[i]->id].last_read = graph->node_count;
    return lives;
}

/* Lists what the nodes [first, end) read from outside, and what is read of them afterwards. */
static bool find_ports(part *p, live_range *lives, int first, int end) {
    dia_graph *inner = &p->graph;
    bool has_memory = true;
    for (int n = 0; n < inner->node_count; n++) {
        const dia_node *node = inner->nodes[n];
        for (int i = 0; i < dia_node_read_count(node); i++) {
            dia_value *value = *dia_node_read(node, i);
            if (!value || value->tensor.data || lives[value->id].made >= first || lives[value->id].listed_by == p)
                continue;
            lives[value->id].listed_by = p;
            has_memory &= DIA_APPEND(&inner->arena, inner->inputs, inner->input_count, value);
        }
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] && lives[node->outputs[i]->id].last_read >= end)
                has_memory &= DIA_APPEND(&inner->arena, inner->outputs, inner->output_count, node->outputs[i]);
    }
    return has_memory;
}

static void compile_part(dia_gpu_split *split, dia_graph *graph, dia_cpu_target target, live_range *lives, int first,
                         int end) {
    part *p = &split->parts[split->part_count++];
    dia_graph *inner = &p->graph;
    *inner = (dia_graph){.nodes = graph->nodes + first,
                         .node_count = end - first,
                         .value_count = graph->value_count,
                         .is_specialised = true,
                         .budget = graph->budget};
    p->gpu_steps_before = split->gpu->steps_before[end - 1];
    dia_graph_lend(graph, inner);
    bool has_ports = find_ports(p, lives, first, end);
    dia_tensor *layouts =
        dia_graph_check(inner, has_ports ? DIA_NEW(&inner->arena, dia_tensor, inner->input_count) : NULL);
    for (int i = 0; layouts && i < inner->input_count; i++)
        layouts[i] = layout_of(split, inner->inputs[i]);
    target.inputs = layouts;
    p->program = dia_cpu_compile(inner, &target);
    dia_graph_take_back(graph, inner);
}

static const char *reason_for(const dia_gpu_split *split, const part *p, const dia_node *node) {
    for (int n = 0; n < p->graph.node_count; n++)
        if (p->graph.nodes[n] == node)
            return split->gpu->reasons[p->graph.nodes - split->graph->nodes + n];
    return "it copies the result of a node on the CPU";
}

static void list_steps(dia_gpu_split *split, dia_graph *graph) {
    int count = split->gpu->step_count;
    for (int i = 0; i < split->part_count; i++)
        count += split->parts[i].program->step_count;
    split->infos = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_step_info, count));
    for (int i = 0, listed = 0; split->infos && i <= split->part_count; i++) {
        const part *p = i < split->part_count ? &split->parts[i] : NULL;
        while (listed < (p ? p->gpu_steps_before : split->gpu->step_count))
            split->infos[split->step_count++] = split->gpu->infos[listed++];
        for (int s = 0; p && s < p->program->step_count; s++) {
            split->infos[split->step_count] = p->program->infos[s];
            split->infos[split->step_count++].reason = reason_for(split, p, p->program->steps[s].node);
        }
    }
}

static int64_t aligned(size_t bytes) {
    return dia_round_up((int64_t)bytes, DIA_ALIGNMENT);
}

static void lay_out_workspace(dia_gpu_split *split, dia_graph *graph, const live_range *lives) {
    int64_t ports = 0, inner = 0;
    for (int i = 0; i < split->part_count; i++) {
        const part *p = &split->parts[i];
        ports = dia_max(ports, p->graph.input_count + p->graph.output_count);
        inner = dia_max(inner, aligned(p->program->workspace_bytes));
    }
    split->ports_offset = (size_t)graph->value_count * sizeof(void *);
    int64_t used = aligned(split->ports_offset + (size_t)(ports + 1) * sizeof(void *));
    for (int n = 0, end = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        for (end = (int)dia_max(end, n); end < graph->node_count && split->gpu->reasons[end];)
            end++;
        for (int i = 0; i < node->output_count; i++) {
            const dia_value *value = node->outputs[i];
            int last_read = value ? lives[value->id].last_read : 0;
            if (!value || last_read == graph->node_count ||
                !(end > n ? last_read >= end : split->gpu->is_downloaded[value->id]))
                continue;
            split->offsets[value->id] = used;
            used = dia_saturating_add(used, aligned(dia_tensor_bytes(&value->tensor)));
        }
    }
    if (dia_saturating_add(used, inner) > DIA_MAX_BYTES && graph->status == DIA_OK)
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT, "the plan needs more memory than can be addressed");
    split->part_offset = (size_t)used;
    split->workspace_bytes = (size_t)used + (size_t)inner;
}

const dia_gpu_split *dia_split_compile(dia_graph *graph, const dia_gl_target *gpu, const dia_cpu_target *cpu) {
    dia_gpu_split *split = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_gpu_split, 1));
    if (!split || !(split->gpu = dia_gl_compile(graph, gpu)))
        return NULL;
    const char **reasons = split->gpu->reasons;
    int part_count = 0;
    for (int n = 0; n < graph->node_count; n++)
        part_count += reasons[n] && !(n && reasons[n - 1]);
    split->graph = graph;
    split->inputs = gpu->inputs;
    split->gpu_bytes = split->gpu->texture_bytes + split->gpu->staging_bytes;
    split->parts = dia_graph_check(graph, DIA_NEW(&graph->arena, part, part_count));
    split->offsets = dia_graph_check(graph, DIA_NEW(&graph->arena, int64_t, graph->value_count));
    live_range *lives = find_live_ranges(graph);
    for (int first = 0, end = 0; first < graph->node_count && graph->status == DIA_OK; first = end + 1) {
        for (end = first; end < graph->node_count && reasons[end];)
            end++;
        if (end > first)
            compile_part(split, graph, *cpu, lives, first, end);
    }
    if (graph->status == DIA_OK) {
        list_steps(split, graph);
        lay_out_workspace(split, graph, lives);
    }
    if (graph->status == DIA_OK)
        return split;
    dia_split_release(split);
    return NULL;
}

void dia_split_release(const dia_gpu_split *split) {
    if (split)
        dia_gl_release(split->gpu);
}

typedef struct run {
    const dia_gpu_split *split;
    const dia_job *job;
    void **addresses; /* by value */
    int steps_done;
    double start;
} run;

/* A value that is several outputs is written to the last of them. */
static void find_addresses(const run *r) {
    const dia_graph *graph = r->split->graph;
    for (int id = 0; id < graph->value_count; id++)
        r->addresses[id] = (char *)r->job->workspace + r->split->offsets[id];
    for (int i = 0; i < graph->output_count; i++)
        r->addresses[graph->outputs[i]->id] =
            graph->outputs[i]->tensor.data ? graph->outputs[i]->tensor.data : r->job->outputs[i];
    for (int i = 0; i < graph->input_count; i++)
        r->addresses[graph->inputs[i]->id] = r->job->inputs[i];
}

static void copy_other_outputs(const run *r) {
    const dia_graph *graph = r->split->graph;
    for (int i = 0; i < graph->output_count; i++) {
        dia_tensor from = layout_of(r->split, graph->outputs[i]), to = graph->outputs[i]->tensor;
        from.data = r->addresses[graph->outputs[i]->id];
        to.data = r->job->outputs[i];
        if (from.data != to.data)
            dia_convert(&to, &from);
    }
}

static dia_status finish_step(run *r, dia_error *error) {
    const dia_job *job = r->job;
    if (job->timings)
        job->timings[r->steps_done].seconds = dia_seconds() - r->start;
    r->steps_done++;
    if (job->on_progress && !job->on_progress(job->progress_user, (size_t)r->steps_done, (size_t)r->split->step_count))
        return dia_fail(error, DIA_ERROR_CANCELLED, "cancelled after step %d of %d", r->steps_done,
                        r->split->step_count);
    r->start = job->timings ? dia_seconds() : 0;
    return DIA_OK;
}

static dia_status run_part(run *r, const part *p, dia_error *error) {
    void **ports = (void **)((char *)r->job->workspace + r->split->ports_offset),
         **outputs = ports + p->graph.input_count;
    for (int i = 0; i < p->graph.input_count; i++)
        ports[i] = r->addresses[p->graph.inputs[i]->id];
    for (int i = 0; i < p->graph.output_count; i++)
        outputs[i] = r->addresses[p->graph.outputs[i]->id];
    dia_job job = {(char *)r->job->workspace + r->split->part_offset, ports, outputs, r->job->pool};
    for (int s = 0; s < p->program->step_count; s++) {
        DIA_TRY(dia_cpu_run_part(p->program, &job, s, s + 1, error));
        DIA_TRY(finish_step(r, error));
    }
    return DIA_OK;
}

static dia_status run_steps(run *r, dia_error *error) {
    const dia_gpu_split *split = r->split;
    DIA_TRY(dia_gl_prepare(split->gpu, error));
    r->start = dia_seconds();
    for (int i = 0, next = 0; i <= split->part_count; i++) {
        const part *p = i < split->part_count ? &split->parts[i] : NULL;
        while (next < (p ? p->gpu_steps_before : split->gpu->step_count)) {
            DIA_TRY(dia_gl_run_step(split->gpu, next++, r->addresses, r->job->timings != NULL, error));
            DIA_TRY(finish_step(r, error));
        }
        if (p)
            DIA_TRY(run_part(r, p, error));
    }
    copy_other_outputs(r);
    return DIA_OK;
}

dia_status dia_split_run(const dia_gpu_split *split, const dia_job *job, dia_error *error) {
    run r = {split, job, job->workspace};
    find_addresses(&r);
    DIA_TRY(dia_gl_enter(split->gpu->device, error));
    return dia_gl_leave(split->gpu->device, run_steps(&r, error), error);
}
