/* Running a model on a whole picture: for another picture, for its classes or for boxes. */
#include "extension.h"

/* A call's keywords, of which those that are no picture options have been taken out. */
typedef struct request {
    PyObject *keywords, *output, *inputs;
    dia_labels *labels;
    dia_image_options image;
} request;

static dia_labels *labels_in_file(PyObject *path) {
    PyObject *pathlib = PyImport_ImportModule("pathlib"), *name = NULL;
    PyObject *file =
        pathlib && PyUnicode_FSDecoder(path, (void *)&name) ? PyObject_CallMethod(pathlib, "Path", "O", name) : NULL;
    PyObject *content = file ? PyObject_CallMethod(file, "read_bytes", NULL) : NULL;
    dia_error error;
    dia_labels *labels =
        content ? dia_labels_parse(PyBytes_AsString(content), (size_t)PyBytes_Size(content), &error) : NULL;
    if (!labels && content)
        py_fail(error.code, "%U: %s", name, error.message);
    else if (!labels)
        py_blame(DIA_ERROR_IO, "labels");
    Py_XDECREF(content);
    Py_XDECREF(file);
    Py_XDECREF(name);
    Py_XDECREF(pathlib);
    return labels;
}

static dia_labels *labels_in_list(PyObject *list) {
    PyObject *items = PySequence_Check(list) ? PySequence_Tuple(list)
                                             : PyErr_Format(PyExc_TypeError, "expected a path or a list of names");
    Py_ssize_t count = items ? PyTuple_Size(items) : 0;
    const char **names = items ? PyMem_New(const char *, (size_t)count + 1) : NULL;
    bool ok = names != NULL;
    if (items && !names)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = PyArg_Parse(PyTuple_GetItem(items, i), "s", &names[i]);
    dia_error error;
    dia_labels *labels = ok ? dia_labels_new(names, (size_t)count, &error) : NULL;
    if (!labels && ok)
        py_raise(&error);
    else if (!labels)
        py_blame(DIA_ERROR_ARGUMENT, "labels");
    PyMem_Free(names);
    Py_XDECREF(items);
    return labels;
}

bool py_read_options_and_class(const dia_model *model, const dia_labels *labels, PyObject *keywords,
                               dia_image_options *options) {
    PyObject *wanted = py_take_keyword(keywords, PyDict_GetItemString(keywords, "class_") ? "class_" : "class");
    bool ok = py_read_image_options(model, keywords, options), has_class = wanted != Py_None;
    PyObject *text = ok && has_class ? PyObject_Str(wanted) : NULL;
    Py_DECREF(wanted);
    if (!ok || !has_class)
        return ok;
    const char *bytes = text ? py_utf8(text) : NULL;
    dia_error error;
    ok = bytes && dia_image_options_set_class(options, model, labels, bytes, &error) == DIA_OK;
    if (!ok && bytes)
        py_fail(error.code, "class_: %s", error.message);
    Py_XDECREF(text);
    return ok && PyDict_SetItemString(keywords, "class", Py_True) == 0;
}

/* Takes over `keywords`. Afterwards they hold just the picture options, for checking. */
static bool read_request(const dia_model *model, PyObject *keywords, request *self) {
    *self = (request){keywords};
    if (!keywords)
        return false;
    self->output = py_take_keyword(keywords, "output");
    PyObject *labels = py_take_keyword(keywords, "labels");
    bool is_path = PyUnicode_Check(labels) || PyBytes_Check(labels) || PyObject_HasAttrString(labels, "__fspath__");
    bool ok = (labels == Py_None || (self->labels = is_path ? labels_in_file(labels) : labels_in_list(labels))) &&
              py_read_options_and_class(model, self->labels, keywords, &self->image);
    Py_DECREF(labels);
    return ok;
}

static void request_free(request *self) {
    Py_XDECREF(self->keywords);
    Py_XDECREF(self->output);
    Py_XDECREF(self->inputs);
    dia_labels_free(self->labels);
}

static bool read_output_name(const request *self, const char **name) {
    return self->output == Py_None || PyArg_Parse(self->output, "s", name) || py_blame(DIA_ERROR_ARGUMENT, "output");
}

/* Beside other inputs, an array is a picture if its input can take one and it has no batch axis. */
static bool is_picture(const dia_model *model, const char *name, const dia_tensor *array) {
    const dia_tensor_info *info = dia_model_input(model, 0);
    for (size_t i = 1; info && strcmp(info->name, name) != 0; i++)
        info = dia_model_input(model, i);
    return info && !dia_vision_fills_input(info) && (array->rank == 2 || array->rank == 3) &&
           (info->rank == DIA_FREE || info->rank == 3 || info->rank == 4);
}

static PyObject *upright(PyObject *image) {
    PyObject *operations = PyImport_ImportModule("PIL.ImageOps");
    PyObject *turned = operations ? PyObject_CallMethod(operations, "exif_transpose", "O", image) : NULL;
    Py_XDECREF(operations);
    return turned;
}

/* As an array, a Pillow image would lose its orientation, and one of another mode would give its palette's indices or
 * its inks for colours. */
static PyObject *as_shown(PyObject *picture) {
    static const char *const modes[] = {"P", "PA", "CMYK", "YCbCr", "LAB", "HSV"};
    PyObject *mode = PyObject_HasAttrString(picture, "getpalette") ? PyObject_GetAttrString(picture, "mode") : NULL;
    PyErr_Clear();
    if (!mode)
        return Py_NewRef(picture);
    bool is_other = false;
    for (size_t i = 0; PyUnicode_Check(mode) && i < sizeof modes / sizeof *modes; i++)
        is_other |= PyUnicode_CompareWithASCIIString(mode, modes[i]) == 0;
    Py_DECREF(mode);
    PyObject *turned = upright(picture);
    if (!turned || !is_other)
        return turned;
    PyObject *converted = PyObject_CallMethod(turned, "convert", "s", "RGBA");
    Py_DECREF(turned);
    return converted;
}

typedef dia_status binder(void *session, const char *name, const dia_tensor *tensor, bool is_picture, dia_error *error);

/* Keeps the arrays in the request's `inputs`. */
static bool bind_inputs(const dia_model *model, request *self, PyObject *pixels, binder *bind, void *session) {
    const dia_tensor_info *first = dia_model_input(model, 0);
    for (size_t i = 1; dia_vision_fills_input(first); i++)
        first = dia_model_input(model, i);
    if (PyUnicode_Check(pixels) || PyObject_HasAttrString(pixels, "__fspath__"))
        return py_fail(DIA_ERROR_ARGUMENT, "expected pixels, found a path: give PIL.Image.open(path)") != NULL;
    bool is_alone = !PyDict_Check(pixels);
    self->inputs = is_alone ? Py_BuildValue("{sO}", first ? first->name : "", pixels) : PyDict_Copy(pixels);
    bool ok = self->inputs != NULL;
    PyObject *key, *value;
    for (Py_ssize_t position = 0; ok && PyDict_Next(self->inputs, &position, &key, &value);) {
        dia_tensor tensor;
        const char *name = py_utf8(key);
        PyObject *plain = name ? as_shown(value) : NULL;
        PyObject *array =
            plain ? py_array_read(plain, is_alone ? "pixels" : name, &tensor) : py_blame(DIA_ERROR_ARGUMENT, "pixels");
        Py_XDECREF(plain);
        if (!array)
            return false;
        bool is_pictured = is_alone || is_picture(model, name, &tensor);
        if (is_pictured && tensor.rank == 2) {
            tensor.rank = 3;
            tensor.shape[2] = tensor.strides[2] = 1;
        }
        dia_error error;
        ok = (bind(session, name, &tensor, is_pictured, &error) == DIA_OK || py_raise(&error)) &&
             PyDict_SetItem(self->inputs, key, array) == 0;
        Py_DECREF(array);
    }
    return ok;
}

static dia_status bind_to_image(void *session, const char *name, const dia_tensor *tensor, bool is_picture,
                                dia_error *error) {
    return (is_picture ? dia_image_session_set_picture : dia_image_session_set_tensor)(session, name, tensor, error);
}

static dia_status find_image_obstacle(void *session, const char *option, const char **reason, dia_error *error) {
    return dia_image_session_find_obstacle(session, option, reason, error);
}

static PyObject *make_picture(dia_model *model, dia_image_session *session, request *self, PyObject *pixels) {
    const dia_tensor_info *first = dia_model_output(model, 0);
    const char *name = first ? first->name : "";
    py_call call;
    dia_task task;
    if (!read_output_name(self, &name) || !bind_inputs(model, self, pixels, bind_to_image, session))
        return NULL;
    if (dia_image_session_request(session, name, DIA_FORM_PICTURE, &call.error) != DIA_OK)
        return py_raise(&call.error);
    py_call_begin(&call);
    if (!py_call_end(&call, dia_model_find_task(model, name, &task, &call.error)))
        return NULL;
    if (task != DIA_TASK_OTHER)
        return py_fail(DIA_ERROR_SHAPE, "output \"%s\" is not a picture: call %s", name,
                       task == DIA_TASK_BOXES ? "detect() for its boxes" : "classify() for its classes");
    if (!py_check_image_options(self->keywords, find_image_obstacle, session))
        return NULL;
    dia_image_session_set_progress(session, py_on_progress, &call);
    py_call_begin(&call);
    if (!py_call_end(&call, dia_image_session_run(session, &call.error)))
        return NULL;
    dia_image_result result = *dia_image_session_result(session, 0);
    dia_tensor *mask;
    if (dia_mask_draw(model, name, &result, &(dia_mask_format){0}, &mask, &call.error) != DIA_OK)
        return py_raise(&call.error);
    result.tensor = mask ? *mask : result.tensor;
    PyObject *array = py_result_array(&result);
    dia_tensor_free(mask);
    return array;
}

PyObject *py_model_run_image(py_model *self, PyObject *arguments, PyObject *keywords) {
    PyObject *pixels, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O:run_image", &pixels))
        return NULL;
    request asked;
    dia_error error;
    dia_image_session *session = NULL;
    if (read_request(self->model, keywords ? PyDict_Copy(keywords) : PyDict_New(), &asked)) {
        asked.image.class_count = asked.labels ? (int64_t)dia_labels_count(asked.labels) : asked.image.class_count;
        if (asked.labels && asked.image.class_number == DIA_NO_CLASS)
            py_fail(DIA_ERROR_ARGUMENT, "labels cannot take effect: no class_ is asked for");
        else if (!(session = dia_image_session_new(self->model, &asked.image, &error)))
            py_raise(&error);
        else
            result = make_picture(self->model, session, &asked, pixels);
    }
    dia_image_session_free(session);
    request_free(&asked);
    return result;
}

static dia_status bind_to_vision(void *session, const char *name, const dia_tensor *tensor, bool is_picture,
                                 dia_error *error) {
    return (is_picture ? dia_vision_session_set_picture : dia_vision_session_set_tensor)(session, name, tensor, error);
}

static dia_status find_vision_obstacle(void *unused, const char *option, const char **reason, dia_error *error) {
    (void)unused, (void)error;
    *reason = dia_vision_obstacle(option);
    return DIA_OK;
}

static PyObject *list_findings(const dia_vision_result *result) {
    PyObject *list = PyList_New((Py_ssize_t)result->count);
    for (size_t i = 0; list && i < result->count; i++) {
        const dia_finding *f = &result->findings[i];
        PyObject *item =
            result->task == DIA_TASK_BOXES
                ? Py_BuildValue("{s[dddd]sdsLss}", "box", f->box[0], f->box[1], f->box[2], f->box[3], "score", f->score,
                                "class", (long long)f->class_number, "name", f->name)
                : Py_BuildValue("{sdsLss}", "score", f->score, "class", (long long)f->class_number, "name", f->name);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* The caller's dict keeps a text alive. */
static bool take_option(PyObject *keywords, const char *name, const char *format, void *value) {
    PyObject *given = py_take_keyword(keywords, name);
    bool ok = given == Py_None || PyArg_Parse(given, format, value) || py_blame(DIA_ERROR_ARGUMENT, name);
    Py_DECREF(given);
    return ok;
}

static PyObject *run_session(const dia_model *model, dia_vision_session *session, request *asked, PyObject *pixels,
                             dia_task task) {
    if (!py_check_image_options(asked->keywords, find_vision_obstacle, NULL) ||
        !bind_inputs(model, asked, pixels, bind_to_vision, session))
        return NULL;
    py_call call;
    dia_vision_session_set_progress(session, py_on_progress, &call);
    py_call_begin(&call);
    if (!py_call_end(&call, dia_vision_session_run(session, &call.error)))
        return NULL;
    const dia_vision_result *result = dia_vision_session_result(session);
    return result->task == task ? list_findings(result)
                                : py_fail(DIA_ERROR_SHAPE, "the model gives %s",
                                          task == DIA_TASK_BOXES ? "classes: call classify()" : "boxes: call detect()");
}

static PyObject *find(py_model *self, PyObject *arguments, PyObject *keywords, dia_task task) {
    PyObject *pixels, *result = NULL;
    if (!PyArg_ParseTuple(arguments, task == DIA_TASK_BOXES ? "O:detect" : "O:classify", &pixels))
        return NULL;
    dia_vision_options options;
    dia_vision_options_init(&options, sizeof options);
    long long top = options.top;
    PyObject *own = keywords ? PyDict_Copy(keywords) : PyDict_New();
    if (own && !(take_option(own, "top", "L", &top) && take_option(own, "confidence", "d", &options.confidence) &&
                 take_option(own, "iou", "d", &options.iou) && take_option(own, "boxes", "s", (void *)&options.boxes) &&
                 take_option(own, "background", "s", (void *)&options.background)))
        Py_CLEAR(own);
    request asked;
    dia_error error;
    dia_vision_session *session = NULL;
    if (read_request(self->model, own, &asked) && read_output_name(&asked, &options.output)) {
        options.top = top;
        options.image = &asked.image;
        options.labels = asked.labels;
        session = dia_vision_session_new(self->model, &options, &error);
        result = session ? run_session(self->model, session, &asked, pixels, task) : py_raise(&error);
    }
    dia_vision_session_free(session);
    request_free(&asked);
    return result;
}

PyObject *py_model_classify(py_model *self, PyObject *arguments, PyObject *keywords) {
    return find(self, arguments, keywords, DIA_TASK_CLASSES);
}

PyObject *py_model_detect(py_model *self, PyObject *arguments, PyObject *keywords) {
    return find(self, arguments, keywords, DIA_TASK_BOXES);
}
