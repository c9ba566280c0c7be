#ifndef DIA_RUNTIME_MODEL_H
#define DIA_RUNTIME_MODEL_H

#include "base/store.h"
#include "cpu/kernels/kernels.h"
#include "onnx/import.h"

#include <pthread.h>
#include <stdatomic.h>

enum { DIA_PLAN_CACHE_SIZE = 8 };

struct dia_model {
    dia_onnx_file file;
    dia_model_options options; /* `pool` is the one in use, and `allocator` the graph's copy */
    dia_pool *own_pool;
    const dia_kernels *kernels; /* NULL on the reference back end */
    dia_tensor_info *variables;
    dia_map variables_by_name; /* to their values in the graph */
    bool *carries_data;        /* by value: whether it depends on the elements of an input */
    bool *input_decides;       /* a shape, by its values */

    /* The lock guards the rest, and the address of each variable's data. A block of data never changes
     * while it is shared, so whoever has retained it needs no lock. */
    pthread_mutex_t lock;
    _Atomic uint64_t version;                    /* of the variables */
    dia_store *store;                            /* of this version, or NULL until a plan needs it */
    struct dia_plan *plans[DIA_PLAN_CACHE_SIZE]; /* of this version, the latest used first */
};

/* Makes a model of a graph, which it takes over, also when it fails. `options` are complete. */
dia_model *dia_model_from_file(const dia_onnx_file *file, const dia_model_options *options, dia_error *error);

/* Lays the caller's options, which may be NULL, over the defaults. */
dia_status dia_read_model_options(const dia_model_options *given, dia_model_options *options, dia_error *error);

/* With the lock held, after variables have changed: drops all that was derived from them. */
void dia_model_next_version(dia_model *model);

/* The variable called `name`, which must have the shape of the caller's tensor. */
dia_status dia_find_variable(const dia_model *model, const char *name, const dia_tensor *given, dia_value **variable,
                             dia_error *error);

/* The index of the tensor called `name`, or an error that lists the names there are. */
dia_status dia_find_tensor(const dia_tensor_info *infos, int count, const char *kind, const char *name, int *index,
                           dia_error *error);

#endif
