/* diabolo.load(), and a model's life and variables. */
#include "extension.h"

PyTypeObject *py_model_type;

static void model_dealloc(PyObject *object) {
    py_model *self = (py_model *)object;
    py_model_free_sessions(self);
    dia_model_free(self->model);
    Py_XDECREF(self->output_names);
    Py_XDECREF(self->options);
    Py_XDECREF(self->keeper);
    py_free_instance(object);
}

static PyObject *output_names(const dia_model *model) {
    Py_ssize_t count = (Py_ssize_t)dia_model_output_count(model);
    PyObject *names = PyTuple_New(count);
    for (Py_ssize_t i = 0; names && i < count; i++) {
        PyObject *name = py_text(dia_model_output(model, (size_t)i)->name);
        if (!name || PyTuple_SetItem(names, i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

PyObject *py_model_wrap(dia_model *model) {
    py_model *self = (py_model *)PyType_GenericAlloc(py_model_type, 0);
    if (!self) {
        dia_model_free(model);
        return NULL;
    }
    self->model = model;
    self->output_names = output_names(model);
    if (!self->output_names)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *finish_loading(py_call *call, dia_model *model) {
    if (py_call_end(call, model ? DIA_OK : call->error.code))
        return py_model_wrap(model);
    dia_model_free(model);
    return NULL;
}

static PyObject *load_bytes(PyObject *buffer, const dia_model_options *options) {
    dia_tensor bytes;
    PyObject *array = py_array_of_bytes(buffer, "path_or_bytes", &bytes);
    if (!array)
        return NULL;
    py_call call;
    py_call_begin(&call);
    PyObject *model =
        finish_loading(&call, dia_model_load_memory(bytes.data, (size_t)bytes.shape[0], options, &call.error));
    Py_DECREF(array);
    return model;
}

static PyObject *load_file(PyObject *source, const dia_model_options *options) {
    PyObject *path;
    if (!PyUnicode_FSConverter(source, &path))
        return py_blame(DIA_ERROR_ARGUMENT, "path_or_bytes");
    py_call call;
    const char *name = PyBytes_AsString(path);
    py_call_begin(&call);
    PyObject *model = finish_loading(&call, dia_model_load(name, options, &call.error));
    Py_DECREF(path);
    return model;
}

static PyObject *load_either(PyObject *source, const dia_model_options *options) {
    PyObject *view = PyMemoryView_FromObject(source);
    if (!view && !PyErr_ExceptionMatches(PyExc_TypeError))
        return py_blame(DIA_ERROR_ARGUMENT, "path_or_bytes");
    PyErr_Clear();
    PyObject *model = view ? load_bytes(view, options) : load_file(source, options);
    Py_XDECREF(view);
    return model;
}

static PyObject *keywords_of(const dia_model_options *o, PyObject *threads) {
    return Py_BuildValue("{sO ss ss si si sK sL sL sL sL sL sL}", "threads", threads, "backend", o->backend,
                         "precision", o->precision, "free_shapes", o->free_shapes, "winograd", o->winograd, "seed",
                         (unsigned long long)o->seed, "max_file_bytes", (long long)o->max_file_bytes, "max_nesting",
                         (long long)o->max_nesting, "max_rank", (long long)o->max_rank, "max_nodes",
                         (long long)o->max_nodes, "max_plan_bytes", (long long)o->max_plan_bytes, "max_folding_work",
                         (long long)o->max_folding_work);
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"path_or_bytes",    "threads",   "backend",      "free_shapes",
                            "classes",          "seed",      "winograd",     "max_file_bytes",
                            "max_nesting",      "max_rank",  "max_nodes",    "max_plan_bytes",
                            "max_folding_work", "precision", "per_position", NULL};
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    PyObject *source, *threads = Py_None, *classes = NULL;
    long long class_count = 0;
    unsigned long long seed = 0;
    int free_shapes = options.free_shapes, winograd = options.winograd, per_position = false;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O|Osp$OKpLLLLLLsp:load", names, &source, &threads, &options.backend, &free_shapes,
            &classes, &seed, &winograd, &options.max_file_bytes, &options.max_nesting, &options.max_rank,
            &options.max_nodes, &options.max_plan_bytes, &options.max_folding_work, &options.precision, &per_position))
        return NULL;
    if (threads != Py_None && !PyArg_Parse(threads, "i", &options.threads))
        return py_blame(DIA_ERROR_ARGUMENT, "threads");
    options.seed = seed;
    bool has_classes = classes && classes != Py_None;
    if (has_classes && !PyArg_Parse(classes, "L", &class_count))
        return py_blame(DIA_ERROR_ARGUMENT, "classes");
    if (per_position && !has_classes)
        return py_fail(DIA_ERROR_ARGUMENT, "per_position has no effect without classes");
    options.free_shapes = free_shapes;
    options.winograd = winograd;
    options.on_warning = py_on_warning;
    PyObject *loaded = load_either(source, &options);
    dia_error error;
    if (loaded && has_classes &&
        dia_model_set_head(((py_model *)loaded)->model, NULL, class_count,
                           per_position ? DIA_HEAD_PER_POSITION : DIA_HEAD_ANY, seed, &error) != DIA_OK)
        py_replace(&loaded, py_raise(&error));
    if (loaded && !(((py_model *)loaded)->options = keywords_of(&options, threads)))
        Py_CLEAR(loaded);
    return loaded;
}

static PyObject *snapshot(py_model *self, PyObject *Py_UNUSED(arguments)) {
    py_call call;
    py_call_begin(&call);
    dia_tensor *file = dia_model_save_memory(self->model, &call.error);
    PyObject *result =
        py_call_end(&call, file ? DIA_OK : call.error.code) && file
            ? Py_BuildValue("NN", PyBytes_FromStringAndSize(file->data, (Py_ssize_t)dia_tensor_bytes(file)),
                            self->options ? PyDict_Copy(self->options) : PyDict_New())
            : NULL;
    dia_tensor_free(file);
    return result;
}

static PyObject *reinitialize(py_model *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"seed", NULL};
    unsigned long long seed = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|K:reinitialize", names, &seed))
        return NULL;
    py_call call;
    py_call_begin(&call);
    return py_call_end(&call, dia_model_reinitialize(self->model, seed, &call.error)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *count_parameters(py_model *self, PyObject *Py_UNUSED(arguments)) {
    dia_parameter_info counts;
    dia_model_count_parameters(self->model, &counts, sizeof counts);
    return py_describe_counts(&counts);
}

static PyObject *read_variable(dia_model *model, const dia_tensor_info *info) {
    dia_tensor tensor;
    PyObject *array = py_array_new(info->dtype, info->rank, info->shape, &tensor);
    if (!array)
        return NULL;
    py_call call;
    py_call_begin(&call);
    if (!py_call_end(&call, dia_model_read_variable(model, info->name, &tensor, &call.error)))
        Py_CLEAR(array);
    return array;
}

static PyObject *variables(py_model *self, PyObject *Py_UNUSED(arguments)) {
    PyObject *arrays = PyDict_New();
    for (size_t i = 0; arrays && i < dia_model_variable_count(self->model); i++) {
        const dia_tensor_info *info = dia_model_variable(self->model, i);
        if (!py_dict_put(arrays, info->name, read_variable(self->model, info)))
            Py_CLEAR(arrays);
    }
    return arrays;
}

static PyObject *set_variable(py_model *self, PyObject *arguments) {
    const char *name;
    PyObject *value;
    if (!PyArg_ParseTuple(arguments, "sO:set_variable", &name, &value))
        return NULL;
    dia_tensor tensor;
    PyObject *array = py_array_read(value, name, &tensor);
    if (!array)
        return NULL;
    py_call call;
    py_call_begin(&call);
    bool is_written = py_call_end(&call, dia_model_write_variable(self->model, name, &tensor, &call.error));
    Py_DECREF(array);
    return is_written ? Py_NewRef(Py_None) : NULL;
}

/* This keeps the GIL, so that no other thread reads the metadata meanwhile. */
static PyObject *set_metadata(py_model *self, PyObject *arguments) {
    const char *key, *value;
    if (!PyArg_ParseTuple(arguments, "ss:set_metadata", &key, &value))
        return NULL;
    dia_error error;
    return dia_model_set_metadata(self->model, key, value, &error) == DIA_OK ? Py_NewRef(Py_None) : py_raise(&error);
}

static PyObject *save(py_model *self, PyObject *destination) {
    PyObject *path;
    if (!PyUnicode_FSConverter(destination, &path))
        return py_blame(DIA_ERROR_ARGUMENT, "path");
    py_call call;
    const char *name = PyBytes_AsString(path);
    py_call_begin(&call);
    bool is_saved = py_call_end(&call, dia_model_save(self->model, name, &call.error));
    Py_DECREF(path);
    return is_saved ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"run", PY_FUNCTION(py_model_run), METH_VARARGS | METH_KEYWORDS,
     "run($self, inputs, /, outputs=None, *, cancel=None)\n--\n\nRun on arrays by name, and return new arrays by name, "
     "in the graph's "
     "order."},
    {"run_image", PY_FUNCTION(py_model_run_image), METH_VARARGS | METH_KEYWORDS,
     "run_image($self, pixels, /, *, output=None, class_=None, labels=None, **options)\n--\n\n"
     "Run on a picture of any size, as the command does, and return a picture.\n\n"
     "Both are height x width [x channels], and `pixels` may be a dict by input. The options are the command's, "
     "such as `mean=0.5`, `size=(640, 480)`, `cutout=True` or `stretch=True`."},
    {"classify", PY_FUNCTION(py_model_classify), METH_VARARGS | METH_KEYWORDS,
     "classify($self, pixels, /, *, labels=None, top=None, **options)\n--\n\n"
     "Return a picture's best five classes, best first, as dicts of `score`, `class` and `name`.\n\n"
     "`labels` is a list of names, or the path of a file with one on each line. The options are the command's."},
    {"detect", PY_FUNCTION(py_model_detect), METH_VARARGS | METH_KEYWORDS,
     "detect($self, pixels, /, *, labels=None, confidence=None, iou=None, **options)\n--\n\n"
     "Return the objects in a picture, best first, as dicts of `box`, `score`, `class` and `name`.\n\n"
     "A box is [left, top, right, bottom] in the picture's own pixels. The options are the command's."},
    {"run_volume", PY_FUNCTION(py_model_run_volume), METH_VARARGS | METH_KEYWORDS,
     "run_volume($self, voxels, /, *, output=None, slice_axis=0, **options)\n--\n\nRun on a volume of any size, in "
     "windows, and return class numbers or values, with any channels last.\n"
     "`voxels` is an array, or a dict of them by input. The options are the command's, such as `tile=64`, `mean=40` or "
     "`values=True`."},
    {"plan", PY_FUNCTION(py_model_plan), METH_VARARGS | METH_KEYWORDS,
     "plan($self, inputs, /, outputs=None, *, cancel=None)\n--\n\nPlan for these inputs without running, and return "
     "the bytes that a "
     "run needs."},
    {"profile", PY_FUNCTION(py_model_profile), METH_VARARGS | METH_KEYWORDS,
     "profile($self, inputs, /, outputs=None, *, cancel=None)\n--\n\nRun once, and return a dict for each step with "
     "what it did and "
     "its seconds."},
    {"run_sound", PY_FUNCTION(py_model_run_sound), METH_VARARGS | METH_KEYWORDS,
     "run_sound($self, /, samples, rate, **options)\n--\n\nRun on a sound of any length, as the command does, and "
     "return (samples, rate).\n\n"
     "Samples are frames or frames x channels, as floats from -1 to 1 or int16, and the result is of their kind. An "
     "output that is no "
     "sound gives (values, 0).\n"
     "The keywords are the command's model_rate, sample_rate, sample_format, max_memory (in bytes), state, frame, hop, "
     "stft and window. "
     "`input` and `output` choose by name, `inputs` gives the other inputs, and `values=True` asks for an array."},
    {"stream", PY_FUNCTION(py_model_stream), METH_VARARGS | METH_KEYWORDS,
     "stream($self, /, rate=None, channels=1, **options)\n--\n\nA diabolo.Stream, for sound that arrives in pieces. "
     "The keywords are those of run_sound()."},
    {"variables", PY_FUNCTION(variables), METH_NOARGS,
     "variables($self, /)\n--\n\nCopies of the weights and statistics, under the file's names."},
    {"set_variable", PY_FUNCTION(set_variable), METH_VARARGS,
     "set_variable($self, name, value, /)\n--\n\nGive a variable new values. Runs under way finish with the old."},
    {"reinitialize", PY_FUNCTION(reinitialize), METH_VARARGS | METH_KEYWORDS,
     "reinitialize($self, /, seed=0)\n--\n\nDraw fresh values for all that can learn, and reset the running "
     "statistics."},
    {"count_parameters", PY_FUNCTION(count_parameters), METH_NOARGS,
     "count_parameters($self, /)\n--\n\nThe counts that Trainer.count_parameters() would give for a new trainer."},
    {"set_metadata", PY_FUNCTION(set_metadata), METH_VARARGS,
     "set_metadata($self, key, value, /)\n--\n\nAdd or replace an entry of the metadata."},
    {"save", PY_FUNCTION(save), METH_O,
     "save($self, path, /)\n--\n\nWrite the ONNX file that was loaded, with the current variables and metadata."},
    {"_snapshot", PY_FUNCTION(snapshot), METH_NOARGS},
    {"_revision", PY_FUNCTION(py_model_revision), METH_NOARGS},
    {"_roles", PY_FUNCTION(py_model_roles), METH_NOARGS},
    {"_read_variable", PY_FUNCTION(py_model_read_variable), METH_VARARGS},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A network with its variables, from diabolo.load(). Several threads may run one at once."},
    {Py_tp_dealloc, model_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, py_model_properties},
    {0},
};

static PyMethodDef functions[] = {
    {"load", PY_FUNCTION(load), METH_VARARGS | METH_KEYWORDS,
     "load(path_or_bytes, threads=None, backend='cpu', free_shapes=False, *, classes=None, per_position=False, seed=0, "
     "winograd=True, precision='exact')\n--\n\n"
     "Load an ONNX model. `threads` defaults to the CPUs available; `free_shapes` ignores declared input sizes.\n"
     "`classes` gives the model a fresh head, drawn from `seed`, which also seeds the random operators.\n"
     "A head on a backbone scores each example, or with `per_position` each pixel or token.\n"
     "`winograd=False` convolves directly: slower, with less rounding.\n"
     "`precision='fast'` lets large products round their operands to 16 bits, in runs and in training."},
    {0},
};

bool py_add_model(PyObject *module) {
    return (py_model_type = py_add_type(module, "diabolo.Model", sizeof(py_model), slots)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
