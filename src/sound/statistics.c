#include "ops/ops.h"
#include "passes/dependence.h"
#include "sound/pass.h"
#include "sound/subnetwork.h"

#include <math.h>

/* How the reductions of parts give that of the whole. */
typedef enum joining { NOT_JOINED, BY_MAX, BY_MIN, BY_MEAN, BY_SUM, BY_NORM } joining;

static joining joining_of(const dia_node *node) {
    const dia_operator *op = node->op;
    if (op == &dia_op_reduce_max || op == &dia_op_global_max_pool)
        return BY_MAX;
    if (op == &dia_op_reduce_mean || op == &dia_op_global_average_pool)
        return BY_MEAN;
    if (op == &dia_op_reduce_sum || op == &dia_op_reduce_l1 || op == &dia_op_reduce_sum_square)
        return BY_SUM;
    return op == &dia_op_reduce_min ? BY_MIN : op == &dia_op_reduce_l2 ? BY_NORM : NOT_JOINED;
}

/* A graph that makes a float of a size may divide a sum by it, and in a window that would be the window's. */
static bool counts_with_sizes(const dia_graph *graph) {
    for (int n = 0; n < graph->node_count; n++) {
        const dia_node *node = graph->nodes[n];
        if (node->op == &dia_op_cast && node->inputs[0]->dependence == DIA_ON_SHAPES &&
            dia_is_float((dia_dtype)dia_int_attribute(node, "to", 0)))
            return true;
    }
    return false;
}

/* A model of a subnetwork, and a tiler for it that is set up as the pass's is. */
typedef struct stand_in {
    dia_model *model;
    dia_tiler tiler;
} stand_in;

static dia_status open_stand_in(stand_in *self, const dia_pass *pass, int known, dia_value **outputs, int output_count,
                                dia_error *error) {
    const dia_statistics *statistics = pass->statistics;
    const dia_tiler *like = pass->tiler;
    dia_tiler *tiler = &self->tiler;
    dia_value *cuts[DIA_MOST_STATISTICS];
    for (int i = 0; i < known; i++)
        cuts[i] = statistics->nodes[i]->outputs[0];
    DIA_TRY(dia_model_of_subnetwork(statistics->planner, &(dia_subnetwork){true, cuts, known, outputs, output_count},
                                    &self->model, error));
    DIA_TRY(dia_tiler_init(tiler, self->model, &like->arena.allocator, error));
    dia_tiler_set_progress(tiler, like->on_progress, like->progress_user);
    tiler->rank = 1;
    tiler->fixed[0] = DIA_FREE;
    for (size_t i = 0; i < tiler->input_count; i++) {
        const dia_tile_input *input = i < like->input_count ? &like->inputs[i] : NULL;
        if (input && input->is_tiled)
            dia_tiler_set_tiled(tiler, i, &input->tensor, input->axes);
        else if (!input || input->tensor.dtype)
            DIA_TRY(dia_tiler_set_tensor(tiler, i, input ? &input->tensor : &statistics->values[i - like->input_count],
                                         error));
    }
    for (int i = 0; i < output_count; i++)
        DIA_TRY(dia_tiler_request(tiler, self->model->outputs[i].name, error));
    return dia_find_tile_geometry(tiler, like->base, error);
}

static void close_stand_in(stand_in *self) {
    dia_tiler_clear(&self->tiler);
    dia_model_free(self->model);
}

static void list_outputs(const dia_pass *pass, dia_value **values) {
    DIA_EACH_TILE_OUTPUT (output, pass->tiler)
        *values++ = pass->session->model->graph->outputs[output->index];
}

/* Puts before the outputs the reductions that they need, each as its input and its output. Returns those values' count.
 */
static int list_reductions(const dia_graph *graph, dia_value **outputs, int output_count, bool *needed) {
    joining last = counts_with_sizes(graph) ? BY_MEAN : BY_NORM;
    dia_value **first = outputs;
    dia_mark_subnetwork(graph, &(dia_subnetwork){.outputs = outputs, output_count}, needed);
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const dia_node *node = graph->nodes[n];
        const dia_value *axes = node->input_count > 1 ? node->inputs[1] : NULL;
        if (joining_of(node) && joining_of(node) <= last && dia_is_needed(node, needed) &&
            node->inputs[0]->dependence == DIA_ON_DATA && (!axes || axes->dependence == DIA_ON_CONSTANTS)) {
            *--first = node->outputs[0];
            *--first = node->inputs[0];
        }
    }
    return (int)(outputs - first);
}

/* Those over time have an input that follows the sound, and an output that does not. Many would take too many passes.
 */
static dia_status choose(const dia_pass *pass, const dia_tiler *probe, dia_value **ends, dia_statistics *found,
                         dia_error *error) {
    for (size_t i = 0; i < probe->output_count - pass->tiler->output_count; i += 2) {
        const dia_tile_output *input = &probe->outputs[i], *output = input + 1;
        if (!input->follows || output->follows)
            continue;
        if (found->count == DIA_MOST_STATISTICS || output->like.dtype != DIA_F32 || output->like.rank == DIA_FREE) {
            found->count = 0;
            break;
        }
        dia_tensor *value = &found->values[found->count];
        *value = output->like;
        value->data = DIA_NEW(&pass->session->scratch, float, pass->runs.lanes *dia_tensor_count(value));
        found->nodes[found->count++] = ends[i + 1]->producer;
        if (!value->data)
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

static dia_status find_statistics(const dia_pass *pass, dia_statistics *found, dia_error *error) {
    dia_sound_session *session = pass->session;
    const dia_graph *graph = session->model->graph;
    int output_count = (int)pass->tiler->output_count;
    bool *needed = DIA_NEW(&session->scratch, bool, graph->value_count);
    dia_value **ends = DIA_NEW(&session->scratch, dia_value *, 2 * graph->node_count + output_count);
    if (!needed || !ends)
        return dia_fail_memory(error);
    ends += 2 * (size_t)graph->node_count;
    list_outputs(pass, ends);
    int count = dia_model_is_static(session->model) ? list_reductions(graph, ends, output_count, needed) : 0;
    if (!count)
        return DIA_OK;
    /* With the outputs, the probe also shows that all of the model can run as a subnetwork. */
    stand_in probe = {0};
    DIA_TRY(dia_model_planner(session->model, &found->planner, error));
    dia_status status = open_stand_in(&probe, pass, 0, ends - count, count + output_count, error);
    if (status == DIA_OK)
        status = choose(pass, &probe.tiler, ends - count, found, error);
    close_stand_in(&probe);
    return status == DIA_ERROR_UNSUPPORTED ? DIA_OK : status;
}

typedef struct tally {
    dia_session *reducer; /* Of the reduction alone. */
    const char *input;
    joining joining;
    const dia_tensor *value;
    double *sums;
} tally;

/* A NaN stays, as it would in one run. */
static double join(joining how, double known, double more, double weight) {
    if (how == BY_MAX || how == BY_MIN)
        return isnan(more) || (how == BY_MAX ? more > known : more < known) ? more : known;
    return how == BY_NORM ? hypot(known, more) : known + (how == BY_MEAN ? weight * more : more);
}

static dia_status add_part(const dia_pass *pass, size_t index, int64_t position, const dia_tensor *part,
                           dia_error *error) {
    (void)position;
    const tally *self = pass->user;
    const dia_tile_output *output = &pass->tiler->outputs[index];
    DIA_TRY(dia_session_set_input(self->reducer, self->input, part, error));
    DIA_TRY(dia_session_run(self->reducer, error));
    const dia_tensor *reduced = dia_session_output(self->reducer, 0);
    if (!dia_same_shape(reduced, self->value))
        return dia_fail(error, DIA_ERROR_SHAPE, "a reduction changes its shape with the sound's length");
    int64_t count = dia_tensor_count(reduced), first = pass->tiler->lane * count;
    double weight = (double)part->shape[output->laid[0].axis] / (double)output->size[0];
    for (int64_t i = 0; i < count; i++) {
        self->sums[first + i] = join(self->joining, self->sums[first + i], dia_get_real(reduced, i), weight);
        dia_set_real(self->value, first + i, self->sums[first + i]);
    }
    return DIA_OK;
}

/* Runs `own` on a stand-in for the model that is given the first statistics. */
static dia_status run_stand_in(const dia_pass *pass, dia_pass own, int known, dia_value **outputs, int output_count,
                               int64_t longest, dia_error *error) {
    stand_in other = {0};
    own.tiler = &other.tiler;
    dia_status status = open_stand_in(&other, pass, known, outputs, output_count, error);
    DIA_EACH_TILE_OUTPUT (output, own.tiler)
        if (status == DIA_OK && !output->follows)
            status = dia_fail(error, DIA_ERROR_SHAPE, "a part of the model does not follow the sound's length");
    if (status == DIA_OK)
        status = dia_lay_out_pass(&own, longest, error);
    if (status == DIA_OK)
        status = dia_run_pass(&own, error);
    close_stand_in(&other);
    return status;
}

static dia_status measure(const dia_pass *pass, int index, int64_t longest, dia_error *error) {
    const dia_node *node = pass->statistics->nodes[index];
    const dia_tensor *value = &pass->statistics->values[index];
    int64_t count = pass->runs.lanes * dia_tensor_count(value);
    tally sums = {.joining = joining_of(node), value, DIA_NEW(&pass->session->scratch, double, count)};
    if (!sums.sums)
        return dia_fail_memory(error);
    for (int64_t i = 0; i < count; i++)
        sums.sums[i] = sums.joining == BY_MAX ? -INFINITY : sums.joining == BY_MIN ? INFINITY : 0;
    dia_model *alone;
    DIA_TRY(dia_model_of_subnetwork(pass->statistics->planner,
                                    &(dia_subnetwork){false, node->inputs, 1, node->outputs, 1}, &alone, error));
    dia_pass own = *pass;
    own.take = add_part;
    own.user = &sums;
    sums.input = alone->inputs->name;
    sums.reducer = dia_session_new(alone, error);
    dia_status status =
        sums.reducer ? run_stand_in(pass, own, index, node->inputs, 1, longest, error) : DIA_ERROR_MEMORY;
    dia_session_free(sums.reducer);
    dia_model_free(alone);
    return status;
}

static dia_status run_passes(const dia_pass *pass, int64_t longest, dia_error *error) {
    dia_sound_session *session = pass->session;
    int known = pass->statistics->count, output_count = (int)pass->tiler->output_count;
    dia_value **outputs = DIA_NEW(&session->scratch, dia_value *, output_count);
    if (!outputs)
        return dia_fail_memory(error);
    list_outputs(pass, outputs);
    session->pass_count += (size_t)known;
    for (int i = 0; i < known; i++)
        DIA_TRY(measure(pass, i, longest, error));
    return run_stand_in(pass, *pass, known, outputs, output_count, longest, error);
}

dia_status dia_run_with_statistics(const dia_pass *pass, int64_t longest, dia_error *error) {
    dia_statistics statistics = {0};
    dia_pass own = *pass;
    own.statistics = &statistics;
    dia_status status = find_statistics(&own, &statistics, error);
    if (status == DIA_OK)
        status = statistics.count ? run_passes(&own, longest, error) : dia_run_pass(pass, error);
    dia_planner_free(statistics.planner);
    return status;
}
