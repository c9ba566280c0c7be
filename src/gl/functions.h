#ifndef DIA_GL_FUNCTIONS_H
#define DIA_GL_FUNCTIONS_H

#include <GLES3/gl3.h>

/* All that the back end calls. OpenGL ES 3.0 and WebGL 2 share each. X(Viewport) is glViewport. */
/* clang-format off */
#define DIA_GL_EACH_FUNCTION(X) \
    X(ActiveTexture) X(AttachShader) X(BindFramebuffer) X(BindTexture) X(CheckFramebufferStatus) \
    X(CompileShader) X(CreateProgram) X(CreateShader) X(DeleteFramebuffers) X(DeleteProgram) \
    X(DeleteShader) X(DeleteTextures) X(Disable) X(DrawArrays) X(DrawBuffers) \
    X(FramebufferTextureLayer) X(GenFramebuffers) X(GenTextures) X(GetError) \
    X(GetIntegerv) X(GetProgramInfoLog) X(GetProgramiv) X(GetShaderInfoLog) X(GetString) \
    X(GetUniformLocation) X(LinkProgram) X(ReadPixels) X(ShaderSource) X(TexParameteri) \
    X(TexStorage3D) X(TexSubImage3D) X(Uniform1i) X(Uniform4iv) X(UseProgram) \
    X(Viewport)
/* clang-format on */

#define DIA_GL_FUNCTION_FIELD(name) __typeof__(gl##name) *name;

typedef struct dia_gl_functions {
    DIA_GL_EACH_FUNCTION(DIA_GL_FUNCTION_FIELD)
} dia_gl_functions;

#endif
