#ifndef DIA_TRAIN_TAPE_H
#define DIA_TRAIN_TAPE_H

#include "train/plan.h"

/* One run of a plan, with all its memory. Every batch of a trainer runs on one. */
struct dia_tape {
    dia_trainer *trainer;
    dia_tape *next_idle;
    dia_arena arena;
    dia_tensor *given;   /* by input: the caller's */
    dia_tensor *whole;   /* by input: as plans read them; then room for the decisions, and the targets */
    dia_tensor *inputs;  /* the same for the part that runs, with its decisions */
    dia_tensor *targets; /* by output: the caller's targets or gradients, with dtype 0 where there is none */
    dia_tensor *results, *input_gradients; /* for the caller, with dtype 0 where there is none */
    void **held;                           /* by variable: the blocks that the run reads, retained */
    int64_t key[3];                        /* for Dropout: the seed, the pass, and the first sample */
    bool has_key;
    dia_train_plan *plan;
    dia_reserve *decided; /* by decision */
    dia_reserve staged, addresses, memory;
    dia_reserve gradients, joined; /* they last from part to part: the variables' gradients, and the results */
    bool *is_reached;              /* by variable: whether it has a gradient there */
    dia_step_info *timings;        /* NULL unless the run is timed */
    bool can_go_back;
    double loss;    /* the mean over the samples */
    float weight;   /* of a sample in the gradients */
    double *counts; /* by BatchNorm: the values to a channel that its statistics came from */

    /* On a device with memory of its own: see resident.c. */
    dia_device_memory *device_memory;
    dia_buffer **buffers; /* by variable, its gradient; then two for each BatchNorm; then the loss's check */
    dia_reserve placed;   /* `addresses`, with buffers at the resident ports */
    bool defers;          /* the steps are only queued, and the update waits for all */

    /* See train/batch_split.h. */
    int64_t part_start, part_size; /* 0 if the batch runs whole */
    bool is_grouped;
    bool accumulates, is_dry; /* the caller sets them: the gradients will be kept; the plan will not run */
    size_t batch_bytes, least_memory;

    /* With ranks: see exchange.h. */
    int64_t first_sample;
    int64_t samples;       /* of this rank */
    double batch_size;     /* of all ranks */
    bool is_idle;          /* the shard is empty, and the plan is not run */
    int progress;          /* the barriers that it reached without a failure */
    dia_reserve exchanged; /* the sums of the gradients, and then the results */
};

/* An idle tape, or a new one. dia_tape_free() hands it back. */
dia_tape *dia_take_tape(dia_trainer *trainer, dia_error *error);
void dia_destroy_tapes(dia_tape *idle);

/* Sorts targets or gradients into `tape->targets`. */
dia_status dia_bind_outputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, dia_error *error);

/* Fills `tape->whole` from these inputs and the bound targets. */
dia_status dia_bind_inputs(dia_tape *tape, const dia_named_tensor *tensors, size_t count, bool must_copy,
                           dia_error *error);

/* Finds the plan for these inputs and the bound targets, lays out the memory, and checks the targets. */
dia_status dia_prepare_tape(dia_tape *tape, dia_purpose purpose, unsigned gradients, const dia_named_tensor *inputs,
                            size_t count, dia_error *error);

static inline bool dia_is_last_part(const dia_tape *tape) {
    return !tape->part_size || tape->part_start + tape->part_size >= tape->samples;
}

dia_status dia_prepare_next_part(dia_tape *tape, dia_error *error);

/* Prepares a tape again, once the ranks know that they have one sample among them. */
dia_status dia_prepare_for_one_sample(dia_tape *tape, dia_error *error);

/* Its parts: finding out the decisions, and taking one plan in place of any other. */
dia_status dia_decide(dia_tape *tape, const dia_request *whole, dia_error *error);
dia_status dia_lay_out_tape(dia_tape *tape, const dia_request *request, dia_error *error);

/* Gives the ports from `first` on their places: the variables' gradients their own, and the rest after the workspace.
 */
dia_status dia_place_ports(const dia_train_plan *plan, int first, dia_reserve *memory, dia_reserve *gradients,
                           void **addresses, dia_error *error);

dia_status dia_run_forward(dia_tape *tape, dia_error *error);

/* After a failure, which `status` gives, it only keeps up with the other ranks. */
dia_status dia_run_backward(dia_tape *tape, dia_status status, dia_error *error);

/* Runs steps [first, end) of the plan, and no exchange. */
dia_status dia_run_steps(dia_tape *tape, int first, int end, dia_error *error);

/* The dense tensor at a port, once the tape is prepared. */
dia_tensor dia_tape_tensor(const dia_tape *tape, int port);

/* The same as a program takes it, once the tape has run: an address, or a buffer. NULL for no port. */
static inline void *dia_tape_port(const dia_tape *tape, int port) {
    return port == DIA_NO_PORT ? NULL
                               : ((void **)(tape->plan->is_resident ? &tape->placed : &tape->addresses)->data)[port];
}

/* resident.c: fills `placed`; sets the gradients to zero; and frees the tape's share of the device. */
dia_status dia_place_on_device(dia_tape *tape, dia_error *error);
dia_status dia_clear_tape_gradients(dia_tape *tape, dia_error *error);
void dia_free_device_share(dia_tape *tape);

/* A variable's gradient after the backward pass, or NULL if none has reached it. */
static inline void *dia_tape_gradient(const dia_tape *tape, int variable) {
    return tape->is_reached[variable] ? dia_tape_port(tape, tape->plan->variables[variable].gradient) : NULL;
}

/* The tensor at a port as the caller sees it, which on an idle rank has no samples. */
dia_tensor dia_tape_result(const dia_tape *tape, int port);

/* Lets go of the variables, so that they can change in place. */
void dia_release_variables(dia_tape *tape);

/* Looks for where a NaN or an infinity first arose, by running the forward part again, and the backward one too if
 * that has run. Returns whether it found the place, which it then puts before the message of `symptom`. */
bool dia_explain_nan(dia_tape *tape, bool went_back, dia_error *symptom);

#endif
