#ifndef DIA_RUNTIME_VIEWS_H
#define DIA_RUNTIME_VIEWS_H

/* Runs a program on a caller's views, for functions that have no session. */

#include "backend/backend.h"
#include "base/os/threads.h"

enum { DIA_MAX_VIEWS = 4 };

/* Working memory that runs on any thread borrow and give back, so that they touch no fresh pages. */
typedef struct dia_workspaces {
    dia_mutex lock;
    const dia_allocator *allocator;
    int64_t room; /* bytes that may yet be kept */
    struct dia_workspace *unused;
} dia_workspaces;

void dia_workspaces_clear(dia_workspaces *workspaces);

/* Each input is as dia_plan_layout() planned it. A result is in the order of its output's axes. */
typedef struct dia_views {
    dia_tensor inputs[DIA_MAX_VIEWS], results[DIA_MAX_VIEWS];
    int input_count, result_count;
} dia_views;

/* `value` with its axes in `order`. */
dia_value *dia_emit_in_order(dia_graph *graph, dia_value *value, const int *order, int rank);

/* Makes an output of `value`, in an order that lets it be written straight to `result` if one does. */
void dia_add_result(dia_graph *graph, dia_value *value, const dia_tensor *result, dia_views *views);

/* The program is a host's. Views with gaps or reversed axes pass through dense copies. */
dia_status dia_run_on_views(const dia_program *program, const dia_views *views, dia_pool *pool,
                            dia_workspaces *workspaces, dia_error *error);

/* Optimises, lowers, runs and frees a specialised graph. `allocator` may be NULL. */
dia_status dia_run_once(dia_graph *graph, const dia_views *views, dia_pool *pool, const dia_allocator *allocator,
                        dia_error *error);

#endif
