#ifndef DIA_TRAIN_TRAINER_H
#define DIA_TRAIN_TRAINER_H

/* What the parts of the trainer share. The model's lock guards all of a trainer that its tapes touch. */

#include "backend/mirror.h"
#include "onnx/untie.h"
#include "record/record.h"
#include "runtime/planner.h"
#include "runtime/reserve.h"
#include "tensor/view.h"
#include "train/optimizer.h"
#include "train/snapshot.h"

#include <diabolo/train.h>

enum { DIA_CHECKPOINT_VERSION = 2 };

/* A variable. A live one is an input of each run; any other is a constant of the plans. */
typedef struct dia_variable_state {
    uint8_t role; /* the model's dia_role, or that of the checkpoint that was loaded */
    bool is_frozen, is_unfixed, learns, is_live;
    float *master;   /* the values in float32, once a variable of another type has been live */
    void *seen;      /* the block that the plans or the master came from, retained; otherwise NULL */
    float *gradient; /* accumulated, if `has_gradient` */
    bool has_gradient;
    float *average;              /* once it has been updated with a moving average */
    const dia_node *dequantiser; /* of an integer variable: the node that gives its scales */
} dia_variable_state;

/* How a variable learns with LoRA. Without it, all are tuned whole. */
typedef enum dia_tuning { DIA_TUNED_WHOLE, DIA_TUNED_BY_ADAPTER, DIA_TUNED_ON_REQUEST } dia_tuning;

/* A call of dia_trainer_freeze(). */
typedef struct dia_freeze_call {
    const char *pattern;
    bool is_frozen, may_unfix;
} dia_freeze_call;

/* A BatchNorm node. */
typedef struct dia_norm_layer {
    const dia_node *node;
    int mean, variance; /* variables, or both -1 if the statistics cannot be copied back */
    unsigned chosen;    /* switches, as set by the caller or else by default */
    unsigned switches;  /* in force, given what is frozen */
    bool is_set;
    double observed_count, *observed; /* for recalibration: the means, then the variances */
} dia_norm_layer;

/* What the update's plan reads and writes beside the variables: see train/update_plan.h. */
typedef struct dia_update_tables {
    uint8_t *work; /* with room after it for the rest of the plan's key */
    dia_descent *rules;
    float *squares;
    double *corrections;
    dia_reserve addresses, memory;
    dia_device_memory *device_memory;
    dia_step_info summary; /* of the last that was timed */
} dia_update_tables;

/* The caches of a trainer's planner. */
enum { DIA_BATCH_PLANS, DIA_BATCH_SPLITS, DIA_UPDATE_PLANS, DIA_TRAINER_CACHES };

/* Computed data that decides a shape or a branch. A step finds it out in rounds, each of which runs as much of the
 * network as the next stage waits for. It then plans the whole for those values, so gradients cross the cuts. */
typedef struct dia_decisions {
    dia_value **values;
    int *round_ends; /* among the values */
    int count, round_count;
    bool *decides; /* for a plan's key: by input, then true for each value, and false for each target */
} dia_decisions;

struct dia_trainer {
    dia_model *model;
    dia_optimizer *optimizer;
    dia_device *device; /* the model's, or its host */
    /* The live variables, the gradients and the optimiser's state lie on the device, which also runs the update. */
    bool is_resident;
    dia_arena arena;
    dia_loss_options loss;
    uint64_t seed;
    int64_t passes; /* that have drawn random numbers */
    bool keep_modes, has_warned, has_observed;

    dia_ranks *ranks; /* NULL unless there are several */
    bool local_statistics, has_compared;
    double *shards;          /* two values for each rank */
    int64_t *gradient_order; /* the variables, about as a backward pass finishes them; NULL without ranks */

    dia_variable_state *variables;
    dia_norm_layer *norms;
    dia_freeze_call *choices;
    uint8_t *tunings; /* by variable, with LoRA; otherwise NULL */
    bool starts_frozen, skips_dropout;
    int variable_count, norm_count, choice_count;
    int version; /* of the checkpoints with whose rules the run began */
    bool *marks; /* by value, for choosing what learns */

    dia_planner *planner; /* of the constants and the switches as they stand, or NULL */
    dia_decisions decisions;
    dia_tape *idle_tapes, *own_tape;

    dia_update_tables update;
    double ema, weight;
    size_t max_memory, step_bytes; /* the second is what the last step needed beside the state */

    dia_snapshots kept;
    dia_record notes;
    dia_reserve profile;
    size_t profile_count;
};

static inline dia_tensor *dia_stored(const dia_trainer *trainer, int variable) {
    return &trainer->model->graph->variables[variable]->tensor;
}

/* The variable that this one is kept equal to, or else itself. A follower is never live: its leader stands in. */
static inline int dia_leader_of(const dia_trainer *trainer, int variable) {
    return trainer->version == 1 ? dia_origin_of(trainer->model->file, variable) : variable;
}

static inline dia_tuning dia_tuning_of(const dia_trainer *trainer, int variable) {
    return trainer->tunings ? (dia_tuning)trainer->tunings[variable] : DIA_TUNED_WHOLE;
}

/* A variable's shape, over dense floats. */
static inline dia_tensor dia_floats_like(const dia_trainer *trainer, int variable, const float *data) {
    const dia_tensor *stored = dia_stored(trainer, variable);
    return dia_tensor_dense(DIA_F32, stored->rank, stored->shape, (void *)data);
}

/* One zero, repeated over a shape. */
static inline dia_tensor dia_zeros_like(const dia_tensor *like) {
    static const float ZERO = 0;
    return dia_broadcast(&(dia_tensor){(void *)&ZERO, DIA_F32}, like);
}

/* selection.c */

/* Lists the BatchNorm nodes with their default switches, and decides what learns. */
dia_status dia_select_defaults(dia_trainer *trainer, dia_error *error);

/* Decides anew, after switches were chosen, and drops the plans. */
void dia_select_again(dia_trainer *trainer);

/* The same with the lock held, after the roles or the version have changed. */
void dia_select_afresh(dia_trainer *trainer);
void dia_warn_of_layers(const dia_trainer *trainer);

/* Marks, by value, those of the node's first inputs that carry no data. */
void dia_mark_inputs(const dia_model *model, const dia_node *node, int end, bool *marks);

/* Passes marks from weights that the graph computes back to their variables, and from followers to leaders. */
void dia_trace_marks(const dia_trainer *trainer, bool *marks);

/* patterns.c */

/* Whether the pattern matches the node's name or, if `by_module`, the path of its module. */
bool dia_matches_node(const char *pattern, const dia_node *node, bool by_module);

/* Says of each of the trainer's variables whether the pattern matches it. One that matches none is an error. It uses
 * `trainer->marks`, and so follows dia_select_defaults(). */
dia_status dia_match_pattern(const dia_trainer *trainer, const char *pattern, bool *is_match, dia_error *error);

/* Freezes all but what the patterns match, unless there are none. It follows dia_select_defaults(). */
dia_status dia_choose_only(dia_trainer *trainer, const char *const *patterns, size_t count, dia_error *error);

/* Sets what is frozen and unfixed from the trainer's choices. */
void dia_apply_choices(dia_trainer *trainer);

/* decisions.c */
dia_status dia_list_decisions(dia_trainer *trainer, dia_error *error);

/* values.c. All need the lock. */

/* Catches up with changes of the variables that were made behind the trainer's back. */
dia_status dia_follow_model(dia_trainer *trainer, dia_error *error);

/* The block of float32 values of a live variable. */
float *dia_live_values(const dia_trainer *trainer, int variable);

/* Puts a copy in the place of a block that others share. Unless the update is to change it, it is brought to the host.
 */
dia_status dia_own_block(const dia_trainer *trainer, void **block, bool is_for_update, dia_error *error);

/* Brings back all that a checkpoint holds. */
dia_status dia_fetch_state(dia_trainer *trainer, dia_error *error);

/* A change starts with dia_model_next_version(). It then opens all its variables, which can fail but
 * changes no value; writes their live values; and closes them, which rounds a master into its variable. */
dia_status dia_open_variable(dia_trainer *trainer, int variable, bool is_for_update, dia_error *error);
void dia_close_variable(dia_trainer *trainer, int variable);

#endif
