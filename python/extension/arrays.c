#include "extension.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <dlpack/dlpack.h>
#include <numpy/arrayobject.h>

enum { DLPACK_BOOL = 6 /* newer than the header */ };

static const struct element_type {
    dia_dtype dtype;
    int numpy, dlpack;
} element_types[] = {
    {DIA_F32, NPY_FLOAT32, kDLFloat},  {DIA_F16, NPY_FLOAT16, kDLFloat}, {DIA_F64, NPY_FLOAT64, kDLFloat},
    {DIA_I64, NPY_INT64, kDLInt},      {DIA_I32, NPY_INT32, kDLInt},     {DIA_I16, NPY_INT16, kDLInt},
    {DIA_I8, NPY_INT8, kDLInt},        {DIA_U64, NPY_UINT64, kDLUInt},   {DIA_U32, NPY_UINT32, kDLUInt},
    {DIA_U16, NPY_UINT16, kDLUInt},    {DIA_U8, NPY_UINT8, kDLUInt},     {DIA_BOOL, NPY_BOOL, DLPACK_BOOL},
    {DIA_BF16, NPY_NOTYPE, kDLBfloat},
};
#define EACH_TYPE(type)                                                                                                \
    const struct element_type *type = element_types;                                                                   \
    type < element_types + Py_ARRAY_LENGTH(element_types);                                                             \
    type++

/* NumPy has no bfloat16 of its own. ml_dtypes is imported only once that type comes up. */
static PyArray_Descr *bfloat16(void) {
    static PyArray_Descr *descriptor;
    if (!descriptor) {
        PyObject *package = PyImport_ImportModule("ml_dtypes");
        PyObject *scalar = package ? PyObject_GetAttrString(package, "bfloat16") : NULL;
        if (scalar)
            PyArray_DescrConverter(scalar, &descriptor);
        Py_XDECREF(scalar);
        Py_XDECREF(package);
    }
    Py_XINCREF((PyObject *)descriptor);
    return descriptor;
}

PyObject *py_dtype(dia_dtype dtype) {
    for (EACH_TYPE(type))
        if (type->dtype == dtype)
            return (PyObject *)(dtype == DIA_BF16 ? bfloat16() : PyArray_DescrFromType(type->numpy));
    return Py_NewRef(Py_None);
}

static bool find_dtype(PyArrayObject *array, dia_dtype *dtype) {
    int number = PyArray_TYPE(array);
    if (PyTypeNum_ISUSERDEF(number)) {
        PyArray_Descr *known = bfloat16();
        bool is_known = known && known->type_num == number;
        if (!known)
            PyErr_Clear();
        Py_XDECREF((PyObject *)known);
        *dtype = DIA_BF16;
        return is_known;
    }
    if (number == NPY_LONGLONG || number == NPY_ULONGLONG)
        number = number == NPY_LONGLONG ? NPY_INT64 : NPY_UINT64;
    for (EACH_TYPE(type))
        if (type->numpy == number) {
            *dtype = type->dtype;
            return true;
        }
    return false;
}

/* Describes an aligned array in native byte order. Takes over the reference, which may be NULL. */
static PyObject *describe(PyObject *object, const char *name, dia_tensor *tensor) {
    if (!object)
        return py_blame(DIA_ERROR_TYPE, name);
    PyArrayObject *array = (PyArrayObject *)object;
    *tensor = (dia_tensor){.data = PyArray_DATA(array), .rank = PyArray_NDIM(array)};
    if (!find_dtype(array, &tensor->dtype)) {
        py_fail(DIA_ERROR_TYPE, "\"%s\" has type %S, expected a boolean, integer or 16- to 64-bit float type", name,
                PyArray_DESCR(array));
    } else if (tensor->rank > DIA_MAX_RANK) {
        py_fail(DIA_ERROR_SHAPE, "\"%s\" has rank %d, expected at most %d", name, tensor->rank, DIA_MAX_RANK);
    } else {
        for (int axis = 0; axis < tensor->rank; axis++) {
            tensor->shape[axis] = PyArray_DIM(array, axis);
            tensor->strides[axis] = PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array);
        }
        return object;
    }
    Py_DECREF(object);
    return NULL;
}

static PyObject *view_of_dlpack(const DLTensor *from) {
    if (from->device.device_type != kDLCPU && from->device.device_type != kDLCUDAHost)
        return PyErr_Format(PyExc_BufferError, "it is on a device of DLPack type %d, expected the CPU",
                            (int)from->device.device_type);
    if (from->ndim > DIA_MAX_RANK)
        return PyErr_Format(PyExc_BufferError, "it has rank %d, expected at most %d", from->ndim, DIA_MAX_RANK);
    npy_intp shape[DIA_MAX_RANK], strides[DIA_MAX_RANK];
    for (int axis = 0; axis < from->ndim; axis++) {
        shape[axis] = from->shape[axis];
        strides[axis] = from->strides ? from->strides[axis] * (from->dtype.bits / 8) : 0;
    }
    for (EACH_TYPE(type)) {
        if (type->dlpack != from->dtype.code || 8 * dia_dtype_size(type->dtype) != from->dtype.bits ||
            from->dtype.lanes != 1)
            continue;
        PyArray_Descr *descriptor = (PyArray_Descr *)py_dtype(type->dtype);
        void *data = from->data ? (char *)from->data + from->byte_offset : NULL;
        return descriptor
                   ? PyArray_NewFromDescr(&PyArray_Type, descriptor, from->ndim, shape, from->strides ? strides : NULL,
                                          data, data ? NPY_ARRAY_WRITEABLE : 0, NULL)
                   : NULL;
    }
    return PyErr_Format(PyExc_BufferError, "its DLPack type (code %d, %d bits) is not supported", from->dtype.code,
                        from->dtype.bits);
}

/* numpy.from_dlpack() refuses bfloat16. The capsule stays unconsumed, so it frees the tensor itself. */
static PyObject *from_dlpack(PyObject *object) {
    PyObject *capsule = PyObject_CallMethod(object, "__dlpack__", NULL);
    const DLManagedTensor *managed = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    PyObject *array = managed ? view_of_dlpack(&managed->dl_tensor) : NULL;
    if (!array)
        Py_XDECREF(capsule);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, capsule) < 0)
        Py_CLEAR(array);
    return array;
}

static bool has_dlpack_only(PyObject *object) {
    return !PyArray_Check(object) && PyObject_HasAttrString(object, "__dlpack__");
}

static bool is_plain(PyObject *object) {
    return PyArray_Check(object) && PyArray_ISBEHAVED_RO((PyArrayObject *)object);
}

PyObject *py_array_read(PyObject *object, const char *name, dia_tensor *tensor) {
    PyObject *array = has_dlpack_only(object) ? from_dlpack(object) : Py_NewRef(object);
    if (array && !is_plain(array))
        py_replace(&array, PyArray_CheckFromAny(array, NULL, 0, 0, NPY_ARRAY_ALIGNED | NPY_ARRAY_NOTSWAPPED, NULL));
    return describe(array, name, tensor);
}

PyObject *py_array_of_bytes(PyObject *buffer, const char *name, dia_tensor *tensor) {
    PyObject *array = PyArray_FromBuffer(buffer, PyArray_DescrFromType(NPY_UINT8), -1, 0);
    return array ? describe(array, name, tensor) : py_blame(DIA_ERROR_ARGUMENT, name);
}

PyObject *py_array_write(PyObject *object, const char *name, dia_tensor *tensor) {
    PyObject *array = has_dlpack_only(object) ? from_dlpack(object) : Py_NewRef(object);
    if (array && !(is_plain(array) && PyArray_ISWRITEABLE((PyArrayObject *)array))) {
        Py_DECREF(array);
        return py_fail(DIA_ERROR_ARGUMENT, "\"%s\" must be an array that is writable, aligned and in native byte order",
                       name);
    }
    return describe(array, name, tensor);
}

static PyObject *describe_new(PyObject *array, dia_tensor *tensor) {
    return array ? describe(array, "output", tensor) : py_blame(DIA_ERROR_LIMIT, "output");
}

PyObject *py_array_new(dia_dtype dtype, int rank, const int64_t *shape, dia_tensor *tensor) {
    npy_intp sizes[DIA_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = shape[axis];
    PyArray_Descr *descriptor = (PyArray_Descr *)py_dtype(dtype);
    if (!descriptor)
        return NULL;
    return describe_new(PyArray_NewFromDescr(&PyArray_Type, descriptor, rank, sizes, NULL, NULL, 0, NULL), tensor);
}

static void free_tensor(PyObject *capsule) {
    dia_tensor_free(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *py_array_adopt(dia_tensor *tensor) {
    PyObject *owner = PyCapsule_New(tensor, NULL, free_tensor);
    if (!owner) {
        dia_tensor_free(tensor);
        return NULL;
    }
    npy_intp sizes[DIA_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++)
        sizes[axis] = tensor->shape[axis];
    PyArray_Descr *descriptor = (PyArray_Descr *)py_dtype(tensor->dtype);
    PyObject *array = descriptor ? PyArray_NewFromDescr(&PyArray_Type, descriptor, tensor->rank, sizes, NULL,
                                                        tensor->data, NPY_ARRAY_CARRAY, NULL)
                                 : NULL;
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *py_array_like(PyObject *like, dia_dtype dtype, dia_tensor *tensor) {
    PyArray_Descr *descriptor = (PyArray_Descr *)py_dtype(dtype);
    if (!descriptor)
        return NULL;
    return describe_new(PyArray_NewLikeArray((PyArrayObject *)like, NPY_KEEPORDER, descriptor, 0), tensor);
}

bool py_add_arrays(PyObject *Py_UNUSED(module)) {
    return PyArray_ImportNumPyAPI() == 0;
}
