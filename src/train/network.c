/* The model's graph as it runs in training. */

#include "ops/batch_norm.h"
#include "ops/dropout.h"
#include "ops/ops.h"
#include "passes/specialise.h"
#include "runtime/roles.h"
#include "tensor/element.h"
#include "train/levels.h"
#include "train/lora.h"
#include "train/plan.h"
#include "train/samples.h"
#include "train/unroll.h"

typedef struct builder {
    const dia_trainer *trainer;
    dia_train_plan *plan;
    dia_graph *graph;
    dia_specialiser copier, twin; /* the twin has a graph only if the file was made for another batch size */
    int64_t old_size, new_size;
    int next_norm, position; /* among the trainer's norms, and the model's nodes */
    uint64_t dropouts, turn; /* the second tells apart the turns of loops, and is 0 outside them */
    dia_value **levels;      /* see train/levels.h */
    dia_value *loss;         /* of the outputs so far */
    bool *is_needed;         /* by id, if the plan gives decisions; otherwise NULL */
    int64_t first_sample;    /* of the group whose copy of the network this builds */
} builder;

static dia_value *cast(dia_graph *graph, dia_value *value, dia_dtype dtype) {
    if (!value || value->tensor.dtype == dtype)
        return value;
    return DIA_EMIT(graph, &dia_op_cast, value->name, DIA_ATTRIBUTES(DIA_INT("to", dtype)), value);
}

static int add_output(builder *b, dia_value *value) {
    dia_graph_output(b->graph, value);
    return b->graph->output_count - 1;
}

static void add_variables(builder *b) {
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

static dia_value *key_of(builder *b) {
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
static void add_decisions(builder *b) {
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
static void fill_twin(builder *b, const dia_tensor *inputs) {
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
static void start_twin(builder *b) {
    const dia_model *model = b->trainer->model;
    const dia_tensor *given = b->plan->request.inputs;
    int count = b->copier.source->input_count;
    dia_tensor *inputs =
        dia_graph_check(b->graph, dia_arena_copy(&b->graph->arena, given, (size_t)count, sizeof *given));
    for (int i = 0; inputs && i < count; i++) {
        const dia_tensor_info *info = &model->file.inputs[i];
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

/* Stored statistics that nothing reads are left out, so that a tape does not hold on to them. */
static void set_norm_mode(const builder *b, dia_node *pattern, bool uses_batch) {
    dia_graph *graph = b->graph;
    /* One rank looks for a NaN alone. */
    bool meets = uses_batch && b->trainer->ranks && !b->trainer->local_statistics && !b->plan->request.is_probed;
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("synchronised", meets));
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("training_mode", uses_batch));
    while (pattern->output_count > 1 &&
           !(pattern->outputs[pattern->output_count - 1] && pattern->outputs[pattern->output_count - 1]->uses))
        pattern->output_count--;
    for (int i = DIA_BN_MEAN; uses_batch && pattern->output_count == 1 && i <= DIA_BN_VAR; i++) {
        const dia_tensor *stored = &pattern->inputs[i]->tensor;
        dia_tensor zeros = dia_zeros_like(stored);
        const char *name = pattern->inputs[i]->name;
        if ((pattern->inputs[i] = dia_graph_constant(graph, stored->dtype, &zeros)))
            pattern->inputs[i]->name = name;
    }
}

/* One value has no variance, and normalising it with itself would wipe out the signal. A rank that has one value of
 * several still measures it, for the statistics of the whole batch. The layers of a module keep their own rule, and
 * so do the steps of a run that began with a checkpoint of version 1. */
static unsigned switches_for_batch(const builder *b, const dia_node *pattern, unsigned switches) {
    const dia_trainer *trainer = b->trainer;
    const dia_tensor *x = dia_node_input(pattern, DIA_BN_X), *mean = dia_node_input(pattern, DIA_BN_MEAN);
    bool keeps_rule =
        trainer->model->shared || (trainer->version == 1 && b->plan->request.purpose != DIA_FOR_OBSERVATION);
    if (keeps_rule || !x || !mean || dia_tensor_count(x) != dia_tensor_count(mean))
        return switches;
    if (!trainer->ranks || b->plan->request.is_whole_batch)
        return 0;
    return trainer->local_statistics ? switches & DIA_SWITCH_UPDATE : switches;
}

static dia_node *add_norm(builder *b, const dia_node *original, dia_node *pattern) {
    dia_graph *graph = b->graph;
    dia_purpose purpose = b->plan->request.purpose;
    unsigned switches = purpose == DIA_FOR_EVALUATION || b->plan->request.is_part
                            ? 0
                            : switches_for_batch(b, pattern, b->trainer->norms[b->next_norm].switches);
    dia_norm_ports *ports = &b->plan->norms[b->next_norm++];
    *ports = (dia_norm_ports){DIA_NO_PORT, DIA_NO_PORT};
    set_norm_mode(b, pattern, switches & DIA_SWITCH_USE_BATCH);
    dia_node *node = dia_add_copy(&b->copier, original, pattern), *measured = node;
    if (!node || b->is_needed || !(switches & DIA_SWITCH_UPDATE) || !node->outputs[0] || node->outputs[0]->tensor.data)
        return node;
    if (!(switches & DIA_SWITCH_USE_BATCH)) {
        set_norm_mode(b, pattern, true);
        if (b->trainer->ranks) /* a shard may be one value, and the correction is for the whole batch */
            dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("unbiased", 0));
        if (!(measured = dia_graph_add(graph, pattern)))
            return NULL;
    }
    dia_batch_norm_form form = dia_batch_norm_form_of(measured);
    ports->count = (double)form.batch * (double)form.plane;
    ports->mean = add_output(b, dia_graph_need_output(graph, measured, DIA_BN_BATCH_MEAN));
    ports->variance = add_output(b, dia_graph_need_output(graph, measured, DIA_BN_BATCH_VAR));
    return node;
}

/* Each node draws from a stream of its own, also where the file gives them all one seed. */
static void set_dropout_mode(builder *b, dia_node *pattern) {
    dia_graph *graph = b->graph;
    dia_purpose purpose = b->plan->request.purpose;
    /* The node of a Dropout layer has no mode, so that sessions infer. It asks to train by an attribute. */
    dia_value *mode_value = dia_node_input(pattern, DIA_DROPOUT_MODE) ? pattern->inputs[DIA_DROPOUT_MODE]
                            : dia_int_attribute(pattern, "trains", 0) ? dia_graph_scalar(graph, DIA_BOOL, 1)
                                                                      : NULL;
    const dia_tensor *mode = mode_value ? &mode_value->tensor : NULL;
    if (purpose == DIA_FOR_EVALUATION || purpose == DIA_FOR_OBSERVATION || b->trainer->skips_dropout || !mode ||
        (mode->data && dia_tensor_count(mode) == 1 && !dia_get_int(mode, 0))) {
        pattern->input_count = (int)dia_min(pattern->input_count, DIA_DROPOUT_MODE);
        return;
    }
    dia_value **inputs = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, DIA_DROPOUT_INPUTS));
    if (!inputs)
        return;
    for (int i = 0; i < DIA_DROPOUT_MODE && i < pattern->input_count; i++)
        inputs[i] = pattern->inputs[i];
    inputs[DIA_DROPOUT_MODE] = mode_value;
    inputs[DIA_DROPOUT_KEY] = key_of(b);
    pattern->inputs = inputs;
    pattern->input_count = DIA_DROPOUT_INPUTS;
    dia_random_key seed = dia_random_seed((uint64_t)dia_int_attribute(pattern, "seed", 0));
    /* A round leaves nodes out, and must still draw what the whole will. */
    uint64_t stream = b->trainer->decisions.count ? (uint64_t)b->position ^ b->turn : b->dropouts++;
    dia_pattern_set(graph, pattern, (dia_attribute)DIA_INT("seed", (int64_t)dia_random_bits(seed, stream)));
}

static bool gives_needed(const builder *b, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] && b->is_needed[node->outputs[i]->id])
            return true;
    return false;
}

/* A decision may lie inside a branch. */
static bool is_needed(const builder *b, const dia_node *node) {
    for (int k = 0; b->is_needed && k < node->body_count; k++)
        for (int n = 0; n < node->bodies[k].node_count; n++)
            if (is_needed(b, node->bodies[k].nodes[n]))
                return true;
    return !b->is_needed || gives_needed(b, node);
}

static void find_needed(builder *b) {
    const dia_model *model = b->trainer->model;
    const dia_request *request = &b->plan->request;
    if (request->first_decision == request->end_decision ||
        !(b->is_needed = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, bool, b->copier.source->value_count))))
        return;
    for (int i = request->first_decision; i < request->end_decision; i++)
        b->is_needed[b->trainer->decisions.values[i]->id] = true;
    for (int n = model->node_count - 1; n >= 0; n--) {
        const dia_node *node = model->nodes[n];
        for (int k = 0; k < node->body_count && gives_needed(b, node); k++)
            for (int i = 0; i < node->bodies[k].output_count; i++)
                b->is_needed[node->bodies[k].outputs[i]->id] = true;
        for (int i = is_needed(b, node) ? node->input_count - 1 : -1; i >= 0; i--)
            if (node->inputs[i])
                b->is_needed[node->inputs[i]->id] = true;
    }
}

static void skip_node(builder *b, const dia_node *original) {
    for (int k = 0; k < original->body_count; k++)
        for (int n = 0; n < original->bodies[k].node_count; n++)
            skip_node(b, original->bodies[k].nodes[n]);
    if (original->op == &dia_op_batch_normalization)
        b->plan->norms[b->next_norm++] = (dia_norm_ports){DIA_NO_PORT, DIA_NO_PORT};
    b->position++;
}

static void add_node(builder *b, const dia_node *original, bool has_twin);

/* The twin may have taken the other branch, so it says nothing of these nodes. */
static void add_branch(builder *b, const dia_node *original, const dia_node *pattern) {
    const dia_body *taken = dia_taken_branch(&b->copier, original, pattern);
    for (const dia_body *body = original->bodies; body < original->bodies + original->body_count; body++)
        for (int n = 0; n < body->node_count && b->graph->status == DIA_OK; n++)
            if (body == taken && is_needed(b, body->nodes[n]))
                add_node(b, body->nodes[n], false);
            else
                skip_node(b, body->nodes[n]);
    dia_leave_branch(&b->copier, original, taken);
}

/* Each turn draws anew. The running statistics of a BatchNorm follow the last turn. */
static void add_loop(builder *b, const dia_node *original) {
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
            add_node(b, body->nodes[n], false);
    }
    b->turn = outer;
}

static dia_node *add_copy(builder *b, const dia_node *original, dia_node *pattern) {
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
        return add_norm(b, original, pattern);
    dia_node *node = dia_add_copy(&b->copier, original, pattern);
    if (b->turn)
        dia_fold_in_turn(b->graph, node);
    return node;
}

static void add_node(builder *b, const dia_node *original, bool has_twin) {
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
        set_dropout_mode(b, &pattern);
    const dia_node *node = add_copy(b, original, &pattern);
    if (node && twin && graph->status == DIA_OK)
        dia_check_batch_kept(graph, twin, node, b->old_size);
    if (node && graph->status == DIA_OK)
        dia_follow_levels(&b->copier, b->levels, original, node);
    b->position++;
}

static void add_loss(builder *b, int index, dia_value *output, dia_tensor target) {
    dia_graph *graph = b->graph;
    const dia_request *request = &b->plan->request;
    const dia_loss_options *loss = &b->trainer->loss;
    const char *name = b->trainer->model->file.outputs[index].name;
    if (output->tensor.dtype != DIA_F32) {
        graph->status = dia_fail(&graph->error, DIA_ERROR_TYPE, "output \"%s\" has type %s, and a loss needs floats",
                                 name, dia_dtype_name(output->tensor.dtype));
        return;
    }
    if (request->is_idle && target.rank && output->tensor.rank)
        target.shape[0] = output->tensor.shape[0];
    dia_loss_site site = {dia_sample_count(b->trainer, request->inputs), request->gradients != 0, b->plan->store,
                          dia_loss_draws(loss) ? key_of(b) : NULL};
    dia_output_ports *ports = &b->plan->outputs[index];
    ports->target = graph->input_count;
    dia_value *values = dia_add_loss(graph, loss, output, dia_graph_input(graph, name, &target), &site);
    if (!values) {
        dia_error_prefix(&graph->error, "output \"%.200s\"", name);
        return;
    }
    ports->loss = add_output(b, values);
    ports->head = site.head;
    ports->classes = site.classes;
    b->loss = b->loss ? DIA_EMIT(graph, &dia_op_add, DIA_LOSS_NAME, NULL, b->loss, values) : values;
}

static void add_results(builder *b, int index) {
    const dia_request *request = &b->plan->request;
    dia_output_ports *ports = &b->plan->outputs[index];
    *ports = (dia_output_ports){DIA_NO_PORT, DIA_NO_PORT, DIA_NO_PORT, DIA_NO_PORT};
    if (b->is_needed)
        return;
    dia_value *output = dia_expect_tensor(b->graph, dia_wide_copy_of(&b->copier, b->copier.source->outputs[index]));
    if (output && dia_is_float(output->tensor.dtype))
        output = dia_as_floats(b->graph, output);
    if (request->purpose == DIA_FOR_TAPE || request->purpose == DIA_FOR_EVALUATION)
        ports->result = add_output(b, output);
    const dia_tensor *target = &request->inputs[dia_first_target(b->trainer) + index];
    if (output && target->dtype)
        add_loss(b, index, output, *target);
}

/* A builder for a group's copy of the network, from one that has added no node yet. */
static builder start_group(const builder *whole, int64_t first_sample) {
    builder b = *whole;
    dia_graph *graph = b.graph;
    const dia_graph *source = b.copier.source;
    size_t count = (size_t)source->value_count;
    b.first_sample = first_sample;
    b.copier.copies =
        dia_graph_check(graph, dia_arena_copy(&graph->arena, b.copier.copies, count, sizeof(dia_value *)));
    b.levels = dia_graph_check(graph, dia_arena_copy(&graph->arena, b.levels, count, sizeof(dia_value *)));
    for (int i = 0; i < source->input_count && graph->status == DIA_OK; i++) {
        dia_value **input = &b.copier.copies[source->inputs[i]->id];
        if (dia_has_samples(b.trainer, b.plan->request.inputs, i))
            *input = dia_rows_of(graph, *input, first_sample, dia_group_size(b.trainer));
    }
    if (graph->status == DIA_OK && source->key && source->key->uses)
        b.copier.copies[source->key->id] = key_of(&b);
    return b;
}

/* All groups' copies of a value as one, with a new axis for them if it `stacks`. */
static dia_value *join_groups(builder *groups, int count, const dia_value *original, bool stacks) {
    dia_graph *graph = groups->graph;
    dia_value **copies = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    for (int g = 0; copies && g < count; g++) {
        copies[g] = dia_wide_copy_of(&groups[g].copier, original);
        if (stacks)
            copies[g] = DIA_EMIT(graph, &dia_op_unsqueeze, original->name, NULL, copies[g],
                                 dia_graph_ints(graph, &(int64_t){0}, 1));
    }
    return dia_join_rows(graph, copies, count);
}

static void add_to_groups(builder *groups, int count, const dia_node *original) {
    const dia_value *x = original->op == &dia_op_batch_normalization ? original->inputs[DIA_BN_X] : NULL;
    dia_value *own = x && count > 1 && original->outputs[DIA_BN_Y] ? dia_wide_copy_of(&groups->copier, x) : NULL;
    if (!own || !own->tensor.rank || own->tensor.data) {
        for (int g = 0; g < count; g++)
            add_node(&groups[g], original, groups->twin.graph != NULL);
        return;
    }
    dia_value **copies = groups->copier.copies;
    copies[x->id] = join_groups(groups, count, x, false);
    add_node(groups, original, false);
    copies[x->id] = own;
    for (int g = count - 1; g >= 0 && groups->graph->status == DIA_OK; g--) {
        for (int i = 0; i < original->output_count; i++)
            if (original->outputs[i]) {
                dia_value *result = copies[original->outputs[i]->id];
                groups[g].copier.copies[original->outputs[i]->id] =
                    i == DIA_BN_Y ? dia_rows_of(groups->graph, result, g * own->tensor.shape[0], own->tensor.shape[0])
                                  : result;
            }
        groups[g].next_norm = groups->next_norm;
        groups[g].position = groups->position;
    }
}

/* An output that does not start with the group's samples gains an axis for them. */
static void join_outputs(builder *whole, builder *groups, int count) {
    const dia_graph *source = whole->copier.source;
    int64_t size = dia_group_size(whole->trainer);
    for (int i = 0; i < source->output_count && whole->graph->status == DIA_OK; i++) {
        const dia_value *first = dia_wide_copy_of(&groups->copier, source->outputs[i]);
        bool stacks = first && (!first->tensor.rank || first->tensor.shape[0] != size);
        dia_value *all = join_groups(groups, count, source->outputs[i], stacks);
        whole->copier.copies[source->outputs[i]->id] =
            stacks ? all : dia_rows_of(whole->graph, all, 0, whole->plan->request.inputs->shape[0]);
    }
}

static void add_network(builder *b) {
    dia_graph *graph = b->graph;
    const dia_graph *source = b->copier.source;
    const dia_request *request = &b->plan->request;
    int64_t size = dia_group_size(b->trainer),
            count = request->is_grouped ? dia_ceil_div(request->inputs->shape[0], size) : 1;
    if (count > 1 && count > b->trainer->model->options.max_nodes / dia_max(source->node_count, 1) &&
        graph->status == DIA_OK)
        graph->status =
            dia_fail(&graph->error, DIA_ERROR_LIMIT, "a copy of the network for each sample passes max_nodes");
    builder *groups = request->is_grouped && graph->status == DIA_OK
                          ? dia_graph_check(graph, DIA_NEW(&graph->arena, builder, count))
                          : b;
    for (int g = 0; request->is_grouped && g < count && graph->status == DIA_OK; g++)
        groups[g] = start_group(b, g * size);
    if (!request->is_grouped)
        start_twin(b);
    for (int n = 0; n < source->node_count && graph->status == DIA_OK; n++)
        if (is_needed(b, source->nodes[n]))
            add_to_groups(groups, (int)count, source->nodes[n]);
        else
            skip_node(groups, source->nodes[n]);
    if (request->is_grouped && graph->status == DIA_OK && !b->is_needed)
        join_outputs(b, groups, (int)count);
    else if (request->is_grouped && graph->status == DIA_OK)
        b->copier = groups->copier;
    b->plan->has_network =
        graph->status == DIA_OK || graph->status == DIA_ERROR_LIMIT || graph->status == DIA_ERROR_MEMORY;
}

void dia_build_forward(const dia_trainer *trainer, const dia_planner *planner, dia_train_plan *plan) {
    const dia_graph *source = trainer->model->file.graph;
    dia_graph *graph = plan->graph;
    builder b = {trainer, plan, graph, dia_specialiser_make(graph, source, plan->store)};
    dia_body whole = dia_graph_body(source);
    b.copier.variables = planner->variables;
    b.levels = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count));
    dia_specialise_inputs(&b.copier, &whole, plan->request.inputs);
    add_variables(&b);
    dia_value **adapted = dia_add_adapters(trainer, &b.copier);
    if (graph->status == DIA_OK && source->key && source->key->uses)
        b.copier.copies[source->key->id] = key_of(&b);
    add_decisions(&b);
    find_needed(&b);
    add_network(&b);
    for (int i = 0; i < source->output_count && graph->status == DIA_OK; i++)
        add_results(&b, i);
    if (b.loss && graph->status == DIA_OK)
        plan->loss =
            graph->outputs[graph->output_count - 1] == b.loss ? graph->output_count - 1 : add_output(&b, b.loss);
    for (int i = plan->request.first_decision; i < plan->request.end_decision && graph->status == DIA_OK; i++) {
        dia_value *found = b.copier.copies[trainer->decisions.values[i]->id]; /* none in a branch that is not taken */
        dia_graph_output(graph, found ? dia_expect_tensor(graph, found) : dia_graph_scalar(graph, DIA_BOOL, 0));
    }
    dia_graph_free(b.twin.graph);
    dia_factor_products(trainer, graph, adapted);
    dia_graph_tidy(graph);
}
