#ifndef DIA_OPS_TRILU_H
#define DIA_OPS_TRILU_H

#include "graph/node.h"

/* The matrices of a Trilu node. */
typedef struct dia_triangles {
    int64_t rows, columns, element; /* the last in bytes */
    bool is_upper;
} dia_triangles;

dia_triangles dia_triangles_of(const dia_node *node);

/* Rows [begin, end) of the result, counted through all the matrices. `diagonal` is NULL for the main one. */
void dia_trilu_rows(const dia_triangles *t, void *y, const void *x, const int64_t *diagonal, int64_t begin,
                    int64_t end);

#endif
