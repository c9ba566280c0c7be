/* A checkpoint loads or is refused, and the trainer then takes a step from it. */
#include "fuzzing.h"

static float x[] = {1, -2, 3, 0.5F}, y[12];
static const dia_named_tensor INPUT = {"x", {x, DIA_F32, 4, {1, 1, 2, 2}, {4, 4, 2, 1}}},
                              TARGET = {"y", {y, DIA_F32, 4, {1, 2, 3, 2}, {12, 6, 2, 1}}};
static dia_optimizer *optimizer;
static dia_trainer *trainer;

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    static dia_module *network;
    static dia_model *model;
    dia_model_options options;
    dia_model_options_init(&options, sizeof options);
    options.threads = 1;
    network = small_network();
    model = dia_model_from_module(network, NULL, 0, &options, NULL);
    optimizer = dia_optimizer_new(NULL, NULL);
    trainer = dia_trainer_new(model, optimizer, NULL, NULL);
    REQUIRE(trainer && dia_trainer_save(trainer, seed_path(*argc, *argv, 0), NULL) == DIA_OK);
    REQUIRE(dia_trainer_step(trainer, &INPUT, 1, &TARGET, 1, NULL, NULL) == DIA_OK);
    REQUIRE(dia_trainer_accumulate(trainer, &INPUT, 1, &TARGET, 1, NULL, NULL) == DIA_OK);
    REQUIRE(dia_trainer_set_note(trainer, "place", "3", NULL) == DIA_OK);
    REQUIRE(dia_trainer_save(trainer, seed_path(*argc, *argv, 1), NULL) == DIA_OK);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    dia_error error;
    int64_t steps = dia_optimizer_steps(optimizer);
    if (SUCCEEDS(dia_trainer_load(trainer, as_file(data, size), &error)))
        (void)SUCCEEDS(dia_trainer_step(trainer, &INPUT, 1, &TARGET, 1, NULL, &error));
    else
        REQUIRE(dia_optimizer_steps(optimizer) == steps);
    return 0;
}
