#include "ops/ops.h"
#include "tensor/view.h"
#include "train/tape.h"
#include "train/unroll.h"

typedef struct lister {
    dia_trainer *trainer;
    bool *is_listed; /* by id */
    int end_id;      /* values from here on lie in a loop, and may differ in each turn */
} lister;

/* Settings that decide a shape are in the key of each plan already. */
static bool list(const lister *l, dia_value *value, bool decides_shape) {
    dia_decisions *decisions = &l->trainer->decisions;
    bool is_known =
        decides_shape ? value->dependence != DIA_ON_DATA || !value->producer : value->dependence < DIA_ON_SETTINGS;
    if (is_known || value->id >= l->end_id || l->is_listed[value->id])
        return true;
    l->is_listed[value->id] = true;
    return DIA_APPEND(&l->trainer->arena, decisions->values, decisions->count, value);
}

static bool add_round(const lister *l, const dia_instruction *instruction) {
    dia_decisions *decisions = &l->trainer->decisions;
    const dia_graph_stage *stage = instruction->stage;
    const dia_node *node = instruction->node;
    int before = decisions->count;
    for (int i = 0; stage && i < stage->body.input_count; i++)
        if (stage->decides[i] && !list(l, stage->body.inputs[i], true))
            return false;
    for (int i = 0; node && i < node->input_count; i++)
        if (node->inputs[i] && dia_guides_unrolling(node, i) && !list(l, node->inputs[i], dia_decides_shape(node, i)))
            return false;
    return decisions->count == before ||
           DIA_APPEND(&l->trainer->arena, decisions->round_ends, decisions->round_count, decisions->count);
}

static bool add_rounds(const lister *l, const dia_routine *routine) {
    for (const dia_instruction *i = routine->instructions; i && i < routine->instructions + routine->count; i++) {
        if (!add_round(l, i))
            return false;
        lister inner = *l;
        if (i->node && i->node->op == &dia_op_loop)
            inner.end_id = (int)dia_min(l->end_id, i->node->bodies->first_id);
        for (int k = 0; i->node && k < i->node->body_count; k++)
            if (!add_rounds(&inner, &i->routines[k]))
                return false;
    }
    return true;
}

dia_status dia_list_decisions(dia_trainer *trainer, dia_error *error) {
    const dia_model *model = trainer->model;
    dia_decisions *decisions = &trainer->decisions;
    lister l = {trainer, DIA_NEW(&trainer->arena, bool, model->graph->value_count), INT_MAX};
    bool has_memory = l.is_listed && add_rounds(&l, &model->schedule.main);
    int inputs = model->graph->input_count;
    int count = dia_first_target(trainer) + model->graph->output_count;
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
    dia_tensor *kept = tape->inputs + tape->trainer->model->graph->input_count;
    for (int i = first; i < end; i++) {
        dia_tensor found = dia_tape_tensor(tape, tape->plan->graph->input_count + i - first);
        DIA_TRY(dia_grow(tape->trainer->model->options.allocator, &tape->decided[i], dia_tensor_bytes(&found), error));
        kept[i] = dia_tensor_dense(found.dtype, found.rank, found.shape, tape->decided[i].data);
        dia_convert(&kept[i], &found);
    }
    return DIA_OK;
}

dia_status dia_decide(dia_tape *tape, const dia_request *whole, dia_error *error) {
    const dia_decisions *decisions = &tape->trainer->decisions;
    for (int i = 0; i < decisions->count; i++)
        tape->inputs[tape->trainer->model->graph->input_count + i] = (dia_tensor){0};
    for (int round = 0, known = 0; round < decisions->round_count; known = decisions->round_ends[round++]) {
        int end = decisions->round_ends[round];
        dia_request request = {whole->purpose,
                               0,
                               tape->inputs,
                               .is_part = whole->is_part,
                               .is_grouped = whole->is_grouped,
                               .first_decision = known,
                               .end_decision = end};
        DIA_TRY(dia_lay_out_tape(tape, &request, error));
        DIA_TRY(dia_run_steps(tape, 0, tape->plan->program->step_count, error));
        DIA_TRY(keep_decisions(tape, known, end, error));
    }
    return DIA_OK;
}
