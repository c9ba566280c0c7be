#ifndef DIA_NN_CONFIG_H
#define DIA_NN_CONFIG_H

/* The tables from which configs are checked, displayed, written and read. */

#include "base/integers.h"
#include "graph/operator.h"

#include <diabolo/layers.h>

typedef enum dia_field_type {
    DIA_FIELD_INTEGER,
    DIA_FIELD_PAIR,
    DIA_FIELD_SHAPE, /* ends with its last size that is not 0 */
    DIA_FIELD_PER_AXIS,
    DIA_FIELD_REAL,
    DIA_FIELD_FLAG,
    DIA_FIELD_MODE,
    DIA_FIELD_INITIALIZER
} dia_field_type;

typedef struct dia_field {
    const char *name;
    size_t offset; /* in a dia_layer_config */
    dia_field_type type;
    double least, most;
} dia_field;

typedef enum dia_dimensions { DIA_NO_DIMENSIONS, DIA_NEEDS_DIMENSIONS, DIA_MAY_HAVE_DIMENSIONS } dia_dimensions;

/* A kind of layer or of initialiser. */
typedef struct dia_form {
    const char *name;
    const dia_field *fields[10]; /* end with NULL */
    const dia_operator *op;      /* the layer's node, or its main one */
    dia_dimensions dimensions;
    int displayed; /* so many of the first fields, if not all */
} dia_form;

/* NULL if there is no such kind. */
const dia_form *dia_layer_form(dia_layer_kind kind);
const dia_form *dia_initializer_form(dia_initializer_kind kind);
const char *dia_upsample_mode_name(dia_upsample_mode number);

static inline void *dia_field_in(const dia_layer_config *config, const dia_field *field) {
    return (char *)config + field->offset;
}

static inline int dia_normalized_rank(const dia_layer_config *config) {
    int rank = DIA_COUNT_OF(config->normalized_shape);
    while (rank > 1 && !config->normalized_shape[rank - 1])
        rank--;
    return rank;
}

/* How many integers a field of one of the four integer types has. */
static inline int dia_field_length(const dia_layer_config *config, const dia_field *field) {
    if (field->type == DIA_FIELD_SHAPE)
        return dia_normalized_rank(config);
    return field->type == DIA_FIELD_PER_AXIS ? config->dimensions : field->type == DIA_FIELD_PAIR ? 2 : 1;
}

static inline bool dia_is_pool(dia_layer_kind kind) {
    return kind == DIA_LAYER_MAX_POOL || kind == DIA_LAYER_AVG_POOL;
}

/* Such as "Conv2d". */
typedef struct dia_type_name {
    char text[32];
} dia_type_name;

dia_type_name dia_layer_type(const dia_layer_config *config);

/* Lays the caller's config over the defaults, and checks it. */
dia_status dia_read_layer_config(const dia_layer_config *given, dia_layer_config *config, dia_error *error);

#endif
