/* Running a model. Each call borrows a session, so any number of threads may be inside at once. */
#include "extension.h"

typedef struct py_session {
    struct py_session *next;
    dia_session *session;
    py_call call;
} py_session;

static py_session *borrow_session(py_model *self) {
    py_session *borrowed = self->unused;
    if (borrowed) {
        self->unused = borrowed->next;
        return borrowed;
    }
    borrowed = PyMem_Malloc(sizeof *borrowed);
    if (!borrowed) {
        PyErr_NoMemory();
        return NULL;
    }
    py_call *call = &borrowed->call;
    py_call_begin(call);
    borrowed->session = dia_session_new(self->model, &call->error);
    if (!py_call_end(call, borrowed->session ? DIA_OK : call->error.code)) {
        dia_session_free(borrowed->session);
        PyMem_Free(borrowed);
        return NULL;
    }
    dia_session_set_progress(borrowed->session, py_on_progress, call);
    return borrowed;
}

void py_model_free_sessions(py_model *self) {
    while (self->unused) {
        py_session *unused = self->unused;
        self->unused = unused->next;
        dia_session_free(unused->session);
        PyMem_Free(unused);
    }
}

/* Binds an input, and gives the array that holds its elements. */
static PyObject *bind_input(dia_session *session, PyObject *key, PyObject *value) {
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(key, &length);
    if (!name || strlen(name) != (size_t)length) {
        PyErr_Clear();
        return py_fail(DIA_ERROR_ARGUMENT, "%R is not the name of an input", key);
    }
    dia_tensor tensor;
    dia_error error;
    PyObject *array = py_array_read(value, name, &tensor);
    if (array && dia_session_set_input(session, name, &tensor, &error) != DIA_OK)
        Py_SETREF(array, py_raise(&error));
    return array;
}

/* A session still points at the arrays of its last run, so every input must be bound anew. */
static bool check_complete(const dia_model *model, PyObject *inputs) {
    size_t count = dia_model_input_count(model);
    if ((size_t)PyDict_GET_SIZE(inputs) == count)
        return true;
    for (size_t i = 0; i < count; i++) {
        const char *name = dia_model_input(model, i)->name;
        if (!PyDict_GetItemString(inputs, name)) {
            py_fail(DIA_ERROR_ARGUMENT, "input \"%s\" is missing", name);
            return false;
        }
    }
    return true;
}

/* Gives a dict of the bound arrays, which no other thread can change. */
static PyObject *bind_inputs(const dia_model *model, dia_session *session, PyObject *inputs) {
    if (!PyDict_Check(inputs) && !PyObject_HasAttrString(inputs, "keys"))
        return py_fail(DIA_ERROR_ARGUMENT, "the inputs must be a dict of arrays by name, not %s",
                       Py_TYPE(inputs)->tp_name);
    PyObject *bound = PyDict_New(), *key, *value;
    bool is_bound = bound && PyDict_Update(bound, inputs) == 0;
    for (Py_ssize_t position = 0; is_bound && PyDict_Next(bound, &position, &key, &value);) {
        PyObject *array = bind_input(session, key, value);
        is_bound = array && (array == value || PyDict_SetItem(bound, key, array) == 0);
        Py_XDECREF(array);
    }
    if (!is_bound || !check_complete(model, bound))
        Py_CLEAR(bound);
    return bound;
}

/* Makes an array for a planned output, and has the session write to it. */
static PyObject *bind_output(const dia_model *model, dia_session *session, size_t index) {
    const dia_tensor *planned = dia_session_output(session, index);
    dia_tensor tensor;
    dia_error error;
    PyObject *array = py_array_new(planned->dtype, planned->rank, planned->shape, &tensor);
    if (array && dia_session_set_output(session, dia_model_output(model, index)->name, tensor.data,
                                        dia_tensor_bytes(&tensor), &error) != DIA_OK)
        Py_SETREF(array, py_raise(&error));
    return array;
}

static PyObject *execute(py_model *self, py_session *borrowed, dia_status (*run)(dia_session *, dia_error *)) {
    PyObject *outputs = PyDict_New();
    for (Py_ssize_t i = 0; outputs && i < PyTuple_GET_SIZE(self->output_names); i++) {
        PyObject *array = bind_output(self->model, borrowed->session, (size_t)i);
        if (!array || PyDict_SetItem(outputs, PyTuple_GET_ITEM(self->output_names, i), array) < 0)
            Py_CLEAR(outputs);
        Py_XDECREF(array);
    }
    if (!outputs)
        return NULL;
    py_call_begin(&borrowed->call);
    if (!py_call_end(&borrowed->call, run(borrowed->session, &borrowed->call.error)))
        Py_CLEAR(outputs);
    return outputs;
}

static PyObject *with_plan(py_model *self, PyObject *inputs, PyObject *(*action)(py_model *, py_session *)) {
    py_session *borrowed = borrow_session(self);
    if (!borrowed)
        return NULL;
    PyObject *result = NULL, *bound = bind_inputs(self->model, borrowed->session, inputs);
    if (bound) {
        py_call_begin(&borrowed->call);
        if (py_call_end(&borrowed->call, dia_session_plan(borrowed->session, &borrowed->call.error)))
            result = action(self, borrowed);
        Py_DECREF(bound);
    }
    borrowed->next = self->unused;
    self->unused = borrowed;
    return result;
}

static PyObject *shape_of(const dia_tensor *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int axis = 0; shape && axis < tensor->rank; axis++) {
        PyObject *size = PyLong_FromLongLong(tensor->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

PyObject *py_describe_step(const dia_step_info *step) {
    return Py_BuildValue("{sN ss ss ss ss sN sd sd sL sd sz}", "name", py_text(step->name), "op", step->op, "fused",
                         step->fused, "backend", step->backend, "kernel", step->kernel, "shape",
                         shape_of(&step->output), "flops", step->flops, "bytes", step->bytes, "tasks",
                         (long long)step->tasks, "seconds", step->seconds, "reason", step->reason);
}

static PyObject *outputs_of_run(py_model *self, py_session *borrowed) {
    return execute(self, borrowed, dia_session_run);
}

static PyObject *peak_memory(py_model *Py_UNUSED(self), py_session *borrowed) {
    return PyLong_FromSize_t(dia_session_peak_memory(borrowed->session));
}

static PyObject *timed_steps(py_model *self, py_session *borrowed) {
    PyObject *outputs = execute(self, borrowed, dia_session_profile);
    if (!outputs)
        return NULL;
    Py_DECREF(outputs);
    Py_ssize_t count = (Py_ssize_t)dia_session_step_count(borrowed->session);
    PyObject *steps = PyList_New(count);
    for (Py_ssize_t i = 0; steps && i < count; i++) {
        PyObject *step = py_describe_step(dia_session_step(borrowed->session, (size_t)i));
        if (!step || PyList_SetItem(steps, i, step) < 0)
            Py_CLEAR(steps);
    }
    return steps;
}

PyObject *py_model_run(py_model *self, PyObject *inputs) {
    return with_plan(self, inputs, outputs_of_run);
}

PyObject *py_model_plan(py_model *self, PyObject *inputs) {
    return with_plan(self, inputs, peak_memory);
}

PyObject *py_model_profile(py_model *self, PyObject *inputs) {
    return with_plan(self, inputs, timed_steps);
}
