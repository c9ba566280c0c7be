#ifndef DIA_GRAPH_ATTRIBUTE_H
#define DIA_GRAPH_ATTRIBUTE_H

#include "base/arena.h"

#include <diabolo/tensor.h>

/* The letters are those of dia_operator.attributes. */
typedef enum dia_attribute_kind {
    DIA_KIND_INT = 'i',
    DIA_KIND_REAL = 'f',
    DIA_KIND_TEXT = 's',
    DIA_KIND_TENSOR = 't',
    DIA_KIND_INTS = 'I',
    DIA_KIND_REALS = 'F',
    DIA_KIND_TEXTS = 'S'
} dia_attribute_kind;

/* A node's attributes are an array that ends with a NULL name. NULL is the empty array. */
typedef struct dia_attribute {
    const char *name;
    dia_attribute_kind kind;
    int count; /* of a list */
    union {
        int64_t integer;
        double real;
        const char *text;
        const dia_tensor *tensor;
        const int64_t *integers;
        const float *reals;
        const char *const *texts;
    };
} dia_attribute;

/* clang-format off */
#define DIA_INT(name, value) {name, DIA_KIND_INT, 0, .integer = (value)}
#define DIA_REAL(name, value) {name, DIA_KIND_REAL, 0, .real = (value)}
#define DIA_TEXT(name, value) {name, DIA_KIND_TEXT, 0, .text = (value)}
#define DIA_INTS(name, values, count) {name, DIA_KIND_INTS, count, .integers = (values)}
#define DIA_ATTRIBUTES(...) ((const dia_attribute[]){__VA_ARGS__, {0}})
/* clang-format on */

const dia_attribute *dia_find_attribute(const dia_attribute *attributes, const char *name);

/* Such as "a list of integers". */
const char *dia_kind_name(dia_attribute_kind kind);

/* A deep copy, or NULL when memory runs out. */
const dia_attribute *dia_copy_attributes(dia_arena *arena, const dia_attribute *attributes);

#endif
