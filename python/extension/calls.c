#include "extension.h"

#include <time.h>

/* Taking the GIL can mean waiting for another thread, so a run looks for signals only this often. */
#define SIGNAL_CHECK_MILLISECONDS 100

static PyObject *error_type, *warning_type;

/* The library may warn while it holds a lock, so no Python code runs until the call has returned. */
static _Thread_local struct warning {
    struct warning *next;
    char message[];
} * pending_warnings;

void py_on_warning(void *Py_UNUSED(unused), const char *message) {
    size_t size = strlen(message) + 1;
    struct warning *warning = malloc(sizeof *warning + size);
    if (!warning)
        return;
    warning->next = NULL;
    memcpy(warning->message, message, size);
    struct warning **end = &pending_warnings;
    while (*end)
        end = &(*end)->next;
    *end = warning;
}

static void issue_warnings(void) {
    while (pending_warnings) {
        struct warning *warning = pending_warnings;
        pending_warnings = warning->next;
        if (!PyErr_Occurred())
            PyErr_WarnFormat(warning_type, 1, "%s", warning->message);
        free(warning);
    }
}

void py_call_begin(py_call *call) {
    call->next_signal_check = 0;
    call->cancel = NULL;
    call->thread = PyEval_SaveThread();
}

bool py_call_end(py_call *call, dia_status status) {
    PyEval_RestoreThread(call->thread);
    issue_warnings();
    if (PyErr_Occurred())
        return false;
    if (status != DIA_OK)
        py_raise(&call->error);
    return status == DIA_OK;
}

static bool is_cancelled(PyObject *cancel) {
    PyObject *answer = PyObject_CallNoArgs(cancel);
    bool stops = !answer || PyObject_IsTrue(answer) != 0;
    Py_XDECREF(answer);
    return stops;
}

bool py_on_progress(void *user, size_t Py_UNUSED(done), size_t Py_UNUSED(total)) {
    py_call *call = user;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    int64_t now = (int64_t)clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
    if (now < call->next_signal_check)
        return true;
    bool is_first = call->next_signal_check == 0;
    call->next_signal_check = now + SIGNAL_CHECK_MILLISECONDS;
    if (is_first)
        return true;
    PyEval_RestoreThread(call->thread);
    bool may_continue = PyErr_CheckSignals() == 0 && !(call->cancel && is_cancelled(call->cancel));
    call->thread = PyEval_SaveThread();
    return may_continue;
}

PyObject *py_fail(dia_status code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);
    PyObject *exception = message ? PyObject_CallFunction(error_type, "Ni", message, (int)code) : NULL;
    if (exception)
        PyErr_SetObject(error_type, exception);
    Py_XDECREF(exception);
    return NULL;
}

PyObject *py_raise(const dia_error *error) {
    return py_fail(error->code, "%s", error->message);
}

PyObject *py_blame(dia_status code, const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    if (PyErr_ExceptionMatches(PyExc_MemoryError))
        code = DIA_ERROR_MEMORY;
    PyObject *type, *cause, *traceback;
    PyErr_Fetch(&type, &cause, &traceback);
    PyErr_NormalizeException(&type, &cause, &traceback);
    py_fail(code, "\"%s\": %S", name, cause);
    Py_XDECREF(type);
    Py_XDECREF(cause);
    Py_XDECREF(traceback);
    return NULL;
}

PyObject *py_fail_type(dia_status code, PyObject *given, const char *expected, ...) {
    va_list values;
    va_start(values, expected);
    PyObject *start = PyUnicode_FromFormatV(expected, values);
    va_end(values);
    PyObject *name = start ? PyObject_GetAttrString((PyObject *)Py_TYPE(given), "__name__") : NULL;
    if (name)
        py_fail(code, "%U, not %S", start, name);
    Py_XDECREF(name);
    Py_XDECREF(start);
    return NULL;
}

bool py_add_calls(PyObject *Py_UNUSED(module)) {
    PyObject *errors = PyImport_ImportModule("diabolo._errors");
    if (!errors)
        return false;
    error_type = PyObject_GetAttrString(errors, "Error");
    warning_type = error_type ? PyObject_GetAttrString(errors, "ModelWarning") : NULL;
    Py_DECREF(errors);
    return warning_type != NULL;
}
