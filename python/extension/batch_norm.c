#include "extension.h"

enum { X, DY, MEAN, VAR, GAMMA, BETA, OUT, FIRST_RESULT, SECOND_RESULT, ARRAYS };

/* One call's arguments, and the references that it holds while it runs. */
typedef struct norm_call {
    PyObject *given[OUT + 1], *axes, *epsilon;
    int stored_statistics;
    PyObject *arrays[ARRAYS], *pool;
    dia_tensor tensors[ARRAYS];
    dia_batch_norm_options options;
    py_call call;
} norm_call;

static bool is_given(PyObject *object) {
    return object && object != Py_None;
}

static const dia_tensor *tensor_of(const norm_call *c, int index) {
    return c->arrays[index] ? &c->tensors[index] : NULL;
}

/* A sequence of integers, or one integer. */
static bool read_axes(PyObject *axes, dia_batch_norm_options *options) {
    PyObject *list = PySequence_Check(axes) ? PySequence_Tuple(axes) : PyTuple_Pack(1, axes);
    Py_ssize_t count = list ? PyTuple_Size(list) : 0;
    bool is_read = list != NULL;
    options->axis_count = (int)Py_MIN(count, INT_MAX);
    for (Py_ssize_t i = 0; is_read && i < Py_MIN(count, DIA_MAX_RANK); i++)
        is_read = PyArg_Parse(PyTuple_GetItem(list, i), "i", &options->axes[i]);
    Py_XDECREF(list);
    return is_read || py_blame(DIA_ERROR_ARGUMENT, "axes");
}

static bool read_arguments(norm_call *c, bool needs_statistics) {
    static const char *const NAMES[] = {"x", "dy", "mean", "var", "gamma", "beta"};
    dia_batch_norm_options_init(&c->options, sizeof c->options);
    c->options.stored_statistics = c->stored_statistics;
    if (c->axes && !read_axes(c->axes, &c->options))
        return false;
    if (c->epsilon && (c->options.epsilon = PyFloat_AsDouble(c->epsilon)) == -1 && PyErr_Occurred())
        return py_blame(DIA_ERROR_ARGUMENT, "epsilon");
    for (int i = 0; i < OUT; i++) {
        bool is_read = i < (needs_statistics ? GAMMA : DY) ? c->given[i] != NULL : is_given(c->given[i]);
        if (is_read && !(c->arrays[i] = py_array_read(c->given[i], NAMES[i], &c->tensors[i])))
            return false;
    }
    c->arrays[OUT] = is_given(c->given[OUT]) ? py_array_write(c->given[OUT], "out", &c->tensors[OUT])
                                             : py_array_like(c->arrays[X], c->tensors[X].dtype, &c->tensors[OUT]);
    return c->arrays[OUT] && (c->pool = py_shared_pool(&c->options.pool));
}

/* The two results that are shaped as parameters: as gamma is, if that keeps x's rank. */
static bool make_results(norm_call *c) {
    int64_t compact[DIA_MAX_RANK];
    if (dia_batch_norm_parameter_shape(&c->tensors[X], &c->options, compact, &c->call.error) != DIA_OK)
        return py_raise(&c->call.error);
    const dia_tensor *gamma = tensor_of(c, GAMMA);
    bool keeps_rank = gamma && gamma->rank == c->tensors[X].rank;
    dia_dtype dtype = c->tensors[X].dtype == DIA_F64 ? DIA_F64 : DIA_F32;
    for (int i = FIRST_RESULT; i < ARRAYS; i++)
        if (!(c->arrays[i] = py_array_new(dtype, keeps_rank ? gamma->rank : c->options.axis_count,
                                          keeps_rank ? gamma->shape : compact, &c->tensors[i])))
            return false;
    return true;
}

/* Gives the results of a call that succeeded, and lets go of everything else. */
static PyObject *finish(norm_call *c, bool is_done) {
    PyObject *out = is_given(c->given[OUT]) ? c->given[OUT] : c->arrays[OUT], *result = NULL;
    if (is_done)
        result = c->arrays[FIRST_RESULT] ? PyTuple_Pack(3, out, c->arrays[FIRST_RESULT], c->arrays[SECOND_RESULT])
                                         : Py_NewRef(out);
    for (int i = 0; i < ARRAYS; i++)
        Py_XDECREF(c->arrays[i]);
    Py_XDECREF(c->pool);
    return result;
}

static PyObject *batch_norm(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"x", "mean", "var", "gamma", "beta", "axes", "epsilon", "out", NULL};
    norm_call c = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOO|OOOOO:batch_norm", names, &c.given[X], &c.given[MEAN],
                                     &c.given[VAR], &c.given[GAMMA], &c.given[BETA], &c.axes, &c.epsilon,
                                     &c.given[OUT]) ||
        !read_arguments(&c, true))
        return finish(&c, false);
    py_call_begin(&c.call);
    dia_status status = dia_batch_norm(&c.tensors[X], &c.tensors[MEAN], &c.tensors[VAR], tensor_of(&c, GAMMA),
                                       tensor_of(&c, BETA), &c.tensors[OUT], &c.options, &c.call.error);
    return finish(&c, py_call_end(&c.call, status));
}

static PyObject *batch_norm_train(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"x", "gamma", "beta", "axes", "epsilon", "out", NULL};
    norm_call c = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|OOOOO:batch_norm_train", names, &c.given[X],
                                     &c.given[GAMMA], &c.given[BETA], &c.axes, &c.epsilon, &c.given[OUT]) ||
        !read_arguments(&c, false) || !make_results(&c))
        return finish(&c, false);
    py_call_begin(&c.call);
    dia_status status =
        dia_batch_norm_train(&c.tensors[X], tensor_of(&c, GAMMA), tensor_of(&c, BETA), &c.tensors[OUT],
                             &c.tensors[FIRST_RESULT], &c.tensors[SECOND_RESULT], &c.options, &c.call.error);
    return finish(&c, py_call_end(&c.call, status));
}

static PyObject *batch_norm_backward(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"dy", "x", "mean", "var", "gamma", "axes", "epsilon", "out", "stored_statistics", NULL};
    norm_call c = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOOO|OOOO$p:batch_norm_backward", names, &c.given[DY],
                                     &c.given[X], &c.given[MEAN], &c.given[VAR], &c.given[GAMMA], &c.axes, &c.epsilon,
                                     &c.given[OUT], &c.stored_statistics) ||
        !read_arguments(&c, true) || !make_results(&c))
        return finish(&c, false);
    py_call_begin(&c.call);
    dia_status status = dia_batch_norm_backward(&c.tensors[DY], &c.tensors[X], &c.tensors[MEAN], &c.tensors[VAR],
                                                tensor_of(&c, GAMMA), &c.tensors[OUT], &c.tensors[FIRST_RESULT],
                                                &c.tensors[SECOND_RESULT], &c.options, &c.call.error);
    return finish(&c, py_call_end(&c.call, status));
}

static PyMethodDef functions[] = {
    {"batch_norm", PY_FUNCTION(batch_norm), METH_VARARGS | METH_KEYWORDS,
     "batch_norm(x, mean, var, gamma=None, beta=None, axes=(1,), epsilon=1e-05, out=None)\n--\n\n"
     "Return gamma * (x - mean) / sqrt(var + epsilon) + beta.\n\n"
     "The parameters span `axes` of x. `out` may be x; a new result has x's type and order in memory."},
    {"batch_norm_train", PY_FUNCTION(batch_norm_train), METH_VARARGS | METH_KEYWORDS,
     "batch_norm_train(x, gamma=None, beta=None, axes=(1,), epsilon=1e-05, out=None)\n--\n\n"
     "Normalise with the batch's own statistics, and return y, the mean and the biased variance."},
    {"batch_norm_backward", PY_FUNCTION(batch_norm_backward), METH_VARARGS | METH_KEYWORDS,
     "batch_norm_backward(dy, x, mean, var, gamma=None, axes=(1,), epsilon=1e-05, out=None, *, "
     "stored_statistics=False)\n--\n\n"
     "Return the gradients of x, gamma and beta.\n\n"
     "`mean` and `var` are those that batch_norm_train() gave, or with `stored_statistics` those that\n"
     "batch_norm() took. `out` may be dy or x."},
    {0},
};

bool py_add_batch_norm(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
