/* Classes, references, texts and dicts. */
#include "extension.h"

PyTypeObject *py_add_type(PyObject *module, const char *name, size_t size, PyType_Slot *slots) {
    const PyType_Slot *maker = slots;
    while (maker->slot && maker->slot != Py_tp_new)
        maker++;
    unsigned flags =
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | (maker->slot ? 0 : Py_TPFLAGS_DISALLOW_INSTANTIATION);
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&(PyType_Spec){name, (int)size, 0, flags, slots});
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

void py_free_instance(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

void py_replace(PyObject **place, PyObject *value) {
    PyObject *old = *place;
    *place = value;
    Py_XDECREF(old);
}

const char *py_utf8(PyObject *text) {
    return PyUnicode_AsUTF8AndSize(text, NULL);
}

PyObject *py_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

bool py_dict_put(PyObject *dict, const char *key, PyObject *value) {
    PyObject *text = value ? py_text(key) : NULL;
    bool is_stored = text && PyDict_SetItem(dict, text, value) == 0;
    Py_XDECREF(text);
    Py_XDECREF(value);
    return is_stored;
}
