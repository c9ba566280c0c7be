#include "gpu/native/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Its structs change from one major version to the next. */
enum { VERSION = 27 };

dia_wgpu_library dia_wgpu;
static dia_error outcome;

static void *find_function(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function)
        dia_error_set(&outcome, DIA_ERROR_UNSUPPORTED, "wgpu-native lacks %s: install version %d", name, VERSION);
    return function;
}

static void load(void) {
    const char *path = getenv("DIABOLO_WGPU");
    void *library = dlopen(path && *path ? path : "libwgpu_native.so", RTLD_NOW);
    if (!library) {
        dia_error_set(&outcome, DIA_ERROR_UNSUPPORTED,
                      "the back end \"gpu\" needs wgpu-native %d: install it, and name libwgpu_native.so in "
                      "DIABOLO_WGPU if it is not on the library path (%s)",
                      VERSION, dlerror());
        return;
    }
#define FIND(name) memcpy(&dia_wgpu.name, &(void *){find_function(library, "wgpu" #name)}, sizeof(void *));
    DIA_EACH_WGPU_FUNCTION(FIND)
    if (outcome.code != DIA_OK)
        return;
    if (dia_wgpu.GetVersion() >> 24 != VERSION) {
        dia_error_set(&outcome, DIA_ERROR_UNSUPPORTED, "wgpu-native has version %u: install version %d",
                      dia_wgpu.GetVersion() >> 24, VERSION);
        return;
    }
    /* Its GL driver is too limited for these shaders. */
    WGPUInstanceExtras extras = {
        {.sType = (WGPUSType)WGPUSType_InstanceExtras}, WGPUInstanceBackend_Primary, WGPUInstanceFlag_DiscardHalLabels};
    dia_wgpu.instance = dia_wgpu.CreateInstance(&(WGPUInstanceDescriptor){&extras.chain});
}

dia_status dia_load_wgpu(dia_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return outcome.code == DIA_OK ? DIA_OK : dia_fail(error, outcome.code, "%s", outcome.message);
}
