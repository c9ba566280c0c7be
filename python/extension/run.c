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

static const dia_tensor_info *find_input(const dia_model *model, const char *name) {
    for (size_t i = 0; i < dia_model_input_count(model); i++)
        if (!strcmp(dia_model_input(model, i)->name, name))
            return dia_model_input(model, i);
    return NULL;
}

/* Gives a list of the arrays that hold the elements. */
static PyObject *bind_sequence(dia_session *session, const char *name, PyObject *value) {
    if (!PyList_Check(value) && !PyTuple_Check(value))
        return py_fail_type(DIA_ERROR_TYPE, value, "input \"%s\" is a sequence: give a list of arrays", name);
    PyObject *arrays = PySequence_List(value);
    Py_ssize_t count = arrays ? PyList_Size(arrays) : 0;
    dia_tensor *tensors = PyMem_New(dia_tensor, (size_t)count);
    if (arrays && !tensors)
        py_replace(&arrays, PyErr_NoMemory());
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *array = py_array_read(PyList_GetItem(arrays, i), name, &tensors[i]);
        if (!array || PyList_SetItem(arrays, i, array) < 0)
            Py_CLEAR(arrays);
    }
    dia_error error;
    if (arrays && dia_session_set_sequence(session, name, tensors, (size_t)count, &error) != DIA_OK)
        py_replace(&arrays, py_raise(&error));
    PyMem_Free(tensors);
    return arrays;
}

/* Binds an input, and gives what holds its elements. */
static PyObject *bind_input(const dia_model *model, dia_session *session, PyObject *key, PyObject *value) {
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(key, &length);
    if (!name || strlen(name) != (size_t)length) {
        PyErr_Clear();
        return py_fail(DIA_ERROR_ARGUMENT, "%R is not the name of an input", key);
    }
    const dia_tensor_info *info = find_input(model, name);
    bool is_absent = info && info->is_optional && value == Py_None;
    if (info && info->is_sequence && !is_absent)
        return bind_sequence(session, name, value);
    dia_tensor tensor;
    dia_error error;
    PyObject *array = is_absent ? Py_NewRef(value) : py_array_read(value, name, &tensor);
    if (array && dia_session_set_input(session, name, is_absent ? NULL : &tensor, &error) != DIA_OK)
        py_replace(&array, py_raise(&error));
    return array;
}

/* A session still points at the arrays of its last run, so every input must be bound anew. */
static bool check_complete(const dia_model *model, dia_session *session, PyObject *inputs) {
    size_t count = dia_model_input_count(model);
    if ((size_t)PyDict_Size(inputs) == count)
        return true;
    for (size_t i = 0; i < count; i++) {
        const dia_tensor_info *info = dia_model_input(model, i);
        if (PyDict_GetItemString(inputs, info->name))
            continue;
        if (!info->is_optional || dia_session_set_input(session, info->name, NULL, NULL) != DIA_OK) {
            py_fail(DIA_ERROR_ARGUMENT, "input \"%s\" is missing", info->name);
            return false;
        }
    }
    return true;
}

/* Gives a dict of the bound arrays, which no other thread can change. */
static PyObject *bind_inputs(const dia_model *model, dia_session *session, PyObject *inputs) {
    if (!PyDict_Check(inputs) && !PyObject_HasAttrString(inputs, "keys"))
        return py_fail_type(DIA_ERROR_ARGUMENT, inputs, "the inputs must be a dict of arrays by name");
    PyObject *bound = PyDict_New(), *key, *value;
    bool is_bound = bound && PyDict_Update(bound, inputs) == 0;
    for (Py_ssize_t position = 0; is_bound && PyDict_Next(bound, &position, &key, &value);) {
        PyObject *array = bind_input(model, session, key, value);
        is_bound = array && (array == value || PyDict_SetItem(bound, key, array) == 0);
        Py_XDECREF(array);
    }
    if (!is_bound || !check_complete(model, session, bound))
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
        py_replace(&array, py_raise(&error));
    return array;
}

static PyObject *copy_of(const dia_tensor *output) {
    dia_tensor tensor;
    PyObject *array = py_array_new(output->dtype, output->rank, output->shape, &tensor);
    if (array && dia_tensor_bytes(output))
        memcpy(tensor.data, output->data, dia_tensor_bytes(output));
    return array;
}

/* An array, a list of them, or None. */
static PyObject *copy_output(const dia_model *model, dia_session *session, size_t index) {
    int64_t length = dia_session_output_length(session, index);
    if (length < 0)
        return Py_NewRef(Py_None);
    if (dia_session_output(session, index)->rank != DIA_FREE && !dia_model_output(model, index)->is_sequence)
        return copy_of(dia_session_output(session, index));
    PyObject *arrays = PyList_New((Py_ssize_t)length);
    for (Py_ssize_t i = 0; arrays && i < length; i++) {
        PyObject *array = copy_of(dia_session_output_item(session, index, (size_t)i));
        if (!array || PyList_SetItem(arrays, i, array) < 0)
            Py_CLEAR(arrays);
    }
    return arrays;
}

/* One call. `names` is a tuple of the outputs that are wanted. */
typedef struct job {
    py_model *model;
    py_session *borrowed;
    PyObject *names, *cancel;
} job;

static bool call(const job *j, dia_status (*function)(dia_session *, dia_error *)) {
    py_call_begin(&j->borrowed->call);
    j->borrowed->call.cancel = j->cancel;
    return py_call_end(&j->borrowed->call, function(j->borrowed->session, &j->borrowed->call.error));
}

static PyObject *collect(const job *j, PyObject *(*make)(const dia_model *, dia_session *, size_t)) {
    PyObject *outputs = PyDict_New(), *all = j->model->output_names;
    for (Py_ssize_t i = 0; outputs && i < PyTuple_Size(j->names); i++) {
        PyObject *name = PyTuple_GetItem(j->names, i);
        if (j->names != all && PyDict_GetItem(outputs, name))
            continue;
        Py_ssize_t index = j->names == all ? i : PySequence_Index(all, name);
        PyObject *value = index < 0 ? NULL : make(j->model->model, j->borrowed->session, (size_t)index);
        if (!value || PyDict_SetItem(outputs, name, value) < 0)
            Py_CLEAR(outputs);
        Py_XDECREF(value);
    }
    return outputs;
}

/* A static model writes straight to new arrays. Any other's shapes are known only afterwards. */
static PyObject *execute(const job *j, dia_status (*run)(dia_session *, dia_error *)) {
    if (!dia_model_is_static(j->model->model))
        return call(j, run) ? collect(j, copy_output) : NULL;
    PyObject *outputs = call(j, dia_session_plan) ? collect(j, bind_output) : NULL;
    if (outputs && !call(j, run))
        Py_CLEAR(outputs);
    return outputs;
}

/* Gives the tuple of names. */
static PyObject *select_outputs(const py_model *self, dia_session *session, PyObject *wanted) {
    if (wanted == Py_None)
        return dia_session_select_outputs(session, NULL, 0, NULL) == DIA_OK ? Py_NewRef(self->output_names) : NULL;
    if (PyUnicode_Check(wanted))
        return py_fail(DIA_ERROR_ARGUMENT, "outputs must be a list of names, not one string");
    PyObject *names = PySequence_Tuple(wanted);
    Py_ssize_t count = names ? PyTuple_Size(names) : 0;
    const char **texts = (const char **)PyMem_Calloc((size_t)count + 1, sizeof *texts);
    if (names && !texts)
        py_replace(&names, PyErr_NoMemory());
    for (Py_ssize_t i = 0; names && i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(names, i), "s", &texts[i]))
            Py_CLEAR(names);
    dia_error error;
    if (!names)
        py_blame(DIA_ERROR_ARGUMENT, "outputs");
    else if (dia_session_select_outputs(session, texts, (size_t)count, &error) != DIA_OK)
        py_replace(&names, py_raise(&error));
    PyMem_Free((void *)texts);
    return names;
}

static PyObject *with_session(py_model *self, PyObject *arguments, PyObject *keywords,
                              PyObject *(*action)(const job *)) {
    static char *parameters[] = {"", "outputs", "cancel", NULL};
    PyObject *inputs, *wanted = Py_None, *cancel = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O$O", parameters, &inputs, &wanted, &cancel))
        return NULL;
    if (cancel != Py_None && !PyCallable_Check(cancel))
        return py_fail_type(DIA_ERROR_ARGUMENT, cancel, "cancel must be a function");
    py_session *borrowed = borrow_session(self);
    if (!borrowed)
        return NULL;
    PyObject *names = select_outputs(self, borrowed->session, wanted);
    PyObject *bound = names ? bind_inputs(self->model, borrowed->session, inputs) : NULL;
    PyObject *result = bound ? action(&(job){self, borrowed, names, cancel == Py_None ? NULL : cancel}) : NULL;
    Py_XDECREF(bound);
    Py_XDECREF(names);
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

static PyObject *outputs_of_run(const job *j) {
    return execute(j, dia_session_run);
}

static PyObject *peak_memory(const job *j) {
    return call(j, dia_session_plan) ? PyLong_FromSize_t(dia_session_peak_memory(j->borrowed->session)) : NULL;
}

static PyObject *timed_steps(const job *j) {
    py_session *borrowed = j->borrowed;
    PyObject *outputs = execute(j, dia_session_profile);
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

PyObject *py_model_run(py_model *self, PyObject *arguments, PyObject *keywords) {
    return with_session(self, arguments, keywords, outputs_of_run);
}

PyObject *py_model_plan(py_model *self, PyObject *arguments, PyObject *keywords) {
    return with_session(self, arguments, keywords, peak_memory);
}

PyObject *py_model_profile(py_model *self, PyObject *arguments, PyObject *keywords) {
    return with_session(self, arguments, keywords, timed_steps);
}
