#include "backends/table.h"

#include "base/integers.h"
#include "cpu/backend.h"
#include "gl/split.h"
#include "gpu/program.h"

#include <string.h>

static const dia_backend *const BACKENDS[] = {&dia_cpu_backend,
#ifdef DIA_HAS_WEBGPU
                                              &dia_gpu_backend,
#endif
#if DIA_HAS_GPU
                                              &dia_gl_backend,
#endif
                                              &dia_reference_backend};

dia_status dia_find_backend(const char *name, const dia_backend **backend, dia_error *error) {
    for (int i = 0; name && i < DIA_COUNT_OF(BACKENDS); i++)
        if (!strcmp(name, (*backend = BACKENDS[i])->name))
            return DIA_OK;
    if (!DIA_HAS_GPU && name && (!strcmp(name, "gpu") || !strcmp(name, "gl")))
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "this build lacks the back end \"%s\": configure it with DIABOLO_GPU on", name);
    if (name && !strcmp(name, "gpu"))
        return dia_fail(
            error, DIA_ERROR_UNSUPPORTED,
            "this build lacks the back end \"gpu\": install wgpu-native 27 and webgpu-headers, and build again");
    return dia_fail(error, DIA_ERROR_UNSUPPORTED, "there is no back end \"%s\"; there are cpu, gpu, gl and reference",
                    name ? name : "");
}

const dia_backend *dia_default_backend(void) {
    return BACKENDS[0];
}
