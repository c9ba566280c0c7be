/* What diabolo/_autograd.py needs of a model whose variables another framework keeps. */
#include "extension.h"

/* An exception stays set for the py_call_end() of this thread. */
static dia_status ask_keeper(void *user, const char *variable, dia_error *Py_UNUSED(error)) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *keeper = Py_XNewRef(((py_model *)user)->keeper);
    PyObject *result = keeper ? PyObject_CallFunction(keeper, "z", variable) : Py_NewRef(Py_None);
    dia_status status = result ? DIA_OK : DIA_ERROR_CANCELLED;
    Py_XDECREF(result);
    Py_XDECREF(keeper);
    PyGILState_Release(state);
    return status;
}

PyObject *py_model_get_keeper(PyObject *object, void *Py_UNUSED(closure)) {
    PyObject *keeper = ((py_model *)object)->keeper;
    return Py_NewRef(keeper ? keeper : Py_None);
}

int py_model_set_keeper(PyObject *object, PyObject *keeper, void *Py_UNUSED(closure)) {
    py_model *self = (py_model *)object;
    if (!self->is_kept)
        dia_model_set_keeper(self->model, ask_keeper, self);
    self->is_kept = true;
    py_replace(&self->keeper, keeper == Py_None ? NULL : Py_XNewRef(keeper));
    return 0;
}

PyObject *py_model_revision(py_model *self, PyObject *Py_UNUSED(arguments)) {
    py_call call;
    py_call_begin(&call);
    uint64_t revision = dia_model_revision(self->model);
    return py_call_end(&call, DIA_OK) ? PyLong_FromUnsignedLongLong(revision) : NULL;
}

PyObject *py_model_roles(py_model *self, PyObject *Py_UNUSED(arguments)) {
    PyObject *roles = PyDict_New();
    const dia_tensor_info *info;
    for (size_t i = 0; roles && (info = dia_model_variable(self->model, i)); i++)
        if (!py_dict_put(roles, info->name, PyLong_FromLong(info->role)))
            Py_CLEAR(roles);
    return roles;
}

PyObject *py_model_read_variable(py_model *self, PyObject *arguments) {
    const char *name;
    PyObject *array;
    dia_tensor to;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &array) || !(array = py_array_write(array, name, &to)))
        return NULL;
    py_call call;
    py_call_begin(&call);
    bool is_read = py_call_end(&call, dia_model_read_variable(self->model, name, &to, &call.error));
    Py_DECREF(array);
    return is_read ? Py_NewRef(Py_None) : NULL;
}
