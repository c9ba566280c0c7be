#ifndef DIA_GPU_SHADER_H
#define DIA_GPU_SHADER_H

/* Writing one compute shader in WGSL, and the step that runs it.
 *
 *     dia_shader *s = dia_shader_begin(lowering);
 *     dia_shader_read(s, "x", &x, DIA_AS_FLOATS);
 *     dia_shader_write(s, "y", &y, DIA_AS_FLOATS);
 *     dia_shader_add(s, "let i = group * 64 + thread; if (i < %s) { set_y(i, 2. * x(i)); }", dia_shader_int(s, count));
 *     dia_shader_end(s, "doubling", dia_ceil_div(count, 64), 64, (double)count);
 *
 * Workgroups form one line: the body sees `group` and `thread`, both i32. Pipelines are cached by their text, so sizes
 * are best uniforms, and only what unrolls a loop a literal. No name from a file enters a shader.
 *
 * One shader is written at a time, so no other step may be added between its beginning and its end. As in lowering, a
 * failure sticks, and no function here needs a check. */

#include "cpu/lowering.h"
#include "gpu/context.h"

typedef struct dia_shader dia_shader;

const dia_gpu_abilities *dia_gpu_abilities_of(const dia_lowering *lowering);

/* Leaves the node that is being lowered to the CPU, whatever steps it has added. `reason` is a lasting text. */
void dia_gpu_refuse(dia_lowering *lowering, const char *reason);
#define DIA_GPU_ONLY_FLOATS "shaders take only float32 for it"

dia_shader *dia_shader_begin(dia_lowering *lowering);

/* What a view's functions give and take. Floats convert as Cast does, but from and to float64 they have the range of
 * float32, and bfloat16 is only moved. */
typedef enum dia_shader_access {
    DIA_AS_FLOATS,   /* f32 */
    DIA_AS_INTEGERS, /* i32: the low word of an int64 */
    DIA_AS_VECTORS,  /* vec4f: four float32 or bytes in a row, from an index that dia_shader_has_vectors() allows */
    DIA_AS_WORDS,    /* vec2u: an integer in 64 bits, or the bits of a float other than float32. The shader also gets
                      * long_of(i32), long_negative(), long_sum(), long_product() and long_less() */
    /* f32: what rounding a float64 to float32 leaves. Writing adds it to the float32 that was just stored there. */
    DIA_AS_REMAINDERS
} dia_shader_access;

/* Whether a view is float32, and has whole, aligned vectors along `axis`. */
bool dia_shader_has_vectors(const dia_cpu_view *view, int axis);

/* Declares `fn NAME(i: i32)`, the element `i` past the view's first. Writing also declares `fn set_NAME(i, value)`.
 * They see to offsets, to types, to buffers that take several bindings, and to views that share a buffer. */
void dia_shader_read(dia_shader *shader, const char *name, const dia_cpu_view *view, dia_shader_access access);
void dia_shader_write(dia_shader *shader, const char *name, const dia_cpu_view *view, dia_shader_access access);

/* An expression for a uniform: i32, or f32 bit for bit. */
const char *dia_shader_int(dia_shader *shader, int64_t value);
const char *dia_shader_real(dia_shader *shader, double value);

/* Text that lasts as long as the lowering. */
const char *dia_shader_format(dia_shader *shader, const char *format, ...) DIA_PRINTF(2);

/* Appends to the body, or to the module's scope. */
void dia_shader_add(dia_shader *shader, const char *format, ...) DIA_PRINTF(2);
void dia_shader_declare(dia_shader *shader, const char *format, ...) DIA_PRINTF(2);

/* Declares a lasting text, unless the shader has it already. */
void dia_shader_define(dia_shader *shader, const char *text);

/* For abilities that the adapter has. With subgroups the body also sees `lane` and `lanes`, both i32. */
void dia_shader_enable_f16(dia_shader *shader);
void dia_shader_enable_subgroups(dia_shader *shader);

/* Adds the step. `work` counts its arithmetic and the elements that it moves: a step of too much for one dispatch takes
 * several. One workgroup's work must be moderate, and lavapipe may end a thread's loops after 65,535 turns in all. */
void dia_shader_end(dia_shader *shader, const char *kernel, int64_t workgroups, int workgroup_size, double work);

/* A step that gives one dense buffer the contents of another, and does nothing if they turn out to be one. A shader
 * may not bind a buffer twice if it writes it, so one that works in place follows this, and binds only `to`. */
void dia_gpu_lower_inheritance(dia_lowering *lowering, const dia_cpu_view *to, const dia_cpu_view *from);

/* formulas.c */

/* Declares `fn NAME(v0: vec4f, v1: vec4f, ...) -> vec4f`: the chain, of its operands. */
void dia_shader_chain(dia_shader *shader, const char *name, const dia_chain *chain);

/* Declares is_nan(), lesser() and greater() of vec4f, and infinity() and nan(). WGSL lets its own ignore NaN. */
void dia_shader_define_selections(dia_shader *shader);

/* Declares those, and all the other functions in formulas.c that are not derivatives. */
void dia_shader_define_functions(dia_shader *shader);

/* Whether the result and all operands of a chain are float32. */
bool dia_shader_takes_chain(const dia_cpu_view *to, const dia_chain *chain, const dia_cpu_view *operands);

#endif
