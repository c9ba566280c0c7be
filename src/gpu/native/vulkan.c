/* wgpu-native gets all of Vulkan from one function, which it looks up while it makes an instance. For that time its
 * import of dlsym() is pointed here, so other instances, and the rest of the process, see the driver as it is. */

#include "base/os/linking.h"
#include "base/os/system.h"
#include "gpu/native/library.h"

#include <string.h>

/* Handles, structs and results, as far as they matter here. Results below 0 are failures. */
typedef void function(void);
typedef function *lookup(void *owner, const char *name);

/* The loader's own, which serve every device. */
static struct {
    lookup *GetInstanceProcAddr, *GetDeviceProcAddr;
    int (*QueueSubmit)(void *queue, uint32_t count, const void *submissions, uint64_t fence);
    int (*QueueWaitIdle)(void *queue), (*DeviceWaitIdle)(void *device), (*EndCommandBuffer)(void *commands);
    int (*WaitForFences)(void *device, uint32_t count, const void *fences, uint32_t all, uint64_t timeout);
    int (*GetFenceStatus)(void *device, uint64_t fence);
} vk;

static _Thread_local int *watched;

void dia_wgpu_watch(int *failure) {
    watched = failure;
}

static bool has_failed(void) {
    return watched && *watched;
}

static int hide(int result) {
    if (!watched || result >= 0)
        return result;
    *watched = result;
    return 0;
}

/* A device that is not lost may still be at work, in memory that is about to be freed. */
static int settle(int (*wait_idle)(void *), void *owner, int result) {
    result = hide(result);
    if (has_failed())
        wait_idle(owner);
    return result;
}

/* Here a driver tells of memory that it lacked while recording. */
static int end_commands(void *commands) {
    return hide(vk.EndCommandBuffer(commands));
}

static int submit(void *queue, uint32_t count, const void *submissions, uint64_t fence) {
    return settle(vk.QueueWaitIdle, queue, has_failed() ? 0 : vk.QueueSubmit(queue, count, submissions, fence));
}

static int wait_for_fences(void *device, uint32_t count, const void *fences, uint32_t all, uint64_t timeout) {
    return settle(vk.DeviceWaitIdle, device, has_failed() ? 0 : vk.WaitForFences(device, count, fences, all, timeout));
}

static int get_fence_status(void *device, uint64_t fence) {
    return settle(vk.DeviceWaitIdle, device, has_failed() ? 0 : vk.GetFenceStatus(device, fence));
}

/* Before Vulkan 1.2 these belong to an extension. */
static function *of_semaphores(void *device, const char *name, const char *older_name) {
    function *found = vk.GetDeviceProcAddr(device, name);
    return found ? found : vk.GetDeviceProcAddr(device, older_name);
}

static int wait_semaphores(void *device, const void *semaphores, uint64_t timeout) {
    function *own = of_semaphores(device, "vkWaitSemaphores", "vkWaitSemaphoresKHR");
    return settle(vk.DeviceWaitIdle, device,
                  has_failed() ? 0 : ((__typeof__(&wait_semaphores))own)(device, semaphores, timeout));
}

static int get_counter(void *device, uint64_t semaphore, uint64_t *value) {
    function *own = of_semaphores(device, "vkGetSemaphoreCounterValue", "vkGetSemaphoreCounterValueKHR");
    int result =
        settle(vk.DeviceWaitIdle, device, has_failed() ? 0 : ((__typeof__(&get_counter))own)(device, semaphore, value));
    if (has_failed())
        *value = UINT64_MAX;
    return result;
}

static function *look_in_device(void *device, const char *name) {
    static const struct {
        const char *name;
        function *replacement;
    } WATCHED[] = {{"vkEndCommandBuffer", (function *)end_commands},
                   {"vkQueueSubmit", (function *)submit},
                   {"vkWaitForFences", (function *)wait_for_fences},
                   {"vkGetFenceStatus", (function *)get_fence_status},
                   {"vkWaitSemaphores", (function *)wait_semaphores},
                   {"vkWaitSemaphoresKHR", (function *)wait_semaphores},
                   {"vkGetSemaphoreCounterValue", (function *)get_counter},
                   {"vkGetSemaphoreCounterValueKHR", (function *)get_counter}};
    function *found = vk.GetDeviceProcAddr(device, name);
    for (size_t i = 0; found && i < sizeof WATCHED / sizeof *WATCHED; i++)
        if (!strcmp(name, WATCHED[i].name))
            return WATCHED[i].replacement;
    return found;
}

static function *look_in_instance(void *instance, const char *name) {
    return strcmp(name, "vkGetDeviceProcAddr") ? vk.GetInstanceProcAddr(instance, name) : (function *)look_in_device;
}

static void *look_in_library(void *library, const char *name) {
    bool is_whole = !strcmp(name, "vkGetInstanceProcAddr");
#define FIND(field) is_whole = is_whole && (vk.field = (__typeof__(vk.field))dia_find_symbol(library, "vk" #field));
    FIND(GetInstanceProcAddr)
    FIND(GetDeviceProcAddr)
    FIND(QueueSubmit)
    FIND(QueueWaitIdle)
    FIND(DeviceWaitIdle)
    FIND(EndCommandBuffer)
    FIND(WaitForFences)
    FIND(GetFenceStatus)
    return is_whole ? (void *)look_in_instance : dia_find_symbol(library, name);
}

WGPUInstance dia_wgpu_watched_instance(void *library, const WGPUInstanceDescriptor *descriptor) {
    void **slot = dia_import_slot(library, "dlsym");
    if (!slot)
        return dia_wgpu.CreateInstance(descriptor);
    void *own = *slot;
    *slot = (void *)look_in_library;
    WGPUInstance instance = dia_wgpu.CreateInstance(descriptor);
    *slot = own;
    return instance;
}
