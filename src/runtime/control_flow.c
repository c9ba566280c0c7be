/* If and Loop. The importer spells Scan and SequenceMap as a Loop. */

#include "ops/control.h"
#include "runtime/interpreter.h"

#include <inttypes.h>
#include <string.h>

/* Planning gives up on a longer loop, which may never end. */
enum { MOST_PLANNED_TURNS = 1 << 20 };

/* For the node's own faults. Those of the nodes inside it name their path already. */
static dia_status blamed(const dia_node *node, dia_status status, dia_error *error) {
    if (status != DIA_OK)
        dia_node_blame(node, error);
    return status;
}

static dia_status assign(dia_interpreter *self, const dia_value *to, const dia_value *from, dia_error *error) {
    dia_datum *datum;
    DIA_TRY(dia_read_value(self, from, &datum, error));
    if (to)
        dia_slot_set(&self->heap, dia_slot_of(self, to), datum);
    return DIA_OK;
}

dia_status dia_interpret_if(dia_interpreter *self, const dia_instruction *instruction, dia_error *error) {
    const dia_node *node = instruction->node;
    int64_t condition = 0;
    bool is_known = true;
    DIA_TRY(blamed(node, dia_read_integer(self, node->inputs[0], &condition, &is_known, error), error));
    if (!is_known)
        return DIA_OK;
    int branch = condition ? DIA_THEN : DIA_ELSE;
    DIA_TRY(dia_interpret(self, &instruction->routines[branch], error));
    for (int i = 0; i < node->output_count; i++)
        DIA_TRY(assign(self, node->outputs[i], node->bodies[branch].outputs[i], error));
    return DIA_OK;
}

/* The node's outputs hold the carried values between turns, and gather the others. */
typedef struct loop {
    dia_interpreter *interpreter;
    const dia_node *node;
    const dia_body *body;
    int carried;
    int64_t count, condition;
    bool is_known; /* how long it goes on */
} loop;

static dia_status begin(loop *l, dia_error *error) {
    dia_interpreter *self = l->interpreter;
    const dia_node *node = l->node;
    DIA_TRY(dia_read_integer(self, node->inputs[DIA_LOOP_COUNT], &l->count, &l->is_known, error));
    DIA_TRY(dia_read_integer(self, node->inputs[DIA_LOOP_CONDITION], &l->condition, &l->is_known, error));
    for (int i = 0; i < l->carried; i++)
        DIA_TRY(assign(self, node->outputs[i], node->inputs[DIA_LOOP_CARRIED + i], error));
    for (int i = l->carried; i < node->output_count; i++)
        if (!dia_slot_renew(&self->heap, dia_slot_of(self, node->outputs[i]), error))
            return DIA_ERROR_MEMORY;
    return DIA_OK;
}

static dia_status begin_turn(const loop *l, int64_t turn, dia_error *error) {
    dia_value *const *inputs = l->body->inputs;
    DIA_TRY(dia_report_turn(l->interpreter, error));
    for (int i = DIA_LOOP_COUNT; i <= DIA_LOOP_CONDITION; i++)
        if (inputs[i]->uses)
            DIA_TRY(dia_write_integer(l->interpreter, inputs[i], &inputs[i]->tensor, i == DIA_LOOP_COUNT ? turn : true,
                                      error));
    for (int i = 0; i < l->carried; i++)
        DIA_TRY(assign(l->interpreter, inputs[DIA_LOOP_CARRIED + i], l->node->outputs[i], error));
    return DIA_OK;
}

static dia_status gather(const loop *l, int output, dia_error *error) {
    dia_interpreter *self = l->interpreter;
    const dia_value *value = l->body->outputs[1 + output];
    dia_slot *slot = dia_slot_of(self, l->node->outputs[output]);
    dia_datum *row;
    DIA_TRY(dia_read_value(self, value, &row, error));
    if (!row || !slot->value) {
        dia_slot_set(&self->heap, slot, NULL);
        return DIA_OK;
    }
    DIA_TRY(dia_check_kind(value, row, DIA_DATUM_TENSOR, error));
    dia_status status = dia_datum_append_row(&self->heap, slot->value, &row->tensor, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "output \"%.200s\"", value->name);
    return status;
}

static dia_status end_turn(loop *l, dia_error *error) {
    DIA_TRY(dia_read_integer(l->interpreter, l->body->outputs[0], &l->condition, &l->is_known, error));
    for (int i = 0; i < l->node->output_count; i++)
        DIA_TRY(i < l->carried ? assign(l->interpreter, l->node->outputs[i], l->body->outputs[1 + i], error)
                               : gather(l, i, error));
    return DIA_OK;
}

/* Without a turn, only the file can tell what the rows would have been like. */
static dia_status end(const loop *l, dia_error *error) {
    dia_interpreter *self = l->interpreter;
    for (int i = 0; i < l->node->output_count; i++) {
        dia_slot *slot = dia_slot_of(self, l->node->outputs[i]);
        if (!l->is_known)
            dia_slot_set(&self->heap, slot, NULL);
        if (i < l->carried || !slot->value || slot->value->kind != DIA_DATUM_ABSENT)
            continue;
        const dia_tensor *row = &l->body->declared[1 + i];
        dia_tensor none = {NULL, row->dtype ? row->dtype : DIA_F32, (int)dia_min(row->rank + 1, DIA_MAX_RANK)};
        memcpy(none.shape + 1, row->shape, (size_t)(none.rank - 1) * sizeof *row->shape);
        DIA_TRY(dia_tensor_check(&none, error));
        DIA_TRY(dia_datum_copy(&self->heap, slot->value, &none, error));
    }
    return DIA_OK;
}

dia_status dia_interpret_loop(dia_interpreter *self, const dia_instruction *instruction, dia_error *error) {
    const dia_node *node = instruction->node;
    loop l = {self, node, node->bodies, node->bodies->input_count - DIA_LOOP_CARRIED, INT64_MAX, true, true};
    DIA_TRY(blamed(node, begin(&l, error), error));
    for (int64_t turn = 0; l.is_known && l.condition && turn < l.count; turn++) {
        DIA_TRY(blamed(node, begin_turn(&l, turn, error), error));
        dia_status status = dia_interpret(self, instruction->routines, error);
        if (status != DIA_OK)
            dia_error_prefix(error, "turn %" PRId64 " of \"%.200s\"", turn, node->name);
        DIA_TRY(status);
        DIA_TRY(blamed(node, end_turn(&l, error), error));
        l.is_known &= self->mode != DIA_PLANS || turn < MOST_PLANNED_TURNS;
    }
    return blamed(node, end(&l, error), error);
}
