#include "base/memory.h"
#include "cpu/accelerator.h"
#include "cpu/lower/lowerings.h"
#include "ops/batch_norm.h"
#include "ops/lines.h"
#include "passes/bands/bands.h"

#include <string.h>

static void contain_parts(dia_lowering *l, const dia_node *concat) {
    int axis = dia_axis_attribute(concat, 0);
    int64_t start = concat->outputs[0]->tensor.shape[axis];
    for (int i = concat->input_count - 1; i >= 0; i--) {
        dia_value_place *place = &l->places[concat->inputs[i]->id];
        start -= concat->inputs[i]->tensor.shape[axis];
        place->container = concat;
        place->start = start;
    }
}

static void place_inputs(dia_lowering *l) {
    const dia_graph *graph = l->graph;
    for (int i = 0; i < graph->input_count; i++) {
        dia_cpu_view view = dia_lower_buffer(l, (dia_cpu_address){DIA_IN_INPUT, i}, &graph->inputs[i]->tensor, NULL);
        if (l->target.inputs)
            memcpy(view.tensor.strides, l->target.inputs[i].strides, sizeof view.tensor.strides);
        /* An empty input may have no address. */
        if (!dia_tensor_count(&view.tensor))
            view.buffer->address = (dia_cpu_address){DIA_IN_WORKSPACE};
        dia_lower_alias(l, graph->inputs[i], &view);
    }
    for (int i = graph->output_count - 1; i >= 0; i--) {
        l->next_output[i] = l->places[graph->outputs[i]->id].first_output;
        l->places[graph->outputs[i]->id].first_output = i + 1;
    }
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        if (node->op == &dia_op_concat)
            contain_parts(l, node);
        if (node->op == &dia_op_pad && dia_pad_holds_input(node))
            l->places[node->inputs[0]->id].container = node;
        if (node->op == &dia_op_batch_normalization)
            l->places[node->inputs[0]->id].norm = node;
        if (node->op == &dia_op_depth_to_space && node->inputs[0]->uses == 1)
            l->places[node->inputs[0]->id].shuffle = node;
    }
}

/* Empty constants, such as Resize's unused `roi`, are only placeholders. */
static bool touches_empty_data(const dia_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const dia_tensor *input = dia_node_input(node, i);
        if (input && !dia_tensor_count(input) && !(i < 32 && node->op->shape_inputs >> i & 1))
            return node->op != &dia_op_concat;
    }
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && !dia_tensor_count(&node->outputs[i]->tensor))
            return true;
    return false;
}

/* A reference kernel, or else the step that moves the most, gets the node's arithmetic; steps that only copy say so. */
static void describe_steps(dia_lowering *l, int first, const char *name, const dia_node *node) {
    dia_step_info *main = NULL;
    bool is_main_plain = false;
    for (int i = first; i < l->step_count; i++) {
        dia_step_info *info = &l->steps[i]->info;
        const dia_step_request *request = &l->steps[i]->request;
        bool is_copy = !node || (dia_is_copy_step(request) && !(node->op->flags & DIA_ONLY_MOVES));
        info->name = name;
        info->op = is_copy ? "Copy" : node->op->name;
        info->fused = "";
        /* A step that writes nothing only checks what the device has found. */
        bool is_on_device = request->is_on_device || (l->is_on_device && !request->writes);
        info->reason = !l->target.accelerator || is_on_device ? NULL
                       : l->steps[i]->derives ? "the host only checks or prepares its indices or random seed"
                                              : "shaders lack its types, or enough bindings";
        info->backend = is_on_device                                           ? l->target.accelerator->name
                        : !l->target.kernels || dia_is_reference_step(request) ? "reference"
                                                                               : "cpu";
        const dia_tensor *written = &request->views[request->writes ? request->reads : 0].tensor;
        info->output = dia_tensor_dense(written->dtype, written->rank, written->shape, NULL);
        bool is_plain = dia_is_reference_step(request);
        if (!is_copy && !l->steps[i]->derives &&
            (!main || is_plain || (info->bytes >= main->bytes && !is_main_plain))) {
            main = info;
            is_main_plain = is_plain;
        }
    }
    if (!main)
        return;
    main->flops = dia_node_flops(node);
    main->fused = node->fusion ? node->fusion->ops : dia_bands_of(node) ? dia_bands_of(node)->ops : "";
    if (!node->outputs[0])
        return;
    const dia_value_place *place = &l->places[node->outputs[0]->id];
    main->output = *dia_node_output(place->is_shuffled ? place->shuffle : node, 0);
    if (place->is_shuffled)
        main->fused = dia_graph_check(l->graph, dia_arena_format(&l->graph->arena, "%s%s%s", main->fused,
                                                                 node->fusion ? "+" : "", place->shuffle->op->name));
}

/* Gives NULL if the accelerator has taken the node, and otherwise why not. */
static const char *try_accelerator(dia_lowering *l, const dia_node *node, bool offers_fusion) {
    int first = l->step_count;
    dia_value_place *before = dia_lower_draft(l, node->output_count, sizeof *before);
    if (!before || touches_empty_data(node))
        return "it has an empty tensor";
    for (int i = 0; i < node->output_count; i++)
        before[i] = node->outputs[i] ? l->places[node->outputs[i]->id] : before[i];
    l->is_on_device = true;
    l->is_fusion_taken = !offers_fusion;
    const char *reason = l->target.accelerator->lower(l, node);
    l->is_fusion_taken &= offers_fusion;
    if (!reason)
        return NULL;
    l->step_count = first;
    l->is_on_device = l->is_fusion_taken = false;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            l->places[node->outputs[i]->id] = before[i];
    for (int i = 0; i < dia_node_read_count(node); i++)
        if (*dia_node_read(node, i))
            l->places[(*dia_node_read(node, i))->id].copy = NULL;
    return reason;
}

static void lower_node(dia_lowering *l, const dia_node *node) {
    if (node->op == &dia_op_depth_to_space && l->places[node->inputs[0]->id].is_shuffled)
        return;
    int first = l->step_count;
    l->node = node;
    l->is_on_device = l->is_fusion_taken = false;
    const char *reason = l->target.accelerator ? try_accelerator(l, node, true) : NULL;
    /* Fused work may have been what needed too many bindings. */
    if (reason && node->fusion && !try_accelerator(l, node, false))
        reason = NULL;
    bool is_tuned = l->target.kernels || dia_is_synchronised(node);
    dia_lower_function *lower = is_tuned && !touches_empty_data(node) ? dia_find_lowering(node->op) : NULL;
    if (!l->is_on_device && (!lower || !lower(l, node)))
        dia_lower_reference(l, node);
    dia_chain chain;
    dia_cpu_view operands[DIA_MAX_OPERANDS];
    if (dia_lower_take_fusion(l, &chain, operands)) {
        operands[0] = dia_lower_input(l, node->outputs[0]);
        dia_lower_chain(l, &operands[0], &chain, operands);
    }
    if (!l->target.whole)
        describe_steps(l, first, node->name, node);
    for (int i = first; reason && i < l->step_count; i++)
        l->steps[i]->info.reason = reason;
}

static void place_part(dia_lowering *l, const dia_cpu_view *view) {
    if (view->buffer->address.home == DIA_IN_OUTPUT)
        return;
    int order[DIA_MAX_RANK];
    dia_memory_order(&view->tensor, order);
    dia_cpu_view part = dia_lower_in_whole(l, dia_lower_only_leaves(l, l->graph->outputs[0]) ? NULL : order);
    dia_lower_copy(l, &part, view);
}

/* A buffer that holds exactly an output becomes the caller's. Any other output is copied. */
static void place_output(dia_lowering *l, int index) {
    const dia_value *value = l->graph->outputs[index];
    dia_cpu_view view = dia_lower_input(l, value);
    dia_cpu_address address = {DIA_IN_OUTPUT, index};
    int64_t bytes = (int64_t)dia_tensor_bytes(&value->tensor);
    if (!bytes)
        return;
    if (l->target.whole) {
        place_part(l, &view);
        return;
    }
    if (view.buffer->address.home == DIA_IN_WORKSPACE && view.buffer->span.bytes == bytes &&
        dia_is_dense(&view.tensor, NULL)) {
        view.buffer->address = address;
        return;
    }
    int first = l->step_count;
    dia_cpu_view output = dia_lower_buffer(l, address, &value->tensor, NULL);
    dia_lower_copy(l, &output, &view);
    describe_steps(l, first, value->name, NULL);
}

static void place_and_note(dia_lowering *l, int index) {
    l->node = NULL;
    place_output(l, index);
    if (index < l->target.early_outputs)
        l->early_steps = l->step_count;
}

/* Placing an output as soon as it is made frees its buffer early. */
static void place_results(dia_lowering *l, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const dia_value *value = node->outputs[i];
        int next = value && value->producer == node ? l->places[value->id].first_output : 0;
        for (; next; next = l->next_output[next - 1])
            place_and_note(l, next - 1);
    }
}

/* Places those of the outputs [first, end) that are inputs or constants. */
static void place_given(dia_lowering *l, int first, int end) {
    for (int i = first; i < end; i++)
        if (!l->graph->outputs[i]->producer)
            place_and_note(l, i);
}

static bool in_workspace(const dia_cpu_view *view) {
    return view->buffer && view->buffer->address.home == DIA_IN_WORKSPACE;
}

static dia_cpu_buffer *host_of(dia_cpu_buffer *buffer) {
    return buffer->host ? buffer->host : buffer;
}

/* A buffer that the step reads last, and only where it writes, can hold the step's result. */
static dia_cpu_buffer *find_host(const dia_step_request *step, int position) {
    const dia_cpu_view *written = &step->views[step->reads];
    for (int i = 0; i < step->reads; i++) {
        dia_cpu_buffer *buffer = in_workspace(&step->views[i]) ? host_of(step->views[i].buffer) : NULL;
        bool fits = buffer && buffer->span.last == position && buffer->span.bytes == written->buffer->span.bytes;
        for (int k = 0; fits && k < step->reads; k++)
            fits = !step->views[k].buffer || host_of(step->views[k].buffer) != buffer ||
                   dia_same_place(&step->views[k], written);
        if (fits && buffer != written->buffer)
            return buffer;
    }
    return NULL;
}

static int64_t lay_out_buffers(dia_lowering *l) {
    for (int s = 0; s < l->step_count; s++) {
        const dia_step_request *step = &l->steps[s]->request;
        for (int i = 0; i < step->reads + step->writes; i++)
            if (in_workspace(&step->views[i]))
                step->views[i].buffer->span.last = s;
    }
    dia_span **spans = NULL;
    int count = 0;
    for (int s = 0; s < l->step_count; s++) {
        const dia_step_request *step = &l->steps[s]->request;
        for (int i = 0; i < step->reads + step->writes; i++) {
            dia_cpu_buffer *buffer = step->views[i].buffer;
            if (!in_workspace(&step->views[i]) || buffer->span.first >= 0)
                continue;
            buffer->span.first = s;
            buffer->host = step->is_in_place && i == step->reads ? find_host(step, s) : NULL;
            if (buffer->host)
                buffer->host->span.last = buffer->span.last;
            else if (!DIA_APPEND(&l->drafts, spans, count, &buffer->span))
                dia_graph_check(l->graph, NULL);
        }
    }
    return l->target.is_tight ? dia_lay_out_tightly(spans, count)
                              : dia_lay_out(spans, count, dia_lowering_threads(l) > 1);
}

static dia_cpu_address address_of(const dia_cpu_view *view) {
    if (!view->buffer || view->buffer->address.home == DIA_IN_CONSTANT)
        return (dia_cpu_address){DIA_IN_CONSTANT, .constant = (void *)dia_view_constant(view)};
    dia_cpu_address address = view->buffer->address;
    address.offset = view->offset * (int64_t)dia_dtype_size(view->tensor.dtype);
    if (address.home == DIA_IN_WORKSPACE)
        address.offset += host_of(view->buffer)->span.offset;
    return address;
}

static void size_workspace(dia_lowering *l, dia_cpu_program *program, int64_t value_bytes) {
    int64_t table = 0, shared = 0, alone = 0;
    for (int s = 0; s < l->step_count; s++) {
        const dia_step_request *step = &l->steps[s]->request;
        int64_t scratch = dia_round_up(dia_min(step->scratch, DIA_MAX_BYTES), DIA_ALIGNMENT);
        table = dia_max(table, dia_round_up((step->reads + step->writes) * (int64_t)sizeof(void *), DIA_ALIGNMENT));
        shared = dia_max(shared, step->tasks > 1 ? scratch : 0);
        alone = dia_max(alone, scratch);
    }
    int64_t total = value_bytes + dia_max(table + alone, (table + shared) * dia_lowering_threads(l));
    if (total > DIA_MAX_BYTES && l->graph->status == DIA_OK)
        l->graph->status =
            dia_fail(&l->graph->error, DIA_ERROR_LIMIT, "the plan needs more memory than can be addressed");
    program->value_bytes = (size_t)value_bytes;
    program->thread_bytes = (size_t)(table + shared);
    program->table_bytes = (size_t)table;
    program->workspace_bytes = (size_t)total;
}

static const dia_cpu_program *finish(dia_lowering *l) {
    dia_cpu_program *program = dia_lower_alloc(l, 1, sizeof *program);
    dia_cpu_step *steps = dia_lower_alloc(l, l->step_count, sizeof *steps);
    dia_step_info *infos = dia_lower_alloc(l, l->step_count, sizeof *infos);
    if (!program || !steps || !infos)
        return NULL;
    *program = (dia_cpu_program){steps, infos, l->step_count, l->target.kernels, l->early_steps};
    size_workspace(l, program, lay_out_buffers(l));
    for (int s = 0; s < l->step_count; s++) {
        const dia_step_request *request = &l->steps[s]->request;
        int count = request->reads + request->writes;
        dia_cpu_address *addresses = dia_lower_alloc(l, count, sizeof *addresses);
        for (int i = 0; addresses && i < count; i++)
            addresses[i] = address_of(&request->views[i]);
        steps[s] = (dia_cpu_step){request->run, request->params, addresses, count, request->tasks, l->steps[s]->node};
        infos[s] = l->steps[s]->info;
    }
    return l->graph->status == DIA_OK ? program : NULL;
}

const dia_cpu_program *dia_cpu_compile(dia_graph *graph, const dia_cpu_target *target) {
    dia_lowering l = {graph, *target, dia_arena_make(&graph->arena.allocator)};
    l.nowhere.address.home = DIA_IN_WORKSPACE;
    l.places = dia_graph_check(graph, DIA_NEW(&l.drafts, dia_value_place, graph->value_count));
    l.next_output = dia_graph_check(graph, DIA_NEW(&l.drafts, int, graph->output_count));
    const dia_cpu_program *program = NULL;
    if (l.places && l.next_output) {
        place_inputs(&l);
        place_given(&l, 0, target->early_outputs);
        for (int n = 0; n < graph->node_count && graph->status == DIA_OK; n++) {
            lower_node(&l, graph->nodes[n]);
            place_results(&l, graph->nodes[n]);
        }
        place_given(&l, target->early_outputs, graph->output_count);
        if (target->accelerator && graph->status == DIA_OK)
            target->accelerator->place(&l);
        program = finish(&l);
    }
    dia_arena_clear(&l.drafts);
    return program;
}
