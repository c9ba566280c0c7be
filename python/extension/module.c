#include "extension.h"

static PyObject *instruction_set(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    dia_error error;
    const char *name = dia_instruction_set(&error);
    return name ? PyUnicode_FromString(name) : py_raise(&error);
}

static PyObject *kernel_set(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    dia_error error;
    const char *name = dia_kernel_set(&error);
    return name ? PyUnicode_FromString(name) : py_raise(&error);
}

static PyMethodDef functions[] = {
    {"instruction_set", instruction_set, METH_NOARGS,
     "instruction_set()\n--\n\nThe widest instruction set that the processor has, capped by DIABOLO_ISA."},
    {"kernel_set", kernel_set, METH_NOARGS,
     "kernel_set()\n--\n\nThe instruction set, or its extension for dot products where narrow products use one."},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "diabolo._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
#define AND_ADD(name) &&py_add_##name(module)
    if (module && PyModule_AddStringConstant(module, "__version__", dia_version()) == 0 PY_PARTS(AND_ADD))
        return module;
    Py_XDECREF(module);
    return NULL;
}
