/* Which output feeds each state, and which shape a state has where the file leaves it open. */
#include "sound/stream.h"

#include "runtime/reserve.h"

#include <string.h>

/* A cache that grows to some length and then keeps it starts at that length. Each trial at least doubles it. */
enum { MOST_TRIALS = 16 };

bool dia_feeds_state(const dia_stream *self, int output) {
    for (int i = 0; i < self->port_count; i++)
        if (self->ports[i].use == DIA_PORT_STATE && self->ports[i].output == output)
            return true;
    return false;
}

static void make_state(dia_stream *self, int input, int output) {
    const dia_tensor_info *info = &self->model->inputs[input];
    int64_t shape[DIA_MAX_RANK] = {1};
    for (int axis = 0; axis < info->rank; axis++)
        shape[axis] = info->shape[axis] == DIA_FREE ? 1 : info->shape[axis];
    dia_tensor like = dia_tensor_dense(info->dtype, info->rank == DIA_FREE ? 1 : info->rank, shape, NULL);
    self->ports[input] = (dia_stream_port){DIA_PORT_STATE, like, .output = output};
}

/* A name may hold '=' too. */
static dia_status name_state(dia_stream *self, const char *pair, dia_error *error) {
    const dia_model *model = self->model;
    size_t length = strcspn(pair, "=");
    for (int i = 0; i < self->port_count; i++) {
        size_t own = strlen(model->inputs[i].name);
        length = strncmp(pair, model->inputs[i].name, own) == 0 && pair[own] == '=' ? own : length;
    }
    const char *name = dia_arena_format(&self->arena, "%.*s", (int)length, pair);
    int input, output;
    if (!name)
        return dia_fail_memory(error);
    DIA_TRY(dia_find_tensor(model->inputs, self->port_count, "input", name, &input, error));
    DIA_TRY(dia_find_tensor(model->outputs, model->graph->output_count, "output", pair + length + 1, &output, error));
    if (self->ports[input].use || dia_feeds_state(self, output))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "\"%s\" is in two states",
                        self->ports[input].use ? name : pair + length + 1);
    make_state(self, input, output);
    return DIA_OK;
}

static bool is_auto(const char *state) {
    return strcmp(state, "auto") == 0;
}

dia_status dia_name_states(dia_stream *self, dia_error *error) {
    for (size_t i = 0; i < self->options.state_count; i++)
        if (!is_auto(self->options.states[i]))
            DIA_TRY(name_state(self, self->options.states[i], error));
    return DIA_OK;
}

static dia_status claim_the_rest(dia_stream *self, dia_error *error) {
    bool has_auto = false;
    for (size_t i = 0; i < self->options.state_count; i++)
        has_auto |= is_auto(self->options.states[i]);
    for (int i = 0; i < self->port_count; i++) {
        const dia_tensor_info *info = &self->model->inputs[i];
        if (self->ports[i].use || info->is_optional)
            continue;
        if (!has_auto)
            return dia_fail(error, DIA_ERROR_ARGUMENT,
                            "input \"%s\" is given nothing: give it a value, or make it a state (`states = \"auto\"`)",
                            info->name);
        make_state(self, i, -1);
    }
    return DIA_OK;
}

/* All states read the same zeros. */
static dia_status try_silence(dia_stream *self, dia_reserve *zeros, dia_error *error) {
    size_t bytes = 0;
    for (dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++) {
        if (port->use != DIA_PORT_STATE)
            continue;
        DIA_TRY(dia_tensor_check(&port->tensor, error));
        bytes = (size_t)dia_max((int64_t)bytes, (int64_t)dia_tensor_bytes(&port->tensor));
        if ((int64_t)bytes > self->model->options.max_plan_bytes / 2 / self->channels)
            return dia_fail(error, DIA_ERROR_LIMIT, "state \"%s\", of shape %s, is too large for `max_plan_bytes`",
                            dia_port_name(self, port), dia_shape_of(&port->tensor).text);
    }
    DIA_TRY(dia_grow(self->options.allocator, zeros, bytes, error));
    memset(zeros->data, 0, bytes);
    for (dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++)
        if (port->use == DIA_PORT_STATE) {
            port->tensor.data = zeros->data;
            DIA_TRY(dia_session_set_input(self->session, dia_port_name(self, port), &port->tensor, error));
        }
    return dia_session_run(self->session, error);
}

/* What a run has shown of an output, or else what the file declares. */
static dia_tensor output_like(const dia_stream *self, int output, bool has_run) {
    if (has_run)
        return *dia_session_output(self->session, (size_t)output);
    const dia_tensor_info *info = &self->model->outputs[output];
    dia_tensor like = {NULL, info->dtype, info->rank};
    memcpy(like.shape, info->shape, sizeof like.shape);
    return like;
}

static bool suits(const dia_tensor_info *input, const dia_tensor *output) {
    bool fits = input->dtype == output->dtype && (input->rank == DIA_FREE || input->rank == output->rank);
    for (int axis = 0; fits && axis < input->rank; axis++)
        fits = input->shape[axis] == DIA_FREE || output->shape[axis] == DIA_FREE ||
               input->shape[axis] == output->shape[axis];
    return fits;
}

/* A request without a name most likely means the first output. */
static bool is_requested(const dia_stream *self, int index) {
    EACH_OUTPUT(output, self)
    if (dia_max(output->index, 0) == index)
        return true;
    return false;
}

/* A result may look like a state, so it feeds one only if too few others can. */
static void pair_state(dia_stream *self, int input, bool has_run) {
    const dia_tensor_info *inputs = self->model->inputs;
    int first = -1, other = -1, others = 0, waiting = 0;
    for (int i = self->model->graph->output_count - 1; i >= 0; i--) {
        dia_tensor like = output_like(self, i, has_run);
        if (dia_feeds_state(self, i) || !suits(&inputs[input], &like))
            continue;
        first = i;
        other = is_requested(self, i) ? other : i;
        others += !is_requested(self, i);
    }
    dia_tensor like = output_like(self, (int)dia_max(first, 0), has_run);
    for (int i = input; i < self->port_count; i++)
        waiting += self->ports[i].use == DIA_PORT_STATE && self->ports[i].output < 0 && suits(&inputs[i], &like);
    self->ports[input].output = others && others >= waiting ? other : first;
}

/* Gives the free axes of each state the sizes of its output. Returns one that has changed, or NULL. */
static const dia_stream_port *adopt_shapes(dia_stream *self, bool has_run, bool doubles) {
    const dia_stream_port *changed = NULL;
    for (int i = 0; i < self->port_count; i++) {
        dia_stream_port *port = &self->ports[i];
        dia_tensor next = port->use == DIA_PORT_STATE ? output_like(self, port->output, has_run) : (dia_tensor){0};
        if (!suits(&self->model->inputs[i], &next) || next.rank == DIA_FREE)
            continue;
        for (int axis = 0; axis < next.rank; axis++) {
            int64_t now = next.rank == port->tensor.rank ? port->tensor.shape[axis] : 1, *size = &next.shape[axis];
            *size = *size == DIA_FREE ? now : doubles && *size > now ? dia_max(*size, 2 * now) : *size;
        }
        changed = dia_same_shape(&next, &port->tensor) ? changed : port;
        port->tensor = dia_tensor_dense(next.dtype, next.rank, next.shape, NULL);
    }
    return changed;
}

static dia_status pair_states(dia_stream *self, bool has_run, dia_error *error) {
    for (int i = 0; i < self->port_count; i++) {
        const dia_stream_port *port = &self->ports[i];
        if (port->use == DIA_PORT_STATE && port->output < 0)
            pair_state(self, i, has_run);
        if (port->use == DIA_PORT_STATE && port->output < 0)
            return dia_fail(error, DIA_ERROR_SHAPE,
                            "input \"%s\" (%s %s) is given nothing, and no output is left that could be its state",
                            dia_port_name(self, port), dia_dtype_name(port->tensor.dtype),
                            dia_shape_of(&port->tensor).text);
    }
    return DIA_OK;
}

static dia_status check_pairs(const dia_stream *self, dia_error *error) {
    for (const dia_stream_port *port = self->ports; port < self->ports + self->port_count; port++) {
        const dia_tensor *next =
            port->use == DIA_PORT_STATE ? dia_session_output(self->session, (size_t)port->output) : NULL;
        if (next && (next->dtype != port->tensor.dtype || !dia_same_shape(next, &port->tensor)))
            return dia_fail(error, DIA_ERROR_SHAPE, "output \"%s\" is %s %s, so it cannot feed input \"%s\", of %s %s",
                            self->model->outputs[port->output].name, dia_dtype_name(next->dtype),
                            dia_shape_of(next).text, dia_port_name(self, port), dia_dtype_name(port->tensor.dtype),
                            dia_shape_of(&port->tensor).text);
    }
    return DIA_OK;
}

/* The first trial may fail for a free axis that only the declared outputs tell. */
static dia_status settle(dia_stream *self, dia_reserve *zeros, dia_error *error) {
    dia_status status = try_silence(self, zeros, error);
    if (status == DIA_ERROR_MEMORY)
        return status;
    dia_status paired = pair_states(self, status == DIA_OK, status == DIA_OK ? error : NULL);
    if (paired != DIA_OK)
        return status == DIA_OK ? paired : status;
    const dia_stream_port *changed;
    for (int trial = 0; (changed = adopt_shapes(self, status == DIA_OK, trial > 0)); trial++) {
        if (trial == MOST_TRIALS)
            return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                            "state \"%s\" grows with every frame, and a stream's states keep their size",
                            dia_port_name(self, changed));
        DIA_TRY(status = try_silence(self, zeros, error));
    }
    return status == DIA_OK ? check_pairs(self, error) : status;
}

dia_status dia_settle_states(dia_stream *self, dia_error *error) {
    DIA_TRY(claim_the_rest(self, error));
    dia_reserve zeros = {0};
    dia_status status = settle(self, &zeros, error);
    dia_free(zeros.data);
    return status;
}
