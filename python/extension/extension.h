/* What the files of the extension share. Each includes this first, as Python requires. They keep to the limited
 * API of Python 3.10, so that one build serves every later version.
 *
 * A function that gives NULL or false has set a Python exception. Call into the library like this:
 *
 *     py_call call;
 *     py_call_begin(&call);
 *     if (!py_call_end(&call, dia_something(..., &call.error)))
 *         return NULL;
 */
#ifndef DIA_PYTHON_EXTENSION_H
#define DIA_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <diabolo/diabolo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The parts of the module. Each defines py_add_<name>(), which adds its types and functions. */
#define PY_PARTS(PART)                                                                                                 \
    PART(calls)                                                                                                        \
    PART(arrays)                                                                                                       \
    PART(batch_norm)                                                                                                   \
    PART(conv_transpose)                                                                                               \
    PART(pool)                                                                                                         \
    PART(tape)                                                                                                         \
    PART(trainer)                                                                                                      \
    PART(nn)                                                                                                           \
    PART(quantise)                                                                                                     \
    PART(sound)                                                                                                        \
    PART(description)                                                                                                  \
    PART(model)

#define PY_DECLARE_PART(name) bool py_add_##name(PyObject *module);
PY_PARTS(PY_DECLARE_PART)

/* For a PyMethodDef whose function takes keywords, or a particular type as `self`. */
#define PY_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))

/* calls.c: errors, warnings, the GIL and signals */

typedef struct py_call {
    PyThreadState *thread;
    int64_t next_signal_check; /* in milliseconds, or 0 before the first report of progress */
    PyObject *cancel;          /* borrowed: a function that is asked whenever signals are, or NULL */
    dia_error error;
} py_call;

/* Releases the GIL. */
void py_call_begin(py_call *call);

/* Takes the GIL back, issues the call's warnings, and raises `call->error` unless `status` is DIA_OK. */
bool py_call_end(py_call *call, dia_status status);

/* A dia_progress_callback for a py_call: cancels when a signal handler raises, as Ctrl-C's does. */
bool py_on_progress(void *call, size_t done, size_t total);

/* A dia_warning_callback, which keeps the message for this thread's py_call_end(). */
void py_on_warning(void *unused, const char *message);

/* These raise diabolo.Error and give NULL. The format is that of PyUnicode_FromFormat(). */
PyObject *py_raise(const dia_error *error);
PyObject *py_fail(dia_status code, const char *format, ...);

/* Replaces the exception that is set by a diabolo.Error about `name`, unless it is an interrupt. */
PyObject *py_blame(dia_status code, const char *name);

/* Raises "`expected`, not TYPE" with the type of `given`, and gives NULL. The format is as above. */
PyObject *py_fail_type(dia_status code, PyObject *given, const char *expected, ...);

/* objects.c */

/* Adds a class that cannot be changed or derived from, and is only made in C unless it has the slot Py_tp_new. */
PyTypeObject *py_add_type(PyObject *module, const char *name, size_t size, PyType_Slot *slots);

/* Ends the Py_tp_dealloc of such a class. */
void py_free_instance(PyObject *object);

/* Stores a reference, and then drops the one that was there. Either may be NULL. */
void py_replace(PyObject **place, PyObject *value);

/* A str for text from a file, whose bytes may not be UTF-8. */
PyObject *py_text(const char *text);

/* The bytes of a str, which last as long as it does. */
const char *py_utf8(PyObject *text);

/* Stores `value` under `key` and drops the reference to it. A NULL value gives false. */
bool py_dict_put(PyObject *dict, const char *key, PyObject *value);

/* arrays.c: NumPy arrays and tensors
 *
 * Each gives a new reference to a NumPy array, which keeps the elements of `*tensor` alive.
 * `name` is the argument's, for messages. */

/* Views anything array-like or with DLPack. Only unaligned or byte-swapped elements are copied. */
PyObject *py_array_read(PyObject *object, const char *name, dia_tensor *tensor);

/* Views the bytes of a contiguous buffer. */
PyObject *py_array_of_bytes(PyObject *buffer, const char *name, dia_tensor *tensor);

/* Views an array that the library is to write, and refuses one that would need a copy. */
PyObject *py_array_write(PyObject *object, const char *name, dia_tensor *tensor);

/* Makes a dense array, whose elements are not set. */
PyObject *py_array_new(dia_dtype dtype, int rank, const int64_t *shape, dia_tensor *tensor);

/* As py_array_new(), with the shape of `like`, an array from these functions, and its order in memory. */
PyObject *py_array_like(PyObject *like, dia_dtype dtype, dia_tensor *tensor);

/* An array over a tensor from dia_tensor_new(), which it takes over, also when it fails. */
PyObject *py_array_adopt(dia_tensor *tensor);

/* The numpy.dtype. */
PyObject *py_dtype(dia_dtype dtype);

/* pool.c */

/* The pool of diabolo.set_num_threads(). It stays valid while the reference that this gives is held. */
PyObject *py_shared_pool(dia_pool **pool);

/* model.c, run.c and description.c: diabolo.Model */

typedef struct py_model {
    PyObject ob_base;
    dia_model *model;
    PyObject *output_names;    /* a tuple */
    struct py_session *unused; /* sessions that no thread is running, guarded by the GIL */
    PyObject *options;         /* the keywords with which load() gives its like, or NULL */
    PyObject *keeper;          /* a callable that brings the variables up to date, or NULL */
    bool is_kept;              /* it has had one */
} py_model;

extern PyTypeObject *py_model_type;

/* Makes a diabolo.Model that owns `model`, which is freed on failure. */
PyObject *py_model_wrap(dia_model *model);

PyObject *py_model_run(py_model *self, PyObject *arguments, PyObject *keywords);
PyObject *py_model_plan(py_model *self, PyObject *arguments, PyObject *keywords);
PyObject *py_model_profile(py_model *self, PyObject *arguments, PyObject *keywords);
void py_model_free_sessions(py_model *self);

/* The dict that a profile has for a step. */
PyObject *py_describe_step(const dia_step_info *step);
PyObject *py_describe_counts(const dia_parameter_info *counts);

extern PyGetSetDef py_model_properties[];

/* regions.c: the picture options as keywords. These take a dict of the caller's own, in which None means the default.
 */

/* The defaults, then what the model records, then the keywords. */
bool py_read_image_options(const dia_model *model, PyObject *keywords, dia_image_options *options);

/* Refuses a keyword that cannot take effect in a session whose inputs and requests are set. */
typedef dia_status py_obstacle_finder(void *session, const char *option, const char **reason, dia_error *error);
bool py_check_image_options(PyObject *keywords, py_obstacle_finder *find, void *session);

/* Removes a keyword that is no such option, and gives a new reference to its value or to None. */
PyObject *py_take_keyword(PyObject *keywords, const char *name);

/* A copy of a resulting picture or volume, without the axis of a single channel. */
PyObject *py_result_array(const dia_image_result *result);

PyObject *py_model_run_volume(py_model *self, PyObject *arguments, PyObject *keywords);

/* vision.c */

/* As py_read_image_options(), and `class_` too, which leaves a keyword "class" for checking. `labels` may be NULL. */
bool py_read_options_and_class(const dia_model *model, const dia_labels *labels, PyObject *keywords,
                               dia_image_options *options);
PyObject *py_model_run_image(py_model *self, PyObject *arguments, PyObject *keywords);
PyObject *py_model_classify(py_model *self, PyObject *arguments, PyObject *keywords);
PyObject *py_model_detect(py_model *self, PyObject *arguments, PyObject *keywords);

/* sound.c */
PyObject *py_model_run_sound(py_model *self, PyObject *arguments, PyObject *keywords);
PyObject *py_model_stream(py_model *self, PyObject *arguments, PyObject *keywords);

/* keeper.c */
PyObject *py_model_get_keeper(PyObject *object, void *closure);
int py_model_set_keeper(PyObject *object, PyObject *keeper, void *closure);
PyObject *py_model_revision(py_model *self, PyObject *arguments);
PyObject *py_model_roles(py_model *self, PyObject *arguments);
PyObject *py_model_read_variable(py_model *self, PyObject *arguments);

#endif
