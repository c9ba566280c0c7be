#ifndef DIA_TRAIN_NETWORK_H
#define DIA_TRAIN_NETWORK_H

/* What the parts of dia_build_forward() share. */

#include "train/plan.h"

typedef struct dia_network_builder {
    const dia_trainer *trainer;
    dia_train_plan *plan;
    dia_graph *graph;
    dia_specialiser copier, twin; /* the twin has a graph only if the file was made for another batch size */
    int64_t old_size, new_size;
    int next_norm, position; /* among the trainer's norms, and the model's nodes */
    uint64_t dropouts, turn; /* the second tells apart the turns of loops, and is 0 outside them */
    dia_value **levels;      /* see train/fake_quantise.h */
    dia_value *loss;         /* of the outputs so far */
    bool *is_needed;         /* by id, if the plan gives decisions; otherwise NULL */
    int64_t first_sample;    /* of the group whose copy of the network this builds */
} dia_network_builder;

/* network.c */
void dia_add_network_node(dia_network_builder *builder, const dia_node *original, bool has_twin);
int dia_add_early_output(dia_network_builder *builder, dia_value *value);

/* The key of Dropout and the random operators, which the plan gains as an input. */
dia_value *dia_key_of(dia_network_builder *builder);

/* modes.c: the layers that differ between training and inference. */
dia_node *dia_add_norm(dia_network_builder *builder, const dia_node *original, dia_node *pattern);
void dia_set_dropout_mode(dia_network_builder *builder, dia_node *pattern);

/* groups.c: a copy of the network for each group of samples, as train/samples.h says. */

/* Their builders, from one that has added no node yet. NULL after a failure. */
dia_network_builder *dia_start_groups(const dia_network_builder *whole, int *count);
void dia_add_to_groups(dia_network_builder *groups, int count, const dia_node *original);

/* Gives `whole` the model's outputs. One that does not start with a group's samples gains an axis for them. */
void dia_join_outputs(dia_network_builder *whole, dia_network_builder *groups, int count);

#endif
