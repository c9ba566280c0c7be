#include "gl/shader.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(dia_gl_shader *shader, dia_gl_text *text, const char *letters, size_t length) {
    dia_graph *graph = shader->lowering->graph;
    if (graph->status != DIA_OK)
        return;
    if (text->length + length >= text->room) {
        size_t room = 2 * (text->length + length) + 1024;
        char *larger = dia_graph_check(graph, dia_alloc(&graph->arena.allocator, room));
        if (!larger)
            return;
        if (text->letters)
            memcpy(larger, text->letters, text->length);
        dia_free(text->letters);
        *text = (dia_gl_text){larger, text->length, room};
    }
    memcpy(text->letters + text->length, letters, length);
    text->letters[text->length += length] = '\0';
}

static bool has_room(dia_gl_shader *shader, bool fits, const char *things) {
    dia_graph *graph = shader->lowering->graph;
    if (!fits && graph->status == DIA_OK)
        graph->status = dia_fail(&graph->error, DIA_ERROR_LIMIT, "a shader needs more %s than a GPU must have", things);
    return fits;
}

static void append_uniform(dia_gl_shader *shader, dia_gl_text *text, GLint bits, bool is_float) {
    if (!has_room(shader, shader->uniform_count < DIA_GL_MAX_UNIFORMS, "uniforms"))
        return;
    int index = shader->uniform_count++;
    shader->uniforms[index] = bits;
    char name[48];
    append(shader, text, name,
           (size_t)snprintf(name, sizeof name, is_float ? "intBitsToFloat(u[%d].%c)" : "u[%d].%c", index / 4,
                            "xyzw"[index % 4]));
}

static void append_formatted(dia_gl_shader *shader, dia_gl_text *text, const char *format, va_list arguments) {
    for (const char *mark; (mark = strchr(format, '%')); format = mark + 2) {
        append(shader, text, format, (size_t)(mark - format));
        if (mark[1] == 'i') {
            append_uniform(shader, text, va_arg(arguments, int), false);
        } else if (mark[1] == 'f') {
            union {
                float value;
                GLint bits;
            } number = {(float)va_arg(arguments, double)};
            append_uniform(shader, text, number.bits, true);
        } else if (mark[1] == 'd') {
            char digits[16];
            append(shader, text, digits, (size_t)snprintf(digits, sizeof digits, "%d", va_arg(arguments, int)));
        } else {
            const char *words = mark[1] == 's' ? va_arg(arguments, const char *) : "%";
            append(shader, text, words, strlen(words));
        }
    }
    append(shader, text, format, strlen(format));
}

void dia_gl_emit(dia_gl_shader *shader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(shader, &shader->body, format, arguments);
    va_end(arguments);
}

DIA_PRINTF(2) static void declare(dia_gl_shader *shader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(shader, &shader->head, format, arguments);
    va_end(arguments);
}

void dia_gl_define(dia_gl_shader *shader, const char *definition) {
    if (shader->head.letters && !strstr(shader->head.letters, definition))
        declare(shader, "%s", definition);
}

/* A discarded fragment may still run beside its neighbours, so it repeats the last one and reads inside the textures.
 */
void dia_gl_begin(dia_gl_shader *shader, dia_gl_lowering *lowering, const dia_tensor *like, int lanes) {
    lanes = like->rank > 2 ? lanes : 1;
    *shader = (dia_gl_shader){lowering, dia_gl_new_tensor(lowering, like, lanes), lanes};
    const dia_gl_layout *out = &shader->out.layout;
    declare(shader, DIA_GL_PREAMBLE "uniform int first;\n");
    dia_gl_emit(shader,
                "void main() {\nint fragment = first + int(gl_FragCoord.y) * %d + int(gl_FragCoord.x);\n"
                "int i = min(fragment, %i);\nif (i != fragment) discard;\ni *= %d;\nint rest = i;\n",
                dia_gl_row_width(&lowering->target.limits), out->texels / lanes - 1, lanes);
    for (int axis = 0; axis < out->rank - 1; axis++)
        if (out->shape[axis] <= (axis == 1 ? 4 : 1))
            dia_gl_emit(shader, "int c%d = 0;\n", axis);
        else
            dia_gl_emit(shader, "int c%d = rest / %i; rest -= c%d * %i;\n", axis, out->strides[axis], axis,
                        out->strides[axis]);
    dia_gl_emit(shader, "int c%d = rest;\n", out->rank - 1);
    for (int lane = 0; lane < lanes; lane++) {
        declare(shader, "layout(location = %d) out vec4 y%d;\n", lane, lane);
        dia_gl_emit(shader, "vec4 v%d = vec4(0);\n", lane);
    }
}

/* Shifts are spelt out: software renderers have no vector shift by a variable. */
int dia_gl_bind(dia_gl_shader *shader, const dia_gl_tensor *tensor) {
    for (int k = 0; k < shader->texture_count; k++)
        if (shader->textures[k] == tensor->texture)
            return k;
    if (!has_room(shader, shader->texture_count < DIA_GL_MAX_SAMPLERS, "textures"))
        return 0;
    const dia_gl_extent *extent = &tensor->texture->extent;
    int k = shader->texture_count++, width = dia_gl_row_width(&shader->lowering->target.limits);
    int lane_bits = __builtin_ctz((unsigned)extent->lanes), row_shift = lane_bits + __builtin_ctz((unsigned)width);
    shader->textures[k] = tensor->texture;
    declare(shader, "uniform sampler2DArray t%d;\nvec4 f%d(int n) { return texelFetch(t%d, ivec3(n >> %d & %d, n >> %d",
            k, k, k, lane_bits, width - 1, row_shift);
    if (extent->pages > 1)
        declare(shader, " & %d, n >> %d << %d | ", extent->rows - 1, row_shift + __builtin_ctz((unsigned)extent->rows),
                lane_bits);
    else
        declare(shader, ", ");
    declare(shader, "n & %d), 0); }\n", extent->lanes - 1);
    return k;
}

void dia_gl_emit_place(dia_gl_shader *shader, const dia_gl_layout *layout, unsigned skipped) {
    for (int axis = 0; axis < layout->rank; axis++)
        if (!(skipped >> axis & 1) && layout->shape[axis] > (axis == 1 ? 4 : 1))
            dia_gl_emit(shader, " + c%d * %i", axis, layout->strides[axis]);
}

dia_gl_tensor dia_gl_end(dia_gl_shader *shader, const char *kernel) {
    dia_gl_lowering *lowering = shader->lowering;
    dia_graph *graph = lowering->graph;
    dia_gl_step step = {DIA_GL_DRAW, shader->out.texture, shader->textures, shader->texture_count,
                        .uniform_vectors = (int)dia_ceil_div(shader->uniform_count, 4)};
    for (int lane = 0; lane < shader->lanes; lane++)
        dia_gl_emit(shader, "y%d = v%d;\n", lane, lane);
    declare(shader, "uniform ivec4 u[%d];\n%s}\n", step.uniform_vectors,
            shader->body.letters ? shader->body.letters : "");
    if (graph->status == DIA_OK) {
        step.source = dia_graph_check(
            graph, dia_gl_find_source(&lowering->program->device->cache, shader->head.letters, step.read_count));
        step.uniforms = dia_graph_check(
            graph, dia_arena_copy(&graph->arena, shader->uniforms, (size_t)step.uniform_vectors, 4 * sizeof(GLint)));
    }
    dia_free(shader->head.letters);
    dia_free(shader->body.letters);
    dia_gl_view result = dia_gl_view_of(&shader->out);
    dia_gl_add_step(lowering, &step, kernel, &result.tensor);
    return shader->out;
}
