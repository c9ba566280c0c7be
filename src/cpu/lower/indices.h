#ifndef DIA_CPU_LOWER_INDICES_H
#define DIA_CPU_LOWER_INDICES_H

/* The indices of a gather or a scatter, input 1, are a grid of tuples. Each chooses a place in the data. */

#include "cpu/lowering.h"

/* A place is the tuple's members times `weights`, plus its position in the grid times `strides`. */
typedef struct dia_index_form {
    int rank, length;
    int first_axis; /* of the data, which the first member indexes */
    dia_dtype dtype;
    int64_t shape[DIA_MAX_RANK], strides[DIA_MAX_RANK];
    int64_t sizes[DIA_MAX_RANK], weights[DIA_MAX_RANK];
} dia_index_form;

/* Whether each index chooses one element along an axis, and its position in the grid gives the other axes. */
bool dia_indexes_elements(const dia_node *node);

/* The first axes of the data that a place is chosen along, for tuples or elements. It holds all of the others. Indices
 * of elements that are broadcast over whole last axes choose slices too. */
int dia_indexed_axes(dia_lowering *lowering, const dia_node *node);

/* If the indices are constant, valid and evenly spaced along each axis of their grid, turns `data`
 * into the view of what they choose. */
bool dia_index_as_view(const dia_node *node, dia_cpu_view *data);

/* The places as int32 offsets in `data`, of which only the shape and the strides matter. The run fails
 * on an index that is out of range. */
dia_cpu_view dia_lower_places(dia_lowering *lowering, const dia_node *node, const dia_tensor *data);

#endif
