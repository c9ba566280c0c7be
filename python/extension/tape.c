/* Batches as dicts of arrays, and the forward and backward passes of a hand-written loop. */
#include "trainer.h"

static bool read_entry(py_tensors *tensors, PyObject *key, PyObject *value) {
    Py_ssize_t length;
    dia_named_tensor *item = &tensors->items[tensors->count++];
    item->name = PyUnicode_AsUTF8AndSize(key, &length);
    if (!item->name || strlen(item->name) != (size_t)length) {
        PyErr_Clear();
        py_fail(DIA_ERROR_ARGUMENT, "%R is not the name of an input or output", key);
        return false;
    }
    PyObject *array = py_array_read(value, item->name, &item->tensor);
    bool is_kept = array && PyDict_SetItem(tensors->owners, key, array) == 0;
    Py_XDECREF(array);
    return is_kept;
}

bool py_tensors_read(py_tensors *tensors, PyObject *mapping, const char *what) {
    if (!PyDict_Check(mapping) && !PyObject_HasAttrString(mapping, "keys")) {
        py_fail_type(DIA_ERROR_ARGUMENT, mapping, "the %s must be a dict of arrays by name", what);
        return false;
    }
    if (!(tensors->owners = PyDict_New()) || PyDict_Update(tensors->owners, mapping) < 0)
        return false;
    if (!(tensors->items = PyMem_New(dia_named_tensor, (size_t)PyDict_Size(tensors->owners)))) {
        PyErr_NoMemory();
        return false;
    }
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(tensors->owners, &position, &key, &value);)
        if (!read_entry(tensors, key, value))
            return false;
    return true;
}

void py_tensors_clear(py_tensors *tensors) {
    PyMem_Free(tensors->items);
    Py_XDECREF(tensors->owners);
}

bool py_dict_put_copy(PyObject *dict, const char *name, const dia_tensor *tensor) {
    if (!tensor)
        return true;
    dia_tensor copy;
    PyObject *array = py_array_new(tensor->dtype, tensor->rank, tensor->shape, &copy);
    if (array)
        memcpy(copy.data, tensor->data, dia_tensor_bytes(tensor));
    return py_dict_put(dict, name, array);
}

typedef struct py_tape {
    PyObject ob_base;
    py_trainer *trainer;
    dia_tape *tape; /* NULL while a backward pass runs, and after one that succeeded */
} py_tape;

static PyTypeObject *tape_type;

static void tape_dealloc(PyObject *object) {
    py_tape *self = (py_tape *)object;
    dia_tape_free(self->tape);
    Py_XDECREF(self->trainer);
    py_free_instance(object);
}

static PyObject *results(const py_tape *self, const dia_tensor_info *(*info_at)(const dia_model *, size_t),
                         const dia_tensor *(*result_at)(const dia_tape *, size_t)) {
    const dia_model *model = self->trainer->model->model;
    PyObject *arrays = PyDict_New();
    for (size_t i = 0; arrays && info_at(model, i); i++)
        if (!py_dict_put_copy(arrays, info_at(model, i)->name, result_at(self->tape, i)))
            Py_CLEAR(arrays);
    return arrays;
}

static PyObject *go_back(py_tape *self, const py_tensors *gradients) {
    dia_tape *tape = self->tape;
    if (!tape)
        return py_fail(DIA_ERROR_ARGUMENT, "the backward pass has run already, and has used up what it needs");
    self->tape = NULL;
    py_call call;
    py_call_begin(&call);
    bool is_done = py_call_end(&call, dia_tape_backward(tape, gradients->items, gradients->count, &call.error));
    self->tape = tape;
    if (!is_done)
        return NULL;
    PyObject *arrays = results(self, dia_model_input, dia_tape_input_gradient);
    self->tape = NULL;
    dia_tape_free(tape);
    return arrays;
}

static PyObject *backward(py_tape *self, PyObject *mapping) {
    py_tensors gradients = {0};
    PyObject *arrays = py_tensors_read(&gradients, mapping, "gradients") ? go_back(self, &gradients) : NULL;
    py_tensors_clear(&gradients);
    return arrays;
}

static PyMethodDef methods[] = {
    {"backward", PY_FUNCTION(backward), METH_O,
     "backward($self, gradients, /)\n--\n\n"
     "From the gradients of outputs, add to those of the variables. Return those of the inputs, if asked for."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "All that the backward pass of one Trainer.forward() needs."},
    {Py_tp_dealloc, tape_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyObject *py_trainer_forward(py_trainer *self, PyObject *arguments) {
    PyObject *mapping, *pair = NULL;
    unsigned gradients;
    if (!PyArg_ParseTuple(arguments, "OI", &mapping, &gradients))
        return NULL;
    py_tensors inputs = {0};
    py_tape *tape = py_tensors_read(&inputs, mapping, "inputs") ? (py_tape *)PyType_GenericAlloc(tape_type, 0) : NULL;
    if (tape) {
        tape->trainer = (py_trainer *)Py_NewRef((PyObject *)self);
        py_call call;
        py_call_begin(&call);
        tape->tape = dia_trainer_forward(self->trainer, inputs.items, inputs.count, gradients, &call.error);
        if (py_call_end(&call, tape->tape ? DIA_OK : call.error.code))
            pair = Py_BuildValue("NO", results(tape, dia_model_output, dia_tape_output), tape);
    }
    Py_XDECREF(tape);
    py_tensors_clear(&inputs);
    return pair;
}

bool py_add_tape(PyObject *module) {
    return (tape_type = py_add_type(module, "diabolo.Tape", sizeof(py_tape), slots)) != NULL;
}
