/* A record loads whole or not at all, under either naming. */
#include "fuzzing.h"

static dia_module *network;

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    network = small_network();
    REQUIRE(dia_module_save_record(network, seed_path(*argc, *argv, 0), DIA_NAMING_DIABOLO, NULL) == DIA_OK);
    REQUIRE(dia_module_save_record(network, seed_path(*argc, *argv, 1), DIA_NAMING_PYTORCH, NULL) == DIA_OK);
    return 0;
}

static uint64_t bits_of_gamma(void) {
    uint64_t bits;
    dia_tensor gamma = dia_tensor_dense(DIA_F32, 1, (int64_t[]){2}, &bits);
    REQUIRE(dia_module_read_variable(network, "norm.gamma", &gamma, NULL) == DIA_OK);
    return bits;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = as_file(data, size);
    dia_error error;
    for (dia_naming naming = DIA_NAMING_DIABOLO; naming <= DIA_NAMING_PYTORCH; naming++) {
        uint64_t before = bits_of_gamma();
        REQUIRE(SUCCEEDS(dia_module_load_record(network, path, naming, &error)) || bits_of_gamma() == before);
    }
    return 0;
}
