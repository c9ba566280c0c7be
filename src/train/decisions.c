#include "tensor/view.h"
#include "train/tape.h"

static bool add_round(dia_trainer *trainer, const dia_graph_stage *stage, bool *is_listed) {
    dia_decisions *decisions = &trainer->decisions;
    int before = decisions->count;
    for (int i = 0; i < stage->body.input_count; i++) {
        dia_value *value = stage->body.inputs[i];
        if (!stage->decides[i] || value->dependence != DIA_ON_DATA || !value->producer || is_listed[value->id])
            continue;
        is_listed[value->id] = true;
        if (!DIA_APPEND(&trainer->arena, decisions->values, decisions->count, value))
            return false;
    }
    return decisions->count == before ||
           DIA_APPEND(&trainer->arena, decisions->round_ends, decisions->round_count, decisions->count);
}

dia_status dia_list_decisions(dia_trainer *trainer, dia_error *error) {
    const dia_model *model = trainer->model;
    const dia_routine *main = &model->schedule.main;
    dia_decisions *decisions = &trainer->decisions;
    bool *is_listed = DIA_NEW(&trainer->arena, bool, model->file.graph->value_count), has_memory = is_listed != NULL;
    for (int i = 0; has_memory && i < main->count; i++)
        has_memory = !main->instructions[i].stage || add_round(trainer, main->instructions[i].stage, is_listed);
    int inputs = model->file.graph->input_count;
    int count = dia_first_target(trainer) + model->file.graph->output_count;
    if (!has_memory || !(decisions->decides = DIA_NEW(&trainer->arena, bool, count)))
        return dia_fail_memory(error);
    for (int i = 0; i < inputs + decisions->count; i++)
        decisions->decides[i] = i >= inputs || model->input_decides[i];
    if (decisions->count && trainer->ranks)
        return dia_fail(
            error, DIA_ERROR_UNSUPPORTED,
            "\"%.200s\" is computed from the data and decides a shape, so the model trains only on one rank",
            decisions->values[0]->name);
    return DIA_OK;
}

static dia_status keep_decisions(dia_tape *tape, int first, int end, dia_error *error) {
    dia_tensor *kept = tape->inputs + tape->trainer->model->file.graph->input_count;
    for (int i = first; i < end; i++) {
        dia_tensor found = dia_tape_tensor(tape, tape->plan->graph->input_count + i - first);
        DIA_TRY(dia_grow(tape->trainer->model->options.allocator, &tape->decided[i], dia_tensor_bytes(&found), error));
        kept[i] = dia_tensor_dense(found.dtype, found.rank, found.shape, tape->decided[i].data);
        dia_convert(&kept[i], &found);
    }
    return DIA_OK;
}

dia_status dia_decide(dia_tape *tape, dia_purpose purpose, dia_error *error) {
    const dia_decisions *decisions = &tape->trainer->decisions;
    for (int i = 0; i < decisions->count; i++)
        tape->inputs[tape->trainer->model->file.graph->input_count + i] = (dia_tensor){0};
    for (int round = 0, known = 0; round < decisions->round_count; known = decisions->round_ends[round++]) {
        int end = decisions->round_ends[round];
        dia_request request = {purpose, 0, tape->inputs, .first_decision = known, .end_decision = end};
        DIA_TRY(dia_lay_out_tape(tape, &request, error));
        DIA_TRY(dia_run_steps(tape, 0, tape->plan->program->step_count, error));
        DIA_TRY(keep_decisions(tape, known, end, error));
    }
    return DIA_OK;
}
