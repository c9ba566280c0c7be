#include "backends/table.h"

#include "base/integers.h"
#include "cpu/backend.h"
#include "cpu/sweep.h"
#include "gl/split.h"
#include "gpu/program.h"
#include "tensor/view.h"

#include <string.h>

static const dia_backend *const BACKENDS[] = {&dia_cpu_backend,
#ifdef DIA_HAS_WEBGPU
                                              &dia_gpu_backend,
#endif
#if DIA_HAS_GPU && !defined(DIA_LACKS_GL)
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
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "this build lacks the back end \"gpu\": run `make packages`, which installs wgpu-native 27, "
                        "and build again");
    return dia_fail(error, DIA_ERROR_UNSUPPORTED, "there is no back end \"%s\"; there are cpu, gpu, gl and reference",
                    name ? name : "");
}

const dia_backend *dia_default_backend(void) {
    return BACKENDS[0];
}

void dia_copy_on_host(const dia_device *host, const dia_tensor *to, const dia_tensor *from) {
    const dia_kernels *kernels = dia_cpu_target_of(host, &(dia_target){0}).kernels;
    if (kernels && to->dtype == DIA_F32)
        dia_copy_floats(kernels, to, from);
    else
        dia_convert(to, from);
}
