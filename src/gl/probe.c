#include "gl/probe.h"

#include <float.h>
#include <math.h>

enum { HALF_BITS = 11 };

static const char ADDS_ONE[] =
    DIA_GL_PREAMBLE "uniform sampler2DArray t0;\n"
                    "out vec4 y;\n"
                    "void main() { y = texelFetch(t0, ivec3(gl_FragCoord.x, 0, 0), 0) + 1.; }\n";

static int power_of_two(const dia_gl_functions *gl, GLenum limit, int at_most) {
    GLint value = 0;
    gl->GetIntegerv(limit, &value);
    while (at_most > 1 && at_most > value)
        at_most /= 2;
    return at_most;
}

/* Some GPUs hold fewer bits for each pixel than their count of draw buffers suggests. 0 if none works. */
static int count_lanes(const dia_gl_functions *gl, GLenum format) {
    int lanes = power_of_two(gl, GL_MAX_DRAW_BUFFERS, power_of_two(gl, GL_MAX_COLOR_ATTACHMENTS, DIA_GL_MAX_LANES));
    for (; lanes; lanes /= 2) {
        dia_gl_surface surface;
        bool works = dia_gl_make_surface(gl, format, &(dia_gl_extent){lanes, 1, 1, 1}, &surface);
        dia_gl_delete_surface(gl, &surface);
        if (works)
            break;
    }
    return lanes;
}

/* With n bits, 1 + 2^-k is exact for k below n. */
static dia_status measure_precision(const dia_gl_functions *gl, GLenum format, int *bits, dia_error *error) {
    const dia_gl_extent extent = {1, 1, FLT_MANT_DIG / 4, 1};
    float steps[FLT_MANT_DIG], sums[FLT_MANT_DIG] = {0};
    for (int k = 0; k < FLT_MANT_DIG; k++)
        steps[k] = ldexpf(1, -k);
    dia_gl_linked program;
    DIA_TRY(dia_gl_link(gl, ADDS_ONE, 1, &program, error));
    dia_gl_surface surface;
    dia_gl_make_surface(gl, format, &extent, &surface);
    gl->ActiveTexture(GL_TEXTURE0);
    GLuint texture = dia_gl_make_texture(gl, GL_RGBA32F, &extent);
    dia_gl_write_texture(gl, texture, &extent, steps);
    dia_gl_cover(gl, &extent);
    gl->ReadPixels(0, 0, extent.columns, 1, GL_RGBA, GL_FLOAT, sums);
    gl->DeleteTextures(1, &texture);
    dia_gl_delete_surface(gl, &surface);
    gl->DeleteProgram(program.name);
    for (*bits = 0; *bits < FLT_MANT_DIG && sums[*bits] == 1 + steps[*bits];)
        ++*bits;
    return DIA_OK;
}

dia_status dia_gl_probe(const dia_gl_functions *gl, bool pretends_half, dia_gl_abilities *found, dia_error *error) {
    gl->Disable(GL_DITHER);
    *found = (dia_gl_abilities){{power_of_two(gl, GL_MAX_TEXTURE_SIZE, 1 << 14),
                                 power_of_two(gl, GL_MAX_ARRAY_TEXTURE_LAYERS, 1 << 11),
                                 pretends_half ? 0 : count_lanes(gl, GL_RGBA32F)},
                                GL_RGBA32F};
    if (!found->limits.lanes) {
        found->format = GL_RGBA16F;
        found->limits.lanes = count_lanes(gl, found->format);
    }
    if (!found->limits.lanes)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "the back end \"gl\" needs a GPU that can draw to float textures");
    DIA_TRY(measure_precision(gl, found->format, &found->precision_bits, error));
    if (found->precision_bits < HALF_BITS)
        return dia_fail(error, DIA_ERROR_UNSUPPORTED,
                        "the GPU keeps %d bits of a float, and the back end \"gl\" needs %d", found->precision_bits,
                        HALF_BITS);
    return DIA_OK;
}
