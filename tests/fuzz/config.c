/* A config that reads is valid, writes as one that reads the same, and makes a layer or says why not. */
#include "fuzzing.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    int count = 0;
    for (dia_layer_kind kind = DIA_LAYER_CONV; kind <= DIA_LAYER_CONCAT; kind++)
        for (int dimensions = 0; dimensions <= 3; dimensions++) {
            dia_layer_config config = dia_config(kind, dimensions);
            config.channels[0] = config.channels[1] = config.num_features = 2;
            for (int axis = 0; axis < 3; axis++)
                config.kernel_size[axis] = config.sizes[axis] = 2;
            config.initializer.kind = (dia_initializer_kind)(count % DIA_INIT_ORTHOGONAL + 1);
            char text[DIA_LAYER_JSON_SIZE];
            if (dia_layer_config_to_json(&config, text, sizeof text, NULL) != DIA_OK)
                continue;
            FILE *seed = fopen(seed_path(*argc, *argv, count++), "w");
            REQUIRE(seed && fputs(text, seed) >= 0 && fclose(seed) == 0);
        }
    REQUIRE(count >= DIA_LAYER_CONCAT);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size), written[DIA_LAYER_JSON_SIZE], again[DIA_LAYER_JSON_SIZE];
    dia_layer_config config, copy;
    dia_error error;
    bool is_valid = SUCCEEDS(dia_layer_config_from_json(&config, sizeof config, text, &error));
    free(text);
    if (!is_valid)
        return 0;
    REQUIRE(dia_layer_config_to_json(&config, written, sizeof written, NULL) == DIA_OK);
    REQUIRE(dia_layer_config_from_json(&copy, sizeof copy, written, NULL) == DIA_OK);
    REQUIRE(dia_layer_config_to_json(&copy, again, sizeof again, NULL) == DIA_OK && strcmp(written, again) == 0);
    dia_module *layer;
    if (MAKES(layer = dia_layer_new(&config, 0, &error)))
        REQUIRE(dia_module_display(layer));
    dia_module_free(layer);
    return 0;
}
