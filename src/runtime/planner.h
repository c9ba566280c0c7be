#ifndef DIA_RUNTIME_PLANNER_H
#define DIA_RUNTIME_PLANNER_H

/* Makes and keeps the plans of one version of a model's variables, for its sessions or for a trainer. It holds on to
 * those variables, so any number of threads plan at once, and none holds the model's lock meanwhile. */

#include "passes/stages.h"
#include "runtime/model.h"

enum { DIA_PLAN_CACHE_SIZE = 8 };

/* All that tells one plan in a cache from another. */
typedef struct dia_plan_key {
    const dia_tensor *inputs; /* types, shapes and strides; dtype 0 for one that is absent */
    const bool *decides;      /* by input: its values count too */
    int input_count;
    const void *tag; /* any other bytes */
    size_t tag_size;
} dia_plan_key;

/* A program with all that it needs. It never changes. */
typedef struct dia_plan {
    atomic_int owners;
    dia_plan_key key; /* a copy, whose inputs are as the program reads them, with data just where they decide */
    dia_graph *graph;
    dia_weight_cache *weight_cache;
    const dia_program *program;
    void *ports; /* what its builder adds, in the graph's arena */
} dia_plan;

typedef struct dia_planner {
    atomic_int owners;
    const dia_model *model;
    uint64_t version;
    dia_weight_cache *weight_cache;
    void **variables; /* their data, or NULL for one that plans take as an input */
    dia_mutex lock;
    int cache_count;
    dia_plan *caches[][DIA_PLAN_CACHE_SIZE]; /* in each, the latest used first */
} dia_planner;

/* With the model's lock held. `is_live` says by variable which are inputs of plans, and may be NULL. */
dia_planner *dia_planner_new(const dia_model *model, int cache_count, bool (*is_live)(const void *user, int variable),
                             const void *user, dia_error *error);
dia_planner *dia_planner_retain(dia_planner *planner);
void dia_planner_free(dia_planner *planner);

/* Fills the plan's graph, which is empty, and lowers it. A failure sticks to the graph. */
typedef void dia_plan_builder(dia_plan *plan, const dia_planner *planner, const void *context);

/* The plan for a key, from the cache or new. The caller becomes an owner. */
dia_status dia_planner_find(dia_planner *planner, int cache, const dia_plan_key *key, dia_plan_builder *build,
                            const void *context, dia_plan **plan, dia_error *error);

/* A new plan that no cache keeps. The caller frees it, also after a failure. */
dia_status dia_planner_make(const dia_planner *planner, const dia_plan_key *key, dia_plan_builder *build,
                            const void *context, dia_plan **made, dia_error *error);

bool dia_plan_suits(const dia_plan *plan, const dia_plan_key *key);
void dia_plan_free(dia_plan *plan);

/* What compiling needs of the model and the plan. */
dia_target dia_target_of(const dia_plan *plan, const dia_model *model);

/* stage_plan.c: the plans of sessions. */

/* The planner of the current variables, with a cache for each stage. The caller becomes an owner. */
dia_status dia_model_planner(dia_model *model, dia_planner **planner, dia_error *error);

/* `needed` says by id which of the stage's outputs to compute, or is NULL. The key's tag says the same. */
dia_status dia_plan_stage(dia_planner *planner, const dia_graph_stage *stage, const dia_plan_key *key,
                          const bool *needed, dia_plan **plan, dia_error *error);

/* The two together, for a model that is one stage. */
dia_status dia_model_plan(dia_model *model, const dia_tensor *inputs, dia_plan **plan, dia_error *error);

#endif
