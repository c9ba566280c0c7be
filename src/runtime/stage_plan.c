/* How a stage is planned for inference. */

#include "passes/passes.h"
#include "runtime/planner.h"

dia_status dia_model_planner(dia_model *model, dia_planner **planner, dia_error *error) {
    *planner = NULL;
    DIA_TRY(dia_check_supported(model, error));
    dia_model_lock(model);
    dia_status status = model->planner ? DIA_OK : dia_model_fetch(model, error);
    if (status == DIA_OK && !model->planner &&
        !(model->planner = dia_planner_new(model, model->schedule.stage_count, NULL, NULL, error)))
        status = DIA_ERROR_MEMORY;
    *planner = model->planner ? dia_planner_retain(model->planner) : NULL;
    dia_model_unlock(model);
    return status;
}

static void build(dia_plan *plan, const dia_planner *planner, const void *context) {
    const dia_model *model = planner->model;
    dia_part part = *(const dia_part *)context;
    part.inputs = plan->key.inputs;
    dia_admit(model->device, plan->graph, false);
    dia_specialise_part(plan->graph, model->graph, &part);
    if (model->device->backend->fuses)
        dia_optimise(plan->graph, plan->weight_cache);
    dia_target target = dia_target_of(plan, model);
    plan->program = dia_compile(model->device, plan->graph, &target);
}

dia_status dia_plan_stage(dia_planner *planner, const dia_graph_stage *stage, const dia_plan_key *key,
                          const bool *needed, dia_plan **plan, dia_error *error) {
    dia_part part = {&stage->body, NULL, planner->weight_cache, planner->variables, needed};
    return dia_planner_find(planner, stage->number, key, build, &part, plan, error);
}

dia_status dia_model_plan(dia_model *model, const dia_tensor *inputs, dia_plan **plan, dia_error *error) {
    const dia_graph_stage *stage = model->schedule.main.instructions->stage;
    dia_planner *planner;
    DIA_TRY(dia_model_planner(model, &planner, error));
    dia_plan_key key = {inputs, stage->decides, stage->body.input_count};
    dia_status status = dia_plan_stage(planner, stage, &key, NULL, plan, error);
    dia_planner_free(planner);
    return status;
}
