#include "train/update_plan.h"

#include "ops/ops.h"
#include "train/plan.h"

#include <string.h>

typedef struct builder {
    const dia_trainer *trainer;
    bool has_check;
    dia_graph *graph;
    dia_update_port *inputs, *outputs;
    int input_count, output_count;
    dia_value *factor;
} builder;

static dia_value *add_input(builder *b, dia_update_port port, dia_dtype dtype, int64_t count) {
    if (!DIA_APPEND(&b->graph->arena, b->inputs, b->input_count, port))
        return dia_graph_check(b->graph, NULL);
    dia_tensor list = dia_tensor_dense(dtype, 1, &count, NULL);
    return dia_graph_input(b->graph, "update", &list);
}

static dia_value *add_output(builder *b, dia_update_port port, dia_value *value) {
    if (!DIA_APPEND(&b->graph->arena, b->outputs, b->output_count, port))
        return dia_graph_check(b->graph, NULL);
    dia_graph_output(b->graph, value);
    return value;
}

static int64_t size_of(const builder *b, int variable) {
    return dia_tensor_count(dia_stored(b->trainer, variable));
}

static dia_value *add_floats(builder *b, dia_update_kind kind, int variable) {
    return add_input(b, (dia_update_port){kind, variable}, DIA_F32, size_of(b, variable));
}

/* A sum takes the place of the fresh gradient, so that a failure spoils nothing. */
static dia_value *add_gradient(builder *b, int variable, unsigned work) {
    dia_value *fresh = work & DIA_HAS_FRESH ? add_floats(b, DIA_PORT_FRESH, variable) : NULL;
    dia_value *earlier = work & DIA_HAS_ACCUMULATED ? add_floats(b, DIA_PORT_ACCUMULATED, variable) : NULL;
    if (!fresh || !earlier)
        return fresh ? fresh : earlier;
    return add_output(b, (dia_update_port){DIA_PORT_FRESH, variable}, dia_add_in_place(b->graph, fresh, earlier));
}

static void add_descent(builder *b, int variable, unsigned work, dia_value *gradient, dia_value *rules) {
    const dia_trainer *trainer = b->trainer;
    bool accumulates = work & DIA_ACCUMULATES;
    int moments = accumulates ? 0 : dia_moment_count(trainer->optimizer);
    const bool has[DIA_DESCENT_STATES] = {true, moments > 0, moments > 1, !accumulates && trainer->ema > 0};
    dia_value *inputs[DIA_DESCENT_INPUTS] = {[DIA_DESCENT_GRADIENT] = gradient, rules, b->factor};
    for (int k = 0; k < DIA_DESCENT_STATES; k++)
        if (has[k])
            inputs[k] = add_floats(b, accumulates ? DIA_PORT_ACCUMULATED : (dia_update_kind)k, variable);
    dia_node pattern = {&dia_op_descent, "update", NULL, DIA_DESCENT_INPUTS, DIA_DESCENT_STATES, inputs, inputs};
    pattern.attributes =
        dia_graph_check(b->graph, dia_copy_attributes(&b->graph->arena, DIA_ATTRIBUTES(DIA_INT("row", variable))));
    const dia_node *node = dia_graph_add(b->graph, &pattern);
    for (int k = 0; node && k < DIA_DESCENT_STATES; k++)
        if (has[k])
            add_output(b, (dia_update_port){accumulates ? DIA_PORT_ACCUMULATED : (dia_update_kind)k, variable},
                       node->outputs[k]);
}

/* Gives the number of early outputs. */
static int add_descents(builder *b, const uint8_t *work) {
    const dia_trainer *trainer = b->trainer;
    dia_graph *graph = b->graph;
    dia_value **gradients = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, trainer->variable_count));
    dia_value **squares = dia_graph_check(graph, DIA_NEW(&graph->arena, dia_value *, trainer->variable_count + 1));
    if (!gradients || !squares)
        return 0;
    int count = 0;
    bool clips = false;
    for (int i = 0; i < trainer->variable_count; i++)
        if (work[i]) {
            gradients[i] = add_gradient(b, i, work[i]);
            squares[count++] = DIA_EMIT(graph, &dia_op_reduce_sum_square, "update", NULL, gradients[i]);
            clips = !(work[i] & DIA_ACCUMULATES);
        }
    if (b->has_check)
        squares[count++] = add_input(b, (dia_update_port){DIA_PORT_CHECK}, DIA_F32, 1);
    if (!count)
        return 0;
    dia_value *all =
        dia_graph_emit(graph, &dia_op_concat, "update", DIA_ATTRIBUTES(DIA_INT("axis", 0)), squares, count);
    add_output(b, (dia_update_port){DIA_PORT_SQUARES}, all);
    int early_outputs = graph->output_count;
    b->factor = DIA_EMIT(graph, &dia_op_clip_factor, "update",
                         clips ? DIA_ATTRIBUTES(DIA_REAL("norm", trainer->optimizer->options.clip_norm)) : NULL, all);
    dia_value *rules = add_input(b, (dia_update_port){DIA_PORT_RULES}, DIA_F32,
                                 trainer->variable_count * (int64_t)(sizeof(dia_descent) / sizeof(float)));
    /* The gradients that were measured last are still in the cache. */
    for (int i = trainer->variable_count - 1; i >= 0; i--)
        if (work[i])
            add_descent(b, i, work[i], gradients[i], rules);
    return early_outputs;
}

/* Layers that share a statistic move it one after the other. */
static void add_statistic(builder *b, dia_update_port batch, int variable, dia_value *corrections, dia_value **latest) {
    const dia_node *norm = b->trainer->norms[batch.index].node;
    dia_value *old = latest[variable] ? latest[variable] : add_floats(b, DIA_PORT_VALUES, variable);
    latest[variable] = DIA_EMIT(
        b->graph, &dia_op_running_statistic, "update",
        DIA_ATTRIBUTES(DIA_REAL("momentum", dia_real_attribute(norm, "momentum", 0.9F)), DIA_INT("row", batch.index)),
        old, add_input(b, batch, DIA_F64, size_of(b, variable)), corrections, b->factor);
}

static void add_statistics(builder *b, const uint8_t *work) {
    const dia_trainer *trainer = b->trainer;
    dia_value **latest = dia_graph_check(b->graph, DIA_NEW(&b->graph->arena, dia_value *, trainer->variable_count));
    dia_value *corrections = add_input(b, (dia_update_port){DIA_PORT_CORRECTIONS}, DIA_F64, trainer->norm_count);
    for (int i = 0; latest && i < trainer->norm_count; i++)
        if (work[i]) {
            add_statistic(b, (dia_update_port){DIA_PORT_BATCH_MEAN, i}, trainer->norms[i].mean, NULL, latest);
            add_statistic(b, (dia_update_port){DIA_PORT_BATCH_VARIANCE, i}, trainer->norms[i].variance, corrections,
                          latest);
        }
    for (int i = 0; latest && i < trainer->variable_count; i++)
        if (latest[i])
            add_output(b, (dia_update_port){DIA_PORT_VALUES, i}, latest[i]);
}

static void build(dia_plan *plan, const dia_planner *planner, const void *context) {
    builder b = *(const builder *)context;
    b.graph = plan->graph;
    const uint8_t *work = plan->key.tag;
    b.graph->is_specialised = true;
    dia_target target = dia_target_of(plan, planner->model);
    target.is_training = true;
    target.inputs = NULL;
    target.early_outputs = add_descents(&b, work);
    add_statistics(&b, work + b.trainer->variable_count);
    for (int i = 0; i < b.output_count; i++)
        if (!DIA_APPEND(&b.graph->arena, b.inputs, b.input_count, b.outputs[i]))
            dia_graph_check(b.graph, NULL);
    plan->ports = b.inputs;
    dia_graph_tidy(b.graph);
    bool *is_resident = dia_graph_check(b.graph, DIA_NEW(&b.graph->arena, bool, b.input_count));
    for (int i = 0; is_resident && i < b.input_count; i++)
        is_resident[i] = dia_is_resident_kind(b.inputs[i].kind);
    target.is_resident = b.trainer->is_resident ? is_resident : NULL;
    plan->program = dia_compile(b.trainer->is_resident ? b.trainer->device : b.trainer->device->host, b.graph, &target);
}

dia_status dia_find_update_plan(dia_trainer *trainer, bool has_check, dia_plan **plan, dia_error *error) {
    const dia_optimizer *optimizer = trainer->optimizer;
    const double rule[] = {optimizer ? dia_moment_count(optimizer) : 0, optimizer ? optimizer->options.clip_norm : 0,
                           trainer->ema, has_check};
    size_t size = (size_t)trainer->variable_count + (size_t)trainer->norm_count;
    memcpy(trainer->update.work + size, rule, DIA_UPDATE_KEY_BYTES);
    dia_plan_key key = {.tag = trainer->update.work, .tag_size = size + DIA_UPDATE_KEY_BYTES};
    dia_planner *planner;
    DIA_TRY(dia_trainer_planner(trainer, &planner, error));
    dia_status status =
        dia_planner_find(planner, DIA_UPDATE_PLANS, &key, build, &(builder){trainer, has_check}, plan, error);
    dia_planner_free(planner);
    return status;
}
