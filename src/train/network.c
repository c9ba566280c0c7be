/* The model's graph as it runs in training. */

#include "train/network.h"

#include "ops/ops.h"
#include "ops/random.h"
#include "passes/dependence.h"
#include "runtime/roles.h"
#include "tensor/element.h"
#include "train/fake_quantise.h"
#include "train/lora.h"
#include "train/unroll.h"

static dia_value *cast(dia_graph *graph, dia_value *value, dia_dtype dtype) {
    if (!value || value->tensor.dtype == dtype)
        return value;
    return DIA_EMIT(graph, &dia_op_cast, value->name, DIA_ATTRIBUTES(DIA_INT("to", dtype)), value);
}

int dia_add_early_output(dia_network_builder *b, dia_value *value) {
    dia_graph_output(b->graph, value);
    return b->graph->output_count - 1;
}

static void add_variables(dia_network_builder *b) {
    for (int i = 0; i < b->trainer->variable_count && b->graph->status == DIA_OK; i++) {
        b->plan->variables[i] = (dia_variable_ports){DIA_NO_PORT, DIA_NO_PORT, DIA_NO_PORT};
        const dia_value *original = b->copier.source->variables[i];
        if (dia_leader_of(b->trainer, i) != i)
            b->copier.copies[original->id] =
                dia_copy_of(&b->copier, b->copier.source->variables[dia_leader_of(b->trainer, i)]);
        if (!b->trainer->variables[i].is_live)
            continue;
        dia_tensor floats = dia_floats_like(b->trainer, i, NULL);
        b->plan->variables[i].values = b->graph->input_count;
        dia_value *input = dia_graph_input(b->graph, original->name, &floats);
        dia_dtype dtype = original->tensor.dtype;
        b->copier.copies[original->id] = dia_is_half(dtype) ? input : cast(b->graph, input, dtype);
        b->levels[original->id] = dia_is_float(dtype) ? NULL : input;
    }
}

dia_value *dia_key_of(dia_network_builder *b) {
    dia_graph *graph = b->graph;
    if (b->plan->key == DIA_NO_PORT) {
        b->plan->key = graph->input_count;
        dia_graph_input(graph, "key", &(dia_tensor){NULL, DIA_I64, 1, {3}});
    }
    dia_value *key = graph->status == DIA_OK ? graph->inputs[b->plan->key] : NULL;
    return b->first_sample ? DIA_EMIT(graph, &dia_op_add, "key", NULL, key,
                                      dia_graph_ints(graph, (int64_t[]){0, 0, b->first_sample}, 3))
                           : key;
}

/* A float that decides a shape is a constant only there, so that its other uses still have a gradient. */
static void add_decisions(dia_network_builder *b) {
    dia_graph *graph = b->graph;
    const dia_graph *source = b->copier.source;
    const dia_decisions *decisions = &b->trainer->decisions;
    const dia_tensor *known = b->plan->request.inputs + source->input_count;
    dia_value **table = b->copier.decisions =
        dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count));
    for (int i = 0; table && i < decisions->count && known[i].dtype; i++)
        table[decisions->values[i]->id] = dia_graph_borrow(graph, decisions->values[i]->name, &known[i]);
    for (int i = 0; table && i < source->input_count; i++) {
        dia_value **copy = &b->copier.copies[source->inputs[i]->id];
        if ((*copy)->tensor.data && dia_is_float((*copy)->tensor.dtype) && (*copy)->tensor.rank <= 1) {
            table[source->inputs[i]->id] = *copy;
            *copy = graph->inputs[i];
        }
    }
}

/* The twin needs only the shapes of what changes. */
static void fill_twin(dia_network_builder *b, const dia_tensor *inputs) {
    const dia_graph *source = b->copier.source;
    dia_graph *graph = b->twin.graph;
    dia_body whole = dia_graph_body(source);
    b->twin.variables = b->copier.variables;
    b->twin.decisions = b->copier.decisions;
    dia_specialise_inputs(&b->twin, &whole, inputs);
    for (int i = 0; graph->status == DIA_OK && i < source->variable_count; i++) {
        const dia_tensor *stored = &source->variables[i]->tensor;
        dia_tensor type = dia_tensor_dense(stored->dtype, stored->rank, stored->shape, NULL);
        if (!b->copier.variables[i])
            b->twin.copies[source->variables[i]->id] = dia_graph_input(graph, source->variables[i]->name, &type);
    }
    if (graph->status == DIA_OK && source->key)
        b->twin.copies[source->key->id] = dia_graph_input(graph, "key", &(dia_tensor){NULL, DIA_I64, 1, {3}});
}

/* The first input with a fixed batch size that differs from the given one says what the file was made for. */
static void start_twin(dia_network_builder *b) {
    const dia_model *model = b->trainer->model;
    const dia_tensor *given = b->plan->request.inputs;
    int count = b->copier.source->input_count;
    dia_tensor *inputs =
        dia_graph_check(b->graph, dia_arena_copy(&b->graph->arena, given, (size_t)count, sizeof *given));
    for (int i = 0; inputs && i < count; i++) {
        const dia_tensor_info *info = &model->inputs[i];
        if (dia_is_half(info->dtype) && !given[i].data)
            inputs[i].dtype = info->dtype;
        if (given[i].data || info->rank < 1 || info->shape[0] < 1 || info->shape[0] == given[i].shape[0])
            continue;
        inputs[i].shape[0] = info->shape[0];
        if (!b->old_size) {
            b->old_size = info->shape[0];
            b->new_size = given[i].shape[0];
        }
    }
    dia_graph *graph = b->old_size ? dia_graph_check(b->graph, dia_graph_new(model->options.allocator, NULL)) : NULL;
    if (graph) {
        b->twin = dia_specialiser_make(graph, b->copier.source, NULL);
        fill_twin(b, inputs);
    }
}

/* A decision may lie inside a branch. */
static bool is_needed(const dia_network_builder *b, const dia_node *node) {
    for (int k = 0; b->is_needed && k < node->body_count; k++)
        for (int n = 0; n < node->bodies[k].node_count; n++)
            if (is_needed(b, node->bodies[k].nodes[n]))
                return true;
    return !b->is_needed || dia_is_needed(node, b->is_needed);
}

static void find_needed(dia_network_builder *b) {
    const dia_model *model = b->trainer->model;
    const dia_request *request = &b->plan->request;
    if (request->first_decision == request->end_decision ||
        !(b->is_needed = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, bool, b->copier.source->value_count))))
        return;
    for (int i = request->first_decision; i < request->end_decision; i++)
        b->is_needed[b->trainer->decisions.values[i]->id] = true;
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        for (int k = 0; k < node->body_count && dia_is_needed(node, b->is_needed); k++)
            for (int i = 0; i < node->bodies[k].output_count; i++)
                b->is_needed[node->bodies[k].outputs[i]->id] = true;
        for (int i = is_needed(b, node) ? node->input_count - 1 : -1; i >= 0; i--)
            if (node->inputs[i])
                b->is_needed[node->inputs[i]->id] = true;
    }
}

static void skip_node(dia_network_builder *b, const dia_node *original) {
    for (int k = 0; k < original->body_count; k++)
        for (int n = 0; n < original->bodies[k].node_count; n++)
            skip_node(b, original->bodies[k].nodes[n]);
    if (original->op == &dia_op_batch_normalization)
        b->plan->norms[b->next_norm++] = (dia_norm_ports){DIA_NO_PORT, DIA_NO_PORT};
    b->position++;
}

/* The twin may have taken the other branch, so it says nothing of these nodes. */
static void add_branch(dia_network_builder *b, const dia_node *original, const dia_node *pattern) {
    const dia_body *taken = dia_taken_branch(&b->copier, original, pattern);
    for (const dia_body *body = original->bodies; body < original->bodies + original->body_count; body++)
        for (int n = 0; n < body->node_count && b->graph->status == DIA_OK; n++)
            if (body == taken && is_needed(b, body->nodes[n]))
                dia_add_network_node(b, body->nodes[n], false);
            else
                skip_node(b, body->nodes[n]);
    dia_leave_branch(&b->copier, original, taken);
}

/* Each turn draws anew. The running statistics of a BatchNorm follow the last turn. */
static void add_loop(dia_network_builder *b, const dia_node *original) {
    const dia_body *body = original->bodies;
    int first_norm = b->next_norm, position = b->position;
    uint64_t outer = b->turn;
    for (int n = 0; n < body->node_count; n++)
        skip_node(b, body->nodes[n]);
    for (dia_unrolled_loop loop = {&b->copier, original, b->trainer->model->options.max_nodes}; dia_next_turn(&loop);) {
        b->next_norm = first_norm;
        b->position = position;
        b->turn = dia_random_bits(dia_random_seed(outer), (uint64_t)loop.turns) | 1;
        for (int n = 0; n < body->node_count && b->graph->status == DIA_OK; n++)
            dia_add_network_node(b, body->nodes[n], false);
    }
    b->turn = outer;
}

static dia_node *add_copy(dia_network_builder *b, const dia_node *original, dia_node *pattern) {
    if (pattern->op == &dia_op_if)
        add_branch(b, original, pattern);
    else if (pattern->op == &dia_op_loop)
        add_loop(b, original);
    else if (dia_is_interpreted(pattern))
        dia_unroll_container(&b->copier, original, b->trainer->model->options.max_nodes);
    if (dia_has_trait(pattern, DIA_IS_INTERPRETED))
        return NULL;
    for (int i = 0; i < pattern->input_count; i++)
        dia_expect_tensor(b->graph, pattern->inputs[i]);
    if (b->turn && dia_has_trait(pattern, DIA_IS_RANDOM))
        dia_pattern_set(b->graph, pattern,
                        (dia_attribute)DIA_INT("stream", dia_int_attribute(pattern, "stream", 0) ^ (int64_t)b->turn));
    if (b->graph->status != DIA_OK)
        return NULL;
    if (pattern->op == &dia_op_batch_normalization)
        return dia_add_norm(b, original, pattern);
    dia_node *node = dia_add_copy(&b->copier, original, pattern);
    if (b->turn)
        dia_fold_in_turn(b->graph, node);
    return node;
}

void dia_add_network_node(dia_network_builder *b, const dia_node *original, bool has_twin) {
    dia_graph *graph = b->graph;
    dia_node pattern;
    if (!dia_wide_pattern_of(&b->copier, original, &pattern))
        return;
    const dia_node *twin = has_twin ? dia_specialise_node(&b->twin, original) : NULL;
    if (twin)
        dia_fit_to_batch(graph, twin, &pattern, b->old_size, b->new_size);
    else if (has_twin)
        graph->status = dia_graph_status(b->twin.graph, &graph->error);
    if (pattern.op == &dia_op_dropout)
        dia_set_dropout_mode(b, &pattern);
    const dia_node *node = add_copy(b, original, &pattern);
    if (node && twin && graph->status == DIA_OK)
        dia_check_batch_kept(graph, twin, node, b->old_size);
    if (node && graph->status == DIA_OK)
        dia_follow_levels(&b->copier, b->levels, original, node);
    b->position++;
}

static void add_loss(dia_network_builder *b, int index, dia_value *output, dia_tensor target) {
    dia_graph *graph = b->graph;
    const dia_request *request = &b->plan->request;
    const dia_loss_options *loss = &b->trainer->loss;
    const char *name = b->trainer->model->outputs[index].name;
    if (output->tensor.dtype != DIA_F32) {
        graph->status = dia_fail(&graph->error, DIA_ERROR_TYPE, "output \"%s\" has type %s, and a loss needs floats",
                                 name, dia_dtype_name(output->tensor.dtype));
        return;
    }
    if (request->is_idle && target.rank && output->tensor.rank)
        target.shape[0] = output->tensor.shape[0];
    dia_loss_site site = {dia_sample_count(b->trainer, request->inputs), request->gradients != 0, b->plan->weight_cache,
                          dia_loss_draws(loss) ? dia_key_of(b) : NULL};
    dia_output_ports *ports = &b->plan->outputs[index];
    ports->target = graph->input_count;
    dia_value *values = dia_add_loss(graph, loss, output, dia_graph_input(graph, name, &target), &site);
    if (!values) {
        dia_error_prefix(&graph->error, "output \"%.200s\"", name);
        return;
    }
    ports->loss = dia_add_early_output(b, values);
    ports->head = site.head;
    ports->classes = site.classes;
    b->loss = b->loss ? DIA_EMIT(graph, &dia_op_add, DIA_LOSS_NAME, NULL, b->loss, values) : values;
}

static void add_results(dia_network_builder *b, int index) {
    const dia_request *request = &b->plan->request;
    dia_output_ports *ports = &b->plan->outputs[index];
    *ports = (dia_output_ports){DIA_NO_PORT, DIA_NO_PORT, DIA_NO_PORT, DIA_NO_PORT};
    if (b->is_needed)
        return;
    dia_value *output = dia_expect_tensor(b->graph, dia_wide_copy_of(&b->copier, b->copier.source->outputs[index]));
    if (output && dia_is_float(output->tensor.dtype))
        output = dia_as_floats(b->graph, output);
    if (request->purpose == DIA_FOR_TAPE || request->purpose == DIA_FOR_EVALUATION)
        ports->result = dia_add_early_output(b, output);
    const dia_tensor *target = &request->inputs[dia_first_target(b->trainer) + index];
    if (output && target->dtype)
        add_loss(b, index, output, *target);
}

static void add_network(dia_network_builder *b) {
    dia_graph *graph = b->graph;
    const dia_graph *source = b->copier.source;
    int count = 0;
    dia_network_builder *groups = b->plan->request.is_grouped ? dia_start_groups(b, &count) : NULL;
    if (!groups)
        start_twin(b);
    for (int n = 0; n < source->node_count && graph->status == DIA_OK; n++)
        if (!is_needed(b, source->nodes[n]))
            skip_node(groups ? groups : b, source->nodes[n]);
        else if (groups)
            dia_add_to_groups(groups, count, source->nodes[n]);
        else
            dia_add_network_node(b, source->nodes[n], b->twin.graph != NULL);
    if (groups && b->is_needed)
        b->copier = groups->copier;
    else if (groups)
        dia_join_outputs(b, groups, count);
    b->plan->has_network =
        graph->status == DIA_OK || graph->status == DIA_ERROR_LIMIT || graph->status == DIA_ERROR_MEMORY;
}

void dia_build_forward(const dia_trainer *trainer, const dia_planner *planner, dia_train_plan *plan) {
    const dia_graph *source = trainer->model->graph;
    dia_graph *graph = plan->graph;
    dia_network_builder b = {trainer, plan, graph, dia_specialiser_make(graph, source, plan->weight_cache)};
    dia_body whole = dia_graph_body(source);
    b.copier.variables = planner->variables;
    b.levels = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count));
    dia_specialise_inputs(&b.copier, &whole, plan->request.inputs);
    add_variables(&b);
    dia_value **adapted = dia_add_adapters(trainer, &b.copier);
    if (graph->status == DIA_OK && source->key && source->key->uses)
        b.copier.copies[source->key->id] = dia_key_of(&b);
    add_decisions(&b);
    find_needed(&b);
    add_network(&b);
    for (int i = 0; i < source->output_count && graph->status == DIA_OK; i++)
        add_results(&b, i);
    if (b.loss && graph->status == DIA_OK)
        plan->loss = graph->outputs[graph->output_count - 1] == b.loss ? graph->output_count - 1
                                                                       : dia_add_early_output(&b, b.loss);
    for (int i = plan->request.first_decision; i < plan->request.end_decision && graph->status == DIA_OK; i++) {
        dia_value *found = b.copier.copies[trainer->decisions.values[i]->id]; /* none in a branch that is not taken */
        dia_graph_output(graph, found ? dia_expect_tensor(graph, found) : dia_graph_scalar(graph, DIA_BOOL, 0));
    }
    dia_graph_free(b.twin.graph);
    dia_factor_products(trainer, graph, adapted);
    dia_graph_tidy(graph);
}
