/* An ONNX file is loaded, saved, planned, run and trained for a step, each as far as it goes. */
#include "fuzzing.h"

enum { MOST_PORTS = 16, MOST_ELEMENTS = 1 << 14, MOST_WORK = 1 << 20, FREE_SIZE = 4, MOST_REPORTS = 600 };

static dia_error error;

/* Floats vary, and integers are small, so that as sizes and indices they are often valid. */
static dia_tensor *example_of(const dia_tensor_info *info) {
    int rank = info->rank == DIA_FREE ? 4 : info->rank;
    int64_t shape[DIA_MAX_RANK];
    double count = 1;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = info->rank == DIA_FREE || info->shape[axis] == DIA_FREE ? FREE_SIZE : info->shape[axis];
        count *= (double)shape[axis];
    }
    dia_tensor *tensor = count <= MOST_ELEMENTS ? dia_tensor_new(info->dtype, rank, shape, NULL) : NULL;
    static float values[MOST_ELEMENTS];
    for (int i = 0; !values[MOST_ELEMENTS - 1] && i < MOST_ELEMENTS; i++)
        values[i] = 1.25F - 0.375F * (float)(i % 5);
    if (tensor) {
        dia_tensor source = dia_tensor_dense(DIA_F32, rank, shape, values);
        REQUIRE(dia_tensor_copy(tensor, &source, NULL) == DIA_OK);
    }
    return tensor;
}

static bool is_quick(const dia_session *session) {
    double work = 0;
    for (size_t i = 0; i < dia_session_step_count(session); i++)
        work += dia_session_step(session, i)->flops + dia_session_step(session, i)->bytes;
    return work <= MOST_WORK;
}

/* Ends endless loops. A plan does not show the work of the stages that data decides, so this bounds that too. */
static bool is_patient(void *user, size_t done, size_t total) {
    REQUIRE(done <= total);
    return ++*(int *)user < MOST_REPORTS;
}

/* A sequence holds the example twice, and an optional is absent in every other file. */
static bool bind(dia_session *session, const dia_tensor_info *info, const dia_tensor *example, bool omits) {
    if (info->is_optional && omits)
        return SUCCEEDS(dia_session_set_input(session, info->name, NULL, &error));
    if (info->is_sequence)
        return SUCCEEDS(dia_session_set_sequence(session, info->name, (dia_tensor[]){*example, *example}, 2, &error));
    return SUCCEEDS(dia_session_set_input(session, info->name, example, &error));
}

/* Reads the ends of each output, so that one which points at freed or too little memory is caught. */
static void read_outputs(const dia_model *model, const dia_session *session) {
    for (size_t i = 0; i < dia_model_output_count(model); i++)
        for (int64_t item = 0; item < dia_session_output_length(session, i); item++) {
            const dia_tensor *tensor = dia_session_output_item(session, i, (size_t)item);
            size_t bytes = dia_tensor_bytes(tensor);
            const volatile char *data = tensor->data;
            if (bytes)
                (void)(data[0] + data[bytes - 1]);
        }
}

static void train(dia_model *model, const dia_named_tensor *inputs, const dia_tensor *target) {
    dia_optimizer *optimizer = dia_optimizer_new(NULL, NULL);
    dia_trainer *trainer;
    if (MAKES(trainer = dia_trainer_new(model, optimizer, NULL, &error)))
        (void)SUCCEEDS(dia_trainer_step(trainer, inputs, dia_model_input_count(model),
                                        &(dia_named_tensor){NULL, *target}, 1, NULL, &error));
    dia_trainer_free(trainer);
    dia_optimizer_free(optimizer);
}

/* The second run reuses the first's memory, and leaves out all outputs but one. */
static bool run_twice(const dia_model *model, dia_session *session) {
    if (!SUCCEEDS(dia_session_run(session, &error)))
        return false;
    read_outputs(model, session);
    if (dia_model_is_static(model))
        return true;
    REQUIRE(dia_session_select_outputs(session, &dia_model_output(model, 0)->name, 1, NULL) == DIA_OK);
    if (!SUCCEEDS(dia_session_run(session, &error)))
        return false;
    read_outputs(model, session);
    return true;
}

static void run(dia_model *model, bool omits) {
    size_t count = dia_model_input_count(model);
    dia_tensor *examples[MOST_PORTS] = {0};
    dia_named_tensor inputs[MOST_PORTS];
    dia_session *session = dia_session_new(model, NULL);
    bool is_bound = session && count <= MOST_PORTS;
    int reports = 0;
    if (session)
        dia_session_set_progress(session, is_patient, &reports);
    for (size_t i = 0; is_bound && i < count; i++) {
        const dia_tensor_info *info = dia_model_input(model, i);
        is_bound = (examples[i] = example_of(info)) && bind(session, info, examples[i], omits);
        if (is_bound)
            inputs[i] = (dia_named_tensor){NULL, *examples[i]};
    }
    if (is_bound && SUCCEEDS(dia_session_plan(session, &error)) && is_quick(session) && run_twice(model, session) &&
        dia_session_output(session, 0)->rank != DIA_FREE)
        train(model, inputs, dia_session_output(session, 0));
    dia_session_free(session);
    for (size_t i = 0; i < MOST_PORTS; i++)
        dia_tensor_free(examples[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.threads = 1;
    options.backend = size % 4 ? "cpu" : "reference";
    options.max_nodes = 500;
    options.max_file_bytes = options.max_plan_bytes = 4 * MOST_WORK;
    options.max_folding_work = MOST_WORK / 16;
    dia_model *model;
    if (!MAKES(model = dia_model_load_memory(data, size, &options, &error)))
        return 0;
    dia_tensor *saved;
    if (MAKES(saved = dia_model_save_memory(model, &error)))
        dia_tensor_free(saved);
    run(model, size / 4 % 2);
    dia_model_free(model);
    return 0;
}
