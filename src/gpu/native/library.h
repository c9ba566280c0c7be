#ifndef DIA_GPU_NATIVE_LIBRARY_H
#define DIA_GPU_NATIVE_LIBRARY_H

/* wgpu-native, loaded on first use, so that a machine without it still loads this library. */

#include "base/error.h"

#include <wgpu.h>

/* clang-format off */
#define DIA_EACH_WGPU_FUNCTION(X) \
    X(AdapterGetInfo) X(AdapterGetLimits) X(AdapterHasFeature) X(AdapterInfoFreeMembers) X(AdapterRelease) \
    X(AdapterRequestDevice) X(BindGroupLayoutRelease) X(BindGroupRelease) X(BufferDestroy) \
    X(BufferGetConstMappedRange) X(BufferGetSize) X(BufferMapAsync) X(BufferRelease) X(BufferUnmap) \
    X(CommandBufferRelease) X(CommandEncoderBeginComputePass) X(CommandEncoderCopyBufferToBuffer) \
    X(CommandEncoderClearBuffer) \
    X(CommandEncoderFinish) X(CommandEncoderRelease) X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) \
    X(ComputePassEncoderRelease) X(ComputePassEncoderSetBindGroup) X(ComputePassEncoderSetPipeline) \
    X(ComputePipelineRelease) X(CreateInstance) X(DeviceCreateBindGroup) X(DeviceCreateBindGroupLayout) \
    X(DeviceCreateBuffer) X(DeviceCreateCommandEncoder) X(DeviceCreateComputePipeline) X(DeviceCreatePipelineLayout) \
    X(DeviceCreateShaderModule) X(DeviceGetQueue) X(DevicePoll) X(DeviceRelease) X(GetVersion) \
    X(InstanceRequestAdapter) X(PipelineLayoutRelease) X(QueueRelease) X(QueueSubmit) X(QueueWriteBuffer) \
    X(ShaderModuleRelease)
/* clang-format on */

#define DIA_WGPU_FIELD(name) __typeof__(wgpu##name) *name;

typedef struct dia_wgpu_library {
    DIA_EACH_WGPU_FUNCTION(DIA_WGPU_FIELD)
    WGPUInstance instance; /* it belongs to the whole process, and is never released */
} dia_wgpu_library;

/* Valid once dia_load_wgpu() has succeeded. */
extern dia_wgpu_library dia_wgpu;

dia_status dia_load_wgpu(dia_error *error);

/* Whether it came through fork(), which a driver's threads and locks do not survive. Nothing may then be called. */
bool dia_wgpu_is_inherited(void);

/* vulkan.c, on Linux: wgpu-native ends the process if the driver fails while it submits, polls or releases a device,
 * which is just where a loss shows. So the driver's answers are taken first, and wgpu-native hears that all work is
 * done. */

/* Makes the instance of `library` so that its devices can be watched. */
WGPUInstance dia_wgpu_watched_instance(void *library, const WGPUInstanceDescriptor *descriptor);

/* Until it is called with NULL, this thread's calls are for one device, whose first failure is kept as a VkResult. */
void dia_wgpu_watch(int *failure);

#endif
