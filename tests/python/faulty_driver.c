/* A Vulkan driver that passes all on to the one that REAL_DRIVER names, but for a fault.
 *
 * FAULT is "FUNCTION RESULT FIRST COUNT": that many calls of the function fail, from the one of that number on. After a
 * loss the device stays lost. For vkCmdDispatch the calls do nothing. FAULT is read at every call, and calls count from
 * its last change. If FAULT_AFTER names a file, they count only while that exists. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEVICE_LOST = -4 };

/* Every function here takes at most six integers or pointers, which a 64-bit processor passes alike. */
typedef int call(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
typedef void *lookup(void *owner, const char *name);

static lookup *real_in_device;
static int is_lost;

static void *real(const char *name) {
    return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW), name);
}

static int fault_of(const char *function) {
    static char last[100];
    static long calls;
    const char *fault = getenv("FAULT") ? getenv("FAULT") : "";
    calls = strcmp(fault, last) ? 0 : calls;
    snprintf(last, sizeof last, "%s", fault);
    char name[40];
    long result, first, count;
    if (sscanf(fault, "%39s %ld %ld %ld", name, &result, &first, &count) != 4 || strcmp(name, function))
        return 0;
    if (getenv("FAULT_AFTER") && access(getenv("FAULT_AFTER"), F_OK))
        return 0;
    calls++;
    return calls >= first && calls < first + count ? (int)result : 0;
}

/* clang-format off */
#define EACH(X) \
    X(vkQueueSubmit, 1) X(vkWaitSemaphores, 1) X(vkGetSemaphoreCounterValue, 1) X(vkAllocateMemory, 0) \
    X(vkCreateBuffer, 0) X(vkCreateComputePipelines, 0) X(vkCreateDescriptorPool, 0) X(vkEndCommandBuffer, 0) \
    X(vkCmdDispatch, 0) X(vkCreateDevice, 0)
/* clang-format on */

#define DEFINE(name, sees_loss)                                                                                        \
    static call *real_##name;                                                                                          \
    static int own_##name(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f) {                    \
        int result = sees_loss && is_lost ? DEVICE_LOST : fault_of(#name);                                             \
        is_lost = strcmp(#name, "vkCreateDevice") && (is_lost || result == DEVICE_LOST);                               \
        return result ? result : real_##name(a, b, c, d, e, f);                                                        \
    }
EACH(DEFINE)

static void *in_device(void *device, const char *name);

static void *replace(const char *name, void *found) {
#define REPLACE(function, sees_loss)                                                                                   \
    if (found && !strcmp(name, #function))                                                                             \
        return real_##function = (call *)found, (void *)own_##function;
    EACH(REPLACE)
    if (found && !strcmp(name, "vkGetDeviceProcAddr"))
        return real_in_device = (lookup *)found, (void *)in_device;
    return found;
}

static void *in_device(void *device, const char *name) {
    return replace(name, real_in_device(device, name));
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    return replace(name, ((lookup *)real(__func__))(instance, name));
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
    return ((lookup *)real(__func__))(instance, name);
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    return ((int (*)(uint32_t *))real(__func__))(version);
}
