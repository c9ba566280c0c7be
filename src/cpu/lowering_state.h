#ifndef DIA_CPU_LOWERING_STATE_H
#define DIA_CPU_LOWERING_STATE_H

/* What lowering.c, which serves the functions that lower nodes, shares with compile.c, which drives them. */

#include "cpu/lowering.h"
#include "cpu/program.h"
#include "passes/liveness.h"

typedef struct dia_cpu_buffer {
    dia_cpu_address address;
    dia_span span; /* `first` is -1 until a step names the buffer */
    bool is_lasting;
    struct dia_cpu_buffer *host; /* the buffer whose memory it takes over, in place */
    void *twin;                  /* what an accelerator knows of it */
} dia_cpu_buffer;

typedef struct dia_value_place {
    dia_cpu_view *view, *copy; /* where it lies, and its latest copy in another order */
    const dia_node *container; /* the first Concat that reads it, or a Pad that alone does */
    const dia_node *norm;      /* the first BatchNormalization that reads it */
    const dia_node *shuffle;   /* a DepthToSpace that alone reads it */
    dia_cpu_view *moments;     /* partial ones, if the convolution that wrote it gathered them */
    int64_t start;             /* along the axis of a Concat that contains it */
    int first_output;          /* 1 + its first place among the graph's outputs, or 0 */
    bool is_shuffled;          /* it lies nowhere, as its producer wrote the result of `shuffle` */
} dia_value_place;

typedef struct dia_draft_step {
    dia_step_request request;
    const dia_node *node;
    dia_step_info info;
    bool derives; /* prepares an operand for the node's own steps */
    bool is_late; /* it only checks what it reads, so an accelerator may put it last */
} dia_draft_step;

struct dia_lowering {
    dia_graph *graph;
    dia_cpu_target target;
    dia_arena drafts;        /* all that the finished program does not need */
    dia_value_place *places; /* by id */
    int *next_output;        /* by output: 1 + the next place of the same value, or 0 */
    dia_draft_step **steps;
    int step_count, early_steps;
    const dia_node *node; /* being lowered */
    int nominal_threads;  /* if not 0, work is cut for this many whatever the pool has */
    bool is_fusion_taken;
    bool is_on_device;      /* the accelerator has taken the node, and so is offered its copies and chains */
    dia_cpu_buffer nowhere; /* stands in after a failure */
};

/* A dense view of a new buffer at `address`. */
dia_cpu_view dia_lower_buffer(dia_lowering *lowering, dia_cpu_address address, const dia_tensor *like,
                              const int *order);

/* Where a part writes its output: in the whole's, which lies in `order` unless it has been placed already. */
dia_cpu_view dia_lower_in_whole(dia_lowering *lowering, const int *order);

#endif
