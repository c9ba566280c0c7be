#ifndef DIA_RUNTIME_ROLES_TRANSFORMS_H
#define DIA_RUNTIME_ROLES_TRANSFORMS_H

/* Products that are no layers: Fourier bases, filterbanks, filters of the input and conversions of colour. */

#include "graph/graph.h"

/* What lies behind a value. It is raw if it is not DIA_PROCESSED: an input, or what a fixed transform gives. */
enum {
    DIA_PROCESSED = 1,
    DIA_AFTER_LAYER = 2,
    DIA_RESTORED = 4,   /* the input's preparation is being undone */
    DIA_FEATURE_MAP = 8 /* channels, and two or more spatial axes */
};

/* A node that combines data with something stored. */
typedef struct dia_site {
    const dia_node *node;
    const dia_value *data;
    const dia_tensor *stored;      /* the variable behind the first constant operand, or NULL if that is computed */
    int index;                     /* of that operand */
    unsigned upstream, downstream; /* of the data, and of the result: see runtime/roles/downstream.h */
} dia_site;

enum { DIA_MAX_REMEMBERED = 16 };

typedef struct dia_tensor_list {
    const dia_tensor *items[DIA_MAX_REMEMBERED];
    int count;
} dia_tensor_list;

/* For a product with a weight. `bases` are the Fourier bases before it. */
bool dia_is_transform(const dia_site *s, const dia_tensor_list *bases);

#endif
