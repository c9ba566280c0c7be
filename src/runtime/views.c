#include "runtime/views.h"

#include "backends/table.h"
#include "base/lock.h"
#include "base/memory.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "runtime/inputs.h"
#include "tensor/view.h"

#include <inttypes.h>

/* The memory itself starts DIA_ALIGNMENT bytes further on. */
typedef struct dia_workspace {
    struct dia_workspace *next;
    int64_t bytes;
} dia_workspace;

/* malloc hands large blocks back to the system, and faulting them in again can outlast the arithmetic. */
static dia_workspaces process_workspaces = {DIA_MUTEX_INITIALIZER, NULL, 64 << 20};

static dia_workspace *take_unused(dia_workspaces *workspaces) {
    dia_lock(&workspaces->lock);
    dia_workspace *workspace = workspaces->unused;
    if (workspace) {
        workspaces->unused = workspace->next;
        workspaces->room += workspace->bytes;
    }
    dia_unlock(&workspaces->lock);
    return workspace;
}

static dia_workspace *borrow(dia_workspaces *workspaces, int64_t bytes) {
    dia_workspace *workspace = take_unused(workspaces);
    if (workspace && workspace->bytes >= bytes)
        return workspace;
    dia_free(workspace);
    workspace = bytes < DIA_MAX_BYTES ? dia_alloc(workspaces->allocator, (size_t)bytes + DIA_ALIGNMENT) : NULL;
    if (workspace)
        workspace->bytes = bytes;
    return workspace;
}

static void give_back(dia_workspaces *workspaces, dia_workspace *workspace) {
    dia_lock(&workspaces->lock);
    bool is_kept = workspace->bytes < workspaces->room;
    if (is_kept) {
        workspace->next = workspaces->unused;
        workspaces->unused = workspace;
        workspaces->room -= workspace->bytes;
    }
    dia_unlock(&workspaces->lock);
    if (!is_kept)
        dia_free(workspace);
}

void dia_workspaces_clear(dia_workspaces *workspaces) {
    for (dia_workspace *workspace; (workspace = take_unused(workspaces));)
        dia_free(workspace);
}

__attribute__((destructor)) static void clear_at_unload(void) {
    dia_workspaces_clear(&process_workspaces);
}

dia_value *dia_emit_in_order(dia_graph *graph, dia_value *value, const int *order, int rank) {
    int64_t axes[DIA_MAX_RANK];
    for (int i = 0; i < rank; i++)
        axes[i] = order[i];
    return DIA_EMIT(graph, &dia_op_transpose, "layout", DIA_ATTRIBUTES(DIA_INTS("perm", axes, rank)), value);
}

void dia_add_result(dia_graph *graph, dia_value *value, const dia_tensor *result, dia_views *views) {
    dia_tensor *view = &views->results[views->result_count++];
    *view = *result;
    if (!dia_is_dense(result, NULL)) {
        int order[DIA_MAX_RANK];
        dia_memory_order(result, order);
        *view = dia_permuted(result, order);
        value = dia_emit_in_order(graph, value, order, result->rank);
    }
    dia_graph_output(graph, value);
}

/* Where a dense copy of `view` starts in a workspace of `*bytes`, which grows to hold it. */
static int64_t reserve(const dia_tensor *view, int64_t *bytes) {
    int64_t start = *bytes;
    *bytes += dia_round_up((int64_t)dia_tensor_bytes(view), DIA_ALIGNMENT);
    return start;
}

static dia_tensor dense_at(const dia_tensor *view, void *data) {
    return dia_tensor_dense(view->dtype, view->rank, view->shape, data);
}

dia_status dia_run_on_views(const dia_program *program, const dia_views *views, dia_pool *pool,
                            dia_workspaces *workspaces, dia_error *error) {
    int count = views->input_count + views->result_count;
    int64_t bytes = (int64_t)program->workspace_bytes, starts[2 * DIA_MAX_VIEWS];
    const dia_tensor *all[2 * DIA_MAX_VIEWS];
    for (int i = 0; i < count; i++) {
        bool is_input = i < views->input_count;
        all[i] = is_input ? &views->inputs[i] : &views->results[i - views->input_count];
        bool is_in_place = is_input ? dia_plan_reads_in_place(all[i]) : dia_is_dense(all[i], NULL);
        starts[i] = is_in_place ? -1 : reserve(all[i], &bytes);
    }
    dia_workspace *workspace = borrow(workspaces, bytes);
    if (!workspace)
        return dia_fail(error, DIA_ERROR_MEMORY, "out of memory: the call needs %" PRId64 " bytes", bytes);
    char *memory = (char *)workspace + DIA_ALIGNMENT;
    void *addresses[2 * DIA_MAX_VIEWS];
    for (int i = 0; i < count; i++) {
        addresses[i] = starts[i] < 0 ? all[i]->data : memory + starts[i];
        dia_tensor dense = dense_at(all[i], addresses[i]);
        if (starts[i] >= 0 && i < views->input_count)
            dia_copy_on_host(program->device, &dense, all[i]);
    }
    dia_status status =
        dia_run_program(program, &(dia_job){memory, addresses, addresses + views->input_count, pool}, error);
    for (int i = 0; status == DIA_OK && i < count; i++) {
        dia_tensor dense = dense_at(all[i], addresses[i]);
        if (starts[i] >= 0 && i >= views->input_count)
            dia_copy_on_host(program->device, all[i], &dense);
    }
    give_back(workspaces, workspace);
    return status;
}

static dia_status compile_and_run(dia_graph *graph, const dia_views *views, dia_pool *pool, dia_workspaces *workspaces,
                                  dia_error *error) {
    dia_tensor layouts[DIA_MAX_VIEWS];
    for (int i = 0; i < views->input_count; i++)
        layouts[i] = dia_plan_layout(&views->inputs[i]);
    dia_device *device;
    DIA_TRY(dia_default_backend()->open(&(dia_model_options){.allocator = workspaces->allocator}, &device, error));
    dia_graph_tidy(graph);
    dia_optimise(graph, NULL);
    const dia_program *program = dia_compile(device, graph, &(dia_target){.pool = pool, .inputs = layouts});
    dia_status status =
        program ? dia_run_on_views(program, views, pool, workspaces, error) : dia_graph_status(graph, error);
    dia_release_program(program);
    dia_close_device(device);
    return status;
}

dia_status dia_run_once(dia_graph *graph, const dia_views *views, dia_pool *pool, const dia_allocator *allocator,
                        dia_error *error) {
    dia_workspaces keeps_none = {DIA_MUTEX_INITIALIZER, allocator};
    dia_status status = compile_and_run(graph, views, pool, allocator ? &keeps_none : &process_workspaces, error);
    dia_graph_free(graph);
    return status;
}
