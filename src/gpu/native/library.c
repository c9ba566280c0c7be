#include "gpu/native/library.h"

#include "base/integers.h"
#include "base/lock.h"
#include "base/os/files.h"
#include "base/os/linking.h"
#include "base/os/system.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define STEM DIA_LIBRARY_PREFIX "wgpu_native"
#define NAME STEM DIA_LIBRARY_SUFFIX

/* Its structs change from one major version to the next. */
enum { VERSION = 27 };

/* From the folder of this code: in a build or the Python package, in an installation, and from the Python package to
 * PyPI's `wgpu` and to the conda environment around it. */
static const char *const NEARBY[] = {NAME, "diabolo/" NAME, "../wgpu/resources/" STEM "-release" DIA_LIBRARY_SUFFIX,
                                     "../../../" NAME};

dia_wgpu_library dia_wgpu;
static _Atomic int64_t owner; /* the process that loaded it */
static dia_error refusal;     /* of the first library that did not fit */

static void *try_library(const char *path) {
    /* It looks for the Vulkan loader beside the name by which it was opened. */
    char real[DIA_PATH_BYTES];
    bool exists = strpbrk(path, DIA_SEPARATORS) && dia_real_path(path, real);
    dia_error *first = refusal.code ? NULL : &refusal;
    void *library = dia_load_library(exists ? real : path, exists ? first : NULL);
    if (!library)
        return NULL;
    bool is_whole = true;
#define FIND(name)                                                                                                     \
    is_whole &= (dia_wgpu.name = (__typeof__(dia_wgpu.name))dia_find_symbol(library, "wgpu" #name)) != NULL;
    DIA_EACH_WGPU_FUNCTION(FIND)
    unsigned version = dia_wgpu.GetVersion ? dia_wgpu.GetVersion() >> 24 : VERSION;
    if (version != VERSION)
        dia_error_set(first, DIA_ERROR_UNSUPPORTED, "%s has version %u", path, version);
    else if (!is_whole)
        dia_error_set(first, DIA_ERROR_UNSUPPORTED, "%s lacks some of its functions", path);
    return version == VERSION && is_whole ? library : NULL;
}

static void *try_within(const char *folder, size_t length, const char *name) {
    char path[DIA_PATH_BYTES];
    bool fits = (size_t)snprintf(path, sizeof path, "%.*s/%s", (int)length, folder, name) < sizeof path;
    return fits ? try_library(path) : NULL;
}

static void *search(void) {
    char room[DIA_PATH_BYTES];
    const char *own = dia_own_file(), *slash = own ? strrchr(own, '/') : NULL;
    /* Only the Python package looks outside its own folder. */
    int count = !slash ? 0 : strncmp(slash, "/_core.", 7) ? 2 : DIA_COUNT_OF(NEARBY);
    void *library = NULL;
    for (int i = 0; i < count && !library; i++)
        library = try_within(own, (size_t)(slash - own), NEARBY[i]);
    library = library ? library : try_library(NAME);
    const char *conda = library ? NULL : dia_path_variable("CONDA_PREFIX", room);
    return conda ? try_within(conda, strlen(conda), "lib/" NAME) : library;
}

bool dia_wgpu_is_inherited(void) {
    return owner && owner != dia_process_id();
}

static void load(void) {
    char room[DIA_PATH_BYTES];
    const char *named = dia_path_variable("DIABOLO_WGPU", room);
    refusal.code = DIA_OK;
    void *library = named ? try_library(named) : search();
    if (!library && !refusal.code && named)
        dia_error_set(&refusal, DIA_ERROR_UNSUPPORTED, "DIABOLO_WGPU names %s, which cannot be opened", named);
    if (!library)
        return;
    /* Its GL driver is too limited for these shaders. Releases of one version have added fields. */
    struct {
        WGPUInstanceExtras known;
        void *added[4];
    } extras = {{{.sType = (WGPUSType)WGPUSType_InstanceExtras},
                 WGPUInstanceBackend_Primary,
                 WGPUInstanceFlag_DiscardHalLabels}};
    dia_wgpu.instance = dia_wgpu_watched_instance(library, &(WGPUInstanceDescriptor){&extras.known.chain});
    owner = dia_process_id();
}

dia_status dia_load_wgpu(dia_error *error) {
    static dia_mutex lock = DIA_MUTEX_INITIALIZER;
    if (dia_wgpu_is_inherited())
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "the back end \"gpu\" cannot run in a process that was forked after its parent used it; fork "
                        "first, spawn the process, or load the model with the back end \"cpu\"");
    dia_lock(&lock);
    if (!dia_wgpu.instance)
        load();
    dia_status status =
        dia_wgpu.instance
            ? DIA_OK
            : dia_fail(
                  error, DIA_ERROR_UNSUPPORTED,
                  "the back end \"gpu\" needs wgpu-native %d, but %s: install it with `conda install -c conda-forge "
                  "wgpu-native=%d`, or for Python `pip install 'wgpu>=0.28,<0.32'`, or name the file in DIABOLO_WGPU",
                  VERSION, refusal.code ? refusal.message : NAME " was not found", VERSION);
    dia_unlock(&lock);
    return status;
}
