#ifndef DIA_OPS_TRANSPOSE_H
#define DIA_OPS_TRANSPOSE_H

#include "graph/node.h"

/* The `variant` of SpaceToDepth and DepthToSpace. */
enum { DIA_TO_DEPTH, DIA_TO_SPACE };

/* A pixel shuffle's result with more channels than this is best stored with its channels last. */
enum { DIA_MOST_SHUFFLED_PLANES = 4 };

/* Whether a DepthToSpace or SpaceToDepth counts channels as (channel, row, column), and not (row, column, channel). */
bool dia_is_channel_major(const dia_node *node);

#endif
