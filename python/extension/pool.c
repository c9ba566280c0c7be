#include "extension.h"

/* A capsule, so that calls under way keep a pool alive after it is replaced. NULL until first needed. */
static PyObject *shared_pool;

static dia_pool *pool_of(PyObject *capsule) {
    return PyCapsule_GetPointer(capsule, NULL);
}

static void free_pool(PyObject *capsule) {
    dia_pool_free(pool_of(capsule));
}

static bool replace_pool(int threads) {
    dia_error error;
    dia_pool *pool = dia_pool_new(threads, &error);
    PyObject *capsule = pool ? PyCapsule_New(pool, NULL, free_pool) : py_raise(&error);
    if (!capsule) {
        dia_pool_free(pool);
        return false;
    }
    py_replace(&shared_pool, capsule);
    return true;
}

PyObject *py_shared_pool(dia_pool **pool) {
    if (!shared_pool && !replace_pool(dia_available_threads()))
        return NULL;
    *pool = pool_of(shared_pool);
    return Py_NewRef(shared_pool);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *argument) {
    int threads;
    if (!PyArg_Parse(argument, "i", &threads))
        return py_blame(DIA_ERROR_ARGUMENT, "threads");
    return replace_pool(threads) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromLong(shared_pool ? dia_pool_threads(pool_of(shared_pool)) : dia_available_threads());
}

static PyObject *measure_limits(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    dia_pool *pool;
    PyObject *owner = py_shared_pool(&pool);
    if (!owner)
        return NULL;
    double flops, bytes;
    dia_error error;
    PyThreadState *state = PyEval_SaveThread();
    dia_status status = dia_pool_measure(pool, &flops, &bytes, &error);
    PyEval_RestoreThread(state);
    Py_DECREF(owner);
    return status == DIA_OK ? Py_BuildValue("dd", flops, bytes) : py_raise(&error);
}

static PyMethodDef functions[] = {
    {"set_num_threads", set_num_threads, METH_O,
     "set_num_threads(threads, /)\n--\n\nSet the threads that functions use. A loaded model has its own."},
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\nThe threads that functions use: at first, the CPUs available."},
    {"measure_limits", measure_limits, METH_NOARGS,
     "measure_limits()\n--\n\nThe peak FLOP/s of the threads that functions use, and their bytes per second in a large "
     "copy."},
    {0},
};

bool py_add_pool(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
