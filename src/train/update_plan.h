#ifndef DIA_TRAIN_UPDATE_PLAN_H
#define DIA_TRAIN_UPDATE_PLAN_H

/* The last stage of a step, as a graph: it adds up the gradients, measures and clips them, and gives the next weights,
 * moments, averages and running statistics. It is a plan of its own because batches of any shape, several tapes, the
 * parts of a batch and the other ranks all lead to it. */

#include "ops/update.h"
#include "train/trainer.h"

/* What an update does. Each variable has a byte of these, and then each BatchNorm layer. */
enum {
    DIA_HAS_FRESH = 1,       /* the tape has a gradient for it */
    DIA_HAS_ACCUMULATED = 2, /* so has the trainer, and they are used up together */
    DIA_ACCUMULATES = 4,     /* the fresh gradient only joins the trainer's */
    DIA_MOVES_STATISTICS = 8
};

/* A module's trainer serves any optimiser, so the key goes on with its kind and its clipping norm. */
enum { DIA_UPDATE_KEY_BYTES = 4 * sizeof(double) };

/* What lies at a port. An output lies where the input of its kind does, so all changes are made in place. */
typedef enum dia_update_kind {
    DIA_PORT_VALUES = DIA_DESCENT_WEIGHTS,
    DIA_PORT_FIRST = DIA_DESCENT_FIRST,
    DIA_PORT_SECOND = DIA_DESCENT_SECOND,
    DIA_PORT_AVERAGE = DIA_DESCENT_AVERAGE,
    DIA_PORT_FRESH,
    DIA_PORT_ACCUMULATED,
    DIA_PORT_BATCH_MEAN,
    DIA_PORT_BATCH_VARIANCE,
    DIA_PORT_RULES,       /* a dia_descent for each variable */
    DIA_PORT_CORRECTIONS, /* a double for each layer, which makes its variance unbiased */
    DIA_PORT_CHECK,       /* the tape's check of its loss */
    DIA_PORT_SQUARES      /* a float for each gradient: the sum of its squares; and then the check, if there is one */
} dia_update_kind;

typedef struct dia_update_port {
    dia_update_kind kind;
    int index; /* of the variable or the layer */
} dia_update_port;

/* The plan for the trainer's `update.work`. Its `ports` describe its inputs and then its outputs, and its early steps
 * end with the squares and change nothing that lasts. With the lock held. The caller becomes an owner. */
dia_status dia_find_update_plan(dia_trainer *trainer, bool has_check, dia_plan **plan, dia_error *error);

static inline bool dia_is_resident_kind(dia_update_kind kind) {
    return kind != DIA_PORT_RULES && kind != DIA_PORT_CORRECTIONS && kind != DIA_PORT_SQUARES;
}

#endif
