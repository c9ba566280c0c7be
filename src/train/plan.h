#ifndef DIA_TRAIN_PLAN_H
#define DIA_TRAIN_PLAN_H

#include "train/loss.h"
#include "train/trainer.h"
#include "train/widening.h"

typedef enum dia_purpose {
    DIA_FOR_LOSS,        /* gives the loss of the outputs that have targets, and goes back from it */
    DIA_FOR_TAPE,        /* gives all outputs, and goes back from them */
    DIA_FOR_EVALUATION,  /* gives outputs and the loss, with stored statistics */
    DIA_FOR_OBSERVATION, /* gives only the batch's statistics */
} dia_purpose;

/* What a plan is made for. */
typedef struct dia_request {
    dia_purpose purpose;
    unsigned gradients;               /* dia_gradient_kind */
    const dia_tensor *inputs;         /* in the model's order; the decisions that are known; see dia_first_target() */
    bool is_idle;                     /* with ranks: the shard is empty, and the inputs pretend to have samples */
    bool is_probed;                   /* fails at the first node whose result is not finite */
    bool is_whole_batch;              /* with ranks: they have one sample among them */
    bool is_part;                     /* of a batch: its gradients are added to those of the parts before */
    bool is_grouped;                  /* it has a copy of the network for each group of samples: see train/samples.h */
    int64_t saving;                   /* the bytes that recomputing activations should save */
    int first_decision, end_decision; /* if they differ, it gives those decisions and nothing else */
} dia_request;

/* A port is an index among the program's inputs and then its outputs, or DIA_NO_PORT. */
enum { DIA_NO_PORT = -1 };

typedef struct dia_output_ports {
    int result, seed, target, loss; /* the last has this output's loss for each sample */
    dia_head head;
    int64_t classes; /* if the target holds labels, and otherwise 0 */
} dia_output_ports;

typedef struct dia_variable_ports {
    int values, gradient;
    int earlier;     /* of a part: the input that lies where `gradient` does */
    bool is_reached; /* by a gradient. In a model with decisions all parts have all ports, so that they add up */
} dia_variable_ports;

typedef struct dia_norm_ports {
    int mean, variance; /* of the batch, in float64; the variance is biased */
    double count;
} dia_norm_ports;

/* Gradients that are summed over the ranks together: those at ports [first_port, end_port). */
typedef struct dia_bucket {
    int first_port, end_port;
    int ready_steps; /* no later step touches them */
    size_t bytes;
} dia_bucket;

/* One program, run in two parts: forward up to its early outputs, and backward from the seeds or the loss. It
 * never changes, and serves any version of the live variables. Its first inputs are the model's. */
typedef struct dia_train_plan {
    dia_plan *whole; /* in whose graph this lies */
    dia_request request;
    dia_graph *graph;
    dia_weight_cache *weight_cache;
    const dia_program *program;
    dia_output_ports *outputs;
    dia_variable_ports *variables;
    dia_norm_ports *norms;
    int *input_gradients;
    size_t bytes; /* of the workspace and the ports that a tape provides, but for the variables' gradients */
    size_t gradient_bytes;
    int first_gradient, end_gradient; /* the ports of those */
    bool has_network;                 /* while building: the model's own nodes have taken the inputs */
    int key;                          /* the port of the key of Dropout and the random operators */
    int loss;  /* an early output: for each of dia_sample_count() samples, the sum over the outputs with targets */
    int check; /* on a resident trainer, a last output for the update: 0, or NaN if the loss is not finite */
    const bool *is_resident; /* by port, or NULL */
    int weight;              /* a scalar input, from which the backward pass starts: what one sample counts for */

    /* With ranks. Plans of one signature have the same exchanges. */
    dia_bucket *buckets;
    int bucket_count;
    uint64_t signature;
} dia_train_plan;

/* Where a request's inputs go on with a dense float32 target for each output, whose dtype is 0 if it has none. */
static inline int dia_first_target(const dia_trainer *trainer) {
    return trainer->model->graph->input_count + trainer->decisions.count;
}

/* An empty batch counts as one sample, whose loss is 0. */
static inline int64_t dia_sample_count(const dia_trainer *trainer, const dia_tensor *inputs) {
    return trainer->model->graph->input_count && inputs->rank ? dia_max(inputs->shape[0], 1) : 1;
}

static inline int dia_port_count(const dia_train_plan *plan) {
    return plan->graph->input_count + plan->graph->output_count;
}

/* As a budget counts them. */
static inline size_t dia_plan_bytes(const dia_train_plan *plan) {
    return dia_add_bytes(dia_add_bytes(plan->bytes, plan->program->device_bytes),
                         dia_weight_cache_bytes(plan->weight_cache));
}

static inline const dia_value *dia_port(const dia_train_plan *plan, int port) {
    const dia_graph *graph = plan->graph;
    return port < graph->input_count ? graph->inputs[port] : graph->outputs[port - graph->input_count];
}

/* With the lock held: the planner for the model as it stands. The caller becomes an owner. */
dia_status dia_trainer_planner(dia_trainer *trainer, dia_planner **planner, dia_error *error);

/* A key with a request's inputs and this tag. */
dia_plan_key dia_request_key(const dia_trainer *trainer, const dia_request *request, const void *tag, size_t tag_size);

/* The plan for a request, from the cache or new. The caller becomes an owner. */
dia_status dia_find_plan(const dia_trainer *trainer, dia_planner *planner, const dia_request *request,
                         dia_train_plan **plan, dia_error *error);

/* What a trial of a request shows. */
typedef struct dia_trial {
    bool has_network;          /* also after a failure */
    bool results_have_samples; /* along axis 0 of each */
    size_t bytes;              /* the plan's, and the weight cache's */
} dia_trial;

/* Plans a request. Unless the plan `is_likely` to run, it displaces none from the cache. */
dia_status dia_try_plan(const dia_trainer *trainer, dia_planner *planner, const dia_request *request, bool is_likely,
                        dia_trial *trial, dia_error *error);

void dia_train_plan_free(dia_train_plan *plan);
void dia_drop_plans(dia_trainer *trainer);

/* network.c: builds the forward graph with its early outputs. Output ports still count from 0. */
void dia_build_forward(const dia_trainer *trainer, const dia_planner *planner, dia_train_plan *plan);

/* accumulate.c: for a part, gives each gradient its `earlier` input; and later, once the nodes are in their last order,
 * adds each to that as soon as it is made. */
void dia_add_earlier_gradients(const dia_trainer *trainer, dia_train_plan *plan);
void dia_carry_gradients(const dia_trainer *trainer, dia_train_plan *plan);

/* buckets.c: sets the trainer's `gradient_order`, and a compiled plan's buckets and signature. */
dia_status dia_order_gradients(dia_trainer *trainer, dia_error *error);
void dia_schedule_exchanges(const dia_trainer *trainer, dia_train_plan *plan);

/* nan_probes.c: puts a check after each node of a tidy graph, but for those of the built-in losses. */
void dia_insert_probes(dia_graph *graph);

/* Whether all elements of a dense tensor are finite. */
bool dia_is_finite(const dia_tensor *tensor);

#endif
