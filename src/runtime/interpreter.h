#ifndef DIA_RUNTIME_INTERPRETER_H
#define DIA_RUNTIME_INTERPRETER_H

/* Follows a model's schedule for one session: plans and runs each stage, and does what lies between them.
 *
 * When it only plans, a tensor may have no data, and a value that depends on such data is not known at all. */

#include "runtime/datum.h"
#include "runtime/planner.h"

typedef enum dia_run_mode { DIA_PLANS, DIA_RUNS, DIA_PROFILES } dia_run_mode;

/* Where the caller wants an output. */
typedef struct dia_destination {
    const char *name;
    void *data;
    size_t capacity;
} dia_destination;

typedef struct dia_stage_state {
    dia_plan *plan; /* the latest */
    bool is_reached, is_timed;
    int timed_steps; /* in this run, or -1 */
    dia_reserve timings;
} dia_stage_state;

typedef struct dia_interpreter {
    dia_model *model;
    const dia_schedule *schedule;
    dia_planner *planner;
    dia_heap heap;
    dia_slot *slots;
    const dia_destination **destinations; /* by slot, or NULL */
    dia_stage_state *stages;
    const bool *needed; /* by id, for the main routine; NULL for all */

    /* For one stage at a time. */
    dia_tensor *ports;
    void **addresses;
    bool *wanted;
    dia_reserve workspace, timings;

    dia_run_mode mode;
    int64_t key[3]; /* the seed, the run, and the stages that it has run */
    dia_progress_callback *on_progress;
    void *progress_user;
    size_t steps_done, nodes_left;
} dia_interpreter;

/* Its tables lie in `arena`. */
dia_status dia_interpreter_init(dia_interpreter *self, dia_model *model, dia_arena *arena, dia_error *error);
void dia_interpreter_clear(dia_interpreter *self);

/* Forgets the latest run, and catches up with the model. The caller then fills the slots of the inputs. */
dia_status dia_interpreter_start(dia_interpreter *self, dia_run_mode mode, dia_error *error);

dia_status dia_interpret(dia_interpreter *self, const dia_routine *routine, dia_error *error);

static inline dia_slot *dia_slot_of(const dia_interpreter *self, const dia_value *value) {
    return &self->slots[self->schedule->slots[value->id]];
}

/* The datum of a value that has a slot, or NULL if it is omitted or not known. */
dia_status dia_read_value(dia_interpreter *self, const dia_value *value, dia_datum **datum, dia_error *error);

/* Checks that an output fits its destination. */
dia_status dia_check_destination(const dia_destination *destination, const dia_tensor *output, dia_error *error);

/* Tells the callback that no step has been made, so that it can cancel a loop of none. */
dia_status dia_report_turn(const dia_interpreter *self, dia_error *error);

/* Checks that the datum of a value is of this kind. */
dia_status dia_check_kind(const dia_value *value, const dia_datum *datum, dia_datum_kind kind, dia_error *error);

/* Reads a tensor of one integer or bool. `*is_known` becomes false if its element is not; an omitted one changes
 * nothing. */
dia_status dia_read_integer(dia_interpreter *self, const dia_value *value, int64_t *integer, bool *is_known,
                            dia_error *error);

/* Makes a value a tensor of one element, of `like`'s type and rank. */
dia_status dia_write_integer(dia_interpreter *self, const dia_value *value, const dia_tensor *like, int64_t integer,
                             dia_error *error);

/* run_stage.c. Planning never runs the last stage, as nothing depends on its data. */
dia_status dia_interpret_stage(dia_interpreter *self, const dia_graph_stage *stage, const bool *needed, bool is_last,
                               dia_error *error);

/* control_flow.c and sequences.c. They fill the slots of the outputs, which start unknown. */
dia_status dia_interpret_if(dia_interpreter *self, const dia_instruction *instruction, dia_error *error);
dia_status dia_interpret_loop(dia_interpreter *self, const dia_instruction *instruction, dia_error *error);
dia_status dia_interpret_container(dia_interpreter *self, const dia_node *node, dia_error *error);

#endif
