/* The module under diabolo.nn.Module. Configs cross as JSON, so no field is named here. */
#include "trainer.h"

typedef struct py_module {
    PyObject ob_base;
    dia_module *module;
    PyObject *pool; /* that of its first run */
    dia_optimizer *optimizer;
    PyObject *optimizer_fields;
} py_module;

static PyTypeObject *module_type;

static void module_dealloc(PyObject *object) {
    py_module *self = (py_module *)object;
    dia_module_free(self->module);
    dia_optimizer_free(self->optimizer);
    Py_XDECREF(self->optimizer_fields);
    Py_XDECREF(self->pool);
    py_free_instance(object);
}

static PyObject *wrap(dia_module *module, const dia_error *error) {
    py_module *self = (py_module *)(module ? PyType_GenericAlloc(module_type, 0) : py_raise(error));
    if (self)
        self->module = module;
    else
        dia_module_free(module);
    return (PyObject *)self;
}

static PyObject *layer(PyObject *Py_UNUSED(unused), PyObject *arguments) {
    const char *json;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "sK", &json, &seed))
        return py_blame(DIA_ERROR_ARGUMENT, "seed");
    dia_error error;
    dia_layer_config config;
    bool is_valid = dia_layer_config_from_json(&config, sizeof config, json, &error) == DIA_OK;
    return wrap(is_valid ? dia_layer_new(&config, seed, &error) : NULL, &error);
}

/* A step is (name, module, symbols), with None as the module of an input and of an output. */
static bool add_step(dia_builder *builder, PyObject *step) {
    const char *name;
    PyObject *module, *list;
    if (!PyArg_ParseTuple(step, "zOO!", &name, &module, &PyTuple_Type, &list))
        return false;
    dia_symbol symbols[DIA_MAX_PORTS] = {0};
    Py_ssize_t count = PyTuple_Size(list);
    for (Py_ssize_t i = 0; i < count && i < DIA_MAX_PORTS; i++)
        if (!PyArg_Parse(PyTuple_GetItem(list, i), "i", &symbols[i]))
            return false;
    if (Py_IS_TYPE(module, module_type))
        dia_builder_call(builder, name, ((py_module *)module)->module, symbols, (size_t)count);
    else if (count)
        dia_builder_output(builder, name, symbols[0]);
    else
        dia_builder_input(builder, name);
    return true;
}

static PyObject *network(PyObject *Py_UNUSED(unused), PyObject *arguments) {
    const char *type;
    PyObject *steps;
    if (!PyArg_ParseTuple(arguments, "sO!", &type, &PyTuple_Type, &steps))
        return NULL;
    dia_builder *builder = dia_builder_new(type, 0);
    bool is_read = true;
    for (Py_ssize_t i = 0; is_read && i < PyTuple_Size(steps); i++)
        is_read = add_step(builder, PyTuple_GetItem(steps, i));
    dia_error error;
    dia_module *module = dia_builder_finish(builder, &error);
    if (is_read)
        return wrap(module, &error);
    dia_module_free(module);
    return py_blame(DIA_ERROR_ARGUMENT, type);
}

static PyObject *inference_copy(py_module *self, PyObject *Py_UNUSED(arguments)) {
    dia_error error;
    return wrap(dia_module_inference_copy(self->module, &error), &error);
}

static PyObject *display(py_module *self, PyObject *Py_UNUSED(arguments)) {
    return py_text(dia_module_display(self->module));
}

static PyObject *config(py_module *self, PyObject *Py_UNUSED(arguments)) {
    char json[DIA_LAYER_JSON_SIZE];
    dia_error error;
    dia_layer_config own;
    dia_status status = dia_module_read_config(self->module, &own, sizeof own, &error);
    if (status == DIA_OK)
        status = dia_layer_config_to_json(&own, json, sizeof json, &error);
    return status == DIA_OK ? py_text(json) : py_raise(&error);
}

static size_t output_count(const py_module *self) {
    size_t count = 0;
    while (dia_module_output_name(self->module, count))
        count++;
    return count;
}

static PyObject *outputs(py_module *self, PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromSize_t(output_count(self));
}

static PyObject *set_training(py_module *self, PyObject *is_training) {
    dia_module_set_training(self->module, is_training == Py_True);
    return Py_NewRef(Py_None);
}

static bool choose_threads(py_module *self) {
    if (self->pool)
        return true;
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    dia_error error;
    self->pool = py_shared_pool(&options.pool);
    return self->pool && (dia_module_set_options(self->module, &options, &error) == DIA_OK || py_raise(&error));
}

/* A dict of the variables, or of the gradients of those that learn. */
static PyObject *variables(py_module *self, PyObject *of_gradients) {
    bool are_gradients = of_gradients == Py_True;
    PyObject *arrays = are_gradients && !choose_threads(self) ? NULL : PyDict_New();
    const dia_tensor_info *info;
    for (size_t i = 0; arrays && (info = dia_module_variable(self->module, i)); i++) {
        if (are_gradients && info->role != DIA_ROLE_LEARNED)
            continue;
        dia_tensor to;
        py_call call;
        bool is_read = py_dict_put(arrays, info->name, py_array_new(info->dtype, info->rank, info->shape, &to));
        if (is_read) {
            py_call_begin(&call);
            is_read = py_call_end(&call, (are_gradients ? dia_module_read_gradient : dia_module_read_variable)(
                                             self->module, info->name, &to, &call.error));
        }
        if (!is_read)
            Py_CLEAR(arrays);
    }
    return arrays;
}

static PyObject *set_variable(py_module *self, PyObject *arguments) {
    const char *name;
    PyObject *value;
    dia_tensor from;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &value) || !(value = py_array_read(value, name, &from)))
        return NULL;
    dia_error error;
    dia_status status = dia_module_write_variable(self->module, name, &from, &error);
    Py_DECREF(value);
    return status == DIA_OK ? Py_NewRef(Py_None) : py_raise(&error);
}

static PyObject *record(py_module *self, PyObject *arguments) {
    PyObject *path;
    int naming, saves;
    if (!PyArg_ParseTuple(arguments, "O&ip", PyUnicode_FSConverter, &path, &naming, &saves))
        return py_blame(DIA_ERROR_ARGUMENT, "path");
    py_call call;
    const char *name = PyBytes_AsString(path);
    py_call_begin(&call);
    bool is_done = py_call_end(&call, (saves ? dia_module_save_record : dia_module_load_record)(
                                          self->module, name, (dia_naming)naming, &call.error));
    Py_DECREF(path);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

/* From (sizes, a mask of the free axes). */
static bool read_shape(PyObject *given, dia_input_shape *shape) {
    PyObject *sizes;
    if (!PyArg_ParseTuple(given, "O!I", &PyTuple_Type, &sizes, &shape->free_axes))
        return false;
    shape->rank = (int)PyTuple_Size(sizes);
    for (int axis = 0; axis < shape->rank && axis < DIA_MAX_RANK; axis++)
        if ((shape->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(sizes, axis))) == -1 && PyErr_Occurred())
            return false;
    return true;
}

static PyObject *model(py_module *self, PyObject *arguments) {
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.on_warning = py_on_warning;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyTuple_Type, &given, &options.threads))
        return py_blame(DIA_ERROR_ARGUMENT, "threads");
    dia_input_shape shapes[DIA_MAX_PORTS] = {{0}};
    Py_ssize_t count = PyTuple_Size(given);
    for (Py_ssize_t i = 0; i < count && i < DIA_MAX_PORTS; i++)
        if (!read_shape(PyTuple_GetItem(given, i), &shapes[i]))
            return py_blame(DIA_ERROR_ARGUMENT, "input_shape");
    dia_error error;
    dia_model *made = dia_model_from_module(self->module, shapes, (size_t)count, &options, &error);
    return made ? py_model_wrap(made) : py_raise(&error);
}

/* Views a tuple of arrays, and gives the list that keeps them alive. */
static PyObject *read_arrays(PyObject *tuple, const char *name, dia_tensor *tensors, size_t *count) {
    *count = (size_t)PyTuple_Size(tuple);
    if (*count > DIA_MAX_PORTS)
        return py_fail(DIA_ERROR_LIMIT, "there are %zu arrays, and the limit is %d", *count, DIA_MAX_PORTS);
    PyObject *owners = PyList_New((Py_ssize_t)*count);
    for (Py_ssize_t i = 0; owners && i < (Py_ssize_t)*count; i++) {
        PyObject *array = py_array_read(PyTuple_GetItem(tuple, i), name, &tensors[i]);
        if (!array || PyList_SetItem(owners, i, array) < 0)
            Py_CLEAR(owners);
    }
    return owners;
}

static PyObject *run(py_module *self, PyObject *arguments) {
    dia_tensor inputs[DIA_MAX_PORTS], *results[DIA_MAX_PORTS] = {0};
    size_t input_count, count = output_count(self);
    PyObject *owners = choose_threads(self) ? read_arrays(arguments, "input", inputs, &input_count) : NULL;
    if (!owners)
        return NULL;
    py_call call;
    py_call_begin(&call);
    bool has_run = py_call_end(&call, dia_module_run(self->module, inputs, input_count, results, count, &call.error));
    Py_DECREF(owners);
    PyObject *arrays = has_run ? PyList_New((Py_ssize_t)count) : NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *array = arrays ? py_array_adopt(results[i]) : (dia_tensor_free(results[i]), NULL);
        if (!array || PyList_SetItem(arrays, (Py_ssize_t)i, array) < 0)
            Py_CLEAR(arrays);
    }
    return arrays;
}

/* A tape is a capsule, whose context is the module that must outlive it. */
static void free_tape(PyObject *capsule) {
    dia_tape_free(PyCapsule_GetPointer(capsule, "tape"));
    Py_XDECREF(PyCapsule_GetContext(capsule));
}

static PyObject *copies(const py_module *self, const char *(*name_at)(const dia_module *, size_t), const dia_tape *tape,
                        const dia_tensor *(*result_at)(const dia_tape *, size_t)) {
    PyObject *arrays = PyDict_New();
    for (size_t i = 0; arrays && name_at(self->module, i); i++)
        if (!py_dict_put_copy(arrays, name_at(self->module, i), result_at(tape, i)))
            Py_CLEAR(arrays);
    return arrays;
}

static PyObject *forward(py_module *self, PyObject *arguments) {
    PyObject *given, *owners;
    unsigned gradients;
    dia_tensor inputs[DIA_MAX_PORTS];
    size_t count;
    if (!PyArg_ParseTuple(arguments, "O!I", &PyTuple_Type, &given, &gradients) || !choose_threads(self) ||
        !(owners = read_arrays(given, "input", inputs, &count)))
        return NULL;
    py_call call;
    py_call_begin(&call);
    dia_tape *tape = dia_module_forward(self->module, inputs, count, gradients, &call.error);
    PyObject *capsule =
        py_call_end(&call, tape ? DIA_OK : call.error.code) ? PyCapsule_New(tape, "tape", free_tape) : NULL;
    Py_DECREF(owners);
    if (!capsule) {
        dia_tape_free(tape);
        return NULL;
    }
    PyCapsule_SetContext(capsule, Py_NewRef((PyObject *)self));
    return Py_BuildValue("NN", copies(self, dia_module_output_name, tape, dia_tape_output), capsule);
}

static PyObject *backward(py_module *self, PyObject *arguments) {
    PyObject *capsule, *given, *owners;
    dia_tape *tape;
    dia_tensor tensors[DIA_MAX_PORTS];
    dia_named_tensor gradients[DIA_MAX_PORTS];
    size_t count;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyTuple_Type, &given) ||
        !(tape = PyCapsule_GetPointer(capsule, "tape")) || !(owners = read_arrays(given, "gradient", tensors, &count)))
        return NULL;
    for (size_t i = 0; i < count; i++)
        gradients[i] = (dia_named_tensor){NULL, tensors[i]};
    py_call call;
    py_call_begin(&call);
    bool is_done = py_call_end(&call, dia_tape_backward(tape, gradients, count, &call.error));
    Py_DECREF(owners);
    return is_done ? copies(self, dia_module_input_name, tape, dia_tape_input_gradient) : NULL;
}

/* This keeps the GIL, so that no other thread replaces the optimiser meanwhile. */
static PyObject *update(py_module *self, PyObject *fields) {
    int is_same = self->optimizer ? PyObject_RichCompareBool(fields, self->optimizer_fields, Py_EQ) : 0;
    if (is_same < 0 || !choose_threads(self))
        return NULL;
    if (!is_same) {
        dia_optimizer *fresh = py_optimizer_new(fields);
        if (!fresh)
            return NULL;
        dia_optimizer_free(self->optimizer);
        self->optimizer = fresh;
        py_replace(&self->optimizer_fields, Py_NewRef(fields));
    }
    dia_error error;
    return dia_module_update(self->module, self->optimizer, &error) == DIA_OK ? Py_NewRef(Py_None) : py_raise(&error);
}

static PyObject *clear_gradients(py_module *self, PyObject *Py_UNUSED(arguments)) {
    dia_module_clear_gradients(self->module);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    METHOD(layer, METH_VARARGS | METH_STATIC),
    METHOD(network, METH_VARARGS | METH_STATIC),
    METHOD(inference_copy, METH_NOARGS),
    METHOD(display, METH_NOARGS),
    METHOD(config, METH_NOARGS),
    METHOD(outputs, METH_NOARGS),
    METHOD(set_training, METH_O),
    METHOD(variables, METH_O),
    METHOD(set_variable, METH_VARARGS),
    METHOD(record, METH_VARARGS),
    METHOD(model, METH_VARARGS),
    METHOD(run, METH_VARARGS),
    METHOD(forward, METH_VARARGS),
    METHOD(backward, METH_VARARGS),
    METHOD(update, METH_O),
    METHOD(clear_gradients, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, module_dealloc},
    {Py_tp_methods, methods},
    {0},
};

bool py_add_nn(PyObject *module) {
    return (module_type = py_add_type(module, "diabolo._core.Module", sizeof(py_module), slots)) != NULL;
}
