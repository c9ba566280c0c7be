#include "extension.h"

enum { X, WEIGHT, BIAS, DY, FIRST_RESULT, SECOND_RESULT, THIRD_RESULT, ARRAYS };
enum { STRIDE, PADDING, PADDING_OUT, DILATION, LISTS, MOST_AXES = 3 };

/* One call's arguments, and the references that it holds while it runs. */
typedef struct transpose_call {
    PyObject *given[FIRST_RESULT], *lists[LISTS], *groups;
    PyObject *arrays[ARRAYS], *pool;
    dia_tensor tensors[ARRAYS];
    dia_conv_transpose_options options;
    int64_t y_shape[DIA_MAX_RANK];
    py_call call;
} transpose_call;

static bool read_integer(PyObject *object, const char *name, int64_t *value) {
    *value = PyLong_AsLongLong(object);
    return *value != -1 || !PyErr_Occurred() || py_blame(DIA_ERROR_ARGUMENT, name);
}

/* One integer for all the spatial axes, or one for each. */
static bool read_list(PyObject *given, const char *name, int axes, int64_t *values) {
    PyObject *list = PySequence_Check(given) ? PySequence_Tuple(given) : PyTuple_Pack(1, given);
    if (!list)
        return py_blame(DIA_ERROR_ARGUMENT, name);
    Py_ssize_t count = PyTuple_Size(list);
    bool is_read = count == 1 || count == axes ||
                   py_fail(DIA_ERROR_SHAPE, "%s has %zd values, expected one, or one for each of x's %d spatial axes",
                           name, count, axes);
    for (int i = 0; is_read && i < axes; i++)
        is_read = read_integer(PyTuple_GetItem(list, count == 1 ? 0 : i), name, &values[i]);
    Py_DECREF(list);
    return is_read;
}

static bool read_options(transpose_call *c) {
    static const char *const NAMES[] = {"stride", "padding", "padding_out", "dilation"};
    dia_conv_transpose_options *options = &c->options;
    dia_conv_transpose_options_init(options, sizeof *options);
    int64_t *lists[] = {options->stride, options->padding, options->padding_out, options->dilation};
    int axes = c->tensors[X].rank - 2; /* the library reports a wrong rank */
    for (int i = 0; i < LISTS && axes >= 1 && axes <= MOST_AXES; i++)
        if (c->lists[i] && !read_list(c->lists[i], NAMES[i], axes, lists[i]))
            return false;
    return (!c->groups || read_integer(c->groups, "groups", &options->groups)) &&
           (c->pool = py_shared_pool(&options->pool));
}

static bool read_arguments(transpose_call *c) {
    static const char *const NAMES[] = {"x", "weight", "bias", "dy"};
    for (int i = 0; i < FIRST_RESULT; i++) {
        bool is_read = c->given[i] && (i != BIAS || c->given[i] != Py_None);
        if (is_read && !(c->arrays[i] = py_array_read(c->given[i], NAMES[i], &c->tensors[i])))
            return false;
    }
    if (!read_options(c))
        return false;
    dia_status status =
        dia_conv_transpose_shape(&c->tensors[X], &c->tensors[WEIGHT], &c->options, c->y_shape, &c->call.error);
    return status == DIA_OK || py_raise(&c->call.error);
}

/* Lets go of the call's references, and passes `result` through. */
static PyObject *finish(transpose_call *c, PyObject *result) {
    for (int i = 0; i < ARRAYS; i++)
        Py_XDECREF(c->arrays[i]);
    Py_XDECREF(c->pool);
    return result;
}

static PyObject *conv_transpose(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"x",           "weight",   "bias",   "stride", "padding",
                            "padding_out", "dilation", "groups", "out",    NULL};
    transpose_call c = {0};
    PyObject *out = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|OOOOOO$O:conv_transpose", names, &c.given[X],
                                     &c.given[WEIGHT], &c.given[BIAS], &c.lists[STRIDE], &c.lists[PADDING],
                                     &c.lists[PADDING_OUT], &c.lists[DILATION], &c.groups, &out) ||
        !read_arguments(&c))
        return finish(&c, NULL);
    dia_tensor *x = &c.tensors[X], *y = &c.tensors[FIRST_RESULT];
    c.arrays[FIRST_RESULT] =
        out == Py_None ? py_array_new(x->dtype, x->rank, c.y_shape, y) : py_array_write(out, "out", y);
    if (!c.arrays[FIRST_RESULT])
        return finish(&c, NULL);
    py_call_begin(&c.call);
    dia_status status = dia_conv_transpose(x, &c.tensors[WEIGHT], c.arrays[BIAS] ? &c.tensors[BIAS] : NULL, y,
                                           &c.options, &c.call.error);
    bool is_done = py_call_end(&c.call, status);
    return finish(&c, is_done ? Py_NewRef(out == Py_None ? c.arrays[FIRST_RESULT] : out) : NULL);
}

static PyObject *conv_transpose_backward(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"dy", "x", "weight", "stride", "padding", "padding_out", "dilation", "groups", NULL};
    transpose_call c = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOO|OOOOO:conv_transpose_backward", names, &c.given[DY],
                                     &c.given[X], &c.given[WEIGHT], &c.lists[STRIDE], &c.lists[PADDING],
                                     &c.lists[PADDING_OUT], &c.lists[DILATION], &c.groups) ||
        !read_arguments(&c))
        return finish(&c, NULL);
    dia_dtype dtype = c.tensors[X].dtype;
    PyObject **arrays = c.arrays + FIRST_RESULT;
    dia_tensor *results = c.tensors + FIRST_RESULT;
    if (!(arrays[X] = py_array_like(c.arrays[X], dtype, &results[X])) ||
        !(arrays[WEIGHT] = py_array_like(c.arrays[WEIGHT], dtype, &results[WEIGHT])) ||
        !(arrays[BIAS] = py_array_new(dtype, 1, &c.y_shape[1], &results[BIAS])))
        return finish(&c, NULL);
    py_call_begin(&c.call);
    dia_status status = dia_conv_transpose_backward(&c.tensors[DY], &c.tensors[X], &c.tensors[WEIGHT], &results[X],
                                                    &results[WEIGHT], &results[BIAS], &c.options, &c.call.error);
    bool is_done = py_call_end(&c.call, status);
    return finish(&c, is_done ? PyTuple_Pack(3, arrays[X], arrays[WEIGHT], arrays[BIAS]) : NULL);
}

static PyMethodDef functions[] = {
    {"conv_transpose", PY_FUNCTION(conv_transpose), METH_VARARGS | METH_KEYWORDS,
     "conv_transpose(x, weight, bias=None, stride=1, padding=0, padding_out=0, dilation=1, groups=1, *, "
     "out=None)\n--\n\n"
     "Return the transposed convolution of x, which is [N, Cin, sizes...] with 1 to 3 sizes.\n\n"
     "`weight` is [Cin, Cout / groups, kernel...] and `bias` is [Cout], both of x's type. The geometry is\n"
     "one integer for all spatial axes, or one for each. A new result is dense; `out` may have any strides."},
    {"conv_transpose_backward", PY_FUNCTION(conv_transpose_backward), METH_VARARGS | METH_KEYWORDS,
     "conv_transpose_backward(dy, x, weight, stride=1, padding=0, padding_out=0, dilation=1, groups=1)\n--\n\n"
     "Return the gradients of x, the weight and the bias. The first two keep their arrays' order in memory."},
    {0},
};

bool py_add_conv_transpose(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
