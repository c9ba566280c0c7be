/* The trainer under diabolo.Trainer. */
#include "trainer.h"

/* Gives None once `expression`, which may use `call.error`, has run without the GIL. */
#define RETURN_NONE_AFTER(expression)                                                                                  \
    py_call call;                                                                                                      \
    py_call_begin(&call);                                                                                              \
    return py_call_end(&call, expression) ? Py_NewRef(Py_None) : NULL

static void trainer_dealloc(PyObject *object) {
    py_trainer *self = (py_trainer *)object;
    dia_trainer_free(self->trainer);
    dia_optimizer_free(self->optimizer);
    dia_loss_sum_free(self->loss);
    Py_XDECREF(self->terms);
    Py_XDECREF(self->model);
    py_free_instance(object);
}

bool py_optimizer_options_read(PyObject *fields, dia_optimizer_options *options) {
    dia_optimizer_options o;
    dia_optimizer_options_init(&o, sizeof o, DIA_OPTIMIZER_SGD);
    int kind;
    long long warmup, total;
    if (!PyArg_ParseTuple(fields, "iddd(dd)dLLdd", &kind, &o.learning_rate, &o.weight_decay, &o.momentum, &o.beta1,
                          &o.beta2, &o.epsilon, &warmup, &total, &o.final_rate, &o.clip_norm))
        return py_blame(DIA_ERROR_ARGUMENT, "optimizer");
    o.kind = (dia_optimizer_kind)kind;
    o.warmup_steps = warmup;
    o.total_steps = total;
    *options = o;
    return true;
}

dia_optimizer *py_optimizer_new(PyObject *fields) {
    dia_optimizer_options o;
    if (!py_optimizer_options_read(fields, &o))
        return NULL;
    dia_error error;
    dia_optimizer *optimizer = dia_optimizer_new(&o, &error);
    return optimizer ? optimizer : (void *)py_raise(&error);
}

static bool add_term(dia_loss_sum *sum, PyObject *pair) {
    double weight;
    PyObject *term, *text = NULL;
    if (!PyArg_ParseTuple(pair, "dO", &weight, &term) ||
        (!PyObject_TypeCheck(term, py_model_type) && !PyUnicode_FSConverter(term, &text)))
        return py_blame(DIA_ERROR_ARGUMENT, "loss");
    py_call call;
    const char *bytes = text ? PyBytes_AsString(text) : NULL;
    py_call_begin(&call);
    bool ok = py_call_end(&call, text ? dia_loss_sum_add_text(sum, weight, bytes, NULL, &call.error)
                                      : dia_loss_sum_add_model(sum, weight, ((py_model *)term)->model, &call.error));
    Py_XDECREF(text);
    return ok;
}

/* From the tuple of terms_of(). */
static bool read_terms(py_trainer *self, PyObject *terms) {
    dia_error error;
    self->terms = Py_NewRef(terms);
    bool ok = (self->loss = dia_loss_sum_new(&error)) || py_raise(&error);
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(terms); i++)
        ok = add_term(self->loss, PyTuple_GetItem(terms, i));
    return ok;
}

/* From (patterns, rank). The caller frees the list that this gives. */
static const char **read_choice(PyObject *choice, dia_trainer_options *options) {
    PyObject *patterns;
    long long rank;
    if (!PyArg_ParseTuple(choice, "O!L", &PyTuple_Type, &patterns, &rank))
        return (void *)py_blame(DIA_ERROR_ARGUMENT, "lora");
    options->lora_rank = rank;
    options->only_count = (size_t)PyTuple_Size(patterns);
    const char **only = PyMem_Calloc(options->only_count + 1, sizeof *only);
    options->only = only;
    for (size_t i = 0; only && i < options->only_count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(patterns, (Py_ssize_t)i), "s", &only[i])) {
            PyMem_Free(only);
            return (void *)py_blame(DIA_ERROR_ARGUMENT, "only");
        }
    return only ? only : (void *)PyErr_NoMemory();
}

static bool make_trainer(py_trainer *self, PyObject *fields, PyObject *limits, PyObject *choice) {
    dia_loss_options loss;
    dia_trainer_options options;
    dia_loss_options_init(&loss, sizeof loss, DIA_LOSS_MSE);
    dia_trainer_options_init(&options, sizeof options);
    PyObject *terms;
    int has_ignored_label, keep_modes;
    long long label;
    unsigned long long seed;
    const char *weights;
    Py_ssize_t weight_bytes;
    if (!PyArg_ParseTuple(fields, "Oiy#pLdKp", &terms, &loss.class_axis, &weights, &weight_bytes, &has_ignored_label,
                          &label, &loss.data_range, &seed, &keep_modes))
        return py_blame(DIA_ERROR_ARGUMENT, "loss");
    if (terms != Py_None && !read_terms(self, terms))
        return false;
    loss.sum = self->loss;
    loss.class_weights = (const float *)weights;
    loss.class_weight_count = (size_t)weight_bytes / sizeof(float);
    loss.has_ignored_label = has_ignored_label;
    loss.ignored_label = label;
    options.loss = &loss;
    options.seed = seed;
    options.keep_modes = keep_modes;
    Py_ssize_t max_memory;
    if (!PyArg_ParseTuple(limits, "dn", &options.ema, &max_memory))
        return py_blame(DIA_ERROR_ARGUMENT, "ema");
    options.max_memory = max_memory == PY_SSIZE_T_MAX ? SIZE_MAX : (size_t)max_memory;
    const char **only = read_choice(choice, &options);
    if (!only)
        return false;
    py_call call;
    py_call_begin(&call);
    self->trainer = dia_trainer_new(self->model->model, self->optimizer, &options, &call.error);
    bool is_made = py_call_end(&call, self->trainer ? DIA_OK : call.error.code);
    PyMem_Free(only);
    if (is_made)
        self->stated_loss = *dia_trainer_loss(self->trainer);
    return is_made;
}

static PyObject *trainer_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *model, *optimizer, *options, *limits, *choice;
    if (!PyArg_ParseTuple(arguments, "O!OOOO", py_model_type, &model, &optimizer, &options, &limits, &choice))
        return py_blame(DIA_ERROR_ARGUMENT, "model");
    py_trainer *self = (py_trainer *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->model = (py_model *)Py_NewRef(model);
    if (!(self->optimizer = py_optimizer_new(optimizer)) || !make_trainer(self, options, limits, choice))
        Py_CLEAR(self);
    return (PyObject *)self;
}

typedef dia_status batch_function(dia_trainer *, const dia_named_tensor *, size_t, const dia_named_tensor *, size_t,
                                  double *, dia_error *);

static PyObject *run_batch(py_trainer *self, PyObject *arguments, batch_function *function) {
    PyObject *given_inputs, *given_targets, *result = NULL;
    py_tensors inputs = {0}, targets = {0};
    if (PyArg_ParseTuple(arguments, "OO", &given_inputs, &given_targets) &&
        py_tensors_read(&inputs, given_inputs, "inputs") && py_tensors_read(&targets, given_targets, "targets")) {
        double loss = 0;
        py_call call;
        py_call_begin(&call);
        if (py_call_end(&call, function(self->trainer, inputs.items, inputs.count, targets.items, targets.count, &loss,
                                        &call.error)))
            result = PyFloat_FromDouble(loss);
    }
    py_tensors_clear(&inputs);
    py_tensors_clear(&targets);
    return result;
}

static PyObject *step(py_trainer *self, PyObject *arguments) {
    return run_batch(self, arguments, dia_trainer_step);
}

static PyObject *accumulate(py_trainer *self, PyObject *arguments) {
    return run_batch(self, arguments, dia_trainer_accumulate);
}

static PyObject *evaluate(py_trainer *self, PyObject *arguments) {
    return run_batch(self, arguments, dia_trainer_evaluate);
}

static PyObject *outputs(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    PyObject *arrays = PyDict_New();
    for (size_t i = 0; arrays && dia_model_output(self->model->model, i); i++)
        if (!py_dict_put_copy(arrays, dia_model_output(self->model->model, i)->name,
                              dia_trainer_output(self->trainer, i)))
            Py_CLEAR(arrays);
    return arrays;
}

static PyObject *profile(py_trainer *self, PyObject *arguments) {
    PyObject *steps = run_batch(self, arguments, dia_trainer_profile);
    if (steps)
        py_replace(&steps, PyList_New(0));
    for (size_t i = 0; steps && dia_trainer_profile_step(self->trainer, i); i++) {
        PyObject *item = py_describe_step(dia_trainer_profile_step(self->trainer, i));
        if (!item || PyList_Append(steps, item) < 0)
            Py_CLEAR(steps);
        Py_XDECREF(item);
    }
    return steps;
}

static PyObject *observe(py_trainer *self, PyObject *mapping) {
    py_tensors inputs = {0};
    bool is_done = py_tensors_read(&inputs, mapping, "inputs");
    if (is_done) {
        py_call call;
        py_call_begin(&call);
        is_done = py_call_end(&call, dia_trainer_observe(self->trainer, inputs.items, inputs.count, &call.error));
    }
    py_tensors_clear(&inputs);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *recalibrate(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    RETURN_NONE_AFTER(dia_trainer_recalibrate(self->trainer, &call.error));
}

static PyObject *update(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    RETURN_NONE_AFTER(dia_trainer_update(self->trainer, &call.error));
}

static PyObject *clear_gradients(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    RETURN_NONE_AFTER((dia_trainer_clear_gradients(self->trainer), DIA_OK));
}

static PyObject *freeze(py_trainer *self, PyObject *arguments) {
    const char *pattern;
    int is_frozen;
    if (!PyArg_ParseTuple(arguments, "sp", &pattern, &is_frozen))
        return py_blame(DIA_ERROR_ARGUMENT, "pattern");
    RETURN_NONE_AFTER(dia_trainer_freeze(self->trainer, pattern, is_frozen, &call.error));
}

static PyObject *set_batch_norm(py_trainer *self, PyObject *arguments) {
    const char *pattern;
    unsigned switches;
    if (!PyArg_ParseTuple(arguments, "zI", &pattern, &switches))
        return py_blame(DIA_ERROR_ARGUMENT, "pattern");
    RETURN_NONE_AFTER(dia_trainer_set_batch_norm(self->trainer, pattern, switches, &call.error));
}

static PyObject *set_dropout(py_trainer *self, PyObject *drops) {
    RETURN_NONE_AFTER((dia_trainer_set_dropout(self->trainer, drops == Py_True), DIA_OK));
}

static PyObject *gradient_of(py_trainer *self, const dia_tensor_info *info) {
    dia_tensor tensor;
    dia_error error;
    PyObject *array = py_array_new(DIA_F32, info->rank, info->shape, &tensor);
    if (array && dia_trainer_read_gradient(self->trainer, info->name, &tensor, &error) != DIA_OK)
        py_replace(&array, py_raise(&error));
    return array;
}

/* A dict by the names of what learns: of its gradients, or of None. */
static PyObject *learners(py_trainer *self, PyObject *with_gradients) {
    PyObject *dict = PyDict_New();
    const dia_tensor_info *info;
    for (size_t i = 0; dict && (info = dia_trainer_variable(self->trainer, i)); i++)
        if (dia_trainer_learns(self->trainer, i) &&
            !py_dict_put(dict, info->name, with_gradients == Py_True ? gradient_of(self, info) : Py_NewRef(Py_None)))
            Py_CLEAR(dict);
    return dict;
}

static PyObject *count_parameters(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    dia_parameter_info counts;
    dia_trainer_count_parameters(self->trainer, &counts, sizeof counts);
    return py_describe_counts(&counts);
}

static PyObject *progress(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    return Py_BuildValue("Ld", (long long)dia_optimizer_steps(self->optimizer), dia_optimizer_rate(self->optimizer));
}

static PyObject *set_rate(py_trainer *self, PyObject *number) {
    double rate;
    if (!PyArg_Parse(number, "d", &rate))
        return py_blame(DIA_ERROR_ARGUMENT, "lr");
    RETURN_NONE_AFTER(dia_optimizer_set_rate(self->optimizer, rate, &call.error));
}

static PyObject *set_pattern_rate(py_trainer *self, PyObject *arguments) {
    const char *pattern;
    double rate;
    if (!PyArg_ParseTuple(arguments, "sd", &pattern, &rate))
        return py_blame(DIA_ERROR_ARGUMENT, "rates");
    RETURN_NONE_AFTER(dia_trainer_set_rate(self->trainer, pattern, rate, &call.error));
}

static PyObject *use_average(py_trainer *self, PyObject *is_used) {
    RETURN_NONE_AFTER(dia_trainer_use_average(self->trainer, is_used == Py_True, &call.error));
}

static PyObject *memory(py_trainer *self, PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromSize_t(dia_trainer_memory(self->trainer));
}

static PyObject *set_note(py_trainer *self, PyObject *arguments) {
    const char *key, *value;
    if (!PyArg_ParseTuple(arguments, "ss", &key, &value))
        return py_blame(DIA_ERROR_ARGUMENT, "note");
    RETURN_NONE_AFTER(dia_trainer_set_note(self->trainer, key, value, &call.error));
}

static PyObject *note(py_trainer *self, PyObject *text) {
    const char *key;
    if (!PyArg_Parse(text, "s", &key))
        return py_blame(DIA_ERROR_ARGUMENT, "key");
    const char *value = dia_trainer_note(self->trainer, key);
    return value ? py_text(value) : Py_NewRef(Py_None);
}

static PyObject *with_path(py_trainer *self, PyObject *given,
                           dia_status (*function)(dia_trainer *, const char *, dia_error *)) {
    PyObject *path;
    if (!PyUnicode_FSConverter(given, &path))
        return py_blame(DIA_ERROR_ARGUMENT, "path");
    py_call call;
    const char *name = PyBytes_AsString(path);
    py_call_begin(&call);
    bool is_done = py_call_end(&call, function(self->trainer, name, &call.error));
    Py_DECREF(path);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *save(py_trainer *self, PyObject *path) {
    return with_path(self, path, dia_trainer_save);
}

static PyObject *load(py_trainer *self, PyObject *path) {
    return with_path(self, path, dia_trainer_load);
}

static PyMethodDef methods[] = {
    METHOD(step, METH_VARARGS),
    METHOD(accumulate, METH_VARARGS),
    METHOD(evaluate, METH_VARARGS),
    METHOD(outputs, METH_NOARGS),
    METHOD(profile, METH_VARARGS),
    METHOD(observe, METH_O),
    METHOD(recalibrate, METH_NOARGS),
    METHOD(update, METH_NOARGS),
    METHOD(clear_gradients, METH_NOARGS),
    METHOD(freeze, METH_VARARGS),
    METHOD(set_batch_norm, METH_VARARGS),
    METHOD(set_dropout, METH_O),
    METHOD(learners, METH_O),
    METHOD(count_parameters, METH_NOARGS),
    METHOD(progress, METH_NOARGS),
    METHOD(set_rate, METH_O),
    METHOD(set_pattern_rate, METH_VARARGS),
    METHOD(use_average, METH_O),
    METHOD(memory, METH_NOARGS),
    METHOD(set_note, METH_VARARGS),
    METHOD(note, METH_O),
    METHOD(save, METH_O),
    METHOD(load, METH_O),
    {"fit", PY_FUNCTION(py_trainer_fit), METH_VARARGS},
    {"forward", PY_FUNCTION(py_trainer_forward), METH_VARARGS},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, trainer_new},
    {Py_tp_dealloc, trainer_dealloc},
    {Py_tp_methods, methods},
    {0},
};

bool py_add_trainer(PyObject *module) {
    return py_add_type(module, "diabolo._core.Trainer", sizeof(py_trainer), slots) != NULL;
}
