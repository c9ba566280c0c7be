#ifndef DIA_QUANTISE_SCALE_GROUP_H
#define DIA_QUANTISE_SCALE_GROUP_H

/* The wires that must be scaled together with an activation, if the layers that make it are to scale its channels. They
 * are joined by sums, and by functions with f(a x) = a f(x) such as Relu and MaxPool, as along a residual path. */

#include "quantise/job.h"

typedef struct dia_scale_group {
    dia_wire **wires;
    int count;
    int64_t channels;
    int rank; /* of the weights that read it */
    bool is_spatial;
    bool is_scalable; /* all that flows into it comes from layers and normalisations */
    bool has_exits;   /* other nodes read it too, which need a Mul that undoes the scaling */
} dia_scale_group;

/* Marks its wires, which no later group may then have. One that is not scalable has only the activation's wire. */
dia_scale_group dia_find_scale_group(dia_quantising *job, const dia_activation *activation);

/* Divides each channel of the values that the group's layers read, and leaves all others as they were. Without
 * scalable makers, that takes a Mul. */
void dia_divide_scale_group(dia_quantising *job, const dia_scale_group *group, const float *factors);

#endif
