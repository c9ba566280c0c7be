#ifndef DIA_RUNTIME_MODEL_H
#define DIA_RUNTIME_MODEL_H

#include "backend/backend.h"
#include "base/map.h"
#include "base/os/threads.h"
#include "onnx/import.h"
#include "passes/stages.h"
#include "runtime/shared.h"

#include <stdatomic.h>

struct dia_model {
    dia_graph *graph;                  /* whose arena holds all the tables here */
    dia_tensor_info *inputs, *outputs; /* as declared, for each of the graph's */
    dia_onnx_file *file;               /* what saving writes. Only a model that callers never see may lack one */
    dia_model_options options;         /* `pool` is the one in use, and `allocator` the graph's copy */
    dia_pool *own_pool;
    dia_device *device;
    dia_tensor_info *variables;
    dia_map variables_by_name; /* to their values in the graph */
    dia_node **nodes;          /* the graph's, with those of an If's branches before it: all that can be trained */
    int node_count;
    bool *carries_data;  /* by value: whether it depends on the elements of an input */
    uint16_t *uses;      /* by value: see runtime/roles.h */
    bool *input_decides; /* a shape, by its values */
    bool *new_head;      /* by variable: dia_model_set_classes() has drawn it; NULL before any */
    dia_schedule schedule;
    _Atomic int64_t draws;        /* the runs so far that have drawn random numbers */
    dia_shared_variable **shared; /* by variable, if the model was made from a module; otherwise NULL */
    struct dia_shadow *shadow;    /* whose model this is, or NULL: see runtime/shadow.h */
    dia_model *former;            /* has the graph whose texts callers may still hold, after dia_model_replace() */
    dia_status (*keeper)(void *user, const char *variable, dia_error *error); /* see dia_model_set_keeper() */
    void *keeper_user;

    /* The lock guards the rest, and the address of each variable's data. A block of data never changes
     * while it is shared, so whoever has retained it needs no lock. */
    dia_mutex lock;              /* taken only through dia_model_lock() */
    _Atomic uint64_t version;    /* of the variables */
    struct dia_planner *planner; /* of this version, or NULL until a session needs it */
    struct dia_shadow *ahead;    /* has changes that are not merged yet; or NULL */
};

static inline bool dia_is_new_head(const dia_model *model, int variable) {
    return model->new_head && model->new_head[variable];
}

/* Makes a model of a graph, which it takes over, also when it fails. `options` are complete. The declarations lie in
 * the graph's arena, and may be NULL for a model that needs only plans and no session. */
dia_model *dia_model_from_graph(dia_graph *graph, dia_tensor_info *inputs, dia_tensor_info *outputs,
                                const dia_model_options *options, dia_error *error);

/* The same for the graph of a file, which the model can then describe and save. */
dia_model *dia_model_from_file(const dia_onnx_file *file, const dia_model_options *options, dia_error *error);

/* Fails if the model was loaded with `allow_unsupported`, and so can only be described. */
dia_status dia_check_supported(const dia_model *model, dia_error *error);

/* Lays the caller's options, which may be NULL, over the defaults. */
dia_status dia_read_model_options(const dia_model_options *given, dia_model_options *options, dia_error *error);

void dia_model_lock(dia_model *model);
void dia_model_unlock(dia_model *model);

/* Has a new model use these variables, listed in its graph's arena, in place of its own. */
void dia_model_share(dia_model *model, dia_shared_variable **variables);
void dia_model_stop_sharing(dia_model *model);

/* Without the lock, before a variable, or for NULL any, is read or changed: lets its keeper write it. */
dia_status dia_ask_keeper(dia_model *model, const char *variable, dia_error *error);

/* The same for all, and moves to the next version if others have changed shared variables. */
dia_status dia_model_catch_up(dia_model *model, dia_error *error);

/* With the lock held: gives the model the network of `other`, which it takes over. That has the same inputs, and as
 * many outputs, whose descriptions stay where they are. */
void dia_model_replace(dia_model *model, dia_model *other);

/* With the lock held, before the variables' bytes are read: brings back what a device holds. */
dia_status dia_model_fetch(dia_model *model, dia_error *error);

/* With the lock held, after variables have changed: drops all that was derived from them. */
void dia_model_next_version(dia_model *model);

/* The variable called `name`, which must have the shape of the caller's tensor. */
dia_status dia_find_variable(const dia_model *model, const char *name, const dia_tensor *given, dia_value **variable,
                             dia_error *error);

/* The index of the tensor called `name`, or an error that lists the names there are. */
dia_status dia_find_tensor(const dia_tensor_info *infos, int count, const char *kind, const char *name, int *index,
                           dia_error *error);

#endif
