/* wgpu-native calls every callback before the call that causes it returns, but for mapping, which a poll completes. */

#include "gpu/context.h"

#include "base/integers.h"
#include "base/memory.h"
#include "gpu/native/library.h"

#include <stdio.h>
#include <string.h>

enum { DETAIL_BYTES = 900 };

typedef struct reading {
    struct reading *next;
    WGPUBuffer staging; /* kept for later ones */
    void *to;           /* NULL while it is not in use */
    size_t bytes;
} reading;

struct dia_gpu_context {
    WGPUAdapter adapter;
    WGPUDevice device;
    WGPUQueue queue;
    WGPUCommandEncoder encoder;
    WGPUComputePassEncoder pass;
    reading *readings;
    dia_error failure;
    bool lacks_memory;  /* that is the failure */
    int driver_failure; /* see dia_wgpu_watch() */
};

struct dia_gpu_pipeline {
    WGPUBindGroupLayout layout;
    WGPUComputePipeline pipeline;
};

static int length_of(WGPUStringView text) {
    return !text.data ? 0
                      : (int)dia_min(text.length == WGPU_STRLEN ? (int64_t)strlen(text.data) : (int64_t)text.length,
                                     DETAIL_BYTES);
}

static bool has_failed(const dia_gpu_context *context) {
    return context->failure.code != DIA_OK || context->driver_failure || dia_wgpu_is_inherited();
}

static const char LOST[] = "the GPU was lost", FULL[] = "the GPU's memory has run out";

/* The detail comes as indented lines. */
static void fail(dia_gpu_context *context, const char *what, WGPUStringView detail) {
    char line[DETAIL_BYTES];
    int length = 0;
    for (int i = 0, count = length_of(detail); i < count; i++)
        if ((unsigned char)detail.data[i] > ' ')
            line[length++] = detail.data[i];
        else if (length && line[length - 1] != ' ')
            line[length++] = ' ';
    length -= length && line[length - 1] == ' ';
    if (!has_failed(context))
        dia_error_set(&context->failure, DIA_ERROR_DEVICE, "%s%s%.*s", what, length ? ": " : "", length, line);
}

static dia_status outcome_of(const dia_gpu_context *context, dia_error *error) {
    enum { VK_OUT_OF_DEVICE_MEMORY = -2 }; /* and the host's is -1 */
    if (dia_wgpu_is_inherited())
        return dia_load_wgpu(error);
    if (context->failure.code != DIA_OK)
        return dia_fail(error, context->failure.code, "%s", context->failure.message);
    if (context->driver_failure)
        return dia_fail(error, DIA_ERROR_DEVICE, "%s",
                        context->driver_failure >= VK_OUT_OF_DEVICE_MEMORY ? FULL : LOST);
    return DIA_OK;
}

static void *check_memory(dia_gpu_context *context, void *block) {
    if (!block && !has_failed(context))
        (void)dia_fail_memory(&context->failure);
    return block;
}

/* wgpu-native counts most such failures among those of validation. */
static bool tells_of_memory(WGPUStringView message) {
    char text[DETAIL_BYTES + 1];
    snprintf(text, sizeof text, "%.*s", length_of(message), message.data ? message.data : "");
    return strstr(text, "Not enough memory") != NULL;
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message, void *context,
                     void *unused) {
    (void)device;
    (void)unused;
    bool lacks_memory = type == WGPUErrorType_OutOfMemory || tells_of_memory(message);
    ((dia_gpu_context *)context)->lacks_memory = lacks_memory && !has_failed(context);
    if (lacks_memory)
        fail(context, FULL, (WGPUStringView){0});
    else
        fail(context, "the GPU has failed", message);
}

static void on_loss(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message, void *context,
                    void *unused) {
    (void)device;
    (void)reason;
    (void)message;
    (void)unused;
    fail(context, LOST, (WGPUStringView){0});
}

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter, WGPUStringView message, void *context,
                       void *unused) {
    (void)message;
    (void)unused;
    ((dia_gpu_context *)context)->adapter = status == WGPURequestAdapterStatus_Success ? adapter : NULL;
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message, void *context,
                      void *unused) {
    (void)unused;
    if (status == WGPURequestDeviceStatus_Success)
        ((dia_gpu_context *)context)->device = device;
    else if (tells_of_memory(message))
        fail(context, FULL, (WGPUStringView){0});
    else
        fail(context, "the GPU cannot be opened", message);
}

static void on_map(WGPUMapAsyncStatus status, WGPUStringView message, void *context, void *unused) {
    (void)unused;
    if (status != WGPUMapAsyncStatus_Success)
        fail(context, "the GPU's results cannot be read", message);
}

static void describe(WGPUAdapter adapter, const WGPULimits *limits, dia_gpu_abilities *abilities) {
    WGPUAdapterInfo info = {0};
    dia_wgpu.AdapterGetInfo(adapter, &info);
    uint64_t page = limits->maxBufferSize < limits->maxStorageBufferBindingSize ? limits->maxBufferSize
                                                                                : limits->maxStorageBufferBindingSize;
    *abilities = (dia_gpu_abilities){
        .page_bytes = page > INT32_MAX ? INT32_MAX : (int64_t)page,
        .bindings = (int)dia_min(limits->maxStorageBuffersPerShaderStage, DIA_GPU_MAX_BINDINGS),
        .workgroup_bytes = (int)limits->maxComputeWorkgroupStorageSize,
        .workgroup_size = (int)dia_min(limits->maxComputeInvocationsPerWorkgroup, limits->maxComputeWorkgroupSizeX),
        .is_software = info.adapterType == WGPUAdapterType_CPU,
        .has_f16 = dia_wgpu.AdapterHasFeature(adapter, WGPUFeatureName_ShaderF16),
        .has_subgroups = dia_wgpu.AdapterHasFeature(adapter, (WGPUFeatureName)WGPUNativeFeature_Subgroup)};
    snprintf(abilities->name, sizeof abilities->name, "%.*s", length_of(info.device),
             info.device.data ? info.device.data : "");
    dia_wgpu.AdapterInfoFreeMembers(info);
}

static dia_status open_device(dia_gpu_context *context, dia_gpu_abilities *abilities, dia_error *error) {
    WGPURequestAdapterOptions wanted = {.featureLevel = WGPUFeatureLevel_Core,
                                        .powerPreference = WGPUPowerPreference_HighPerformance};
    dia_wgpu.InstanceRequestAdapter(
        dia_wgpu.instance, &wanted,
        (WGPURequestAdapterCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, on_adapter, context});
    if (!context->adapter)
        return dia_fail(
            error, DIA_ERROR_UNSUPPORTED,
            "the back end \"gpu\" finds no adapter: install the Vulkan driver of your GPU. On Debian, `apt install "
            "libvulkan1 mesa-vulkan-drivers` serves AMD and Intel, and runs in software where there is no GPU");
    WGPULimits limits = {0};
    dia_wgpu.AdapterGetLimits(context->adapter, &limits);
    describe(context->adapter, &limits, abilities);
    WGPUFeatureName features[2];
    WGPUDeviceDescriptor asked = {.requiredFeatures = features,
                                  .requiredLimits = &limits,
                                  .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, on_loss, context},
                                  .uncapturedErrorCallbackInfo = {NULL, on_error, context}};
    if (abilities->has_f16)
        features[asked.requiredFeatureCount++] = WGPUFeatureName_ShaderF16;
    if (abilities->has_subgroups)
        features[asked.requiredFeatureCount++] = (WGPUFeatureName)WGPUNativeFeature_Subgroup;
    dia_wgpu.AdapterRequestDevice(
        context->adapter, &asked,
        (WGPURequestDeviceCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, on_device, context});
    if (!context->device)
        return dia_fail(error, DIA_ERROR_DEVICE, "%s", context->failure.message);
    context->queue = dia_wgpu.DeviceGetQueue(context->device);
    return DIA_OK;
}

dia_status dia_gpu_context_new(dia_gpu_context **context, dia_gpu_abilities *abilities, dia_error *error) {
    DIA_TRY(dia_load_wgpu(error));
    if (!(*context = dia_alloc_zeroed(NULL, sizeof **context)))
        return dia_fail_memory(error);
    dia_status status = open_device(*context, abilities, error);
    if (status != DIA_OK) {
        dia_gpu_context_free(*context);
        *context = NULL;
    }
    return status;
}

static void end_pass(dia_gpu_context *context) {
    if (!context->pass || dia_wgpu_is_inherited())
        return;
    dia_wgpu.ComputePassEncoderEnd(context->pass);
    dia_wgpu.ComputePassEncoderRelease(context->pass);
    context->pass = NULL;
}

static void close_device(dia_gpu_context *context) {
    end_pass(context);
    if (context->encoder)
        dia_wgpu.CommandEncoderRelease(context->encoder);
    dia_wgpu_watch(&context->driver_failure);
    /* Releasing the queue would end the process if its work took more than six seconds. */
    dia_wgpu.DevicePoll(context->device, true, NULL);
    dia_wgpu.QueueRelease(context->queue);
    dia_wgpu.DeviceRelease(context->device);
    dia_wgpu_watch(NULL);
}

void dia_gpu_context_free(dia_gpu_context *context) {
    if (!context)
        return;
    for (reading *r = context->readings, *next; r; r = next) {
        next = r->next;
        dia_gpu_page_free((dia_gpu_page *)r->staging);
        dia_free(r);
    }
    if (context->device && !dia_wgpu_is_inherited())
        close_device(context);
    if (context->adapter && !dia_wgpu_is_inherited())
        dia_wgpu.AdapterRelease(context->adapter);
    dia_free(context);
}

static WGPUBuffer new_buffer(dia_gpu_context *context, size_t bytes, WGPUBufferUsage usage) {
    WGPUBufferDescriptor wanted = {.usage = usage | WGPUBufferUsage_CopyDst, .size = bytes};
    return has_failed(context) ? NULL : dia_wgpu.DeviceCreateBuffer(context->device, &wanted);
}

dia_gpu_page *dia_gpu_page_new(dia_gpu_context *context, size_t bytes, bool holds_uniforms) {
    context->lacks_memory = false;
    WGPUBuffer buffer = new_buffer(
        context, bytes, holds_uniforms ? WGPUBufferUsage_Uniform : WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc);
    if (!context->lacks_memory)
        return (dia_gpu_page *)buffer;
    dia_wgpu.BufferRelease(buffer);
    context->failure.code = DIA_OK;
    return NULL;
}

/* Bindings may still refer to it, and would keep its memory. */
void dia_gpu_page_free(dia_gpu_page *page) {
    if (!page || dia_wgpu_is_inherited())
        return;
    dia_wgpu.BufferDestroy((WGPUBuffer)page);
    dia_wgpu.BufferRelease((WGPUBuffer)page);
}

static WGPUBindGroupLayout new_layout(dia_gpu_context *context, int count, unsigned written) {
    WGPUBindGroupLayoutEntry entries[1 + DIA_GPU_MAX_BINDINGS] = {
        {.visibility = WGPUShaderStage_Compute, .buffer = {NULL, WGPUBufferBindingType_Uniform, true}}};
    for (int i = 0; i < count; i++)
        entries[i + 1] = (WGPUBindGroupLayoutEntry){
            .binding = (uint32_t)i + 1,
            .visibility = WGPUShaderStage_Compute,
            .buffer.type = written >> i & 1 ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage};
    return dia_wgpu.DeviceCreateBindGroupLayout(
        context->device, &(WGPUBindGroupLayoutDescriptor){.entryCount = (size_t)count + 1, .entries = entries});
}

dia_gpu_pipeline *dia_gpu_pipeline_new(dia_gpu_context *context, const char *text, int count, unsigned written) {
    dia_gpu_pipeline *made = has_failed(context) ? NULL : check_memory(context, dia_alloc_zeroed(NULL, sizeof *made));
    if (!made)
        return NULL;
    made->layout = new_layout(context, count, written);
    WGPUPipelineLayout layout = dia_wgpu.DeviceCreatePipelineLayout(
        context->device, &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1, .bindGroupLayouts = &made->layout});
    WGPUShaderSourceWGSL source = {{.sType = WGPUSType_ShaderSourceWGSL}, {text, strlen(text)}};
    WGPUShaderModule module =
        dia_wgpu.DeviceCreateShaderModule(context->device, &(WGPUShaderModuleDescriptor){&source.chain});
    if (!has_failed(context))
        made->pipeline = dia_wgpu.DeviceCreateComputePipeline(
            context->device, &(WGPUComputePipelineDescriptor){
                                 .layout = layout, .compute = {.module = module, .entryPoint = {NULL, WGPU_STRLEN}}});
    dia_wgpu.ShaderModuleRelease(module);
    dia_wgpu.PipelineLayoutRelease(layout);
    return made;
}

void dia_gpu_pipeline_free(dia_gpu_pipeline *pipeline) {
    if (pipeline && !dia_wgpu_is_inherited()) {
        if (pipeline->pipeline)
            dia_wgpu.ComputePipelineRelease(pipeline->pipeline);
        dia_wgpu.BindGroupLayoutRelease(pipeline->layout);
    }
    dia_free(pipeline);
}

dia_gpu_bindings *dia_gpu_bindings_new(dia_gpu_context *context, dia_gpu_pipeline *pipeline, dia_gpu_page *const *pages,
                                       int count) {
    if (has_failed(context))
        return NULL;
    WGPUBindGroupEntry entries[1 + DIA_GPU_MAX_BINDINGS];
    for (int i = 0; i <= count; i++)
        entries[i] = (WGPUBindGroupEntry){NULL, (uint32_t)i, (WGPUBuffer)pages[i], 0,
                                          i ? WGPU_WHOLE_SIZE : DIA_GPU_UNIFORM_BYTES};
    return (dia_gpu_bindings *)dia_wgpu.DeviceCreateBindGroup(
        context->device,
        &(WGPUBindGroupDescriptor){.layout = pipeline->layout, .entryCount = (size_t)count + 1, .entries = entries});
}

void dia_gpu_bindings_free(dia_gpu_bindings *bindings) {
    if (bindings && !dia_wgpu_is_inherited())
        dia_wgpu.BindGroupRelease((WGPUBindGroup)bindings);
}

void dia_gpu_write(dia_gpu_context *context, dia_gpu_page *to, size_t offset, const void *from, size_t bytes) {
    if (!has_failed(context))
        dia_wgpu.QueueWriteBuffer(context->queue, (WGPUBuffer)to, offset, from, bytes);
}

static WGPUCommandEncoder encoder_of(dia_gpu_context *context) {
    if (!context->encoder)
        context->encoder = dia_wgpu.DeviceCreateCommandEncoder(context->device, NULL);
    return context->encoder;
}

void dia_gpu_dispatch(dia_gpu_context *context, dia_gpu_pipeline *pipeline, dia_gpu_bindings *bindings,
                      uint32_t uniform_offset, uint32_t workgroups) {
    if (has_failed(context))
        return;
    if (!context->pass)
        context->pass = dia_wgpu.CommandEncoderBeginComputePass(encoder_of(context), NULL);
    dia_wgpu.ComputePassEncoderSetPipeline(context->pass, pipeline->pipeline);
    dia_wgpu.ComputePassEncoderSetBindGroup(context->pass, 0, (WGPUBindGroup)bindings, 1, &uniform_offset);
    dia_wgpu.ComputePassEncoderDispatchWorkgroups(context->pass, workgroups, 1, 1);
}

void dia_gpu_copy(dia_gpu_context *context, dia_gpu_page *to, dia_gpu_page *from, size_t bytes) {
    end_pass(context);
    if (!has_failed(context) && !from)
        dia_wgpu.CommandEncoderClearBuffer(encoder_of(context), (WGPUBuffer)to, 0, bytes);
    else if (!has_failed(context))
        dia_wgpu.CommandEncoderCopyBufferToBuffer(encoder_of(context), (WGPUBuffer)from, 0, (WGPUBuffer)to, 0, bytes);
}

static size_t in_words(size_t bytes) {
    return (bytes + 3) / 4 * 4;
}

void dia_gpu_read(dia_gpu_context *context, void *to, dia_gpu_page *from, size_t bytes) {
    reading **link = &context->readings;
    while (*link && (*link)->to)
        link = &(*link)->next;
    reading *r = *link = *link ? *link : check_memory(context, dia_alloc_zeroed(NULL, sizeof *r));
    if (!r || has_failed(context))
        return;
    if (!r->staging || dia_wgpu.BufferGetSize(r->staging) < in_words(bytes)) {
        dia_gpu_page_free((dia_gpu_page *)r->staging);
        r->staging = new_buffer(context, in_words(bytes), WGPUBufferUsage_MapRead);
    }
    r->to = to;
    r->bytes = bytes;
    dia_gpu_copy(context, (dia_gpu_page *)r->staging, from, in_words(bytes));
}

/* To submit anything that has failed would end the process. */
void dia_gpu_submit(dia_gpu_context *context) {
    end_pass(context);
    if (has_failed(context))
        return;
    WGPUCommandBuffer commands = dia_wgpu.CommandEncoderFinish(encoder_of(context), NULL);
    dia_wgpu.CommandEncoderRelease(context->encoder);
    context->encoder = NULL;
    dia_wgpu_watch(&context->driver_failure);
    if (!has_failed(context))
        dia_wgpu.QueueSubmit(context->queue, 1, &commands);
    dia_wgpu_watch(NULL);
    dia_wgpu.CommandBufferRelease(commands);
}

dia_status dia_gpu_wait(dia_gpu_context *context, dia_error *error) {
    dia_gpu_submit(context);
    for (reading *r = context->readings; r && r->to && !has_failed(context); r = r->next)
        dia_wgpu.BufferMapAsync(r->staging, WGPUMapMode_Read, 0, in_words(r->bytes),
                                (WGPUBufferMapCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, on_map, context});
    dia_wgpu_watch(&context->driver_failure);
    if (!has_failed(context))
        dia_wgpu.DevicePoll(context->device, true, NULL);
    dia_wgpu_watch(NULL);
    for (reading *r = context->readings; r && r->to; r = r->next) {
        if (!has_failed(context)) {
            memcpy(r->to, dia_wgpu.BufferGetConstMappedRange(r->staging, 0, in_words(r->bytes)), r->bytes);
            dia_wgpu.BufferUnmap(r->staging);
        }
        r->to = NULL;
    }
    return outcome_of(context, error);
}
