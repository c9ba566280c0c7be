#include "runtime/model.h"

const dia_gpu_info *dia_model_gpu(const dia_model *model) {
    (void)model;
    return NULL;
}
