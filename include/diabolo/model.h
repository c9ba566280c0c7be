/** @file
 * Models: a network with its variables. Any number of threads may share one.
 */
#ifndef DIABOLO_MODEL_H
#define DIABOLO_MODEL_H

#include <diabolo/pool.h>
#include <diabolo/tensor.h>

typedef struct dia_model dia_model;

/** How to load a model. Fill it with dia_model_options_init() first. */
typedef struct dia_model_options {
    size_t size;
    const char *backend;              /**< "cpu" (default), "gpu" (WebGPU), "gl", or "reference" (plain kernels). */
    dia_pool *pool;                   /**< Threads that outlive the model. Default: NULL, for its own. */
    const dia_allocator *allocator;   /**< For the model and its sessions; copied. Default: malloc. */
    dia_warning_callback *on_warning; /**< Default: none. */
    void *warning_user;               /**< Passed to `on_warning`. */
    int threads;                      /**< Used without `pool`. Default: dia_available_threads(). */
    bool free_shapes;                 /**< Ignore the input sizes that the file declares. Default: false. */
    bool allow_unsupported;           /**< Load for inspection despite unknown operators. Default: false. */
    bool winograd; /**< Allow Winograd's convolution, which is faster and rounds more. Default: true. */

    /* Past one of these limits, loading, planning or running fails with DIA_ERROR_LIMIT, and names it. */
    int64_t max_file_bytes; /**< Of the file, its external data and its sparse tensors when dense. Default: 4 GiB. */
    int64_t max_nesting;    /**< Of the file's messages, subgraphs and function calls; at most 200. Default: 100. */
    int64_t max_rank;       /**< Of the inputs and of what nodes compute; at most the default, DIA_MAX_RANK. */
    int64_t max_nodes;      /**< With those of subgraphs, and that functions expand to. Default: 100,000. */
    /** Of a run's working memory, a plan's constants, or one tensor. Default: 3/4 of dia_available_memory(), and at
     * most 64 GiB. */
    int64_t max_plan_bytes;
    int64_t max_folding_work; /**< Operations that one plan spends on computing constants. Default: 2^30. */

    /** For the random operators. Each run draws other numbers, in an order that the seed decides. Default: 0. */
    uint64_t seed;

    /** "exact" (default), or "fast", which lets large products on the CPU round their operands to 16 bits. Sums,
     * values and weights stay float32. It also holds for the model's trainers, and is not saved with the model. */
    const char *precision;
} dia_model_options;

/** A rank or size that the file leaves open. */
#define DIA_FREE (-1)

/** What training does to a variable, which follows from how the network uses it. */
typedef enum dia_role {
    DIA_ROLE_FIXED = 0,    /**< Nothing, unless it is thawed. Inputs and outputs have this role too. */
    DIA_ROLE_LEARNED = 1,  /**< A weight, a bias or an embedding. */
    DIA_ROLE_STATISTIC = 2 /**< A BatchNorm's running mean or variance. */
} dia_role;

/** An input, output or variable, as the file declares it. An output's shape is only a hint. */
typedef struct dia_tensor_info {
    const char *name;
    dia_dtype dtype;
    int rank;                             /**< Or DIA_FREE. */
    int64_t shape[DIA_MAX_RANK];          /**< Each a size or DIA_FREE. */
    const char *axis_names[DIA_MAX_RANK]; /**< The file's name for a free size, or "". */
    dia_role role;
    bool is_sequence; /**< An input or output that is a list of tensors. The type and shape are then those of each. */
    bool is_optional; /**< One that may be absent. */
} dia_tensor_info;

/** A node of the network, other than a constant. */
typedef struct dia_node_info {
    const char *name;   /**< The file's name, or else that of the node's first output. */
    const char *op;     /**< Such as "Conv". */
    int64_t parameters; /**< Elements of the variables that the node reads directly. */
    bool is_supported;
} dia_node_info;

/** The GPU of a model on the "gpu" or "gl" back end. Runs change it, so read it between them. */
typedef struct dia_gpu_info {
    const char *name;                         /**< The renderer, as the driver calls it. */
    int texture_limit;                        /**< On "gl": the longest side of a texture. Larger tensors are split. */
    int precision_bits;                       /**< Measured: 24 for float32, and 11 for a half-precision device. */
    int64_t programs_compiled;                /**< Since the model was loaded. */
    int64_t weights_uploaded;                 /**< Constant textures or buffers, since the model was loaded. */
    int64_t bytes_uploaded, bytes_downloaded; /**< On "gpu", since the model was loaded. */
    int64_t submissions;                      /**< Likewise. */
    bool is_software;                         /**< On "gpu": the adapter runs on the CPU, as its name then says. */
} dia_gpu_info;

/** Sets the defaults. `size` is `sizeof *options`. */
DIA_API void dia_model_options_init(dia_model_options *options, size_t size);

/** Loads an ONNX file. External data is read only from inside its folder. `options` may be NULL. */
DIA_API dia_model *dia_model_load(const char *path, const dia_model_options *options, dia_error *error);

/** Loads the bytes of an ONNX file that has no external data. They are not needed afterwards. */
DIA_API dia_model *dia_model_load_memory(const void *bytes, size_t size, const dia_model_options *options,
                                         dia_error *error);

/** Frees a model, after its sessions. */
DIA_API void dia_model_free(dia_model *model);

/** @name Description
 * What these return lives as long as the model. An index past the end gives NULL.
 * @{ */

/** Inputs, in the file's order, without those that are also initialisers. */
DIA_API size_t dia_model_input_count(const dia_model *model);
DIA_API const dia_tensor_info *dia_model_input(const dia_model *model, size_t index);

/** Outputs, in the file's order. */
DIA_API size_t dia_model_output_count(const dia_model *model);
DIA_API const dia_tensor_info *dia_model_output(const dia_model *model, size_t index);

/** Nodes, in an order in which they can run, with model-local functions expanded. */
DIA_API size_t dia_model_node_count(const dia_model *model);
DIA_API const dia_node_info *dia_model_node(const dia_model *model, size_t index);

/** Variables: the float tensors stored in the file, as initialisers or in Constant nodes, and then the integer weights
 * that a DequantizeLinear reads. */
DIA_API size_t dia_model_variable_count(const dia_model *model);
DIA_API const dia_tensor_info *dia_model_variable(const dia_model *model, size_t index);

/** The key of an entry of the file's metadata. */
DIA_API const char *dia_model_metadata_key(const dia_model *model, size_t index);

/** The metadata stored under `key`, or NULL. */
DIA_API const char *dia_model_metadata(const dia_model *model, const char *key);

/** The number of threads that a run uses. */
DIA_API int dia_model_threads(const dia_model *model);

/** Whether the inputs decide the shapes of all values, so that dia_session_plan() runs nothing and gives each output's.
 */
DIA_API bool dia_model_is_static(const dia_model *model);

/** The model's GPU, or NULL unless its back end is "gpu" or "gl". */
DIA_API const dia_gpu_info *dia_model_gpu(const dia_model *model);

/** @} */

/** Copies a variable into `to`, which has its shape and any type. */
DIA_API dia_status dia_model_read_variable(dia_model *model, const char *name, const dia_tensor *to, dia_error *error);

/** Gives a variable new values. Runs under way finish with the old ones; later runs see the new. */
DIA_API dia_status dia_model_write_variable(dia_model *model, const char *name, const dia_tensor *from,
                                            dia_error *error);

/** Adds or replaces an entry of the metadata. No other thread may read the metadata meanwhile. */
DIA_API dia_status dia_model_set_metadata(dia_model *model, const char *key, const char *value, dia_error *error);

/** Writes the ONNX file that was loaded, with the current variables and metadata, and no external data.
 *
 * The file is written whole and then renamed, so a failure leaves an earlier one as it was.
 */
DIA_API dia_status dia_model_save(dia_model *model, const char *path, dia_error *error);

/** The bytes that dia_model_save() would write, as a new uint8 tensor. */
DIA_API dia_tensor *dia_model_save_memory(dia_model *model, dia_error *error);

#endif
