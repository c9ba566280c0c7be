/* The library's data sets, with sources that read Python's arrays and sequences. */
#include "dataset.h"

#include <diabolo/sound.h>
#include <math.h>

/* The examples to train on, or those to validate on: an array of them, or a function that gives one. */
typedef struct part {
    PyObject *owner;
    dia_tensor array; /* of rank 0 for a function */
    long long count;
} part;

typedef struct py_source {
    py_dataset *dataset;
    const char *name;
    dia_source_kind kind;
    part parts[2];
} py_source;

void py_dataset_keep_failure(py_dataset *self) {
    if (self->failure_count++)
        PyErr_Clear();
    else
        PyErr_Fetch(&self->failure[0], &self->failure[1], &self->failure[2]);
}

bool py_dataset_call_end(py_dataset *self, py_call *call, dia_status status) {
    bool ok = py_call_end(call, status);
    if (!self->failure[0])
        return ok;
    PyErr_Restore(self->failure[0], self->failure[1], self->failure[2]);
    memset(self->failure, 0, sizeof self->failure);
    return false;
}

static dia_tensor *copy_example(const py_source *self, dia_tensor view, dia_error *error) {
    if (self->kind == DIA_SOURCE_PICTURE || self->kind == DIA_SOURCE_MASK)
        dia_array_as_picture(&view);
    dia_tensor *copy = dia_tensor_new(view.dtype, view.rank, view.shape, error);
    if (copy && dia_tensor_copy(copy, &view, error) == DIA_OK)
        return copy;
    dia_tensor_free(copy);
    return NULL;
}

static dia_tensor row_of(const dia_tensor *array, int64_t index) {
    dia_tensor row = {(char *)array->data + index * array->strides[0] * (int64_t)dia_dtype_size(array->dtype),
                      array->dtype, array->rank - 1};
    memcpy(row.shape, array->shape + 1, (size_t)row.rank * sizeof *row.shape);
    memcpy(row.strides, array->strides + 1, (size_t)row.rank * sizeof *row.strides);
    return row;
}

static dia_tensor *read_example(void *user, int64_t index, dia_error *error) {
    const py_source *self = user;
    const part *from = &self->parts[index >= self->parts[0].count];
    index -= from == self->parts ? 0 : self->parts[0].count;
    if (from->array.rank)
        return copy_example(self, row_of(&from->array, index), error);
    PyGILState_STATE state = PyGILState_Ensure();
    dia_tensor view, *example = NULL;
    PyObject *item = PyObject_CallFunction(from->owner, "L", (long long)index);
    PyObject *array = item ? py_array_read(item, self->name, &view) : NULL;
    if (array) {
        PyThreadState *thread = PyEval_SaveThread();
        example = copy_example(self, view, error);
        PyEval_RestoreThread(thread);
    } else {
        py_dataset_keep_failure(self->dataset);
    }
    Py_XDECREF(array);
    Py_XDECREF(item);
    PyGILState_Release(state);
    return example;
}

/* From (name, (examples, count), (examples, count)). */
static bool open_source(py_source *self, PyObject *fields) {
    PyObject *given[2];
    if (!PyArg_ParseTuple(fields, "s(OL)(OL)", &self->name, &given[0], &self->parts[0].count, &given[1],
                          &self->parts[1].count))
        return py_blame(DIA_ERROR_ARGUMENT, "inputs");
    for (int i = 0; i < 2; i++) {
        part *each = &self->parts[i];
        each->owner = !each->count || PyCallable_Check(given[i]) ? Py_NewRef(given[i])
                                                                 : py_array_read(given[i], self->name, &each->array);
        if (!each->owner)
            return false;
        if (each->count && !PyCallable_Check(given[i]) && (!each->array.rank || each->array.shape[0] != each->count))
            return py_fail(DIA_ERROR_SHAPE, "\"%s\" has no axis of examples", self->name);
    }
    return true;
}

static const dia_tensor_info *port_named(const dia_model *model, bool is_input, const char *name) {
    const dia_tensor_info *info;
    for (size_t i = 0; (info = (is_input ? dia_model_input : dia_model_output)(model, i)); i++)
        if (strcmp(info->name, name) == 0)
            break;
    return info;
}

/* `lead` is the first input's source. As for run_image(), pixels may have 16 bits. */
static dia_status choose_kind(py_source *self, const py_source *lead, const py_trainer *trainer, bool is_input,
                              bool is_sound, dia_error *error) {
    if (!self->parts[0].count) {
        self->kind = DIA_SOURCE_PICTURE;
        return DIA_OK;
    }
    dia_tensor *first = read_example(self, 0, error);
    if (!first)
        return error->code;
    dia_tensor like = *first;
    dia_tensor_free(first);
    const dia_tensor_info *port = port_named(trainer->model->model, is_input, self->name);
    const dia_loss_options *loss = py_states_loss(trainer) ? &trainer->stated_loss : NULL;
    like.dtype = like.dtype == DIA_U16 && port && (!is_input || port->rank == 4) ? DIA_U8 : like.dtype;
    self->kind = is_input ? dia_choose_input_kind(port, &like) : dia_choose_target_kind(port, &like, lead->kind, loss);
    bool has_floats = like.dtype == DIA_F32 || like.dtype == DIA_F64 || like.dtype == DIA_F16;
    if (is_sound && has_floats && (is_input || !loss || !dia_loss_has_classes(loss->kind)))
        self->kind = DIA_SOURCE_SOUND;
    if (!is_sound || self != lead || has_floats)
        return DIA_OK;
    snprintf(error->message, sizeof error->message, "sounds are floats from -1 to 1, and these are %s",
             dia_dtype_name(like.dtype));
    return error->code = DIA_ERROR_TYPE;
}

typedef struct recipe {
    dia_dataset_options options;
    dia_image_options image;
    Py_ssize_t input_count;
    double share; /* to hold out, or NaN for the usual */
    int sample_rate;
    bool has_picture_options;
} recipe;

static bool read_picture_options(recipe *self, const dia_model *model, PyObject *texts) {
    dia_error error;
    dia_image_options_init(&self->image, sizeof self->image);
    if (dia_image_options_read_model(&self->image, model, &error) != DIA_OK)
        return py_raise(&error);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(texts, &at, &key, &value); self->has_picture_options = true) {
        const char *name = py_utf8(key), *text = name ? py_utf8(value) : NULL;
        if (!text)
            return false;
        if (dia_image_options_state(&self->image, name, text, &error) != DIA_OK)
            return py_fail(error.code, "%s: %s", name, error.message);
    }
    return true;
}

static bool read_options(recipe *self, const dia_model *model, PyObject *fields) {
    dia_dataset_options *o = &self->options;
    dia_dataset_options_init(o, sizeof *o);
    long long crop[3], repeats;
    unsigned long long seed;
    Py_ssize_t cache;
    int flips[3], turns, normalises, shuffles, degradation;
    PyObject *texts;
    if (!PyArg_ParseTuple(fields, "(LLL)(ppp)pddddpidzLpKndiO!", &crop[0], &crop[1], &crop[2], &flips[0], &flips[1],
                          &flips[2], &turns, &o->rotation, &o->zoom, &o->brightness, &o->oversampling, &normalises,
                          &degradation, &o->noise, &o->mask_values, &repeats, &shuffles, &seed, &cache, &self->share,
                          &self->sample_rate, &PyDict_Type, &texts))
        return py_blame(DIA_ERROR_ARGUMENT, "options");
    o->crop_depth = crop[0];
    o->flip_depth = flips[0];
    for (int axis = 0; axis < 2; axis++) {
        o->crop[axis] = crop[axis + 1];
        o->flip[axis] = flips[axis + 1];
    }
    o->turns = turns;
    o->normalises = normalises;
    o->degradation = (dia_degradation)degradation;
    o->repeats = repeats;
    o->shuffle = shuffles;
    o->seed = seed;
    o->cache_bytes = (size_t)cache;
    o->image = &self->image;
    return read_picture_options(self, model, texts);
}

static void choose_split(recipe *self, const py_source *lead) {
    dia_dataset_options *options = &self->options;
    int64_t count = lead->parts[0].count;
    options->hold_out_last = lead->parts[1].count > 0;
    if (options->hold_out_last)
        options->validation_count = lead->parts[1].count;
    else if (!isnan(self->share))
        options->validation_count = self->share > 0 ? llround(fmax(fmin(self->share, 1) * (double)count, 1)) : 0;
    else if (!lead->parts[0].array.rank)
        options->validation_count = dia_choose_validation_count(count, lead->kind, options->class_name_count);
}

static dia_status build(py_dataset *self, const py_trainer *trainer, recipe *plan, py_call *call) {
    dia_error *error = &call->error;
    dia_model *model = trainer->model->model;
    const py_source *lead = self->sources;
    for (Py_ssize_t i = 0; i < self->source_count; i++) {
        dia_status status =
            choose_kind(&self->sources[i], lead, trainer, i < plan->input_count, plan->sample_rate, error);
        if (status != DIA_OK)
            return status;
        lead = i < plan->input_count && lead->kind != DIA_SOURCE_PICTURE && self->sources[i].kind == DIA_SOURCE_PICTURE
                   ? &self->sources[i]
                   : lead;
    }
    bool has_pixels = lead->kind == DIA_SOURCE_PICTURE || lead->kind == DIA_SOURCE_VOLUME || plan->options.normalises;
    if (plan->has_picture_options && !has_pixels) {
        snprintf(error->message, sizeof error->message, "picture options cannot take effect: no input is a picture");
        return error->code = DIA_ERROR_ARGUMENT;
    }
    choose_split(plan, lead);
    plan->options.loss = &trainer->stated_loss;
    plan->options.finds_masks = !py_states_loss(trainer);
    self->dataset = dia_dataset_new(model, lead->parts[0].count + lead->parts[1].count, &plan->options, error);
    dia_status status = self->dataset ? DIA_OK : error->code;
    for (Py_ssize_t i = 0; status == DIA_OK && i < self->source_count; i++) {
        dia_source source;
        dia_source_init(&source, sizeof source, self->sources[i].kind);
        source.read = self->sources[i].parts[0].count ? read_example : NULL;
        source.user = &self->sources[i];
        status = (i < plan->input_count ? dia_dataset_add_input
                                        : dia_dataset_add_target)(self->dataset, self->sources[i].name, &source, error);
    }
    if (status == DIA_OK)
        status = dia_dataset_prepare(self->dataset, py_on_progress, call, error);
    return status == DIA_OK && plan->sample_rate ? dia_sound_record_rate(model, plan->sample_rate, error) : status;
}

bool py_dataset_prepare(py_dataset *self, const py_trainer *trainer, PyObject *examples, PyObject *options) {
    recipe plan = {0};
    PyObject *sources, *names;
    if (!PyArg_ParseTuple(examples, "O!nO!", &PyTuple_Type, &sources, &plan.input_count, &PyTuple_Type, &names) ||
        !read_options(&plan, trainer->model->model, options))
        return false;
    size_t name_count = plan.options.class_name_count = (size_t)PyTuple_Size(names);
    const char **texts = PyMem_Calloc(name_count + 1, sizeof *texts);
    plan.options.class_names = texts;
    self->sources = PyMem_Calloc((size_t)PyTuple_Size(sources) + 1, sizeof *self->sources);
    bool ok = (texts && self->sources) || PyErr_NoMemory();
    for (size_t i = 0; ok && texts && i < name_count; i++)
        ok = (texts[i] = py_utf8(PyTuple_GetItem(names, (Py_ssize_t)i))) != NULL;
    while (ok && self->sources && self->source_count < PyTuple_Size(sources)) {
        py_source *source = &self->sources[self->source_count];
        source->dataset = self;
        ok = open_source(source, PyTuple_GetItem(sources, self->source_count++));
    }
    if (ok && self->sources) {
        py_call call;
        py_call_begin(&call);
        call.error = (dia_error){DIA_ERROR_IO, "an example could not be read"};
        ok = py_dataset_call_end(self, &call, build(self, trainer, &plan, &call));
    }
    PyMem_Free(texts);
    return ok;
}

void py_dataset_clear(py_dataset *self) {
    dia_dataset_free(self->dataset);
    for (Py_ssize_t i = 0; i < self->source_count; i++)
        for (int k = 0; k < 2; k++)
            Py_XDECREF(self->sources[i].parts[k].owner);
    PyMem_Free(self->sources);
}
