#include "gl/objects.h"

#include <stdio.h>

/* One triangle that covers the viewport. */
static const char VERTEX_SOURCE[] =
    "#version 300 es\n"
    "void main() { gl_Position = vec4((gl_VertexID & 1) * 4 - 1, (gl_VertexID & 2) * 2 - 1, 0, 1); }\n";

static GLuint attach(const dia_gl_functions *gl, GLuint program, GLenum stage, const char *source) {
    GLuint shader = gl->CreateShader(stage);
    if (shader) {
        gl->ShaderSource(shader, 1, &source, NULL);
        gl->CompileShader(shader);
        gl->AttachShader(program, shader);
    }
    return shader;
}

dia_status dia_gl_link(const dia_gl_functions *gl, const char *source, int samplers, dia_gl_linked *linked,
                       dia_error *error) {
    GLuint program = gl->CreateProgram();
    if (!program)
        return dia_fail(error, DIA_ERROR_DEVICE, "the GPU's driver cannot make a program");
    GLuint vertex = attach(gl, program, GL_VERTEX_SHADER, VERTEX_SOURCE),
           fragment = attach(gl, program, GL_FRAGMENT_SHADER, source);
    GLint is_linked = GL_FALSE;
    char log[400] = "";
    if (vertex && fragment) {
        gl->LinkProgram(program);
        gl->GetProgramiv(program, GL_LINK_STATUS, &is_linked);
    }
    if (!is_linked && fragment)
        gl->GetShaderInfoLog(fragment, sizeof log, NULL, log);
    if (!is_linked && !log[0])
        gl->GetProgramInfoLog(program, sizeof log, NULL, log);
    gl->DeleteShader(vertex);
    gl->DeleteShader(fragment);
    if (!is_linked) {
        gl->DeleteProgram(program);
        return dia_fail(error, DIA_ERROR_DEVICE, "the GPU's driver refuses a shader: %s", log);
    }
    *linked = (dia_gl_linked){program, gl->GetUniformLocation(program, "u"), gl->GetUniformLocation(program, "first")};
    gl->UseProgram(program);
    for (int i = 0; i < samplers; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        gl->Uniform1i(gl->GetUniformLocation(program, name), i);
    }
    return DIA_OK;
}

/* A float texture with the default filters is incomplete, and reads as zeros. */
GLuint dia_gl_make_texture(const dia_gl_functions *gl, GLenum format, const dia_gl_extent *extent) {
    GLuint texture = 0;
    gl->GenTextures(1, &texture);
    gl->BindTexture(GL_TEXTURE_2D_ARRAY, texture);
    gl->TexStorage3D(GL_TEXTURE_2D_ARRAY, 1, format, extent->columns, extent->rows, extent->lanes * extent->pages);
    gl->TexParameteri(GL_TEXTURE_2D_ARRAY, GL_TEXTURE_MIN_FILTER, GL_NEAREST);
    gl->TexParameteri(GL_TEXTURE_2D_ARRAY, GL_TEXTURE_MAG_FILTER, GL_NEAREST);
    return texture;
}

void dia_gl_write_texture(const dia_gl_functions *gl, GLuint texture, const dia_gl_extent *extent,
                          const float *texels) {
    gl->BindTexture(GL_TEXTURE_2D_ARRAY, texture);
    gl->TexSubImage3D(GL_TEXTURE_2D_ARRAY, 0, 0, 0, 0, extent->columns, extent->rows, extent->pages, GL_RGBA, GL_FLOAT,
                      texels);
}

static void attach_page(const dia_gl_functions *gl, const dia_gl_surface *surface, int page) {
    for (int lane = 0; lane < surface->extent.lanes; lane++)
        gl->FramebufferTextureLayer(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0 + (GLenum)lane, surface->texture, 0,
                                    page * surface->extent.lanes + lane);
}

bool dia_gl_make_surface(const dia_gl_functions *gl, GLenum format, const dia_gl_extent *extent,
                         dia_gl_surface *surface) {
    GLenum buffers[DIA_GL_MAX_LANES];
    for (int lane = 0; lane < DIA_GL_MAX_LANES; lane++)
        buffers[lane] = GL_COLOR_ATTACHMENT0 + (GLenum)lane;
    *surface = (dia_gl_surface){dia_gl_make_texture(gl, format, extent), 0, *extent};
    gl->GenFramebuffers(1, &surface->framebuffer);
    gl->BindFramebuffer(GL_FRAMEBUFFER, surface->framebuffer);
    attach_page(gl, surface, 0);
    gl->DrawBuffers(extent->lanes, buffers);
    return gl->CheckFramebufferStatus(GL_FRAMEBUFFER) == GL_FRAMEBUFFER_COMPLETE;
}

void dia_gl_delete_surface(const dia_gl_functions *gl, dia_gl_surface *surface) {
    gl->DeleteFramebuffers(1, &surface->framebuffer);
    gl->DeleteTextures(1, &surface->texture);
    *surface = (dia_gl_surface){0};
}

void dia_gl_select_page(const dia_gl_functions *gl, const dia_gl_surface *surface, int page) {
    gl->BindFramebuffer(GL_FRAMEBUFFER, surface->framebuffer);
    if (surface->extent.pages > 1)
        attach_page(gl, surface, page);
}

void dia_gl_cover(const dia_gl_functions *gl, const dia_gl_extent *extent) {
    gl->Viewport(0, 0, extent->columns, extent->rows);
    gl->DrawArrays(GL_TRIANGLES, 0, 3);
}
