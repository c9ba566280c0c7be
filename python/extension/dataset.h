/* What dataset.c and fit.c share. */
#ifndef DIA_PYTHON_DATASET_H
#define DIA_PYTHON_DATASET_H

#include "trainer.h"

/* A data set over Python's arrays and sequences. It starts zeroed, and py_dataset_clear() ends it. */
typedef struct py_dataset {
    dia_dataset *dataset;
    struct py_source *sources;
    Py_ssize_t source_count;

    /* The first exception that a callback met, on whichever thread. The GIL guards these. */
    PyObject *failure[3];
    int failure_count;
} py_dataset;

/* Makes and prepares the data set. `examples` and `options` are the tuples of diabolo/_fit.py. */
bool py_dataset_prepare(py_dataset *self, const py_trainer *trainer, PyObject *examples, PyObject *options);
void py_dataset_clear(py_dataset *self);

/* Takes the exception that is set, to be raised once the library has returned. */
void py_dataset_keep_failure(py_dataset *self);

/* As py_call_end(), but a kept exception goes before the library's error. */
bool py_dataset_call_end(py_dataset *self, py_call *call, dia_status status);

#endif
