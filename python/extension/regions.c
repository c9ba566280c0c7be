/* Running a model on a whole volume, with the command's picture options as keywords. */
#include "extension.h"

/* As the command line spells a value: numbers with commas between them, or a word. */
static PyObject *text_of(const char *name, PyObject *value) {
    if (PyUnicode_Check(value) || !PySequence_Check(value))
        return PyObject_Str(value);
    PyObject *items = PySequence_List(value), *glue = PyUnicode_FromString(strcmp(name, "size") ? "," : "x");
    for (Py_ssize_t i = 0; items && i < PyList_Size(items); i++) {
        PyObject *text = PyObject_Str(PyList_GetItem(items, i));
        if (!text || PyList_SetItem(items, i, text) < 0)
            Py_CLEAR(items);
    }
    PyObject *joined = items && glue ? PyUnicode_Join(glue, items) : NULL;
    Py_XDECREF(items);
    Py_XDECREF(glue);
    return joined;
}

bool py_read_image_options(const dia_model *model, PyObject *keywords, dia_image_options *options) {
    dia_error error;
    dia_image_options_init(options, sizeof *options);
    if (dia_image_options_read_model(options, model, &error) != DIA_OK)
        return py_raise(&error);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &key, &value);) {
        const char *name = py_utf8(key);
        if (name && value == Py_None)
            continue;
        PyObject *text = name ? text_of(name, value) : NULL;
        const char *bytes = text ? py_utf8(text) : NULL;
        bool is_set = bytes && dia_image_options_state(options, name, bytes, &error) == DIA_OK;
        Py_XDECREF(text);
        if (!is_set)
            return bytes ? py_fail(error.code, "%s: %s", name, error.message) : NULL;
    }
    return true;
}

bool py_check_image_options(PyObject *keywords, py_obstacle_finder *find, void *session) {
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &key, &value);) {
        const char *name = py_utf8(key), *reason = NULL;
        if (!name)
            return false;
        if (value == Py_None || value == Py_False)
            continue;
        py_call call;
        py_call_begin(&call);
        if (!py_call_end(&call, find(session, name, &reason, &call.error)))
            return false;
        if (reason)
            return py_fail(DIA_ERROR_ARGUMENT, "%s cannot take effect: %s", name, reason);
    }
    return true;
}

PyObject *py_take_keyword(PyObject *keywords, const char *name) {
    PyObject *value = Py_XNewRef(PyDict_GetItemString(keywords, name));
    if (value)
        PyDict_DelItemString(keywords, name);
    return value ? value : Py_NewRef(Py_None);
}

PyObject *py_result_array(const dia_image_result *result) {
    const dia_tensor *made = &result->tensor;
    dia_tensor tensor;
    PyObject *array = py_array_new(made->dtype, made->rank - (made->shape[made->rank - 1] == 1), made->shape, &tensor);
    if (array)
        memcpy(tensor.data, made->data, dia_tensor_bytes(made));
    return array;
}

static dia_status find_obstacle(void *session, const char *option, const char **reason, dia_error *error) {
    return dia_volume_session_find_obstacle(session, option, reason, error);
}

/* Gives a list of the arrays that hold the voxels. */
static PyObject *bind_volumes(const dia_model *model, dia_volume_session *session, PyObject *voxels, int slice_axis) {
    const dia_tensor_info *first = dia_model_input(model, 0);
    PyObject *inputs =
        PyDict_Check(voxels) ? PyDict_Copy(voxels) : Py_BuildValue("{sO}", first ? first->name : "", voxels);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; inputs && PyDict_Next(inputs, &position, &key, &value);) {
        dia_region_source source;
        dia_region_source_init(&source, sizeof source);
        source.slice_axis = slice_axis;
        const char *name = py_utf8(key);
        PyObject *array = name ? py_array_read(value, name, &source.tensor) : py_blame(DIA_ERROR_ARGUMENT, "voxels");
        dia_error error;
        if (array && dia_volume_session_set_source(session, name, &source, &error) != DIA_OK)
            py_replace(&array, py_raise(&error));
        if (!array || PyDict_SetItem(inputs, key, array) < 0)
            Py_CLEAR(inputs);
        Py_XDECREF(array);
    }
    return inputs;
}

static PyObject *run_session(const dia_model *model, dia_volume_session *session, PyObject *output, PyObject *options) {
    const dia_tensor_info *first = dia_model_output(model, 0);
    const char *name = output != Py_None ? py_utf8(output) : first ? first->name : "";
    py_call call;
    if (!name)
        return py_blame(DIA_ERROR_ARGUMENT, "output");
    if (dia_volume_session_request(session, name, DIA_VOLUME_VOXELS, &call.error) != DIA_OK)
        return py_raise(&call.error);
    if (!py_check_image_options(options, find_obstacle, session))
        return NULL;
    dia_volume_session_set_progress(session, py_on_progress, &call);
    py_call_begin(&call);
    return py_call_end(&call, dia_volume_session_run(session, &call.error))
               ? py_result_array(dia_volume_session_result(session, 0))
               : NULL;
}

PyObject *py_model_run_volume(py_model *self, PyObject *arguments, PyObject *keywords) {
    PyObject *voxels;
    if (!PyArg_ParseTuple(arguments, "O:run_volume", &voxels))
        return NULL;
    PyObject *given = keywords ? PyDict_Copy(keywords) : PyDict_New();
    if (!given)
        return NULL;
    PyObject *output = py_take_keyword(given, "output"), *axis = py_take_keyword(given, "slice_axis");
    PyObject *inputs = NULL, *result = NULL;
    dia_volume_session *session = NULL;
    dia_image_options options;
    dia_error error;
    int slice_axis = 0;
    if (axis != Py_None && !PyArg_Parse(axis, "i", &slice_axis))
        py_blame(DIA_ERROR_ARGUMENT, "slice_axis");
    else if (py_read_options_and_class(self->model, NULL, given, &options) &&
             !(session = dia_volume_session_new(self->model, &options, &error)))
        py_raise(&error);
    if (session && (inputs = bind_volumes(self->model, session, voxels, slice_axis)))
        result = run_session(self->model, session, output, given);
    dia_volume_session_free(session);
    Py_XDECREF(inputs);
    Py_DECREF(output);
    Py_DECREF(axis);
    Py_DECREF(given);
    return result;
}
