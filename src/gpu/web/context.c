/* In a browser the context is JavaScript, js/src/worker/webgpu.ts, which implements most of gpu/context.h directly.
 * These are the functions that give a status. A context serves only the thread that made it. */

#include "gpu/context.h"

#include <stdio.h>

enum { MESSAGE_BYTES = 900 };

typedef struct facts {
    int32_t page_bytes, bindings, workgroup_bytes, workgroup_size, is_software, has_f16, has_subgroups;
} facts;

/* `text` receives the adapter's name, or else why there is no context. Without an adapter the facts stay as they are.
 */
dia_gpu_context *dia_gpu_request_context(facts *found, char *text, size_t size);

/* False after a failure, which `text` then describes. */
bool dia_gpu_await_work(dia_gpu_context *context, char *text, size_t size);

dia_status dia_gpu_context_new(dia_gpu_context **context, dia_gpu_abilities *abilities, dia_error *error) {
    char text[MESSAGE_BYTES];
    facts found = {0};
    if (!(*context = dia_gpu_request_context(&found, text, sizeof text)))
        return dia_fail(error, found.bindings ? DIA_ERROR_DEVICE : DIA_ERROR_UNSUPPORTED, "%s", text);
    *abilities =
        (dia_gpu_abilities){.page_bytes = found.page_bytes,
                            .bindings = found.bindings < DIA_GPU_MAX_BINDINGS ? found.bindings : DIA_GPU_MAX_BINDINGS,
                            .workgroup_bytes = found.workgroup_bytes,
                            .workgroup_size = found.workgroup_size,
                            .is_software = found.is_software,
                            .has_f16 = found.has_f16,
                            .has_subgroups = found.has_subgroups,
                            .enables_subgroups = true};
    snprintf(abilities->name, sizeof abilities->name, "%.*s", (int)sizeof abilities->name - 1, text);
    return DIA_OK;
}

dia_status dia_gpu_wait(dia_gpu_context *context, dia_error *error) {
    char text[MESSAGE_BYTES];
    return dia_gpu_await_work(context, text, sizeof text) ? DIA_OK : dia_fail(error, DIA_ERROR_DEVICE, "%s", text);
}
