/* What diabolo.quantise() is made of. */
#include "extension.h"

/* An entry is (name, array, "tensor", "picture", "volume" or "sound", its sample rate or 0). Its view goes into
 * `owners`. */
static bool bind_entry(dia_calibration *calibration, PyObject *entry, PyObject *owners) {
    const char *name, *kind;
    PyObject *value;
    int rate;
    dia_tensor tensor;
    PyObject *array =
        PyArg_ParseTuple(entry, "sOsi", &name, &value, &kind, &rate) ? py_array_read(value, name, &tensor) : NULL;
    bool is_kept = array && PyList_Append(owners, array) == 0;
    Py_XDECREF(array);
    if (!is_kept)
        return false;
    py_call call;
    py_call_begin(&call);
    if (strcmp(kind, "sound") == 0)
        return py_call_end(&call, dia_calibration_set_sound(calibration, name, &tensor, rate, &call.error));
    return py_call_end(&call, (strcmp(kind, "picture") == 0 ? dia_calibration_set_picture
                               : strcmp(kind, "volume") == 0
                                   ? dia_calibration_set_volume
                                   : dia_calibration_set_tensor)(calibration, name, &tensor, &call.error));
}

static bool add_example(dia_calibration *calibration, PyObject *entries, Py_ssize_t number) {
    PyObject *owners = PyList_New(0);
    bool ok = owners && PyErr_CheckSignals() == 0;
    for (Py_ssize_t i = 0; ok && i < PyList_Size(entries); i++)
        ok = bind_entry(calibration, PyList_GetItem(entries, i), owners);
    if (ok && !PyErr_Occurred()) {
        py_call call;
        py_call_begin(&call);
        dia_error cause;
        dia_status status = dia_calibration_add(calibration, &cause);
        if ((call.error.code = status) != DIA_OK)
            snprintf(call.error.message, sizeof call.error.message, "example %zd: %.900s", number, cause.message);
        py_call_end(&call, status);
    }
    Py_XDECREF(owners);
    return !PyErr_Occurred();
}

static dia_calibration *calibrate(dia_model *model, PyObject *examples, PyObject *picture_options) {
    dia_error error;
    dia_image_options image;
    dia_image_options_init(&image, sizeof image);
    dia_status status = dia_image_options_read_model(&image, model, &error);
    PyObject *key, *value, *example;
    for (Py_ssize_t at = 0; status == DIA_OK && PyDict_Next(picture_options, &at, &key, &value);) {
        const char *name = py_utf8(key), *text = name ? py_utf8(value) : NULL;
        if (!text)
            return NULL;
        status = dia_image_options_set(&image, name, text, &error);
    }
    dia_calibration *calibration = status == DIA_OK ? dia_calibration_new(model, &image, &error) : NULL;
    if (!calibration)
        py_raise(&error);
    Py_ssize_t number = 0;
    for (bool ok = calibration; ok && (example = PyIter_Next(examples)); Py_DECREF(example))
        ok = add_example(calibration, example, number++);
    if (!PyErr_Occurred())
        return calibration;
    dia_calibration_free(calibration);
    return NULL;
}

static bool append(PyObject *list, PyObject *item) {
    bool is_added = list && item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_added;
}

static PyObject *describe(const dia_quantised *r) {
    PyObject *layers = PyList_New(0), *outputs = PyList_New(0);
    for (size_t i = 0; i < r->layer_count; i++) {
        const dia_quantised_layer *l = r->layers[i];
        if (!append(layers, Py_BuildValue("NNNsdd", py_text(l->name), py_text(l->op), PyBool_FromLong(l->is_integer),
                                          dia_dtype_name(l->weight_type), l->work, l->snr)))
            Py_CLEAR(layers);
    }
    for (size_t i = 0; i < r->output_count; i++) {
        const dia_quantised_output *o = r->outputs[i];
        if (!append(outputs, Py_BuildValue("NdddddL", py_text(o->name), o->snr, o->untuned_snr, o->largest_error,
                                           o->largest_value, o->agreement, (long long)o->reshaped)))
            Py_CLEAR(outputs);
    }
    return Py_BuildValue("y#(LLLLLLL)NN", r->file->data, (Py_ssize_t)dia_tensor_bytes(r->file),
                         (long long)r->float_bytes, (long long)r->examples, (long long)r->calibration_examples,
                         (long long)r->calibration_samples, (long long)r->held_out_examples,
                         (long long)r->held_out_samples, (long long)r->best_epoch, layers, outputs);
}

static PyObject *run(dia_calibration *calibration, dia_quantise_options *options) {
    py_call call;
    options->on_progress = py_on_progress;
    options->progress_user = &call;
    py_call_begin(&call);
    dia_quantised *result = dia_quantise(calibration, options, &call.error);
    PyObject *described = py_call_end(&call, result ? DIA_OK : call.error.code) && result ? describe(result) : NULL;
    dia_quantised_free(result);
    return described;
}

static PyObject *quantise(PyObject *Py_UNUSED(module), PyObject *arguments) {
    py_model *model;
    PyObject *examples, *picture_options, *patterns;
    long long epochs;
    dia_quantise_options options;
    dia_quantise_options_init(&options, sizeof options);
    if (!PyArg_ParseTuple(arguments, "O!OO!LdO!:quantise", py_model_type, &model, &examples, &PyDict_Type,
                          &picture_options, &epochs, &options.min_snr, &PyTuple_Type, &patterns))
        return NULL;
    if (!PyIter_Check(examples))
        return py_fail(DIA_ERROR_ARGUMENT, "the examples must be an iterator");
    options.epochs = epochs;
    options.keep_float_count = (size_t)PyTuple_Size(patterns);
    const char **texts = PyMem_New(const char *, options.keep_float_count + 1);
    if (!texts)
        return PyErr_NoMemory();
    options.keep_float = texts;
    bool ok = true;
    for (size_t i = 0; ok && i < options.keep_float_count; i++)
        ok = (texts[i] = py_utf8(PyTuple_GetItem(patterns, (Py_ssize_t)i))) != NULL;
    dia_calibration *calibration = ok ? calibrate(model->model, examples, picture_options) : NULL;
    PyObject *described = calibration ? run(calibration, &options) : NULL;
    dia_calibration_free(calibration);
    PyMem_Free(texts);
    return described;
}

static PyMethodDef functions[] = {
    {"quantise", quantise, METH_VARARGS,
     "quantise(model, examples, picture_options, epochs, min_snr, keep_float, /)\n--\n\nSee diabolo.quantise()."},
    {0},
};

bool py_add_quantise(PyObject *module) {
    return PyModule_AddFunctions(module, functions) == 0;
}
