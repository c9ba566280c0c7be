/* What a model says about itself. */
#include "extension.h"

static PyTypeObject *tensor_info_type;
static PyObject *read_only_type;

/* Takes over the reference, which may be NULL. */
static PyObject *read_only(PyObject *dict, const char *advice) {
    return dict ? PyObject_CallFunction(read_only_type, "Ns", dict, advice) : NULL;
}

PyObject *py_describe_counts(const dia_parameter_info *counts) {
    return Py_BuildValue("{sL sL sL sL sL}", "learned", (long long)counts->learned, "frozen", (long long)counts->frozen,
                         "fixed", (long long)counts->fixed, "statistics", (long long)counts->statistics,
                         "untied_tensors", (long long)counts->untied_tensors);
}

static PyObject *size_of(const dia_tensor_info *info, int axis) {
    if (info->shape[axis] != DIA_FREE)
        return PyLong_FromLongLong(info->shape[axis]);
    return info->axis_names[axis][0] ? py_text(info->axis_names[axis]) : Py_NewRef(Py_None);
}

static PyObject *shape_of(const dia_tensor_info *info) {
    if (info->rank == DIA_FREE)
        return Py_NewRef(Py_None);
    PyObject *shape = PyTuple_New(info->rank);
    for (int axis = 0; shape && axis < info->rank; axis++) {
        PyObject *size = size_of(info, axis);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

/* Lists those that `is_listed`, if it is given, accepts. */
static PyObject *list_of(const dia_model *model, const dia_tensor_info *(*info_at)(const dia_model *, size_t),
                         bool (*is_listed)(const dia_model *, const char *)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && info_at(model, i); i++) {
        const dia_tensor_info *info = info_at(model, i);
        if (is_listed && !is_listed(model, info->name))
            continue;
        PyObject *item = PyObject_CallFunction((PyObject *)tensor_info_type, "((NNNNN))", py_text(info->name),
                                               py_dtype(info->dtype), shape_of(info),
                                               PyBool_FromLong(info->is_sequence), PyBool_FromLong(info->is_optional));
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *get_inputs(PyObject *self, void *Py_UNUSED(closure)) {
    return list_of(((py_model *)self)->model, dia_model_input, NULL);
}

static PyObject *get_outputs(PyObject *self, void *Py_UNUSED(closure)) {
    return list_of(((py_model *)self)->model, dia_model_output, NULL);
}

static PyObject *get_overridable(PyObject *self, void *Py_UNUSED(closure)) {
    return list_of(((py_model *)self)->model, dia_model_variable, dia_model_is_overridable);
}

static PyObject *get_header(PyObject *self, void *Py_UNUSED(closure)) {
    dia_model_header header;
    dia_model_read_header(((py_model *)self)->model, &header, sizeof header);
    PyObject *version = header.version == DIA_FREE ? Py_NewRef(Py_None) : PyLong_FromLongLong(header.version);
    PyObject *facts =
        Py_BuildValue("{sN sN sN sN sN sN}", "producer", py_text(header.producer), "domain", py_text(header.domain),
                      "description", py_text(header.description), "graph_name", py_text(header.graph_name),
                      "graph_description", py_text(header.graph_description), "version", version);
    return read_only(facts, "model.header is read-only");
}

static PyObject *get_metadata(PyObject *self, void *Py_UNUSED(closure)) {
    const dia_model *model = ((py_model *)self)->model;
    PyObject *metadata = PyDict_New();
    for (size_t i = 0; metadata && dia_model_metadata_key(model, i); i++) {
        const char *key = dia_model_metadata_key(model, i);
        if (!py_dict_put(metadata, key, py_text(dia_model_metadata(model, key))))
            Py_CLEAR(metadata);
    }
    return read_only(metadata, "model.metadata is read-only: call model.set_metadata(key, value)");
}

static PyObject *get_threads(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(dia_model_threads(((py_model *)self)->model));
}

static PyObject *get_gpu(PyObject *self, void *Py_UNUSED(closure)) {
    const dia_gpu_info *gpu = dia_model_gpu(((py_model *)self)->model);
    if (!gpu)
        return Py_NewRef(Py_None);
    PyObject *facts =
        Py_BuildValue("{sN si si sL sL sL sL sL sN}", "name", py_text(gpu->name), "texture_limit", gpu->texture_limit,
                      "precision_bits", gpu->precision_bits, "programs_compiled", (long long)gpu->programs_compiled,
                      "weights_uploaded", (long long)gpu->weights_uploaded, "bytes_uploaded",
                      (long long)gpu->bytes_uploaded, "bytes_downloaded", (long long)gpu->bytes_downloaded,
                      "submissions", (long long)gpu->submissions, "is_software", PyBool_FromLong(gpu->is_software));
    return read_only(facts, "model.gpu is read-only");
}

PyGetSetDef py_model_properties[] = {
    {"inputs", get_inputs, NULL, "A TensorInfo for each input, in the file's order."},
    {"outputs", get_outputs, NULL, "A TensorInfo for each output, in the file's order. The shapes are only hints."},
    {"overridable", get_overridable, NULL, "A TensorInfo for each variable that the file also lists as an input."},
    {"header", get_header, NULL, "The file's producer, names, descriptions and version, as a read-only dict."},
    {"metadata", get_metadata, NULL, "The file's metadata, as a read-only dict."},
    {"threads", get_threads, NULL, "The number of threads that a run uses."},
    {"gpu", get_gpu, NULL, "A dict that describes the GPU and counts its work, or None on the CPU."},
    {"_keeper", py_model_get_keeper, py_model_set_keeper},
    {0},
};

bool py_add_description(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"name", "The name in the file."},
        {"dtype", "The NumPy type."},
        {"shape", "For each axis its size, or the name of a free size, or None. None if the rank is free."},
        {"is_sequence", "Whether it is a list of arrays. The type and the shape are then those of each."},
        {"is_optional", "Whether it may be None."},
        {0},
    };
    static PyStructSequence_Desc tensor_info = {"diabolo.TensorInfo", "An input or output, as declared.", fields, 3};
    PyObject *package = PyImport_ImportModule("diabolo._read_only");
    read_only_type = package ? PyObject_GetAttrString(package, "ReadOnlyDict") : NULL;
    Py_XDECREF(package);
    if (!read_only_type)
        return false;
    tensor_info_type = PyStructSequence_NewType(&tensor_info);
    return tensor_info_type && PyModule_AddType(module, tensor_info_type) == 0;
}
