/* What trainer.c, tape.c and nn.c share. diabolo/_training.py puts the keywords and the locks around them. */
#ifndef DIA_PYTHON_TRAINER_H
#define DIA_PYTHON_TRAINER_H

#include "extension.h"

typedef struct py_trainer {
    PyObject ob_base;
    py_model *model;
    dia_optimizer *optimizer;
    dia_trainer *trainer;
    dia_loss_sum *loss;
    PyObject *terms;              /* keeps the loss's models alive */
    dia_loss_options stated_loss; /* as it was before a data set completed it */
} py_trainer;

/* Whether the loss says what the targets are. */
static inline bool py_states_loss(const py_trainer *self) {
    return self->loss && (dia_loss_sum_kind(self->loss) || dia_loss_has_classes(self->stated_loss.kind));
}

/* A dict of arrays as the library takes it. Zeroed, it is empty. */
typedef struct py_tensors {
    dia_named_tensor *items;
    size_t count;
    PyObject *owners;
} py_tensors;

/* `what` names the argument. py_tensors_clear() follows, also after a failure. */
bool py_tensors_read(py_tensors *tensors, PyObject *mapping, const char *what);
void py_tensors_clear(py_tensors *tensors);

/* Stores a copy of `tensor` under `name`, unless it is NULL. */
bool py_dict_put_copy(PyObject *dict, const char *name, const dia_tensor *tensor);

#define METHOD(name, convention)                                                                                       \
    { #name, PY_FUNCTION(name), convention }

/* From the tuple of Optimizer._fields(). */
bool py_optimizer_options_read(PyObject *fields, dia_optimizer_options *options);
dia_optimizer *py_optimizer_new(PyObject *fields);

PyObject *py_trainer_fit(py_trainer *trainer, PyObject *arguments);
PyObject *py_trainer_forward(py_trainer *self, PyObject *arguments);

#endif
