/* Each buffer may lie in both memories, and is moved whole to the side that next uses it. One that begins with an
 * upload has its slot from the last wait on, so that the work that is queued need not be submitted first. */

#include "gpu/program.h"

#include <string.h>

enum { HOST, DEVICE };

typedef struct twin {
    dia_gpu_place *place;
    dia_span span; /* on the device */
    bool is_valid[2], is_output;
    int last_write; /* among the steps as they were lowered */
    int arrival;    /* the waits that there had been when it was last downloaded, plus 1 */
} twin;

typedef struct placer {
    dia_lowering *l;
    dia_gpu_lowering *gpu;
    twin **slotted; /* in the order of their first use */
    int slotted_count, waits;
    int waited; /* the steps up to the last wait */
    int64_t uniform_bytes;
} placer;

static bool is_resident(const dia_lowering *lowering, dia_cpu_address address) {
    const bool *marks = dia_gpu_lowering_of(lowering)->is_resident;
    int port = address.index + (address.home == DIA_IN_OUTPUT ? lowering->graph->input_count : 0);
    return marks && (address.home == DIA_IN_INPUT || address.home == DIA_IN_OUTPUT) && marks[port];
}

bool dia_gpu_is_on_host(const dia_lowering *lowering, const dia_cpu_view *view) {
    dia_cpu_address address = view->buffer->address;
    if (address.home == DIA_IN_CONSTANT || address.home == DIA_IN_INPUT)
        return !is_resident(lowering, address);
    for (int s = lowering->step_count - 1; s >= 0; s--) {
        const dia_step_request *step = &lowering->steps[s]->request;
        for (int i = step->reads; i < step->reads + step->writes; i++)
            if (step->views[i].buffer == view->buffer)
                return !step->is_on_device;
    }
    return true;
}

/* What is resident lies in the workspace as far as the CPU's steps are concerned. */
static twin *twin_of(placer *p, dia_cpu_buffer *buffer) {
    if (buffer->twin)
        return buffer->twin;
    twin *t = buffer->twin = dia_lower_draft(p->l, 1, sizeof *t);
    if (!t || !(t->place = dia_lower_alloc(p->l, 1, sizeof *t->place)))
        return NULL;
    dia_cpu_address address = buffer->address;
    bool is_constant = address.home == DIA_IN_CONSTANT, stays = is_resident(p->l, address);
    *t->place = (dia_gpu_place){is_constant || stays ? address.home : DIA_IN_WORKSPACE, address.index,
                                buffer->span.bytes, is_constant ? address.constant : NULL};
    t->span = (dia_span){buffer->span.bytes, -1, -1};
    t->is_valid[HOST] = is_constant || (address.home == DIA_IN_INPUT && !stays);
    t->is_valid[DEVICE] = is_constant || (address.home == DIA_IN_INPUT && stays);
    t->is_output = address.home == DIA_IN_OUTPUT;
    if (stays)
        buffer->address.home = DIA_IN_WORKSPACE;
    return t;
}

static void use_on_device(placer *p, const dia_cpu_buffer *buffer, int since) {
    twin *t = buffer->twin;
    t->span.last = p->l->step_count;
    if (t->span.first >= 0)
        return;
    t->span.first = since;
    if (t->place->home == DIA_IN_CONSTANT) {
        t->place->next_constant = p->gpu->program->constants;
        p->gpu->program->constants = t->place;
    }
    if (t->place->home == DIA_IN_WORKSPACE && !DIA_APPEND(&p->l->drafts, p->slotted, p->slotted_count, t))
        dia_graph_check(p->l->graph, NULL);
}

static void add_transfer(placer *p, const dia_draft_step *cause, dia_step_request request) {
    dia_lowering *l = p->l;
    l->node = cause->node;
    request.tasks = 1;
    dia_lower_step(l, &request);
    if (l->graph->status != DIA_OK)
        return;
    dia_step_info *info = &l->steps[l->step_count - 1]->info;
    *info = (dia_step_info){
        cause->info.name,     "Copy",         "",
        p->gpu->base.name,    request.kernel, request.views ? request.views->tensor : (dia_tensor){.dtype = DIA_U8},
        .bytes = info->bytes, .tasks = 1};
}

static void move(placer *p, const dia_draft_step *cause, dia_cpu_buffer *buffer, int side) {
    twin *t = buffer->twin;
    if (t->is_valid[side] || !t->is_valid[!side] || !t->place->bytes)
        return;
    dia_cpu_view whole = {dia_tensor_dense(DIA_U8, 1, &t->place->bytes, NULL), buffer};
    use_on_device(p, buffer, p->waited);
    add_transfer(p, cause,
                 (dia_step_request){side == DEVICE ? "upload" : "download",
                                    side == DEVICE ? dia_gpu_run_upload : dia_gpu_run_download, &t->place,
                                    sizeof(dia_gpu_place *), &whole, side == DEVICE, side == HOST});
    t->is_valid[side] = true;
    t->arrival = side == HOST ? p->waits + 1 : 0;
}

static void bind_shader(placer *p, const dia_step_request *request) {
    dia_gpu_shader_step *shader = *(dia_gpu_shader_step *const *)request->params;
    for (int i = 0; i < shader->binding_count; i++)
        shader->bindings[i].place = ((const twin *)request->views[shader->bindings[i].view].buffer->twin)->place;
    shader->uniform_offset = (uint32_t)p->uniform_bytes;
    shader->uniform_step =
        (uint32_t)dia_round_up(shader->uniform_count * (int64_t)sizeof(int32_t), DIA_GPU_UNIFORM_ALIGNMENT);
    p->uniform_bytes += shader->uniform_step * dia_ceil_div(shader->workgroups, shader->workgroups_per_dispatch);
    shader->next = p->gpu->program->shaders;
    p->gpu->program->shaders = shader;
}

/* A step may write only a part of a buffer, so that too must be where the step is. */
static void bring_buffers(placer *p, const dia_draft_step *step, int side) {
    const dia_step_request *request = &step->request;
    bool must_wait = false;
    for (int i = 0; i < request->reads + request->writes; i++)
        if (request->views[i].buffer) {
            move(p, step, request->views[i].buffer, side);
            must_wait |= side == HOST && ((const twin *)request->views[i].buffer->twin)->arrival > p->waits;
        }
    if (!must_wait)
        return;
    add_transfer(p, step, (dia_step_request){"wait", dia_gpu_run_wait});
    p->waits++;
    p->waited = p->l->step_count;
}

static void add_step(placer *p, dia_draft_step *step, int position) {
    dia_step_request *request = &step->request;
    const dia_cpu_view *views = request->views;
    int side = request->is_on_device ? DEVICE : HOST, reads = request->reads, count = reads + request->writes;
    bring_buffers(p, step, side);
    for (int i = 0; side == DEVICE && i < count && views[i].buffer; i++) {
        use_on_device(p, views[i].buffer, p->l->step_count);
        if (request->run == dia_gpu_run_inheritance)
            ((const dia_gpu_place **)request->params)[i] = ((const twin *)views[i].buffer->twin)->place;
    }
    if (request->run == dia_gpu_run_shader)
        bind_shader(p, request);
    if (side == DEVICE)
        request->reads = request->writes = 0;
    if (!DIA_APPEND(&p->l->drafts, p->l->steps, p->l->step_count, step))
        dia_graph_check(p->l->graph, NULL);
    for (int i = reads; i < count; i++) {
        twin *t = views[i].buffer ? views[i].buffer->twin : NULL;
        if (!t)
            continue;
        t->is_valid[side] = true;
        t->is_valid[!side] = false;
        if (t->is_output && t->last_write == position)
            move(p, step, views[i].buffer, t->place->home == DIA_IN_OUTPUT ? DEVICE : HOST);
        if (t->place->home == DIA_IN_OUTPUT)
            p->gpu->program->resident_steps[t->place->index] = p->l->step_count;
    }
}

static void assign_slots(placer *p) {
    dia_gpu_program *program = p->gpu->program;
    dia_span **spans = dia_lower_draft(p->l, p->slotted_count, sizeof(dia_span *));
    dia_slot_size *slots = dia_lower_draft(p->l, p->slotted_count, sizeof *slots);
    if (!spans || !slots || !(program->slot_bytes = dia_lower_alloc(p->l, p->slotted_count, sizeof(int64_t))))
        return;
    for (int i = 0; i < p->slotted_count; i++)
        spans[i] = &p->slotted[i]->span;
    program->slot_count = dia_assign_slots(spans, p->slotted_count, slots);
    for (int i = 0; i < p->slotted_count; i++)
        p->slotted[i]->place->index = (int)spans[i]->offset;
    for (int i = 0; i < program->slot_count; i++)
        program->slot_bytes[i] = slots[i].bytes;
}

static void fill_uniforms(placer *p) {
    dia_gpu_program *program = p->gpu->program;
    dia_graph *graph = p->l->graph;
    program->uniform_buffer.bytes = p->uniform_bytes + DIA_GPU_UNIFORM_BYTES;
    if (program->uniform_buffer.bytes > p->gpu->abilities.page_bytes && graph->status == DIA_OK)
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT, "the plan has too many dispatches for the GPU");
    if (graph->status != DIA_OK || !(program->uniforms = dia_lower_alloc(p->l, program->uniform_buffer.bytes, 1)))
        return;
    for (const dia_gpu_shader_step *shader = program->shaders; shader; shader = shader->next) {
        int32_t *record = program->uniforms + shader->uniform_offset / sizeof(int32_t);
        for (int64_t first = 0; first < shader->workgroups; first += shader->workgroups_per_dispatch) {
            memcpy(record, shader->uniforms, (size_t)shader->uniform_count * sizeof(int32_t));
            record[0] = (int32_t)first;
            record += shader->uniform_step / sizeof(int32_t);
        }
    }
}

void dia_gpu_place_buffers(dia_lowering *lowering) {
    placer p = {lowering, dia_gpu_lowering_of(lowering)};
    dia_draft_step **steps = lowering->steps;
    int count = lowering->step_count, early_steps = lowering->early_steps;
    p.gpu->program->resident_steps = dia_lower_alloc(lowering, lowering->graph->output_count, sizeof(int));
    for (int s = 0; s < count && lowering->graph->status == DIA_OK; s++)
        for (int i = 0; i < steps[s]->request.reads + steps[s]->request.writes; i++) {
            twin *t = steps[s]->request.views[i].buffer ? twin_of(&p, steps[s]->request.views[i].buffer) : NULL;
            if (t && i >= steps[s]->request.reads)
                t->last_write = s;
        }
    lowering->step_count = 0;
    for (int s = 0; s < count && lowering->graph->status == DIA_OK; s++) {
        dia_cpu_buffer *checked = steps[s]->is_late ? steps[s]->request.views->buffer : NULL;
        if (checked)
            move(&p, steps[s], checked, HOST);
        else
            add_step(&p, steps[s], s);
        lowering->early_steps = s < early_steps ? lowering->step_count : lowering->early_steps;
    }
    for (int s = 0; s < count && lowering->graph->status == DIA_OK; s++)
        if (steps[s]->is_late)
            add_step(&p, steps[s], s);
    assign_slots(&p);
    fill_uniforms(&p);
}
