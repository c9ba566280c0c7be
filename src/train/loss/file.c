/* An ONNX model as a term of the loss. Its nodes join the plan as they would run in inference. */

#include "ops/dropout.h"
#include "passes/dependence.h"
#include "runtime/inputs.h"
#include "train/fake_quantise.h"
#include "train/loss/terms.h"
#include "train/unroll.h"
#include "train/widening.h"

enum { PREDICTION, TARGET, INPUTS };

typedef struct importer {
    const dia_loss_term *term;
    const dia_loss_site *site;
    const dia_model *model;
    dia_specialiser copier;
    dia_value **levels; /* see train/fake_quantise.h */
    bool *is_needed;    /* by id, for the first output */
} importer;

static void mark_needed(const importer *m, const dia_body *body, int outputs) {
    for (int i = 0; i < outputs; i++)
        m->is_needed[body->outputs[i]->id] = true;
    for (int n = body->node_count - 1; n >= 0; n--) {
        const dia_node *node = body->nodes[n];
        if (!dia_is_needed(node, m->is_needed))
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                m->is_needed[node->inputs[i]->id] = true;
        for (int i = 0; i < node->body_count; i++)
            mark_needed(m, &node->bodies[i], node->bodies[i].output_count);
    }
}

static void set_inference(const importer *m, dia_node *pattern) {
    if (pattern->op == &dia_op_dropout)
        pattern->input_count = (int)dia_min(pattern->input_count, DIA_DROPOUT_MODE);
    if (pattern->op != &dia_op_batch_normalization)
        return;
    dia_pattern_set(m->copier.graph, pattern, (dia_attribute)DIA_INT("training_mode", 0));
    for (const dia_value *last; pattern->output_count > 1; pattern->output_count--)
        if ((last = pattern->outputs[pattern->output_count - 1]) && m->is_needed[last->id])
            break;
}

static void add_plain_node(importer *m, const dia_node *original, dia_node *pattern, bool is_in_loop) {
    dia_graph *graph = m->copier.graph;
    for (int i = 0; i < pattern->input_count; i++)
        dia_expect_tensor(graph, pattern->inputs[i]);
    pattern->name = dia_graph_check(graph, dia_arena_format(&graph->arena, "loss/%s", original->name));
    set_inference(m, pattern);
    dia_node *node = graph->status == DIA_OK ? dia_add_copy(&m->copier, original, pattern) : NULL;
    if (is_in_loop)
        dia_fold_in_turn(graph, node);
    if (node && graph->status == DIA_OK)
        dia_follow_levels(&m->copier, m->levels, original, node);
}

static void add_nodes(importer *m, const dia_body *body, bool is_in_loop) {
    int64_t max_nodes = m->model->options.max_nodes;
    for (int n = 0; n < body->node_count && m->copier.graph->status == DIA_OK; n++) {
        const dia_node *original = body->nodes[n];
        dia_node pattern;
        if (!dia_is_needed(original, m->is_needed) || !dia_wide_pattern_of(&m->copier, original, &pattern))
            continue;
        if (pattern.op == &dia_op_if) {
            const dia_body *taken = dia_taken_branch(&m->copier, original, &pattern);
            add_nodes(m, taken, is_in_loop);
            dia_leave_branch(&m->copier, original, taken);
        } else if (pattern.op == &dia_op_loop) {
            for (dia_unrolled_loop loop = {&m->copier, original, max_nodes}; dia_next_turn(&loop);)
                add_nodes(m, original->bodies, true);
        } else if (dia_is_interpreted(&pattern)) {
            dia_unroll_container(&m->copier, original, max_nodes);
        } else {
            add_plain_node(m, original, &pattern, is_in_loop);
        }
    }
}

/* Whether a gradient can return from `result` to `prediction`, through the nodes from `first` on, whose values have
 * the ids from `base` on. */
static bool has_gradient(dia_graph *graph, int first, int base, const dia_value *prediction, const dia_value *result) {
    bool *varies = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, graph->value_count - base));
    for (int n = first; varies && n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        bool passes = false;
        for (int i = 0; i < node->input_count && !(node->op->flags & DIA_STOPS_GRADIENT); i++) {
            const dia_value *input = node->inputs[i];
            passes |= input == prediction || (input && input->id >= base && varies[input->id - base]);
        }
        for (int i = 0; passes && i < node->output_count; i++)
            if (node->outputs[i])
                varies[node->outputs[i]->id - base] = dia_is_float(node->outputs[i]->tensor.dtype);
    }
    return result == prediction || (varies && result->id >= base && varies[result->id - base]);
}

/* One copy of the model. Gives its first output in float32. */
static dia_value *add_copy(importer *m, dia_backward *b, dia_value *const *inputs) {
    dia_graph *graph = b->graph;
    const dia_graph *source = m->model->graph;
    dia_budget budget = graph->budget;
    m->copier = dia_specialiser_make(graph, source, m->site->weight_cache);
    graph->budget = budget;
    m->copier.variables = m->term->weights->variables;
    m->copier.decisions = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count));
    m->levels = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, source->value_count));
    if (graph->status != DIA_OK)
        return NULL;
    int first = graph->node_count, base = graph->value_count;
    for (int i = 0; i < INPUTS; i++) {
        dia_dtype dtype = m->model->inputs[i].dtype;
        m->copier.copies[source->inputs[i]->id] = dia_cast_to(b, inputs[i], dia_is_half(dtype) ? DIA_F32 : dtype);
    }
    if (source->key)
        m->copier.copies[source->key->id] = m->site->key ? m->site->key : dia_graph_ints(graph, (int64_t[3]){0}, 3);
    dia_body whole = dia_graph_body(source);
    add_nodes(m, &whole, false);
    dia_value *result = dia_as_floats(graph, dia_expect_tensor(graph, dia_copy_of(&m->copier, source->outputs[0])));
    if (result && !dia_tensor_count(&result->tensor))
        return DIA_REFUSE(graph, DIA_ERROR_SHAPE, "its first output is empty");
    if (result && m->site->learns && !has_gradient(graph, first, base, inputs[PREDICTION], result))
        return DIA_REFUSE(graph, DIA_ERROR_ARGUMENT, "no gradient leads from its first output to its first input");
    return result;
}

/* Some exporters declare a free batch size, and still spell out 1 in a Reshape. */
static bool takes_whole_batch(importer *m, dia_backward *b, dia_value *const *inputs) {
    dia_graph *trial = dia_graph_check(b->graph, dia_graph_new(&b->graph->arena.allocator, NULL));
    if (!trial)
        return true;
    trial->budget = b->graph->budget;
    dia_loss_site site = {.weight_cache = m->site->weight_cache};
    importer copy = {m->term, &site, m->model, .is_needed = m->is_needed};
    dia_value *stand_ins[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        stand_ins[i] = dia_graph_input(trial, inputs[i]->name, &inputs[i]->tensor);
    add_copy(&copy, &(dia_backward){trial, b->name}, stand_ins);
    bool fits = trial->status != DIA_ERROR_SHAPE;
    dia_graph_free(trial);
    return fits;
}

/* A model that is made for batches of `size` gets them one after another. Each row that is left over fills one. */
static dia_value *add_in_batches(importer *m, dia_backward *b, dia_value *const *inputs, int64_t size) {
    dia_graph *graph = b->graph;
    int64_t rows = inputs[PREDICTION]->tensor.shape[0], count = rows / size + rows % size;
    if (count * m->model->node_count > m->model->options.max_nodes * 8)
        return DIA_REFUSE(graph, DIA_ERROR_LIMIT,
                          "it takes batches of %" PRId64 ", and %" PRId64
                          " copies of it are too many: export it with a "
                          "free batch size",
                          size, count);
    int64_t *sizes = dia_graph_check(graph, DIA_NEW(&graph->arena, int64_t, count));
    dia_value **results = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, count));
    if (!sizes || !results)
        return NULL;
    for (int64_t k = 0; k < count; k++)
        sizes[k] = k < rows / size ? size : 1;
    dia_value *list = dia_graph_ints(graph, sizes, (int)count);
    const dia_node *splits[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        splits[i] = dia_build_node(b, &dia_op_split, NULL, (dia_value *[]){inputs[i], list}, 2, (int)count);
    for (int k = 0; k < count && graph->status == DIA_OK; k++) {
        dia_value *parts[INPUTS];
        for (int i = 0; i < INPUTS; i++) {
            dia_value batch = *splits[i]->outputs[k];
            batch.tensor.shape[0] = size;
            parts[i] = dia_fitted(b, splits[i]->outputs[k], &batch);
        }
        results[k] = dia_sample_means(b, add_copy(m, b, parts), sizes[k]);
    }
    return dia_graph_emit(graph, &dia_op_concat, b->name, DIA_ATTRIBUTES(DIA_INT("axis", 0)), results, (int)count);
}

/* Labels are one-hot for a model that takes floats of the prediction's shape. Otherwise they stay, with or without
 * their class axis, as it declares. */
static dia_value *target_for(dia_comparison *c, const dia_tensor_info *wanted) {
    const dia_tensor *output = &c->output->tensor, *given = &c->given->tensor;
    int axis = c->z && c->axis > 0 ? c->axis : 1;
    bool has_rank = wanted->rank == DIA_FREE || wanted->rank == output->rank;
    bool has_one_class = wanted->rank > axis && wanted->shape[axis] == 1 && c->classes > 1;
    if (c->z && dia_is_float(wanted->dtype) && has_rank && !has_one_class)
        return dia_reshaped_like(&c->b, c->t, c->output, 0);
    if (wanted->rank == given->rank + 1 && wanted->rank == output->rank && axis <= given->rank)
        return dia_unsqueezed(&c->b, c->given, axis);
    if (wanted->rank == given->rank - 1 && axis < given->rank && given->shape[axis] == 1)
        return DIA_BUILD(&c->b, squeeze, NULL, c->given, dia_graph_ints(c->b.graph, (int64_t[]){axis}, 1));
    return c->given;
}

/* The model need not know of the ignored label, so no gradient returns from there. */
static dia_value *prediction_for(dia_comparison *c) {
    dia_backward *b = &c->b;
    if (!c->counts)
        return c->output;
    dia_value *counts = c->site->classes ? c->counts : dia_reshaped_like(b, c->counts, c->output, 0);
    dia_value *is_counted = dia_cast_to(b, counts, DIA_BOOL);
    return DIA_BUILD(b, where, NULL, is_counted, c->output, DIA_BUILD(b, detach, NULL, c->output));
}

static dia_value *add_model(importer *m, dia_comparison *c) {
    dia_backward *b = &c->b;
    dia_graph *graph = b->graph;
    const dia_tensor_info *infos = m->model->inputs;
    dia_value *inputs[INPUTS] = {prediction_for(c)};
    inputs[TARGET] = target_for(c, &infos[TARGET]);
    for (int i = 0; i < INPUTS && graph->status == DIA_OK; i++) {
        dia_tensor type = dia_tensor_dense(infos[i].dtype, inputs[i]->tensor.rank, inputs[i]->tensor.shape, NULL);
        graph->status = dia_check_input(m->model, i, &type, true, &graph->error);
    }
    dia_body whole = dia_graph_body(m->model->graph);
    if (!(m->is_needed = dia_graph_check(graph, DIA_NEW(&graph->arena, bool, m->model->graph->value_count))))
        return NULL;
    mark_needed(m, &whole, 1);
    const dia_tensor *prediction = &inputs[PREDICTION]->tensor, *target = &inputs[TARGET]->tensor;
    if (!prediction->rank || !target->rank)
        return add_copy(m, b, inputs);
    int64_t rows = prediction->shape[0], size = 0;
    if (target->shape[0] != rows)
        return DIA_REFUSE(graph, DIA_ERROR_SHAPE, "the target has shape %s, expected %" PRId64 " samples",
                          dia_shape_of(target).text, rows);
    for (int i = 0; i < INPUTS && size < 1; i++)
        size = infos[i].rank > 0 ? infos[i].shape[0] : 0;
    if (size < 1)
        size = rows == 1 || takes_whole_batch(m, b, inputs) ? rows : 1;
    return size == rows ? add_copy(m, b, inputs) : add_in_batches(m, b, inputs, size);
}

dia_value *dia_add_model_term(dia_comparison *c, const dia_loss_term *term) {
    dia_value *values = add_model(&(importer){term, c->site, term->weights->model}, c);
    if (c->b.graph->status != DIA_OK)
        dia_error_prefix(&c->b.graph->error, "the loss %.200s", term->name);
    return dia_sample_means(&c->b, values, c->site->samples);
}
