/** @file
 * Sessions: the working memory with which one thread at a time runs a model.
 *
 * Set the inputs, run, and read the outputs. The first run with new input shapes makes a plan,
 * which the model keeps for all its sessions. Running a kept plan again allocates nothing, but for sequences.
 *
 * Where computed data decides a shape or a branch, a run is several stages, each of which is planned when it is
 * reached.
 */
#ifndef DIABOLO_SESSION_H
#define DIABOLO_SESSION_H

#include <diabolo/model.h>

typedef struct dia_session dia_session;

/** One step of a plan: a node, several fused nodes, or a change of layout. */
typedef struct dia_step_info {
    const char *name;    /**< The node that it comes from. */
    const char *op;      /**< That node's operator, or "Copy" for a change of layout. */
    const char *fused;   /**< Operators fused after it, such as "BatchNormalization+Relu", or "". */
    const char *backend; /**< "gpu" or "gl" for a shader, "cpu" for a tuned kernel, else "reference". */
    const char *kernel;  /**< The method used, for people to read. */
    dia_tensor output;   /**< Type and shape of the first output, without data. */
    double flops;        /**< Arithmetic of the direct method; a multiply-add counts as two. */
    double bytes;        /**< Size of what it reads and writes. */
    int64_t tasks;       /**< The parts that threads can share. */
    double seconds;      /**< Measured by the latest dia_session_profile() of this plan, or 0. */
    const char *reason;  /**< Why a model on "gpu" or "gl" leaves this step to the CPU, or NULL. */
} dia_step_info;

DIA_API dia_session *dia_session_new(dia_model *model, dia_error *error);
DIA_API void dia_session_free(dia_session *session);

/** Binds an input, with any strides, after checking its type and shape against the model's.
 *
 * The view is copied, and the elements are not: they must stay valid for each run, and are never
 * written. `tensor->data` may be NULL if the session is only to be planned. An optional input is absent until it is
 * bound, and again if `tensor` is NULL.
 */
DIA_API dia_status dia_session_set_input(dia_session *session, const char *name, const dia_tensor *tensor,
                                         dia_error *error);

/** Binds an input that is a sequence, in the same way. The list of views is copied. */
DIA_API dia_status dia_session_set_sequence(dia_session *session, const char *name, const dia_tensor *tensors,
                                            size_t count, dia_error *error);

/** Has runs compute only these outputs, and only what they need. NULL returns to all of them. */
DIA_API dia_status dia_session_select_outputs(dia_session *session, const char *const *names, size_t count,
                                              dia_error *error);

/** Has runs write an output, dense, to the caller's buffer of `capacity` bytes.
 *
 * The buffer overlaps no input or other output. NULL returns to the session's own memory.
 */
DIA_API dia_status dia_session_set_output(dia_session *session, const char *name, void *buffer, size_t capacity,
                                          dia_error *error);

/** Has runs report after each step and each turn of a loop, and lets the callback cancel them. NULL ends the reports.
 *
 * Unless the model is static, the total is an estimate that changes.
 */
DIA_API void dia_session_set_progress(dia_session *session, dia_progress_callback *callback, void *user);

/** Plans for the bound inputs, so that output shapes, steps and memory are known.
 *
 * Where computed data decides a shape, and the inputs have data, it runs the stages before the last. If they have none,
 * it plans as far as it can, and an output that depends on the rest has the rank DIA_FREE.
 */
DIA_API dia_status dia_session_plan(dia_session *session, dia_error *error);

/** Runs the model on the bound inputs, and plans first if need be. */
DIA_API dia_status dia_session_run(dia_session *session, dia_error *error);

/** As dia_session_run(), and records the time that each step takes. */
DIA_API dia_status dia_session_profile(dia_session *session, dia_error *error);

/** @name Results
 * They describe the latest plan or run, and are valid until the next. Without one, or for an index
 * past the end, they give NULL or 0.
 * @{ */

/** A dense output, in the order of dia_model_output(). Its data is NULL until a run succeeds.
 *
 * One that is absent, not selected or a sequence has the rank DIA_FREE and no data. To feed it to the same session's
 * next run, copy it first.
 */
DIA_API const dia_tensor *dia_session_output(const dia_session *session, size_t index);

/** The tensors in an output: 1, the length of a sequence, or -1 if it is absent or not selected. */
DIA_API int64_t dia_session_output_length(const dia_session *session, size_t index);

/** One of them, as dia_session_output() gives a tensor. */
DIA_API const dia_tensor *dia_session_output_item(const dia_session *session, size_t index, size_t item);

/** The steps of each stage that was reached. Those of a loop are listed once, with the seconds of all its turns. */
DIA_API size_t dia_session_step_count(const dia_session *session);
DIA_API const dia_step_info *dia_session_step(const dia_session *session, size_t index);

/** Bytes that a run needs beyond weights and inputs: intermediate values, textures, scratch and outputs. */
DIA_API size_t dia_session_peak_memory(const dia_session *session);

/** @} */

#endif
