#include "gpu/native/library.h"

#include "base/os/files.h"
#include "base/os/system.h"
#include "base/os/threads.h"

#include <string.h>

#define LIBRARY DIA_LIBRARY_PREFIX "wgpu_native" DIA_LIBRARY_SUFFIX

/* Its structs change from one major version to the next. */
enum { VERSION = 27 };

dia_wgpu_library dia_wgpu;
static dia_error outcome;

static void *find_function(void *library, const char *name) {
    void *function = dia_find_symbol(library, name);
    if (!function)
        dia_error_set(&outcome, DIA_ERROR_UNSUPPORTED, "wgpu-native lacks %s: install version %d", name, VERSION);
    return function;
}

static void load(void) {
    char room[DIA_PATH_BYTES];
    const char *path = dia_path_variable("DIABOLO_WGPU", room);
    dia_error cause;
    void *library = dia_load_library(path ? path : LIBRARY, &cause);
    if (!library) {
        dia_error_set(&outcome, DIA_ERROR_UNSUPPORTED,
                      "the back end \"gpu\" needs wgpu-native %d: install it, and name " LIBRARY " in "
                      "DIABOLO_WGPU if it is not on the library path (%s)",
                      VERSION, cause.message);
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
    static dia_once once = DIA_ONCE_INITIALIZER;
    dia_call_once(&once, load);
    return outcome.code == DIA_OK ? DIA_OK : dia_fail(error, outcome.code, "%s", outcome.message);
}
