#ifndef DIA_RUNTIME_PLAN_H
#define DIA_RUNTIME_PLAN_H

#include "runtime/model.h"
#include "runtime/split.h"

/* A program for one set of inputs and one version of the variables. It never changes. */
typedef struct dia_plan {
    atomic_int owners;
    uint64_t version;
    dia_tensor *inputs; /* types, shapes and strides, with data for those that decide a shape */
    dia_graph *graph;
    dia_store *store;
    const dia_cpu_program *program; /* or on the GPU, */
    const dia_split *split;         /* this */
    const dia_step_info *steps;
    int step_count;
    size_t workspace_bytes;
} dia_plan;

bool dia_plan_suits(const dia_plan *plan, const dia_model *model, const dia_tensor *inputs);

/* The model's plan for these inputs, from its cache or new. The caller becomes an owner. */
dia_status dia_model_plan(dia_model *model, const dia_tensor *inputs, dia_plan **plan, dia_error *error);

dia_status dia_plan_run(const dia_plan *plan, const dia_cpu_job *job, dia_error *error);

void dia_plan_free(dia_plan *plan);

#endif
