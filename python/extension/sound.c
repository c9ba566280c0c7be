/* What diabolo/_sound.py is made of. */
#include "extension.h"

#include <diabolo/soxr.h>

static PyObject *forward(const char *name, py_model *self, PyObject *arguments, PyObject *keywords) {
    PyObject *module = PyImport_ImportModule("diabolo._sound");
    PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
    PyObject *first = function ? PyTuple_Pack(1, self) : NULL;
    PyObject *all = first ? PySequence_Concat(first, arguments) : NULL;
    PyObject *result = all ? PyObject_Call(function, all, keywords) : NULL;
    Py_XDECREF(all);
    Py_XDECREF(first);
    Py_XDECREF(function);
    Py_XDECREF(module);
    return result;
}

PyObject *py_model_run_sound(py_model *self, PyObject *arguments, PyObject *keywords) {
    return forward("run_sound", self, arguments, keywords);
}

PyObject *py_model_stream(py_model *self, PyObject *arguments, PyObject *keywords) {
    return forward("Stream", self, arguments, keywords);
}

/* The texts lie in the tuple. The caller frees the list of states with PyMem_Free(), also after a failure. */
static bool read_options(PyObject *tuple, dia_sound_options *options) {
    PyObject *states;
    long long max_memory, frame, hop;
    int stft;
    dia_sound_options_init(options, sizeof *options);
    if (!PyArg_ParseTuple(tuple, "iiLpLLzO!", &options->output_rate, &options->model_rate, &max_memory, &stft, &frame,
                          &hop, &options->window, &PyTuple_Type, &states))
        return false;
    const char **texts = PyMem_New(const char *, (size_t)PyTuple_Size(states) + 1);
    options->resampler = dia_soxr();
    options->max_memory = max_memory;
    options->stft = stft;
    options->frame = frame;
    options->hop = hop;
    options->states = texts;
    if (!texts)
        return PyErr_NoMemory();
    for (; options->state_count < (size_t)PyTuple_Size(states); options->state_count++)
        if (!(texts[options->state_count] = py_utf8(PyTuple_GetItem(states, (Py_ssize_t)options->state_count))))
            return false;
    return true;
}

/* An entry is (name, array, its sample rate or 0). Its view goes into `owners`. */
static bool read_entry(PyObject *entry, PyObject *owners, const char **name, dia_tensor *tensor, int *rate) {
    PyObject *value;
    PyObject *array = PyArg_ParseTuple(entry, "sOi", name, &value, rate) ? py_array_read(value, *name, tensor) : NULL;
    bool is_kept = array && PyList_Append(owners, array) == 0;
    Py_XDECREF(array);
    return is_kept;
}

static bool bind_entries(dia_sound_session *session, PyObject *entries, PyObject *owners) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(entries); i++) {
        const char *name;
        dia_tensor tensor;
        int rate;
        py_call call;
        if (!read_entry(PyTuple_GetItem(entries, i), owners, &name, &tensor, &rate))
            return false;
        py_call_begin(&call);
        if (!py_call_end(&call, rate ? dia_sound_session_set_sound(session, name, &tensor, rate, &call.error)
                                     : dia_sound_session_set_tensor(session, name, &tensor, &call.error)))
            return false;
    }
    return true;
}

static PyObject *copy_result(const dia_sound_result *result, bool as_pcm) {
    const dia_tensor *from = &result->tensor;
    dia_tensor to;
    as_pcm &= result->sample_rate != 0;
    PyObject *array = py_array_new(as_pcm ? DIA_I16 : from->dtype, from->rank, from->shape, &to);
    if (!array)
        return NULL;
    py_call call;
    py_call_begin(&call);
    if (py_call_end(&call,
                    as_pcm ? dia_sound_to_pcm(&to, from, 16, &call.error) : dia_tensor_copy(&to, from, &call.error)))
        return Py_BuildValue("NiN", array, result->sample_rate, PyBool_FromLong(result->is_mixed));
    Py_DECREF(array);
    return NULL;
}

static PyObject *run_session(dia_sound_session *session, const char *output, int form, bool as_pcm) {
    py_call call;
    dia_sound_session_set_progress(session, py_on_progress, &call);
    py_call_begin(&call);
    dia_status status = dia_sound_session_request(session, output, (dia_sound_form)form, &call.error);
    if (!py_call_end(&call, status == DIA_OK ? dia_sound_session_run(session, &call.error) : status))
        return NULL;
    return copy_result(dia_sound_session_result(session, 0), as_pcm);
}

static PyObject *run_sound(PyObject *Py_UNUSED(module), PyObject *arguments) {
    py_model *model;
    PyObject *entries, *settings, *result = NULL;
    const char *output;
    int form, as_pcm;
    if (!PyArg_ParseTuple(arguments, "O!O!zipO!:run_sound", py_model_type, &model, &PyTuple_Type, &entries, &output,
                          &form, &as_pcm, &PyTuple_Type, &settings))
        return NULL;
    dia_sound_options options;
    dia_error error;
    dia_sound_session *session = NULL;
    if (read_options(settings, &options) && !(session = dia_sound_session_new(model->model, &options, &error)))
        py_raise(&error);
    PyMem_Free((void *)options.states);
    PyObject *owners = session ? PyList_New(0) : NULL;
    if (owners && bind_entries(session, entries, owners))
        result = run_session(session, output, form, as_pcm);
    dia_sound_session_free(session);
    Py_XDECREF(owners);
    return result;
}

static PyObject *resample(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *value;
    int from, to;
    dia_tensor sound;
    PyObject *array =
        PyArg_ParseTuple(arguments, "Oii", &value, &from, &to) ? py_array_read(value, "samples", &sound) : NULL;
    if (!array)
        return NULL;
    py_call call;
    py_call_begin(&call);
    dia_tensor *result = dia_sound_resample(&sound, from, to, dia_soxr(), &call.error);
    bool is_done = py_call_end(&call, result ? DIA_OK : call.error.code);
    Py_DECREF(array);
    if (is_done)
        return py_array_adopt(result);
    dia_tensor_free(result);
    return NULL;
}

static PyObject *recorded_rate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    py_model *model;
    return PyArg_ParseTuple(arguments, "O!", py_model_type, &model)
               ? PyLong_FromLong(dia_sound_recorded_rate(model->model))
               : NULL;
}

typedef struct py_stream {
    PyObject ob_base;
    PyObject *model;
    dia_stream *stream;
    int64_t columns; /* Of a frame of samples. */
    bool is_busy;    /* Guarded by the GIL. */
} py_stream;

static PyTypeObject *stream_type;

static void stream_dealloc(PyObject *object) {
    py_stream *self = (py_stream *)object;
    dia_stream_free(self->stream);
    Py_XDECREF(self->model);
    py_free_instance(object);
}

static bool claim(py_stream *self) {
    if (self->is_busy)
        return py_fail(DIA_ERROR_ARGUMENT, "another thread is using the stream");
    return self->is_busy = true;
}

/* Without samples, it flushes. Gives a buffer and how many of its rows are filled. */
static PyObject *advance(py_stream *self, const dia_tensor *samples) {
    const dia_tensor *row = &dia_stream_result(self->stream, 0)->row;
    size_t frames = samples ? (size_t)samples->shape[0] : 0, capacity = dia_stream_capacity(self->stream, 0, frames);
    int64_t shape[DIA_MAX_RANK] = {(int64_t)capacity};
    memcpy(shape + 1, row->shape, (size_t)row->rank * sizeof *shape);
    dia_tensor rows;
    PyObject *array = py_array_new(row->dtype, row->rank + 1, shape, &rows);
    if (!array || !claim(self)) {
        Py_XDECREF(array);
        return NULL;
    }
    dia_stream_buffer buffer = {rows.data, capacity};
    py_call call;
    py_call_begin(&call);
    if (!py_call_end(&call, samples ? dia_stream_process(self->stream, samples->data, frames, &buffer, &call.error)
                                    : dia_stream_flush(self->stream, &buffer, &call.error)))
        Py_CLEAR(array);
    self->is_busy = false;
    return array ? Py_BuildValue("Nn", array, (Py_ssize_t)buffer.count) : NULL;
}

static PyObject *stream_process(py_stream *self, PyObject *value) {
    dia_tensor samples;
    PyObject *array = py_array_read(value, "samples", &samples);
    if (!array)
        return NULL;
    bool suits = samples.dtype == DIA_F32 && samples.rank == 2 && samples.shape[1] == self->columns &&
                 (samples.shape[0] < 2 || samples.strides[0] == self->columns) &&
                 (self->columns == 1 || !samples.shape[0] || samples.strides[1] == 1);
    PyObject *result = suits ? advance(self, &samples)
                             : py_fail(DIA_ERROR_SHAPE, "the stream takes frames of %d channels", (int)self->columns);
    Py_DECREF(array);
    return result;
}

static PyObject *stream_flush(py_stream *self, PyObject *Py_UNUSED(arguments)) {
    return advance(self, NULL);
}

static PyObject *stream_reset(py_stream *self, PyObject *Py_UNUSED(arguments)) {
    if (!claim(self))
        return NULL;
    py_call call;
    py_call_begin(&call);
    bool is_reset = py_call_end(&call, dia_stream_reset(self->stream, &call.error));
    self->is_busy = false;
    return is_reset ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stream_describe(py_stream *self, PyObject *Py_UNUSED(arguments)) {
    return Py_BuildValue("Li", (long long)dia_stream_latency(self->stream),
                         dia_stream_result(self->stream, 0)->sample_rate);
}

static PyMethodDef stream_methods[] = {
    {"process", PY_FUNCTION(stream_process), METH_O},
    {"flush", PY_FUNCTION(stream_flush), METH_NOARGS},
    {"reset", PY_FUNCTION(stream_reset), METH_NOARGS},
    {"describe", PY_FUNCTION(stream_describe), METH_NOARGS},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, stream_dealloc},
    {Py_tp_methods, stream_methods},
    {0},
};

static PyObject *make_stream(py_model *model, const dia_stream_config *config, const dia_sound_options *options) {
    py_stream *self = (py_stream *)PyType_GenericAlloc(stream_type, 0);
    if (!self)
        return NULL;
    self->model = Py_NewRef((PyObject *)model);
    for (size_t i = 0; i < config->input_count; i++)
        self->columns += config->inputs[i].tensor ? 0 : config->channels;
    py_call call;
    py_call_begin(&call);
    self->stream = dia_stream_new(model->model, config, options, &call.error);
    if (!py_call_end(&call, self->stream ? DIA_OK : call.error.code))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* The array of an entry with a rate is not used. */
static PyObject *open_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    py_model *model;
    PyObject *entries, *settings;
    dia_stream_request request;
    dia_stream_config config;
    int form;
    dia_stream_config_init(&config, sizeof config, 0, 0);
    if (!PyArg_ParseTuple(arguments, "O!iiO!ziO!:open_stream", py_model_type, &model, &config.sample_rate,
                          &config.channels, &PyTuple_Type, &entries, &request.name, &form, &PyTuple_Type, &settings))
        return NULL;
    request.form = (dia_sound_form)form;
    config.requests = &request;
    config.request_count = 1;
    config.input_count = (size_t)PyTuple_Size(entries);
    dia_stream_input *inputs = PyMem_New(dia_stream_input, config.input_count + 1);
    dia_tensor *tensors = PyMem_New(dia_tensor, config.input_count + 1);
    PyObject *owners = inputs && tensors ? PyList_New(0) : PyErr_NoMemory();
    dia_sound_options options = {0};
    bool ok = owners && read_options(settings, &options);
    for (size_t i = 0; ok && i < config.input_count; i++) {
        int rate = 0;
        ok = read_entry(PyTuple_GetItem(entries, (Py_ssize_t)i), owners, &inputs[i].name, &tensors[i], &rate);
        inputs[i].tensor = rate ? NULL : &tensors[i];
    }
    config.inputs = inputs;
    PyObject *stream = ok ? make_stream(model, &config, &options) : NULL;
    PyMem_Free((void *)options.states);
    PyMem_Free(inputs);
    PyMem_Free(tensors);
    Py_XDECREF(owners);
    return stream;
}

static PyMethodDef functions[] = {
    {"run_sound", run_sound, METH_VARARGS},
    {"open_stream", open_stream, METH_VARARGS},
    {"resample", resample, METH_VARARGS},
    {"recorded_rate", recorded_rate, METH_VARARGS},
    {0},
};

bool py_add_sound(PyObject *module) {
    return (stream_type = py_add_type(module, "diabolo._core.Stream", sizeof(py_stream), slots)) &&
           PyModule_AddFunctions(module, functions) == 0;
}
