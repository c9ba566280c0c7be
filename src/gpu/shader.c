#include "gpu/shader_state.h"

#include "tensor/element.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_WORKGROUPS = 65535 };

/* An integrated GPU does this much in a tenth of a second or so, and watchdogs allow two. */
static const double WORK_PER_DISPATCH = 4e9;

const dia_gpu_abilities *dia_gpu_abilities_of(const dia_lowering *lowering) {
    return &dia_gpu_lowering_of(lowering)->abilities;
}

void dia_gpu_refuse(dia_lowering *lowering, const char *reason) {
    dia_gpu_lowering *gpu = dia_gpu_lowering_of(lowering);
    gpu->refusal = gpu->refusal ? gpu->refusal : reason;
}

dia_shader *dia_shader_begin(dia_lowering *lowering) {
    dia_shader *shader = dia_gpu_lowering_of(lowering)->shader;
    shader->lowering = lowering;
    shader->module.length = shader->body.length = 0;
    shader->view_count = shader->definition_count = 0;
    shader->uniform_count = 1;
    shader->has_f16 = shader->has_subgroups = false;
    return shader;
}

static void append(dia_shader *shader, dia_shader_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t needed = text->length + (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *grown = needed > text->room ? dia_lower_draft(shader->lowering, 2 * (int64_t)needed, 1) : NULL;
    if (grown)
        *text =
            (dia_shader_text){text->length ? memcpy(grown, text->data, text->length) : grown, text->length, 2 * needed};
    if (needed <= text->room)
        text->length += (size_t)vsnprintf(text->data + text->length, text->room - text->length, format, again);
    va_end(again);
}

#define APPEND(shader, text, format)                                                                                   \
    va_list arguments;                                                                                                 \
    va_start(arguments, format);                                                                                       \
    append(shader, text, format, arguments);                                                                           \
    va_end(arguments)

void dia_shader_add(dia_shader *shader, const char *format, ...) {
    APPEND(shader, &shader->body, format);
}

void dia_shader_declare(dia_shader *shader, const char *format, ...) {
    APPEND(shader, &shader->module, format);
}

const char *dia_shader_format(dia_shader *shader, const char *format, ...) {
    dia_shader_text text = {0};
    APPEND(shader, &text, format);
    return text.data ? text.data : "";
}

void dia_shader_define(dia_shader *shader, const char *text) {
    for (int i = 0; i < shader->definition_count; i++)
        if (shader->definitions[i] == text)
            return;
    if (shader->definition_count < DIA_SHADER_DEFINITIONS)
        shader->definitions[shader->definition_count++] = text;
    dia_shader_declare(shader, "%s", text);
}

void dia_shader_enable_f16(dia_shader *shader) {
    shader->has_f16 = true;
}

void dia_shader_enable_subgroups(dia_shader *shader) {
    shader->has_subgroups = true;
}

const char *dia_shader_int(dia_shader *shader, int64_t value) {
    int index = shader->uniform_count;
    if (index == DIA_COUNT_OF(shader->uniforms) || value < INT32_MIN || value > INT32_MAX) {
        dia_gpu_refuse(shader->lowering, "it has a size or a count too large for shaders");
        return "0";
    }
    shader->uniforms[shader->uniform_count++] = (int32_t)value;
    return dia_shader_format(shader, "u[%d].%c", index / 4, "xyzw"[index % 4]);
}

const char *dia_shader_real(dia_shader *shader, double value) {
    int32_t bits;
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    return dia_shader_format(shader, "bitcast<f32>(%s)", dia_shader_int(shader, bits));
}

bool dia_shader_has_vectors(const dia_cpu_view *view, int axis) {
    const dia_tensor *t = &view->tensor;
    bool has = t->dtype == DIA_F32 && t->strides[axis] == 1 && t->shape[axis] % 4 == 0 && view->offset % 4 == 0;
    for (int i = 0; i < t->rank; i++)
        has &= i == axis || t->shape[i] == 1 || t->strides[i] % 4 == 0;
    return has;
}

/* A constant of one element needs no binding. */
static bool declare_constant(dia_shader *shader, const char *name, const dia_cpu_view *view, dia_shader_access access) {
    dia_tensor constant = {(void *)dia_view_constant(view), view->tensor.dtype};
    if (!constant.data || access != DIA_AS_FLOATS ||
        view->buffer->span.bytes != (int64_t)dia_dtype_size(constant.dtype))
        return false;
    dia_shader_declare(shader, "fn %s(i: i32) -> f32 { return %s; }\n", name,
                       dia_shader_real(shader, dia_get_real(&constant, 0)));
    return true;
}

static void add_view(dia_shader *shader, dia_shader_view added) {
    int64_t size = (int64_t)dia_dtype_size(added.view.tensor.dtype);
    if (shader->view_count == DIA_SHADER_VIEWS || !added.view.buffer)
        dia_gpu_refuse(shader->lowering, "it has too many operands for a shader");
    else if (added.view.buffer->span.bytes / dia_min(size, 4) > INT32_MAX)
        dia_gpu_refuse(shader->lowering, "it has a tensor too large for shaders");
    else if (added.view.tensor.dtype == DIA_BF16 && added.access != DIA_AS_WORDS)
        dia_gpu_refuse(shader->lowering, "it has bfloat16 values");
    else if (added.is_written || !declare_constant(shader, added.name, &added.view, added.access))
        shader->views[shader->view_count++] = added;
}

void dia_shader_read(dia_shader *shader, const char *name, const dia_cpu_view *view, dia_shader_access access) {
    add_view(shader, (dia_shader_view){name, *view, access});
}

void dia_shader_write(dia_shader *shader, const char *name, const dia_cpu_view *view, dia_shader_access access) {
    add_view(shader, (dia_shader_view){name, *view, access, true});
}

/* Gives how many are only read. */
static int put_reads_first(dia_shader *shader) {
    int reads = 0;
    for (int i = 0; i < shader->view_count; i++)
        if (!shader->views[i].is_written) {
            dia_shader_view view = shader->views[i];
            memmove(shader->views + reads + 1, shader->views + reads, (size_t)(i - reads) * sizeof view);
            shader->views[reads++] = view;
        }
    return reads;
}

static const char *text_of(const dia_shader *shader, int workgroup_size) {
    dia_graph *graph = shader->lowering->graph;
    bool has_lanes = shader->has_subgroups,
         enables = has_lanes && dia_gpu_abilities_of(shader->lowering)->enables_subgroups;
    return dia_graph_check(
        graph,
        dia_arena_format(
            &graph->arena,
            "%s%s@group(0) @binding(0) var<uniform> u: array<vec4i, %d>;\n%.*s"
            "@compute @workgroup_size(%d)\n"
            "fn main(@builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) thread_id: u32%s) {\n"
            "let group = u[0].x + i32(group_id.x); let thread = i32(thread_id);%s\n%.*s\n}\n",
            shader->has_f16 ? "enable f16;\n" : "", enables ? "enable subgroups;\n" : "",
            (int)dia_ceil_div(shader->uniform_count, 4), (int)shader->module.length, shader->module.data,
            workgroup_size,
            has_lanes ? ", @builtin(subgroup_invocation_id) lane_id: u32, @builtin(subgroup_size) lane_count: u32" : "",
            has_lanes ? " let lane = i32(lane_id); let lanes = i32(lane_count);" : "", (int)shader->body.length,
            shader->body.data));
}

void dia_shader_end(dia_shader *shader, const char *kernel, int64_t workgroups, int workgroup_size, double work) {
    dia_lowering *lowering = shader->lowering;
    dia_graph *graph = lowering->graph;
    dia_gpu_shader_step *step = workgroups ? dia_lower_alloc(lowering, 1, sizeof *step) : NULL;
    if (workgroups > INT32_MAX / workgroup_size)
        dia_gpu_refuse(lowering, "it has a tensor too large for shaders");
    if (!step || dia_gpu_lowering_of(lowering)->refusal)
        return;
    int reads = put_reads_first(shader);
    dia_shader_bind(shader, step);
    if (graph->status != DIA_OK || dia_gpu_lowering_of(lowering)->refusal)
        return;
    step->text = text_of(shader, workgroup_size);
    step->uniform_count = shader->uniform_count;
    step->uniforms = dia_graph_check(
        graph, dia_arena_copy(&graph->arena, shader->uniforms, (size_t)step->uniform_count, sizeof(int32_t)));
    step->workgroups = workgroups;
    step->work = work;
    step->workgroups_per_dispatch =
        (int64_t)fmax(fmin((double)workgroups * WORK_PER_DISPATCH / fmax(work, 1), MOST_WORKGROUPS), 1);
    dia_cpu_view views[DIA_SHADER_VIEWS];
    for (int i = 0; i < shader->view_count; i++)
        views[i] = shader->views[i].view;
    dia_lower_step(lowering, &(dia_step_request){kernel, dia_gpu_run_shader, &step, sizeof(dia_gpu_shader_step *),
                                                 views, reads, shader->view_count - reads, 1, .is_on_device = true,
                                                 .is_copy = !strcmp(kernel, "copy")});
    if (graph->status == DIA_OK)
        lowering->steps[lowering->step_count - 1]->info.tasks = dia_ceil_div(workgroups, step->workgroups_per_dispatch);
}

void dia_gpu_lower_inheritance(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from) {
    const dia_gpu_place *places[2] = {0};
    if (from->offset || from->buffer->span.bytes != to->buffer->span.bytes)
        dia_lower_copy(lowering, to, from);
    else
        dia_lower_step(lowering, &(dia_step_request){"copy", dia_gpu_run_inheritance, places, sizeof places,
                                                     (dia_cpu_view[]){*from, *to}, 1, 1, 1, .is_on_device = true,
                                                     .is_copy = true});
}
