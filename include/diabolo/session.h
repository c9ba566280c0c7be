/** @file
 * Sessions: the working memory with which one thread at a time runs a model.
 *
 * Set the inputs, run, and read the outputs. The first run with new input shapes makes a plan,
 * which the model keeps for all its sessions. Running a kept plan again allocates nothing.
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
    const char *backend; /**< "gl" for a shader, "cpu" for a tuned kernel, "reference" for a plain one. */
    const char *kernel;  /**< The method used, for people to read. */
    dia_tensor output;   /**< Type and shape of the first output, without data. */
    double flops;        /**< Arithmetic of the direct method; a multiply-add counts as two. */
    double bytes;        /**< Size of what it reads and writes. */
    int64_t tasks;       /**< The parts that threads can share. */
    double seconds;      /**< Measured by the latest dia_session_profile() of this plan, or 0. */
    const char *reason;  /**< Why a model on "gl" leaves this step to the CPU, or NULL. */
} dia_step_info;

DIA_API dia_session *dia_session_new(dia_model *model, dia_error *error);
DIA_API void dia_session_free(dia_session *session);

/** Binds an input, with any strides, after checking its type and shape against the model's.
 *
 * The view is copied, and the elements are not: they must stay valid for each run, and are never
 * written. `tensor->data` may be NULL if the session is only to be planned.
 */
DIA_API dia_status dia_session_set_input(dia_session *session, const char *name, const dia_tensor *tensor,
                                         dia_error *error);

/** Has runs write an output, dense, to the caller's buffer of `capacity` bytes.
 *
 * The buffer overlaps no input or other output. NULL returns to the session's own memory.
 */
DIA_API dia_status dia_session_set_output(dia_session *session, const char *name, void *buffer, size_t capacity,
                                          dia_error *error);

/** Has runs report after each step, and lets the callback cancel them. NULL ends the reports. */
DIA_API void dia_session_set_progress(dia_session *session, dia_progress_callback *callback, void *user);

/** Plans for the bound inputs without running, so that output shapes, steps and memory are known. */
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
 * To feed it to the same session's next run, copy it first.
 */
DIA_API const dia_tensor *dia_session_output(const dia_session *session, size_t index);

DIA_API size_t dia_session_step_count(const dia_session *session);
DIA_API const dia_step_info *dia_session_step(const dia_session *session, size_t index);

/** Bytes that a run needs beyond weights and inputs: intermediate values, textures, scratch and outputs. */
DIA_API size_t dia_session_peak_memory(const dia_session *session);

/** @} */

#endif
